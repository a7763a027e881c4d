"""The outcome's mean, and the coefficients of its least-squares regression on its terms."""

import numpy as np

from smcace.core.leverage import Leverage
from smcace.core.linalg import Array
from smcace.core.projection import LinearProjection
from smcace.estimands.estimand import Estimand
from smcace.inputs.scaling import ScaledSample


class Mean(Estimand):
    """The weighted mean over all rows."""

    names = ("mean",)

    def __init__(self, data: ScaledSample) -> None:
        super().__init__(data)
        self.loadings = data.ones
        self.combination = np.array([[1 / data.weights.sum()]])


class Coefficients(Estimand):
    """The regression that the full data would give, with names ``outcome.term``."""

    def __init__(self, data: ScaledSample, role: str = "outcome") -> None:
        self.data = data
        self.names = tuple(f"outcome.{name}" for name in data.terms[role])
        self.loadings = x = data.designs[role]
        self._fit = LinearProjection(x, data.weights)
        self.combination = data.to_raw[role] @ self._fit.inverse
        self.leverage = Leverage(data.sampling, self._fit)

    def residuals(self, y: Array) -> Array:
        return y - self._fit.fitted(y)
