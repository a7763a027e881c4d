"""One population as a likelihood problem, with its mean and the rule on identification."""

from dataclasses import dataclass, replace

import numpy as np

from smcace.base.alpha import Alpha
from smcace.base.fitting import Solution
from smcace.base.identification import (
    NO_RANGE,
    Candidate,
    advice,
    lack_of_shadow,
    refused,
    settle,
    source_notes,
)
from smcace.base.maximum import Linearised, Maximum, allowed, alpha_rows, solve, with_assumptions
from smcace.core.families import FAMILIES
from smcace.core.layout import Layout
from smcace.core.likelihood import ABSENT, Group, Likelihood, Stratum
from smcace.core.linalg import Array, whitening
from smcace.core.links import LINKS
from smcace.core.population import Population
from smcace.core.problem import Problem
from smcace.inputs.design import Column
from smcace.inputs.response import omitted_terms, outcome_scale
from smcace.inputs.study import Study

ALPHA = "selection.alpha"


@dataclass(frozen=True)
class RegressionPlan:
    """The user's options; ``selection`` is empty if nothing is missing."""

    family: str
    link: str
    outcome: tuple[Column, ...]
    selection: tuple[Column, ...]
    fixed: float | None
    sign: int
    missing: int
    shadow: tuple[Column, ...]

    @property
    def omitted(self) -> list[str]:
        """The outcome's terms that response omits, shadow terms apart."""
        return omitted_terms(self.outcome, self.selection, self.shadow) if self.missing else []

    def parameters(self) -> list[str]:
        names = [ALPHA] * bool(self.selection) + [f"selection.{c.name}" for c in self.selection]
        names += [f"outcome.{column.name}" for column in self.outcome]
        return names + ["outcome.sigma2"] * (self.family == "normal")


