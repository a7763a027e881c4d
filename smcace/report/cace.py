"""The words of the CACE model: its notes, and its summary with the effect first."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from smcace.analyses import derived
from smcace.estimands.compliers import NO_FIRST_STAGE, ComplierEffects
from smcace.estimators.fit import Fit, Parameters
from smcace.findings import ClassModel, ComplierTerms, OtherEstimate, WeakShadowSet, first
from smcace.inference.estimates import Inference
from smcace.inputs.sample import Sample
from smcace.missing.specification import Specification
from smcace.report import checks, fits, wording
from smcace.report.cautions import collapsed_odds
from smcace.report.confidence_set import ConfidenceSet
from smcace.report.estimates import estimates_table
from smcace.report.fits import Parts
from smcace.report.summary import Table, bullets, number, p_value

SLOPES_NOTE = (
    "CACE is the average over compliers. The other rows are the coefficients of CACE(x), so "
    "CACE.Intercept is the effect where every term is 0."
)
POOLED_NOTE = (
    "(sigma2 of complier0 + sigma2 of complier1) / 2 + CACE^2 / 4, from the stratum models. It is "
    "not the variance of the effect."
)
_ESTIMATORS = {
    "robust": "robust (completed outcomes)",
    "ml": "maximum likelihood",
    "two-step": "two-step (the paper's)",
}
_DESIGNS = {
    ("always", "never"): "two-sided noncompliance",
    ("never",): "one-sided noncompliance (no always-takers)",
    ("always",): "one-sided noncompliance (no never-takers)",
    (): "full compliance",
}
_RESPONSE_MODELS = {
    "cell": "one for each cell of Z and D",
    "treatment": "one for each treatment group",
    "assignment": "one for each arm, with D among its terms",
    "class": "one for the compliers of each treatment group",
}
_BLOCKS = {
    "complier1": "Treated compliers",
    "complier0": "Untreated compliers",
    "always": "Always-takers",
    "never": "Never-takers",
    "controls": "Controls, common to all strata",
    "selection0": "Log odds of response, D=0",
    "selection1": "Log odds of response, D=1",
    "compliance_always": "Log odds of always-taker against complier",
    "compliance_never": "Log odds of never-taker against complier",
}


def slope_names(spec: Specification) -> list[str]:
    """Return the names of the coefficients of CACE(x)."""
    return [f"CACE.{name}" for name in spec.names("outcome")]


def alarms(fit: Fit, spec: Specification) -> list[str]:
    """Return the warnings of a new fit that concern its alphas."""
    found = list(map(str, collapsed_odds(fit)))
    unguided = [
        alpha.label
        for k, alpha in enumerate(fit.alphas)
        if alpha.source == "likelihood"
        and not (alpha.sign or alpha.has_shadow or spec.omitted([k]))
    ]
    if unguided and spec.family == "normal":
        found.append(
            f"Alpha ({', '.join(unguided)}) has neither a strong shadow variable nor a sign, so "
            "it rests wholly on normality and can be far off. See .sensitivity()."
        )
    return found


def notes(fit: Fit, spec: Specification) -> list[str]:
    """Return the notes that follow from the alphas and from the first stage."""
    found = [note for alpha in fit.alphas for note in wording.alpha_notes(alpha)]
    if fit.effects.take(["first_stage"]).values[0] <= NO_FIRST_STAGE:
        found.append(
            "Assignment did not raise treatment in this sample, which chance can explain. The "
            "CACE, a ratio to that first stage, means nothing: report the intention-to-treat "
            "effect and the Anderson-Rubin set."
        )
    if spec.has("outcome") and np.isnan(fit.effects.take(slope_names(spec)).values).any():
        found.append(
            "CACE(x) has no coefficients: for some combination of the terms, assignment does "
            "not move treatment. Move such terms to controls=."
        )
    return found + fits.likelihood_notes(fit, spec)


def ratio_notes(means: Inference) -> list[str]:
    """Return the note on the ratios of the compliers' risks, if there are any."""
    if np.isnan(means.values[2:]).any():
        return [
            "A compliers' risk is estimated at or beyond 0 or 1, so a ratio is undefined. Beyond "
            "them, the cause is sampling error or a failure of exclusion or monotonicity."
        ]
    if means.ratios:
        return ["The ratios are tested against 1; their Wald intervals use the log scale."]
    return []


def assumption(fit: Fit) -> str:
    """Say what a fit assumes, for its row among the rivals."""
    values = ("-" if alpha.source == "complete" else f"{alpha.value:.3g}" for alpha in fit.alphas)
    if len(fit.alphas) > 2:
        return "selection: an alpha for each cell"
    model = "selection" if fit.settings.estimator == "robust" else "likelihood"
    return f"{model}: alpha = ({', '.join(values)})"


def pooled_variance(parameters: Parameters, spec: Specification) -> Inference:
    """Return the pooled complier variance, which is undefined if a stratum's variance is."""
    assert parameters.estimates is not None
    terms, found = spec.names("outcome"), first(ComplierTerms, parameters.findings)
    means = found.means if found else [np.nan] * len(terms)
    return derived.pooled_variance(parameters.estimates, terms, means)


