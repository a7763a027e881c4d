"""The checks that both Bayesian models make, of the user's priors and of the arms' rates."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from smcace.core.linalg import Array
from smcace.errors import check_choice

Prior = dict[str, tuple[float, ...]]


def updated(defaults: Prior, given: Any, *, signed: tuple[str, ...] = ()) -> Prior:
    """Overlay the given entries: as many numbers as the default has, positive unless ``signed``."""
    if not isinstance(given, Mapping | None):
        raise ValueError(f"prior must be a dict with keys among {list(defaults)}; got {given!r}.")
    prior = dict(defaults)
    for key, value in (given or {}).items():
        check_choice("a key of prior", key, defaults)
        values, size = np.ravel(value), len(defaults[key])
        sound = values.dtype.kind in "fiu" and len(values) == size and np.isfinite(values).all()
        if not sound or (key not in signed and (values <= 0).any()):
            kind = "finite" if key in signed else "positive"
            noun = "numbers" if size > 1 else "number"
            raise ValueError(f"prior[{key!r}] must be {size} {kind} {noun}; got {value!r}.")
        prior[key] = tuple(values.astype(float).tolist())
    return prior


def difference_z(events: Array, sizes: Array) -> float:
    """Return the z statistic of the second rate less the first; 0 if there is nothing to test."""
    if not sizes.all() or not 0 < events.sum() < sizes.sum():
        return 0.0
    rates, common = events / sizes, events.sum() / sizes.sum()
    return float((rates[1] - rates[0]) / np.sqrt(common * (1 - common) * (1 / sizes).sum()))
