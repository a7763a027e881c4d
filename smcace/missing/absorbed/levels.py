"""What a level's own response, and its size, mean for the predictions in it."""

from functools import cached_property

import numpy as np

from smcace.core.fixed_effects import crossing
from smcace.core.linalg import Array, Index, Mask, beside
from smcace.core.tape import Variable
from smcace.inputs.scaling import ScaledSample

# A factor needs this many levels, and a cell this many residuals, for slopes on response shares.
_LEVELS, _RESIDUALS = 20, 40
_ARMS = 3
# A level's own figures are shrunk as if by so many average rows.
PRIOR_ROWS = 2
# Residuals that keep more than this share of their errors' skew need no correction.
_SKEW_KEPT = 0.75
# The correction for skew multiplies a shift by no more than the inverse of this.
_LEAST = 0.4


def response_shares(data: ScaledSample, donors: Mask, cell: Mask, has_residual: Mask) -> Array:
    """
    Return the share of donors in each arm of each row's level, as terms for one cell.

    The effect may differ where more people leave. A share is left out if it varies too little among
    the cell's residuals to say anything of its other rows, as in pairs.
    """
    columns, known, lacking = [np.empty((len(cell), 0))], cell & has_residual, cell & ~donors
    if known.sum() < _RESIDUALS or donors.all() or not data.by_level:
        return columns[0]
    arms = data.possible_arms
    # The first round's shares do not depend on whether one of the pursued answered.
    counted = donors & ~data.pursued if "follow_up" in data.labels else donors
    # Among many arms, a cell takes only its own arm's share and the first's.
    among = np.unique(arms) if arms.max() < _ARMS else np.union1d(0, arms[cell])
    for level in (level for level in data.levels if level.max() + 1 >= _LEVELS):
        for arm in among:
            rows, measured = (np.bincount(level, kind * (arms == arm)) for kind in (1, counted))
            share = np.where(rows > 0, measured / rows.clip(1), measured.sum() / max(rows.sum(), 1))
            share = share[level] - share[level[known]].mean()
            if (spread := share[known].std()) > max(abs(share @ lacking) / cell.sum() / 1.5, 1e-9):
                columns.append(share / spread)
    return beside(*columns)


def level_odds(data: ScaledSample) -> Array:
    """Return the odds of nonresponse in each row's level and cell, over those in its cell."""
    cells, odds = data.cells, np.ones(len(data.y))
    rate = (np.bincount(cells, data.seen) / np.bincount(cells))[cells].clip(1e-9, 1 - 1e-9)
    for level_cell in (crossing(level, cells) for level in data.levels if data.by_level):
        missing, measured = (
            np.bincount(level_cell, rows)[level_cell] for rows in (~data.seen, data.seen)
        )
        odds *= (missing / (1 - rate) + PRIOR_ROWS) / (measured / rate + PRIOR_ROWS)
    return odds


def is_paired(level: Index, arms: Index) -> bool:
    """Tell whether most rows are the only ones of their arm in their level."""
    cell = crossing(level, arms)
    return bool((np.bincount(cell)[cell] == 1).mean() > 0.8)


class SmallLevels:
    """
    Alpha's shift where levels are so small that their residuals lack the errors' shape.

    It is that of a gamma law with the errors' cumulants k: ``-alpha k2 / (1 + alpha k3 / (2 k2))``.

    ``residuals`` are studentised, and ``whole`` also holds the levels' effects.
    """

    def __init__(self, data: ScaledSample, residuals: Variable, whole: Array) -> None:
        self._data, self._level = data, data.levels[0]
        self._residuals, self._count = residuals, np.bincount(self._level, data.seen)[self._level]
        self._among, cells = data.seen & (self._count > 1), data.cells
        mass = data.weights * data.seen
        means = np.bincount(cells, mass * whole) / np.bincount(cells, mass).clip(1e-300)
        self._whole = data.seen * (whole - means[cells])
        self._total = np.bincount(self._level, self._whole)[self._level]

    @staticmethod
    def skew_kept(data: ScaledSample) -> Array:
        """Return the share of its error's third moment that each studentised residual has."""
        count = np.bincount(data.levels[0], data.seen)[data.levels[0]].clip(2)
        return (count - 2) / np.sqrt(count * (count - 1))

    @classmethod
    def matter(cls, data: ScaledSample) -> bool:
        """Tell whether a sample's finest levels are so small."""
        return (
            data.by_level
            and bool(data.levels)
            and cls.skew_kept(data)[data.seen].mean() < _SKEW_KEPT
        )

    def factor(self, alpha: Variable) -> Variable:
        """Return what multiplies the shift: ``-alpha k2``, or for an event the residuals' tilt."""
        if not (self._among.any() and self._residuals.values[self._among].any()):
            return Variable(1.0)
        shown, true = ((1 + alpha * skew / 2).clip(_LEAST) for skew in self._skews)
        return (1 if self._data.is_continuous else shown) / true * self._among_pairs

    @cached_property
    def _skews(self) -> tuple[Variable, Variable]:
        """The third cumulant over the second: of the residuals, and of the errors."""
        squares, data = self._residuals * self._residuals, self._data
        weights = data.w * self._among
        second, third = squares.mean(weights), (squares * self._residuals).mean(weights)
        if (kept := self.skew_kept(data)[self._among].mean()) > 0.25:
            errors = third / kept
        else:
            # Pairs' residuals are symmetric, but skewed errors make the large ones' levels high.
            errors = ((squares - second) * self._total).mean(weights)
        # The levels' effects add noise. An exponential law, or a rare event, is as skewed as this.
        most = 2 * np.sqrt(second.values) if data.is_continuous else 1.0
        return third / second, (errors / second).clip(-most, most)

    @cached_property
    def _among_pairs(self) -> Array:
        """
        Each cell's chance of nonresponse in complete pairs, over that in all.

        The respondents' errors are selected as far as their own chance was low, and only complete
        pairs inform the regression. A partner's outcome shows how that chance varies between pairs.
        """
        data, others, cells = self._data, self._count - self._data.seen, self._data.cells
        factors = np.ones(len(cells))
        if not is_paired(self._level, data.arms):
            return factors
        partner = (self._total - self._whole) / others.clip(1)
        errors = np.mean(self._residuals.values[self._among] ** 2)
        between = max(np.mean(self._whole[data.seen] ** 2) - errors, errors / 10)
        for cell in cells == np.unique(cells[~data.seen])[:, None]:
            rows = cell & (others > 0)
            if rows.sum() >= _RESIDUALS and (rate := data.seen[rows].mean()):
                spread = np.cov(data.seen[rows], partner[rows])[0, 1] ** 2 / between
                factors[cell] = (1 - rate - spread / rate) / (1 - data.seen[cell].mean())
        return factors.clip(0, 1 / _LEAST)
