"""Columns of Arrow, polars and lists as pandas holds them, with no value changed on the way."""

from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

# From here on a float cannot tell neighbouring integers apart.
EXACT_INTEGERS = 2**53


def _objects(values: Sequence[Any]) -> np.ndarray:
    """Return one cell for each value, even if the values are lists."""
    return np.fromiter(values, object, len(values))


def _is_long(low: Any, high: Any) -> bool:
    return low is not None and max(-int(low), int(high)) >= EXACT_INTEGERS


def from_list(values: Sequence[Any]) -> Any:
    """Return a list's values; pandas would round long integers that have gaps among them."""
    cells = _objects(values)
    if infer_dtype(cells) in ("integer", "integer-na"):
        present = cells[pd.notna(cells)]
        if len(present) < len(cells) and _is_long(present.min(), present.max()):
            return cells
    return values


def from_narwhals(column: nw.Series) -> Any:
    """Return a polars column's values; its own conversion to pandas would need pyarrow."""
    dtype = column.dtype
    if isinstance(dtype, nw.Enum):
        return pd.Categorical(column.to_list(), dtype.categories)
    if dtype in (nw.Int64, nw.UInt64) and column.null_count():
        is_exact = not _is_long(column.min(), column.max())
    else:
        is_number = dtype.is_numeric() and dtype not in (nw.Int128, nw.UInt128, nw.Decimal)
        is_exact = is_number or dtype in (nw.Boolean, nw.String, nw.Date, nw.Datetime, nw.Duration)
    return column.to_numpy() if is_exact else _objects(column.to_list())


def from_arrow(column: Any, *, used: bool = False) -> Any:
    """Return a chunked array's values; other types than the usual stay Arrow's until ``used``."""
    import pyarrow as pa

    kind = column.type
    if pa.types.is_dictionary(kind) and not pa.types.is_nested(kind.value_type):
        return _from_dictionary(column)
    if pa.types.is_integer(kind) and column.null_count:
        rounded = column.to_numpy()
        return _objects(column.to_pylist()) if (abs(rounded) >= EXACT_INTEGERS).any() else rounded
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    if is_number or kind in (pa.bool_(), pa.string(), pa.large_string()):
        return column.to_numpy()
    if used and pa.types.is_temporal(kind):
        return column.to_pandas(date_as_object=False).array
    if used or kind == pa.string_view():
        return _objects(column.to_pylist())
    return pd.arrays.ArrowExtensionArray(column)


def _from_dictionary(column: Any) -> pd.Categorical:
    """A null may be among the indices or among the labels, and each chunk has its own labels."""
    cells, labels = [_objects([])], []
    for chunk in column.chunks:
        dictionary = chunk.dictionary.to_pylist()
        indices = chunk.indices.cast("int64").fill_null(-1).to_numpy()
        cells.append(_objects([*dictionary, None])[indices])
        labels += dictionary
    order = pd.Index(labels, dtype=object).dropna().unique()
    # An unordered dictionary follows the order of the rows, which must not pick the reference.
    return pd.Categorical(
        np.concatenate(cells), order if column.type.ordered else order.sort_values()
    )
