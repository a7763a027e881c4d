"""The confidence set for a ratio that survives a denominator near zero."""

import numpy as np

from smcace.core.linalg import Array
from smcace.inference.estimates import Inference, critical_value

Intervals = tuple[tuple[float, float], ...]


def ratio_set(values: Array, cov: Array, critical: float) -> list[tuple[float, float]]:
    """Return the t for which ``(numerator - t denominator)^2 <= critical * its variance``."""
    numerator, denominator = values
    a = denominator**2 - critical * cov[1, 1]
    b = numerator * denominator - critical * cov[0, 1]
    c = numerator**2 - critical * cov[0, 0]
    if a == 0 or (a < 0 and b * b <= a * c):
        return [(-np.inf, np.inf)]
    low, high = np.sort((b + np.array([-1, 1]) * np.sqrt(max(b * b - a * c, 0))) / a).tolist()
    return [(low, high)] if a > 0 else [(-np.inf, low), (high, np.inf)]


def anderson_rubin(pair: Inference, level: float) -> Intervals:
    """Invert the test that the first estimate is some multiple of the second."""
    critical = critical_value(1 - level, pair.fewest_df) ** 2
    cases = [(pair.values, pair.cov), *zip(*pair.scenarios or (), strict=True)]
    pieces = [piece for values, cov in cases for piece in ratio_set(values, cov, critical)]
    # The alphas between two scenarios are as plausible as they are.
    if ratios := [float(above / below) for (above, below), _ in cases if abs(below) > 1e-9]:
        pieces.append((min(ratios), max(ratios)))
    merged: list[tuple[float, float]] = []
    for low, high in sorted(pieces):
        if merged and low <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], high)
        else:
            merged.append((low, high))
    return tuple(merged)
