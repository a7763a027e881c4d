"""Each remedy that a model's message spells out leads to the right answer."""

import re

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import smcace
from benchmarks.designs import Design
from smcace import DataError, DataWarning, IdentificationError
from tests.helpers import cace, close, text

TRIAL = Design(20000).sample(0)
TRUE_ALPHAS = (-0.3, 1.0)
DEATHS = smcace.datasets.simulate_truncation(3000, monotone=True, rng=0)
SURVIVAL = {"treatment": "d", "survived": "survived"}


def message(call, kind=ValueError):
    with pytest.raises(kind) as caught:
        call()
    return str(caught.value)


def spelt(words, pattern, **names):
    """Return the keyword arguments that a message spells out."""
    return eval(f"dict({re.search(pattern, words)[0]})", {"scipy": scipy, **names})


def recovers(estimates, truth=0.6):
    assert abs(estimates.params.iloc[0] - truth) < 3.5 * estimates.bse.iloc[0]


def test_naming_the_term_that_selection_omits():
    frame = TRIAL.rename(columns={"x2": "pay 2019"})
    options = {"formula": 'y ~ x1 + Q("pay 2019")', "selection": "x1"}
    words = "\n".join(cace(frame, **options).fit().cace.notes)
    recovers(cace(frame, **options, **spelt(words, r"(?<=name it: )shadow=.*(?=\.)")).fit().cace)


def test_asking_for_the_likelihood_when_only_the_sign_is_known():
    model = cace(TRIAL, alpha_sign=("negative", "positive"))
    words = text(model.fit())
    recovers(model.fit(cov_type="sandwich", **spelt(words, r'estimator="\w+"')).cace)


def test_fixing_alpha():
    frame = Design(20000, alpha=(0, 0)).sample(0)
    words = text(cace(frame).fit(), full=True)
    recovers(cace(frame, **spelt(words, r"fixed_alpha=\d")).fit().cace)


def test_fixing_the_open_alpha_keeps_the_other():
    frame = Design(20000, alpha=(0, 1)).sample(0)
    words = text(cace(frame, fixed_alpha=(None, 1)).fit(), full=True)
    recovers(cace(frame, **spelt(words, r"fixed_alpha=\(.*?\)")).fit().cace)


def test_leaving_out_a_level_without_a_comparison():
    frame = Design(20000, stratified=True).sample(0).query("site > -1 or z == 1")
    options = {"fixed_alpha": TRUE_ALPHAS, "propensity": "C(site)"}
    words = message(lambda: cace(frame, **options))
    res = cace(frame, **options, **spelt(words, "subset=.*(?=;)", data=frame)).fit()
    close(res.cace.params, cace(frame.query("site > -1"), **options).fit().cace.params)
    recovers(res.cace)


def test_leaving_out_rows_whose_missing_stratum_gives_their_arm_away():
    lost = (TRIAL.index < 200) & (TRIAL.z == 0)
    frame = TRIAL.assign(site=(TRIAL.index % 3).astype(float).where(~lost))
    options = {"fixed_alpha": TRUE_ALPHAS, "propensity": "C(site)", "missing": "indicator"}
    words = message(lambda: cace(frame, **options))
    res = cace(frame, **options, **spelt(words, "subset=.*(?=;)", data=frame)).fit()
    close(res.cace.params, cace(frame[~lost], **options).fit().cace.params)


def test_nothing_advises_dropping_a_cell_or_guessing_which_label_to_reverse():
    silent = TRIAL.assign(y=TRIAL.y.mask((TRIAL.z == 0) & (TRIAL.d == 1)))
    assert "subset" not in message(lambda: cace(silent))
    assert "Check the codebook" in message(lambda: cace(TRIAL.assign(d=1 - TRIAL.d)))


def test_removing_a_term_that_repeats_assignment():
    frame = TRIAL.assign(arm=TRIAL.z)
    assert "Remove the term that repeats 'z'" in message(lambda: cace(frame, controls="arm"))
    recovers(cace(frame, shadow="x2").fit().cace)


def test_giving_the_likelihood_its_shadow_variable():
    model = cace(TRIAL, "y ~ x1", shadow="x2")
    term = re.search(r"Add (\w+) to", message(lambda: model.fit(estimator="ml")))[1]
    for options in ({"formula": f"y ~ x1 + {term}"}, {"formula": "y ~ x1", "controls": term}):
        model = cace(TRIAL, shadow="x2", **options)
        recovers(model.fit(estimator="ml", cov_type="sandwich").cace)


def test_moving_terms_to_controls_for_a_thin_cell():
    always = (TRIAL.z == 0) & (TRIAL.d == 1) & TRIAL.y.notna()
    frame = TRIAL.assign(y=TRIAL.y.mask(always & (always.cumsum() > 3))).query(
        "type != 0 or y == y"
    )
    frame = frame[(frame.type != 0) | (frame.z == 0)]
    words = message(lambda: cace(frame, fixed_alpha=TRUE_ALPHAS).fit(estimator="ml"))
    assert "move terms from the formula to controls=" in words
    model = cace(frame, "y ~ 1", controls="x1 + x2", fixed_alpha=TRUE_ALPHAS)
    recovers(model.fit(estimator="ml").cace)


