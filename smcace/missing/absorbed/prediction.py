"""The nonrespondents' values of a variable, from regressions that absorb the levels."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from smcace.core.linalg import Array, Mask, beside
from smcace.core.tape import Variable, total
from smcace.inputs.scaling import ScaledSample
from smcace.missing.absorbed.regression import CellRegression, Split, cells_of
from smcace.missing.stages import Quantity


class Tilt(NamedTuple):
    """
    What is assumed of one response group, which has these ``rows``.

    ``shift`` takes the respondents' residuals, and gives what alpha adds for the nonrespondents.
    ``takers`` is the rise in the log odds of having a treatment on record, for each unit of it.
    """

    rows: Mask
    absent: Mask
    shift: Callable[[Variable], Variable]
    takers: float = 0.0

    def predicted(self, split: Split) -> Variable:
        """Return the nonrespondents' values, and zero in all other rows."""
        return split.fitted * self.absent + self.shift(split.residuals)


Prediction = Callable[[Tilt], Variable]


class Predictor:
    """Predicts from some terms, when every row has its treatment."""

    def __init__(self, data: ScaledSample, terms: Callable[[int], Array]) -> None:
        self.data, self.terms = data, terms
        self.regression = CellRegression(data, data.seen, terms)

    def completed(self, quantity: Quantity, tilt: Tilt) -> Variable:
        """Return a quantity in a response group: as it was seen, or else as it is predicted."""
        known = self._known(quantity)
        seen = known * (tilt.rows & self.data.seen)
        return seen + self.of(known)(tilt) if tilt.absent.any() else seen

    def _known(self, quantity: Quantity) -> Variable:
        return quantity.known(self.data.treatments)

    def split(self, variable: Variable) -> Split:
        """Return a variable's split. The outcome's serves several ends, and is made once."""
        is_outcome = variable.values is self.data.y
        return self._outcome_split if is_outcome else Split(self.regression, variable)

    @cached_property
    def _outcome_split(self) -> Split:
        return Split(self.regression, Variable(self.data.y))

    def of(self, variable: Variable) -> Prediction:
        """Prepare to predict a variable that the respondents have."""
        return self.outcome if variable.values is self.data.y else self._prepared(variable)

    @cached_property
    def outcome(self) -> Prediction:
        return self._prepared(Variable(self.data.y))

    def _prepared(self, variable: Variable) -> Prediction:
        split = self.split(variable)
        return lambda tilt: tilt.predicted(split)


