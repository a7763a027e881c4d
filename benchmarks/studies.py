"""
Simulated trials with the features that real ones have, for `benchmarks.ordinary`.

In each, 70% comply, the others cannot be treated, and the compliers' average effect is 0.3.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit, ndtri

from smcace.core.linalg import Array

EFFECT = 0.3


def assigned(rng: Generator, z: Array, **columns: Any) -> pd.DataFrame:
    """Return people with their treatment, and in ``y`` what that and their class add."""
    complies = rng.random(len(z)) < 0.7
    d = z * complies
    return pd.DataFrame({"z": 1 * z, "d": 1 * d, "y": EFFECT * d + 0.3 * complies, **columns})


def measured(rng: Generator, frame: pd.DataFrame, y: Any, log_odds: Any) -> pd.DataFrame:
    return frame.assign(y=np.where(rng.random(len(frame)) < expit(log_odds), y, np.nan))


def alternating(n: int) -> Array:
    return np.arange(n) % 2


def _opposed(frame: pd.DataFrame, y: pd.Series) -> pd.Series:
    """Alpha is -0.8 in the control arm, and 0.8 in the other."""
    return 1 + 0.8 * (2 * frame["z"] - 1) * y


def sites(rng: Generator, count: int = 40, size: int = 10) -> pd.DataFrame:
    site = np.arange(count * size) // size
    frame = assigned(rng, alternating(len(site)), site=site)
    y = frame["y"] + rng.normal(size=count)[site] + rng.normal(size=len(site))
    return measured(rng, frame, y, _opposed(frame, y))


def sites_with_shadow(rng: Generator) -> pd.DataFrame:
    site = np.arange(1200) // 30
    frame = assigned(rng, alternating(1200), site=site, s=rng.normal(size=1200))
    y = frame["y"] + 0.5 * rng.normal(size=40)[site] + frame["s"] + 0.7 * rng.normal(size=1200)
    return measured(rng, frame, y, 0.8 + 0.6 * y)


def sites_with_visits(rng: Generator) -> pd.DataFrame:
    """People leave after a visit because of their final outcome."""
    site = np.arange(400) // 10
    frame = assigned(rng, alternating(400), site=site)
    early = rng.normal(size=40)[site] + rng.normal(size=400)
    y = frame["y"] + early + 0.8 * rng.normal(size=400)
    return measured(rng, frame.assign(early=early), y, _opposed(frame, y))


def covariates(rng: Generator) -> pd.DataFrame:
    x, errors = rng.normal(size=(400, 50)), rng.normal(size=400)
    frame = assigned(rng, alternating(400), **{f"x{j}": column for j, column in enumerate(x.T)})
    y = frame["y"] + 0.7 * x[:, 0] + errors
    return measured(rng, frame, y, _opposed(frame, y))


def skewed_pairs(rng: Generator) -> pd.DataFrame:
    """Alpha is 0 and 0.8, and the arms' response also goes opposite ways with the pair's level."""
    level, x = rng.uniform(-1.73, 1.73, 1000).repeat(2), rng.normal(size=2000)
    frame = assigned(rng, z := alternating(2000), x=x, pair=np.arange(2000) // 2)
    y = frame["y"] + level + 0.5 * x + rng.exponential(size=2000) - 1
    return measured(rng, frame, y, 1.2 + 0.5 * level * (2 * z - 1) + 0.8 * z * y)


def rare_event(rng: Generator) -> pd.DataFrame:
    """There is no effect. Alpha is -1 and 1, and more leave the sites where the risk is high."""
    site = np.arange(4000) // 40
    frame, risk = assigned(rng, z := alternating(4000), site=site), rng.normal(size=100)[site]
    y = 1.0 * (rng.random(4000) < expit(-2.5 + 1.2 * risk))
    return measured(rng, frame, y, 1 + (2 * z - 1) * y - 0.8 * risk)


def varying_blocks(rng: Generator) -> pd.DataFrame:
    block = np.arange(2000) // 4
    frame, level = assigned(rng, alternating(2000), block=block), ndtri((block + 0.5) / 500)
    y = frame["y"] + level + 0.5 * level * frame["d"] + rng.normal(size=2000)
    return measured(rng, frame, y, 1 + level)


def unequal_blocks(rng: Generator) -> pd.DataFrame:
    block = np.arange(3000) % 20
    frame = assigned(rng, rng.random(3000) < np.where(block % 2, 0.15, 0.5), block=block)
    y = frame["y"] + 0.6 * (block % 2 - 0.5) * frame["d"] + rng.normal(size=3000)
    return measured(rng, frame, y, 1.5)


def curved(rng: Generator) -> pd.DataFrame:
    frame = assigned(rng, z := alternating(2000), x=(x := rng.normal(size=2000)))
    y = frame["y"] + 0.5 * x + 0.4 * x**2 + rng.normal(size=2000)
    return measured(rng, frame, y, 1.8 - 0.5 * z * x**2)


def visits(rng: Generator, n: int, count: int, skipped: float, staying: float) -> pd.DataFrame:
    """People leave because of the last visit that they had, the opposite way in each arm."""
    frame = assigned(rng, z := alternating(n), v0=(error := rng.normal(size=n)))
    stays, last = np.ones(n, bool), error
    for k in range(1, count + 1):
        stays &= rng.random(n) < expit(staying - (2 * z - 1) * last)
        error = 0.7 * error + 0.714 * rng.normal(size=n)
        value, attends = error + frame["y"] * k / count, rng.random(n) >= skipped * (k < count)
        frame[f"v{k}"], last = value.where(stays & attends), value * attends
    return frame.assign(y=frame.pop(f"v{count}"))


def second_term(rng: Generator) -> pd.DataFrame:
    """Everyone complies. The effect and response vary with x among the assigned."""
    z, female, x = 1 * (np.arange(2000) % 4 == 0), rng.integers(2, size=2000), rng.normal(size=2000)
    y = z * (EFFECT + 0.5 * x) + 0.5 * x + 0.2 * female + rng.normal(size=2000)
    return measured(rng, pd.DataFrame({"z": z, "x": x, "female": female}), y, 1 + x * z)


def three_arms(rng: Generator) -> pd.DataFrame:
    """The arms' shares differ by block, and the second arm's effect does too."""
    block, draw = alternating(3000), rng.random(3000)
    arm = np.where(block, 1 * (draw > 0.2) + (draw > 0.8), 1 * (draw > 0.5) + (draw > 0.75))
    frame = assigned(rng, arm > 0, arm=arm, block=block)
    y = frame["y"] + block + (arm == 2) * block * frame["d"] + rng.normal(size=3000)
    return measured(rng, frame, y, 1.5)


def few_schools(rng: Generator) -> pd.DataFrame:
    school, examiner = np.arange(800) // 20, rng.integers(25, size=800)
    frame = assigned(rng, school < 3, school=school, examiner=examiner)
    shared = 0.7 * rng.normal(size=40)[school] + 0.3 * rng.normal(size=25)[examiner]
    return measured(rng, frame, frame["y"] + shared + rng.normal(size=800), 1.5)


def two_factors(rng: Generator) -> pd.DataFrame:
    a, b, w = rng.integers(200, size=600), rng.integers(100, size=600), rng.lognormal(size=600)
    frame = assigned(rng, rng.integers(2, size=600), a=a, b=b, w=w)
    return frame.assign(y=frame["y"] + rng.normal(size=600))


def uneven_clusters(rng: Generator) -> pd.DataFrame:
    """Each arm has one cluster of 200 people, and five of 20."""
    cluster = np.repeat(np.arange(12), [200, 200] + [20] * 10)
    frame = assigned(rng, cluster % 2, cluster=cluster)
    y = frame["y"] + 0.4 * rng.normal(size=12)[cluster] + rng.normal(size=600)
    return measured(rng, frame.assign(w=1 / np.bincount(cluster)[cluster]), y, 1.5)


def two_offers(rng: Generator) -> pd.DataFrame:
    """Each offer moves other people, whose effects are 2 and -1.4."""
    z, kind = rng.integers(3, size=1000), rng.choice(3, 1000, p=[0.15, 0.15, 0.7])
    d = 1 * ((z > 0) & (z == kind + 1))
    y = d * np.where(kind == 0, 2, -1.4) + rng.normal(size=1000)
    return measured(rng, pd.DataFrame({"z": z, "d": d}), y, 2)


def judges(rng: Generator) -> pd.DataFrame:
    judge, hidden = np.arange(3000) % 50, rng.normal(size=3000)
    d = 1 * (np.linspace(-1, 1, 50)[judge] + hidden > 0)
    y = EFFECT * d + 0.8 * hidden + 0.6 * rng.normal(size=3000)
    return measured(rng, pd.DataFrame({"judge": judge, "d": d}), y, 1.5)


COUNT_MEAN = np.exp(0.545) * (1 + np.exp(0.5)) / 2


def overdispersed(rng: Generator) -> pd.DataFrame:
    u, s = rng.normal(size=3000), rng.integers(2, size=3000)
    y = 1.0 * rng.poisson(np.exp(0.5 + 0.3 * u + 0.5 * s) * rng.gamma(3, 1 / 3, 3000))
    return measured(rng, pd.DataFrame({"u": u, "s": s}), y, 0.5 * u + 0.6 * y)


def unequal_strata(rng: Generator) -> pd.DataFrame:
    """Assignment does not move response, which follows the baseline in one stratum."""
    stratum, x = alternating(3000), rng.normal(size=3000)
    frame = assigned(rng, rng.random(3000) < np.where(stratum, 0.7, 0.3), stratum=stratum, x=x)
    return measured(rng, frame, frame["y"] + x + rng.normal(size=3000), 1 + (1 - stratum) * x)


def followed_up(rng: Generator) -> pd.DataFrame:
    """The arms answer alike, but half of the missing are pursued in one, a fifth in the other."""
    frame = assigned(rng, z := rng.integers(2, size=3000), x=(x := rng.normal(size=3000)))
    y = frame["y"] + x + rng.normal(size=3000)
    at_first = rng.random(3000) < expit(0.8 + 0.5 * x)
    pursued = ~at_first & (rng.random(3000) < np.where(z, 0.2, 0.5))
    return frame.assign(pursued=pursued, y=y.where(at_first | pursued & (rng.random(3000) < 0.7)))
