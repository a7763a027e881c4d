"""Effects among compliers, with assignment as the instrument for treatment."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from smcace.core.linalg import Array, beside, cross, times, times_in_place
from smcace.core.whitening import whitened
from smcace.estimands.estimand import Estimand
from smcace.estimands.instrument import Instrument
from smcace.estimands.instrumented import Instrumented, treatments_of
from smcace.estimands.mean import Mean
from smcace.inference.linearised import Linearised
from smcace.inputs.scaling import ScaledSample
from smcace.missing.variable import Completed, Uptake

# A first stage smaller than this is zero but for rounding.
NO_FIRST_STAGE = 1e-9


class ComplierEffects(Estimand):
    """
    The CACE, the intention-to-treat effect and the compliers' two means.

    With a the instrument, the CACE is ``sum(w a y) / sum(w a D)``, and the intention-to-treat
    effect has Z in place of D. The treated compliers' mean is the CACE of ``D y``.
    """

    names: tuple[str, ...] = "CACE", "ITT", "complier0", "complier1"

    def __init__(self, data: ScaledSample, uptake: Uptake | None = None) -> None:
        self.data, (self.taken,) = data, treatments_of(data, uptake)
        self._z, self._d = data.labels["assignment"], self.taken.values
        self.instrument = data.shared(Instrument)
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
        on_cace, on_itt = self._on_effects(y)
        on_treated = self._on_ratio(self.instrument.influence(self._d * y), self.values(y)[3])
        return beside(on_cace, on_itt, on_treated - on_cace, on_treated)

    def influence_each(self, target: str, outcomes: Array) -> Array:
        if (j := self.names.index(target)) > 1:
            return super().influence_each(target, outcomes)
        denominator = (self._takers, self._assigned)[j]
        estimates = (self.data.weights * self.instrument.values[:, 0]) @ outcomes / denominator
        total = self.instrument.influence_each(outcomes)
        total -= times(self._denominators[j], estimates[None])
        return total / denominator

    def _on_effects(self, y: Array) -> tuple[Array, Array]:
        (cace, itt), on_y = self.values(y)[:2], self.instrument.influence(y)
        return self._on_ratio(on_y, cace), (on_y - itt * self._denominators[1]) / self._assigned

    def _on_ratio(self, on_total: Array, ratio: float) -> Array:
        """Return the influence on a total over that of the treatment."""
        return (on_total - ratio * self._denominators[0]) / self._takers

    @cached_property
    def _denominators(self) -> tuple[Array, Array]:
        return self.instrument.influence_of(self.taken), self.instrument.influence(self._z)

    def auxiliary(self) -> list[Linearised]:
        return [self.shares(), self._assigned_share()]

    def _assigned_share(self) -> Linearised:
        share = Mean(self.data)(Completed(self._z))
        return share.linear(np.eye(1), ["assigned"])

    def shares(self) -> Linearised:
        """Return the shares of compliers, which is the first stage, and of the other classes."""
        # They are the intention-to-treat effects on D, on D Z - D and on Z - D Z.
        to_shares, z, d = np.array([[1, 0, 0], [-1, 0, 1], [0, 1, -1]]), self._z, self._d
        totals = np.concatenate([self.instrument.total(own) for own in (d, z, d * z)])
        shares = to_shares @ totals / self._assigned

        def influence() -> Array:
            on_both = self.instrument.influence_of(self.taken.scaled(z))
            on_totals = beside(*self._denominators, on_both)
            slopes = (to_shares - np.outer(shares, [0, 1, 0])) / self._assigned
            return times_in_place(on_totals, slopes.T)

        return Linearised(("first_stage", "always", "never"), shares, influence)


class UptakeEffects(ComplierEffects):
    """The same if some treatments are missing. The compliers' means are then not linear in y."""

    names = "CACE", "ITT"

    def __init__(self, data: ScaledSample, uptake: Uptake | None = None) -> None:
        super().__init__(data, uptake)
        self._uptake = uptake
        self.loadings, self.combination = self.instrument.values, self.combination[:2, :1]

    def influence(self, y: Array) -> Array:
        return beside(*self._on_effects(y))

    def auxiliary(self) -> list[Linearised]:
        assert self._uptake is not None
        treated, y = self._uptake.with_outcome()
        outcomes = treated.minus(y), treated
        means = self.instrument.total(np.array([own.values for own in outcomes]))[:, 0]
        means /= self._takers

        def influence() -> Array:
            return beside(*map(self._on_ratio, map(self.instrument.influence_of, outcomes), means))

        return [Linearised(("complier0", "complier1"), means, influence), *super().auxiliary()]

    def moves(self, shift: Array) -> dict[str, float]:
        outcomes = np.array([(self._d - 1) * shift, self._d * shift])
        untreated, treated = self.instrument.total(outcomes)[:, 0] / self._takers
        return super().moves(shift) | {"complier0": untreated, "complier1": treated}

    def instrumented(self, target: str) -> Instrumented | None:
        return _Ratio(self.data, self.instrument, self._uptake) if target == "CACE" else None


