"""The flow of people from assignment to analysis, as counts and as a diagram."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from smcace.inputs import frames
from smcace.inputs.sample import Sample
from smcace.report.attrition.analysis import OutcomeAnalysis
from smcace.storage.fields import StoredFields

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# More reasons than this are free text, not codes. A box's lines have this many characters.
_REASONS, _WIDTH = 40, 40
# The rows of these stages go no further, and branch off the diagram's line.
_LEAVING = "Left out of the analysis", "Some outcome missing", "Outcome missing"


@dataclass(frozen=True)
class Flow(StoredFields, kind="flow"):
    """``counts`` has a column for each arm, and a row for each stage and item."""

    counts: pd.DataFrame
    left_out: int

    @classmethod
    def of(
        cls,
        samples: Sequence[Sample],
        analyses: Mapping[str, OutcomeAnalysis],
        reasons: pd.Series | None,
    ) -> "Flow":
        """Count the rows that any outcome uses, and what becomes of them for each outcome."""
        sample = samples[0]
        frame, arms = sample.frame, sample.arms[1]
        used, once = np.unique(np.hstack([own.rows for own in samples]), return_index=True)
        z = np.hstack([own.arms[0] for own in samples])[once]
        # Rows that every outcome dropped for a covariate were assigned all the same.
        dropped = np.setdiff1d(np.hstack([own.dropped for own in samples]), used)
        theirs = _arms_at(sample, dropped)
        dropped, z = frame.iloc[dropped[theirs >= 0]], np.r_[z, theirs[theirs >= 0]]
        rows = {("Assigned", "all"): np.bincount(z)}
        if "treatment" in sample.indicators and sample.has_treatment:
            d = np.hstack([own.indicators["treatment"] for own in samples])[once]
            d = np.r_[d, sample.indicator(dropped, "treatment", True)] if len(dropped) else d
            untreated, treated = sample.group_labels("treatment")
            received = {treated: d == 1, untreated: d == 0}
            if np.isnan(d).any():
                received[f"{sample.names['treatment']} missing"] = np.isnan(d)
            for label, own in received.items():
                rows["Treatment received", label] = np.bincount(z[own], minlength=2)
        if all("follow_up" in own.indicators for own in samples):
            pursued = np.hstack([own.indicators["follow_up"] for own in samples])[once] == 1
            counts = np.bincount(z[: len(once)][pursued], minlength=len(arms))
            rows["Pursued after the first round", "all"] = counts
        fitted = {name: own for name, own in analyses.items() if not own.failure}
        unused = {name: np.bincount(z) - own.counts.sum(axis=1) for name, own in fitted.items()}
        rows |= {
            ("Left out of the analysis", name): own for name, own in unused.items() if own.any()
        }
        lost = [
            np.unique(np.hstack([own.missing_rows[k] for own in fitted.values()]))
            for k in range(len(arms))
        ]
        stage = "Some outcome missing" if len(fitted) > 1 else "Outcome missing"
        rows[stage, "all"] = np.array([len(own) for own in lost])
        if reasons is not None:
            rows |= {(stage, text): own for text, own in _reasons(reasons, lost).items()}
        rows |= {
            ("Outcome seen and analysed", name): own.counts[:, 0] for name, own in fitted.items()
        }
        index = pd.MultiIndex.from_tuples(list(rows), names=["stage", "item"])
        return cls(pd.DataFrame(list(rows.values()), index, arms), len(sample.frame) - len(z))

    @classmethod
    def joined(cls, flows: Sequence["Flow"]) -> "Flow":
        """Return the flow of all arms, from those of each arm with the reference."""
        first, *others = flows
        counts = pd.concat([first.counts, *(own.counts.iloc[:, 1:] for own in others)], axis=1)
        stages = list(dict.fromkeys(stage for own in flows for stage, _ in own.counts.index))
        order = np.argsort([stages.index(stage) for stage, _ in counts.index], kind="stable")
        further = sum(int(own.counts.iloc[0, 1]) for own in others)
        return cls(counts.iloc[order].fillna(0).astype(int), first.left_out - further)

    @property
    def note(self) -> str:
        """Say how many of the frame's rows the counts leave out."""
        return f"{self.left_out:,} further rows of the data are not used" if self.left_out else ""

    def table(self) -> pd.DataFrame:
        """Return the counts with one label a row."""
        labels = [
            stage if item == "all" else f"{stage}: {item}" for stage, item in self.counts.index
        ]
        return self.counts.set_axis(labels)

    def plot(self, ax: "Axes | None") -> "Axes":
        """Draw a box for each arm and stage, with those who left to one side."""
        from smcace.report import plots

        total = int(self.counts.iloc[0].sum())
        top = [f"Assigned: {total:,}"]
        if self.left_out:
            top.append(f"({self.note})")
        stages = [
            (stage in _LEAVING, [_box(stage, own[arm].droplevel(0), arm) for arm in self.counts])
            for stage, own in self.counts.groupby(level=0, sort=False)
        ]
        return plots.flow(top, stages, ax)


def _arms_at(sample: Sample, rows: np.ndarray) -> np.ndarray:
    """Return the arms of rows that a model does not use; -1 if no column gives them."""
    frame = sample.frame
    if "assignment" in sample.indicators and len(rows):
        return sample.indicator(frame.iloc[rows], "assignment").astype(int)
    name = sample.names.get("group")
    if name not in frame:
        return np.full(len(rows), -1)
    values = frames.column(frame, name, "assignment").astype(object)
    codes = dict(zip(values.iloc[sample.rows], sample.arms[0], strict=True))
    return np.array([codes.get(value, -1) for value in values.iloc[rows]], int)


def _reasons(reasons: pd.Series, lost: list[np.ndarray]) -> dict[str, np.ndarray]:
    """Count each reason in each arm, the commonest first."""
    texts = reasons.astype(object).fillna("").astype(str).str.strip().replace("", "no reason given")
    # Spellings that differ in letter case alone are one reason.
    texts = texts.groupby(texts.str.casefold().to_numpy()).transform("min").replace("all", "(all)")
    counts = pd.concat([texts.iloc[rows].value_counts() for rows in lost], axis=1).fillna(0)
    counts = counts.astype(int).sort_index()
    counts = counts.iloc[np.argsort(-counts.sum(axis=1).to_numpy(), kind="stable")]
    found = dict(zip(counts.index[:_REASONS], counts.to_numpy(), strict=False))
    if len(rest := counts.iloc[_REASONS:]):
        found[f"{len(rest)} other reasons"] = rest.sum().to_numpy()
    return found


def _box(stage: str, counts: pd.Series, arm: str) -> list[str]:
    title = f"Assigned to {arm}" if stage == "Assigned" else stage
    lines = [f"{title}: {counts['all']:,}" if "all" in counts else title]
    items = counts.drop("all", errors="ignore")
    if stage in _LEAVING:
        items = items[items > 0]
    lines += [f"{item}: {count:,}" for item, count in items.items()]
    width = _WIDTH - 6 * (stage in _LEAVING)
    return [piece for line in lines for piece in textwrap.wrap(line, width)]
