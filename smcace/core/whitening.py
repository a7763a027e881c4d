"""Orthonormal columns in place of a design's own, so that units and origins do not matter."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from scipy.linalg.lapack import dgeqrf, dpotrf, dtrtri

from smcace.core.linalg import (
    Array,
    Index,
    Mask,
    beside,
    gram,
    row_blocks,
    take_rows,
    times,
    times_in_place,
)

# A column that keeps less than this share of its spread adds nothing to the ones before it.
COLLINEAR = 1e-7
# A whitened column that varies by less than this holds only rounding errors.
_ROUNDING = 1e-10


def _triangle(matrix: Array, weights: Array) -> tuple[Array, Array]:
    """Column means, and the centred columns' geometry in a few rows: their QR triangle."""
    share = weights / weights.sum()
    mean = share @ matrix
    parts = [
        np.triu(dgeqrf((matrix[rows] - mean) * np.sqrt(share[rows, None]))[0][: len(mean)])
        for rows in row_blocks(len(matrix))
    ]
    return mean, np.vstack(parts)


def _cholesky(matrix: Array, weights: Array) -> tuple[Array, Array] | None:
    """Return the same quickly from cross-products, if the columns are far from collinear."""
    share = weights / weights.sum()
    mean, cov = share @ matrix, np.zeros((matrix.shape[1],) * 2)
    with np.errstate(over="ignore", invalid="ignore"):
        for rows in row_blocks(len(matrix)):
            cov += gram(matrix[rows] - mean, share[rows])
        triangle, failed = dpotrf(cov)
        # Cross-products lose twice as many digits as the QR triangle does.
        least = np.maximum(1e-2 * np.sqrt(cov.diagonal()), 1e-8 * np.abs(mean) + 1e-100)
        return (mean, triangle) if not failed and (triangle.diagonal() > least).all() else None


def _independent(mean: Array, triangle: Array) -> list[int]:
    spread = np.linalg.norm(triangle, axis=0)
    basis, kept = np.empty((len(triangle), 0)), []
    for j in np.flatnonzero(spread > 1e-13 * np.abs(mean)).tolist():
        rest = triangle[:, j] / spread[j]
        for _ in range(2):
            rest = rest - basis @ (rest @ basis)
        if (size := np.sqrt(rest @ rest)) > COLLINEAR:
            basis = np.column_stack([basis, rest / size])
            kept.append(j)
    return kept


def independent_columns(matrix: Array, rows: Mask | None = None) -> list[int]:
    """Positions of the columns that, in some rows, add to those before; 0 is the intercept."""
    weights = np.ones(len(matrix)) if rows is None else 1.0 * rows
    if matrix.shape[1] == 1:
        return [0]
    if _cholesky(matrix[:, 1:], weights):
        return list(range(matrix.shape[1]))
    return [0, *(j + 1 for j in _independent(*_triangle(matrix[:, 1:], weights)))]


def whitening(matrix: Array, weights: Array, *, full_rank: bool = True) -> Array:
    """
    Return the triangular map that makes a design's columns orthonormal.

    The intercept stays column 0. Fits on ``matrix @ map`` ignore the units and origins of
    the columns, and ``map @ coefficients`` returns to them. Unless the design is known to have
    full rank, the map leaves out its redundant columns.
    """
    if matrix.shape[1] == 1:
        return np.ones((1, 1))
    if cholesky := _cholesky(matrix[:, 1:], weights):
        mean, triangle = cholesky
        transform = np.eye(matrix.shape[1])
        transform[1:, 1:] = dtrtri(triangle)[0]
        transform[0, 1:] = -mean @ transform[1:, 1:]
        return transform
    mean, triangle = _triangle(matrix[:, 1:], weights)
    kept = list(range(len(mean))) if full_rank else _independent(mean, triangle)
    factor = np.asarray(np.linalg.qr(triangle[:, kept], mode="r"))
    transform = np.eye(matrix.shape[1], 1)
    slopes = np.zeros((len(mean), len(kept)))
    slopes[kept] = np.linalg.inv(factor * np.sign(np.diag(factor))[:, None])
    return np.hstack([transform, np.vstack([-mean @ slopes, slopes])])


def whitened(matrix: Array, weights: Array) -> Array:
    """Orthonormal columns with the same span, intercept first; redundant columns vanish."""
    return times(matrix, whitening(matrix, weights, full_rank=False))


def whitened_in_turn(parts: Sequence[Array], weights: Array) -> tuple[Array, Array, list[int]]:
    """
    Return orthonormal columns for what each part adds to those before it, side by side.

    The first part starts with the intercept. The map from the parts' columns follows, and then
    the number of orthonormal columns up to the end of each part.
    """
    given = beside(*parts)
    to_given = whitening(given, weights, full_rank=False)
    ends = accumulate(part.shape[1] for part in parts)
    counts = [int(np.sum(~to_given[end:].any(axis=0))) for end in ends]
    return times_in_place(given, to_given), to_given, counts


def new_directions(candidates: Array, base: Array, weights: Array) -> Array:
    """Orthonormal columns for what the candidates add to a full-rank base."""
    if not candidates.shape[1]:
        return candidates
    both = beside(base, candidates)
    return times(both, whitening(both, weights, full_rank=False)[:, base.shape[1] :])


def take_whitened(design: Array, rows: Index) -> Array:
    """
    Return some rows of a whitened design, fit to be whitened again.

    Where terms cancel in these rows, a column is left with rounding errors, which would pass for
    one more term. It is made constant.
    """
    taken = take_rows(design, rows)
    for j in np.flatnonzero(np.abs(taken[:1, 1:] - taken[-1:, 1:]) < _ROUNDING) + 1:
        if np.ptp(taken[:, j]) < _ROUNDING:
            taken[:, j] = taken[0, j]
    return taken
