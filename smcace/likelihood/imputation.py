"""Drawing the missing outcomes under a fitted selection model."""

import numpy as np
import pandas as pd
from scipy.special import expit

from smcace.core.linalg import Array
from smcace.core.links import Link
from smcace.errors import IdentificationError
from smcace.inference.estimates import Inference
from smcace.inputs.sample import Sample
from smcace.likelihood.prediction import CLASSES, ClassPredictor, Predictor

_NODES, _STEP = np.linspace(-7, 7, 281, retstep=True)


def draw_parameters(params: Inference, m: int, rng: np.random.Generator) -> list[dict[str, float]]:
    """Return m bootstrap replicates if there are any, and otherwise normal draws."""
    known = params.bse > 0
    if not known.any() or np.isnan(params.values).any():
        raise IdentificationError(
            "Imputing needs every parameter, with a covariance; see the summary."
        )
    is_variance = np.char.endswith(params.names, ".sigma2")
    if params.draws is not None:
        usable = np.isfinite(params.draws).all(axis=1) & (params.draws[:, is_variance] > 0).all(
            axis=1
        )
        draws = rng.choice(params.draws[usable], m, replace=m > usable.sum())
    else:
        se, shifts = params.bse[known], np.zeros((m, len(known)))
        correlation = params.cov[np.ix_(known, known)] / np.outer(se, se)
        shifts[:, known] = se * rng.multivariate_normal(
            0 * se, correlation, m, check_valid="ignore"
        )
        draws = params.values + shifts
        variances = params.values[is_variance]
        draws[:, is_variance] = variances * np.exp(shifts[:, is_variance] / variances)
    return [dict(zip(params.names, draw.tolist(), strict=True)) for draw in draws]


def draw_outcomes(predictor: Predictor, rng: np.random.Generator) -> Array:
    """Return the outcome with each nonrespondent's drawn, after a class if there are several."""
    sample, spec = predictor.sample, predictor.spec
    y, members = sample.y.copy(), [(spec.all_strata[0], 0, np.ones(sample.nobs, bool))]
    if isinstance(predictor, ClassPredictor):
        cumulative = predictor.posterior().to_numpy().cumsum(axis=1)
        drawn = (cumulative < rng.random((len(y), 1)) * cumulative[:, -1:]).sum(axis=1)
        members = [
            (stratum, group, in_cell & (drawn == CLASSES.index(name)))
            for stratum, name, group, in_cell in predictor.members()
        ]
    for stratum, group, in_stratum in members:
        if (rows := in_stratum & ~sample.seen).any():
            alpha, baseline = predictor.response(group)
            sigma = predictor.sigma(stratum) if spec.family == "normal" else None
            index = predictor.index(stratum)[rows]
            y[rows] = _draw(index, sigma, alpha, baseline[rows], predictor.link, rng)
    return y


def _draw(
    index: Array,
    sigma: float | None,
    alpha: float,
    baseline: Array,
    link: Link,
    rng: np.random.Generator,
) -> Array:
    """Draw from a stratum's law times the chance of nonresponse; ``sigma`` is None if binary."""
    if sigma is None:
        tilt = link.log_cdf(-baseline - alpha)[0] - link.log_cdf(-baseline)[0]
        return (rng.random(len(index)) < expit(index + tilt)).astype(float)
    m, s, draws = alpha * index + baseline, alpha * sigma, np.empty(len(index))
    for rows in np.array_split(np.arange(len(m)), 1 + len(m) // 2000):
        # The inverse of the distribution function, on a fine grid about the mode.
        t = np.clip(-m[rows] * s / (1 + s * s), -abs(s), abs(s))[:, None] + _NODES
        log_density = link.log_cdf(-m[rows, None] - s * t)[0] - t * t / 2
        cumulative = np.exp(log_density - log_density.max(axis=1, keepdims=True)).cumsum(axis=1)
        node = (cumulative < rng.random((len(rows), 1)) * cumulative[:, -1:]).sum(axis=1)
        draws[rows] = t[np.arange(len(rows)), node] + _STEP * (rng.random(len(rows)) - 0.5)
    return index + sigma * draws


def completed_frame(sample: Sample, y: Array) -> pd.DataFrame:
    """Return a copy of the user's frame in which the rows that the fit used have this outcome."""
    own = sample.outcome in sample.frame
    values = sample.outcomes(sample.frame).copy() if own else np.full(len(sample.frame), np.nan)
    values[sample.rows] = y
    frame = sample.frame.copy()
    frame[sample.outcome] = values
    return frame
