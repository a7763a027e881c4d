"""Trimming bounds against published answers, linear programming and numerical derivatives."""

import io

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import linprog

import smcace
from smcace import DataError, IdentificationError, TrimmingBounds
from smcace.analyses.trimming import Trimming
from smcace.core.tape import Variable
from tests.helpers import close, public


def bounds(frame, formula="y ~ 1", **options):
    options = {"treatment": "d", "survived": "survived"} | options
    return TrimmingBounds.from_formula(formula, frame, **options)


@pytest.fixture
def trial():
    frame = smcace.datasets.simulate_truncation(400, rng=0)
    return frame.assign(w=np.exp(frame.x2 / 2), band=frame.x1 > 0)


def test_ardsnet():
    res = bounds(smcace.datasets.load_ardsnet(expand=True), treatment="z").fit()
    close([res.lower, res.upper, *res.interval()], [-0.176, -0.019, -0.267, 0.039], 1e-3)


def test_job_corps():
    options = {"treatment": "z", "survived": "employed_208", "weights": "dsgn_wgt"}
    res = bounds(public("job_corps"), "logwage_208 ~ 1", **options).fit()
    close(res.params, [-0.016, 0.096], 5e-4)


@pytest.mark.parametrize("monotone", [True, False])
@pytest.mark.parametrize("digits", [0, 6])
def test_bounds_solve_the_linear_programme(trial, monotone, digits):
    trial["y"] = trial.y.round(digits)
    trial["mass"] = trial.w / trial.groupby("d").w.transform("sum")
    alive = trial[trial.survived == 1]
    rates = alive.groupby("d").mass.sum()
    always = rates.min() if monotone else rates.sum() - 1
    contrast, arms = (2 * alive.d - 1) * alive.y / always, [alive.d == 0, alive.d == 1]
    limits = [(0, mass) for mass in alive.mass]
    best = [s * linprog(s * contrast, None, None, arms, [always] * 2, limits).fun for s in (1, -1)]
    close(bounds(trial, weights="w", monotone=monotone).fit().params, best, 1e-6)


@pytest.mark.parametrize("monotone", [True, False])
def test_influence_is_the_derivative_in_the_weights(trial, monotone):
    y = trial.y.where(trial.index % 7 > 0).to_numpy()
    d, alive, w = trial.d.to_numpy() == 1, trial.survived.to_numpy() == 1, trial.w.to_numpy()
    part, balance = trial.band.to_numpy(int) * monotone, 1.0 + trial.index.to_numpy() % 3
    trim = Trimming(y, d, alive, part, monotone, np.ones(len(y)), balance)
    nudge = 1e-7 * np.random.default_rng(0).standard_normal(len(y))
    moved = trim(Variable(w * (1 + nudge))).limits.values - trim(Variable(w)).limits.values
    close(moved, nudge @ trim(Variable.weights(w)).limits.influence, 0, rtol=1e-4)


def test_groups_are_averaged_over_always_survivors():
    trial = smcace.datasets.simulate_truncation(4000, monotone=True, rng=0)
    trial["band"] = trial.x1 > 0
    parts = [part for _, part in trial.groupby("band")]
    masses = [len(part) * part.groupby("d").survived.mean().min() for part in parts]
    expected = np.average([bounds(part).fit().params for part in parts], 0, masses)
    close(bounds(trial, by="band").fit().params, expected)


def test_swapping_arms_and_units(trial):
    res, other = bounds(trial).fit(), bounds(trial.assign(d=1 - trial.d, y=7 + 100 * trial.y)).fit()
    close(other.params, -100 * res.params[::-1])
    close(other.bse, 100 * res.bse[::-1])


def test_copies_within_a_cluster_add_no_precision(trial):
    copies = trial.assign(id=trial.index).loc[trial.index.repeat(3)]
    close(bounds(copies, cluster="id").fit().bse, bounds(trial).fit().bse)


def test_the_bootstrap_agrees_with_the_sandwich(trial):
    model = bounds(trial, weights="w")
    close(model.fit(cov_type="bootstrap", n_boot=400, rng=0).bse, model.fit().bse, 0, rtol=0.15)


def test_without_deaths_the_interval_is_the_ordinary_one(trial):
    alive = trial.dropna()
    with pytest.warns(UserWarning, match="dropped beforehand"):
        res, arm = bounds(alive).fit(), alive.groupby("d").y
    # This is Welch's error, with his degrees of freedom for equal variances.
    se, n = np.sqrt((arm.var() / arm.size()).sum()), arm.size()
    df = (1 / n).sum() ** 2 / (1 / n**2 / (n - 1)).sum()
    close(res.interval(0.1), stats.t.interval(0.9, df, arm.mean().diff()[1], se))


def test_summary_plot_and_storage(trial):
    res, file = bounds(trial, by="band", weights="w").fit(), io.BytesIO()
    text = str(res.summary())
    assert max(map(len, text.splitlines())) <= 88
    assert f"{res.interval()[1]:.4f}" in text
    assert res.plot().get_xlim()[1] > res.upper
    res.save(file, remove_data=True)
    file.seek(0)
    assert str(type(res).load(file).summary()) == text


def test_refusals(trial):
    with pytest.raises(DataError, match="those who died have no outcome"):
        bounds(trial.fillna(0))
    with pytest.raises(IdentificationError, match="not the same as their having died"):
        bounds(trial.assign(y=trial.y.where(trial.x2 < 1)))
    with pytest.raises(IdentificationError, match="Merge groups"):
        bounds(trial, by="x1")
    with pytest.raises(DataError, match="by="):
        bounds(trial, "y ~ x1")
    few = trial.assign(y=trial.y.where(trial.x2 < 0), survived=trial.survived * (trial.x2 < 0))
    with pytest.raises(IdentificationError, match="nobody need be"):
        bounds(few, monotone=False).fit()


def test_notes_outlast_the_rows_and_are_saved_as_figures():
    few = smcace.datasets.simulate_truncation(30, monotone=True, rng=0)
    res = TrimmingBounds(few.y, treatment=few.d, survived=few.survived).fit()
    notes, file = res.notes, io.BytesIO()
    assert f"An arm has only {few.groupby('d').y.count().min()} outcomes" in notes[1]
    res.save(file, remove_data=True)
    assert b"Monotonicity" not in file.getvalue()
    assert res.load(io.BytesIO(file.getvalue())).notes == notes
