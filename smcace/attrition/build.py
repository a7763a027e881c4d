"""One call from a study's frame to its attrition report."""

from collections.abc import Mapping, Sequence
from functools import partial
from keyword import iskeyword
from typing import Any

import pandas as pd

from smcace.attrition.flow import Flow
from smcace.attrition.outcome import analysed
from smcace.attrition.report import AttritionReport, Study
from smcace.cace.model import NonignorableCACE
from smcace.core.parallel import run_tasks
from smcace.errors import DataError, IdentificationError
from smcace.inference.estimates import critical_value
from smcace.inputs import frames
from smcace.inputs.syntax import caller_scope


def attrition_report(
    outcomes: str | Sequence[str],
    data: Any,
    *,
    assignment: str,
    treatment: str | None = None,
    baseline: str | Mapping[str, str] | None = None,
    reasons: str | None = None,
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
    assignment : str
    treatment : str, optional
        With it the effect is the CACE; without it, that of assignment.
    baseline : str or dict, optional
        The column that holds each outcome before assignment, by outcome or for all. It joins the
        controls, is tested for selective attrition, and is the benchmark for the breakdown point.
    reasons : str, optional
        A column that says why a row's outcomes are missing, for the flow diagram.
    level : float
        The intervals' coverage.
    n_jobs : int, optional
        Workers for the outcomes, as in joblib.
    progress : bool, optional
        By default a bar shows on long work in a terminal or a notebook.
    **options
        Any option of `nonignorable_cace`, such as ``controls``, ``propensity``, ``weights``,
        ``cluster`` or ``shadow``. A dict gives a value for each outcome that it names.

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
    critical_value(1 - level)
    frame, scope = frames.as_frame(data), caller_scope(options.pop("eval_env", None))
    by_outcome = _by_outcome(options | {"baseline": baseline}, names)
    given: list[tuple[NonignorableCACE | str, str | None]] = []
    for name, own in by_outcome.items():
        before = own.pop("baseline", None)
        own |= {"assignment": assignment, "treatment": treatment, "eval_env": scope}
        given.append((_model(name, frame, before, own), before))
    found = run_tasks(
        partial(analysed, level), given, label="outcomes", n_jobs=n_jobs, progress=progress
    )
    analyses = dict(zip(names, found, strict=True))
    fitted = {
        k: model for k, (model, _) in zip(names, given, strict=True) if not analyses[k].failure
    }
    if not fitted:
        raise DataError(f"No outcome can be fitted. {names[0]!r}: {found[0].failure}")
    models = {name: model for name, model in fitted.items() if isinstance(model, NonignorableCACE)}
    why = None if reasons is None else frames.column(frame, reasons, "reasons")
    flow = Flow.of([model._sample for model in models.values()], analyses, why)
    return AttritionReport(analyses, flow, Study.of(models), level)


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
    outcome: str, frame: pd.DataFrame, baseline: str | None, options: dict[str, Any]
) -> NonignorableCACE | str:
    """Return an outcome's model, or the reason why there is none."""
    controls = options.get("controls") or []
    controls = [controls] if isinstance(controls, str) else list(controls)
    if baseline and baseline not in controls:
        controls.append(_quoted(baseline, frame))
    try:
        own: dict[str, Any] = options | {"controls": controls or None}
        return NonignorableCACE.from_formula(f"{_quoted(outcome, frame)} ~ 1", frame, **own)
    except (DataError, IdentificationError) as error:
        return str(error)


def _quoted(name: str, frame: pd.DataFrame) -> str:
    return (
        f"Q({name!r})"
        if name in frame and not (name.isidentifier() and not iskeyword(name))
        else name
    )
