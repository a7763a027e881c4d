"""A variable whose gaps have been estimated, and the arithmetic that keeps its derivative."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from smcace.core.linalg import Array, column_blocks

# A load passes through this slope without being copied.
_ONE = 1.0
# Takes a load and a total. Adds the rows' influence at fixed inputs to the total, and gives the
# load on each input.
Derivative = Callable[[Array, Array], Sequence[Array]]


class _Step:
    """How a variable was computed. It holds no values, so those that are done with are freed."""

    def __init__(self, derivative: Derivative, inputs: Sequence["_Step | None"] = ()) -> None:
        self.derivative, self.inputs = derivative, inputs

    def in_order(self, found: dict["_Step", None]) -> dict["_Step", None]:
        """Add the steps that lead to this one, each after its own inputs."""
        if self not in found:
            for source in filter(None, self.inputs):
                source.in_order(found)
            found[self] = None
        return found

    def backwards(self, load: Array, total: Array) -> None:
        """Apply the chain rule, in which a variable that is used several times is passed once."""
        loads = {self: load}
        for step in reversed(self.in_order({})):
            passed = step.derivative(loads.pop(step), total)
            for source, part in zip(step.inputs, passed, strict=True):
                if source:
                    loads[source] = loads[source] + part if source in loads else part


class Completed:
    """
    A variable that is known for every row, because what was missing has been estimated.

    ``influence(load)`` gives the rows' influence on ``sum(w * load * values)`` by way of that
    estimation, with a column for each of the load's. By default nothing was estimated.
    """

    def __init__(self, values: Array, influence: Callable[[Array], Array] | None = None) -> None:
        self.values = values
        self._step = _Step(partial(_added, influence)) if influence else None

    @classmethod
    def of(
        cls, values: Array, inputs: Sequence["Completed"], derivative: Derivative
    ) -> "Completed":
        """Return a variable that was computed from others."""
        made = cls(values)
        made._step = _Step(derivative, [source._step for source in inputs])
        return made

    @classmethod
    def constant(cls, value: float, own: Array, weights: Array) -> "Completed":
        """Return an estimate, on which the rows have their ``own`` influence, in every row."""
        return cls(np.full(len(weights), value), lambda load: np.outer(own, weights @ load))

    @property
    def is_estimated(self) -> bool:
        return self._step is not None

    def influence(self, load: Array) -> Array:
        total = np.zeros(load.shape, order="F")
        self.add_influence(load, total)
        return total

    def add_influence(self, load: Array, total: Array) -> None:
        """Add the `influence` to a total, which saves an array as large as the load."""
        if self._step:
            for columns in column_blocks(*load.shape):
                self._step.backwards(load[:, columns], total[:, columns])

    def _combined(self, values: Array, *slopes: tuple["Completed", Array | float]) -> "Completed":
        """Return a function of some variables, from its values and its slope in each."""
        if not (used := [(source, slope) for source, slope in slopes if source.is_estimated]):
            return Completed(values)
        sources, factors = zip(*used, strict=True)

        def derivative(load: Array, total: Array) -> list[Array]:
            return [load if own is _ONE else (load.T * own).T for own in factors]

        return Completed.of(values, sources, derivative)

    def plus(self, other: "Completed") -> "Completed":
        return self._combined(self.values + other.values, (self, _ONE), (other, _ONE))

    def minus(self, other: "Completed") -> "Completed":
        return self._combined(self.values - other.values, (self, _ONE), (other, -1.0))

    def times(self, other: "Completed") -> "Completed":
        return self._combined(
            self.values * other.values, (self, other.values), (other, self.values)
        )

    def over(self, other: "Completed") -> "Completed":
        return self.times(other.mapped(1 / other.values, -1 / other.values**2))

    def scaled(self, factors: Array | float) -> "Completed":
        """Return it times a known number, or one for each row."""
        return self.mapped(self.values * factors, factors)

    def mapped(self, values: Array, slopes: Array | float) -> "Completed":
        """Return a function of it, from that function's values and slopes."""
        return self._combined(values, (self, slopes))

    def mean(self, weights: Array, among: Array) -> "Completed":
        """Return, in every row, its mean over the rows that count by these factors."""
        share = among / (weights @ among)
        value = (weights * share) @ self.values

        def derivative(load: Array, total: Array) -> list[Array]:
            passed = np.outer(share, weights @ load)
            total += passed * (weights * (self.values - value))[:, None]
            return [passed]

        return Completed.of(np.full(len(weights), value), [self], derivative)


def _added(influence: Callable[[Array], Array], load: Array, total: Array) -> list[Array]:
    total += influence(load)
    return []


class Uptake(NamedTuple):
    """The completed treatments. ``with_outcome()`` gives the first times y, and then y."""

    treatments: list[Completed]
    with_outcome: Callable[[], tuple[Completed, Completed]]
