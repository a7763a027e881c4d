"""Alpha from a shadow variable: the moment criterion, its search range and its strength."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize, special

from smcace.core.linalg import Array, Index, beside, polynomial_at, pseudo_inverse
from smcace.core.odds import NoOverlapError, Odds, Response
from smcace.core.projection import Regression
from smcace.core.sampling import Sampling
from smcace.core.tape import Variable

# The search moves in log odds per residual SD.
STEP, REACH = 0.25, 3.0
# A calibration starts from so many points of the grid.
_NEIGHBOURS = 5


def has_collapsed(ess: float, ess_at_zero: float) -> bool:
    """Tell whether a few huge odds carry all the weight."""
    return ess < max(10.0, 0.05 * ess_at_zero)


def search_grid(response: Response, sd: float, sign: int = 0) -> dict[float, Odds]:
    """Step outward from alpha = 0 until the odds collapse, since beyond lie false minima."""
    grid = {0.0: response.odds(0.0)}
    at_zero, steps = grid[0.0].ess, np.arange(STEP, REACH + STEP / 2, STEP) / sd
    sides = [(direction * steps).tolist() for direction in ((sign,) if sign else (-1, 1))]
    solved = response.batch([alpha for side in sides for alpha in side])
    for side in sides:
        for alpha in side:
            try:
                odds = solved.get(alpha) or response.odds(alpha, _nearest(grid, alpha))
            except NoOverlapError:
                break
            if has_collapsed(odds.ess, at_zero):
                break
            grid[alpha] = odds
    return dict(sorted(grid.items()))


def _nearest(grid: dict[float, Odds], alpha: float) -> list[Odds]:
    by_distance = sorted(grid, key=lambda point: abs(point - alpha))
    return [grid[point] for point in by_distance[:_NEIGHBOURS]]


def odds_at(response: Response, alphas: Sequence[float]) -> dict[float, Odds]:
    """Return the odds at every one of some alphas."""
    solved = response.batch(alphas)
    return {alpha: solved.get(alpha) or response.odds(alpha) for alpha in alphas}


def _centred(terms: Array, weights: Array) -> Array:
    return terms - weights[:, None] * (terms.sum(axis=0) / weights.sum())


def strength(y: Array, h: Array, others: Regression, mass: Array, sampling: Sampling) -> float:
    """Return the robust F of the shadow terms h for y given the others; ``mass`` is ``w R``."""
    rest = others.residuals(Variable(beside(y, h).T), Variable(mass)).values.T
    terms = (mass * rest[:, 0])[:, None] * rest[:, 1:]
    total = terms.sum(axis=0)
    if np.abs(total).max() < 1e-10 * mass.sum():
        return 0.0
    variance = sampling.covariance(_centred(terms, mass))
    return float(total @ pseudo_inverse(variance) @ total) / h.shape[1]


@dataclass(frozen=True)
class Minimum:
    """
    The minimiser of the moment criterion.

    ``statistic`` is S at the estimate: the J statistic, on one degree of freedom fewer than
    there are moments. ``roots`` lists the solutions when there is one moment.
    """

    alpha: Variable
    statistic: float
    on_edge: bool
    roots: tuple[float, ...]


class Moments:
    """
    Sums that are zero at the true alpha, one for each of ``count`` terms.

    Their influence concerns the rows in ``reach``, which have these weights and this sampling.
    """

    reach: Index | slice = slice(None)

    def __init__(self, count: int, weights: Array, sampling: Sampling) -> None:
        self.count, self.weights, self.sampling = count, weights, sampling

    def at(self, odds: Odds, alpha: Variable) -> Variable:
        """Return the sums at some odds, whose alpha is this variable."""
        raise NotImplementedError

    def totals(self, grid: Sequence[Odds]) -> Array:
        """Return a row of the sums' values for each of several odds."""
        return np.array([self.at(odds, Variable(odds.alpha)).values.ravel() for odds in grid])


class ShadowMoments(Moments):
    """By how much the odds miss the nonrespondents' shadow terms h, given a regression."""

    def __init__(
        self, regression: Regression, h: Array, weights: Array, sampling: Sampling
    ) -> None:
        super().__init__(h.shape[1], weights, sampling)
        self._regression, self._h = regression, h

    def at(self, odds: Odds, alpha: Variable) -> Variable:
        weights = Variable.weights(self.weights) if alpha.is_estimated else Variable(self.weights)
        return odds.gaps(self._h, self._regression, weights, alpha)


class BalanceMoments(ShadowMoments):
    """The same when it regresses on the odds' own terms, so that it cancels if they are exact."""

    @cached_property
    def _weighted(self) -> Array:
        return (self._h.T * self.weights).T

    def totals(self, grid: Sequence[Odds]) -> Array:
        absent, general = ~grid[0].seen @ self._weighted, super().totals
        return np.array(
            [o.values @ self._weighted - absent if o.exact else general([o])[0] for o in grid]
        )


