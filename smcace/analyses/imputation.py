"""
Multiple imputation by predictive mean matching, with donors weighted by their odds of nonresponse.

Each copy reweights the sampling units by the Bayesian bootstrap, and moves alpha to match.
Where alpha is unknown, it draws a shift from the allowance. Those who left after some visits are
matched on these, with the odds of leaving just then.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import isqrt
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import softmax

from smcace.core.linalg import Array, Index, Mask, beside, effective_size, least_squares
from smcace.core.links import LOG_ODDS
from smcace.core.sampling import Sampling
from smcace.core.tape import Variable
from smcace.core.whitening import whitened
from smcace.errors import DataError
from smcace.estimators.allowance import allowance_from, open_rows
from smcace.estimators.fit import Fit
from smcace.findings import CovariateGaps
from smcace.inputs.sample import Sample
from smcace.missing.completion import Completion
from smcace.missing.group import ResponseGroup

# A nonrespondent's donors are this many respondents of its cell, or a quarter of a small cell's.
_DONORS = 20
# Odds that pass through several visits are uneven, and a small pool would then lose spread. Such
# pools grow as the root of the respondents, up to this size.
_DONORS_GIVEN_VISITS = 100
# A cell needs this many respondents, in effect, for each slope of its own.
_PER_TERM = 10


class _Pattern(NamedTuple):
    """
    The ``rows`` with some number of earlier visits; without a history, that is all rows.

    Every row is ``predicted`` from so many visits, and a donor has a ``mass`` for those who left.
    """

    rows: Mask
    predicted: Array
    mass: Array


def imputations(
    sample: Sample, completion: Completion, fit: Fit, m: int, rng: np.random.Generator
) -> Iterator[pd.DataFrame]:
    """Yield m copies of the user's frame, in which every nonrespondent has a donor's outcome."""
    if any(isinstance(found, CovariateGaps) and found.weighted for found in sample.findings):
        raise DataError(
            "This fit dropped the rows with a missing covariate and reweighted the others, so "
            "completed frames would lack some nonrespondents. Complete the covariate first, or "
            'pass `missing="indicator"` if it is no propensity term.'
        )
    # Random numbers go to the units and the rows by their rank, so that order is immaterial.
    units = sample.resampler()
    unit_rank = np.argsort(units.ranked)[units.unit]
    rows = replace(sample, sampling=Sampling(sample.nobs)).resampler().ranked
    row_rank = np.argsort(np.lexsort((np.argsort(rows), unit_rank)))
    draw_alphas = _alpha_sampler(completion, fit)
    for _ in range(m):
        factors = rng.standard_exponential(len(units.ranked))[unit_rank]
        factors /= factors.mean()
        alphas, again = draw_alphas(factors, rng), completion.resampled(factors)
        attended, patterns = again.data.attended, []
        for count in np.unique(attended[~sample.seen]).tolist():
            predicted, mass = _by_pattern(again, alphas, count, sample.weights)
            if sample.sampling.clustered:
                predicted += _cluster_effects(again, predicted, unit_rank, factors, rng)
            patterns.append(_Pattern(attended == count, predicted, mass))
        y, uniform = sample.y.copy(), rng.random((sample.nobs, 2))[row_rank]
        completed = again.at(alphas).outcome.values + _drawn_shifts(completion, fit, rng)
        for group in again.groups:
            for cell in np.unique(group.cell[~group.seen]):
                in_cell = group.cell == cell
                rows, weights = group.rows[in_cell], group.weights[in_cell]
                takers = rows[absent := ~group.seen[in_cell]]
                predicted, pools, masses = _matched(
                    patterns, rows, absent, uniform[rows, 0], bool(sample.history)
                )
                total = weights @ (completed[rows] - np.nan_to_num(sample.y[rows]))
                # The bootstrap is to move the estimates, and not who is missing.
                shares = [w / w.sum() for w in (sample.weights[takers], weights[absent])]
                mean = total / weights[absent].sum() + np.subtract(*shares) @ predicted
                chances = _chances(values := y[pools], masses, shares[0], mean)
                picks = (chances.cumsum(axis=1)[:, :-1] < uniform[takers, 1:]).sum(axis=1)
                y[takers] = values[np.arange(len(takers)), picks]
        yield _completed_frame(sample, y)


def _drawn_shifts(completion: Completion, fit: Fit, rng: np.random.Generator) -> Array | float:
    """Draw each arm's shift from the fit's allowance, for the rows whose alpha is unknown."""
    if (allowance := fit.allowance) is None:
        return 0.0
    arms = completion.data.arms
    moves = allowance_from(allowance.sd * np.eye(arms.max() + 1), allowance.level, allowance.gap)
    return (moves @ rng.standard_normal(moves.shape[1]))[arms] * open_rows(completion, fit.alphas)


def _alpha_sampler(
    completion: Completion, fit: Fit
) -> Callable[[Array, np.random.Generator], list[float]]:
    """Return what draws the alphas, as log odds, with the fit's errors and within their ranges."""
    alphas, influence = fit.alphas, fit.alpha_influence
    values = np.array([alpha.value for alpha in alphas])
    errors = np.nan_to_num([fit.effects.take([alpha.name]).se.item() for alpha in alphas])
    if influence is None:
        influence = np.zeros((len(completion.data.y), len(alphas)))
    linear = np.sqrt(np.diag(completion.data.sampling.covariance(influence)))
    ranges = [alpha.plausible or alpha.search or alpha.allowed for alpha in alphas]
    low, high = np.array([(min(ends), max(ends)) for ends in ranges]).T
    is_unknown = np.array([bool(alpha.plausible) and not alpha.estimated for alpha in alphas])
    centre, scale = values, 1.0
    if completion.spec.link == "probit":
        centre, scale = np.array([_logit_alpha(completion, fit)]), LOG_ODDS["probit"]

    def draw(factors: Array, rng: np.random.Generator) -> list[float]:
        # Alpha moves with the weights, since its error is correlated with the donors'.
        scores = rng.standard_normal(len(alphas))
        np.divide((factors - 1) @ influence, linear, out=scores, where=linear > 0)
        drawn = np.clip(values + errors * scores, low, high)
        drawn[is_unknown] = rng.uniform(low[is_unknown], high[is_unknown])
        return (centre + scale * (drawn - values)).tolist()

    return draw


