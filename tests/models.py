"""Every model on one frame, for tests of the rules by which they all read their input."""

import numpy as np
import pandas as pd

import smcace


def people(n=1200, seed=0):
    """A trial in which every model can be fitted: y, the rating and the event have gaps."""
    rng = np.random.default_rng(seed)
    z, (x, s, e) = rng.integers(2, size=n), rng.normal(size=(3, n))
    d, pre = z * (rng.random(n) < 0.7), 50 + 2 * z + rng.normal(size=n)
    seen = rng.random(n) < 0.8
    y = np.where(seen, d + 0.5 * x + s + e, np.nan)
    frame = pd.DataFrame({"y": y, "z": z, "d": d, "x": x, "s": s, "pre": pre, "post": pre + y})
    return frame.assign(alive=seen * 1, site=rng.integers(1, 5, n), age=rng.integers(18, 70, n))


def _cace(frame, left, right, **options):
    options = {"assignment": "z", "treatment": "d", "fixed_alpha": 0.2} | options
    res = smcace.nonignorable_cace(f"{left} ~ {right}", frame, **options).fit()
    return res.cace.summary_frame().iloc[0, :2]


def _one_population(model, **own):
    def numbers(frame, left, right, **options):
        res = model.from_formula(f"{left} ~ {right}", frame, **own, **options).fit()
        return np.sort(np.abs(np.r_[res.params, res.bse]))

    return numbers


def _iv(frame, left, right, **options):
    res = smcace.nonignorable_iv(
        f"{left} ~ [d ~ z] + {right}", frame, fixed_alpha=0.2, **options
    ).fit()
    return np.sort(np.abs(np.r_[res.params, res.bse]))


def _selection(frame, left, right, **options):
    chosen = smcace.select_shadow_model(f"{left} ~ {right} + s", frame, shadow="s", **options)
    return chosen.best["strength"]


def _late(frame, left, right, **options):
    roles = {"assignment": "z", "treatment": "d", "alpha": 0}
    model = smcace.BayesianLATE.from_formula(f"({left}) > 0.5 ~ 1", frame, **roles, **options)
    return model._study.spec.counts.ravel()


def _sace(frame, left, right, **options):
    roles = {"treatment": "z", "survived": "alive"}
    model = smcace.BayesianSACE.from_formula(f"{left} ~ {right}", frame, **roles, **options)
    study = model._study.sample
    return np.r_[np.nan_to_num(study.y), study.designs["formula"].values.sum(axis=1)]


def _bounds(frame, left, right, **options):
    roles = {"treatment": "z", "survived": "alive"}
    res = smcace.TrimmingBounds.from_formula(f"{left} ~ 1", frame, **roles, **options).fit()
    return [res.lower, res.upper]


# Each gives numbers that depend on all that the model read. The samplers stop at their data.
WITH_TERMS = {
    "CACE": _cace,
    "IV": _iv,
    "regression": _one_population(smcace.NonignorableRegression, fixed_alpha=0.2),
    "shadow mean": _one_population(smcace.ShadowMean, shadow="s"),
    "shadow regression": _one_population(smcace.ShadowRegression, shadow="s"),
    "selection": _selection,
    "SACE": _sace,
}
MODELS = WITH_TERMS | {"LATE": _late, "bounds": _bounds}
