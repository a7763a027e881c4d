"""Absorbed fixed effects, against dummies, another library and closed forms."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import smcace
from benchmarks import fields
from smcace import DataError, IdentificationError
from tests.fields import field
from tests.helpers import cace, close, public, text

F = field()
# From pyfixest 0.60.0: feols("y ~ x | ... | d ~ z") without its small-sample factors.
PYFIXEST = [
    ("site", {}, 0.3910157121, 0.1624256330),
    ("site", {"cluster": "site", "weights": "w"}, 0.2737018166, 0.1652159587),
    ("site + year", {"weights": "w"}, 0.3195545516, 0.1712091251),
    ("site + year", {"cluster": "site"}, 0.4370891617, 0.1568756797),
    ("site + year", {"cluster": ["site", "year"], "weights": "w"}, 0.3195545516, 0.2147239521),
]


def row(data=F, formula="seen ~ x | site", fit=None, **options):
    options = options if formula.startswith("y ") else {"fixed_alpha": 0.5} | options
    return cace(data, formula, **options).fit(**(fit or {})).cace.summary_frame().iloc[0]


@pytest.mark.parametrize(("factors", "options", "estimate", "se"), PYFIXEST)
def test_with_nothing_missing_both_models_equal_pyfixest(factors, options, estimate, se):
    # The share assigned differs by site. One stated chance for all gives the regression's weights.
    own = row(F, f"y ~ x | {factors}", {"cov_type": "HC0"}, propensity="1", **options)
    close(own[["estimate", "se"]], [estimate, se])
    res = smcace.nonignorable_iv(f"y ~ x + [d ~ z] | {factors}", F, **options).fit(cov_type="HC0")
    close([res.params["d"], res.bse["d"]], [estimate, se])


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"cluster": "site"}])
def test_the_default_errors_are_those_with_dummies(options):
    data = F.head(150)
    absorbed = cace(data, "y ~ 1 | site", controls="x", **options).fit().cace
    dummies = cace(data, "y ~ 1", controls="x + C(site)", **options).fit().cace
    close([absorbed.params, absorbed.bse], [dummies.params, dummies.bse], 0, 1e-5)
    close(absorbed.df, dummies.df, 0, 0.02 if "weights" in options else 1e-5)


def test_pairs_give_the_paired_t_test():
    data = F.head(24).assign(pair=np.arange(24) // 2, z=np.arange(24) % 2)
    res = cace(data, "y ~ 1 | pair", treatment=None).fit().itt
    paired = stats.ttest_rel(data.y[1::2], data.y[::2])
    close([res.tvalues.item(), res.df.item()], [paired.statistic, paired.df], 1e-7)
    # Pairs of clusters have the same test on the clusters' means.
    people = (
        pd.concat([data.assign(y=data.y + k) for k in (-1, 0, 1)]).rename_axis("g").reset_index()
    )
    res = cace(people, "y ~ 1 | pair", treatment=None, cluster="g").fit().itt
    close([res.tvalues.item(), res.df.item()], [paired.statistic, paired.df], 1e-7)


def test_pairs_with_dropout_at_random_give_the_complete_pairs_mean():
    data = fields.levels(0, 300, 2, (0.8, 0.8))
    pairs = data.pivot(index="level", columns="z", values="y")
    res = cace(data, "y ~ 1 | level", treatment=None, fixed_alpha=0).fit()
    close(res.itt.params, (pairs[1] - pairs[0]).mean())
    assert "one cluster, of which there are 300" in text(res)
    assert "also assumes that the effect is the same in the levels that lost someone" in text(res)


def test_at_random_each_levels_arm_adds_its_own_shrunken_residual():
    shares = F.seen.notna().groupby([F.site, F.z]).mean().unstack().add_prefix("share")
    data = F.join(shares, on="site")
    additive = smf.ols("seen ~ z + z:share0 + z:share1 + C(site)", data).fit().predict(data)
    rest = (F.seen - additive).groupby([F.site, F.z])
    filled = F.seen.fillna(additive + rest.transform("sum") / (rest.transform("count") + 2))
    by_site = filled.groupby([F.site, F.z]).mean().unstack()
    expected = np.average(by_site[1] - by_site[0], weights=F.groupby("site").size())
    close(cace(F, "seen ~ 1 | site", treatment=None, fixed_alpha=0).fit().itt.params, expected)


@pytest.mark.parametrize("options", [{"fixed_alpha": 0.8}, {"shadow": "x"}])
@pytest.mark.parametrize(("count", "size"), [(750, 40), (15_000, 2)])
def test_a_large_sample_recovers_the_effect_that_complete_cases_miss(count, size, options):
    data = fields.levels(0, count, size, (0.8, 0.8))
    model = cace(data, "y ~ 1 | level", controls="x", **options)
    rows = model.fit().compare().frame
    errors = (rows["estimate"] - fields.EFFECT) / rows["se"]
    assert abs(errors["this estimate"]) < 3.5 < abs(errors["complete-case IV"])


def test_every_spelling_and_coding_gives_one_result():
    expected = row(F, "seen ~ x | site + year")
    labelled = F.assign(site=F.site.map("School {}".format).astype("category"), year=F.year + 0.0)
    spaced = F.rename(columns={"site": "the site"})
    for own in (
        row(F, "seen ~ x", absorb=["year", "site"]),
        row(F, "seen ~ x | C(year)", absorb="site"),
        row(labelled.sample(frac=1, random_state=0), "seen ~ x | site + year"),
        row(spaced, "seen ~ x | Q('the site') + year"),
        row(spaced, "seen ~ x", absorb=["the site", "year"]),
        row(F.assign(region=F.site // 4), "seen ~ x | region + site + year"),
        row(F.assign(seen=F.seen + 100 * F.site - F.year**2), "seen ~ x | site + year"),
    ):
        close(own, expected, 1e-7)
    exog, roles = F[["x"]].assign(one=1), {"assignment": F.z, "treatment": F.d, "fixed_alpha": 0.5}
    arrays = smcace.NonignorableCACE(F.seen, exog, absorb=F[["site", "year"]], **roles)
    close(arrays.fit().cace.summary_frame().iloc[0], expected)
    close(row(F, "seen ~ x | site^year"), row(F.assign(g=10 * F.site + F.year), "seen ~ x | g"))


def test_idle_levels_are_counted_and_leave_the_effect_of_assignment_alone():
    idle = pd.DataFrame({"site": [90, 90, 91, 92, 92], "z": [0, 1, 1, 0, 0]})
    idle = idle.assign(y=[np.nan, np.nan, 9, 4, 6])
    data = pd.concat([F[["site", "z", "y"]], idle])
    res = cace(data, "y ~ 1 | site", treatment=None, fixed_alpha=0).fit()
    assert "27 levels: 1 with no respondent, 1 with one row, 1 with one arm" in text(res)
    assert res.nobs == len(data)
    without = cace(data[data.site != 90], "y ~ 1 | site", treatment=None).fit()
    close(without.itt.params, cace(F, "y ~ 1 | site", treatment=None).fit().itt.params)
    close(res.itt.params, without.itt.params, 1e-3)


def test_memory_grows_with_the_rows_and_not_with_the_levels():
    data = fields.levels(0, 20_000, 2, (0.8, 0.8)).assign(
        year=lambda f: f.index // 2 % 7 + f.index % 3
    )
    tracemalloc.start()
    cace(data, "y ~ 1 | level + year", controls="x", fixed_alpha=0.8).fit()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * 8 * len(data)


@pytest.mark.parametrize(("count", "size"), [(400, 2), (20, 40)])
def test_the_bootstrap_agrees_with_the_sandwich(count, size):
    data, options = fields.levels(0, count, size, (0.8, 0.8)), {"fixed_alpha": 0.8}
    sandwich = cace(data, "y ~ x | level", **options).fit().cace
    resampled = cace(data, "y ~ x | level", **options).fit(cov_type="bootstrap", n_boot=150, rng=0)
    # The tolerance is over four Monte Carlo errors of 1 / sqrt(2 n_boot).
    close(resampled.cace.bse.iloc[0], sandwich.bse.iloc[0], 0, 0.25)


def test_a_bootstrap_of_complete_pairs_draws_whole_pairs():
    data = F.head(400).assign(pair=np.arange(400) // 2, z=np.arange(400) % 2)
    model = cace(data, "y ~ 1 | pair", treatment=None)
    close(model.fit(cov_type="bootstrap", n_boot=400, rng=0).itt.bse, model.fit().itt.bse, 0, 0.15)


def test_pairs_as_sampling_strata_keep_their_variance():
    data = F.head(60).assign(pair=np.arange(60) // 2, z=np.arange(60) % 2)
    plain = cace(data, "y ~ 1 | pair", treatment=None).fit().itt
    stratified = cace(data, "y ~ 1 | pair", treatment=None, sampling_strata="pair").fit().itt
    close(stratified.bse, plain.bse, 0, 1e-4)


def test_the_analyses_agree_with_refits():
    res = cace(F, "seen ~ x | site", fixed_alpha=0, cluster="site").fit()
    close(
        res.sensitivity(0.2, 0.6, scale="raw").frame[["cace", "se"]],
        [row(fixed_alpha=(0.2, 0.6), cluster="site")[:2]],
    )
    rows = res.compare().frame
    complete = row(F.assign(y=F.seen).dropna(subset="y"), "y ~ x | site", cluster="site")
    close(rows.loc["complete-case IV", ["estimate", "se"]].astype(float), complete[:2])
    as_treated = smcace.nonignorable_iv(
        "seen ~ d + x | site", F.dropna(subset="seen"), cluster="site"
    ).fit()
    close(
        rows.loc["as-treated", ["estimate", "se"]].astype(float),
        as_treated.summary_frame().loc["d"][:2],
    )
    point = res.robustness(0.3).breakdown.loc["assignment", "estimate"]
    close(res.sensitivity(point.shift0, 0, scale="delta", by="assignment").estimates, 0.3, 1e-6)
    by_year = (
        cace(F.assign(late=F.year > 3), "seen ~ x | site", fixed_alpha=0).fit().cace_by("late")
    )
    assert by_year.bse.notna().all()
    assert res.diagnostics().frame.loc["balance", "status"] == "ok"


def test_tests_of_attrition_compare_within_levels():
    absorbed, dummies = (
        smcace.attrition_report("seen", F, assignment="z", baseline="s", **own).tests
        for own in ({"absorb": "site"}, {"controls": "C(site)"})
    )
    close(absorbed["pvalue"], dummies["pvalue"], 1e-4)


def test_a_shadow_variable_must_vary_within_levels():
    res = cace(
        F.assign(s=F.groupby("site").s.transform("mean")), "seen ~ x | site", shadow="s"
    ).fit()
    assert not res.identified
    assert "does not vary among the respondents of a level" in text(res)


@pytest.mark.parametrize(
    ("formula", "options", "error", "match"),
    [
        ("seen ~ x | z", {}, DataError, "is the assignment column"),
        ("seen ~ x | d", {}, DataError, "is the treatment column"),
        ("seen ~ x | v", {}, DataError, "holds measurements"),
        ("seen ~ x | row", {}, DataError, "each row has its own"),
        ("seen ~ x | gappy", {}, DataError, "'gappy' is missing in 1 rows"),
        ("seen ~ x | sight", {}, DataError, "no column 'sight'"),
        ("seen ~ x | site | d ~ z", {}, DataError, "Instruments go in"),
        ("seen ~ x | whole", {}, IdentificationError, "pass that column as cluster="),
        ("seen ~ x", {"absorb": F.site}, DataError, "must be the name of a column"),
        ("seen ~ x | site", {"response_by": "class"}, ValueError, "as a control"),
        ("seen ~ x | site", {"shadow": "z"}, ValueError, "as a control"),
        ("seen ~ x", {"controls": "C(many)"}, DataError, "pass it as absorb="),
        ("seen ~ x", {"propensity": "C(many)"}, DataError, "pass it as absorb="),
    ],
)
def test_refusals(formula, options, error, match):
    more = {"row": F.index, "many": F.index // 3, "whole": 2 * F.site + F.z}
    with pytest.raises(error, match=match):
        cace(F.assign(gappy=F.site.mask(F.index == 0), **more), formula, **options)


def test_what_needs_the_likelihood_or_a_chance_of_response_says_so():
    res = cace(F, "seen ~ x | site", fixed_alpha=0).fit()
    assert "no absorbed fixed effects" in text(res, full=True)
    for call, match in [
        (lambda: res.params, "no absorbed fixed effects"),
        (lambda: res.response_weights, "no chance of response"),
        (res.impute, "impute does not take absorb"),
        (lambda: res.model.fit(estimator="ml"), "does not take absorb"),
        (lambda: res.model.fit(odds="kernel"), "does not take kernel odds"),
    ]:
        with pytest.raises(ValueError, match=match):
            call()


def test_rsby_with_its_villages():
    data = public("rsby")
    res = cace(data, "log1p_y ~ 1 | village_id", cluster="village_id", fixed_alpha=0).fit()
    complete = res.compare().frame.loc["complete-case IV"]
    assert res.nobs == len(data)
    assert "437 levels: 3 with no respondent" in text(res)
    assert abs(res.cace.params.item() - complete["estimate"]) < complete["se"] / 2
