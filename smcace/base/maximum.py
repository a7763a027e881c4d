"""A maximum of the selection likelihood, as parameters and plug-in effects with covariances."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from smcace.base.alpha import Alpha
from smcace.base.fitting import Part, Scenarios, Solution
from smcace.base.normality import normality_pvalue
from smcace.core.likelihood import ABSENT
from smcace.core.linalg import Array, Index, Mask
from smcace.core.newton import Optimum
from smcace.core.problem import DIVERGED, RIVAL_GAP, Curvature, Problem, Ranges
from smcace.core.sampling import Sampling
from smcace.errors import IdentificationError
from smcace.report.summary import number, p_value

SHAPE_NOTE = (
    "Alpha ({}) rests on the outcome being normal within strata: any skew is read as selective "
    "response. A shadow variable or the sensitivity analysis is firmer ground."
)
NORMALITY_LEVEL = 0.01


class Linearised(NamedTuple):
    """Functions of theta and the covariates: derivatives in theta, and influence of the rows."""

    jacobian: Array
    influence: Array


class PlugIn(Protocol):
    """Effects as the fitted model implies them, averaged over the rows."""

    names: tuple[str, ...]

    def values(self, theta: Array, weights: Array) -> Array: ...

    def linearised(self, theta: Array, weights: Array) -> Linearised: ...


def allowed(fixed: float | None, sign: int) -> tuple[float, float]:
    """Return the range of alpha that the user's options leave."""
    if fixed is not None:
        return fixed, fixed
    return 0.0 if sign > 0 else -np.inf, 0.0 if sign < 0 else np.inf


