"""The sources of alpha, in the order in which they are tried."""

from dataclasses import replace

from smcace.core.tape import Variable
from smcace.inference.wald import zero_test
from smcace.missing.alpha import RESPONSE_INSTRUMENT, WEAK_SHADOW, Alpha
from smcace.missing.group import ResponseGroup
from smcace.missing.sources.moments import Evidence
from smcace.missing.sources.response_instrument import from_response_instrument, instrument_evidence
from smcace.missing.sources.shadow import from_shadow, shadow_evidence
from smcace.missing.sources.source import AlphaEstimate, Source

SOURCES: list[Source] = [from_response_instrument, from_shadow]


def described(group: ResponseGroup) -> Alpha:
    """Add to a group's stated alpha what the data say before anything is estimated."""
    alpha = replace(group.stated, sd=group.sd)
    if not alpha.is_open:
        return alpha
    group = group.tilting if group.spec.has_evidence else group
    if group.spec.has("response_instrument"):
        alpha = replace(alpha, instrument_strength=instrument_evidence(group).strength())
    return replace(alpha, strength=group.strength, moments=group.shadows.shape[1])


def best_evidence(group: ResponseGroup) -> Evidence:
    """Return a strong instrument for response, or else the stronger of it and the shadow terms."""
    shadow = shadow_evidence(group := group.tilting)
    if not group.spec.has("response_instrument"):
        return shadow
    instrument = instrument_evidence(group)
    needed = min(WEAK_SHADOW, shadow.strength() or 0)
    return instrument if instrument.moments and (instrument.strength() or 0) >= needed else shadow


def estimate_alpha(
    group: ResponseGroup, search: tuple[float, float] | None = None
) -> AlphaEstimate:
    """
    Return a group's alpha as the user fixed it, or else from the first source that applies.

    The influence is that of the rows in ``group.reach``.
    """
    stated, limits = replace(described(group), search=search), search or group.stated.allowed
    estimate, group = AlphaEstimate(stated), group.tilting if group.spec.has_evidence else group
    for source in SOURCES:
        if estimate.alpha.is_open:
            estimate = _checked(
                source(group, replace(estimate.alpha, search=search)), group, limits
            )
    if estimate.alpha.source == RESPONSE_INSTRUMENT and stated.has_shadow:
        return _beside(estimate, _checked(from_shadow(group, stated), group, limits), group)
    return estimate


def _beside(estimate: AlphaEstimate, other: AlphaEstimate, group: ResponseGroup) -> AlphaEstimate:
    """Add the shadow variable's alpha to the instrument's, with the test that they are equal."""
    if estimate.variable is None or other.variable is None:
        return estimate
    gap = estimate.variable - other.variable
    pvalue = zero_test(gap.values, gap.influence, group.data.sampling.subset(group.reach))
    return estimate._replace(alpha=replace(estimate.alpha, by_shadow=(other.alpha.value, pvalue)))


def _checked(
    estimate: AlphaEstimate, group: ResponseGroup, limits: tuple[float, float]
) -> AlphaEstimate:
    """Hold a source's answer to the user's limits, and correct its influence for leverage."""
    alpha, variable, refit, _ = estimate
    if alpha.is_open:
        return estimate
    if variable is None or not variable.is_estimated or refit is None:
        # Without them the errors would treat alpha as known.
        raise TypeError(
            f"The source {alpha.source!r} must give a variable on the tape, and a refit."
        )
    if not limits[0] <= alpha.value <= limits[1]:
        return AlphaEstimate(alpha.refused("out of range"))
    in_group = slice(None) if group.reach is group.rows else group.rows
    influence = variable.influence[:, 0].copy()
    influence[in_group] = group.corrected(alpha.value, influence[in_group])
    return estimate._replace(variable=Variable.estimated(alpha.value, influence))
