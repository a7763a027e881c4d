"""Which cautions a CACE's figures call for, from stored estimates or from the design."""

from collections.abc import Sequence

import numpy as np

from smcace.base.fitting import Fit
from smcace.cace import derived
from smcace.cace.anderson_rubin import anderson_rubin
from smcace.cace.moments import MomentEffects
from smcace.cace.plan import Plan
from smcace.core.linalg import Array
from smcace.report.cautions import (
    RISK,
    RISK_DIFFERENCE,
    Caution,
    Limits,
    NotConverged,
    WeakFirstStage,
    out_of_range,
)

_BOUNDED = {
    "CACE": ("the fitted CACE", RISK_DIFFERENCE),
    "ITT": ("the fitted intention-to-treat effect", RISK_DIFFERENCE),
    "complier0": ("the untreated compliers' fitted risk", RISK),
    "complier1": ("the treated compliers' fitted risk", RISK),
}


def limits_of(plan: Plan, name: str) -> Limits | None:
    """Return the possible values of an effect, if a binary outcome limits them."""
    if not plan.has("outcome") and name in plan.slopes:
        name = "CACE"
    return _BOUNDED[name][1] if plan.family == "binomial" and name in _BOUNDED else None


def weak(fit: Fit, level: float = 0.95) -> list[Caution]:
    """Return a caution if the fit's first stage is weak."""
    if not (strength := derived.first_stage_f(fit.effects)) < derived.WEAK_FIRST_STAGE:
        return []
    has_set = not fit.advice and np.isfinite(fit.effects.take(["ITT"]).bse[0])
    return [WeakFirstStage(strength, (), anderson_rubin(fit.effects, level) if has_set else None)]


def impossible(fit: Fit, plan: Plan, names: Sequence[str] = tuple(_BOUNDED)) -> list[Caution]:
    """Return a caution for each of these effects that is beyond its possible values."""
    if plan.family != "binomial" or fit.advice or fit.failure:
        return []
    cautions = []
    for name, value in zip(names, fit.effects.take(names).values, strict=True):
        subject, limits = _BOUNDED[name]
        cautions += out_of_range(subject, value, limits)
    return cautions


def strength_among(moments: MomentEffects, members: Array | float = 1.0) -> float:
    """Return the first stage's F in the rows that a 0/1 column marks; no fit is needed."""
    trial, instrument = moments.trial, moments.contrasts.instrument
    takers, assigned = (instrument.total(own * members)[0] for own in (trial.d, trial.z))
    if abs(assigned) < 1e-9 * trial.weights.sum():
        return 0.0
    influence = instrument.influence((trial.d - takers / assigned * trial.z) * members, slice(1))
    variance = trial.sampling.covariance(influence)[0, 0]
    return float(takers**2 / variance) if variance > 0 else np.inf


def weak_groups(moments: MomentEffects, dummies: Array, names: Sequence[str]) -> list[Caution]:
    """Return a caution that names the groups whose own first stage is weak."""
    strengths = {
        name: strength_among(moments, own) for name, own in zip(names, dummies.T, strict=True)
    }
    groups = tuple(name for name in names if strengths[name] < derived.WEAK_FIRST_STAGE)
    return [WeakFirstStage(min(strengths.values()), groups)] if groups else []


def for_reanalysis(moments: MomentEffects, fit: Fit | None, target: str = "CACE") -> list[Caution]:
    """Return the cautions for a target that is estimated afresh, beside a fit or not."""
    plan = moments.trial.plan
    cautions: list[Caution] = [NotConverged(fit.failure, "fit")] if fit and fit.failure else []
    if target == "ITT":
        return cautions + (impossible(fit, plan, ["ITT"]) if fit else [])
    # The fit's Anderson-Rubin set holds at its own alphas alone, so it does not come along.
    strengths = [strength_among(moments)]
    if fit:
        strengths.insert(0, derived.first_stage_f(fit.effects))
    cautions += [WeakFirstStage(f) for f in strengths if f < derived.WEAK_FIRST_STAGE][:1]
    return cautions + (impossible(fit, plan) if fit else [])
