"""The one path from a frame and formulas to a `Sample`."""

from collections.abc import Collection, Mapping
from typing import Any, get_args

import numpy as np
import pandas as pd

from smcace.core.linalg import Array, Mask
from smcace.core.threads import keeping_warning_filters
from smcace.errors import DataError, check_choice
from smcace.findings import Finding
from smcace.inputs import coding, frames, gaps, rows, syntax
from smcace.inputs.arms import spelt
from smcace.inputs.design import Design
from smcace.inputs.encoder import Builder, with_flags
from smcace.inputs.engines import ENGINES
from smcace.inputs.formulas import Side
from smcace.inputs.missing_codes import missing_codes, missing_labels
from smcace.inputs.sample import Sample
from smcace.inputs.units import cluster_roles, sampling_design, two_way_design

_NUMBERS = ("integer", "floating", "mixed-integer-float")


@keeping_warning_filters
def read_frame(
    formula: str,
    data: Any,
    scope: Mapping[str, Any],
    *,
    sides: Mapping[str, Any] | None = None,
    indicators: Mapping[str, Any] | None = None,
    weights: str | None = None,
    cluster: Any = None,
    sampling_strata: str | None = None,
    missing: str = "drop",
    exact: Mapping[str, str] | None = None,
    subset: Any = None,
    engine: str = "patsy",
    must_vary: bool = True,
    may_lack: Collection[str] = (),
    reference: Any = None,
) -> Sample:
    """
    Check a frame and build its designs; rows with a missing outcome are kept.

    ``sides`` maps roles to right-hand sides (None to skip) and ``indicators`` maps roles to
    0/1 columns. Only the ``"shadow"`` side may use an indicator, and then only assignment.
    A constant outcome is refused if it ``must_vary``. ``exact`` maps the roles whose covariates
    ``missing="auto"`` may not fill in to a sentence that says why, and what to do instead.
    The indicators that rows ``may_lack`` are NaN there. A ``reference`` is the assignment's 0.
    """
    check_choice("missing", missing, get_args(gaps.Missing))
    check_choice("engine", engine, ENGINES)
    frame = frames.as_frame(data)
    left_text, right_text = syntax.split_formula(formula)
    left = Side("outcome", left_text, frame, scope, engine)
    texts = {"formula": right_text} | {k: v for k, v in (sides or {}).items() if v is not None}
    right = {role: Side(role, text, frame, scope, engine) for role, text in texts.items()}
    design_roles = {
        "weights": weights,
        **cluster_roles(cluster),
        "sampling_strata": sampling_strata,
    }
    names = dict(indicators or {}) | {k: v for k, v in design_roles.items() if v is not None}
    roles = {role: frames.column(frame, name, role) for role, name in names.items()}
    check_roles(left, right, {role: names[role] for role in indicators or {}})

    covariates = {name: values for side in right.values() for name, values in side.columns.items()}
    seen = ~np.any([pd.isna(values.array) for values in left.columns.values()], axis=0)
    others = [*roles.values(), *covariates.values()]
    sampled, findings = rows.people(frame, seen, others, has_arms=bool(indicators))
    if missing in ("auto", "weight") and covariates and not gaps.is_stray(~sampled):
        gaps.refuse_doubtful_blanks(frame, sampled)
    keep = sampled & rows.subset_mask(frame, subset)
    keep, weightless = rows.positive_weights(roles.get("weights"), seen, keep)
    findings += weightless + codes_for_missing(left, right, keep, seen)
    coded = {role: np.zeros(len(frame)) for role in indicators or {}}
    for role, values in coded.items():
        zero = reference if role == "assignment" else None
        values[keep] = coding.indicator(roles[role][keep], role, role in may_lack, zero)
    covariates |= {
        names[r]: pd.Series(v, name=names[r]) for r, v in coded.items() if r not in may_lack
    }

    def rows_of(keep: Mask, factors: Array) -> gaps.Rows:
        weights, unit = factors[keep], np.arange(keep.sum())
        if "weights" in roles:
            weights = weights * coding.numbers(frames.kept(roles["weights"], keep), "weights")
        if "cluster" in roles:
            unit = pd.factorize(roles["cluster"][keep], use_na_sentinel=False)[0]
        arms = {role: values[keep] for role, values in coded.items()}
        kept_covariates = {
            n: frames.kept(v, keep) for n, v in covariates.items() if n not in map(names.get, arms)
        }
        y = outcome_of(left, keep, seen, Builder(engine, {}))[1]
        return gaps.Rows(kept_covariates, labels, y, arms, names, weights / weights.mean(), unit)

    def incomplete(keep: Mask) -> list[str]:
        return [name for name, values in covariates.items() if (pd.isna(values.array) & keep).any()]

    labels = {name for side in right.values() for name in side.labels}
    factors, flags = np.ones(len(frame)), dict[str, Mask]()
    if incomplete(keep):
        reasons = {
            name: reason
            for role, reason in (exact or {}).items()
            if role in right
            for name in right[role].columns
        }
        factors[keep], dropped = gaps.left_out(rows_of(keep, factors), missing, reasons)
        keep, findings = keep & (factors > 0), findings + dropped
    if incomplete(keep):
        flags, finding = gaps.filled(rows_of(keep, factors), missing)
        findings.append(finding)

    columns = {name: frames.kept(values, keep) for name, values in covariates.items()}
    fills = {name: gaps.typical(columns[name], name in labels) for name in incomplete(keep)}
    columns |= {name: columns[name].fillna(value) for name, value in fills.items()}
    builder = Builder(engine, fills)
    designs = {role: builder.build(side, columns, int(keep.sum())) for role, side in right.items()}
    name, y = outcome_of(left, keep, seen, builder)
    return assemble(
        name,
        y,
        with_flags(designs, flags),
        {role: values[keep] for role, values in coded.items()},
        roles,
        sampled,
        keep,
        must_vary,
        findings,
        factors[keep],
        dropped=np.flatnonzero(factors == 0),
        formula=formula,
        frame=frame,
        encoder=builder.encoder(),
    )


