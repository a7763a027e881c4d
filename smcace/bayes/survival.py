"""Checks that keep "died" apart from "survived, with the outcome missing"."""

import numpy as np
import pandas as pd

from smcace.core.linalg import Array, Mask
from smcace.errors import DataError, IdentificationError, warn
from smcace.inputs.study import Study
from smcace.report.summary import Table, outcome_fact


def arms(study: Study) -> tuple[Mask, Mask]:
    """Return who was treated, and who survived."""
    indicators = study.require_data().indicators
    return indicators["treatment"] == 1, indicators["survived"] == 1


def survival_counts(study: Study) -> Array:
    """Count each arm's deaths, survivors with an outcome, and survivors without one."""
    treated, alive = arms(study)
    d_name, s_name = study.names["treatment"], study.names["survived"]
    if recorded := np.count_nonzero(study.seen & ~alive):
        raise DataError(
            f"The outcome {study.outcome!r} is recorded in {recorded:,} rows where {s_name!r} is "
            f"0, but those who died have no outcome. Check that 1 in {s_name!r} means survived; if "
            "it does, set the outcome to NaN in those rows."
        )
    counts = np.bincount(3 * treated + alive * (2 - study.seen), minlength=6).reshape(2, 3)
    for d, seen in enumerate(counts[:, 1]):
        if seen < 2:
            raise IdentificationError(
                f"{seen} survivors with {d_name}={d} have an outcome. The effect needs survivors' "
                "outcomes in both arms."
            )
    return counts


def unexplained(study: Study, counts: Array, remedy: str) -> IdentificationError:
    """Return the error for survivors' missing outcomes about which nothing was assumed."""
    return IdentificationError(
        f"The outcome {study.outcome!r} is missing for {counts[:, 2].sum():,} survivors, which is "
        f"not the same as their having died, and the effect depends on why. {remedy}"
    )


def warn_if_survivors_complete(study: Study, counts: Array) -> None:
    """Warn, where a model of response was asked for, if every survivor has an outcome."""
    if not counts[:, 2].any():
        warn(
            f"No survivor's value of {study.outcome!r} is missing, so the model of response has "
            "nothing to correct. If survivors without an outcome were dropped, put them back; if "
            "a code stands for a missing outcome, replace it with NaN."
        )


def survival_facts(study: Study, counts: Array) -> list[tuple[str, str]]:
    """Return the summary's first lines."""
    died, _, missing = counts.sum(axis=0)
    return [
        ("Outcome", outcome_fact(study.outcome, "among survivors", study.outcome_range)),
        ("Design", f"D = {study.names['treatment']}, S = {study.names['survived']}"),
        (
            "Rows",
            f"{study.nobs:,}; {died:,} did not survive, {missing:,} survivors lack an outcome",
        ),
    ]


def survival_table(counts: Array) -> Table:
    """Return each arm's counts."""
    columns = ["did not survive", "survived, outcome seen", "survived, outcome missing"]
    return Table("Cells", pd.DataFrame(counts, ["D=0", "D=1"], columns))
