"""Plots of CACE(x) and of the trimming bounds; importing this module needs matplotlib."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from smcace.inputs import coding, frames
from smcace.report.cautions import Caution
from smcace.report.plots import Axes, band, canvas, cautioned, forest, grey, legend


def curve(
    table: pd.DataFrame, x: pd.Series, outcome: str, cautions: Sequence[Caution], ax: Axes | None
) -> Axes:
    """Draw the effects in ``table`` as a band along x, or as an interval a row if x is a factor."""
    label = f"CACE({x.name}) on {outcome}"
    if frames.is_factor(x):
        return cautioned(forest(table.set_axis(x.tolist()), label, ax), cautions)
    position = coding.numbers(x, "x")
    table, ax = table.iloc[position.argsort()], canvas(ax, str(x.name), label)
    limits = table["estimate"], table["lower"], table["upper"]
    band(ax, np.sort(position), *limits, "Estimate, with pointwise 95% band", 0)
    ax.axhline(0, color=grey(0.5), linewidth=0.6)
    return cautioned(legend(ax), cautions)


def bounds(
    limits: tuple[float, float],
    interval: tuple[float, float],
    outcome: str,
    cautions: Sequence[Caution],
    ax: Axes | None,
) -> Axes:
    """Draw the trimming bounds as a thick bar within the effect's interval."""
    row = [np.nan, *limits, *interval]
    frame = pd.DataFrame([row], ["Bounds"], ["estimate", "low", "high", "lower", "upper"])
    return cautioned(forest(frame, f"Effect on {outcome} among always-survivors", ax), cautions)
