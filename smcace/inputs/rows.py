"""Which rows are people, and which of those a model uses."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from smcace.core.linalg import Mask
from smcace.errors import DataError
from smcace.findings import BlankNonrespondents, Finding, RowsLeftOut
from smcace.inputs import coding, frames

_MAY_HOLD_TEXT = pd.arrays.NumpyExtensionArray, pd.arrays.ArrowStringArray, pd.Categorical


def blank_rows(frame: pd.DataFrame, among: Mask) -> Mask:
    """Return those of some rows that have nothing in any column."""
    blank = among.copy()
    for j in range(frame.shape[1]):
        if not blank.any():
            break
        values = frame.iloc[:, j]
        filled = np.flatnonzero(blank & np.asarray(pd.notna(values.array)))
        if values.dtype.kind == "U" or isinstance(values.array, _MAY_HOLD_TEXT):
            cells = values.iloc[filled].tolist()
            filled = filled[np.array([not frames.is_blank(cell) for cell in cells], bool)]
        blank[filled] = False
    return blank


def people(
    frame: pd.DataFrame, seen: Mask, others: Collection[pd.Series], *, has_arms: bool
) -> tuple[Mask, list[Finding]]:
    """
    Return the rows that are people, and a finding if some are blank.

    ``others`` are the columns that the model uses beside the outcome's. A person in a trial has
    an arm. Elsewhere, blank rows that are the only ones without an outcome may be the
    nonrespondents, and leaving them out would erase the nonresponse.
    """
    blank = blank_rows(frame, np.all([~seen, *(pd.isna(v.array) for v in others)], axis=0))
    if not blank.any():
        return ~blank, []
    if not has_arms and (seen | blank).all():
        is_doubtful = not others and frame.shape[1] > 1
        findings: list[Finding] = [BlankNonrespondents(int(blank.sum()))] if is_doubtful else []
        return np.ones(len(frame), bool), findings
    # With no other column to tell by, they might have been the nonrespondents.
    return ~blank, [RowsLeftOut("blank" if others else "blank and alone", int(blank.sum()))]


def subset_mask(frame: pd.DataFrame, subset: Any) -> Mask:
    """Return the rows that a boolean mask or a list of index labels selects."""
    if subset is None:
        return np.ones(len(frame), bool)
    given = subset if isinstance(subset, pd.Series) else pd.Series(np.asarray(subset).ravel())
    if frames.plain(given, "subset").dtype != "boolean":
        unknown = given[~given.isin(frame.index)]
        if len(unknown) or (given.duplicated().any() and frame.index.is_unique):
            raise DataError(
                "subset must be a boolean mask, or distinct labels of the frame's index; got "
                f"{frames.listing(unknown if len(unknown) else given)}."
            )
        if (chosen := frame.index.isin(given)).sum() != len(given):
            raise DataError("subset: the index repeats these labels. Pass a boolean mask instead.")
        return chosen
    if isinstance(subset, pd.Series) and not subset.index.equals(frame.index):
        if not (subset.index.is_unique and frame.index.isin(subset.index).all()):
            raise DataError("subset: the mask's index does not match the frame's.")
        given = subset.reindex(frame.index)
    if len(given) != len(frame):
        raise DataError(f"subset has {len(given)} entries, but the data have {len(frame)} rows.")
    return frames.plain(given, "subset").fillna(False).to_numpy(bool)


def positive_weights(
    weights: pd.Series | None, seen: Mask, keep: Mask
) -> tuple[Mask, list[Finding]]:
    """Return the rows that have some weight, and a finding if others do not."""
    if not keep.any():
        raise DataError("The data have no rows, or subset selects none.")
    zero = np.zeros(len(keep), bool)
    if weights is not None:
        zero[keep] = coding.sampling_weights(weights[keep], seen[keep]) == 0
    if not zero.any():
        return keep, []
    return keep & ~zero, [RowsLeftOut("weightless", int(zero.sum()))]
