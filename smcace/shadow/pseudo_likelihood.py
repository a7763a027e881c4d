"""The likelihood of the shadow terms given the outcome, which holds among respondents."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from smcace.core.linalg import Array, Index, Mask, gram
from smcace.core.newton import TOLERANCE, Failure, Optimum, maximize
from smcace.likelihood.families import FAMILIES, MEAN, SCALE, Terms
from smcace.shadow.laws import Atoms, ContinuousLaw, DiscreteLaw, ScoreDerivatives

_BLOCK = 16_000  # cells of rows by atoms at a time, so that they stay in the cache
# In whitened terms: log odds, log rates, or residual SDs of the outcome, per SD.
_DIVERGED = {"binomial": 15.0, "poisson": 30.0, "normal": np.inf}
# Below this ratio of its eigenvalues, the information is singular.
_FLAT = 1e-7


class Poisson:
    """A log-linear model for counts; the density lacks the factorial, which cancels."""

    has_scale = False

    def mean(self, index: Array) -> tuple[Array, Array]:
        return np.exp(index), np.exp(index)

    def density(self, y: Array, index: Array, log_scale: Array, order: int) -> Terms:
        rate = np.exp(np.minimum(index, 100))
        return Terms(y * index - rate, {MEAN: y - rate}, {(MEAN, MEAN): -rate})


OUTCOMES: dict[str, Any] = {name: FAMILIES[name] for name in ("normal", "binomial")}
OUTCOMES["poisson"] = Poisson()


class Block(NamedTuple):
    """Some respondents against all atoms: log D, the atoms' chances given y, and log f."""

    rows: Index
    log_total: Array
    posterior: Array
    terms: Terms


class Regression:
    """The respondents' own likelihood; theta is beta on whitened x, then any log sigma."""

    def __init__(self, family: str, y: Array, seen: Mask, x: Array, weights: Array) -> None:
        self.name, self.family = family, OUTCOMES[family]
        self.y, self.x, self.weights = y, x, weights
        self.rows, self.size = np.flatnonzero(seen & (weights > 0)), x.shape[1]

    def terms(self, theta: Array) -> Terms:
        index = self.x[self.rows] @ theta[: self.size]
        return self.family.density(self.y[self.rows], index, np.full(len(index), theta[-1]), 2)

    def scores(self, theta: Array) -> Array:
        """Return the respondents' weighted scores."""
        first = self.terms(theta).first
        columns = [self.x[self.rows] * first[MEAN][:, None]]
        columns += [first[SCALE]] if SCALE in first else []
        return self.weights[self.rows, None] * np.column_stack(columns)

    def __call__(self, theta: Array, order: int) -> tuple[float, Array, Array]:
        x, w, terms = self.x[self.rows], self.weights[self.rows], self.terms(theta)
        hessian = gram(x, w * terms.second[MEAN, MEAN])
        if self.family.has_scale:
            cross = (w * terms.second[MEAN, SCALE]) @ x
            hessian = _bordered(hessian, cross, float(w @ terms.second[SCALE, SCALE]))
        return float(w @ terms.value), self.scores(theta).sum(axis=0), hessian

    def fit(self) -> Optimum:
        """Return the complete-case fit."""
        start = np.zeros(self.size + self.family.has_scale)
        if self.name == "poisson":
            start[0] = np.log(np.average(self.y[self.rows], weights=self.weights[self.rows]))
        return maximize(self, start)


def _bordered(matrix: Array, edge: Array, corner: float) -> Array:
    return np.block([[matrix, edge[:, None]], [edge, corner]])


