"""Weighted logistic regression on a whitened design."""

import numpy as np
from scipy.special import expit, logit

from smcace.core.linalg import Array, gram
from smcace.core.links import LOGIT
from smcace.core.newton import maximize
from smcace.core.projection import LinearProjection
from smcace.core.tape import Variable


def fitted_probabilities(design: Array, event: Array, weights: Array) -> Array:
    """Return P(event) for each row; under separation some come out as 0 or 1, nearly."""
    mean = float(weights @ event / weights.sum())
    if design.shape[1] == 1 or not 0 < mean < 1:
        return np.broadcast_to(mean, len(event))
    sign = 2 * event - 1

    def objective(coefficients: Array, order: int) -> tuple[float, Array, Array]:
        value, slope, bend = LOGIT.log_cdf(sign * (design @ coefficients))
        return (
            float(weights @ value),
            (weights * sign * slope) @ design,
            gram(design, weights * bend),
        )

    start = np.r_[logit(mean), np.zeros(design.shape[1] - 1)]
    return expit(design @ maximize(objective, start, maxiter=2000).theta)


def fitted_chances(design: Array, event: Array, weights: Variable) -> Variable:
    """Return the `fitted_probabilities` on the tape."""
    chances = fitted_probabilities(design, event, weights.values)

    def newton_step() -> Variable:
        variances = chances * (1 - chances)
        inverse = LinearProjection(design, weights.values * variances).inverse
        scores = (weights * (event - chances)) @ design
        return (design @ (inverse @ scores)) * variances

    return Variable.moving_as(chances, newton_step)
