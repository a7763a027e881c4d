"""A response group whose odds tilt the respondents' residuals from a regression on the levels."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial, reduce

import numpy as np

from smcace.core import gmm
from smcace.core.augmented import AugmentedSum
from smcace.core.linalg import (
    Array,
    add_outer,
    add_to_rows,
    beside,
    gram,
    inverse_root,
    take_rows,
    times,
)
from smcace.core.odds import LogitResponse, Odds, Response
from smcace.core.whitening import whitened
from smcace.inputs.scaling import ScaledSample
from smcace.missing.absorbed.levels import SmallLevels, level_odds
from smcace.missing.absorbed.prediction import (
    Prediction,
    Predictor,
    Tilt,
    UptakePredictor,
    VisitPredictor,
)
from smcace.missing.absorbed.regression import cells_of
from smcace.missing.alpha import Alpha
from smcace.missing.group import Kernel, ResponseGroup
from smcace.missing.specification import Specification
from smcace.missing.variable import Completed

# Odds that balance many terms fall on a few rows, so this share of their mean is added to each.
_EVEN = 0.25


class Residuals:
    """
    The regressions that all the response groups of a sample share.

    Attributes
    ----------
    on_response_terms, on_all_terms
        What predicts a variable for the shadow variable's moments, and for the completion.
    tilt
        What alpha multiplies: the studentised residuals on the response terms.
    tilted
        The sample with those in place of the outcome, less the respondents who have none.
    """

    def __init__(self, data: ScaledSample, spec: Specification) -> None:
        self.data, self.spec = data, spec
        self.on_response_terms = self.on_all_terms = self._predictor()
        others = "outcome", "controls", "augment"
        roles = {spec.response_role(k) for k, _ in cells_of(data)}
        if data.curvature.size:
            self.on_all_terms = self._predictor(*others, "curvature")
        elif any({*spec.names(own)} - {*spec.names(role)} for own in others for role in roles):
            self.on_all_terms = self._predictor(*others)
        self.tilt = self.on_response_terms.split(Completed(data.tilt)).residuals
        y = self.on_response_terms.split(Completed(data.y)).residuals.values
        is_lone = data.seen & (self.on_response_terms.regression.studentising == 0)
        for _, rows in cells_of(data):
            # A cell needs some respondents to have odds, even if those then shift nothing.
            is_lone[rows] &= (data.seen & ~is_lone)[rows].any()
        labels = data.labels | {"group": np.where(is_lone, -1, data.labels["group"])}
        self.tilted = replace(data, y=y, tilt=self.tilt.values, labels=labels)

    def _predictor(self, *others: str) -> Predictor:
        data, spec = self.data, self.spec
        roles = {k: spec.response_role(k) for k, _ in cells_of(data)}
        designs = {spec.names(role): data.designs[role] for role in roles.values()}
        if others:
            more = [data.designs[role][:, 1:] for role in others]
            designs = {k: whitened(beside(own, *more), data.weights) for k, own in designs.items()}
        terms = {k: designs[spec.names(role)][:, 1:] for k, role in roles.items()}
        kind = VisitPredictor if data.visits.size else Predictor
        return (kind if data.recorded is None else UptakePredictor)(data, terms.__getitem__)

    @cached_property
    def spread(self) -> Completed:
        """The studentised residuals of what alpha multiplies, on all the terms."""
        return self.on_all_terms.split(Completed(self.data.tilt)).residuals

    @cached_property
    def small_levels(self) -> SmallLevels | None:
        if not SmallLevels.matter(self.data):
            return None
        whole = self.on_all_terms.regression.beyond_terms(self.data.tilt)
        return SmallLevels(self.data, self.spread, whole)

    @cached_property
    def shadows(self) -> Array:
        """The respondents' studentised residuals of the shadow terms, on the response terms."""
        regression, h = self.on_response_terms.regression, self.data.designs["shadow"][:, 1:]
        rest = (h - regression.predicted(h)) * regression.studentising[:, None]
        return np.where(np.abs(rest) > 1e-7, rest, 0)


