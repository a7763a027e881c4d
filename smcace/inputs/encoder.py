"""Building the designs, and keeping what is needed to build them again for new rows."""

import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from smcace.core.linalg import Array, independent_columns
from smcace.errors import DataError
from smcace.inputs import frames
from smcace.inputs.design import Column, Design
from smcace.inputs.engines import ENGINES, freeze
from smcace.inputs.formulas import Side, engine_frame, explained, stacked


def flag_name(source: str) -> str:
    """Return the name of the column that marks where a covariate was filled in."""
    return f"missing({source})"


def with_flags(designs: Mapping[str, Design], gaps: Mapping[str, Array]) -> dict[str, Design]:
    """
    Append a flag for each filled-in covariate.

    Who skips a question may well skip the outcome too, so a flag is never a shadow term: the
    response terms get every flag, and the formula gets the shadow variables'.
    """
    used = {
        role: {source for column in design.columns for source in column.sources}
        for role, design in designs.items()
    }
    used["formula"] |= used.pop("shadow", set())
    used |= {role: set(gaps) for role in used if role.startswith("selection")}
    return {
        role: _flagged(design, {k: gap for k, gap in gaps.items() if k in used.get(role, ())})
        for role, design in designs.items()
    }


def _flagged(design: Design, gaps: Mapping[str, Array]) -> Design:
    """Flags that the design or earlier flags imply are left out."""
    if not gaps:
        return design
    flags = tuple(Column(name, name, (name,)) for name in map(flag_name, gaps))
    both = Design(np.column_stack([design.values, *gaps.values()]), design.columns + flags)
    return both.take(sorted({*range(len(design.columns)), *independent_columns(both.values)}))


@dataclass(frozen=True)
class Encoder:
    """
    What is needed to build the design columns for new rows; it holds none of the study's rows.

    ``states`` maps each role to what the engine learnt. In storage it is bytes, which are
    read only when new rows arrive, so that the rest of a saved result never depends on them.
    """

    engine: str
    columns: dict[str, tuple[Column, ...]]
    states: Any
    levels: dict[str, list[Any]]
    labels: tuple[str, ...]
    fills: dict[str, Any]
    not_rowwise: tuple[str, ...]

    def stored(self) -> dict[str, Any]:
        """Return the fields that differ in storage."""
        return {"states": self.states if isinstance(self.states, bytes) else freeze(self.states)}

    def encode(self, frame: pd.DataFrame, names: Sequence[str]) -> Array:
        """Return the named design columns; a row with a missing covariate is NaN."""
        pool = {"Intercept": np.ones(len(frame))}
        for source in self.fills:
            if flag_name(source) in names:
                pool[flag_name(source)] = frames.column(frame, source, "new data").isna().to_numpy()
        for role, columns in self.columns.items():
            if any(c.name in names and c.name not in pool for c in columns):
                values = self.rebuild(role, frame)
                pool |= {column.name: values[:, j] for j, column in enumerate(columns)}
        return np.column_stack([pool[name] for name in names]).astype(float)

    def rebuild(self, role: str, frame: pd.DataFrame) -> Array:
        """Return one role's whole matrix."""
        state = (pickle.loads(self.states) if isinstance(self.states, bytes) else self.states)[role]
        if role in self.not_rowwise:
            raise DataError(
                f"{role}: a term depends on the whole column, as x - x.mean() does, so it would "
                "mean something else on new rows. Use center() or standardize(), or compute the "
                "column before fitting."
            )
        sources = dict.fromkeys(name for column in self.columns[role] for name in column.sources)
        columns = {name: self._like_training(frame, name) for name in sources}
        complete = pd.DataFrame(columns).notna().all(axis=1).to_numpy()
        values = np.full((len(frame), len(self.columns[role])), np.nan)
        if state is None:
            values[complete] = stacked([column[complete] for column in columns.values()])
        elif complete.any():
            rows = {name: column[complete] for name, column in columns.items()}
            ready = engine_frame(rows, set(self.labels), int(complete.sum()))
            with explained("new data", role):
                values[complete] = ENGINES[self.engine].rebuild(state, ready)
        return np.where(np.isinf(values), np.nan, values)

    def _like_training(self, frame: pd.DataFrame, name: str) -> pd.Series:
        values = frames.column(frame, name, "new data")
        if name in self.levels:
            if unseen := [v for v in frames.levels(values) if v not in self.levels[name]]:
                raise DataError(
                    f"new data: column {name!r} has levels that the fit did not see "
                    f"({frames.listing(unseen)}). It knows {frames.listing(self.levels[name])}."
                )
            known = pd.Index(self.levels[name], dtype=object)
            values = values.astype(object).astype(pd.CategoricalDtype(known))
        elif frames.is_factor(values):
            raise DataError(f"new data: column {name!r} holds labels, but was numeric in the fit.")
        fill = self.fills.get(name)
        if isinstance(fill, float) and values.dtype == "Int64":
            values = values.astype(float)
        return values if fill is None else values.fillna(fill)


class Builder:
    """Evaluates each distinct side once, and collects their `Encoder`."""

    def __init__(self, engine: str, fills: dict[str, Any]) -> None:
        self._engine, self._fills = engine, fills
        self._designs: dict[str, Design] = {}
        self._columns: dict[str, tuple[Column, ...]] = {}
        self._states: dict[str, Any] = {}
        self._levels: dict[str, list[Any]] = {}
        self._labels: set[str] = set()
        self._not_rowwise: list[str] = []

    def build(self, side: Side, columns: Mapping[str, pd.Series], nobs: int) -> Design:
        if side.code not in self._designs:
            design, state = side.evaluate(columns, nobs)
            self._designs[side.code], self._columns[side.role] = design, design.columns
            self._states[side.role] = state
            self._labels |= side.labels
            for name in side.columns:
                if frames.is_factor(columns[name]):
                    self._levels.setdefault(name, frames.levels(columns[name]))
            if np.isfinite(design.values).all() and not side.is_rowwise(design, state, columns):
                self._not_rowwise.append(side.role)
        return self._designs[side.code]

    def encoder(self) -> Encoder:
        labels, not_rowwise = tuple(sorted(self._labels)), tuple(self._not_rowwise)
        learnt = self._columns, self._states, self._levels
        return Encoder(self._engine, *learnt, labels, self._fills, not_rowwise)
