"""The Bayesian LATE against published answers, and against importance sampling from the prior."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logit, softmax, xlogy

import smcace
from benchmarks.bayes import IMBENS_RUBIN, count_table
from smcace import BayesianLATE, DataError, IdentificationError
from tests.helpers import close, public, text

SMALL = np.array([6, 3, 3, 1, 2, 1, 3, 1, 1, 2, 7, 2]).reshape(2, 2, 3)
COMPLETE = SMALL * [1, 1, 0]
SHORT = pytest.mark.filterwarnings("ignore:The sampler did not converge")


def vitamin_a(**options):
    table = smcace.datasets.load_vitamin_a()
    # With this many draws, the tests' tolerance of 0.1 is about four Monte Carlo errors.
    res = BayesianLATE.from_counts(table, outcome="survived", **options).fit(draws=4000, rng=0)
    assert res.converged
    return 1000 * res.draws["late"]


def quick(model, **options):
    return model.fit(**{"chains": 2, "warmup": 30, "draws": 30, "rng": 0} | options)


def test_vitamin_a_wald():
    close(vitamin_a(model="wald").quantile([0.025, 0.5, 0.975]), [0.97, 3.22, 5.55], 0.1)


def test_vitamin_a_strata():
    late = vitamin_a(prior=IMBENS_RUBIN)
    close([late.mean(), late.std(), *late.quantile([0.05, 0.95])], [3.21, 1.16, 1.33, 5.14], 0.1)


def test_vitamin_a_without_exclusion():
    late = vitamin_a(prior=IMBENS_RUBIN, exclusion=False)
    close([late.mean(), late.std()], [2.76, 1.99], 0.1)


def test_strata_with_uncertain_alpha_matches_importance_sampling():
    rng, size = np.random.default_rng(0), 400_000
    shares, p = rng.dirichlet([2, 2, 2], size).T, rng.beta(2, 2, (3, 2, size))
    p[2, 1] = p[2, 0]
    alpha, middle = rng.normal(1, 0.8, (2, size)), logit(rng.beta(4, 2, (2, size)))
    chances = np.zeros((2, 2, 3, size))
    for k, z, y in np.ndindex(3, 2, 2):
        d, mass = (0, z, 1)[k], shares[k] * (p[k, z] if y else 1 - p[k, z])
        seen = expit(middle[d] + alpha[d] * (y - 0.5))
        chances[z, d, y] += mass * seen
        chances[z, d, 2] += mass * (1 - seen)
    weights = softmax(xlogy(SMALL[..., None], chances).sum(axis=(0, 1, 2)))
    prior = {"shares": (2, 2, 2), "outcome": (2, 2), "response": (4, 2)}
    model = BayesianLATE.from_counts(
        count_table(SMALL), prior=prior, exclusion=(False, True), alpha=stats.norm(1, 0.8)
    )
    draws = model.fit(chains=2, warmup=100, draws=1200, rng=0).draws
    expected = {"late": p[1, 1] - p[1, 0], "share.never": shares[0], "alpha1": alpha[1]}
    for name, values in (expected | {"outcome.never_z0": p[0, 0]}).items():
        mean = weights @ values
        sd = np.sqrt(weights @ (values - mean) ** 2)
        close([draws[name].mean(), draws[name].std()], [mean, sd], 0.12 * sd)


@SHORT
@pytest.mark.parametrize("model", ["strata", "wald"])
def test_the_right_alpha_recovers_the_effect_from_a_huge_trial(model):
    chances = np.zeros((2, 2, 3))
    for share, taken, p in [
        (0.2, (0, 0), (0.3, 0.3)),
        (0.5, (0, 1), (0.4, 0.7)),
        (0.3, (1, 1), (0.6, 0.6)),
    ]:
        for z, d in enumerate(taken):
            outcome, seen = share * np.array([1 - p[z], p[z]]), expit([[1, 0], [0, 2]][d])
            chances[z, d] += [*outcome * seen, outcome @ (1 - seen)]
    table = count_table(np.round(1e8 * chances))
    res = quick(BayesianLATE.from_counts(table, model=model, alpha=(-1, 2)), warmup=200)
    close(res.draws["late"], 0.3, 1e-3)


@SHORT
def test_epidural_trials_agree_with_another_implementation():
    # Posterior means from the R package BayesCACE, whose priors differ.
    published = [0.050, -0.025, -0.022, 0.072, 0.083, 0.026, 0.014, 0.050, -0.011, 0.001]
    cells = public("epidural_counts").iloc[:, 2:].to_numpy().reshape(10, 2, 2, 2)
    for counts, other in zip(np.pad(cells, [(0, 0)] * 3 + [(0, 1)]), published, strict=True):
        model = BayesianLATE.from_counts(count_table(counts))
        late = quick(model, warmup=60, draws=200).draws["late"]
        assert abs(late.mean() - other) < 0.5 * late.std()


@SHORT
def test_frames_arrays_and_counts_give_the_same_draws():
    table = count_table(SMALL)
    rows = table.loc[table.index.repeat(table["count"])].sample(frac=1, random_state=0)
    models = [
        BayesianLATE.from_counts(table, alpha=1),
        BayesianLATE.from_formula("y ~ 1", rows, assignment="z", treatment="d", alpha=1),
        BayesianLATE(rows.y, assignment=rows.z, treatment=rows.d, alpha=1),
    ]
    assert [model.nobs for model in models] == [SMALL.sum()] * 3
    first, *others = (quick(model).draws for model in models)
    assert all(first.equals(other) for other in others)
    assert not first.equals(quick(models[0], rng=1).draws)


def test_full_compliance_is_two_beta_posteriors():
    counts = [30, 10, 0, 0, 0, 0, 0, 0, 0, 15, 25, 0]
    model = BayesianLATE.from_counts(count_table(counts), prior={"shares": (0, 1, 0)})
    late = model.fit(chains=2, rng=0).draws["late"]
    control, treated = stats.beta(10.5, 30.5), stats.beta(25.5, 15.5)
    sd = np.hypot(control.std(), treated.std())
    close([late.mean(), late.std()], [treated.mean() - control.mean(), sd], 0.01)


def sites(**tables):
    return pd.concat(count_table(counts).assign(site=name) for name, counts in tables.items())


def test_a_group_without_compliers_has_no_weight_and_adds_no_bias():
    table = sites(
        large=np.array([64, 16, 0, 10, 10, 0, 10, 10, 0, 40, 40, 0]) * 200,
        none=np.array([30, 20, 0, 20, 30, 0] * 2) * 100,
        small=np.array([64, 16, 0, 10, 10, 0, 10, 10, 0, 40, 40, 0]) * 100,
    )
    res = BayesianLATE.from_counts(table, groups="site", model="wald").fit(chains=2, rng=0)
    groups = res.group_frame()
    close(groups["weight"], [2 / 3, 0, 1 / 3], 0.01)
    close(groups["compliers"], [0.6, 0, 0.6], 0.01)
    close([res.draws["late"].median(), groups.late["large"], groups.late["small"]], 0.4, 0.005)
    assert "little sign of compliers: 'none'" in str(res)
    assert res.summary_frame().loc[["late", "late[none]"], "mean"].isna().all()


def expected_counts(sizes, share, risk, late):
    """A site's counts without noise; those who do not comply are never-takers, with that risk."""
    treated = share * np.array([1 - risk - late, risk + late, 0])
    never = (1 - share) * np.array([1 - risk, risk, 0])
    chances = np.array([[[1 - risk, risk, 0], [0, 0, 0]], [never, treated]])
    return np.round(np.reshape(sizes, (2, 1, 1)) * chances)


