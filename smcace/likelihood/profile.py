"""The profile likelihood in alpha."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import optimize, special

from smcace.core.threads import one_thread
from smcace.errors import IdentificationError
from smcace.likelihood.maximum import Maximum, held_at
from smcace.likelihood.problem import Problem, Ranges
from smcace.missing.alpha import Alpha


class Path:
    """Maxima at many alphas, each climbed from the nearest one that is known."""

    def __init__(self, first: Maximum) -> None:
        self._known = [first]

    def at(self, ranges: Ranges) -> Maximum:
        held = [(k, low) for k, (low, high) in enumerate(ranges) if low == high]
        nearest = min(self._known, key=lambda m: sum((m.alphas[k] - a) ** 2 for k, a in held))
        maximum = nearest.moved(ranges)
        if not maximum.failure:
            self._known.append(maximum)
        return maximum


def profile_likelihood(
    problem: Problem, alphas: Sequence[Alpha], level: float | None
) -> tuple[pd.DataFrame, dict[str, list[tuple[float, float]]] | None]:
    """
    Profile each free alpha within 3 per SD, or to beyond its modes, over all else.

    Also return each one's likelihood-ratio intervals, if there is a ``level``.
    """
    free = [k for k, a in enumerate(alphas) if a.is_free]
    ranges = [a.allowed for a in alphas]
    if not free:
        raise IdentificationError("No alpha is free, so there is no likelihood to profile.")
    with one_thread():
        best = Maximum.search(problem, ranges)
        if best.failure:
            best = Maximum.search(problem, held_at([alpha.value for alpha in alphas]))
        if best.failure:
            raise IdentificationError(f"The likelihood cannot be maximised ({best.failure}).")
        profiles = {alphas[k].label: _Profile(best, k, alphas[k].sd, ranges) for k in free}
        frame = pd.concat(
            {label: profile.frame for label, profile in profiles.items()}, names=["arm"]
        )
        intervals = None
        if level is not None:
            floor = frame["llf"].max() - special.chdtri(1, 1 - level) / 2
            intervals = {label: profile.above(floor) for label, profile in profiles.items()}
    return frame.reset_index("arm").reset_index(drop=True), intervals


class _Profile:
    """One alpha's profile on a grid, with each local maximum polished and added to it."""

    def __init__(self, best: Maximum, k: int, sd: float, ranges: Ranges) -> None:
        self._path, self._k, self._ranges = Path(best), k, ranges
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
        return [limits if k == self._k else current for k, current in enumerate(self._ranges)]

    def _at(self, alpha: float) -> Maximum:
        return self._path.at(self._with((alpha, alpha)))

    def above(self, floor: float) -> list[tuple[float, float]]:
        """Return where the profile is above the floor; an end beyond the grid stays open."""
        alphas = self.frame["alpha"].to_numpy()
        inside = self.frame["llf"].to_numpy() >= floor

        def excess(alpha: float) -> float:
            return self._at(alpha).llf - floor

        low, high = self._ranges[self._k]
        ends = [low] if inside[0] else []
        for i in np.flatnonzero(inside[1:] != inside[:-1]):
            ends.append(optimize.brentq(excess, *alphas[i : i + 2], xtol=1e-9 * np.ptp(alphas)))
        if inside[-1]:
            ends.append(high)
        return list(zip(ends[::2], ends[1::2], strict=True))
