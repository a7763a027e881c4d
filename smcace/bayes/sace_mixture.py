"""
The SACE model's posterior density on scaled data, with the strata summed out.

Its scores also give the evidence that outcomes are not normal within a stratum.
"""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, softmax
from statsmodels.stats.stattools import jarque_bera

from smcace.bayes.sace_specification import SACESpecification
from smcace.core.linalg import Array, Index, least_squares, residuals
from smcace.core.links import LOGIT, MAX_SPREAD
from smcace.findings import Finding, Heap, ResidualShape
from smcace.inputs.sample import Sample
from smcace.inputs.scaling import ScaledSample
from smcace.likelihood.normality import SkewedStrata

_ROLES = {"strata": "strata", "response": "selection"}
_SHAPE_LEVEL = 0.001


class State(NamedTuple):
    """A point with its log density and gradient; ``membership`` is (stratum, row)."""

    theta: Array
    value: float
    gradient: Array
    membership: Array
    shares: Array


@dataclass(frozen=True)
class Component:
    """One stratum in one arm: its survivors' rows, respondents first, and its parameters."""

    stratum: int
    rows: slice
    y: Array
    x: Array
    u: Array
    alpha: float
    beta: Index
    log_sd: int
    phi: Index | None


class Mixture:
    """
    The log posterior as a function of one vector, on whitened terms and a standardised outcome.

    ``blocks`` gives the positions of ``strata_LD``, ``LL``, ``LL.log_sd``, ``response_LL1`` and
    so on. LL's last coefficient is the effect. Rows are held sorted by cell, in ``order``.
    """

    def __init__(self, outcome: Array, data: ScaledSample, spec: SACESpecification) -> None:
        self.spec, self.names, self.to_raw = spec, data.terms, data.to_raw
        prior, strata, responses = spec.prior, spec.strata, spec.responses
        (self.centre,), (shape, scale) = prior["centre"], prior["variance"]
        y, alphas = (outcome - self.centre) / spec.spread, [a * spec.spread for a in spec.alphas]
        treated, alive = data.labels["treatment"] == 1, data.labels["survived"] == 1
        self.order = np.lexsort((y, alive, treated))
        y, treated, alive = y[self.order], treated[self.order], alive[self.order]
        x, w, u = (data.designs[role][self.order] for role in ("outcome", "strata", "selection"))
        self.w, self.variance_prior = w.T.copy(), (shape, scale / spec.spread**2)
        self.blocks: dict[str, Index] = {}
        self.precision, self.steepest = np.empty(0), max(map(abs, alphas))

        def logit_sd(design: Array) -> Array:
            return np.repeat(prior["logit"], [1, design.shape[1] - 1])

        self.gamma = np.array([self._add(f"strata_{name}", logit_sd(w)) for name in strata[1:]])
        # A stratum's name gives its survival if treated, and then if not.
        lives = np.array([[name[1] == "L", name[0] == "L"] for name in strata])
        self.barred = np.where(lives[:, treated.astype(int)] == alive, 0, -np.inf)
        self.components = []
        for k, d in np.argwhere(lives):
            name, where = strata[k], np.flatnonzero(alive & (treated == d))
            rows = slice(where[0], where[-1] + 1)
            regressors = np.column_stack([x, treated - 0.5])[rows] if name == "LL" else x[rows]
            sd = (
                np.r_[prior["coefficient"] * x.shape[1], prior["effect"]][: regressors.shape[1]]
                / spec.spread
            )
            beta, (log_sd,) = self._add(name, sd), self._add(f"{name}.log_sd", np.array([np.inf]))
            phi = self._add(responses[name, d], logit_sd(u)) if (name, d) in responses else None
            seen = y[rows][~np.isnan(y[rows])]
            self.components.append(
                Component(k, rows, seen, regressors, u[rows], alphas[d], beta, log_sd, phi)
            )
        self.log_sd = np.flatnonzero(self.precision == 0)

    def _add(self, name: str, prior_sd: Array) -> Index:
        """Return a block's positions, making room for it if it is new."""
        if name not in self.blocks:
            self.blocks[name] = len(self.precision) + np.arange(len(prior_sd))
            self.precision = np.r_[self.precision, prior_sd**-2.0]
        return self.blocks[name]

    def __call__(self, theta: Array) -> State:
        sd = np.exp(theta[self.log_sd])
        if not (np.isfinite(theta).all() and sd.max() * self.steepest <= MAX_SPREAD):
            return State(theta, -np.inf, np.zeros(len(theta)), self.barred, np.empty(0))
        logits = np.zeros(self.barred.shape)
        logits[1:] = theta[self.gamma] @ self.w
        joint = logits + self.barred
        slopes = []
        for c in self.components:
            value, *derivatives = self.terms(c, theta)
            joint[c.stratum, c.rows] += value
            slopes.append(derivatives)
        (shares, log_total), (membership, log_joint) = _normalised(logits), _normalised(joint)

        shape, scale = self.variance_prior
        gradient = -self.precision * theta
        value = log_joint - log_total + gradient @ theta / 2
        value -= (2 * shape * np.log(sd) + scale / sd**2).sum()
        gradient[self.log_sd] = 2 * scale / sd**2 - 2 * shape
        gradient[self.gamma] += (membership[1:] - shares[1:]) @ self.w.T
        for c, (by_mean, by_log_sd, by_response) in zip(self.components, slopes, strict=True):
            mass = membership[c.stratum, c.rows]
            gradient[c.beta] += (mass * by_mean) @ c.x
            gradient[c.log_sd] += mass @ by_log_sd
            if c.phi is not None:
                gradient[c.phi] += (mass * by_response) @ c.u
        value = float(value) if np.isfinite(value + gradient.sum()) else -np.inf
        return State(theta, value, gradient, membership, shares.mean(axis=1))

    def terms(self, c: Component, theta: Array) -> Array:
        """Each survivor's log likelihood, and its slopes in mean, log SD and response log odds."""
        seen, mean, sd = len(c.y), c.x @ theta[c.beta], np.exp(theta[c.log_sd])
        terms = np.zeros((4, len(mean)))
        residual = (c.y - mean[:seen]) / sd
        square = residual * residual
        terms[:3, :seen] = -square / 2 - theta[c.log_sd], residual / sd, square - 1
        if c.phi is not None:
            odds, spread = c.u @ theta[c.phi], abs(c.alpha) * sd
            value, terms[3, :seen], _ = LOGIT.log_cdf(odds[:seen] + c.alpha * c.y)
            terms[0, :seen] += value
            lost = odds[seen:] + c.alpha * mean[seen:]
            value, by_m, by_s = LOGIT.log_nonresponse(lost[None], np.array([[spread]]), 1)
            terms[:, seen:] = value[0], c.alpha * by_m[0], spread * by_s[0], by_m[0]
        return terms

    def starts(self, repeats: int, rng: np.random.Generator) -> list[Array]:
        """Return ``each`` scattered points for every way to put LD and DL above or below LL."""
        both, others = self.components[:2], self.components[2:]
        x, y = np.vstack([c.x[: len(c.y)] for c in both]), np.concatenate([c.y for c in both])
        fitted, starts = least_squares(x, y, np.ones(len(y))), []
        for signs in [*product((-1, 1), repeat=len(others))] * repeats:
            theta = np.zeros(len(self.precision))
            theta[self.gamma[:, 0]] = rng.normal(-1, 1, len(self.gamma))
            theta[self.log_sd] = rng.normal(-0.3, 0.3, len(self.log_sd))
            theta[self.blocks["LL"]] = fitted
            for c, sign in zip(others, signs, strict=True):
                theta[c.beta] = fitted[:-1]
                theta[c.beta[0]] += sign * rng.uniform(0.3, 2.5)
            starts.append(theta)
        return starts

    def effect(self, theta: Array) -> Array:
        """Return the SACE at each point."""
        return self.spec.spread * theta[..., self.blocks["LL"][-1]]

    def parameters(self, theta: Array) -> dict[str, Array]:
        """Return the draws of every other parameter, named ``block.term`` and in raw units."""
        columns, spread = {}, self.spec.spread
        for block, positions in self.blocks.items():
            scaled = theta[:, positions]
            if block.endswith(".log_sd"):
                columns[block.replace("log_sd", "sigma2")] = (spread * np.exp(scaled[:, 0])) ** 2
                continue
            role = _ROLES.get(block.partition("_")[0].rstrip("01"), "outcome")
            names = self.names[role]
            values = scaled[:, : len(names)] @ self.to_raw[role].T
            if role == "outcome":
                values *= spread
                # LL's scaled intercept lies midway between the arms.
                values[:, 0] += self.centre - (self.effect(theta) / 2 if block == "LL" else 0)
            elif role == "selection":
                values[:, 0] -= self.spec.alphas[int(block[-1])] * self.centre
            columns |= {f"{block}.{name}": v for name, v in zip(names, values.T, strict=True)}
        return columns


