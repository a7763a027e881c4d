"""The completion of rows that were lost in steps, each with its own odds and regression."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import cast

import numpy as np

from smcace.core.augmented import augmented_sum
from smcace.core.leverage import Leverage
from smcace.core.linalg import Array, Mask, beside, take_rows
from smcace.core.odds import Response
from smcace.core.projection import LinearProjection
from smcace.core.steps import Chain, Step, SteppedOdds, SteppedResponse
from smcace.core.whitening import take_whitened, whitened
from smcace.errors import IdentificationError
from smcace.inputs.scaling import ScaledSample
from smcace.missing.alpha import Alpha
from smcace.missing.completion import Completion
from smcace.missing.group import Kernel, ResponseGroup
from smcace.missing.specification import Specification
from smcace.missing.variable import Completed

# For terms of its own, a subset needs this many complete rows for each, and as many lost ones.
_PER_TERM = 5
# With fewer complete rows than this for each term, odds that balanced them all would fall on a few.
_FOR_BALANCE = 10


class SteppedGroup(ResponseGroup):
    """A response group whose rows left after different visits, or may lack their treatment."""

    def _of(self, stated: Alpha, kernel: Kernel | None) -> ResponseGroup:
        return SteppedGroup(self.data, self.spec, stated)

    @cached_property
    def response(self) -> Response:
        return self.response_with(None)

    def response_with(self, offset: Array | None) -> SteppedResponse:
        return SteppedResponse(self.tilt, self.seen, self.weights, self.steps, offset)

    def chain(self, alpha: float) -> Chain:
        return cast(SteppedOdds, self.odds(alpha)).chain

    @cached_property
    def steps(self) -> list[Step]:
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

    def _steps_of(self, cell: Mask) -> Iterator[Step]:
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
        self, donors: Mask, lost: Mask, terms: Sequence[Array], known: Array, *lacks: bool
    ) -> Step:
        """Return a step whose rows have the `_terms`, and some later measurements ``known``."""
        if not donors.any():
            raise IdentificationError("A cell has no complete rows.")
        rows = np.flatnonzero(donors | lost)

        def in_step(own: Array) -> Array:
            return whitened(beside(take_whitened(own, rows), known[rows]), self.weights[rows])

        least, u, x = terms[0], in_step(terms[1]), in_step(terms[2])
        # Slopes that the odds do not balance would extrapolate from a few donors.
        is_rich = min(donors.sum(), lost.sum()) >= _PER_TERM * (x.shape[1] - u.shape[1])
        balanced = u if donors.sum() >= _FOR_BALANCE * u.shape[1] else in_step(least)
        return Step(rows, donors[rows], balanced, x if is_rich else u, *lacks)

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
        return float(self.data.weights @ self.outcome(alpha, None).values)

    def outcome(self, alpha: float, on_alpha: Array | None) -> Completed:
        """Return the outcome, `completed` in every step that lacks it."""
        return self.completed(self.chain(alpha), self.data.y, attrgetter("lacks_outcome"), on_alpha)

    def completed(
        self, chain: Chain, variable: Array, lacks: Callable[[Step], bool], on_alpha: Array | None
    ) -> Completed:
        """
        Return a variable in the group's rows, and zero elsewhere.

        It is completed in the steps that it ``lacks``, and must be zero in their lost rows.
        """
        variable, added = variable[self.rows], np.zeros(len(self.rows))
        steps = {k: step for k, step in enumerate(chain.steps) if lacks(step)}
        projections = {k: LinearProjection(step.x, chain.odds[k].mass) for k, step in steps.items()}
        for k, step in steps.items():
            own = variable[step.rows]
            errors = own - projections[k].fitted(own)
            added[step.rows] += chain.standing[k] * chain.odds[k].rho * errors

        def influence(load: Array) -> Array:
            load, sums = take_rows(load, self.rows), {}
            for k, step in steps.items():
                odds, sampling = chain.odds[k], self.sampling.subset(step.rows)
                leverage = Leverage(sampling, projections[k], as_if_left_out=True)
                own = variable[step.rows, None], take_rows(load, step.rows), leverage
                found = augmented_sum(odds, projections[k], *own)
                sums[k] = found.influence, found.slope
            through, slope = chain.through_steps(sums, load.shape[1])
            # The estimand counts each row's own value itself.
            through = self.placed(through - load * (self.weights * added)[:, None])
            return through if on_alpha is None else through + np.outer(on_alpha, slope)

        values = self.placed(variable + added)
        return Completed(values, influence) if steps else Completed(values)


class SteppedCompletion(Completion):
    """Completes the outcome in every step that lacks it."""

    @staticmethod
    def _group(
        data: ScaledSample, spec: Specification, stated: Alpha, kernel: Kernel | None
    ) -> ResponseGroup:
        return SteppedGroup(data, spec, stated)

    def _own_part(self, k: int, alpha: float, alpha_influence: Array | None) -> Completed:
        group = cast(SteppedGroup, self.groups[k])
        on_alpha = None if alpha_influence is None else alpha_influence[:, k]
        return group.outcome(alpha, on_alpha)
