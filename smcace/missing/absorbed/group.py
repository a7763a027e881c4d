"""A response group whose odds tilt the respondents' residuals from a regression on the levels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from smcace.core import gmm
from smcace.core.linalg import Array, beside, gram, inverse_root, times
from smcace.core.odds import LogitResponse, Odds, Response
from smcace.core.tape import Variable
from smcace.core.whitening import new_directions, whitened
from smcace.inputs.scaling import ScaledSample
from smcace.missing.absorbed.levels import SmallLevels, level_odds
from smcace.missing.absorbed.prediction import Predictor, Tilt, UptakePredictor, VisitPredictor
from smcace.missing.absorbed.regression import cells_of
from smcace.missing.alpha import Alpha
from smcace.missing.group import Kernel, ResponseGroup
from smcace.missing.specification import Specification
from smcace.missing.stages import Completer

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
        elif any({*spec.names(other)} - {*spec.names(role)} for other in others for role in roles):
            self.on_all_terms = self._predictor(*others)
        self.tilt = self.on_response_terms.split(Variable(data.tilt)).residuals
        y = self.on_response_terms.split(Variable(data.y)).residuals.values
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
            designs = {
                k: whitened(beside(design, *more), data.weights) for k, design in designs.items()
            }
        terms = {k: designs[spec.names(role)][:, 1:] for k, role in roles.items()}
        kind = VisitPredictor if data.visits.size else Predictor
        return (kind if data.recorded is None else UptakePredictor)(data, terms.__getitem__)

    @cached_property
    def spread(self) -> Variable:
        """The studentised residuals of what alpha multiplies, on all the terms."""
        return self.on_all_terms.split(Variable(self.data.tilt)).residuals

    @cached_property
    def small_levels(self) -> SmallLevels | None:
        if not SmallLevels.matter(self.data):
            return None
        whole = self.on_all_terms.regression.beyond_terms(self.data.tilt)
        return SmallLevels(self.data, self.spread, whole)

    @cached_property
    def shadows(self) -> Array:
        """The respondents' studentised residuals of the shadow terms, on the response terms."""
        rest = self.within_levels(self.data.designs["shadow"][:, 1:])
        return np.where(np.abs(rest) > 1e-7, rest, 0)

    def within_levels(self, columns: Array) -> Array:
        """Return the same of any columns."""
        regression = self.on_response_terms.regression
        return (columns - regression.fitted(columns)) * regression.studentising[:, None]


