"""A response group: rows that share one model of response, with their odds at any alpha."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from smcace.core import gmm
from smcace.core.kernel import KernelProjection, KernelResponse, Smoother, kernel_terms
from smcace.core.linalg import (
    Array,
    beside,
    gram,
    new_directions,
    pseudo_inverse,
    residual_sd,
    take_rows,
    times,
    whitening,
)
from smcace.core.odds import Basis, LinearProjection, LogitResponse, NoOverlapError, Odds, Response
from smcace.errors import IdentificationError
from smcace.inputs.sample import Sample
from smcace.inputs.scaling import ScaledSample
from smcace.missing.specification import Specification


class Kernel(NamedTuple):
    """A group's kernel odds: the smoother, and the other terms that its baseline absorbs."""

    smoother: Smoother
    absorbed: Array

    @classmethod
    def of(cls, sample: Sample, group: "ResponseGroup", bandwidth: float) -> "Kernel":
        """Return the kernel over a group's response terms; ``bandwidth`` scales the default."""
        spec = group.spec
        others = spec.columns("outcome") + spec.columns("controls") + spec.columns("shadow")
        smoothed, absorbed = (
            sample.matrix(None, names)[group.rows, 1:]
            for names in kernel_terms(spec.columns(group.role), others)
        )
        return cls(Smoother.of(smoothed, group.weights, bandwidth), absorbed)

    def resampled(self, factors: Array) -> "Kernel":
        rows = np.flatnonzero(factors)
        return Kernel(self.smoother.subset(rows), self.absorbed[rows])


class OddsDiagnostics(NamedTuple):
    """
    What one alpha implies for the nonrespondents.

    ``ess`` respondents in effect stand in for them, which is too few if ``collapsed``. They
    average ``shortfall`` less than respondents with the same terms.
    """

    ess: float
    collapsed: bool
    shortfall: float


def regression(design: Array, smoother: Smoother | None) -> Basis:
    """Return least squares on a design, with local means of the residuals if there is a kernel."""
    if smoother:
        return partial(KernelProjection, smoother, design)
    return partial(LinearProjection, design)


