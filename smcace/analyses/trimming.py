"""Trimming bounds on the effect among always-survivors, with their influence functions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtr

from smcace.core.linalg import Array, Index, Mask
from smcace.core.sampling import Sampling
from smcace.errors import IdentificationError
from smcace.inference.estimates import Inference, critical_value


@dataclass(frozen=True)
class BoundsSpecification:
    """``grouping`` is the name of ``by``, and ``counts`` are from `survival_counts`."""

    monotone: bool
    grouping: str
    counts: Array


class Bounds(NamedTuple):
    """The bounds, their influence, the always-survivors' share, and survival by group and arm."""

    values: Array
    influence: Array
    always: float
    survival: Array

    def inference(self, sampling: Sampling) -> Inference:
        cov = sampling.covariance(self.influence)
        return Inference(("lower", "upper"), self.values, cov, sampling.df)


@dataclass(frozen=True)
class Trimming:
    """The rows; ``stand_ins`` is how many survivors each respondent's outcome stands for."""

    y: Array
    treated: Mask
    alive: Mask
    group: Index
    monotone: bool
    stand_ins: Array

    def __call__(self, weights: Array) -> Bounds:
        """Average the groups' bounds over their always-survivors."""
        order = np.argsort(self.group, kind="stable")
        members = np.split(order, np.cumsum(np.bincount(self.group))[:-1])
        share = weights / weights.sum()
        influence, mass_influence = np.zeros((len(share), 2)), np.zeros(len(share))
        masses, values, survival = [], [], []
        for rows in members:
            size = share[rows].sum()
            bounds, always_influence = self._within(rows, share[rows])
            influence[rows] = size * bounds.always * bounds.influence
            mass_influence[rows] = share[rows] * bounds.always + size * always_influence
            masses.append(size * bounds.always)
            values.append(bounds.values)
            survival.append(bounds.survival)
        if (total := sum(masses)) < 1e-12:
            raise IdentificationError(
                "The two arms' survival rates add up to at most 1, so without monotonicity nobody "
                "need be an always-survivor, and the data do not bound their effect."
            )
        overall = np.array(masses) @ values / total
        influence += mass_influence[:, None] * (np.array(values)[self.group] - overall)
        return Bounds(overall, influence / total, total, np.array(survival))

    def _within(self, rows: Index, weights: Array) -> tuple[Bounds, Array]:
        """One group's bounds, and the influence on its share of always-survivors."""
        y, alive = self.y[rows], self.alive[rows]
        arm = np.array([~self.treated[rows], self.treated[rows]]) * weights
        if not arm.any(axis=1).all():
            raise IdentificationError("A group has rows in only one arm.")
        arm /= arm.sum(axis=1, keepdims=True)
        rates = arm @ alive
        rate_influence = arm * (alive - rates[:, None])
        if self.monotone:
            always, always_influence = rates.min(), rate_influence[rates.argmin()]
        else:
            # The bounds are widest where always-survivors are fewest.
            always, always_influence = rates.sum() - 1, rate_influence.sum(axis=0)
        values, influence = np.zeros(2), np.zeros((len(rows), 2))
        if always < 1e-12:
            return Bounds(values, influence, 0.0, rates), np.zeros(len(rows))
        for d, sign in enumerate((-1, 1)):
            kept = always / rates[d]
            kept_influence = (always_influence - kept * rate_influence[d]) / rates[d]
            mass = arm[d] * self.stand_ins[rows] * ~np.isnan(y)
            if not mass.any():
                raise IdentificationError("A group has no outcome in one arm.")
            # The lower bound takes the treated's low end less the controls' high end.
            for j, end in enumerate((1, -1)):
                mean, own, slope = _low_mean(end * sign * np.nan_to_num(y), mass / mass.sum(), kept)
                values[j] += end * mean
                influence[:, j] += end * (own + slope * kept_influence)
        return Bounds(values, influence, always, rates), always_influence


def _low_mean(y: Array, mass: Array, kept: float) -> tuple[float, Array, float]:
    """The mean of the lowest share ``kept``, with ties split; its influence and slope in kept."""
    rows = np.flatnonzero(mass)
    rows = rows[np.argsort(y[rows])]
    cut = y[rows[np.searchsorted(np.cumsum(mass[rows])[:-1], kept - 1e-12)]]
    below = np.minimum(y - cut, 0) / kept
    shortfall = mass @ below
    return cut + shortfall, mass * (below - shortfall), -shortfall / kept


def imbens_manski(bounds: Inference, alpha: float) -> tuple[float, float]:
    """Return the interval that covers the effect, wherever between the bounds it lies."""
    (lower, upper), bse = bounds.values, bounds.bse
    two_sided = critical_value(alpha, bounds.fewest_df)
    if not bse.max() > 0:
        return np.nan, np.nan
    gap = max(upper - lower, 0) / bse.max()

    def excess(c: float) -> float:
        return stdtr(bounds.fewest_df, c + gap) - stdtr(bounds.fewest_df, -c) - (1 - alpha)

    c = brentq(excess, -10, two_sided + 0.1)
    return float(lower - c * bse[0]), float(upper + c * bse[1])
