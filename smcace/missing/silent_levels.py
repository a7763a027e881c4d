"""Predictions at a level that has no respondent in a row's own cell, but has some in another."""

from functools import cached_property

import numpy as np

from smcace.core.leverage import Leverage
from smcace.core.linalg import beside, gram, undetermined
from smcace.core.projection import LinearProjection
from smcace.inputs.scaling import ScaledSample
from smcace.missing.variable import Completed


class OtherCells:
    """The regression of all cells with common slopes, which knows a level from any of them."""

    def __init__(self, data: ScaledSample) -> None:
        cells = 1.0 * (data.cells[:, None] == np.unique(data.cells))
        design = beside(cells, data.adjusters[:, 1:])
        # The rows that a follow-up sets aside are in no group.
        mass = data.weights * (data.seen & (data.labels["group"] >= 0))
        self._data, self._fit = data, LinearProjection(design, mass)
        self.is_determined = ~undetermined(design, gram(design, mass))

    @cached_property
    def predictions(self) -> Completed:
        data, fit = self._data, self._fit
        values = fit.fitted(data.y)
        errors = Leverage(data.sampling, fit).corrected((fit.mass > 0) * (data.y - values))
        scores, weights = (fit.mass * errors)[:, None], data.weights[:, None]
        return Completed(values, lambda load: scores * fit.lever(weights * load))
