"""Which cautions a CACE's figures call for, from stored estimates or from the design."""

from collections.abc import Sequence

import numpy as np

from smcace.analyses import derived
from smcace.core.linalg import Array
from smcace.estimators.fit import Fit
from smcace.inference.anderson_rubin import anderson_rubin
from smcace.inference.estimates import Inference
from smcace.missing.specification import Specification
from smcace.report.cautions import (
    RISK,
    RISK_DIFFERENCE,
    Caution,
    Limits,
    WeakFirstStage,
    out_of_range,
)
from smcace.report.confidence_set import ConfidenceSet

_BOUNDED = {
    "CACE": ("the fitted CACE", RISK_DIFFERENCE),
    "ITT": ("the fitted intention-to-treat effect", RISK_DIFFERENCE),
    "complier0": ("the untreated compliers' fitted risk", RISK),
    "complier1": ("the treated compliers' fitted risk", RISK),
}


def limits_of(spec: Specification, name: str) -> Limits | None:
    """Return the possible values of an effect, if a binary outcome limits them."""
    if not spec.has("outcome") and name == "CACE.Intercept":
        name = "CACE"
    return _BOUNDED[name][1] if spec.family == "binomial" and name in _BOUNDED else None


def anderson_rubin_set(fit: Fit, level: float = 0.95) -> ConfidenceSet:
    """Invert the test that the intention-to-treat effect is the CACE times the first stage."""
    return ConfidenceSet(anderson_rubin(fit.effects.take(["ITT", "first_stage"]), level), level)


def weak(fit: Fit, level: float = 0.95) -> list[Caution]:
    """Return a caution if the fit's first stage is weak."""
    if not (strength := derived.first_stage_f(fit.effects)) < derived.WEAK_FIRST_STAGE:
        return []
    has_set = fit.has_answer and np.isfinite(fit.effects.take(["ITT"]).bse[0])
    return [WeakFirstStage(strength, (), anderson_rubin_set(fit, level) if has_set else None)]


def impossible(
    fit: Fit, spec: Specification, names: Sequence[str] = tuple(_BOUNDED)
) -> list[Caution]:
    """Return a caution for each of these effects that is beyond its possible values."""
    if spec.family != "binomial" or fit.failure or not fit.has_answer:
        return []
    cautions = []
    for name, value in zip(names, fit.effects.take(names).values, strict=True):
        subject, limits = _BOUNDED[name]
        cautions += out_of_range(subject, value, limits)
    return cautions


def impossible_at_rows(effects: Array) -> list[Caution]:
    """Return a caution if CACE(x) is no possible risk difference at some row."""
    return out_of_range("CACE(x) at one row", effects, RISK_DIFFERENCE)


def impossible_in_levels(effects: Inference) -> list[Caution]:
    """Return a caution if the CACE is no possible risk difference in some subgroup."""
    subjects = [f"the CACE in {name}" for name in effects.names]
    return out_of_range(subjects, effects.values, RISK_DIFFERENCE)


def weak_levels(names: Sequence[str], strengths: Sequence[float]) -> list[Caution]:
    """Return a caution that names the subgroups whose own first stage is weak."""
    pairs = zip(names, strengths, strict=True)
    groups = tuple(name for name, strength in pairs if strength < derived.WEAK_FIRST_STAGE)
    return [WeakFirstStage(float(min(strengths)), groups)] if groups else []


def for_reanalysis(strength: float, spec: Specification, fit: Fit | None) -> list[Caution]:
    """Return the cautions for a compliers' effect that is estimated afresh, at a first-stage F."""
    strengths = [derived.first_stage_f(fit.effects), strength] if fit else [strength]
    # The fit's Anderson-Rubin set holds at its own alphas alone, so it does not come along.
    weak: list[Caution] = [WeakFirstStage(f) for f in strengths if f < derived.WEAK_FIRST_STAGE]
    return weak[:1] + (impossible(fit, spec) if fit else [])
