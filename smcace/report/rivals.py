"""The table of rival assumptions: which rows it has, and what each assumes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np

from smcace.analyses import conventions, rivals
from smcace.analyses.reference_based import reference_based
from smcace.analyses.trimming import imbens_manski
from smcace.core.linalg import Array
from smcace.errors import IdentificationError, NoRival
from smcace.estimands.compliers import ComplierEffects
from smcace.estimators.completed import CompletedOutcomes
from smcace.inference.estimates import Inference
from smcace.inputs.sample import Sample
from smcace.report.cautions import Caution, Limits, out_of_range
from smcace.report.comparison import Comparison, Row
from smcace.report.wording import data_notes

# An estimate with what it assumes; it raises `IdentificationError` with the reason if it fails.
Method = Callable[[], tuple[Inference, str]]
_GROUPS = {"treatment": ("untreated", "treated"), "assignment": ("controls", "assigned")}
_REFERENCE_BASED = {
    "jump to reference": (True, "those who leave lose the effect at once"),
    "copy reference": (False, "those who leave go on as controls with their visits would"),
}
_CAUSES = {
    "no variation": "treatment does not vary among these rows",
    "missing treatment": "it needs every row's treatment",
    "complier rate": "the compliers' rate of response is not positive",
    "silent level": "at some level of the terms, no complier responds",
    "no first stage": "among the respondents, assignment does not move treatment",
    "no overlap": "at some values of the propensity terms, only one arm has respondents",
    "arm alphas": "the model's options go by arm",
    "rejected": "the shadow variable rejects it",
    "stranded": "some nonrespondents ({}) resemble no respondent of their arm, as at a rare level "
    "or a rare pattern of missing covariates",
    "extension": "it does not take {}",
    "class rate": "the class model has no solution, because the compliers with {} would respond at "
    "a rate of {:.1%}",
}
# Kling and Liebman's shifts, in SDs.
_SHIFTS = 0.1, 0.25


@dataclass(frozen=True)
class Question:
    """The options of ``compare``."""

    target: str
    by: str
    delta: Any
    outcome_range: Any
    level: float
    titles: Sequence[str] = ()  # These name the two groups, if they are not those of ``by``.
    reference: int | str = 0  # This is the arm that serves as the control, or why none does.
    trial: ComplierEffects | None = None  # This gives Lee's bounds for a regression on two arms.
    without: tuple[str, ...] = ()  # Estimates whose names begin like these are left out.


def comparison(
    sample: Sample,
    default: CompletedOutcomes,
    question: Question,
    own: Method | None,
    by_class: Method | None,
    cautions: Sequence[Caution],
    limits: Limits | None,
) -> Comparison:
    """Return the table for one estimate. ``own`` gives a fit's value of it."""
    data, target, level = default.data, question.target, question.level
    general = rivals.Rivals(default, target)
    low, high = rivals.checked_range(question.outcome_range, sample)
    methods = {"this estimate": own} if own else {}
    methods |= _estimates(default, general, question)
    if by_class:
        methods["class model"] = by_class
    is_trials = target in ("CACE", "ITT") and not question.titles
    wanted = (name for name in methods if not name.startswith(question.without))
    rows = {name: _row(methods[name], level) for name in wanted}
    if limits:
        others = {f"the {k} row": row.estimate for k, row in rows.items() if k != "this estimate"}
        cautions = [*cautions, *out_of_range(list(others), list(others.values()), limits)]

    if is_trials or question.titles:
        groups = "by group: group's" if question.titles else "by assignment: arm's"
        for k in _SHIFTS:
            ends = (
                general.filled(conventions.kling_liebman(default.completion, own))
                for own in (-k, k)
            )
            assumption = f"{groups} mean, {k} SD either way"
            rows[f"Kling-Liebman {k}"] = _span(*ends, assumption=assumption, level=level)
    if is_trials or question.trial:
        effects = question.trial or cast(ComplierEffects, default.estimands[0])
        rows["Lee bounds"] = _lee(default, effects, target if is_trials else "ITT", level)
    least, most = (general.extreme(*ends) for ends in [(low, high), (high, low)])
    rows["bounds"] = _span(
        least, most, assumption=f"missing y in [{low:.4g}, {high:.4g}]", level=level
    )
    if is_trials:
        # No effect is larger than the range of the outcomes.
        widest, row = np.ptp([low, high, *(sample.outcome_range or ())]), rows["bounds"]._asdict()
        ends_of = {key: row[key] for key in ("lower", "upper", "low", "high")}
        rows["bounds"] = Row(**row | {k: np.clip(v, -widest, widest) for k, v in ends_of.items()})
    outcome = sample.outcome if target == "CACE" else f"{sample.outcome} ({target})"
    notes = _notes(question, data.is_continuous, bool(by_class), list(rows))
    if data.recorded is not None and target != "ITT":
        notes.append(
            "Complete cases have both the outcome and the treatment. The shifts and the ranges "
            "concern the outcome, and complete the treatment as under missing at random."
        )
    if data.visits.size:
        notes.append("MAR is given the earlier visits, which inverse weighting does not use.")
    if "jump to reference" in rows and not isinstance(question.reference, str):
        notes.append(f"The reference arm, or controls, is {sample.arms[1][question.reference]}.")
    if "follow_up" in data.labels:
        notes.append(
            "In every row the pursued stand in for those who were not. The assumptions concern "
            "those who were pursued and are still missing."
        )
    notes += data_notes(sample)
    return Comparison(rows, outcome, level, notes, cautions)


