"""Further simulated trials for `benchmarks.ordinary`, whose outcomes are missing at random."""

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

from benchmarks.studies import EFFECT, alternating, assigned, measured


def paired_villages(rng: Generator) -> pd.DataFrame:
    """Fifteen pairs of villages of 10 to 60 people."""
    village = np.repeat(np.arange(30), rng.integers(10, 61, 30))
    frame, n = assigned(rng, village % 2, village=village, pair=village // 2), len(village)
    shared = rng.normal(size=15)[village // 2] + 0.3 * rng.normal(size=30)[village]
    x = rng.normal(size=n)
    y = frame["y"] + shared + x + rng.normal(size=n)
    return measured(rng, frame.assign(x=x), y, 1 + 0.5 * x + 0.5 * frame["z"])


def costs(rng: Generator) -> pd.DataFrame:
    """Costs are often 0, and have a long tail. Those who cost most before leave the controls."""
    before = rng.lognormal(size=1500) * (rng.random(1500) < 0.7)
    frame = assigned(rng, z := alternating(1500), x=before)
    y = frame["y"] + np.sqrt(0.2 + before) * rng.lognormal(0, 0.8, 1500) * (rng.random(1500) < 0.7)
    return measured(rng, frame, y, 1.8 - (1 - z) * np.log1p(before))


def ceiling(rng: Generator) -> pd.DataFrame:
    """A test that a quarter of the pupils top. There is no effect, and the weak controls leave."""
    ability = rng.normal(size=1000)
    x, y = ((ability + 0.5 * rng.normal(size=1000)).clip(-2, top) for top in (1.5, 0.7))
    frame = assigned(rng, z := alternating(1000), x=x)
    return measured(rng, frame, y, 1.5 + (1 - z) * x)


def small_control_arm(rng: Generator) -> pd.DataFrame:
    """Of 400 people a tenth are controls, and the treated vary more."""
    x = rng.normal(size=(3, 400))
    frame = assigned(rng, np.arange(400) % 10 > 0, x1=x[0], x2=x[1], x3=x[2])
    y = frame["y"] + x.sum(axis=0) / 2 + (0.7 + frame["d"]) * rng.normal(size=400)
    return measured(rng, frame, y, 1 + 0.7 * x[0])


def many_centres(rng: Generator) -> pd.DataFrame:
    """Three hundred patients in 45 centres of very uneven size."""
    centre = rng.choice(45, 300, p=(sizes := 1 / np.arange(1, 46)) / sizes.sum())
    frame = assigned(rng, z := rng.integers(2, size=300), centre=centre, x=rng.normal(size=300))
    level = rng.normal(size=45)[centre]
    y = frame["y"] + level + frame["x"] + rng.normal(size=300)
    return measured(rng, frame, y, 1.3 + 0.5 * level + 0.5 * z * frame["x"])


def lotteries(rng: Generator) -> pd.DataFrame:
    """Sixty school lotteries of 30, with chances from 10% to 90%. Popular schools do more good."""
    lottery = np.arange(1800) // 30
    chance = np.linspace(0.1, 0.9, 60)[lottery]
    z = rng.permuted(np.tile(np.arange(30), (60, 1)), axis=1).ravel() < 30 * chance
    frame = assigned(rng, z, lottery=lottery)
    gain = np.abs(chance - 0.5) - np.abs(chance - 0.5).mean()
    y = frame["y"] + 2 * gain * frame["d"] - chance + rng.normal(size=1800)
    return measured(rng, frame, y, 0.5 + chance + 0.8 * z)


def households(rng: Generator) -> pd.DataFrame:
    """Whole households are assigned, and leave together. Sampling weights vary tenfold."""
    home = np.repeat(np.arange(400), rng.integers(1, 7, 400))
    wealth, n = rng.normal(size=400), len(home)
    frame = assigned(rng, home % 2, home=home, x=wealth[home], w=np.exp(0.6 * wealth)[home])
    y = frame["y"] + (wealth + 0.7 * rng.normal(size=400))[home] + rng.normal(size=n)
    stays = rng.random(400) < expit(1 + 0.6 * wealth * alternating(400))
    return frame.assign(y=y.where(stays[home]))


def relapse(rng: Generator) -> pd.DataFrame:
    """A binary state at three visits of 300 people, who leave after a relapse. No effect."""
    frame = assigned(rng, z := alternating(300))
    frailty, stays, state = rng.normal(size=300), np.ones(300, bool), np.zeros(300)
    for name in "v1", "v2", "y":
        stays &= rng.random(300) < expit(2.8 - (1 + z) * state)
        state = 1.0 * (rng.random(300) < expit(-1.5 + frailty + 1.5 * state))
        frame[name] = np.where(stays, state, np.nan)
    return frame


def interacting(rng: Generator) -> pd.DataFrame:
    """Young men do worse than age and sex suggest, and leave the control arm."""
    age, male = rng.normal(size=2000), rng.integers(2, size=2000)
    frame = assigned(rng, z := alternating(2000), age=age, male=male)
    y = frame["y"] + 0.2 * age + 0.5 * age * male + rng.normal(size=2000)
    return measured(rng, frame, y, 1.5 - 0.5 * male + (1 - z) * age * male)


def doses(rng: Generator) -> pd.DataFrame:
    """Eight arms of 25 patients, all of whom comply. More leave at a high dose, and if ill."""
    arm, x = np.arange(200) % 8, rng.normal(size=200)
    y = EFFECT * arm / 7 + x + rng.normal(size=200)
    return measured(rng, pd.DataFrame({"arm": arm, "x": x}), y, 2 - 0.2 * arm + 0.1 * arm * x)
