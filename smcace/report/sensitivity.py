"""An estimate as a function of alpha: the grid, its slices, tipping points and summary."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from smcace.core.inference import critical_value
from smcace.core.limits import MAX_GRID_POINTS, check_count
from smcace.core.linalg import Array
from smcace.core.threads import WARNING_FILTERS
from smcace.errors import check_choice
from smcace.report.cautions import Caution, Limits, NotConverged, attach, out_of_range
from smcace.report.summary import Summary, Table, bullets, number
from smcace.report.tipping import TippingPoint
from smcace.storage.recipes import Rebuilt

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DEFAULT_GRID = np.linspace(-1, 1, 21).round(12)


class Standing(NamedTuple):
    """What one alpha implies for the nonrespondents."""

    ess: float
    collapsed: bool
    shortfall: float


@dataclass(frozen=True)
class Axis:
    """One population's alpha; ``standing`` takes a raw alpha, and is None if nothing is missing."""

    label: str
    sd: float
    standing: Callable[[float], Standing] | None
    log_odds: float = 1.0  # in one unit of alpha; not 1 under the probit link
    sign: int = 0  # cuts the default grid

    def odds_ratio(self, alpha: Array) -> Array:
        """Return the odds ratio of response for one SD of outcome."""
        return np.exp(np.minimum(alpha * self.sd * self.log_odds, 700))


class Points(NamedTuple):
    """Values on a grid, with one dimension an axis; NaN where a fit failed."""

    estimate: Array
    se: Array
    llf: Array | None = None


class Slice(NamedTuple):
    """The line ``origin + t * direction``, in the chosen scale, for t between two ends."""

    title: str
    origin: Array
    direction: Array
    ends: tuple[float, float]


