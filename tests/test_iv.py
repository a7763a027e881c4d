"""The IV model, against linearmodels, the CACE model and its own refits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from linearmodels.iv import IV2SLS
from maketables import ETable
from scipy import stats
from stargazer.stargazer import Stargazer
from statsmodels.iolib.summary2 import summary_col

import smcace
from benchmarks import fields
from smcace import DataError, IdentificationError
from tests.fields import field
from tests.helpers import cace, close, public, text

F = field().assign(dx=lambda f: f.dose * f.x, zx=lambda f: f.z * f.x)
F = F.join(pd.get_dummies(F.arm, dtype=float))


def iv(formula, data=F, **options):
    return smcace.nonignorable_iv(formula, data, **options)


@pytest.mark.parametrize(
    "right", ["x + [dose ~ z]", "x + [dose ~ z + v + c]", "s + [dose + d ~ z + v + c]", "x + b + c"]
)
@pytest.mark.parametrize(
    "options", [{}, {"weights": "w", "cluster": "site"}, {"cluster": ["site", "year"]}]
)
def test_with_nothing_missing_it_equals_linearmodels(right, options):
    weights = F.w if "weights" in options else None
    cov = {"cov_type": "clustered", "clusters": F[options["cluster"]]} if options else {}
    expected = IV2SLS.from_formula(f"y ~ 1 + {right}", F, weights=weights).fit(**cov)
    res = iv(f"y ~ {right}", **options).fit(cov_type="HC0")
    names = list(res.params.index)
    close(res.params, expected.params[names])
    close(res.cov_params(), expected.cov.loc[names, names])


def test_a_regressions_default_errors_are_hc2():
    expected = smf.ols("y ~ C(arm) + x", F).fit(cov_type="HC2")
    res = iv("y ~ C(arm) + x").fit()
    close([res.params, res.bse], [expected.params, expected.bse])
    assert res.wald_test_terms().table.loc["C(arm)", "df_constraint"] == 2


def test_interactions_are_treatments_of_their_own():
    typed = iv("seen ~ x + [dose + dose:x ~ z + z:x]", fixed_alpha=0.5).fit()
    made = iv("seen ~ x + [dose + dx ~ z + zx]", fixed_alpha=0.5, response_by="z").fit()
    close(typed.summary_frame(), made.summary_frame())


def test_first_stage_statistics():
    res = iv("y ~ x + [dose ~ z + v]").fit(cov_type="HC0")
    stage = IV2SLS.from_formula("y ~ 1 + x + [dose ~ z + v]", F).fit().first_stage
    own, theirs = res.first_stage_statistics.loc["dose"], stage.diagnostics.loc["dose"]
    close(own[["f", "partial_rsquared"]], [theirs["f.stat"] / 2, theirs["partial.rsquared"]], 1e-6)
    first = smf.ols("dose ~ x + z + v", F).fit(cov_type="HC0")
    close(res.first_stage.bse, first.bse[["z", "v"]])
    z = np.column_stack([smf.ols(f"{name} ~ x", F).fit().resid for name in "zv"])
    slopes, cov = first.params[["z", "v"]], first.cov_params().loc[["z", "v"], ["z", "v"]]
    close(own["effective_f"], slopes @ z.T @ z @ slopes / np.trace(cov @ (z.T @ z)), 1e-6)


def test_two_treatments_that_the_instruments_move_alike_are_weak():
    res = iv("y ~ [dose + twin ~ z + v]", F.assign(twin=F.dose + F.s)).fit()
    statistics = res.first_stage_statistics
    assert statistics["f"].min() > 100
    assert statistics["effective_f"].max() < 10
    assert [own.label for own in res.cautions] == ["weak instruments"]
    with pytest.raises(ValueError, match="single treatment"):
        _ = res.anderson_rubin


@pytest.mark.parametrize("instruments", ["v", "v + c"])
def test_the_anderson_rubin_sets_ends_are_where_the_test_rejects(instruments):
    found = iv(f"y ~ x + [dose ~ {instruments}]", F.head(200)).fit(cov_type="HC0").anderson_rubin
    for end in found.lower, found.upper:
        rest = smf.ols(f"I(y - {end!r} * dose) ~ x + {instruments}", F.head(200)).fit(
            cov_type="HC0"
        )
        test = rest.wald_test(instruments.replace("+", ","), scalar=True)
        close(stats.chi2.sf(test.statistic, instruments.count("+") + 1), 0.05, 1e-6)


def test_useless_instruments_give_an_unbounded_set_and_a_caution_in_every_table():
    res = iv("y ~ [x ~ v + c]").fit()
    assert not res.anderson_rubin.bounded
    assert "WEAK INSTRUMENTS for x" in text(res)
    tables = summary_col([res]).as_text(), Stargazer([res]).render_html(), ETable([res]).make("tex")
    assert all("weak instruments" in table for table in tables)


def test_a_trials_effect_of_assignment_is_the_cace_models():
    options = {"shadow": "s", "weights": "w", "cluster": "site"}
    res = iv("seen ~ z + x + s", **options).fit()
    trial = cace(F, "seen ~ 1", treatment=None, controls="x + s", **options).fit()
    close(res.summary_frame().loc["z"], trial.itt.summary_frame().iloc[0], 1e-6)
    close(res.alpha.params, trial.alpha.params, 1e-7)
    own, theirs = res.compare().frame, trial.compare().frame
    np.testing.assert_allclose(own.iloc[:-1, :4], theirs.iloc[:-1, :4], atol=1e-6)
    np.testing.assert_allclose(res.robustness().breakdown, trial.robustness().breakdown, atol=1e-5)


@pytest.mark.parametrize(
    ("formula", "options", "groups"),
    [
        ("seen ~ x + [dose ~ z]", {}, ["z=0", "z=1"]),
        ("seen ~ [dose ~ C(arm)]", {}, ["arm=a", "arm=b", "arm=c"]),
        ("seen ~ [dose ~ z + c]", {}, ["z=0, c=0", "z=1, c=0", "z=0, c=1", "z=1, c=1"]),
        ("seen ~ c + [dose + dose:c ~ z + z:c]", {}, ["z=0", "z=1"]),
        ("seen ~ [dose ~ v]", {}, ["low v", "high v"]),
        ("seen ~ [dose ~ v + z]", {}, ["low first-stage index", "high first-stage index"]),
        ("seen ~ v + [dose ~ I(v > 0)]", {}, ["I(v > 0)[T.True]=0", "I(v > 0)[T.True]=1"]),
        ("seen ~ x + z + C(arm)", {}, ["z=0", "z=1"]),
        ("seen ~ x + b + c + z", {}, ["b=0, c=0", "b=1, c=0", "b=0, c=1"]),
        ("seen ~ x + v", {}, ["low x", "high x"]),
        ("seen ~ [dose ~ v]", {"response_by": "arm"}, ["arm=a", "arm=b", "arm=c"]),
    ],
)
def test_the_response_groups(formula, options, groups):
    res = iv(formula, fixed_alpha=0, **options).fit()
    assert list(res.alpha.params.index) == [f"alpha[{label}]" for label in groups]


@pytest.mark.parametrize(
    ("draw", "formula", "target", "options"),
    [
        (fields.dose, "y ~ x + [d ~ z + v]", "d", {}),
        (fields.arms, "y ~ C(arm) + x", "C(arm)[T.2]", {}),
        (fields.discontinuity, "y ~ running + running:z + x + [d ~ z]", "d", {"weights": "kernel"}),
    ],
)
def test_a_large_sample_recovers_the_effect_that_complete_cases_miss(
    draw, formula, target, options
):
    res = iv(formula, draw(0, 150_000), shadow="x", **options).fit()
    rows = res.compare(target=target).frame
    errors = (rows["estimate"] - fields.EFFECT) / rows["se"]
    assert abs(errors["this estimate"]) < 3.5 < abs(errors["complete-case IV"])


@pytest.mark.parametrize("absorb", [None, "site"])
@pytest.mark.parametrize(
    ("right", "target", "alphas"),
    [
        ("C(arm) + x", "C(arm)[T.b]", (0.2, 0.6, 0.2)),
        ("C(arm) + x", "C(arm)[T.c]", (0.2, 0.2, 0.6)),
        ("x + [dose ~ v]", "dose", (0.2, 0.6)),
        ("x + [dose_taken ~ C(arm)]", "dose_taken", (0.2, 0.2, 0.6)),
    ],
)
def test_a_grids_points_are_those_of_refits(right, target, alphas, absorb):
    data = F.assign(dose_taken=F.dose_taken + F.c) if "taken" in right else F
    grid = iv(f"seen ~ {right}", data, absorb=absorb).sensitivity(
        0.2, 0.6, scale="raw", target=target
    )
    refit = iv(f"seen ~ {right}", data, absorb=absorb, fixed_alpha=alphas).fit()
    close(grid.frame[["estimate", "se"]], [refit.summary_frame().loc[target][:2]], 0, 2e-3)
    close(grid.frame["estimate"], refit.params[target])


def test_terms_that_cancel_within_an_arm_add_nothing_to_its_odds():
    # Among the assigned, x1 and z:x1 are one term.
    data = smcace.datasets.simulate_attrition(6000, rng=3)
    res = iv("y ~ x1 + [d ~ z + z:x1]", data, shadow="x2").fit()
    for arm, rows in data.groupby("z"):
        alone = smcace.ShadowMean.from_formula("y ~ x1 + d", rows, shadow="x2").fit()
        close(res.alpha.params.iloc[arm], alone.alpha.params.item(), 1e-7)


def test_a_covariates_sides_are_its_low_and_high_rows():
    model = iv("seen ~ x + [dose ~ z]")
    grid = model.sensitivity([0], [-1, 0, 1], target="x", scale="delta")
    assert grid.populations == ["low x", "high x"]
    assert grid.frame["estimate"].is_monotonic_increasing
    found = model.robustness(0.45, target="x")
    assert "the coefficient of x for seen" in found.paragraph
    shift = found.breakdown.loc[("group", "estimate"), "shift1"]
    close(model.sensitivity(0, shift, target="x", scale="delta").estimates, 0.45, 1e-6)
    assert "missing with low x" in found.plot().get_xlabel()


def test_units_codings_row_order_arrays_and_the_bootstrap():
    formula, options = "seen ~ x + [dose_taken ~ v + z] | site", {"shadow": "s", "weights": "w"}
    res = iv(formula, **options).fit()
    other = F.assign(dose_taken=5 + F.dose_taken / 10, v=1e6 * F.v - 3, z=F.z == 1, seen=F.seen + 9)
    close(
        iv(formula, other[::-1], **options).fit().conf_int().div([1, 10], axis=0),
        res.conf_int(),
        1e-6,
    )
    roles = {"treatments": F[["dose_taken"]], "instruments": F[["v", "z"]], "shadow": F[["s"]]}
    arrays = smcace.NonignorableIV(
        F.seen, F[["x"]].assign(one=1), absorb=F.site, weights=F.w, **roles
    )
    close(arrays.fit().summary_frame(), res.summary_frame())
    # The tolerance is over four Monte Carlo errors of 1 / sqrt(2 n_boot).
    close(res.model.fit(cov_type="bootstrap", n_boot=40, rng=0).bse, res.bse, 0, 0.5)


def test_attrition_compares_the_two_groups_given_the_covariates():
    found = smcace.attrition_report("seen", F, terms="x + [dose ~ v]").tests.iloc[0]
    gap = smf.ols("I(1 * seen.notna()) ~ x + high", F.assign(high=F.v > F.v.median())).fit(
        cov_type="HC2"
    )
    close(found[["estimate", "se"]], [gap.params["high[T.True]"], gap.bse["high[T.True]"]])


def test_worded_treatments_and_instruments_are_read_as_ones():
    worded = F.assign(
        taken=F.taken.map({0: "untreated", 1: "Treated"}), z=F.z.map({0: "placebo", 1: "active"})
    )
    own, plain = (iv("seen ~ [taken ~ z]", data, fixed_alpha=0).fit() for data in (worded, F))
    pd.testing.assert_frame_equal(own.summary_frame(), plain.summary_frame())
    close(own.first_stage.params, plain.first_stage.params)


def test_a_regression_says_which_term_it_takes_as_the_arms():
    guessed = iv("seen ~ z + C(arm) | site + year", fixed_alpha=0).fit()
    assert "z is taken as the arms" in text(guessed)
    named = iv("seen ~ z + C(arm) | site + year", fixed_alpha=0, response_by="arm").fit()
    assert "the coefficient of arm=b for seen" in text(named)
    same = iv("seen ~ C(arm) + z | site + year", fixed_alpha=0, assignment="arm").fit()
    close(named.params, same.params)
    close(guessed.params, iv("seen ~ C(arm) + z | site + year", fixed_alpha=0).fit().params, 1e-6)


def test_the_report_takes_any_coefficient():
    options = {"terms": "C(arm) | site", "target": "C(arm)[T.c]", "baseline": "s"}
    report = smcace.attrition_report(["seen", "seen > 0"], F, reference="a", **options)
    pair = F.query("arm != 'b'")
    expected = iv("seen ~ C(arm) + s | site", pair, fixed_alpha=0).fit().params["C(arm)[T.c]"]
    close(report.frame.loc[("seen", "MAR"), "estimate"], expected)
    response = smf.ols("I(1 * seen.notna()) ~ C(arm) + s + C(site)", pair).fit(cov_type="HC2")
    found = report.tests.loc["seen", "differential attrition"]
    close(found[["estimate", "se"]], [response.params["C(arm)[T.c]"], response.bse["C(arm)[T.c]"]])
    assert list(report.flow.columns) == ["arm=a", "arm=c"]
    assert "& arm=c &" in report.to_latex()
    assert "effective F" in smcace.attrition_report("seen", F, terms="[dose ~ v]").to_html()


@pytest.mark.parametrize(
    ("formula", "options", "error", "match"),
    [
        ("seen ~ [dose + d ~ z]", {}, IdentificationError, "Each treatment needs one"),
        ("seen ~ z + [dose ~ z]", {}, DataError, "instruments: 'z' is among the terms outside"),
        ("seen ~ dose + [dose ~ z]", {}, DataError, "treatments: 'dose' is among"),
        ("seen ~ [dose ~ taken]", {}, DataError, "instrument 'taken' is missing"),
        ("seen ~ taken + x", {}, DataError, "'taken' is missing"),
        ("seen ~ [dose ~ z] + [d ~ v]", {}, DataError, "one bracket"),
        ("seen ~ x:[dose ~ z]", {}, DataError, "cannot|formula"),
        ("seen ~ x + (dose ~ z)", {}, DataError, "one bracket"),
        ("seen ~ [dose]", {}, DataError, "treatments ~ instruments"),
        ("seen ~ [dose ~ 1]", {}, DataError, "must list terms"),
        ("seen ~ [seen ~ z]", {}, DataError, "uses the outcome"),
        ("seen ~ dose | z", {}, DataError, "may be meant as an instrument"),
        ("seen ~ dose + year | site + year", {}, DataError, "may be meant as an instrument"),
        ("seen ~ 1", {}, DataError, "use ShadowMean"),
        ("seen ~ [dose ~ I(site % 2)] | site", {}, IdentificationError, "does not vary within"),
        ("seen ~ z + I(site % 2) | site", {}, DataError, r"'I\(site % 2\)' does not vary within"),
        ("seen ~ [dose ~ z]", {"shadow": "z"}, DataError, "is assigned or taken"),
        ("seen ~ C(arm)", {"fixed_alpha": (0, 1)}, ValueError, "arm=a; arm=b; arm=c"),
        ("seen ~ [dose ~ z]", {"response_by": "site"}, DataError, "has 24 levels"),
        ("seen ~ [dose ~ z]", {"response_by": "cell"}, DataError, "it names a column"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*rows were dropped")
def test_refusals(formula, options, error, match):
    with pytest.raises(error, match=match):
        iv(formula, **options)


@pytest.mark.parametrize("roles", [{"treatment": "year"}, {"assignment": "arm"}])
def test_the_cace_model_points_here(roles):
    with pytest.raises(DataError, match="use nonignorable_iv") as caught:
        cace(F, "y ~ x", **roles)
    assert iv(str(caught.value).split('"')[1]).fit().params.notna().all()


def test_star_with_three_arms_and_with_years_in_a_small_class():
    data = public("star")
    arms = iv("math_3 ~ C(arm, Treatment('regular')) | school", data, fixed_alpha=0).fit()
    years = iv("math_3 ~ [years_small ~ C(arm)] | school", data, fixed_alpha=0).fit()
    assert arms.nobs == years.nobs == len(data)
    seen = data.dropna(subset="math_3").assign(school=lambda f: f.school.astype(str))
    complete = IV2SLS.from_formula(
        "math_3 ~ 1 + school + [years_small ~ z + aide]",
        seen.assign(aide=1.0 * (seen.arm == "aide")),
    ).fit()
    close(years.compare().frame.loc["complete-case IV", "estimate"], complete.params["years_small"])
