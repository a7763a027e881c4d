"""The likelihood refitted along fixed alphas: sensitivity surfaces and profile likelihoods."""

from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np
import pandas as pd
from scipy import optimize, special

from smcace.base.alpha import Alpha
from smcace.base.maximum import Maximum, PlugIn
from smcace.core.linalg import Array
from smcace.core.parallel import one_thread
from smcace.core.population import Population
from smcace.core.problem import Problem, Ranges
from smcace.core.sampling import Sampling
from smcace.errors import IdentificationError
from smcace.report.profile import ProfileLikelihood
from smcace.report.sensitivity import Axis, Points, Standing

_MAXITER = 200


def axis_of(
    label: str,
    population: Population,
    unit: float,
    spread: float,
    log_odds: float = 1.0,
    sign: int = 0,
) -> Axis:
    """Describe a population's alpha; ``unit`` scales its tilt and ``spread`` its outcome."""

    @cache
    def standing(alpha: float) -> Standing:
        ess, collapsed, shortfall = population.standing(alpha * unit * log_odds)
        return Standing(ess, collapsed, shortfall * spread)

    return Axis(
        label, population.sd * unit, standing if population.is_incomplete else None, log_odds, sign
    )


def grid_signs(signs: Sequence[int], fitted: Sequence[Alpha] = ()) -> tuple[int, ...]:
    """Return the signs that cut a default grid; an estimated alpha is checked on both sides."""
    estimated = [alpha.estimated for alpha in fitted] or [False] * len(signs)
    return tuple(0 if known else sign for sign, known in zip(signs, estimated, strict=True))


class _Path:
    """Maxima at many alphas, each climbed from the nearest one that is known."""

    def __init__(self, first: Maximum) -> None:
        self._known = [first]

    def at(self, ranges: Ranges) -> Maximum:
        held = [(k, low) for k, (low, high) in enumerate(ranges) if low == high]
        nearest = min(self._known, key=lambda m: sum((m.alphas[k] - a) ** 2 for k, a in held))
        maximum = nearest.moved(ranges)
        self._known += [] if maximum.failure else [maximum]
        return maximum


class LikelihoodSurface:
    """A plug-in effect, or a parameter, with its sandwich error at each point of a grid."""

    def __init__(self, problem: Problem, plug_in: PlugIn, sampling: Sampling, target: str) -> None:
        self._problem, self._plug_in, self._sampling, self._target = (
            problem,
            plug_in,
            sampling,
            target,
        )

    @cached_property
    def _path(self) -> _Path:
        at_random = [(0.0, 0.0)] * len(self._problem.groups)
        return _Path(Maximum.search(self._problem, at_random, _MAXITER))

    def __call__(self, grids: Sequence[Array]) -> Points:
        results = np.full((3, *map(len, grids)), np.nan)
        points = {
            at: [g[i] for g, i in zip(grids, at, strict=True)]
            for at in np.ndindex(results.shape[1:])
        }
        with one_thread():
            for at in sorted(points, key=lambda at: np.hypot.reduce(np.abs(points[at]))):
                maximum = self._path.at([(alpha, alpha) for alpha in points[at]])
                if not maximum.failure:
                    results[:, *at] = *self._estimate(maximum), maximum.llf
        return Points(*results)

    def _estimate(self, maximum: Maximum) -> tuple[float, float]:
        theta, layout, weights = maximum.theta, self._problem.layout, self._problem.weights
        if self._target in self._plug_in.names:
            j, linear = (
                self._plug_in.names.index(self._target),
                self._plug_in.linearised(theta, weights),
            )
            value, slope = self._plug_in.values(theta, weights)[j], linear.jacobian[[j]]
            influence = linear.influence[:, [j]]
        else:
            j = layout.names.index(self._target)
            value, slope, influence = layout.raw(theta)[j], layout.jacobian(theta)[[j]], np.zeros(1)
        if maximum.curvature.undetermined(slope)[0]:
            return np.nan, np.nan
        influence = influence + maximum.influence(slope)
        return value, np.sqrt(self._sampling.covariance(influence)[0, 0])


