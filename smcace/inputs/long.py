"""Long data, with a row for each person and visit, as the frame and history of the one reader."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from smcace.core.limits import MAX_VISITS
from smcace.core.linalg import Array, Index, Mask
from smcace.core.threads import keeping_warning_filters
from smcace.errors import DataError, check_choice
from smcace.findings import Finding, LongData, MissingCodes
from smcace.inputs import coding, frames, reading, rows, syntax
from smcace.inputs.encoder import Builder
from smcace.inputs.engines import ENGINES
from smcace.inputs.formulas import Side
from smcace.inputs.labels import meanings
from smcace.inputs.sample import Sample

# The hyphen is a sign in "Day -7", and not in "Day-7".
_NUMBERED = re.compile(r"(\D*?)((?:(?<!\S)-)?\d+(?:\.\d+)?)(\D*)")
# Any two columns may agree by chance in fewer people than this.
_FEW_PEOPLE = 10


@dataclass(frozen=True)
class Wide:
    """What the reader takes, with a row for each person; and what was found on the way there."""

    formula: str
    data: Any
    history: Any
    subset: Any
    findings: tuple[Finding, ...] = ()

    def noted(self, sample: Sample) -> Sample:
        """Add the findings. Their codes name the user's column, where the reader's name ours."""
        if not self.findings:
            return sample
        others = [
            finding
            for finding in sample.findings
            if not (isinstance(finding, MissingCodes) and finding.role in ("outcome", "visit"))
        ]
        return replace(sample, findings=(*self.findings, *others))


@keeping_warning_filters
def as_wide(
    formula: str,
    data: Any,
    scope: Mapping[str, Any],
    used: Iterable[Any],
    *,
    id: Any,
    visit: Any,
    at: Any,
    history: Any,
    subset: Any,
    engine: str,
) -> Wide:
    """
    Return the data with a row for each person, in the order of their ids.

    ``used`` holds the options that name columns or terms. Without an ``id`` the data are wide
    already, as is a `Wide`, from which the attrition report builds several models.
    """
    if isinstance(data, Wide):
        return Wide(formula, data.data, history, subset, data.findings)
    if id is None and visit is None and at is None:
        return Wide(formula, data, history, subset)
    if id is None or visit is None:
        raise ValueError("Long data need both id= and visit=: the columns of people and of visits.")
    if history is not None:
        raise ValueError("With id= and visit=, the earlier visits are the history. Drop history=.")
    check_choice("engine", engine, ENGINES)
    frame = frames.as_frame(data)
    left_text, right_text = syntax.split_formula(formula)
    left = Side("outcome", left_text, frame, scope, engine)
    reading.check_roles(left, {}, {})
    ids, times = frames.column(frame, id, "id"), frames.column(frame, visit, "visit")
    id, visit = str(ids.name), str(times.name)
    if id == visit:
        raise ValueError(f"id= and visit= must name different columns; got {id!r} for both.")
    selected = rows.subset_mask(frame, subset)
    people = _People(frame, ids, selected)
    named = _named([right_text, *used], frame, scope, len(people.index))
    steady = people.steady_columns()

    kept, selected = people.chosen(selected, _has_outcome(left), times, steady)
    step, labels = _ordered(times, selected)
    last = len(labels) - 1 if at is None else _position(at, labels, visit)
    names = [_visit_name(label, visit) for label in labels[: last + 1]]
    if last > MAX_VISITS:
        raise DataError(
            f"visit: {visit!r} has {len(labels):,} values, and the limit is {MAX_VISITS} earlier "
            "visits. Name the column of scheduled visits, not that of each person's own times."
        )
    active = selected & (step <= last)
    measures = _with_constants_filled(left, people, steady, active & (step < last))
    seen = _has_outcome(left)
    if (lacking := active & (step < 0) & seen).any():
        raise DataError(
            f"visit: {visit!r} is missing in {lacking.sum():,} rows that have an outcome "
            f"({people.some(lacking)}). Fill it in, or remove those rows if they are unscheduled."
        )
    placed = active & (step >= 0)
    people.refuse_repeats(placed, step, names, visit)
    wide = people.frame_of(active, steady, named, skipped=[*measures, visit])

    outcome, event, values = _outcomes(left, placed & seen, step)
    y = people.by_visit(values, placed, step, len(names))
    tables = [y]
    if len(measures) == 1:
        # A baseline covariate repeats the column as it was measured, whatever the expression.
        tables.append(people.by_visit(_numbers(left.columns[measures[0]]), placed, step, last + 1))
    covariates = [_numbers(frames.column(wide, name, "formula"))[kept] for name in named]
    causes = {
        name: _idle([table[kept, j] for table in tables], covariates)
        for j, name in enumerate(names[:last])
    }
    columns = {name: y[:, j] for j, name in enumerate(names[:last]) if not causes[name]}
    history, outcome = list(columns), f"{outcome} at {names[last]}"
    columns[outcome] = y[:, last]
    if taken := [name for name in columns if name in wide]:
        raise DataError(f"visit: a column is already named {taken[0]!r}, as a visit is. Rename it.")

    finding = LongData(
        id,
        names[last],
        tuple((name, cause) for name, cause in causes.items() if cause),
        int((~kept).sum()),
        int((people.rows_of(kept) & seen & ~selected).sum()),
        event,
    )
    wide = pd.concat([wide, pd.DataFrame(columns, wide.index)], axis=1)
    wide.attrs[frames.VARYING] = [name for name in frame if name not in wide and name != id]
    codes = reading.codes_for_missing(left, {}, placed, seen)
    return Wide(f"{syntax.quote(outcome)} ~ {right_text}", wide, history, kept, (finding, *codes))


class _People:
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
            source, differs = self.source(_codes(self.frame[name]), every_row)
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
            padded |= ~seen & (_codes(self.frame[name]) < 0) & self.rows_of(source >= 0)
        telling = ~padded | ~self.rows_of(self.having(~padded))
        kept, cut = self.having(telling & selected), self.having(telling & ~selected)
        # But a mask that splits people and drops all who have no outcome may be y.notna().
        is_split = (self.having(selected) & self.having(~selected)).any()
        unmeasured = ~self.having(seen)
        is_doubtful = is_split and unmeasured.any() and not kept[unmeasured].any()
        if (kept & cut).any():
            # A mask that removes whole visits says nothing of those who came to no other.
            visit = _codes(times)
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
                source, differs = self.source(_codes(values), active)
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


def _codes(values: pd.Series) -> Index:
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


def _named(
    options: Iterable[Any], frame: pd.DataFrame, scope: Mapping[str, Any], people: int
) -> list[str]:
    """Return the columns that some options name, alone or in terms."""
    found: list[str] = []
    for option in map(frames.text_name, options):
        if isinstance(option, list | tuple):
            found += _named(option, frame, scope, people)
        elif isinstance(option, str) and option in frame:
            found.append(option)
        elif isinstance(option, str):
            quoted = re.findall(r"""Q\(\s*(['"])(.*?)\1\s*\)|`(.*?)`""", option)
            found += [name or ticked for _, name, ticked in quoted]
            found += syntax.awkward_names(option, frame)
            # Attributes, functions and keywords are not columns.
            variable = rf"(?<![\w.])(?>{syntax.NAME})(?!\s*(?:\(|=(?!=)))"
            found += re.findall(variable, syntax.unquoted(option))
    for name in found:
        if name not in frame and getattr(scope.get(name), "shape", ()) in [
            (len(frame),),
            (people,),
        ]:
            raise DataError(f"With long data, {name!r} must be a column. Put it in the frame.")
    for name in frame.columns[frame.columns.duplicated()].intersection(found):
        raise DataError(f"The data have several columns named {name!r}. Rename one.")
    return [name for name in dict.fromkeys(found) if name in frame]


def _ordered(times: pd.Series, selected: Mask) -> tuple[Index, list[Any]]:
    """Return each selected row's place among the visits, or -1; and their labels in order."""
    labels = frames.levels(times[selected])
    if not labels:
        raise DataError(f"visit: {times.name!r} is missing in every row.")
    if frames.is_factor(times) and len(labels) > 1:
        frames.refuse_bytes(times)
        frames.refuse_near_duplicates(times[selected])
        labels = _in_time(labels, times)
    known = pd.Index(labels, dtype=object if frames.is_factor(times) else times.dtype)
    return np.where(selected, known.get_indexer(times), -1), labels


def _in_time(labels: list[Any], times: pd.Series) -> list[Any]:
    """Order a factor's labels. The order of the alphabet is seldom one that anybody chose."""
    if not all(isinstance(label, str) for label in labels):
        with suppress(TypeError):
            return labels if times.cat.ordered else sorted(labels)
        return labels
    categories = times.cat.categories.tolist()
    is_alphabetical = categories in (sorted(categories, key=str), sorted(categories, key=_folded))
    if times.cat.ordered and not is_alphabetical:
        return labels
    matches = [match for label in labels if (match := _NUMBERED.fullmatch(label.strip()))]
    # "1 month" goes with "3 months", but "Day 7" does not go with "Week 2".
    units = {
        tuple(match[k].strip().casefold().removesuffix("s") for k in (1, 3)) for match in matches
    }
    numbers = [float(match[2]) for match in matches]
    if len(set(numbers)) == len(labels) and len(units) == 1:
        return [labels[k] for k in np.argsort(numbers)]
    if times.cat.ordered or not is_alphabetical:
        return labels
    column = f"data[{times.name!r}]"
    raise DataError(
        f"visit: the labels of {times.name!r} ({frames.listing(labels, 10)}) do not give the order "
        f"of the visits. List them in time as `order`, and run `{column} = "
        f"pd.Categorical({column}, order, ordered=True)`. Or name a column of numbers or dates."
    )


def _spelt(label: Any) -> str:
    if isinstance(label, pd.Timestamp) and label == label.normalize():
        label = label.date()
    return str(frames.text_name(label)).strip()


def _folded(label: Any) -> str:
    return _spelt(label).casefold()


def _visit_name(label: Any, column: str) -> str:
    """Words name a visit by themselves, and a number or a date needs its column's name."""
    is_worded = isinstance(label, str) and any(map(str.isalpha, label))
    return _spelt(label) if is_worded else f"{column}={_spelt(label)}"


def _position(at: Any, labels: list[Any], column: str) -> int:
    """Return the place of the visit that the user means, whatever its letter case or type."""
    for k, label in enumerate(labels):
        if np.ndim(at) == 0 and (_folded(label) == _folded(at) or label == at):
            return k
    visits = ", ".join(map(_spelt, labels[: MAX_VISITS + 1]))
    raise DataError(f"at: {column!r} has no visit {at!r}. Its visits are {visits}.")


def _has_outcome(left: Side) -> Mask:
    return np.all([values.notna().to_numpy() for values in left.columns.values()], axis=0)


def _with_constants_filled(
    left: Side, people: _People, steady: Mapping[str, Index], earlier: Mask
) -> list[str]:
    """
    Give every row the constants of an outcome such as ``AVAL - BASE``; return its other columns.

    A column that no earlier visit has is a measurement, which must not be carried back in time.
    """
    constants = [
        name
        for name, values in left.columns.items()
        if name in steady and (values[earlier].notna().any() or not earlier.any())
    ]
    if left.columns.keys() <= steady.keys():
        return list(left.columns)
    for name in constants:
        source = np.append(steady[name], -1)[people.person]
        filled = left.columns[name].array.take(source, allow_fill=True)
        left.columns[name] = pd.Series(filled, name=name)
    return [name for name in left.columns if name not in constants]


def _outcomes(left: Side, seen: Mask, step: Index) -> tuple[str, str, Array]:
    """Return the outcome's name, the label that is taken as its event if any, and its values."""
    y = np.full(len(seen), np.nan)
    if not next(iter(left.factors.values())).bare:
        # An expression such as y > y.median() means at each visit what it does in wide data.
        for j in np.unique(step[seen]):
            here = seen & (step == j)
            y[here] = reading.outcome_of(left, here, seen, Builder(left.engine, {}))[1]
        return left.text, "", y
    ((name, values),) = left.columns.items()
    values = frames.kept(values, seen)
    labels = frames.levels(values) if frames.is_factor(values) else []
    is_worded = all(isinstance(label, str) for label in labels)
    if len(labels) == 2 and is_worded and meanings(labels) is None:
        frames.refuse_bytes(values)
        frames.refuse_near_duplicates(values)
        if not any(pd.to_numeric(pd.Series(labels), errors="coerce").notna()):
            # Either label may be the event, so the outcome's name says which one is.
            y[seen] = values == (event := max(labels, key=str.casefold))
            return f"{name} == {event!r}", event, y
    y[seen] = coding.outcome(values)
    return name, "", y


def _numbers(values: pd.Series) -> Array:
    """Return a column in numbers that tell whether it repeats another."""
    if values.dtype.kind in "fiub":
        return values.to_numpy(float, na_value=np.nan)
    codes = pd.factorize(values, sort=True)[0]
    return np.where(codes < 0, np.nan, codes)


def _idle(forms: Sequence[Array], covariates: Sequence[Array]) -> str:
    """Say why an earlier visit, as the outcome or as measured, tells the model nothing new."""
    seen = ~np.isnan(forms[0])
    if not seen.any():
        return "empty"
    if not np.ptp(forms[0][seen]):
        return "constant"
    for covariate in (covariate[seen] for covariate in covariates):
        if seen.sum() >= _FEW_PEOPLE and np.isfinite(covariate).all() and np.ptp(covariate):
            varied = (form[seen] for form in forms if np.ptp(form[seen]))
            if any(abs(np.corrcoef(form, covariate)[0, 1]) > 1 - 1e-10 for form in varied):
                return "covariate"
    return ""
