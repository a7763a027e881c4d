"""Assignment as an instrument: the weights that turn any outcome into an effect among compliers."""

from copy import copy
from functools import cached_property
from typing import Self

import numpy as np

from smcace.core.fixed_effects import crossing
from smcace.core.linalg import Array, Mask, add_product, cross, gram, pseudo_inverse, sum_by
from smcace.core.logistic import fitted_probabilities
from smcace.errors import IdentificationError
from smcace.estimands.adjustment import Adjustment
from smcace.inputs.scaling import ScaledSample
from smcace.missing.variable import Completed

# A stratum's share counts as estimated if each arm has this many sampling units in it.
_UNITS = 10


class OverlapError(IdentificationError):
    """Some rows, marked in ``rows``, could only have had the assignment that they had."""

    rows: Mask


class Propensity:
    """Each row's chance e of assignment, by a logit, and its weight ``(Z - e) / (e (1 - e))``."""

    def __init__(self, data: ScaledSample) -> None:
        self._z, self._w = data.labels["assignment"], data.weights
        self._terms = data.designs["propensity"]
        self.chances = e = fitted_probabilities(self._terms, self._z, self._w)
        if (certain := np.minimum(e, 1 - e) < 1e-7).any():
            error = OverlapError("some rows have only one possible assignment")
            error.rows = certain
            raise error

    @property
    def weights(self) -> Array:
        return 1 / (self.chances + (self._z - 1))

    @cached_property
    def _inverse(self) -> Array:
        """The inverse of the logit's information."""
        return pseudo_inverse(gram(self._terms, self._w * self.chances * (1 - self.chances)))

    def add_influence(self, total: Array, factors: Array, columns: Array) -> None:
        """Add the influence on ``sum(w * weights * factors * columns)`` by way of the logit."""
        scores = self._w * (self._z - self.chances)
        # A weight's slope in the log odds of assignment is ``(e - Z)`` times itself.
        slopes = -cross(self._terms, scores * self.weights * factors, columns)
        add_product(total, self._terms * scores[:, None], self._inverse @ slopes)


class StratumShares(Propensity):
    """The same when e is the share assigned in a row's stratum."""

    def __init__(self, data: ScaledSample) -> None:
        self._level = level = data.labels["allocation"].astype(np.intp)
        self._z, self._w, self._sampling = data.labels["assignment"], data.weights, data.sampling
        assigned, others = (np.bincount(level, self._w * own) for own in (self._z, 1 - self._z))
        self._masses = (assigned + others)[level]
        self.chances, self._has_both = (
            assigned[level] / self._masses,
            (assigned * others)[level] > 0,
        )

    @property
    def weights(self) -> Array:
        """A stratum with one arm has no comparison, and no weight."""
        gaps = self.chances + (self._z - 1)
        return np.divide(1, gaps, out=np.zeros(len(gaps)), where=self._has_both)

    @cached_property
    def _is_estimated(self) -> Mask | bool:
        """Allowing for a small stratum's estimated share would hide its rows' own errors."""
        if not self._sampling.is_corrected:
            return True
        cell, unit = 2 * self._level + self._z.astype(np.intp), self._sampling.unit
        if unit is not None:
            cell = cell[np.unique(crossing(cell, unit), return_index=True)[1]]
        units = np.bincount(cell, minlength=2 * self._level.max() + 2).reshape(-1, 2)
        return units.min(axis=1)[self._level] >= _UNITS

    def add_influence(self, total: Array, factors: Array, columns: Array) -> None:
        weights = self.weights
        moved = self._w * (self._z - self.chances) * weights * factors
        slopes = sum_by(self._level, columns, int(self._level.max()) + 1, moved)[self._level]
        total -= slopes * (self._is_estimated * self._w * weights / self._masses)[:, None]


class Instrument:
    """
    The residuals A of ``x (Z - e) / (e (1 - e))`` on the adjusters, where e = P(Z=1).

    ``x`` holds the terms along which the effect may vary. It is an intercept, unless `along` gives
    more. By default the adjusters are the sample's baseline terms.
    """

    def __init__(self, data: ScaledSample, adjusters: Array | None = None) -> None:
        kind = StratumShares if "allocation" in data.labels else Propensity
        self.propensity, self._w = data.shared(kind), data.weights
        self._adjustment = Adjustment(data, data.baseline if adjusters is None else adjusters)
        self._vary(data.designs["propensity"][:, :1])

    def along(self, x: Array) -> Self:
        """Return the instrument for an effect that varies with some adjusters, intercept first."""
        other = copy(self)
        other._vary(x)
        return other

    def _vary(self, x: Array) -> None:
        self.x, self.values = x, self._adjustment.rest(x, self.propensity.weights)
        # The units' leverage in the regression on the adjusters and the instrument.
        self.leverage = self._adjustment.leverage(self.values)

    def total(self, target: Array) -> Array:
        """Return ``sum(w A target)``."""
        return (self._w * target) @ self.values

    def influence_of(self, variable: Completed) -> Array:
        """Return the influence on the `total` of a completed variable."""
        variable.add_influence(self.values, total := self.influence(variable.values))
        return total

    def influence_each(self, targets: Array) -> Array:
        """Return the influence on the first `total` of each of several targets."""
        rest = self._adjustment.residuals(targets)
        result = self.leverage.corrected_columns(rest) * (self._w * self.values[:, 0])[:, None]
        self.propensity.add_influence(result, self.x[:, 0], rest)
        return result

    def influence(self, target: Array) -> Array:
        """Return the influence on `total`, through A as well, of a target held fixed."""
        rest = self._adjustment.residuals(target)
        result = (self.values.T * (self._w * self.leverage.corrected(rest))).T
        self.propensity.add_influence(result, rest, self.x)
        return result
