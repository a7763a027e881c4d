"""The words for what a study knows of its nonrespondents: their visits, and any follow-up."""

import pandas as pd

from smcace.findings import Visits, first
from smcace.inputs.sample import Sample
from smcace.missing.specification import Specification
from smcace.report.summary import Table


def follow_up(sample: Sample, spec: Specification) -> str:
    """Count the follow-up sample, and say what it must have been."""
    if spec.pursued is None:
        return ""
    answered, missing = spec.pursued.reshape(-1, 2).sum(axis=0).tolist()
    rest = f"What follows concerns the {missing:,} who are still missing." if missing else ""
    late = spec.counts[..., 1] + spec.pursued[..., 0]
    lost = (late * spec.pursued[..., 1] / spec.pursued.sum(axis=-1).clip(1)).sum()
    return (
        f"Of {spec.missing + answered:,} who did not answer at first, {answered + missing:,} were "
        f"pursued ({sample.names['follow_up']}), and {answered:,} of those answered. The pursued "
        "stand in for the others of their cell, so they must have been drawn at random, with one "
        f"chance for all in a cell. The effective tracking rate is {1 - lost / sample.nobs:.1%}. "
        f"{rest}"
    ).strip()


def last_seen(sample: Sample) -> pd.DataFrame:
    """Return each arm's rows by the last visit that they have; empty without visits."""
    if (visits := first(Visits, sample.findings)) is None:
        return pd.DataFrame()
    labels = [f"before {visits.names[0]}", *visits.names, sample.outcome]
    return pd.DataFrame(visits.last_seen, list(visits.arms), labels).T


def dropout(sample: Sample) -> Table | str:
    table = last_seen(sample)
    return Table("", table.rename_axis("last seen at")) if len(table) else ""
