"""The words of `ShadowMean`: its warnings, its notes and its summary."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from smcace.analyses.grid import Stop
from smcace.estimators.fit import Fit
from smcace.findings import MeanAtRoots, MeanCurve, first
from smcace.inference.estimates import Inference
from smcace.inputs.design import sources
from smcace.inputs.sample import Sample
from smcace.missing.alpha import RESPONSE_INSTRUMENT, WEAK_SHADOW, Alpha
from smcace.missing.specification import Specification
from smcace.report import assumptions, fits, wording
from smcace.report.cautions import RISK, Caution, out_of_range
from smcace.report.confidence_set import ConfidenceSet
from smcace.report.estimates import estimates_table
from smcace.report.fits import Parts
from smcace.report.summary import Table, bullets, number
from smcace.report.tipping import stop_notes

_ROLES = {
    "selection": "Response terms",
    "shadow": "Shadow terms",
    "augment": "Augmented by",
    "response_instrument": "Response instrument",
}


def accepted_set(alpha: Alpha) -> ConfidenceSet:
    """Return the alphas that the moments accept; nothing beyond the search is ruled out."""
    assert alpha.search is not None
    (low, high), (least, most) = alpha.search, alpha.allowed
    opened = {low: least if low == 0 else -np.inf, high: most if high == 0 else np.inf}
    return ConfidenceSet(
        tuple((opened.get(a, a), opened.get(b, b)) for a, b in alpha.accepted or ())
    )


def roots(fit: Fit) -> pd.DataFrame:
    """Return each solution of a single moment, with its mean."""
    at_roots = first(MeanAtRoots, fit.findings) or MeanAtRoots(())
    return pd.DataFrame({"alpha": fit.alphas[0].roots, "mean": at_roots.means}, dtype=float)


def alarms(fit: Fit) -> list[str]:
    """Return the warnings of a new fit that concern its alpha."""
    (alpha,), warnings = fit.alphas, []
    if alpha.is_weak:
        warnings.append(
            f"The {wording.evidence(alpha)} is weak (F = {alpha.strength:.1f}, under "
            f"{WEAK_SHADOW:g}): it says little about alpha. Rely on the interval and on "
            "sensitivity(), not on the estimate."
        )
    if alpha.on_edge or len(alpha.roots) > 1:
        cause = "no solution inside" if alpha.on_edge else f"{len(alpha.roots)} solutions in"
        shown = "closest fit" if alpha.on_edge else "one nearest to missing at random"
        warnings.append(f"The moments have {cause} the search range; the estimate is the {shown}.")
    return warnings


def impossible(effects: Inference) -> list[Caution]:
    """Return a caution if a binary outcome's mean is no possible risk."""
    return out_of_range("the fitted mean", effects.take(["mean"]).values, RISK)


def notes(fit: Fit, spec: Specification) -> list[str]:
    """Return the warnings, and the notes that follow from alpha and from the terms."""
    sentences = alarms(fit) + wording.alpha_notes(fit.alphas[0])
    if fit.alphas[0].estimated and spec.missing < 30:
        sentences.append(
            f"Alpha rests on {spec.missing} nonrespondents, too few to trust its interval."
        )
    if not fit.settings.bandwidth:
        sentences += [
            f"The shadow term {column.name} is a function of the response terms, so it tells of "
            "alpha only if response is exactly linear in those."
            for column in spec.columns("shadow")[1:]
            if sources(column) <= sources(*spec.columns("selection"))
        ]
    return sentences


