"""Inverse probability weighting, Kling-Liebman ranges and Lee's bounds, in `compare`."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from linearmodels.iv import IV2SLS

import smcace
from benchmarks import trials
from benchmarks.designs import Design
from tests.helpers import cace, close, public

TRIAL = Design(weighted=True, stratified=True).sample(2).assign(g=lambda f: f.index % 8)


def table(frame, **options):
    return cace(frame, "y ~ 1", **options).fit(cov_type="HC0").compare().frame


def test_weighting_is_a_logit_in_each_arm_and_then_weighted_iv():
    frame = TRIAL.assign(seen=TRIAL.y.notna() * 1)
    for _, rows in frame.groupby("z"):
        frame.loc[rows.index, "p"] = smf.logit("seen ~ x1", rows).fit(disp=0).predict()
    seen = frame.dropna()
    iv = IV2SLS.from_formula("y ~ 1 + x1 + [d ~ z]", seen, weights=1 / seen.p).fit()
    close(
        table(frame, controls="x1").estimate["inverse probability weighting"], iv.params["d"], 1e-7
    )


def test_kling_liebman_fills_in_each_arms_mean():
    arms, row = TRIAL.groupby("z").y, table(TRIAL).loc["Kling-Liebman 0.25"]
    shift = 0.25 * (2 * TRIAL.z - 1) * arms.transform("std", ddof=0)
    for end, sign in ((row.low, -1), (row.high, 1)):
        filled = TRIAL.assign(y=TRIAL.y.fillna(arms.transform("mean") + sign * shift))
        close(end, IV2SLS.from_formula("y ~ 1 + [d ~ z]", filled).fit().params["d"])


def test_errors_are_derivatives_in_the_weights():
    def rows(weights):
        options = {"weights": "w", "cluster": "g", "controls": "x1", "propensity": "site"}
        return table(TRIAL.assign(w=weights), **options)

    base = rows(TRIAL.w)
    moved = [rows(TRIAL.w * (1 + 1e-6 * (TRIAL.g == g))) for g in range(8)]

    def error(row, column):
        return (
            np.linalg.norm([own.loc[row, column] - base.loc[row, column] for own in moved]) / 1e-6
        )

    name = "inverse probability weighting"
    close(error(name, "estimate"), base.se[name], 0, 1e-4)
    # This is the 97.5% point of t on 7 degrees of freedom.
    margin = base.low["Kling-Liebman 0.25"] - base.lower["Kling-Liebman 0.25"]
    close(error("Kling-Liebman 0.25", "low"), margin / 2.364624, 0, 1e-4)


@pytest.mark.parametrize("gain", [0.2, -0.2])
def test_with_full_compliance_lees_bounds_are_the_trimming_bounds(gain):
    frame = trials.on_a_bound(0, gain).assign(z=lambda f: f.d, seen=lambda f: f.y.notna())
    model = smcace.TrimmingBounds.from_formula("y ~ 1", frame, treatment="d", survived="seen")
    res, row = model.fit(cov_type="HC0"), table(frame).loc["Lee bounds"]
    close(
        row[["low", "high", "lower", "upper"]].astype(float),
        [res.lower, res.upper, *res.interval()],
    )


def test_the_lower_bound_for_compliers_is_the_truth_where_it_should_be():
    row = table(trials.on_a_bound(0, 0.2, n=60_000)).loc["Lee bounds"]
    assert abs(row.low - trials.EFFECT) < 2.5 * (row.low - row.lower) < (row.high - row.low) / 2


def test_job_corps():
    frame = public("job_corps").dropna(subset="d")
    row = cace(frame, "logwage_208 ~ 1", weights="dsgn_wgt").compare().frame.loc["Lee bounds"]
    close([row.low, row.high], [-0.0202, 0.1339], 5e-5)


def test_oregon():
    # The published figures are those of a regression on the households' sizes.
    frame = public("oregon").query("numhh_list < 3")
    design = {"cluster": "household_id", "propensity": "1"}
    report = smcace.attrition_report(
        "y_doc_survey", frame, assignment="z", treatment="d", controls="C(numhh_list)", **design
    )
    close(report.tests.iloc[0][["estimate", "se"]], [0.0570, 0.0081], 5e-5)
    row = report.frame.loc[("y_doc_survey", "Kling-Liebman 0.1")]
    close([row.low, row.high], [-0.035, 0.279], 5e-4)


def test_a_row_that_fails_gives_its_reason_and_is_not_drawn():
    frame = TRIAL.assign(y=TRIAL.y.mask((TRIAL.site == 1) & (TRIAL.z == 0)))
    with np.errstate(all="raise"):
        found = cace(frame, "y ~ 1", propensity="C(site)").compare()
    assert "only one arm has respondents" in found.frame.assumption["complete-case IV"]
    assert "resemble no respondent" in found.frame.assumption["inverse probability weighting"]
    drawn = [label.get_text() for label in found.plot().get_yticklabels()]
    assert "MAR" in drawn
    assert "complete-case IV" not in drawn
