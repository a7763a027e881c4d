"""Completed frames, against the outcomes that the simulation hid."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import smcace
from benchmarks.designs import Design
from tests.helpers import cace, close


@pytest.mark.parametrize("binary", [False, True])
def test_draws_follow_the_nonrespondents_true_law(binary):
    frame = Design(30000, binary=binary).sample(0)
    completed = cace(frame, shadow="x2", fixed_alpha=(-0.3, 1)).fit().impute(1, rng=0)[0]
    missing = frame.y.isna()
    pd.testing.assert_frame_equal(completed[~missing], frame[~missing])
    for _, rows in completed[missing].groupby(["z", "d"]):
        assert stats.ks_2samp(rows.y, rows.y_full, method="asymp").pvalue > 0.001


def test_rubins_rules_carry_the_uncertainty_of_alpha():
    res = cace(Design().sample(1), shadow="x2").fit(estimator="ml", cov_type="sandwich")
    fits = [cace(frame).fit().cace.summary_frame().loc["CACE"] for frame in res.impute(40, rng=0)]
    estimates, variances = np.array([[fit.estimate, fit.se**2] for fit in fits]).T
    close(estimates.mean(), res.cace.params["CACE"], 0.06)
    close(np.sqrt(variances.mean() + estimates.var()), res.cace.bse["CACE"], 0, 0.2)


def test_a_transformed_outcome_gets_its_own_column_and_unused_rows_stay():
    chip = smcace.datasets.load_chip().head(3000)
    model = cace(
        chip,
        "np.log1p(earnings) ~ S",
        assignment="Z",
        treatment="D",
        fixed_alpha=0.5,
        subset=chip.age < 55,
    )
    completed = model.fit(cov_type="bootstrap", n_boot=4, rng=0).impute(6, rng=0)[-1]
    pd.testing.assert_frame_equal(completed[chip.columns], chip)
    assert completed["np.log1p(earnings)"].notna().equals(chip.age < 55)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_one_population(link):
    frame = Design(30000, shares=(0, 0)).sample(2).query("d == 1")
    model = smcace.NonignorableRegression.from_formula("y ~ x1 + x2", frame, shadow="x2", link=link)
    res = model.fit(estimator="ml", cov_type="nonrobust")
    means = [completed.y.mean() for completed in res.impute(10, rng=0)]
    close(np.mean(means), res.mean.params, 0.02)
    close(np.mean(means), frame.y_full.mean(), 0.05)
