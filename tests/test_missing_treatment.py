"""Rows that lack their treatment, with or without their outcome."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import smcace
from benchmarks import fields
from tests.fields import field
from tests.helpers import cace, close, public, text

F = field()
TOGETHER = F.assign(taken=F.d.where(F.seen.notna()))


def fit(data=F, formula="seen ~ x", **options):
    return cace(data, formula, treatment="taken", **options).fit()


def wald(y, d, z):
    return np.diff(y.groupby(z).mean()).item() / np.diff(d.groupby(z).mean()).item()


@pytest.mark.parametrize("alphas", [(0, 0), (0.3, 0.8)])
def test_values_that_are_lost_together_share_their_odds(alphas):
    data, lost = TOGETHER, TOGETHER.seen.isna()
    odds = np.exp(-np.take(alphas, data.z) * data.seen)
    odds *= lost.groupby(data.z).transform("sum") / odds.groupby(data.z).transform("sum")
    y, d = (((1 + odds) * own).fillna(0) for own in (data.seen, data.taken))
    res = fit(data, "seen ~ 1", fixed_alpha=alphas, response_by="assignment")
    close(res.cace.params, wald(y, d, data.z))
    close(res.response_weights, (1 + odds).fillna(0))


@pytest.mark.parametrize("formula", ["event ~ 1", "event ~ 1 | everyone"])
def test_each_pattern_uses_what_is_known_of_it(formula):
    """With a binary outcome and no terms, missing at random has a closed form."""
    data = F.assign(event=(F.seen > 0.5).where(F.seen.notna()) * 1.0, everyone=1).astype(
        {"event": float}
    )
    y, d, z = data.event, data.taken, data.z
    from_y = d.fillna(d.groupby([z, y]).transform("mean"))
    # The respondents who lack a treatment count in both cells, by their chance of each.
    risks = [
        (y * own).groupby(z).transform("sum") / own.where(y.notna()).groupby(z).transform("sum")
        for own in (1 - from_y, from_y)
    ]
    from_d = y.fillna(risks[0].where(d == 0, risks[1]).where(d.notna()))
    res = fit(data, formula, fixed_alpha=0)
    # With absorbed effects the treatment's slope comes from the complete rows alone.
    close(res.cace.params, wald(from_d, from_y, z), 1e-3 if "|" in formula else 1e-8)
    assert res.nobs == len(data)


def test_takers_log_odds_move_the_share_of_takers():
    data = TOGETHER
    grid = fit(data, "seen ~ 1", fixed_alpha=0).sensitivity(0, 0.8, scale="takers")
    odds = np.exp(-0.8 * data.z * data.taken)
    odds *= data.taken.isna().groupby(data.z).transform("sum") / odds.groupby(data.z).transform(
        "sum"
    )
    assigned = data[data.z == 1]
    close(
        np.average(assigned.taken.dropna(), weights=odds[assigned.index].dropna()),
        expit(logit(assigned.taken.mean()) - 0.8),
    )
    y, d = (((1 + odds) * own).fillna(0) for own in (data.seen, data.taken))
    close(grid.frame["cace"], wald(y, d, data.z))
    assert grid.frame["takers1"].item() == 0.8


def test_absorbing_one_level_gives_the_same_takers_grid():
    plain, absorbed = (
        fit(TOGETHER.assign(everyone=1), formula).sensitivity(scale="takers").frame["cace"]
        for formula in ("seen ~ 1", "seen ~ 1 | everyone")
    )
    # They differ by the studentising factor alone.
    close(absorbed, plain, np.ptp(plain) / 500)


@pytest.mark.parametrize("options", [{"fixed_alpha": 0.8}, {"shadow": "x"}])
@pytest.mark.parametrize("absorb", [None, "level"])
@pytest.mark.parametrize("pattern", ["with the outcome", "never with the outcome", "all three"])
def test_a_large_sample_recovers_the_effect(pattern, absorb, options):
    data = pd.concat(fields.take_up(seed, pattern) for seed in range(6))
    res = cace(data, "y ~ 1", controls="x", absorb=absorb, **options).fit()
    assert abs(res.cace.params.item() - fields.EFFECT) < 3.5 * res.cace.bse.item()
    close(res.shares.params, [0.15, 0.25, 0.6], 0.03)


@pytest.mark.parametrize("formula", ["seen ~ x", "seen ~ x | site"])
def test_the_analyses_agree_with_refits(formula):
    res = fit(F, formula, fixed_alpha=0, weights="w")
    refit = fit(F, formula, fixed_alpha=(0.2, 0.6), response_by="assignment", weights="w")
    for target, own in ("CACE", refit.cace), ("CACE.x", refit.cace), ("ITT", refit.itt):
        grid = res.sensitivity(0.2, 0.6, scale="raw", target=target).frame
        close(grid[["cace", "se"]], [own.summary_frame().loc[target][:2]])
    close(np.diff(refit.complier_means.params), refit.cace.params["CACE"])
    rows = res.compare().frame
    complete = fit(F.dropna(subset=["seen", "taken"]), formula, weights="w").cace
    close(
        rows.loc[["MAR", "complete-case IV"], "estimate"],
        [res.cace.params.iloc[0], complete.params.iloc[0]],
    )
    close(rows.loc["MAR", "se"], res.cace.bse.iloc[0])
    assert "needs every row's treatment" in rows.loc["Lee bounds", "assumption"]
    assert list(res.robustness().breakdown.index.unique("by")) == ["assignment"]
    assert res.diagnostics().flow.loc["Z=1, then D missing", "rows"] == (F.taken.isna() & F.z).sum()
    assert res.cace.params.iloc[0] in res.anderson_rubin
    assert res.cace.params.iloc[0] in res.weak_identification_set
    assert fit(F.assign(late=F.year > 3), formula, fixed_alpha=0).cace_by("late").bse.notna().all()


@pytest.mark.parametrize("absorb", [None, "site"])
def test_the_iv_model_gives_the_same_effect(absorb):
    own = fit(F, "seen ~ 1", controls="x", fixed_alpha=0.5, absorb=absorb, propensity="1").cace
    iv = smcace.nonignorable_iv("seen ~ x + [taken ~ z]", F, fixed_alpha=0.5, absorb=absorb).fit()
    close(iv.summary_frame().loc["taken"], own.summary_frame().iloc[0], 1e-6)


@pytest.mark.parametrize("formula", ["seen ~ x", "seen ~ x | site"])
def test_codings_units_row_order_and_the_bootstrap(formula):
    res = fit(F, formula, shadow="s")
    other = F.assign(taken=F.taken.map({0: "No", 1: "yes"}).fillna(" "), seen=7 + 3 * F.seen)
    close(fit(other[::-1], formula, shadow="s").cace.conf_int() / 3, res.cace.conf_int(), 1e-6)
    resampled = res.model.fit(cov_type="bootstrap", n_boot=40, rng=0)
    # The tolerance is over four Monte Carlo errors of 1 / sqrt(2 n_boot).
    close(resampled.cace.bse.iloc[0], res.cace.bse.iloc[0], 0, 0.5)


def test_the_rivals_for_the_effect_of_assignment_need_no_treatment():
    own, plain = (
        cace(F, "seen ~ x", treatment=d).compare(target="ITT").frame for d in ("taken", None)
    )
    names = ["complete-case IV", "inverse probability weighting"]
    close(own.loc[names, ["estimate", "se"]], plain.loc[names, ["estimate", "se"]])


def test_controls_without_access_stay_untreated():
    data = F.assign(taken=F.taken * F.z)
    for formula in ("seen ~ x", "seen ~ x | site"):
        assert fit(data, formula, fixed_alpha=0.5).shares.params["always"] == 0


def test_the_summary_counts_each_pattern_and_states_the_assumption():
    counts = pd.crosstab(F.seen.isna(), F.taken.isna()).to_numpy()
    said = text(fit())
    assert f"{counts[1, 0]} rows lack the outcome alone, {counts[0, 1]} the treatment alone" in said
    assert f"and {counts[1, 1]} both" in said
    assert "is assumed not to depend on the treatment" in said
    alone = fit(F, "y ~ x")
    assert alone.identified
    assert "nothing is assumed" not in text(alone)
    report = smcace.attrition_report("seen", F, assignment="z", treatment="taken")
    assert report.flow.loc["Treatment received", "taken missing"].sum() == F.taken.isna().sum()


def test_what_goes_by_treatment_is_refused():
    res = fit(fixed_alpha=0)
    for call, match in [
        (lambda: fit(fixed_alpha=(0.1, 0.5)), r'response_by="assignment" with a pair'),
        (lambda: fit(response_by="cell"), "leave response_by out"),
        (lambda: fit(shadow="z"), "another shadow variable"),
        (lambda: res.sensitivity(by="treatment"), 'go by="assignment"'),
        (lambda: res.params, "needs every row's treatment"),
        (lambda: res.model.fit(estimator="ml"), "does not take a missing treatment"),
        (lambda: cace(F, "seen ~ x").sensitivity(scale="takers"), "no row lacks"),
        (lambda: fit(F.assign(z=F.z.mask(F.index == 0))), "'z' is missing in 1"),
    ]:
        with pytest.raises(ValueError, match=match):
            call()


def test_job_corps_lies_in_its_authors_range():
    """Zuo, Ding and Yang (arXiv 2412.08567) find 18.8 to 28.7 over 13 mechanisms."""
    terms = "female + C(age) + C(race) + haschld + arrst + C(educ) + C(earnb)"
    res = cace(public("njcs_missing_d"), "y ~ 1", propensity=terms, fixed_alpha=0).fit()
    assert 18.8 < res.cace.params.item() < 28.7


def test_star_keeps_the_children_whose_class_is_unknown():
    res = cace(public("star"), "math_3 ~ 1 | school", treatment="small_1").fit()
    assert res.nobs == 6325
    assert "85 the treatment alone, and 1,725 both" in text(res)
