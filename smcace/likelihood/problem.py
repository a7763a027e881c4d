"""Maximising a selection likelihood: bounds on alpha, several starts, rival modes, refits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from smcace.core.linalg import Array, Index, Mask
from smcace.core.newton import REFIT_TOLERANCE, Failure, Optimum, maximize
from smcace.errors import IdentificationError
from smcace.likelihood.layout import Layout
from smcace.likelihood.mixture import ABSENT, Group, Likelihood
from smcace.likelihood.starts import GroupStart

# The raw lower and upper limits of each group's alpha; equal limits fix it.
Ranges = Sequence[tuple[float, float]]

# Information below this, in scaled units, is a standard error above 30: no information at all.
_FLAT = 1e-3
# A search on many rows begins on so many. Information above this is an error under 0.1.
_SCOUTED_ROWS, _FIRM = 40_000, 100.0
# A rival this close in log-likelihood may win in a bootstrap replicate.
RIVAL_GAP = 5.0
# A start's alphas per SD: for one of unknown sign, and the size for one whose sign is stated.
_STARTS, _FAR_STARTS = ((0, 0), (1, 0.75), (-1, 2)), ((2, 2), (-2, 2))


class Curvature(NamedTuple):
    """
    The likelihood about a maximum.

    ``bread`` maps a row's score to that row's influence on theta. ``flat`` has a
    column for each direction in which the data say nothing. ``held`` marks what did not vary.
    """

    bread: Array
    flat: Array
    held: Mask

    def undetermined(self, jacobian: Array) -> Mask:
        """Tell which functions of theta, one a row of derivatives, move along a flat direction."""
        along = np.linalg.norm(jacobian @ self.flat, axis=1)
        return along > 1e-3 * np.linalg.norm(jacobian, axis=1) + 1e-300


def is_firm(mode: Optimum, free: Mask) -> bool:
    """Tell whether the data determine every free parameter well at a mode."""
    return bool(np.linalg.eigvalsh(mode.information[free][:, free])[0] > _FIRM)


@dataclass(frozen=True)
class Problem:
    """A likelihood, its parameters, and starting values for what the groups share."""

    layout: Layout
    likelihood: Likelihood
    groups: tuple[Group, ...]
    weights: Array
    shared_start: Array
    controls: Index

    @cached_property
    def alphas(self) -> list[int]:
        """The slot of each group's alpha."""
        return [group.strata[0].alpha for group in self.groups]

    def jacobian_term(self, weights: Array) -> float:
        """Return what scaling the outcome has added to the log-likelihood."""
        seen = sum(weights[group.rows] @ group.seen for group in self.groups)
        return float(seen * np.log(self.layout.spread))

    def bounds(self, ranges: Ranges) -> tuple[Array, Array]:
        """Return limits for theta; parameters of no group are held at their start."""
        lower, upper = self.shared_start.copy(), self.shared_start.copy()
        lower[self._used], upper[self._used] = -np.inf, np.inf
        for slot, (low, high) in zip(self.alphas, ranges, strict=True):
            if slot != ABSENT:
                lower[slot], upper[slot] = low * self.layout.spread, high * self.layout.spread
        return lower, upper

    def search(
        self, ranges: Ranges, maxiter: int, start: Array | None = None, wide: bool = False
    ) -> list[Optimum]:
        """
        Return every distinct mode, highest first, and then the searches that failed.

        If the first entry has a failure, there is no estimate. A ``wide`` search has more starts.
        """
        lower, upper = self.bounds(ranges)
        optima: list[Optimum] = []

        def climb(theta: Array) -> None:
            modes = [optimum for optimum in optima if not optimum.failure]
            optimum = self.climb(theta, lower, upper, maxiter, known=modes)
            if optimum.failure != Failure.NEARBY and not any(self._same(optimum, m) for m in modes):
                optima.append(optimum)

        if scouted := self._scouted(lower, upper, maxiter, wide):
            optima.append(scouted)
        starts = [] if scouted else self._starts(lower, upper, True, wide)
        for theta in starts if start is None else [start, *starts]:
            climb(theta)
        if all(optimum.failure for optimum in optima):
            for theta in self._starts(lower, upper, False, wide):
                climb(theta)
        for theta in self._crossings([optimum for optimum in optima if not optimum.failure]):
            climb(theta)
        # A search that was still rising above every mode leaves the maximum unknown.
        spurious = (Failure.DIVERGED, Failure.COLLAPSED)
        optima.sort(
            key=lambda o: (o.failure in spurious, 1e-4 - o.value if o.failure else -o.value)
        )
        return optima[:1] + sorted(optima[1:], key=lambda optimum: bool(optimum.failure))

    def climb(
        self,
        start: Array,
        lower: Array,
        upper: Array,
        maxiter: int,
        *,
        likelihood: Likelihood | None = None,
        information: Array | None = None,
        known: Sequence[Optimum] = (),
        tolerance: float | None = None,
    ) -> Optimum:
        """Run one search, stopping where it diverges, collapses or nears a known mode."""
        strata = [k for group in self.groups for k in group.strata if k.scale != ABSENT]
        scales = np.array([k.scale for k in strata], np.intp)
        # Only an alpha without a limit of its own can diverge.
        watched = [k for k in strata if k.alpha != ABSENT and np.isinf(upper - lower)[k.alpha]]
        alphas, sigmas = [k.alpha for k in watched], [k.scale for k in watched]

        def abandon(theta: Array) -> Failure:
            if len(scales) and theta[scales].min() < -7:
                return Failure.COLLAPSED
            if watched and (np.abs(theta[alphas]) * np.exp(theta[sigmas])).max() > 8:
                return Failure.DIVERGED
            gaps = ((theta - mode.theta, mode.information) for mode in known)
            near = any(
                abs(gap @ info @ gap) < 0.5 and np.abs(gap).max() < 0.05 for gap, info in gaps
            )
            return Failure.NEARBY if near else Failure.NONE

        return maximize(
            likelihood or self.likelihood,
            start,
            lower,
            upper,
            maxiter=maxiter,
            information=information,
            abandon=abandon,
            tolerance=tolerance,
        )

    def restarts(self, optima: Sequence[Optimum], ranges: Ranges, maxiter: int) -> list[Optimum]:
        """Return the points from which a replicate must climb, lest its spread be understated."""
        points = [optimum for optimum in optima if not optimum.failure]
        lower, upper = self.bounds(ranges)
        for slot, start in zip(self.alphas, self._group_starts, strict=True):
            # At alpha = 0 the score for alpha nearly vanishes, so a replicate would stay there.
            if slot != ABSENT and lower[slot] < upper[slot] and optima[0].theta[slot] == 0:
                low, high = lower.copy(), upper.copy()
                inward = (1 if upper[slot] > 0 else -1) / start.sd
                low[slot] = high[slot] = np.clip(inward, lower[slot], upper[slot])
                points.append(self.climb(optima[0].theta, low, high, maxiter))
        return [p for p in points if not p.failure and p.value > optima[0].value - RIVAL_GAP]

    def refit(
        self, restarts: Sequence[Optimum], ranges: Ranges, weights: Array, maxiter: int
    ) -> Array:
        """Return the highest converged theta under other weights."""
        likelihood = self.likelihood.reweighted(weights)
        lower, upper = self.bounds(ranges)
        modes: list[Optimum] = []
        for point in restarts:
            optimum = self.climb(
                point.theta,
                lower,
                upper,
                maxiter,
                likelihood=likelihood,
                information=point.information,
                known=modes,
            )
            if not optimum.failure:
                modes.append(optimum)
        if not modes:
            raise IdentificationError("The replicate did not converge.")
        return max(modes, key=lambda optimum: optimum.value).theta

    def curvature(self, optimum: Optimum, ranges: Ranges) -> Curvature:
        """Invert the information in the free parameters; the held ones pass straight through."""
        lower, upper = self.bounds(ranges)
        free = lower < upper
        values, vectors = np.linalg.eigh(optimum.information[free][:, free])
        if values[0] < _FLAT:
            # A maximum on a bound need not curve downward across it.
            free &= (lower < optimum.theta) & (optimum.theta < upper)
            values, vectors = np.linalg.eigh(optimum.information[free][:, free])
        firm = values > _FLAT
        inverse = (vectors[:, firm] / values[firm]) @ vectors[:, firm].T
        bread, flat = np.eye(len(free)), np.zeros((len(free), np.count_nonzero(~firm)))
        bread[np.ix_(free, free)] = inverse
        bread[np.ix_(free, ~free)] = -inverse @ optimum.information[free][:, ~free]
        flat[free] = vectors[:, ~firm]
        return Curvature(bread, flat, ~free)

    def raw_alphas(self, theta: Array) -> list[float]:
        """Return each group's alpha in the outcome's units, or 0 where it has none."""
        return [float(np.append(theta, 0)[slot] / self.layout.spread) for slot in self.alphas]

    @property
    def alpha_jacobian(self) -> Array:
        """The derivative of `raw_alphas` in theta."""
        size = self.likelihood.size
        # An absent alpha's slot is the last row, which is zero.
        return np.eye(size + 1, size)[self.alphas] / self.layout.spread

    def only(self, groups: Sequence[Group]) -> "Problem":
        """Return the problem for other groups with the same parameters."""
        old = self.likelihood
        likelihood = Likelihood.build(old.family, old.link, groups, self.weights, old.size)
        return replace(self, likelihood=likelihood, groups=tuple(groups))

    @cached_property
    def _used(self) -> Index:
        slots = np.unique(np.concatenate([block.slots.ravel() for block in self.likelihood.blocks]))
        return slots[slots < self.likelihood.size]

    @cached_property
    def _group_starts(self) -> list[GroupStart]:
        family, common = self.likelihood.family, self.shared_start[self.controls]
        return [GroupStart(family, g, self.weights[g.rows], common) for g in self.groups]

    def _starts(self, lower: Array, upper: Array, separate: bool, wide: bool) -> list[Array]:
        """Starts with the free alphas at zero, and at each sign or, given a sign, two sizes."""
        starts: dict[tuple[float, ...], Array] = {}
        for both_signs, one_sign in _STARTS + _FAR_STARTS if wide else _STARTS:
            theta, alphas = self.shared_start.copy(), []
            for slot, start in zip(self.alphas, self._group_starts, strict=True):
                alpha = 0.0
                if slot != ABSENT:
                    sign = int(lower[slot] >= 0) - int(upper[slot] <= 0)
                    per_sd = sign * one_sign if sign else both_signs
                    alpha = float(np.clip(per_sd / start.sd, lower[slot], upper[slot]))
                start.fill(theta, alpha, separate)
                alphas.append(alpha)
            starts[tuple(alphas)] = theta
        return list(starts.values())

    @cached_property
    def _scout(self) -> "Problem":
        """The problem on some of the rows, which moves only where a search on them all starts."""
        count = len(self.weights)
        drawn = np.random.default_rng(0).random(count) < _SCOUTED_ROWS / count
        return self.only([group.subset(drawn[group.rows]) for group in self.groups])

    def _scouted(self, lower: Array, upper: Array, maxiter: int, wide: bool) -> Optimum | None:
        """Return a large sample's maximum, if on part of it every start reaches one firm mode."""
        if len(self.weights) < 4 * _SCOUTED_ROWS:
            return None
        part, free = self._scout, lower < upper
        if not all(group.seen.any() for group in part.groups):
            return None
        start, *starts = part._starts(lower, upper, True, wide)
        mode = part.climb(start, lower, upper, maxiter)
        if mode.failure or not is_firm(mode, free):
            return None
        others = (part.climb(theta, lower, upper, maxiter, known=[mode]) for theta in starts)
        if not all(end.failure == Failure.NEARBY or self._same(end, mode) for end in others):
            return None
        # The part's information guides the climb, so all the rows need only one Hessian.
        guess = mode.information * len(self.weights) / _SCOUTED_ROWS
        near = self.climb(mode.theta, lower, upper, maxiter, information=guess)
        optimum = self.climb(near.theta, lower, upper, maxiter, tolerance=REFIT_TOLERANCE)
        if optimum.failure:
            return None
        return replace(optimum, iterations=near.iterations + optimum.iterations)

    def _crossings(self, modes: Sequence[Optimum]) -> list[Array]:
        """The groups nearly separate, so one's mode with the other's rival is a mode too."""
        if len(self.groups) < 2:
            return []
        slots = [[*k.mean, k.scale, k.alpha, *k.baseline] for k in self.groups[1].strata]
        second = np.isin(np.arange(self.likelihood.size), slots)
        return [
            np.where(second, b.theta, a.theta)
            for a in modes
            for b in modes
            if min(np.abs(a.theta - b.theta)[part].max() for part in (second, ~second)) > 0.1
        ]

    @staticmethod
    def _same(one: Optimum, other: Optimum) -> bool:
        # Points on one ridge, or on the way to one boundary, differ in theta but not in height.
        return not one.failure and abs(one.value - other.value) < 1e-6
