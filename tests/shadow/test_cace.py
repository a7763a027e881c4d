"""The CACE with kernel odds or a second basis, and its weak-identification set."""

import pickle

import numpy as np
import pytest

from benchmarks.designs import Design
from benchmarks.shadow import trial
from smcace import DataError
from tests.helpers import cace, close
from tests.shadow.checks import check_influence, linearised, rng

METHODS = [({"augment": "I(x**2)"}, "logit"), ({}, "kernel")]


def test_flexible_fits_remove_the_bias_of_a_linear_baseline():
    frame = trial(rng(), "curved", n=12_000)

    def z(options, odds):
        effect = cace(frame, "y ~ x", shadow="z", **options).fit(odds=odds).cace
        return abs(effect.t_test("CACE = 4").tvalue)

    # Naming a straight line in augment keeps the default from bending its predictions.
    assert max(z(*method) for method in METHODS) < 3 < 4 < z({"augment": "x"}, "logit")


@pytest.mark.parametrize(("options", "odds"), METHODS)
def test_influence_is_the_derivative_of_a_bootstrap_replicate(options, odds):
    frame = trial(rng(), "curved", n=1500).assign(w=rng(1).uniform(1, 3, 1500))
    # One moment an arm, so that the moments' weights play no part.
    frame["s"] = frame.z + rng(2).normal(0, 0.1, 1500)
    model = cace(frame, "y ~ x", shadow="s", weights="w", response_by="treatment", **options)
    res = model.fit(odds=odds, cov_type="HC0")
    effects, replicate = linearised(res)
    close(replicate(np.ones(1500)), res._fit.effects.values)
    check_influence(replicate, effects.influence, 1e-4)
    close(res.cace.bse["CACE"], np.linalg.norm(effects.take("CACE").influence))


@pytest.mark.parametrize(("options", "odds"), METHODS)
def test_order_and_units_do_not_matter_and_results_keep_their_odds(options, odds):
    frame = trial(rng(), "curved")
    moved = frame.assign(y=100 + 3 * frame.y, x=5 - 2 * frame.x)[::-1]
    one, other = (cace(f, "y ~ x", shadow="z", **options).fit(odds=odds) for f in (frame, moved))
    close(other.cace.conf_int().loc["CACE"] / 3, one.cace.conf_int().loc["CACE"], 1e-6)
    loaded = pickle.loads(pickle.dumps(one))
    at_fit = loaded.sensitivity(*one.alpha.params, scale="raw").frame["cace"]
    close(at_fit, one.cace.params["CACE"])


def test_kernel_bootstrap_runs_on_resampled_rows():
    model = cace(trial(rng(), "curved", n=1000), "y ~ x", fixed_alpha=(-0.5, 0.8))
    # The tolerance is nearly four Monte Carlo errors of 1 / sqrt(2 n_boot).
    res = model.fit(odds="kernel", cov_type="bootstrap", n_boot=60, rng=0)
    close(res.cace.bse["CACE"], model.fit(odds="kernel").cace.bse["CACE"], 0, 0.35)


def test_terms_that_the_flexible_model_absorbs_are_no_shadow_variables():
    frame = trial(rng(), "curved")
    options = {"formula": "y ~ x + I(x**2)", "selection": "x", "shadow": "I(x**2)"}
    assert not cace(frame, **options).fit(odds="kernel").identified
    with pytest.raises(DataError, match="also among the augment terms"):
        cace(frame, augment="I(x**2)", **options)


def test_with_known_alphas_the_set_is_anderson_rubin():
    frame = trial(rng()).assign(c=np.arange(3000) // 30)
    res = cace(frame, fixed_alpha=(-0.5, 0.8), cluster="c").fit()
    close(res.weak_identification_set.intervals, res.anderson_rubin.intervals)


@pytest.mark.parametrize(("response_by", "quantile"), [("treatment", 7.8147), ("cell", 11.0705)])
def test_with_a_strong_shadow_the_set_is_wald_at_the_joint_quantile(response_by, quantile):
    # Near a large alpha the odds are heavy-tailed, and the criterion is far from quadratic.
    frame = Design(20_000, alpha=(-0.3, 0.3)).sample(0)
    res = cace(frame, shadow="x2", response_by=response_by).fit()
    accepted, effect = res.weak_identification_set, res.cace.summary_frame().loc["CACE"]
    half_width = np.sqrt(quantile) * effect.se
    close(
        [accepted.lower, accepted.upper],
        effect.estimate + np.array([-1, 1]) * half_width,
        0.1 * half_width,
    )
    assert "WEAK SHADOW" not in res.summary().as_text()


@pytest.mark.parametrize("design", ["same law", "one-sided"])
def test_the_set_leads_a_fit_that_is_not_identified(design):
    res = cace(trial(rng(), design), shadow="z").fit()
    assert not res.identified
    res.remove_data()
    res = pickle.loads(pickle.dumps(res))
    accepted = res.weak_identification_set
    assert accepted.bounded
    assert 4 in accepted
    assert repr(accepted) in " ".join(res.summary().as_text().split())
