"""The defaults in awkward simulated trials: python -m benchmarks.defaults [parts] [--jobs N]."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import smcace
from benchmarks import trials
from benchmarks.designs import Design
from benchmarks.validate import biased, covered, run_parts, simulate, write

SAMPLES = 1000
MECHANISMS = "y, by treatment", "assignment", "class", "y among controls"
SHADOW = {"formula": "y ~ 1", "controls": "x", "shadow": "x"}
UNEQUAL = np.array([200, 150, 20, 10, 40, 15, 10, 60, 25, 10, 30, 20])

Draw = Callable[[int], pd.DataFrame]
Fit = Callable[[pd.DataFrame], pd.Series]


def cace(frame: pd.DataFrame, fit: dict[str, Any] | None = None, **options: Any) -> pd.Series:
    options = {"formula": "y ~ 1", "assignment": "z", "treatment": "d"} | options
    res = smcace.nonignorable_cace(data=frame, **options).fit(**(fit or {}))
    return res.cace.summary_frame().iloc[0]


def mean(frame: pd.DataFrame, **fit: Any) -> pd.Series:
    model = smcace.NonignorableRegression.from_formula("y ~ u + s", frame, shadow="s")
    return model.fit(**fit).mean.summary_frame().iloc[0]


def replicate(draw: Draw, fits: list[Fit], seed: int) -> list[pd.Series]:
    """Return each fit's headline row in one sample; it is empty where there is no estimate."""
    frame, rows = draw(seed), []
    for fit in fits:
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                rows.append(fit(frame))
        except smcace.IdentificationError:
            rows.append(pd.Series(dtype=float))
    return rows


def study(name: str, draw: Draw, fits: list[Fit], jobs: int) -> list[pd.DataFrame]:
    """Return, for each fit, its rows in the samples in which it gave an interval."""
    found = simulate(name, partial(replicate, draw, fits), SAMPLES, jobs)
    return [pd.DataFrame(list(rows)).dropna(subset="lower") for rows in zip(*found, strict=True)]


def cells(replicates: pd.DataFrame, truth: float) -> dict[str, str]:
    return {
        "Estimates": str(len(replicates)),
        "Bias": biased(replicates["estimate"], truth),
        "SD": f"{replicates['estimate'].std():.3f}",
        "Coverage": coverage(replicates, truth),
    }


def coverage(replicates: pd.DataFrame, truth: float) -> str:
    return covered(replicates["lower"], replicates["upper"], truth)


def response(jobs: int) -> None:
    designs: dict[str, tuple[Draw, dict[str, str], float]] = {
        f"{name}{', one-sided' if one_sided else ''}": (
            partial(trials.response, mechanism=name, one_sided=one_sided),
            SHADOW,
            trials.EFFECT,
        )
        for one_sided in (False, True)
        for name in MECHANISMS
    }
    for n in (3000, 1000, 300):
        options = {"formula": "y ~ x1 + x2", "shadow": "x2"}
        designs[f"attrition design, n = {n:,}"] = Design(n).sample, options, 0.6
    rows = {}
    for name, (draw, options, truth) in designs.items():
        fits: list[Fit] = [partial(cace, response_by=by, **options) for by in (None, "treatment")]
        default, by_treatment = study(name, draw, fits, jobs)
        widths = [(table["upper"] - table["lower"]).mean() for table in (default, by_treatment)]
        rows[name] = cells(default, truth) | {
            "Width": f"{widths[0] / widths[1]:.2f}",
            "By treatment: estimates": str(len(by_treatment)),
            "By treatment: coverage": coverage(by_treatment, truth),
        }
    write("response", rows, "Response depends on")


