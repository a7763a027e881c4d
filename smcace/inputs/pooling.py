"""Which baseline groups are estimated alone, and which are too small and are pooled."""

import numpy as np

from smcace.core.linalg import Array, Mask
from smcace.findings import Finding

# Each estimate that is averaged adds a bias of order 1/n, and the error is of order 1/sqrt(n).
# So their number may grow with sqrt(n); this rate holds the bias near an eighth of the error.
_PER_ROOT = 0.2
FEW_OUTCOMES = 20


class Pooling(Finding, tag="pooling"):
    """Of so many ``groups``, the smallest were ``pooled`` into one."""

    groups: int
    pooled: int


def stand_alone(sizes: Array, information: float) -> Mask:
    """
    Return the groups that stay out of the pool, from their ``sizes`` in each arm.

    ``information`` counts the outcomes on which the poorer arm rests. The smallest groups are
    pooled first, and equal ones together, so neither their labels nor their outcomes matter.
    """
    expected = information * sizes / sizes.sum(axis=0)
    smaller, most = expected.min(axis=1).round(6), max(int(_PER_ROOT * information**0.5), 1)
    for cut in np.unique(np.r_[-1, smaller])[-most - 1 :]:
        alone = smaller > cut
        parts = smaller if alone.all() else np.r_[smaller[alone], expected[~alone].sum(0).min()]
        if len(parts) <= most and parts.min().round(6) >= FEW_OUTCOMES:
            # A pool of one is that group alone.
            return alone | (np.count_nonzero(~alone) == 1)
    return np.full(len(sizes), len(sizes) == 1)
