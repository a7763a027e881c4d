"""The nonrespondents' values of a variable, from regressions that absorb the levels."""

from collections.abc import Callable
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np

from smcace.core.linalg import Array, Mask, beside
from smcace.inputs.scaling import ScaledSample
from smcace.missing.absorbed.regression import CellRegression, Split, cells_of
from smcace.missing.variable import Completed


class Tilt(NamedTuple):
    """
    What is assumed of one response group, which has these ``rows``.

    ``shift`` takes the respondents' residuals, and gives what alpha adds for the nonrespondents.
    ``takers`` is the rise in the log odds of having a treatment on record, for each unit of it.
    """

    rows: Mask
    absent: Mask
    shift: Callable[[Completed], Completed]
    takers: float = 0.0

    def predicted(self, split: Split) -> Completed:
        """Return the nonrespondents' values, and zero in all other rows."""
        return split.fitted.scaled(self.absent).plus(self.shift(split.residuals))


Prediction = Callable[[Tilt], Completed]


class Predictor:
    """Predicts from some terms, when every row has its treatment."""

    def __init__(self, data: ScaledSample, terms: Callable[[int], Array]) -> None:
        self.data, self.terms = data, terms
        self.regression = CellRegression(data, data.seen, terms)

    def split(self, variable: Completed) -> Split:
        """Return a variable's split. The outcome's serves several ends, and is made once."""
        return self._outcome if variable.values is self.data.y else Split(self.regression, variable)

    @cached_property
    def _outcome(self) -> Split:
        return Split(self.regression, Completed(self.data.y))

    @cached_property
    def outcome(self) -> Prediction:
        return self.of(Completed(self.data.y))

    def of(self, variable: Completed) -> Prediction:
        """Prepare to predict a variable that the respondents have."""
        split = self.split(variable)
        return lambda tilt: tilt.predicted(split)


class VisitPredictor(Predictor):
    """
    Predicts for those who left after each visit, from all who stayed longer.

    It works backwards from the completers. The cells share their slopes, as in a mixed model.
    """

    def __init__(self, data: ScaledSample, terms: Callable[[int], Array]) -> None:
        super().__init__(data, terms)
        has = data.attended[:, None] > np.arange(data.visits.shape[1])
        visits = has * (data.visits - np.average(data.visits, 0, has))
        visits /= np.sqrt(np.average(visits**2, 0, has)).clip(1e-300)
        self._steps: list[tuple[Mask, CellRegression]] = []
        for count in range(visits.shape[1], -1, -1):
            if (lost := ~data.seen & (data.attended == count)).any():
                own = partial(self._with, visits[:, :count])
                stayed = data.seen | (data.attended > count)
                self._steps.append((lost, CellRegression(data, stayed, own, pooled=True)))

    def _with(self, visits: Array, group: int) -> Array:
        return beside(self.terms(group), visits)

    def of(self, variable: Completed) -> Prediction:
        splits, filled = [], variable.scaled(self.data.seen)
        for lost, regression in self._steps:
            splits.append(split := Split(regression, filled))
            filled = filled.plus(split.fitted.scaled(lost))

        def predicted(tilt: Tilt) -> Completed:
            shifts = Completed(np.zeros(len(tilt.rows)))
            for (lost, regression), split in zip(self._steps, splits, strict=True):
                # Those who stayed longer pass on their own shifts.
                later = shifts.mean(self.data.weights, tilt.rows & regression.donors)
                shifts = shifts.plus(
                    tilt.shift(split.residuals).plus(later).scaled(lost & tilt.rows)
                )
            return filled.scaled(tilt.absent).plus(shifts)

        return predicted


