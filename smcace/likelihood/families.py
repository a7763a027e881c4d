"""Outcome families: what one stratum adds to a row's log-likelihood, with derivatives."""

from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import expit, logit

from smcace.core.linalg import Array
from smcace.core.links import LOGIT, Link

# The predictors of a stratum: x'beta, log sigma, alpha, phi'u, and its class's log odds.
MEAN, SCALE, ALPHA, BASELINE, SHARE = range(5)


class Terms(NamedTuple):
    """A log-likelihood, strata by rows, and its nonzero derivatives in the predictors."""

    value: Array
    first: dict[int, Array]
    second: dict[tuple[int, int], Array]


class Family(Protocol):
    """The law of the outcome within a stratum."""

    has_scale: bool

    def mean(self, index: Array) -> tuple[Array, Array]:
        """Return the outcome's mean at the linear index, and its slope."""

    def start(self, coefficients: Array) -> Array:
        """Turn least-squares coefficients on a whitened design into starting values."""

    def density(self, y: Array, index: Array, log_scale: Array, order: int) -> Terms:
        """Return the log density of a seen outcome."""

    def nonresponse(
        self, index: Array, log_scale: Array, alpha: Array, baseline: Array, link: Link, order: int
    ) -> Terms:
        """Return the log chance of not responding, averaged over the outcome."""


class Normal:
    """A normal linear model."""

    has_scale = True

    def mean(self, index: Array) -> tuple[Array, Array]:
        return index, np.ones_like(index)

    def start(self, coefficients: Array) -> Array:
        return coefficients

    def density(self, y: Array, index: Array, log_scale: Array, order: int) -> Terms:
        precision = np.exp(-log_scale)
        z = (y - index) * precision
        square, slope = z * z, z * precision
        value = -0.5 * square - (log_scale + 0.9189385332046727)
        terms = Terms(value, {MEAN: slope, SCALE: square - 1}, {})
        if order == 2:
            terms.second[MEAN, MEAN] = -precision * precision
            terms.second[MEAN, SCALE] = -2 * slope
            terms.second[SCALE, SCALE] = -2 * square
        return terms

    def nonresponse(
        self, index: Array, log_scale: Array, alpha: Array, baseline: Array, link: Link, order: int
    ) -> Terms:
        sigma = np.exp(log_scale)
        s = alpha * sigma
        value, l_m, l_s, *curvature = link.log_nonresponse(alpha * index + baseline, s, order)
        first = {MEAN: alpha * l_m, SCALE: s * l_s, ALPHA: index * l_m + sigma * l_s, BASELINE: l_m}
        if order < 2:
            return Terms(value, first, {})
        l_mm, l_ms, l_ss = curvature
        l_ma, l_sa = index * l_mm + sigma * l_ms, index * l_ms + sigma * l_ss
        second = {
            (MEAN, MEAN): alpha * alpha * l_mm,
            (MEAN, SCALE): alpha * s * l_ms,
            (MEAN, ALPHA): l_m + alpha * l_ma,
            (MEAN, BASELINE): alpha * l_mm,
            (SCALE, SCALE): s * (l_s + s * l_ss),
            (SCALE, ALPHA): sigma * l_s + s * l_sa,
            (SCALE, BASELINE): s * l_ms,
            (ALPHA, ALPHA): index * l_ma + sigma * l_sa,
            (ALPHA, BASELINE): l_ma,
            (BASELINE, BASELINE): l_mm,
        }
        return Terms(value, first, second)


class Binomial:
    """A logistic regression."""

    has_scale = False

    def mean(self, index: Array) -> tuple[Array, Array]:
        p = expit(index)
        return p, p * (1 - p)

    def start(self, coefficients: Array) -> Array:
        p = np.clip(coefficients[0], 0.02, 0.98)
        slopes = coefficients[1:] / (p * (1 - p))
        return np.r_[logit(p), slopes / max(1.0, float(np.linalg.norm(slopes)))]

    def density(self, y: Array, index: Array, log_scale: Array, order: int) -> Terms:
        sign = 2 * y - 1
        value, slope, bend = LOGIT.log_cdf(sign * index)
        return Terms(value, {MEAN: sign * slope}, {(MEAN, MEAN): bend})

    def nonresponse(
        self, index: Array, log_scale: Array, alpha: Array, baseline: Array, link: Link, order: int
    ) -> Terms:
        log_zero, p, bend = LOGIT.log_cdf(-index)
        miss0, g0, h0 = link.log_cdf(-baseline)
        miss1, g1, h1 = link.log_cdf(-baseline - alpha)
        # q is the chance that the missing outcome is 1.
        log_rest, q, q_bend = LOGIT.log_cdf(miss0 - miss1 - index)
        first = {MEAN: q - p, ALPHA: -q * g1, BASELINE: (q - 1) * g0 - q * g1}
        terms = Terms(log_zero + miss0 - log_rest, first, {})
        if order == 2:
            gap = g0 - g1
            terms.second[MEAN, MEAN] = bend - q_bend
            terms.second[MEAN, ALPHA] = q_bend * g1
            terms.second[MEAN, BASELINE] = -q_bend * gap
            terms.second[ALPHA, ALPHA] = q * h1 - q_bend * g1 * g1
            terms.second[ALPHA, BASELINE] = q * h1 + q_bend * g1 * gap
            terms.second[BASELINE, BASELINE] = (1 - q) * h0 + q * h1 - q_bend * gap * gap
        return terms


FAMILIES: dict[str, Family] = {"normal": Normal(), "binomial": Binomial()}
