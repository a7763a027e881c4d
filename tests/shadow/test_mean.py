"""ShadowMean against reference values, stacked equations and numerical derivatives."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from statsmodels.tools.numdiff import approx_fprime

import smcace
from benchmarks.shadow import TWO_MODELS_MEAN, curved, linear, two_models
from smcace import DataError, DataWarning, IdentificationError
from smcace.core.tape import Variable
from smcace.estimators import response_model
from tests.helpers import close, public, reference
from tests.shadow.checks import check_influence, linearised, mean_model, regression, rng

METHODS = [({}, "logit"), ({"augment": "I(u**2)"}, "logit"), ({}, "kernel")]


def test_reference_values():
    res = mean_model(reference("shadow_mean"), "y ~ x1", shadow="x2").fit(cov_type="HC0")
    close(res.params, [0.679142, 1.414118, 0.271597], 1e-5)
    close(res.mean.params, 1.0238863, 1e-5)
    close([res.bse["alpha"], res.mean.bse["mean"]], [0.0678, 0.0303], 5e-5)
    close(res.roots, [[0.679142, 1.0238863]], 1e-5)


def test_binary_outcome_by_hand():
    frame = pd.DataFrame({"y": [1.0] * 420 + [0.0] * 180 + [np.nan] * 400})
    model = mean_model(frame, "y ~ 1", shadow=None, fixed_alpha=np.log(2))
    close(model.fit().mean.params, 0.6354, 5e-5)
    close(model.sensitivity([0, np.log(2)]).frame["mean"], [0.7, 0.6354], 5e-5)


def test_doubly_robust_fit_solves_the_stacked_equations():
    frame = two_models(rng())
    r, y, s = frame.y.notna().to_numpy(), frame.y.fillna(0).to_numpy(), frame.s.to_numpy()
    v = np.vander(frame.u, 3, increasing=True)

    def stack(p):
        o = r * np.exp(-p[1] * y - v[:, :2] @ p[2:4])
        rho, rest_s, rest_y = o - ~r, s - v @ p[4:7], y - v @ p[7:]
        rows = y + rho * rest_y - p[0], rho * rest_s, *(rho * v.T[:2])
        return np.array([*rows, *(o * rest_s * v.T), *(o * rest_y * v.T)])

    root = optimize.root(lambda p: stack(p).mean(axis=1), np.zeros(10) + 0.3, tol=1e-12).x
    slope = approx_fprime(root, lambda p: stack(p).sum(axis=1), centered=True)
    errors = np.linalg.norm(np.linalg.solve(slope, stack(root)), axis=1)
    res = mean_model(frame, augment="I(u**2)").fit(cov_type="HC0")
    close([*res.mean.params, *res.params], root[:4], 1e-7)
    close([*res.mean.bse, *res.bse], errors[:4], 1e-6)


def test_either_model_suffices_and_neither_fails():
    frame = two_models(rng(), 30_000)

    def z(formula, **options):
        mean = mean_model(frame, formula, **options).fit().mean
        return abs(mean.t_test(f"mean = {TWO_MODELS_MEAN}").tvalue)

    # Naming a term in augment keeps the default from bending the regressions itself.
    both_wrong = z("y ~ u", augment="u")
    assert max(z("y ~ u + I(u**2)"), z("y ~ u", augment="I(u**2)")) < 3 < 6 < both_wrong
    assert "changes nothing" in mean_model(frame.head(2000), augment="u").fit().notes[-1]


@pytest.mark.parametrize(("options", "odds"), METHODS)
def test_influence_is_the_derivative_in_the_weights(options, odds):
    frame = curved(rng(), axes=2).assign(w=rng(1).uniform(1, 3, 1000))
    model = mean_model(frame, "y ~ u + v + g", weights="w", **options)
    res = model.fit(odds=odds, cov_type="HC0")
    effects, replicate = linearised(res)
    assert effects.names == ("mean", "alpha")
    check_influence(replicate, effects.influence, 1e-4)
    close(res.mean.bse, np.linalg.norm(effects.take("mean").influence))

    completion, alpha = res._completion, effects.take("alpha")
    params = response_model._response(
        "", completion, Variable.estimated(alpha.values, alpha.influence)
    )

    def refit(factors):
        again = completion.resampled(factors), Variable(replicate(factors)[1])
        return response_model._response("", *again).values

    check_influence(refit, params.influence, 1e-4)
    close(res.bse, np.linalg.norm(params.influence, axis=0))


@pytest.mark.parametrize(("options", "odds"), METHODS)
def test_order_units_and_weight_scale_do_not_matter(options, odds):
    frame = linear(rng()).assign(w=rng(1).uniform(1, 3, 1000), c=np.arange(1000) // 4)
    moved = frame.assign(y=1e4 + 50 * frame.y, u=7 - 3 * frame.u, w=frame.w * 1e3)[::-1]
    options = options | {"shadow": "C(s)", "weights": "w", "cluster": "c"}
    one, other = (mean_model(f, **options).fit(odds=odds) for f in (frame, moved))
    close((other.mean.conf_int() - 1e4) / 50, one.mean.conf_int(), 1e-6)
    close(
        50 * np.array(other.weak_identification_set.intervals),
        one.weak_identification_set.intervals,
        1e-6,
    )
    close([*other.j_test, other.strength], [*one.j_test, one.strength], 1e-5)


@pytest.mark.parametrize("odds", ["logit", "kernel"])
def test_bootstrap_agrees_with_the_sandwich_and_survives_saving(odds):
    model = mean_model(linear(rng()))
    # The tolerance is nearly four Monte Carlo errors of 1 / sqrt(2 n_boot).
    res = model.fit(odds=odds, cov_type="bootstrap", n_boot=80, rng=0)
    close(res.mean.bse, model.fit(odds=odds).mean.bse, 0, 0.3)
    at_fit = res.sensitivity(res.params["alpha"], scale="raw").frame["mean"]
    close(at_fit, res.mean.params)
    text = res.summary().as_text()
    res.remove_data()
    assert pickle.loads(pickle.dumps(res)).summary().as_text() == text
    assert max(map(len, text.splitlines())) <= 88
    assert model.fit().identified


def test_arrays_give_the_formula_fit():
    frame = linear(rng())
    exog = np.column_stack([np.ones(1000), frame.u])
    res = smcace.ShadowMean(frame.y.to_numpy(), exog, shadow=frame.s.to_numpy()).fit()
    close(res.summary_frame(), mean_model(frame).fit().summary_frame())


def test_j_test_finds_an_invalid_shadow_variable():
    res = mean_model(linear(rng(), 4000, violation=0.7), shadow="C(s)").fit()
    assert res.j_test.pvalue < 1e-4
    assert res.weak_identification_set.intervals == ()
    assert "disagree" in res.summary().as_text()


def test_the_set_ends_where_the_criterion_is_critical():
    model = mean_model(linear(rng()))
    ((low, high),) = model.fit().weak_identification_set.intervals
    (rows,) = model._study.default.completion.groups
    criterion = rows.criterion(rows.search_grid(0))
    close(
        [criterion.statistic(a) for a in (low, high)],
        stats.chi2.isf(0.05, 1),
        1e-6,
    )


def test_weak_fits_list_every_root_and_widen_their_intervals():
    counts = set()
    for seed in range(15):
        model = mean_model(linear(rng(seed), weak=True).head(400))
        with warnings.catch_warnings(record=True, action="always") as caught:
            res = model.fit()
        if not res.identified or res.strength >= 10:
            continue
        assert "is weak" in str(caught[0].message)
        counts.add(min(len(res.roots), 2))
        low, high = res.mean.conf_int().loc["mean"]
        at_fit = res.sensitivity(res.params["alpha"], scale="raw").frame["se"][0]
        assert len(res.roots) or res.mean.bse["mean"] > 1.5 * at_fit
        assert res.roots["mean"].between(low, high).all()
        for alpha in res.roots["alpha"]:
            (rows,) = model._study.default.completion.groups
            close(rows.odds(alpha).rho @ rows.shadows, 0, 1e-6)
        text = res.summary().as_text()
        assert text.index("95% set") < text.index("Mean of the outcome")
        assert ("equally well" in text, "no solution" in text) == (
            len(res.roots) > 1,
            res.roots.empty,
        )
    assert counts == {0, 1, 2}


def test_what_is_not_identified_gives_no_number():
    frame = linear(rng())
    fits = (
        mean_model(frame, shadow=None).fit(),
        mean_model(frame, alpha_sign="negative").fit(),
        mean_model(frame).fit(alpha_range=(-1, -0.5)),
    )
    for res in fits:
        assert "NOT IDENTIFIED" in res.summary().as_text()
        with pytest.raises(IdentificationError, match="To go on"):
            _ = res.mean
    close(mean_model(frame).fit(alpha_range=(0.1, 1.5)).params, mean_model(frame).fit().params)


@pytest.mark.parametrize("odds", ["logit", "kernel"])
def test_nothing_missing_gives_the_ordinary_mean(odds):
    frame = linear(rng()).dropna()
    with pytest.warns(DataWarning, match="nothing to correct"):
        res = mean_model(frame).fit(odds=odds)
    close([*res.mean.params, *res.mean.bse], [frame.y.mean(), stats.sem(frame.y)])
    assert "no alpha" in res.summary().as_text()


def test_bad_input():
    frame = linear(rng())
    with pytest.raises(DataError, match="'s' is also among"):
        mean_model(frame, "y ~ u + s")
    with pytest.raises(DataError, match="'s' is a shadow variable"):
        mean_model(frame, augment="s:u")
    with pytest.raises(IdentificationError, match="do not overlap"):
        mean_model(frame.assign(u=frame.u + 20 * frame.y.isna())).fit()
    for options in ({"bandwidth": 2}, {"alpha_range": (1, 0)}, {"odds": "kernal"}):
        with pytest.raises(ValueError, match=next(iter(options))):
            mean_model(frame).fit(**options)
    with pytest.warns(DataWarning, match="respondents in effect"):
        mean_model(frame, fixed_alpha=20).fit()


@pytest.mark.parametrize(("sex", "published", "se"), [(1, 28.245, 0.22), (2, 38.245, 0.18)])
def test_nhanes_body_fat(sex, published, se):
    frame = public("nhanes_bodyfat")
    model = mean_model(frame, "dxa ~ age", shadow="bmi", subset=(frame.gen == 1) == (sex == 1))
    close(model.fit().mean.params, published, se / 2)


def test_actg175_complete_cases_overstate_the_cd4_count():
    frame, formula = public("actg175"), "cd496 ~ C(arms) + offtrt + age + karnof"
    res = mean_model(frame, formula, shadow="cd40 + cd420").fit()
    lower, upper = res.mean.conf_int().loc["mean"]
    assert upper < frame.cd496.mean()
    assert res.j_test.pvalue > 0.05
    other = regression(frame, formula, shadow="cd40 + cd420").fit()
    assert lower < other.mean.params["mean"] < upper
