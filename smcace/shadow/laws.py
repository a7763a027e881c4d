"""
The law of the shadow terms given the other covariates, as a few atoms.

A row's terms are ``base + atom``: the base follows from its other covariates, and the atom is a
level of a discrete shadow variable or a residual of a continuous one.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from smcace.core.kernel import linear_bins
from smcace.core.linalg import Array, Index, gram, pseudo_inverse
from smcace.core.newton import Failure, maximize


class Atoms(NamedTuple):
    """
    The atoms at given coefficients.

    ``offset`` is each one's part of the linear predictor and ``log_share`` its chance, by row or
    for all rows. ``terms`` are their mean terms, and ``squares(load)`` is the loaded sum of
    their mean outer products. ``spread`` carries values at the atoms back to the rows.
    """

    offset: Array
    log_share: Array
    terms: Array
    squares: Callable[[Array], Array]
    spread: Callable[[Array], Array]
    width: float = 0.0


class ScoreDerivatives(NamedTuple):
    """
    What a law needs to know of how the pseudo-score moves with it.

    ``slopes[k, l]`` is the derivative in atom k's log chance, summed over rows with the law's
    l-th covariate as a factor; ``mean_slope[k]`` is the derivative of ``slopes[k, 0]`` in the
    atom's terms, one for one. Score and Hessian have the scale, if any, last.
    """

    slopes: Array
    mean_slope: Array
    score: Array
    hessian: Array


class DiscreteLaw:
    """A multinomial logit of the levels on v; ``levels`` holds each level's terms."""

    def __init__(self, x: Array, levels: Array, level: Index, v: Array, weights: Array) -> None:
        self.base, self.v, self._levels, self._weights = x - levels[level], v, levels, weights
        self._level, self._is_level = level, np.eye(len(levels))[level][:, 1:]
        start = np.zeros((len(levels) - 1) * v.shape[1])
        self._fitted = maximize(self._objective, start)
        self.failure = self._fitted.failure
        self._log_share = self._log_shares(self._fitted.theta)

    def _log_shares(self, coefficients: Array) -> Array:
        index = self.v @ coefficients.reshape(-1, self.v.shape[1]).T
        return log_softmax(np.column_stack([np.zeros(len(index)), index]), axis=1)

    def _objective(self, coefficients: Array, order: int) -> tuple[float, Array, Array]:
        log_share = self._log_shares(coefficients)
        share, w = np.exp(log_share[:, 1:]), self._weights
        levels = range(share.shape[1])
        blocks = [
            [gram(self.v, w * share[:, j] * (share[:, k] - (j == k))) for k in levels]
            for j in levels
        ]
        value = float(w @ log_share[np.arange(len(w)), self._level])
        return value, (((self._is_level - share).T * w) @ self.v).ravel(), np.block(blocks)

    def atoms(self, beta: Array) -> Atoms:
        levels = self._levels
        return Atoms(
            levels @ beta,
            self._log_share,
            levels,
            lambda load: gram(levels, load),
            lambda values: values[self._level],
        )

    def influence(self, beta: Array, derivatives: ScoreDerivatives) -> Array:
        """Return each row's influence on the pseudo-score through the fitted chances."""
        slopes = derivatives.slopes[1:]
        lever = pseudo_inverse(self._fitted.information) @ slopes.reshape(-1, slopes.shape[-1])
        surprise = self._weights[:, None] * (self._is_level - np.exp(self._log_share[:, 1:]))
        pairs = zip(surprise.T, lever.reshape(slopes.shape), strict=True)
        return np.asarray(sum(residual[:, None] * (self.v @ part) for residual, part in pairs))


class ContinuousLaw:
    """
    Least squares of the shadow columns on v, with residuals independent of v.

    The residuals' part of the predictor is binned on ``nodes`` points. Base and atoms have v
    and -v as further terms, with coefficient zero: the derivatives in those give the effect of
    the least-squares fit on the score.
    """

    failure = Failure.NONE

    def __init__(self, x: Array, shadows: int, v: Array, weights: Array, nodes: int) -> None:
        self._design, self._weights, self._nodes, self._shadows = v, weights, nodes, shadows
        self._inverse = pseudo_inverse(gram(v, weights))
        self._rest = np.zeros(x.shape)
        s = x[:, -shadows:]
        self._rest[:, -shadows:] = s - v @ (self._inverse @ ((v.T * weights) @ s))
        self.base, self.v = np.hstack([x - self._rest, v]), v[:, :1]

    @cached_property
    def _terms(self) -> Array:
        return np.hstack([self._rest, -self._design])

    def atoms(self, beta: Array) -> Atoms:
        index, w = self._rest @ beta, self._weights
        low, width = index.min(), max(np.ptp(index), 1e-12) / (self._nodes - 1)
        bins = linear_bins((index - low)[:, None] / width, self._nodes)
        mass = bins.T @ w
        used = np.flatnonzero(mass > 1e-12 * w.min())
        bins, mass = bins[:, used], mass[used]
        return Atoms(
            low + width * used,
            np.log(mass / w.sum())[None],
            bins.T @ (w[:, None] * self._terms) / mass[:, None],
            lambda load: gram(self._terms, w * (bins @ (load / mass))),
            lambda values: w[:, None] * (bins @ (values / mass[:, None])),
            width,
        )

    def influence(self, beta: Array, derivatives: ScoreDerivatives) -> Array:
        """Return each row's influence on the pseudo-score as a residual, and through the fit."""
        atoms, size = self.atoms(beta), len(beta)
        extra, shadow = slice(size, self.base.shape[1]), slice(size - self._shadows, size)
        # A row's residual stands in for its node's mean residual.
        centred = derivatives.slopes[:, 0].copy()
        centred[:, shadow] -= derivatives.mean_slope[:, None] * atoms.terms[:, shadow]
        result = atoms.spread(centred)
        result[:, shadow] += atoms.spread(derivatives.mean_slope[:, None]) * self._rest[:, shadow]
        lever = (self._design * self._weights[:, None]) @ self._inverse
        result += (self._rest @ beta)[:, None] * (lever @ derivatives.hessian[extra])
        result[:, shadow] += (lever @ derivatives.score[extra])[:, None] * self._rest[:, shadow]
        return result
