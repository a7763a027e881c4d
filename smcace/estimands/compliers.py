"""Effects among compliers, with assignment as the instrument for treatment."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from smcace.core.linalg import Array, beside, cross
from smcace.core.tape import Variable
from smcace.core.whitening import whitened
from smcace.estimands.estimand import Estimand
from smcace.estimands.instrument import Instrument
from smcace.estimands.instrumented import Instrumented, treatments_of
from smcace.estimands.regression import Mean
from smcace.inference.named import NamedEstimates
from smcace.inputs.scaling import ScaledSample
from smcace.missing.completion import Complete

# A first stage smaller than this is zero but for rounding.
NO_FIRST_STAGE = 1e-9
_MEANS = "complier0", "complier1"


class ComplierEffects(Estimand):
    """
    The CACE, the intention-to-treat effect and the compliers' two means.

    With a the instrument, the CACE is ``sum(w a y) / sum(w a D)``, and the intention-to-treat
    effect has Z in place of D. The treated compliers' mean is the CACE of ``D y``. If some
    treatments are missing, the two means are not linear in y, and are auxiliary.
    """

    names: tuple[str, ...] = "CACE", "ITT", *_MEANS

    def __init__(self, data: ScaledSample, complete: Complete | None = None) -> None:
        self.data = data
        self._complete = complete
        (self.taken,) = treatments_of(data, complete)
        self._z, self._d = data.labels["assignment"], self.taken.values
        self.instrument = data.shared(Instrument)
        self.leverage, a = self.instrument.leverage, self.instrument.values
        takers, assigned = self.instrument.total(np.array([self._d, self._z]))[:, 0]
        # The estimates that divide by a sum of zero are undefined.
        assigned = assigned if abs(assigned) > 1e-9 * data.weights.sum() else np.nan
        self.first_stage = float(takers / assigned)
        takers = takers if abs(self.first_stage) > NO_FIRST_STAGE else np.nan
        self._divisors = np.array([takers, assigned])
        if complete:
            self.names, self.loadings = self.names[:2], a
            self.combination = 1 / self._divisors[:, None]
        else:
            self.loadings = beside(a, a * self._d[:, None])
            divisors = self._divisors[[0, 1, 0, 0], None]
            self.combination = np.array([[1, 0], [1, 0], [-1, 1], [0, 1]]) / divisors

    @property
    def has_compliers(self) -> bool:
        """Whether assignment raised treatment in this sample."""
        return self.first_stage > NO_FIRST_STAGE

    @property
    def headline(self) -> str:
        return "CACE" if self.has_compliers else "ITT"

    def _sums_of(self, *variables: Variable) -> Variable:
        return Variable.join(*map(self.instrument.sums, variables)).settled(self.data.rows_on_tape)

    @cached_property
    def _design_sums(self) -> Variable:
        """The sums of D and of Z, by which the CACE and the intention-to-treat effect divide."""
        sums = self._sums_of(self.taken, Variable(self._z))
        return Variable.moving_as(self._divisors, lambda: sums)

    def estimates(self, y: Variable) -> Variable:
        def ratios() -> Variable:
            sums = self._sums_of(y) if self._complete else self._sums_of(y, y * self._d)
            effects = (sums[0] / self._design_sums[j] for j in (0, 1))
            return Variable.join(*effects, *([] if self._complete else [self._means(sums)]))

        return Variable.moving_as(self.values(y.values), ratios)

    def complier_means(self, y: Variable, treated: Variable) -> Variable:
        """Return the compliers' means of y without and with treatment, given y times treatment."""
        return self._means(self._sums_of(y, treated))

    def _means(self, sums: Variable) -> Variable:
        return (np.array([[-1, 1], [0, 1]]) @ sums) / self._design_sums[0]

    def estimate(self, target: str, y: Variable) -> Variable:
        if target in _MEANS:
            return super().estimate(target, y)
        return self._effect(target, y).settled(self.data.rows_on_tape)

    def influence_each(self, target: str, outcomes: Array) -> Array:
        if target in _MEANS:
            return super().influence_each(target, outcomes)
        return self._effect(target, Variable(outcomes.T)).influence

    def _effect(self, target: str, y: Variable) -> Variable:
        return self.instrument.sums(y) / self._design_sums[self.names.index(target)]

    def auxiliary(self) -> list[NamedEstimates]:
        assigned = Mean(self.data)(Variable(self._z)).variable
        estimates = [self.shares(), NamedEstimates(["assigned"], assigned)]
        if complete := self._complete:
            treated = complete.treated(Variable(self.data.y)) + self.taken * self.data.centre
            means = self.complier_means(complete.outcome, treated)
            estimates.insert(0, NamedEstimates(_MEANS, means.settled(self.data.rows_on_tape)))
        return estimates

    def shares(self) -> NamedEstimates:
        """Return the shares of compliers, which is the first stage, and of the other classes."""
        # They are the intention-to-treat effects on D, on D Z - D and on Z - D Z.
        to_shares = np.array([[1, 0, 0], [-1, 0, 1], [0, 1, -1]])
        totals = self.instrument.total(np.array([self._d, self._z, self._d * self._z]))[:, 0]

        def ratios() -> Variable:
            design = Variable.moving_as(totals[:2], lambda: self._design_sums)
            sums = Variable.join(design, self._sums_of(self.taken * self._z))
            return (to_shares @ sums) / sums[1]

        shares = Variable.moving_as(to_shares @ totals / self._divisors[1], ratios)
        names = "first_stage", "always", "never"
        return NamedEstimates(names, shares.settled(self.data.rows_on_tape))

    def moves(self, shift: Array) -> dict[str, float]:
        outcomes = np.array([(self._d - 1) * shift, self._d * shift])
        means = self.instrument.total(outcomes)[:, 0] / self._divisors[0]
        return dict(zip(_MEANS, means, strict=True)) | super().moves(shift)

    def instrumented(self, target: str) -> Instrumented | None:
        if not (self._complete and target == "CACE"):
            return None
        return _Ratio(self.data, self.instrument, self._complete)


