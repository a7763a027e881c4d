"""Alpha keeps its meaning, and missing at random stays right, where rows are few for the design."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit

import smcace
from benchmarks import shadow, studies
from tests.helpers import cace, close, text

BY_ARM = {"response_by": "assignment"}


def rng(seed=0):
    return np.random.default_rng(seed)


def errors(effect, truth=studies.EFFECT):
    return abs(effect.params.iloc[0] - truth) / effect.bse.iloc[0]


def shift(frame, alpha, formula="y ~ 1", **options):
    """How far alpha moves the missing outcomes of the assigned."""
    model = cace(frame, formula, treatment=None, **options)
    moves = model.sensitivity(0, [0, alpha], scale="raw").frame["cace"]
    return np.diff(moves).item() / frame.y[frame.z == 1].isna().mean()


def at_random(seed, n, law="normal"):
    g = rng(seed)
    site, error = np.arange(n) // 10, getattr(g, law)(size=n)
    frame = pd.DataFrame({"z": np.arange(n) % 2, "site": site, "pair": np.arange(n) // 2})
    return frame.assign(y=np.where(g.random(n) < 0.7, error, np.nan), early=g.normal(size=n))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("options", [{}, {"history": ["early"]}, {"absorb": "block"}])
def test_with_site_dummies_alpha_shifts_a_normal_outcome_by_its_variance(seed, options):
    frame = at_random(seed, 1200).assign(block=lambda f: f.index // 2 % 3)
    # A variance from 400 residuals has an error of 7%; the shift used to be half as large.
    close(shift(frame, 0.5, controls="C(site)", **options), -0.5, 0, 0.22)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("alpha", [-0.25, 0.8])
def test_in_pairs_alpha_shifts_an_exponential_outcome_as_the_closed_form_says(seed, alpha):
    frame = at_random(seed, 60_000, "exponential")
    close(shift(frame, alpha, "y ~ 1 | pair"), 1 / (1 + alpha) - 1, 0, 0.12)


@pytest.mark.parametrize(
    ("draw", "formula", "options", "truth"),
    [
        (studies.skewed_pairs, "y ~ 1 | pair", {"controls": "x", "fixed_alpha": (0, 0.8)}, 0.3),
        (studies.rare_event, "y ~ 1 | site", {"fixed_alpha": (-1, 1)}, 0),
        (studies.varying_blocks, "y ~ 1 | block", {"fixed_alpha": 0}, 0.3),
        (studies.unequal_blocks, "y ~ 1 | block", {"fixed_alpha": 0}, 0.3),
        (studies.curved, "y ~ 1", {"controls": "x", "fixed_alpha": 0}, 0.3),
        (
            lambda g: studies.visits(g, 2000, 3, 0.3, 2),
            "y ~ 1",
            {"controls": "v0", "history": ["v1", "v2"], "fixed_alpha": 0},
            0.3,
        ),
    ],
)
def test_a_large_sample_recovers_the_effect(draw, formula, options, truth):
    copies = [draw(rng(seed)) for seed in range(25)]
    frame = pd.concat(copies, keys=range(25), names=["copy"]).reset_index(level=0)
    for level in {"pair", "site", "block"} & {*frame}:
        frame[level] += 1000 * frame["copy"]
    assert errors(cace(frame, formula, **options, **BY_ARM).fit().cace, truth) < 3.5


@pytest.mark.parametrize(
    "options",
    [{"fixed_alpha": (0.3, 0.7)}, {"fixed_alpha": 0.5, "history": ["early"]}, {"shadow": "early"}],
)
def test_crowded_errors_agree_with_the_bootstrap(options):
    g = rng()
    frame = pd.DataFrame(g.normal(size=(500, 13))).add_prefix("x").rename(columns={"x0": "early"})
    z, y = np.arange(500) % 2, 1.5 * frame.early + g.normal(size=500)
    frame = frame.assign(z=z, d=z * (g.random(500) < 0.7))
    frame["y"] = y.where(g.random(500) < expit(1 + 0.4 * y))
    controls = [f"x{j}" for j in range(1, 13)]
    model = cace(frame, "y ~ 1", controls=controls, **options)
    assert model._study.spec.is_crowded
    # The tolerance is over three Monte Carlo errors of 1 / sqrt(2 n_boot).
    close(model.fit(n_boot=80, rng=0).cace.bse, model.fit().cace.bse, 0, 0.25)


@pytest.mark.parametrize("seed", range(3))
def test_with_few_completers_it_is_the_mixed_models_conditional_mean(seed):
    frame = studies.visits(rng(seed), 36, 5, 0, 2.5)
    visits, filled = ["v1", "v2", "v3", "v4"], frame.copy()
    for k, name in enumerate([*visits, "y"]):
        fit = smf.ols(f"{name} ~ {' + '.join(['z', 'v0', *visits[:k]])}", frame).fit()
        filled[name] = frame[name].fillna(fit.predict(filled))
    res = cace(frame, "y ~ 1", treatment=None, controls="v0", history=visits, fixed_alpha=0).fit()
    close(res.itt.params, smf.ols("y ~ z + v0", filled).fit().params["z"])
    assert "share their slopes" in text(res)


def test_curvature_is_named_and_ignores_units_and_order():
    frame = studies.curved(rng())
    res = cace(frame, "y ~ 1", controls="x").fit()
    other = cace(frame.assign(x=100 - 7 * frame.x).iloc[::-1], "y ~ 1", controls="x").fit()
    close(other.cace.summary_frame(), res.cace.summary_frame(), 1e-7)
    assert "both curved in x" in text(res)
    assert "curved" not in text(cace(frame, "y ~ 1", controls="x + I(x**2)").fit())


@pytest.mark.parametrize("options", [{"absorb": "block"}, {"controls": "C(block)"}])
def test_unequal_shares_give_the_estimate_of_propensity(options):
    frame = studies.unequal_blocks(rng()).dropna()
    res = cace(frame, "y ~ 1", **options).fit()
    stated = cace(frame, "y ~ 1", propensity="C(block)").fit()
    close(res.cace.summary_frame(), stated.cace.summary_frame(), 1e-5, 1e-4)
    assert "so the effect is the average one" in text(res)
    assert res.diagnostics().frame.loc["balance", "status"] == "not run"


def test_two_stage_least_squares_says_how_it_weights_unequal_shares():
    res = smcace.nonignorable_iv("y ~ [d ~ z] | block", studies.unequal_blocks(rng())).fit()
    assert "more weight to the levels with even shares" in text(res)


@pytest.mark.parametrize("options", [{}, {"history": ["early"]}])
def test_a_site_without_respondents_in_one_arm_keeps_its_own_level(options):
    frame = at_random(0, 2000).assign(site=lambda f: f.index // 200)
    frame = frame.assign(y=frame.y.mask((frame.site == 0) & (frame.z == 1)))
    fits = [
        cace(data, "y ~ 1", treatment=None, controls="C(site)", fixed_alpha=0, **options).fit()
        for data in (frame, frame.assign(y=frame.y + 100 * (frame.site == 0)))
    ]
    close(fits[1].itt.params, fits[0].itt.params, 1e-6)
    assert "the effect that the other groups show there" in text(fits[0])


def test_an_estimated_alpha_does_not_take_up_curvature():
    # With straight regressions, the bias here is over 0.1.
    frame = shadow.two_models(rng(), 20_000)
    res = smcace.ShadowMean.from_formula("y ~ u", frame, shadow="s").fit()
    assert abs(res.mean.params["mean"] - shadow.TWO_MODELS_MEAN) < 0.07
