"""The words of the regression by the selection likelihood."""

from collections.abc import Sequence

from smcace.analyses.heckman import heckman
from smcace.estimators.fit import Fit
from smcace.inputs.sample import Sample
from smcace.missing.specification import USUAL_ALLOWANCE, Specification
from smcace.report import assumptions, fits
from smcace.report.estimates import estimates_table, interval_text
from smcace.report.fits import Parts
from smcace.report.summary import bullets


def selection_summary(
    sample: Sample, spec: Specification, fit: Fit, notes: Sequence[str], advice: str, alpha: float
) -> Parts:
    """Return the mean, alpha with its source, and the two models."""
    facts = [*fits.shadow_facts(sample, fit, spec), *fits.transform_facts(sample, spec)]
    is_robust = fit.settings.estimator == "robust"
    estimator = "robust (completed outcomes)" if is_robust else "maximum likelihood"
    estimator += f", {spec.link} response"
    heading = fits.heading(sample, fit, spec.family, spec.missing, facts, estimator)
    tail = [bullets("Notes", notes), fits.alpha_table(fit, alpha)]
    if fit.allowance:
        tail = [_allowance(spec, fit, alpha), bullets("Notes", notes)]
    if advice:
        return [heading, *fits.unidentified(fit, advice, alpha), *tail]
    assert fit.parameters is not None
    mean = estimates_table("Mean over all rows", fit.effects.take(["mean"]), alpha, tests=False)
    if fit.params is None:
        return [heading, mean, *tail, fits.no_parameters(fit.parameters)]
    titles = {"outcome": "Outcome", "selection": f"Response, on the {spec.link} scale"}
    blocks = fits.block_tables(fit.params, titles, alpha)
    llf = "" if is_robust else f"Log-likelihood: {fit.parameters.llf:,.2f}."
    if heckmans := heckman(spec, fit, fit.params):
        probit = "Heckman's selection equation, a probit on the terms alone"
        errors = heckmans.take(["sigma", "rho", "lambda"])
        terms = spec.names("selection")
        equation = heckmans.take([f"selection.{term}" for term in terms], terms)
        blocks += [
            estimates_table(probit, equation, alpha),
            estimates_table("Heckman's error terms", errors, alpha),
        ]
    return [heading, mean, fits.normality_line(fit), *tail, *blocks, llf]


def _allowance(spec: Specification, fit: Fit, alpha: float) -> str:
    """Say what the estimates assume where alpha is unknown."""
    allowance, mean = fit.allowance, fit.effects.take(["mean"]).by_sampling_alone()
    assert allowance is not None
    extent = f"about {allowance.level:g} SD"
    if allowance.level == USUAL_ALLOWANCE[0]:
        extent += ", as is usual in 48 real trials"
    limits = interval_text(mean, alpha)
    sentences = [
        assumptions.set_aside(fit),
        f"The estimates take the {allowance.missing:,} missing outcomes as missing at random. The "
        "errors of the mean and of the outcome's coefficients let them differ from similar "
        f"measured ones by {extent}. Without that allowance, the mean's interval is {limits}. "
        "Unanswered questions in a survey may be more selective; sensitivity() shows further "
        "departures.",
    ]
    if spec.link == "logit" and set(spec.names("selection")) > set(spec.names("outcome")):
        sentences.append('For Heckman\'s model, which assumes normal errors, pass link="probit".')
    return " ".join(filter(None, sentences))
