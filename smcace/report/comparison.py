"""One effect under several assumptions, side by side."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd

from smcace.report.cautions import Caution, attach
from smcace.report.summary import Summary, Table, bullets, number
from smcace.storage import Stored
from smcace.storage.records import findings_from, findings_record

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Row(NamedTuple):
    """An estimate, or for bounds a range from ``low`` to ``high``, with what it assumes."""

    estimate: float
    se: float
    lower: float
    upper: float
    assumption: str
    low: float = np.nan
    high: float = np.nan


class Comparison(Stored, kind="comparison"):
    """
    An effect under rival assumptions about the missing outcomes.

    Attributes
    ----------
    frame : DataFrame
        One row a method, with ``estimate``, ``se``, the interval's ``lower`` and ``upper``, and
        the ``assumption``. The bounds have ``low`` and ``high`` in place of an estimate.
    cautions : tuple of Caution
        What to know before quoting the numbers.

    Examples
    --------
    >>> trial = smcace.datasets.simulate_attrition(rng=0)
    >>> model = smcace.nonignorable_cace("y ~ x1 + x2", trial, assignment="z", treatment="d")
    >>> table = model.compare(delta=(0, -0.5))
    >>> list(table.frame.index[2:6])
    ['complete-case IV', 'MAR', 'latent ignorability', 'pattern mixture']
    >>> latex = table.summary().as_latex()
    """

    # A pickle from release 0.1 has none of its own.
    cautions: tuple[Caution, ...] = ()

    def __init__(
        self,
        rows: Mapping[str, Row],
        outcome: str,
        level: float,
        notes: Sequence[str],
        cautions: Sequence[Caution] = (),
    ) -> None:
        self.frame = attach(pd.DataFrame(list(rows.values()), index=list(rows)), cautions)
        self.level, self.notes, self._outcome = level, tuple(notes), outcome
        self.cautions = tuple(cautions)

    def _record(self) -> dict[str, Any]:
        return {
            "rows": self.frame[list(Row._fields)].to_dict("index"),
            "outcome": self._outcome,
            "level": self.level,
            "notes": self.notes,
            "cautions": findings_record(self.cautions),
        }

    @classmethod
    def _from_record(cls, record: dict[str, Any]) -> Self:
        rows = {name: Row(**row) for name, row in record["rows"].items()}
        cautions = findings_from(record["cautions"])
        return cls(rows, record["outcome"], record["level"], record["notes"], cautions)

    def summary(self) -> Summary:
        """Return the table, which exports by ``as_latex()`` and ``as_html()``."""
        limits = zip(self.frame["lower"], self.frame["upper"], strict=True)
        intervals = ["-" if np.isnan(a) else f"[{number(a)}, {number(b)}]" for a, b in limits]
        table = self.frame[["estimate", "assumption"]].copy()
        table.insert(1, f"{self.level:.0%} interval", intervals)
        title = f"The effect under rival assumptions: {self._outcome}"
        parts: list[Table | str] = [*map(str, self.cautions), Table("", table)]
        return Summary(title, [*parts, bullets("Notes", self.notes)])

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw a forest plot; bounds far wider than the rest run off the axis."""
        from smcace.report import plots

        label = f"Effect on {self._outcome}, with {self.level:.0%} interval"
        names = [
            assumption.replace(", ", ",\n") if name.startswith("pattern") else name
            for name, assumption in self.frame["assumption"].items()
        ]
        ax = plots.forest(self.frame.set_axis(names), label, ax)
        points = self.frame.dropna(subset="estimate")
        low, high = points["lower"].min(), points["upper"].max()
        bounds = self.frame.iloc[-1]
        if bounds["upper"] - bounds["lower"] > 4 * (high - low):
            ax.set_xlim(low - (high - low) / 3, high + (high - low) / 3)
            text = f"{bounds['low']:.3g} to {bounds['high']:.3g}"
            box = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}
            ax.text(
                (low + high) / 2,
                len(self.frame) - 1,
                text,
                ha="center",
                va="center",
                bbox=box,
                size="small",
            )
        return plots.cautioned(ax, self.cautions)

    def __repr__(self) -> str:
        return self.summary().as_text()
