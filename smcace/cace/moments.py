"""The effects from completed outcomes. Each is a sum of one part for each arm."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from smcace.cace.arms import Arm, Kernel
from smcace.cace.instrument import Instrument
from smcace.cace.trial import Trial
from smcace.core.linalg import Array, Index, cross, take_rows, times

# The effects of `MomentEffects.averages`, in order.
AVERAGES = ("CACE", "CACE.Intercept", "ITT", "complier0", "complier1")


class Contribution(NamedTuple):
    """One arm's part of some effects, and all the rows' influence on it."""

    values: Array
    influence: Array


class Contrasts:
    """
    The effects that an outcome t gives through the instrument.

    In order: the CACE, the coefficients of CACE(x), the intention-to-treat effect and the two
    complier means. ``to_raw`` maps coefficients on x to the user's terms.
    """

    def __init__(self, trial: Trial, x: Array, to_raw: Array, adjusters: Array) -> None:
        self._trial, self._to_raw = trial, to_raw
        self.instrument = instrument = Instrument(trial, x, adjusters)
        self._takers, self._assigned = instrument.total(trial.d)[0], instrument.total(trial.z)[0]
        # Dividing by either sum is undefined where it is zero, up to rounding.
        if abs(self._assigned) < 1e-9 * trial.weights.sum():
            self._assigned = np.nan
        self.first_stage = float(self._takers / self._assigned)
        if not abs(self.first_stage) > 1e-9:
            self._takers = np.nan
        system = cross(instrument.values, trial.weights * trial.d, x)
        sizes = np.linalg.svd(system, compute_uv=False)
        self.has_slopes = bool(sizes[-1] > 1e-9 * trial.weights.sum())
        self._inverse = np.linalg.inv(system) if self.has_slopes else np.full(system.shape, np.nan)

    def _arrange(self, arm: int | None, cace: Array, slopes: Array, itt: Array) -> Array:
        """Stack the effects, one a row; an arm's part of the CACE is its complier mean."""
        size, spread = len(slopes), self._trial.spread
        effects = np.empty((size + 4, *slopes.shape[1:]))
        np.dot(spread * self._to_raw @ self._inverse, slopes, out=effects[1 : size + 1])
        effects[0], effects[-3] = spread * cace, spread * itt
        effects[-2], effects[-1] = -effects[0] * (arm == 0), effects[0] * (arm == 1)
        return effects

    def values(self, totals: Array, arm: int | None) -> Array:
        """Return the effects from ``sum(w A t)``."""
        return self._arrange(arm, totals[0] / self._takers, totals, totals[0] / self._assigned)

    def linearised(
        self, t: Array, arm: int | None = None, through: tuple[Index, Array] | None = None
    ) -> Contribution:
        """``through`` holds some rows, and their influence on ``sum(w A t)`` by way of t."""
        instrument, totals = self.instrument, self.instrument.total(t)
        lead = instrument.influence(t, slice(1))[:, 0]
        errors = t - self._trial.d * times(instrument.x, self._inverse @ totals)
        influence = instrument.influence(errors).T
        if through:
            rows, added = through
            for own, column in zip([lead, *influence], [added[:, 0], *added.T], strict=True):
                own[rows] += column
        takers, assigned = (own[:, 0] for own in self._denominators)
        cace = (lead - takers * (totals[0] / self._takers)) / self._takers
        itt = (lead - assigned * (totals[0] / self._assigned)) / self._assigned
        return Contribution(self.values(totals, arm), self._arrange(arm, cace, influence, itt).T)

    @cached_property
    def _denominators(self) -> list[Array]:
        return [self.instrument.influence(t, slice(1)) for t in (self._trial.d, self._trial.z)]

    @cached_property
    def _class_rows(self) -> Array:
        """Outcomes whose intention-to-treat effects are the three shares."""
        z, d = self._trial.z, self._trial.d
        return np.array([d, d * (z - 1), z * (1 - d)])

    def shares(self) -> Array:
        """Return the shares of compliers (the first stage), always-takers and never-takers."""
        return self.instrument.total(self._class_rows)[:, 0] / self._assigned

    def shares_influence(self) -> Array:
        own = np.hstack([self.instrument.influence(t, slice(1)) for t in self._class_rows])
        return (own - self._denominators[1] * self.shares()) / self._assigned


class MomentEffects:
    """The robust estimator's effects at any pair of raw alphas."""

    def __init__(self, trial: Trial, arms: Sequence[Arm], contrasts: Contrasts) -> None:
        self.trial, self.arms, self.contrasts = trial, arms, contrasts

    @classmethod
    def of(cls, trial: Trial, kernels: Sequence[Kernel | None] = (None, None)) -> "MomentEffects":
        x, to_raw = trial.designs["outcome"], trial.transforms["outcome"]
        arms = [Arm(trial, arm, kernel=kernels[arm]) for arm in (0, 1)]
        return cls(trial, arms, Contrasts(trial, x, to_raw, trial.adjusters))

    def tilted(self, tilt: Array) -> "MomentEffects":
        """Return the estimator under which response depends on ``tilt`` and not on y."""
        arms = [Arm(self.trial, k, tilt, arm.kernel) for k, arm in enumerate(self.arms)]
        return MomentEffects(self.trial, arms, self.contrasts)

    def reweighted(self, factors: Array) -> "MomentEffects":
        """Return the estimator on a bootstrap replicate."""
        kernels = [
            arm.kernel.subset(factors[arm.rows]) if arm.kernel else None for arm in self.arms
        ]
        return self.of(self.trial.reweighted(factors), kernels)

    def averages(self) -> "MomentEffects":
        """Return the same estimator with a constant in place of CACE(x), which is cheaper."""
        ones = np.ones((len(self.trial.y), 1))
        contrasts = Contrasts(self.trial, ones, np.ones((1, 1)), self.trial.adjusters)
        return MomentEffects(self.trial, self.arms, contrasts)

    def part(self, arm: int, alpha: float) -> Array:
        """Return an arm's part of the effects of `Contrasts`."""
        own = self.arms[arm]
        completed = own.weights * own.completed(alpha * self.trial.spread)
        return self.contrasts.values(
            completed @ take_rows(self.contrasts.instrument.values, own.rows), arm
        )

    def contribution(
        self, arm: int, alpha: float, alpha_influence: Array | None = None
    ) -> Contribution:
        """Return an arm's part with its influence, that of an estimated raw alpha included."""
        own, instrument, spread = self.arms[arm], self.contrasts.instrument, self.trial.spread
        done = own.linearised(alpha * spread, take_rows(instrument.values, own.rows))
        t = np.zeros(len(self.trial.y))
        t[own.rows] = done.outcome
        part = self.contrasts.linearised(t, arm, (own.rows, done.influence))
        if alpha_influence is not None:
            slopes = self.contrasts.values(spread * done.slope, arm)
            for column, slope in zip(part.influence.T, slopes, strict=True):
                column += slope * alpha_influence
        return part

    def assemble(self, parts: Array, alphas: Sequence[float]) -> Array:
        """Return all the plan's effects from the sum of the arms' parts."""
        centred = np.r_[np.zeros(len(parts) - 2), self.trial.centre, self.trial.centre]
        return np.concatenate([parts + centred, self.contrasts.shares(), alphas])

    def values(self, alphas: Sequence[float]) -> Array:
        return self.assemble(self.part(0, alphas[0]) + self.part(1, alphas[1]), alphas)
