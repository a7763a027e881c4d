"""The law that a fitted likelihood gives the respondents' outcomes, and its check."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from smcace.core.linalg import Array, Index, Mask
from smcace.core.links import Link
from smcace.core.sampling import Sampling
from smcace.inference.wald import zero_test
from smcace.likelihood.problem import Problem

_NODES, _WEIGHTS = legendre.leggauss(32)
# Log odds at which response is certain, to the last digit.
_CERTAIN = 40.0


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

    def below(self, y: Array | float) -> Array:
        """Return each row's chance of responding with an outcome of at most y."""
        return self._up_to(special.ndtr((y - self.means) / self.sigmas))

    def _up_to(self, reach: Array | float) -> Array:
        """The same, given the chance in each stratum of an outcome that low."""
        total = np.zeros(self.means.shape)
        for node, weight in zip((_NODES + 1) / 2, _WEIGHTS / 2, strict=True):
            t = special.ndtri(np.maximum(node * reach, 1e-300))
            total += weight * self.responding(self.means + self.sigmas * t)
        return (self.shares * reach * total).sum(axis=0)

    def quantiles(self) -> Array:
        """Return each respondent's place in its own law, which is uniform if the law is right."""
        seen = self.seen
        own = self._replace(
            shares=self.shares[:, seen], means=self.means[:, seen], baseline=self.baseline[seen]
        )
        return (own.below(self.y[seen]) / own._up_to(1.0).clip(1e-300)).clip(0, 1)


def cell_laws(problem: Problem, theta: Array) -> list[CellLaw]:
    """Return the law of each cell: a group's mixed rows, and those of its first stratum alone."""
    # An absent parameter has the last slot, and so reads as zero.
    theta, family, laws = np.append(theta, 0.0), problem.likelihood.family, []
    for group in problem.groups:
        cells = [(np.ones(len(group.rows), bool), group.strata)]
        if len(group.strata) > 1:
            cells = [(~group.mixed, group.strata[:1]), (group.mixed, group.strata)]
        for cell, strata in cells:
            alpha, baseline = 0.0, np.full(cell.sum(), _CERTAIN)
            if group.u is not None:
                alpha, baseline = theta[strata[0].alpha], group.u[cell] @ theta[strata[0].baseline]
            log_odds = np.array([group.v[cell] @ theta[k.share] for k in strata])
            law = CellLaw(
                group.rows[cell],
                group.y[cell],
                group.seen[cell],
                special.softmax(log_odds, axis=0),
                family.mean(np.array([group.x[cell] @ theta[k.mean] for k in strata]))[0],
                np.exp(np.array([[theta[k.scale]] for k in strata])),
                alpha,
                baseline,
                problem.likelihood.link,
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
