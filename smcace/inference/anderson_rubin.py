"""The confidence set for a ratio that survives a denominator near zero."""

import numpy as np
from scipy import special
from scipy.optimize import brentq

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


def _vector_set(values: Array, cov: Array, critical: float) -> list[tuple[float, float]]:
    """Return the t for which the Wald test accepts that the first half is t times the second."""
    above, below = np.split(values, 2)
    (on_above, mixed), (_, on_below) = (np.hsplit(rows, 2) for rows in np.vsplit(cov, 2))

    def precision(t: float) -> Array:
        variance = on_above - t * (mixed + mixed.T) + t**2 * on_below
        sizes = np.outer(*[np.sqrt(np.abs(np.diag(variance))).clip(1e-150)] * 2)
        return np.linalg.pinv(variance / sizes, hermitian=True) / sizes

    # Angles about the efficient estimate, in its errors, cover the line and miss no narrow set.
    centre, se = 0.0, 1.0
    for _ in range(3):
        lever = precision(centre) @ below
        centre, se = lever @ above / (lever @ below), (lever @ below) ** -0.5

    def excess(angle: float) -> float:
        gap = above - (t := centre + se * np.tan(angle)) * below
        return float(gap @ precision(t) @ gap - critical)

    angles = np.linspace(-1, 1, 201) * (np.pi / 2 - 1e-7)
    inside = np.array([excess(angle) <= 0 for angle in angles])
    roots = [brentq(excess, *angles[i : i + 2]) for i in np.flatnonzero(np.diff(inside))]
    ends = [float(centre + se * np.tan(root)) for root in roots]
    if inside[0]:
        ends.insert(0, -np.inf)
    if inside[-1]:
        ends.append(np.inf)
    return list(zip(ends[::2], ends[1::2], strict=True))


def joint_critical(count: int, df: float, level: float) -> float:
    """Return the critical value of a Wald test of so many estimates, by Hotelling's rule."""
    if count == 1 or np.isinf(df):
        single = critical_value(1 - level, df) ** 2
        return float(single if count == 1 else special.chdtri(count, 1 - level))
    if df < count:
        return np.inf
    return float(count * df / (df - count + 1) * special.fdtri(count, df - count + 1, level))


def anderson_rubin(pair: Inference, level: float) -> Intervals:
    """Invert the test that the first half of some estimates is a multiple of the second."""
    count = len(pair.names) // 2
    critical = joint_critical(count, pair.fewest_df, level)
    cases = [(pair.values, pair.cov), *zip(*pair.scenarios or (), strict=True)]
    accepted = ratio_set if count == 1 else _vector_set
    pieces = [piece for values, cov in cases for piece in accepted(values, cov, critical)]
    # The alphas between two scenarios are as plausible as they are.
    if count > 1 and pieces and np.isfinite(pieces).all() and len(cases) > 1:
        pieces.append((float(np.min(pieces)), float(np.max(pieces))))
    elif count == 1 and (ratios := [float(a / b) for (a, b), _ in cases if abs(b) > 1e-9]):
        pieces.append((min(ratios), max(ratios)))
    merged: list[tuple[float, float]] = []
    for low, high in sorted(pieces):
        if merged and low <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], high)
        else:
            merged.append((low, high))
    return tuple(merged)