class EffectModifiers(Instrumented):
    """
    The coefficients of CACE(x), the effect among compliers with terms x.

    They solve ``sum(w A (y - D x'beta)) = 0``, where A holds the instrument times each term.
    They are undefined if for some combination of the terms assignment does not move treatment.
    """

    def __init__(self, data: ScaledSample, uptake: Uptake | None = None) -> None:
        names = [f"CACE.{name}" for name in data.terms["outcome"]]
        instrument, x = data.shared(Instrument), data.designs["outcome"]
        if "baseline" in data.designs:
            instrument = Instrument(data, whitened(beside(x, data.baseline[:, 1:]), data.weights))
        self._setup(data, names, instrument.along(x), data.to_raw["outcome"], uptake)

    def _setup(
        self,
        data: ScaledSample,
        names: Sequence[str],
        instrument: Instrument,
        to_named: Array,
        uptake: Uptake | None,
    ) -> None:
        self.data, self.names, self.instrument = data, tuple(names), instrument
        self.loadings, self.leverage = instrument.values, instrument.leverage
        self._to_named, (self.taken,) = to_named, treatments_of(data, uptake)
        self.solve([self.taken])

    def regressors(self, treatments: Sequence[Completed]) -> Iterable[Completed]:
        return map(treatments[0].scaled, self.instrument.x.T)

    def _sums(self, treatments: Sequence[Completed]) -> Array:
        return cross(self.loadings, self.data.weights * treatments[0].values, self.instrument.x)

    def _explained(self, treatments: Sequence[Completed], slopes: Array) -> Iterable[Completed]:
        return [treatments[0].scaled(self.instrument.x @ slopes)]

    def solved(self, sums: Array) -> tuple[Array, Array]:
        is_singular = np.linalg.svd(sums, compute_uv=False)[-1] <= 1e-9 * len(self.loadings)
        inverse = np.full(sums.shape, np.nan) if is_singular else np.linalg.inv(sums)
        return inverse, self._to_named @ inverse

    def on_sums(self, variable: Array) -> Array:
        return self.instrument.influence(variable)


class _Ratio(EffectModifiers):
    """The CACE alone."""

    def __init__(self, data: ScaledSample, instrument: Instrument, uptake: Uptake | None) -> None:
        self._setup(data, ["CACE"], instrument, np.eye(1), uptake)


class SubgroupCACEs(EffectModifiers):
    """The CACE in each level of the rows' label "subgroup"."""

    def __init__(
        self, names: Sequence[str], data: ScaledSample, uptake: Uptake | None = None
    ) -> None:
        to_levels = np.eye(len(names))
        to_levels[:, 0] = 1
        x = to_levels[data.labels["subgroup"]]
        adjusters = whitened(np.hstack([x, data.baseline[:, 1:]]), data.weights)
        self._setup(data, names, Instrument(data, adjusters).along(x), to_levels, uptake)
