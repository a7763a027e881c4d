"""An estimate with its standard error over a grid of fixed alphas, for any estimand."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from smcace.core.linalg import Array
from smcace.core.threads import one_thread
from smcace.errors import IdentificationError
from smcace.estimators.completed import CompletedOutcomes
from smcace.inference.linearised import Linearised
from smcace.likelihood.maximum import Maximum, held_at
from smcace.likelihood.profile import Path
from smcace.likelihood.strata import Strata
from smcace.missing.completion import Completed


class Points(NamedTuple):
    """Values on a grid, with one dimension for each response group; NaN where a fit failed."""

    estimate: Array
    se: Array
    df: Array | float
    llf: Array | None = None


class CompletedSurface:
    """
    An estimate from completed outcomes, which are ``base`` plus each group's ``part(k, value)``.

    The groups separate, so a surface of G by G points costs 2G calibrations.
    """

    def __init__(
        self,
        default: CompletedOutcomes,
        target: str,
        base: Completed,
        part: Callable[[int, float], Completed],
    ) -> None:
        self._target, self._df, self._base, self._part = target, default.df(target), base, part
        self._estimand = estimand = default.estimand_of(target)
        if np.isnan(estimand.combination[estimand.names.index(target)]).any():
            raise IdentificationError(f"{target} is undefined. Move some terms to controls=.")
        # Root-finding along a line asks for the other groups' parts again and again.
        self._solved = lru_cache(4)(self._solve)

    def _solve(self, k: int, value: float) -> tuple[float, Array]:
        """Return a group's part of the estimate, and of each sampling unit's influence."""
        outcome = self._part(k, value) if k else self._part(k, value).plus(self._base)
        part = self._estimand(outcome).take(self._target)
        return part[self._target], self._estimand.data.sampling.totals(part.influence)[:, 0]

    def __call__(self, grids: Sequence[Array]) -> Points:
        def along(values: Array, *axes: int) -> Array:
            return np.expand_dims(values, [k for k in range(len(grids)) if k not in axes])

        estimate, variance, totals = np.zeros(1), np.zeros(1), []
        with one_thread():
            for k, grid in enumerate(grids):
                parts = [self._solved(k, value) for value in grid]
                estimate = estimate + along(np.array([value for value, _ in parts]), k)
                totals.append(np.array([total for _, total in parts]))
            for j, k in combinations_with_replacement(range(len(grids)), 2):
                if j == k:
                    variance = variance + along(np.einsum("gi,gi->g", totals[k], totals[k]), k)
                else:
                    variance = variance + along(2 * totals[j] @ totals[k].T, j, k)
        return Points(estimate, np.sqrt(variance.clip(0)), self._df)


class LikelihoodSurface:
    """A plug-in effect, or a parameter, from the likelihood refitted at each point."""

    def __init__(self, strata: Strata, target: str) -> None:
        if target not in (*strata.plug_in.names, *strata.problem.layout.names):
            raise ValueError(f'The likelihood does not estimate {target}. Use estimator="robust".')
        self._strata, self._target = strata, target

    @cached_property
    def _path(self) -> Path:
        problem = self._strata.problem
        return Path(Maximum.search(problem, held_at([0.0] * len(problem.groups))))

    def __call__(self, grids: Sequence[Array]) -> Points:
        results = np.full((4, *map(len, grids)), np.nan)
        points = {
            at: [grid[i] for grid, i in zip(grids, at, strict=True)]
            for at in np.ndindex(results.shape[1:])
        }
        with one_thread():
            for at in sorted(points, key=lambda at: np.hypot.reduce(np.abs(points[at]))):
                maximum = self._path.at(held_at(points[at]))
                if not maximum.failure:
                    results[:, *at] = *self._estimate(maximum), maximum.llf
        return Points(*results)

    def _estimate(self, maximum: Maximum) -> tuple[float, float, float]:
        theta, layout = maximum.theta, maximum.problem.layout
        plug_in, data = self._strata.plug_in, self._strata.data
        if self._target in plug_in.names:
            j = plug_in.names.index(self._target)
            jacobian, influence = plug_in.derivatives(theta, data.weights)
            value, slope = plug_in.values(theta, data.weights)[j], jacobian[[j]]
            influence = influence[:, [j]]
        else:
            j = layout.names.index(self._target)
            value, slope, influence = layout.raw(theta)[j], layout.jacobian(theta)[[j]], np.zeros(1)
        if maximum.curvature.undetermined(slope)[0]:
            return np.nan, np.nan, np.nan
        own = Linearised([""], np.array([value]), lambda: influence + maximum.influence(slope))
        estimate = own.corrected(data.sampling, maximum.leverage(data.sampling))
        return value, estimate.bse[0], estimate.df[0]