def assemble(
    outcome: str,
    y: Array,
    designs: dict[str, Design],
    indicators: dict[str, Array],
    roles: Mapping[str, pd.Series],
    sampled: Mask,
    keep: Mask,
    must_vary: bool,
    findings: list[Finding],
    factors: Array | float = 1.0,
    **origin: Any,
) -> Sample:
    """
    Run the checks that frames and arrays share.

    ``roles`` still has all rows. Of these the ``sampled`` are people, and the model uses ``keep``,
    with their weights times ``factors``.
    """
    seen = ~np.isnan(y)
    if not seen.any():
        raise DataError(f"The outcome {outcome!r} is missing in every row.")
    if must_vary and np.ptp(y[seen]) == 0:
        raise DataError(f"The outcome {outcome!r} is constant: {y[seen][0]:g} wherever it is seen.")
    for role, design in designs.items():
        design.check(role)
    weights = np.ones(len(y)) * factors
    if "weights" in roles:
        weights *= coding.numbers(frames.kept(roles["weights"], keep), "weights")
    arm, strata = next(iter(indicators.values()), None), roles.get("sampling_strata")
    if "second cluster" in roles:
        clusters = roles["cluster"], roles["second cluster"]
        sampling, reading = two_way_design(clusters, strata, keep, arm)
    else:
        sampling, reading = sampling_design(roles.get("cluster"), strata, sampled, keep, arm)
    names = {role: str(values.name) for role, values in roles.items()}
    weights, used = weights / weights.mean(), np.flatnonzero(keep)
    origin["levels"] = {
        r: _labels(frames.kept(roles[r], keep), codes) for r, codes in indicators.items()
    }
    origin["findings"] = (*findings, *reading)
    origin["outcome_range"] = float(y[seen].min()), float(y[seen].max())
    origin["is_simple"] = sampling.unit is None and bool(np.ptp(weights) < 1e-12)
    return Sample(outcome, y, designs, indicators, weights, sampling, names, len(y), used, **origin)


