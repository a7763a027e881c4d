"""Which cells share their odds and their alpha, when each may respond in its own way."""

from dataclasses import replace

import numpy as np

from smcace.missing.alpha import STRONG_SHADOW, Alpha
from smcace.missing.completion import Completion
from smcace.missing.group import ResponseGroup
from smcace.missing.sources import best_evidence, estimate_alpha
from smcace.missing.sources.source import AlphaEstimate

# A cell needs this many respondents, and as many nonrespondents, for each slope of its own.
_PER_TERM = 5
# For an alpha of its own it needs this many of each, and this many clusters.
_FOR_ALPHA, _CLUSTERS = 20, 10


def with_intercepts(completion: Completion) -> Completion:
    """Return the completion in which each group's cells share slopes, but not the intercept."""
    return completion.regrouped([_by_cell(group, False) for group in completion.groups])


def by_cell(completion: Completion) -> Completion:
    """Return the completion in which each cell has its own odds, unless one of a group is thin."""
    alphas = []
    for group in completion.groups:
        needed = _PER_TERM * (len(completion.spec.names(group.role)) + len(completion.spec.history))
        alphas.append(_by_cell(group, _fewest(group) >= needed))
    return completion.regrouped(alphas)


def _fewest(group: ResponseGroup) -> int:
    """Return the least number of respondents or nonrespondents in one of the group's cells."""
    kinds = group.seen, ~group.seen
    return min(int(np.count_nonzero(cell & kind)) for cell in group.cells for kind in kinds)


def _by_cell(group: ResponseGroup, separate: bool) -> Alpha:
    if len(group.cells) == 1 or not group.is_incomplete:
        return group.stated
    # A cell in which nothing is missing has no odds to share.
    separate = separate or not _fewest(group)
    return with_baseline(group.stated, "separate" if separate else "intercepts")


def with_baseline(alpha: Alpha, baseline: str, cause: str = "") -> Alpha:
    """Return an alpha whose cells share what ``baseline`` says of the odds."""
    return replace(alpha, members=replace(alpha.members, baseline=baseline, cause=cause))


def cell_alphas(completion: Completion) -> tuple[Completion, list[AlphaEstimate]]:
    """Estimate an alpha for each cell where that can be done, and otherwise for its group."""
    groups, estimates = [], []
    for group in completion.groups:
        fitted = _of_cells(group)
        groups += [part for part, _ in fitted]
        estimates += [estimate for _, estimate in fitted]
    return completion.with_groups(groups), estimates


def _of_cells(group: ResponseGroup) -> list[tuple[ResponseGroup, AlphaEstimate]]:
    stated = group.stated
    if stated.members.baseline == "common" or not (stated.is_open and group.spec.has_evidence):
        return [(group, estimate_alpha(group))]
    cause = _cause_for_sharing(group)
    if not cause:
        estimates = list(map(estimate_alpha, group.parts))
        if not _fewest(group) or all(_is_firm(estimate.alpha) for estimate in estimates):
            return list(zip(group.parts, estimates, strict=True))
    shared = group.regrouped(with_baseline(stated, "intercepts", cause or "unsolved"))
    return [(shared, estimate_alpha(shared))]


def _is_firm(alpha: Alpha) -> bool:
    """Tell whether a cell's alpha is its one solution, or else is held at 0 by the user's sign."""
    return not alpha.is_open and (not alpha.plausible or (alpha.on_edge and alpha.value == 0))


def _cause_for_sharing(group: ResponseGroup) -> str:
    if not _fewest(group):
        return ""
    units = [part.sampling.unit for part in group.parts]
    clusters = min((len(np.unique(unit)) for unit in units if unit is not None), default=np.inf)
    is_small = _fewest(group) < _FOR_ALPHA or clusters < _CLUSTERS
    if is_small or group.stated.members.baseline == "intercepts":
        return "thin"
    strengths = (best_evidence(part).strength() or 0 for part in group.parts)
    return "weak" if min(strengths) < STRONG_SHADOW else ""
