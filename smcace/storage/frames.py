"""Frames as built-in values and numpy arrays, which any version of pandas can read."""

from typing import Any

import numpy as np
import pandas as pd


def frame_record(frame: pd.DataFrame) -> dict[str, Any]:
    """Return a frame's index, names and columns."""
    return {
        "index": [_column(frame.index.get_level_values(i)) for i in range(frame.index.nlevels)],
        "index_names": list(frame.index.names),
        "names": frame.columns.tolist(),
        "columns": [_column(values) for _, values in frame.items()],
    }


def frame_from(record: dict[str, Any]) -> pd.DataFrame:
    """Return the frame that `frame_record` described."""
    frame = pd.DataFrame(dict(enumerate(_series(**part) for part in record["columns"])))
    levels = [_series(**part) for part in record["index"]]
    index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else pd.Index(levels[0])
    frame = frame.set_axis(index.set_names(record["index_names"]))
    return frame.set_axis(record["names"], axis=1)


def _column(values: pd.Series | pd.Index) -> dict[str, Any]:
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        labels = _column(dtype.categories)
        return {"values": values.array.codes, "labels": labels, "ordered": dtype.ordered}
    if isinstance(dtype, np.dtype):
        return {"values": values.to_numpy(), "dtype": dtype.name}
    plain = np.where(values.isna(), None, values.to_numpy(object))
    # pandas 2 reads "str" as an order to turn None into "None", and Arrow may not be installed.
    portable = dtype.name != "str" and not isinstance(dtype, pd.ArrowDtype | pd.SparseDtype)
    return {"values": plain, "dtype": dtype.name if portable else None}


def _series(values: Any, dtype: Any = None, labels: Any = None, ordered: bool = False) -> pd.Series:
    if labels is not None:
        return pd.Series(pd.Categorical.from_codes(values, _series(**labels), ordered))
    return pd.Series(values, dtype=dtype)
