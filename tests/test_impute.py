"""Completed frames, against the outcomes that the simulation hid."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import smcace
from benchmarks import dropouts, gaps
from benchmarks.designs import Design
from smcace.errors import NotAvailableError
from tests import features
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


@pytest.mark.parametrize("kind", ["count", "zero-inflated", "binary"])
def test_draws_are_observed_values_that_average_to_the_fits_own_estimate(kind):
    frame = gaps.trial(kind, 0, n=4000)
    res = cace(frame, "y ~ 1", fixed_alpha=0.4).fit()
    copies = res.impute(20, rng=0)
    assert all(own.y.isin(frame.y.dropna()).all() for own in copies)
    ratios = pd.Series([gaps.wald(own, None, None)[0] for own in copies])
    close(ratios.mean(), res.cace.params["CACE"], 5 * ratios.sem())


def test_weighted_draws_follow_the_tilted_frequencies():
    # The odds of nonresponse halve with each unit of y, so 0, 1 and 2 are hidden as 4 to 2 to 1.
    full = np.tile(np.repeat([0, 1, 2, 0, 1, 2], [4, 4, 4, 4, 2, 1]), 1000)
    hidden = np.arange(len(full)) % 19 >= 12
    frame = pd.DataFrame({"y": np.where(hidden, np.nan, full), "w": np.where(full == 2, 3, 1)})
    build = smcace.NonignorableRegression.from_formula
    res = build("y ~ 1", frame, weights="w", fixed_alpha=np.log(2)).fit()
    drawn = pd.concat(own[hidden] for own in res.impute(5, rng=0))
    close(drawn.groupby("y").w.sum() / drawn.w.sum(), np.array([4, 2, 3]) / 9, 0.02)


def test_draws_keep_the_variance_between_clusters():
    frame = gaps.trial("normal", 0, size=20, n=8000)
    completed = cace(frame, "y ~ 1", fixed_alpha=0.4, cluster="g").fit().impute(1, rng=0)[0]
    drawn, seen = (f[f.z == 0].groupby("g").y.mean() for f in (completed[frame.y.isna()], frame))
    assert drawn.corr(seen) > 0.7


@pytest.mark.parametrize("cluster", [None, "cluster"])
def test_draws_ignore_the_order_of_the_rows_and_the_units(cluster):
    frame = Design(600, cluster_size=6).sample(0)
    other = frame.assign(y=5 + 1000 * frame.y, x1=frame.x1 / 100).sample(frac=1, random_state=0)
    one, two = (
        cace(f, fixed_alpha=alpha, cluster=cluster).fit().impute(1, rng=0)[0].y.sort_index()
        for f, alpha in ((frame, 0.5), (other, 0.0005))
    )
    close(5 + 1000 * one, two, 1e-6)


def with_visits(n, alpha):
    frame = dropouts.visits(0, n, alpha, gaps=0.05)
    return frame, cace(frame, "y ~ x", history=dropouts.VISITS, fixed_alpha=alpha).fit()


@pytest.mark.parametrize("n", [200, 3000])
@pytest.mark.parametrize("alpha", [0.0, 0.5])
def test_draws_given_visits_average_to_the_fits_own_estimate(n, alpha):
    frame, res = with_visits(n, alpha)
    copies = res.impute(25, rng=0)
    pd.testing.assert_frame_equal(copies[0].drop(columns="y"), frame.drop(columns="y"))
    assert all(copy.y.isin(frame.y.dropna()).all() for copy in copies)
    effects = pd.Series([cace(copy, "y ~ x").fit().cace.params["CACE"] for copy in copies])
    close(effects.mean(), res.cace.params["CACE"], 5 * effects.sem())


@pytest.mark.parametrize("alpha", [0.0, 0.6])
def test_draws_go_with_the_visits_as_the_hidden_outcomes_do(alpha):
    rng, n = np.random.default_rng(0), 60000
    z, path = rng.integers(2, size=n), rng.normal(size=(n, 3)).cumsum(axis=1) / 1.5
    latest = np.column_stack([np.zeros(n), path[:, :2]])
    log_odds = 1.8 + (z[:, None] - 0.4) * latest + alpha * path[:, 2:]
    stays = (rng.logistic(size=(n, 3)) < log_odds).cumprod(axis=1) == 1
    frame = pd.DataFrame(np.where(stays, path, np.nan), columns=["v1", "v2", "y"])
    frame = frame.assign(z=z, full=path[:, 2], left=stays.sum(axis=1))
    model = cace(frame, "y ~ 1", treatment=None, history=["v1", "v2"], fixed_alpha=alpha)
    completed = model.fit().impute(1, rng=0)[0]
    for (_, left), rows in completed.query("left < 3").groupby(["z", "left"]):
        close(rows.y.agg(["mean", "std"]), rows.full.agg(["mean", "std"]), 0.12)
        if left:
            close(rows.y.corr(rows[f"v{left}"]), rows.full.corr(rows[f"v{left}"]), 0.08)


@pytest.mark.parametrize("other", ["absorb", "follow_up", "a missing treatment"])
def test_visits_do_not_lift_another_features_refusal(other):
    with pytest.raises(NotAvailableError, match=f"impute does not take {other}"):
        features.fit(["history", other]).impute(1)


@pytest.mark.parametrize(
    "other", ["clusters", "weights", "shadow", "unknown alpha", "many terms", "a binary outcome"]
)
def test_draws_given_visits_do_not_depend_on_the_rows_order(other):
    frame = features.trial(used := ["history", other], 600)
    forwards, backwards = (
        features.fit(used, data).impute(1, rng=0)[0] for data in (frame, frame[::-1])
    )
    assert forwards.y.notna().all()
    close(forwards.y, backwards.y[::-1])
