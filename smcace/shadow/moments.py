"""Alpha from a shadow variable's moments, and the mean that follows."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from smcace.base.alpha import WEAK, Alpha
from smcace.base.fitting import Part, Scenarios, Solution
from smcace.base.identification import (
    NO_RANGE,
    Candidate,
    advice,
    collapse_note,
    from_moments,
    source_notes,
)
from smcace.core import gmm
from smcace.core.linalg import Array
from smcace.core.odds import Odds
from smcace.errors import IdentificationError, warn
from smcace.report.confidence_set import ConfidenceSet
from smcace.shadow.weighting import Weighting

Range = tuple[float, float] | None
LABEL = "all rows"


def solve(
    sample: Weighting, terms: tuple[str, ...], fixed: float | None, sign: int, search: Range
) -> Solution:
    """Fix or estimate alpha; ``terms`` name the baseline's coefficients, and the rest is raw."""
    rows, spread = sample.population, sample.spread
    candidate = Candidate("alpha", LABEL, rows, spread, fixed, sign)
    alpha = candidate.alpha()
    influence, grid = None, []
    extras: dict[str, Any] = {}
    if alpha.source == "unidentified" and alpha.strength is None:
        alpha = replace(alpha, reasons=("there is no shadow variable beyond the response terms",))
    elif alpha.source == "unidentified":
        odds = _grid(sample, sign, search)
        alpha, influence, extras = _estimate(sample, candidate, odds)
        grid = list(odds)
    alarms = [rows.overlap_warning]
    if rows.is_incomplete:
        ess, collapsed, _ = rows.standing(alpha.value * spread)
        alpha = replace(alpha, ess=ess)
        alarms += _alarms(alpha, collapsed)
    for alarm in filter(None, alarms):
        warn(alarm)

    values, influences = sample.estimates(alpha.value * spread, influence)
    cov, scenarios = sample.sampling.covariance(influences), _scenarios(sample, alpha)
    names = ("mean", "alpha", *terms)[: len(values)]
    unsure = ("alpha",) * (not alpha.estimated or alpha.on_edge)

    def part(cut: slice) -> Part:
        own = scenarios and (scenarios[0][:, cut], scenarios[1][:, cut, cut])
        return Part(names[cut], values[cut], untested=unsure, scenarios=own)

    head, tail = slice(2), slice(1, None)
    return Solution(
        part(head),
        part(tail) if rows.is_incomplete else None,
        lambda kind: (cov[head, head], cov[tail, tail]),
        partial(_replicate, sample, alpha.value * spread, grid),
        (alpha,),
        notes=(*filter(None, alarms), *_notes(alpha, int(np.count_nonzero(~rows.seen)))),
        absent="No outcome is missing, so there is no response model. The estimate is in .mean.",
        advice=advice("mean", [alpha]) if alpha.source == "unidentified" else "",
        extras=extras,
    )


def _grid(sample: Weighting, sign: int, search: Range) -> dict[float, Odds]:
    rows = sample.population
    if search is None:
        return rows.search_grid(sign)
    low, high = np.array(search) * sample.spread
    steps = int(np.clip(np.ceil((high - low) * rows.sd / gmm.STEP), 4, 400))
    return {alpha: rows.odds(alpha) for alpha in np.linspace(low, high, steps + 1).tolist()}


def _estimate(
    sample: Weighting, candidate: Candidate, grid: dict[float, Odds]
) -> tuple[Alpha, Array | None, dict[str, Any]]:
    """Return alpha with its scaled influence function, and what else the moments say."""
    if len(grid) == 1:
        return replace(candidate.alpha(), reasons=(NO_RANGE,)), None, {}
    alpha, influence, criterion = from_moments(candidate.alpha(), candidate, grid)
    spread, sign, (low, high) = sample.spread, candidate.sign, criterion.grid[[0, -1]]
    accepted = criterion.accepted(
        [spread * a for a in (*alpha.roots, alpha.value)] * alpha.estimated
    )
    # Nothing beyond the search range was examined, so nothing there is ruled out.
    opened = {low: 0.0 if sign > 0 and low == 0 else -np.inf}
    opened[high] = 0.0 if sign < 0 and high == 0 else np.inf
    pieces = tuple((opened.get(a, a / spread), opened.get(b, b / spread)) for a, b in accepted)
    roots = [(root, sample.mean(root * spread)[0]) for root in alpha.roots]
    return alpha, influence, {"accepted": ConfidenceSet(pieces), "roots": roots}


def _alarms(alpha: Alpha, collapsed: bool) -> list[str]:
    alarms = []
    if alpha.estimated and not alpha.has_shadow:
        alarms.append(
            f"The shadow variable is weak (F = {alpha.strength:.1f}, under {WEAK:g}): it says "
            "little about alpha. Rely on the interval and on sensitivity(), not on the estimate."
        )
    if alpha.on_edge or len(alpha.roots) > 1:
        cause = "no solution inside" if alpha.on_edge else f"{len(alpha.roots)} solutions in"
        shown = "closest fit" if alpha.on_edge else "one nearest to missing at random"
        alarms.append(f"The moments have {cause} the search range; the estimate is the {shown}.")
    return alarms + [collapse_note(alpha)] * collapsed


def _notes(alpha: Alpha, missing: int) -> list[str]:
    notes = source_notes([replace(alpha, plausible=())])
    if alpha.plausible:
        notes.append(
            "Alpha is poorly determined, so intervals span every alpha in the search range that "
            f"the moments do not reject, {alpha.plausible[0]:.3g} to {alpha.plausible[-1]:.3g}."
        )
    if alpha.estimated and missing < 30:
        notes.append(f"Alpha rests on {missing} nonrespondents, too few to trust its interval.")
    return notes


def _scenarios(sample: Weighting, alpha: Alpha) -> Scenarios:
    """The estimates, with their errors at fixed alpha, wherever a doubtful alpha may lie."""
    if not alpha.plausible:
        return None
    points = (sample.estimates(value * sample.spread) for value in alpha.plausible)
    values, covs = zip(*((v, sample.sampling.covariance(own)) for v, own in points), strict=True)
    return np.array(values), np.array(covs)


def _replicate(sample: Weighting, alpha: float, grid: list[float], factors: Array) -> Array:
    again = sample.reweighted(factors)
    rows = again.population
    if rows.is_incomplete != sample.population.is_incomplete or (grid and not rows.shadows.size):
        raise IdentificationError("the replicate has no nonrespondents, or no shadow variable")
    if grid:
        alpha = rows.criterion({point: rows.odds(point) for point in grid}).estimate().alpha
    values = again.estimates(alpha)[0]
    return np.r_[values[:2], values[1:]] if rows.is_incomplete else values
