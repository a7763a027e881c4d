"""The probit selection model in Heckman's parameters."""

import numpy as np

from smcace.core.linalg import Array
from smcace.estimators.fit import Fit
from smcace.inference.estimates import Inference
from smcace.missing.specification import Specification


def heckman(spec: Specification, fit: Fit, params: Inference) -> Inference | None:
    """
    Return the probit of response on the terms alone, the regression, and sigma, rho and lambda.

    A model that is not Heckman's has none.
    """
    outcome, selection, alpha = spec.names("outcome"), spec.names("selection"), fit.alphas[0].value
    is_probit = (spec.link, spec.family) == ("probit", "normal")
    if not (is_probit and spec.missing and {*outcome} <= {*selection}):
        return None
    names = [*(f"selection.{name}" for name in selection), *(f"outcome.{name}" for name in outcome)]
    free = ["selection.alpha"] if "selection.alpha" in params.names else []
    in_selection = 1.0 * np.equal.outer(outcome, selection)

    def converted(values: Array) -> Array:
        phi, beta, variance, free_alpha = np.split(
            values, [len(selection), len(names), len(names) + 1], -1
        )
        slope = free_alpha if free else alpha
        # Response follows the terms, and alpha times the outcome's error plus an error of its own.
        spread, sigma = np.sqrt(1 + slope**2 * variance), np.sqrt(variance)
        gamma = (phi + slope * (beta @ in_selection)) / spread
        rho = slope * sigma / spread
        return np.concatenate([gamma, beta, sigma, rho, rho * sigma], axis=-1)

    structural = params.take([*names, "outcome.sigma2", *free])
    return structural.transform(converted, [*names, "sigma", "rho", "lambda"])
