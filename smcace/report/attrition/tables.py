"""The report's figures as frames, and its main table as text."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from smcace.report.attrition.analysis import OutcomeAnalysis
from smcace.report.summary import number, p_cell, span
from smcace.report.verdict import ALLOWING

Analyses = Mapping[str, OutcomeAnalysis]

LABELS = {
    "this estimate": "Selection model",
    "MAR": "Missing at random",
    "complete-case IV": "Complete cases",
    "inverse probability weighting": "Inverse probability weights",
    "jump to reference": "Jump to reference",
    "copy reference": "Copy reference",
    "class model": "Dropout by who complies",
    "Kling-Liebman 0.1": "Kling-Liebman, 0.1 SD",
    "Kling-Liebman 0.25": "Kling-Liebman, 0.25 SD",
    "Lee bounds": "Lee bounds",
    "bounds": "Worst-case bounds",
}
DIFFERENTIAL = "differential attrition"
_TESTS = DIFFERENTIAL, "selective attrition, respondents", "selective attrition, everyone"


def fitted(analyses: Analyses) -> Analyses:
    return {name: analysis for name, analysis in analyses.items() if not analysis.failure}


def effects(analyses: Analyses) -> pd.DataFrame:
    """Return a row for each outcome and method; an outcome that failed has one, with its reason."""
    parts = {}
    for name, analysis in analyses.items():
        if analysis.failure:
            parts[name] = pd.DataFrame(
                {"assumption": f"not available: {analysis.failure}"}, ["MAR"]
            )
            continue
        methods = analysis.methods.loc[
            [method for method in LABELS if method in analysis.methods.index]
        ]
        parts[name] = methods.assign(
            control_mean=analysis.control_mean,
            respondents=analysis.counts[..., 0].sum(),
            rows=analysis.counts.sum(),
            first_stage=(*analysis.first_stage, np.nan)[0],
        )
    frame = pd.concat(parts, names=["outcome", "method"])
    frame = frame[next(iter(parts[name].columns for name in fitted(analyses)))]
    pvalues = frame["pvalue"].unstack()
    if "this estimate" in pvalues:
        # An outcome without this row is tested all the same, by its row for missing at random.
        pvalues["this estimate"] = pvalues["this estimate"].fillna(pvalues["MAR"])
    adjusted = pd.concat(
        {method: _holm(by_outcome.dropna()) for method, by_outcome in pvalues.items()}
    )
    adjusted = adjusted.swaplevel().reindex(frame.index)
    frame.insert(frame.columns.get_loc("pvalue") + 1, "pvalue_holm", adjusted)
    return frame.astype({"respondents": "Int64", "rows": "Int64"})


def with_arms(frame: pd.DataFrame, by_arm: Mapping[str, tuple[str, str]]) -> pd.DataFrame:
    """Split a frame's first level into the outcome and the arm, if there are several arms."""
    if not by_arm or frame.empty:
        return frame
    rows = [(*by_arm[name], *rest) for name, *rest in frame.index]
    return frame.set_axis(
        pd.MultiIndex.from_tuples(rows, names=["outcome", "arm", *frame.index.names[1:]])
    )


def by_name(frame: pd.DataFrame) -> pd.DataFrame:
    """Undo `with_arms`."""
    if "arm" not in frame.index.names:
        return frame
    rows = [(f"{outcome}, {arm}", method) for outcome, arm, method in frame.index]
    return frame.set_axis(pd.MultiIndex.from_tuples(rows))


def _holm(pvalues: pd.Series) -> pd.Series:
    # statsmodels' multipletests runs the garbage collector, which takes longer than a fit.
    ranked = pvalues.sort_values()
    return (ranked * np.arange(len(ranked), 0, -1)).cummax().clip(upper=1)


def tests(analyses: Analyses) -> pd.DataFrame:
    """Return a row for each outcome and test of attrition that could be made."""
    rows = {}
    for name, analysis in fitted(analyses).items():
        if attrition := analysis.attrition:
            rows[name, _TESTS[0]] = [
                *attrition.rates,
                attrition.difference,
                attrition.se,
                attrition.pvalue,
            ]
        for test, pvalue in zip(_TESTS[1:], analysis.selective, strict=True):
            if not np.isnan(pvalue):
                rows[name, test] = [np.nan] * 4 + [pvalue]
    index = pd.MultiIndex.from_tuples(list(rows), names=["outcome", "test"])
    return pd.DataFrame(
        list(rows.values()), index, ["rate0", "rate1", "estimate", "se", "pvalue"], float
    )


