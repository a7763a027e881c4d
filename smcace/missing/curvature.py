"""Covariates in which both the outcome and response are curved, so that a line would mislead."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from smcace.core.fixed_effects import FixedEffects
from smcace.core.linalg import Array, Index, beside, take_rows
from smcace.core.projection import LinearProjection
from smcace.core.whitening import whitened
from smcace.inputs.sample import Sample
from smcace.inputs.scaling import ScaledSample
from smcace.missing.specification import Specification

# Curvature counts if its t statistics for the outcome and for response both pass this in an arm.
_SHOWN = 2.5
# An arm is searched if it has this many respondents for each term.
_PER_TERM = 10


def curved_covariates(data: ScaledSample, sample: Sample, spec: Specification) -> tuple[str, ...]:
    """Return such covariates, unless the user has said how the regressions should bend."""
    columns = spec.columns("outcome")[1:] + spec.columns("controls")[1:]
    names = np.array([column.name for column in columns if column.name == column.term])
    if data.seen.all() or not len(names) or spec.has("augment"):
        return ()
    values = sample.matrix(None, ("Intercept", *names.tolist()))[:, 1:]
    is_spread = ((values > values.min(axis=0)) & (values < values.max(axis=0))).any(axis=0)
    if not is_spread.all():
        names, values = names[is_spread], values[:, is_spread]
    return tuple(names[_is_curved(data, values)].tolist()) if len(names) else ()


def with_curvature(data: ScaledSample, sample: Sample, names: tuple[str, ...]) -> ScaledSample:
    """Give the predictions these covariates' normal scores, and the squares of those."""
    if not names:
        return data
    values = sample.matrix(None, ("Intercept", *names))[:, 1:]
    scores = beside(*(_normal_scores(column, data.weights) for column in values.T))
    raw = beside(data.ones, scores, scores**2)
    return replace(
        data,
        designs=data.designs | {"curvature": whitened(raw, data.weights)},
        terms=data.terms | {"curvature": ("curvature", *names)},
    )


def _is_curved(data: ScaledSample, values: Array) -> Array:
    """Test each column's square, which is capped so that a few outliers do not decide."""
    squares = values - np.average(values, 0, data.weights)
    squares **= 2
    squares = np.minimum(squares / np.average(squares, 0, data.weights), 9)
    found, terms = np.zeros(values.shape[1], bool), data.adjusters.shape[1]
    for arm in range(data.arms.max() + 1):
        rows = np.flatnonzero(data.arms == arm)
        measured = rows[data.seen[rows]]
        if not _PER_TERM * terms <= len(measured) < len(rows):
            continue
        in_outcome = np.abs(_statistics(data, measured, data.y, squares)) > _SHOWN
        if in_outcome.any():
            found |= in_outcome & (np.abs(_statistics(data, rows, data.seen, squares)) > _SHOWN)
    return found


def _statistics(data: ScaledSample, rows: Index, target: Array, columns: Array) -> Array:
    """Return each column's robust score statistic in some rows' regression of a target."""
    weights, cells = data.weights[rows], data.cells[rows]
    effects = FixedEffects(tuple(level[rows] for level in data.levels), weights)
    terms = beside(take_rows(data.adjusters, rows), cells[:, None] == np.unique(cells)[1:])
    rest = effects.within(beside(1.0 * target[rows], take_rows(columns, rows)), overwrite=True)
    rest -= LinearProjection(effects.within(terms, overwrite=True), weights).fitted(rest)
    scores = rest[:, 1:] * (weights * rest[:, 0])[:, None]
    errors = np.sqrt(np.einsum("ij,ij->j", scores, scores))
    # The terms may already hold a square.
    is_new = weights @ rest[:, 1:] ** 2 > 1e-9 * weights.sum()
    return is_new * scores.sum(axis=0) / errors.clip(1e-300)


def _normal_scores(values: Array, weights: Array) -> Array:
    level = np.unique(values, return_inverse=True)[1]
    shares = np.bincount(level, weights) / weights.sum()
    return ndtri(shares.cumsum() - shares / 2)[level]
