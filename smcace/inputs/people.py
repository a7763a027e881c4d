"""The people of a long frame: whose each row is, whom a subset keeps, and their own columns."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from smcace.core.linalg import Array, Index, Mask
from smcace.errors import DataError
from smcace.inputs import coding, frames, rows


class People:
    """Whose each row is. A row without an id, if it is blank or not selected, is nobody's: -1."""

    def __init__(self, frame: pd.DataFrame, ids: pd.Series, selected: Mask) -> None:
        nameless = ids.isna().to_numpy()
        if (strays := nameless & selected & ~rows.blank_rows(frame, nameless)).any():
            raise DataError(
                f"id: {ids.name!r} is missing in {strays.sum():,} rows that are not blank (index "
                f"{frames.listing(frame.index[strays].tolist())}). Say whose they are."
            )
        self.frame, self.person = frame, np.full(len(frame), -1)
        self.person[~nameless], labels = coding.group_codes(ids[~nameless], "id")
        self.index = pd.Index(labels, name=ids.name)

    def having(self, marked: Mask) -> Mask:
        """Return the people who have one of these rows."""
        return np.bincount(self.person[marked] + 1, minlength=len(self.index) + 1)[1:] > 0

    def rows_of(self, people: Mask) -> Mask:
        return np.append(people, False)[self.person]

    def some(self, marked: Mask) -> str:
        """Name the first few people who have one of these rows."""
        return f"{self.index.name} {frames.listing(self.index[self.having(marked)].tolist())}"

    def source(self, codes: Index, among: Mask) -> tuple[Index, Mask]:
        """Return a row that holds each person's value, or -1; and the rows that differ from it."""
        filled = np.flatnonzero(among & (codes >= 0) & (self.person >= 0))
        source, differs = np.full(len(self.index), -1), np.zeros(len(codes), bool)
        source[self.person[filled]] = filled
        differs[filled] = codes[filled] != codes[source[self.person[filled]]]
        return source, differs

    def steady_columns(self) -> dict[str, Index]:
        """Return the columns that change within nobody, each with every person's row for it."""
        steady, every_row = {}, np.ones(len(self.frame), bool)
        for name in self.frame.columns.drop_duplicates(keep=False):
            source, differs = self.source(value_codes(self.frame[name]), every_row)
            if not differs.any():
                steady[name] = source
        return steady

    def chosen(
        self, selected: Mask, seen: Mask, times: pd.Series, steady: Mapping[str, Index]
    ) -> tuple[Mask, Mask]:
        """Return the people whom a mask of rows means to keep, and the rows to use of theirs."""
        selected = selected & (self.person >= 0)
        if not selected.any():
            raise DataError("The data have no rows, or subset selects none.")
        if selected[self.person >= 0].all():
            return self.having(selected), selected
        # What a mask says of an empty row with a blank site, say, is an accident of the blank.
        padded = np.zeros(len(seen), bool)
        for name, source in steady.items():
            padded |= ~seen & (value_codes(self.frame[name]) < 0) & self.rows_of(source >= 0)
        telling = ~padded | ~self.rows_of(self.having(~padded))
        kept, cut = self.having(telling & selected), self.having(telling & ~selected)
        # But a mask that splits people and drops all who have no outcome may be y.notna().
        is_split = (self.having(selected) & self.having(~selected)).any()
        unmeasured = ~self.having(seen)
        is_doubtful = is_split and unmeasured.any() and not kept[unmeasured].any()
        if (kept & cut).any():
            # A mask that removes whole visits says nothing of those who came to no other.
            visit = value_codes(times)
            remaining = telling & np.isin(visit, np.unique(visit[telling & selected]))
            asked = self.having(remaining)
            if kept[asked].all():
                return np.ones(len(kept), bool), selected
            is_doubtful = (kept & self.having(remaining & ~selected)).any() or not asked.all()
        if is_doubtful:
            raise DataError(
                f"subset removes some rows of some people, and every row of {(~kept).sum():,} "
                f"({self.some(self.rows_of(~kept))}), who would be lost instead of counted as "
                "missing. To set visits aside, make their outcomes NaN. To choose people, select "
                f"all their rows, as with `subset=data[{self.index.name!r}].isin(people)`."
            )
        return kept, selected & self.rows_of(kept)

    def refuse_repeats(self, placed: Mask, step: Index, names: Sequence[str], column: str) -> None:
        """Stop at two rows for one person and visit."""
        cell = self.person * len(names) + step
        repeated = placed.copy()
        repeated[placed] = np.bincount(cell[placed])[cell[placed]] > 1
        if repeated.any():
            visits = frames.listing(names[j] for j in np.unique(step[repeated]))
            raise DataError(
                f"{self.having(repeated).sum():,} people have several rows for one visit "
                f"({self.some(repeated)}; at {visits}). Keep one row for each {self.index.name!r} "
                f"and {column!r}, such as the analysed record of one parameter. If ids start "
                "again at each site, join the two columns into one id."
            )

    def frame_of(
        self, active: Mask, steady: Mapping[str, Index], named: list[str], skipped: list[str]
    ) -> pd.DataFrame:
        """Return the columns that are constant within people; the ``named`` ones must be."""
        columns = {}
        for name in self.frame.columns.drop_duplicates(keep=False):
            if name in (*skipped, self.index.name) and name not in named:
                continue
            values, source = self.frame[name], steady.get(name)
            if source is None:
                # The other rows may be of another period or parameter, so they fill no blank.
                source, differs = self.source(value_codes(values), active)
                if differs.any() and name in named:
                    raise DataError(
                        f"Column {name!r} changes within {self.having(differs).sum():,} people "
                        f"({self.some(differs)}), but the model needs one value for each. Correct "
                        "it, or make a column of each person's value, such as that at baseline."
                    )
                if differs.any():
                    continue
            columns[name] = pd.Series(values.array.take(source, allow_fill=True), self.index)
        return pd.DataFrame(columns, self.index)

    def by_visit(self, values: Array, placed: Mask, step: Index, visits: int) -> Array:
        """Return a row for each person and a column for each visit."""
        table = np.full((len(self.index), visits), np.nan)
        table[self.person[placed], step[placed]] = values[placed]
        return table


def value_codes(values: pd.Series) -> Index:
    """Number a column's distinct values, with -1 for a blank."""
    try:
        codes, labels = pd.factorize(values)
    except (TypeError, NotImplementedError):
        # Cells such as lists can only be compared as text.
        codes, labels = pd.factorize(
            pd.Series(values.tolist(), dtype=object).map(str, na_action="ignore")
        )
    if labels.dtype.kind in "OU":
        codes[np.isin(codes, np.flatnonzero(list(map(frames.is_blank, labels.tolist()))))] = -1
    return codes
