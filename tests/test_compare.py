"""The rival assumptions."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from linearmodels import IV2SLS
from scipy.special import expit

from benchmarks.designs import Design
from tests.helpers import cace, close, text

TRIAL = Design(weighted=True, cluster_size=5).sample(9)
DESIGN = {"weights": "w", "cluster": "cluster"}
RES = cace(TRIAL, shadow="x2", **DESIGN).fit(cov_type="HC0")
TABLE = RES.compare(delta=(0.3, -0.2), outcome_range=(-9, 9)).frame
SEEN = TRIAL.dropna()


@pytest.mark.parametrize(
    ("row", "rows"), [("as-treated", SEEN), ("per-protocol", SEEN.query("z == d"))]
)
def test_regressions_among_respondents(row, rows):
    errors = {"groups": rows.cluster, "use_correction": False}
    fit = smf.wls("y ~ d + x1 + x2", rows, weights=rows.w).fit(cov_type="cluster", cov_kwds=errors)
    close([TABLE.estimate[row], TABLE.se[row]], [fit.params["d"], fit.bse["d"]])


def test_complete_case_iv():
    iv = IV2SLS.from_formula("y ~ 1 + x1 + x2 + [d ~ z]", SEEN, weights=SEEN.w)
    iv, own = iv.fit(cov_type="clustered", clusters=SEEN.cluster), TABLE.loc["complete-case IV"]
    close([own.estimate, own.se], [iv.params["d"], iv.std_errors["d"]])


def test_this_estimate_and_mar_are_fits():
    for row, res in (
        ("this estimate", RES),
        ("MAR", cace(TRIAL, shadow="x2", fixed_alpha=0, **DESIGN).fit(cov_type="HC0")),
    ):
        close([TABLE.lower[row], TABLE.upper[row]], res.cace.conf_int().loc["CACE"])
    default = cace(TRIAL).fit()
    close(default.compare().frame.se["this estimate"], default.cace.bse["CACE"])


def filled(values):
    return cace(TRIAL.assign(y=values), family="normal", **DESIGN).fit().cace.params["CACE"]


def test_a_pattern_mixture_shifts_the_nonrespondents():
    shift = filled(TRIAL.y.isna() * np.where(TRIAL.d, -0.2, 0.3))
    close(TABLE.estimate["pattern mixture"] - TABLE.estimate["MAR"], shift)


@pytest.mark.filterwarnings("ignore:The outcome .y. is piled on -9, 9")
def test_bounds_fill_in_the_extremes():
    extreme = 9.0 * (2 * TRIAL.z - 1)
    expected = [filled(TRIAL.y.fillna(sign * extreme)) for sign in (-1, 1)]
    close([TABLE.low["bounds"], TABLE.high["bounds"]], expected)


@pytest.mark.parametrize("binary", [False, True])
def test_latent_ignorability_recovers_the_truth_under_it(binary):
    design = Design(60000, binary=binary)
    frame, rng = design.sample(0), np.random.default_rng(1)
    # The classes must differ in outcome for missing at random to fail.
    lift = frame.type == 0
    frame["y_full"] = (
        np.maximum(frame.y_full, lift & (frame.index % 3 > 0)) if binary else frame.y_full + lift
    )
    log_odds = np.choose(frame.type, [-0.7, 0.3, 1.5 + frame.d]) + 0.3 * frame.x1
    frame["y"] = frame.y_full.where(rng.random(60000) < expit(log_odds))
    table, truth = cace(frame).compare().frame, design.truth()
    own, mar = table.loc["latent ignorability"], table.loc["MAR"]
    assert abs(own.estimate - truth) < 3 * own.se
    assert abs(mar.estimate - truth) > 3 * mar.se


def test_a_rival_that_cannot_be_fitted_says_why():
    frame = TRIAL.assign(y=TRIAL.y.mask((TRIAL.z * TRIAL.d == 1) & (TRIAL.index % 5 > 0)))
    row = cace(frame).compare().frame.loc["latent ignorability"]
    assert row.assumption == "not available: the compliers' rate of response is not positive"


def test_each_row_has_its_figures_on_one_line():
    table = RES.compare()
    lines = str(table).splitlines()
    assert max(map(len, lines)) <= 88
    for lower, upper in table.frame[["lower", "upper"]].to_numpy():
        assert sum(f"[{lower:.4f}, {upper:.4f}]" in line for line in lines) == 1
    assert "pattern mixture 2" in text(RES.compare(delta=[(0, 1), (1, 0)]))


def test_latent_ignorability_is_frangakis_and_rubins_estimator_whatever_the_skew():
    frame = TRIAL.assign(y=np.exp(2 * TRIAL.y))

    def complier_mean(arm):
        rows = frame.y.notna() & (frame.d == arm)
        sums = frame.assign(n=rows, total=frame.y.where(rows, 0)).groupby("z")[["n", "total"]]
        gaps = sums.mean().diff().iloc[1]
        return gaps.total / gaps.n

    own = cace(frame, "y ~ 1").compare().frame.estimate["latent ignorability"]
    close(own, complier_mean(1) - complier_mean(0))


def test_latent_ignorabilitys_error_is_its_derivative_in_the_weights():
    frame = TRIAL.assign(g=TRIAL.index % 10)

    def row(weights):
        model = cace(frame.assign(w=weights), weights="w", cluster="g")
        return model.fit(cov_type="HC0").compare().frame.loc["latent ignorability"]

    base = row(frame.w)
    slopes = [
        (row(frame.w * (1 + 1e-6 * (frame.g == g))).estimate - base.estimate) / 1e-6
        for g in range(10)
    ]
    close(np.linalg.norm(slopes), base.se, 1e-5)


RISKS = Design(binary=True, weighted=True).sample(0).assign(g=lambda frame: frame.index % 10)


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ x1 + x2"])
def test_a_shifted_risk_stays_between_0_and_1(formula):
    def effect(frame, **options):
        return cace(frame, formula, **options).fit().cace.params["CACE"]

    table = cace(RISKS, formula).compare(delta=[(-1, 1.5), (-5, 5)]).frame
    extreme = effect(RISKS.assign(y=RISKS.y.fillna(RISKS.d)))
    # With covariates, the respondents' weighted residuals remain, and have a mean of zero.
    close(table.estimate["pattern mixture 2"], extreme, 1e-8 if formula == "y ~ 1" else 0.01)
    assert table.estimate["pattern mixture 1"] <= table.estimate["pattern mixture 2"] + 1e-12
    assert table.low["bounds"] <= table.estimate["pattern mixture 2"] <= table.high["bounds"]


def test_a_shift_that_leaves_every_risk_in_range_is_not_cut():
    def shifted(**options):
        table = cace(RISKS, "y ~ 1", **options).compare(delta=(0.1, -0.1)).frame
        return table.loc["pattern mixture", ["estimate", "se"]].astype(float)

    close(shifted(), shifted(family="normal"))


def test_a_cut_shifts_error_is_its_derivative_in_the_weights():
    def row(weights):
        model = cace(RISKS.assign(w=weights), weights="w", cluster="g")
        return model.fit(cov_type="HC0").compare(delta=(-0.4, 0.4)).frame.loc["pattern mixture"]

    base = row(RISKS.w)
    slopes = [
        (row(RISKS.w * (1 + 1e-7 * (RISKS.g == g))).estimate - base.estimate) / 1e-7
        for g in range(10)
    ]
    close(np.linalg.norm(slopes), base.se, 1e-6)
