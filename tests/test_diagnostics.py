"""Each check fires on data that violate its assumption, and stays quiet on clean data."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats
from scipy.special import expit

import smcace
from benchmarks.designs import Design
from smcace.analyses.checks.check import Bins
from smcace.core.links import LINKS
from smcace.findings import WeakShadowSet
from smcace.likelihood.normality import CellLaw
from smcace.missing.balance import BalanceTest
from tests.helpers import cace, close, public, text

N = 6000
RNG = np.random.default_rng(11)
CLEAN = Design(N, alpha=(-0.3, 0.6)).sample(10).assign(noise=RNG.normal(size=N))
CLEAN["proxy"] = CLEAN.y_full + RNG.normal(size=N)
UNIFORM = RNG.random(N)


def responding(log_odds, frame=CLEAN):
    return frame.assign(y=frame.y_full.where(expit(log_odds) > UNIFORM))


def checks(frame, formula="y ~ x1 + x2", **options):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return cace(frame, formula, **({"shadow": "x2"} | options)).diagnostics()


def few_compliers():
    """Assignment alternates among takers and among others, but for 60 who follow it."""
    frame = Design(shares=(0.5, 0.5)).sample(1)
    alternating = frame.groupby("d").cumcount() % 2
    return frame.assign(z=alternating.where(frame.index >= 60, frame.d))


def symmetric_heavy_tails():
    """Each arm's outcomes are all but symmetric, so alpha and minus alpha fit about as well."""
    y = np.r_[stats.t.ppf((np.arange(300) + 0.45) / 300, 4), np.full(150, np.nan)]
    return pd.concat(pd.DataFrame({"y": y + arm, "z": arm, "d": arm}) for arm in (0, 1))


VIOLATIONS = {
    "first stage": lambda: checks(few_compliers()),
    "balance": lambda: checks(CLEAN.assign(x1=CLEAN.x1 + 0.2 * CLEAN.z)),
    "instrument inequalities": lambda: checks(CLEAN.assign(y=CLEAN.y + 4 * CLEAN.z)),
    "response by cell": lambda: checks(responding(0.5 * CLEAN.y_full + CLEAN.z)),
    "response by covariate": lambda: checks(responding(0.5 * CLEAN.y_full + (CLEAN.x1 - 1) ** 2)),
    "response near zero": lambda: checks(responding(3 * CLEAN.y_full - 4), fixed_alpha=3),
    "outcome law": lambda: checks(Design(N, errors="skewed").sample(0)),
    "shadow strength": lambda: checks(CLEAN, "y ~ x1", shadow="noise"),
    "over-identification": lambda: checks(
        responding(0.5 * CLEAN.y_full + 0.7 * CLEAN.x2), shadow="x2 + proxy"
    ),
    "likelihood against moments": lambda: checks(Design(N, errors="skewed", shadow=0.3).sample(0)),
    "rival modes": lambda: checks(symmetric_heavy_tails(), "y ~ 1", shadow=None),
}
LIKELIHOOD = {"outcome law", "likelihood against moments", "rival modes"}
RESPONSE = {"response by cell", "response by covariate"}
# What else each violation makes untrue.
CONSEQUENCES = {
    # The compliers' strata have next to no rows.
    "first stage": LIKELIHOOD,
    "balance": set(),
    # Assignment shifts the outcome, which neither the strata nor the response model allows.
    "instrument inequalities": LIKELIHOOD | RESPONSE,
    # A wrong response model biases alpha, and the likelihood in another way.
    "response by cell": {"likelihood against moments"},
    "response by covariate": {"response by cell", "likelihood against moments"},
    "over-identification": RESPONSE | {"likelihood against moments"},
    # A few respondents carry the fitted rates, so their tests lose their level.
    "response near zero": RESPONSE,
    # Without a shadow variable only the shape speaks of alpha, and the checks are made at 0.
    "shadow strength": {"rival modes", "response by cell"},
    # All three come from outcomes that are not normal.
    **dict.fromkeys(LIKELIHOOD, LIKELIHOOD),
}
QUIET = checks(CLEAN, shadow="x2 + proxy")


