"""
A score test of the outcome's law within the pseudo-likelihood.

The respondents' residuals cannot test that law, since response reshapes them. The law of the
shadow terms given the outcome can, whatever response is. The test adds ``gamma * g(y, index)`` to
the log density, and takes the robust score statistic of gamma = 0.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from smcace.core.linalg import Array
from smcace.findings import Finding
from smcace.likelihood.families import MEAN, SCALE, Terms
from smcace.shadow.pseudo_likelihood import PseudoLikelihood

# Takes y, the index and the log scale; gives g and its slope in the index.
Departure = Callable[[Array, Array, Array], tuple[Array, Array]]

_STEP = 1e-6


class LawTest(Finding, tag="law test"):
    """The p-value of the score test: for skew if the law is normal, for dispersion if Poisson."""

    pvalue: float


class MomentGap(Finding, tag="moment gap"):
    """The fitted mean less that by moments, in standard errors of the first; Hausman's p-value."""

    errors: float
    pvalue: float


def _skew(y: Array, index: Array, log_scale: Array) -> tuple[Array, Array]:
    precision = np.exp(-log_scale)
    z = (y - index) * precision
    return z * (z * z - 3), 3 * (1 - z * z) * precision


def _dispersion(y: Array, index: Array, log_scale: Array) -> tuple[Array, Array]:
    rate = np.exp(np.minimum(index, 100))
    return (y - rate) ** 2 - y, 2 * rate * (rate - y)


# A binary outcome has no shape that could be wrong.
DEPARTURES: dict[str, Departure] = {"normal": _skew, "poisson": _dispersion}


@dataclass(frozen=True)
class _Extended:
    """A family at a fixed scale, whose place among the parameters gamma takes."""

    family: Any
    log_scale: Array
    departure: Departure
    has_scale = True

    def density(self, y: Array, index: Array, gamma: Array, order: int) -> Terms:
        value, first, second = self.family.density(y, index, self.log_scale, 2)
        g, slope = self.departure(y, index, self.log_scale)
        bends = {(MEAN, MEAN): second[MEAN, MEAN], (MEAN, SCALE): slope, (SCALE, SCALE): 0 * g}
        return Terms(value, {MEAN: first[MEAN], SCALE: g}, bends)


def departure_score(
    problem: PseudoLikelihood, theta: Array, on_theta: Array
) -> tuple[float, Array]:
    """Return gamma's score at the estimates, and the rows' influence on it, through them too."""
    beta, log_scale = np.split(theta, [problem.regression.size])

    def extended(log_scale: Array) -> PseudoLikelihood:
        model = copy(problem.regression)
        model.family = _Extended(model.family, log_scale, DEPARTURES[model.name])
        return PseudoLikelihood(model, problem.law)

    at, at_scale = np.r_[beta, 0], extended(log_scale)
    _, score, hessian = at_scale(at)
    slopes = hessian[-1, :-1]
    if len(log_scale):
        slopes = np.r_[slopes, (extended(log_scale + _STEP)(at)[1][-1] - score[-1]) / _STEP]
    return float(score[-1]), at_scale.scores(at)[:, -1] + on_theta @ slopes
