"""Weighted least squares, on arrays and on the tape."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Protocol

import numpy as np

from smcace.core.linalg import Array, cross, gram, inverse_root, products_with, row_squares, times
from smcace.core.tape import Variable


class Projection(Protocol):
    """A regression with fixed weights, its ``mass``; targets have one column each."""

    def fitted(self, target: Array) -> Array:
        """Return the fitted values of all rows."""

    def lever(self, load: Array) -> Array:
        """Return the derivative of ``sum(load * fitted)`` in each row's target, over its mass."""


class LinearProjection:
    """Weighted least squares on a design of scaled columns, some of which may be redundant."""

    def __init__(self, design: Array, mass: Array) -> None:
        self.design, self.mass = design, mass

    @cached_property
    def root(self) -> Array:
        """What makes the design's columns orthonormal."""
        return inverse_root(gram(self.design, self.mass))

    @cached_property
    def inverse(self) -> Array:
        """The inverse of the design's weighted cross-product."""
        return np.dot(self.root, self.root.T)

    def squares(self) -> Array:
        """Each row's leverage, over its mass."""
        return row_squares(self.design, self.root)

    def coefficients(self, target: Array) -> Array:
        return self.inverse @ cross(self.design, self.mass, target)

    def fitted(self, target: Array) -> Array:
        return times(self.design, self.coefficients(target))

    def lever(self, load: Array) -> Array:
        """Return the derivative of ``sum(load * fitted)`` in each row's target, over its mass."""
        return times(self.design, self.inverse @ products_with(self.design, load))


def fitted_values(
    fit: Projection,
    target: Variable,
    mass: Variable,
    corrected: Callable[[Array], Array] | None = None,
) -> Variable:
    """Return a fit's values. A row's mass moves them by its residual, which may be `corrected`."""
    known, masses = target.values, mass.values
    values = fit.fitted(known.T).T
    errors = cache(lambda: corrected(known - values)) if corrected else lambda: known - values
    return Variable.derived(
        values,
        (mass, lambda lever: lever * errors()),
        (target, lambda lever: lever * masses),
        first=lambda adjoint: fit.lever(adjoint.T).T,
    )


def regression_sums(
    loadings: Array, target: Variable, mass: Variable, errors: Callable[[], Array]
) -> Variable:
    """
    Return ``sum(mass * loadings * target)``, for loadings that make it a regression's coefficients.

    Such loadings depend on the mass too, so that a row's mass moves the sums by its residual in the
    regression. ``errors`` gives those residuals, after any correction for leverage.
    """
    masses, errors = mass.values, cache(errors)
    return Variable.derived(
        (masses * target.values) @ loadings,
        (mass, lambda loads: loads * errors()),
        (target, lambda loads: loads * masses),
        first=lambda adjoint: np.dot(adjoint, loadings.T),
    )


class Regression:
    """Least squares on a design, with weights that are still to be given."""

    def __init__(self, design: Array) -> None:
        self.design = design

    def linear(self, mass: Array) -> LinearProjection:
        return LinearProjection(self.design, mass)

    def fitted(self, linear: LinearProjection, target: Variable, mass: Variable) -> Variable:
        """Return the fitted values, given the `linear` fit at this mass."""
        return fitted_values(linear, target, mass)

    def residuals(self, target: Variable, mass: Variable) -> Variable:
        return target - self.fitted(self.linear(mass.values), target, mass)
