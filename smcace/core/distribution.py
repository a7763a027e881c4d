"""A distribution from weights of both signs, as an instrument gives the compliers'."""

from typing import NamedTuple

import numpy as np

from smcace.core.linalg import Array


class Distribution(NamedTuple):
    """Distinct values in order, with the share that lies at or ``below`` each."""

    values: Array
    below: Array

    @classmethod
    def of(cls, values: Array, weights: Array, total: float | None = None) -> "Distribution":
        """Return that of some rows, whose weights are shares of a total; by default their own."""
        distinct, at = np.unique(values, return_inverse=True)
        below = np.bincount(at, weights).cumsum() / (total or weights.sum())
        # Chance can make a difference of two distribution functions fall, or leave [0, 1].
        return cls(distinct, np.sort(below).clip(0, 1))

    @property
    def masses(self) -> Array:
        return np.diff(self.below, prepend=0)
