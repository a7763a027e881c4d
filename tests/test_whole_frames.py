"""Nothing is lost or invented between the user's frame and the model."""

import datetime as dt
import enum
import pickle
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm

import smcace
from smcace import DataError, DataWarning
from tests.helpers import cace, close, public, text
from tests.models import MODELS, people

F = people(600)
N = len(F)
EVENT = (F.y > 0.5).astype(float).mask(F.y.isna())
WORDS = [None if np.isnan(v) else ["no", "yes"][int(v)] for v in EVENT]


def effect(frame, formula="y ~ x", **options):
    return cace(frame, formula, fixed_alpha=0.2, **options).fit().cace.summary_frame().iloc[0]


def table(**columns):
    return pa.table({name: F[name].to_numpy() for name in F} | columns)


DICTIONARIES = {
    "null indices": pa.array(WORDS).dictionary_encode(),
    "a null label": pa.array(WORDS).dictionary_encode(null_encoding="encode"),
    "chunks": pa.chunked_array(
        [pa.array(part).dictionary_encode() for part in (WORDS[:1], WORDS[1:9], WORDS[9:])]
    ),
    "numbers": pa.array(EVENT).dictionary_encode(),
    "unsigned": pa.DictionaryArray.from_arrays(pa.array(EVENT).cast("uint8"), ["no", "yes"]),
}


@pytest.mark.parametrize("kind", DICTIONARIES)
def test_nulls_in_an_arrow_dictionary_are_missing(kind):
    column, expected = DICTIONARIES[kind], effect(F.assign(y=EVENT))
    close(effect(table(y=column)), expected)
    close(effect(F.assign(y=pd.arrays.ArrowExtensionArray(column))), expected)
    close(effect(F.to_dict("list") | {"y": column}), expected)
    exog, roles = sm.add_constant(F[["x"]]), {"assignment": F.z, "treatment": F.d}
    res = smcace.NonignorableCACE(column, exog, fixed_alpha=0.2, **roles).fit()
    close(res.cace.summary_frame().iloc[0], expected)


def test_a_dictionary_covariate_is_a_factor_with_its_gaps():
    site = F.site.mask(F.index == 3)
    with pytest.warns(DataWarning, match="1 rows were dropped"):
        found = effect(table(site=pa.array(site).dictionary_encode()), "y ~ site", missing="drop")
    close(found, effect(F.drop(3), "y ~ C(site)"))


IDENTIFIERS = {
    "dict": lambda ids: F.to_dict("list") | {"id": ids},
    "dict with NaN": lambda ids: F.to_dict("list") | {"id": [np.nan, *ids[1:]]},
    "object": lambda ids: F.assign(id=pd.Series(ids, dtype=object)),
    "nullable": lambda ids: F.assign(id=pd.array(ids, "UInt64")),
    "Arrow": lambda ids: table(id=pa.array(ids, pa.uint64())),
    "Arrow in pandas": lambda ids: F.assign(
        id=pd.arrays.ArrowExtensionArray(pa.array(ids, pa.uint64()))
    ),
    "decimal": lambda ids: table(id=pa.array(ids, pa.decimal128(38))),
    "polars": lambda ids: pl.from_pandas(F).with_columns(id=pl.Series(ids, dtype=pl.UInt64)),
    "polars, wide": lambda ids: pl.from_pandas(F).with_columns(id=pl.Series(ids, dtype=pl.Int128)),
}


