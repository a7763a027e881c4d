"""A confidence set that need not be one finite interval."""

import numpy as np

from smcace.report.summary import number
from smcace.storage.fields import StoredFinding


class ConfidenceSet(StoredFinding, tag="confidence set"):
    """
    A union of intervals, which may be unbounded or empty.

    Attributes
    ----------
    intervals : tuple of (float, float)
        The pieces, in order.
    level : float

    Examples
    --------
    >>> trial = smcace.datasets.simulate_attrition(rng=0)
    >>> model = smcace.nonignorable_cace(
    ...     "y ~ x1 + x2", trial, assignment="z", treatment="d", shadow="x2"
    ... )
    >>> accepted = model.fit().anderson_rubin
    >>> accepted.bounded, 100 in accepted
    (True, False)
    """

    intervals: tuple[tuple[float, float], ...]
    level: float = 0.95

    @property
    def lower(self) -> float:
        """The least value in the set."""
        return self.intervals[0][0] if self.intervals else np.nan

    @property
    def upper(self) -> float:
        """The greatest value in the set."""
        return self.intervals[-1][1] if self.intervals else np.nan

    @property
    def bounded(self) -> bool:
        """Whether the set has finite ends."""
        return not (np.isinf(self.lower) or np.isinf(self.upper))

    def __contains__(self, value: float) -> bool:
        return any(low <= value <= high for low, high in self.intervals)

    def __repr__(self) -> str:
        pieces = (f"[{number(low)}, {number(high)}]" for low, high in self.intervals)
        return " or ".join(pieces) or "empty"
