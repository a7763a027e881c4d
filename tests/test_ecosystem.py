"""statsmodels' interface, the table packages, and exported text."""

import html.parser

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula
from maketables import ETable
from scipy import stats
from stargazer.stargazer import Stargazer
from statsmodels.base.model import GenericLikelihoodModel, LikelihoodModelResults
from statsmodels.base.wrapper import ResultsWrapper
from statsmodels.iolib.summary2 import summary_col

import smcace
from benchmarks.designs import Design
from tests.helpers import cace, close

TRIAL = Design(1500, stratified=True, weighted=True, cluster_size=5).sample(6)
MODEL = cace(TRIAL, "y ~ x1 + I(x1**2) + x2", shadow="x2", controls="C(site)")
RES = MODEL.fit()
both = pytest.mark.parametrize("res", [RES, RES.cace], ids=["params", "cace"])


@both
def test_summary_col(res):
    table = summary_col([res, sm.OLS(TRIAL.y_full, TRIAL.x1).fit()], stars=True).tables[0]
    assert table.iloc[:, 0][res.params.index[0]].startswith(f"{res.params.iloc[0]:.4f}")


@both
def test_stargazer(res):
    assert f"{res.params.iloc[0]:.3f}" in Stargazer([res]).render_latex()


@both
def test_maketables(res):
    table = ETable([res], coef_fmt="b:.3f [ci95l:.3f]").make(type="tex")
    assert f"{res.params.iloc[0]:.3f} [{res.conf_int().iloc[0, 0]:.3f}]" in table


def test_hypotheses_as_users_type_them():
    name = "complier1.I(x1 ** 2)"
    for typed in (name, "complier1.I(x1**2) = 0", ["complier1.I( x1**2 )=0"], {name: 0}):
        close(RES.t_test(typed).pvalue, RES.pvalues[name])
    close(RES.cace.t_test("CACE.I(x1**2) = 0").sd, RES.cace.bse["CACE.I(x1 ** 2)"])
    with pytest.raises(ValueError, match=r"The names are CACE, CACE\.Intercept"):
        RES.cace.t_test("x1 = 0")


def test_joint_tests():
    names = ["controls.C(site)[T.0]", "controls.C(site)[T.1]"]
    gap = RES.params[names] - [0.5, 1]
    statistic = gap @ np.linalg.inv(RES.cov_params(column=names)) @ gap
    hypothesis = f"{names[0]} = 0.5, {names[1]} = 1"
    close(RES.wald_test(hypothesis, use_f=False).statistic, statistic)
    close(RES.wald_test(hypothesis).pvalue, stats.f.sf(statistic / 2, 2, RES.df[names].min()))
    close(RES.cov_params(r_matrix=", ".join(names)), RES.cov_params().loc[names, names])
    terms = RES.wald_test_terms(skip_single=True).table
    close(terms.loc["controls.C(site)", "statistic"], RES.wald_test(names).statistic)
    assert len(terms) == 3


def test_clusters_use_the_t_distribution():
    res = cace(TRIAL.assign(g=TRIAL.cluster % 12), shadow="x2", cluster="g").fit(cov_type="cluster")
    close(res.conf_int()[1], res.params + stats.t.isf(0.025, res.df) * res.bse)
    assert res.df.max() <= 11
    close(res.wald_test("always.x2").pvalue, res.pvalues["always.x2"])
    close(res.t_test("always.x2").pvalue, res.pvalues["always.x2"])


def test_information_criteria_count_free_parameters_and_need_a_simple_sample():
    close(RES.aic, 2 * len(RES.params) - 2 * RES.llf)
    close(RES.bic - RES.aic, (np.log(1500) - 2) * RES.df_model)
    weighted = cace(TRIAL, shadow="x2", weights="w").fit()
    with pytest.raises(ValueError, match="not valid with weights"):
        _ = weighted.aic
    assert not hasattr(weighted, "bic")


def test_results_are_not_changed_through_what_they_return():
    before = RES.params.to_numpy(copy=True)
    params = RES.params
    params.iloc[:] = 0
    MODEL.sensitivity(0, 0.5, estimator="ml")
    close(RES.params, before, 0)
    assert MODEL.loglike(RES.params.iloc[::-1]) == RES.llf


