"""The summaries of a choice among shadow-variable models, and among covariates."""

import pandas as pd

from smcace.missing.alpha import WEAK_SHADOW
from smcace.report.summary import Summary, Table, bullets

_EXPLORATORY = (
    "EXPLORATORY. Data alone cannot establish that response does not depend on a variable: a "
    "wrong exclusion often fits as well as the right one. Choose the shadow variable from "
    "knowledge of how the data were collected."
)
_CAVEAT = (
    "Effects that are symmetric about a covariate's mean are missed: name such covariates in "
    "keep=. Later standard errors ignore this step."
)


def selection_summary(frame: pd.DataFrame, winners: pd.DataFrame, exploratory: bool) -> Summary:
    """Return a ranked table for each kind of model."""
    frame = frame.set_axis(frame.model + " | " + frame.shadow)
    winners = winners.set_axis(winners.model + " | " + winners.shadow)
    parts: list[Table | str] = [_EXPLORATORY] if exploratory else []
    for kind, rows in frame.rename_axis("terms | shadow").groupby("kind"):
        columns = {
            "params": ["-" if pd.isna(size) else int(size) for size in rows["parameters"]],
            "F": [f"{f:.1f}".replace("nan", "-") for f in rows["strength"]],
            "PVC": rows["pvc"],
        }
        table = pd.DataFrame(columns | ({"J-BIC": rows["j_bic"]} if kind == "response" else {}))
        title = f"{str(kind).capitalize()} models, by {table.columns[-1]}: the least is best"
        parts.append(Table(title, table))
    least = (f"{row.kind}, penalty {row.penalty:g}: {row.Index}" for row in winners.itertuples())
    failed = frame["failure"][frame["parameters"].isna()]
    weak = frame["kind"][(frame["rank"] == 1) & (frame["strength"] < WEAK_SHADOW)]
    notes = [f"The best {kind} model's shadow variable is weak." for kind in weak]
    parts += [
        bullets("Least PVC", least),
        bullets("Failed fits", (f"{label}: {reason}" for label, reason in failed.items())),
        bullets("Notes", [*notes, "Later standard errors ignore this selection."]),
    ]
    return Summary("Selection of a shadow-variable model", parts)


def screening_summary(selected: list[str], frame: pd.DataFrame) -> Summary:
    """Return the covariates that passed, and the five that came closest."""
    kept, shown = ", ".join(selected) or "none", frame.head(int(frame["selected"].sum()) + 5)
    title = f"Screening of {len(frame)} covariates"
    return Summary(title, [f"Kept: {kept}.", Table("", shown), _CAVEAT])


def reduction_summary(directions: pd.DataFrame, frame: pd.DataFrame) -> Summary:
    """Return the tests of dimension and the directions."""
    count, dimension = directions.shape
    parts: list[Table | str] = [
        Table("Is this dimension enough?", frame.head(dimension + 2)),
        Table("Directions", directions),
        f"The covariates should be roughly elliptical. {_CAVEAT}",
    ]
    return Summary(f"{count} covariates reduced to {dimension}", parts)
