"""Simulated trials that vary the attrition design, for the validation study and the tests."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from smcace.core.linalg import Array
from smcace.datasets.trials import ATTRITION


@dataclass(frozen=True)
class Design:
    """
    The attrition design, with departures from it.

    Attributes
    ----------
    errors
        "normal", "skewed" (exponential), "mildly skewed" (gamma with skewness 0.5) or "heavy"
        (t with 4 df), each with variance 1.
    shares
        Of always-takers and never-takers; ``shares_vary`` makes them depend on x1.
    shadow
        The outcome's coefficient on x2.
    response_shift
        Added to the log odds of response.
    cluster_size
        Clusters are assigned together, and share a quarter of the error's variance.
    weighted
        Rows with high x1 or high outcomes are sampled less often.
    stratified
        The chance of assignment is 0.25, 0.5 or 0.75 by ``site``, which also moves y and response.
    options
        What the model must be told, besides the formula and the columns z and d.
    """

    n: int = 3000
    errors: str = "normal"
    binary: bool = False
    shares: tuple[float, float] = (0.3, 0.3)
    shares_vary: bool = False
    shadow: float = 0.6
    alpha: tuple[float, float] = (-0.3, 1.0)
    response_shift: float = 0.0
    cluster_size: int = 1
    weighted: bool = False
    stratified: bool = False
    options: dict[str, Any] = field(default_factory=lambda: {"shadow": "x2"})

    def population(self, n: int, rng: np.random.Generator) -> pd.DataFrame:
        """Return n rows with what no study sees: ``y_full``, ``type`` and the mean ``effect``."""
        x1 = rng.normal(1, 1, n)
        x2 = x1 - 1 + rng.standard_normal(n)
        cluster = np.arange(n) // self.cluster_size
        site = rng.integers(-1, 2, n) * self.stratified
        z = (rng.random(n)[cluster] < 0.5 + 0.25 * site).astype(int)
        tilt = np.exp(0.6 * (x1 - 1) * self.shares_vary)
        odds = np.array(
            [self.shares[0] * tilt, self.shares[1] / tilt, 1 - sum(self.shares) + 0 * tilt]
        )
        kind = (odds.cumsum(axis=0) < rng.random(n) * odds.sum(axis=0)).sum(axis=0)
        d = np.choose(kind, [1, 0, z])
        beta = np.array(ATTRITION.outcome)
        index = beta[:, :1] + beta[:, 1:2] * x1 + self.shadow * x2 + 0.5 * site
        means = expit(index - 0.5) if self.binary else index
        mean = np.choose(np.where(kind == 2, 2 + d, kind), means)
        y = (rng.random(n) < mean) * 1.0 if self.binary else mean + self._errors(cluster, rng)
        _, intercept, slope = np.array(ATTRITION.selection)[d].T
        log_odds = np.array(self.alpha)[d] * y + intercept + slope * x1 + 0.4 * site
        seen = rng.random(n) < expit(log_odds + self.response_shift)
        weight = 1.0 + self.weighted * (2 * (x1 > 1.5) + (y > 1))
        columns = {"y": np.where(seen, y, np.nan), "z": z, "d": d, "x1": x1, "x2": x2}
        hidden = {"y_full": y, "type": kind, "effect": means[3] - means[2]}
        return pd.DataFrame(columns | {"w": weight, "cluster": cluster, "site": site} | hidden)

    def _errors(self, cluster: Array, rng: np.random.Generator) -> Array:
        n = len(cluster)
        noise = {
            "normal": lambda: rng.standard_normal(n),
            "skewed": lambda: rng.exponential(1, n) - 1,
            "mildly skewed": lambda: (rng.gamma(16, 1, n) - 16) / 4,
            "heavy": lambda: rng.standard_t(4, n) / np.sqrt(2),
        }[self.errors]()
        shared = 0.25 * (self.cluster_size > 1)
        return np.sqrt(1 - shared) * noise + np.sqrt(shared) * rng.standard_normal(n)[cluster]

    def sample(self, seed: Any) -> pd.DataFrame:
        rng = np.random.default_rng(seed)
        people = self.population(self.n * (4 if self.weighted else 1), rng)
        return people[rng.random(len(people)) < 1 / people["w"]].head(self.n).reset_index(drop=True)

    def truth(self) -> float:
        """Return the CACE, to about three decimals."""
        people = self.population(1_000_000, np.random.default_rng(0))
        return float(people.loc[people["type"] == 2, "effect"].mean())
