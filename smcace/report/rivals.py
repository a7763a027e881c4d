"""The table of rival assumptions: which rows it has, and what each assumes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from smcace.analyses import rivals
from smcace.errors import IdentificationError
from smcace.estimators.completed import CompletedOutcomes
from smcace.inference.estimates import Inference
from smcace.inputs.sample import Sample
from smcace.report.cautions import Caution, Limits, out_of_range
from smcace.report.comparison import Comparison, Row
from smcace.report.summary import number
from smcace.report.wording import data_notes


def comparison(
    sample: Sample,
    default: CompletedOutcomes,
    target: str,
    own: tuple[Inference, str] | None,
    cautions: Sequence[Caution],
    limits: Limits | None,
    delta: Any,
    outcome_range: Any,
    level: float,
) -> Comparison:
    """Return the table for one estimate. ``own`` is a fit's value of it, with its assumption."""
    data, general = default.data, rivals.Rivals(default, target)
    shifts, (low, high) = (
        rivals.checked_shifts(delta, data),
        rivals.checked_range(outcome_range, sample),
    )
    methods: dict[str, tuple[rivals.Rival, str]] = {}
    if own:
        methods["this estimate"] = (lambda: own[0]), own[1]
    if target == "CACE":
        adhered = data.seen & (data.labels["assignment"] == data.labels["treatment"])
        regression = partial(rivals.regression_on_treatment, data)
        methods["as-treated"] = partial(regression, data.seen), "no confounding among respondents"
        methods["per-protocol"] = partial(regression, adhered), "no confounding among adherers"
    methods["complete-case IV"] = general.complete_cases, "missing completely at random"
    methods["MAR"] = partial(general.shifted, 0 * shifts[0]), "missing at random: alpha = 0"
    if target == "CACE":
        latent = partial(rivals.latent_ignorability, data)
        methods["latent ignorability"] = latent, "response follows class, not y"
    for i, shift in enumerate(shifts, 1):
        name = f"pattern mixture {i}" if len(shifts) > 1 else "pattern mixture"
        assumption = "missing untreated {:+g}, treated {:+g}".format(*shift)
        methods[name] = partial(general.shifted, shift), assumption
    rows = {name: _row(method, assumption, level) for name, (method, assumption) in methods.items()}
    if limits:
        others = {f"the {k} row": row.estimate for k, row in rows.items() if k != "this estimate"}
        cautions = [*cautions, *out_of_range(list(others), list(others.values()), limits)]

    least, most = (
        _row(partial(general.extreme, *ends), "", level) for ends in [(low, high), (high, low)]
    )
    ends = np.array([least.lower, most.upper, least.estimate, most.estimate])
    if target in ("CACE", "ITT"):
        # No effect is larger than the range of the outcomes.
        widest = np.ptp([low, high, np.nanmin(sample.y), np.nanmax(sample.y)])
        ends = ends.clip(-widest, widest)
    assumption = f"missing y in [{low:.4g}, {high:.4g}]"
    rows["bounds"] = Row(np.nan, np.nan, ends[0], ends[1], assumption, ends[2], ends[3])
    notes = [
        f"The bounds are {number(ends[2])} to {number(ends[3])}; their interval covers both ends.",
        "Pairs are for (D=0, D=1). A pattern mixture shifts the MAR predictions.",
    ]
    if outcome_range is None and data.is_continuous:
        notes[0] += " Their range is that of the seen outcomes; state another with outcome_range=."
    if target == "CACE":
        notes[1] += " As-treated and per-protocol concern others than compliers."
    if not data.is_continuous:
        notes.append(
            "A pattern mixture adds delta to each nonrespondent's risk, and cuts that to [0, 1]. "
            "For a log odds ratio, fit with fixed_alpha at minus that ratio."
        )
    outcome = sample.outcome if target == "CACE" else f"{sample.outcome} ({target})"
    return Comparison(rows, outcome, level, notes + data_notes(sample), cautions)


def _row(method: rivals.Rival, assumption: str, level: float) -> Row:
    try:
        estimate = method()
    except IdentificationError as error:
        return Row(np.nan, np.nan, np.nan, np.nan, f"not available: {error}")
    lower, upper = estimate.interval(1 - level)[0]
    return Row(estimate.values[0], estimate.bse[0], lower, upper, assumption)
