"""
The completed outcome at many alphas, or in many bootstrap replicates, at once.

This serves the usual case, in which logit odds balance their terms exactly. It gives the numbers of
`Completion.part`, which remains the definition and serves every other case.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from smcace.core.batches import Balance, Projections, balance, products, suits_batches
from smcace.core.leverage import Leverage, inflation
from smcace.core.linalg import Array, Mask, beside, take_rows
from smcace.core.odds import FREE_SLOPE
from smcace.core.projection import LinearProjection
from smcace.missing.borrowing import PER_LEVEL
from smcace.missing.completion import Completion
from smcace.missing.group import ResponseGroup
from smcace.missing.outcome_regression import OutcomeTerms


def _has_one_stage(completion: Completion) -> bool:
    return completion.kind is ResponseGroup and not completion.has_follow_up


def _regression(completion: Completion, k: int) -> OutcomeTerms | None:
    """Return an incomplete group's regression, if batches can complete that group."""
    group = completion.groups[k]
    if not _has_one_stage(completion) or group.kernel or not suits_batches(*group.u.shape):
        return None
    if group.known_elsewhere.any():
        return None
    regression = group.outcome_terms
    return regression if suits_batches(*regression.design.shape) else None


class Parts(NamedTuple):
    """A group's centred Y* at some alphas, and its rows' influence by way of the completion."""

    alphas: list[float]
    values: Array
    influence: Array


def parts_along(
    completion: Completion, k: int, alphas: Sequence[float], load: Array
) -> Parts | None:
    """Return a group's parts at those alphas that are regular, for ``sum(w * load * Y*)``."""
    group = completion.groups[k]
    if not (group.is_incomplete and (regression := _regression(completion, k))):
        return None
    group.calibrate(alphas)
    if not (solved := [odds for odds in map(group.odds, alphas) if odds.exact]):
        return None
    odds = np.array([solution.values for solution in solved])
    rho, masses = odds - ~group.seen, odds * group.weights
    outcome, response = (
        Projections(design, masses, group.odds(0.0).mass)
        for design in (regression.design, _terms(group))
    )
    errors = regression.in_gapped_cell * (group.y - outcome.fitted(group.y))

    # This is the derivative of `StandIns.added`.
    load = load[group.rows] * regression.in_gapped_cell
    through_fit = outcome.lever(rho * (group.weights * load)) * errors
    net = load * errors - through_fit
    influence = -rho * response.fitted(net) - odds * through_fit
    if group.sampling.is_corrected and group.sampling.clustered:
        fits = (LinearProjection(regression.design, mass) for mass in masses)
        leverages = (Leverage(group.sampling, fit, as_if_left_out=True) for fit in fits)
        corrected = list(map(Leverage.corrected, leverages, net))
        influence += odds * (corrected - net)
    elif group.sampling.is_corrected:
        influence += odds * net * (inflation(outcome.leverages(), as_if_left_out=True) - 1)
    regular = outcome.is_regular & response.is_regular
    kept = [solved[j].alpha for j in np.flatnonzero(regular)]
    return Parts(kept, (group.y + rho * errors)[regular], (group.weights * influence)[regular])


def _terms(group: ResponseGroup) -> Array:
    """Return the terms that a group's odds balance."""
    if group.members.baseline != "separate":
        return group.u
    return beside(*(group.u * cell[:, None] for cell in group.cells))


def _is_uncrowded(donors: Array, columns: int) -> Mask:
    """Tell which replicates have so many respondents that no factor is too crowded."""
    return np.count_nonzero(donors, axis=1) >= PER_LEVEL * columns


