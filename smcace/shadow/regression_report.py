"""The words of `ShadowRegression`: its warnings, its notes and its summary."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from smcace.estimators.fit import Fit
from smcace.findings import ShadowStrength, first
from smcace.inference.estimates import Inference
from smcace.inputs.sample import Sample
from smcace.missing.alpha import WEAK_SHADOW
from smcace.report import fits
from smcace.report.cautions import Caution, MeansDisagree, WrongLaw
from smcace.report.estimates import Estimates, estimates_table
from smcace.report.fits import Parts
from smcace.report.summary import bullets, number
from smcace.report.wording import data_notes
from smcace.shadow.regression_specification import ShadowRegressionSpecification
from smcace.shadow.score_test import LawTest, MomentGap

# The levels of a shadow regression's two checks, and a gap in standard errors that does no harm.
_LAW_LEVEL, _GAP_LEVEL, _HARMLESS = 0.002, 0.01, 0.25


def shadow_alarms(fit: Fit, spec: ShadowRegressionSpecification) -> list[str]:
    """Return the warnings of a pseudo-likelihood that the data barely determine."""
    shadow, alarms = first(ShadowStrength, fit.findings), []
    assert shadow is not None
    if spec.missing and shadow.strength < WEAK_SHADOW:
        alarms.append(
            f"The shadow variable is weak (F = {shadow.strength:.1f}, under {WEAK_SHADOW:g}), so "
            "the estimates may be far off and the intervals too short."
        )
    if shadow.nearly_flat:
        alarms.append(
            "The pseudo-likelihood is nearly flat in some direction, so the standard errors are "
            "large and the intervals unreliable. Try ShadowMean."
        )
    return alarms


def contradictions(
    fit: Fit, spec: ShadowRegressionSpecification, moments: Inference | None
) -> list[Caution]:
    """Return a caution if the law is rejected, or else if the moments give another mean."""
    law, gap = first(LawTest, fit.findings), first(MomentGap, fit.findings)
    if law and law.pvalue < _LAW_LEVEL:
        return [WrongLaw(spec.family, law.pvalue, moments is not None)]
    if moments and gap and gap.pvalue < _GAP_LEVEL and abs(gap.errors) > _HARMLESS:
        return [MeansDisagree(float(fit.effects.values[0]), float(moments.values[0]), gap.pvalue)]
    return []


def shadow_notes(fit: Fit, spec: ShadowRegressionSpecification) -> list[str]:
    """Return the warnings, and what the estimates rest on."""
    if not spec.missing:
        return ["No outcome is missing, so this is the ordinary regression."]
    return [
        *shadow_alarms(fit, spec),
        "The estimates need both the outcome's family and the shadow variable's law to be right; "
        "response is left unrestricted.",
    ]


def shadow_moments(moments: Inference, sample: Sample, **labels: Any) -> Estimates:
    """Return the estimates by moments, with only the notes that concern the data."""
    return Estimates(moments, "Estimates by moments", notes=data_notes(sample), **labels)


def shadow_summary(
    sample: Sample,
    spec: ShadowRegressionSpecification,
    fit: Fit,
    moments: Inference | None,
    notes: Sequence[str],
    alpha: float,
) -> Parts:
    """Return the coefficients and the mean; the moments come first if those are in doubt."""
    shadow, params = first(ShadowStrength, fit.findings), fit.params
    assert shadow is not None
    assert params is not None
    facts = [("Shadow terms", f"{', '.join(spec.shadows)}; F = {shadow.strength:,.1f}")]
    estimator = "maximum likelihood"
    if spec.missing:
        law = f"multinomial logit ({spec.levels} levels)" if spec.levels else "least squares"
        facts.append(("Their law", f"{law} on {', '.join(spec.given[1:]) or 'a constant'}"))
        estimator = "pseudo-likelihood"
    heading = fits.heading(sample, fit, spec.family, spec.missing, facts, estimator)
    doubts, tail = contradictions(fit, spec, moments), bullets("Notes", notes)
    doubted = " by the regression, IN DOUBT" if doubts else ""
    regression = [
        estimates_table(f"Coefficients{doubted}", params, alpha),
        estimates_table(f"Mean of the outcome{doubted}", fit.effects, alpha, tests=False),
    ]
    if moments is None:
        return [heading, *regression, tail]
    response = ", ".join([sample.outcome, *spec.given[1:]])
    title = f"By moments, with no law for the outcome; response is logistic in {response}"
    free = estimates_table(title, moments, alpha, tests=False)
    if first(MeansDisagree, doubts):
        limits = np.r_[fit.effects.interval(alpha)[0], moments.interval(alpha)[0]]
        either = (
            f"{100 * (1 - alpha):g}% interval for the mean, if either model is right: "
            f"[{number(np.nanmin(limits))}, {number(np.nanmax(limits))}]."
        )
        return [either, free, heading, *regression, tail]
    if doubts or fit.failure:
        return [free, heading, *regression, tail]
    return [heading, *regression, free, tail]