class PseudoLikelihood:
    """The sum over respondents of ``log f(y | terms) - log D``, with D the mean of f by the law."""

    def __init__(self, regression: Regression, law: DiscreteLaw | ContinuousLaw) -> None:
        self.regression, self.law = regression, law
        width, size = law.base.shape[1], regression.size
        has_scale = regression.family.has_scale
        # Theta's places among the derivatives, which cover the law's further terms too.
        self._places = np.array([*range(size), width] if has_scale else range(size))

    def blocks(self, theta: Array, atoms: Atoms) -> Iterator[Block]:
        """Go through the respondents; the cost is their number times that of the atoms."""
        model, step = self.regression, max(_BLOCK // len(atoms.offset), 1)
        base = self.law.base[:, : model.size] @ theta[: model.size]
        for start in range(0, len(model.rows), step):
            rows = model.rows[start : start + step]
            index = base[rows, None] + atoms.offset
            terms = model.family.density(model.y[rows, None], index, theta[-1:], 2)
            joint = terms.value + atoms.log_share[rows if len(atoms.log_share) > 1 else 0]
            top = joint.max(axis=1)
            posterior = np.exp(joint - top[:, None])
            total = posterior.sum(axis=1)
            yield Block(rows, top + np.log(total), posterior / total[:, None], terms)

    def _gradients(self, block: Block, atoms: Atoms) -> Array:
        """The gradient of each row's log D."""
        first, slope = block.terms.first, block.posterior * block.terms.first[MEAN]
        gradient = slope.sum(axis=1)[:, None] * self.law.base[block.rows] + slope @ atoms.terms
        if SCALE not in first:
            return gradient
        return np.column_stack([gradient, np.einsum("ik,ik->i", block.posterior, first[SCALE])])

    def _denominator(self, theta: Array) -> tuple[float, Array, Array]:
        """The weighted sum of log D, with its gradient and Hessian."""
        atoms = self.law.atoms(theta[: self.regression.size])
        width, has_scale = self.law.base.shape[1], self.regression.family.has_scale
        value, score = 0.0, np.zeros(width + has_scale)
        hessian, load = np.zeros((len(score), len(score))), np.zeros(len(atoms.offset))
        for block in self.blocks(theta, atoms):
            w, base = self.regression.weights[block.rows], self.law.base[block.rows]
            (_, first, second), mass = block.terms, w[:, None] * block.posterior
            gradients = self._gradients(block, atoms)
            bend = mass * (second[MEAN, MEAN] + first[MEAN] ** 2)
            cross = base.T @ (bend @ atoms.terms)
            curvature = gram(base, bend.sum(axis=1)) + cross + cross.T
            load += bend.sum(axis=0)
            if has_scale:
                mixed = mass * (second[MEAN, SCALE] + first[MEAN] * first[SCALE])
                edge = mixed.sum(axis=1) @ base + mixed.sum(axis=0) @ atoms.terms
                corner = np.vdot(mass, second[SCALE, SCALE] + first[SCALE] ** 2)
                curvature = _bordered(curvature, edge, float(corner))
            value += w @ block.log_total
            score += w @ gradients
            hessian += curvature - gram(gradients, w)
        hessian[:width, :width] += atoms.squares(load)
        return value, score, hessian

    def __call__(self, theta: Array) -> tuple[float, Array, Array]:
        value, score, hessian = self.regression(theta, 2)
        log_d, d_score, d_hessian = self._denominator(theta)
        places = self._places
        return value - log_d, score - d_score[places], hessian - d_hessian[np.ix_(places, places)]

    def fit(self, start: Array, maxiter: int) -> Optimum:
        """Solve the score equations; ``failure`` says why the result is no proper maximum."""
        limit, size = _DIVERGED[self.regression.name], self.regression.size
        at = lru_cache(1)(lambda *theta: self(np.array(theta)))

        def reason_to_stop(theta: Array) -> Failure:
            if np.abs(theta[:size]).max() > limit or np.abs(theta[size:]).max(initial=0) > 8:
                return Failure.RUNAWAY
            _, score, hessian = at(*theta)
            _, step, indefinite = dposv(-hessian, score)
            is_near = not indefinite and score @ step < 1 and np.abs(step).max() < 0.1
            return Failure.NEARBY if is_near else Failure.NONE

        theta, iterations, failure = start, 0, Failure.NEARBY
        while failure == Failure.NEARBY:
            _, score, hessian = at(*theta)
            if reason_to_stop(theta) != Failure.NEARBY:
                left = maxiter - iterations
                optimum = maximize(lambda t, _: at(*t), theta, maxiter=left, abandon=reason_to_stop)
                theta, iterations = optimum.theta, iterations + optimum.iterations
                failure = optimum.failure
            elif score @ (step := np.linalg.solve(-hessian, score)) < TOLERANCE:
                failure = Failure.NONE
            elif iterations >= maxiter:
                failure = Failure.ITERATION_LIMIT
            else:
                # The binned score is not quite the binned value's slope, so skip the line search.
                theta, iterations = theta + step, iterations + 1
        value, _, hessian = at(*theta)
        sizes = np.linalg.eigvalsh(-hessian)
        if not failure and sizes[0] <= _FLAT * sizes[-1]:
            failure = Failure.FLAT
        return Optimum(theta, value, -hessian, iterations, self.law.failure or failure)

    def scores(self, theta: Array) -> Array:
        """Return each row's influence on the score, as a respondent and through the law."""
        model, law = self.regression, self.law
        atoms, (_, score, hessian) = law.atoms(theta[: model.size]), self._denominator(theta)
        result, width = np.zeros((len(model.y), len(score))), law.base.shape[1]
        slopes = np.zeros((len(atoms.offset), law.v.shape[1], len(score)))
        mean_slope = np.zeros(len(atoms.offset))
        for block in self.blocks(theta, atoms):
            w, gradients = model.weights[block.rows, None], self._gradients(block, atoms)
            result[block.rows] = w * gradients
            for j, factor in enumerate(law.v[block.rows].T):
                mass = w * factor[:, None] * block.posterior
                slope = mass * block.terms.first[MEAN]
                slopes[:, j] -= mass.T @ gradients
                slopes[:, j, :width] += slope.T @ law.base[block.rows]
                slopes[:, j, :width] += slope.sum(axis=0)[:, None] * atoms.terms
                if model.family.has_scale:
                    slopes[:, j, -1] += (mass * block.terms.first[SCALE]).sum(axis=0)
                if j == 0:
                    mean_slope += slope.sum(axis=0)
        result += law.influence(
            theta[: model.size], ScoreDerivatives(slopes, mean_slope, score, hessian)
        )
        result = -result[:, self._places]
        result[model.rows] += model.scores(theta)
        return result
