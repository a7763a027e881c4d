"""One population with missing outcomes: its odds at any alpha, and what they imply."""

from functools import cached_property, partial

import numpy as np

from smcace.core import gmm
from smcace.core.kernel import KernelProjection, KernelResponse, Smoother
from smcace.core.linalg import Array, Mask, beside, new_directions, residual_sd, times, whitening
from smcace.core.odds import Basis, LinearProjection, LogitResponse, NoOverlapError, Odds, Response
from smcace.core.sampling import Sampling


def regression(design: Array, smoother: Smoother | None) -> Basis:
    """Return least squares on a design, with local means of the residuals if there is a kernel."""
    if smoother:
        return partial(KernelProjection, smoother, design)
    return partial(LinearProjection, design)


class Population:
    """
    Rows that share one response model. Alphas here multiply ``tilt``, the scaled outcome.

    Parameters
    ----------
    y, seen, weights, sampling
        The scaled outcome, zero where it is missing, and the rows' design.
    u, x
        Terms for response and for the outcome, intercept first.
    candidates
        Shadow terms; what u does not span of them gives the moments.
    binary
        Whether "per SD" means per unit.
    tilt
        What response depends on, if not y.
    augment
        Terms that join u in the regressions but not in the odds. They are no shadow terms.
    smoother
        Makes the baseline, and the regressions, any smooth function of its covariates.
    """

    def __init__(
        self,
        y: Array,
        seen: Mask,
        weights: Array,
        sampling: Sampling,
        u: Array,
        x: Array,
        candidates: Array,
        *,
        binary: bool,
        tilt: Array | None = None,
        augment: Array | None = None,
        smoother: Smoother | None = None,
    ) -> None:
        self.y, self.seen, self.weights, self.sampling, self.x = y, seen, weights, sampling, x
        self.tilt = y if tilt is None else tilt
        self.is_incomplete = not seen.all()
        self._given_u, self._candidates, self._binary = u, candidates, binary
        self.augment = u[:, :0] if augment is None else augment
        self.smoother = smoother
        if smoother:
            self.augment = np.hstack([self.augment, smoother.trend])
        self._odds: dict[float, Odds] = {}

    @cached_property
    def u(self) -> Array:
        """The response terms, scaled afresh only if they are ill-suited to these rows."""
        transform = whitening(self._given_u, self.weights, full_rank=False)
        suited = len(transform) == transform.shape[1] and np.linalg.cond(transform) < 30
        return self._given_u if suited else times(self._given_u, transform)

    @cached_property
    def v(self) -> Array:
        """The terms of u and of ``augment``."""
        if not self.augment.size:
            return self.u
        return beside(self.u, new_directions(self.augment, self.u, self.weights))

    @cached_property
    def shadows(self) -> Array:
        return new_directions(self._candidates, self.v, self.weights)

    def _sd(self, design: Array) -> float:
        if self._binary:
            return 1.0
        sd = residual_sd(design, self.tilt, self.weights * self.seen)
        # Too few or tied respondents have no spread of their own; the whole study's is 1.
        return sd if sd > 1e-8 else 1.0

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

    @property
    def shadow_basis(self) -> Basis:
        """What the shadow terms are centred on."""
        return regression(self.v, self.smoother)

    @property
    def overlap_warning(self) -> str:
        """What to say if kernel odds must extrapolate for more than a few nonrespondents."""
        if not (self.smoother and self.is_incomplete):
            return ""
        share = self.smoother.stranded(self.seen, self.weights)
        return (share > 0.05) * (
            f"{share:.0%} of nonrespondents have no respondent within three bandwidths, so the "
            "kernel odds extrapolate. Use fewer terms for response, or the logit odds."
        )

    def odds(self, alpha: float) -> Odds:
        # Threads share a population, so the cache is read once and replaced whole.
        response, known = self.response, self._odds
        if alpha not in known:
            # The last one is kept, and zero, because callers ask for those again.
            known = {0.0: known.get(0.0) or response.odds(0.0), alpha: response.odds(alpha)}
            self._odds = known
        return known[alpha]

    @cached_property
    def strength(self) -> float | None:
        """The shadow terms' F statistic, or None if there are none."""
        if not self.shadows.shape[1] or self.seen.sum() <= self.v.shape[1] + self.shadows.shape[1]:
            return None
        mass = self.weights * self.seen
        return gmm.strength(self.y, self.shadows, self.shadow_basis, mass, self.sampling)

    def search_grid(self, sign: int) -> dict[float, Odds]:
        return gmm.search_grid(self.response, self._sd(self.u), sign)

    def criterion(self, grid: dict[float, Odds]) -> gmm.MomentCriterion:
        return gmm.MomentCriterion(
            self.response, self.shadow_basis, self.shadows, self.sampling, grid
        )

    def standing(self, alpha: float) -> tuple[float, bool, float]:
        """Return the odds' effective size, whether they collapsed, and the scaled shortfall."""
        odds, at_zero = self.odds(alpha), self.odds(0.0)
        # Missing at random is the reference: however few respond, nothing has collapsed there.
        collapsed = bool(gmm.has_collapsed(odds.ess, at_zero.ess)) and odds.ess < 0.5 * at_zero.ess
        shift = at_zero.mass / at_zero.mass.sum() - odds.mass / odds.mass.sum()
        return odds.ess, collapsed, float(shift @ self.y)
