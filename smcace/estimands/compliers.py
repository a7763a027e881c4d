"""Effects among compliers, with assignment as the instrument for treatment."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from smcace.core.linalg import Array, beside, cross, times, whitened
from smcace.estimands.estimand import Estimand
from smcace.estimands.instrument import Instrument
from smcace.estimands.mean import Mean
from smcace.inference.linearised import Linearised
from smcace.inputs.scaling import ScaledSample
from smcace.missing.completion import Completed

# A first stage smaller than this is zero but for rounding.
NO_FIRST_STAGE = 1e-9


class ComplierEffects(Estimand):
    """
    The CACE, the intention-to-treat effect and the compliers' two means.

    With a the instrument, the CACE is ``sum(w a y) / sum(w a D)``, and the intention-to-treat
    effect has Z in place of D. The treated compliers' mean is the CACE of ``D y``.
    """

    names = "CACE", "ITT", "complier0", "complier1"

    def __init__(self, data: ScaledSample) -> None:
        self.data, self._z, self._d = data, data.labels["assignment"], data.labels["treatment"]
        self.instrument = Instrument(data, np.ones((len(data.y), 1)), data.baseline)
        self.leverage = self.instrument.leverage
        takers, assigned = self.instrument.total(np.array([self._d, self._z]))[:, 0]
        # The estimates that divide by a sum of zero are undefined.
        self._assigned = assigned if abs(assigned) > 1e-9 * data.weights.sum() else np.nan
        self.first_stage = float(takers / self._assigned)
        self._takers = takers if abs(self.first_stage) > NO_FIRST_STAGE else np.nan
        self.loadings = beside(self.instrument.values, self.instrument.values * self._d[:, None])
        denominators = np.array([[self._takers], [self._assigned], [self._takers], [self._takers]])
        self.combination = np.array([[1, 0], [1, 0], [-1, 1], [0, 1]]) / denominators

    @property
    def has_compliers(self) -> bool:
        """Whether assignment raised treatment in this sample."""
        return self.first_stage > NO_FIRST_STAGE

    @property
    def headline(self) -> str:
        return "CACE" if self.has_compliers else "ITT"

    def influence(self, y: Array) -> Array:
        (cace, itt, _, treated), total = self.values(y), self.instrument.influence
        on_y, (on_takers, on_assigned) = total(y), self._denominators
        on_cace = (on_y - cace * on_takers) / self._takers
        on_treated = (total(self._d * y) - treated * on_takers) / self._takers
        on_itt = (on_y - itt * on_assigned) / self._assigned
        return beside(on_cace, on_itt, on_treated - on_cace, on_treated)

    @cached_property
    def _denominators(self) -> tuple[Array, Array]:
        return self.instrument.influence(self._d), self.instrument.influence(self._z)

    def auxiliary(self) -> list[Linearised]:
        return [self.shares(), self._assigned_share()]

    def _assigned_share(self) -> Linearised:
        share = Mean(self.data)(Completed(self._z))
        return share.linear(np.eye(1), ["assigned"])

    def shares(self) -> Linearised:
        """Return the shares of compliers, which is the first stage, and of the other classes."""
        z, d = self._z, self._d
        # The intention-to-treat effects on these three outcomes are the shares.
        outcomes = np.array([d, d * (z - 1), z * (1 - d)])
        shares = self.instrument.total(outcomes)[:, 0] / self._assigned

        def influence() -> Array:
            totals = beside(*map(self.instrument.influence, outcomes))
            return (totals - self._denominators[1] * shares) / self._assigned

        return Linearised(("first_stage", "always", "never"), shares, influence)


class EffectModifiers(Estimand):
    """
    The coefficients of CACE(x), the effect among compliers with terms x.

    They solve ``sum(w A (y - D x'beta)) = 0``, where A holds the instrument times each term.
    They are undefined if for some combination of the terms assignment does not move treatment.
    """

    def __init__(self, data: ScaledSample) -> None:
        names = [f"CACE.{name}" for name in data.terms["outcome"]]
        adjusters, x = data.adjusters, data.designs["outcome"]
        if "baseline" in data.designs:
            adjusters = whitened(beside(x, data.baseline[:, 1:]), data.weights)
        instrument = Instrument(data, x, adjusters)
        self._solve(data, names, instrument, data.to_raw["outcome"])

    def _solve(
        self, data: ScaledSample, names: Sequence[str], instrument: Instrument, to_named: Array
    ) -> None:
        self.data, self.names, self.instrument = data, tuple(names), instrument
        self.loadings, self._d = instrument.values, data.labels["treatment"]
        self.leverage = instrument.leverage
        system = cross(instrument.values, data.weights * self._d, instrument.x)
        is_singular = np.linalg.svd(system, compute_uv=False)[-1] <= 1e-9 * data.weights.sum()
        self._inverse = np.full(system.shape, np.nan) if is_singular else np.linalg.inv(system)
        self.combination = to_named @ self._inverse

    def influence(self, y: Array) -> Array:
        effect = times(self.instrument.x, self._inverse @ self.instrument.total(y))
        return times(self.instrument.influence(y - self._d * effect), self.combination.T)


class SubgroupCACEs(EffectModifiers):
    """The CACE in each level of the rows' label "subgroup"."""

    def __init__(self, data: ScaledSample, names: Sequence[str]) -> None:
        to_levels = np.eye(len(names))
        to_levels[:, 0] = 1
        x = to_levels[data.labels["subgroup"]]
        adjusters = whitened(np.hstack([x, data.baseline[:, 1:]]), data.weights)
        self._solve(data, names, Instrument(data, x, adjusters), to_levels)
