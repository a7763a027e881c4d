"""The regression by which an effect is adjusted for covariates and absorbed levels."""

import numpy as np

from smcace.core.leverage import Leverage
from smcace.core.linalg import Array, add_product, sums_of_squares
from smcace.core.projection import LinearProjection, regression_sums
from smcace.core.tape import Variable
from smcace.core.whitening import COLLINEAR
from smcace.errors import NoRival
from smcace.inputs.scaling import ScaledSample


class Adjustment:
    """Least squares on whitened adjusters and on the sample's absorbed factors."""

    def __init__(self, data: ScaledSample, adjusters: Array) -> None:
        self._effects, self._sampling = data.effects, data.sampling
        self.fit = LinearProjection(data.effects.within(adjusters), data.weights)

    def residuals(self, target: Array) -> Array:
        target = self._effects.residuals(target)
        fitted = self.fit.fitted(target)
        return np.subtract(target, fitted, out=fitted)

    def rest(self, columns: Array, factors: Array | float = 1.0) -> Array:
        """Return the residuals of columns times factors; a column that is fitted has zeros."""
        rest = (columns.T * factors).T
        whole = sums_of_squares(rest, self.fit.mass)
        rest = self._effects.residuals(rest)
        add_product(rest, self.fit.design, -self.fit.coefficients(rest))
        rest[:, sums_of_squares(rest, self.fit.mass) <= COLLINEAR**2 * whole] = 0
        return rest

    def leverage(self, rest: Array) -> Leverage:
        """Return the units' leverage if the regression also has these scaled residuals."""
        further = LinearProjection(rest, self.fit.mass)
        return Leverage(self._sampling, self.fit, further, levels=self._effects.levels)


class AdjustedGap:
    """The coefficient of a 0/1 column in a regression with some adjusters and the levels."""

    def __init__(self, data: ScaledSample, adjusters: Array, groups: Array) -> None:
        self._adjustment = Adjustment(data, adjusters)
        self._groups = rest = self._adjustment.residuals(1.0 * groups)
        if (variation := data.weights @ rest**2) < 1e-9 * data.weights.sum():
            raise NoRival("no variation")
        self._w, self._lever = data.w, rest[:, None] / variation
        self.loadings = data.weights * rest / variation
        self.leverage = self._adjustment.leverage(rest[:, None])

    def of(self, outcome: Array) -> Variable:
        """Return the coefficient for an outcome."""
        rest = self._adjustment.residuals(1.0 * outcome)
        errors = self.leverage.corrected(rest - (self.loadings @ rest) * self._groups)
        return regression_sums(self._lever, Variable(rest), self._w, lambda: errors)