class AbsorbedGroup(ResponseGroup):
    """A response group's nonrespondents, and its respondents who have a residual."""

    def __init__(self, residuals: Residuals, stated: Alpha) -> None:
        super().__init__(residuals.tilted, residuals.spec, stated)
        # The levels link the groups, so every row can move alpha.
        self.residuals, self.reach = residuals, slice(None)
        self.is_member = self.members.among(residuals.data.labels)

    def _of(self, stated: Alpha, kernel: Kernel | None) -> ResponseGroup:
        return AbsorbedGroup(self.residuals, stated)

    @cached_property
    def response(self) -> Response:
        """Crowded odds balance only the cells, and any instrument for response."""
        if not self.data.is_crowded:
            return super().response
        terms = beside(np.ones(len(self.rows)), *self.cells)
        if self.spec.has("response_instrument"):
            terms = beside(terms, self.design("response_instrument"))
        return LogitResponse(self.tilt, self.seen, self.weights, whitened(terms, self.weights))

    @cached_property
    def imbalance(self) -> dict[str, float]:
        return {} if self.data.is_crowded else super().imbalance

    @cached_property
    def likeness(self) -> Array:
        """How far each residual stands for the nonrespondents', beyond what the odds say."""
        factors = self.residuals.data.shared(level_odds)[self.rows]
        if self.data.is_crowded:
            odds = ResponseGroup(self.data, self.spec, self.stated).odds(0.0).values
            factors = factors * (odds + odds[self.seen].mean() * _EVEN)
        return factors

    @cached_property
    def sd(self) -> float:
        mass, rest = self.weights * self.seen, self.residuals.spread.values[self.rows]
        sd = float(np.sqrt(mass @ rest**2 / mass.sum()))
        return (
            sd if self.data.is_continuous and sd > 1e-8 * self.data.tilt_sd else self.data.tilt_sd
        )

    @cached_property
    def _shadow_map(self) -> Array:
        """What makes the shadow terms' residuals orthonormal."""
        mass = self.weights * self.seen
        return inverse_root(gram(self.residuals.shadows[self.rows], mass / mass.sum()))

    @cached_property
    def shadows(self) -> Array:
        return times(self.residuals.shadows[self.rows], self._shadow_map)

    def criterion(self, grid: dict[float, Odds]) -> gmm.MomentCriterion:
        h = times(self.residuals.data.designs["shadow"][:, 1:], self._shadow_map)
        return gmm.MomentCriterion(self.odds, _Moments(self, h), grid)

    def _shortfall(self, alpha: float) -> float:
        """This is what the completion does, which the odds alone do not say."""
        shared, absent = self.residuals, self.is_member & ~self.data.seen
        predicted = shared.on_all_terms.outcome
        moved, plain = (predicted(self.tilt_at(own)).values for own in (self.odds(alpha), None))
        return float(np.average(plain - moved, weights=shared.data.weights * absent))

    def tilt_at(
        self, odds: Odds | None, on_alpha: Array | None = None, takers: float = 0.0
    ) -> Tilt:
        """Return the group's assumption at these odds, given any influence on their alpha."""
        shift: Callable[[Completed], Completed] = partial(self._shift, odds, on_alpha)
        return Tilt(self.is_member, self.is_member & ~self.data.seen, shift, takers)

    def _shift(self, odds: Odds | None, on_alpha: Array | None, residuals: Completed) -> Completed:
        """Return, for each nonrespondent, how far the odds move its cell's mean residual."""
        if odds is None or not (odds.alpha or (on_alpha is not None and on_alpha.any())):
            return Completed(np.zeros(len(self.data.y)))
        if (small_levels := self.residuals.small_levels) is None:
            return self._tilted_mean(odds, on_alpha, residuals)
        alpha = Completed(np.full(len(self.data.y), odds.alpha))
        if on_alpha is not None:
            alpha = Completed.constant(odds.alpha, on_alpha, self.data.weights)
        # An event's shift must level off, as only the tilt does.
        if self.data.is_continuous:
            shift = self._covariance(residuals).times(alpha).scaled(-1.0)
        else:
            shift = self._tilted_mean(odds, on_alpha, residuals)
        return shift.times(small_levels.factor(alpha))

    def _covariance(self, residuals: Completed) -> Completed:
        """Return, for each nonrespondent, its cell's covariance of some residuals with the tilt."""
        weights, tilt, parts = self.data.weights, self.residuals.tilt, []
        for cell in filter(self.has_gaps, self.cells):
            among = self.placed(cell * self.odds(0.0).values * self.likeness)
            centred = tilt.minus(tilt.mean(weights, among))
            own = residuals.times(centred).mean(weights, among)
            parts.append(own.scaled(self.placed(cell & ~self.seen)))
        return reduce(Completed.plus, parts)

    def _tilted_mean(self, odds: Odds, on_alpha: Array | None, residuals: Completed) -> Completed:
        tilted, plain = (_CellMeans(self, own, residuals) for own in (odds, self.odds(0.0)))

        def derivative(load: Array, total: Array) -> list[Array]:
            load = take_rows(load, self.rows)
            on_weight, on_residual, slope = tilted.derivatives(load)
            # A larger tilt lowers a respondent's odds, as a smaller weight would.
            on_tilt = -odds.alpha * on_weight * self.seen[:, None]
            at_zero = plain.derivatives(load)
            add_to_rows(total, self.rows, self.weights[:, None] * (on_weight - at_zero[0]))
            if on_alpha is not None:
                add_outer(total, on_alpha, slope)
            return [self.placed(on_residual - at_zero[1]), self.placed(on_tilt)]

        values = self.placed(~self.seen * (tilted.means - plain.means))
        return Completed.of(values, [residuals, self.residuals.tilt], derivative)


