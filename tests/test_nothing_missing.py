"""Asking for a model of missing outcomes, when none is missing, draws a warning."""

import pytest

import smcace
from tests.helpers import cace, text

TRIAL = smcace.datasets.simulate_attrition(500, rng=0).dropna()
DEATHS = smcace.datasets.simulate_truncation(300, rng=0)
ROLES, SURVIVAL = {"assignment": "z", "treatment": "d"}, {"treatment": "d", "survived": "survived"}

ASKED = {
    "shadow": lambda: cace(TRIAL, shadow="x2"),
    "selection": lambda: cace(TRIAL, selection=(None, "x1")),
    "fixed_alpha": lambda: cace(TRIAL, fixed_alpha=0),
    "alpha_sign": lambda: cace(TRIAL, alpha_sign="positive"),
    "regression": lambda: smcace.NonignorableRegression.from_formula("y ~ x1", TRIAL),
    "mean": lambda: smcace.ShadowMean.from_formula("y ~ x1", TRIAL, shadow="x2"),
    "shadow regression": lambda: smcace.ShadowRegression.from_formula("y ~ x1", TRIAL, shadow="x2"),
    "late": lambda: smcace.BayesianLATE.from_formula("I(y > 0) ~ 1", TRIAL, alpha=0, **ROLES),
    "sace": lambda: smcace.BayesianSACE.from_formula("y ~ x1", DEATHS, fixed_alpha=0, **SURVIVAL),
    "bounds": lambda: smcace.TrimmingBounds.from_formula(
        "y ~ 1", DEATHS, missingness="ignorable", **SURVIVAL
    ),
}


@pytest.mark.parametrize("name", ASKED)
def test_a_model_for_missing_outcomes_warns(name):
    with pytest.warns(smcace.DataWarning, match="has nothing to correct"):
        ASKED[name]()


def test_plain_instrumental_variables_do_not_warn_and_show_the_outcomes_range():
    res = cace(TRIAL).fit()
    res.remove_data()
    assert f"y (continuous, from {TRIAL.y.min():.4g} to {TRIAL.y.max():.4g})" in text(res)
