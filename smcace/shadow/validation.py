"""The validation criterion: how far a fitted model's residuals are from zero on orthants."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from smcace.core.linalg import Array, Index
from smcace.core.sampling import Sampling
from smcace.shadow.laws import Atoms
from smcace.shadow.pseudo_likelihood import PseudoLikelihood

_POINTS, _AT_A_TIME = 200, 25


class Validation(NamedTuple):
    """The mean absolute residual over the evaluation points, and the residuals' mean SD."""

    vc: float
    kappa: float


def _evaluation_points(values: Array) -> Index:
    """Rows at even steps through the sorted data, so that neither chance nor order matters."""
    order = np.lexsort(values.T[::-1])
    return order[np.unique(((np.arange(_POINTS) + 0.5) * len(order) / _POINTS).astype(np.intp))]


def _below(values: Array, corners: Array) -> Array:
    """Tell, for rows by corners, whether the row is at or below the corner in every column."""
    pairs = zip(values.T, corners.T, strict=True)
    return np.all([column[:, None] <= ends for column, ends in pairs], 0)


def _criterion(batches: Iterable[Array], weights: Array, sampling: Sampling) -> Validation:
    share, means, errors = weights / weights.sum(), [], []
    for residuals in batches:
        means.append(share @ residuals)
        totals = sampling.totals(share[:, None] * (residuals - means[-1]))
        squares = [(part**2).sum(axis=0) for part in sampling.dimensions(totals)]
        errors.append(np.sqrt(sampling.variance(squares)))
    kappa = np.hstack(errors).mean() * np.sqrt(len(weights))
    return Validation(float(np.abs(np.hstack(means)).mean()), float(kappa))


def _batches(points: Index) -> list[Index]:
    return np.array_split(points, -(-len(points) // _AT_A_TIME))


def validate_response(rho: Array, x: Array, weights: Array, sampling: Sampling) -> Validation:
    """Check that the odds balance respondents and nonrespondents in all the covariates x."""
    batches = (rho[:, None] * _below(x, x[points]) for points in _batches(_evaluation_points(x)))
    return _criterion(batches, weights, sampling)


def validate_outcome(
    problem: PseudoLikelihood,
    theta: Array,
    given: Array,
    shadow: Array,
    slopes: Array,
    sampling: Sampling,
) -> Validation:
    """
    Check the fitted law of the shadow terms given ``given``, the outcome and other covariates.

    ``shadow`` holds the raw shadow columns. Continuous ones count through ``shadow @ slopes``,
    their part of the linear predictor.
    """
    model, law = problem.regression, problem.law
    beta, rows = theta[: model.size], model.rows
    atoms = law.atoms(beta)
    index = shadow @ slopes
    points = rows[_evaluation_points(np.hstack([given, shadow])[rows])]
    levels = np.unique(shadow, axis=0)

    def residuals(corners: Index) -> Array:
        result = np.zeros((len(given), len(corners)))
        for block in problem.blocks(theta, atoms):
            if atoms.width:
                gap = index[corners] - index[block.rows, None]
                row_atom = (model.x[block.rows] - law.base[block.rows, : model.size]) @ beta
                surprise = (gap >= 0) - _cdf(block.posterior, atoms, row_atom[:, None] + gap)
            else:
                fitted = block.posterior @ _below(levels, shadow[corners])
                surprise = _below(shadow[block.rows], shadow[corners]) - fitted
            result[block.rows] = surprise * _below(given[block.rows], given[corners])
        return result

    return _criterion(map(residuals, _batches(points)), model.weights, sampling)


def _cdf(posterior: Array, atoms: Atoms, limits: Array) -> Array:
    """Each row's chance of an atom below its limits, with a node's mass spread over its bin."""
    node = np.searchsorted(atoms.offset[:-1] + atoms.width / 2, limits)
    above = np.clip((atoms.offset[node] - limits) / atoms.width + 0.5, 0, 1)
    cumulative, mass = (np.take_along_axis(p, node, 1) for p in (posterior.cumsum(1), posterior))
    return cumulative - above * mass
