"""A save either succeeds or changes nothing; reports pickle; absurd amounts of work are refused."""

import errno
import os
import pickle
import stat
import sys

import numpy as np
import pandas as pd
import pytest

import smcace
from tests.helpers import cace, close

TRIAL = smcace.datasets.simulate_attrition(800, rng=0)
SURVEY = smcace.datasets.simulate_shadow(400, rng=0)
MODEL = cace(TRIAL, shadow="x2")
REGRESSION = smcace.NonignorableRegression.from_formula("y ~ x1 + x2", TRIAL, shadow="x2")
MEAN = smcace.ShadowMean.from_formula("y ~ u", SURVEY, shadow="s")


def no_space(_):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("remove_data", [False, True])
@pytest.mark.parametrize("cause", ["full disk", "local function"])
def test_a_failed_save_changes_nothing(cause, remove_data, tmp_path, monkeypatch):
    stream = (i for i in ())

    def same(values):
        return values if stream else None

    path = tmp_path / "fit.pickle"
    path.write_bytes(b"the old file")
    res = cace(TRIAL, "y ~ x1" if cause == "full disk" else "y ~ same(x1)", fixed_alpha=0).fit()
    before = res.predict()
    if cause == "full disk":
        monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises((OSError, TypeError, ValueError, pickle.PicklingError)):
        res.save(path, remove_data=remove_data)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"the old file"
    close(res.predict(), before, 0)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such permissions")
@pytest.mark.parametrize(
    "model",
    [
        cace(TRIAL),
        cace(TRIAL, treatment=None),
        smcace.NonignorableRegression.from_formula("y ~ x1", TRIAL),
        smcace.ShadowMean.from_formula("y ~ x1", TRIAL),
    ],
)
def test_an_unidentified_fit_keeps_its_answer_or_its_advice_without_the_data(model, tmp_path):
    res, path = model.fit(), tmp_path / "fit.pickle"
    summary = str(res.summary())
    res.save(path, remove_data=True)
    loaded = type(res).load(path)
    assert str(loaded.summary()) == summary
    if isinstance(model, smcace.ShadowMean):
        with pytest.raises(smcace.IdentificationError, match="The mean is not identified"):
            _ = loaded.mean
    else:
        assert loaded.summary_frame().equals(model.fit().summary_frame())


def test_a_save_keeps_the_link_and_the_permissions(tmp_path):
    path, link = tmp_path / "fit.pickle", tmp_path / "latest"
    path.touch(0o600)
    link.symlink_to(path)
    res = MODEL.fit()
    res.save(str(link))
    assert link.is_symlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    close(res.load(path).params, res.params, 0)
    with pytest.raises(FileNotFoundError, match=r"absent.fit\.pickle"):
        res.save(tmp_path / "absent" / "fit.pickle")


GRID = [-0.5, 0, 0.5]
SENSITIVITIES = {
    "model": lambda: MODEL.sensitivity(pd.Series(GRID), range(2), target="x1", level=0.9),
    "lambda": lambda: MODEL.fit().sensitivity(GRID, GRID, transform=lambda y: np.arcsinh(y)),
    "likelihood": lambda: MODEL.sensitivity(0, GRID, estimator="ml"),
    "regression": lambda: REGRESSION.fit(cov_type="sandwich").sensitivity(GRID),
    "mean": lambda: MEAN.sensitivity(np.array(GRID), scale="raw"),
    "kernel mean": lambda: MEAN.fit(odds="kernel").sensitivity(GRID),
}


@pytest.mark.parametrize("name", SENSITIVITIES)
def test_a_sensitivity_analysis_works_after_pickling(name):
    own = SENSITIVITIES[name]()
    saved = pickle.dumps(pickle.loads(pickle.dumps(own)))
    assert b"pandas" not in saved
    again, threshold = pickle.loads(saved), own.estimates.mean()
    pd.testing.assert_frame_equal(again.frame, own.frame)
    assert str(again) == str(own)
    close(again.tipping_point(threshold).alphas, own.tipping_point(threshold).alphas, 1e-6)
    assert len(again.plot().lines) == len(own.plot().lines)


def test_a_pickle_is_of_the_report_as_it_was_made():
    res, grid, power = MODEL.fit(), np.array(GRID), 1
    reports = [res.sensitivity(0, grid, transform=lambda y: y**power), res.diagnostics()]
    reports += [res.compare(), REGRESSION.profile_likelihood(), MODEL.diagnostics()]
    res.remove_data()
    grid[0], power = -2, 3
    for own in reports:
        again = pickle.loads(pickle.dumps(own))
        pd.testing.assert_frame_equal(again.frame, own.frame)
        assert str(again) == str(own)
        assert again.plot().get_xlabel() == own.plot().get_xlabel()


def test_too_much_work_is_refused_before_it_starts(monkeypatch):
    res, one = MODEL.fit(), REGRESSION.fit(cov_type="sandwich")
    late = smcace.BayesianLATE.from_counts(smcace.datasets.load_vitamin_a(), outcome="survived")
    wide = np.linspace(-1, 1, 400)
    monkeypatch.setattr("smcace.likelihood.maximum.Maximum.search", None)
    for call, limit in [
        (lambda: MODEL.sensitivity(wide, wide), "100,000"),
        (lambda: res.sensitivity(wide, wide, estimator="ml"), "100,000"),
        (lambda: MODEL.sensitivity(np.zeros(5000)), "100,000"),
        (lambda: REGRESSION.sensitivity(range(10**12)), "100,000"),
        (lambda: MEAN.sensitivity(np.zeros(100_001)), "100,000"),
        (lambda: res.impute(10_001), "10,000"),
        (lambda: one.impute(10**12), "10,000"),
        (lambda: MODEL.fit(n_boot=10**6 + 1), "1,000,000"),
        (lambda: late.fit(chains=1001), "1,000"),
        (lambda: late.fit(draws=10**7), "10,000,000"),
        (lambda: late.fit(warmup=10**7), "10,000,000"),
    ]:
        with pytest.raises(ValueError, match=rf"the limit is {limit}\."):
            call()