def _normalised(logs: Array) -> tuple[Array, float]:
    """Each column's probabilities, and the sum over columns of the log of their totals."""
    top = logs.max(axis=0)
    weights = np.exp(logs - top)
    totals = weights.sum(axis=0)
    return weights / totals, (top + np.log(totals)).sum()


def shape_findings(
    sample: Sample, data: ScaledSample, mixture: Mixture, mode: Array
) -> tuple[Finding, ...]:
    """Return the checks that fail; ``mode`` is the posterior's heaviest."""
    spec, findings = mixture.spec, list[Finding]()
    values, counts = np.unique(sample.y[sample.seen], return_counts=True)
    if counts.max() > max(0.1 * counts.sum(), 5):
        findings.append(Heap(float(counts.max() / counts.sum()), float(values[counts.argmax()])))
    rows = sample.seen & (sample.indicators["treatment"] == 0)
    x, y = data.designs["outcome"][rows], sample.y[rows]
    # Only under monotonicity is any cell a single stratum.
    if spec.monotone and not spec.alphas[0] and len(y) > 2 * x.shape[1] and np.ptp(y) > 0:
        _, pvalue, skewness, kurtosis = jarque_bera(residuals(x, y, sample.weights[rows]))
        if pvalue < _SHAPE_LEVEL:
            findings.append(ResidualShape(float(skewness), float(kurtosis)))
    if (pvalue := 2 * ndtr(-abs(skew_statistic(mixture, mode)))) < _SHAPE_LEVEL:
        findings.append(SkewedStrata(float(pvalue)))
    return tuple(findings)


