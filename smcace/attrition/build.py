"""One call from a study's frame to its attrition report."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

import pandas as pd
from pandas.api.types import is_list_like

from smcace.analyses.shifts import check_threshold
from smcace.attrition import contrasts
from smcace.attrition.outcome import Given, Model, analysed, effect_study
from smcace.cace.model import NonignorableCACE
from smcace.core.parallel import run_tasks
from smcace.errors import DataError, IdentificationError
from smcace.inference.estimates import critical_value
from smcace.inputs import frames
from smcace.inputs.frames import text_name
from smcace.inputs.long import Wide, as_wide
from smcace.inputs.rows import subset_mask
from smcace.inputs.syntax import caller_scope, quote, split_outside_brackets
from smcace.iv.model import NonignorableIV
from smcace.report.attrition.analysis import OutcomeAnalysis
from smcace.report.attrition.flow import Flow
from smcace.report.attrition.report import AttritionReport
from smcace.report.attrition.study import Study

# An outcome, and the arm that is compared if there are several.
Key = tuple[str, str | None]
_OF_ALPHA = "shadow", "response_instrument", "fixed_alpha", "alpha_sign", "transform", "follow_up"
_OF_COLUMNS = (
    *("assignment", "treatment", "controls", "selection", "shadow", "compliance", "propensity"),
    *("augment", "response_instrument", "follow_up", "absorb", "weights", "cluster"),
    "sampling_strata",
)


def attrition_report(
    outcomes: str | Sequence[str],
    data: Any,
    *,
    assignment: str | None = None,
    treatment: str | None = None,
    reference: Any = None,
    terms: str | None = None,
    target: str | None = None,
    baseline: str | Sequence[str] | Mapping[str, str] | None = None,
    reasons: str | None = None,
    id: str | None = None,
    visit: str | None = None,
    at: Any = None,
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
        With both the effect is the CACE; without a treatment, that of assignment. If there are
        more than two arms, each is compared with the reference alone.
    reference : optional
        The control arm's label. It is needed unless a label such as "placebo" or 0 leaves no doubt.
    terms : str, optional
        The right side of a formula for `nonignorable_iv`, such as ``"C(arm)"`` or
        ``"age + [dose ~ z]"``. It takes the place of ``treatment``, and needs no ``assignment``.
    target : str, optional
        With ``terms``, the coefficient to report; by default the first treatment's or arm's. An
        arm's comes from the rows of the two arms that it compares.
    baseline : str, list or dict, optional
        The column that holds each outcome before assignment: for all, or one for each. It joins the
        controls, is tested for selective attrition, and describes who left.
    reasons : str, optional
        A column that says why a row's outcomes are missing, for the flow diagram.
    id, visit : str, optional
        For long data, the columns of the person and of the visit, as in `nonignorable_cace`.
    at : optional
        The visit of interest, by default the last; a dict gives one for each outcome.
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
    names = list(map(text_name, outcomes if is_list_like(outcomes) else [outcomes]))
    if not names or len(set(names)) < len(names):
        raise ValueError(f"outcomes must name each outcome once; got {outcomes!r}.")
    if (terms is None and assignment is None) or (treatment if terms else target):
        raise ValueError("Give assignment= and any treatment=, or else terms= and any target=.")
    critical_value(1 - level)
    if of_fit := [key for key in ("cov_type", "n_boot", "rng", "estimator") if key in options]:
        raise ValueError(
            f"attrition_report takes no {of_fit[0]}: it uses the default estimator, with sandwich "
            "errors. Otherwise build one outcome's model, and pass that option to its fit()."
        )
    frame, scope = frames.as_frame(data), caller_scope(options.pop("eval_env", None))
    options |= {"baseline": _baselines(baseline, names), "threshold": threshold}
    by_outcome = _by_outcome(options | {"id": id, "visit": visit, "at": at}, names)
    roles = {"reference": reference} if terms else {"treatment": treatment}
    given: dict[Key, Given] = {}
    sizes: dict[str | None, int] = {}
    people = frame
    for name, stated in by_outcome.items():
        before, margin = stated.pop("baseline", None), stated.pop("threshold", 0.0)
        check_threshold(margin)
        stated |= roles | {"assignment": assignment, "eval_env": scope}
        try:
            wide = _wide(name, frame, terms, [before, reasons], stated)
        except DataError as error:
            given[name, None] = Given(str(error), before, [], margin)
            continue
        people, outcome = wide.data, wide.formula.removesuffix(" ~ 1")
        stated |= {"history": wide.history, "subset": wide.subset}
        build = partial(_model, wide=wide, terms=terms, baseline=before)
        rows = subset_mask(people, wide.subset)
        if terms is None:
            found = contrasts.by_assignment(people, assignment, reference, rows)
        else:
            whole = cast(NonignorableIV | str, build(outcome, options=stated))
            found = [contrasts.by_target(whole, target, rows)]
        for narrowed, arm, size in found:
            sizes[arm] = max(size, sizes.get(arm, 0))
            model, visits = _with_visits(build, outcome, stated | narrowed)
            if isinstance(model, NonignorableIV):
                contrasts.require_reference(model, target)
            given[name, arm] = Given(model, before, visits, margin)
    # An outcome that could not even be read has failed for every arm.
    arms: list[str | None] = list(dict.fromkeys(arm for _, arm in given if arm)) or [None]
    given = {
        (name, each): item
        for (name, arm), item in given.items()
        for each in (arms if arm is None and isinstance(item.model, str) else [arm])
    }
    analyse = partial(analysed, level, target)
    results = run_tasks(
        analyse, list(given.values()), label="outcomes", n_jobs=n_jobs, progress=progress
    )
    why = None if reasons is None else frames.column(people, reasons, "reasons")
    return _report(given, dict(zip(given, results, strict=True)), sizes, why, target, level)


def _wide(
    outcome: str, frame: pd.DataFrame, terms: str | None, used: list[Any], options: dict[str, Any]
) -> Wide:
    """Return an outcome's data with a row for each person, and use up the options for that."""
    used = [*used, terms, *map(options.get, _OF_COLUMNS)]
    if terms:
        used.append(options.get("response_by"))
    return as_wide(
        f"{quote(outcome) if outcome in frame else outcome} ~ 1",
        frame,
        options["eval_env"],
        used,
        **{key: options.pop(key, None) for key in ("id", "visit", "at", "history", "subset")},
        engine=options.get("engine", "patsy"),
    )


