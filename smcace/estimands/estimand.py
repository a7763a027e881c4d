"""The interface of an estimand, which knows nothing of missing outcomes."""

from functools import partial

import numpy as np

from smcace.core.leverage import Leverage
from smcace.core.linalg import Array, beside, column_blocks, times
from smcace.core.projection import LinearProjection
from smcace.inference.linearised import Linearised
from smcace.inputs.scaling import ScaledSample
from smcace.missing.variable import Completed


class Estimand:
    """
    Named estimates that are linear in an outcome: ``combination @ sum(w * loadings * y)``.

    A subclass sets the attributes from a `ScaledSample`, and gives `influence`.

    Attributes
    ----------
    names
        The estimates, under names that no other estimate of the model has.
    loadings
        One row for each row of the data, and one column for each sum.
    combination
        One row an estimate, and one column a sum. By default each sum is one estimate. A row of
        NaN marks an estimate that is undefined in this sample.
    leverage
        The units' leverage in the estimand's own regression; by default that is on a constant.
    """

    names: tuple[str, ...]
    loadings: Array
    combination: Array

    def __init__(self, data: ScaledSample) -> None:
        self.data, self.combination = data, np.eye(len(self.names))
        self.leverage = Leverage(data.sampling, LinearProjection(data.ones, data.weights))

    def influence(self, y: Array) -> Array:
        """Return ``w_i * d estimate / d w_i`` at a fixed y, with residuals `leverage` corrects."""
        raise NotImplementedError

    def influence_of(self, variable: Completed) -> Array:
        """Return the same for a completed variable, by way of its completion too."""
        total = times(variable.influence(self.loadings), self.combination.T)
        total += self.influence(variable.values)
        return total

    def influence_each(self, target: str, outcomes: Array) -> Array:
        """Return the `influence` on one estimate, for each column of outcomes."""
        return beside(*(self.influence(y)[:, self.names.index(target)] for y in outcomes.T))

    def degrees_of_freedom(self, stand_ins: Array | float = 1.0) -> Array:
        """Return each estimate's, if each row's outcome counts for this many rows."""
        found, counts = [], (self.data.weights * stand_ins)[:, None]
        for own in column_blocks(len(counts), len(self.combination)):
            loadings = times(self.loadings, self.combination[own].T)
            loadings *= counts
            found += self.leverage.degrees_of_freedom(loadings).tolist()
        return np.array(found)

    def auxiliary(self) -> list[Linearised]:
        """Return any estimates that need no outcome; they take the headline's leverage."""
        return []

    def instrumented(self, target: str) -> "Estimand | None":
        """Return the `Instrumented` estimand that has a target, if that depends on treatment."""
        return None

    @property
    def headline(self) -> str:
        """The estimate that a summary leads with."""
        return self.names[0]

    def values(self, y: Array) -> Array:
        return self.combination @ ((self.data.weights * y) @ self.loadings)

    def row_loadings(self, target: str) -> Array:
        """Return the derivative of one estimate in each row's outcome."""
        return self.data.weights * (self.loadings @ self.combination[self.names.index(target)])

    def moves(self, shift: Array) -> dict[str, float]:
        """Return how far each estimate moves if the rows' outcomes do by so much."""
        return dict(zip(self.names, self.values(shift), strict=True))

    def __call__(self, variable: Completed) -> Linearised:
        """Return the estimates from an outcome, or what a part of it adds to them."""
        values = self.values(variable.values)
        return Linearised(self.names, values, partial(self.influence_of, variable))
