"""Sensitivity surfaces, tipping points and the profile likelihood."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.designs import Design
from smcace import DataError
from tests.helpers import cace, close, text

TRIAL = Design(2000, weighted=True, cluster_size=4, stratified=True).sample(8)
DESIGN = {"weights": "w", "cluster": "cluster", "propensity": "site", "shadow": "x2"}
MODEL = cace(TRIAL, **DESIGN)
estimators = pytest.mark.parametrize("estimator", ["robust", "ml"])


@estimators
@pytest.mark.parametrize("binary", [False, True])
def test_each_point_is_a_fit_at_fixed_alpha(estimator, binary):
    frame = TRIAL.assign(y=(TRIAL.y > 0.5) + 0 * TRIAL.y) if binary else TRIAL
    fit = cace(frame, fixed_alpha=(-0.2, 0.7), **DESIGN).fit(estimator=estimator)
    targets = {
        "CACE": fit.cace,
        "CACE.x1": fit.cace,
        "ITT": fit.itt,
        "complier0": fit.complier_means,
        "never.x2": fit,
    }
    for target, own in targets.items():
        profile = cace(frame, **DESIGN).sensitivity(
            [0, -0.2], [0.7, 0.1], scale="raw", target=target, estimator=estimator
        )
        expected = own.summary_frame().loc[target, ["estimate", "se", "lower", "upper"]]
        close(profile.frame.loc[2, ["cace", "se", "lower", "upper"]].astype(float), expected, 1e-6)
    close(profile.frame.llf[2], fit.llf, 1e-6)


@estimators
def test_the_profile_passes_through_the_fitted_estimate(estimator):
    model = cace(TRIAL, shadow="x2", response_by="treatment")
    res = model.fit(estimator=estimator, cov_type="sandwich")
    close(res.sensitivity(*res.alpha.params, scale="raw").frame.cace, res.cace.params["CACE"], 1e-6)


@estimators
@pytest.mark.parametrize("along", ["arm1", "opposed"])
def test_refitting_at_a_tipping_point_gives_the_threshold(estimator, along):
    profile = MODEL.sensitivity([-1, 1], [-1, 1], estimator=estimator)
    inside = profile.slice(along).iloc[1:].mean()
    for kind, threshold, column in (
        ("estimate", inside.cace, "estimate"),
        ("significance", inside.lower, "lower"),
    ):
        tip = profile.tipping_point(threshold, along=along, kind=kind)
        refit = cace(TRIAL, fixed_alpha=tip.raw_alphas, **DESIGN).fit(estimator=estimator)
        close(refit.cace.summary_frame().loc["CACE", column], threshold, 1e-6)


def test_the_default_grid_and_its_summary():
    profile = MODEL.sensitivity()
    assert len(profile.frame) == 441
    assert profile.interval() == (profile.frame.lower.min(), profile.frame.upper.max())
    close(profile.slice("opposed").alpha0, -profile.slice("alike").alpha1)
    assert not profile.tipping_point(-9)
    assert "none in range" in text(profile)
    threshold = profile.at(0, 0.3).cace
    nearest = profile.tipping_point(threshold)
    for along in ("arm1", "opposed"):
        assert abs(nearest.position) <= abs(profile.tipping_point(threshold, along=along).position)
    assert "0.5, 0.25" in text(MODEL.sensitivity(0.5, 0.25))


def test_the_unit_and_the_shortfall_have_their_normal_closed_forms():
    frame = Design(40000, shares=(0, 0), alpha=(0, 0)).sample(0).eval("y = 3 * y")
    point = cace(frame).sensitivity(0.5, -0.25).frame.iloc[0]
    close([point.alpha0_raw, point.alpha1_raw], [0.5 / 3, -0.25 / 3], 0, 0.02)
    close([point.shortfall0, point.shortfall1], [1.5, -0.75], 0, 0.04)
    close(point.odds_ratio0, np.exp(0.5))


def test_selection_on_a_transform_recovers_an_effect_on_the_original_scale():
    frame = Design(40000).sample(1)
    frame[["y", "y_full"]] = frame[["y", "y_full"]] ** 3
    full = cace(frame, "y_full ~ x1 + x2").fit().cace.params["CACE"]
    tilted = cace(frame).sensitivity(-0.3, 1, scale="raw", transform=np.cbrt).frame.iloc[0]
    mar = cace(frame).sensitivity(0, 0).frame.iloc[0]
    assert tilted.lower < full < tilted.upper
    assert full < mar.lower
    with pytest.raises(DataError, match="finite"):
        cace(frame).sensitivity(transform=np.log)


def test_an_affine_transform_changes_nothing_per_sd():
    close(
        MODEL.sensitivity(0.4, -1, transform=lambda y: 7 * y + 3).frame[["cace", "se"]],
        MODEL.sensitivity(0.4, -1).frame[["cace", "se"]],
    )


def test_a_direct_effect_is_subtracted_from_the_assigned():
    complete, design = TRIAL.assign(y=TRIAL.y_full), DESIGN | {"shadow": None}
    shifted = cace(complete.eval("y = y - 0.1 * z"), **design).fit().cace
    point = cace(complete, **design).sensitivity(direct_effect=0.1).frame.iloc[0]
    close([point.cace, point.se], [shifted.params["CACE"], shifted.bse["CACE"]])


def test_options_that_are_refused():
    for options, words in [
        ({"target": "x3"}, "target"),
        ({"scale": "SD"}, "scale"),
        ({"estimator": "ml", "direct_effect": 1}, "robust"),
        ({"alpha0": np.nan}, "grid"),
    ]:
        with pytest.raises(ValueError, match=words):
            MODEL.sensitivity(**options)


def test_the_profile_likelihood_peaks_at_the_fit_and_its_interval_inverts_the_ratio_test():
    model = cace(TRIAL, shadow="x2")
    res, profile = model.fit(estimator="ml", cov_type="nonrobust"), model.profile_likelihood()
    highest = profile.modes.sort_values("llf").groupby("arm").alpha.last()
    close(highest, res.alpha.params, 1e-5)
    for end in profile.intervals["D=1"][0]:
        held = cace(TRIAL, shadow="x2", fixed_alpha=(None, end)).fit(estimator="ml", cov_type="HC0")
        close(2 * (res.llf - held.llf), stats.chi2.isf(0.05, 1), 1e-5)
    with pytest.raises(ValueError, match="not valid with weights"):
        _ = cace(TRIAL.head(600), shadow="x2", weights="w").profile_likelihood().intervals


def test_the_profile_likelihood_shows_both_modes_of_heavy_tails():
    # The outcomes are symmetric about zero, so alpha and minus alpha fit equally well.
    y = np.r_[stats.t.ppf((np.arange(300) + 0.5) / 300, 4), np.full(150, np.nan)]
    frame = pd.concat(pd.DataFrame({"y": y + arm, "z": arm, "d": arm}) for arm in (0, 1))
    modes = cace(frame, "y ~ 1", fixed_alpha=(None, 0)).profile_likelihood().modes
    assert np.sign(modes.alpha).tolist() == [-1, 1]
    close(modes.alpha.sum(), 0, 1e-4)


def test_tipping_points_say_which_way_significance_changes():
    profile = MODEL.sensitivity(0, np.linspace(-1, 1, 9))
    mar = profile.at(0, 0)
    assert "starts to include" in repr(profile.tipping_point(mar.lower - 0.05, kind="significance"))
    assert "starts to exclude" in repr(profile.tipping_point(mar.lower + 0.05, kind="significance"))
    assert "excludes 9.0000 throughout" in repr(profile.tipping_point(9, kind="significance"))