@pytest.mark.parametrize(
    ("own", "base"),
    [
        (smcace.NonignorableCACE, GenericLikelihoodModel),
        (smcace.NonignorableRegression, GenericLikelihoodModel),
        (type(RES), LikelihoodModelResults),
        (type(RES.cace), ResultsWrapper),
    ],
)
def test_no_public_member_is_inherited_from_statsmodels(own, base):
    """Fails when statsmodels adds one: it must be checked, then overridden or refused."""
    assert issubclass(own, base)
    for name in (name for name in dir(base) if not name.startswith("_")):
        owner = next(cls for cls in own.__mro__ if name in vars(cls))
        assert owner.__module__.startswith("smcace"), name


def test_members_that_cannot_be_right_point_elsewhere():
    for member in (RES.t_test_pairwise, RES.initialize, RES.cace.predict, MODEL.hessian_factor):
        with pytest.raises(NotImplementedError):
            member("x1")
    fixed = cace(TRIAL, fixed_alpha=(None, 0.25))
    params = np.arange(len(fixed.exog_names)) + 1.0
    assert 0.25 in fixed.expandparams(params)
    close(fixed.reduceparams(fixed.expandparams(params)), params)


def test_multiple_imputation_of_a_covariate():
    class Imputer:
        rng = np.random.default_rng(0)

        def update(self):
            self.data = TRIAL.assign(x1=TRIAL.x1.mask(TRIAL.index < 15, self.rng.normal(1, 1)))

    def build(formula, data):
        models.append(cace(data, formula, shadow="x2"))
        return models[-1]

    models = []
    model = type("Model", (), {"from_formula": staticmethod(build)})
    pooled = sm.MI(
        Imputer(), model, formula="y ~ x1 + x2", model_args_fn=lambda f: [f], burn=1, nrep=3, skip=0
    )
    close(pooled.fit().params, np.mean([own.fit().params for own in models], axis=0))


HOSTILE = "<b>a&b</b> 5% $x_1^2$ #{\\}~"


def reports():
    frame = TRIAL.rename(columns={"y": HOSTILE.replace("\\", ""), "w": HOSTILE}).assign(
        g=TRIAL.site.map({-1: "a", 0: "z" + HOSTILE, 1: "c"})
    )
    formula = f"Q({HOSTILE.replace(chr(92), '')!r}) ~ x2 + g"
    res = cace(frame, formula, shadow="x2", weights=HOSTILE).fit()
    parts = [res, res.cace, res.sensitivity(), res.compare(), res.diagnostics(), res.cace_by("g")]
    return [part.summary() for part in parts]


def test_users_text_stays_text():
    for summary in reports():
        parser, words = html.parser.HTMLParser(), []
        parser.handle_data = words.append
        parser.feed(summary.as_html())
        assert "<b>a&b</b> 5% $x_1^2$" in "".join(words)
        assert r"\textless{}b\textgreater{}a\&b" in summary.as_latex()
        for raw in ("5% ", "$x", "x_1", "^", "~"):
            assert raw not in summary.as_latex().replace(r"\$", "").replace(r"\_", "")
        assert max(map(len, summary.as_text().splitlines())) <= 100


def test_the_summary_leads_with_the_effect():
    summary = str(RES.summary(full=True))
    order = [
        "Selection model",
        "Whether an outcome is missing",
        "who they",
        "Shares",
        "source",
        "[complier1]",
        "[selection0]",
    ]
    assert sorted(order, key=summary.index) == order
    assert {len(line) for line in summary.splitlines() if set(line) == {"-"}} == {88}
    assert isinstance(RES.summary_frame(), pd.DataFrame)


def test_a_latex_table_keeps_its_header_over_its_body():
    latex = RES.cace.summary().as_latex()
    assert latex.count(r"\begin{tabular}") == 1
    assert {line.count(" & ") for line in latex.splitlines() if " & " in line} == {6}


def test_a_coverage_in_place_of_a_significance_level_is_refused():
    with pytest.raises(ValueError, match="10% coverage"):
        RES.conf_int(0.9)


def test_start_params_disp_and_csv(capsys):
    again = MODEL.fit(RES.params, disp=True)
    close(again.params, RES.params, 1e-6)
    assert capsys.readouterr().out.startswith("Likelihood search: converged")
    assert str(RES.cace.params["CACE"]) in RES.cace.summary().as_csv()


def test_statsmodels_global_formula_engine_has_no_effect(monkeypatch):
    options = getattr(statsmodels.formula, "options", None) or pytest.skip("only one engine")
    before = RES.predict(TRIAL.head())
    monkeypatch.setattr(options, "formula_engine", "formulaic")
    close(RES.predict(TRIAL.head()), before, 0)
    close(RES.t_test("controls.C(site)[T.1] = 0").sd, RES.bse["controls.C(site)[T.1]"])
