"""Linear hypotheses about named estimates, as statsmodels' test results."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.stats.contrast import ContrastResults

from smcace.core.linalg import Array
from smcace.errors import IdentificationError
from smcace.inference.estimates import Inference
from smcace.inputs.engines import linear_constraint
from smcace.storage import Stored
from smcace.storage.records import inference_from, inference_record


def constraints(hypothesis: Any, names: Sequence[str]) -> tuple[Array, Array | None]:
    """
    Return R, and q if it is stated, from text, a mapping, a matrix or a pair.

    Names match however they are spaced.
    """
    if isinstance(hypothesis, list | tuple) and all(isinstance(h, str) for h in hypothesis):
        hypothesis = ", ".join(hypothesis)
    if not isinstance(hypothesis, str | Mapping):
        matrix, null = linear_constraint(hypothesis, names)
        return matrix, null if isinstance(hypothesis, tuple) or null.any() else None
    if isinstance(hypothesis, str):
        spellings = {_squeezed(name): name for name in sorted(names, key=len, reverse=True)}
        pattern = "|".join(r"\s*".join(map(re.escape, spelling)) for spelling in spellings)
        hypothesis = re.sub(
            pattern, lambda match: spellings[_squeezed(match[0])], hypothesis.replace('"', "'")
        )
    matrix, null = linear_constraint(hypothesis, names)
    is_stated = isinstance(hypothesis, Mapping) or "=" in hypothesis or null.any()
    return matrix, null if is_stated else None


def contrasts_of(
    estimates: Inference, matrix: Array, null: Array | None
) -> tuple[Inference, Array]:
    """
    Return linear combinations and their null values, those of a lone ratio in logs.

    A null value that is not stated is the table's: zero, or one for a ratio.
    """
    is_ratio = (np.count_nonzero(matrix, axis=1) == 1) & (
        matrix @ np.isin(estimates.names, estimates.ratios) != 0
    )
    factors = np.where(is_ratio, matrix.sum(axis=1), 1)
    null = is_ratio.astype(float) if null is None else null / factors
    if (null[is_ratio] <= 0).any():
        raise ValueError(
            "A ratio is positive, and 1 means no effect. "
            f"Test one such as '{estimates.ratios[0]} = 1'."
        )
    null[is_ratio] = np.log(null[is_ratio])
    names = [f"c{i}" for i in range(len(matrix))]
    ratios = tuple(name for name, lone in zip(names, is_ratio, strict=True) if lone)
    return replace(estimates.linear(matrix / factors[:, None], names), ratios=ratios), null


def square(option: str, given: Any, names: Sequence[str]) -> Array:
    """Return a user's matrix with a row and a column for each name, in their order."""
    if isinstance(given, pd.DataFrame) and set(given.index) == set(given.columns) == set(names):
        given = given.loc[list(names), list(names)]
    matrix = np.atleast_2d(np.array(given, float))
    if matrix.shape != (len(names), len(names)):
        raise ValueError(f"{option} must be {len(names)} by {len(names)}; got {matrix.shape}.")
    return matrix


def _squeezed(text: str) -> str:
    return "".join(text.split()).replace('"', "'")


class Contrast(Stored, ContrastResults, kind="t test"):
    """
    A t test whose intervals and p-values follow the same rules as the estimates' own.

    Examples
    --------
    >>> survey = smcace.datasets.simulate_shadow(300, rng=0)
    >>> res = smcace.ShadowMean.from_formula("y ~ u", survey, shadow="s").fit()
    >>> test = res.mean.t_test("mean = 1")
    >>> round(float(test.pvalue), 2)
    0.92
    """

    def __init__(self, contrasts: Inference, null: Array) -> None:
        pvalue = np.squeeze(contrasts.pvalues(null))
        self._hold(contrasts, contrasts.bse, contrasts.statistics(null), pvalue)

    def _hold(self, contrasts: Inference, se: Array, statistic: Array, pvalue: Array) -> None:
        common = {"effect": contrasts.values, "sd": se}
        if np.isinf(contrasts.fewest_df):
            super().__init__(statistic=statistic, distribution="norm", df_denom=np.inf, **common)
        else:
            super().__init__(t=statistic, df_denom=contrasts.fewest_df, **common)
        self.pvalue, self._contrasts = pvalue, contrasts

    def _record(self) -> dict[str, Any]:
        # Tests from earlier releases do not know their null values, so the figures are kept.
        figures = {"se": self.sd, "statistic": self.statistic, "pvalue": self.pvalue}
        return {"contrasts": inference_record(self._contrasts), "figures": figures}

    @classmethod
    def _from_record(cls, record: dict[str, Any]) -> Self:
        test = object.__new__(cls)
        test._hold(inference_from(record["contrasts"]), **record["figures"])
        return test

    def conf_int(self, alpha: float = 0.05) -> Array:
        """Return each contrast's confidence interval."""
        return self._contrasts.interval(alpha)


def joint_test(
    contrasts: Inference, null: Array, use_f: bool, df_constraints: int | None = None
) -> ContrastResults:
    """Return the Wald test; where intervals are widened, at the scenario nearest to the null."""
    if np.isnan(contrasts.bse).any() or contrasts.untested:
        raise IdentificationError(
            "The hypothesis involves an estimate that has no standard error or lies on a bound; "
            "the summary's notes say why."
        )
    contrasts = contrasts.in_logs()
    cases = [(contrasts.values, contrasts.cov), *zip(*contrasts.scenarios or (), strict=True)]
    scale = np.where(contrasts.se > 0, contrasts.se, 1)
    rank = max(int(np.linalg.matrix_rank(contrasts.cov / np.outer(scale, scale), 1e-10)), 1)
    statistics = []
    for values, cov in cases:
        gap = (values - null) / scale
        statistics.append(gap @ np.linalg.pinv(cov / np.outer(scale, scale), 1e-10) @ gap)
    statistic = float(min(statistics))
    if len(null) == 1 and contrasts.pvalues(null)[0] == 1:
        statistic = 0.0
    rank = rank if df_constraints is None else df_constraints
    if not use_f:
        return ContrastResults(statistic=statistic, df_denom=rank, distribution="chi2")
    test = ContrastResults(F=statistic / rank, df_num=rank, df_denom=contrasts.fewest_df)
    if np.isinf(contrasts.fewest_df):
        test.pvalue = special.chdtrc(rank, statistic)
    return test
