"""Long data give the numbers of the same data in wide form, and lose nobody."""

import pickle

import numpy as np
import pandas as pd
import pytest

import smcace
from smcace import DataError, DataWarning
from tests.helpers import close, public, text

EVERY = smcace.datasets.simulate_visits(rng=0)
_PEOPLE = EVERY[EVERY.week == 0].set_index("patient").rename(columns={"score": "base"})
_PEOPLE = _PEOPLE.drop(columns="week").assign(
    site=lambda d: d.index % 7, mass=lambda d: 1 + d.index % 3, old=lambda d: d.index % 2 == 0
)
EVERY = EVERY[["patient", "week", "score"]].join(_PEOPLE, on="patient")
WIDE = _PEOPLE.join(EVERY.pivot(index="patient", columns="week", values="score").add_prefix("w"))
# Every visit after the baseline has a row, and a missed one has nothing else in it.
_GRID = pd.MultiIndex.from_product([WIDE.index, [2, 4, 6, 8]], names=["patient", "week"])
LONG = WIDE[_PEOPLE.columns].join(EVERY.set_index(["patient", "week"]).score.reindex(_GRID))
LONG = LONG.reset_index()
PADDED = LONG.copy()
_BLANK = LONG.score.isna() & (LONG.week > 2)
PADDED[_PEOPLE.columns] = LONG[_PEOPLE.columns].astype({"old": "boolean"}).mask(_BLANK)
ROLES = {"assignment": "arm", "treatment": "took", "controls": "base"}
KEYS = {"id": "patient", "visit": "week"}
EARLIER = ["w2", "w4", "w6"]


def long(data=LONG, formula="score ~ 1", **options):
    return smcace.nonignorable_cace(formula, data, eval_env=1, **ROLES | KEYS | options).fit()


def wide(data=WIDE, formula="w8 ~ 1", **options):
    return smcace.nonignorable_cace(formula, data, **ROLES | {"history": EARLIER} | options).fit()


def same(first, second):
    assert first.nobs == second.nobs
    close(first.cace.summary_frame(), second.cace.summary_frame())


def changed(column, value, row=1):
    data = LONG.copy()
    data.loc[row, column] = value
    return data


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "mass", "cluster": "site"},
        {"controls": "base + C(site)"},
        {"shadow": "base"},
        {"absorb": "site"},
    ],
)
def test_the_cace_is_that_of_wide_data(options):
    ours, theirs = long(**options), wide(**options)
    same(ours, theirs)
    close(*(res.compare().frame[["estimate", "se"]].fillna(0) for res in (ours, theirs)))


@pytest.mark.parametrize("terms", ["base + [took ~ arm]", "C(arm) + np.log(base)"])
def test_iv_is_that_of_wide_data(terms):
    options = {"assignment": "arm", "reference": "placebo"}
    ours = smcace.nonignorable_iv(f"score ~ {terms}", PADDED, **KEYS, **options).fit()
    theirs = smcace.nonignorable_iv(f"w8 ~ {terms}", WIDE, history=EARLIER, **options).fit()
    close(ours.summary_frame(), theirs.summary_frame())
    assert ours.model.formula == f"score ~ {terms}"


@pytest.mark.parametrize("roles", [{"assignment": "arm", "treatment": "took"}, {"terms": "C(arm)"}])
def test_the_report_is_that_of_wide_data(roles):
    options = roles | {"baseline": "base", "reasons": "site"}
    ours = smcace.attrition_report("score", PADDED, **KEYS, **options)
    theirs = smcace.attrition_report("w8", WIDE, history=EARLIER, **options)
    for name in ("frame", "visits", "tests"):
        close(
            *(
                getattr(r, name).select_dtypes("number").astype(float).fillna(0)
                for r in (ours, theirs)
            )
        )
    close(ours.flow, theirs.flow)
    visits = ours.visits.index.get_level_values("visit")
    assert list(visits) == ["before week=2", "week=2", "week=4", "week=6", "week=8"]


def test_a_report_goes_on_past_a_bad_outcome_and_takes_a_visit_for_each():
    data = LONG.assign(arm=LONG.arm.mask(LONG.site == 0, "other"), twice=2 * LONG.score)
    report = smcace.attrition_report(
        ["absent", "score", "twice"], data, assignment="arm", at={"twice": 4}, **KEYS
    )
    words = text(report)
    assert "absent, arm=other could not be fitted" in words
    assert "score at week=8" in words
    assert "twice at week=4" in words