class Maximum:
    """The outcome of a search, with what is needed to report, linearise and refit it."""

    def __init__(
        self, problem: Problem, ranges: Ranges, maxiter: int, found: Sequence[Optimum]
    ) -> None:
        self.problem, self.ranges, self.maxiter, self.found = problem, ranges, maxiter, found
        self.theta, self.failure = found[0].theta, found[0].failure
        self.alphas = problem.raw_alphas(self.theta)

    @classmethod
    def search(
        cls, problem: Problem, ranges: Ranges, maxiter: int, start: Array | None = None
    ) -> "Maximum":
        return cls(problem, ranges, maxiter, problem.search(ranges, maxiter, start))

    def moved(self, ranges: Ranges) -> "Maximum":
        """Return the maximum under nearby limits, climbing from here if that converges."""
        optimum = self.problem.climb(self.theta, *self.problem.bounds(ranges), self.maxiter)
        if self.failure or optimum.failure:
            return self.search(self.problem, ranges, self.maxiter)
        return Maximum(self.problem, ranges, self.maxiter, [optimum])

    @property
    def llf(self) -> float:
        return self.found[0].value - self.problem.jacobian_term(self.problem.weights)

    @cached_property
    def curvature(self) -> Curvature:
        return self.problem.curvature(self.found[0], self.ranges)

    @cached_property
    def restarts(self) -> list[Optimum]:
        return self.problem.restarts(self.found, self.ranges, self.maxiter)

    def refit(self, weights: Array, ranges: Ranges | None = None) -> Array | None:
        """Return theta under other weights, or None if no restart converges."""
        return self.problem.refit(self.restarts, ranges or self.ranges, weights, self.maxiter)

    def on_edge(self, group: int) -> bool:
        """Tell whether a free alpha ended on a limit."""
        slot, (lower, upper) = self.problem.alphas[group], self.problem.bounds(self.ranges)
        return bool(lower[slot] < upper[slot] and self.theta[slot] in (lower[slot], upper[slot]))

    def _scores(self, given: Array | None) -> Iterator[tuple[Index, Array]]:
        """Blocks of scores, in which a held alpha has its ``given`` influence, or none."""
        for rows, scores in self.problem.likelihood.row_scores(self.theta):
            for group, slot in enumerate(self.problem.alphas):
                if slot != ABSENT and self.curvature.held[slot]:
                    own = 0 if given is None else given[rows, group]
                    scores[:, slot] = own * self.problem.layout.spread
            yield rows, scores

    def influence(self, jacobian: Array, given: Array | None = None) -> Array:
        """
        Return the rows' influence on functions of theta, one a row of ``jacobian``.

        ``given`` is the influence on raw alphas that were estimated elsewhere and held here.
        """
        lever = (jacobian @ self.curvature.bread).T
        influence = np.zeros((self.problem.likelihood.nobs, len(jacobian)))
        for rows, scores in self._scores(given):
            influence[rows] = scores @ lever
        return influence

    def sandwich(self, sampling: Sampling, given: Array | None = None) -> Array:
        """Return the covariance of theta."""
        if sampling.unit is not None:
            return sampling.covariance(self.influence(np.eye(len(self.theta)), given))
        meat = np.sum([scores.T @ scores for _, scores in self._scores(given)], axis=0)
        return self.curvature.bread @ meat @ self.curvature.bread.T

    def alpha_influence(self, given: Array | None = None) -> Array:
        """Return the influence on each group's raw alpha, one column a group."""
        return self.influence(alpha_rows(self.problem), given)

    def shown(self, alphas: Sequence[Alpha]) -> Mask:
        """Which parameters the results list: all but the alphas that were not estimated."""
        hidden = [alpha.name for alpha in alphas if not alpha.estimated]
        return ~np.isin(self.problem.layout.names, hidden)

    def params(self, alphas: Sequence[Alpha], scenarios: Scenarios = None) -> Part:
        layout, shown = self.problem.layout, self.shown(alphas)
        names = np.array(layout.names)
        loose = np.zeros(len(names), bool)
        if not self.failure:
            loose = self.curvature.undetermined(layout.jacobian(self.theta))
        return Part(
            tuple(names[shown].tolist()),
            layout.raw(self.theta)[shown],
            tuple(alpha.name for alpha in alphas if alpha.on_edge),
            tuple(names[loose & shown].tolist()),
            scenarios,
        )

    def params_jacobian(self, alphas: Sequence[Alpha]) -> Array:
        """Return the derivative of the listed raw parameters in theta."""
        return self.problem.layout.jacobian(self.theta)[self.shown(alphas)]

    def retvals(self) -> dict[str, Any]:
        shift = self.problem.jacobian_term(self.problem.weights)
        modes = [
            {"llf": optimum.value - shift, "alpha": tuple(self.problem.raw_alphas(optimum.theta))}
            for optimum in self.found
            if not optimum.failure
        ]
        return {
            "converged": not self.failure,
            "iterations": self.found[0].iterations,
            "message": self.failure or "converged",
            "modes": modes,
        }

    def notes(self, alphas: Sequence[Alpha]) -> list[str]:
        """Return what a reader must know about this maximum."""
        if self.failure:
            return []
        notes, best = [], self.found[0].value
        for rival in self.found[1:]:
            where = ", ".join(map(number, self.problem.raw_alphas(rival.theta)))
            if not rival.failure and best - rival.value < RIVAL_GAP:
                notes.append(
                    f"The likelihood has a rival mode {best - rival.value:.2f} units lower, at "
                    f"alpha = ({where})."
                )
            elif rival.failure == DIVERGED and rival.value > best:
                notes.append(
                    "The likelihood is higher still where alpha diverges, so this is a local "
                    "maximum; the outcome's shape fits the model badly."
                )
        if shaped := [a.label for a in alphas if a.source == "likelihood" and not a.has_shadow]:
            binary = "Alpha ({}) rests on what the response model leaves out, assignment included."
            note = SHAPE_NOTE if self.problem.likelihood.family.has_scale else binary
            notes.append(note.format(", ".join(shaped)))
        notes += [
            f"Alpha ({alpha.label}) lies on its bound 0: the likelihood prefers the other sign, "
            "or none. It has no p-value, and only the bootstrap carries its uncertainty fully."
            for alpha in alphas
            if alpha.on_edge and alpha.source == "likelihood"
        ]
        if loose := self.params(alphas).undetermined:
            notes.append(
                f"No standard error for {', '.join(loose[:4])}{', ...' * (len(loose) > 4)}: a "
                "probability is at its boundary, 0 or 1, or a stratum has no rows to fit the term."
            )
        return list(dict.fromkeys(notes))


class Replicator:
    """Refits effects and parameters under bootstrap weights."""

    def __init__(self, maximum: Maximum, plug_in: PlugIn, shown: Mask) -> None:
        self._maximum, self._plug_in, self._shown = maximum, plug_in, shown

    def __call__(self, factors: Array) -> Array:
        problem = self._maximum.problem
        weights = problem.weights * factors
        theta = self._maximum.refit(weights)
        if theta is None:
            raise IdentificationError("the replicate did not converge")
        effects = self._plug_in.values(theta, weights)
        return np.concatenate([effects, problem.layout.raw(theta)[self._shown]])


def with_estimates(alphas: Sequence[Alpha], maximum: Maximum) -> tuple[Alpha, ...]:
    """Return the alphas, with the maximum's values for those that the likelihood estimates."""
    return tuple(
        replace(alpha, value=maximum.alphas[group], on_edge=maximum.on_edge(group))
        if alpha.source == "likelihood"
        else alpha
        for group, alpha in enumerate(alphas)
    )


