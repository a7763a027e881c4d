"""The CACE within the levels of a column, as users read it."""

import numpy as np
from statsmodels.stats.contrast import ContrastResults

from smcace.report.cace import equality_line
from smcace.report.estimates import Estimates


class SubgroupEffects(Estimates, kind="subgroup effects"):
    """
    One CACE for each level of a column, with a test that they are equal.

    Examples
    --------
    >>> trial = smcace.datasets.simulate_attrition(rng=0).assign(high=lambda f: f.x1 > 1)
    >>> model = smcace.nonignorable_cace(
    ...     "y ~ x1 + x2", trial, assignment="z", treatment="d", shadow="x2"
    ... )
    >>> by = model.fit().cace_by("high")
    >>> list(by.params.index), by.equality.df_num
    (['high[False]', 'high[True]'], 1)
    """

    @property
    def equality(self) -> ContrastResults:
        """The Wald test that all the groups have the same effect."""
        return self.wald_test(np.diff(np.eye(len(self.params)), axis=0))

    def _footer(self) -> str:
        return "" if self.bse.isna().any() else equality_line(self.equality.pvalue)
