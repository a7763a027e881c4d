"""The confidence set for the CACE that holds however weak the shadow variable or first stage."""

from collections.abc import Sequence
from itertools import chain, product
from typing import NamedTuple

import numpy as np
from scipy import special

from smcace.core.linalg import Array, pseudo_inverse
from smcace.core.tape import Variable
from smcace.core.threads import one_thread
from smcace.estimands.compliers import ComplierEffects
from smcace.estimators.fit import Fit
from smcace.inference.anderson_rubin import Intervals, ratio_set
from smcace.missing.alpha import RESPONSE_INSTRUMENT, Alpha
from smcace.missing.completion import Completion
from smcace.missing.sources import best_evidence


class _Point(NamedTuple):
    """A group's part of the intention-to-treat effect and of the first stage, then its moments."""

    values: Array
    totals: Array


def is_needed(alphas: Sequence[Alpha]) -> bool:
    """Tell whether a source was named, but is too weak for an alpha that needs it."""
    free = [a for a in alphas if a.source in ("shadow", RESPONSE_INSTRUMENT, "unidentified")]
    is_named = any((a.strength, a.instrument_strength) != (None, None) for a in free)
    return is_named and not all(a.has_evidence for a in free)


def weak_set(completion: Completion, effects: ComplierEffects, fit: Fit) -> Intervals:
    """Return the hull of the CACEs that, with some alphas, pass one joint test at 5%."""
    sampling, alphas = completion.data.sampling, completion.stated
    moments = (
        best_evidence(g).moments
        for g, a in zip(completion.groups, alphas, strict=True)
        if a.is_free
    )
    count = 1 + sum(moments)
    critical = float(special.chdtri(count, 0.05))
    if np.isfinite(df := fit.effects.take(["ITT", "first_stage"]).fewest_df):
        critical = float(count * special.fdtri(count, df, 0.95))
    pieces = []
    with one_thread():
        choices = [_unrejected(completion, effects, k, critical) for k in range(len(alphas))]
        if len(choices) > 2:
            choices = [_thinned(points) for points in choices]
        # Every combination is a choice among the same columns, whose covariance is made once.
        points = list(chain(*choices))
        if not all(choices):
            return ()
        values, totals = (np.hstack(parts) for parts in zip(*points, strict=True))
        cov = sampling.covariance_of(totals)
        starts = np.cumsum([0, *(len(point.values) for point in points)])
        firsts = np.cumsum([0, *map(len, choices)])
        for chosen in product(*map(range, firsts, firsts[1:])):
            rows = [[starts[i] + j for i in chosen] for j in (0, 1)]
            rows += [[j] for i in chosen for j in range(starts[i] + 2, starts[i + 1])]
            picks = np.zeros((len(rows), len(values)))
            for row, columns in zip(picks, rows, strict=True):
                row[columns] = 1
            used = np.flatnonzero(picks.any(axis=0))
            picks = picks[:, used]
            chosen_cov = picks @ cov[np.ix_(used, used)] @ picks.T
            pieces += _accepted(picks @ values[used], chosen_cov, critical)
    return ((float(np.min(pieces)), float(np.max(pieces))),) if pieces else ()


def _thinned(points: list[_Point]) -> list[_Point]:
    """Keep a few evenly spaced points, ends included, as the combinations of many groups need."""
    if not points:
        return []
    kept = np.unique(np.linspace(0, len(points) - 1, 11).round()).astype(int)
    return [points[i] for i in kept]


def _accepted(values: Array, cov: Array, critical: float) -> list[tuple[float, float]]:
    """Regress the moments out of the ratio's two parts, and spend what is left of the test."""
    if len(values) > 2:
        precision = pseudo_inverse(cov[2:, 2:])
        critical -= values[2:] @ precision @ values[2:]
        lever = cov[:2, 2:] @ precision
        values = values[:2] - lever @ values[2:]
        cov = cov[:2, :2] - lever @ cov[2:, :2]
    return ratio_set(values, cov, critical) if critical > 0 else []


def _unrejected(
    completion: Completion, effects: ComplierEffects, k: int, critical: float
) -> list[_Point]:
    """Return the points of a group's range of alpha that its own moments do not reject."""
    group, stated = completion.groups[k].tilting, completion.stated[k]
    sampling = effects.data.sampling

    def point(alpha: float, moments: Variable | None = None) -> _Point:
        part = completion.part(k, alpha)
        estimates = [effects.estimate("ITT", v) for v in (part.centred, *part.treatments)]
        if moments:
            influence = np.zeros((len(effects.data.y), len(moments.values)))
            influence[group.reach] = moments.influence
            estimates.append(Variable.estimated(moments.values, influence))
        totals = sampling.totals(np.hstack([estimate.influence for estimate in estimates]))
        return _Point(np.concatenate([estimate.values for estimate in estimates]), totals)

    grid = group.search_grid(stated.sign) if stated.is_free else {}
    if not (grid and (evidence := best_evidence(group)).moments):
        return [point(alpha) for alpha in grid or [stated.value]]
    criterion = evidence.criterion(grid)
    alphas = criterion.grid
    if len(alphas) > 1:
        # A strong shadow variable accepts a range that the grid could step over.
        root = criterion.estimate()
        se = np.sqrt(criterion.sampling.covariance(root.alpha.influence).item())
        if se < 2 * (alphas[1] - alphas[0]):
            around = np.linspace(-1, 1, 17) * max(4, 1.25 * np.sqrt(critical)) * se
            near = np.add.outer(root.roots or root.alpha.values, around)
            alphas = np.union1d(alphas, near.clip(alphas[0], alphas[-1]))
    kept = [alpha for alpha in alphas.tolist() if criterion.statistic(alpha) <= critical]
    return [point(alpha, criterion.centred(alpha)) for alpha in kept]
