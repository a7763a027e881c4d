"""Public trials with known answers. The files are not distributed, so these tests may skip."""

import numpy as np
import pandas as pd
import pytest

from smcace import DataError, IdentificationError
from tests.helpers import cace, close, public, text


@pytest.mark.parametrize(
    ("name", "outcome", "expected", "places"),
    [
        ("jobs2", "job_seek", 0.1087904, 7),
        ("new_haven", "y", 0.1407115, 7),
        ("flu", "y", -0.1246, 4),
    ],
)
def test_trials_with_nothing_missing(name, outcome, expected, places):
    res = cace(public(name), f"{outcome} ~ 1").fit()
    assert round(res.cace.params["CACE"], places) == expected


def test_new_havens_standard_error():
    close(cace(public("new_haven"), "y ~ 1").fit().cace.bse["CACE"], 0.0524, 1e-4)


def test_text_covariates():
    res = cace(public("jobs2"), "job_seek ~ sex", controls="occp + marital + educ + income").fit()
    close(res.cace.params["CACE"], 0.11, 0.03)


@pytest.mark.parametrize(
    ("name", "outcome", "expected", "places"),
    [
        ("rsby", "y", -516.1, 1),
        ("fox_debate", "y_support", -0.0117, 4),
        ("periodontal", "y_pocket_v5", -0.7635, 4),
    ],
)
def test_trials_with_missing_outcomes(name, outcome, expected, places):
    res = cace(public(name), f"{outcome} ~ 1").fit()
    assert round(res.compare().frame.estimate["complete-case IV"], places) == expected
    assert "Allowing for selective dropout" in text(res)
    assert len(res.diagnostics().frame) == 11


def test_a_skewed_outcome_gives_a_range_that_stops_before_the_odds_collapse():
    frame = public("rsby").dropna(subset="mech")
    model = cace(frame, "y ~ 1", cluster="village_id", propensity="mech")
    profile = model.sensitivity()
    assert np.isfinite(profile.frame[["cace", "se"]]).all(axis=None)
    assert profile.at(-1, -1).collapsed
    assert not profile.frame.collapsed.any()
    assert ".sensitivity(transform=np.log1p)" in text(profile)
    assert "collapsed" in text(profile)
    assert not model.sensitivity(transform=np.log1p).frame.collapsed.any()


def test_the_epidural_trials_give_their_wald_ratios():
    for _, counts in public("epidural_counts").filter(regex=r"^n\d").iterrows():
        rows = [[*map(int, cell[1:])] for cell, count in counts.items() for _ in range(count)]
        frame = pd.DataFrame(rows, columns=["z", "d", "y"])
        if not frame.y.any():
            with pytest.raises(DataError, match="constant"):
                cace(frame, "y ~ 1")
            continue
        gaps = frame.groupby("z").mean().diff().iloc[1]
        res = cace(frame, "y ~ 1").fit()
        close(res.cace.params["CACE"], gaps.y / gaps.d)
        assert "nan" not in text(res).split()


def test_oregon():
    frame = public("oregon")
    design = {"cluster": "household_id", "propensity": "C(numhh_list)"}
    with pytest.raises(IdentificationError, match=r"33 rows in which 'numhh_list' is 3"):
        cace(frame, "y_ed_admin ~ 1", **design)
    design["subset"] = frame.numhh_list < 3
    with pytest.raises(DataError, match="already adjust for nonresponse"):
        cace(frame, "y_doc_survey ~ 1", weights="weight_total_inp", **design)
    full = cace(frame, "y_ed_admin ~ 1", **design).fit().cace.params["CACE"]
    close(full, 0.108, 0.002)
    masked = "y_ed_admin_masked ~ 1"
    assert not cace(frame, masked, **design).fit().identified
    close(cace(frame, masked, fixed_alpha=0, **design).fit().cace.params["CACE"], 0.086, 0.002)
    design["shadow"] = "preperiod_any_visits"
    paper = cace(frame, masked, response_by="treatment", **design).fit()
    assert 0.09 <= paper.cace.params["CACE"] <= 0.10
    assert "FAILED CHECKS - response by cell" in text(paper)
    effect = cace(frame, masked, **design).fit().cace
    assert effect.conf_int().loc["CACE", 0] < full < effect.conf_int().loc["CACE", 1]