class VisitPredictor(Predictor):
    """
    Predicts for those who left after each visit, from all who stayed longer.

    It works backwards from the completers. Crowded cells share their slopes, as in a mixed model.
    """

    def __init__(self, data: ScaledSample, terms: Callable[[int], Array]) -> None:
        super().__init__(data, terms)
        has = data.attended[:, None] > np.arange(data.visits.shape[1])
        visits = has * (data.visits - np.average(data.visits, 0, has))
        visits /= np.sqrt(np.average(visits**2, 0, has)).clip(1e-300)
        self._steps: list[tuple[Mask, CellRegression]] = []
        for count in range(visits.shape[1], -1, -1):
            if (lost := ~data.seen & (data.attended == count)).any():
                so_far = partial(self._with, visits[:, :count])
                stayed = data.seen | (data.attended > count)
                self._steps.append((lost, CellRegression(data, stayed, so_far, data.is_crowded)))

    def _with(self, visits: Array, group: int) -> Array:
        return beside(self.terms(group), visits)

    def _prepared(self, variable: Variable) -> Prediction:
        splits, filled = [], variable * self.data.seen
        for lost, regression in self._steps:
            splits.append(split := Split(regression, filled))
            filled += split.fitted * lost

        def predicted(tilt: Tilt) -> Variable:
            shifts = Variable(np.zeros(len(tilt.rows)))
            for (lost, regression), split in zip(self._steps, splits, strict=True):
                # Those who stayed longer pass on their own shifts.
                later = shifts.mean(regression.w * tilt.rows)
                shifts += (tilt.shift(split.residuals) + later) * (lost & tilt.rows)
            return filled * tilt.absent + shifts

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
        self._filled = [self._with_gaps_filled(taken) for taken in data.treatments.T]
        self._splits = [Split(self.regression, taken) for taken in self._filled]

    def completed(self, quantity: Quantity, tilt: Tilt) -> Variable:
        if quantity.outcome is None and quantity.treatment is not None:
            return self._treatment(quantity.treatment, tilt)
        return super().completed(quantity, tilt)

    def _known(self, quantity: Quantity) -> Variable:
        assert quantity.outcome is not None
        outcome, j = quantity.outcome, quantity.treatment
        return outcome if j is None else self._filled[j] * outcome

    def _varies(self, treatment: Array) -> Mask:
        """Mark the cells in which a treatment varies. Elsewhere, it is known without a record."""
        varied = [rows for rows in self._cells if np.ptp(treatment[rows & self._recorded]) > 0]
        return np.any([np.zeros(len(treatment), bool), *varied], axis=0)

    @cached_property
    def _given_outcome(self) -> CellRegression:
        y = self.data.y / self.data.spread
        return CellRegression(self.data, self.data.complete, lambda k: beside(self.terms(k), y))

    def _with_gaps_filled(self, treatment: Array) -> Variable:
        """Return a treatment with the respondents' gaps filled in from their outcomes."""
        varies, values = self._varies(treatment), treatment.copy()
        for rows in (rows for rows in self._cells if not varies[rows].any()):
            values[rows] = treatment[rows & self._recorded][0]
        known = Variable(values)
        if not (gaps := varies & self.data.seen & ~self._recorded).any():
            return known
        return known + Split(self._given_outcome, known).fitted * gaps

    def _treatment(self, j: int, tilt: Tilt) -> Variable:
        """Return a treatment in all the rows of a response group."""
        data, recorded, known = self.data, self._recorded, self.data.treatments[:, j]
        lacking = tilt.rows & ~recorded & self._varies(known)
        parts, predicted = [self._filled[j] * tilt.rows], tilt.predicted(self._splits[j])
        # Nonrespondents with a record show how far the respondents misjudge those without.
        errors = (known - predicted) * (recorded & ~data.seen)
        for cell in (cell for cell in self._cells if (cell & lacking).any()):
            bias = errors.mean(data.w * (cell & (data.seen | recorded)))
            parts.append((predicted + bias) * (cell & lacking & ~data.seen))
            if tilt.takers:
                parts.append(self._takers_shift(j, tilt.takers, cell) * (cell & lacking))
        return total(parts)

    def _takers_shift(self, j: int, takers: float, cell: Mask) -> Variable:
        """Return how far odds of ``exp(-takers * treatment)`` move its residuals' mean."""
        residuals = Split(self._complete, Variable(self.data.treatments[:, j])).residuals
        if not (among := cell & (self._complete.studentising > 0)).any():
            return Variable(0.0)
        weights = self.data.w * among
        return residuals.mean(weights * (residuals * -takers).exp()) - residuals.mean(weights)

    def _prepared(self, variable: Variable) -> Prediction:
        cells, treatments = beside(*self._cells) * 1.0, self.data.treatments.T
        columns = beside(*(cells * taken[:, None] for taken in treatments))
        by_cell, count = self._complete.slopes(columns, variable), len(self._cells)
        # Each treatment's slope in each row's own cell.
        slopes = [cells @ by_cell[j * count : (j + 1) * count] for j in range(len(treatments))]
        explained = total(
            [slope * taken for slope, taken in zip(slopes, self._filled, strict=True)]
        )
        rest = Split(self.regression, variable - explained)

        def predicted(tilt: Tilt) -> Variable:
            parts = [slope * self._treatment(j, tilt) for j, slope in enumerate(slopes)]
            return tilt.predicted(rest) + total(parts) * tilt.absent

        return predicted
