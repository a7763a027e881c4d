"""The SACE model against a plain transcription of its density, and against simulated truth."""

import copy
import io
import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import approx_fprime
from scipy.special import expit, softmax

import smcace
from benchmarks.bayes import skewed_trial
from smcace import BayesianSACE, DataError, IdentificationError
from smcace.bayes.sace_mixture import Mixture, skew_statistic
from smcace.bayes.sace_sampler import Mode, Sampler, climb
from smcace.bayes.sace_specification import scaled
from smcace.datasets import simulate_truncation
from smcace.likelihood.normality import SkewedStrata
from tests.helpers import close, text

SHORT = pytest.mark.filterwarnings("ignore:The sampler did not converge")


def mixture_of(model):
    return Mixture(model._study.sample.y, scaled(model._study.sample), model._study.spec)


def sace(frame, formula="y ~ x1 + x2", **options):
    return BayesianSACE.from_formula(formula, frame, treatment="d", survived="survived", **options)


def likelihood(frame, p, alphas, response):
    """Each row's term for each stratum, from parameters as the results show them."""

    def linear(block):
        return p[f"{block}.Intercept"] + p[f"{block}.x1"] * frame.x1.to_numpy()

    names, (nodes, mass) = ["LL", "LD", "DL", "DD"], np.polynomial.hermite_e.hermegauss(60)
    terms = softmax([0 * frame.x1] + [linear(f"strata_{k}") for k in names[1:]], axis=0)
    for i, (y, d, alive) in enumerate(frame[["y", "d", "survived"]].itertuples(index=False)):
        for k, name in enumerate(names):
            if (name[1 - d] == "L") != alive:
                terms[k, i] = 0
            elif alive:
                mean, sd = linear(name)[i] + p["sace"] * d * (k == 0), p[f"{name}.sigma2"] ** 0.5
                odds = linear(response.format(name=name, d=d))[i]
                lost = mass @ expit(-odds - alphas[d] * (mean + sd * nodes)) / mass.sum()
                seen = np.exp(-(((y - mean) / sd) ** 2) / 2) / sd * expit(odds + alphas[d] * y)
                terms[k, i] *= lost if np.isnan(y) else seen
    return terms


@pytest.mark.parametrize(
    ("missingness", "response"),
    [("by-stratum", "response_{name}{d}"), ("ignorable", "response{d}")],
)
def test_density_gradient_and_membership(missingness, response):
    frame = simulate_truncation(60, nonresponse=True, rng=0)
    frame = frame.assign(y=10 + 3 * frame.y, x1=5 - 2 * frame.x1)
    model = sace(frame, "y ~ x1", missingness=missingness, fixed_alpha=(-0.2, 0.3))
    mixture, gaps = mixture_of(model), []
    for theta in np.random.default_rng(0).normal(0, 0.5, (3, len(mixture.precision))):
        p = {k: v[0] for k, v in mixture.parameters(theta[None]).items()}
        terms = likelihood(frame, p | {"sace": mixture.effect(theta)}, (-0.2, 0.3), response)
        variances = np.array([p[f"{k}.sigma2"] for k in ("LL", "LD", "DL")])
        shape, scale = model._study.spec.prior["variance"]
        prior = (stats.invgamma.logpdf(variances, shape, scale=scale) + np.log(variances)).sum()
        prior -= mixture.precision @ theta**2 / 2
        state = mixture(theta)
        gaps.append(state.value - np.log(terms.sum(axis=0)).sum() - prior)
        close(state.membership, (terms / terms.sum(axis=0))[:, mixture.order], 1e-6)
        close(state.gradient, approx_fprime(theta, lambda t: mixture(t).value, 1e-7), 1e-3)
    close(gaps, gaps[0], 1e-5)


@SHORT
def test_a_tiny_trial_matches_importance_sampling():
    nan, rng, size = np.nan, np.random.default_rng(0), 100_000
    y = np.array([0.2, -0.4, 0.5, nan, nan, nan, nan, 2.0, 1.6, -1.5, -1.1, nan, nan, nan])
    d, alive = np.repeat([0, 1], 7), np.array([1, 1, 1, 1, 0, 0, 0, 1, 1, 1, 1, 1, 1, 0])
    prior = {"centre": 0, "coefficient": 1, "effect": 1, "variance": (4, 3), "logit": (1, 1)}
    options = {"monotone": True, "missingness": "by-stratum", "fixed_alpha": (0, 1.2)}
    model = BayesianSACE(y, np.ones(14), treatment=d, survived=alive, prior=prior, **options)
    draws = model.fit(chains=2, warmup=40, draws=260, rng=0).draws

    level, effect, low, *logits = rng.standard_normal((8, size))
    ll, ld, dd = softmax([0 * level, *logits[:2]], axis=0)
    sd, (nodes, mass) = (
        np.sqrt(3 / rng.gamma(4, size=(2, size))),
        np.polynomial.hermite_e.hermegauss(8),
    )

    def survivor(value, mean, sd, odds, alpha):
        if np.isnan(value):
            return mass @ expit(-odds - alpha * (mean + sd * nodes[:, None])) / mass.sum()
        return np.exp(-(((value - mean) / sd) ** 2) / 2) / sd * expit(odds + alpha * value)

    weights = (ld + dd) ** 3 * dd
    for value in y[:4]:
        weights *= ll * survivor(value, level - effect / 2, sd[0], logits[2], 0)
    for value in y[7:13]:
        always = survivor(value, level + effect / 2, sd[0], logits[3], 1.2)
        weights *= ll * always + ld * survivor(value, low, sd[1], logits[4], 1.2)
    for name, values in {"sace": effect, "LD.Intercept": low, "share.LD": ld}.items():
        mean = np.average(values, weights=weights)
        spread = np.average((values - mean) ** 2, weights=weights) ** 0.5
        close([draws[name].mean(), draws[name].std()], [mean, spread], 0.15 * spread)


