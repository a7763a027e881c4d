"""The one bootstrap: a replicate is the same estimator under other weights."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from smcace.core.linalg import Array
from smcace.core.parallel import run_tasks
from smcace.core.sampling import Resampler
from smcace.errors import IdentificationError

Seed: TypeAlias = int | np.random.Generator | np.random.SeedSequence | None


def draw_seed(rng: Seed) -> int:
    """Return the one number from which every replicate's weights follow."""
    return int(np.random.default_rng(rng).integers(2**63))


def _replicate(
    statistic: Callable[[Array, int], Array], resampler: Resampler, seed: int, size: int, b: int
) -> Array:
    try:
        return statistic(resampler(np.random.default_rng([seed, b])), b)
    except (IdentificationError, np.linalg.LinAlgError):
        return np.full(size, np.nan)


def bootstrap(
    statistic: Callable[[Array, int], Array],
    size: int,
    resampler: Resampler,
    *,
    n_boot: int,
    seed: int,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Array:
    """
    Return the draws of a statistic of ``size`` numbers, one row a replicate.

    ``statistic`` receives the factors that multiply the rows' weights, and the replicate's
    number. It marks failure by NaN, or by raising IdentificationError.
    """
    task = partial(_replicate, statistic, resampler, seed, size)
    return np.array(
        run_tasks(
            task, range(n_boot), label="bootstrap", batch=50, n_jobs=n_jobs, progress=progress
        )
    )
