"""Assignment as an instrument: the weights that turn any outcome into an effect among compliers."""

from functools import cached_property

import numpy as np

from smcace.core.leverage import Leverage
from smcace.core.linalg import Array, Mask, beside, cross, gram, pseudo_inverse, times
from smcace.core.logistic import fitted_probabilities
from smcace.errors import IdentificationError
from smcace.inputs.scaling import ScaledSample


class OverlapError(IdentificationError):
    """Some rows, marked in ``rows``, could only have had the assignment that they had."""

    rows: Mask


class Instrument:
    """
    The residuals A of ``x (Z - e) / (e (1 - e))`` on the adjusters, where e = P(Z=1).

    ``x`` holds the terms along which the effect may vary, intercept first.
    """

    def __init__(self, data: ScaledSample, x: Array, adjusters: Array) -> None:
        z, w, self._terms = data.labels["assignment"], data.weights, data.designs["propensity"]
        e = fitted_probabilities(self._terms, z, w)
        if (certain := np.minimum(e, 1 - e) < 1e-7).any():
            error = OverlapError("some rows have only one possible assignment")
            error.rows = certain
            raise error
        self.x, self._adjusters, self._z, self._w, self._e = x, adjusters, z, w, e
        self._inverse = pseudo_inverse(gram(adjusters, w))
        self.values = self._residuals(x * ((z - e) / (e * (1 - e)))[:, None])
        self._sampling = data.sampling

    @cached_property
    def leverage(self) -> Leverage:
        """The units' leverage in the regression on the adjusters and the instrument."""
        return Leverage(beside(self._adjusters, self.values), self._w, self._sampling)

    def _residuals(self, target: Array) -> Array:
        rest = times(self._adjusters, self._inverse @ -cross(self._adjusters, self._w, target))
        rest += target
        return rest

    @cached_property
    def _propensity(self) -> tuple[Array, Array]:
        """The instrument's slope in the log odds of assignment, and the logit's influence."""
        z, w, e = self._z, self._w, self._e
        inverse = pseudo_inverse(gram(self._terms, w * e * (1 - e)))
        slope = -np.where(z == 1, (1 - e) / e, e / (1 - e))
        return w * slope, times(self._terms * (w * (z - e))[:, None], inverse)

    def total(self, target: Array) -> Array:
        """Return ``sum(w A target)``."""
        return (self._w * target) @ self.values

    def influence(self, target: Array) -> Array:
        """Return the influence on `total`, through A as well, of a target held fixed."""
        rest, (slope, logit) = self._residuals(target), self._propensity
        result = times(logit, cross(self._terms, slope * rest, self.x))
        rest = self._w * self.leverage.corrected(rest)
        for own, column in zip(result.T, self.values.T, strict=True):
            own += column * rest
        return result