def test_jumps_weigh_distant_modes_by_their_mass():
    model = sace(simulate_truncation(60, rng=0), "y ~ 1")
    mixture = mixture_of(model)
    state = mixture(np.zeros(len(mixture.precision)))._replace(theta=np.zeros(1), value=-np.inf)

    def density(theta):
        value = 0.8 * np.exp(-(theta[0] ** 2) / 2) + 0.2 * np.exp(-((theta[0] - 50) ** 2) / 18) / 3
        return state._replace(theta=theta, value=np.log(value))

    # The second mode's width is misjudged, and both masses; neither may matter.
    modes = [
        Mode(np.array([m]), np.eye(1) * s, np.eye(1) / s, np.log(s), 0)
        for m, s in [(0, 1), (50, 2)]
    ]
    sampler, rng = Sampler(density, modes), np.random.default_rng(0)
    exact = np.where(rng.random(3000) < 0.2, rng.normal(50, 3, 3000), rng.normal(0, 1, 3000))
    moved = np.array([sampler._jump(density(np.array([t])), rng).theta[0] for t in exact])
    assert np.mean(moved != exact) > 0.2
    close(np.mean(moved > 25), 0.2, 0.025)


@pytest.fixture(scope="module")
def fitted():
    frame = simulate_truncation(800, monotone=True, rng=0, latent=True)
    frame.index = frame.index[::-1] + 1000
    return frame, sace(frame, monotone=True).fit(chains=2, warmup=100, draws=1200, rng=0)


def test_the_effect_is_recovered(fitted):
    frame, res = fitted
    row = res.summary_frame().loc["sace"]
    assert res.converged
    assert abs(row["median"] - 0.5) < 3 * row["sd"] < 0.5
    bounds = smcace.TrimmingBounds(frame.y, treatment=frame.d, survived=frame.survived).fit()
    close(res.bounds, bounds.params)
    assert f"{bounds.lower:.4f} to {bounds.upper:.4f}" in str(res)
    assert max(map(len, str(res).splitlines())) <= 88


def test_stratum_probabilities(fitted):
    frame, res = fitted
    chance = res.stratum_probabilities()
    assert chance.index.equals(frame.index)
    close(chance.sum(axis=1), 1)
    close(chance.LL[(frame.d == 0) & (frame.survived == 1)], 1)
    close(chance.DD[(frame.d == 1) & (frame.survived == 0)], 1)
    mixed = (frame.d == 1) & (frame.survived == 1)
    rows, draws = frame[mixed].assign(Intercept=1), res.draws

    def linear(block):
        terms = ["Intercept", "x1", "x2"]
        return rows[terms].to_numpy() @ draws[[f"{block}.{term}" for term in terms]].to_numpy().T

    def density(name, shift=0):
        sd = np.sqrt(draws[f"{name}.sigma2"].to_numpy())
        return stats.norm.logpdf(rows[["y"]], linear(name) + shift, sd)

    # This is Bayes's rule at each draw.
    log_odds = linear("strata_LD") + density("LD") - density("LL", draws["sace"].to_numpy())
    close(chance.LD[mixed], expit(log_odds).mean(axis=1), 1e-6)


def test_storage(fitted):
    res = copy.copy(fitted[1])
    for remove_data in (False, True):
        file = io.BytesIO()
        res.save(file, remove_data=remove_data)
        file.seek(0)
        loaded = type(res).load(file)
        assert str(loaded) == str(res)
        assert len(loaded.model._study.sample.y) == (0 if remove_data else 800)
        assert remove_data or loaded.stratum_probabilities().equals(res.stratum_probabilities())


@SHORT
def test_results_follow_units_and_origins():
    frame = simulate_truncation(150, monotone=True, nonresponse=True, rng=0)
    moved = frame.assign(y=1e4 + 100 * frame.y, x1=2000 + frame.x1 / 50)
    first, second = (
        sace(data, "y ~ x1", monotone=True, fixed_alpha=alpha).fit(
            chains=2, warmup=10, draws=10, rng=0
        )
        for data, alpha in [(frame, 0.5), (moved, 0.005)]
    )
    for name, factor in {"sace": 100, "LL.x1": 5000, "LD.sigma2": 1e4, "share.LL": 1}.items():
        close(second.draws[name] / factor, first.draws[name], 0.01)


