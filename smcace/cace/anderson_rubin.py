"""The confidence set for the CACE that survives a weak first stage."""

import numpy as np

from smcace.core.inference import Inference, critical_value
from smcace.core.linalg import Array
from smcace.report.confidence_set import ConfidenceSet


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


def anderson_rubin(effects: Inference, level: float = 0.95) -> ConfidenceSet:
    """Invert the test that the intention-to-treat effect is the CACE times the first stage."""
    pair = effects.take(["ITT", "first_stage"])
    critical = critical_value(1 - level, pair.df) ** 2
    cases = [(pair.values, pair.cov), *zip(*pair.scenarios or (), strict=True)]
    pieces = [piece for values, cov in cases for piece in ratio_set(values, cov, critical)]
    # The alphas between two scenarios are as plausible as they are.
    if ratios := [float(itt / first) for (itt, first), _ in cases if abs(first) > 1e-9]:
        pieces.append((min(ratios), max(ratios)))
    merged: list[tuple[float, float]] = []
    for low, high in sorted(pieces):
        if merged and low <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], high)
        else:
            merged.append((low, high))
    return ConfidenceSet(tuple(merged), level)
