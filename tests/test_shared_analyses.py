"""Models and their results have one declaration of each analysis."""

import inspect

import pytest

import smcace
from tests import features
from tests.helpers import close

TRIAL = features.trial(n=600)
IV = smcace.nonignorable_iv("y ~ x + [d ~ z]", TRIAL)


@pytest.mark.parametrize("name", ["sensitivity", "compare", "robustness"])
def test_help_on_results_describes_every_parameter(name):
    for res in features.fit([], TRIAL), IV.fit():
        method = getattr(res, name)
        described = inspect.getdoc(method).partition("Returns\n")[0]
        assert [p for p in inspect.signature(method).parameters if p not in described] == []


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"by": "treatment"}, "leave out by="),
        ({"direct_effect": 0.1}, "needs nonignorable_cace"),
        ({"estimator": "ml"}, "estimator"),
    ],
)
def test_an_iv_model_refuses_the_caces_options(option, message):
    with pytest.raises(ValueError, match=message):
        IV.sensitivity(0, 0, **option)


def test_kernel_odds_give_one_mean_in_both_models_of_one_population():
    models = smcace.ShadowMean, smcace.NonignorableRegression
    mean, regression = (kind.from_formula("y ~ x", TRIAL, fixed_alpha=0.3) for kind in models)
    expected = mean.fit(odds="kernel", bandwidth=2).mean.summary_frame()[["estimate", "se"]]
    for source in mean, mean.fit(), regression, regression.fit():
        grid = source.sensitivity(0.3, scale="raw", odds="kernel", bandwidth=2)
        close(grid.frame[["mean", "se"]], expected)
    with pytest.raises(ValueError, match="does not take kernel odds"):
        regression.sensitivity(0.3, odds="kernel", estimator="ml")
    with pytest.raises(ValueError, match="no likelihood"):
        mean.sensitivity(0.3, estimator="ml")