def profile_likelihood(
    problem: Problem, alphas: Sequence[Alpha], ranges: Ranges, is_simple: bool, level: float
) -> ProfileLikelihood:
    """Profile each free alpha within 3 per SD, or to beyond its modes, over all else."""
    free = [k for k, alpha in enumerate(alphas) if alpha.source not in ("complete", "fixed")]
    if not free:
        raise IdentificationError("No alpha is free, so there is no likelihood to profile.")
    with one_thread():
        best = Maximum.search(problem, ranges, _MAXITER)
        if best.failure:
            best = Maximum.search(problem, [(float(np.clip(0, *r)),) * 2 for r in ranges], _MAXITER)
        if best.failure:
            raise IdentificationError(f"The likelihood cannot be maximised: {best.failure}.")
        profiles = {k: _Profile(best, k, alphas[k].sd, ranges) for k in free}
        top = max(profile.frame["llf"].max() for profile in profiles.values())
        floor = top - special.chdtri(1, 1 - level) / 2
        labelled = {alphas[k].label: profile for k, profile in profiles.items()}
        intervals = {label: p.above(floor) for label, p in labelled.items()} if is_simple else None
    frame = pd.concat({label: p.frame for label, p in labelled.items()}, names=["arm"])
    return ProfileLikelihood(frame.reset_index("arm").reset_index(drop=True), intervals, level)


class _Profile:
    """One alpha's profile on a grid, with each local maximum polished and added to it."""

    def __init__(self, best: Maximum, k: int, sd: float, ranges: Ranges) -> None:
        self._path, self._k, self._ranges = _Path(best), k, ranges
        centre = best.alphas[k]
        reach = max(3.0, np.ceil(abs(centre * sd)) + 1)
        grid = np.unique(np.clip(np.linspace(-reach, reach, 49) / sd, *ranges[k]))
        maxima = {alpha: self._at(alpha) for alpha in sorted(grid, key=lambda a: abs(a - centre))}
        # A sharp peak needs a finer grid, for its interval and its plot.
        heights = np.array([maxima[alpha].llf for alpha in grid])
        near = np.maximum(heights[1:], heights[:-1]) > heights.max() - 6
        for i in np.flatnonzero(near & (np.abs(np.diff(heights)) > 0.5)).tolist():
            maxima |= {a: self._at(a) for a in np.linspace(grid[i], grid[i + 1], 4)[1:-1]}
        points = {a: m.llf for a in sorted(maxima) if not (m := maxima[a]).failure}
        kept, llf = np.array(list(points)), np.array(list(points.values()))
        padded, modes = np.r_[-np.inf, llf, -np.inf], []
        for i in np.flatnonzero((llf > padded[:-2] + 1e-7) & (llf >= padded[2:] - 1e-7)).tolist():
            window = kept[max(i - 1, 0)], kept[min(i + 1, len(kept) - 1)]
            peak = maxima[kept[i]].moved(self._with(window))
            at_end = np.isclose(peak.alphas[k], window).any() and peak.alphas[k] != 0
            if not (peak.failure or at_end):
                points[peak.alphas[k]] = peak.llf
                modes.append(peak.alphas[k])
        where = np.array(sorted(points))
        columns = {"alpha": where, "alpha_sd": where * sd, "llf": [points[a] for a in where]}
        self.frame = pd.DataFrame(columns | {"mode": np.isin(where, modes)})

    def _with(self, limits: tuple[float, float]) -> Ranges:
        return [limits if k == self._k else own for k, own in enumerate(self._ranges)]

    def _at(self, alpha: float) -> Maximum:
        return self._path.at(self._with((alpha, alpha)))

    def above(self, floor: float) -> list[tuple[float, float]]:
        """Return where the profile is above the floor; an end beyond the grid stays open."""
        alphas, inside = self.frame["alpha"].to_numpy(), self.frame["llf"].to_numpy() >= floor

        def excess(alpha: float) -> float:
            return self._at(alpha).llf - floor

        ends = [self._ranges[self._k][0]] * bool(inside[0])
        for i in np.flatnonzero(inside[1:] != inside[:-1]):
            ends.append(optimize.brentq(excess, *alphas[i : i + 2], xtol=1e-9 * np.ptp(alphas)))
        ends += [self._ranges[self._k][1]] * bool(inside[-1])
        return list(zip(ends[::2], ends[1::2], strict=True))
