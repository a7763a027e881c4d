"""
Odds of nonresponse that make the respondents stand in for the nonrespondents.

With ``o = R exp(-alpha t - baseline)`` and ``rho = o - (1 - R)``, every moment estimator in the
library is a sum of ``w c rho (target - P)``, where P regresses the target with weights ``w o``.
`augmented_sum` returns that sum with its exact influence function. A model for the baseline is a
`Response`, and a model for P is a `Basis`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg.lapack import dposv

from smcace.core.linalg import (
    Array,
    Mask,
    cross,
    effective_size,
    gram,
    pseudo_inverse,
    row_blocks,
    take_rows,
    times,
)
from smcace.errors import IdentificationError

MAX_LEVERAGE = 0.75


class Projection(Protocol):
    """A regression with fixed weights ``mass = w o``; targets have one column each."""

    def fitted(self, target: Array) -> Array:
        """Return the fitted values of all rows."""

    def weight_derivative(self, load: Array, target: Array, fitted: Array) -> Array:
        """Return the derivative of ``sum(load * fitted)`` in each row's mass."""


Basis = Callable[[Array], Projection]


class LinearProjection:
    """Weighted least squares on a design of scaled columns."""

    def __init__(self, design: Array, mass: Array) -> None:
        self._design, self._mass, self._inverse = design, mass, pseudo_inverse(gram(design, mass))

    def fitted(self, target: Array) -> Array:
        return times(self._design, self._inverse @ (cross(self._design, self._mass, target)))

    def weight_derivative(self, load: Array, target: Array, fitted: Array) -> Array:
        return times(self._design, self._inverse @ (self._design.T @ load)) * (target - fitted)


@dataclass(frozen=True)
class Odds:
    """
    Calibrated odds at one alpha; ``values`` is zero for nonrespondents.

    ``weight_derivative(t)`` differentiates ``sum(w * o * t)`` through o alone. It returns the
    derivatives in each row's weight, and in alpha.
    """

    values: Array
    seen: Mask
    weights: Array
    weight_derivative: Callable[[Array], tuple[Array, Array]]

    @property
    def mass(self) -> Array:
        return self.weights * self.values

    @property
    def rho(self) -> Array:
        return self.values - ~self.seen

    @property
    def ess(self) -> float:
        """How many respondents, in effect, stand in for the nonrespondents."""
        return effective_size(self.mass)


class Response(Protocol):
    """A model of response for one population."""

    def odds(self, alpha: float) -> Odds:
        """Calibrate the baseline at this alpha, or raise `NoOverlapError`."""


class NoOverlapError(IdentificationError):
    """No weighting of the respondents reproduces the nonrespondents."""


class LogitResponse:
    """
    A baseline ``phi'u`` that solves ``sum(w o u) = sum(w (1 - R) u)``.

    ``tilt`` is what alpha multiplies (zero where missing); u is whitened, intercept first.
    """

    def __init__(self, tilt: Array, seen: Mask, weights: Array, u: Array) -> None:
        self.tilt, self.seen, self.weights, self.u = tilt, seen, weights, u
        absent = weights * ~seen
        self._missing, self._rows = absent.sum(), np.flatnonzero(seen)
        self._gap = (take_rows(u[:, 1:], self._rows) - absent @ u[:, 1:] / self._missing).T
        self._tilt, self._log_weights = tilt[self._rows], np.log(weights[self._rows])

    def odds(self, alpha: float) -> Odds:
        phi, share, drift = self._at_zero
        if alpha:
            _, share = self._solve(self._log_weights - alpha * self._tilt, phi + alpha * drift)
        values = np.zeros(len(self.seen))
        values[self._rows] = self._missing * share
        values /= self.weights

        def weight_derivative(target: Array) -> tuple[Array, Array]:
            mass = self.weights * values
            fitted = LinearProjection(self.u, mass).fitted(target)
            slope = (mass * self.tilt) @ fitted - (mass * self.tilt) @ target
            fitted *= (~self.seen - values)[:, None]
            return fitted, slope

        return Odds(values, self.seen, self.weights, weight_derivative)

    @cached_property
    def _at_zero(self) -> tuple[Array, Array, Array]:
        """The solution at alpha = 0, and its derivative in alpha, from which the others start."""
        phi, share = self._solve(self._log_weights, np.zeros(len(self._gap)))
        spread = gram(self._gap.T, share) + 1e-6 * np.eye(len(phi))
        return phi, share, -np.linalg.solve(spread, self._gap @ (share * self._tilt))

    def _solve(self, offset: Array, phi: Array) -> tuple[Array, Array]:
        """Minimise the convex ``logsumexp(offset - phi'gap)``; the intercept is profiled out."""

        def evaluate(phi: Array) -> tuple[float, Array]:
            index = offset - phi @ self._gap
            top = index.max()
            share = np.exp(index - top)
            total = share.sum()
            return top + np.log(total), share / total

        value, share = evaluate(phi)
        # If any solution exists, no value can fall below this.
        floor = offset.min() - 1
        ridge = 1e-13 * np.eye(len(phi))
        for _ in range(200):
            imbalance = self._gap @ share
            if np.abs(imbalance).max(initial=0) < 1e-10:
                return phi, share
            spread = gram(self._gap.T, share) - imbalance[:, None] * imbalance
            _, step, singular = dposv(
                spread + ridge * (1 + spread.trace() + imbalance @ imbalance), imbalance
            )
            step = imbalance.copy() if singular else step
            step /= max(1.0, np.abs(step).max() / (20 + np.abs(phi).max()))
            for _ in range(40):
                new_value, new_share = evaluate(phi + step)
                if new_value <= value - 1e-4 * (imbalance @ step) + 1e-14 * (1 + abs(value)):
                    break
                step *= 0.3
            else:
                break
            phi, value, share = phi + step, new_value, new_share
            if value < floor:
                break
        raise NoOverlapError("no weighting of the respondents reproduces the nonrespondents")


def leverage_factors(design: Array, mass: Array) -> Array:
    """
    Return what turns each row's influence into about the effect of leaving the row out.

    A respondent with large odds pulls the fit to itself and hides its own error, so the plain
    sandwich is too small exactly where the odds are most uneven.
    """
    inverse, blocks = pseudo_inverse(gram(design, mass)), row_blocks(len(mass))
    leverage = mass * np.hstack([(times(design[r], inverse) * design[r]).sum(1) for r in blocks])
    return 1 / (1 - np.minimum(leverage, MAX_LEVERAGE))


class AugmentedSum(NamedTuple):
    """A sum over rows, one column each, with its influence function and its slope in alpha."""

    total: Array
    influence: Array
    slope: Array
    fitted: Array


def augmented_sum(odds: Odds, projection: Projection, target: Array, load: Array) -> AugmentedSum:
    """
    Linearise ``sum(w * load * rho * (target - P))``, where P is the projection of the target.

    ``target`` and ``load`` have one row a row, and columns that broadcast. Where a target is
    missing it must be zero.
    """
    weights, rho = odds.weights[:, None], odds.rho[:, None]
    fitted = projection.fitted(target)
    loaded = load * (target - fitted)
    through_fit = projection.weight_derivative(weights * rho * load, target, fitted)
    influence, slope = odds.weight_derivative(loaded - through_fit)
    # In place, because these arrays are the largest that a fit makes.
    loaded *= rho
    through_fit *= odds.values[:, None]
    influence += loaded
    influence -= through_fit
    influence *= weights
    return AugmentedSum(odds.weights @ loaded, influence, slope, fitted)