@SHORT
@pytest.mark.parametrize("model", ["strata", "wald"])
def test_the_overall_late_is_the_groups_average_over_compliers(model):
    table = sites(
        a=expected_counts((7e6, 3e6), 0.9, 0.2, 0.1), b=expected_counts((6e6, 14e6), 0.3, 0.6, -0.2)
    )
    res = quick(BayesianLATE.from_counts(table, groups="site", model=model), warmup=200)
    draws = res.draws
    close(draws["late"], sum(draws[f"weight[{g}]"] * draws[f"late[{g}]"] for g in "ab"))
    close(draws["itt"], draws["late"] * draws["share.complier"])
    close(draws[["late", "share.complier"]].mean(), [(9 * 0.1 - 6 * 0.2) / 15, 0.5], 1e-3)
    if model == "strata":
        close(draws[["outcome.complier0", "outcome.never"]].mean(), [0.36, 8.6 / 15], 1e-3)


@SHORT
def test_many_small_groups_are_neither_confounded_nor_drawn_to_the_prior():
    kinds = expected_counts((30, 10), 0.5, 0.0, 0.4), expected_counts((10, 30), 0.5, 0.6, 0.4)
    table = sites(**{f"s{g}": kinds[g % 2] for g in range(60)})
    res = quick(BayesianLATE.from_counts(table, groups="site"), warmup=20, draws=60)
    close(res.draws["late"].mean(), 0.4, 0.025)
    assert pickle.loads(pickle.dumps(res))._pooling.pooled == 60


def test_under_equal_allocation_the_pool_is_the_sum_of_the_counts():
    table, options = sites(a=3 * SMALL, b=5 * SMALL[..., [1, 0, 2]]), {"model": "wald", "alpha": 1}
    grouped = BayesianLATE.from_counts(table, groups="site", **options).fit(chains=2, rng=0)
    plain = BayesianLATE.from_counts(table, **options).fit(chains=2, rng=0)
    close(grouped.draws["late"], plain.draws["late"])
    assert "All 2 groups of 'site' are pooled" in text(grouped)