class Regression:
    """A study's likelihood; also the plug-in for its mean over all rows."""

    names: tuple[str, ...] = ("mean", ALPHA)

    def __init__(self, study: Study, plan: RegressionPlan) -> None:
        self.sampling, self._family = study.require_data().sampling, FAMILIES[plan.family]
        w, seen = study.weights, study.seen
        x = study.designs["formula"].values
        u = (
            study.matrix(None, tuple(c.name for c in plan.selection))
            if plan.selection
            else x[:, :1]
        )
        to_x, to_u = whitening(x, w), whitening(u, w)
        self._x, u = x @ to_x, u @ to_u
        centre, spread = outcome_scale(study, self._x, plan.family)
        y = np.where(seen, (study.y - centre) / spread, 0)

        layout, none = Layout(centre, spread, self._family.has_scale), np.empty(0, np.intp)
        alpha, baseline = (
            layout.selection("selection", plan.selection, to_u)
            if plan.selection
            else (ABSENT, none)
        )
        self._mean, scale = layout.outcome("outcome", plan.outcome, to_x)
        stratum = Stratum(self._mean, scale, alpha, baseline, np.array([ABSENT]))
        responding = u if plan.selection else None
        group = Group(np.arange(len(y)), (stratum,), y, seen, self._x, responding, u[:, :1], seen)
        size = len(layout.names)
        likelihood = Likelihood.build(self._family, LINKS[plan.link], [group], w, size)
        self.problem = Problem(layout, likelihood, (group,), w, np.zeros(size), none)
        shadow = study.matrix(None, tuple(column.name for column in plan.shadow))[:, 1:]
        rows = Population(y, seen, w, self.sampling, u, self._x, shadow, binary=scale == ABSENT)
        self._plan = plan
        self.candidate = Candidate(ALPHA, "all rows", rows, spread, plan.fixed, plan.sign)

    def values(self, theta: Array, weights: Array) -> Array:
        layout, means = self.problem.layout, self._family.mean(self._x @ theta[self._mean])[0]
        mean = layout.centre + layout.spread * (weights @ means) / weights.sum()
        return np.array([mean, *self.problem.raw_alphas(theta)])

    def linearised(self, theta: Array, weights: Array) -> Linearised:
        means, slopes = self._family.mean(self._x @ theta[self._mean])
        share, spread = weights / weights.sum(), self.problem.layout.spread
        jacobian = np.vstack([np.zeros(len(theta)), alpha_rows(self.problem)])
        jacobian[0, self._mean] = spread * (share * slopes) @ self._x
        return Linearised(jacobian, np.outer(spread * share * (means - share @ means), [1, 0]))

    def _source(self, estimator: str | None) -> Alpha:
        """Return alpha with its source; the likelihood's has the range that it may search."""
        candidate, alpha = self.candidate, self.candidate.alpha()
        if alpha.source != "unidentified":
            return alpha
        if alpha.has_shadow or (estimator == "ml" and self._plan.omitted):
            return replace(alpha, source="likelihood", search=allowed(None, alpha.sign))
        alpha = refused(alpha, lack_of_shadow(alpha))
        # The probit link is Heckman's model, whose users ask for the normal likelihood.
        if not (estimator == "ml" or (self._plan.link == "probit" and alpha.sign)):
            return alpha
        if not self._family.has_scale:
            return refused(alpha, "the shape of a binary outcome says nothing of alpha")
        if len(grid := candidate.population.search_grid(alpha.sign)) == 1:
            return refused(alpha, NO_RANGE)
        search = min(grid) / candidate.spread, max(grid) / candidate.spread
        return replace(alpha, source="likelihood", search=search)

    def fit(self, estimator: str | None, maxiter: int, start: Array | None) -> Solution:
        """Maximise the likelihood at the alpha that the rule allows."""
        alpha = self._source(estimator)
        maximum = Maximum.search(self.problem, [alpha.search or (alpha.value,) * 2], maxiter, start)
        if alpha.source == "likelihood" and (objection := _objection(maximum)):
            alpha = refused(alpha, objection)
            maximum = Maximum.search(self.problem, [(0.0, 0.0)], maxiter, start)
        solution = solve(maximum, self, [alpha], self.sampling)
        if alpha.source == "unidentified" and not solution.failure:
            solution = self._without_source(solution, maximum, offer_ml=estimator is None)
        return with_assumptions(solution, maximum, self.sampling, self._plan.omitted)

    def _without_source(self, solution: Solution, maximum: Maximum, offer_ml: bool) -> Solution:
        """Widen the solution at alpha = 0 if alpha hardly matters, and else say how to go on."""
        mean, se = solution.effects.values[0], np.sqrt(solution.covariance("sandwich")[0][0, 0])

        def change(_: int, alpha: float) -> float:
            moved = maximum.moved([(alpha, alpha)])
            return (
                np.inf
                if moved.failure
                else self.values(moved.theta, self.problem.weights)[0] - mean
            )

        alphas = settle(solution.alphas, change, se)
        if not alphas[0].plausible:
            offer_ml = offer_ml and self._family.has_scale and self._plan.link == "logit"
            steps = advice("mean", alphas, self._plan.omitted, offer_ml=offer_ml)
            return replace(solution, advice=steps)
        return self._widened(solution, maximum, alphas)

    def _widened(self, solution: Solution, maximum: Maximum, alphas: list[Alpha]) -> Solution:
        others = [
            solve(maximum.moved([(a, a)]), self, alphas, self.sampling) for a in alphas[0].plausible
        ]
        covs = zip(*(other.covariance("sandwich") for other in others), strict=True)
        parts = zip(*((other.effects, other.params) for other in others), strict=True)
        effects, params = (
            replace(own, scenarios=(np.array([part.values for part in moved]), np.array(cov)))
            for own, moved, cov in zip(
                (solution.effects, maximum.params(alphas)), parts, covs, strict=True
            )
        )
        notes = (*solution.notes, *source_notes(alphas))
        return replace(solution, effects=effects, params=params, alphas=tuple(alphas), notes=notes)


def _objection(maximum: Maximum) -> str:
    """Say why the likelihood's alpha is no estimate, or nothing."""
    if maximum.failure:
        return f"the likelihood search did not converge ({maximum.failure})"
    if maximum.on_edge(0) and maximum.alphas[0] != 0:
        return "the likelihood rises up to the far edge of the search range"
    if maximum.curvature.undetermined(alpha_rows(maximum.problem))[0]:
        return "the likelihood is flat in alpha"
    return ""
