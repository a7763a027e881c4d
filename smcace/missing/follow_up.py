"""
The stages when a random sample of the first round's nonrespondents was pursued.

Those still missing are completed from the pursued who answered. The pursued then stand in for all
the first-round nonrespondents of their cell. A level holds few of the pursued, so absorbed effects
come from the first round too.
"""

from dataclasses import replace

import numpy as np

from smcace.core.odds import LogitResponse
from smcace.core.projection import Regression
from smcace.core.whitening import take_whitened, whitened
from smcace.errors import IdentificationError
from smcace.inputs.scaling import ScaledSample
from smcace.missing.absorbed.regression import CellRegression
from smcace.missing.stages import Stage, StandIns

# A cell needs this many pursued rows for each term by which they predict the others.
_PER_TERM = 10


def pursued_alone(data: ScaledSample) -> ScaledSample:
    """Return the sample in which the rows that were not pursued are in no response group."""
    group = data.labels["group"]
    # A group in which nobody needed pursuit keeps its rows, and has nothing to complete.
    is_aside = ~data.pursued & np.isin(group, group[data.pursued])
    labels = {"group": np.where(is_aside, -1, group), "aside from": np.where(is_aside, group, -1)}
    return replace(data, labels=data.labels | labels)


def first_round_regression(data: ScaledSample) -> CellRegression | None:
    """Return the regression on absorbed levels among those who answered at first, if any."""
    at_first = data.seen & ~data.pursued
    if not (data.levels and at_first.any()):
        return None
    return CellRegression(data, at_first, lambda _: data.adjusters[:, 1:], pooled=True)


def second_draws(data: ScaledSample) -> list[StandIns]:
    """Return a stage for each cell in which some nonrespondents were not pursued."""
    is_late, cells, draws = data.pursued | ~data.seen, data.cells, []
    for cell in np.unique(cells[~data.pursued & ~data.seen]):
        rows = np.flatnonzero(is_late & (cells == cell))
        if not (pursued := data.pursued[rows]).any():
            raise IdentificationError("In some cell, nobody was pursued.")
        w, x = data.w[rows], take_whitened(data.adjusters, rows)
        x = whitened(x if pursued.sum() >= _PER_TERM * x.shape[1] else x[:, :1], w.values)
        odds = LogitResponse(np.zeros(len(rows)), pursued, w.values, x[:, :1]).odds(0.0)
        draws.append(StandIns(Stage(rows, pursued, Regression(x)), w, odds.on_tape(w)))
    return draws
