"""
Each sampling unit's leverage in a regression, and the errors that allow for it.

A unit pulls a fit towards itself and so hides part of its own error. Bell and McCaffrey's CR2
multiplies its residuals by ``(I - H)^(-1/2)``, where H is its block of the hat matrix, and takes
the degrees of freedom from Satterthwaite's rule.
"""

from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from smcace.core.fixed_effects import Levels, crossing, is_constant_within, overlap_powers
from smcace.core.linalg import Array, Index, beside, row_blocks, row_squares, sum_by
from smcace.core.projection import LinearProjection
from smcace.core.sampling import Sampling

# Under this leverage, two terms of the power series are as good as the matrix root.
_SLIGHT = 0.01
# Beyond these degrees of freedom t is nearly normal, and a lower bound serves for them.
_MANY = 500
# The correction as if a unit were left out grows too fast to be trusted beyond this leverage.
_MOST = 0.75


class Leverage:
    """
    The units' leverage in a least-squares fit.

    ``as_if_left_out`` corrects by ``(I - H)^-1``, which gives a unit's error as if the fit had
    not seen it. That suits a fit weighted by odds, whose largest ones are seldom sampled.
    If the regression also absorbs ``levels``, the design must be the residuals on them.
    It may stand in several ``parts``, which are orthogonal to each other and have one mass.
    """

    def __init__(
        self,
        sampling: Sampling,
        *parts: LinearProjection,
        levels: Levels = (),
        as_if_left_out: bool = False,
    ) -> None:
        self._parts, self._mass = parts, parts[0].mass
        self._sampling, self._levels, self._as_if_left_out = sampling, levels, as_if_left_out

    @classmethod
    def of_scores(cls, scores: Array, sampling: Sampling) -> "Leverage":
        """
        Return the leverage in any estimator, from its rows' scores or influences.

        A unit's share of the information is read from its scores' outer products, so this is
        the regression of ones on the scores, and `factors` gives its corrected residuals.
        """
        sizes = np.linalg.norm(scores, axis=0)
        design, ones = scores[:, sizes > 0] / sizes[sizes > 0], np.ones(len(scores))
        # A large cluster can move a nonlinear fit further than its linear share suggests.
        return cls(sampling, LinearProjection(design, ones), as_if_left_out=sampling.clustered)

    def factors(self) -> Array:
        """Return what multiplies each row's influence, for a leverage `of_scores`."""
        return self.corrected(np.ones(len(self._mass)))

    def corrected(self, residuals: Array) -> Array:
        """Return the residuals with what the fit took from them put back."""
        if not self._sampling.is_corrected:
            return residuals
        for factor in self._factors:
            residuals = residuals + factor.excess(self._mass * residuals)
        if self._sampling.clustered:
            return residuals + self._heavier._excess(self._mass * residuals)
        return residuals * self._inflation

    def corrected_columns(self, residuals: Array) -> Array:
        """Return the same for several columns of residuals."""
        if residuals.ndim == 2 and (self._sampling.clustered or self._levels):
            return beside(*map(self.corrected, residuals.T))
        return self.corrected(residuals.T).T

    def degrees_of_freedom(self, loadings: Array) -> Array:
        """Return those of ``sum(loadings * y)`` for each column; 0 if one unit holds it all."""
        if not self._sampling.is_corrected:
            return np.full(loadings.shape[1], self._sampling.df)
        kept = self._kept()
        satterthwaite = [self._satterthwaite(column, kept) for column in loadings.T]
        df = np.minimum(satterthwaite, self._sampling.df)
        for crossed in self._crossed:
            df = np.minimum(df, crossed.degrees_of_freedom(loadings))
        return df

    @cached_property
    def _crossed(self) -> list["Leverage"]:
        """The leverage of the second dimension of clusters, if there is one."""
        return [
            Leverage(
                sampling, *self._parts, levels=self._levels, as_if_left_out=self._as_if_left_out
            )
            for sampling in self._sampling.crossed[:1]
        ]

    @cached_property
    def _heavier(self) -> "Leverage":
        """The leverage to correct for: the second dimension's, if it has a far heavier cluster."""
        for crossed in self._crossed:
            if 1 - crossed._kept().min() > 2 * (1 - self._kept().min()):
                return crossed
        return self

    def _satterthwaite(self, loadings: Array, kept: Array) -> float:
        if not (size := np.sqrt(loadings @ loadings)) > 0:
            return np.inf
        loadings = loadings / size
        squares = inflated = self._totals(loadings**2)
        if self._factors:
            inflated = self._totals(loadings**2 / np.prod([f.kept for f in self._factors], axis=0))
        if (bound := 1 / (squares @ (inflated / kept))) > _MANY:
            return float(bound)
        root = np.sqrt(self._mass)
        if self._sampling.clustered:
            inflated = loadings + root * self._excess(root * loadings)
        else:
            inflated = loadings * self._inflation
        # Other factors overlap the finest, so their fits cannot be added to its own.
        for factor in self._factors[:1]:
            inflated += root * factor.excess(root * inflated)
        fitted = np.hstack([part.totals(root * inflated) for part in self._by_unit])
        if self._factors:
            by_level = self._factors[0].fitted(root * inflated)
            fitted = sparse.hstack([sparse.coo_array(fitted), by_level], "csr")
        # If errors are independent, the units' totals have covariance diag(whole) - fitted fitted'.
        whole, lost = self._totals(inflated**2), (fitted**2).sum(axis=1)
        if (expected := (whole - lost).sum()) < 0.5:
            return 0.0
        product = fitted.T @ fitted if fitted.shape[0] >= fitted.shape[1] else fitted @ fitted.T
        spread = (whole - lost) @ (whole - lost) + (product**2).sum() - lost @ lost
        # Rounding can leave no spread where a few units hold nearly all of it.
        return max(float(expected**2 / spread), 1.0) if spread > 0 else 1.0

    def _totals(self, values: Array) -> Array:
        unit, count = self._sampling.unit, self._sampling.n_units
        return values if unit is None else sum_by(unit, values, count)

    @property
    def _is_centred(self) -> bool:
        """The variance within sampling strata already makes up for the fit of a mean."""
        return self._sampling.stratum is not None and not self._levels

    @cached_property
    def _by_unit(self) -> list["_Orthonormal"]:
        designs = [np.ascontiguousarray(part.design) for part in self._parts]
        if self._is_centred:
            designs = [design - self._mass @ design / self._mass.sum() for design in designs]
        pairs = zip(designs, self._parts, strict=True)
        return [_Orthonormal(design, part.root, self._sampling) for design, part in pairs]

    @cached_property
    def _factors(self) -> list["_LevelLeverage"]:
        """The absorbed factors that have leverage; one whose levels lie within units has none."""
        unit, count = self._sampling.unit, self._sampling.n_units
        if unit is None:
            unit, count = np.arange(len(self._mass)), len(self._mass)
        return [
            _LevelLeverage(level, unit, self._mass, count, power)
            for level, power in zip(
                self._levels, overlap_powers(self._levels, self._mass), strict=True
            )
            if not is_constant_within(level, unit)
        ]

    @cached_property
    def _beyond_levels(self) -> list["_Orthonormal"]:
        """The design as it bears on residuals that have been corrected for the levels."""
        parts = self._by_unit
        for factor in self._factors:
            parts = [
                part._replace(design=part.design + factor.excess(part.design * self._mass[:, None]))
                for part in parts
            ]
        return parts

    @cached_property
    def _of_rows(self) -> Array:
        """Each row's leverage."""
        squares = (part.squares() for part in self._parts)
        if self._factors or self._is_centred:
            squares = (row_squares(part.design, part.root) for part in self._beyond_levels)
        return self._mass * reduce(np.add, squares)

    def _kept(self) -> Array:
        """Return one less each unit's leverage, which is the trace of its block of H."""
        return np.maximum(1 - self._totals(self._of_rows), 1e-9)

    @property
    def _inflation(self) -> Array:
        return inflation(self._of_rows, as_if_left_out=self._as_if_left_out)

    def _excess(self, weighted: Array) -> Array:
        """Return what clusters add to residuals, from the residuals times their mass."""
        parts = self._beyond_levels
        ends = np.cumsum([part.root.shape[1] for part in parts])

        def summed(factors: Array) -> Array:
            return np.hstack([part.totals(factors) for part in parts])

        def spread_out(coefficients: Array) -> Array:
            return reduce(
                np.add, map(_Orthonormal.fitted, parts, np.hsplit(coefficients, ends[:-1]))
            )

        totals = summed(weighted)
        again = summed(self._mass * spread_out(totals))
        power = 1.0 if self._as_if_left_out else 0.5
        coefficients = power * (totals + (power + 1) / 2 * again)
        units, axes, factors = self._spectra
        along = factors * np.einsum("gak,gk->ga", axes, totals[units])
        coefficients[units] = np.einsum("gak,ga->gk", axes, along)
        return spread_out(coefficients)

    @cached_property
    def _spectra(self) -> tuple[Index, Array, Array]:
        """The clusters whose leverage is not slight, with the axes of each and their growth."""
        unit, parts = self._sampling.unit, self._beyond_levels
        assert unit is not None
        units, sizes = np.flatnonzero(self._kept() < 1 - _SLIGHT), np.bincount(unit)
        # Sorting a large sample is slow, and is needed only if some cluster counts.
        order = np.argsort(unit, kind="stable") if len(units) else units
        ends = np.cumsum(sizes)
        width = sum(part.root.shape[1] for part in parts)
        rank = min(width, sizes[units].max(initial=0))
        axes, roots = np.zeros((len(units), rank, width)), np.zeros((len(units), rank))
        for i, g in enumerate(units):
            rows = order[ends[g] - sizes[g] : ends[g]]
            block = np.hstack([part.design[rows] @ part.root for part in parts])
            block *= np.sqrt(self._mass[rows, None])
            _, singular, directions = np.linalg.svd(block, full_matrices=False)
            roots[i, : len(singular)], axes[i, : len(singular)] = singular, directions
        return units, axes, _growth(roots**2, as_if_left_out=self._as_if_left_out)


