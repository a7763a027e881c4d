"""Effects on the compliers' quantiles."""

import pickle

import numpy as np
import pytest
from scipy import stats

from smcace.cace.quantiles import _Compliers
from smcace.errors import NotAvailableError
from tests import features
from tests.helpers import cace, close, text
from tests.test_corrected_errors import COMPLETIONS

Q = [0.25, 0.5, 0.75]
TRIAL = features.trial()


def test_with_nothing_missing_they_are_the_arms_sample_quantiles():
    effects = cace(TRIAL, "full ~ 1", treatment=None, weights="w").fit().quantiles(Q)
    arms = [
        np.quantile(arm.full, Q, weights=arm.w, method="inverted_cdf")
        for _, arm in TRIAL.groupby("z")
    ]
    close(effects.complier_quantiles.T, arms)
    close(effects.params, arms[1] - arms[0])
    assert "Effects of assignment on the quantiles" in text(effects)


def test_the_errors_are_those_of_normal_quantiles():
    frame = features.trial(n=200_000).assign(e=np.random.default_rng(1).normal(size=200_000))
    effects = cace(frame, "e ~ 1", treatment=None).fit().quantiles(Q)
    q = np.array(Q)
    close(
        effects.bse,
        np.sqrt(4 * q * (1 - q) / len(frame)) / stats.norm.pdf(stats.norm.ppf(q)),
        0,
        0.15,
    )


@pytest.mark.parametrize("used", COMPLETIONS, ids=", ".join)
def test_the_weights_give_the_compliers_means(used):
    res = features.fit([*used, "weights"], features.trial(used, 700))
    estimator = res._study.estimator_of(res._fit)
    y = estimator.data.y[estimator.data.seen]
    complete = estimator.completion.at(res._fit.alpha_variables)
    means = [_Compliers(estimator, complete, d).weights @ y + estimator.data.centre for d in (0, 1)]
    close(means, res.complier_means.params)


@pytest.mark.parametrize("used", [[], ["shadow"], ["response_instrument"], ["absorb"]], ids=str)
def test_a_constant_effect_is_found_at_every_quantile(used):
    frame = features.trial(used, 20_000)
    stated = {} if {"shadow", "response_instrument"} & {*used} else {"fixed_alpha": 0.4}
    effects = features.model(used, frame, **stated).fit().quantiles(Q)
    assert (np.abs(effects.params - 0.5) < 4 * effects.bse).all()
    assert (effects.bse < 0.15).all()


def test_they_follow_the_outcomes_units_and_not_the_rows_order():
    effects = cace(TRIAL, "y ~ x").fit().quantiles(Q)
    other = cace(TRIAL.assign(y=100 * TRIAL.y + 7)[::-1], "y ~ x").fit().quantiles(Q[::-1])
    close(other.params[::-1], 100 * effects.params, 1e-6)
    close(other.bse[::-1], 100 * effects.bse, 1e-6)


def test_the_allowance_is_what_a_shift_of_the_missing_outcomes_does():
    """Outcomes that are lost completely at random lie near a quantile as often as any others."""
    frame = features.trial(n=60_000).assign(y=lambda f: f.full.where(f.index % 3 > 0))
    res = cace(frame, "y ~ x", allowance=(0, 0.15)).fit()
    tables = res.quantiles(Q).summary_frame(), res.cace.summary_frame()[:1]
    of_quantiles, of_mean = (np.sqrt(table.se**2 - table.sampling_se**2) for table in tables)
    close(of_quantiles, of_mean.item(), 0, 0.2)


def test_a_bootstrapped_fit_resamples_them():
    model = features.model(["clusters"])
    resampled, plain = model.fit(n_boot=60, rng=0).quantiles(0.5), model.fit().quantiles(0.5)
    assert resampled.cov_type == "bootstrap"
    close(resampled.params, plain.params)
    close(resampled.bse, plain.bse, 0, 0.6)


@pytest.mark.parametrize("settings", [{}, {"n_boot": 20, "rng": 0}])
def test_a_quantile_with_few_beyond_it_has_no_interval(settings):
    effects = cace(TRIAL[:300], "y ~ x").fit(**settings).quantiles([0.01, 0.5, 0.99])
    assert effects.conf_int().isna().all(axis=1).tolist() == [True, False, True]
    assert "too few people lie beyond" in text(effects)


@pytest.mark.parametrize("fixed_alpha", [0, None])
def test_a_quantile_deep_in_a_heap_of_zeros_is_certain(fixed_alpha):
    frame = TRIAL.assign(y=(TRIAL.y - 1.5).clip(0))
    effects = cace(frame, "y ~ x", fixed_alpha=fixed_alpha).fit().quantiles([0.15, 0.9])
    close(effects.conf_int().iloc[0], 0)
    assert effects.bse.iloc[1] > 0
    assert "too few" not in text(effects)


def test_the_summary_says_what_is_assumed_of_the_missing():
    assert "shadow" in text(features.fit(["shadow"]).quantiles())
    assert "missing at random" in text(features.fit(["unknown alpha"]).quantiles())


def test_they_are_saved_and_drawn():
    effects = features.fit([]).quantiles([0.75, 0.25, 0.5])
    loaded = pickle.loads(pickle.dumps(effects))
    assert text(loaded) == text(effects)
    assert loaded.complier_quantiles.equals(effects.complier_quantiles)
    close(loaded.plot().lines[2].get_xydata(), np.c_[Q, effects.params.iloc[[1, 2, 0]]])


@pytest.mark.parametrize("q", [50, [25, 50], 0.0, [0.5, 1.0], [0.5, 0.5], [], np.nan, "median"])
def test_probabilities_are_checked(q):
    with pytest.raises(ValueError, match="between 0 and 1"):
        features.fit([]).quantiles(q)


def test_a_binary_outcome_is_sent_to_the_means():
    with pytest.raises(NotAvailableError, match="complier_means"):
        features.fit(["a binary outcome"]).quantiles()
