"""Nonrespondents at a level that has no respondent in their own cell, but has some in another."""

from functools import cached_property

from smcace.inputs.scaling import ScaledSample
from smcace.missing.absorbed.regression import CellRegression, Split
from smcace.missing.variable import Completed


class OtherCells:
    """The regression of all cells with common slopes, which knows a level from any of them."""

    def __init__(self, data: ScaledSample) -> None:
        self._y, terms = Completed(data.y), data.adjusters[:, 1:]
        self._regression = CellRegression(data, data.seen, lambda _: terms, pooled=True)
        self.is_determined = ~self._regression.is_undetermined

    @cached_property
    def predictions(self) -> Completed:
        return Split(self._regression, self._y).fitted
