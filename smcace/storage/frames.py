"""Frames as built-in values and numpy arrays, which any version of pandas can read."""

import datetime as dt
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

# Cells of exactly these types load anywhere. A subclass might need the user's own code.
_PLAIN = {type(None), bool, int, float, complex, str, bytes, Decimal, UUID, dt.date, dt.timedelta}
_PLAIN |= {type(pd.NA), type(pd.NaT), pd.Interval, pd.Period, pd.Timedelta}


def frame_record(frame: pd.DataFrame) -> dict[str, Any]:
    """Return a frame's index, names and columns."""
    return {
        "index": [_column(frame.index.get_level_values(i)) for i in range(frame.index.nlevels)],
        "index_names": [_cell(name) for name in frame.index.names],
        "names": [_cell(name) for name in frame.columns],
        "columns": [_column(values) for _, values in frame.items()],
    }


def frame_from(record: dict[str, Any]) -> pd.DataFrame:
    """Return the frame that `frame_record` described."""
    levels = [_series(**part) for part in record["index"]]
    index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else pd.Index(levels[0])
    columns = dict(enumerate(_series(**part) for part in record["columns"]))
    frame = pd.DataFrame(columns, index=pd.RangeIndex(len(index)))
    frame = frame.set_axis(index.set_names(record["index_names"]))
    return frame.set_axis(record["names"], axis=1)


def _column(values: pd.Series | pd.Index) -> dict[str, Any]:
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        labels = _column(dtype.categories)
        # Labels that are saved as text may no longer be distinct.
        if _series(**labels).is_unique:
            return {"values": values.array.codes, "labels": labels, "ordered": dtype.ordered}
    if isinstance(dtype, pd.DatetimeTZDtype):
        return {"values": values.array.tz_convert(None).to_numpy(), "zone": _zone(dtype.tz)}
    if isinstance(dtype, np.dtype):
        if dtype.kind == "O":
            return {"values": _cells(values.to_numpy()), "dtype": "object"}
        return {"values": values.to_numpy()}
    if isinstance(dtype, pd.ArrowDtype):
        # Arrow may not be installed where the file is read.
        return {"values": _cells(_arrow_cells(values.array.__arrow_array__()))}
    plain = _cells(np.where(values.isna(), None, values.to_numpy(object)))
    # pandas 2 reads "str" as an order to turn None into "None". Other packages may be absent.
    is_pandas = type(dtype).__module__.startswith("pandas") and dtype.name not in (
        "str",
        "category",
    )
    portable = is_pandas and not isinstance(dtype, pd.SparseDtype)
    return {"values": plain, "dtype": dtype.name if portable else None}


def _arrow_cells(column: Any) -> list[Any]:
    try:
        return column.to_pylist()
    except (OverflowError, ValueError, KeyError):
        # Python has no such date or time zone, so no model can have used the column.
        return [None] * len(column)


def _zone(zone: Any) -> Any:
    """Return a time zone that loads anywhere; the instants are the same in any."""
    if type(zone).__module__.split(".")[0] in ("datetime", "dateutil"):
        return zone
    return getattr(zone, "key", None) or getattr(zone, "zone", None) or "UTC"


def _cells(values: Any) -> np.ndarray:
    are_plain = set(map(type, values)) <= _PLAIN
    return np.fromiter(values if are_plain else map(_cell, values), object, len(values))


def _cell(value: Any) -> Any:
    """Return a value as it is if it loads anywhere, and otherwise as text, as models read it."""
    kind = type(value)
    if kind in _PLAIN or (isinstance(value, np.generic | np.ndarray) and not value.dtype.hasobject):
        return value
    if kind in (dt.datetime, dt.time, pd.Timestamp):
        offset = value.utcoffset()
        return value.replace(tzinfo=None if offset is None else dt.timezone(offset))
    if kind in (list, tuple, set, frozenset):
        return kind(map(_cell, value))
    if kind is dict:
        return {_cell(key): _cell(item) for key, item in value.items()}
    return _cells(value) if kind is np.ndarray and value.ndim else str(value)


def _series(
    values: Any, dtype: Any = None, labels: Any = None, ordered: bool = False, zone: Any = None
) -> pd.Series:
    if labels is not None:
        return pd.Series(pd.Categorical.from_codes(values, _series(**labels), ordered))
    if zone is not None:
        return pd.Series(values).dt.tz_localize("UTC").dt.tz_convert(zone)
    return pd.Series(values, dtype=dtype)
