"""One check's verdict, and the groups that several checks compare."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from smcace.core.linalg import Array

# The level is strict, because a dozen checks run at once.
LEVEL = 0.01


class Check(NamedTuple):
    """What a check found. ``case`` is a key of the report's `CASES`, which shows the figures."""

    status: Literal["ok", "warning", "not run"]
    case: str
    figures: Mapping[str, Any] = {}
    pvalue: float = np.nan

    @classmethod
    def of(cls, fired: bool, case: str, **figures: Any) -> "Check":
        return cls("warning" if fired else "ok", case, figures)

    @classmethod
    def smallest(
        cls, case: str, tests: Iterable[tuple[float, dict[str, Any]]], none: str
    ) -> "Check":
        """Combine p-values by Bonferroni's rule. ``none`` is the case if all are NaN."""
        tests = [test for test in tests if not np.isnan(test[0])]
        if not tests:
            return cls("not run", none)
        pvalue, figures = min(tests, key=lambda test: test[0])
        pvalue = min(1.0, len(tests) * pvalue)
        return cls.of(pvalue < LEVEL, case, **figures)._replace(pvalue=pvalue)


def bins(values: Array, count: int) -> Array:
    """Return dummies for up to ``count`` groups of about equal size; ties stay together."""
    distinct = np.unique(values)
    cuts = distinct if len(distinct) <= count else np.quantile(values, np.arange(1, count) / count)
    codes = np.unique(np.searchsorted(cuts, values), return_inverse=True)[1]
    return np.eye(codes.max() + 1)[codes]