@SHORT
def test_the_propensity_score_removes_confounding():
    frame = simulate_truncation(2400, monotone=True, rng=0)
    kept = np.random.default_rng(0).random(2400) < expit(1.2 * frame.x1 * (2 * frame.d - 1))
    model = sace(frame[kept], "y ~ 1", monotone=True, propensity="x1")
    res = model.fit(chains=2, warmup=40, draws=60, rng=0)
    assert "LL.propensity_score" in res.draws
    close(res.draws["sace"].median(), 0.5, 3 * res.draws["sace"].std())
    whole = smcace.TrimmingBounds(frame.y, treatment=frame.d, survived=frame.survived).fit()
    close(res.bounds, whole.params, 0.25)


@SHORT
@pytest.mark.parametrize("monotone", [True, False])
def test_a_skewed_outcome_is_a_caution_that_travels(monotone):
    model = sace(skewed_trial(np.random.default_rng(0), 3000, 1, monotone), monotone=monotone)
    with pytest.warns(smcace.DataWarning, match="NOT NORMAL.*score test"):
        res = model.fit(chains=2, warmup=10, draws=10, rng=0)
    for own in (res, pickle.loads(pickle.dumps(res))):
        assert own.cautions[-1].label == "outcome not normal"
        assert "NOT NORMAL" in own.summary_frame().attrs["cautions"][-1]
        assert "NOT NORMAL" in own.to_arviz()["posterior"].attrs["cautions"]


@pytest.mark.parametrize("options", [{}, {"missingness": "by-stratum", "fixed_alpha": (0, 0.5)}])
def test_the_skew_statistic_is_standard_normal_under_the_model(options):
    found = []
    for seed in range(40):
        frame = simulate_truncation(500, monotone=True, nonresponse=bool(options), rng=seed)
        mixture = mixture_of(sace(frame, monotone=True, **options))
        mode = climb(mixture, mixture.starts(1, np.random.default_rng(0))[0])
        found.append(skew_statistic(mixture, mode.centre))
    close([np.mean(found), np.std(found)], [0, 1], 0.55)


def bounds_lead(res):
    return text(res).index("bounds on the SACE") < text(res).index("Effect among those")


def test_the_bounds_lead_if_contradicted_or_if_normality_has_no_sharp_check(fitted):
    res = fitted[1]
    assert (res.cautions, bounds_lead(res)) == ((), False)
    beyond = replace(res, _draws=res.draws.assign(sace=res.draws["sace"] + 5))
    assert [own.label for own in beyond.cautions] == ["contradicted by the bounds"]
    skewed = replace(res, _findings=(SkewedStrata(1e-9),))
    four_strata = replace(res, model=sace(fitted[0]))
    assert all(map(bounds_lead, (beyond, skewed, four_strata)))
    assert four_strata.cautions == ()


@pytest.mark.parametrize(
    ("change", "options", "error", "message"),
    [
        (lambda f: f.fillna(0), {}, DataError, "those who died have no outcome"),
        (lambda f: f.assign(y=f.y.where(f.x1 < 1)), {}, IdentificationError, "by-stratum"),
        (lambda f: f.assign(y=np.sign(f.y)), {}, DataError, "TrimmingBounds"),
        (lambda f: f.assign(x1=f.x1.mask(f.x2 > 1)), {}, DataError, "'x1' in .*TrimmingBounds"),
        (lambda f: f.dropna(), {}, DataError, "nothing is truncated"),
        (lambda f: f.assign(d=1 - f.d), {"monotone": True}, IdentificationError, "swap the arms"),
        (lambda f: f.assign(x2=f.d), {}, DataError, "collinear"),
        (lambda f: f.assign(u=f.d), {"propensity": "u"}, IdentificationError, "no counterpart"),
        (lambda f: f.assign(y=f.y.where(f.x1 < 1)), {"fixed_alpha": 50}, ValueError, "per unit"),
        (lambda f: f, {"prior": {"effect": -1}}, ValueError, "positive"),
    ],
)
def test_refusals(change, options, error, message):
    with pytest.raises(error, match=message):
        sace(change(simulate_truncation(600, monotone=True, rng=0)), **options)


@SHORT
def test_signs_of_another_shape_are_saved_as_figures():
    frame = simulate_truncation(300, monotone=True, rng=0)
    heaped = sace(frame.assign(y=np.exp(frame.y.clip(lower=1))), "y ~ 1", monotone=True)
    with pytest.warns(smcace.DataWarning, match="NOT NORMAL"):
        res, file = heaped.fit(chains=2, warmup=10, draws=10, rng=0), io.BytesIO()
    res.save(file, remove_data=True)
    assert b"residuals have" not in file.getvalue()
    assert b"outcomes equal" not in file.getvalue()
    words = text(res.load(io.BytesIO(file.getvalue())))
    assert f"{(frame.y <= 1).sum() / frame.y.count():.0%} of the outcomes equal 2.71828" in words
    assert "their residuals have skewness" in words
