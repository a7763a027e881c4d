"""The factors whose effects a model absorbs, from ``absorb=`` or from a formula's bar."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from smcace.core.fixed_effects import crossing, is_constant_within
from smcace.core.linalg import Array, Index
from smcace.errors import DataError
from smcace.findings import AbsorbedLevels, Finding, LevelsAsUnits
from smcace.inputs import coding, frames, syntax
from smcace.inputs.arrays import columns_of
from smcace.inputs.sample import Sample

# The columns whose combinations are the levels, by the factor's name.
Factors = Mapping[str, Sequence[pd.Series]]


def split_absorbed(formula: Any, absorb: Any) -> tuple[str, list[str]]:
    """Return the formula without its bar, and the factors from there and from ``absorb``."""
    left, right = syntax.split_formula(formula)
    terms, *bars = syntax.split_outside_brackets(right, "|")
    if len(bars) > 1 or (bars and "~" in syntax.outline(bars[0])):
        raise DataError(
            f"formula: in {formula!r}, one '|' may follow the terms, and after it come only the "
            "factors to absorb. Instruments go in assignment=, or in nonignorable_iv's brackets, "
            'as in "y ~ x + [d ~ z] | site".'
        )
    if bars and not terms.strip():
        raise DataError(f"formula: {formula!r} has no terms before '|'. For none, write 1.")
    named = [] if absorb is None else [absorb] if isinstance(absorb, str) else absorb
    if not (isinstance(named, list | tuple) and all(isinstance(name, str) for name in named)):
        raise DataError(
            f"absorb must be the name of a column, or a list of names; got {type(absorb).__name__}."
        )
    return f"{left} ~ {terms}" if bars else formula, [*bars, *named]


def factors_in(frame: pd.DataFrame, texts: Sequence[str]) -> Factors:
    """Find the columns in texts such as "site", "C(site) + year" or "site^year"."""

    def pieces(text: str, operators: str) -> list[str]:
        text = text.strip()
        return [text] if text in frame else syntax.split_outside_brackets(text, operators)

    factors = {}
    for term in (term for text in texts for term in pieces(text, "+")):
        names = [_column_name(piece.strip(), frame) for piece in pieces(term, ":^")]
        factors[":".join(names)] = [frames.column(frame, name, "absorb") for name in names]
    return factors


def factors_of(absorb: Any, endog: Any) -> Factors:
    """Return each column of an array as a factor."""
    columns = [] if absorb is None else columns_of(absorb, "absorb", endog)
    return {str(column.name): [column] for column in columns}


def _column_name(text: str, frame: pd.DataFrame) -> str:
    if text in frame:
        return text
    if wrapped := re.fullmatch(r"C\((.*)\)", text):
        return _column_name(wrapped[1].strip(), frame)
    if quoted := re.fullmatch(r"""Q\(\s*((['"]).*\2)\s*\)""", text):
        return ast.literal_eval(quoted[1])
    return text.strip("`")


def levels_of(sample: Sample, factors: Factors) -> dict[str, Index]:
    """Return each row's level of each factor."""
    return {name: _levels(columns, sample) for name, columns in factors.items()}


def with_absorbed(sample: Sample, levels: Mapping[str, Index], assigned: Array) -> Sample:
    """Return the sample with these factors' levels. ``assigned`` varies as the arms do."""
    if not levels:
        return sample
    findings: list[Finding] = [
        _counted(name, level, sample, assigned) for name, level in levels.items()
    ]
    # A factor that another subdivides adds nothing.
    kept: dict[str, Index] = {}
    for name in sorted(levels, key=lambda name: (-levels[name].max(), name)):
        if not any(is_constant_within(finer, levels[name]) for finer in kept.values()):
            kept[name] = levels[name]
    absorbed, sampling = tuple(kept.values()), sample.sampling
    # Rows of a small level share their predictions, and strata as small would cancel their errors.
    if not sample.is_complete or sampling.stratum is not None:
        sampling = sampling.holding(absorbed)
    if sampling is not sample.sampling:
        findings.append(LevelsAsUnits(sampling.n_units, sample.sampling.n_units))
    return replace(
        sample,
        absorbed=absorbed,
        sampling=sampling,
        names=sample.names | {"absorb": ", ".join(levels)},
        findings=(*sample.findings, *findings),
        is_simple=sample.is_simple and not sampling.clustered,
    )


def _levels(columns: Sequence[pd.Series], sample: Sample) -> Index:
    used = {source for c in sample.designs["formula"].columns[1:] for source in c.sources[:1]}
    roles = {sample.names[role]: role for role in reversed(sample.indicators)}
    roles[sample.outcome] = "outcome"
    for values in columns:
        name, in_sample = str(values.name), values.iloc[sample.rows]
        if name in roles:
            raise DataError(
                f"absorb: {name!r} is the {roles[name]} column. Absorb only what was fixed before "
                "assignment, such as the strata of the randomisation."
            )
        has_fractions = in_sample.dtype.kind == "f" and (in_sample.dropna() % 1 != 0).any()
        if has_fractions and in_sample.nunique() > len(in_sample) / 2:
            advice = "" if name in used else " If it is a covariate, put it among the terms."
            raise DataError(f"absorb: {name!r} holds measurements, not labels.{advice}")
    codes = (coding.group_codes(values.iloc[sample.rows], "absorb")[0] for values in columns)
    level = reduce(crossing, codes)
    if level.max() + 1 == len(level):
        raise DataError(
            f"absorb: each row has its own value of {frames.listing(v.name for v in columns)}, so "
            "nothing is left to compare. Absorb groups of rows, such as sites or pairs."
        )
    return level


def _counted(name: str, level: Index, sample: Sample, assigned: Array) -> AbsorbedLevels:
    rows, respondents = np.bincount(level), np.bincount(level, sample.seen)
    values = pd.DataFrame(assigned).groupby(level)
    one_arm = int(((values.max() == values.min()).all(axis=1) & (rows > 1)).sum())
    return AbsorbedLevels(
        name, len(rows), int((respondents == 0).sum()), int((rows == 1).sum()), one_arm
    )