def test_groups_do_not_average_away_an_uncertain_alpha():
    table = sites(**dict.fromkeys("abcd", 10**5 * SMALL))
    options = {"model": "wald", "alpha": stats.norm(0, 1)}
    grouped, plain = (
        BayesianLATE.from_counts(table, groups=groups, **options).fit(chains=2, rng=0).draws["late"]
        for groups in ("site", None)
    )
    close(grouped.std(), plain.std(), 0, rtol=0.1)


def test_unequal_allocation_does_not_pass_for_defiers_or_an_effect():
    # Each site has 10% compliers and no effect, but the one with many takers assigns few people.
    a, b = [0, 100, 0, 0, 900, 0, 0, 0, 0, 0, 100, 0], [100, 0, 0, 0, 0, 0, 900, 0, 0, 100, 0, 0]
    table = sites(a=100 * np.array(a), b=100 * np.array(b))
    res = BayesianLATE.from_counts(table, groups="site", model="wald").fit(chains=2, rng=0)
    close(res.draws[["late", "share.complier"]].median(), [0, 0.1], 0.01)
    assert "CONTRADICT" not in text(res)


def test_a_group_with_one_arm_is_left_out_of_the_overall_late():
    sound = expected_counts((1e5, 1e5), 0.5, 0.2, 0.2)
    table = sites(a=sound, b=expected_counts((1e5, 0), 0.5, 0.9, 0))
    with pytest.warns(smcace.DataWarning, match="only one arm .'b'; 100,000 people"):
        model = BayesianLATE.from_counts(table, groups="site", model="wald")
    close(model.fit(chains=2, rng=0).draws["late"].median(), 0.2, 0.002)
    with pytest.raises(IdentificationError, match="cannot be compared"):
        BayesianLATE.from_counts(table.assign(site=table.z), groups="site")


@pytest.mark.parametrize(
    ("counts", "alarm"),
    [
        ([30, 20, 0, 20, 30, 0] * 2, "WEAK FIRST STAGE"),
        ([190, 10, 0, 0, 0, 0, 10, 80, 0, 55, 55, 0], "CONTRADICT THE MODEL"),
    ],
)
def test_the_summary_raises_alarms(counts, alarm):
    assert alarm in str(BayesianLATE.from_counts(count_table(counts), model="wald").fit(rng=0))


@pytest.mark.parametrize(
    ("counts", "options", "error", "message"),
    [
        (SMALL, {}, IdentificationError, "State alpha"),
        (SMALL, {"model": "wald", "alpha": (0, None)}, IdentificationError, "D=1"),
        (SMALL, {"alpha": stats.t(3)}, ValueError, "scipy.stats.norm"),
        (SMALL, {"alpha": np.nan}, ValueError, "log odds ratio"),
        (COMPLETE / 2, {}, DataError, "whole numbers"),
        (-COMPLETE, {}, DataError, "whole numbers"),
        (COMPLETE * [[[1]], [[0]]], {}, IdentificationError, "both arms"),
        (100 * COMPLETE[::-1], {}, IdentificationError, "lowers"),
        (COMPLETE, {"prior": {"shares": (1, 1, 0)}}, DataError, "rules out always-takers"),
        (COMPLETE, {"prior": {"shares": (1, 0, 1)}}, ValueError, "never, complier, always"),
        (COMPLETE, {"prior": {"outcomes": (1, 1)}}, ValueError, "Did you mean 'outcome'"),
        (COMPLETE, {"prior": {"outcome": 1}}, ValueError, "2 positive numbers"),
        (COMPLETE, {"model": "wald", "exclusion": False}, ValueError, "rests on exclusion"),
    ],
)
def test_refusals(counts, options, error, message):
    with pytest.raises(error, match=message):
        BayesianLATE.from_counts(count_table(counts), **options)


@pytest.mark.parametrize(
    ("formula", "message"), [("y ~ 1", "not binary"), ("I(y > 0) ~ x1", "no covariates")]
)
def test_formula_refusals(formula, message):
    trial = smcace.datasets.simulate_attrition(200, rng=0)
    with pytest.raises(DataError, match=message):
        BayesianLATE.from_formula(formula, trial, assignment="z", treatment="d", alpha=0)


def test_a_trial_without_events_has_the_same_posterior_from_rows_as_from_counts():
    table = pd.DataFrame({"z": [0, 0, 1], "d": [0, 1, 1], "y": 0, "count": [6, 4, 10]})
    rows = table.loc[table.index.repeat(table["count"])]
    from_rows = BayesianLATE.from_formula("y ~ 1", rows, assignment="z", treatment="d")
    close(
        from_rows.fit(chains=2, rng=0).draws,
        BayesianLATE.from_counts(table).fit(chains=2, rng=0).draws,
    )
