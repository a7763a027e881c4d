"""A design matrix that knows its columns' names and where they came from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from smcace.core.linalg import Array, Mask, beside
from smcace.core.whitening import independent_columns
from smcace.errors import DataError


class Column(NamedTuple):
    """A column's name, the formula term that made it, and the data columns behind that."""

    name: str
    term: str
    sources: tuple[str, ...] = ()


INTERCEPT = Column("Intercept", "Intercept")


@dataclass(frozen=True)
class Design:
    """A matrix, intercept first, with a description of each column."""

    values: Array
    columns: tuple[Column, ...]

    @classmethod
    def intercept(cls, nobs: int) -> "Design":
        return cls(np.ones((nobs, 1)), (INTERCEPT,))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    def take(self, positions: Iterable[int]) -> "Design":
        """Return the columns at these positions."""
        kept = list(positions)
        if kept == list(range(len(self.columns))):
            return self
        return Design(self.values[:, kept], tuple(self.columns[j] for j in kept))

    def join(self, *others: "Design") -> "Design":
        """Append the other designs' columns that are not yet in the span."""
        joined = self
        for other in others:
            new = other.take(j for j, name in enumerate(other.names) if name not in joined.names)
            if new.columns:
                both = Design(beside(joined.values, new.values), joined.columns + new.columns)
                joined = both.take(independent_columns(both.values))
        return joined

    def check(self, role: str, rows: Mask | None = None, among: str = "") -> None:
        """Refuse a column that is not finite, is constant, or repeats what earlier ones say."""
        if not (finite := np.isfinite(self.values)).all():
            bad = np.count_nonzero(~finite, axis=0)
            raise DataError(
                f"{role}: {self.names[bad.argmax()]!r} is infinite or undefined in {bad.max()} "
                "rows. Correct the data, or use a transform that is defined for every value."
            )
        count = len(self.values) if rows is None else np.count_nonzero(rows)
        if count <= len(self.columns):
            raise DataError(
                f"{role} has {len(self.columns)} columns but only {count} rows{among}. "
                "Use fewer terms."
            )
        independent, terms = independent_columns(self.values, rows), [c.term for c in self.columns]
        for j in sorted(set(range(len(self.columns))) - set(independent)):
            values = self.values if rows is None else self.values[rows]
            partners = _partners(values, [i for i in independent if 0 < i < j], j, terms)
            cause = f"is collinear with {partners}" if partners else "is constant"
            raise DataError(
                f"{role}: {self.names[j]!r} {cause}{among}, so its coefficient cannot be "
                "estimated. Remove the term, or merge rare levels."
                + (" A trial's strata can go in absorb= instead." if among else "")
            )


def sources(*columns: Column) -> set[str]:
    """Return the variables that these columns are built from."""
    return {source for column in columns for source in column.sources}


def free_of(design: Design, variables: set[str]) -> Design:
    """Return the columns that use none of these variables."""
    return design.take(j for j, c in enumerate(design.columns) if not variables & sources(c))


def _partners(values: Array, earlier: Sequence[int], j: int, terms: Sequence[str]) -> str:
    """Name the terms of the earlier columns that add up to column j."""
    centred = values - values.mean(axis=0)
    spread = np.linalg.norm(centred, axis=0)
    if spread[j] <= 1e-13 * np.linalg.norm(values[:, j]):
        return ""
    loadings = np.linalg.lstsq(centred[:, earlier] / spread[earlier], centred[:, j] / spread[j])[0]
    used = (terms[i] for i, b in zip(earlier, loadings, strict=True) if abs(b) > 1e-6)
    return ", ".join(map(repr, dict.fromkeys(used)))