class _Orthonormal(NamedTuple):
    """The columns ``design @ root``, which are never made. The design is kept row by row."""

    design: Array
    root: Array
    sampling: Sampling

    def totals(self, factors: Array) -> Array:
        """Return each unit's total of the rows, times their factors."""
        if self.sampling.unit is None:
            return self.design @ self.root * factors[:, None]
        return sum_by(self.sampling.unit, self.design, self.sampling.n_units, factors) @ self.root

    def fitted(self, coefficients: Array) -> Array:
        """Return each row times the coefficients of its own cluster."""
        unit, coefficients = self.sampling.unit, coefficients @ self.root.T
        assert unit is not None
        blocks = (
            (self.design[rows], coefficients.take(unit[rows], axis=0))
            for rows in row_blocks(len(unit))
        )
        return np.concatenate([np.einsum("ij,ij->i", *pair) for pair in blocks])


def inflation(leverage: Array, *, as_if_left_out: bool) -> Array:
    """Return what multiplies the residual of a row that is a unit of its own."""
    kept = 1 - leverage
    # Where the leverage is 1 there is no residual to correct.
    kept[kept <= 1e-9] = 1
    return 1 / (np.maximum(kept, 1 - _MOST) if as_if_left_out else np.sqrt(kept))


def _growth(leverage: Array, *, as_if_left_out: bool) -> Array:
    """Return the `inflation` less 1, over the leverage, in a form that has a limit at 0."""
    if as_if_left_out:
        growth = 1 / np.where(leverage < _MOST, 1 - leverage, leverage * (1 / _MOST - 1))
    else:
        root = np.sqrt(np.maximum(1 - leverage, 1e-9))
        growth = 1 / (root * (1 + root))
    growth[leverage >= 1 - 1e-9] = 0
    return growth