def summary(
    sample: Sample, spec: Specification, fit: Fit, notes: Sequence[str], advice: str, alpha: float
) -> Parts:
    """Return the body of the summary of any fit: identified or not, converged or not."""
    estimator = [_ESTIMATORS[fit.settings.estimator]]
    if fit.settings.bandwidth:
        estimator.append("kernel odds")
    if spec.has("augment"):
        estimator.append("augmented")
    roles = f"assignment {sample.names['assignment']}, treatment {sample.names['treatment']}"
    facts = [("Design", _DESIGNS[tuple(spec.classes)]), ("Z and D", roles)]
    if given := spec.terms_of("propensity"):
        facts.append(("Random given", ", ".join(given)))
    if spec.missing:
        by = spec.response_by or ("cell" if fit.settings.estimator == "robust" else "treatment")
        facts.append(("Response model", _RESPONSE_MODELS[by]))
    facts += [*fits.shadow_facts(sample, fit, spec), *fits.transform_facts(sample, spec)]
    heading = fits.heading(sample, fit, spec.family, spec.missing, facts, ", ".join(estimator))
    design: Parts = [_failures(fit), bullets("Notes", notes), _cells(spec)]
    if spec.classes:
        title, strength = "Shares of the classes", derived.first_stage_f(fit.effects)
        if strength > 0:
            title += f" (first-stage F = {strength:,.1f})"
        shares = derived.shares(fit.effects, with_assigned=True)
        design.append(estimates_table(title, shares, alpha, tests=False))
    design.append(fits.alpha_table(fit, alpha))
    if advice:
        return [heading, _weak_set(fit), *fits.unidentified(fit, advice, alpha), *design]
    assert fit.parameters is not None
    strata = _strata(fit.parameters, spec, alpha)
    return [heading, _weak_set(fit), *_effect(fit, fit.parameters, spec, alpha), *design, *strata]


def _weak_set(fit: Fit) -> str:
    if (found := first(WeakShadowSet, fit.findings)) is None:
        return ""
    text = (
        "WEAK SHADOW VARIABLE. The 95% set for the CACE that holds however weak it is, if each "
        f"alpha lies in its search range (at most 3 per SD): {ConfidenceSet(found.intervals)}."
    )
    return text if found.intervals else f"{text} The data reject the model."


def _effect(fit: Fit, parameters: Parameters, spec: Specification, alpha: float) -> Parts:
    title, effects = "Effect of treatment among compliers", fit.effects
    if spec.family == "binomial":
        title += " (risk difference)"
    headline = effects.take(["CACE", "ITT"], ["CACE", "Intention to treat"])
    parts: Parts = [estimates_table(title, headline, alpha), fits.normality_line(fit)]
    parts.append(_class_model(fit))
    if other := first(OtherEstimate, parameters.findings):
        parts.append(
            f"The stratum models imply a CACE of {number(other.value)}; a wide gap would say that "
            "they fit badly."
        )
    if other := first(OtherEstimate, fit.findings):
        parts.append(
            f"Without the stratum models these alphas give {number(other.value)}; a wide gap "
            "would say that those models fit badly."
        )
    if spec.has("outcome"):
        slopes = effects.take(slope_names(spec), spec.names("outcome"))
        parts.append(
            estimates_table("CACE(x): how the effect varies with the terms", slopes, alpha)
        )
    means = derived.complier_means(effects, spec.family)
    labels = ["untreated", "treated", "risk ratio", "odds ratio"][: len(means.names)]
    shown = means.take(means.names, labels)
    parts.append(estimates_table("Compliers' mean outcome", shown, alpha, tests=False))
    if np.isnan(means.values).any():
        parts += ratio_notes(means)
    placed = (
        *ComplierEffects.names,
        *slope_names(spec),
        "first_stage",
        "always",
        "never",
        "assigned",
    )
    return [*parts, fits.other_estimates(fit, placed, alpha)]


def _failures(fit: Fit) -> str:
    # The lines on the class model have said that the cells differ.
    said = "response by cell" if first(ClassModel, fit.findings) else ""
    return checks.failures([own for own in fit.failed_checks or () if own.name != said])


def _class_model(fit: Fit) -> str:
    if (found := first(ClassModel, fit.findings)) is None:
        return ""
    text = (
        f"Among those with {' and with '.join(found.differing)}, the two arms respond differently "
        f"({p_value(found.pvalue)}). The estimate allows response to depend on assignment. "
    )
    if not found.groups:
        return text + "The data reject the rival explanation, that it depends on compliance class."
    return text + (
        "If it depends on compliance class instead, which leaves the same trace in the data, the "
        f"CACE is {number(found.value)} (std err {number(found.se)}). The intervals and p-values "
        'hold under both; response_by="cell" or "class" chooses one.'
    )


def _cells(spec: Specification) -> Table:
    rows = {}
    for z, d in np.ndindex(2, 2):
        seen, missing = spec.counts[d, z].tolist()
        classes = [f"{name}-takers" for name in spec.strata[d][:-1]]
        if seen:
            who = " and ".join(["compliers", *classes] if z == d else classes)
            rate = f"{missing / (seen + missing):.1%}"
            rows[f"Z={z}, D={d}"] = [seen + missing, seen, missing, rate, who]
    columns = ["rows", "seen", "missing", "% missing", "who they are"]
    return Table("Cells", pd.DataFrame.from_dict(rows, orient="index", columns=columns))


def _strata(parameters: Parameters, spec: Specification, alpha: float) -> Parts:
    if parameters.estimates is None:
        return [fits.no_parameters(parameters)]
    sentences = [] if np.isnan(parameters.llf) else [f"Log-likelihood: {parameters.llf:,.2f}."]
    pooled = pooled_variance(parameters, spec).values[0] if spec.family == "normal" else np.nan
    if not np.isnan(pooled):
        sentences.append(
            "Variance of the compliers' outcome pooled over arms, at their mean covariates: "
            f"{number(pooled)}."
        )
    return [*fits.block_tables(parameters.estimates, _BLOCKS, alpha), " ".join(sentences)]
