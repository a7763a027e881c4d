"""The evidence that outcomes are not normal within a stratum."""

import numpy as np
from scipy.special import ndtr, softmax
from statsmodels.stats.stattools import jarque_bera

from smcace.core.linalg import Array, residuals
from smcace.findings import Finding, Heap, ResidualShape
from smcace.inputs.sample import Sample
from smcace.inputs.scaling import ScaledSample
from smcace.mcmc.mixture import Mixture

_LEVEL = 0.001


class SkewedStrata(Finding, tag="skewed strata"):
    """The p-value of the score test for a skew that the mixture of strata does not absorb."""

    pvalue: float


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
        if pvalue < _LEVEL:
            findings.append(ResidualShape(float(skewness), float(kurtosis)))
    if (pvalue := 2 * ndtr(-abs(skew_statistic(mixture, mode)))) < _LEVEL:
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
