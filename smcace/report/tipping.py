"""The alpha at which a conclusion changes."""

from collections.abc import Sequence

import numpy as np

from smcace.analyses.grid import Stop
from smcace.findings import Finding
from smcace.report.summary import number
from smcace.storage.fields import StoredFinding


def starred(label: str, collapsed: bool) -> str:
    """Mark a point at which the odds have collapsed."""
    return f"{label} *" if collapsed else label


class TippingPoint(StoredFinding, tag="tipping point"):
    """
    Where on a slice the estimate, or its interval, reaches a threshold.

    Attributes
    ----------
    along : str
        The slice.
    significant : bool
        Whether the interval excludes the threshold at the alpha nearest to 0.
    position : float
        The alpha along it; NaN if the threshold is not reached.
    alphas, raw_alphas : tuple of float
        Each axis's alpha in the chosen scale, and each response group's in outcome units. Pass
        ``raw_alphas`` as ``fixed_alpha`` to refit there, with ``response_by="assignment"`` if the
        grid went by assignment. On the scales "delta" and "takers" both hold those values, which
        are no alphas.
    estimate, lower, upper : float
    collapsed : bool
        Whether the odds have collapsed there.

    Examples
    --------
    >>> trial = smcace.datasets.simulate_attrition(rng=0)
    >>> model = smcace.nonignorable_cace("y ~ x1 + x2", trial, assignment="z", treatment="d")
    >>> model.sensitivity().tipping_point(-5)
    No tipping point: the estimate of CACE does not reach -5.0000 within this range of alpha.
    """

    target: str
    threshold: float
    kind: str
    along: str | None
    significant: bool
    position: float = np.nan
    alphas: tuple[float, ...] = ()
    raw_alphas: tuple[float, ...] = ()
    estimate: float = np.nan
    lower: float = np.nan
    upper: float = np.nan
    collapsed: bool = False
    unit: str = "per SD"
    symbol: str = "alpha"

    def __bool__(self) -> bool:
        return bool(self.alphas)

    def brief(self) -> str:
        """
        Return the position for a table's cell.

        Examples
        --------
        >>> trial = smcace.datasets.simulate_attrition(1000, rng=0)
        >>> model = smcace.nonignorable_cace("y ~ x2", trial, assignment="z", treatment="d")
        >>> profile = model.sensitivity([-1, 0, 1], [-1, 0, 1])
        >>> profile.tipping_point(0.5, along="opposed").brief()
        '0.663'
        """
        where = starred(f"{self.position:.3g}", self.collapsed)
        if self.kind == "estimate":
            return where if self else "none in range"
        if self:
            return f"{'lost' if self.significant else 'gained'} at {where}"
        return "not lost in range" if self.significant else "absent throughout"

    def __repr__(self) -> str:
        threshold = number(self.threshold)
        subject = f"{'estimate' if self.kind == 'estimate' else 'interval'} of {self.target}"
        if not self:
            verb = "excludes" if self.significant else "includes"
            verb = "does not reach" if self.kind == "estimate" else verb
            span = "within" if self.kind == "estimate" else "throughout"
            span += f" this range of {self.symbol}"
            return f"No tipping point: the {subject} {verb} {threshold} {span}."
        verb = "starts to include" if self.significant else "starts to exclude"
        verb = "reaches" if self.kind == "estimate" else verb
        where = ", ".join(f"{alpha + 0:.3g}" for alpha in self.alphas)
        name = self.symbol
        where = f"{name} = {where}" if len(self.alphas) == 1 else f"({name}0, {name}1) = ({where})"
        caution = ", where the odds have collapsed" if self.collapsed else ""
        return f"The {subject} {verb} {threshold} at {where} {self.unit}{caution}."


class PlausibleRange(Finding, tag="plausible range"):
    """
    In a saved fit: its ends, its interval and its tipping points, over the alphas that are open.

    ``stops`` says where that range was cut short, and ``transform`` what might lengthen it.
    """

    ends: tuple[float, float]
    interval: tuple[float, float]
    tipping_points: tuple[TippingPoint, ...]
    stops: tuple[Stop, ...]
    transform: str


def stop_notes(stops: Sequence[Stop], transform: str) -> list[str]:
    """Say where a default range of alpha stops short, and how to lengthen it."""
    if not stops:
        return []
    ranges = " and ".join(f"{stop.low:.2g} to {stop.high:.2g} ({stop.group})" for stop in stops)
    note = (
        f"The range of alpha stops at {ranges} per SD. Beyond that the odds have collapsed: a few "
        "respondents would stand in for all who are missing, so nothing is said of it."
    )
    if transform:
        note += (
            " If the outcome is skewed, let response depend on a transform of it: "
            f".sensitivity(transform={transform}), or the same keyword where the model is built."
        )
    return [note]
