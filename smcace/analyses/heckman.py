"""The probit selection model in Heckman's parameters."""

from collections.abc import Sequence

import numpy as np

from smcace.core.linalg import Array
from smcace.inference.estimates import Inference


def heckman(
    params: Inference, alpha: float, outcome: Sequence[str], selection: Sequence[str]
) -> Inference:
    """
    Return the probit of response on the terms alone, the regression, and sigma, rho and lambda.

    ``alpha`` is the value to use if it is not among the parameters.
    """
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
