"""A new source of alpha needs only its registration, and cannot break its contract silently."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import brentq

import smcace
from smcace.core.tape import Variable
from smcace.missing import sources
from smcace.missing.sources.source import AlphaEstimate
from tests.helpers import close, text

SURVEY = smcace.datasets.simulate_shadow(800, rng=0)
# The nonrespondents' mean, which is lower than missing at random would make it.
KNOWN = SURVEY.y.mean() - 0.5


def gaps(group):
    return group.y + group.data.centre - KNOWN


def solve(group):
    return brentq(lambda alpha: group.odds(alpha).mass @ gaps(group), -3, 3, xtol=1e-13)


def from_known_mean(group, alpha):
    value, weights = solve(group), Variable.weights(group.weights)
    moment = (group.odds(value).on_tape(weights, Variable.free(value)) * gaps(group)).dot(weights)
    variable = value - moment / moment.slope.item()
    return AlphaEstimate(replace(alpha, source="known mean", value=value), variable, solve)


@pytest.fixture
def fit_with(monkeypatch):
    def fit(source, sign=None, **settings):
        monkeypatch.setattr(sources, "SOURCES", [*sources.SOURCES, source])
        return smcace.ShadowMean.from_formula("y ~ 1", SURVEY, alpha_sign=sign).fit(**settings)

    return fit


def test_a_new_source_gives_the_closed_form_with_its_error(fit_with):
    res, filled = fit_with(from_known_mean, cov_type="HC0"), SURVEY.y.fillna(KNOWN)
    close(res.mean.params, filled.mean())
    close(res.mean.bse, filled.std(ddof=0) / np.sqrt(len(filled)))
    assert "known mean" in text(res)


def test_a_new_source_is_refitted_in_the_bootstrap(fit_with):
    res = fit_with(from_known_mean, cov_type="bootstrap", n_boot=60, rng=0)
    # The tolerance is over four Monte Carlo errors of 1 / sqrt(2 n_boot).
    close(res.alpha.bse, fit_with(from_known_mean).alpha.bse, 0, 0.4)


@pytest.mark.parametrize("part", ["variable", "refit"])
def test_a_source_must_say_how_uncertain_it_is(fit_with, part):
    with pytest.raises(TypeError, match="on the tape, and a refit"):
        fit_with(lambda *given: from_known_mean(*given)._replace(**{part: None}))


@pytest.mark.parametrize("limit", [{"sign": "negative"}, {"alpha_range": (-1, 0)}])
def test_a_source_cannot_overrule_the_user(fit_with, limit):
    res = fit_with(from_known_mean, **limit)
    assert not res.identified
    assert "contradicts the stated sign or range" in text(res)


def test_a_reason_is_shown_as_it_stands(fit_with):
    res = fit_with(lambda _, alpha: AlphaEstimate(alpha.refused("y is outside {0, 1}")))
    assert "y is outside {0, 1}" in text(res)