class EffectModifiers(Instrumented):
    """
    The coefficients of CACE(x), the effect among compliers with terms x.

    They solve ``sum(w A (y - D x'beta)) = 0``, where A holds the instrument times each term.
    They are undefined if for some combination of the terms assignment does not move treatment.
    """

    def __init__(self, data: ScaledSample, complete: Complete | None = None) -> None:
        names = [f"CACE.{name}" for name in data.terms["outcome"]]
        instrument, x = data.shared(Instrument), data.designs["outcome"]
        if "baseline" in data.designs:
            instrument = Instrument(data, whitened(beside(x, data.baseline[:, 1:]), data.weights))
        self._setup(data, names, instrument.along(x), data.to_raw["outcome"], complete)

    def _setup(
        self,
        data: ScaledSample,
        names: Sequence[str],
        instrument: Instrument,
        to_named: Array,
        complete: Complete | None,
    ) -> None:
        self.data, self.names, self.instrument = data, tuple(names), instrument
        self.loadings, self.leverage = instrument.values, instrument.leverage
        self._to_named = to_named
        (self.taken,) = treatments_of(data, complete)
        self.solve([self.taken])

    def regressors(self, treatments: Sequence[Variable]) -> Iterable[Variable]:
        return (treatments[0] * term for term in self.instrument.x.T)

    def _regressor_sums(self) -> Array:
        return cross(self.loadings, self.data.weights * self.taken.values, self.instrument.x)

    def _explained(self, slopes: Array) -> list[Variable]:
        return [self.taken * (self.instrument.x @ slopes)]

    def solved(self, sums: Array) -> tuple[Array, Array]:
        is_singular = np.linalg.svd(sums, compute_uv=False)[-1] <= 1e-9 * len(self.loadings)
        inverse = np.full(sums.shape, np.nan) if is_singular else np.linalg.inv(sums)
        return inverse, self._to_named @ inverse

    def sums(self, y: Variable) -> Variable:
        return self.instrument.sums(y)


class _Ratio(EffectModifiers):
    """The CACE alone."""

    def __init__(
        self, data: ScaledSample, instrument: Instrument, complete: Complete | None
    ) -> None:
        self._setup(data, ["CACE"], instrument, np.eye(1), complete)


class SubgroupCACEs(EffectModifiers):
    """The CACE in each level of the rows' label "subgroup"."""

    def __init__(
        self, names: Sequence[str], data: ScaledSample, complete: Complete | None = None
    ) -> None:
        to_levels = np.eye(len(names))
        to_levels[:, 0] = 1
        x = to_levels[data.labels["subgroup"]]
        adjusters = whitened(np.hstack([x, data.baseline[:, 1:]]), data.weights)
        self._setup(data, names, Instrument(data, adjusters).along(x), to_levels, complete)
