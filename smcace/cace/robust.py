"""The default estimator: alpha from the best source, the effect from completed outcomes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from smcace.base.alpha import Alpha
from smcace.base.fitting import Scenarios, Solution
from smcace.base.identification import (
    Choice,
    advice,
    choose_alphas,
    collapse_note,
    settle,
    source_notes,
)
from smcace.base.maximum import Maximum, effects_part
from smcace.cace import weak_set
from smcace.cace.context import Context
from smcace.cace.moments import AVERAGES, MomentEffects
from smcace.core.inference import carry
from smcace.core.linalg import Array, beside
from smcace.errors import IdentificationError, warn


def fit_robust(context: Context, maxiter: int, start: Array | None) -> Solution:
    """Estimate the alphas, then the strata at those alphas, then the effect without the strata."""
    trial, moments = context.trial, context.moments
    notes = _calibration_notes(context)
    choice = choose_alphas(context.candidates)
    held = [(alpha.value, alpha.value) for alpha in choice.alphas]
    maximum = Maximum.search(context.problem, held, maxiter, start)
    failure = context.thin_stratum or maximum.failure
    alpha_influence = _alpha_influence(context, choice)

    averages = moments.averages()
    influence = _influence(moments, [alpha.value for alpha in choice.alphas], alpha_influence)
    cov = trial.sampling.covariance(influence)
    del influence
    own, among_all = (
        names.index(context.headline) for names in (AVERAGES, trial.plan.effect_names)
    )
    alphas = settle(
        choice.alphas,
        lambda arm, alpha: averages.part(arm, alpha)[own] - averages.part(arm, 0.0)[own],
        float(np.sqrt(cov[among_all, among_all])),
    )
    alphas = [
        replace(alpha, ess=arm.odds(alpha.value * trial.spread).ess) if arm.is_incomplete else alpha
        for alpha, arm in zip(alphas, moments.arms, strict=True)
    ]
    values = moments.values([alpha.value for alpha in alphas])
    retvals = maximum.retvals() | ({"converged": False, "message": failure} if failure else {})
    extras = {"retvals": retvals, "rows_alpha_influence": alpha_influence}
    if weak_set.is_needed(alphas):
        extras["weak_set"] = weak_set.weak_set(context)
    unidentified = [k for k, alpha in enumerate(alphas) if alpha.source == "unidentified"]
    scenarios = None if unidentified else _scenarios(moments, alphas, alpha_influence)
    notes += context.odds_notes() + source_notes(alphas) + _collapse_notes(context, alphas)
    if not context.has_compliers:
        notes.append(
            "Assignment did not raise treatment in this sample, which chance can explain. The "
            "CACE, a ratio to that first stage, means nothing: report the intention-to-treat "
            "effect and the Anderson-Rubin set."
        )
    elif not moments.contrasts.has_slopes:
        notes.append(
            "CACE(x) has no coefficients: for some combination of the terms, assignment does "
            "not move treatment. Move such terms to controls=."
        )

    params = params_cov = None
    if not (failure or unidentified):
        sandwich = maximum.sandwich(trial.sampling, alpha_influence)
        params_cov = carry(maximum.params_jacobian(alphas), sandwich)
        params = maximum.params(alphas, _params_scenarios(maximum, alphas, sandwich))
        extras["plug_in"] = float(context.plug_in.values(maximum.theta, trial.weights)[0])
        notes += maximum.notes(alphas)
    elif "iteration limit" in failure:
        warn(f"The stratum models did not converge: {failure}.", ConvergenceWarning)
    how_to_go_on = ""
    if unidentified:
        omitted = trial.plan.omitted(unidentified)
        how_to_go_on = advice("CACE", alphas, omitted, offer_ml=trial.family.has_scale)
    return Solution(
        effects_part(trial.plan.effect_names, values, alphas, scenarios),
        params,
        lambda kind: (cov, params_cov),
        _Replicator(context, choice, alphas, maximum if params else None),
        tuple(alphas),
        notes=tuple(notes),
        absent=failure
        and f"The stratum models could not be fitted: {failure}. The effect, in .cace, does not "
        "depend on them.",
        advice=how_to_go_on,
        extras=extras,
    )


def _calibration_notes(context: Context) -> list[str]:
    notes = [
        f"No weighting of the respondents with D={k} reproduces its nonrespondents in "
        f"{', '.join(context.plan.names(f'selection{k}')[1:])} (few are missing, or a level is "
        "rare), so that arm is calibrated on the intercept alone."
        for k, arm in enumerate(context.moments.arms)
        if not arm.is_calibrated
    ]
    for note in notes:
        warn(note)
    return notes


def _collapse_notes(context: Context, alphas: Sequence[Alpha]) -> list[str]:
    notes = [
        collapse_note(alpha)
        for alpha, arm in zip(alphas, context.moments.arms, strict=True)
        if alpha.source == "fixed" and arm.standing(alpha.value * context.trial.spread)[1]
    ]
    for note in notes:
        warn(note)
    return notes


def _alpha_influence(context: Context, choice: Choice) -> Array:
    """Return the rows' influence on the two raw alphas."""
    influence = np.zeros((len(context.trial.y), 2))
    for arm, own in choice.influence.items():
        influence[context.moments.arms[arm].rows, arm] = own
    return influence