def effects_part(
    names: tuple[str, ...], values: Array, alphas: Sequence[Alpha], scenarios: Scenarios = None
) -> Part:
    """Return effects whose last entries are the alphas; only estimated alphas get a test."""
    return Part(
        names,
        values,
        tuple(alpha.name for alpha in alphas if alpha.on_edge),
        tuple(alpha.name for alpha in alphas if not alpha.estimated),
        scenarios,
    )


def covariances(
    maximum: Maximum, plug_in: PlugIn, alphas: Sequence[Alpha], sampling: Sampling
) -> Callable[[str], tuple[Array, Array]]:
    """Return the function that gives the covariances of plug-in effects and parameters."""

    def covariance(kind: str) -> tuple[Array, Array]:
        linear = plug_in.linearised(maximum.theta, maximum.problem.weights)
        raw = maximum.params_jacobian(alphas)
        if kind == "sandwich":
            effects = sampling.covariance(maximum.influence(linear.jacobian) + linear.influence)
            return effects, raw @ maximum.sandwich(sampling) @ raw.T
        free = ~maximum.curvature.held
        inverse = maximum.curvature.bread * np.outer(free, free)
        effects = linear.jacobian @ inverse @ linear.jacobian.T
        return effects + linear.influence.T @ linear.influence, raw @ inverse @ raw.T

    return covariance


def solve(
    maximum: Maximum, plug_in: PlugIn, alphas: Sequence[Alpha], sampling: Sampling
) -> Solution:
    """Return the maximum-likelihood solution."""
    problem, alphas = maximum.problem, with_estimates(alphas, maximum)
    effects = effects_part(plug_in.names, plug_in.values(maximum.theta, problem.weights), alphas)
    params, extras = maximum.params(alphas), {"retvals": maximum.retvals()}
    if params.undetermined:
        jacobian = plug_in.linearised(maximum.theta, problem.weights).jacobian
        loose = np.array(effects.names)[maximum.curvature.undetermined(jacobian)]
        effects = replace(effects, undetermined=(*effects.undetermined, *loose.tolist()))
    # At a boundary the curvature treats a probability as known; only resampling does not.
    boundary = bool(params.undetermined) and not problem.likelihood.family.has_scale
    return Solution(
        effects,
        params,
        covariances(maximum, plug_in, alphas, sampling),
        Replicator(maximum, plug_in, maximum.shown(alphas)),
        alphas,
        needs_bootstrap=boundary or any(alpha.source == "likelihood" for alpha in alphas),
        notes=tuple(maximum.notes(alphas)),
        failure=maximum.failure,
        extras=extras,
    )


def with_assumptions(
    solution: Solution, maximum: Maximum, sampling: Sampling, omitted: Sequence[str]
) -> Solution:
    """Add the normality check, and notes on assumptions that the user may not have meant."""
    if solution.failure or solution.advice:
        return solution
    notes, extras = list(solution.notes), dict(solution.extras)
    if omitted and any(alpha.source == "likelihood" for alpha in solution.alphas):
        notes.append(
            f"The likelihood also learns alpha from {', '.join(omitted)}, which selection= leaves "
            "out. If that affects response, the estimate is biased: add it to selection=."
        )
    if maximum.problem.likelihood.family.has_scale:
        extras["normality"] = pvalue = normality_pvalue(maximum.problem, maximum.theta, sampling)
        if pvalue < NORMALITY_LEVEL:
            notes.append(
                f"The outcome is not normal ({p_value(pvalue)}), and the likelihood can mistake "
                "its shape for a compliance class or for selective response."
            )
    return replace(solution, notes=tuple(notes), extras=extras)


def normality_line(pvalue: float | None) -> str:
    """Return the summary's sentence on the normality check, if the fit has one."""
    if pvalue is None:
        return ""
    if np.isnan(pvalue):
        return "Normality check: not possible, because there are too few clusters."
    if pvalue < NORMALITY_LEVEL:
        return f"Normality check: FAILED ({p_value(pvalue)}). Do not rely on this estimate."
    return (
        f"Normality check: passed ({p_value(pvalue)}). It can miss a skew that is large enough to "
        "bias the estimate."
    )


def alpha_rows(problem: Problem) -> Array:
    """Return the derivative of each group's raw alpha in theta."""
    identity = np.eye(problem.likelihood.size)
    rows = [identity[slot] * (slot != ABSENT) for slot in problem.alphas]
    return np.array(rows) / problem.layout.spread
