"""Rows of cells as comma-separated text that a spreadsheet will not run."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

_NEGATIVE_NUMBER = re.compile(r"-(\d[\d,]*\.?\d*|\.\d+)(e[-+]?\d+)?%?", re.ASCII)


def _inert(value: Any) -> Any:
    """Return a cell, behind an apostrophe if a spreadsheet would take it for a formula."""
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if isinstance(value, int | float):
        return value
    text = str(value).rstrip(" ")
    if text == "-":
        return ""
    is_formula = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    if is_formula and not _NEGATIVE_NUMBER.fullmatch(text):
        text = "'" + text
    # Not every Python quotes a carriage return, which would then start a new row.
    return re.sub(r"\r\n?", "\n", text)


def as_csv(rows: Sequence[Sequence[Any]]) -> str:
    """Return the rows, all padded to one length."""
    width, text = max(map(len, rows)), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in rows:
        writer.writerow([*map(_inert, row), *[""] * (width - len(row))])
    return text.getvalue()