class AbsorbedGroup(ResponseGroup):
    """A response group's nonrespondents, and its respondents who have a residual."""

    def __init__(self, residuals: Residuals, stated: Alpha) -> None:
        super().__init__(residuals.tilted, residuals.spec, stated)
        # The levels link the groups, so every row can move alpha.
        self.residuals, self.reach = residuals, slice(None)
        self.is_member = self.members.among(residuals.data.labels)

    @classmethod
    def plan(
        cls,
        data: ScaledSample,
        spec: Specification,
        stated: Sequence[Alpha],
        kernels: Sequence[Kernel | None] = (),
    ) -> list[ResponseGroup]:
        residuals = Residuals(data, spec)
        return [cls(residuals, alpha) for alpha in stated]

    def sibling(self, stated: Alpha, kernel: Kernel | None = None) -> ResponseGroup:
        return AbsorbedGroup(self.residuals, stated)

    @property
    def sample(self) -> ScaledSample:
        return self.residuals.data

    def at(self, alpha: Variable, takers: float = 0.0) -> Completer:
        """Respondents keep their outcomes, and each nonrespondent gets its tilted prediction."""
        odds = self.odds(float(alpha)) if self.is_incomplete else None
        return partial(
            self.residuals.on_all_terms.completed, tilt=self.tilt_at(odds, alpha, takers)
        )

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
    def _alike(self) -> Variable:
        """The weights, times how like the nonrespondents each row is, beyond what the odds say."""
        weights = self.w * self.residuals.data.shared(level_odds)[self.rows]
        if not self.data.is_crowded:
            return weights
        odds = ResponseGroup(self.data, self.spec, self.stated).odds(0.0).on_tape(self.w)
        return weights * (odds + odds.sum() * (_EVEN / self.seen.sum()))

    @cached_property
    def _mass_at_random(self) -> Variable:
        return self._alike * self.odds(0.0).on_tape(self.w)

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

    @property
    def _beside_shadows(self) -> Array:
        """The shadow terms are residuals within levels, so the visits must be too."""
        if not (self.data.levels and self.data.visits.size):
            return super()._beside_shadows
        visits = self.residuals.within_levels(self.data.visits)[self.rows]
        return beside(self.v, new_directions(visits, self.v, self.weights))

    def criterion(self, grid: dict[float, Odds]) -> gmm.MomentCriterion:
        h = times(self.residuals.data.designs["shadow"][:, 1:], self._shadow_map)
        return gmm.MomentCriterion(self.odds, _Moments(self, h), grid)

    def _shortfall(self, alpha: float) -> float:
        """This is what the completion does, which the odds alone do not say."""
        shared, absent = self.residuals, self.is_member & ~self.data.seen
        predicted = shared.on_all_terms.outcome
        moved = predicted(self.tilt_at(self.odds(alpha), Variable(alpha))).values
        plain = predicted(self.tilt_at(None, Variable(0.0))).values
        return float(np.average(plain - moved, weights=shared.data.weights * absent))

    def tilt_at(self, odds: Odds | None, alpha: Variable, takers: float = 0.0) -> Tilt:
        """Return the group's assumption at some odds, whose alpha is this variable."""
        shift = partial(self._shift, odds, alpha)
        return Tilt(self.is_member, self.is_member & ~self.data.seen, shift, takers)

    def _shift(self, odds: Odds | None, alpha: Variable, residuals: Variable) -> Variable:
        """Return, for each nonrespondent, how far the odds move its cell's mean residual."""
        if odds is None or not (odds.alpha or alpha.is_estimated):
            return Variable(0.0)
        small_levels, tilt = self.residuals.small_levels, self.residuals.tilt[self.rows]
        residuals = residuals[self.rows]
        # Small levels take the tilt to first order, but an event's shift must level off.
        if small_levels and self.data.is_continuous:
            mass = self._mass_at_random
            covariances = self._cell_means(residuals * (tilt - self._cell_means(tilt, mass)), mass)
            shift = covariances * -alpha
        else:
            tilted = odds.with_offset(self.w, alpha, tilt * odds.alpha)
            shift = self._cell_means(residuals, self._alike * tilted)
            shift -= self._cell_means(residuals, self._mass_at_random)
        shift = (shift * ~self.seen).placed(self.rows, len(self.data.y))
        return shift * small_levels.factor(alpha) if small_levels else shift

    def _cell_means(self, variable: Variable, mass: Variable) -> Variable:
        """Return the mean in each row's cell; 0 in a cell without mass."""
        cells = beside(*self.cells) * 1.0
        return cells @ (((variable * mass) @ cells) * (mass @ cells).power(-1))


class _Moments(gmm.Moments):
    """How far the nonrespondents' shadow terms lie from their predictions, in anchored levels."""

    def __init__(self, group: AbsorbedGroup, h: Array) -> None:
        data, predictor = group.residuals.data, group.residuals.on_response_terms
        super().__init__(h.shape[1], data.weights, data.sampling)
        self._group, self._terms = group, [(term, predictor.of(Variable(term))) for term in h.T]
        is_anchored = predictor.regression.effects.is_anchored
        self._weights = data.w * (group.is_member & ~data.seen & is_anchored)

    def at(self, odds: Odds, alpha: Variable) -> Variable:
        tilt = self._group.tilt_at(odds, alpha)
        gaps = (predicted(tilt) - term for term, predicted in self._terms)
        return Variable.join(*(gap.dot(self._weights) for gap in gaps))
