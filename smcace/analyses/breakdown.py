"""The breakdown points in alpha that files from release 0.2 hold. Their pickles name this path."""

import numpy as np

from smcace.analyses.grid import Stop
from smcace.findings import Finding


class Breakdown(Finding, tag="breakdown"):
    """
    A pair of alphas at which the estimate, or an end of its interval, equals the threshold.

    ``gap`` and ``alphas`` are per SD, and NaN if the range holds no such pair. A group's
    ``shortfalls`` say how far its nonrespondents then lie below respondents like them.
    The least gap tends to lie on the range's edge. ``opposed`` does not depend on the range: it is
    the gap that equal and opposite alphas need, interpolated on the grid, or NaN if none will do.
    """

    gap: float = np.nan
    alphas: tuple[float, float] = (np.nan, np.nan)
    raw_alphas: tuple[float, float] = (np.nan, np.nan)
    shortfalls: tuple[float, float] = (np.nan, np.nan)
    effect: tuple[float, float, float] = (np.nan, np.nan, np.nan)
    opposed: float = np.nan

    def __bool__(self) -> bool:
        return not np.isnan(self.gap)


class Reach(Finding, tag="reach"):
    """
    How far an estimate moves over the plausible alphas of the groups that ``by`` makes.

    ``start`` is the estimate and its interval at the alphas nearest to missing at random, and
    ``ends`` are its least and greatest values. ``signs`` are those that the user stated, and
    ``held`` gives each group's alpha if it was not varied, or else NaN. ``can_oppose`` says whether
    the range holds equal and opposite alphas.
    """

    by: str
    target: str
    threshold: float
    level: float
    start: tuple[float, float, float]
    ends: tuple[float, float]
    estimate: Breakdown
    significance: Breakdown
    signs: tuple[int, ...]
    stops: tuple[Stop, ...]
    held: tuple[float, ...]
    can_oppose: bool

    @property
    def is_significant(self) -> bool:
        return not self.start[1] <= self.threshold <= self.start[2]
