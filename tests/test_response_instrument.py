"""An instrument for response as a source of alpha, and Heckman's model."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import smcace
from benchmarks import dropouts
from smcace import DataError, DataWarning
from tests.fields import check_influence, joined
from tests.helpers import cace, close, public, text

F = dropouts.incentive(0, 4000)
F = F.assign(
    w=1 + F.index % 3, unit=F.index // 2 % 8, site=F.index // 100, useless=F.index // 2 % 2
)
F = F.assign(taken=F.d.mask(F.index % 9 == 0))
LIMITS = {"response_instrument": "incentive"}


def test_alpha_gives_both_groups_of_the_instrument_one_mean():
    def mean(rows, alpha):
        y = rows.y.dropna()
        return (y.sum() + rows.y.isna().sum() * np.average(y, weights=np.exp(-alpha * y))) / len(
            rows
        )

    low, high = (rows for _, rows in F.groupby("incentive"))
    alpha = optimize.brentq(lambda a: mean(high, a) - mean(low, a), -2, 2)
    res = smcace.ShadowMean.from_formula("y ~ 1", F, **LIMITS).fit()
    close([res.alpha.params.item(), res.mean.params.item()], [alpha, mean(low, alpha)], 1e-7)
    regression = smcace.NonignorableRegression.from_formula("y ~ 1", F, **LIMITS).fit()
    close(regression.mean.summary_frame(), res.mean.summary_frame(), 1e-7)
    listed = smcace.ShadowMean.from_formula("y ~ incentive", F, **LIMITS).fit()
    close(listed.mean.params, res.mean.params)


def test_its_strength_is_its_f_in_a_model_of_response():
    res = smcace.ShadowMean.from_formula("y ~ x", F, **LIMITS).fit()
    linear = smcace.nonignorable_iv("seen ~ incentive + x", F.assign(seen=F.y.notna())).fit()
    # The score form that it takes is a little smaller than the Wald form.
    close(res.strength, linear.tvalues["incentive"] ** 2, 0, 0.03)


@pytest.mark.parametrize(
    "options", [{}, {"response_by": "treatment"}, {"absorb": "site"}, {"treatment": "taken"}]
)
def test_the_sandwich_is_the_derivative_in_the_weights(options):
    def estimates(data):
        model = cace(data, "y ~ x", weights="w", cluster="unit", **LIMITS, **options)
        res = model.fit(cov_type="HC0")
        return joined(res.cace, res.alpha)

    check_influence(F, estimates, F.unit)


def test_a_large_sample_recovers_the_effect_that_missing_at_random_misses():
    data = dropouts.incentive(0, 100_000)
    own = cace(data, "y ~ 1", controls="x", **LIMITS).fit()
    plain = cace(data, "y ~ 1", controls="x", fixed_alpha=0).fit().cace
    error, missed = (abs(res.params.item() - dropouts.EFFECT) for res in (own.cace, plain))
    assert error < 3.5 * own.cace.bse.item() < missed
    assert (abs(own.alpha.params - [0.3, 0.3, 0.9, 0.9]) < 3.5 * own.alpha.bse).all()


def test_the_iv_model_saving_params_and_the_bootstrap():
    res = cace(F, "y ~ 1", controls="x", treatment=None, **LIMITS).fit()
    iv = smcace.nonignorable_iv("y ~ z + x", F, **LIMITS).fit()
    close(iv.summary_frame().loc["z"], res.itt.summary_frame().iloc[0], 1e-6)
    assert "Response instrument: incentive (F =" in text(res)
    assert text(pickle.loads(pickle.dumps(res))) == text(res)
    close(res.params["selection1.incentive"], 1.8, 3.5 * res.bse["selection1.incentive"])
    # The tolerance is over four Monte Carlo errors of 1 / sqrt(2 n_boot).
    close(res.model.fit(cov_type="bootstrap", n_boot=40, rng=0).itt.bse, res.itt.bse, 0, 0.5)


def test_a_weak_instrument_follows_the_rules_for_a_weak_shadow_variable():
    weak = {"response_instrument": "useless"}
    res = cace(F, "y ~ x", **weak).fit()
    assert not res.identified
    assert "its instrument for response is weak" in text(res)
    assert "WEAK INSTRUMENT FOR RESPONSE" in text(res)
    assert res.weak_identification_set.upper - res.weak_identification_set.lower > 1
    shadow = cace(F, "y ~ x", shadow="x", **weak).fit()
    assert "estimated from the shadow variable x" in text(shadow)
    with pytest.warns(DataWarning) as caught:
        mean = smcace.ShadowMean.from_formula("y ~ x", F, **weak).fit()
    assert "instrument for response is weak" in str(caught[0].message)
    assert not mean.weak_identification_set.bounded


@pytest.mark.parametrize(("slope", "status"), [(0, "ok"), (1.5, "warning")])
def test_it_is_tested_against_a_shadow_variable(slope, status):
    rng, data = np.random.default_rng(0), dropouts.incentive(1, 20_000)
    # With a slope, response depends on x, which is then no shadow variable.
    data["y"] = data.y.where(
        rng.random(len(data)) < stats.logistic.cdf(9 - 5 * slope + slope * data.x)
    )
    res = cace(data, "y ~ x", shadow="x", **LIMITS).fit()
    assert res.diagnostics().frame.loc["instrument against shadow", "status"] == status
    assert "test of equality" in text(res)
    assert ("DISAGREE" in text(res)) == bool(slope)


@pytest.mark.parametrize("options", [{"controls": "incentive"}, {"shadow": "incentive"}])
def test_it_may_not_predict_the_outcome(options):
    with pytest.raises(DataError, match="unrelated to the outcome"):
        cace(F, "y ~ x", **LIMITS, **options)


def selected(seed=0, n=3000, strength=1.0):
    x, w, u, v = np.random.default_rng(seed).normal(size=(4, n))
    y = np.where(0.3 + 0.4 * x + strength * w + u > 0, 1 + 0.5 * x + 0.6 * u + 0.8 * v, np.nan)
    return pd.DataFrame({"y": y, "x": x, "w": w})


def heckman(data, formula="y ~ x", selection="x + w"):
    model = smcace.NonignorableRegression.from_formula(
        formula, data, selection=selection, link="probit"
    )
    return model.fit(cov_type="nonrobust")


def test_heckmans_parameters_maximise_his_likelihood():
    data = selected()
    res, seen = heckman(data), data.y.notna()

    def loglike(values):
        g0, g1, g2, b0, b1, sigma, rho = values
        index, error = g0 + g1 * data.x + g2 * data.w, (data.y - b0 - b1 * data.x) / sigma
        chance = stats.norm.logcdf((index + rho * error) / np.sqrt(1 - rho**2))
        own = stats.norm.logpdf(error) - np.log(sigma) + chance
        return np.where(seen, own, stats.norm.logcdf(-index)).sum()

    values = res.heckman.params.drop("lambda").to_numpy()
    close(loglike(values), res.llf, 1e-5)
    close(optimize.approx_fprime(values, loglike), 0, 2e-3)
    close(res.heckman.params["rho"], 0.6, 3.5 * res.heckman.bse["rho"])
    assert "Heckman's error terms" in text(res)


def test_heckmans_model_needs_a_strong_exclusion_and_every_outcome_term():
    assert not heckman(selected(strength=0)).identified
    assert not heckman(selected(), selection="x + I(x**2)").identified
    with pytest.raises(ValueError, match="every term of the formula"):
        _ = heckman(selected(), selection="w").heckman


def test_mroz_against_sampleselection():
    terms = "educ + exper + expersq"
    res = heckman(
        public("mroz"), f"lwage ~ {terms}", f"{terms} + nwifeinc + age + kidslt6 + kidsge6"
    )
    own = res.heckman
    close([own.params["outcome.educ"], own.bse["outcome.educ"]], [0.10835, 0.01486], 5e-6)
    close([own.params["rho"], res.llf], [0.02661, -832.885], 5e-4)


@pytest.mark.parametrize("term", ["answered", "hours", "C(team)"])
def test_an_instrument_that_records_response_is_refused(term):
    seen = F.y.notna()
    team = np.where(~seen & (F.index % 3 == 0), 2, F.useless)
    data = F.assign(answered=seen, hours=seen * (1 + F.index % 7), team=team)
    with pytest.raises(DataError, match="no respondent has"):
        smcace.ShadowMean.from_formula("y ~ 1", data, response_instrument=term)
    with pytest.raises(DataError, match="no respondent has"):
        smcace.NonignorableRegression.from_formula("y ~ 1", data, selection=term, link="probit")


def test_an_excluded_term_under_the_logit_link_points_to_heckman():
    res = smcace.NonignorableRegression.from_formula("y ~ 1", F, selection="incentive").fit()
    assert 'pass link="probit"' in text(res)
