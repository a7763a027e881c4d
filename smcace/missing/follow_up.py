"""
The completion when a random sample of the first round's nonrespondents was pursued.

Those still missing are completed from the pursued who answered. The pursued then stand in for all
the first-round nonrespondents of their cell.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Self

import numpy as np

from smcace.core.augmented import augmented_derivative
from smcace.core.leverage import Leverage
from smcace.core.linalg import Array, Index, Mask, add_to_rows, take_rows
from smcace.core.odds import LogitResponse
from smcace.core.projection import LinearProjection
from smcace.core.whitening import take_whitened, whitened
from smcace.errors import IdentificationError
from smcace.inputs.scaling import ScaledSample
from smcace.missing.alpha import Alpha
from smcace.missing.completion import Completion
from smcace.missing.group import Kernel, ResponseGroup
from smcace.missing.specification import Specification
from smcace.missing.variable import Completed

# A cell needs this many pursued rows for each term by which they predict the others.
_PER_TERM = 10


class SecondDraw:
    """The first-round nonrespondents of one cell, for whom the pursued among them stand in."""

    def __init__(self, data: ScaledSample, rows: Index) -> None:
        self.rows, self._count, self._pursued = rows, len(data.y), data.pursued[rows]
        if not self._pursued.any():
            raise IdentificationError("In some cell, nobody was pursued.")
        weights, x = data.weights[rows], take_whitened(data.adjusters, rows)
        is_rich = self._pursued.sum() >= _PER_TERM * x.shape[1]
        self._x = whitened(x if is_rich else x[:, :1], weights)
        self.odds = LogitResponse(0 * weights, self._pursued, weights, self._x[:, :1]).odds(0.0)
        self._projection = LinearProjection(self._x, self.odds.mass)
        sampling = data.sampling.subset(rows)
        self._leverage = Leverage(sampling, self._projection, as_if_left_out=True)

    def added(self, variable: Completed) -> Completed:
        """Return what completes a variable that is zero in the rows that were not pursued."""
        odds, y = self.odds, variable.values[self.rows, None]
        fitted = self._projection.fitted(y)

        def derivative(load: Array, total: Array) -> list[Array]:
            load = take_rows(load, self.rows)
            own = augmented_derivative(odds, self._projection, y, fitted, load, self._leverage)[0]
            add_to_rows(total, self.rows, own)
            # Each pursued row's value counts for itself, and by way of the regression.
            through_fit = self._projection.lever((odds.weights * odds.rho)[:, None] * load)
            return [self._placed(odds.values[:, None] * (load - through_fit))]

        return Completed.of(self._placed(odds.rho * (y - fitted)[:, 0]), [variable], derivative)

    def _placed(self, values: Array) -> Array:
        placed = np.zeros((self._count, *values.shape[1:]))
        placed[self.rows] = values
        return placed


class FollowUpCompletion(Completion):
    """Wraps the ``inner`` completion of the pursued rows, whose response groups it has."""

    def __init__(self, inner: Completion, data: ScaledSample) -> None:
        super().__init__(inner.groups)
        self._inner, self.data = inner, data

    @classmethod
    def around(
        cls,
        kind: type[Completion],
        data: ScaledSample,
        spec: Specification,
        stated: Sequence[Alpha],
    ) -> Self:
        group = data.labels["group"]
        # A group in which nobody needed pursuit keeps its rows, and has nothing to complete.
        is_aside = ~data.pursued & np.isin(group, group[data.pursued])
        pursued = replace(data, labels=data.labels | {"group": np.where(is_aside, -1, group)})
        return cls(kind.of(pursued, spec, stated), data)

    def of_rows(
        self, data: ScaledSample, stated: Sequence[Alpha], kernels: Sequence[Kernel | None] = ()
    ) -> Self:
        return self.around(type(self._inner), data, self.spec, stated)

    def with_groups(self, groups: Sequence[ResponseGroup]) -> Self:
        return type(self)(self._inner.with_groups(groups), self.data)

    @cached_property
    def _draws(self) -> list[SecondDraw]:
        data = self.data
        late, cells = data.pursued | ~data.seen, data.cells
        waiting = ~data.pursued & ~data.seen
        return [
            SecondDraw(data, np.flatnonzero(late & (cells == own)))
            for own in np.unique(cells[waiting])
        ]

    @property
    def unknown(self) -> Mask:
        return self.data.pursued & ~self.data.seen

    def for_everyone(self, variable: Completed, among: Mask | bool = True) -> Completed:
        own = variable.scaled(self.data.pursued | self.data.seen)
        among = np.broadcast_to(among, own.values.shape)
        added = (draw.added(own) for draw in self._draws if among[draw.rows[0]])
        return reduce(Completed.plus, added, own)

    @property
    def sampling_factors(self) -> Array:
        factors = 1.0 * (self.data.pursued | self.data.seen)
        for draw in self._draws:
            factors[draw.rows] += draw.odds.values
        return factors

    def part(self, k: int, alpha: float, alpha_influence: Array | None = None) -> Completed:
        members, at_first = self.stated[k].members.among(self.data.labels), self.data.y.copy()
        at_first[self.groups[k].rows] = 0
        known = self._inner.part(k, alpha, alpha_influence).plus(Completed(at_first * members))
        return self.for_everyone(known, members)

    @cached_property
    def predictions(self) -> Completed:
        return self._inner.outcome([0.0] * len(self.groups))

    def response_weights(self, alphas: Sequence[float]) -> Array:
        return self._inner.response_weights(alphas) * self.sampling_factors
