"""Least squares on the levels of one or several factors, without a column for each level."""

from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import lsmr

from smcace.core.linalg import (
    Array,
    Index,
    Mask,
    beside,
    row_blocks,
    sum_by,
    sums_of_squares,
    take_rows,
)
from smcace.core.tape import Variable
from smcace.core.whitening import COLLINEAR
from smcace.errors import IdentificationError

# For each factor, the number of each row's level.
Levels: TypeAlias = tuple[Index, ...]

_TOLERANCE, _ITERATIONS = 1e-13, 20_000


class FixedEffects:
    """
    The regression on the factors' levels, with weights ``mass``. Without factors it fits zero.

    A level without mass takes the mean effect. Targets have one row a row, and any columns.
    """

    def __init__(self, levels: Levels, mass: Array) -> None:
        self.levels, self.mass = levels, mass

    @cached_property
    def masses(self) -> list[Array]:
        """For each factor, the mass of each level."""
        return [np.bincount(level, self.mass) for level in self.levels]

    @property
    def is_anchored(self) -> Mask:
        """Whether every level of a row has some mass."""
        pairs = zip(self.levels, self.masses, strict=True)
        return np.all([masses[level] > 0 for level, masses in pairs], axis=0)

    @cached_property
    def _dummies(self) -> sparse.csr_array:
        """The dummies, scaled to length 1 so that the solver needs few steps."""
        blocks, starts = [], np.arange(len(self.mass) + 1)
        for level, masses in zip(self.levels, self.masses, strict=True):
            scale = np.divide(1, np.sqrt(masses), out=np.zeros(len(masses)), where=masses > 0)
            shape = len(level), len(masses)
            blocks.append(sparse.csr_array((scale[level], level, starts), shape))
        return sparse.hstack(blocks, "csr")

    @cached_property
    def _weighted(self) -> sparse.csr_array:
        return sparse.diags_array(np.sqrt(self.mass)) @ self._dummies

    def fitted(self, target: Array) -> Array:
        """Return the fitted values of all rows, also of those without mass."""
        if not self.levels:
            return np.zeros(target.shape)
        if len(self.levels) == 1 and target.size:
            return take_rows(self._means(target), self.levels[0])
        mean = self.mass @ target / self.mass.sum()
        scaled = ((target - mean).T * np.sqrt(self.mass)).T
        return mean + self._dummies @ _solved(self._weighted, scaled)

    def _means(self, target: Array) -> Array:
        """Return the mean in each level of the only factor."""
        (level,), (masses,) = self.levels, self.masses
        totals = sum_by(level, target, len(masses), self.mass)
        means = (totals.T / masses.clip(1e-300)).T
        means[masses == 0] = totals.sum(axis=0) / masses.sum()
        return means

    def residuals(self, target: Array) -> Array:
        return target - self.fitted(target) if self.levels else target

    def within(self, design: Array, *, overwrite: bool = False) -> Array:
        """Return the residuals of a design, with exact zeros for a column that is absorbed."""
        if not self.levels:
            return design
        rest = design if overwrite else np.array(design, float, order="C")
        sizes = sums_of_squares(rest, self.mass)
        if len(self.levels) == 1:
            means = self._means(rest)
            for rows in row_blocks(len(rest)):
                rest[rows] -= means.take(self.levels[0][rows], axis=0)
        else:
            rest -= self.fitted(rest)
        rest[:, sums_of_squares(rest, self.mass) <= COLLINEAR**2 * sizes] = 0
        return rest

    def lever(self, load: Array) -> Array:
        """Return the derivative of ``sum(load * fitted)`` in each row's target, over its mass."""
        if not self.levels:
            return np.zeros(load.shape)
        if len(self.levels) == 1:
            return beside(*map(self._lever_of_means, load.T))
        root = np.sqrt(self.mass)[:, None]
        spread = _solved(self._weighted.T, self._dummies.T @ load)
        spread = np.divide(spread, root, out=np.zeros(spread.shape), where=root > 0)
        return spread + (load.sum(axis=0) - self.mass @ spread) / self.mass.sum()

    def _lever_of_means(self, load: Array) -> Array:
        (level,), (masses,) = self.levels, self.masses
        totals = np.bincount(level, load)
        per_mass = np.divide(totals, masses, out=np.zeros(len(masses)), where=masses > 0)
        # The load on levels without mass falls on the overall mean.
        return per_mass.take(level) * (self.mass > 0) + totals[masses == 0].sum() / masses.sum()

    @cached_property
    def studentising(self) -> Array:
        """What gives a residual its error's variance; 0 for a row that a level fits exactly."""
        return self.studentising_at(Variable(self.mass)).values

    def studentising_at(self, mass: Variable) -> Variable:
        """Return the same, given the variable whose values are the mass."""
        kept = Variable(1.0 * (self.mass > 0))
        for level, power in zip(self.levels, overlap_powers(self.levels, self.mass), strict=True):
            share = mass * mass.level_totals(level).power(-1)
            kept *= (1 - 2 * share + (share * share).level_totals(level)).power(power, 1e-9)
        return kept.power(-0.5, 1e-9)


def overlap_powers(levels: Levels, mass: Array) -> list[float]:
    """
    Return how far each factor's own leverage counts, beside that of the first.

    A factor adds as much leverage in all as it has levels, less the groups of levels that it forms
    with the first. Each row keeps one less its leverage in that factor, to this power.
    """
    powers, rows = [1.0] * len(levels), mass > 0
    for k, level in enumerate(levels[1:], 1):
        first = np.unique(levels[0][rows], return_inverse=True)[1]
        codes = np.unique(level[rows], return_inverse=True)[1]
        kept, share = 1 - 1 / np.bincount(first)[first], 1 / np.bincount(codes)[codes]
        added = codes.max() - linked(first, codes).max()
        powers[k] = float(np.clip(added / max(kept @ share, 1e-9), 0, 2))
    return powers


def linked(one: Index, other: Index) -> Index:
    """Return a number for each level of ``one``, which those that ``other`` connects share."""
    count = int(one.max()) + 1
    nodes = count + int(other.max()) + 1
    links = sparse.coo_array((np.ones(len(one)), (one, count + other)), (nodes, nodes))
    return connected_components(links, directed=False)[1][:count]


def _solved(matrix: sparse.csr_array, targets: Array) -> Array:
    """Return the shortest least-squares solutions."""
    if not targets.size:
        return matrix.T @ targets
    return np.apply_along_axis(lambda target: _least_squares(matrix, target), 0, targets)


def _least_squares(matrix: sparse.csr_array, target: Array) -> Array:
    solution, _, steps, *_ = lsmr(matrix, target, 0, _TOLERANCE, _TOLERANCE, 0, _ITERATIONS)
    if steps >= _ITERATIONS:
        raise IdentificationError(
            "The absorbed effects did not converge, because few rows link their factors. Absorb "
            "fewer factors."
        )
    return solution


def is_constant_within(groups: Index, values: Array | Index) -> bool:
    """Tell whether the rows of each group have one value."""
    last = np.empty(groups.max() + 1, values.dtype)
    last[groups] = values
    return bool((last[groups] == values).all())


def crossing(one: Index, other: Index) -> Index:
    """Return a number for each combination of two numberings that occurs."""
    both = one * (other.max() + 1) + other
    if both.max() > len(both):
        return np.unique(both, return_inverse=True)[1]
    # Counting is many times faster than sorting.
    return (np.cumsum(np.bincount(both) > 0) - 1)[both]