def test_giving_alpha_in_the_outcomes_units():
    frame = TRIAL.assign(y=1000 * TRIAL.y)
    with pytest.warns(DataWarning, match="outcome's units: .* is .* per SD"):
        cace(frame, fixed_alpha=TRUE_ALPHAS).fit()
    recovers(cace(frame, fixed_alpha=(-0.0003, 0.001)).fit().cace, 600)


def test_a_transform_for_odds_that_collapse():
    frame = TRIAL.assign(y=np.exp(TRIAL.y))
    assert "depend on a transform of it" in text(cace(frame).sensitivity())
    point = cace(frame).sensitivity(*TRUE_ALPHAS, scale="raw", transform=np.log).frame.iloc[0]
    full = cace(TRIAL.assign(y=np.exp(TRIAL.y_full))).fit().cace.params["CACE"]
    assert abs(point.cace - full) < 3.5 * point.se
    assert not point.collapsed


def test_a_log_odds_ratio_in_place_of_delta():
    counts = {(0, 0): 30, (0, 1): 30, (0, None): 40, (1, 0): 20, (1, 1): 60, (1, None): 20}
    rows = [(z, z, y) for (z, y), count in counts.items() for _ in range(count)]
    frame = pd.DataFrame(rows, columns=["z", "d", "y"])
    assert "fixed_alpha at minus that ratio" in text(cace(frame, "y ~ 1").compare())
    # Four times the respondents' odds of 1 and 3 give the missing risks of 4/5 and 12/13.
    res = cace(frame, "y ~ 1", fixed_alpha=-np.log(4)).fit()
    close(res.cace.params["CACE"], (0.6 + 0.2 * 12 / 13) - (0.3 + 0.4 * 4 / 5))


def test_splines_in_place_of_kernel_odds():
    frame = TRIAL.join(pd.DataFrame(np.random.default_rng(1).random((20000, 3)), columns=[*"abc"]))
    model = cace(frame, shadow="x2", selection="x1 + a + b + c")
    spline = re.search(r"cr\(.*\)", message(lambda: model.fit(odds="kernel")))[0]
    terms = " + ".join(spline.replace("(x,", f"({name},") for name in ("x1", "a", "b", "c"))
    recovers(cace(frame, shadow="x2", selection=terms).fit().cace)


def test_a_shadow_variable_with_two_values_goes_to_shadow_mean():
    people = Design(20000, shares=(0, 0)).sample(0).query("d == 1").assign(s=lambda f: f.x2 > 0)
    build = smcace.ShadowRegression.from_formula
    assert "ShadowMean" in message(lambda: build("y ~ x1", people, shadow="s"), IdentificationError)
    res = smcace.ShadowMean.from_formula("y ~ x1", people, shadow="s").fit()
    recovers(res.mean, people.y_full.mean())


@pytest.mark.parametrize("pattern", [r"alpha=0", r"alpha=scipy\S+ 1\)"])
def test_stating_the_bayesian_alpha(pattern):
    design = Design(20000, binary=True, alpha=(0, 0))
    frame = design.sample(0).assign(y=lambda f: f.y_full.where(f.index % 4 > 0))

    def build(**options):
        return smcace.BayesianLATE.from_formula(
            "y ~ 1", frame, assignment="z", treatment="d", model="wald", **options
        )

    late = build(**spelt(message(build), pattern)).fit(rng=0).draws["late"]
    assert abs(late.median() - design.truth()) < 3.5 * late.std()


def test_survival_that_runs_against_monotonicity_keeps_its_sign():
    swapped = DEATHS.assign(d=1 - DEATHS.d)
    words = message(
        lambda: smcace.BayesianSACE.from_formula("y ~ x1", swapped, monotone=True, **SURVIVAL)
    )
    assert "use TrimmingBounds" in words
    own, plain = (
        smcace.TrimmingBounds.from_formula("y ~ 1", frame, **SURVIVAL).fit()
        for frame in (swapped, DEATHS)
    )
    close([own.lower, own.upper], [-plain.upper, -plain.lower])


def test_survivors_without_an_outcome():
    frame = DEATHS.assign(y=DEATHS.y.mask(DEATHS.index % 5 == 0))

    def bounds(rows, **options):
        return smcace.TrimmingBounds.from_formula("y ~ 1", rows, **SURVIVAL | options).fit()

    words, full = message(lambda: bounds(frame)), bounds(DEATHS)
    for res in (
        bounds(frame, **spelt(words, r'missingness="\w+"')),
        bounds(frame.assign(survived=frame.y.notna())),
    ):
        assert (abs(res.params - full.params) < 3.5 * res.bse).all()


def test_an_outcome_recorded_for_the_dead():
    frame = DEATHS.assign(y=DEATHS.y.fillna(0.5))
    build = smcace.TrimmingBounds.from_formula
    assert "set the outcome to NaN" in message(lambda: build("y ~ 1", frame, **SURVIVAL), DataError)
    mended = frame.assign(y=frame.y.where(frame.survived == 1))
    close(*(build("y ~ 1", rows, **SURVIVAL).fit().params for rows in (mended, DEATHS)))


def test_more_iterations_for_a_search_that_ran_out():
    model = cace(TRIAL, shadow="x2")
    with pytest.warns(UserWarning, match="iteration limit"):
        model.fit(estimator="ml", maxiter=1)
    recovers(model.fit(estimator="ml", maxiter=50, cov_type="sandwich").cace)
