"""The confidence set for the CACE that holds however weak the shadow variable or first stage."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import special

from smcace.core.linalg import Array, pseudo_inverse
from smcace.core.threads import one_thread
from smcace.estimands.compliers import ComplierEffects
from smcace.inference.anderson_rubin import Intervals, ratio_set
from smcace.missing.alpha import Alpha
from smcace.missing.completion import Completion


class _Point(NamedTuple):
    """A group's part of the intention-to-treat effect at one alpha, then its shadow moments."""

    values: Array
    totals: Array


def is_needed(alphas: Sequence[Alpha]) -> bool:
    """Tell whether a shadow variable was named, but is too weak for some free alpha."""
    free = [alpha for alpha in alphas if alpha.is_free]
    return any(a.strength is not None for a in free) and not all(a.has_shadow for a in free)


def weak_set(completion: Completion, effects: ComplierEffects, level: float = 0.95) -> Intervals:
    """Return the hull of the CACEs that, with some alphas, pass one joint test."""
    sampling, alphas = completion.data.sampling, completion.spec.alphas
    moments = (
        g.shadows.shape[1] for g, a in zip(completion.groups, alphas, strict=True) if a.is_free
    )
    count = 1 + sum(moments)
    critical = float(special.chdtri(count, 1 - level))
    if np.isfinite(sampling.df):
        critical = float(count * special.fdtri(count, sampling.df, level))
    pieces = []
    with one_thread():
        on_first_stage = sampling.totals(effects.shares().take("first_stage").influence)
        choices = [_unrejected(completion, effects, k, critical) for k in range(len(alphas))]
        for points in product(*choices):
            itt, on_itt = (
                sum(own[..., :1] for own in parts) for parts in zip(*points, strict=True)
            )
            values = np.hstack([itt, effects.first_stage, *(point.values[1:] for point in points)])
            totals = np.hstack([on_itt, on_first_stage, *(point.totals[:, 1:] for point in points)])
            pieces += _accepted(values, totals.T @ totals, critical)
    return ((float(np.min(pieces)), float(np.max(pieces))),) if pieces else ()


def _accepted(values: Array, cov: Array, critical: float) -> list[tuple[float, float]]:
    """Regress the moments out of the ratio's two parts, and spend what is left of the test."""
    if len(values) > 2:
        precision = pseudo_inverse(cov[2:, 2:])
        critical -= values[2:] @ precision @ values[2:]
        lever = cov[:2, 2:] @ precision
        values, cov = values[:2] - lever @ values[2:], cov[:2, :2] - lever @ cov[2:, :2]
    return ratio_set(values, cov, critical) if critical > 0 else []


def _unrejected(
    completion: Completion, effects: ComplierEffects, k: int, critical: float
) -> list[_Point]:
    """Return the points of a group's range of alpha that its own moments do not reject."""
    group, stated, sampling = completion.groups[k], completion.spec.alphas[k], effects.data.sampling

    def point(alpha: float, moments: Array, on_moments: Array) -> _Point:
        itt = effects(completion.part(k, alpha)).take("ITT")
        influence = np.zeros((len(effects.data.y), len(moments)))
        influence[group.rows] = on_moments
        totals = sampling.totals(np.hstack([itt.influence, influence]))
        return _Point(np.r_[itt.values, moments], totals)

    grid = group.search_grid(stated.sign) if stated.is_free else {}
    if not (grid and group.shadows.size):
        return [point(alpha, np.empty(0), np.empty(0)) for alpha in grid or [stated.value]]
    criterion = group.criterion(grid)
    alphas = criterion.grid
    if len(alphas) > 1:
        # A strong shadow variable accepts a range that the grid could step over.
        root = criterion.estimate()
        se = np.sqrt(group.sampling.covariance(root.influence[:, None]).item())
        if se < 2 * (alphas[1] - alphas[0]):
            around = np.linspace(-1, 1, 17) * max(4, 1.25 * np.sqrt(critical)) * se
            near = np.add.outer(root.roots or [root.alpha], around)
            alphas = np.union1d(alphas, near.clip(alphas[0], alphas[-1]))
    kept = [alpha for alpha in alphas.tolist() if criterion.statistic(alpha) <= critical]
    return [point(alpha, *criterion.centred(alpha)) for alpha in kept]