class _CellMeans:
    """The mean residual under some odds, in each row's cell."""

    def __init__(self, group: AbsorbedGroup, odds: Odds, residuals: Completed) -> None:
        self._odds, self._residuals = odds, residuals.values[group.rows]
        self._cells, self._likeness = beside(*group.cells) * 1.0, group.likeness
        mass = odds.mass * self._likeness
        self._masses = (mass @ self._cells).clip(1e-300)
        self.means = self._cells @ ((mass * self._residuals) @ self._cells / self._masses)

    def derivatives(self, load: Array) -> tuple[Array, Array, Array]:
        """Differentiate the nonrespondents' loaded sum in weights, residuals and alpha."""
        odds, cells = self._odds, self._cells
        per_mass = cells @ ((cells.T * (odds.weights * ~odds.seen)) @ load / self._masses[:, None])
        per_mass *= self._likeness[:, None]
        target = per_mass * (self._residuals - self.means)[:, None]
        by_weight, slope = odds.weight_derivative(target)
        return by_weight + odds.values[:, None] * target, odds.values[:, None] * per_mass, slope


class _Moments(gmm.ShadowMoments):
    """How far the nonrespondents' shadow terms lie from their predictions, in anchored levels."""

    def __init__(self, group: AbsorbedGroup, h: Array) -> None:
        data, predictor = group.residuals.data, group.residuals.on_response_terms
        super().__init__(group.basis, h, data.weights, data.sampling)
        self._group, self._predictions = group, [predictor.of(Completed(own)) for own in h.T]
        self._load = 1.0 * (group.is_member & ~data.seen & predictor.regression.effects.is_anchored)

    def _gaps(self, odds: Odds, on_alpha: Array | None = None) -> list[Completed]:
        tilt = self._group.tilt_at(odds, on_alpha)
        pairs: zip[tuple[Prediction, Array]] = zip(self._predictions, self.h.T, strict=True)
        return [predicted(tilt).minus(Completed(own)) for predicted, own in pairs]

    def total(self, odds: Odds) -> Array:
        return np.array([(self.weights * self._load) @ gap.values for gap in self._gaps(odds)])

    def linearised(self, odds: Odds) -> AugmentedSum:
        load, gaps = self._load[:, None], self._gaps(odds)
        influence = np.hstack([gap.influence(load) for gap in gaps])
        # An influence of 1 on alpha adds the slope in alpha to each row's.
        moved = self._gaps(odds, np.ones(len(load)))
        slope = np.array([gap.influence(load)[0, 0] for gap in moved]) - influence[0]
        terms = self.weights[:, None] * load * np.column_stack([gap.values for gap in gaps])
        return AugmentedSum(terms.sum(axis=0), influence + terms, slope, self.h)