def _influence(moments: MomentEffects, alphas: Sequence[float], alpha_influence: Array) -> Array:
    """Return the rows' influence on all the effects."""
    total = moments.contribution(0, alphas[0], alpha_influence[:, 0]).influence
    total += moments.contribution(1, alphas[1], alpha_influence[:, 1]).influence
    return beside(total, moments.contrasts.shares_influence(), alpha_influence)


def alternatives(alphas: Sequence[Alpha]) -> list[tuple[float, ...]]:
    """Return the pairs of alphas that a widened interval must cover."""
    if not any(alpha.plausible for alpha in alphas):
        return []
    return list(product(*(alpha.plausible or (alpha.value,) for alpha in alphas)))


def _scenarios(
    moments: MomentEffects, alphas: Sequence[Alpha], alpha_influence: Array
) -> Scenarios:
    """The effects wherever the doubtful alphas may lie; the others keep their sampling error."""
    if not (pairs := alternatives(alphas)):
        return None
    kept = alpha_influence * [not alpha.plausible for alpha in alphas]
    totals = moments.trial.sampling.totals
    common = totals(np.hstack([moments.contrasts.shares_influence(), kept]))
    parts = {}
    for arm, value in sorted({(arm, pair[arm]) for pair in pairs for arm in (0, 1)}):
        part = moments.contribution(arm, value, kept[:, arm])
        parts[arm, value] = part.values, totals(part.influence)
    values, covs = [], []
    for pair in pairs:
        first, second = parts[0, pair[0]], parts[1, pair[1]]
        influence = np.hstack([first[1] + second[1], common])
        values.append(moments.assemble(first[0] + second[0], pair))
        covs.append(influence.T @ influence)
    return np.array(values), np.array(covs)


def _params_scenarios(maximum: Maximum, alphas: Sequence[Alpha], cov: Array) -> Scenarios:
    """The parameters at the corners of the doubtful alphas, to first order."""
    if not (pairs := alternatives(alphas)):
        return None
    problem, jacobian = maximum.problem, maximum.params_jacobian(alphas)
    doubtful = [k for k, alpha in enumerate(alphas) if alpha.plausible]
    slots = [problem.alphas[k] for k in doubtful]
    slopes = jacobian @ maximum.curvature.bread[:, slots]
    gaps = (np.array(pairs) - [alpha.value for alpha in alphas])[:, doubtful]
    values = maximum.params(alphas).values + problem.layout.spread * gaps @ slopes.T
    # At a fixed alpha, the part of the error that came through alpha is gone.
    jacobian[:, slots] -= slopes
    return values, np.repeat(carry(jacobian, cov)[None], len(pairs), axis=0)


class _Replicator:
    """Refits every stage under bootstrap weights; each alpha keeps its source and its range."""

    def __init__(
        self, context: Context, choice: Choice, alphas: Sequence[Alpha], maximum: Maximum | None
    ) -> None:
        self._moments, self._alphas, self._maximum = context.moments, alphas, maximum
        self._grids = choice.grids

    def __call__(self, factors: Array) -> Array:
        moments = self._moments.reweighted(factors)
        values = [alpha.value for alpha in self._alphas]
        for k, (alpha, arm) in enumerate(zip(self._alphas, moments.arms, strict=True)):
            if alpha.source == "shadow" and arm.is_incomplete:
                if not arm.shadows.size:
                    raise IdentificationError("the shadow terms are constant")
                grid = {point: arm.response.odds(point) for point in self._grids[k].tolist()}
                values[k] = arm.criterion(grid).estimate().alpha / moments.trial.spread
        if self._maximum is None:
            return moments.values(values)
        problem, shown = self._maximum.problem, self._maximum.shown(self._alphas)
        theta = self._maximum.refit(problem.weights * factors, [(a, a) for a in values])
        params = np.full(shown.sum(), np.nan) if theta is None else problem.layout.raw(theta)[shown]
        return np.r_[moments.values(values), params]
