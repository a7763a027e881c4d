"""Widening intervals over the alphas that cannot be ruled out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from smcace.inference.estimates import Inference

# Five alphas in each of four cells make this many combinations.
_MOST = 625


def widened(
    estimates: Inference,
    possible: Sequence[Sequence[float]],
    at: Callable[[tuple[float, ...]], Inference],
) -> Inference:
    """
    Return the estimates with intervals and tests that hold at every combination of alphas.

    ``possible`` lists each response group's alphas, which is one value if that is well determined.
    ``at`` gives the estimates at one combination, with the doubtful alphas treated as known.
    """
    if all(len(alphas) == 1 for alphas in possible):
        return estimates
    if math.prod(map(len, possible)) > _MOST:
        # An estimate moves one way with each alpha, so its extremes lie at the ranges' ends.
        possible = [sorted({alphas[0], alphas[-1]}) for alphas in possible]
    scenarios = [at(alphas) for alphas in product(*possible)]
    values = [scenario.values for scenario in scenarios]
    covs = [scenario.cov for scenario in scenarios]
    return replace(estimates, scenarios=(np.array(values), np.array(covs)), widens_errors=True)


def spanning(estimates: Inference, rival: Inference) -> Inference:
    """Return the estimates with intervals and tests that hold under another model's too."""
    names = [name for name in estimates.names if name in rival.names]
    at, rival = [estimates.names.index(name) for name in names], rival.take(names)
    cases = list(zip(*estimates.scenarios or (), strict=True))
    for values, cov in [(rival.values, rival.cov), *zip(*rival.scenarios or (), strict=True)]:
        cases.append((estimates.values.copy(), estimates.cov.copy()))
        cases[-1][0][at], cases[-1][1][np.ix_(at, at)] = values, cov
    values, covs = map(np.array, zip(*cases, strict=True))
    df = estimates.df.copy()
    df[at] = np.minimum(df[at], rival.df)
    return replace(estimates, df=df, scenarios=(values, covs), widens_errors=True)