def alarms(found):
    """
    Return the checks that warn beyond chance.

    One in a hundred sound tests warns. This file reads some 50 of them, so one counts only at a
    level that keeps the chance of any false alarm under 1 in 1,000.
    """
    frame = found.frame
    warns, tested = frame.status == "warning", frame.pvalue.notna()
    assert warns[tested].equals(frame.pvalue[tested] < 0.01)
    return set(frame.index[warns & ~(frame.pvalue > 1e-5)])


@pytest.mark.parametrize("name", VIOLATIONS)
def test_a_violation_fires_its_check_and_no_unrelated_one(name):
    found = VIOLATIONS[name]()
    assert found.frame.status[name] == "warning"
    assert found.frame.advice[name]
    assert alarms(found) <= {name} | CONSEQUENCES[name]


def test_every_check_runs_on_clean_data_and_none_fires():
    assert "not run" not in set(QUIET.frame.status)
    assert not alarms(QUIET)


def test_every_check_has_a_violation():
    assert list(QUIET.frame.index) == list(VIOLATIONS)


@pytest.mark.parametrize("binary", [False, True])
def test_weights_clusters_and_a_propensity_raise_no_false_alarm(binary):
    frame = Design(N, binary=binary, stratified=True, cluster_size=5, alpha=(-0.3, 0.6)).sample(0)
    found = checks(
        frame.assign(w=1 + frame.index % 3), weights="w", cluster="cluster", propensity="site"
    )
    assert found.frame.pvalue.count() >= 3
    assert not alarms(found)


def test_nothing_claims_to_test_a_single_shadow_variable_or_an_absent_alpha():
    assert checks(CLEAN).frame.status["over-identification"] == "not run"
    assert "checks are made at 0" in text(checks(CLEAN, shadow=None))
    assert checks(CLEAN.assign(y=CLEAN.y_full), "y ~ 1", shadow=None).response_rates.empty


def test_the_flow_counts_everyone():
    counts = pd.crosstab([CLEAN.z, CLEAN.d], CLEAN.y.isna())
    close(QUIET.flow.loc["Z=1, then D=0", ["seen", "missing"]], counts.loc[1, 0])
    assert QUIET.flow.rows[["Z=0", "Z=1"]].sum() == N


def test_class_means_match_the_simulations_classes():
    frame = Design(40000, shares_vary=True).sample(0)
    means = checks(frame).classes.loc["x1", ["always", "never", "complier"]]
    close(means, frame.groupby("type").x1.mean(), 0.05)


def test_quantile_residuals_are_standard_normal_under_the_model():
    assert QUIET.residuals.isna().equals(CLEAN.y.isna())
    residuals = QUIET.residuals.dropna()
    # Fitted residuals are nearer to their law than a sample is, so this test is conservative.
    assert stats.kstest(residuals, "norm").pvalue > 0.05
    close([residuals.mean(), residuals.std()], [0, 1], 3 / np.sqrt(len(residuals)))


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("alpha", [0, 0.4, -1.2, 3, -6])
def test_quantiles_are_the_integrals_of_the_respondents_density(link, alpha):
    rng, cdf = np.random.default_rng(0), {"logit": special.expit, "probit": special.ndtr}[link]
    y, baseline, share = 2 * rng.standard_normal(12), rng.normal(0.5, 1.5, 12), rng.random(12)
    means, sigmas = rng.standard_normal((2, 12)), np.array([[0.7], [1.3]])
    shares, rows = np.array([share, 1 - share]), np.arange(12)
    law = CellLaw(rows, y, rows >= 0, shares, means, sigmas, alpha, baseline, LINKS[link])
    grid = np.linspace(-15, 15, 60_001)[:, None]
    density = (shares * stats.norm.pdf(grid[:, None], means, sigmas)).sum(axis=1)
    below = integrate.cumulative_simpson(
        density * cdf(alpha * grid + baseline), x=grid[:, 0], axis=0, initial=0
    )
    close(law.response_rates(), below[-1], 0, 1e-6)
    close(
        law.quantiles(), [np.interp(y[i], grid[:, 0], below[:, i]) for i in rows] / below[-1], 1e-5
    )


