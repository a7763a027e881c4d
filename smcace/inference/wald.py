"""The Wald test that some sums over the rows are zero."""

import numpy as np
from scipy import special

from smcace.core.linalg import Array
from smcace.core.sampling import Sampling


def zero_test(totals: Array, influence: Array, sampling: Sampling, size: float = 0) -> float:
    """Return the Wald p-value that sums are zero; variances far below ``size`` were fitted away."""
    values, vectors = np.linalg.eigh(sampling.covariance(influence))
    kept = values > 1e-6 * max(values.max(initial=0), size, 1e-20)
    if not 0 < (count := kept.sum()) < sampling.df:
        return np.nan
    statistic, df = (totals @ vectors[:, kept]) ** 2 @ (1 / values[kept]), sampling.df
    if np.isinf(df):
        return float(special.chdtrc(count, statistic))
    return float(special.fdtrc(count, df - count + 1, statistic * (df - count + 1) / (df * count)))
