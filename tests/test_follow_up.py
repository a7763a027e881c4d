"""A random sample of the nonrespondents that was pursued."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import smcace
from benchmarks import dropouts
from smcace import DataError, IdentificationError
from tests.fields import check_influence, joined
from tests.helpers import cace, close, public, text

F = dropouts.follow_up(0)
F = F.assign(w=1 + F.index % 3, unit=F.index // 2 % 8)
IS_LATE = F.pursued | F.y.isna()


def model(data=F, formula="y ~ 1", **options):
    return cace(data, formula, **{"follow_up": "pursued"} | options)


@pytest.mark.filterwarnings("ignore:.*If it marks who answered")
def test_the_mean_and_its_variance_are_those_of_double_sampling():
    data = F[F.y.notna() | ~F.pursued]
    first, second = data.y[~data.pursued].dropna(), data.y[data.pursued]
    n, share = len(data), 1 - len(first) / len(data)
    mean = (1 - share) * first.mean() + share * second.mean()
    variance = (1 - share) * (first.var(ddof=0) + share * (first.mean() - second.mean()) ** 2) / n
    variance += share**2 * second.var(ddof=0) / len(second)
    res = smcace.ShadowMean.from_formula("y ~ 1", data, follow_up="pursued").fit(cov_type="HC0")
    close([res.mean.params.item(), res.mean.bse.item()], [mean, np.sqrt(variance)])
    assert "All the pursued answered" in text(res)


def test_alpha_and_delta_concern_only_those_still_missing():
    cells = [F.z, F.d]
    odds = np.exp(-0.7 * F.y).where(F.pursued)
    tilted = (odds * F.y).groupby(cells).transform("sum") / odds.groupby(cells).transform("sum")
    pursued = F.y.fillna(tilted).where(F.pursued)
    y = pursued.fillna(F.y).fillna(pursued.groupby(cells).transform("mean"))
    res = model(fixed_alpha=0.7).fit()
    close(res.itt.params, np.diff(y.groupby(F.z).mean()))
    close(res.response_weights.groupby(cells).sum(), F.groupby(cells).size(), 1e-6)
    still = F.y.isna().where(F.pursued).astype(float).groupby(cells).transform("mean") * IS_LATE
    grid = model().sensitivity(0, [0, 1], scale="delta", by="assignment", target="ITT")
    close(np.diff(grid.frame["cace"]), still[F.z == 1].mean())


@pytest.mark.parametrize("options", [{"fixed_alpha": (0.2, 0.6)}, {"shadow": "x", "controls": "x"}])
def test_the_sandwich_is_the_derivative_in_the_weights(options):
    def estimates(data):
        formula = "y ~ 1" if "controls" in options else "y ~ x"
        res = model(data, formula, weights="w", cluster="unit", **options).fit(cov_type="HC0")
        return joined(res.cace, res.complier_means)

    data = dropouts.follow_up(0, 6000, share=0.6).assign(w=1.0, unit=lambda f: f.index // 2 % 8)
    check_influence(data, estimates, data.unit)


@pytest.mark.parametrize("options", [{"fixed_alpha": 0.5}, {"shadow": "x"}])
def test_a_large_sample_recovers_the_effect_that_missing_at_random_misses(options):
    data = dropouts.follow_up(0, 100_000)
    own = model(data, controls="x", **options).fit().cace
    plain = cace(data, "y ~ 1", controls="x", fixed_alpha=0).fit().cace
    error, missed = (abs(res.params.item() - dropouts.EFFECT) for res in (own, plain))
    assert error < 3.5 * own.bse.item() < missed


@pytest.mark.filterwarnings("ignore:.*If it marks who answered")
def test_if_all_the_pursued_answer_no_alpha_is_needed():
    res = model(F[F.y.notna() | ~F.pursued]).fit()
    assert res.identified
    assert "must have been drawn at random" in text(res)
    rows = res.compare().frame
    close(rows.loc["bounds", ["low", "high"]].astype(float), [res.cace.params.item()] * 2)
    with pytest.raises(IdentificationError, match="All the pursued answered"):
        res.robustness()


def test_codings_other_models_saving_and_the_bootstrap():
    res = model(controls="x", treatment=None, fixed_alpha=0.5).fit()
    blank = F.assign(pursued=F.pursued.map({True: "Yes", False: "no"}).where(IS_LATE))[::-1]
    close(model(blank, controls="x", treatment=None, fixed_alpha=0.5).fit().itt.bse, res.itt.bse)
    iv = smcace.nonignorable_iv("y ~ z + x", F, follow_up="pursued", fixed_alpha=0.5).fit()
    close(iv.summary_frame().loc["z"], res.itt.summary_frame().iloc[0], 1e-7)
    assert text(pickle.loads(pickle.dumps(res))) == text(res)
    # The tolerance is over four Monte Carlo errors of 1 / sqrt(2 n_boot).
    close(res.model.fit(cov_type="bootstrap", n_boot=60, rng=0).itt.bse, res.itt.bse, 0, 0.4)
    report = smcace.attrition_report("y", F, assignment="z", treatment="d", follow_up="pursued")
    assert "must have been drawn at random" in text(report)
    assert "status" in model(fixed_alpha=0).fit().diagnostics().frame


@pytest.mark.parametrize(
    ("changes", "error", "match"),
    [
        (
            {"pursued": F.pursued & (F.z >= F.d)},
            IdentificationError,
            "z=0 and d=1.*nobody was pursued",
        ),
        (
            {"y": F.y.mask(F.pursued & (F.z > F.d))},
            IdentificationError,
            "none of the pursued answered",
        ),
        ({"pursued": True}, DataError, "marks every row"),
        ({"pursued": F.pursued + 1}, DataError, "means pursued"),
        ({"d": F.d.mask(F.index == 0)}, ValueError, "does not take follow_up"),
    ],
)
def test_refusals(changes, error, match):
    with pytest.raises(error, match=match):
        model(F.assign(**changes))


def test_the_published_bounds_of_coppock_gerber_green_and_kern():
    data = public("double_sampling").query("z.notna()")
    # Late answers from outside the random draw say nothing of the others.
    data = data.assign(y=data.y.where((data.r1 == 1) | (data.attempt == 1)))
    rows = model(data, treatment=None, follow_up="attempt").compare(outcome_range=(0, 6)).frame
    close(rows.loc["bounds", ["low", "high"]].astype(float), [-0.34175, 0.57182], 1e-5)
    close(rows.loc["MAR", "estimate"], 0.1585, 5e-5)


def test_a_column_that_marks_who_answered_is_not_taken_for_the_draw():
    with pytest.raises(DataError, match="marks every respondent"):
        model(F.assign(pursued=F.y.notna()))
    with pytest.warns(smcace.DataWarning, match="If it marks who answered"):
        model(F.assign(pursued=F.pursued & F.y.notna()))


def test_the_latex_table_says_that_it_rests_on_a_follow_up():
    report = smcace.attrition_report("y", F, assignment="z", follow_up="pursued")
    assert "drawn at random" in report.to_latex()
    close(report.flow.loc["Pursued after the first round", "all"], F.pursued.groupby(F.z).sum())


@pytest.mark.parametrize("options", [{}, {"absorb": "site"}], ids=["plain", "absorbed"])
def test_late_answers_do_not_pass_for_those_of_people_who_never_left(options):
    """People leave by their last visit, oppositely in the arms; the pursued answer by it too."""
    g, n = np.random.default_rng(0), 60_000
    z, site, (level, *errors) = g.integers(2, size=n), g.integers(50, size=n), g.normal(size=(4, n))
    first, second = level + errors[0], level + errors[1]
    full = level + second / 2 + errors[2]
    has_second = g.random(n) < expit(1.2 + (2 * z - 1) * first)
    stayed = has_second & (g.random(n) < expit(1 + (2 * z - 1) * second))
    pursued = ~stayed & (g.random(n) < 0.6)
    answered = pursued & (g.random(n) < expit(np.where(has_second, second, first)))
    frame = pd.DataFrame({"z": z, "site": site, "first": first, "pursued": pursued})
    frame["second"] = np.where(has_second, second, np.nan)
    frame["y"] = np.where(stayed | answered, full, np.nan)
    known = {"history": ["first", "second"], "follow_up": "pursued", "fixed_alpha": 0}
    effect = cace(frame, "y ~ 1", treatment=None, **known, **options).fit().cace
    assert abs(effect.params.item()) < 3.5 * effect.bse.item() < 0.1
