"""Posterior and trace plots; importing this module needs matplotlib."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from smcace.core.linalg import Array
from smcace.report.plots import LINES, Axes, canvas, grey, legend


def _heights(values: Array, edges: Array) -> Array:
    """A density in which draws beyond the edges still count."""
    return np.histogram(values, edges)[0] / (len(values) * np.diff(edges))


def density(
    values: Array, name: str, levels: Sequence[float], bounds: Sequence[float], ax: Axes | None
) -> Axes:
    """Draw a histogram with the median, the interval and any bounds."""
    ax = canvas(ax, name, "Posterior density")
    lower, median, upper = np.quantile(values, levels)
    # A ratio's tails are too long to show whole.
    margin = 0.4 * (upper - lower)
    edges = np.linspace(max(lower - margin, values.min()), min(upper + margin, values.max()), 51)
    ax.stairs(_heights(values, edges), edges, fill=True, color=grey(0.8))
    ax.axvline(median, color=grey(0), label="Median")
    for limit in (lower, upper):
        label = f"{100 * (levels[2] - levels[0]):g}% interval"
        ax.axvline(limit, color=grey(0), linestyle="--", linewidth=0.8, label=label)
    for bound in bounds:
        ax.axvline(bound, color=grey(0), linestyle=":", label="Trimming bounds")
    return legend(ax)


def rival_chains(chains: Array, name: str, ax: Axes | None) -> Axes:
    """Draw a histogram for each chain, and no estimate."""
    ax = canvas(ax, name, "Density within a chain")
    edges = np.histogram_bin_edges(chains, 40, tuple(np.quantile(chains, [0.005, 0.995])))
    for i, values in enumerate(chains):
        heights = _heights(values, edges)
        ax.stairs(heights, edges, color=grey(0), linestyle=LINES[i % 4], label=f"Chain {i}")
    ax.set_title("Not converged: this is not the posterior", fontsize="medium")
    return legend(ax)


def trace(chains: Array, name: str, diagnostics: pd.Series, ax: Axes | None) -> Axes:
    """Draw the chains side by side, so that none hides another."""
    ax = canvas(ax, "Draws, chain after chain", name, height=3.2)
    count, length = chains.shape
    for i, values in enumerate(chains):
        ax.plot(
            i * length + np.arange(length),
            values,
            color=(grey(0.1), grey(0.55))[i % 2],
            linewidth=0.4,
        )
    ax.set_xticks((np.arange(count) + 0.5) * length, [f"Chain {i}" for i in range(count)])
    size = diagnostics[["ess_bulk", "ess_tail"]].min()
    ax.set_title(f"R-hat {diagnostics.r_hat:.3f}, {size:,.0f} effective draws", fontsize="medium")
    ax.margins(x=0.01)
    return ax
