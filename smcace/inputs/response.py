"""The user's statement about response: which terms it may depend on, and which it may not."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from smcace.core.linalg import Array, Mask, gram, undetermined
from smcace.core.whitening import whitened
from smcace.errors import DataError, IdentificationError
from smcace.findings import CovariateGaps
from smcace.inputs.design import Column, Design, free_of, sources
from smcace.inputs.encoder import flag_name, is_flag
from smcace.inputs.gaps import is_stray
from smcace.inputs.sample import Sample

# With fewer respondents or nonrespondents, an instrument may part the two by chance.
_FEW = 10
# At most this share of the nonrespondents may be at an instrument's levels without respondents.
_MOST = 0.2


def pair(value: Any, option: str) -> tuple[Any, Any]:
    """Return an option for (D=0, D=1); a single value stands for both."""
    if not isinstance(value, tuple | list) and np.ndim(value) == 0:
        return value, value
    if len(value) != 2:
        raise ValueError(f"{option} must be one value or a pair (D=0, D=1); got {value!r}.")
    first, second = value
    return first, second


def less_shadow(design: Design, shadow: Design | None) -> Design:
    """Remove the shadow terms; naming a variable removes every term that is built from it."""
    return design if shadow is None else design.take(_beside_shadow(design, shadow))


def _beside_shadow(design: Design, shadow: Design) -> list[int]:
    declared = shadow.columns[1:]
    terms = {column.term for column in declared}
    design_terms = {column.term for column in design.columns}
    variables = {
        column.sources[0]
        for column in declared
        if len(column.sources) == 1 and (column.term not in design_terms or _is_plain(column))
    }
    return [
        j
        for j, column in enumerate(design.columns)
        if column.term not in terms and not variables & set(column.sources)
    ]


def shadow_terms(design: Design, shadow: Design) -> Design:
    """Return the named shadow terms, and the design's other terms in the same variables."""
    others = _beside_shadow(design, shadow)[1:]
    return shadow.join(design.take(j for j in range(len(design.columns)) if j not in others))


def with_proxies(response: Design, shadow: Design | None, sample: Sample) -> Design:
    """
    Let response depend on the shadow terms in the rows in which a covariate was filled in.

    There they stand in for that covariate, so only the other rows may speak of alpha.
    """
    if shadow is None:
        return response
    for flag, gap in zip(response.names, response.values.T, strict=True):
        if is_flag(flag) and not is_stray((gap == 1) & ~sample.seen):
            columns = (
                Column(f"{flag}:{c.name}", f"{flag}:{c.term}", (flag,)) for c in shadow.columns
            )
            products = Design(shadow.values * gap[:, None], tuple(columns))
            response = response.join(products.take(range(1, len(shadow.columns))))
    return response


def with_response_instrument(designs: dict[str, Design], sample: Sample) -> dict[str, Design]:
    """Add any instrument for response to the response terms, and set the other terms beside it."""
    if (instrument := sample.designs.get("response_instrument")) is None:
        return designs
    roles = [role for role in designs if role.startswith("selection")]
    others = Design.intercept(sample.nobs)
    others = others.join(
        *(design for role, design in designs.items() if role not in (*roles, "compliance"))
    )
    for name in sorted(sources(*instrument.columns) & sources(*others.columns)):
        if any(column.sources == (name,) for column in instrument.columns):
            raise DataError(
                f"response_instrument: {name!r} is also among the outcome's terms or the shadow "
                "terms, but an instrument for response is unrelated to the outcome. Name it in one "
                "place only."
            )
    _check_overlap(instrument, sample.seen)
    others = others.join(*(less_shadow(designs[role], instrument) for role in roles))
    selection = {role: designs[role].join(instrument) for role in roles}
    return designs | selection | {"response_instrument": instrument, "beside_instrument": others}


def _check_overlap(instrument: Design, seen: Mask) -> None:
    """Refuse an instrument that decides response, or at whose values many have no respondent."""
    if min(seen.sum(), (~seen).sum()) < _FEW:
        return
    for term in dict.fromkeys(column.term for column in instrument.columns[1:]):
        places = [j for j, column in enumerate(instrument.columns) if column.term == term]
        values = instrument.take([0, *places]).values
        design = whitened(values, np.ones(len(seen)))
        present, absent = values[seen], values[~seen]
        is_apart = (present.min(0) > absent.max(0)) | (present.max(0) < absent.min(0))
        if is_apart.any() or undetermined(design, gram(design, 1.0 * seen))[~seen].mean() > _MOST:
            raise DataError(
                f"{term!r} cannot serve as an instrument for response: many nonrespondents have "
                "values of it that no respondent has, so there are no outcomes to compare. If it "
                "records who responded, or follows from that, leave it out of the model."
            )


def with_own_flags(design: Design) -> Design:
    """Leave out the flags of variables that the design lacks, such as a shadow variable's."""
    flags = {flag_name(source) for column in design.columns for source in column.sources}
    return design.take(
        j for j, name in enumerate(design.names) if name in flags or not is_flag(name)
    )


def baseline_terms(design: Design, sample: Sample) -> Design:
    """Leave out the covariates whose gaps follow assignment or response, with their flags."""
    late = {name for f in sample.findings if isinstance(f, CovariateGaps) for name in f.late}
    return free_of(design, late | set(map(flag_name, late)))


def pursued_counts(sample: Sample, cells: Array, labels: Sequence[str]) -> Array | None:
    """Count the pursued who answered and who did not in each cell, if there was a follow-up."""
    if (pursued := sample.indicators.get("follow_up")) is None:
        return None
    name, codes = sample.names["follow_up"], (2 * cells + ~sample.seen).astype(np.intp)
    counts = np.bincount(codes[pursued == 1], minlength=2 * len(labels)).reshape(-1, 2)
    missing = np.bincount(codes, minlength=2 * len(labels))[1::2]
    for label, (answered, silent), count in zip(labels, counts, missing, strict=True):
        if count and not answered:
            cause = "none of the pursued answered" if silent else "nobody was pursued"
            raise IdentificationError(
                f"follow_up: {count} outcomes are missing with {label}, but by {name!r} {cause} "
                "there, so nothing is known of that cell's nonrespondents. Leave out follow_up=, "
                "and report the sensitivity to all the missing outcomes."
            )
    return counts


def _is_plain(column: Column) -> bool:
    """Tell whether a term is the variable itself, quoted or as a factor."""
    return column.term.replace(column.sources[0], "").strip("CQ()'\"`") == ""


def check_excluded(shadow: Design, role: str, *designs: Design) -> None:
    """Refuse a shadow term that all these designs, such as the groups' response terms, contain."""
    distinct = {design.names: design for design in designs}.values()
    for j, name in enumerate(shadow.names[1:], 1):
        if all(len(d.join(shadow.take([0, j])).columns) == len(d.columns) for d in distinct):
            raise DataError(
                f"shadow: {name!r} is also among the {role} terms, but a shadow variable is one "
                f"that response does not depend on. Remove it from the {role} terms only if that "
                "is so and it is no propensity term; otherwise remove it from shadow=."
            )
