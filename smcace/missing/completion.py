"""
The completed outcome Y*, whose weighted sums stand in for those of the full outcome.

With odds o at a given alpha, and P the regression of y with weights ``w o`` in each cell, Y* is P
where the outcome is missing and ``y + o (y - P)`` where it is seen.
"""

from collections.abc import Sequence
from functools import cached_property, reduce
from itertools import chain, zip_longest
from typing import Self

import numpy as np

from smcace.core.augmented import augmented_derivative
from smcace.core.kernel import Smoother, smoothed
from smcace.core.leverage import Leverage
from smcace.core.linalg import (
    Array,
    Mask,
    add_outer,
    add_to_rows,
    beside,
    effective_size,
    gram,
    take_rows,
    undetermined,
)
from smcace.core.projection import LinearProjection, Projection
from smcace.core.whitening import new_directions, take_whitened, whitened
from smcace.inputs.sample import Sample
from smcace.inputs.scaling import ScaledSample
from smcace.missing.alpha import Alpha
from smcace.missing.group import Kernel, ResponseGroup
from smcace.missing.silent_levels import OtherCells
from smcace.missing.specification import Specification
from smcace.missing.variable import Completed

# A cell needs this many respondents, in effect, for each slope of its own.
_PER_TERM = 3


class Completion:
    """Completes a sample's outcomes at any alphas, one for each response group."""

    def __init__(self, groups: Sequence[ResponseGroup]) -> None:
        self.groups, self.data, self.spec = groups, groups[0].data, groups[0].spec
        self.stated = [group.stated for group in groups]

    @classmethod
    def of(
        cls,
        data: ScaledSample,
        spec: Specification,
        stated: Sequence[Alpha] = (),
        kernels: Sequence[Kernel | None] = (),
    ) -> Self:
        """Return the completion with a group for each alpha; by default, the specification's."""
        own = zip_longest(stated or spec.alphas, kernels)
        return cls([cls._group(data, spec, alpha, kernel) for alpha, kernel in own])

    @staticmethod
    def _group(
        data: ScaledSample, spec: Specification, stated: Alpha, kernel: Kernel | None
    ) -> ResponseGroup:
        return ResponseGroup(data, spec, stated, kernel)

    @cached_property
    def regressions(self) -> list["OutcomeRegression"]:
        return [self._regression(group) for group in self.groups]

    def _regression(self, group: ResponseGroup) -> "OutcomeRegression":
        return OutcomeRegression(group)

    def of_rows(
        self, data: ScaledSample, stated: Sequence[Alpha], kernels: Sequence[Kernel | None] = ()
    ) -> Self:
        """Return a completion of this kind."""
        return self.of(data, self.spec, stated, kernels)

    def with_groups(self, groups: Sequence[ResponseGroup]) -> Self:
        """Return the completion by other groups that were made from its own."""
        return type(self)(groups)

    def regrouped(self, stated: Sequence[Alpha]) -> Self:
        """Return the completion by logit odds for other groups of the same rows."""
        return self.of_rows(self.data, stated)

    def for_alphas(self, alphas: Sequence[Alpha]) -> Self:
        """Return the same, with the groups or cells that it has already if those are the ones."""
        split = {alpha.members.group for alpha in alphas if alpha.members.cell is not None}
        parts = (g.parts if g.members.group in split else [g] for g in self.groups)
        groups = list(chain.from_iterable(parts))
        if [group.members for group in groups] != [alpha.members for alpha in alphas]:
            return self.regrouped(alphas)
        return self.with_groups([g.restated(own) for g, own in zip(groups, alphas, strict=True)])

    def on(self, data: ScaledSample) -> Self:
        """Return the completion of the same rows, with other labels or another tilt."""
        return self.of_rows(data, self.stated, [group.kernel for group in self.groups])

    def with_kernels(self, sample: Sample, bandwidth: float) -> Self:
        """Return the completion by kernel odds."""
        kernels = [Kernel.of(sample, group, bandwidth) for group in self.groups]
        return self.of_rows(self.data, self.stated, kernels)

    def resampled(self, factors: Array) -> Self:
        """Return the completion of a bootstrap replicate."""
        kernels = [g.kernel.resampled(factors[g.rows]) if g.kernel else None for g in self.groups]
        return self.of_rows(self.data.resampled(factors), self.stated, kernels)

    @property
    def unknown(self) -> Mask:
        """The rows whose outcomes take an assumption; by default, all that are missing."""
        return ~self.data.seen

    def for_everyone(self, variable: Completed) -> Completed:
        """Extend a variable that the respondents and the `unknown` rows have to any others."""
        return variable

    @property
    def sampling_factors(self) -> Array:
        """How many rows each respondent or `unknown` row stands for by design."""
        return np.ones(len(self.data.y))

    def response_weights(self, alphas: Sequence[float]) -> Array:
        """Return 1 / P(response) for the respondents, and zero for the others."""
        weights = self.data.seen.astype(float)
        for group, alpha in zip(self.groups, alphas, strict=True):
            if group.is_incomplete:
                weights[group.rows] += group.odds(alpha).values
        return weights

    def outcome(self, alphas: Sequence[float], alpha_influence: Array | None = None) -> Completed:
        """Return Y*. ``alpha_influence`` has a column for each group, if alphas were estimated."""
        parts = (self.part(k, alpha, alpha_influence) for k, alpha in enumerate(alphas))
        return reduce(Completed.plus, parts).plus(self.centre)

    @property
    def centre(self) -> Completed:
        """What Y* has besides the groups' parts."""
        return Completed(np.full(len(self.data.y), self.data.centre))

    def part(self, k: int, alpha: float, alpha_influence: Array | None = None) -> Completed:
        """Return the centred Y* in one group's rows, and zero in the others."""
        own = self._own_part(k, alpha, alpha_influence)
        if not (rows := self.groups[k].known_elsewhere).any():
            return own
        # Left to itself, the group would give these rows its factor's average effect.
        better = self.data.shared(OtherCells).predictions.minus(self._own_part(k, 0.0, None))
        return own.plus(better.scaled(rows))

    def _own_part(self, k: int, alpha: float, alpha_influence: Array | None) -> Completed:
        group, own = self.groups[k], self.regressions[k]
        if not group.is_incomplete:
            return Completed(group.placed(group.y))
        odds, y = group.odds(alpha), group.y[:, None]
        projection, leverage = own.fit(odds.mass)
        fitted = projection.fitted(y)
        # A cell in which nothing is missing keeps its outcomes.
        added = own.in_gapped_cell * odds.rho * (y - fitted)[:, 0]

        def derivative(load: Array, total: Array) -> list[Array]:
            load = take_rows(load, group.rows)
            load[~own.in_gapped_cell] = 0
            through, slope = augmented_derivative(odds, projection, y, fitted, load, leverage)
            add_to_rows(total, group.rows, through)
            if alpha_influence is not None:
                add_outer(total, alpha_influence[:, k], slope)
            return []

        return Completed.of(group.placed(group.y + added), [], derivative)

    def parts(self, k: int, alpha: float) -> list[Completed]:
        """Return one group's `part` of the outcome, and then its part of each treatment."""
        rows = self.stated[k].members.among(self.data.labels)
        return [self.part(k, alpha), *(Completed(own * rows) for own in self.data.treatments.T)]

    @cached_property
    def predictions(self) -> Completed:
        """What holds the `unknown` rows' predictions under missing at random."""
        return self.outcome([0.0] * len(self.groups))

    def linear_shift(self, deltas: Array | float) -> Completed:
        """Return what moves each `unknown` outcome by its delta, whatever values that gives."""
        return self.for_everyone(Completed(1.0 * deltas * self.unknown))

    def shift(self, deltas: Array | float) -> Completed:
        """
        Return what moves each nonrespondent by its delta from its MAR prediction.

        A binary outcome's predictions are risks, and are cut to its two values.
        """
        if (ceiling := self.spec.ceiling) is None:
            return self.linear_shift(deltas)
        risk, deltas = self.predictions, deltas * self.unknown
        moved = np.where(deltas, (risk.values + deltas).clip(0, ceiling), risk.values)
        # Where a risk was cut, the shift falls as the prediction rises.
        cut = risk.mapped(moved - risk.values, -1.0 * (moved != risk.values + deltas))
        return self.for_everyone(cut)