def summary(
    sample: Sample, spec: Specification, fit: Fit, notes: Sequence[str], advice: str, alpha: float
) -> Parts:
    """Return the mean, what the shadow variable says of alpha, and the response model."""
    odds = "logit odds, doubly robust" if "augment" in sample.designs else "logit odds"
    if bandwidth := fit.settings.bandwidth:
        odds = f"kernel odds, {bandwidth:g} x the default bandwidth"
    roles = [
        (title, ", ".join(spec.terms_of(role)) or "none")
        for role, title in _ROLES.items()
        if role in spec.terms
    ]
    roles += fits.transform_facts(sample, spec)
    parts: Parts = [fits.heading(sample, fit, spec.family, spec.missing, roles, odds)]
    parts += [assumptions.follow_up(sample, spec), advice]
    (fitted,), params = fit.alphas, fit.params
    doubt: Parts = [_evidence(fitted), _roots_table(fit), _curve(fit)]
    stops = [finding for finding in fit.findings if isinstance(finding, Stop)]
    doubt += stop_notes(stops, wording.suggested_transform(sample, spec))
    if advice:
        return [*parts, *doubt, bullets("Notes", notes)]
    mean = estimates_table("Mean of the outcome", fit.effects.take(["mean"]), alpha, tests=False)
    parts += [*doubt, mean] if fitted.plausible else [mean, *doubt]
    parts += [fits.other_estimates(fit, ["mean"], alpha), bullets("Notes", notes)]
    if params is None:
        return [*parts, f"{fits.nothing_unknown(spec)}, so there is no alpha."]
    title = "Log odds of response (alpha > 0: larger outcomes are reported more often)"
    return [
        *parts,
        estimates_table(title, params, alpha),
        f"Alpha is {'estimated' if fitted.estimated else 'fixed by you'} at "
        f"{fitted.value * fitted.sd:.2f} per residual SD ({number(fitted.sd)}). In effect "
        f"{fitted.ess:,.0f} respondents stand in for the nonrespondents.",
    ]


def _evidence(alpha: Alpha) -> str:
    if alpha.estimated and alpha.source not in ("shadow", RESPONSE_INSTRUMENT):
        return f"The source of alpha: {wording.origin(alpha)}."
    if alpha.accepted is None or alpha.search is None:
        return ""
    accepted = accepted_set(alpha)
    weak = "" if alpha.has_shadow else ", which is WEAK"
    rejected = "" if accepted.intervals else ", so the data reject the model"
    lines = [
        f"Strength: F = {alpha.strength:,.1f}{weak}.",
        "Search range: {} to {}.".format(*map(number, alpha.search)),
        f"95% set, valid however weak: {accepted}{rejected}.",
    ]
    if not accepted.bounded:
        reach = "hold only if alpha lies in that range" if alpha.plausible else "ignore this"
        lines.append(
            "The set reaches an edge of the search range, so the data do not bound alpha there. "
            f"The intervals {reach}; see sensitivity()."
        )
    if not np.isnan(pvalue := alpha.overidentification):
        lines.append(f"J test: {alpha.statistic:.2f} on {alpha.moments - 1} df, p = {pvalue:.3f}.")
    elif alpha.estimated:
        lines.append(f"With one moment, the data cannot test the {wording.evidence(alpha)}.")
    return bullets(f"What the {wording.evidence(alpha)} says of alpha", lines)


def _roots_table(fit: Fit) -> Table | str:
    if len(fit.alphas[0].roots) < 2:
        return ""
    table = roots(fit).rename(index=lambda i: f"root {i + 1}")
    return Table("Solutions that fit the data equally well", table)


def _curve(fit: Fit) -> Table | str:
    if (curve := first(MeanCurve, fit.findings)) is None:
        return ""
    rows = {}
    for per_sd, *figures, collapsed in curve.rows:
        remark = " (collapsed)" if collapsed else " (at random)" if per_sd == 0 else ""
        rows[f"{per_sd:g}{remark}"] = figures
    columns = ["raw alpha", "mean", "std err", "lower", "upper"]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=columns)
    title = "The mean and its 95% interval if alpha were known"
    if fit.effects.draws is not None:
        title += " (sandwich errors, not the bootstrap)"
    return Table(title, table.rename_axis("alpha per SD"))
