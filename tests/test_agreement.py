"""Tests agree with their tables, and statsmodels' keywords do what statsmodels does."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from maketables import ETable
from scipy import stats
from stargazer.stargazer import Stargazer
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.iolib.summary2 import summary_col

import smcace
from benchmarks.designs import Design
from smcace.estimators.completed import CompletedOutcomes
from smcace.inference.estimates import Inference
from smcace.report.estimates import Estimates
from tests.helpers import cace, close

TRIAL = smcace.datasets.simulate_attrition(1500, rng=0).assign(unit=lambda f: f.index % 20)


@pytest.mark.parametrize(
    ("design", "fit"),
    [({}, {}), ({"cluster": "unit"}, {}), ({}, {"cov_type": "bootstrap", "n_boot": 40, "rng": 0})],
)
def test_a_test_of_a_ratio_is_its_row_of_the_table(design, fit):
    means = cace(TRIAL, "I(y > 0.5) ~ 1", fixed_alpha=0, **design).fit(**fit).complier_means
    table = means.summary_frame().drop(columns="sampling_se")
    close(means.t_test(np.eye(4)).summary_frame(), table)
    close(means.wald_test_terms().table["pvalue"], table["pvalue"])
    for name in ("risk_ratio", "odds_ratio"):
        for typed in (f"{name} = 1", f"1 = {name}", f"2 * {name} = 2", name, {name: 1}):
            close(means.t_test(typed).summary_frame(), table.loc[[name]])
            close(means.wald_test(typed).statistic, table.z[name] ** 2)
        limit = means.conf_int(method="wald").loc[name, 1]
        close(means.t_test({name: limit}).pvalue, 0.05)
        close(means.f_test({name: limit}).pvalue, 0.05)
        with pytest.raises(ValueError, match="A ratio is positive"):
            means.t_test(f"{name} = 0")


def test_the_likelihood_refuses_missing_parameters():
    model = cace(TRIAL, shadow="x2")
    params = model.fit().params
    misspelt = params.rename({"selection1.alpha": "selection1.alfa"})
    for method in (model.loglike, model.score, model.hessian, model.predict, model.fit):
        for name in ("selection1.alpha", "always.x1"):
            with pytest.raises(ValueError, match=f"no value for '{name}'"):
                method(params.drop(name))
        with pytest.raises(ValueError, match=r"unknown.*alfa"):
            method(misspelt)
    with pytest.raises(ValueError, match=r"fixes selection0\.alpha at 0"):
        cace(TRIAL, shadow="x2", fixed_alpha=0).loglike(params)
    one = smcace.NonignorableRegression.from_formula("y ~ x1", TRIAL)
    fixed = smcace.NonignorableRegression.from_formula("y ~ x1", TRIAL, fixed_alpha=1).fit()
    with pytest.raises(ValueError, match=r"no value for 'selection\.alpha'"):
        one.loglike(fixed.params)


def test_an_alpha_that_the_fit_set_to_zero_may_be_left_out():
    model = cace(Design(500, response_shift=3.8).sample(0))
    res = model.fit()
    zeros = pd.Series(0.0, sorted({*model.exog_names} - {*res.params.index}))
    assert len(zeros) > 0
    close(model.loglike(pd.concat([res.params, zeros])), res.llf)
    close(model.loglike(res.params), res.llf)
    for params in (res.params, res.params.to_numpy(), pd.Series(res.params.to_dict())):
        close(res.model.loglike(params), res.llf)
    with pytest.raises(ValueError, match="no value for"):
        model.loglike(pd.Series(res.params.to_dict()))


@pytest.mark.parametrize("estimator", ["robust", "ml"])
@pytest.mark.parametrize("formula", ["y ~ 1", "I(y > 0.5) ~ 1"])
def test_without_terms_the_intercept_is_the_cace(estimator, formula):
    model = cace(TRIAL, formula, controls="x1", compliance="x2", fixed_alpha=0.3)
    res = model.fit(estimator=estimator)
    at_row = res.cace_at({"x1": [0.0]})
    close([*at_row.params, *at_row.bse], [*res.cace.params, *res.cace.bse])
    grids = (res.sensitivity([0.1], [0.2], target=name) for name in ("CACE.Intercept", "CACE"))
    close(*(grid.frame[["cace", "se"]] for grid in grids))
    # The default does not estimate the intercept apart, so here it is made to.
    study = model._study
    study.default = CompletedOutcomes(study.default.completion, study.ESTIMANDS)
    both = model.fit(estimator=estimator)._fit.effects.take(["CACE", "CACE.Intercept"])
    close(both.values, res.cace.params.item())
    close(both.cov, res.cace.bse.item() ** 2)


def test_without_terms_no_intercept_is_listed():
    res = cace(TRIAL, "y ~ 1", fixed_alpha=0).fit(cov_type="bootstrap", n_boot=9, rng=0)
    effect = pickle.loads(pickle.dumps(res.cace))
    tables = [effect.summary(), effect.summary_frame(), summary_col([effect, effect])]
    tables += [Stargazer([effect]).render_latex(), ETable([effect]).make(type="tex")]
    for table in tables:
        assert "CACE" in str(table)
        assert "Intercept" not in str(table)
    with pytest.raises(KeyError):
        effect.params["CACE.Intercept"]


OLS = smf.ols("y ~ x1 + x2 + z", TRIAL).fit(use_t=False)
NAMES, COV = tuple(OLS.params.index), OLS.cov_params().to_numpy()
LIMITS = Estimates(
    Inference(NAMES, OLS.params.to_numpy(), COV), "", "y", int(OLS.nobs), "nonrobust"
)
R, ROBUST = np.array([[0, 1, -1, 0], [0, 0, 0, 1.0]]), OLS.cov_HC3
NULL = R, R @ OLS.params + [0.03, -0.05]


@pytest.mark.parametrize(
    "name", ["conf_int", "cov_params", "t_test", "f_test", "wald_test", "wald_test_terms", "save"]
)
def test_arguments_come_in_statsmodels_order(name):
    theirs, ours = (
        list(inspect.signature(getattr(cls, name)).parameters)
        for cls in (LikelihoodModelResults, Estimates)
    )
    assert ours[: len(theirs)] == theirs


@pytest.mark.parametrize(
    "options", [{"use_t": True}, {"use_t": False}, {"cov_p": ROBUST, "use_t": True}]
)
def test_keywords_of_t_test(options):
    close(
        LIMITS.t_test(NULL, **options).summary_frame(), OLS.t_test(NULL, **options).summary_frame()
    )


@pytest.mark.parametrize(
    "options", [{"cov_p": ROBUST}, {"invcov": np.diag([900.0, 400])}, {"df_constraints": 1}]
)
def test_keywords_of_wald_test(options):
    ours, theirs = (res.wald_test(NULL, scalar=True, **options) for res in (LIMITS, OLS))
    close([ours.statistic, ours.pvalue], [theirs.statistic, theirs.pvalue])
    if "df_constraints" not in options:
        close(LIMITS.f_test(NULL, **options).fvalue, OLS.f_test(NULL, **options).fvalue)


def test_keywords_of_the_covariance_and_the_intervals():
    for options in (
        {"r_matrix": R, "other": np.eye(4)[:3]},
        {"r_matrix": R, "cov_p": ROBUST, "scale": 3},
        {"column": [2, 1], "cov_p": ROBUST},
    ):
        close(LIMITS.cov_params(**options), OLS._results.cov_params(**options))
    close(LIMITS.cov_params(scale=3), 3 * COV)
    close(LIMITS.cov_params(cov_p=OLS.cov_params().iloc[::-1, ::-1]), COV)
    for cols in ([2, 0], ["x2", "Intercept"]):
        close(LIMITS.conf_int(0.1, cols), OLS.conf_int(0.1).iloc[[2, 0]])
    with pytest.raises(ValueError, match="cov_p must be 4 by 4"):
        LIMITS.t_test("x1", np.eye(3))


def test_keywords_of_wald_test_terms():
    options = {"combine_terms": ["x"], "extra_constraints": [("mine", R)], "scalar": True}
    ours, theirs = (res.wald_test_terms(**options).table for res in (LIMITS, OLS))
    assert list(ours.index) == list(theirs.index)
    close(ours, theirs.astype(float))


def test_degrees_of_freedom_follow_the_design():
    simple, clustered = (
        cace(TRIAL, shadow="x2", cluster=own).fit(cov_type="HC0") for own in (None, "unit")
    )
    assert simple.df_resid_inference == simple.cace.df_resid_inference == simple.df_resid
    assert clustered.df_resid_inference == clustered.cace.df_resid_inference == 19
    z = clustered.cace.tvalues["CACE.x1"]
    close(clustered.cace.t_test("CACE.x1", use_t=False).pvalue, 2 * stats.norm.sf(abs(z)))