def _estimates(
    default: CompletedOutcomes, general: rivals.Rivals, question: Question
) -> dict[str, Method]:
    data, is_cace = default.data, question.target == "CACE" and not question.titles
    shifts = rivals.checked_shifts(question.delta, data)
    found: dict[str, tuple[Callable[[], Inference], str]] = {}
    if is_cace:
        adhered = data.complete & (data.labels["assignment"] == data.labels["treatment"])
        regression = partial(rivals.regression_on_treatment, default.completion)
        found["as-treated"] = partial(regression, data.complete), "no confounding among respondents"
        found["per-protocol"] = partial(regression, adhered), "no confounding among adherers"
    found["complete-case IV"] = general.complete_cases, "missing completely at random"
    found["MAR"] = partial(general.shifted, 0), "missing at random: alpha = 0"
    if is_cace:
        latent = partial(rivals.latent_ignorability, default.completion)
        found["latent ignorability"] = latent, "response follows class, not y"
    for i, shift in enumerate(shifts, 1):
        name = f"pattern mixture {i}" if len(shifts) > 1 else "pattern mixture"
        by_row = shift[data.labels[question.by].astype(int)]
        found[name] = partial(general.shifted, by_row), _shift_in_words(question, shift)
    given = "arm and covariates"
    if question.titles:
        # An IV model's response terms hold its treatments, if every row has them.
        has_treatments = data.treatments.size and data.recorded is None
        given = "group, terms and treatments" if has_treatments else "group and terms"
    found["inverse probability weighting"] = general.weighted, f"at random given {given}"
    if data.visits.size and "follow_up" not in data.labels:
        for name, (jumps, assumption) in _REFERENCE_BASED.items():
            found[name] = partial(_as_reference, default, general, question, jumps), assumption
    return {name: partial(_assuming, *own) for name, own in found.items()}


def _as_reference(
    default: CompletedOutcomes, general: rivals.Rivals, question: Question, jumps: bool
) -> Inference:
    if isinstance(question.reference, str):
        raise IdentificationError(question.reference)
    return general.filled(reference_based(default.data, question.reference, jumps))


def _assuming(estimate: Callable[[], Inference], assumption: str) -> tuple[Inference, str]:
    return estimate(), assumption


def _shift_in_words(question: Question, shifts: Array) -> str:
    moves = (
        f"{abs(s):g} {'higher' if s > 0 else 'lower'}" if s else "as predicted" for s in shifts
    )
    by, groups = (
        ("group", question.titles) if question.titles else (question.by, _GROUPS[question.by])
    )
    return "by {}: missing {} {}, {} {}".format(by, *np.ravel([*zip(groups, moves, strict=True)]))


def why_not(error: IdentificationError) -> str:
    """Say why a rival cannot be estimated."""
    if not isinstance(error, NoRival):
        return str(error)
    cause, *figures = error.args
    return _CAUSES[cause].format(*figures)


def _failed(error: IdentificationError) -> Row:
    return Row(np.nan, np.nan, np.nan, np.nan, f"not available: {why_not(error)}")


def _row(method: Method, level: float) -> Row:
    try:
        estimate, assumption = method()
    except IdentificationError as error:
        return _failed(error)
    (lower, upper), pvalue = estimate.interval(1 - level)[0], estimate.pvalues()[0]
    return Row(estimate.values[0], estimate.bse[0], lower, upper, assumption, pvalue=pvalue)


def _span(*ends: Inference, assumption: str, level: float) -> Row:
    """Return the row for a range of estimates, whose interval covers both of its ends."""
    values, limits = [own.values[0] for own in ends], [own.interval(1 - level) for own in ends]
    return Row(np.nan, np.nan, np.min(limits), np.max(limits), assumption, min(values), max(values))


def _lee(default: CompletedOutcomes, effects: ComplierEffects, target: str, level: float) -> Row:
    role = "treatment" if target == "CACE" else "assignment"
    try:
        if role == "treatment":
            rivals.require_treatments(default.data)
        bounds = conventions.lee_bounds(default.completion, effects, role)
    except IdentificationError as error:
        return _failed(error)
    assumption = f"{role} moves response one way only"
    return Row(np.nan, np.nan, *imbens_manski(bounds, 1 - level), assumption, *bounds.values)


def _notes(
    question: Question, is_continuous: bool, has_classes: bool, names: Sequence[str]
) -> list[str]:
    notes = ["A pattern mixture shifts the MAR predictions."]
    if has_classes:
        notes[0] += (
            " A shift by assignment moves the effect further than one by treatment, under which "
            "those who do not comply cancel."
        )
    if not is_continuous:
        notes.append(
            "A pattern mixture adds delta to each nonrespondent's risk, and cuts that to [0, 1]. "
            "For a log odds ratio, fit with fixed_alpha at minus that ratio."
        )
    if f"Kling-Liebman {_SHIFTS[0]}" in names:
        given = ", which allows for the treatment received too" if has_classes else ""
        notes.append(
            "Kling-Liebman ranges start from the respondents' plain means, so they need not hold "
            f"the MAR estimate{given}."
        )
    if "Lee bounds" in names:
        needs = " They need assignment to move response only through treatment."
        notes.append(
            "Lee bounds concern those who would respond either way, and have Imbens and Manski's "
            f"interval.{needs if question.target == 'CACE' else ''} The other ranges' intervals "
            "cover both of their ends."
        )
    if question.outcome_range is None and is_continuous:
        notes.append(
            "The last bounds take the seen outcomes' range; state another in outcome_range=."
        )
    if "as-treated" in names:
        notes.append("As-treated and per-protocol concern others than compliers.")
    return notes