def main_table(analyses: Analyses, frame: pd.DataFrame, level: float) -> pd.DataFrame:
    """Return a column of text for each outcome; a row without any figure is left out."""
    columns = {
        name: _effects(analysis, frame.loc[name], level)
        | _sample(analysis)
        | (analysis.robustness._cells if analysis.robustness else {})
        for name, analysis in fitted(analyses).items()
    }
    rows = dict.fromkeys(key for cells in columns.values() for key in cells)
    table = pd.DataFrame(
        {name: [cells.get(key, "-") for key in rows] for name, cells in columns.items()},
        [label for _, label in rows],
    )
    return table[(table != "-").any(axis=1).to_numpy()]


def begins_section(label: str) -> bool:
    """Tell whether the main table has a rule above a row."""
    return label.startswith(("Kling-Liebman, 0.1", "Control mean", "Tipping", "Breakdown"))


def _effects(
    analysis: OutcomeAnalysis, rows: pd.DataFrame, level: float
) -> dict[tuple[str, str], str]:
    # These decimals show the standard error to two digits.
    se = rows.loc["MAR", "se"]
    decimals = int(np.clip(1 - np.floor(np.log10(se)), 0, 8)) if se > 0 else 3

    def figure(value: float) -> str:
        return f"{value:z,.{decimals}f}"

    # The fit's own estimate goes under one of two labels, by what it assumes.
    shown = rows.rename({"this estimate": ALLOWING}) if analysis.is_allowed_for else rows
    cells = {}
    for method, label in ({ALLOWING: ALLOWING} | LABELS).items():
        row = shown.reindex([method]).iloc[0]
        cells[method, label] = "-"
        if pd.notna(row["estimate"]):
            cells[method, label] = f"{figure(row['estimate'])} ({figure(row['se'])})"
        elif pd.notna(row["low"]):
            cells[method, label] = f"{figure(row['low'])} to {figure(row['high'])}"
        if method.startswith((ALLOWING, "this estimate", "MAR", "Kling-Liebman", "Lee bounds")):
            limits = (
                "-"
                if pd.isna(row["lower"])
                else f"[{figure(row['lower'])}, {figure(row['upper'])}]"
            )
            cells[method, f"  {100 * level:g}% interval"] = limits
        if method in (ALLOWING, "this estimate", "MAR"):
            cells[method, "  p, adjusted over outcomes"] = p_cell(float(row["pvalue_holm"]))
    return cells | {("", "Control mean"): figure(analysis.control_mean)}


def _sample(analysis: OutcomeAnalysis) -> dict[tuple[str, str], str]:
    cells = {}
    match analysis.first_stage:
        case (share, se) if (share, se) != (1, 0):
            cells["First stage"] = f"{share:.3f} ({se:.3f})"
        case (strength,):
            cells["First stage, effective F"] = f"{strength:,.1f}"
    cells["Measured / rows"] = f"{analysis.counts[..., 0].sum():,} / {analysis.counts.sum():,}"
    return {("", label): text for label, text in cells.items()}


def tests_table(analyses: Analyses) -> pd.DataFrame:
    """Return each outcome's share measured by arm, with the tests, as text."""
    rows = {
        name: [
            *(f"{rate:.1%}" for rate in attrition.rates),
            f"{100 * attrition.difference:z.1f} ({100 * attrition.se:.1f})",
            *map(p_cell, (attrition.pvalue, *analysis.selective)),
        ]
        for name, analysis in fitted(analyses).items()
        if (attrition := analysis.attrition)
    }
    arms, *others = dict.fromkeys(analysis.sides for analysis in fitted(analyses).values())
    if others:
        arms = arms[0] if all(sides[0] == arms[0] for sides in others) else "reference", "other arm"
    columns = [*arms, "difference", "p: shares", "p: stayers", "p: everyone"]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=columns)
    return table.loc[:, (table != "-").any()]


def visits(analyses: Analyses) -> pd.DataFrame:
    """Return a row for each visit of each outcome that has earlier ones."""
    parts = {
        name: analysis.visits for name, analysis in fitted(analyses).items() if len(analysis.visits)
    }
    return pd.concat(parts, names=["outcome", "visit"]) if parts else pd.DataFrame()


def visits_table(analysis: OutcomeAnalysis, level: float) -> pd.DataFrame:
    """Return one outcome's dropout and effect by visit, as text."""
    figures = analysis.visits[["estimate", "se", "lower", "upper"]].to_numpy()
    table = analysis.visits.filter(like="last seen").rename(
        columns=lambda name: name.split(", ", 1)[1]
    )
    return table.assign(
        **{
            "effect": [number(value, se) for value, se, _, _ in figures],
            f"{100 * level:g}% interval": [span(low, high, se) for _, se, low, high in figures],
        }
    ).rename_axis("last seen at")
