"""
The completion when the respondents are few for the terms, or for the visits.

Odds that balance many terms use up alpha's tilt, so that a given alpha would move the missing
outcomes too little. Alpha therefore tilts one regression's residuals, as with absorbed effects.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from smcace.core.tape import Variable
from smcace.inputs.scaling import ScaledSample
from smcace.missing.absorbed.group import AbsorbedGroup, Residuals
from smcace.missing.alpha import Alpha
from smcace.missing.group import Kernel, OddsDiagnostics, ResponseGroup
from smcace.missing.specification import Specification
from smcace.missing.stages import Completer
from smcace.missing.stepped import SteppedGroup

# With fewer slopes than this, little of the tilt is lost however small the sample.
_SLOPES = 5
# The loss, over the estimate's error, grows as the slopes in all cells over the root of the
# respondents. At this ratio, opposite alphas of 0.8 per SD would lose about half an error.
_RATIO = 1.5
# With many terms, visits or arms, an arm needs this many respondents a slope to have its own.
_PER_TERM = 5


def crowding(data: ScaledSample, spec: Specification) -> tuple[bool, bool]:
    """Return a specification's `is_crowded` and `shares_slopes`."""
    if data.seen.all() or spec.cell_is_shadow:
        return False, False
    roles = "outcome", "controls", *map(spec.response_role, spec.incomplete)
    slopes = len({name for role in roles for name in spec.names(role)}) - 1 + len(spec.history)
    # The arms' own dummies are no slopes.
    slopes -= min(len(spec.names("leading")), len(spec.alphas)) - 1
    concerned = data.pursued if spec.pursued is not None else np.ones(len(data.y), bool)
    measured, missing = concerned & data.complete, concerned & ~data.seen
    cells = np.count_nonzero(np.bincount(data.cells[missing]))
    is_crowded = bool(slopes >= _SLOPES and slopes * cells > _RATIO * np.sqrt(measured.sum()))
    if slopes and data.recorded is None and (is_crowded or spec.history or len(spec.alphas) > 2):
        groups = data.arms, data.labels["group"]
        counts = (measured[group == k].sum() for group in groups for k in np.unique(group[missing]))
        if min(counts, default=np.inf) < _PER_TERM * (slopes + 1):
            return True, True
    return is_crowded, False


def _residuals_by_terms(data: ScaledSample) -> dict[object, Residuals]:
    """Return the place where a sample's groups keep the regressions that they share."""
    return {}


class CrowdedGroup(ResponseGroup):
    """A response group whose own odds serve at alpha = 0, and as weights."""

    def __init__(
        self, data: ScaledSample, spec: Specification, stated: Alpha, kernel: Kernel | None = None
    ) -> None:
        super().__init__(data, spec, stated)
        # The groups share slopes, so every row can move alpha.
        self.reach = slice(None)

    @classmethod
    def plan(
        cls,
        data: ScaledSample,
        spec: Specification,
        stated: Sequence[Alpha],
        kernels: Sequence[Kernel | None] = (),
    ) -> list[ResponseGroup]:
        # Kernel odds balance no terms.
        if any(kernels):
            return ResponseGroup.plan(data, spec, stated, kernels)
        return super().plan(data, spec, stated)

    def at(self, alpha: Variable, takers: float = 0.0) -> Completer:
        """Add what alpha does to the residuals to the usual predictions under missing at random."""
        if self.spec.shares_slopes:
            return self.tilting.at(alpha, takers)
        at_random = super().at(Variable(0.0))
        if not (float(alpha) or alpha.is_estimated or takers):
            return at_random
        moved, start = self.tilting.at(alpha, takers), self.tilting.at(Variable(0.0))
        return lambda quantity: at_random(quantity) + moved(quantity) - start(quantity)

    def restated(self, stated: Alpha) -> Self:
        other = super().restated(stated)
        vars(other).pop("tilting", None)
        return other

    @cached_property
    def tilting(self) -> AbsorbedGroup:
        known, terms = self.data.shared(_residuals_by_terms), (*self.spec.terms.items(),)
        if terms not in known:
            known[terms] = Residuals(self.data, self.spec)
        return AbsorbedGroup(known[terms], self.stated)

    @cached_property
    def sd(self) -> float:
        return self.tilting.sd

    def calibrate(self, alphas: Sequence[float]) -> None:
        self.tilting.calibrate(alphas)

    def odds_diagnostics(self, alpha: float) -> OddsDiagnostics:
        if alpha or self.spec.shares_slopes:
            return self.tilting.odds_diagnostics(alpha)
        return super().odds_diagnostics(alpha)


class CrowdedSteppedGroup(CrowdedGroup, SteppedGroup):
    """The same if rows left after different visits, or may lack their treatment."""
