"""The selection likelihood for one population."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit, logit

import smcace
from benchmarks import trials
from tests.helpers import close, reference, text

regression = smcace.NonignorableRegression.from_formula
SAMPLE = reference("shadow_mean")
THREE = pd.DataFrame({"y": [1, 0, np.nan]})


def test_the_normal_likelihood():
    res = regression("y ~ x1 + x2", SAMPLE, shadow="x2").fit(estimator="ml", cov_type="nonrobust")
    close(res.params["selection.alpha"], 0.6636, 1e-4)
    close(
        res.params[["outcome.Intercept", "outcome.x1", "outcome.x2"]], [1.030, 0.488, 0.951], 1e-3
    )
    assert res.model.loglike(res.params) == res.llf
    close(res.sensitivity(res.params.iloc[0], scale="raw").frame["mean"], res.mean.params)
    close(res.profile_likelihood().modes.alpha, res.params.iloc[0], 1e-5)
    close(res.predict().mean(), res.mean.params)
    close(res.predict(SAMPLE, which="response").mean(), SAMPLE.y.notna().mean(), 1e-3)
    assert str(pickle.loads(pickle.dumps(res)).summary()) == str(res.summary())


def test_the_probit_link_is_heckmans_model():
    model = regression("y ~ x1 + x2", SAMPLE, link="probit", alpha_sign="negative")
    res = model.fit(cov_type="nonrobust")
    close(res.llf, -4735.3551, 1e-4)
    close(res.params["selection.alpha"], -0.209138, 1e-5)


def test_binary_contributions_by_hand():
    model = regression("y ~ 1", THREE)
    chances = np.exp(model.loglikeobs([np.log(2), -0.5, logit(0.4)]))
    close(chances, [0.2192, 0.2265, 1 - 0.2192 - 0.2265], 1e-4)
    close(np.exp(model.loglikeobs([logit(0.7) - logit(0.4), logit(0.4), logit(0.3)]))[2], 0.51)


def test_binary_prevalence_by_hand():
    frame = THREE.loc[THREE.index.repeat([42, 18, 40])]
    close(regression("y ~ 1", frame, fixed_alpha=0).fit().mean.params, 0.7, 1e-7)
    res = regression("y ~ 1", frame, fixed_alpha=np.log(2)).fit()
    close(res.mean.params, 0.6354, 1e-4)
    close(expit(res.params["selection.Intercept"] + np.log([1, 2])), [0.4937, 0.6610], 1e-4)
    assert not regression("y ~ 1", frame, alpha_sign="positive").fit().identified


def test_missing_at_random_is_least_squares_among_respondents():
    res = regression("y ~ x1 + x2", SAMPLE, fixed_alpha=0).fit(estimator="ml", cov_type="HC0")
    ols = smf.ols("y ~ x1 + x2", SAMPLE).fit(cov_type="HC0")
    names = "outcome." + ols.params.index
    close(res.params[names], ols.params, 1e-7)
    close(res.bse[names], ols.bse, 1e-7)
    with pytest.warns(smcace.DataWarning, match="nothing to correct"):
        complete = regression("y ~ x1 + x2", SAMPLE.dropna()).fit()
    close(complete.mean.bse, SAMPLE.y.sem())
    assert "No outcome is missing" in text(complete)


def test_the_rule_on_identification():
    res = regression("y ~ x1 + x2", SAMPLE).fit()
    assert not res.identified
    assert "missing at random" in text(res)
    close(res.mean.params, regression("y ~ x1 + x2", SAMPLE, fixed_alpha=0).fit().mean.params)


def test_neither_a_sign_nor_an_omitted_term_estimates_alpha_unasked():
    sandwich = {"cov_type": "sandwich"}
    named = regression("y ~ x1 + x2", SAMPLE, shadow="x2").fit(estimator="ml", **sandwich)
    assert "Shadow variable: x2" in text(named)
    omitted = regression("y ~ x1 + x2", SAMPLE, selection="x1")
    assert not omitted.fit().identified
    assert "shadow='x2'" in text(omitted.fit())
    close(omitted.fit(estimator="ml", **sandwich).params, named.params)

    signed = regression("y ~ x1 + x2", SAMPLE, alpha_sign="positive")
    assert not signed.fit().identified
    assert 'estimator="ml"' in text(signed.fit())
    assert signed.sensitivity().frame.alpha.min() == 0
    res = signed.fit(estimator="ml", **sandwich)
    close(res.llf, signed.profile_likelihood().frame.llf.max(), 1e-6)
    assert "Normality check" in text(res)


def test_arrays_weights_and_the_bootstrap():
    exog = SAMPLE[["x1", "x2"]].assign(const=1)
    model = smcace.NonignorableRegression(
        SAMPLE.y, exog, shadow=exog.x2, weights=1 + SAMPLE.index % 2
    )
    res = model.fit(estimator="ml", n_boot=150, rng=0)
    assert res.cov_type == "bootstrap"
    close(res.mean.bse, model.fit(estimator="ml", cov_type="sandwich").mean.bse, 0, 0.2)


def test_the_default_needs_no_normal_outcome():
    frame = trials.lognormal(0, 50_000)
    model, hypothesis = (
        regression("y ~ u + s", frame, shadow="s"),
        f"mean = {trials.LOGNORMAL_MEAN}",
    )
    assert abs(model.fit().mean.t_test(hypothesis).tvalue) < 4
    assert abs(model.fit(estimator="ml", cov_type="HC0").mean.t_test(hypothesis).tvalue) > 4


def test_the_default_is_least_squares_weighted_for_nonresponse():
    res = regression("y ~ x1 + x2", SAMPLE, shadow="x2").fit()
    alone = smcace.ShadowMean.from_formula("y ~ x1", SAMPLE, shadow="x2").fit()
    close(res.params.filter(like="selection."), alone.params, 1e-6)
    close(res.mean.params, alone.mean.params, 1e-6)
    seen = SAMPLE.assign(w=res.response_weights).dropna()
    wls = smf.wls("y ~ x1 + x2", seen, weights=seen.w).fit()
    # The odds balance the terms but not their products, so the two differ by a trifle.
    close(res.params["outcome." + wls.params.index], wls.params, 0.05 * res.bse.min())
    residuals = seen.y - res.predict(seen)
    close(res.params["outcome.sigma2"], np.average(residuals**2, weights=seen.w))
    profile = res.sensitivity(res.params.iloc[0], scale="raw", target="outcome.x1")
    close(profile.estimates, res.params["outcome.x1"])


@pytest.mark.parametrize("options", [{"shadow": "x2"}, {"fixed_alpha": 0.3, "selection": "x1"}])
def test_the_defaults_errors_are_derivatives_in_the_weights(options):
    frame = SAMPLE.assign(g=SAMPLE.index % 8)

    def fit(weights):
        model = regression(
            "y ~ x1 + x2", frame.assign(w=weights), weights="w", cluster="g", **options
        )
        return model.fit(cov_type="HC0")

    slopes = [(fit(1 + 1e-5 * (frame.g == g)).params - fit(1.0).params) / 1e-5 for g in range(8)]
    close(np.linalg.norm(slopes, axis=0), fit(1.0).bse, 0, 1e-3)
