"""One call from a study's frame to its attrition report."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from smcace.analyses.shifts import check_threshold
from smcace.attrition.outcome import Given, Model, analysed
from smcace.cace.model import NonignorableCACE
from smcace.core.parallel import run_tasks
from smcace.errors import DataError, IdentificationError
from smcace.inference.estimates import critical_value
from smcace.inputs import frames
from smcace.inputs.syntax import caller_scope, quote, split_outside_brackets
from smcace.iv.model import NonignorableIV
from smcace.report.attrition.flow import Flow
from smcace.report.attrition.report import AttritionReport
from smcace.report.attrition.study import Study

_OF_ALPHA = "shadow", "response_instrument", "fixed_alpha", "alpha_sign", "transform", "follow_up"


def attrition_report(
    outcomes: str | Sequence[str],
    data: Any,
    *,
    assignment: str | None = None,
    treatment: str | None = None,
    terms: str | None = None,
    target: str | None = None,
    baseline: str | Mapping[str, str] | None = None,
    reasons: str | None = None,
    threshold: float | Mapping[str, float] = 0.0,
    level: float = 0.95,
    n_jobs: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> AttritionReport:
    """
    Analyse each outcome's attrition as a referee would ask, in one report.

    Parameters
    ----------
    outcomes : str or list of str
        Columns, or expressions such as ``"np.log1p(income)"``. One that cannot be fitted is listed
        with its reason, and the others go on.
    data : DataFrame
        Everyone who was assigned, nonrespondents included.
    assignment, treatment : str, optional
        With both the effect is the CACE; without a treatment, that of assignment.
    terms : str, optional
        In their place, the right side of a formula for `nonignorable_iv`, such as ``"C(arm)"`` or
        ``"age + [dose ~ z]"``.
    target : str, optional
        With ``terms``, the coefficient to report; by default the first treatment's or arm's.
    baseline : str or dict, optional
        The column that holds each outcome before assignment, by outcome or for all. It joins the
        controls, is tested for selective attrition, and describes who left.
    reasons : str, optional
        A column that says why a row's outcomes are missing, for the flow diagram.
    threshold : float or dict
        What each verdict's interval must exclude, by outcome or for all: 0 for significance, or the
        margin for non-inferiority. P-values are always against 0.
    level : float
        The intervals' coverage.
    n_jobs : int, optional
        Workers for the outcomes, as in joblib.
    progress : bool, optional
        By default a bar shows on long work in a terminal or a notebook.
    **options
        Any option of `nonignorable_cace`, such as ``controls``, ``propensity``, ``absorb``,
        ``cluster`` or ``shadow``; with ``terms``, any of `nonignorable_iv`. A dict gives a value
        for each outcome that it names.

    Returns
    -------
    AttritionReport

    Raises
    ------
    DataError
        If no outcome can be fitted.

    Examples
    --------
    >>> trial = smcace.datasets.simulate_attrition(rng=0)
    >>> report = smcace.attrition_report(
    ...     ["y", "y > 0"], trial, assignment="z", treatment="d", baseline="x2"
    ... )
    >>> report.frame.loc[("y", "MAR"), ["respondents", "rows"]].tolist()
    [2178, 3000]
    """
    names = [outcomes] if isinstance(outcomes, str) else list(outcomes)
    if not names or len(set(names)) < len(names):
        raise ValueError(f"outcomes must name each outcome once; got {outcomes!r}.")
    if (terms is None) == (assignment is None) or (treatment if terms else target):
        raise ValueError("Give assignment= and any treatment=, or else terms= and any target=.")
    critical_value(1 - level)
    if of_fit := [key for key in ("cov_type", "n_boot", "rng", "estimator") if key in options]:
        raise ValueError(
            f"attrition_report takes no {of_fit[0]}: it uses the default estimator, with sandwich "
            "errors. Otherwise build one outcome's model, and pass that option to its fit()."
        )
    frame, scope = frames.as_frame(data), caller_scope(options.pop("eval_env", None))
    by_outcome = _by_outcome(options | {"baseline": baseline, "threshold": threshold}, names)
    given: list[Given] = []
    for name, own in by_outcome.items():
        before, margin = own.pop("baseline", None), own.pop("threshold", 0.0)
        check_threshold(margin)
        own |= {} if terms else {"assignment": assignment, "treatment": treatment}
        own["eval_env"] = scope
        model = _model(name, frame, terms, before, dict(own))
        visits = () if isinstance(model, str) else model._sample.history
        # Each visit is an outcome in turn, for which no alpha need be named.
        own = {key: value for key, value in own.items() if key not in _OF_ALPHA}
        earlier = [
            _model(visit, frame, terms, before, own | {"history": visits[:k]})
            for k, visit in enumerate(visits)
        ]
        given.append(Given(model, before, earlier, margin))
    found = run_tasks(
        partial(analysed, level, target), given, label="outcomes", n_jobs=n_jobs, progress=progress
    )
    analyses = dict(zip(names, found, strict=True))
    fitted = {
        k: model for k, (model, *_) in zip(names, given, strict=True) if not analyses[k].failure
    }
    if not fitted:
        raise DataError(f"No outcome can be fitted. {names[0]!r}: {found[0].failure}")
    models = {name: model for name, model in fitted.items() if not isinstance(model, str)}
    why = None if reasons is None else frames.column(frame, reasons, "reasons")
    flow = Flow.of([model._sample for model in models.values()], analyses, why)
    designs = {name: (model._sample, model._spec) for name, model in models.items()}
    study = Study.of(designs, next(iter(models.values()))._effect(target))
    return AttritionReport(analyses, flow, study, level)


def _by_outcome(options: Mapping[str, Any], names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Return each outcome's options."""
    found: dict[str, dict[str, Any]] = {name: {} for name in names}
    for key, value in options.items():
        values = value if isinstance(value, Mapping) else dict.fromkeys(names, value)
        if strays := [name for name in values if name not in found]:
            raise ValueError(
                f"{key} names {frames.listing(strays)}, which is not among the outcomes."
            )
        for name, own in values.items():
            found[name][key] = own
    return found


def _model(
    outcome: str,
    frame: pd.DataFrame,
    terms: str | None,
    baseline: str | None,
    options: dict[str, Any],
) -> Model | str:
    """Return an outcome's model, or the reason why there is none."""
    controls = options.pop("controls", None) or []
    controls = [controls] if isinstance(controls, str) else list(controls)
    if baseline and baseline not in controls:
        controls.append(baseline)
    left, *controls = (quote(name) if name in frame else name for name in (outcome, *controls))
    try:
        if terms is None:
            return NonignorableCACE.from_formula(
                f"{left} ~ 1", frame, controls=controls or None, **options
            )
        # The terms stay first, since a regression's first term leads it.
        own, *absorbed = split_outside_brackets(terms, "|")
        formula = "|".join([" + ".join([f"{left} ~ {own}", *controls]), *absorbed])
        return NonignorableIV.from_formula(formula, frame, **options)
    except (DataError, IdentificationError) as error:
        return str(error)
