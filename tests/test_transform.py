"""Response that depends on a transform of the outcome, and ranges that stop before a collapse."""

import pickle

import numpy as np
import pandas as pd
import pytest

import smcace
from benchmarks.designs import Design
from tests.helpers import cace, close, text

LOGS = Design().sample(0)
TRIAL = LOGS.assign(y=np.exp(LOGS.y))
MODELS = {
    "CACE": lambda frame, **options: cace(frame, "y ~ x1", **options),
    "regression": lambda *given, **options: smcace.NonignorableRegression.from_formula(
        "y ~ x1", *given, **options
    ),
    "mean": lambda *given, **options: smcace.ShadowMean.from_formula("y ~ x1", *given, **options),
}
models = pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)


def headline(res):
    return (res.cace if hasattr(type(res), "cace") else res.mean).summary_frame().iloc[0]


@models
def test_alpha_and_the_weights_are_those_of_the_transformed_outcome(build):
    res, in_logs = build(TRIAL, shadow="x2", transform=np.log).fit(), build(LOGS, shadow="x2").fit()
    close(res.alpha.summary_frame(), in_logs.alpha.summary_frame(), 1e-6)
    close(res.response_weights, in_logs.response_weights, 1e-5)
    assert "Alpha multiplies: log(y)" in text(res)


@models
def test_the_models_transform_is_the_sensitivitys_and_survives_saving(build):
    res = build(TRIAL, fixed_alpha=0.4, transform=lambda y: np.log(y)).fit()
    alphas = [0.4] * len(res.alpha.params)
    plain = build(TRIAL).sensitivity(*alphas, scale="raw", transform=np.log)
    loaded = pickle.loads(pickle.dumps(res))
    for profile in (plain, loaded.sensitivity(*alphas, scale="raw")):
        close(profile.estimates, headline(res).estimate)
        close(profile.frame.se, headline(res).se)
    assert text(loaded) == text(res)


def test_the_likelihood_takes_no_transform():
    model = cace(TRIAL, shadow="x2", transform=np.log)
    with pytest.raises(ValueError, match="does not take transform"):
        model.fit(estimator="ml")
    with pytest.raises(smcace.IdentificationError, match="not on a transform of it"):
        _ = model.fit().params
    assert model.diagnostics().frame.loc["outcome law", "status"] == "not run"
    with pytest.raises(ValueError, match="takes no transform"):
        MODELS["regression"](TRIAL, transform=np.log, link="probit")


def test_a_transform_must_be_finite():
    with pytest.raises(smcace.DataError, match="one finite number for each observed 'y'"):
        cace(LOGS, transform=np.log)


@models
def test_the_default_range_stops_before_the_odds_collapse(build):
    frame = TRIAL.assign(y=TRIAL.y.mask(TRIAL.y == TRIAL.y.max(), 3000))
    profile = build(frame).sensitivity()
    assert not profile.frame.collapsed.any()
    assert profile.at(*[-1] * len(profile.populations)).collapsed
    assert "The range of alpha stops at" in text(profile)
    assert ".sensitivity(transform=np.log1p)" in text(profile)
    tamed = build(frame).sensitivity(transform=np.log)
    assert "stops at" not in text(tamed)
    assert pd.Series(tamed.frame.iloc[:, 0]).agg(["min", "max"]).tolist() == [-1, 1]