class MomentCriterion:
    """The moments as a function of alpha, over a grid and between its points."""

    def __init__(
        self, odds: Callable[..., Odds], moments: Moments, grid: dict[float, Odds]
    ) -> None:
        self._off_grid, self._moments, self._odds = odds, moments, grid
        self.grid, self.count = np.array(list(grid)), moments.count
        self.sampling = moments.sampling
        # Whether the root is simply the alpha at which the odds balance one more term.
        self.is_one_balance = isinstance(moments, BalanceMoments) and self.count == 1

    def odds(self, alpha: float) -> Odds:
        return self._odds.get(alpha) or self._off_grid(alpha, _nearest(self._odds, alpha))

    def total(self, alpha: float) -> Array:
        """Return the moments alone."""
        return self._moments.totals([self.odds(alpha)])[0]

    def _at(self, alpha: float) -> Variable:
        return self._moments.at(self.odds(alpha), Variable.free(alpha))

    def _centred(self, moments: Variable) -> Array:
        """Return the influence of moments whose mean need not be zero."""
        return _centred(moments.influence[self._moments.reach], self._moments.weights)

    def _precision(self, moments: Variable) -> Array:
        return pseudo_inverse(self.sampling.covariance(self._centred(moments)))

    def centred(self, alpha: float) -> Variable:
        """Return the moments, with their influence less its mean."""
        moments = self._at(alpha)
        return Variable.estimated(moments.values.ravel(), self._centred(moments))

    def statistic(self, alpha: float) -> float:
        """Return S, which at the true alpha is chi-square however weak the shadow variable."""
        return self._statistic(self._at(alpha))

    def _statistic(self, moments: Variable) -> float:
        totals = moments.values.ravel()
        return float(totals @ self._precision(moments) @ totals)

    def critical(self, level: float = 0.95) -> float:
        return float(special.chdtri(self.count, 1 - level))

    def accepted(self, estimates: list[float], level: float = 0.95) -> list[tuple[float, float]]:
        """Return the intervals of alpha, within the grid's range, that S does not reject."""
        # A narrow interval about an estimate could fall between two points of the grid.
        points = np.union1d(self.grid, estimates)

        def excess(alpha: float) -> float:
            return self.statistic(alpha) - self.critical(level)

        inside = np.array([excess(alpha) <= 0 for alpha in points])
        crossings = np.flatnonzero(inside[1:] != inside[:-1])
        ends = [self._root(excess, points[i], points[i + 1]) for i in crossings]
        ends = [*points[:1][inside[:1]], *ends, *points[-1:][inside[-1:]]]
        return [(float(a), float(b)) for a, b in zip(ends[::2], ends[1::2], strict=True)]

    def estimate(self) -> Minimum:
        """Solve one moment exactly; weight several in two steps."""
        roots: tuple[float, ...] = ()
        if self.count == 1:
            values = self._totals[:, 0]
            crossings = np.flatnonzero((values[1:] > 0) != (values[:-1] > 0)).tolist()
            roots = tuple(map(self._root_after, crossings))
            weight = np.ones((1, 1))
        else:
            weight = self._precision(self._at(self.grid[np.abs(self.grid).argmin()]))
            weight = self._precision(self._at(self._minimiser(weight)))
        # Exact roots tie; the one nearest to missing at random stands for them all.
        alpha = min(roots, key=abs) if roots else self._minimiser(weight)
        moments = self._at(alpha)
        slope = moments.slope[:, 0] if roots or self.count > 1 else self._signed(alpha, moments)
        lever = weight @ slope
        lever /= -max(float(slope @ lever), 1e-100)
        estimate = Variable.estimated(alpha, (moments.influence @ lever)[self._moments.reach])
        on_edge = alpha in (self.grid[0], self.grid[-1])
        return Minimum(estimate, self._statistic(moments), on_edge, roots)

    def _signed(self, alpha: float, moments: Variable) -> Array:
        """
        Return the slope of a single moment where it comes closest to a root.

        At a turning point that is zero, and rounding would choose the influence's sign. Other data
        would give a root on each side, of which the one nearer to 0 counts, so that side decides.
        """
        below, above = np.flatnonzero(self.grid < alpha), np.flatnonzero(self.grid > alpha)
        side = below[-1:] if alpha > 0 else above[:1]
        totals, slope = moments.values.ravel(), moments.slope[:, 0]
        if not len(side):
            return slope
        least = 1e-6 * (self._totals[side[0]] - totals) / (self.grid[side[0]] - alpha)
        return np.where(np.abs(slope) > np.abs(least), slope, least)

    @cached_property
    def _totals(self) -> Array:
        return self._moments.totals(list(self._odds.values()))

    def _root_after(self, i: int) -> float:
        """Return a single moment's root between one point of the grid and the next."""
        low, high, near = self.grid[i], self.grid[i + 1], slice(max(i - 2, 0), i + 4)
        alphas, totals = self.grid[near].tolist(), self._totals[near, 0].tolist()
        # The moment is smooth, so the grid all but gives the root, at a third of Brent's cost.
        for _ in range(4):
            if len(set(totals)) < len(totals):
                break
            guess = polynomial_at(0.0, totals, alphas)
            if not low <= guess <= high:
                break
            if abs(guess - alphas[-1]) < 1e-9 * (high - low):
                return alphas[-1]
            alphas.append(guess)
            totals.append(float(self.total(guess)[0]))
        return self._root(lambda alpha: self.total(alpha)[0], low, high)

    def _minimiser(self, weight: Array) -> float:
        best = int(np.einsum("gi,ij,gj->g", self._totals, weight, self._totals).argmin())

        def descent(alpha: float) -> float:
            moments = self._at(alpha)
            return float(-moments.slope[:, 0] @ weight @ moments.values.ravel())

        # A root of the slope is found to full precision, where a minimum is not.
        falling = descent(self.grid[best])
        beside = best + (1 if falling > 0 else -1)
        if not 0 <= beside < len(self.grid) or descent(self.grid[beside]) * falling > 0:
            return float(self.grid[best])
        return self._root(descent, self.grid[best], self.grid[beside])

    @staticmethod
    def _root(function: Callable[[float], float], one: float, other: float) -> float:
        # As an argument, the function escapes a reference cycle that would keep the grid's odds.
        tolerance = 1e-9 * abs(other - one)
        return float(optimize.brentq(lambda a, f: f(a), one, other, (function,), tolerance))
