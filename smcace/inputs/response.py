"""The user's statement about response: which terms it may depend on, and what is known of alpha."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from smcace.core.linalg import Array, residual_sd
from smcace.errors import DataError, check_choice, warn
from smcace.inputs.design import Column, Design
from smcace.inputs.study import Study

SIGNS = {None: 0, "positive": 1, "negative": -1}


def pair(value: Any, option: str) -> tuple[Any, Any]:
    """Return an option for (D=0, D=1); a single value stands for both."""
    if not isinstance(value, tuple | list) and np.ndim(value) == 0:
        return value, value
    if len(value) != 2:
        raise ValueError(f"{option} must be one value or a pair (D=0, D=1); got {value!r}.")
    first, second = value
    return first, second


def alpha_rule(fixed: Any, sign: Any) -> tuple[float | None, int]:
    """Check one arm's ``fixed_alpha`` and ``alpha_sign``; the sign comes back as -1, 0 or 1."""
    check_choice("alpha_sign", sign, SIGNS)
    if fixed is None:
        return None, SIGNS[sign]
    if not isinstance(fixed, numbers.Real) or not np.isfinite(float(fixed)):
        raise ValueError(f"fixed_alpha must be a number, None, or a tuple by arm; got {fixed!r}.")
    if float(fixed) * SIGNS[sign] < 0:
        raise ValueError(f"fixed_alpha={fixed!r} contradicts alpha_sign={sign!r}.")
    return float(fixed), SIGNS[sign]


def less_shadow(design: Design, shadow: Design | None) -> Design:
    """Remove the shadow terms; naming a variable removes every term that is built from it."""
    if shadow is None:
        return design
    declared = shadow.columns[1:]
    terms = {column.term for column in declared}
    own_terms = {column.term for column in design.columns}
    variables = {
        column.sources[0]
        for column in declared
        if len(column.sources) == 1 and (column.term not in own_terms or _is_plain(column))
    }
    return design.take(
        j
        for j, column in enumerate(design.columns)
        if column.term not in terms and not variables & set(column.sources)
    )


def shadow_terms(design: Design, shadow: Design) -> Design:
    """Return the named shadow terms, and the design's other terms in the same variables."""
    others = less_shadow(design, shadow).columns
    return shadow.join(design.take(j for j, c in enumerate(design.columns) if c not in others[1:]))


def omitted_terms(
    outcome: Sequence[Column], selection: Sequence[Column], shadow: Sequence[Column]
) -> list[str]:
    """Return the outcome's terms that are neither response terms nor shadow terms."""
    named = {column.name for column in (*selection, *shadow)}
    return list(dict.fromkeys(column.term for column in outcome if column.name not in named))


def warn_if_complete(study: Study, asked: str) -> None:
    """Warn if ``asked``, an option or a model for missing outcomes, finds none missing."""
    if study.seen.all():
        warn(
            f"No value of the outcome {study.outcome!r} is missing, so {asked} has nothing to "
            "correct. If rows without an outcome were dropped, put them back; if a code stands "
            "for a missing outcome, replace it with NaN."
        )


def _is_plain(column: Column) -> bool:
    """Tell whether a term is the variable itself, quoted or as a factor."""
    return column.term.replace(column.sources[0], "").strip("CQ()'\"`") == ""


def check_excluded(shadow: Design, role: str, *designs: Design) -> None:
    """Refuse a shadow term that all these designs, such as the arms' response models, contain."""
    for j, name in enumerate(shadow.names[1:], 1):
        if all(len(d.join(shadow.take([0, j])).columns) == len(d.columns) for d in designs):
            raise DataError(
                f"shadow: {name!r} is also among the {role} terms, but a shadow variable is one "
                f"that response does not depend on. Remove it from the {role} terms only if that "
                "is so and it is no propensity term; otherwise remove it from shadow=."
            )


def outcome_scale(study: Study, x: Array, family: str) -> tuple[float, float]:
    """Return the respondents' mean and residual SD given whitened terms; 0 and 1 if binary."""
    if family == "binomial":
        return 0.0, 1.0
    mass = study.weights * study.seen
    centre = float(mass @ np.nan_to_num(study.y) / mass.sum())
    y = np.nan_to_num(study.y - centre)
    spread = residual_sd(x, y, mass)
    if spread < 1e-9 * np.abs(y).max():
        raise DataError(
            f"The outcome {study.outcome!r} is an exact function of the terms. Remove the term "
            "that was computed from it."
        )
    return centre, spread
