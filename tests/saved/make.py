"""Write the current format's fixture from simulated data: python -m tests.saved.make."""

import pickle
from pathlib import Path

import numpy as np

import smcace
from smcace import datasets, storage

NEW_ROWS = {"x1": [0.0, 2.0], "x2": [0.5, -1.0], "g": ["b", "a"], "u": [0.0, 1.0], "s": [1, 0]}


def objects():
    trial = datasets.simulate_attrition(600, rng=0)
    trial = trial.assign(g=np.array(["a", "b"])[trial.index % 2], unit=trial.index // 5)
    roles = {"assignment": "z", "treatment": "d"}
    formula, options = "y ~ center(x1) + x2 + g", roles | {"shadow": "x2", "cluster": "unit"}
    survey, deaths = (
        datasets.simulate_shadow(300, rng=0),
        datasets.simulate_truncation(300, monotone=True, rng=0),
    )
    survival = {"treatment": "d", "survived": "survived", "monotone": True}
    counts = smcace.BayesianLATE.from_counts(
        datasets.load_vitamin_a(), outcome="survived", model="wald"
    )
    without_data = smcace.nonignorable_cace(formula, trial, engine="formulaic", **options).fit()
    without_data.remove_data()
    return {
        "cace": smcace.nonignorable_cace(formula, trial, **options).fit(
            cov_type="bootstrap", n_boot=20, rng=0
        ),
        "cace without data": without_data,
        "not identified": smcace.nonignorable_cace("y ~ x1", trial, shadow="z", **roles).fit(),
        "effect": without_data.cace,
        "regression": smcace.NonignorableRegression.from_formula(
            "y ~ x1", trial, fixed_alpha=0.5
        ).fit(),
        "shadow mean": smcace.ShadowMean.from_formula("y ~ u", survey, shadow="s").fit(),
        "shadow regression": smcace.ShadowRegression.from_formula(
            "y ~ u + s", survey, shadow="s"
        ).fit(),
        "bounds": smcace.TrimmingBounds.from_formula("y ~ 1", deaths, **survival).fit(),
        "late": counts.fit(chains=2, draws=500, rng=0),
        "sace": smcace.BayesianSACE.from_formula("y ~ x1", deaths, **survival).fit(
            chains=2, draws=400, rng=0
        ),
    }


def table(estimates):
    """Return the columns that every release has given."""
    return estimates.summary_frame().drop(columns="sampling_se", errors="ignore")


def readings(name, stored):
    """Return what a user can get from an object, including what needs its rows or formulas."""
    if name in ("late", "sace"):
        values = [stored.draws] + ([stored.bounds] if name == "sace" else [])
    elif name == "not identified":
        values = [table(stored.first_stage), stored.sensitivity(0, 0).frame.cace]
    else:
        values = [table(stored)]
    if name.startswith("cace") or name.endswith("regression"):
        values.append(stored.predict(NEW_ROWS))
    if name == "cace":
        values += [
            stored.cace.draws,
            stored.cace_by("g").params,
            stored.model.loglike(stored.params),
        ]
    return [np.nan_to_num(np.asarray(value, float)) for value in values]


if __name__ == "__main__":
    pairs = {name: (saved, readings(name, saved)) for name, saved in objects().items()}
    with Path(__file__).with_name(f"version{storage.FORMAT_VERSION}.pickle").open("xb") as file:
        pickle.dump(pairs, file, protocol=5)
