"""The interface of an estimand, which knows nothing of missing outcomes."""

import numpy as np

from smcace.core.linalg import Array, times
from smcace.inference.linearised import Linearised
from smcace.inputs.scaling import ScaledSample
from smcace.missing.completion import Completed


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
    """

    names: tuple[str, ...]
    loadings: Array
    combination: Array

    def __init__(self, data: ScaledSample) -> None:
        self.data, self.combination = data, np.eye(len(self.names))

    def influence(self, y: Array) -> Array:
        """Return ``w_i * d estimate / d w_i`` with the outcome y held fixed, one column each."""
        raise NotImplementedError

    def auxiliary(self) -> list[Linearised]:
        """Return any estimates that need no outcome, such as a first stage."""
        return []

    @property
    def headline(self) -> str:
        """The estimate by which to judge whether an unknown alpha matters."""
        return self.names[0]

    def values(self, y: Array) -> Array:
        return self.combination @ ((self.data.weights * y) @ self.loadings)

    def __call__(self, variable: Completed) -> Linearised:
        """Return the estimates from an outcome, or what a part of it adds to them."""

        def influence() -> Array:
            total = times(variable.influence(self.loadings), self.combination.T)
            total += self.influence(variable.values)
            return total

        return Linearised(self.names, self.values(variable.values), influence)
