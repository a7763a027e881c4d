"""The one bootstrap: a replicate is the same estimator under other weights."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeAlias

import numpy as np

from smcace.core.batches import BATCH
from smcace.core.linalg import Array
from smcace.core.parallel import run_batches
from smcace.core.sampling import Resampler
from smcace.errors import IdentificationError

Seed: TypeAlias = int | np.random.Generator | np.random.SeedSequence | None
# Takes a row of factors for each of some replicates, and gives the draws of those that it can.
Together: TypeAlias = Callable[[Array], dict[int, Array]]
_FAILURES = IdentificationError, np.linalg.LinAlgError


def draw_seed(rng: Seed) -> int:
    """Return the one number from which every replicate's weights follow."""
    return int(np.random.default_rng(rng).integers(2**63))


def _replicates(
    statistic: Callable[[Array, int], Array],
    together: Together | None,
    resampler: Resampler,
    seed: int,
    size: int,
    numbers: Sequence[int],
) -> list[Array]:
    def factors(b: int) -> Array:
        return resampler(np.random.default_rng([seed, b]))

    draws: dict[int, Array] = {}
    if together:
        with suppress(*_FAILURES):
            batched = together(np.array([factors(b) for b in numbers]))
            draws = {numbers[j]: draw for j, draw in batched.items()}
    for b in (b for b in numbers if b not in draws):
        with suppress(*_FAILURES):
            draws[b] = statistic(factors(b), b)
    return [draws.get(b, np.full(size, np.nan)) for b in numbers]


def bootstrap(
    statistic: Callable[[Array, int], Array],
    size: int,
    resampler: Resampler,
    *,
    n_boot: int,
    seed: int,
    n_jobs: int | None = None,
    progress: bool | None = None,
    together: Together | None = None,
) -> Array:
    """
    Return the draws of a statistic of ``size`` numbers, one row a replicate.

    ``statistic`` receives the factors that multiply the rows' weights, and the replicate's
    number. It marks failure by NaN, or by raising IdentificationError. It is not asked for the
    replicates that can be done ``together``.
    """
    task = partial(_replicates, statistic, together, resampler, seed, size)
    draws = run_batches(
        task, range(n_boot), BATCH, label="bootstrap", n_jobs=n_jobs, progress=progress
    )
    return np.array(draws)
