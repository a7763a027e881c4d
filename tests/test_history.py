"""Earlier visits: closed forms, derivatives, and the DIA antidepressant trial."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import smcace
from benchmarks import dropouts
from benchmarks.dropouts import EFFECT, VISITS
from smcace import DataError
from tests.fields import check_influence, joined
from tests.helpers import cace, close, public, text

F = dropouts.visits(0, 1500, alpha=0.5)
F = F.assign(w=1 + F.index % 3, unit=F.index // 2 % 10, taken=F.d.mask(F.index % 7 == 0))
WEEKS = ["chg_w1", "chg_w2", "chg_w4"]


def model(data=F, formula="y ~ 1", **options):
    return cace(data, formula, **{"history": VISITS, "controls": "x"} | options)


def test_at_random_one_binary_visit_is_post_stratification():
    data = F.assign(high=(F.v3 > 0).where(F.v3.notna()).astype(float))
    filled = data.y.fillna(data.groupby(["z", "high"]).y.transform("mean"))
    expected = np.diff(filled.groupby(data.z).mean()).item()
    res = model(data, history=["high"], controls=None, treatment=None, fixed_alpha=0).fit()
    close(res.itt.params, expected)
    close(res.response_weights.groupby(data.z).sum(), data.groupby("z").size(), 1e-6)


def test_visits_that_nobody_who_left_has_change_nothing():
    data = F.assign(**{name: F[name].where(F.y.notna()) for name in VISITS})
    options = {"treatment": None, "fixed_alpha": 0.5}
    plain = cace(data, "y ~ 1", controls="x", **options).fit().itt
    close(model(data, **options).fit().itt.summary_frame(), plain.summary_frame(), 1e-7)


@pytest.mark.parametrize(("alpha", "gaps"), [(0, 0), (0.5, 0), (0.5, 0.1)])
def test_a_large_sample_recovers_the_effect_that_the_baseline_alone_misses(alpha, gaps):
    data = dropouts.visits(0, 40_000, alpha, gaps)
    own, plain = (model(data, history=h, fixed_alpha=alpha).fit().cace for h in (VISITS, None))
    assert own.nobs == len(data)
    assert abs(own.params.item() - EFFECT) < 3.5 * own.bse.item() < plain.params.item() - EFFECT


@pytest.mark.parametrize(
    "options",
    [
        {"fixed_alpha": (0.2, 0.6)},
        {"fixed_alpha": 0.5, "response_by": "assignment"},
        {"fixed_alpha": 0.5, "treatment": "taken"},
        {"shadow": "s", "controls": "x + s", "response_by": "treatment"},
    ],
)
def test_the_sandwich_is_the_derivative_in_the_weights(options):
    def estimates(data):
        res = model(data, weights="w", cluster="unit", **options).fit(cov_type="HC0")
        return joined(res.cace, res.itt, res.complier_means)

    check_influence(with_shadow(), estimates, F.unit)


def with_shadow():
    """Add a noisy copy of the full outcome, which the same seed gives when nobody leaves."""
    full = dropouts.people(np.random.default_rng(0), np.arange(len(F)) % 2, 0, False).y
    return F.assign(s=full + 0.5 * np.random.default_rng(1).normal(size=len(F)))


def test_a_shadow_variable_must_add_to_the_visits():
    data = F.assign(s=F.v1.fillna(0))
    assert not model(data, shadow="s").fit().identified
    assert cace(data, "y ~ 1", controls="x", shadow="s").fit().identified


def test_reference_based_rows_by_hand():
    """With one earlier visit that everyone has, both are two regressions."""
    data = F.dropna(subset="v1")
    first, final = smf.ols("v1 ~ z + x", data).fit(), smf.ols("y ~ z + x + v1", data).fit()
    copied = final.predict(data.assign(z=0))
    jumped = final.predict(data.assign(z=0, v1=data.v1 - first.params["z"] * data.z))
    rows = model(data, history=["v1"], treatment=None).compare().frame
    for name, filled in {"copy reference": copied, "jump to reference": jumped}.items():
        expected = smf.ols("y ~ z + x", data.assign(y=data.y.fillna(filled))).fit().params["z"]
        close(rows.loc[name, "estimate"], expected)


def test_reference_based_errors_are_derivatives():
    def estimates(data):
        res = model(data, weights="w", cluster="unit").fit(cov_type="HC0")
        rows = res.compare().frame.loc[["jump to reference", "copy reference"]]
        return rows["estimate"].to_numpy(), rows["se"].to_numpy()

    check_influence(F.assign(unit=F.unit % 5), estimates, F.unit % 5)


def test_the_iv_model_agrees_and_takes_a_reference_arm():
    own = smcace.nonignorable_iv("y ~ z + x", F, history=VISITS, fixed_alpha=0.5).fit()
    trial = model(treatment=None, fixed_alpha=0.5).fit()
    close(own.summary_frame().loc["z"], trial.itt.summary_frame().iloc[0], 1e-7)
    row = "jump to reference", "estimate"
    close(own.compare().frame.loc[row], trial.compare().frame.loc[row])
    continuous = smcace.nonignorable_iv("y ~ x", F, history=VISITS).compare()
    assert "no arm with a reference arm" in continuous.frame.loc[row[0], "assumption"]


def test_the_reference_arm_is_named():
    data = F.assign(arm=np.where(F.z, "drug", "placebo"))
    for formula, reference in {"C(arm)": "placebo", "C(arm, Treatment('drug'))": "drug"}.items():
        own = smcace.nonignorable_iv(f"y ~ {formula}", data, history=VISITS)
        assert f"or controls, is arm={reference}." in text(own.compare())


def test_kling_liebman_goes_by_the_target_whichever_term_comes_first():
    first, second = (
        smcace.nonignorable_iv(formula, F.assign(old=F.x > 0)).compare(target="z").frame
        for formula in ("y ~ z + old", "y ~ old + z")
    )
    row = "Kling-Liebman 0.1", ["low", "high", "lower", "upper"]
    close(first.loc[row].astype(float), second.loc[row].astype(float))


def test_units_row_order_arrays_saving_and_the_bootstrap():
    data = dropouts.visits(1, 600, gaps=0.1)
    res = model(data, fixed_alpha=0.3).fit()
    other = data.assign(v1=1e4 * data.v1 + 7, v2=data.v2.astype("Float64"))[::-1]
    close(model(other, fixed_alpha=0.3).fit().cace.conf_int(), res.cace.conf_int(), 1e-7)
    roles = {"assignment": data.z, "treatment": data.d, "controls": data[["x"]]}
    ones = np.ones((len(data), 1))
    arrays = smcace.NonignorableCACE(data.y, ones, history=data[VISITS], fixed_alpha=0.3, **roles)
    close(arrays.fit().cace.conf_int(), res.cace.conf_int())
    again = pickle.loads(pickle.dumps(res))
    close(again.sensitivity(0.3, 0.3, scale="raw").frame["se"], res.cace.bse)
    again.remove_data()
    assert text(again) == text(res)
    assert "missed visits were followed by a return" in text(res)
    # The tolerance is over four Monte Carlo errors of 1 / sqrt(2 n_boot).
    close(res.model.fit(cov_type="bootstrap", n_boot=40, rng=0).cace.bse, res.cace.bse, 0, 0.5)


@pytest.mark.parametrize("seed", range(4))
def test_a_trial_of_100_has_every_analysis(seed):
    res = model(dropouts.visits(seed, 100, gaps=0.1)).fit()
    rows = res.compare().frame
    assert rows.loc["MAR", "se"] < 1.5 * rows.loc["complete-case IV", "se"]
    assert rows.loc[["jump to reference", "copy reference"], "se"].notna().all()
    assert len(res.robustness().breakdown) == 4
    assert "last seen at" in text(res)
    assert "status" in res.diagnostics().frame


@pytest.mark.filterwarnings("ignore:.*for want of respondents")
def test_many_sites_cost_a_small_trial_little_precision():
    def se(seed, controls):
        own = model(dropouts.at_sites(seed), controls=controls, treatment=None, fixed_alpha=0)
        return own.fit().itt.bse.item()

    assert np.median([se(seed, "x + C(site)") / se(seed, "x") for seed in range(9)]) < 1.25


@pytest.mark.filterwarnings("ignore:.*for want of respondents")
def test_the_shortfalls_account_for_the_move_in_a_thin_trial():
    data = dropouts.at_sites(0)
    own = model(data, "y ~ 1", controls="C(site)", treatment=None)
    grid = own.sensitivity([0], [0, 0.5], by="assignment").frame
    missing = data.y[data.z == 1].isna().mean()
    close(np.diff(grid["cace"]), -missing * grid["shortfall1"].iloc[1])


def test_the_report_has_dropout_and_the_effect_by_visit():
    roles = {"assignment": "z", "treatment": "d", "baseline": "x"}
    report = smcace.attrition_report("y", F, history=VISITS, **roles)
    visits = report.visits.loc["y"]
    last = F[[*VISITS, "y"]].notna().sum(axis=1)
    close(visits.filter(like="last seen"), pd.crosstab(last, F.z))
    second = model(F, "v2 ~ 1", history=["v1"], fixed_alpha=0).fit().cace
    close(visits.loc["v2", ["estimate", "se"]], second.summary_frame().iloc[0, :2])
    close(visits.loc["y", "estimate"], report.frame.loc[("y", "MAR"), "estimate"])
    assert "dropout by visit" in report.to_html()
    assert "Jump to reference" in report.to_latex()
    assert "dropout by visit" in report.to_latex()


@pytest.mark.parametrize(
    ("options", "error", "match"),
    [
        ({"history": ["v1", "y"]}, DataError, "is the outcome itself"),
        ({"history": ["v1", "v1"]}, DataError, "named twice"),
        ({"history": VISITS[::-1]}, DataError, "ran backwards"),
        ({"history": ["v4"]}, DataError, "no column 'v4'"),
        ({"history": F[VISITS]}, DataError, "list of columns"),
        ({"history": None, "controls": "late"}, DataError, "goes in history="),
        ({"shadow": "first", "history": "first + v2"}, DataError, "also a shadow variable"),
        ({"history": "week"}, DataError, "pass id= and visit="),
        ({"response_by": "class"}, ValueError, "does not take"),
    ],
)
def test_refusals(options, error, match):
    data = F.assign(late=F.v3.where(F.y.notna()), week=list("abc") * 500, first=F.v1.fillna(0))
    with pytest.raises(error, match=match):
        model(data, **options)


def test_the_dia_trial_against_mmrm_and_rbmi():
    own = cace(
        public("dia_antidepressant"), "chg_w6 ~ 1", treatment=None, controls="y0", history=WEEKS
    )
    rows = own.compare().frame.loc[["MAR", "jump to reference"]]
    close(rows["estimate"], [-2.80177, -2.1255], 0.15)
    close(rows["se"], [1.114, 0.858], 0, 0.15)
    close(np.diff(own.sensitivity(0, [0, 1], scale="delta").frame["cace"]), 0.2414, 5e-5)