class Replicates:
    """
    The logit odds of an incomplete group in some replicates, which have these ``factors``.

    ``is_regular`` loses a replicate as soon as it needs anything beyond exact balance.
    """

    def __init__(self, group: ResponseGroup, factors: Array) -> None:
        self.group, self._seen = group, np.flatnonzero(group.seen)
        weights = factors[:, group.rows] * group.weights
        self._donors, absent = weights[:, self._seen], weights * ~group.seen
        self._missing = absent.sum(axis=1, keepdims=True)
        self._absent = absent / self._missing.clip(1e-300)
        self._u = take_rows(group.u[:, 1:], self._seen)
        self._terms = beside(self._u, group.tilt[self._seen])
        self._targets = self._absent @ group.u[:, 1:]
        zeros = np.zeros((len(weights), self._terms.shape[1]))
        self.at_zero = balance(self._donors, self._terms, self._u, self._targets, zeros)
        self.is_regular = self.at_zero.converged & (self._missing[:, 0] > 0)
        self.is_regular &= _is_uncrowded(self._donors, len(group.spec.names(group.role)))

        # As in `LogitResponse`: the slopes' derivative in alpha, and the metric of the penalty.
        covariance = np.where(self.is_regular[:, None, None], self.at_zero.covariance, 0)
        spread = covariance[..., :-1] + 1e-6 * np.eye(self._u.shape[1])
        self._drift = -np.linalg.solve(spread, covariance[..., -1:])[..., 0]
        shares = weights / weights.sum(axis=1, keepdims=True).clip(1e-300)
        moments = (shares @ products(group.u, group.u)).reshape(len(shares), group.u.shape[1], -1)
        self._metric = moments[:, 1:, 1:] - moments[:, 1:, :1] * moments[:, :1, 1:]
        self._checked(self.at_zero)

    def _start(self, alphas: Array) -> Array:
        slopes = self.at_zero.coefficients[:, :-1] + alphas[:, None] * self._drift
        return np.column_stack([slopes, alphas])

    def _checked(self, found: Balance, among: Mask | slice = slice(None)) -> Balance:
        slopes = found.coefficients[:, :-1] - found.coefficients[:, -1:] * self._drift[among]
        squares = np.einsum("bi,bij,bj->b", slopes, self._metric[among], slopes)
        self.is_regular[among] &= found.converged & (squares < 0.99 * FREE_SLOPE**2)
        return found

    def _at(self, alphas: Array, among: Mask) -> Array:
        """Return the respondents' shares of the odds in some of the replicates."""
        problem = self._donors[among], self._terms, self._u, self._targets[among]
        return self._checked(balance(*problem, self._start(alphas)[among]), among).shares

    def masses(self, alphas: Array) -> Array:
        """Return ``w o`` at each regular replicate's alpha."""
        masses, among = np.zeros(self._absent.shape), self.is_regular.copy()
        if among.any():
            masses[np.ix_(among, self._seen)] = self._at(alphas, among) * self._missing[among]
        return masses

    def roots(self, term: Array, grid: Sequence[float], near: float) -> Array:
        """Return the alphas that also balance a term; the grid must hold no root nearer to 0."""
        among_donors, target = term[self._seen], self._absent @ term
        balanced, targets = beside(self._u, among_donors), np.column_stack([self._targets, target])
        start = self._start(np.full(len(target), near))
        found = self._checked(balance(self._donors, self._terms, balanced, targets, start))
        roots, reach = found.coefficients[:, -1], np.diff(grid).max()
        self.is_regular &= (grid[0] < roots) & (roots < grid[-1])
        # With one root, the moment has one sign above it and the other below.
        sides = np.zeros((len(grid), len(roots)))
        for side, alpha in zip(sides, grid, strict=True):
            if (among := self.is_regular & (abs(alpha) < np.abs(roots) + reach)).any():
                moments = self._at(np.full(len(roots), alpha), among) @ among_donors - target[among]
                side[among] = np.sign(moments * (alpha - roots[among]))
        self.is_regular &= np.ptp(sides, axis=0) < 2
        return roots


class ReplicatedOutcome:
    """Y* in some replicates, for a completion that `suits` batches."""

    def __init__(self, completion: Completion, factors: Array) -> None:
        self._completion, self._factors = completion, factors

    @staticmethod
    def suits(completion: Completion) -> bool:
        """Tell whether the sample itself is regular, as most of its replicates then are."""
        for k, group in enumerate(completion.groups):
            if not group.is_incomplete:
                continue
            regression = _regression(completion, k)
            if not regression or regression.is_thin or group.augment.size:
                return False
            roles = "outcome", "controls", group.role
            if any(map(group.borrowing, roles)) or not group.odds(0.0).exact:
                return False
        return _has_one_stage(completion) and suits_batches(len(completion.data.y))

    @cached_property
    def odds(self) -> list[list[Replicates]]:
        """Each group's odds: those of its incomplete cells, or the ones that its rows share."""
        found = []
        for group in self._completion.groups:
            parts = group.parts if group.members.baseline == "separate" else [group]
            found.append([Replicates(part, self._factors) for part in parts if part.is_incomplete])
        return found

    def at(self, alphas: Array) -> tuple[Array, Mask]:
        """Return Y* at each replicate's alphas, one for each group; and which are regular."""
        data, factors = self._completion.data, self._factors
        values = np.tile(data.y + data.centre, (len(factors), 1))
        regular = np.ones(len(factors), bool)
        for k, group in enumerate(self._completion.groups):
            weights = factors[:, group.rows] * group.weights
            # Each cell must keep some respondents, and some nonrespondents if it had any.
            for cell in group.cells:
                for rows in cell & group.seen, cell & ~group.seen:
                    regular &= (weights @ rows > 0) == rows.any()
            if group.is_incomplete:
                added, is_regular = self._added(k, alphas[:, k], weights)
                values[:, group.rows] += added
                regular &= is_regular
        return values, regular

    def _added(self, k: int, alphas: Array, weights: Array) -> tuple[Array, Mask]:
        group = self._completion.groups[k]
        regression = group.outcome_terms
        masses, regular = np.zeros(weights.shape), np.ones(len(weights), bool)
        for replicates in self.odds[k]:
            masses[:, np.isin(group.rows, replicates.group.rows)] = replicates.masses(alphas)
            regular &= replicates.is_regular
            # The regression must stay one with slopes by cell.
            for cell in replicates.group.cells:
                shares = replicates.at_zero.shares[:, cell[replicates.group.seen]]
                with np.errstate(all="ignore"):
                    regular &= shares.sum(axis=1) ** 2 / (shares**2).sum(axis=1) > regression.needed
        design, donors = regression.design, weights * group.seen
        # The design may lack the levels that this group lacks, which count as well.
        regular &= _is_uncrowded(donors, max(design.shape[1], group.data.adjusters.shape[1]))
        regular &= Projections(design, donors, group.weights * group.seen).is_regular
        outcome = Projections(design, masses, group.odds(0.0).mass)
        odds = np.divide(masses, weights, out=np.zeros(masses.shape), where=weights > 0)
        rho = odds - ~group.seen
        added = regression.in_gapped_cell * rho * (group.y - outcome.fitted(group.y))
        return added, regular & outcome.is_regular
