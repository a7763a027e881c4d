"""Without a source of alpha, every default fit answers, with an allowance in its errors."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from maketables import ETable
from scipy import stats
from stargazer.stargazer import Stargazer
from statsmodels.iolib.summary2 import summary_col

import smcace
from benchmarks import trials
from benchmarks.designs import Design
from tests.fields import field
from tests.helpers import cace, close, text

ROUNDING = 1e-14
TRIAL = Design(1500, cluster_size=5, weighted=True, stratified=True).sample(0)
FIELD = field()
FIELD["early"] = (FIELD.y + FIELD.v).where(FIELD.seen.notna() | (FIELD.index % 2 == 0))
BOOTSTRAP = {"cov_type": "bootstrap", "n_boot": 30, "rng": 0}
regression = smcace.NonignorableRegression.from_formula


def allowance(estimates):
    table = estimates.summary_frame()
    return np.sqrt((table.se**2 - table.sampling_se**2).clip(0))


def by_formula(low, high, level=0.3, gap=0.15):
    return np.hypot(level * (low + high), gap * (high - low) / 2)


@pytest.mark.parametrize("stated", [(0.3, 0.15), (0.5, 0), (0, 1), 0.2])
def test_a_difference_of_means_has_the_closed_form(stated):
    res = cace(TRIAL, "y ~ 1", treatment=None, allowance=stated).fit()
    mar = cace(TRIAL, "y ~ 1", treatment=None, fixed_alpha=0).fit().cace
    sd, missing = (
        np.sqrt(smf.ols("y ~ z", TRIAL).fit().scale),
        TRIAL.y.isna().groupby(TRIAL.z).mean(),
    )
    extra = sd * by_formula(-missing[0], missing[1], *np.broadcast_to(stated, 2))
    se = np.hypot(mar.bse, extra).item()
    df, estimate = (mar.df * (se / mar.bse) ** 4).item(), mar.params.item()
    margin, pvalue = stats.t.isf(0.025, df) * se, 2 * stats.t.sf(abs(estimate) / se, df)
    expected = [estimate, se, estimate / se, pvalue, estimate - margin, estimate + margin]
    close(res.cace.summary_frame().iloc[0], [*expected, mar.bse.item()])
    close(res.cace.df, df, 0, 1e-9)
    assert not res.identified


DESIGNS = {
    "weights and clusters": (TRIAL, "y ~ x1", {"weights": "w", "cluster": "cluster"}),
    "propensity": (TRIAL, "y ~ x1", {"propensity": "C(site)"}),
    "absorbed": (FIELD, "seen ~ x | site + year", {}),
    "two-way clusters": (FIELD, "seen ~ x", {"cluster": ["site", "year"]}),
    "visits": (FIELD, "seen ~ x", {"history": ["early"]}),
    "missing treatments": (FIELD, "seen ~ x", {"treatment": "taken"}),
    "follow-up": (smcace.datasets.simulate_follow_up(rng=0), "y ~ 1", {"follow_up": "pursued"}),
}


@pytest.mark.parametrize("fit", [{}, {"cov_type": "HC0"}, BOOTSTRAP])
@pytest.mark.parametrize("name", DESIGNS)
def test_every_design_adds_the_allowance_to_the_errors_under_mar(name, fit):
    frame, formula, options = DESIGNS[name]
    res, mar = (cace(frame, formula, fixed_alpha=a, **options).fit(**fit) for a in (None, 0))
    sd = res.robustness().sd
    for target, read in ("CACE", lambda own: own.cace), ("ITT", lambda own: own.itt):
        close(read(res).params, read(mar).params)
        close(read(res).summary_frame().sampling_se, read(mar).bse)
        # A delta analysis gives the slopes by another route.
        shifted = mar.sensitivity([0, sd], [0, sd], scale="delta", by="assignment", target=target)
        extra = by_formula(*(shifted.estimates[[2, 1]] - shifted.estimates[0]))
        close(read(res)._inference.se[0], np.hypot(read(mar).bse.iloc[0], extra))
        assert (read(res).conf_int()[0] <= read(mar).conf_int()[0]).all()
        assert (read(res).conf_int()[1] >= read(mar).conf_int()[1]).all()
    close(res.first_stage.summary_frame(), mar.first_stage.summary_frame())


def test_the_compliers_means_get_it_when_treatments_are_missing_too():
    frame = FIELD.assign(taken=FIELD.d.mask(FIELD.index == FIELD.seen.first_valid_index()))
    whole, gappy = (
        cace(frame, "seen ~ 1", treatment=name, response_by="assignment").fit()
        for name in ("d", "taken")
    )
    close(allowance(gappy.complier_means), allowance(whole.complier_means), 0, 0.02)


@pytest.mark.parametrize("formula", ["seen ~ x + C(site)", "seen ~ x | site"])
def test_the_unit_is_not_muted_by_many_levels(formula):
    frame = FIELD.assign(site=FIELD.index // 24)
    expected = np.sqrt(smf.ols("seen ~ z + x + C(site)", frame).fit().scale)
    model = smcace.nonignorable_iv(formula.replace("~", "~ z +"), frame)
    close(model.robustness().sd, expected)


def test_each_of_several_arms_has_a_deviation_of_its_own():
    res = smcace.nonignorable_iv("seen ~ arm", FIELD).fit()
    sd, missing = np.sqrt(smf.ols("seen ~ arm", FIELD).fit().scale), FIELD.seen.isna()
    rates = missing.groupby(FIELD.arm).mean().to_numpy()
    shifts = 0.3**2 + 0.15**2 / 2 * (np.eye(3) - 1 / 3)
    slopes = sd * np.array([[1, 0, 0], [-1, 1, 0], [-1, 0, 1]]) * rates
    plain = smcace.nonignorable_iv("seen ~ arm", FIELD, fixed_alpha=0).fit()
    close(res.cov_params() - plain.cov_params(), slopes @ shifts @ slopes.T)


def test_the_iv_model_agrees_with_the_cace_model():
    own = smcace.nonignorable_iv("y ~ [d ~ z]", TRIAL).fit().summary_frame().loc["d"]
    close(own, cace(TRIAL, "y ~ 1").fit().cace.summary_frame().iloc[0], 0.005)


def test_groups_that_are_not_the_arms_do_not_cost_the_effect_its_gap():
    frame = FIELD.assign(half=FIELD.index % 2)
    by_half, by_arm = (
        allowance(smcace.nonignorable_iv("seen ~ [dose ~ z]", frame, response_by=by).fit())["dose"]
        for by in ("half", None)
    )
    close(by_half, by_arm, 0, 0.02)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_one_population_has_the_level_alone(link):
    res, mar = (regression("y ~ 1", TRIAL, link=link, fixed_alpha=a).fit() for a in (None, 0))
    expected = 0.3 * TRIAL.y.std() * TRIAL.y.isna().mean()
    close(res.params, mar.params, 1e-6)
    close(res.llf, mar.llf, 1e-6)
    # The probit's allowance goes through its alpha, whose scale is that of the logit only roughly.
    tolerance = 0.1 if link == "probit" else 1e-8
    close(
        [allowance(res.mean).item(), allowance(res)["outcome.Intercept"]],
        [expected] * 2,
        0,
        tolerance,
    )


def test_a_group_whose_alpha_is_fixed_gets_none():
    res = cace(TRIAL, "y ~ 1", treatment=None, fixed_alpha=(0.4, None)).fit()
    slope = res.robustness().sd * TRIAL.query("z == 1").y.isna().mean()
    close(allowance(res.cace), by_formula(0, slope))
    assert "people whose alpha is unknown" in text(res)
    assert not allowance(cace(TRIAL, fixed_alpha=0.4).fit().cace).any()


def test_few_missing_outcomes_get_it_too():
    res = cace(Design(500, response_shift=4.5).sample(0)).fit()
    assert not res.identified
    assert allowance(res.itt).item() > 0


def test_it_never_narrows_an_interval_with_few_degrees_of_freedom():
    frame = TRIAL.assign(village=2 * (TRIAL.index % 2) + TRIAL.z)
    options = {"treatment": None, "cluster": "village"}
    mar = cace(frame, "y ~ 1", fixed_alpha=0, **options).fit().cace
    for size in 0.02, 0.05, 0.1, 0.3:
        res = cace(frame, "y ~ 1", allowance=size, **options).fit().cace
        assert np.ptp(res.conf_int()) >= np.ptp(mar.conf_int()) - ROUNDING
        assert res.pvalues.item() >= mar.pvalues.item() - ROUNDING


@pytest.mark.parametrize("fit", [{}, BOOTSTRAP])
def test_the_likelihood_is_that_at_alpha_zero(fit):
    model = cace(TRIAL)
    res, mar = model.fit(**fit), cace(TRIAL, fixed_alpha=0).fit(**fit)
    pd.testing.assert_series_equal(res.params, mar.params)
    assert (
        model.loglike(res.params) == res.model.loglike(res.params.to_numpy()) == res.llf == mar.llf
    )
    close(res.predict(TRIAL.head()), mar.predict(TRIAL.head()))
    close(res.response_weights, mar.response_weights)
    close(res.summary_frame().sampling_se, mar.bse)
    assert (res.bse.filter(like=".Intercept") > mar.bse.filter(like=".Intercept"))[
        "never.Intercept"
    ]
    close(res.bse.filter(like="selection"), mar.bse.filter(like="selection"))


def test_what_follows_from_the_effect_has_it():
    frame = Design(1500, binary=True).sample(0).assign(half=lambda f: f.index % 2)
    res, mar = (cace(frame, "y ~ x1", fixed_alpha=a).fit() for a in (None, 0))
    readers = [
        lambda own: own.complier_means,
        lambda own: own.cace_by("half"),
        lambda own: own.cace_at({"x1": [0, 1]}),
    ]
    for read in readers:
        close(read(res).summary_frame().sampling_se, read(mar).bse)
        assert (read(res).bse > read(mar).bse).all()
    assert np.ptp(res.anderson_rubin.intervals) > np.ptp(mar.anderson_rubin.intervals)
    close(res.cace.t_test("CACE = 0").pvalue, res.cace.pvalues["CACE"])
    close(res.cace.wald_test("CACE = 0").pvalue, res.cace.pvalues["CACE"])
    close(res.cace.cov_params().loc["CACE", "CACE"], res.cace.bse["CACE"] ** 2)


def test_imputations_vary_by_it():
    frame = Design(4000).sample(0)
    res = cace(frame, "y ~ 1", treatment=None, allowance=(1, 0)).fit()
    means = [own.y[frame.y.isna()].mean() for own in res.impute(60, rng=0)]
    # Three standard errors of an SD from 60 draws.
    close(np.std(means), res.robustness().sd, 0, 0.3)


@pytest.mark.parametrize(
    "stated", [-0.1, (0.3, np.nan), (0.1, 0.2, 0.3), "wide", None, (np.inf, 0)]
)
def test_an_impossible_allowance_is_refused(stated):
    with pytest.raises(ValueError, match="allowance must be two numbers"):
        cace(TRIAL, allowance=stated)


def test_the_assumption_travels_with_every_table_and_file():
    res, iv = cace(TRIAL).fit(), smcace.nonignorable_iv("y ~ [d ~ z]", TRIAL).fit()
    mean = regression("y ~ x1", TRIAL).fit()
    measured = f"{TRIAL.y.count():,} of 1,500 measured"
    for estimates in res, res.cace, res.itt, iv, mean, mean.mean:
        for own in estimates, pickle.loads(pickle.dumps(estimates)):
            tables = summary_col([own]).as_text(), Stargazer([own]).render_html()
            for table in *tables, ETable([own]).make(type="tex"):
                assert "missing at random, with allowance" in table
                assert measured in table
            assert "missing at random" in own.summary_frame().attrs["cautions"][0]
            assert "missing at random" in own.summary().as_csv()
    assert mean.model.fit(estimator="ml", cov_type="sandwich").model.endog_names == "y"
    assert measured in ETable([cace(TRIAL, fixed_alpha=0).fit().cace]).make(type="tex")


@pytest.mark.parametrize("options", [{}, {"shadow": "x"}])
def test_no_table_is_surer_than_a_widened_interval(options):
    res = cace(trials.response(0, "class"), "y ~ 1", controls="x", **options).fit()
    for own in res.cace, res.itt, pickle.loads(pickle.dumps(res)).cace:
        row = own.summary_frame().iloc[0]
        reach = max(row.upper - row.estimate, row.estimate - row.lower)
        assert reach > 1.1 * min(row.upper - row.estimate, row.estimate - row.lower)
        close(stats.t.isf(0.025, own.df.iloc[0]) * row.se, reach)
        close([row.z, own.cov_params().iloc[0, 0]], [row.estimate / row.se, row.se**2])
        assert f"({row.se:.3f})" in Stargazer([own]).render_html()


def test_the_bundled_data_give_everything():
    model = smcace.nonignorable_cace(
        "np.log1p(earnings) ~ S + Exper + I(Exper**2)",
        smcace.datasets.load_chip(),
        assignment="Z",
        treatment="D",
        weights="weight",
    )
    res = model.fit(cov_type="bootstrap", n_boot=20, rng=0)
    assert np.isfinite([*res.params, *res.bse, res.llf, *res.cace.bse, *res.itt.bse]).all()
    assert "Allowing for selective dropout" in text(res)


def test_the_bundled_shifts_bear_out_the_defaults():
    shifts = smcace.datasets.load_dropout_shifts().query("comparison == 'first wave'")
    assert shifts.notna().all(axis=None)
    close(np.sqrt(np.mean(shifts.level**2 - shifts.level_se**2)), 0.3, 0.1)
    assert np.mean(shifts.gap.abs() < 1.96 * np.hypot(shifts.gap_se, 0.15)) > 0.9