def test_missed_visits_may_have_a_full_row_a_blank_one_or_none():
    nobody = WIDE.index[WIDE[[*EARLIER, "w8"]].isna().all(axis=1)]
    assert len(nobody)
    unplaced = _PEOPLE.loc[nobody].reset_index()
    sparse = pd.concat([LONG.dropna(subset="score"), unplaced], ignore_index=True)
    for data in (PADDED, sparse, sparse.reindex(range(len(sparse) + 2))):
        same(long(data), wide())


@pytest.mark.parametrize("at", [6, 6.0, "6"])
def test_later_visits_are_ignored(at):
    late = LONG.week == 8
    data = pd.concat([LONG.assign(base=LONG.base + late), LONG[late]])
    same(long(data, at=at), wide(formula="w6 ~ 1", history=EARLIER[:2]))


def test_someone_with_only_later_rows_is_missing_and_the_first_visit_has_no_history():
    same(
        long(LONG[LONG.score.notna() | (LONG.week == 8)], at=2), wide(WIDE, "w2 ~ 1", history=None)
    )


NAMES = {2: "Week 2", 4: "Week 4", 6: "Week 12", 8: "Week 24"}
WORDS = {2: "start", 4: "early", 6: "middle", 8: "end"}
DATES = pd.Timestamp("2020-01-01") + pd.to_timedelta(LONG.week, "D")


@pytest.mark.parametrize(
    ("visits", "at"),
    [
        (LONG.week.map(NAMES), "week 24"),
        (LONG.week.map(NAMES).astype("category"), "Week 24"),
        (LONG.week.map({2: "Day -7", 4: "Day -1", 6: "Day 2", 8: "Day 10"}), None),
        (LONG.week.map({2: "V-1", 4: "V-2", 6: "V-3", 8: "V-10"}), None),
        (LONG.week.map({2: "1 month", 4: "3 months", 6: "6 months", 8: "12 months"}), None),
        (pd.Categorical(LONG.week.map(WORDS), WORDS.values(), ordered=True), "end"),
        (pd.Categorical(LONG.week.map(WORDS), [*WORDS.values(), "unused"]), None),
        (pd.Categorical(LONG.week, [8, 2, 6, 4]), 8),
        ((3 * LONG.week).astype(str), 24),
        (LONG.week.astype("Float64"), 8),
        (DATES, "2020-01-09"),
        (DATES.dt.date, DATES.max()),
        (DATES - DATES.min(), None),
    ],
)
def test_visits_are_ordered_in_time(visits, at):
    same(long(LONG.assign(week=visits).sample(frac=1, random_state=0), at=at), wide())


def test_summaries_use_the_labels():
    words = text(long(LONG.assign(week=LONG.week.map(NAMES))))
    assert "score at Week 24" in words
    assert "base, Week 2, Week 4, Week 12" in words


@pytest.mark.parametrize(
    "recast",
    [
        lambda d: d.convert_dtypes(),
        lambda d: d.astype(dict.fromkeys(["patient", "arm", "week"], "category")),
        lambda d: d.assign(patient=d.patient + 2**62, arm=d.arm.fillna(" ")),
        lambda d: d.assign(patient="p" + d.patient.astype("string")).set_axis([0] * len(d)),
        lambda d: d.assign(time=np.arange(len(d)), lists=[[k] for k in range(len(d))]),
        lambda d: pytest.importorskip("polars").DataFrame(
            d.astype(object).where(d.notna(), None).to_dict("list"), strict=False
        ),
    ],
)
def test_order_dtypes_and_other_columns_do_not_matter(recast):
    same(long(recast(PADDED.sample(frac=1, random_state=1))), wide())


def test_functions_and_words_in_terms_are_not_columns():
    data = LONG.assign(log=LONG.week, df=LONG.week).rename(columns={"base": "at start"})
    ours = long(data, controls="bs(np.log(Q('at start')), df=4)")
    same(ours, wide(controls="bs(np.log(base), df=4)"))


@pytest.mark.parametrize("engine", ["patsy", "formulaic"])
@pytest.mark.parametrize(
    "left", ["np.log1p({} + 20)", "{} - base", "{} > 18", "{0} > {0}.median()"]
)
def test_an_expression_applies_to_every_visit(left, engine):
    values = {}
    for name in [*EARLIER, "w8"]:
        seen = WIDE[WIDE[name].notna()]
        values[name] = 1.0 * eval(left.format(name), {"np": np}, dict(seen.items()))
    data = LONG.assign(base=LONG.base.where(LONG.week == 2))
    same(long(data, left.format("score") + " ~ 1", engine=engine), wide(WIDE.assign(**values)))


