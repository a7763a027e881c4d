"""The sources of alpha, in the order in which they are tried."""

from dataclasses import replace

import numpy as np

from smcace.missing.alpha import Alpha
from smcace.missing.group import ResponseGroup
from smcace.missing.sources.shadow import from_shadow
from smcace.missing.sources.source import AlphaEstimate, Source

SOURCES: list[Source] = [from_shadow]


def described(group: ResponseGroup) -> Alpha:
    """Add to a group's stated alpha what the data say before anything is estimated."""
    alpha = replace(group.stated, sd=group.sd)
    if not alpha.is_open:
        return alpha
    return replace(alpha, strength=group.strength, moments=group.shadows.shape[1])


def estimate_alpha(
    group: ResponseGroup, search: tuple[float, float] | None = None
) -> AlphaEstimate:
    """
    Return a group's alpha as the user fixed it, or else from the first source that applies.

    The influence is that of all the sample's rows.
    """
    estimate = AlphaEstimate(replace(described(group), search=search))
    for source in SOURCES:
        if estimate.alpha.is_open:
            estimate = _checked(
                source(group, estimate.alpha), group, search or group.stated.allowed
            )
    return estimate


def _checked(
    estimate: AlphaEstimate, group: ResponseGroup, limits: tuple[float, float]
) -> AlphaEstimate:
    """Hold a source's answer to the user's limits, and correct its influence for leverage."""
    alpha, influence, refit = estimate
    if alpha.is_open:
        return estimate
    if influence is None or refit is None:
        # Without them the errors would treat alpha as known.
        raise TypeError(f"The source {alpha.source!r} must give an influence and a refit.")
    if not limits[0] <= alpha.value <= limits[1]:
        return AlphaEstimate(alpha.refused("out of range"))
    whole = np.zeros(len(group.data.y))
    whole[group.reach] = influence
    whole[group.rows] = group.corrected(alpha.value, whole[group.rows])
    return AlphaEstimate(alpha, whole, refit)