class OutcomeRegression:
    """A group's regression P: slopes by cell, or common ones if a cell is thin."""

    def __init__(self, group: ResponseGroup) -> None:
        self._group = group
        self._gapped = [cell for cell in group.cells if group.has_gaps(cell)]

    def fit(self, mass: Array) -> tuple[Projection, Leverage]:
        """Return P at these weights, and the leverage in its least squares."""
        linear = LinearProjection(self.design, mass)
        leverage = Leverage(self._group.sampling, linear, as_if_left_out=True)
        return smoothed(linear, self.smoother), leverage

    @property
    def design(self) -> Array:
        return self._pooled if self.is_thin else self._by_cell

    @cached_property
    def smoother(self) -> Smoother | None:
        kernel = self._group.kernel
        return kernel and kernel.smoother.within(self._group.cell)

    @cached_property
    def in_gapped_cell(self) -> Mask:
        return np.any(self._gapped, axis=0)

    @cached_property
    def _held(self) -> Array | None:
        """The design, if the group has it anyway."""
        group = self._group
        is_plain = len(group.cells) == 1 and not group.data.curvature.size
        return group.span_of("outcome", "controls") if is_plain else None

    @cached_property
    def _terms(self) -> tuple[Array, Array]:
        """The terms with slopes by cell, and the controls."""
        group = self._group
        own, controls = group.borrowed("outcome").design, group.borrowed("controls").design[:, 1:]
        if group.augment.size or group.imbalance:
            # To make up for a wrong, smoothed or unbalanced baseline, P needs all of its terms.
            base = whitened(beside(own, controls, group.cell[:, None]), group.weights)
            own = np.hstack([own, new_directions(group.v[:, 1:], base, group.weights)])
        # A kernel bends the predictions by itself.
        if group.data.curvature.size and not group.kernel:
            bends = take_whitened(group.data.curvature, group.rows)
            own = beside(own, bends)
        return own, controls

    @property
    def _by_cell(self) -> Array:
        """Slopes by cell. This is several times the size of the terms, so it is not kept."""
        if self._held is not None:
            return self._held
        own, controls = self._terms
        if len(self._group.cells) == 1 and not controls.size:
            return own
        return beside(*(own * cell[:, None] for cell in self._group.cells), controls)

    @cached_property
    def _pooled(self) -> Array:
        """An intercept for each cell, and the common slopes that the respondents determine."""
        cells = np.column_stack(self._group.cells).astype(float)
        terms, mass = np.hstack(self._terms)[:, 1:], self._group.weights * self._group.seen
        centred = terms - cells @ ((cells.T * mass) @ terms / (mass @ cells)[:, None])
        values, vectors = np.linalg.eigh(gram(centred, mass))
        return np.hstack([cells, centred @ vectors[:, values > 1e-10 * mass.sum()]])

    @property
    def needed(self) -> int:
        """The respondents that a cell needs, in effect, for slopes of its own."""
        if self._held is not None:
            return _PER_TERM * len(self._group.spec.names("outcome"))
        return _PER_TERM * self._terms[0].shape[1]

    @cached_property
    def is_thin(self) -> bool:
        """This is judged at alpha = 0, so that the effect is continuous in alpha."""
        group = self._group
        if any(effective_size(group.odds(0.0).mass[cell]) < self.needed for cell in self._gapped):
            return True
        # Slopes by cell must not have to guess for some nonrespondent.
        design = self._by_cell
        return bool(undetermined(design, gram(design, group.weights * group.seen)).any())
