"""
Write a fixture of what says whether dropout matters: python -m tests.saved.verdicts.

It holds fits without a source of alpha, robustness analyses and attrition reports.
"""

import lzma
import pickle
import warnings
from pathlib import Path

import smcace
from smcace import datasets, storage


def fixture(version):
    return Path(__file__).with_name(f"version{version}-verdicts.pickle.xz")


def objects():
    trial = datasets.simulate_attrition(500, rng=0).assign(high=lambda f: (f.y > 1) + 0 * f.y)
    study, long = datasets.simulate_field(15, rng=0), datasets.simulate_visits(200, rng=0)
    visits = long.pivot(index="patient", columns="week", values="score").add_prefix("week")
    visits = visits.join(long.groupby("patient")[["arm", "took"]].first())
    roles = {"assignment": "z", "treatment": "d"}
    cace = smcace.nonignorable_cace("y ~ x1", trial, controls="x2", **roles)
    iv = smcace.nonignorable_iv("score ~ baseline + [sessions ~ C(arm)] | school", study).fit()
    without_data = cace.fit(cov_type="bootstrap", n_boot=20, rng=0)
    without_data.remove_data()
    return {
        "fit": cace.fit(),
        "fit without data": without_data,
        "IV fit": iv,
        "regression": smcace.NonignorableRegression.from_formula("y ~ x1", trial).fit(),
        "robustness": cace.robustness(0.2, benchmark="x2"),
        "binary robustness": smcace.nonignorable_cace("high ~ x2", trial, **roles).robustness(),
        "IV robustness": iv.robustness(),
        "report": smcace.attrition_report(
            ["y", "high"], trial, baseline="x2", fixed_alpha={"y": 0.3}, **roles
        ),
        "report with visits": smcace.attrition_report(
            "week8", visits, assignment="arm", baseline="week0", history=["week2", "week4"]
        ),
    }


def frames(stored):
    """Return the figures in an object's tables."""
    tables = {name: getattr(stored, name, None) for name in ("frame", "breakdown", "benchmarks")}
    return {
        name: table.select_dtypes("number").astype(float).to_dict("split")
        for name, table in tables.items()
        if table is not None
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    entries = {
        name: (pickle.dumps(stored), str(stored.summary()), frames(stored))
        for name, stored in objects().items()
    }
    with lzma.open(fixture(storage.FORMAT_VERSION), "xb") as file:
        pickle.dump(entries, file, protocol=5)