class UptakePredictor(Predictor):
    """
    Predicts when some rows lack their treatment.

    A variable is split into the treatments' part, with slopes from the complete rows, and a rest.
    The rest is predicted as usual, and the part follows from the treatments, known or completed.
    """

    def __init__(self, data: ScaledSample, terms: Callable[[int], Array]) -> None:
        super().__init__(data, terms)
        assert data.recorded is not None
        self._recorded, self._cells = data.recorded, [rows for _, rows in cells_of(data)]
        self._complete = CellRegression(data, data.complete, terms)
        self.filled = [self._filled(own) for own in data.treatments.T]
        self._splits = [Split(self.regression, own) for own in self.filled]

    def _varies(self, treatment: Array) -> Mask:
        """Mark the cells in which a treatment varies. Elsewhere, it is known without a record."""
        varied = [rows for rows in self._cells if np.ptp(treatment[rows & self._recorded]) > 0]
        return np.any([np.zeros(len(treatment), bool), *varied], axis=0)

    @cached_property
    def _given_outcome(self) -> CellRegression:
        y = self.data.y / self.data.spread
        return CellRegression(self.data, self.data.complete, lambda k: beside(self.terms(k), y))

    def _filled(self, treatment: Array) -> Completed:
        """Return a treatment with the respondents' gaps filled in from their outcomes."""
        varies, known = self._varies(treatment), treatment.copy()
        for rows in (rows for rows in self._cells if not varies[rows].any()):
            known[rows] = treatment[rows & self._recorded][0]
        if not (gaps := varies & self.data.seen & ~self._recorded).any():
            return Completed(known)
        return Completed(known).plus(
            Split(self._given_outcome, Completed(known)).fitted.scaled(gaps)
        )

    def treatment(self, j: int, tilt: Tilt) -> Completed:
        """Return a treatment in all the rows of a response group."""
        data, recorded, known = self.data, self._recorded, self.data.treatments[:, j]
        lacking = tilt.rows & ~recorded & self._varies(known)
        parts, predicted = [self.filled[j].scaled(tilt.rows)], tilt.predicted(self._splits[j])
        # Nonrespondents with a record show how far the respondents misjudge those without.
        error = Completed(known).minus(predicted).scaled(recorded & ~data.seen)
        for cell in (cell for cell in self._cells if (cell & lacking).any()):
            own = predicted.plus(error.mean(data.weights, cell & (data.seen | recorded)))
            parts.append(own.scaled(cell & lacking & ~data.seen))
            if tilt.takers:
                parts.append(self._takers_shift(j, tilt.takers, cell).scaled(cell & lacking))
        return reduce(Completed.plus, parts)

    def _takers_shift(self, j: int, takers: float, cell: Mask) -> Completed:
        """Return how far odds of ``exp(-takers * treatment)`` move its residuals' mean."""
        residuals = Split(self._complete, Completed(self.data.treatments[:, j])).residuals
        among = cell & (self._complete.studentising > 0)
        if not among.any():
            return Completed(np.zeros(len(cell)))
        values = np.exp(-takers * residuals.values)
        odds = residuals.mapped(values, -takers * values)
        above, below, plain = (
            own.mean(self.data.weights, among) for own in (odds.times(residuals), odds, residuals)
        )
        return above.over(below).minus(plain)

    def of(self, variable: Completed) -> Prediction:
        data, count = self.data, len(self.filled)
        columns = beside(*(own * rows for own in data.treatments.T for rows in self._cells))
        estimates = iter(self._complete.slopes(columns, variable.values))
        # Each treatment's slope in each row's own cell.
        slopes = [
            reduce(Completed.plus, (next(estimates).scaled(rows) for rows in self._cells))
            for _ in range(count)
        ]
        parts = map(Completed.times, slopes, self.filled)
        rest = Split(self.regression, reduce(Completed.minus, parts, variable))

        def predicted(tilt: Tilt) -> Completed:
            own = (slope.times(self.treatment(j, tilt)) for j, slope in enumerate(slopes))
            return tilt.predicted(rest).plus(reduce(Completed.plus, own).scaled(tilt.absent))

        return predicted
