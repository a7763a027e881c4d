"""Levels without respondents, which take another cell's effect, or their factor's average."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from smcace.core.leverage import Leverage
from smcace.core.linalg import Array, Mask, beside, gram, times, undetermined
from smcace.core.projection import LinearProjection, fitted_values
from smcace.core.tape import Variable
from smcace.core.whitening import whitened
from smcace.inputs.design import Column
from smcace.inputs.scaling import ScaledSample

# With fewer respondents than this for each level, a factor's fit would use them all up.
PER_LEVEL = 2


class Borrowed(NamedTuple):
    """A whitened design after borrowing, and by term the number of levels that borrow and rows."""

    design: Array
    levels: dict[str, tuple[int, Mask]]


def borrowed(design: Array, to_raw: Array, columns: Sequence[Column], donors: Mask) -> Borrowed:
    """Give the rows at a level that no donor has the donors' mean of that term's columns."""
    widest = max(Counter(column.term for column in columns).values())
    if not _is_crowded(widest, donors) and not _outside_span(design, donors).any():
        return Borrowed(design, {})
    terms = np.array([column.term for column in columns])
    raw, levels = times(design, np.linalg.inv(to_raw)), {}
    for term in dict.fromkeys(terms[1:].tolist()):
        values = raw[:, terms == term]
        # Rounding leaves a trace in the column of a level that these rows lack.
        values = np.where(np.abs(values) < 1e-10 * np.abs(values).max(initial=1), 0, values)
        block = whitened(np.column_stack([design[:, 0], values]), np.ones(len(values)))
        is_crowded = _is_crowded(block.shape[1] - 1, donors)
        rows = np.ones(len(values), bool) if is_crowded else _outside_span(block, donors)
        if rows.any():
            levels[term] = len(np.unique(block[rows].round(6), axis=0)), rows
            values[rows] = values[donors].mean(axis=0)
            raw[:, terms == term] = values
    return Borrowed(times(raw, to_raw), levels)


def clearly_determine(donors: Array, columns: Sequence[Column]) -> bool:
    """Tell whether these rows of a whitened design are enough donors for any number of rows."""
    sizes = np.linalg.eigvalsh(donors.T @ donors)
    return len(donors) >= PER_LEVEL * len(columns) and sizes[0] > 0.01 * len(donors)


def _is_crowded(columns: int, donors: Mask) -> bool:
    return columns > 1 and donors.sum() < PER_LEVEL * columns


def _outside_span(design: Array, donors: Mask) -> Mask:
    return undetermined(design, gram(design, donors.astype(float)))


class OtherCells:
    """The regression of all cells with common slopes, which knows a level from any of them."""

    def __init__(self, data: ScaledSample) -> None:
        cells = 1.0 * (data.cells[:, None] == np.unique(data.cells))
        design = beside(cells, data.adjusters[:, 1:])
        # The rows that a follow-up sets aside are in no group.
        self._mass = data.w * (data.seen & (data.labels["group"] >= 0))
        self._fit = LinearProjection(design, self._mass.values)
        self._leverage = Leverage(data.sampling, self._fit)
        self.is_determined = ~undetermined(design, gram(design, self._mass.values))

    def predicted(self, variable: Variable) -> Variable:
        return fitted_values(self._fit, variable, self._mass, self._leverage.corrected)
