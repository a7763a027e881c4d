"""The figure of an estimate over two groups' shifts; importing this module needs matplotlib."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from smcace.analyses.shifts import Verdict
from smcace.core.linalg import Array
from smcace.inference.estimates import critical_value
from smcace.report import plots
from smcace.report.verdict import Subject

_STEPS = 61


def shifts(found: Verdict, subject: Subject, ax: Axes | None) -> Axes:
    """Draw contours with the allowance, or a curve if only one group has missing outcomes."""
    ellipse, sides = _ellipse(found), np.flatnonzero(found.missing).tolist()
    tips = np.subtract(found.significance.means, found.predicted)
    frame = _surface(found, [_grid(found, subject, side, tips, ellipse) for side in (0, 1)])
    labels = [_label(found, subject, side) for side in (0, 1)]
    allowance = f"The allowance ({100 * found.level:g}%)"
    if len(sides) == 2:
        ax = plots.contour(frame, labels, found.target, found.threshold, found.level, None, ax)
        limits = ax.axis()
        ax.fill(*ellipse, color=plots.COLOURS[0], alpha=0.25, label=allowance)
        ax.plot(*ellipse, color=plots.COLOURS[0], linewidth=1)
        if np.isfinite(tips).any():
            points = np.where(np.isnan(tips), np.nan, np.diag(tips))
            ax.plot(*points, "o", mec=plots.grey(0), mfc=plots.COLOURS[1], label="Tipping shift")
        ax.axis(limits)
        axes = [ax.xaxis, ax.yaxis]
    else:
        (side,) = sides
        curve = {"Estimate": frame.set_index(f"alpha{side}")}
        names = [labels[side], f"Estimate, with {100 * found.level:g}% interval"]
        marks = [(tips[side], np.nan, "significance")] if np.isfinite(tips[side]) else []
        ax = plots.slices(curve, "estimate", names, found.threshold, marks, None, ax)
        reach, limits = ellipse[side].max(), ax.axis()
        ax.axvspan(-reach, reach, color=plots.COLOURS[2], alpha=0.2, lw=0, label=allowance)
        ax.axis(limits)
        axes = [ax.xaxis]
    if subject.is_binary:
        for axis, side in zip(axes, sides, strict=True):
            _count_people(axis, found.missing[side], found.predicted[side])
    return plots.legend(ax, loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=3)


def _ellipse(found: Verdict) -> Array:
    """Return the shifts over which the estimate moves as far as the allowance's own interval."""
    angles = np.linspace(0, 2 * np.pi, 121)
    level, gap = found.allowance[0] * np.cos(angles), found.allowance[1] * np.sin(angles)
    return critical_value(1 - found.level) * found.sd * np.array([level - gap / 2, level + gap / 2])


def _grid(found: Verdict, subject: Subject, side: int, tips: Array, ellipse: Array) -> Array:
    """Return one group's shifts: all that a risk can take, or enough to show the tips."""
    if not found.missing[side]:
        return np.zeros(1)
    if subject.is_binary:
        return np.linspace(0, 1, _STEPS) - found.predicted[side]
    sizes = np.abs(tips[np.isfinite(tips)])
    # A group that hardly moves the estimate would otherwise squeeze everything else into a dot.
    shown = sizes[sizes <= 3 * sizes.min(initial=np.inf)]
    return 1.25 * max(found.sd / 2, ellipse.max(), *shown) * np.linspace(-1, 1, _STEPS)


def _surface(found: Verdict, grids: list[Array]) -> pd.DataFrame:
    """Return the estimate and its interval at each pair of shifts, as `plots.contour` takes it."""
    pairs = np.reshape(np.meshgrid(*grids), (2, -1))
    factors = np.vstack([np.ones(pairs.shape[1]), pairs])
    estimate = np.r_[found.at_random[0], found.slopes] @ factors
    variance = np.einsum("ig,ij,jg->g", factors, np.array(found.cov), factors)
    margin = critical_value(1 - found.level, found.df) * np.sqrt(variance.clip(0))
    columns = {"alpha0": pairs[0], "alpha1": pairs[1], "estimate": estimate}
    limits = {"lower": estimate - margin, "upper": estimate + margin}
    return pd.DataFrame(columns | limits).assign(collapsed=False)


def _label(found: Verdict, subject: Subject, side: int) -> str:
    who = f"the {found.missing[side]:,} missing with {found.labels[side]}"
    if subject.is_binary:
        return f"How many of {who}\nhave {subject.event}"
    return f"How far {who}\nlie above similar people in {subject.outcome}"


def _count_people(axis: Axis, missing: int, predicted: float) -> None:
    """Label an axis of shifts in a risk by the people that they amount to."""
    counts = np.asarray(MaxNLocator(8, integer=True).tick_values(0, missing))
    counts = counts[(counts >= 0) & (counts <= missing)]
    axis.set_ticks(counts / missing - predicted, [f"{count:,.0f}" for count in counts])
