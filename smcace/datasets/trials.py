"""Simulated trials with known answers."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from smcace.core.linalg import Array
from smcace.inference.bootstrap import Seed

STRATA = ("always", "never", "complier0", "complier1")


class Truth(NamedTuple):
    """A design's parameters: a row for each of `STRATA`, and one (alpha first) for D=0 and D=1."""

    terms: tuple[str, ...]
    outcome: list[list[float]]
    sigma2: list[float]
    selection: list[list[float]]
    assigned: float = 0.5
    always: float = 0.3
    never: float = 0.3

    def series(self, mean_x: Array) -> pd.Series:
        """Return the parameters and effects under the results' names."""
        complier = 1 - self.always - self.never
        values = {
            f"compliance_{name}.Intercept": np.log(share / complier)
            for name, share in (("always", self.always), ("never", self.never))
        }
        for d, row in enumerate(self.selection):
            values |= {
                f"selection{d}.{t}": b for t, b in zip(("alpha", *self.terms), row, strict=False)
            }
        for stratum, row, sigma2 in zip(STRATA, self.outcome, self.sigma2, strict=True):
            named = zip((*self.terms, "sigma2"), (*row, sigma2), strict=True)
            values |= {f"{stratum}.{term}": value for term, value in named}
        slopes = np.subtract(self.outcome[3], self.outcome[2])
        values |= {f"CACE.{term}": slope for term, slope in zip(self.terms, slopes, strict=True)}
        return pd.Series({"CACE": mean_x @ slopes} | values, name="truth").round(10)

    def draw(self, x: Array, rng: np.random.Generator) -> pd.DataFrame:
        """Return assignment, treatment and the outcome, seen and in full, for rows with terms x."""
        n = len(x)
        z = (rng.random(n) < self.assigned).astype(int)
        kind = np.searchsorted(np.cumsum([self.always, self.never]), rng.random(n))
        d = np.choose(kind, [1, 0, z])
        stratum = np.where(kind == 2, 2 + d, kind)
        y = np.einsum("ij,ij->i", x, np.array(self.outcome)[stratum])
        y += np.sqrt(self.sigma2)[stratum] * rng.standard_normal(n)
        selection = np.array(self.selection)[d]
        terms = np.column_stack([y, x])[:, : selection.shape[1]]
        seen = rng.random(n) < expit(np.einsum("ij,ij->i", terms, selection))
        classes = pd.Categorical.from_codes(kind, ["always", "never", "complier"])
        return pd.DataFrame(
            {"y": np.where(seen, y, np.nan), "z": z, "d": d, "y_full": y, "type": classes}
        )


_TERMS = ("Intercept", "x1", "x2")
PAPER = Truth(
    _TERMS,
    [[1, 1, 2], [-1, -1, 2], [-0.5, -1.5, 2], [0.5, 1.5, 2]],
    [1.0] * 4,
    [[0.2, 2, 0.2], [0.2, 1.5, 0.3]],
)
ATTRITION = Truth(
    _TERMS,
    [[0.5, 0.3, 0.6], [-0.3, 0.3, 0.6], [0.1, 0.3, 0.6], [0.6, 0.4, 0.6]],
    [1.0] * 4,
    [[-0.3, 1, 0.2], [1, 0.2, 0.2]],
)
MEAN_X = np.array([1.0, 1.0, 0.0])


def _simulate(truth: Truth, n: int, seed: Seed, latent: bool) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    x1 = rng.normal(1, 1, n)
    x2 = x1 - 1 + rng.standard_normal(n)
    frame = truth.draw(np.column_stack([np.ones(n), x1, x2]), rng).assign(x1=x1, x2=x2)
    return frame[["y", "z", "d", "x1", "x2", *(["y_full", "type"] if latent else [])]]


def simulate_paper(n: int = 3000, *, rng: Seed = None, latent: bool = False) -> pd.DataFrame:
    """
    Simulate the paper's design, in which the CACE is 4 and missing at random is nearly right.

    Parameters
    ----------
    n : int
    rng : int or Generator, optional
    latent : bool
        Add what no study sees: ``y_full``, and the compliance class as ``type``.

    Returns
    -------
    DataFrame
        Columns y, z, d, x1 and x2. Response depends on y and x1, so x2 is a shadow variable.

    Examples
    --------
    >>> smcace.datasets.simulate_paper(100, rng=0).shape
    (100, 5)
    """
    return _simulate(PAPER, n, rng, latent)


def simulate_attrition(n: int = 3000, *, rng: Seed = None, latent: bool = False) -> pd.DataFrame:
    """
    Simulate a trial with a CACE of 0.6, where complete cases overstate it by about 0.3.

    Among the treated, high outcomes are reported more often; among the untreated, low ones.

    Parameters
    ----------
    n, rng, latent
        As in `simulate_paper`.

    Returns
    -------
    DataFrame
        Columns y, z, d, x1 and x2. Response depends on y and x1, so x2 is a shadow variable.

    Examples
    --------
    >>> list(smcace.datasets.simulate_attrition(100, rng=0, latent=True))
    ['y', 'z', 'd', 'x1', 'x2', 'y_full', 'type']
    """
    return _simulate(ATTRITION, n, rng, latent)
