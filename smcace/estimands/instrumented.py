"""Estimands that divide by the instruments' effect on treatments, which may be completed too."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from smcace.core.linalg import Array
from smcace.core.tape import Variable, total
from smcace.estimands.estimand import Estimand
from smcace.inputs.scaling import ScaledSample
from smcace.missing.completion import Complete


def treatments_of(data: ScaledSample, complete: Complete | None) -> list[Variable]:
    """Return the completed treatments, or else the sample's own."""
    return complete.treatments if complete else [Variable(taken) for taken in data.treatments.T]


class Instrumented(Estimand):
    """
    Estimates that follow from the loadings' sums of the outcome and of some regressors.

    A subclass sets ``loadings`` and ``leverage``, and then calls `solve`. One with `regressors`
    of its own gives their `_regressor_sums` and what they have `_explained` too.
    """

    def regressors(self, treatments: Sequence[Variable]) -> Iterable[Variable]:
        """Return the regressors, each of which must be linear in the treatments."""
        return treatments

    def solved(self, sums: Array) -> tuple[Array, Array]:
        """
        Return the maps from the outcome's sums to the regressors' slopes, and to the estimates.

        ``sums`` has a row for each loading and a column for each regressor.
        """
        raise NotImplementedError

    def instrumented(self, target: str) -> "Instrumented":
        return self

    def solve(self, treatments: Sequence[Variable]) -> None:
        self._treatments = treatments
        self.regressor_sums = self._regressor_sums()
        self._to_slopes, self.combination = self.solved(self.regressor_sums)

    def _regressor_sums(self) -> Array:
        sums = [(self.data.weights * taken.values) @ self.loadings for taken in self._treatments]
        return np.reshape(sums, (-1, self.loadings.shape[1])).T

    def _explained(self, slopes: Array) -> list[Variable]:
        """Return parts that add up to the regressors times their slopes."""
        return [taken * slope for taken, slope in zip(self._treatments, slopes, strict=True)]

    def estimates(self, y: Variable) -> Variable:
        sums = (self.data.weights * y.values) @ self.loadings
        return Variable.moving_as(self.combination @ sums, partial(self._equations, y, sums))

    def _equations(self, y: Variable, sums: Array) -> Variable:
        """Return the estimates from what the regressors leave of an outcome with these sums."""
        return self.combination @ self.sums(total([y, *self._explained(-self._to_slopes @ sums)]))