def test_a_measurement_of_the_last_visit_is_not_carried_back():
    data = LONG.assign(extra=LONG.site.where(LONG.week == 8))
    same(long(data, "score + extra ~ 1"), wide(formula="w8 + site ~ 1", history=None))


def test_an_outcome_in_words_needs_to_say_which_is_the_event():
    def in_words(*labels):
        words = (LONG.score < 18).map(dict(zip([False, True], labels, strict=True)))
        return LONG.assign(state=words.where(LONG.score.notna()))

    expected = long(formula="score < 18 ~ 1")
    same(long(in_words("no", "yes"), "state ~ 1"), expected)
    same(long(in_words("ill", "well"), "state == 'well' ~ 1"), expected)
    with pytest.raises(DataError, match="If 'ill' means the event"):
        long(in_words("ill", "well"), "state ~ 1")


def test_codes_for_missing_are_found_in_the_users_column():
    with pytest.warns(DataWarning, match=r"data\['score'\].mask") as caught:
        long(LONG.assign(score=LONG.score.mask(LONG.index % 40 == 0, -99)), "score > 18 ~ 1")
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("left", "controls", "cause"),
    [
        ("score", "base", "a covariate already holds it"),
        ("np.log(score + 20)", "base", "a covariate already holds it"),
        ("score - base", None, "the same for everyone"),
        ("change", "base", "nobody has an outcome"),
    ],
)
def test_a_baseline_visit_that_adds_nothing_is_left_out(left, controls, cause):
    every, after = (d.assign(change=(d.score - d.base).where(d.week > 0)) for d in (EVERY, LONG))
    res = long(every, f"{left} ~ 1", controls=controls)
    same(res, long(after, f"{left} ~ 1", controls=controls))
    assert "week=0 is not among the earlier visits" in text(res)
    assert cause in text(res)


def test_any_other_baseline_is_an_earlier_visit():
    same(long(EVERY, controls=None), wide(controls=None, history=["w0", *EARLIER]))


@pytest.mark.parametrize("data", [LONG, PADDED])
def test_a_subset_of_people(data):
    for mask in (data.site != 3, data.site.isin([0, 1, 2, 4, 5, 6])):
        res = long(data, subset=mask)
        same(res, wide(subset=WIDE.site != 3))
    assert "leaves out 57 of the data's people" in text(res)


def test_a_subset_of_visits_loses_nobody():
    same(long(EVERY, subset=EVERY.week > 0), wide())
    same(
        long(subset=(LONG.week != 4) & (LONG.site != 3)),
        wide(subset=WIDE.site != 3, history=["w2", "w6"]),
    )
    same(long(EVERY, subset=EVERY.week == 8), wide(history=None))


def test_a_subset_of_rows_makes_missed_visits():
    hidden = (LONG.week > 4) & (LONG.site == 3)
    res = long(subset=~hidden)
    same(res, long(LONG.assign(score=LONG.score.mask(hidden))))
    assert f"sets aside {LONG.score[hidden].count()} of the outcomes" in text(res)


def test_a_subset_may_choose_a_parameter():
    other = LONG.assign(score=-LONG.score, base=-LONG.base)
    both = pd.concat([LONG.assign(scale="A"), other.assign(scale="B")], ignore_index=True)
    same(long(both, subset=both.scale == "A"), wide())


