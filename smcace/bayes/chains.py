"""Several Markov chains from one seed, and ArviZ's verdict on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from smcace.core.limits import MAX_CHAINS, MAX_DRAWS, check_count
from smcace.core.linalg import Array
from smcace.core.parallel import run_tasks
from smcace.core.threads import WARNING_FILTERS

Result = TypeVar("Result")

# Each pair holds the largest R-hat and the least effective sample size that are accepted.
EFFECT_LIMITS, OTHER_LIMITS = (1.01, 400), (1.05, 100)


def extra(module: str) -> Any:
    """Import a module of the ``bayes`` extra."""
    try:
        with WARNING_FILTERS:
            return import_module(module)
    except ImportError as error:
        raise ImportError(
            f'This needs the bayes extra, for {module}: pip install "arviz-stats[xarray]"'
        ) from error


@dataclass(frozen=True)
class Run:
    """The options of `fit` that the samplers share."""

    draws: int
    warmup: int
    chains: int
    seed: int
    n_jobs: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        check_count("draws", self.draws, 10)
        check_count("warmup", self.warmup, 10)
        check_count("chains", self.chains, 2, MAX_CHAINS)
        total = int(self.chains) * (int(self.warmup) + int(self.draws))
        check_count("chains * (warmup + draws)", total, 0, MAX_DRAWS)
        # A missing package should fail now, and not after the sampling.
        extra("arviz_stats.base")

    def generator(self, *key: int) -> np.random.Generator:
        """Return a random stream that is independent of every other key's."""
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))

    def sample(
        self, samplers: Sequence[Callable[[int, int, int, np.random.Generator], Result]]
    ) -> list[list[Result]]:
        """Run every chain of every sampler; each takes chain, warmup, draws and a generator."""

        def task(key: tuple[int, int]) -> Result:
            return samplers[key[0]](key[1], self.warmup, self.draws, self.generator(*key))

        keys = [(i, chain) for i in range(len(samplers)) for chain in range(self.chains)]
        done = run_tasks(task, keys, label="chains", n_jobs=self.n_jobs, progress=self.progress)
        return [done[i : i + self.chains] for i in range(0, len(done), self.chains)]

    def frame(self, columns: dict[str, Array]) -> pd.DataFrame:
        """Label draws that run chain after chain."""
        levels = [range(self.chains), range(self.draws)]
        return pd.DataFrame(columns, pd.MultiIndex.from_product(levels, names=["chain", "draw"]))


def by_chain(draws: pd.DataFrame) -> Array:
    """Return the draws as (quantity, chain, draw)."""
    return draws.to_numpy().T.reshape(draws.shape[1], len(draws.index.unique("chain")), -1)


def diagnose(draws: pd.DataFrame) -> pd.DataFrame:
    """Return rank-normalised R-hat, and the effective sample sizes of the bulk and the tails."""
    stats, values = extra("arviz_stats.base").array_stats, by_chain(draws)
    # A chain that never moves has no R-hat, which `failure` counts against it.
    with np.errstate(divide="ignore", invalid="ignore"):
        columns = {
            "r_hat": stats.rhat(values),
            "ess_bulk": stats.ess(values),
            "ess_tail": stats.ess(values, method="tail", prob=(0.05, 0.95)),
        }
    return pd.DataFrame(columns, draws.columns)


class Unmixed(NamedTuple):
    """A quantity whose "r_hat" or "ess" is beyond its limit."""

    name: str
    measure: str
    value: float
    limit: float


def failure(diagnostics: pd.DataFrame) -> Unmixed | None:
    """Return the first reason not to trust the draws; the effect is the first row."""
    most, least = zip(EFFECT_LIMITS, *[OTHER_LIMITS] * (len(diagnostics) - 1), strict=True)
    for name, r_hat, limit in zip(diagnostics.index, diagnostics.r_hat, most, strict=True):
        if not r_hat <= limit:
            return Unmixed(name, "r_hat", r_hat, limit)
    sizes = diagnostics[["ess_bulk", "ess_tail"]].min(axis=1)
    for name, size, limit in zip(diagnostics.index, sizes, least, strict=True):
        if not size >= limit:
            return Unmixed(name, "ess", size, limit)
    return None
