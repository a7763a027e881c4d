"""What is known of one response group's alpha, the slope of the log odds of response in y."""

import numbers
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import chdtrc

from smcace.core.linalg import Array, Mask
from smcace.errors import check_choice
from smcace.findings import Finding

# The F below which a shadow variable or an instrument is not used, and intervals are widened.
WEAK_SHADOW, STRONG_SHADOW = 10.0, 20.0
RESPONSE_INSTRUMENT = "response instrument"
_SIGNS = {None: 0, "positive": 1, "negative": -1}


class Members(Finding, tag="members"):
    """
    The rows that an alpha concerns, and what their cells share of the odds.

    Attributes
    ----------
    group, cell
        The rows' labels of these names. The group is also their place in a pair of options.
        By default the rows of every cell are members.
    baseline
        Whether the cells' odds have a "common" baseline, their own "intercepts", or "separate"
        ones; or whether the odds are those of the "compliers".
    cause
        Why the cells share an estimated alpha: one is "thin", its shadow variable is "weak", or
        its moments are "unsolved".
    """

    group: int = 0
    cell: int | None = None
    baseline: str = "common"
    cause: str = ""

    def among(self, labels: Mapping[str, Array]) -> Mask:
        """Tell which of the rows with these labels are members."""
        is_member = labels["group"] == self.group
        return is_member if self.cell is None else is_member & (labels["cell"] == self.cell)


class Alpha(Finding, tag="alpha"):
    """
    One alpha with its source. It is in the outcome's units here and everywhere else.

    Attributes
    ----------
    name, label
        The parameter's name, and the response group's, such as "D=0".
    members
        The response group's rows.
    source
        "complete" if nothing is missing, "fixed", "unidentified", or else the name of what
        estimated it. Saved files may also hold "negligible", for one that was set to 0.
    sign
        The sign that the user stated, as -1 or 1; otherwise 0.
    sd
        The residual SD that makes "per SD".
    reasons
        Why the sources that were tried did not apply: keys of the report's `REASONS`, or text.
    strength, moments, statistic, roots, accepted
        The F and the number of the terms that gave it, or else of the shadow terms; the moment
        criterion at the estimate, its solutions, and the intervals of alpha that it accepts.
    instrument_strength, by_shadow
        The F of any instrument for response. If that gave the value, a strong shadow variable's
        value, with the p-value that the two are equal.
    search, on_edge
        The range that was searched, and whether the estimate is on its edge or solves nothing.
    plausible
        The alphas over which intervals are widened.
    ess, collapsed
        How many respondents in effect stand in for the nonrespondents, and whether too few do.
    """

    name: str
    label: str
    source: str
    value: float = 0.0
    sign: int = 0
    sd: float = 1.0
    reasons: tuple[str, ...] = ()
    strength: float | None = None
    moments: int = 0
    statistic: float | None = None
    roots: tuple[float, ...] = ()
    accepted: tuple[tuple[float, float], ...] | None = None
    search: tuple[float, float] | None = None
    on_edge: bool = False
    plausible: tuple[float, ...] = ()
    ess: float | None = None
    collapsed: bool = False
    members: Members = Members()
    instrument_strength: float | None = None
    by_shadow: tuple[float, ...] = ()

    @classmethod
    def stated(
        cls, name: str, label: str, fixed: Any, sign: Any, missing: int, group: int = 0
    ) -> "Alpha":
        """Check one group's ``fixed_alpha`` and ``alpha_sign``, and return what they say."""
        check_choice("alpha_sign", sign, _SIGNS)
        if checked_alpha(fixed) * _SIGNS[sign] < 0:
            raise ValueError(f"fixed_alpha={fixed!r} contradicts alpha_sign={sign!r}.")
        source = "complete" if not missing else "unidentified" if fixed is None else "fixed"
        value = checked_alpha(fixed) if missing else 0.0
        return cls(name, label, source, value, _SIGNS[sign], members=Members(group))

    def in_cell(self, cell: int, is_incomplete: bool) -> "Alpha":
        """Return what is stated of a treatment group's alpha, for one arm within it."""
        return replace(
            self,
            name=f"{self.name}[Z={cell}]",
            label=f"Z={cell}, {self.label}",
            source=self.source if is_incomplete else "complete",
            members=Members(self.members.group, cell),
        )

    @property
    def is_free(self) -> bool:
        """Whether outcomes are missing and the user has not fixed it."""
        return self.source not in ("complete", "fixed")

    @property
    def is_open(self) -> bool:
        """Whether it has no value yet."""
        return self.source == "unidentified"

    @property
    def estimated(self) -> bool:
        return self.is_free and self.source not in ("unidentified", "negligible")

    @property
    def has_shadow(self) -> bool:
        return self.strength is not None and self.strength >= WEAK_SHADOW

    @property
    def is_weak(self) -> bool:
        """Whether its value comes from moments that are too weak to be relied on."""
        return self.source in ("shadow", RESPONSE_INSTRUMENT) and not self.has_shadow

    @property
    def has_evidence(self) -> bool:
        """Whether a shadow variable or an instrument for response is strong enough to use."""
        return self.has_shadow or (self.instrument_strength or 0) >= WEAK_SHADOW

    @property
    def allowed(self) -> tuple[float, float]:
        """The range that the user's options leave it."""
        if not self.is_free:
            return self.value, self.value
        return 0.0 if self.sign > 0 else -np.inf, 0.0 if self.sign < 0 else np.inf

    @property
    def possible(self) -> tuple[float, ...]:
        """The values at which intervals must hold."""
        return self.plausible or (self.value,)

    @property
    def overidentification(self) -> float:
        """The p-value of the J test, or NaN with fewer than two moments."""
        if self.statistic is None or self.moments < 2:
            return float("nan")
        return float(chdtrc(self.moments - 1, self.statistic))

    def refused(self, reason: str) -> "Alpha":
        """Return it without a source, and with one more reason for that."""
        return replace(self, source="unidentified", value=0.0, reasons=(*self.reasons, reason))


def checked_alpha(fixed: Any) -> float:
    """Return one value of ``fixed_alpha``, with None as 0."""
    if fixed is not None and not (isinstance(fixed, numbers.Real) and np.isfinite(float(fixed))):
        raise ValueError(f"fixed_alpha must be a number, None, or a pair of these; got {fixed!r}.")
    return float(fixed or 0)
