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

    def quantile(self, probability: float) -> float:
        """Return the least value with that share at or below it; beyond 0 or 1, an extreme."""
        # The tolerance keeps rounding from passing over a value that has exactly that share.
        return float(self.values[np.searchsorted(self.below[:-1], max(probability - 1e-12, 1e-12))])
