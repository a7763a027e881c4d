"""The interface of an estimand, which knows nothing of missing outcomes."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag

from smcace.core.linalg import Array, beside, times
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
        The estimates. The first is the headline.
    loadings
        One row for each row of the data, and one column for each sum.
    combination
        One row an estimate, and one column a sum. By default each sum is one estimate.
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


class Joined(Estimand):
    """Several estimands as one, so that the completion is differentiated once for them all."""

    def __init__(self, estimands: Sequence[Estimand]) -> None:
        self._estimands, self.data = estimands, estimands[0].data
        self.names = tuple(name for own in estimands for name in own.names)
        self.loadings = beside(*(own.loadings for own in estimands))
        self.combination = block_diag(*(own.combination for own in estimands))

    def influence(self, y: Array) -> Array:
        return beside(*(own.influence(y) for own in self._estimands))
