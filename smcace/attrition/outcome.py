"""The analyses of one outcome for the attrition report."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from smcace.analyses.baseline import Baseline
from smcace.cace.model import NonignorableCACE
from smcace.core.threads import one_thread
from smcace.errors import DataError, IdentificationError
from smcace.iv.model import NonignorableIV
from smcace.report import assumptions, verdict
from smcace.report.attrition.analysis import OutcomeAnalysis, by_visit
from smcace.report.rivals import Question

Model = NonignorableCACE | NonignorableIV
# These do not estimate the effect in question, or repeat what other rows and the breakdown say.
_LEFT_OUT = "as-treated", "per-protocol", "latent ignorability", "pattern mixture"


class Given(NamedTuple):
    """An outcome's model, baseline, visits' models and threshold. Text is a failure."""

    model: Model | str
    baseline: str | None
    visits: Sequence[Model | str]
    threshold: float


def analysed(level: float, target: str | None, given: Given) -> OutcomeAnalysis:
    """Analyse one outcome, or say why that cannot be done."""
    if isinstance(model := given.model, str):
        return OutcomeAnalysis(model)
    try:
        # A sample without compliers has no CACE, and must not pass off another effect as one.
        target = model._effect(target or ("CACE" if isinstance(model, NonignorableCACE) else None))
        found = _analysed(model, given, target, level)
    except (DataError, IdentificationError) as error:
        return OutcomeAnalysis(str(error))
    if not given.visits:
        return found
    effects = [_at_random(own, target, level) for own in (*given.visits, model)]
    return replace(found, visits=by_visit(model._sample, effects))


def _at_random(model: Model | str, target: str, level: float) -> list[float]:
    """Return an effect under missing at random, with its error and interval; NaN if it has none."""
    if isinstance(model, str):
        return [np.nan] * 4
    default = model._at_random(None)
    with one_thread():
        own = default.inference(
            default.effects([0.0] * len(default.completion.groups)).take(target)
        )
    return [own.values.item(), own.bse.item(), *own.interval(1 - level)[0]]


def _analysed(model: Model, given: Given, target: str, level: float) -> OutcomeAnalysis:
    res, sample, spec, baseline = model.fit(), model._sample, model._spec, given.baseline
    fit, question = res._fit, Question(target, "assignment", None, None, level, without=_LEFT_OUT)
    comparison = model._compare(fit, question)
    if not (fit.is_selective or fit.allowance):
        # The row for missing at random stands in its place.
        comparison.frame = comparison.frame.drop(index="this estimate", errors="ignore")
    by = next(iter(model._groupings(target).values()))
    sides, selective = model._sides(by), (np.nan, np.nan)
    if baseline and spec.missing:
        selective = Baseline(baseline, sample, model._default.completion).selective_attrition(sides)
    controls, (arms, labels) = sample.seen & model._controls(target), sample.arms
    mass = sample.weights * model._default.completion.sampling_factors
    options: dict[str, Any] = {"benchmark": baseline or [], "target": target, "level": level}
    is_allowed_for = bool(fit.allowance) and not fit.is_selective
    # The robustness paragraph describes the allowance.
    assumption = assumptions.follow_up(sample, spec)
    if not is_allowed_for:
        assumption = assumptions.assumption(sample, spec, fit, "The interval")
    return OutcomeAnalysis(
        comparison=comparison,
        robustness=res.robustness(given.threshold, **options) if spec.incomplete else None,
        attrition=model._attrition(target) if spec.missing else None,
        selective=selective,
        control_mean=float(np.average(sample.y[controls], weights=mass[controls])),
        first_stage=res._first_stage_figures(),
        counts=np.bincount(2 * arms + ~sample.seen, minlength=2 * len(labels)).reshape(-1, 2),
        missing_rows=tuple(sample.rows[~sample.seen & (arms == k)] for k in range(len(labels))),
        sides=tuple(model._titles(by)),
        assumption=assumption,
        is_allowed_for=is_allowed_for,
        class_model=verdict.class_model(fit, quotes_effect=False),
        reference=labels[arms[controls].min()],
        has_follow_up=spec.pursued is not None,
        failed_checks=res._failed_checks(),
        notes=res._effect_notes,
    )
