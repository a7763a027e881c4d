"""The sources of alpha, in the order in which they are tried."""

from dataclasses import replace

from smcace.core.odds import leverage_factors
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
            estimate = _checked(source(group, estimate.alpha), group, stated)
    return estimate


def _checked(estimate: AlphaEstimate, group: ResponseGroup, stated: Alpha) -> AlphaEstimate:
    """Hold a source's answer to the user's limits, and correct its influence for leverage."""
    alpha, influence, refit = estimate
    if alpha.is_open:
        return estimate
    if influence is None or refit is None:
        # Without them the errors would treat alpha as known.
        raise TypeError(f"The source {alpha.source!r} must give an influence and a refit.")
    low, high = stated.search or stated.allowed
    if not low <= alpha.value <= high:
        return AlphaEstimate(alpha.refused("out of range"))
    factors = leverage_factors(group.v, group.odds(alpha.value).mass)
    return AlphaEstimate(alpha, influence * factors, refit)
