"""One check's verdict, and the groups that several checks compare."""

from typing import Literal, NamedTuple

import numpy as np

from smcace.core.linalg import Array
from smcace.report.summary import p_value

# Strict, because a dozen checks run at once.
LEVEL = 0.01


class Check(NamedTuple):
    """What a check found and, if that is a warning, what to do."""

    status: Literal["ok", "warning", "not run"]
    finding: str
    advice: str = ""
    pvalue: float = np.nan

    @classmethod
    def of(cls, fired: bool, finding: str, advice: str, pvalue: float = np.nan) -> "Check":
        return cls("warning", finding, advice, pvalue) if fired else cls("ok", finding, "", pvalue)

    @classmethod
    def smallest(cls, pvalues: dict[str, float], finding: str, advice: str, none: str) -> "Check":
        """Combine tests by Bonferroni's rule; ``finding`` has a place for the worst one's name."""
        pvalues = {name: p for name, p in pvalues.items() if not np.isnan(p)}
        if not pvalues:
            return cls("not run", none)
        worst = min(pvalues, key=pvalues.__getitem__)
        p = min(1.0, len(pvalues) * pvalues[worst])
        return cls.of(p < LEVEL, f"{finding.format(worst)} ({p_value(p)}).", advice, p)


def bins(values: Array, count: int) -> Array:
    """Return dummies for up to ``count`` groups of about equal size; ties stay together."""
    distinct = np.unique(values)
    cuts = distinct if len(distinct) <= count else np.quantile(values, np.arange(1, count) / count)
    codes = np.unique(np.searchsorted(cuts, values), return_inverse=True)[1]
    return np.eye(codes.max() + 1)[codes]
