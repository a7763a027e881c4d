"""What both models share: calibration, convergence, plots, export and the optional packages."""

import io
import sys
from functools import partial

import numpy as np
import pytest
from joblib import parallel_config
from matplotlib import pyplot
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import smcace
from benchmarks import bayes
from smcace.bayes.late_results import LATEResults
from tests.helpers import close


@pytest.fixture(scope="module")
def res():
    table = smcace.datasets.load_vitamin_a()
    return smcace.BayesianLATE.from_counts(table, outcome="survived", model="wald").fit(rng=0)


@pytest.mark.parametrize(
    ("experiment", "count"),
    [
        (partial(bayes.wald_experiment, n=60), 20),
        (partial(bayes.strata_experiment, n=60, missing=True), 15),
        (partial(bayes.sace_experiment, n=40, monotone=True), 8),
    ],
    ids=["wald", "strata", "sace"],
)
def test_simulation_based_calibration(experiment, count):
    found = bayes.ranks(experiment, count, 20)
    # Among all the quantities, a false alarm has a chance of at most 1 in 500.
    assert bayes.uniformity(found).min() > 0.002 / found.shape[1]
    # Ranks that pile up at both ends, as from too narrow a posterior, escape that test.
    close((found - 0.5).abs().mean(axis=None), 0.25, 0.06)


def test_chains_that_disagree_give_no_estimate(res):
    draws = res.draws
    draws.loc[draws.index.get_level_values("chain") == 0, "late"] += 0.002
    with pytest.warns(ConvergenceWarning, match="disagree on late"):
        split = LATEResults._checked(res.model, draws)
    assert not split.converged
    assert "NOT CONVERGED" in str(split)
    assert "median" not in str(split)
    assert split.summary_frame()[["median", "lower", "p_positive"]].isna().all(axis=None)
    assert "Not converged" in split.plot().get_title()


def test_short_chains_do_not_count_as_converged(res):
    with pytest.warns(ConvergenceWarning):
        assert not res.model.fit(draws=50, rng=0).converged


def test_workers_do_not_change_the_draws(res):
    with parallel_config(backend="threading"):
        assert res.model.fit(rng=0, n_jobs=2).draws.equals(res.draws)


def test_summaries_and_plots_show_the_draws(res):
    lower, median, upper = np.quantile(res.draws["late"], [0.05, 0.5, 0.95])
    close(res.summary_frame(0.1).loc["late", ["lower", "median", "upper"]], [lower, median, upper])
    close([line.get_xdata()[0] for line in res.plot(alpha=0.1).lines], [median, lower, upper])
    close(res.plot_trace("itt").lines[2].get_ydata(), res.draws.loc[2, "itt"])
    summary = res.summary()
    assert all(
        f"{median:.5f}" in text for text in (str(summary), summary.as_html(), summary.as_latex())
    )
    assert max(map(len, str(summary).splitlines())) <= 88


def test_export_and_storage(res):
    late = res.to_arviz()["posterior"]["late"]
    assert late.dims == ("chain", "draw")
    close(late.sel(chain=1), res.draws.loc[1, "late"])
    file = io.BytesIO()
    res.save(file)
    file.seek(0)
    loaded = LATEResults.load(file)
    assert str(loaded) == str(res)
    assert loaded.model.fit(rng=0).draws.equals(res.draws)


def test_the_installed_arviz_summarises_and_plots_the_draws(res):
    arviz = pytest.importorskip("arviz")
    table = arviz.summary(res.to_arviz(), round_to=8)
    close(float(table.loc["late", "mean"]), res.draws["late"].mean(), 1e-7)
    arviz.plot_trace(res.to_arviz(), var_names=["late"])
    drawn = [line.get_ydata() for ax in pyplot.gcf().axes for line in ax.lines]
    assert any(np.array_equal(values, res.draws.loc[1, "late"]) for values in drawn)


def test_a_missing_extra_says_what_to_install(res, monkeypatch):
    monkeypatch.setitem(sys.modules, "arviz_stats.base", None)
    with pytest.raises(ImportError, match=r"pip install .arviz-stats\[xarray\]"):
        res.model.fit()
