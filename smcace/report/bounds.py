"""The words of the trimming bounds, and what the SACE's summary shares with them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from smcace.analyses.trimming import LIMITS, ZHANG_RUBIN, BoundsSpecification, imbens_manski
from smcace.analyses.trimming_by_group import OpposedGroups
from smcace.core.linalg import Array
from smcace.estimators.fit import Fit
from smcace.findings import AlwaysSurvivors, Trimmed, first
from smcace.inference.estimates import Inference
from smcace.inputs.pooling import FEW_OUTCOMES, Pooling
from smcace.inputs.sample import Sample
from smcace.report import fits
from smcace.report.cautions import Caution, NotMonotone
from smcace.report.estimates import estimates_table
from smcace.report.summary import Table, bullets, number, outcome_fact

TITLE = "Trimming bounds"
REWEIGHTED = "Each arm is weighted to its groups' sizes, so unequal allocation does not confound."


def survival_facts(sample: Sample, counts: Array) -> list[tuple[str, str]]:
    """Return the summary's first lines."""
    died, _, missing = counts.sum(axis=0)
    return [
        ("Outcome", outcome_fact(sample.outcome, "among survivors", sample.outcome_range)),
        ("Design", f"D = {sample.names['treatment']}, S = {sample.names['survived']}"),
        (
            "Rows",
            f"{sample.nobs:,}; {died:,} did not survive, {missing:,} survivors lack an outcome",
        ),
    ]


def survival_table(counts: Array) -> Table:
    """Return each arm's counts."""
    columns = ["did not survive", "survived, outcome seen", "survived, outcome missing"]
    return Table("Cells", pd.DataFrame(counts, ["D=0", "D=1"], columns))


def cautions(fit: Fit) -> list[Caution]:
    """Return a caution if the groups refute one direction of monotonicity."""
    opposed = first(OpposedGroups, fit.findings)
    return [NotMonotone(opposed.gain, opposed.loss)] if opposed else []


def notes(fit: Fit, spec: BoundsSpecification) -> list[str]:
    """Return what the bounds rest on."""
    sentences, trimmed = [], first(Trimmed, fit.findings)
    if trimmed and spec.monotone and not cautions(fit):
        way = "lengthens" if trimmed.gain < 0 else "shortens"
        sentences.append(f"Monotonicity is assumed: treatment never {way} anyone's survival.")
    if (pooling := first(Pooling, fit.findings)) and pooling.pooled:
        cause = (
            "since bounds within small groups are biased"
            if spec.monotone
            else "since without monotonicity nothing says how many always-survivors each has"
        )
        sentences.append(f"{pooled_groups(pooling, spec.grouping)}, {cause}. {REWEIGHTED}")
    if trimmed and trimmed.fewest < FEW_OUTCOMES:
        sentences.append(
            f"An arm has only {trimmed.fewest} outcomes. With so few the bounds are biased, and "
            "their standard errors too small."
        )
    if spec.counts[:, 2].any():
        sentences.append("Survivors' missing outcomes are taken to resemble the seen ones.")
    return sentences


def pooled_groups(pooling: Pooling, grouping: str) -> str:
    """Say how many groups were pooled."""
    which = "All" if pooling.pooled == pooling.groups else f"The smallest {pooling.pooled:,} of"
    return f"{which} {pooling.groups:,} groups of {grouping!r} are pooled"


def with_interval(bounds: Inference, alpha: float, name: str = "interval") -> str:
    """End a sentence with the bounds, and give the effect's interval on the next line."""
    lower, upper, low, high = map(number, (*bounds.values, *imbens_manski(bounds, alpha)))
    return f"{lower} to {upper}.\n{100 * (1 - alpha):g}% Imbens-Manski {name}: [{low}, {high}]."


def _without_monotonicity(effects: Inference, alpha: float) -> str:
    if ZHANG_RUBIN[0] not in effects.names:
        return ""
    bounds = effects.take(ZHANG_RUBIN)
    if np.isnan(bounds.values).any():
        return "Without monotonicity there are no bounds: nobody need be an always-survivor."
    return f"Without monotonicity (Zhang-Rubin): from {with_interval(bounds, alpha)}"


def summary(
    sample: Sample, spec: BoundsSpecification, fit: Fit, notes: Sequence[str], alpha: float
) -> fits.Parts:
    """Return the bounds, with the interval for the effect and one for each bound."""
    method = "Lee (monotone)" if spec.monotone else "Zhang-Rubin (no monotonicity)"
    always = first(AlwaysSurvivors, fit.findings)
    assert always is not None
    facts = [
        *survival_facts(sample, spec.counts),
        *fits.design_facts(sample),
        ("Bounds", f"{method}, by groups of {spec.grouping}" if spec.grouping else method),
        ("Always-survivors", f"{'' if spec.monotone else 'at least '}{always.share:.1%}"),
        *fits.covariance_facts(fit)[:1],
    ]
    bounds = fit.effects.take(LIMITS)
    limits = with_interval(bounds, alpha, "interval for the effect")
    return [
        Table.of_facts(facts),
        f"Effect among always-survivors: from {limits}",
        estimates_table("Each bound, with its own interval", bounds, alpha, tests=False),
        _without_monotonicity(fit.effects, alpha),
        bullets("Notes", notes),
        survival_table(spec.counts),
    ]