def _logit_alpha(completion: Completion, fit: Fit) -> float:
    """Return the alpha at which logit odds give the mean of a fit with the probit link."""
    weights, guess = completion.data.weights, LOG_ODDS["probit"] * fit.alphas[0].value

    def excess(alpha: float) -> float:
        return (
            np.average(completion.at([alpha]).outcome.values, None, weights) - fit.effects.values[0]
        )

    ends = guess + np.array([-1, 1]) / completion.groups[0].sd
    return brentq(excess, *ends) if guess and excess(ends[0]) * excess(ends[1]) < 0 else guess


def _by_pattern(
    completion: Completion, alphas: Sequence[float], count: int, sampling_weights: Array
) -> tuple[Array, Array]:
    """Return all rows' predictions and masses, for those who left after so many visits."""
    data = completion.data
    predicted, mass = np.zeros((2, len(data.y)))
    for group, alpha in zip(completion.groups, alphas, strict=True):
        weights = group.weights.copy()
        for stand_ins in group.stand_ins(Variable(alpha)):
            stage, rows = stand_ins.stage, group.rows[stand_ins.stage.rows]
            if (data.attended[rows[~stage.is_donor]] == count).all():
                # By now, the completers also stand for those who left later.
                weights[stage.rows] = stand_ins.weights.values
                mass[rows] = stand_ins.weights.values * stand_ins.odds.values
        # A weight may tell of the outcome, as it does if sampling depended on that.
        others = beside(sampling_weights[group.rows], data.visits[group.rows, :count])
        predicted[group.rows] = _predicted(group, others, weights, data.attended >= count)
    return predicted, mass


def _predicted(group: ResponseGroup, others: Array, weights: Array, present: Mask) -> Array:
    """Regress the respondents' outcomes on every term, with common slopes for a thin cell."""
    terms = beside(group.x, group.v[:, 1:], group.design("shadow")[:, 1:], others)
    terms, mass = whitened(terms, group.weights * present[group.rows]), weights * group.seen
    cells = group.cell == np.unique(group.cell)[:, None]
    pooled = beside(cells.T, terms[:, 1:])
    predicted = pooled @ least_squares(pooled, group.y, mass)
    for cell in cells:
        if effective_size(mass[cell]) >= _PER_TERM * terms.shape[1]:
            rest = least_squares(terms[cell], (group.y - predicted)[cell], mass[cell])
            predicted[cell] += terms[cell] @ rest
    return predicted