def _report(
    given: Mapping[Key, Given],
    analyses: Mapping[Key, OutcomeAnalysis],
    sizes: Mapping[str | None, int],
    reasons: pd.Series | None,
    target: str | None,
    level: float,
) -> AttritionReport:
    studies = {
        key: effect_study(model)
        for key, (model, *_) in given.items()
        if not (isinstance(model, str) or analyses[key].failure)
    }
    titles = {key: ", ".join(filter(None, key)) for key in given}
    if not studies:
        key, analysis = next(iter(analyses.items()))
        raise DataError(f"No outcome can be fitted. {titles[key]!r}: {analysis.failure}")
    flows = []
    for arm in dict.fromkeys(arm for _, arm in studies):
        keys = [key for key in studies if key[1] == arm]
        samples = [studies[key].sample for key in keys]
        flows.append(Flow.of(samples, {key[0]: analyses[key] for key in keys}, reasons))
    flow = Flow.joined(flows)
    for arm, size in sizes.items():
        if arm and not any(key[1] == arm for key in studies):
            flow = flow.with_unfitted(arm, size)
    designs = {titles[key]: (study.sample, study.spec) for key, study in studies.items()}
    described = Study.of(designs, next(iter(studies.values())).effect_name(target))
    by_arm = {titles[name, arm]: (name, arm) for name, arm in given if arm}
    named = {titles[key]: analysis for key, analysis in analyses.items()}
    return AttritionReport(named, flow, described, level, by_arm)


def _with_visits(
    build: Callable[..., Model | str], outcome: str, options: dict[str, Any]
) -> tuple[Model | str, list[Model | str]]:
    """Return an outcome's model, and one for each earlier visit, for which no alpha is needed."""
    model = build(outcome, options=options)
    visits = () if isinstance(model, str) else effect_study(model).sample.history
    options = {key: value for key, value in options.items() if key not in _OF_ALPHA}
    return model, [
        build(visit, options=options | {"history": visits[:k]}) for k, visit in enumerate(visits)
    ]


def _baselines(baseline: Any, names: Sequence[str]) -> dict[str, str]:
    """Return each outcome's baseline, from one for all, a list in their order, or a dict."""
    if isinstance(baseline, Mapping):
        return {
            text_name(k): text_name(column) for k, column in baseline.items() if column is not None
        }
    listed = list(baseline) if is_list_like(baseline) else [baseline] * len(names)
    if len(listed) != len(names):
        raise ValueError(
            f"baseline must name one column for each of the {len(names)} outcomes; got "
            f"{len(listed)}. Pass further covariates as controls=."
        )
    return _baselines(dict(zip(names, listed, strict=True)), names)


def _by_outcome(options: Mapping[str, Any], names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Return each outcome's options."""
    found: dict[str, dict[str, Any]] = {name: {} for name in names}
    for key, value in options.items():
        values = dict.fromkeys(names, value)
        if isinstance(value, Mapping):
            values = {text_name(name): item for name, item in value.items()}
        if strays := [name for name in values if name not in found]:
            raise ValueError(
                f"{key} names {frames.listing(strays)}, which is not among the outcomes."
            )
        for name, item in values.items():
            found[name][key] = item
    return found


def _model(
    outcome: str,
    wide: Wide,
    terms: str | None,
    baseline: str | None,
    options: dict[str, Any],
) -> Model | str:
    """Return an outcome's model, or the reason why there is none."""
    options = dict(options)
    controls = options.pop("controls", None)
    controls = [] if controls is None else controls if is_list_like(controls) else [controls]
    controls = list(map(text_name, controls))
    if baseline and baseline not in controls:
        controls.append(baseline)
    left, *controls = (quote(name) if name in wide.data else name for name in (outcome, *controls))
    try:
        if terms is None:
            return NonignorableCACE.from_formula(
                f"{left} ~ 1", wide, controls=controls or None, **options
            )
        # The terms stay first, since by default a regression's first term leads it.
        right, *absorbed = split_outside_brackets(terms, "|")
        formula = "|".join([" + ".join([f"{left} ~ {right}", *controls]), *absorbed])
        return NonignorableIV.from_formula(formula, wide, **options)
    except (DataError, IdentificationError) as error:
        return str(error)