class _LevelLeverage:
    """The leverage in one factor's effects: each unit's share of the mass of each level."""

    def __init__(self, level: Index, unit: Index, mass: Array, n_units: int, power: float) -> None:
        self._level, self._unit, self._n_units = level, unit, n_units
        self._cell = crossing(unit, level)
        self._level_mass = np.bincount(level, mass)[level]
        cell_mass = np.bincount(self._cell, mass)[self._cell].clip(1e-300)
        left = 1 - cell_mass / self._level_mass.clip(1e-300)
        # A unit that holds a whole level has no mean residual there to correct.
        self.kept = np.where(left > 1e-9, left, 1) ** power
        self._growth = (self.kept**-0.5 - 1) / cell_mass * (mass > 0)

    def excess(self, weighted: Array) -> Array:
        """Return what the correction adds to residuals, from the residuals times their mass."""
        totals = sum_by(self._cell, weighted, int(self._cell.max()) + 1)
        return (totals[self._cell].T * self._growth).T

    def fitted(self, weighted: Array) -> sparse.coo_array:
        """Return each unit's total in each level, over the root of the level's mass."""
        values = weighted / np.sqrt(self._level_mass.clip(1e-300))
        shape = self._n_units, int(self._level.max()) + 1
        return sparse.coo_array((values, (self._unit, self._level)), shape)