def _labels(values: pd.Series, coded: Array) -> tuple[str, str]:
    """Return the words for 0 and 1; of several spellings, the first in the alphabet."""
    if values.dtype.kind in "fiu" and np.array_equal(
        values.to_numpy(float, na_value=np.nan), coded, True
    ):
        return "0", "1"
    zero, one = (min(map(spelt, values[coded == k].unique()), default=str(k)) for k in (0, 1))
    return zero.strip(), one.strip()


def codes_for_missing(
    left: Side, right: Mapping[str, Side], keep: Mask, seen: Mask
) -> list[Finding]:
    """Look at the columns as they came, since a transform or a difference would blur the codes."""
    columns = {
        n: ("covariate", side.columns[n]) for side in right.values() for n in side.quantities
    }
    for name, values in left.columns.items():
        # An outcome counts as numbers even if they are held as categories.
        is_held = frames.is_factor(values) and values.cat.categories.inferred_type in _NUMBERS
        columns[name] = "outcome", values.astype(float) if is_held else values
    findings = []
    for name, (role, values) in columns.items():
        if values.dtype.kind in "fi":
            numbers = values.to_numpy(float, na_value=np.nan)[keep]
            complete = role == "outcome" and bool(seen[keep].all())
            findings += missing_codes(numbers, name, role, complete=complete)
        elif role == "outcome":
            findings += missing_labels(values[keep], name)
    return findings


def check_roles(left: Side, right: Mapping[str, Side], indicators: Mapping[str, str]) -> None:
    """Refuse an outcome without a column, and terms that use it or an indicator."""
    if not left.columns:
        raise DataError(f"outcome: {left.text!r} must be a column or an expression of columns.")
    for role, side in right.items():
        if () not in side.terms:
            raise DataError(
                f"{role}: {side.text!r} has no intercept. Remove the '0 +' or '- 1'. To subtract "
                "one from a column, write I(x - 1)."
            )
        if left.columns.keys() <= side.columns.keys():
            raise DataError(
                f"{role}: {side.text!r} uses the outcome {left.text!r}. Leave it out: the "
                "response model always includes it."
            )
        for kind, name in indicators.items():
            if name in side.columns and (role, kind) != ("shadow", "assignment"):
                raise DataError(
                    f"{role}: {name!r} is the {kind} column, which the model enters by itself. "
                    "Remove it from the terms."
                )


def outcome_of(left: Side, keep: Mask, seen: Mask, builder: Builder) -> tuple[str, Array]:
    """Evaluate the left side on respondents alone, so that it cannot change who they are."""
    if next(iter(left.factors.values())).bare:
        ((name, values),) = left.columns.items()
        return name, coding.outcome(frames.kept(values, keep))
    y = np.full(len(keep), np.nan)
    used = keep & seen
    if used.any():
        columns = {name: frames.kept(values, used) for name, values in left.columns.items()}
        for values in columns.values():
            if values.dtype.kind == "f":
                # A comparison would hide an infinity.
                coding.numbers(values, "outcome")
        design = builder.build(left, columns, int(used.sum()))
        level = design.names[-1].partition("[T.")[2]
        if len(design.columns) != 2 or level not in ("", "True]"):
            raise DataError(
                f"outcome: {left.text!r} must give one number, or one truth value, a row."
            )
        y[used] = design.values[:, 1]
        if undefined := np.count_nonzero(~np.isfinite(y[used])):
            raise DataError(
                f"outcome: {left.text!r} is infinite or undefined for {undefined} observed "
                "outcomes. If they are codes for a missing value, like -9, set them to NaN. "
                "Otherwise use a transform that is defined for every value, such as np.log1p "
                "where there are zeros: leaving real values out would select on the outcome."
            )
    return left.text, y[keep]
