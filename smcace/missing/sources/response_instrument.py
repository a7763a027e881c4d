"""
Alpha from an instrument for response, which moves response but not the outcome.

It is the value at which the completed outcome is uncorrelated with the instrument, given the other
terms.
"""

from functools import partial

import numpy as np

from smcace.core import gmm
from smcace.core.augmented import AugmentedSum
from smcace.core.fixed_effects import FixedEffects
from smcace.core.linalg import Array, beside, gram, inverse_root, times
from smcace.core.odds import Odds
from smcace.core.projection import LinearProjection
from smcace.missing.absorbed.completion import AbsorbedCompletion
from smcace.missing.absorbed.group import AbsorbedGroup
from smcace.missing.alpha import RESPONSE_INSTRUMENT, WEAK_SHADOW, Alpha
from smcace.missing.completions import completion_type
from smcace.missing.group import ResponseGroup
from smcace.missing.sources.moments import Evidence, from_moments
from smcace.missing.sources.source import AlphaEstimate


class _Moments(gmm.ShadowMoments):
    """The sums of the completed outcome times the instruments' residuals, which are ``h``."""

    def __init__(self, group: ResponseGroup) -> None:
        kind = (
            AbsorbedCompletion if isinstance(group, AbsorbedGroup) else completion_type(group.data)
        )
        self._completion, self._reach = kind([group]), group.reach
        self._data = data = self._completion.data
        self._mass = mass = data.weights * group.members.among(data.labels)
        self._effects, cell = FixedEffects(data.levels, mass), data.labels["cell"]
        others = beside(
            data.designs["beside_instrument"], *(1.0 * (cell == k) for k in np.unique(cell))
        )
        self._others = LinearProjection(self._effects.within(others), mass)
        rest = self._rest(data.designs["response_instrument"][:, 1:])
        spread = gram(rest, mass / mass.sum())
        h = times(rest, inverse_root(spread)) if spread.trace() > 1e-12 else rest[:, :0]
        super().__init__(
            group.basis, h, data.weights[group.reach], data.sampling.subset(group.reach)
        )

    def _rest(self, target: Array) -> Array:
        """Return the residuals on the other terms in the group's rows, and zero elsewhere."""
        target = self._effects.residuals(target)
        return ((target - self._others.fitted(target)).T * (self._mass > 0)).T

    def strength(self) -> float | None:
        """Return the instruments' robust F in a linear model of response."""
        if not self.h.size:
            return None
        mass, data = self._mass, self._data
        mean = LinearProjection(np.ones((len(mass), 1)), mass)
        return gmm.strength(self._rest(1.0 * data.seen), self.h, mean, mass, data.sampling)

    def total(self, odds: Odds) -> Array:
        return (self._mass * self._completion.part(0, odds.alpha).values) @ self.h

    def linearised(self, odds: Odds) -> AugmentedSum:
        y = self._completion.part(0, odds.alpha)
        influence = y.influence(self.h)
        # An influence of 1 on alpha adds the slope in alpha to each row's.
        moved = self._completion.part(0, odds.alpha, np.ones((len(self.h), 1)))
        slope = moved.influence(self.h)[0] - influence[0]
        terms = self.h * (self._mass * self._rest(y.values))[:, None]
        return AugmentedSum(terms.sum(axis=0), (influence + terms)[self._reach], slope, self.h)


def instrument_evidence(group: ResponseGroup) -> Evidence:
    moments = _Moments(group)
    criterion = partial(gmm.MomentCriterion, group.odds, moments)
    reason, count = "rejected by instrument", moments.h.shape[1]
    return Evidence(RESPONSE_INSTRUMENT, reason, moments.strength, count, criterion)


def from_response_instrument(group: ResponseGroup, alpha: Alpha) -> AlphaEstimate:
    """A weak one is used only where a weak shadow variable is, and if there is no strong one."""
    if not group.spec.has("response_instrument"):
        return AlphaEstimate(alpha)
    if alpha.instrument_strength is None:
        return AlphaEstimate(alpha.refused("constant instrument"))
    is_last_resort = group.spec.reports_alpha_set and not alpha.has_shadow
    if alpha.instrument_strength < WEAK_SHADOW and not is_last_resort:
        return AlphaEstimate(alpha.refused("weak instrument"))
    return from_moments(instrument_evidence, group, alpha)