class ResponseGroup:
    """
    The rows whose label "group" is ``number``, with ``P(response) = expit(alpha tilt + phi'u)``.

    Attributes
    ----------
    data, rows
        The whole sample, and the positions in it of this group's rows.
    y, tilt, seen, weights, sampling, cell
        As in the sample, for these rows alone.
    x, u, v
        The outcome's terms with the controls; the response terms; and those with any terms that
        augment them. The regressions that centre the shadow terms use v.
    """

    def __init__(
        self, data: ScaledSample, spec: Specification, number: int, kernel: Kernel | None = None
    ) -> None:
        self.data, self.spec, self.role, self.kernel = (
            data,
            spec,
            spec.response_role(number),
            kernel,
        )
        self.rows = rows = np.flatnonzero(data.labels["group"] == number)
        self.y, self.tilt, self.seen = data.y[rows], data.tilt[rows], data.seen[rows]
        self.weights, self.sampling = data.weights[rows], data.sampling.subset(rows)
        self.cell, self.is_incomplete = data.labels["cell"][rows], not self.seen.all()
        self.smoother = kernel.smoother if kernel else None
        self._odds: dict[float, Odds] = {}
        self._diagnosed: dict[float, OddsDiagnostics] = {}
        if not len(rows) or len(np.unique(self.cell[self.seen])) < len(np.unique(self.cell)):
            raise IdentificationError("A cell has no respondents.")

    def design(self, role: str) -> Array:
        """Return these rows of a role's whitened design, intercept first."""
        return take_rows(self.data.designs[role], self.rows)

    @cached_property
    def x(self) -> Array:
        return take_rows(self.data.adjusters, self.rows)

    @cached_property
    def u(self) -> Array:
        # Terms that were whitened over all rows are whitened again only if they suit these badly.
        given = self.design(self.role)
        transform = whitening(given, self.weights, full_rank=False)
        suited = len(transform) == transform.shape[1] and np.linalg.cond(transform) < 30
        return given if suited else times(given, transform)

    @cached_property
    def augment(self) -> Array:
        """The terms that join u in the regressions but not in the odds."""
        if self.kernel:
            return np.hstack([self.kernel.absorbed, self.kernel.smoother.trend])
        return self.design("augment")[:, 1:]

    @cached_property
    def v(self) -> Array:
        if not self.augment.size:
            return self.u
        return beside(self.u, new_directions(self.augment, self.u, self.weights))

    @cached_property
    def shadows(self) -> Array:
        """What the shadow terms add to v, with one column a moment."""
        terms = self.design("shadow")[:, 1:]
        if self.spec.cell_is_shadow:
            terms = np.hstack([terms, self.design(self.role) * self.cell[:, None]])
        return new_directions(terms, self.v, self.weights)

    @property
    def basis(self) -> Basis:
        """The regression on v."""
        return regression(self.v, self.smoother)

    @cached_property
    def strength(self) -> float | None:
        """The shadow terms' F statistic, or None if there are none."""
        if not self.shadows.shape[1] or self.seen.sum() <= self.v.shape[1] + self.shadows.shape[1]:
            return None
        y, mass = self.y / self.data.spread, self.weights * self.seen
        return gmm.strength(y, self.shadows, self.basis, mass, self.sampling)

    def _sd(self, design: Array) -> float:
        sd = residual_sd(design, self.tilt, self.weights * self.seen)
        # Too few or tied respondents have no spread of their own, and take the whole sample's.
        is_own = self.data.is_continuous and sd > 1e-8 * self.data.tilt_sd
        return sd if is_own else float(self.data.tilt_sd)

    @cached_property
    def sd(self) -> float:
        """The unit of "per SD": the respondents' residual SD given the outcome's terms."""
        return self._sd(self.x)

    @cached_property
    def response(self) -> Response:
        """The response model; on the intercept alone if the terms admit no calibration."""
        if self.smoother:
            return KernelResponse(self.tilt, self.seen, self.weights, self.smoother)
        response = LogitResponse(self.tilt, self.seen, self.weights, self.u)
        try:
            self._odds = {0.0: response.odds(0.0)}
        except NoOverlapError:
            return LogitResponse(self.tilt, self.seen, self.weights, self.u[:, :1])
        return response

    @property
    def is_calibrated(self) -> bool:
        """Whether the odds reproduce the nonrespondents in every term of u."""
        return not self.is_incomplete or getattr(self.response, "u", self.u).shape == self.u.shape

    def odds(self, alpha: float) -> Odds:
        # Threads share a group, so the cache is read once and replaced whole.
        response, known = self.response, self._odds
        if alpha not in known:
            # The last one is kept, and zero, because callers ask for those again.
            known = {0.0: known.get(0.0) or response.odds(0.0), alpha: response.odds(alpha)}
            self._odds = known
        return known[alpha]

    def search_grid(self, sign: int) -> dict[float, Odds]:
        """Return the odds at alphas of this sign, or of both, as far as they do not collapse."""
        return gmm.search_grid(self.response, self._sd(self.u), sign)

    def criterion(self, grid: dict[float, Odds]) -> gmm.MomentCriterion:
        """Return the shadow terms' moments as a function of alpha."""
        return gmm.MomentCriterion(self.response, self.basis, self.shadows, self.sampling, grid)

    def odds_diagnostics(self, alpha: float) -> OddsDiagnostics:
        if alpha in self._diagnosed:
            return self._diagnosed[alpha]
        odds, at_zero = self.odds(alpha), self.odds(0.0)
        # Missing at random is the reference: however few respond, nothing has collapsed there.
        collapsed = bool(gmm.has_collapsed(odds.ess, at_zero.ess)) and odds.ess < 0.5 * at_zero.ess
        shift = at_zero.mass / at_zero.mass.sum() - odds.mass / odds.mass.sum()
        self._diagnosed[alpha] = OddsDiagnostics(odds.ess, collapsed, float(shift @ self.y))
        return self._diagnosed[alpha]

    def baseline(self, alpha: float) -> tuple[Array, Array, Array]:
        """Return logit odds' phi on the user's terms, its influence, and its slope in alpha."""
        odds, u = self.odds(alpha), self.design(self.role)
        # The odds are exactly log-linear, so any regression recovers their coefficients.
        index = -np.log(np.where(odds.values > 0, odds.values, 1))
        lever = u @ pseudo_inverse(gram(u, odds.mass)) @ self.data.to_raw[self.role].T
        slope = -(odds.mass * self.y) @ lever
        slope[0] -= self.data.centre
        phi = (odds.mass * index) @ lever + alpha * slope
        if self.u.shape != u.shape or not self.is_calibrated:
            # A bootstrap replicate has lost a level, or all of a level's respondents.
            phi[:] = np.nan
        return phi, (self.weights * odds.rho)[:, None] * lever, slope
