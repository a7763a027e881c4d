"""
Multiple imputation by predictive mean matching, with donors weighted by their odds of nonresponse.

Each copy reweights the sampling units by the Bayesian bootstrap, and moves alpha to match.
Where alpha is unknown, it draws a shift from the allowance.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import softmax

from smcace.core.linalg import Array, Index, Mask, beside, effective_size, least_squares
from smcace.core.links import LOG_ODDS
from smcace.core.sampling import Sampling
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
# A cell needs this many respondents, in effect, for each slope of its own.
_PER_TERM = 10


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
        predicted = np.zeros(sample.nobs)
        for group in again.groups:
            predicted[group.rows] = _predicted(group, sample.weights[group.rows])
        if sample.sampling.clustered:
            predicted += _cluster_effects(again, predicted, unit_rank, factors, rng)
        y, uniform = sample.y.copy(), rng.random((sample.nobs, 2))[row_rank]
        completed = again.at(alphas).outcome.values + _drawn_shifts(completion, fit, rng)
        for group, alpha in zip(again.groups, alphas, strict=True):
            for cell in np.unique(group.cell[~group.seen]):
                rows, weights = group.rows[own := group.cell == cell], group.weights[own]
                seen, mass = group.seen[own], group.odds(alpha).mass[own]
                donors, takers = rows[seen], rows[~seen]
                total = weights @ (completed[rows] - np.nan_to_num(sample.y[rows]))
                # The bootstrap is to move the estimates, and not who is missing.
                shares = [w / w.sum() for w in (sample.weights[takers], weights[~seen])]
                mean = total / weights[~seen].sum() + np.subtract(*shares) @ predicted[takers]
                pools = _pools(predicted[rows], seen, uniform[rows, 0])
                values = y[donors][pools]
                chances = _chances(values, mass[seen][pools], shares[0], mean)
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
    low, high = np.array([(min(own), max(own)) for own in ranges]).T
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


def _predicted(group: ResponseGroup, sampling_weights: Array) -> Array:
    """Regress the respondents' outcomes on every term, with common slopes for a thin cell."""
    # A weight may tell of the outcome, as it does if sampling depended on that.
    terms = beside(group.x, group.v[:, 1:], group.design("shadow")[:, 1:], sampling_weights)
    terms, mass = whitened(terms, group.weights), group.weights * group.seen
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
    sizes, sums, squares = (np.bincount(unit, own) for own in (seen, residual, residual**2))
    weights = np.zeros(len(sizes))
    weights[unit] = factors
    variance, pairs = weights @ squares / (weights @ sizes), weights @ (sizes - 1).clip(0)
    between = weights @ ((sums**2 - squares) / sizes.clip(1)) / pairs if pairs else 0.0
    if between <= 0:
        return np.zeros(len(unit))
    within = np.maximum(variance - between, 1e-6 * between)
    precision = 1 / between + sizes / within
    return (sums / within / precision + rng.standard_normal(len(sizes)) / np.sqrt(precision))[unit]


def _pools(predicted: Array, seen: Mask, uniform: Array) -> Index:
    """Return each nonrespondent's neighbours among the respondents, by their predictions."""
    # Predictions that differ by rounding alone are tied, and ties are in random order.
    order = np.argsort(predicted)
    steps = np.diff(predicted[order]) > 1e-9 * np.abs(predicted).max() + 1e-300
    level = np.r_[0, steps.cumsum()][np.argsort(order)]
    key, count = level + uniform, int(seen.sum())
    donors, size = np.argsort(key[seen]), min(count, _DONORS, max(count // 4, 5))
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
    own = sample.outcome in sample.frame
    values = sample.outcomes(sample.frame).copy() if own else np.full(len(sample.frame), np.nan)
    values[sample.rows] = y
    frame = sample.frame.copy()
    frame[sample.outcome] = values
    return frame
