"""Odds that cannot balance every term, and levels without respondents."""

import numpy as np
import pytest
import statsmodels.formula.api as smf

import smcace
from benchmarks import trials
from smcace.core.odds import LogitResponse
from smcace.core.tape import Variable
from smcace.core.whitening import whitened
from tests.helpers import cace, close, text
from tests.shadow.checks import check_influence


def effect(frame, **options):
    return cace(frame, "y ~ 1", **options).fit().cace


@pytest.mark.parametrize("seed", range(3))
def test_one_rare_level_costs_no_other_term(seed):
    frame = trials.rare_level(seed)
    plain, rare = (effect(frame, selection=own, fixed_alpha=0) for own in ("x", "x + language"))
    close(rare.params, plain.params, 0.1 * plain.bse.item())
    assert "D=1: for want of respondents, 1 level of language with 1 of its" in text(rare)


def test_a_level_without_respondents_takes_the_average_effect():
    frame = trials.sites(0, 50, n=4000, silent=1)
    fits = [
        effect(frame.assign(site=site), controls="x + C(site)", fixed_alpha=0.5)
        for site in (frame.site, 49 - frame.site)
    ]
    # Which level is the reference does not matter.
    close(fits[0].summary_frame(), fits[1].summary_frame(), 1e-6)
    others = effect(frame.query("site > 0"), controls="x + C(site)", fixed_alpha=0.5)
    close(fits[0].params, others.params, others.bse.item())


def test_a_mean_borrows_too():
    frame = trials.sites(0, 50, silent=1)
    res = smcace.ShadowMean.from_formula("y ~ C(site)", frame, fixed_alpha=0).fit()
    seen = frame.y.dropna()
    filled = frame.y.fillna(frame.y.groupby(frame.site).transform("mean")).fillna(seen.mean())
    close(res.mean.params, filled.mean(), 0.02 * res.mean.bse.item())
    assert "1 level of C(site)" in text(res)


def test_borrowing_for_many_nonrespondents_warns():
    with pytest.warns(smcace.DataWarning, match=r"C\(site\) .* the estimate is biased"):
        effect(trials.sites(0, 5, silent=1), controls="C(site)", fixed_alpha=0)


@pytest.mark.filterwarnings("ignore::smcace.DataWarning")
def test_a_factor_as_fine_as_the_rows_leaves_alpha_its_effect():
    frame = trials.pairs(0, 1, 150)
    frame = frame.assign(y=frame.y.mask(frame.index % 5 == 0), d=frame.z)
    grid = cace(frame, "y ~ 1", controls="x + C(pair)").sensitivity(0, [0, 0.5], scale="raw")
    variance = smf.ols("y ~ z + x + C(pair)", frame).fit().scale
    close(np.ptp(grid.estimates), 0.5 * variance * frame.y[frame.z == 1].isna().mean(), 0, 0.1)


def test_many_sites_are_identified_and_named_once():
    res = cace(trials.sites(1, 60, n=1200), "y ~ 1", controls="x + C(site)", shadow="x").fit()
    assert abs(res.cace.t_test(f"CACE = {trials.EFFECT}").tvalue) < 4
    assert not any("[T." in note for note in res.notes)


def test_a_collinear_factor_is_named_once():
    frame = trials.sites(0, 30).eval("region = site // 10")
    with pytest.raises(smcace.DataError, match=r"collinear with 'C\(site\)', so"):
        effect(frame, controls="C(site) + C(region)")


def response(weights, shift):
    """The nonrespondents lie about ``shift`` SDs above the respondents in one term."""
    rng = np.random.default_rng(0)
    seen, (a, b, y) = np.arange(60) < 45, rng.normal(size=(3, 60))
    u = whitened(np.column_stack([np.ones(60), a + shift * ~seen, b]), np.ones(60))
    return LogitResponse(y * seen, seen, weights, u), y * seen


def test_the_odds_pass_smoothly_from_balance_to_none():
    means, gaps = [], []
    for shift in np.linspace(0, 6, 121):
        own, y = response(np.ones(60), shift)
        odds = own.odds(0.0)
        means.append(odds.mass @ y / odds.mass.sum())
        gaps.append(np.abs(odds.rho @ own.u).max())
    assert gaps[0] < 1e-7 < 1 < gaps[-1]
    assert np.abs(np.diff(means)).max() < 0.1


def test_the_penalised_odds_have_exact_derivatives():
    own, y = response(np.ones(60), 4)
    odds = own.odds(0.0)
    ones = Variable.weights(np.ones(60))
    on_tape = (odds.on_tape(ones, Variable.free(0.0)) * y).dot(ones)

    def total(weights, alpha=0.0):
        return np.array([response(weights, 4)[0].odds(alpha).mass @ y])

    check_influence(total, on_tape.influence, 1e-4)
    close((total(np.ones(60), 1e-4) - total(np.ones(60), -1e-4)) / 2e-4, on_tape.slope[0], 1e-3)
