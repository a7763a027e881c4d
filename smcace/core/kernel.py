"""Kernel odds and regressions: a response baseline that is any smooth function of covariates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import sparse

from smcace.core.linalg import Array, Index, Mask, effective_size
from smcace.core.odds import NoOverlapError, Odds, Response
from smcace.core.projection import LinearProjection, Regression
from smcace.core.tape import Variable
from smcace.errors import IdentificationError

# A covariate with no more values than this defines strata, and is not smoothed.
MAX_LEVELS = 5
# The most grid nodes along each axis, by the number of axes. With a fourth, no bandwidth makes
# both the smoothing bias and the overfitting bias small against the standard error.
_NODES = {1: 1000, 2: 100, 3: 32}
_VANISHING = 1e-100

Columns = Sequence[tuple[str, str, tuple[str, ...]]]


def linear_bins(positions: Array, nodes: int) -> sparse.csr_array:
    """Split each row between the corners of its cell; positions run from 0 to ``nodes - 1``."""
    rows, axes = positions.shape
    low = np.minimum(positions.astype(np.intp), nodes - 2)
    corners = np.array(list(product((0, 1), repeat=axes)), np.intp)[None]
    above = (positions - low)[:, None]
    shares = np.where(corners, above, 1 - above).prod(axis=2)
    columns = (low[:, None] + corners) @ nodes ** np.arange(axes)[::-1]
    starts = np.arange(rows + 1) * 2**axes
    return sparse.csr_array((shares.ravel(), columns.ravel(), starts), shape=(rows, nodes**axes))


def _trend(standard: Array) -> Array:
    """Several axes need a wide kernel, so products and bumps must carry the main curvature."""
    rows, axes = standard.shape
    if axes < 2:
        return standard[:, :0]
    first, second = np.triu_indices(axes)
    bumps = np.exp(-((standard[..., None] - [-1.5, -0.5, 0.5, 1.5]) ** 2))
    return np.hstack([standard[:, first] * standard[:, second], bumps.reshape(rows, -1)])


@dataclass(frozen=True)
class Smoother:
    """Gaussian kernel sums within strata, at a cost linear in the rows; the kernel is symmetric."""

    bins: sparse.csr_array
    kernels: tuple[Array, ...]
    bandwidth: float  # in SDs of each smoothed covariate
    trend: Array  # terms for the linear part of the regressions

    @classmethod
    def of(cls, covariates: Array, weights: Array, factor: float = 1.0) -> "Smoother":
        """Stratify on the discrete columns and smooth over the others."""
        discrete = np.array([len(np.unique(c)) <= MAX_LEVELS for c in covariates.T], bool)
        smooth = covariates[:, ~discrete]
        if (axes := smooth.shape[1]) > max(_NODES):
            raise IdentificationError(
                f'odds="kernel" smooths over at most {max(_NODES)} continuous terms, and response '
                f"has {axes}. Reduce them with smcace.reduce_covariates, or keep the logit odds "
                "and give the terms splines, as in cr(x, df=4, constraints='center')."
            )
        bandwidth = factor * min(0.5 + axes, 2.5) * effective_size(weights) ** (-1 / (2 * axes + 1))
        centred = smooth - weights @ smooth / weights.sum()
        standard = centred / np.sqrt(weights @ centred**2 / weights.sum())
        spans = np.ptp(standard, axis=0) / bandwidth
        nodes = min(int(4 * spans.max(initial=0)) + 2, _NODES.get(axes, 2))
        bins = linear_bins(
            (smooth - smooth.min(axis=0)) / np.ptp(smooth, axis=0) * (nodes - 1), nodes
        )
        steps = np.subtract.outer(np.arange(nodes), np.arange(nodes)) / (nodes - 1)
        kernels = tuple(np.exp(-0.5 * (steps * span) ** 2) for span in spans)
        return cls(bins, kernels, bandwidth, _trend(standard)).within(covariates[:, discrete])

    def within(self, labels: Array) -> "Smoother":
        """Return the smoother that also keeps apart rows that differ in these columns."""
        stratum = np.unique(labels, axis=0, return_inverse=True)[1].ravel()
        bins, width = self.bins, self.bins.shape[1]
        columns = bins.indices + width * np.repeat(stratum, np.diff(bins.indptr))
        shape = len(stratum), width * (stratum.max() + 1)
        return replace(self, bins=sparse.csr_array((bins.data, columns, bins.indptr), shape=shape))

    def subset(self, rows: Index) -> "Smoother":
        """Return the same kernel for some of the rows."""
        return replace(self, bins=self.bins[rows], trend=self.trend[rows])

    def __call__(self, values: Array) -> Array:
        grid = (self.bins.T @ values).T
        for axis, kernel in enumerate(self.kernels):
            after = len(kernel) ** (len(self.kernels) - 1 - axis)
            if after == 1:
                grid = grid.reshape(-1, len(kernel)) @ kernel
            else:
                grid = kernel @ grid.reshape(-1, len(kernel), after)
        return self.bins @ grid.reshape(*values.shape[1:], -1).T

    def stranded(self, seen: Mask, weights: Array) -> float:
        """Return the share of nonrespondents with no respondent within about three bandwidths."""
        nearby = self(seen.astype(float))[~seen]
        if (nearby < _VANISHING).any():
            raise NoOverlapError(
                f'odds="kernel": {np.count_nonzero(nearby < _VANISHING)} nonrespondents have no '
                "respondent with similar covariates. Merge rare levels, transform a covariate "
                "that has outliers, or use the logit odds."
            )
        return float(np.average(nearby < np.exp(-4.5), weights=weights[~seen]))


def _reciprocal(totals: Variable) -> Variable:
    return totals.power(-1, _VANISHING**2.5)


class KernelRegression(Regression):
    """A linear fit plus local means of its residuals, so that trends cause no smoothing bias."""

    def __init__(self, design: Array, smoother: Smoother) -> None:
        super().__init__(design)
        self._smooth = smoother

    def fitted(self, linear: LinearProjection, target: Variable, mass: Variable) -> Variable:
        trend = super().fitted(linear, target, mass)
        local = ((target - trend) * mass).smoothed(self._smooth)
        return trend + local * _reciprocal(mass.smoothed(self._smooth))


def regression_on(design: Array, smoother: Smoother | None) -> Regression:
    """Return least squares, with local means of the residuals if there is a kernel."""
    return KernelRegression(design, smoother) if smoother else Regression(design)


class KernelResponse(Response):
    """Exponential tilting: the odds are ``e K[1 - R] / K[e]``, with ``e = R exp(-alpha tilt)``."""

    def __init__(self, tilt: Array, seen: Mask, weights: Array, smoother: Smoother) -> None:
        self.tilt, self.seen, self.weights, self._smooth = tilt, seen, weights, smoother
        # This raises if some nonrespondent is out of reach.
        smoother.stranded(seen, weights)
        self._absent = smoother(weights * ~seen)

    def odds(self, alpha: float, near: Sequence[Odds] = ()) -> Odds:
        values = self._odds(Variable(self.weights), Variable(alpha)).values
        return Odds(alpha, values, self.seen, self.weights, self._odds)

    def _odds(self, weights: Variable, alpha: Variable) -> Variable:
        index = alpha * -self.tilt
        tilted = (index - index.values[self.seen].max()).clip(-200, 1).exp() * self.seen
        absent = Variable.moving_as(
            self._absent, lambda: (weights * ~self.seen).smoothed(self._smooth)
        )
        return tilted * _reciprocal((weights * tilted).smoothed(self._smooth)) * absent


def kernel_terms(
    response: Columns,
    others: Columns = (),
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """
    Sort columns, given as (name, term, variables), by their part in a kernel baseline.

    Returns the response columns to smooth over, without those such as x^2 beside x, and the
    other columns that are functions of the same variables and so cannot be shadow terms. Both
    start with the intercept.
    """
    plain = {name for name, _, sources in response if sources == (name,)}
    used = {source for *_, sources in response for source in sources}
    smoothed = [n for n, _, sources in response[1:] if n in plain or not plain >= set(sources)]
    absorbed = [n for n, _, sources in others if sources and used >= set(sources)]
    return (response[0][0], *smoothed), (response[0][0], *dict.fromkeys(absorbed))