@pytest.mark.parametrize("levels", [2, 4, 5, 7, 10**9])
@pytest.mark.parametrize("size", [3, 41, 1000])
def test_bins_are_quartiles_in_which_ties_stay_together(levels, size):
    values = pd.Series(np.random.default_rng(size).binomial(levels - 1, 0.3, size))
    groups = (
        values
        if values.nunique() <= 4
        else values.map(lambda v: (v > values.quantile([0.25, 0.5, 0.75])).sum())
    )
    bins, expected = Bins(values.to_numpy(), 4), values.groupby(groups).agg(["min", "max", "size"])
    close(np.transpose([bins.lows, bins.highs, bins.sizes]), expected)
    close(bins.dummies(), pd.get_dummies(groups, dtype=float))


@pytest.mark.parametrize("moved_by_all", [False, True])
def test_a_balance_test_is_the_wald_test_of_the_gaps_derivatives_in_the_weights(moved_by_all):
    data = Design(300, weighted=True).sample(0)
    completion = cace(data, shadow="x2", weights="w")._study.common
    group, n = completion.groups[1], len(data)
    dummies = Bins(data.x1.to_numpy()[group.rows], 3).dummies(1)
    on_alpha = np.random.default_rng(0).normal(0, 0.01, n) * (moved_by_all | (data.d == 1))

    def totals(factors):
        odds = completion.resampled(factors).groups[1].odds(0.4 + on_alpha @ (factors - 1))
        return (odds.weights * odds.rho) @ dummies

    steps = 1e-4 * np.eye(n)
    influence = np.array([totals(1 + step) - totals(1 - step) for step in steps]) / 2e-4
    statistic = totals(np.ones(n)) @ np.linalg.solve(influence.T @ influence, totals(np.ones(n)))
    close(
        BalanceTest(group, 0.4, on_alpha.to_numpy()).pvalue(dummies),
        stats.chi2(2).sf(statistic),
        1e-5,
    )
    # A subset that the odds were fitted to leaves nothing to test.
    assert np.isnan(BalanceTest(group, 0.4, on_alpha.to_numpy()).pvalue(np.ones((len(dummies), 1))))


def test_balance_leaves_out_a_later_shadow_variable_where_a_covariate_was_filled_in():
    rng = np.random.default_rng(0)
    later = CLEAN.y_full + rng.standard_normal(len(CLEAN))
    data = CLEAN.assign(later=later, x1=CLEAN.x1.mask(rng.random(len(CLEAN)) < 0.4))
    options = {"controls": "x1", "missing": "indicator"}
    one, other = (checks(data, "y ~ 1", shadow=own, **options) for own in ("later", None))
    pd.testing.assert_frame_equal(one.balance, other.balance)
    close(one.frame.pvalue["balance"], other.frame.pvalue["balance"])


def test_an_imbalance_in_who_lacks_a_covariate_is_not_sent_to_the_propensity():
    data = CLEAN.assign(x1=CLEAN.x1.mask((CLEAN.index % 10 <= CLEAN.z) & (CLEAN.index % 3 > 0)))
    row = checks(data, "y ~ x2", controls="x1").frame.loc["balance"]
    assert "missing(x1)" in row.finding
    assert "collected after assignment" in row.advice


@pytest.mark.parametrize(("ends", "is_doubted"), [((-1, 1), False), ((-2, -1), True)])
def test_a_weak_shadow_set_that_leaves_out_the_estimate_is_doubted(ends, is_doubted):
    res = cace(Design(shadow=0).sample(0), shadow="x2").fit()
    found = WeakShadowSet((tuple(np.add(ends, res._fit.effects.values[0])),))
    res._fit = replace(res._fit, findings=(found, *res._fit.findings))
    assert ("PERHAPS INVALID" in str(res.summary())) == is_doubted


def test_job_corps_earlier_earnings_are_a_doubtful_shadow_variable_for_wages():
    # They predict who has a wage, but not the wage.
    data, controls = public("job_corps"), "female + age + black + hisp + hgc + np.log1p(earn_yr)"
    options = {"assignment": "z", "controls": controls, "shadow": "np.log1p(wkearnr)"}
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        res = smcace.nonignorable_cace("logwage_208 ~ 1", data, **options).fit()
    assert "PERHAPS INVALID" in str(res.summary())
