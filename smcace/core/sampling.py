"""How the rows were sampled: the one sandwich, and the weights of a bootstrap replicate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from smcace.core.linalg import Array, Index
from smcace.errors import IdentificationError


@dataclass(frozen=True)
class Sampling:
    """
    Independent sampling units, which are clusters or single rows, within sampling strata.

    ``unit`` numbers each row's unit, and is None for a simple sample of rows. ``stratum``
    numbers each unit's sampling stratum. ``outside`` counts each stratum's further units, which
    were sampled but hold none of these rows. They are not among the ``n_units``, so they enter
    the variance and never the degrees of freedom, as in R's survey package.
    ``is_corrected`` says whether errors allow for the units' leverage.
    """

    n_units: int
    unit: Index | None = None
    stratum: Index | None = None
    clustered: bool = False
    outside: Index | None = None
    is_corrected: bool = True

    @property
    def df(self) -> float:
        """The most degrees of freedom that an estimate has: clusters less strata, or infinite."""
        strata = 1 if self.stratum is None else int(self.stratum.max()) + 1
        # A subset may leave a single cluster in every stratum.
        return max(self.n_units - strata, 1) if self.clustered else np.inf

    def subset(self, rows: Index) -> "Sampling":
        """Return the design for influence functions that are zero outside some rows."""
        return self if self.unit is None else replace(self, unit=self.unit[rows])

    def totals(self, influence: Array) -> Array:
        """Sum influence functions within units, so that their cross-product is the covariance."""
        if self.unit is None:
            return influence
        totals = sum_by(self.unit, influence, self.n_units)
        if self.stratum is None:
            return totals
        sizes = np.bincount(self._strata())[:, None]
        means = sum_by(self.stratum, totals, len(sizes)) / sizes
        scale = np.sqrt(sizes / (sizes - 1))
        centred = (totals - means[self.stratum]) * scale[self.stratum]
        if self.outside is None:
            return centred
        # The units outside all have a total of zero, so one row stands for a stratum's.
        return np.vstack([centred, -means * scale * np.sqrt(self.outside)[:, None]])

    def _strata(self) -> Index:
        """Return the stratum of every unit, those outside last."""
        own = np.zeros(self.n_units, np.intp) if self.stratum is None else self.stratum
        if self.outside is None:
            return own
        return np.concatenate([own, np.repeat(np.arange(len(self.outside)), self.outside)])

    def covariance(self, influence: Array) -> Array:
        """
        Return the sandwich covariance of estimates with these influence functions.

        Throughout the library, row i of an influence function is ``w_i * d estimate / d w_i``.
        """
        totals = self.totals(influence)
        return totals.T @ totals

    def resampler(self, columns: Sequence[Array]) -> "Resampler":
        """Prepare to resample; units are ranked by their data, so that row order is immaterial."""
        unit = np.arange(self.n_units) if self.unit is None else self.unit
        rank = np.argsort(np.lexsort(columns[::-1]))
        first = np.full(self.n_units, len(unit))
        np.minimum.at(first, unit, rank)
        stratum = self._strata()
        ranked = np.concatenate([np.argsort(first), np.arange(self.n_units, len(stratum))])
        _, lead, sizes = np.unique(stratum[ranked], return_index=True, return_counts=True)
        ranked = ranked[np.argsort(lead[stratum[ranked]], kind="stable")]
        return Resampler(unit, ranked, sizes[np.argsort(lead)])


@dataclass(frozen=True)
class Resampler:
    """Draws replicate weights: ``ranked`` lists the units, stratum after stratum of ``sizes``."""

    unit: Index
    ranked: Index
    sizes: Index

    def __call__(self, rng: np.random.Generator) -> Array:
        # Rao and Wu's n - 1 draws, rescaled: n draws halve the variance of a two-unit stratum.
        starts = np.cumsum(self.sizes) - self.sizes
        sizes, starts = np.repeat([self.sizes, starts], self.sizes - 1, axis=1)
        picks = starts + (rng.random(len(sizes)) * sizes).astype(np.intp)
        factors = np.bincount(self.ranked[picks], sizes / (sizes - 1), len(self.ranked))[self.unit]
        if not factors.any():
            raise IdentificationError("The replicate drew only units outside the subset.")
        return factors


def sum_by(groups: Index, values: Array, count: int) -> Array:
    """Return the totals of the rows in each of ``count`` numbered groups."""
    rows = len(groups)
    members = sparse.csc_array((np.ones(rows), groups, np.arange(rows + 1)), shape=(count, rows))
    return members @ values