def _cluster_effects(
    completion: Completion, predicted: Array, unit: Index, factors: Array, rng: np.random.Generator
) -> Array:
    """Draw each row's random intercept from its posterior, with variance components by moments."""
    seen = completion.data.seen
    residual = seen * (completion.data.y - predicted)
    sizes, sums, squares = (np.bincount(unit, values) for values in (seen, residual, residual**2))
    weights = np.zeros(len(sizes))
    weights[unit] = factors
    variance, pairs = weights @ squares / (weights @ sizes), weights @ (sizes - 1).clip(0)
    between = weights @ ((sums**2 - squares) / sizes.clip(1)) / pairs if pairs else 0.0
    if between <= 0:
        return np.zeros(len(unit))
    within = np.maximum(variance - between, 1e-6 * between)
    precision = 1 / between + sizes / within
    return (sums / within / precision + rng.standard_normal(len(sizes)) / np.sqrt(precision))[unit]


def _matched(
    patterns: Sequence[_Pattern], rows: Index, absent: Mask, uniform: Array, has_visits: bool
) -> tuple[Array, Index, Array]:
    """Return the prediction of each of a cell's nonrespondents, its donors and their masses."""
    donors, takers = rows[~absent], rows[absent]
    size = min(len(donors), _DONORS, max(len(donors) // 4, 5))
    if has_visits:
        size = max(size, min(isqrt(len(donors)), _DONORS_GIVEN_VISITS))
    found, positions = [], []
    for pattern in patterns:
        if (left := pattern.rows[takers]).any():
            pools = donors[_pools(pattern.predicted[rows], ~absent, uniform, size)[left]]
            found.append((pattern.predicted[takers[left]], pools, pattern.mass[pools]))
            positions.append(np.flatnonzero(left))
    order = np.argsort(np.concatenate(positions))
    predicted, pools, masses = (np.concatenate(parts)[order] for parts in zip(*found, strict=True))
    return predicted, pools, masses


def _pools(predicted: Array, seen: Mask, uniform: Array, size: int) -> Index:
    """Return each nonrespondent's neighbours among the respondents, by their predictions."""
    # Predictions that differ by rounding alone are tied, and ties are in random order.
    order = np.argsort(predicted)
    steps = np.diff(predicted[order]) > 1e-9 * np.abs(predicted).max() + 1e-300
    level = np.r_[0, steps.cumsum()][np.argsort(order)]
    key, count = level + uniform, int(seen.sum())
    donors = np.argsort(key[seen])
    start, first, last = np.searchsorted(
        key[seen][donors], [key[~seen], level[~seen], level[~seen] + 1]
    )
    # Where enough donors are tied with it, a nonrespondent takes no others.
    is_tied = last - first >= size
    low, high = np.where(is_tied, first, 0), np.where(is_tied, last, count) - size
    return donors[np.clip(start - size // 2, low, high)[:, None] + np.arange(size)]


def _chances(values: Array, mass: Array, shares: Array, mean: float) -> Array:
    """
    Return each pool's chances: its donors' masses, tilted so that the draws have this mean.

    Small pools weaken the odds and cannot extrapolate, which would otherwise bias the draws.
    """
    log_mass, tilt = np.log(mass.clip(1e-300)), 0.0
    scaled = (values - mean) / (values.std() or 1.0)
    # Newton's method, in short steps. A mean beyond the pools' reach is approached.
    for _ in range(30):
        chances = softmax(log_mass + tilt * scaled, axis=1)
        means = (chances * scaled).sum(axis=1)
        excess, slope = shares @ means, shares @ ((chances * scaled**2).sum(axis=1) - means**2)
        if abs(excess) < 1e-4 or slope < 1e-12:
            break
        tilt -= np.clip(excess / slope, -0.5, 0.5)
    return chances


def _completed_frame(sample: Sample, y: Array) -> pd.DataFrame:
    """Return a copy of the user's frame in which the rows that the fit used have this outcome."""
    frame = sample.frame.copy()
    is_column = sample.outcome in frame
    values = sample.outcomes(frame).copy() if is_column else np.full(len(frame), np.nan)
    values[sample.rows] = y
    frame[sample.outcome] = values
    return frame