def skew_statistic(mixture: Mixture, theta: Array) -> float:
    """
    Return Neyman's C(alpha) statistic for one skew in every stratum, which is standard normal.

    An arm whose response depends on the outcome is left out, since that skews its respondents.
    """
    membership = mixture(theta).membership
    skew, scores = np.zeros(membership.shape[1]), np.zeros((membership.shape[1], len(theta)))
    logits = np.vstack([np.zeros(len(skew)), theta[mixture.gamma] @ mixture.w])
    for block, surprise in zip(mixture.gamma, (membership - softmax(logits, 0))[1:], strict=True):
        scores[:, block] = (surprise * mixture.w).T
    for c in mixture.components:
        by_mean, by_log_sd, by_response = mixture.terms(c, theta)[1:]
        mass = membership[c.stratum, c.rows]
        scores[c.rows, c.beta] += (mass * by_mean)[:, None] * c.x
        scores[c.rows, c.log_sd] += mass * by_log_sd
        if c.phi is not None:
            scores[c.rows, c.phi] += (mass * by_response)[:, None] * c.u
        if not c.alpha:
            z = by_mean * np.exp(theta[c.log_sd])
            skew[c.rows] += mass * z * (z * z - 3)
    # With few rows the other scores would explain this one by chance.
    if np.count_nonzero(skew) < 5 * len(theta):
        return 0.0
    efficient = skew - scores @ np.linalg.lstsq(scores, skew)[0]
    return float(efficient.sum() / np.linalg.norm(efficient))
