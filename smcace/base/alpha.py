"""What a fit knows of one population's alpha, and how to say it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import pandas as pd
from scipy.special import chdtrc

from smcace.report.summary import Table, number

Source = Literal["complete", "fixed", "shadow", "likelihood", "negligible", "unidentified"]

# The strength of a shadow variable below which it is not used, and below which intervals widen.
WEAK, STRONG = 10.0, 20.0


@dataclass(frozen=True)
class Alpha:
    """
    One alpha with its source.

    Attributes
    ----------
    name, label
        The parameter's name, and the population's, such as "D=0".
    value, sd
        Alpha in the outcome's units, and the residual SD that makes "per SD".
    reasons
        Why the better sources did not apply.
    strength, moments, statistic
        The shadow terms' F, their number, and the moment criterion at the estimate.
    search, plausible
        The search range, and the alphas over which intervals are widened.
    sign
        The sign that the user stated, as -1 or 1; otherwise 0.
    """

    name: str
    label: str
    source: Source
    value: float = 0.0
    sd: float = 1.0
    reasons: tuple[str, ...] = ()
    on_edge: bool = False
    strength: float | None = None
    moments: int = 0
    statistic: float | None = None
    roots: tuple[float, ...] = ()
    search: tuple[float, float] | None = None
    plausible: tuple[float, ...] = ()
    ess: float | None = None
    sign: int = 0

    @property
    def estimated(self) -> bool:
        return self.source in ("shadow", "likelihood")

    @property
    def has_shadow(self) -> bool:
        return self.strength is not None and self.strength >= WEAK

    @property
    def overidentification(self) -> float:
        """The p-value of the J test, or NaN with fewer than two moments."""
        if self.statistic is None or self.moments < 2:
            return float("nan")
        return float(chdtrc(self.moments - 1, self.statistic))

    def origin(self) -> str:
        """Say in a few words where the value comes from."""
        shadow = f"shadow F={self.strength:.0f}" if self.has_shadow else "model's shape"
        words = {
            "complete": "nothing is missing",
            "fixed": "fixed by you",
            "shadow": f"moments, {shadow}",
            "likelihood": f"likelihood, {shadow}",
            "negligible": "set to 0: too few missing to matter",
            "unidentified": "not identified",
        }[self.source]
        return words + (", on a bound" if self.on_edge else "")


def alpha_table(alphas: Sequence[Alpha], limits: dict[str, Sequence[float]]) -> Table:
    """Return each alpha with its interval, given by name, and its source."""
    rows = {}
    for alpha in alphas:
        known = alpha.source not in ("complete", "unidentified")
        low, high = limits.get(alpha.name, (float("nan"),) * 2)
        rows[alpha.label] = {
            "alpha": number(alpha.value) if known else "-",
            "interval": f"[{number(low)}, {number(high)}]"
            if alpha.estimated and low <= high
            else "-",
            "per SD": f"{alpha.value * alpha.sd:.2f}" if known else "-",
            "ESS": "-" if alpha.ess is None or not known else f"{alpha.ess:,.0f}",
            "source": alpha.origin(),
        }
    title = "Response and the outcome (alpha > 0: larger outcomes are reported more often)"
    return Table(title, pd.DataFrame.from_dict(rows, orient="index"))
