"""The rivals and sensitivity follow any estimand, and a new one needs only its registration."""

import pickle

import numpy as np
import pytest

import smcace
from benchmarks.designs import Design
from smcace.cace.study import CACEStudy
from smcace.estimands.estimand import Estimand
from smcace.estimands.regression import Mean
from smcace.shadow.mean_study import MeanStudy
from tests.helpers import cace, close, text
from tests.shadow.checks import mean_model

TRIAL = Design(800).sample(0)
SURVEY = smcace.datasets.simulate_shadow(800, rng=0)
FIGURES = ["estimate", "se", "lower", "upper"]
PARTS = {"CACE": "cace", "ITT": "itt", "complier1": "complier_means", "CACE.x1": "cace"}


def row(frame, target, formula="y ~ x1 + x2", **options):
    res = cace(frame, formula, **options).fit()
    return getattr(res, PARTS[target]).summary_frame().loc[target, FIGURES]


@pytest.mark.parametrize("target", PARTS)
@pytest.mark.filterwarnings("ignore:.*nothing to correct")
def test_the_rivals_of_any_target_equal_refits(target):
    table = cace(TRIAL, fixed_alpha=(-0.3, 0.5)).fit().compare(target=target, delta=0).frame
    table, at_random = table[FIGURES].astype(float), row(TRIAL, target, fixed_alpha=0)
    close(table.loc["this estimate"], row(TRIAL, target, fixed_alpha=(-0.3, 0.5)))
    close(table.loc["MAR"], at_random)
    close(table.loc["pattern mixture"], at_random)
    close(table.loc["complete-case IV"], row(TRIAL.dropna(subset="y"), target))
    assert ("as-treated" in table.index) == (target == "CACE")


@pytest.mark.filterwarnings("ignore:.*(nothing to correct|is piled on)")
def test_the_bounds_of_the_itt_are_refits_to_extreme_outcomes():
    table = cace(TRIAL, "y ~ 1").compare(target="ITT", outcome_range=(-9, 9)).frame
    filled = (TRIAL.assign(y=TRIAL.y.fillna(sign * (18 * TRIAL.z - 9))) for sign in (-1, 1))
    least, most = (row(frame, "ITT", "y ~ 1") for frame in filled)
    close(table.loc["bounds", ["lower", "upper"]].astype(float), [least.lower, most.upper])


@pytest.mark.parametrize("odds", ["logit", "kernel"])
def test_the_sensitivity_of_the_mean_equals_refits(odds):
    alphas = [-0.3, 0.4]
    frame = mean_model(SURVEY).sensitivity(alphas, scale="raw", target="mean", odds=odds).frame
    for alpha, found in zip(alphas, frame[["mean", *FIGURES[1:]]].to_numpy(), strict=True):
        refit = mean_model(SURVEY, fixed_alpha=alpha).fit(odds=odds)
        close(found, refit.mean.summary_frame().loc["mean", FIGURES])


def test_an_unknown_target_is_refused_with_the_known_ones():
    with pytest.raises(ValueError, match=r"target.*mean"):
        mean_model(SURVEY).sensitivity(target="median")
    with pytest.raises(ValueError, match=r"target.*ITT"):
        cace(TRIAL).compare(target="complier1.sigma2")


class TwiceTheMean(Estimand):
    names = ("twice",)

    def __init__(self, data):
        super().__init__(data)
        self.loadings = np.full((len(data.y), 1), 2 / data.weights.sum())


MODELS = {
    "NonignorableCACE": lambda **options: cace(TRIAL, **options),
    "ShadowMean": lambda **options: mean_model(SURVEY, **options),
}


@pytest.fixture(params=MODELS)
def extended(request, monkeypatch):
    """Return a builder of models that have one more estimand."""
    kind = getattr(smcace, request.param)._STUDY
    monkeypatch.setattr(kind, "ESTIMANDS", (*kind.ESTIMANDS, TwiceTheMean))
    return MODELS[request.param]


def test_a_new_estimand_gets_a_bootstrap_error(extended):
    model = extended(fixed_alpha=0.3)
    sandwich = model.fit()._fit.effects.take(["twice"])
    resampled = model.fit(cov_type="bootstrap", n_boot=60, rng=0)._fit.effects.take(["twice"])
    close(resampled.values, sandwich.values)
    close(resampled.bse, resampled.draws.std(ddof=1))
    # The tolerance is over four Monte Carlo errors of 1 / sqrt(2 n_boot).
    close(resampled.bse, sandwich.bse, 0, 0.4)


def test_a_new_estimand_gets_a_sensitivity_analysis(extended):
    refit = extended(fixed_alpha=0.3).fit()._fit
    profile = extended().sensitivity(*[0.3] * len(refit.alphas), scale="raw", target="twice")
    expected = refit.effects.take(["twice"])
    close(np.ravel(profile.estimates), expected.values)
    close(profile.frame["se"], expected.bse)
    assert "twice" in str(profile)


def test_a_new_estimand_gets_a_line_in_the_summary(extended):
    res = extended(fixed_alpha=0.3).fit()
    lines = [line.split() for line in str(res.summary()).splitlines()]
    (shown,) = (line for line in lines if line[:1] == ["twice"])
    own = res._fit.effects.take(["twice"])
    close(list(map(float, shown[1:3])), [*own.values, *own.bse], 1e-3)
    assert text(pickle.loads(pickle.dumps(res))) == text(res)


def test_a_new_estimand_follows_the_outcome(monkeypatch):
    monkeypatch.setattr(MeanStudy, "ESTIMANDS", (Mean, TwiceTheMean))
    both = mean_model(SURVEY).fit()._fit.effects.take(["mean", "twice"])
    close([both.values[1], both.bse[1]], [2 * both.values[0], 2 * both.bse[0]])


def add_to_the_cace(monkeypatch, estimand):
    kinds = *CACEStudy.ESTIMANDS, estimand
    monkeypatch.setattr(CACEStudy, "ESTIMANDS", kinds)


def test_an_undefined_estimand_leaves_the_others_alone(monkeypatch):
    class Undefined(TwiceTheMean):
        def __init__(self, data):
            super().__init__(data)
            self.loadings *= np.nan

    expected = row(TRIAL, "CACE", shadow="x2")
    add_to_the_cace(monkeypatch, Undefined)
    close(row(TRIAL, "CACE", shadow="x2"), expected)


def test_an_estimand_cannot_take_the_name_of_another_estimate(monkeypatch):
    add_to_the_cace(monkeypatch, type("Clash", (TwiceTheMean,), {"names": ("never",)}))
    with pytest.raises(ValueError, match="share a name"):
        cace(TRIAL, fixed_alpha=0).fit()


def test_the_likelihood_refuses_an_estimand_that_it_lacks(monkeypatch):
    add_to_the_cace(monkeypatch, TwiceTheMean)
    with pytest.raises(ValueError, match="does not estimate twice"):
        cace(TRIAL).sensitivity(target="twice", estimator="ml")