@pytest.mark.parametrize(
    ("data", "options", "match"),
    [
        (pd.concat([LONG, LONG.iloc[[5]]]), {}, r"several rows .*patient 1; at 'week=4'"),
        (changed("arm", "other"), {}, r"'arm' changes within 1 people \(patient 0\)"),
        (changed("took", 7), {}, "'took' changes within"),
        (changed("base", 7), {"controls": "np.log(base)"}, "'base' changes within"),
        (changed("mass", 7), {"weights": "mass"}, "'mass' changes within"),
        (changed("site", 7), {"cluster": ["site", "mass"]}, "'site' changes within"),
        (changed("site", 7), {"formula": "score ~ 1 | site"}, "'site' changes within"),
        (LONG, {"formula": "score ~ week"}, "'week' changes within"),
        (changed("week", np.nan), {}, r"'week' is missing in 1 rows .*\(patient 0\)"),
        (changed("patient", np.nan), {}, "'patient' is missing in 1 rows"),
        (LONG.assign(patient=LONG.patient + 2.0**60), {}, "long identifiers as floats"),
        (LONG.assign(week=LONG.week.map(WORDS)), {}, "pd.Categorical"),
        (LONG.assign(week=LONG.week.map(WORDS).astype("category")), {}, "do not give the order"),
        (LONG.assign(week=LONG.week.map(NAMES | {2: "Day 7"})), {}, "do not give the order"),
        (LONG.assign(week=LONG.index), {}, "scheduled visits"),
        (LONG.assign(**{"week=2": 1}), {}, "already named 'week=2'"),
        (LONG, {"at": 5}, "no visit 5. Its visits are 2, 4, 6, 8"),
        (LONG, {"id": "person"}, "no column 'person'"),
        (LONG, {"subset": LONG.score.notna()}, "would be lost"),
        (PADDED, {"subset": PADDED.score.notna()}, "would be lost"),
        (EVERY, {"subset": EVERY.score > 18}, "would be lost"),
        (EVERY, {"subset": (EVERY.week > 0) & (EVERY.site != 3)}, "would be lost"),
        (LONG, {"controls": "LOOSE"}, "must be a column"),
    ],
)
def test_refusals(data, options, match):
    LOOSE = np.arange(len(WIDE))  # noqa: F841
    with pytest.raises(DataError, match=match):
        long(data, **options)


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"id": "patient"}, "both id= and visit="),
        ({"visit": "week"}, "both id= and visit="),
        ({"at": 8}, "both id= and visit="),
        (KEYS | {"history": ["base"]}, "Drop history="),
        (KEYS | {"cluster": "week"}, "'week' changes within"),
    ],
)
def test_every_entry_point_refuses(options, match):
    for entry, first in (
        (smcace.nonignorable_cace, "score ~ 1"),
        (smcace.nonignorable_iv, "score ~ arm"),
        (smcace.attrition_report, "score"),
    ):
        with pytest.raises(ValueError, match=match):
            entry(first, LONG, assignment="arm", **options)


def test_peoples_columns_stay_and_saved_fits_open():
    data = PADDED.assign(patient="p" + PADDED.patient.astype(str).str.zfill(3))
    res, theirs = long(data), wide()
    for ours in (res, pickle.loads(pickle.dumps(res))):
        assert text(ours) == text(res)
        close(ours.cace_by("old").params, theirs.cace_by("old").params)
        close(*(r.robustness(benchmark="mass").benchmarks.iloc[:, :2] for r in (ours, theirs)))
        close(ours.response_weights, theirs.response_weights)
        assert list(ours.response_weights.index[:2]) == ["p000", "p001"]
    with pytest.raises(DataError, match="'week' changes within people"):
        res.cace_by("week")


def test_imputations_with_visits_are_those_of_wide_data():
    (ours,), (theirs,) = (res.impute(1, rng=0) for res in (long(), wide()))
    close(ours["score at week=8"], theirs["w8"])


def test_imputations_and_predictions_have_a_row_for_each_person():
    res = long(at=2)
    (filled,) = res.impute(1, rng=0)
    assert filled["score at week=2"].notna().all()
    for result in (filled, res.predict()):
        assert result.index.equals(WIDE.index)
        assert result.index.name == "patient"


@pytest.mark.parametrize("left", ["CHG", "AVAL - BASE"])
def test_cdisc_against_rbmi(left):
    data = public("cdisc_adas_long")
    res = smcace.nonignorable_cace(
        f"{left} ~ 1",
        data,
        assignment="TRTP",
        reference="Placebo",
        controls="BASE",
        id="USUBJID",
        visit="AVISITN",
        subset=data.TRTP != "Low",
    ).fit()
    rows = res.compare().frame["estimate"]
    assert res.nobs == 170
    close(rows[["jump to reference", "copy reference"]], [-0.3995, -0.3863], 0.01)
    close(rows["MAR"], -0.8316, 0.15)


def test_toenail_is_that_of_wide_data():
    data = public("toenail_long")
    roles = {"assignment": "treatment", "reference": "itraconazole"}
    cured = data.assign(cured=1.0 * (data.outcome == "none or mild"))
    table = cured.pivot(index=["patientID", "treatment"], columns="visit", values="cured")
    table = table.add_prefix("v").reset_index()
    theirs = smcace.nonignorable_cace("v7 ~ 1", table, history=table.columns[2:-1], **roles).fit()
    roles |= {"id": "patientID", "visit": "visit"}
    same(smcace.nonignorable_cace("outcome == 'none or mild' ~ 1", data, **roles).fit(), theirs)
