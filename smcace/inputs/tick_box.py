"""A treatment that was recorded as a tick box, in which a blank may mean no or unknown."""

import numpy as np

from smcace.core.linalg import Array, Index
from smcace.errors import DataError


def refuse_tick_box(name: str, taken: Array, arms: Index, labels: list[str]) -> None:
    """Stop at an arm whose rows have only ones and blanks, which would all become takers."""
    if not np.isnan(taken).any() or not np.isin(taken[~np.isnan(taken)], (0, 1)).all():
        return
    for k, label in enumerate(labels):
        in_arm = taken[arms == k]
        blanks, ones = int(np.isnan(in_arm).sum()), np.nansum(in_arm)
        if blanks and ones and not (in_arm == 0).any():
            raise DataError(
                f"With {label}, the treatment {name!r} is 1 in {ones:,.0f} rows, blank "
                f"in {blanks:,} and never 0. If a blank means that it was not taken, as with a "
                f"tick box, run `data[{name!r}] = data[{name!r}].fillna(0)`. If everyone there "
                "took it, fill in 1. Otherwise recover some of the blanks, or estimate the effect "
                "of assignment."
            )
