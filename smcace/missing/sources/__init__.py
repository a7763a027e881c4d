"""The sources of alpha, in the order in which they are tried."""

from dataclasses import replace

from smcace.missing.alpha import Alpha
from smcace.missing.group import ResponseGroup
from smcace.missing.sources.shadow import from_shadow
from smcace.missing.sources.source import AlphaEstimate, Source

SOURCES: list[Source] = [from_shadow]


def described(group: ResponseGroup, alpha: Alpha) -> Alpha:
    """Add to a stated alpha what the data say before anything is estimated."""
    alpha = replace(alpha, sd=group.sd)
    if not alpha.is_open:
        return alpha
    return replace(alpha, strength=group.strength, moments=group.shadows.shape[1])


def estimate_alpha(group: ResponseGroup, stated: Alpha) -> AlphaEstimate:
    """Return a group's alpha as the user fixed it, or else from the first source that applies."""
    estimate = AlphaEstimate(described(group, stated))
    for source in SOURCES:
        if estimate.alpha.is_open:
            estimate = source(group, estimate.alpha)
    return estimate
