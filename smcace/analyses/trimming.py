"""Trimming bounds on the effect among always-survivors, with their influence functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtr

from smcace.core.distribution import Distribution
from smcace.core.leverage import Leverage
from smcace.core.linalg import Array, Index, Mask
from smcace.core.projection import LinearProjection
from smcace.core.sampling import Sampling
from smcace.core.tape import Variable, total
from smcace.errors import IdentificationError
from smcace.inference.estimates import Inference, critical_value
from smcace.inference.named import NamedEstimates

# A fit holds its own bounds, and under monotonicity those without it, which may be NaN.
LIMITS, ZHANG_RUBIN = ("lower", "upper"), ("Zhang-Rubin lower", "Zhang-Rubin upper")


@dataclass(frozen=True)
class BoundsSpecification:
    """``grouping`` is the name of ``by``, and ``counts`` are from `survival_counts`."""

    monotone: bool
    grouping: str
    counts: Array


class Bounds(NamedTuple):
    """The two bounds, and the always-survivors' share."""

    limits: Variable
    always: float


@dataclass(frozen=True)
class Trimming:
    """
    The rows, in the ``part``s whose bounds are averaged. Without monotonicity there is one part.

    ``stand_ins`` is how many survivors each respondent's outcome stands for, and ``balance`` how
    many of its group each row stands for in its arm. Both are taken as known. The parts in
    ``apart`` are trimmed in their own direction, and the others in that of the whole sample.
    """

    y: Array
    treated: Mask
    alive: Mask
    part: Index
    monotone: bool
    stand_ins: Array
    balance: Array | float = 1.0
    apart: tuple[int, ...] = ()

    def __call__(self, weights: Variable) -> Bounds:
        """Average the parts' bounds over their always-survivors."""
        survival, masses, bounds = self.survival(weights), [], []
        sizes = np.bincount(self.part, weights.values)
        overall = sizes @ np.array([[*map(float, rates)] for rates in survival])
        for k, rates in enumerate(survival):
            rows, values = np.flatnonzero(self.part == k), [*map(float, rates)]
            # Without monotonicity, the bounds are widest where always-survivors are fewest.
            always = rates[0] + rates[1] - 1
            if self.monotone:
                always = rates[np.argmin(values if k in self.apart else overall)]
            if min(float(always), *values) < 1e-12:
                continue
            # Where chance reverses the direction, there is nothing to trim.
            kept = [(always / rate).clip(0, 1) for rate in rates]
            masses.append(weights[rows].sum() * always)
            bounds.append(self._within(rows, weights, kept) * masses[-1])
        if not masses:
            raise IdentificationError(
                "The two arms' survival rates add up to at most 1, so without monotonicity nobody "
                "need be an always-survivor, and the data do not bound their effect."
            )
        return Bounds(total(bounds) / total(masses), float(total(masses)) / sizes.sum())

    def inference(self, bounds: NamedEstimates, weights: Array, sampling: Sampling) -> Inference:
        """Return bounds with their errors, under the leverage of a comparison of the arms."""
        arms = np.column_stack([~self.treated, self.treated]).astype(float)
        leverage = Leverage(sampling, LinearProjection(arms, weights))
        seen = weights * ~np.isnan(self.y)
        influence = [
            weights * leverage.corrected(column / weights) for column in bounds.influence.T
        ]
        df = leverage.degrees_of_freedom((seen * (arms @ ([-1, 1] / (seen @ arms))))[:, None])
        cov = sampling.covariance(np.column_stack(influence))
        return Inference.of(bounds.names, bounds.values, cov, df[0])

    def survival(self, weights: Variable) -> list[list[Variable]]:
        """Return the rates of survival, by part and arm."""
        mass, rates = weights * self.balance, []
        for k in range(self.part.max() + 1):
            arms = [np.flatnonzero((self.part == k) & (self.treated == d)) for d in (0, 1)]
            if not all(mass.values[rows].any() for rows in arms):
                raise IdentificationError("A group has rows in only one arm.")
            rates.append([Variable(1.0 * self.alive[rows]).mean(mass[rows]) for rows in arms])
        return rates

    def _within(self, rows: Index, weights: Variable, kept: Sequence[Variable]) -> Variable:
        """Return one part's bounds, if each arm keeps a share of its survivors."""
        stands_for, low, high = self.balance * self.stand_ins, [], []
        for d in 0, 1:
            seen = rows[(self.treated[rows] == d) & ~np.isnan(self.y[rows])]
            y, mass = self.y[seen], weights[seen] * stands_for[seen]
            if not mass.values.any():
                raise IdentificationError("A group has no outcome in one arm.")
            low.append(_low_mean(y, mass, kept[d]))
            high.append(-_low_mean(-y, mass, kept[d]))
        return Variable.join(low[1] - high[0], high[1] - low[0])


def _low_mean(y: Array, mass: Variable, kept: Variable) -> Variable:
    """Return the mean of the lowest share ``kept``, with ties split."""
    cut = Distribution.of(y, mass.values).quantile(float(kept))
    return cut + Variable(np.minimum(y - cut, 0)).mean(mass) / kept


def imbens_manski(bounds: Inference, alpha: float) -> tuple[float, float]:
    """Return the interval that covers the effect, wherever between the two bounds it lies."""
    lower, upper = bounds.values
    bse = bounds.bse
    two_sided = critical_value(alpha, bounds.fewest_df)
    if not bse.max() > 0:
        return np.nan, np.nan
    gap = max(upper - lower, 0) / bse.max()

    def excess(c: float) -> float:
        return stdtr(bounds.fewest_df, c + gap) - stdtr(bounds.fewest_df, -c) - (1 - alpha)

    c = brentq(excess, -10, two_sided + 0.1)
    return float(lower - c * bse[0]), float(upper + c * bse[1])
