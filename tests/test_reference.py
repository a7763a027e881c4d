"""Agreement with answers from implementations that share no code with this one."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special

from smcace.core.links import LOGIT
from tests.helpers import REFERENCE, cace, close, reference

VALUES = json.loads((REFERENCE / "values.json").read_text())
samples = pytest.mark.parametrize("name", ["paper_design", "attrition_design"])
weightings = pytest.mark.parametrize("weighting", ["unweighted", "weighted"])


def model(name, weighting, **options):
    weights = "w" if weighting == "weighted" else None
    return cace(reference(name), selection="x1", weights=weights, **options)


def same(actual, expected, **tolerance):
    assert list(actual.index) == list(expected)
    close(actual, pd.Series(expected), **({"atol": 1e-5} | tolerance))


@samples
@weightings
@pytest.mark.parametrize("estimator", ["ml", "two-step"])
def test_likelihood_estimators(name, weighting, estimator):
    own, expected = model(name, weighting), VALUES[name][weighting][estimator]
    res = own.fit(estimator=estimator, cov_type="sandwich")
    same(res.params, expected["params"])
    same(res.cace.params, expected["cace"])
    assert own.loglike(res.params) == res.llf
    if estimator == "ml":
        close(res.llf, expected["llf"], 1e-5)


@samples
def test_observed_information(name):
    res = model(name, "unweighted").fit(estimator="ml", cov_type="nonrobust")
    same(res.bse, VALUES[name]["unweighted"]["ml"]["bse_nonrobust"], atol=0, rtol=1e-3)


@samples
@weightings
def test_robust_at_fixed_alpha(name, weighting):
    for case in VALUES[name][weighting]["robust_at_fixed_alpha"]:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            res = model(
                name, weighting, fixed_alpha=case["fixed_alpha"], response_by="treatment"
            ).fit()
        same(res.cace.params, case["cace"])


def test_nonresponse_integral_at_the_reference_points():
    for point in VALUES["log_nonresponse"]:
        m, s = (np.array([[point[key]]], float) for key in "ms")
        close(LOGIT.log_nonresponse(m, s, 1)[0], point["value"], 1e-7)


@pytest.mark.parametrize("s", [0, 0.1, 0.3, 0.7, 1, 1.2, 1.21, -3, 5.5, 8])
def test_nonresponse_integral_between_them(s):
    m, t = np.linspace(-40, 40, 161), np.linspace(-20, 20, 4001)
    terms = special.log_expit(-m[:, None] - s * t) - t**2 / 2
    exact = special.logsumexp(terms, axis=1) - special.logsumexp(-(t**2) / 2)
    close(LOGIT.log_nonresponse(m[None], np.array([[s]]), 1)[0][0], exact, 1e-7)


def test_saturated_binary_trial():
    trial = reference("binary_trial")
    by_likelihood = cace(trial, "y ~ 1").fit(estimator="ml", cov_type="nonrobust")
    by_moments = cace(trial, "y ~ 1", shadow="z").fit(cov_type="HC0")
    for res in (by_likelihood, by_moments):
        close(res.cace.params["CACE"], 0.2231811, 1e-6)
        close(res.cace.bse["CACE"], 0.05074, 1e-5)
