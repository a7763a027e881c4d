"""The law that a fitted likelihood gives the respondents' outcomes, and its check."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from smcace.core.linalg import Array, Index, Mask, row_blocks
from smcace.core.links import Link
from smcace.core.sampling import Sampling
from smcace.findings import Finding
from smcace.inference.wald import zero_test
from smcace.likelihood.problem import Problem

# A tail ends where its density has fallen by exp(-_TAIL / 2).
_TAIL = 32.0
# Log odds at which response is certain, to the last digit.
_CERTAIN = 40.0


class SkewedStrata(Finding, tag="skewed strata"):
    """The p-value of the score test for a skew that the mixture of strata does not absorb."""

    pvalue: float


class CellLaw(NamedTuple):
    """
    A cell's fitted law, for the scaled outcome ``y``.

    ``shares``, ``means`` and ``sigmas`` have one row for each stratum that the cell mixes.
    """

    rows: Index
    y: Array
    seen: Mask
    shares: Array
    means: Array
    sigmas: Array
    alpha: float
    baseline: Array
    link: Link

    def responding(self, y: Array | float) -> Array:
        """Return the chance of response at outcomes whose last axis runs over the rows."""
        return self.link.cdf(self.alpha * y + self.baseline)

    def response_rates(self) -> Array:
        """Return each row's chance of responding."""
        blocks = map(self._part, row_blocks(len(self.y)))
        return np.concatenate([block._mixed(block._responding_by_stratum()) for block in blocks])

    def quantiles(self) -> Array:
        """Return each respondent's place in its own law, which is uniform if the law is right."""
        seen = np.flatnonzero(self.seen)
        blocks = (self._part(seen[rows]) for rows in row_blocks(len(seen)))
        return np.concatenate([block._quantiles() for block in blocks])

    def _part(self, rows: Index | slice) -> "CellLaw":
        shares, means = self.shares[:, rows], self.means[:, rows]
        return self._replace(
            y=self.y[rows], shares=shares, means=means, baseline=self.baseline[rows]
        )

    def _mixed(self, by_stratum: Array) -> Array:
        return (self.shares * by_stratum).sum(axis=0)

    def _responding_by_stratum(self) -> Array:
        # The link is symmetric, so response is nonresponse at the opposite index.
        index = self.alpha * self.means + self.baseline
        return np.exp(self.link.log_nonresponse(-index, self.alpha * self.sigmas, 1)[0])

    def _quantiles(self) -> Array:
        t = (self.y - self.means) / self.sigmas
        responding = self._responding_by_stratum()
        beyond = self._responding_beyond(t)
        below = np.where(t < 0, beyond, responding - beyond)
        return (self._mixed(below) / self._mixed(responding).clip(1e-300)).clip(0, 1)

    def _responding_beyond(self, t: Array) -> Array:
        """Return the chance of responding with an outcome beyond t SDs from the mean, outward."""
        index = self.alpha * self.means + self.baseline
        slope = self.alpha * self.sigmas
        # Selection can move the respondents' mode by as much as its slope.
        start, shift, outward = np.abs(t), np.abs(slope), np.where(t < 0, -slope, slope)
        width = shift + np.sqrt((start - shift) ** 2 + _TAIL) - start
        total = np.zeros(t.shape)
        for node, weight in _legendre_rule(12 + int(8 * shift.max())):
            s = start + node * width
            total += weight * np.exp(-0.5 * s * s) * self.link.cdf(index + outward * s)
        return total * width / np.sqrt(2 * np.pi)


@cache
def _legendre_rule(count: int) -> list[tuple[float, float]]:
    """Return nodes with their weights, for an integral from 0 to 1."""
    nodes, weights = legendre.leggauss(count)
    return list(zip((nodes + 1) / 2, weights / 2, strict=True))


def cell_laws(problem: Problem, theta: Array) -> list[CellLaw]:
    """Return the law of each cell: a group's mixed rows, and those of its first stratum alone."""
    # An absent parameter has the last slot, and so reads as zero.
    theta, likelihood, laws = np.append(theta, 0.0), problem.likelihood, []
    for group in problem.groups:
        x, u, v = group.designs
        strata = group.strata
        alpha, baseline = 0.0, np.full(len(x), _CERTAIN)
        if u is not None:
            alpha, baseline = theta[strata[0].alpha], u @ theta[strata[0].baseline]
        log_odds = np.dot(theta[np.array([k.share for k in strata])], v.T)
        indices = np.dot(theta[np.array([k.mean for k in strata])], x.T)
        sigmas = np.exp(theta[np.array([[k.scale] for k in strata])])
        cells = [np.ones(len(group.y), bool)] if len(strata) == 1 else [~group.mixed, group.mixed]
        for count, cell in enumerate(map(np.flatnonzero, cells), 1):
            rows = group.rows[cell]
            law = CellLaw(
                rows,
                group.y[cell],
                group.seen[cell],
                special.softmax(log_odds[:count].take(rows, axis=1), axis=0),
                likelihood.family.mean(indices[:count].take(rows, axis=1))[0],
                sigmas[:count],
                alpha,
                baseline[rows],
                likelihood.link,
            )
            laws.append(law)
    return laws


def smooth_test(law: CellLaw, weights: Array, sampling: Sampling) -> float:
    """Return the p-value of Neyman's test of uniform quantiles; fitting makes it conservative."""
    rows = law.rows[law.seen]
    terms = legendre.legvander(2 * law.quantiles() - 1, 4)[:, 1:] * weights[rows, None]
    return zero_test(terms.sum(axis=0), terms, sampling.subset(rows))


def normality_pvalue(problem: Problem, theta: Array, sampling: Sampling) -> float:
    """Return the cells' smallest p-value, with Bonferroni's correction; NaN if none is testable."""
    pvalues = [smooth_test(law, problem.weights, sampling) for law in cell_laws(problem, theta)]
    tested = [p for p in pvalues if not np.isnan(p)]
    return min(1.0, len(tested) * min(tested)) if tested else np.nan
