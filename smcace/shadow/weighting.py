"""The mean from odds-weighted respondents: logit or kernel odds, doubly robust or not."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from smcace.core.kernel import Smoother, kernel_terms
from smcace.core.linalg import Array, Mask, gram, pseudo_inverse, whitening
from smcace.core.odds import NoOverlapError, correct
from smcace.core.parallel import one_thread
from smcace.core.population import Population
from smcace.core.sampling import Sampling
from smcace.inputs.response import outcome_scale
from smcace.inputs.study import Study
from smcace.report.sensitivity import Points


@dataclass(frozen=True)
class Weighting:
    """
    A study in scaled form, and its estimates at any alpha; alphas here multiply the scaled y.

    The estimates are the mean, alpha and, under logit odds, the baseline's coefficients, all in
    the user's units. ``to_raw`` undoes the whitening of u.
    """

    y: Array
    seen: Mask
    weights: Array
    sampling: Sampling
    u: Array
    shadow: Array
    augment: Array
    smoother: Smoother | None
    to_raw: Array
    centre: float
    spread: float
    binary: bool

    @classmethod
    def of(cls, study: Study, family: str, bandwidth: float | None = None) -> "Weighting":
        """``bandwidth`` asks for kernel odds, as a multiple of the default bandwidth."""
        designs, weights = study.require_data().designs, study.weights
        raw, none = designs["formula"], np.empty((study.nobs, 0))
        shadow, augment = (
            designs[role].values[:, 1:] if role in designs else none
            for role in ("shadow", "augment")
        )
        smoother = None
        if bandwidth is not None:
            terms = kernel_terms(raw.columns, designs["shadow"].columns if shadow.size else ())
            smoothed, augment = (study.matrix(None, names)[:, 1:] for names in terms)
            smoother = Smoother.of(smoothed, weights, bandwidth)
        to_raw = whitening(raw.values, weights)
        u = raw.values @ to_raw
        centre, spread = outcome_scale(study, u, family)
        y = np.where(study.seen, (study.y - centre) / spread, 0)
        rows = y, study.seen, weights, study.sampling, u, shadow, augment, smoother
        return cls(*rows, to_raw, centre, spread, family == "binomial")

    def reweighted(self, factors: Array) -> "Weighting":
        """Return a bootstrap replicate, without the rows that were not drawn."""
        rows = np.flatnonzero(factors)
        names = "y", "seen", "u", "shadow", "augment"
        kept: dict[str, Any] = {name: getattr(self, name)[rows] for name in names}
        return replace(
            self,
            weights=(self.weights * factors)[rows],
            sampling=self.sampling.subset(rows),
            smoother=self.smoother.subset(rows) if self.smoother else None,
            **kept,
        )

    @cached_property
    def population(self) -> Population:
        """The rows with their response model, which must reproduce the nonrespondents."""
        rows = self.y, self.seen, self.weights, self.sampling, self.u, self.u, self.shadow
        population = Population(
            *rows, binary=self.binary, augment=self.augment, smoother=self.smoother
        )
        if not population.is_calibrated:
            raise NoOverlapError(
                "No weighting of the respondents reproduces the nonrespondents in the formula's "
                "terms: the two groups do not overlap. Merge a level without respondents into the "
                "level most like it, whose respondents will then stand in for it."
            )
        return population

    def mean(self, alpha: float) -> tuple[float, Array, float]:
        """Return the mean, its influence function at fixed alpha, and its slope in alpha."""
        rows, weights = self.population, self.weights
        total, influence, slope = weights @ self.y, weights * self.y, 0.0
        if rows.is_incomplete:
            odds = rows.odds(alpha)
            added = correct(odds, rows.shadow_basis(odds.mass), self.y[:, None], np.ones((1, 1)))
            total, slope = total + added.total[0], added.slope[0]
            influence += added.influence[:, 0]
        unit, scaled = self.spread / weights.sum(), total / weights.sum()
        return self.centre + unit * total, unit * (influence - weights * scaled), unit * slope

    def _baseline(self, alpha: float) -> tuple[Array, Array, Array]:
        """As `mean`, for phi; the odds are exactly log-linear, so any regression recovers it."""
        odds = self.population.odds(alpha)
        inverse = pseudo_inverse(gram(self.u, odds.mass))
        index = -np.log(np.where(odds.values > 0, odds.values, 1)) - alpha * self.y
        lever = self.u @ inverse @ self.to_raw.T
        origin = np.eye(len(inverse))[0] * self.centre / self.spread
        phi = (odds.mass * index) @ lever - alpha * origin
        if self.population.u.shape != self.u.shape:  # a replicate has lost a level
            phi *= np.nan
        return (
            phi,
            (self.weights * odds.rho)[:, None] * lever,
            -(odds.mass * self.y) @ lever - origin,
        )

    def estimates(self, alpha: float, alpha_influence: Array | None = None) -> tuple[Array, Array]:
        """Return all the estimates with their influence, that of an estimated alpha included."""
        own = alpha / self.spread, np.zeros(len(self.y)), 1 / self.spread
        parts: list[tuple[Any, ...]] = [self.mean(alpha), own]
        if self.population.is_incomplete and not self.smoother:
            parts.append(self._baseline(alpha))
        values, influences, slopes = zip(*parts, strict=True)
        influence = np.column_stack(influences)
        if alpha_influence is not None:
            influence += np.outer(alpha_influence, np.hstack(slopes))
        return np.hstack(values), influence

    def curve(self, grids: Sequence[Array]) -> Points:
        """Return the mean and its standard error along a grid of raw alphas."""
        with one_thread():
            means = (self.mean(alpha * self.spread) for alpha in grids[0])
            points = [(m, self.sampling.covariance(own[:, None]).item()) for m, own, _ in means]
        values, variances = np.array(points).T
        return Points(values, np.sqrt(variances))
