"""Absorbed effects together with earlier visits, or with a follow-up, on simulated trials."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import smcace
from tests import features
from tests.fields import check_influence, joined
from tests.helpers import cace, close, text

KNOWN = ["history", "follow_up"]


def iv(frame, known, formula="y ~ x + s + [d ~ z] | site", **options):
    return smcace.nonignorable_iv(formula, frame, **features.OPTIONS[known], **options)


@pytest.mark.parametrize("known", KNOWN)
@pytest.mark.parametrize("others", [["absorb"], ["absorb", "shadow"]], ids=", ".join)
def test_the_caces_sandwich_is_the_derivative_in_the_weights(known, others):
    used = [known, *others, "weights", "clusters"]
    frame = features.trial(used, 2500 if "shadow" in used else 800)
    frame["unit"] %= 4

    def estimates(data):
        res = features.fit(used, data, cov_type="HC0")
        return joined(res.cace, res.itt, res.complier_means)

    check_influence(frame, estimates, frame.unit)


@pytest.mark.parametrize("known", KNOWN)
def test_the_coefficients_sandwich_is_the_derivative_in_the_weights(known):
    frame = features.trial([known], 800).assign(unit=lambda f: f.unit % 4)
    options = {"fixed_alpha": 0.4, "weights": "w", "cluster": "unit"}

    def estimates(data):
        model = iv(data, known, "y ~ x + [d ~ z] | site + ward", **options)
        return joined(model.fit(cov_type="HC0"))

    check_influence(frame, estimates, frame.unit)


@pytest.mark.parametrize("known", KNOWN)
@pytest.mark.parametrize("alpha", [0, 0.4])
def test_a_few_large_sites_may_as_well_be_controls(known, alpha):
    frame = features.trial([known], 12000).assign(site=lambda f: f.site % 4)
    absorbed = features.model([known, "absorb"], frame, fixed_alpha=alpha).fit().cace
    controlled = features.model([known], frame, fixed_alpha=alpha, controls="C(site)").fit().cace
    close(absorbed.params["CACE"], controlled.params["CACE"], 0.3 * controlled.bse["CACE"])
    close(absorbed.bse["CACE"], controlled.bse["CACE"], 0, 0.1)


def test_reference_based_rows_are_those_with_the_sites_as_controls():
    frame, rows = features.trial(["history"]), ["jump to reference", "copy reference"]
    absorbed, controlled = (
        features.model(["history"], frame, **sites).fit(cov_type="HC0").compare().frame
        for sites in ({"absorb": "site"}, {"controls": "C(site)"})
    )
    close(*(table.loc[rows, ["estimate", "se"]].astype(float) for table in (absorbed, controlled)))


def small_sites(seed=0, count=8000):
    """Sites of six, whose effect decides allocation, and response in opposite ways by arm."""
    rng, site = np.random.default_rng(seed), np.repeat(np.arange(count), 6)
    level, (error, noise) = rng.normal(size=count)[site], rng.normal(size=(2, len(site)))
    z = 1 * (np.arange(len(site)) % 6 < np.where(level > 0, 4, 2))
    visit, side = level + error, 2 * z - 1
    columns = {"z": z, "site": site, "level": level, "side": side, "visit": visit}
    return pd.DataFrame(columns | {"full": visit + 0.3 * z + noise / 2}), rng.random((3, len(z)))


def effect(frame, outcome, **options):
    model = cace(frame, f"{outcome} ~ 1", treatment=None, absorb="site", **options)
    return model.fit().cace.params.item()


def test_visits_undo_dropout_that_depends_on_them_and_on_small_sites():
    f, luck = small_sites()
    came = luck[0] < expit(2 + f.side * f.level / 2)
    stayed = came & (luck[1] < expit(1.2 + f.side * (f.visit - f.level / 2)))
    f = f.assign(y=f.full.where(stayed), visit=f.visit.where(came))
    full = effect(f, "full")
    close(effect(f, "y", history="visit", fixed_alpha=0), full, 0.03)
    assert effect(f, "y", fixed_alpha=0) > full + 0.15


def test_a_follow_up_undoes_dropout_although_most_sites_have_no_late_answer():
    f, luck = small_sites()
    at_first = luck[0] < expit(0.4 + f.side * (f.full - f.level / 2))
    pursued = ~at_first & (luck[1] < 0.4)
    answered = pursued & (luck[2] < expit(1.3 + f.side * f.level / 2))
    f = f.assign(y=f.full.where(at_first | answered), pursued=pursued)
    full = effect(f, "full")
    close(effect(f, "y", follow_up="pursued", fixed_alpha=0), full, 0.06)
    assert effect(f, "y", fixed_alpha=0) > full + 0.15


@pytest.mark.parametrize("known", KNOWN)
def test_the_sites_effects_do_not_matter(known):
    frame = features.trial([known])
    moved = frame.assign(y=frame.y + 10 * np.sin(frame.site))
    fits = (features.model([known, "absorb"], data).fit().cace for data in (frame, moved))
    close(*([*res.params, *res.bse] for res in fits), 1e-6)


def test_if_all_were_pursued_and_answered_nothing_is_missing():
    frame = features.trial().assign(pursued=lambda f: f.y.isna(), y=lambda f: f.full)
    with pytest.warns(UserWarning, match="follow_up"):
        res = features.model(["absorb", "follow_up"], frame, fixed_alpha=None).fit()
    close(res.cace.params, features.model(["absorb"], frame, fixed_alpha=None).fit().cace.params)


@pytest.mark.parametrize("known", KNOWN)
def test_every_report_works(known):
    frame = features.trial([known], 600)
    model = features.model([known, "absorb", "unknown alpha"], frame)
    for res in model.fit(), iv(frame, known).fit():
        assert "site (20 levels" in text(res)
        assert text(pickle.loads(pickle.dumps(res))) == text(res)
        assert "at random" in text(res.robustness())
        at_random = res.compare().frame.loc["MAR", "estimate"]
        for scale in "sd", "raw", "delta":
            grid = res.sensitivity(0, [0, 0.5], scale=scale).frame
            close(grid.filter(["cace", "estimate"]).iloc[0], at_random)
    roles = {"assignment": "z", "treatment": "d", "absorb": "site"}
    report = smcace.attrition_report("y", frame, **roles, **features.OPTIONS[known])
    assert "site (20 levels" in text(report)


@pytest.mark.parametrize("known", KNOWN)
def test_the_bootstrap_agrees_with_the_sandwich(known):
    model = features.model([known, "absorb"])
    boot = model.fit(cov_type="bootstrap", n_boot=100, rng=0, progress=False)
    close(boot.cace.bse, model.fit().cace.bse, 0, 0.3)


def test_a_missing_treatment_as_well_is_refused():
    frame = features.trial(["a missing treatment"])
    with pytest.raises(ValueError, match="absorb and history does not take a missing treatment"):
        iv(frame, "history")