class Sensitivity(Rebuilt):
    """
    An estimate with its interval at each alpha of a grid.

    A pickle of it holds the model with its rows, and computes the grid again when it is loaded.

    Attributes
    ----------
    frame : DataFrame
        One row a grid point. ``alpha0`` and ``alpha1`` are in the chosen scale; ``cace``,
        ``se``, ``lower`` and ``upper`` concern the target. For each arm there are alpha in
        both scales (``alpha0_raw``, ``alpha0_sd``), ``odds_ratio0`` (of response, per SD),
        ``shortfall0`` (how much lower nonrespondents average than respondents with the same
        covariates) and ``ess0``. ``collapsed`` marks points at which a few respondents carry
        all the weight, and ``llf`` is the profile log-likelihood. A model of one population
        has no 0 or 1 in the names, and ``mean`` in place of ``cace``.
    cautions : tuple of Caution
        What to know before quoting the numbers.

    Examples
    --------
    >>> trial = smcace.datasets.simulate_attrition(rng=0)
    >>> model = smcace.nonignorable_cace("y ~ x1 + x2", trial, assignment="z", treatment="d")
    >>> profile = model.sensitivity()
    >>> profile.frame.shape[0]
    441
    >>> lower, upper = profile.interval()
    >>> tip = profile.tipping_point(0.8, along="arm1")
    >>> round(tip.estimate, 6)
    0.8
    """

    def __init__(
        self,
        evaluate: Callable[[Sequence[Array]], Points],
        axes: Sequence[Axis],
        grids: Sequence[Any],
        *,
        scale: str,
        target: str,
        column: str,
        outcome: str,
        df: float = np.inf,
        level: float = 0.95,
        fitted: Sequence[float] | None = None,
        notes: Sequence[str] = (),
        tilt: str = "outcome",
        cautions: Sequence[Caution] = (),
        limits: Limits | None = None,
    ) -> None:
        check_choice("scale", scale, ("sd", "raw"))
        points = math.prod(map(self._size, grids, axes))
        check_count("The number of grid points", points, 0, MAX_GRID_POINTS)
        self._evaluate, self._axes, self._column, self._outcome = evaluate, axes, column, outcome
        self.scale, self.target, self.level, self.notes = scale, target, level, tuple(notes)
        self._critical = critical_value(1 - level, df)
        self._sds = np.array([axis.sd for axis in axes])
        self._units = self._sds if scale == "sd" else np.ones(len(axes))
        # A binary outcome's "SD" is one unit, and its labels should say so.
        self._per = "per SD" if (self._sds != 1).any() and scale == "sd" else "per unit"
        self._tilt = tilt
        self._suffixes = ["0", "1"] if len(axes) == 2 else [""]
        self._grids = [self._grid(*given) for given in zip(grids, axes, self._units, strict=True)]
        self._fitted = None if fitted is None else np.array(fitted) * self._units
        self.frame = self._frame(self._grids)
        with WARNING_FILTERS:
            self.cautions = (*cautions, *self._own_cautions(limits))
        attach(self.frame, self.cautions)

    def _own_cautions(self, limits: Limits | None) -> list[Caution]:
        values, cautions = self.estimates.to_numpy(), []
        if limits:
            cautions += out_of_range(f"{self.target} at one point of the grid", values, limits)
        if failed := np.isnan(values).sum():
            reason = f"the search failed at {failed} of {len(values)} points of the grid"
            cautions.append(NotConverged(reason, "points"))
        return cautions

    @staticmethod
    def _size(given: Any, axis: Axis) -> int:
        if given is None:
            return len(DEFAULT_GRID) if axis.standing else 1
        # np.size would first turn a range into an array, however long.
        return len(given) if isinstance(given, range) else int(np.size(given))

    @staticmethod
    def _grid(given: Any, axis: Axis, unit: float) -> Array:
        if given is None:
            allowed = DEFAULT_GRID[DEFAULT_GRID * axis.sign >= 0]
            return allowed * (unit / axis.sd) if axis.standing else np.zeros(1)
        grid = np.array(given, float, ndmin=1)
        if grid.ndim > 1 or not grid.size or not np.isfinite(grid).all():
            raise ValueError(f"A grid of alphas is a number or a list of them; got {given!r}.")
        return grid

    def _frame(self, grids: Sequence[Array]) -> pd.DataFrame:
        raw = [grid / unit for grid, unit in zip(grids, self._units, strict=True)]
        points = self._evaluate(raw)
        estimate, margin = points.estimate.ravel(), self._critical * points.se.ravel()
        positions = np.indices(points.estimate.shape).reshape(len(grids), -1)
        named = list(zip(self._suffixes, self._axes, grids, raw, positions, strict=True))
        columns: dict[str, Any] = {f"alpha{s}": grid[at] for s, _, grid, _, at in named}
        columns |= {self._column: estimate, "se": points.se.ravel()}
        columns |= {"lower": estimate - margin, "upper": estimate + margin}
        collapsed = np.zeros(len(estimate), bool)
        for s, axis, _, alphas, at in named:
            standings = [axis.standing(a) if axis.standing else (np.inf, 0, 0) for a in alphas]
            ess, fallen, shortfall = np.array(standings, float)[at].T
            columns[f"alpha{s}_raw"], columns[f"alpha{s}_sd"] = alphas[at], alphas[at] * axis.sd
            columns[f"odds_ratio{s}"] = axis.odds_ratio(alphas[at])
            columns[f"shortfall{s}"], columns[f"ess{s}"] = shortfall, ess
            collapsed |= fallen > 0
        columns["collapsed"] = collapsed
        return pd.DataFrame(columns | ({} if points.llf is None else {"llf": points.llf.ravel()}))

    @property
    def populations(self) -> list[str]:
        """The labels of the populations that have an alpha, in order."""
        return [axis.label for axis in self._axes]

    @property
    def stated_signs(self) -> dict[str, str]:
        """The sign, by population, to which ``alpha_sign`` cuts the default grid."""
        words = {1: "positive", -1: "negative"}
        return {axis.label: words[axis.sign] for axis in self._axes if axis.sign and axis.standing}

    @property
    def estimates(self) -> pd.Series:
        """The target's column of `frame`."""
        return self.frame[self._column]

    def at(self, *alphas: float) -> pd.Series:
        """Return a row like those of `frame` for any alphas, one a population, in its scale."""
        if len(alphas) != len(self._axes):
            raise ValueError(f"at needs {len(self._axes)} alphas; got {len(alphas)}.")
        return self._frame([np.array([alpha], float) for alpha in alphas]).iloc[0]

    @property
    def _slices(self) -> dict[str, Slice]:
        """Lines through the point of the grid's range that is nearest to missing at random."""
        low, high = (np.array([end(grid) for grid in self._grids]) for end in (np.min, np.max))
        lines: dict[str, tuple[str, list[int]]] = {"alpha": ("Alpha", [1])}
        if len(self._axes) == 2:
            first, second = (axis.label for axis in self._axes)
            lines = {
                "arm0": (f"{first} alone", [1, 0]),
                "arm1": (f"{second} alone", [0, 1]),
                "alike": ("Both alike", [1, 1]),
                "opposed": (f"Opposed ({second} at alpha, {first} at -alpha)", [-1, 1]),
            }
        varies = (low < high) & np.array([axis.standing is not None for axis in self._axes])
        slices = {}
        for name, (title, signs) in lines.items():
            direction = np.array(signs, float)
            moves = direction != 0
            starts, stops = np.sort([low * direction, high * direction], axis=0)[:, moves]
            if varies[moves].all() and starts.max() < stops.min():
                origin = np.where(moves, 0, np.clip(0, low, high))
                slices[name] = Slice(title, origin, direction, (starts.max(), stops.min()))
        return slices

    def _line(self, along: str) -> Slice:
        check_choice("along", along, self._slices)
        return self._slices[along]

    def _steps(self, line: Slice) -> Array:
        """The grid's values along a slice, with its ends and the point nearest to zero."""
        moves = zip(self._grids, line.direction, strict=True)
        steps = np.concatenate([*(g * sign for g, sign in moves if sign), line.ends, [0]])
        steps = np.unique(np.clip(steps, *line.ends))
        return steps[np.r_[True, np.diff(steps) > 1e-9 * np.ptp(steps)]] + 0.0

    def _along(self, line: Slice, steps: Array) -> pd.DataFrame:
        alphas = line.origin + np.outer(steps, line.direction)
        known = self.frame[[f"alpha{s}" for s in self._suffixes]].to_numpy()
        rows = []
        for point in alphas:
            match = np.flatnonzero(np.isclose(known, point, 1e-9, 0).all(axis=1))
            rows.append(self.frame.iloc[match[:1]] if len(match) else self._frame(point[:, None]))
        return pd.concat(rows).set_axis(pd.Index(steps, name="alpha"))

    def slice(self, along: str) -> pd.DataFrame:
        """
        Return the rows on one line through the grid, indexed by the position on it.

        Parameters
        ----------
        along : {"arm0", "arm1", "alike", "opposed"}
            One arm with the other at 0 (or as near as its grid allows), both at the same
            alpha, or arm 1 at alpha and arm 0 at minus alpha. One population has "alpha".
        """
        return self._along(self._line(along), self._steps(self._line(along)))

    def interval(self) -> tuple[float, float]:
        """Return one interval that covers the target if alpha is anywhere on the grid."""
        return float(self.frame["lower"].min()), float(self.frame["upper"].max())

    def tipping_point(
        self,
        threshold: float = 0.0,
        *,
        along: str | None = None,
        kind: Literal["estimate", "significance"] = "estimate",
    ) -> TippingPoint:
        """
        Find the alpha nearest to 0, within the grid's range, at which the conclusion changes.

        Parameters
        ----------
        threshold : float
            The value of the target to be reached.
        along : str, optional
            A slice, as in `slice`. By default the nearest point on any of them.
        kind : {"estimate", "significance"}
            Whether the estimate, or an end of its interval, must reach the threshold.

        Returns
        -------
        TippingPoint
            False in a condition if there is none; printing it says so.
        """
        check_choice("kind", kind, ("estimate", "significance"))
        names = [along] if along else list(self._slices)
        roots = [(name, t) for name in names for t in self._crossings(name, threshold, kind)]
        start = self.at(*(np.clip(0, grid.min(), grid.max()) for grid in self._grids))
        significant = not start["lower"] <= threshold <= start["upper"]
        if not roots:
            return TippingPoint(self.target, threshold, kind, along, significant)
        name, position = min(roots, key=lambda root: abs(root[1]))
        line = self._slices[name]
        row = self.at(*(line.origin + position * line.direction))
        alphas, raw = (
            tuple(float(row[f"alpha{s}{unit}"]) for s in self._suffixes) for unit in ("", "_raw")
        )
        estimate, lower, upper = (float(row[key]) for key in (self._column, "lower", "upper"))
        return TippingPoint(
            self.target,
            threshold,
            kind,
            name,
            significant,
            position,
            alphas,
            raw,
            estimate,
            lower,
            upper,
            bool(row["collapsed"]),
            self._per,
        )

    def _crossings(self, along: str, threshold: float, kind: str) -> list[float]:
        line = self._line(along)
        coarse = self._steps(line)
        # A grid of two or three values could step over a crossing and back.
        steps = coarse if len(coarse) > 8 else np.union1d(coarse, np.linspace(*line.ends, 9))
        rows, roots = self._along(line, steps), []
        for column, side in (
            [(self._column, 0)] if kind == "estimate" else [("lower", -1), ("upper", 1)]
        ):

            def excess(t: float, side: int = side) -> float:
                raw = (line.origin + t * line.direction) / self._units
                points = self._evaluate(list(raw[:, None]))
                return float(
                    (points.estimate + side * self._critical * points.se).item() - threshold
                )

            gaps = rows[column].to_numpy() - threshold
            roots += steps[gaps == 0].tolist()
            for i in np.flatnonzero(gaps[1:] * gaps[:-1] < 0):
                a, b = steps[i : i + 2]
                # A refit may differ from the grid in its last digits.
                bracketed = excess(a) * excess(b) < 0
                nearer = a if abs(gaps[i]) < abs(gaps[i + 1]) else b
                roots.append(brentq(excess, a, b, xtol=1e-10 * (b - a)) if bracketed else nearer)
        return [float(root) for root in roots]

    def summary(self, threshold: float = 0.0) -> Summary:
        """Return each slice at five alphas, what those alphas mean, and the tipping points."""
        low, high = self.frame[self._column].agg(["min", "max"])
        lower, upper = self.interval()
        parts: list[Table | str] = [
            *map(str, self.cautions),
            f"Over the grid, {self.target} runs from {number(low)} to {number(high)}. The "
            f"{self.level:.0%} interval that holds wherever alpha lies on it is "
            f"[{number(lower)}, {number(upper)}].",
        ]
        unit, tips = self._per, {}
        for name, line in self._slices.items():
            rows = self._along(line, np.linspace(*line.ends, 5))
            parts.append(self._table(line.title, rows, [f"{t:.3g}" for t in rows.index], unit))
            found = {k: self.tipping_point(threshold, along=name, kind=k) for k in _KINDS}
            tips[line.title] = {_KINDS[k]: tip.brief() for k, tip in found.items()}
        if tips:
            title = f"Tipping points against {number(threshold)}, in alpha {unit}"
            parts.append(Table(title, pd.DataFrame.from_dict(tips, orient="index")))
        else:
            labels = [
                ", ".join(f"{a:.3g}" for a in p)
                for p in self.frame.iloc[:, : len(self._axes)].to_numpy()
            ]
            parts.append(self._table("", self.frame, labels, unit))
        collapsed = int(self.frame["collapsed"].sum())
        notes = [
            *self.notes,
            "Shortfall: how much lower the nonrespondents' outcomes average than those of "
            "respondents with the same covariates. ESS: how many respondents, in effect, stand "
            "in for them.",
            f"* The odds have collapsed onto a few respondents ({collapsed} of {len(self.frame)} "
            "points), so the interval there is unreliable. With a skewed outcome, let response "
            "depend on a transform of it." * bool(collapsed),
        ]
        parts += [self._meaning(), bullets("Notes", notes)]
        return Summary(f"Sensitivity of {self.target} to alpha: {self._outcome}", parts)

    def _table(self, title: str, rows: pd.DataFrame, labels: Sequence[str], unit: str) -> Table:
        shown = {self._column: self.target, "se": "std err", "lower": "lower", "upper": "upper"}
        shown |= {"llf": "log-lik."} if "llf" in rows else {}
        marked = [label + " *" * bad for label, bad in zip(labels, rows["collapsed"], strict=True)]
        table = rows[list(shown)].rename(columns=shown)
        return Table(title, table.set_axis(pd.Index(marked, name=f"alpha ({unit})")))

    def _meaning(self) -> Table | str:
        labels, rows = [], []
        for axis, grid, unit in zip(self._axes, self._grids, self._units, strict=True):
            for alpha in np.unique([grid.min(), grid.max()]) / unit if axis.standing else ():
                ess, collapsed, shortfall = axis.standing(alpha)  # type: ignore[misc]
                labels.append(axis.label + " *" * bool(collapsed))
                ratio = float(axis.odds_ratio(alpha))
                rows.append([f"{alpha * axis.sd:.3g}", alpha, ratio, shortfall, round(ess)])
        columns = ["per SD", "raw", "odds ratio per SD", "shortfall", "ESS"]
        title = "What the grid's ends mean (alpha > 0: larger outcomes are reported more often)"
        return Table(title, pd.DataFrame(rows, labels, columns)) if rows else "Nothing is missing."

    def plot(
        self,
        kind: Literal["slices", "contour"] = "slices",
        *,
        along: str | Sequence[str] | None = None,
        threshold: float = 0.0,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """
        Draw slices with their bands and tipping points, or the surface's contours.

        Parameters
        ----------
        kind : {"slices", "contour"}
        along : str or list of str, optional
            The slices to draw; by default each arm alone.
        threshold : float
            The value for tipping points and the boundary of significance.
        ax : matplotlib Axes, optional
        """
        from smcace.report import plots

        check_choice("kind", kind, ("slices", "contour"))
        unit = f"log odds of response {self._per} of {self._tilt}"
        fit = None if self._fitted is None else self.at(*self._fitted)
        if kind == "contour":
            if min(len(np.unique(grid)) for grid in self._grids) < 2 or len(self._axes) < 2:
                raise ValueError('A contour needs several alphas in both arms; use kind="slices".')
            labels = [f"alpha, {axis.label} ({unit})" for axis in self._axes]
            return plots.contour(self.frame, labels, self.target, threshold, self.level, fit, ax)
        names = [along] if isinstance(along, str) else along or list(self._slices)[:2]
        if not names:
            raise ValueError("There is nothing to plot: no alpha that matters varies on this grid.")
        curves = {self._line(name).title: self.slice(name) for name in names}
        tips = [self.tipping_point(threshold, along=name, kind=k) for name in names for k in _KINDS]
        marks = [(tip.position, tip.estimate, tip.kind) for tip in tips if tip]
        level = None if fit is None else float(fit[self._column])
        labels = [f"alpha ({unit})", f"{self.target}, with {self.level:.0%} interval"]
        return plots.slices(curves, self._column, labels, threshold, marks, level, ax)

    def __repr__(self) -> str:
        return self.summary().as_text()


_KINDS: dict[Literal["estimate", "significance"], str] = {
    "estimate": "estimate reaches it",
    "significance": "significance",
}
