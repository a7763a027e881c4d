"""The words of the trimming bounds, and what the SACE's summary shares with them."""

from collections.abc import Sequence

import pandas as pd

from smcace.analyses.trimming import BoundsSpecification, imbens_manski
from smcace.core.linalg import Array
from smcace.estimators.fit import Fit
from smcace.findings import AlwaysSurvivors, Trimmed, first
from smcace.inputs.sample import Sample
from smcace.report import fits
from smcace.report.estimates import estimates_table
from smcace.report.summary import Table, bullets, number, outcome_fact

FEW_OUTCOMES = 20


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


def notes(fit: Fit, spec: BoundsSpecification) -> list[str]:
    """Return what the bounds rest on."""
    found, trimmed = [], first(Trimmed, fit.findings)
    if trimmed and spec.monotone:
        losses = sum(gain < 0 for gain in trimmed.gains)
        if losses and max(trimmed.gains) > 0:
            found.append(
                f"Survival is lower under treatment in {losses} of {len(trimmed.gains)} groups, "
                "and higher in others. Each is trimmed in its own direction."
            )
        else:
            way = "lengthens" if losses else "shortens"
            found.append(f"Monotonicity is assumed: treatment never {way} anyone's survival.")
    if trimmed and trimmed.fewest < FEW_OUTCOMES:
        found.append(
            f"An arm{' of a group' if spec.grouping else ''} has only {trimmed.fewest} outcomes. "
            "With so few the bounds are biased, and their standard errors too small."
        )
    if spec.counts[:, 2].any():
        found.append("Survivors' missing outcomes are taken to resemble the seen ones.")
    return found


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
        ("Bounds", f"{method}, within groups of {spec.grouping}" if spec.grouping else method),
        ("Always-survivors", f"{'' if spec.monotone else 'at least '}{always.share:.1%}"),
        *fits.covariance_facts(fit)[:1],
    ]
    lower, upper, low, high = map(number, (*fit.effects.values, *imbens_manski(fit.effects, alpha)))
    return [
        Table.of_facts(facts),
        f"Effect among always-survivors: from {lower} to {upper}.\n"
        f"{100 * (1 - alpha):g}% Imbens-Manski interval for the effect: [{low}, {high}].",
        estimates_table("Each bound, with its own interval", fit.effects, alpha, tests=False),
        bullets("Notes", notes),
        survival_table(spec.counts),
    ]
