"""The confidence set for the CACE that holds however weak the shadow variable or first stage."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import special

from smcace.base.alpha import Alpha
from smcace.cace.anderson_rubin import ratio_set
from smcace.cace.context import Context
from smcace.cace.moments import AVERAGES, MomentEffects
from smcace.core.linalg import Array, pseudo_inverse
from smcace.core.parallel import one_thread
from smcace.report.confidence_set import ConfidenceSet

_ITT = AVERAGES.index("ITT")


class _Point(NamedTuple):
    """An arm's part of the intention-to-treat effect at one alpha, then its shadow moments."""

    values: Array
    totals: Array


def is_needed(alphas: Sequence[Alpha]) -> bool:
    """Tell whether a shadow variable was declared, but is too weak for some free alpha."""
    free = [alpha for alpha in alphas if alpha.source not in ("complete", "fixed")]
    return any(a.strength is not None for a in free) and not all(a.has_shadow for a in free)


def describe(accepted: ConfidenceSet | None) -> str:
    """Return the summary's paragraph on the set, if the fit has one."""
    if accepted is None:
        return ""
    return (
        f"WEAK SHADOW VARIABLE. The {accepted.level:.0%} set for the CACE that holds however weak "
        f"it is, if each alpha lies in its search range (at most 3 per SD): {accepted}."
        + " The data reject the model."
        * (not accepted.intervals)
    )


def weak_set(context: Context, level: float = 0.95) -> ConfidenceSet:
    """Return the hull of the effects that, with some pair of alphas, pass one joint test."""
    trial, moments = context.trial, context.moments.averages()
    free = [c.population.is_incomplete and c.fixed is None for c in context.candidates]
    count = 1 + sum(arm.shadows.shape[1] for k, arm in enumerate(moments.arms) if free[k])
    df = trial.sampling.df
    critical = float(
        special.chdtri(count, 1 - level)
        if np.isinf(df)
        else count * special.fdtri(count, df, level)
    )
    pieces = []
    with one_thread():
        first_stage = trial.sampling.totals(moments.contrasts.shares_influence()[:, :1])
        arms = [
            _unrejected(moments, k, trial.plan.signs[k], critical)
            if free[k]
            else [_point(moments, k, (trial.plan.fixed[k] or 0.0) * trial.spread)]
            for k in (0, 1)
        ]
        for zero, one in product(*arms):
            itt = zero.values[0] + one.values[0]
            values = np.r_[itt, moments.contrasts.first_stage, zero.values[1:], one.values[1:]]
            totals = np.hstack(
                [zero.totals[:, :1] + one.totals[:, :1], first_stage]
                + [point.totals[:, 1:] for point in (zero, one)]
            )
            pieces += _effects(values, totals.T @ totals, critical)
    hull = [(float(np.min(pieces)), float(np.max(pieces)))] if pieces else []
    return ConfidenceSet(tuple(hull), level)


def _effects(values: Array, cov: Array, critical: float) -> list[tuple[float, float]]:
    """Regress the moments out of the ratio's two parts, and spend what is left of the test."""
    if len(values) > 2:
        precision = pseudo_inverse(cov[2:, 2:])
        critical -= values[2:] @ precision @ values[2:]
        lever = cov[:2, 2:] @ precision
        values, cov = values[:2] - lever @ values[2:], cov[:2, :2] - lever @ cov[2:, :2]
    return ratio_set(values, cov, critical) if critical > 0 else []


def _point(moments: MomentEffects, k: int, alpha: float, *shadow: Array) -> _Point:
    """``alpha`` is scaled; ``shadow`` holds the moments and their influence on the arm's rows."""
    trial = moments.trial
    part = moments.contribution(k, alpha / trial.spread)
    values, totals = part.values[[_ITT]], trial.sampling.totals(part.influence[:, [_ITT]])
    if not shadow:
        return _Point(values, totals)
    influence = np.zeros((len(trial.y), len(shadow[0])))
    influence[moments.arms[k].rows] = shadow[1]
    return _Point(np.r_[values, shadow[0]], np.hstack([totals, trial.sampling.totals(influence)]))


def _unrejected(moments: MomentEffects, k: int, sign: int, critical: float) -> list[_Point]:
    """Return the points of an arm's search range that its own moments leave standing."""
    arm = moments.arms[k]
    grid = arm.search_grid(sign)
    if not arm.shadows.size:
        return [_point(moments, k, alpha) for alpha in grid]
    criterion = arm.criterion(grid)
    alphas = criterion.grid
    if len(alphas) > 1:
        # A strong shadow variable accepts a range that the grid could step over.
        found = criterion.estimate()
        se = np.sqrt(arm.sampling.covariance(found.influence[:, None]).item())
        if se < 2 * (alphas[1] - alphas[0]):
            around = np.linspace(-1, 1, 17) * max(4, 1.25 * np.sqrt(critical)) * se
            near = np.add.outer(found.roots or [found.alpha], around)
            alphas = np.union1d(alphas, near.clip(alphas[0], alphas[-1]))
    kept = [alpha for alpha in alphas.tolist() if criterion.statistic(alpha) <= critical]
    return [_point(moments, k, alpha, *criterion.centred(alpha)) for alpha in kept]