@pytest.mark.parametrize("base", [2**60, 2**63])
@pytest.mark.parametrize("kind", IDENTIFIERS)
def test_long_identifiers_with_a_gap_stay_distinct(kind, base):
    frame = IDENTIFIERS[kind]([None, *(base + i // 4 for i in range(1, N))])
    expected = effect(F.assign(id=F.index // 4).iloc[1:], cluster="id")
    model = cace(frame, "y ~ x", fixed_alpha=0.2, cluster="id", subset=F.index > 0)
    close(model.fit().cace.summary_frame().iloc[0], expected)
    assert pickle.loads(pickle.dumps(model))._study.sample.frame["id"].nunique() == N // 4


def _local_objects():
    class Colour(enum.Enum):
        RED = 1

    class Note:
        def __str__(self):
            return "the same"

    return [Colour.RED, Note(), Note(), lambda: 0]


ZONED = pd.Timestamp("2020-06-01", tz="dateutil/Etc/GMT-2")
PANDAS_COLUMNS = {
    "generators": [(i for i in ())] * N,
    "nested generators": [{"a": [(i for i in ())]}] * N,
    "local objects": _local_objects() * (N // 4),
    "categories of objects": pd.Categorical.from_codes(
        F.index % 4, pd.Index(_local_objects(), dtype=object)
    ),
    "ragged lists": [[1], [2, 3], None] * (N // 3),
    "arrays": [np.ones(2), np.ones((2, 2))] * (N // 2),
    "dateutil": [ZONED] * N,
    "offset": [pd.Timestamp("2020-01-01T00:00+05:30")] * N,
    "mixed zones": [ZONED, pd.Timestamp("2020", tz="UTC")] * (N // 2),
    "zoned intervals": pd.interval_range(ZONED, periods=N),
    "bytes": np.array([b"a"] * N),
    "complex": np.full(N, 1j),
    "huge": [10**40, None] * (N // 2),
}
ARROW_COLUMNS = {
    "list": pa.array([[1], None] * (N // 2)),
    "struct": pa.array([{"a": 1}, None] * (N // 2)),
    "map": pa.array([[("a", 1)]] * N, pa.map_(pa.string(), pa.int8())),
    "null": pa.nulls(N),
    "view": pa.array(["a", None] * (N // 2), pa.string_view()),
    "time": pa.array([dt.time(1)] * N),
    "far date": pa.array([2**30] * N, pa.date32()),
    "unknown zone": pa.array([0] * N, pa.timestamp("s", "Nowhere/Land")),
    "union": pa.UnionArray.from_sparse(pa.array([0] * N, pa.int8()), [pa.array([1] * N)]),
    "runs": pa.RunEndEncodedArray.from_arrays([N], ["a"]),
    "dictionary of lists": pa.DictionaryArray.from_arrays([0] * N, pa.array([[1]])),
}
POLARS_COLUMNS = {
    "object": pl.Series([(i for i in ())] * N, dtype=pl.Object),
    "list": pl.Series([[1], [2, 3], None] * (N // 3)),
    "array": pl.Series([[1, 2]] * N, dtype=pl.Array(pl.Int8, 2)),
    "struct": pl.Series([{"a": 1, "b": "c"}] * N),
    "decimal": pl.Series([Decimal("1.5"), None] * (N // 2)),
    "binary": pl.Series([b"a"] * N),
    "null": pl.Series([None] * N),
    "time": pl.Series([dt.time(1)] * N),
    "zoned": pl.Series([dt.datetime(2020, 1, 1)] * N).dt.replace_time_zone("Europe/Paris"),
    "empty enum": pl.Series([None] * N, dtype=pl.Enum([])),
}
UNUSED = (
    {name: F.assign(other=v) for name, v in PANDAS_COLUMNS.items()}
    | {f"dict, {name}": F.to_dict("list") | {"o": v} for name, v in PANDAS_COLUMNS.items()}
    | {f"Arrow {name}": table(other=v) for name, v in ARROW_COLUMNS.items()}
    | {f"polars {k}": pl.from_pandas(F).with_columns(o=v) for k, v in POLARS_COLUMNS.items()}
    | {
        "repeated names": pd.concat([F, F.age, F.age], axis=1),
        "Arrow repeated names": table().append_column("age", pa.array(F.age)),
        "odd names": pd.concat([F, pd.DataFrame(0, F.index, [1, (1, 2), None, lambda: 0])], axis=1),
        "zoned index": F.set_axis(pd.date_range(ZONED, periods=N, name=lambda: 0)),
        "index of objects": F.set_axis(pd.Index(PANDAS_COLUMNS["generators"])),
        "multi-index": F.set_index([pd.Index(PANDAS_COLUMNS["dateutil"]), F.site]),
    }
)


@pytest.mark.parametrize("kind", UNUSED)
def test_an_unused_column_matters_neither_to_fitting_nor_to_saving(kind):
    frame, expected = UNUSED[kind], cace(F, "y ~ x", fixed_alpha=0.2).fit()
    res = cace(frame, "y ~ x", fixed_alpha=0.2).fit()
    for found in (res, pickle.loads(pickle.dumps(res))):
        close(found.cace_by("site").params, expected.cace_by("site").params)
        close(found.impute(1, rng=0)[0]["y"], expected.impute(1, rng=0)[0].y)
        close(found.predict(frame, which="posterior"), expected.predict(which="posterior"))
    close(pickle.loads(pickle.dumps(res.cace_at(frame))).params, expected.cace_at(F).params)
    # With no other column to go by, the search for blank rows reads this one too.
    alone = smcace.NonignorableRegression.from_formula("y ~ 1", frame, fixed_alpha=0)
    assert alone.nobs == N


def test_a_saved_time_keeps_its_instant_and_its_clock():
    when = pickle.loads(pickle.dumps(cace(F.assign(when=ZONED), "y ~ x")))._study.sample.frame[
        "when"
    ]
    assert (when == ZONED).all()
    assert (when.dt.hour == 0).all()


def test_polars_needs_no_pyarrow():
    script = (
        "import sys; sys.modules['pyarrow'] = None; import pickle, polars as pl, smcace;"
        "t = smcace.datasets.simulate_attrition(600, rng=0);"
        "t['g'] = ['a', 'b', 'c'] * 200;"
        "p = pl.DataFrame(t.to_dict('list')).with_columns("
        "  pl.col('g').cast(pl.Categorical), o=pl.struct('x1'), l=pl.concat_list('x1'));"
        "fit = lambda f: smcace.nonignorable_cace("
        "  'y ~ x1 + g', f, assignment='z', treatment='d', fixed_alpha=0).fit();"
        "assert pickle.loads(pickle.dumps(fit(p))).cace.params.equals(fit(t).cace.params)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_oregon_gives_one_answer_from_pandas_arrow_and_polars():
    frame = public("oregon")
    words = frame.y_ed_admin_masked.map({0: "no", 1: "yes"}).astype("category")
    design = {"cluster": "household_id", "propensity": "C(numhh_list)"}
    design |= {"shadow": "preperiod_any_visits", "subset": (frame.numhh_list < 3).to_numpy()}
    expected = cace(frame, "y_ed_admin_masked ~ 1", **design).fit().cace.summary_frame()
    coded = frame.assign(y_ed_admin_masked=words)
    for own in (frame, coded):
        for kind in (own, pa.Table.from_pandas(own), pl.from_pandas(own)):
            found = cace(kind, "y_ed_admin_masked ~ 1", **design).fit().cace
            close(found.summary_frame(), expected)


def sheet(frame=F):
    """Return a frame as read from a sheet with blank rows in the middle and at the end."""
    return frame.reindex([*range(7), -1, *range(7, len(frame) + 6)]).reset_index(drop=True)


@pytest.mark.parametrize("model", MODELS)
def test_blank_rows_are_not_people(model):
    expected, frame = MODELS[model](F, "y", "x"), sheet()
    spaces = frame.assign(note=np.where(frame.z.isna(), " ", "a"))
    for kind in (frame, spaces, pl.from_pandas(spaces), pa.Table.from_pandas(spaces)):
        close(MODELS[model](kind, "y", "x"), expected, 1e-6)
    found = MODELS[model](frame, "y", "x", subset=frame.site != 2)
    close(found, MODELS[model](F[F.site != 2], "y", "x"), 1e-6)


def test_blank_rows_are_counted_and_stay_blank():
    frame, expected = sheet(), cace(F, "y ~ x", fixed_alpha=0.2).fit()
    res, blank = cace(frame, "y ~ x", fixed_alpha=0.2, missing="indicator").fit(), frame.z.isna()
    assert "7 rows are wholly blank" in text(res)
    completed = res.impute(1, rng=0)[0]
    assert completed[blank].isna().all(axis=None)
    close(completed.y[~blank], expected.impute(1, rng=0)[0].y, 1e-6)
    for which in ("posterior", "response", "response_given_y"):
        found = res.predict(frame, which=which)
        assert found[blank].isna().all(axis=None)
        np.testing.assert_allclose(found[~blank], expected.predict(which=which), 1e-6, 1e-9)


def test_blank_rows_in_arrays_counts_and_screening():
    frame = sheet()
    exog, roles = sm.add_constant(frame[["x"]]), {"assignment": frame.z, "treatment": frame.d}
    res = smcace.NonignorableCACE(frame.y, exog, fixed_alpha=0.2, **roles).fit()
    close(res.cace.summary_frame().iloc[0], effect(F))
    counts = pd.DataFrame(smcace.datasets.load_vitamin_a())
    assert smcace.BayesianLATE.from_counts(sheet(counts), outcome="survived").nobs == 23682
    roles = {"outcome": "y", "shadow": "s", "covariates": ["x", "age"]}
    for step in (smcace.screen_covariates, smcace.reduce_covariates):
        close(step(frame, **roles).frame.astype(float), step(F, **roles).frame.astype(float))


def test_nonrespondents_with_nothing_else_recorded_are_still_people():
    build = smcace.NonignorableRegression.from_formula
    assert build("y ~ 1", F[["y"]], fixed_alpha=1).nobs == N
    assert smcace.NonignorableRegression(F.y, np.ones((N, 1)), fixed_alpha=1).nobs == N
    with pytest.warns(DataWarning, match="count as nonrespondents"):
        assert build("y ~ 1", F[["y", "post"]], fixed_alpha=1).nobs == N
    with pytest.raises(DataError, match="missing for every nonrespondent"):
        build("y ~ x", F[["y", "x"]].mask(F.y.isna(), axis=0), fixed_alpha=1)


@pytest.mark.parametrize(
    "pair",
    [
        ("Control", "Intervention"),
        ("Placebo", "Active"),
        ("placebo", "Treatment"),
        ("Control group", "Treatment group"),
        ("control_arm", "EXPERIMENTAL-ARM"),
        ("Usual care", "Intervention"),
        ("Wait-list", "Active treatment"),
        ("No intervention", "Intervention"),
        ("0. No", "1. Yes"),
        ("[0] Control", "[1] Treated"),
        ("0 = Not selected", "1 = Selected"),
        ("No (0)", "Yes (1)"),
        ("2. No", "1. Yes"),
        ("1. Control", "2. Intervention"),
    ],
    ids="/".join,
)
def test_labels_that_leave_no_doubt(pair):
    coded = F.assign(z=F.z.map(dict(enumerate(pair))), d=F.d.map(dict(enumerate(pair))))
    close(effect(coded.assign(d=F.d)), effect(F))
    close(effect(coded), effect(F))


@pytest.mark.parametrize(
    "labels",
    [
        ("1. No", "0. Yes"),
        ("0. Treatment", "1. Control"),
        ("0. Yes", "2. No"),
        ("1. No", "1. Yes"),
        ("-1. No", "1. Yes"),
        ("Control", "Placebo"),
        ("Active", "Experimental"),
        ("Active control", "Treatment"),
        ("Group C", "Group T"),
        ("Arm 0", "Arm 1"),
        ("Treatment 1", "Treatment 2"),
        ("Control", "Placebo", "Active"),
        ("Control", "Intervention", "Active"),
        ("0. Control", "1. Treatment", "2. Treatment"),
    ],
    ids="/".join,
)
def test_labels_that_leave_some_doubt(labels):
    with pytest.raises(DataError, match=r"ambiguous|more than two"):
        cace(F.assign(z=np.resize(labels, N)), "y ~ x")
