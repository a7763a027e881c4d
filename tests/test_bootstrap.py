"""The bootstrap: what a replicate is, and that only the seed decides the draws."""

import warnings

import numpy as np
import pytest
from scipy import stats
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from benchmarks.designs import Design
from smcace.core.sampling import Sampling
from tests.helpers import cace, close, text

TRIAL = Design(1200, weighted=True).sample(3)
MODEL = cace(TRIAL, shadow="x2", weights="w")


@pytest.mark.parametrize("estimator", ["robust", "ml", "two-step"])
def test_a_replicate_is_a_converged_fit_under_other_weights(estimator):
    # Large enough that no refit meets the edge of a search range, which replicates inherit.
    trial = Design(6000, weighted=True).sample(3)
    model = cace(trial, shadow="x2", weights="w")
    res = model.fit(estimator=estimator, cov_type="bootstrap", n_boot=3, rng=5)
    for b in range(3):
        factors = model._study.sample.resampler()(
            np.random.default_rng([res._fit.settings.seed, b])
        )
        frame = trial.assign(w=trial.w * factors)[factors > 0]
        again = cace(frame, shadow="x2", weights="w").fit(estimator=estimator, cov_type="sandwich")
        close(res.cace.draws.iloc[b], again.cace.params, 2e-4)
        close(res.draws.iloc[b], again.params, 5e-4)


def test_the_bootstrap_agrees_with_the_sandwich_and_offers_both_intervals():
    res = MODEL.fit(estimator="ml", n_boot=300, rng=0)
    assert res.cov_type == "bootstrap"
    close(res.cace.bse, MODEL.fit(estimator="ml", cov_type="HC0").cace.bse, 0, 0.2)
    close(res.bse, res.draws.std())
    close(res.cace.conf_int(), res.cace.draws.quantile([0.025, 0.975]).T, 0.05)
    close(res.conf_int(method="wald")[1], res.params + stats.t.isf(0.025, res.df) * res.bse, 1e-6)
    close(res.cace.t_test("CACE = 0").conf_int(), res.cace.conf_int().iloc[:1])
    assert "bootstrap percentile" in text(res)


def draws(**options):
    return MODEL.fit(estimator="ml", n_boot=60, **({"rng": 7} | options)).draws.to_numpy()


def test_draws_depend_on_the_seed_alone():
    expected = draws()
    np.testing.assert_array_equal(draws(n_jobs=2), expected)
    np.testing.assert_array_equal(draws(rng=np.random.default_rng(7)), expected)
    assert not np.allclose(draws(rng=8), expected)


def test_clusters_are_drawn_whole_within_their_strata():
    unit, stratum = np.repeat(np.arange(12), 5), np.repeat([0, 1, 2], [2, 4, 6])
    sampling, values = Sampling(12, unit, stratum, True), np.random.default_rng(0).normal(size=60)
    resample = sampling.resampler([values])
    factors = np.array([resample(np.random.default_rng(seed)) for seed in range(4000)])
    assert (factors.reshape(-1, 12, 5).std(axis=2) < 1e-12).all()
    close(factors @ np.eye(3)[stratum[unit]], np.tile([10, 20, 30], (4000, 1)))
    close(np.var(factors @ values), sampling.covariance(values[:, None]), 0, 0.08)


def test_too_many_failed_replicates_leave_no_standard_errors():
    frame = TRIAL.copy()
    cell = frame.index[(frame.z == 0) & (frame.d == 1)]
    seen = cell[frame.y[cell].notna()]
    frame = frame.drop(seen[1:])
    with pytest.warns(ConvergenceWarning, match="replicates failed"):
        res = cace(frame, "y ~ 1", fixed_alpha=0).fit(cov_type="bootstrap", n_boot=40, rng=0)
    assert res.cace.bse.isna().all()
    assert f"({res.cace.draws.CACE.isna().sum()} failed" in text(res)


def test_progress_shows_on_request_and_not_in_a_log(capsys):
    draws()
    assert capsys.readouterr().err == ""
    draws(progress=True)
    assert "bootstrap" in capsys.readouterr().err


def test_a_singular_cace_of_x_does_not_cost_the_cace_its_error():
    rare = (
        TRIAL.dropna()
        .groupby(["z", "d"])
        .head(1)
        .index.union(TRIAL.dropna().query("z == d").index[:4])
    )
    model = cace(TRIAL.assign(rare=TRIAL.index.isin(rare)), "y ~ x1 + rare", fixed_alpha=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        res = model.fit(cov_type="bootstrap", n_boot=60, rng=0)
    assert res.cace.draws["CACE.x1"].isna().any()
    close(res.cace.bse["CACE"], res.cace.draws.CACE.std(skipna=False))
