"""A simulated look-alike of the survey of Chinese men that the paper studies (CHIP 2013)."""

from importlib.resources import files

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from smcace.core.linalg import Array
from smcace.datasets.trials import Truth
from smcace.inference.bootstrap import Seed

# The paper's estimates serve as the truth.
CHIP = Truth(
    ("Intercept", "S", "Exper", "I(Exper ** 2)"),
    [
        [9.1899, 0.0356, 0.0894, -0.0020],
        [9.3902, 0.0498, 0.0393, -0.0009],
        [9.0075, -0.0085, 0.0310, -0.0012],
        [10.2684, 0.0281, 0.0149, -0.0005],
    ],
    [0.5331, 0.5513, 2.2993, 0.5972],
    [[0.5284, -5.2175, 0.2046, 0.0624, -0.0018], [0.4130, -7.0218, 0.3597, 0.3003, -0.0060]],
    assigned=0.463,
    always=0.1169,
    never=0.7154,
)
MIGRANT_WEIGHT = 4
# The paper gives no covariates, so each is a normal, cut to its range and rounded to years.
_SCHOOLING, _AGE = (8.6, 2.6, 0, 19), (39.0, 11.5, 17, 60)


def _edges(mean: float, sd: float, low: int, high: int) -> Array:
    return ndtr((np.arange(low - 0.5, high + 1) - mean) / sd)


def _years(law: tuple[float, float, int, int], n: int, rng: np.random.Generator) -> Array:
    edges = _edges(*law)
    return np.rint(law[0] + law[1] * ndtri(rng.uniform(edges[0], edges[-1], n)))


def _terms(schooling: Array, age: Array) -> Array:
    experience = np.maximum(0, np.minimum(age - schooling - 6, age - 16))
    return np.stack([np.ones(age.shape), schooling, experience, experience**2], axis=-1)


def mean_terms() -> Array:
    """Return the population means of the terms, exactly."""
    years = np.meshgrid(
        *(np.arange(law[2], law[3] + 1.0) for law in (_SCHOOLING, _AGE)), indexing="ij"
    )
    chance = np.outer(np.diff(_edges(*_SCHOOLING)), np.diff(_edges(*_AGE)))
    return np.tensordot(chance, _terms(*years), 2) / chance.sum()


def simulate_chip(n: int = 13183, *, rng: Seed = None, latent: bool = False) -> pd.DataFrame:
    """
    Simulate a survey like the paper's, in which migrants are undersampled four to one.

    Parameters
    ----------
    n : int
    rng : int or Generator, optional
    latent : bool
        Add ``y_full``, everyone's log(1 + earnings), and the compliance class as ``type``.

    Returns
    -------
    DataFrame
        The columns of `load_chip`.

    Examples
    --------
    >>> sorted(smcace.datasets.simulate_chip(500, rng=0)["weight"].unique().tolist())
    [1, 4]
    """
    generator = np.random.default_rng(rng)
    # About 85% of the population is sampled, so this many always suffice.
    size = 2 * n + 100
    age = _years(_AGE, size, generator)
    x = _terms(_years(_SCHOOLING, size, generator), age)
    people = CHIP.draw(x, generator)
    weight = np.where(people["d"] == 1, MIGRANT_WEIGHT, 1)
    years = {"S": x[:, 1], "Exper": x[:, 2], "age": age}
    frame = pd.DataFrame(
        {"earnings": np.expm1(people["y"]).round().clip(lower=0)}
        | {name: values.astype(int) for name, values in years.items()}
        | {"Z": people["z"], "D": people["d"], "weight": weight}
        | {name: people[name] for name in ("y_full", "type") if latent}
    )
    return frame[generator.random(size) < 1 / weight].head(n).reset_index(drop=True)


def load_chip() -> pd.DataFrame:
    """
    Load 13,183 simulated men, made to resemble the paper's survey. None is a real person.

    Returns
    -------
    DataFrame
        ``earnings`` (yuan a year, NaN if not reported), ``S`` (years of schooling), ``Exper``
        (years of work), ``age``, ``Z`` (province group), ``D`` (migrant work) and the sampling
        ``weight``. ``truth("chip")`` gives the parameters behind them.

    Examples
    --------
    >>> smcace.datasets.load_chip().shape
    (13183, 7)
    """
    with files("smcace.datasets").joinpath("chip.csv").open() as file:
        return pd.read_csv(file)
