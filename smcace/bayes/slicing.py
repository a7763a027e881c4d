"""Slice sampling along given curves, on plain floats because the state is a dozen numbers."""

from collections.abc import Callable, Sequence
from math import inf, log1p

import numpy as np

from smcace.core.linalg import Array

Point = list[float]
Density = Callable[[Point], float]
# A flow moves a point by t and gives the log Jacobian. Moves by s and t must add up to s + t.
Flow = Callable[[Point, float], tuple[Point, float]]
# A block pairs flows with the part of the log density that they can change.
Block = tuple[Density, Sequence[Flow]]


def along(position: int) -> Flow:
    """Return the flow that changes one coordinate."""

    def flow(point: Point, t: float) -> tuple[Point, float]:
        moved = point.copy()
        moved[position] += t
        return moved, 0.0

    return flow


def slice_chain(
    blocks: Sequence[Block], point: Point, warmup: int, draws: int, rng: np.random.Generator
) -> Array:
    """Return a point a sweep. Warm-up fits each bracket to the posterior, however narrow."""
    uniform, kept = rng.random, []
    widths = [[4.0] * len(flows) for _, flows in blocks]
    for sweep in range(warmup + draws):
        learning = 0.0 if sweep >= warmup else 0.1 if sweep < warmup / 2 else 0.02
        for (density, flows), brackets in zip(blocks, widths, strict=True):
            value = density(point)
            for j, flow in enumerate(flows):
                point, value, t = _step(density, flow, point, value, brackets[j], uniform)
                brackets[j] += learning * (8 * abs(t) - brackets[j])
        kept.append(point)
    return np.array(kept[warmup:])


def _step(
    density: Density, flow: Flow, point: Point, value: float, width: float, uniform: Callable
) -> tuple[Point, float, float]:
    """Shrink a randomly placed bracket until a draw from it lies in the slice."""
    level = value + log1p(-uniform())
    low = -width * uniform()
    high = low + width
    while high - low > 1e-13:
        t = low + (high - low) * uniform()
        try:
            moved, jacobian = flow(point, t)
            new = density(moved)
        except (OverflowError, ValueError, ZeroDivisionError):
            # A probability has left (0, 1).
            new, jacobian = -inf, 0.0
        if new + jacobian >= level:
            return moved, new, t
        low, high = (t, high) if t < 0 else (low, t)
    return point, value, 0.0
