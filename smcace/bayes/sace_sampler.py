"""
The modes of the SACE model's posterior, and a Markov chain that starts from them.

Imputing the strata alone mixes slowly, since the data say little about who is in which. So each
sweep has three moves: a Gibbs draw for the smaller strata's outcomes, which copes with a stratum
that is nearly empty; a jump between rival modes; and a Hamiltonian step with the strata summed out.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from smcace.bayes.sace_mixture import Component, Mixture, State
from smcace.core.linalg import Array, Mask
from smcace.core.links import MAX_SPREAD

_ACCEPTANCE = 0.8
_MOST_STEPS = 24
# A mode with less than exp(-this) of the best one's mass cannot move any figure.
NEGLIGIBLE = 10.0


class Mode(NamedTuple):
    """``root`` is the symmetric square root of the covariance, and ``inverse`` undoes it."""

    centre: Array
    root: Array
    inverse: Array
    log_volume: float
    log_mass: float

    def standardise(self, theta: Array) -> Array:
        return self.inverse @ (theta - self.centre)


def climb(mixture: Mixture, start: Array) -> Mode:
    """Return the mode above a starting point."""

    def descent(theta: Array) -> tuple[float, Array]:
        state = mixture(theta)
        return -state.value, -state.gradient

    with np.errstate(all="ignore"):
        optimum = minimize(descent, start, jac=True, method="L-BFGS-B", options={"maxcor": 30})
    steps = 1e-5 * np.eye(len(start))
    bend = np.array([descent(optimum.x + step)[1] - optimum.jac for step in steps]) / 1e-5
    values, vectors = np.linalg.eigh((bend + bend.T) / 2)
    # No direction is wider than the vaguest prior.
    sd = np.maximum(values, mixture.precision[mixture.precision > 0].min()) ** -0.5
    volume = float(np.log(sd).sum())
    root, inverse = (vectors * sd) @ vectors.T, (vectors / sd) @ vectors.T
    return Mode(optimum.x, root, inverse, volume, volume - optimum.fun)


def rivals(modes: Sequence[Mode]) -> list[Mode]:
    """Return the distinct modes whose mass matters, the heaviest first."""
    ranked = sorted(modes, key=lambda mode: -mode.log_mass)
    kept = ranked[:1]
    for mode in ranked[1:]:
        apart = all(np.linalg.norm(heavier.standardise(mode.centre)) > 1 for heavier in kept)
        if apart and mode.log_mass > ranked[0].log_mass - NEGLIGIBLE:
            kept.append(mode)
    return kept


class Chain(NamedTuple):
    """The draws, the strata's shares in each, and the rows' mean membership."""

    theta: Array
    shares: Array
    membership: Array


@dataclass(frozen=True)
class Sampler:
    """Chains start from the modes in turn, so that a failure to move between them shows."""

    mixture: Mixture
    modes: Sequence[Mode]

    def __call__(self, chain: int, warmup: int, draws: int, rng: np.random.Generator) -> Chain:
        home = self.modes[chain % len(self.modes)]
        root, step, visited = home.root, 0.3, []
        thetas, shares, membership = [], [], np.zeros(self.mixture.barred.shape)
        # A trajectory that overflows is simply rejected.
        with np.errstate(all="ignore"):
            state = self.mixture(home.centre + root @ rng.normal(0, 1.5, len(root)))
            state = state if np.isfinite(state.value) else self.mixture(home.centre)
            for sweep in range(warmup + draws):
                state = self._jump(self._gibbs(state, rng), rng)
                state, acceptance = self.hamiltonian_step(state, root, step, rng)
                if sweep < warmup:
                    step *= np.exp((acceptance - _ACCEPTANCE) / (sweep + 5) ** 0.5)
                    visited.append((state.theta, state.gradient))
                    if sweep in (warmup // 4, warmup // 2, 3 * warmup // 4):
                        root = _refitted(root, np.array(visited[sweep // 4 :]))
                else:
                    thetas.append(state.theta)
                    shares.append(state.shares)
                    membership += state.membership
        return Chain(np.array(thetas), np.array(shares), membership / draws)

    def _gibbs(self, state: State, rng: np.random.Generator) -> State:
        """Impute who is in LD and DL, and draw their regressions given that."""
        theta, (shape, scale) = state.theta, self.mixture.variance_prior
        for c in self.mixture.components[2:]:
            members = rng.random(len(c.x)) < state.membership[c.stratum, c.rows]
            seen = members[: len(c.y)]
            x, y = c.x[: len(c.y)][seen], c.y[seen]
            weight, moved = np.exp(-2 * theta[c.log_sd]), theta.copy()
            precision = weight * x.T @ x + np.diag(self.mixture.precision[c.beta])
            noise = np.linalg.cholesky(precision) @ rng.standard_normal(len(c.beta))
            moved[c.beta] = np.linalg.solve(precision, weight * y @ x + noise)
            theta = self._allow_for_alpha(c, members, theta, moved, rng)
            residual, moved = y - x @ theta[c.beta], theta.copy()
            variance = (scale + residual @ residual / 2) / rng.gamma(shape + len(y) / 2)
            moved[c.log_sd] = np.log(variance) / 2
            theta = self._allow_for_alpha(c, members, theta, moved, rng)
        return self.mixture(theta)

    def _allow_for_alpha(
        self, c: Component, members: Mask, theta: Array, moved: Array, rng: np.random.Generator
    ) -> Array:
        """Given an alpha, nonrespondents inform the outcome too: a conjugate draw only proposes."""
        if not np.exp(moved[c.log_sd]) * self.mixture.steepest <= MAX_SPREAD:
            return theta
        if not c.alpha:
            return moved
        gain = self.mixture.terms(c, moved)[0] - self.mixture.terms(c, theta)[0]
        return moved if _accepts((gain * members)[len(c.y) :].sum(), rng) else theta

    def _nearness(self, theta: Array) -> Array:
        """Probabilities that favour the modes close to a point."""
        distances = np.array([np.sum(mode.standardise(theta) ** 2) for mode in self.modes])
        volumes = np.array([mode.log_volume for mode in self.modes])
        return softmax(-volumes - (len(theta) + 4) / 2 * np.log1p(distances / 4))

    def _jump(self, state: State, rng: np.random.Generator) -> State:
        """Propose the point that lies in another mode as this one does in its own."""
        if (count := len(self.modes)) == 1:
            return state
        near = self._nearness(state.theta)
        i = rng.choice(count, p=near)
        j = (i + int(rng.integers(1, count))) % count
        here, there = self.modes[i], self.modes[j]
        new = self.mixture(there.centre + there.root @ here.standardise(state.theta))
        ratio = new.value - state.value + there.log_volume - here.log_volume
        ratio += np.log(self._nearness(new.theta)[j] / near[i])
        return new if _accepts(ratio, rng) else state

    def hamiltonian_step(
        self, state: State, root: Array, step: float, rng: np.random.Generator
    ) -> tuple[State, float]:
        """Take a Hamiltonian step in coordinates scaled by ``root``, and give its acceptance."""
        new = state
        # Varied steps get through narrow places, and varied lengths break up cycles.
        step *= rng.uniform(0.4, 1.3)
        momentum = rng.standard_normal(len(root))
        energy = momentum @ momentum / 2 - state.value
        for _ in range(min(int(rng.uniform(1, 3) / step) + 1, _MOST_STEPS)):
            momentum = momentum + step / 2 * (new.gradient @ root)
            new = self.mixture(new.theta + step * (root @ momentum))
            if new.value == -np.inf:
                return state, 0.0
            momentum = momentum + step / 2 * (new.gradient @ root)
        ratio = energy + new.value - momentum @ momentum / 2
        return new if _accepts(ratio, rng) else state, float(np.exp(np.minimum(ratio, 0)))


def _refitted(root: Array, visited: Array) -> Array:
    """
    Rescale so that the points visited and the gradients at them are spread alike.

    That is exact for a normal posterior from few points, and a compromise for any other.
    """
    points, gradients = np.linalg.solve(root, visited[:, 0].T), (visited[:, 1] @ root).T
    ridge = 10 / len(visited) * np.eye(len(root))
    point_cov, gradient_cov = np.cov(points) + ridge, np.cov(gradients) + ridge
    half, inverse = _power(gradient_cov, 0.5), _power(gradient_cov, -0.5)
    return root @ _power(inverse @ _power(half @ point_cov @ half, 0.5) @ inverse, 0.5)


def _power(symmetric: Array, power: float) -> Array:
    values, vectors = np.linalg.eigh(symmetric)
    return (vectors * np.maximum(values, 1e-12) ** power) @ vectors.T


def _accepts(log_ratio: Array | float, rng: np.random.Generator) -> bool:
    return bool(log_ratio > -rng.exponential())