def units(jobs: int) -> None:
    unequal = partial(trials.clusters, sizes=UNEQUAL, assigned=np.arange(12) % 2)
    two = partial(trials.clusters, sizes=np.full(40, 20), assigned=(np.arange(40) < 2) * 1)
    clustered, paired = {"cluster": "cluster"}, {"controls": "C(pair)"}
    known = clustered | {"controls": "x", "fixed_alpha": 0.5}
    designs: dict[str, tuple[Draw, dict[str, Any]]] = {
        "12 unequal clusters": (unequal, clustered),
        "the same, 30% missing, alpha known": (partial(unequal, alpha=0.5), known),
        "the same, alpha estimated": (partial(unequal, alpha=0.5), clustered | SHADOW),
        'the same, alpha known, "ml"': (partial(unequal, alpha=0.5), known | {"estimator": "ml"}),
        "2 of 40 clusters assigned": (two, clustered),
        "the same, 30% missing": (partial(two, alpha=0.5), known),
        "30 pairs of clusters, a dummy each": (partial(trials.pairs, size=10), clustered | paired),
        "30 pairs of people, a dummy each": (partial(trials.pairs, size=1), paired),
    }
    rows = {}
    for name, (draw, options) in designs.items():
        fit = {"estimator": options.pop("estimator", "robust")}
        fits: list[Fit] = [
            partial(cace, fit=fit | {"cov_type": c}, **options) for c in (None, "HC0")
        ]
        default, hc0 = study(name, draw, fits, jobs)
        rows[name] = {
            "Estimates": str(len(default)),
            "Coverage": coverage(default, trials.EFFECT),
            "HC0 coverage": coverage(hc0, trials.EFFECT),
        }
    write("units", rows)


def balance(jobs: int) -> None:
    sites = {"controls": "x + C(site)", "shadow": "x"}
    designs: dict[str, tuple[Draw, dict[str, Any]]] = {
        "one rare level": (trials.rare_level, {"selection": "x + language", "fixed_alpha": 0}),
        "20 sites, one without respondents": (partial(trials.sites, count=20, silent=1), sites),
        "100 sites on 2,000 rows": (partial(trials.sites, count=100), sites),
        "100 people, five covariates": (
            trials.small,
            {"controls": "x + a + b + c + e", "fixed_alpha": 0},
        ),
    }
    rows = {
        name: cells(*study(name, draw, [partial(cace, **options)], jobs), trials.EFFECT)
        for name, (draw, options) in designs.items()
    }
    write("balance", rows)


def skew(jobs: int) -> None:
    fits: dict[str, Fit] = {
        "default": mean,
        '"ml"': partial(mean, estimator="ml", cov_type="sandwich"),
    }
    tables = study("lognormal", trials.lognormal, list(fits.values()), jobs)
    rows = {
        name: cells(table, trials.LOGNORMAL_MEAN) for name, table in zip(fits, tables, strict=True)
    }
    write("skew", rows, "Estimator")


def lee_replicate(draw: Draw, options: dict[str, str], seed: int) -> pd.Series:
    model = smcace.nonignorable_cace("y ~ 1", draw(seed), assignment="z", treatment="d", **options)
    return model.compare().frame.loc["Lee bounds", ["low", "lower", "upper"]].astype(float)


def lee(jobs: int) -> None:
    designs: dict[str, tuple[Draw, dict[str, str]]] = {
        "response 60% and 80%": (partial(trials.on_a_bound, gain=0.2), {}),
        "one-sided, 500 people": (partial(trials.on_a_bound, gain=0.2, one_sided=True, n=500), {}),
        "60 clusters": (partial(trials.on_a_bound, gain=0.2, size=50), {"cluster": "cluster"}),
        "response 60% in both": (partial(trials.on_a_bound, gain=0), {}),
    }
    rows = {}
    for name, (draw, options) in designs.items():
        task = partial(lee_replicate, draw, options)
        replicates = pd.DataFrame(simulate(name, task, SAMPLES, jobs))
        rows[name] = {
            "Lower bound less the truth": biased(replicates["low"], trials.EFFECT),
            "Coverage": coverage(replicates, trials.EFFECT),
        }
    write("lee", rows)


if __name__ == "__main__":
    parts = {"response": response, "units": units, "balance": balance, "skew": skew, "lee": lee}
    run_parts(parts, __doc__)
