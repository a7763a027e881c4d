"""A treatment arm: completing its outcomes cell by cell, at any alpha."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from smcace.cace.trial import Trial
from smcace.core.kernel import Smoother
from smcace.core.linalg import (
    Array,
    Mask,
    beside,
    effective_size,
    gram,
    new_directions,
    times,
    whitened,
)
from smcace.core.odds import correct, leverage_factors
from smcace.core.population import Population, regression
from smcace.errors import IdentificationError

# Respondents, in effect, that a cell needs for each slope of its own.
_PER_TERM = 3


class Completion(NamedTuple):
    """The completed outcome, and how ``sum(w load Y*)`` moves through it with rows and alpha."""

    outcome: Array
    influence: Array
    slope: Array


class Kernel(NamedTuple):
    """An arm's kernel odds: the smoother, and the other terms that its baseline absorbs."""

    smoother: Smoother
    absorbed: Array

    def subset(self, kept: Array) -> "Kernel":
        """Return the kernel for the arm's rows at which ``kept`` is not zero."""
        rows = np.flatnonzero(kept)
        return Kernel(self.smoother.subset(rows), self.absorbed[rows])


class Arm(Population):
    """The rows with one value of the treatment; ``tilt`` covers all rows of the trial."""

    def __init__(
        self, trial: Trial, arm: int, tilt: Array | None = None, kernel: Kernel | None = None
    ) -> None:
        self.kernel = kernel
        rows, x, u = trial.arms[arm]
        self.rows, z = rows, trial.z[rows]
        candidates = trial.designs["shadow"][rows, 1:]
        if trial.plan.assignment_is_shadow:
            candidates = np.hstack([candidates, u * z[:, None]])
        super().__init__(
            trial.y[rows],
            trial.seen[rows],
            trial.weights[rows],
            trial.sampling.subset(rows),
            u,
            x,
            candidates,
            binary=not trial.family.has_scale,
            tilt=None if tilt is None else tilt[rows],
            augment=kernel.absorbed if kernel else trial.designs["augment"][rows, 1:],
            smoother=kernel.smoother if kernel else None,
        )
        self._own_terms = trial.designs["outcome"].shape[1]
        self._cells: list[Mask] = [cell for value in (0, 1) if (cell := z == value).any()]
        self._gapped = [cell for cell in self._cells if not self.seen[cell].all()]
        if not all(self.seen[cell].any() for cell in self._cells):
            raise IdentificationError("a cell has no respondents")

    @cached_property
    def _terms(self) -> tuple[Array, Array]:
        """The terms with slopes by cell, and the controls."""
        own, controls = self.x[:, : self._own_terms], self.x[:, self._own_terms :]
        if self.augment.size:
            # To make up for a wrong or smoothed baseline, the regression needs all these terms.
            rest = new_directions(self.v[:, 1:], whitened(self.x, self.weights), self.weights)
            own = np.hstack([own, rest])
        return own, controls

    @property
    def _by_cell(self) -> Array:
        """Slopes by cell; twice the size of the terms, so it is not kept."""
        own, controls = self._terms
        return beside(*(own * cell[:, None] for cell in self._cells), controls)

    @cached_property
    def _pooled(self) -> Array:
        """An intercept for each cell, and the common slopes that the respondents determine."""
        cells = np.column_stack(self._cells).astype(float)
        terms, mass = np.hstack(self._terms)[:, 1:], self.weights * self.seen
        centred = terms - cells @ ((cells.T * mass) @ terms / (mass @ cells)[:, None])
        values, vectors = np.linalg.eigh(gram(centred, mass))
        return np.hstack([cells, centred @ vectors[:, values > 1e-10 * mass.sum()]])

    @cached_property
    def _is_thin(self) -> bool:
        """Judged at alpha = 0, so that the effect is continuous in alpha."""
        mass, needed = self.odds(0.0).mass, _PER_TERM * self._terms[0].shape[1]
        if any(effective_size(mass[cell]) < needed for cell in self._gapped):
            return True
        # Slopes by cell must not have to guess for some nonrespondent.
        design = self._by_cell
        values, vectors = np.linalg.eigh(gram(design, self.weights * self.seen))
        guessed = times(design, vectors[:, values < 1e-10 * values[-1]])[~self.seen]
        return bool(np.abs(guessed).max(initial=0) > 1e-5)

    @property
    def _design(self) -> Array:
        return self._pooled if self._is_thin else self._by_cell

    @cached_property
    def _cell_smoother(self) -> Smoother | None:
        return self.smoother and self.smoother.within(self._cells[0])

    @cached_property
    def _in_gapped_cell(self) -> Array:
        return np.any(self._gapped, axis=0).astype(float)

    def completed(self, alpha: float) -> Array:
        """Return Y*, whose weighted sums stand in for those of the full outcome."""
        if not self.is_incomplete:
            return self.y
        odds = self.odds(alpha)
        fitted = regression(self._design, self._cell_smoother)(odds.mass).fitted(self.y[:, None])[
            :, 0
        ]
        return self.y + self._in_gapped_cell * odds.rho * (self.y - fitted)

    def linearised(self, alpha: float, load: Array) -> Completion:
        """Return Y* with the influence of the odds and the regression behind it."""
        if not self.is_incomplete:
            return Completion(self.y, np.zeros(load.shape), np.zeros(load.shape[1]))
        odds, gapped, design = self.odds(alpha), self._in_gapped_cell, self._design
        projection = regression(design, self._cell_smoother)(odds.mass)
        load = load if gapped.all() else load * gapped[:, None]
        part = correct(odds, projection, self.y[:, None], load)
        added = gapped * odds.rho * (self.y - part.fitted[:, 0])
        influence = part.influence
        influence *= leverage_factors(design, odds.mass)[:, None]
        influence -= load * (self.weights * added)[:, None]
        return Completion(self.y + added, influence, part.slope)

    def shifted_risks(self, delta: float, load: Array) -> tuple[Array, Array]:
        """
        Return how far each nonrespondent's risk under MAR moves by ``delta``, within [0, 1].

        Also return the influence on ``sum(w load shift)`` by way of the risks that were cut.
        """
        if not (self.is_incomplete and delta):
            return np.zeros(len(self.y)), np.zeros(load.shape)
        odds, y = self.odds(0.0), self.y[:, None]
        projection = regression(self._design, self._cell_smoother)(odds.mass)
        risk = projection.fitted(y)
        moved = (risk + delta).clip(0, 1)
        is_cut = ~self.seen[:, None] & (moved != risk + delta)
        through_fit = projection.pull(-self.weights[:, None] * load * is_cut, y, risk)
        influence = odds.pull(through_fit)[0] + odds.values[:, None] * through_fit
        return ~self.seen * (moved - risk)[:, 0], self.weights[:, None] * influence
