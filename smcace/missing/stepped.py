"""
The stages of rows that were lost with different things known of them.

They left after different visits, or lack their treatment. The complete rows first stand in for
those who lack least, then for those who lack more, and so on.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from smcace.core.linalg import Array, Mask, beside
from smcace.core.odds import LogitResponse, Odds, Response
from smcace.core.projection import Regression
from smcace.core.tape import Variable
from smcace.core.whitening import take_whitened, whitened
from smcace.errors import IdentificationError
from smcace.missing.group import ResponseGroup
from smcace.missing.stages import Quantity, Stage, StandIns, all_odds, in_turn

# For terms of its own, a subset needs this many complete rows for each, and as many lost ones.
_PER_TERM = 5
# With fewer complete rows than this for each term, odds that balanced them all would fall on a few.
_FOR_BALANCE = 10


class _Step(NamedTuple):
    """A stage, and the whitened terms that its odds balance."""

    stage: Stage
    balanced: Array


class _Chain:
    """
    Each stage's logit odds at one alpha, which multiplies ``tilt``.

    In the stages that lack the treatment, ``offset`` is added to the log odds of being kept.
    """

    def __init__(
        self, steps: Sequence[_Step], tilt: Array, alpha: float, offset: Array | None = None
    ) -> None:
        self._steps, self._tilt, self._alpha, self._offset = steps, tilt, alpha, offset
        self._solved: dict[int, Odds] = {}

    def stand_ins(self, weights: Variable, alpha: Variable) -> list[StandIns]:
        def odds_of(position: int, in_stage: Variable) -> Variable:
            stage, balanced = self._steps[position]
            tilt, factor = self._tilt[stage.rows], self._alpha * stage.lacks_outcome
            offset = self._offset if stage.lacks_treatment else None
            if position not in self._solved:
                index = tilt if offset is None else factor * tilt + offset[stage.rows]
                model = LogitResponse(
                    index * stage.is_donor, stage.is_donor, in_stage.values, balanced
                )
                self._solved[position] = model.odds(factor if offset is None else 1.0)
            odds = self._solved[position]
            if not stage.lacks_outcome:
                return odds.on_tape(in_stage)
            if offset is None:
                return odds.on_tape(in_stage, alpha)
            return odds.with_offset(in_stage, None, alpha * tilt)

        return list(in_turn((step.stage for step in self._steps), weights, odds_of))

    def odds(self, weights: Variable, alpha: Variable) -> Variable:
        return all_odds(self.stand_ins(weights, alpha), len(self._tilt))


@dataclass(kw_only=True)
class _SteppedOdds(Odds):
    """The odds of a missing outcome over all the stages of a ``chain``."""

    chain: _Chain


class _SteppedResponse(Response):
    def __init__(self, steps: Sequence[_Step], tilt: Array, seen: Mask, weights: Array) -> None:
        self._steps, self._tilt, self._seen, self._weights = steps, tilt, seen, weights

    def odds(self, alpha: float, near: Sequence[Odds] = ()) -> Odds:
        chain = _Chain(self._steps, self._tilt, alpha)
        values = chain.odds(Variable(self._weights), Variable(alpha)).values
        return _SteppedOdds(alpha, values, self._seen, self._weights, chain.odds, chain=chain)


class SteppedGroup(ResponseGroup):
    """A response group whose rows left after different visits, or may lack their treatment."""

    @cached_property
    def response(self) -> Response:
        return _SteppedResponse(self._steps, self.tilt, self.seen, self.weights)

    def stand_ins(self, alpha: Variable, takers: float = 0.0) -> list[StandIns]:
        if takers:
            offset = takers * self.data.treatments[self.rows, 0]
            return _Chain(self._steps, self.tilt, float(alpha), offset).stand_ins(self.w, alpha)
        return cast(_SteppedOdds, self.odds(float(alpha))).chain.stand_ins(self.w, alpha)

    @cached_property
    def _steps(self) -> list[_Step]:
        is_separate = self.members.baseline == "separate"
        cells = self.cells if is_separate else [np.ones(len(self.rows), bool)]
        return [step for cell in cells for step in self._steps_of(cell)]

    @cached_property
    def _terms(self) -> tuple[Array, Array, Array]:
        """The terms that any odds must have, the response terms, and those with all the others."""
        cells = self.cells if self.members.baseline != "common" else []
        least = beside(np.ones(len(self.rows)), *cells)
        if self.spec.has("response_instrument"):
            least = beside(least, self.design("response_instrument"))
        others = (self.borrowed(role).design for role in ("outcome", "controls"))
        bends = self.data.curvature[self.rows]
        return least, self.u, beside(self.u, *self.cells, *others, self.augment, bends)

    def _steps_of(self, cell: Mask) -> Iterator[_Step]:
        """Yield the steps from those who lack least to those who lack most."""
        data, (least, u, x) = self.data, self._terms
        visits, attended = data.visits[self.rows], data.attended[self.rows]
        recorded, d = np.ones(len(self.rows), bool), data.treatments[self.rows, :0]
        if data.recorded is not None:
            recorded, d = data.recorded[self.rows], data.treatments[self.rows]
        complete = cell & self.seen & recorded
        if (lost := cell & self.seen & ~recorded).any():
            yield self._step(complete, lost, (least, x, x), beside(visits, self.y), False, True)
        for count in range(visits.shape[1], -1, -1):
            left, known = cell & ~self.seen & (attended == count), visits[:, :count]
            if (lost := left & recorded).any():
                for rows in self._by_treatment(complete, lost, d):
                    yield self._step(complete & rows, lost & rows, (least, u, x), beside(known, d))
            if (lost := left & ~recorded).any():
                yield self._step(complete, lost, (least, u, x), known, True, True)

    def _by_treatment(self, complete: Mask, lost: Mask, d: Array) -> list[Mask]:
        """Return the takers and the others apart, as far as each have enough rows for that."""
        whole = [np.ones(len(d), bool)]
        if d.shape[1] != 1 or len(values := np.unique(d[complete | lost])) != 2:
            return whole
        apart = [rows for rows in values[:, None] == d.T if (lost & rows).any()]
        fewest = min(min((complete & rows).sum(), (lost & rows).sum()) for rows in apart)
        return apart if len(apart) == 1 or fewest >= _PER_TERM * self.u.shape[1] else whole

    def _step(
        self,
        donors: Mask,
        lost: Mask,
        terms: Sequence[Array],
        known: Array,
        lacks_outcome: bool = True,
        lacks_treatment: bool = False,
    ) -> _Step:
        """Return a step whose rows have the `_terms`, and some later measurements ``known``."""
        if not donors.any():
            raise IdentificationError("A cell has no complete rows.")
        rows = np.flatnonzero(donors | lost)

        def in_step(design: Array) -> Array:
            return whitened(beside(take_whitened(design, rows), known[rows]), self.weights[rows])

        least, u, x = terms[0], in_step(terms[1]), in_step(terms[2])
        # Slopes that the odds do not balance would extrapolate from a few donors.
        is_rich = min(donors.sum(), lost.sum()) >= _PER_TERM * (x.shape[1] - u.shape[1])
        balanced = u if donors.sum() >= _FOR_BALANCE * u.shape[1] else in_step(least)
        regression = Regression(x if is_rich else u)
        return _Step(
            Stage(rows, donors[rows], regression, lacks_outcome, lacks_treatment), balanced
        )

    @cached_property
    def imbalance(self) -> dict[str, float]:
        """A thin step does not try to balance the terms, so overlap is judged in a single one."""
        return ResponseGroup(self.data, self.spec, self.stated).imbalance

    def _shortfall(self, alpha: float) -> float:
        """The regressions count too, because the odds may not balance all their terms."""
        return (self._total_at_random - self._total(alpha)) / float(self.weights @ ~self.seen)

    @cached_property
    def _total_at_random(self) -> float:
        return self._total(0.0)

    def _total(self, alpha: float) -> float:
        outcome = self._completed(Quantity(Variable(self.data.y)), self.stand_ins(Variable(alpha)))
        return float(self.data.weights @ outcome.values)
