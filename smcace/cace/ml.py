"""Maximum likelihood for the whole model."""

from dataclasses import replace

from smcace.base.alpha import Alpha
from smcace.base.fitting import Solution
from smcace.base.maximum import Maximum, solve, with_assumptions
from smcace.cace.context import Context
from smcace.cace.robust import fit_robust
from smcace.core.linalg import Array
from smcace.errors import IdentificationError, warn


def likelihood_alphas(context: Context, estimator: str) -> list[Alpha]:
    """Return the alphas as a likelihood estimator sees them: fixed, absent or free."""
    plan = context.plan
    modelled = {*plan.names("outcome"), *plan.names("controls")}
    unused = [name for name in plan.names("shadow") if name not in modelled]
    if unused and any(plan.is_incomplete(arm) and plan.fixed[arm] is None for arm in (0, 1)):
        raise ValueError(
            f'estimator="{estimator}" learns from a shadow variable only through the outcome '
            f"model. Add {unused[0]} to the formula or the controls if it was measured before "
            "assignment, and otherwise use the default estimator."
        )
    alphas = [candidate.alpha() for candidate in context.candidates]
    alphas = [replace(a, source="likelihood") if a.source == "unidentified" else a for a in alphas]
    if plan.family == "normal" and (
        unguided := [
            alpha.label
            for arm, alpha in enumerate(alphas)
            if alpha.source == "likelihood"
            and not (alpha.sign or alpha.has_shadow or plan.omitted([arm]))
        ]
    ):
        warn(
            f"Alpha ({', '.join(unguided)}) has neither a strong shadow variable nor a sign, so "
            "it rests wholly on normality and can be far off. See .sensitivity()."
        )
    return alphas


def fit_ml(context: Context, maxiter: int, start: Array | None) -> Solution:
    """Maximise the likelihood from several starts, and plug the best mode into the effects."""
    context.require_strata("ml")
    plan, alphas = context.plan, likelihood_alphas(context, "ml")
    free = [arm for arm, alpha in enumerate(alphas) if alpha.source == "likelihood"]
    omitted = plan.omitted(free)
    # Within one cell, a binary outcome fits every alpha equally well.
    blind = plan.family == "binomial" and any(
        not (alphas[arm].moments or plan.omitted([arm]) or plan.has_pure_cell(arm)) for arm in free
    )
    if not blind:
        maximum = Maximum.search(context.problem, context.ranges, maxiter, start)
        solution = solve(maximum, context.plug_in, alphas, context.trial.sampling)
        if "CACE" not in solution.effects.undetermined:
            if not maximum.failure:
                extras = {
                    "rows_alpha_influence": maximum.alpha_influence(),
                    "robust": float(context.moments.values(maximum.alphas)[0]),
                }
                solution = replace(solution, extras={**solution.extras, **extras})
            return with_assumptions(solution, maximum, context.trial.sampling, omitted)
    fallback = fit_robust(context, maxiter, None)
    if fallback.advice:
        return fallback
    raise IdentificationError(
        "The likelihood does not determine the CACE: it is flat in alpha, or a stratum has no rows "
        "to fit some term. Fix alpha, move terms to controls=, or use the default estimator."
    )
