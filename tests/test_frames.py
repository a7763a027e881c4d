"""Frames as people hold them give the clean frame's result."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import smcace
from benchmarks.designs import Design
from smcace import DataError, DataWarning
from tests.helpers import cace, close

CLEAN = Design(900, stratified=True).sample(4)[["y", "z", "d", "x1", "x2", "site"]]
CLEAN = CLEAN.assign(
    g=np.array(["north", "south", "west"])[CLEAN.site + 1],
    flag=CLEAN.index % 3 == 0,
    b=(CLEAN.y > 0.5).astype(float).where(CLEAN.y.notna()),
)
engines = pytest.mark.parametrize("engine", ["patsy", "formulaic"])


def effect(frame, formula="y ~ x1 + g + flag", **options):
    res = cace(frame, formula, **({"fixed_alpha": 0.3, "eval_env": 2} | options)).fit()
    return res.cace.summary_frame().loc["CACE"]


def labels(no, yes):
    return lambda values: values.map({0: no, 1: yes})


def mixed_case(values):
    words = values.map({0: "no", 1: "yes"})
    return words.where(values.index % 2 == 0, words.str.upper() + " ")


CODINGS = {
    "bool": lambda v: v.map({0: False, 1: True}),
    "float": lambda v: v.astype(float),
    "float32": lambda v: v.astype("float32"),
    "Int8": lambda v: v.astype("Int8"),
    "boolean": lambda v: v.astype("boolean"),
    "Arrow int": lambda v: v.astype("int64[pyarrow]"),
    "Arrow bool": lambda v: v.astype("boolean").astype("bool[pyarrow]"),
    "object with None": lambda v: v.astype(object).where(v.notna(), None),
    "object with NA": lambda v: v.astype(object).where(v.notna(), pd.NA),
    "yes/no": labels("No", "Yes"),
    "mixed case": mixed_case,
    "true/false": lambda v: labels("FALSE", "true")(v).astype("string"),
    "Arrow text": lambda v: labels("control", "Treated")(v).astype(pd.ArrowDtype(pa.string())),
    "negated": labels("Not selected", "Selected"),
    "negated control": labels("control", "Non-control"),
    "digits": lambda v: labels("0", "1")(v).fillna(""),
    "categorical numbers": lambda v: v.astype("category"),
    "categorical, reversed, unused": lambda v: pd.Categorical(
        labels("Control", "TREATED")(v), ["unused", "TREATED", "Control"]
    ),
}


@pytest.mark.parametrize("coding", CODINGS)
def test_codings_of_assignment_treatment_and_a_binary_outcome(coding):
    coded = CLEAN.assign(**{name: CODINGS[coding](CLEAN[name]) for name in "zdb"})
    close(effect(coded, "b ~ x1"), effect(CLEAN, "b ~ x1"))


def through_stata(frame, path):
    coded = frame.assign(z=pd.Categorical.from_codes(frame.z, ["Control", "Treated"]))
    coded.astype({"g": "category"}).to_stata(path / "trial.dta", write_index=False)
    return pd.read_stata(path / "trial.dta")


FRAMES = {
    "nullable": lambda f, _: f.convert_dtypes(),
    "Arrow": lambda f, _: f.convert_dtypes(dtype_backend="pyarrow"),
    "object": lambda f, _: f.astype(object).where(f.notna(), None),
    "duplicate index": lambda f, _: f.set_axis(["a", "b", "c"] * 300),
    "multi-index": lambda f, _: f.set_index([f.site, f.index]).sample(frac=1, random_state=0),
    "unused first level": lambda f, _: f.assign(g=pd.Categorical(f.g, ["east", *set(f.g)])),
    "polars": lambda f, _: pl.from_pandas(f),
    "polars categorical": lambda f, _: pl.from_pandas(f).cast({"g": pl.Categorical}),
    "polars enum": lambda f, _: pl.from_pandas(f).cast({"g": pl.Enum(["west", "south", "north"])}),
    "Arrow table": lambda f, _: pa.Table.from_pandas(f),
    "dict": lambda f, _: f.to_dict("list"),
    "Stata": through_stata,
    "unrelated columns": lambda f, _: f.assign(C=1, I="x", Q=np.nan, when=pd.Timestamp(0)),
}


@engines
@pytest.mark.parametrize("kind", FRAMES)
def test_kinds_of_frame(kind, engine, tmp_path):
    close(effect(FRAMES[kind](CLEAN, tmp_path), engine=engine), effect(CLEAN))


@engines
@pytest.mark.parametrize("kind", ["nullable", "Arrow", "object", "duplicate index", "polars"])
def test_missing_covariates_of_every_type_are_dropped_before_transforms_learn(kind, engine):
    row, formula = CLEAN.index, "y ~ center(x1) + g + flag + C(site):x2"
    gappy = CLEAN.assign(
        x1=CLEAN.x1.mask(row == 1),
        g=CLEAN.g.mask(row == 1, "only here").mask(row == 2),
        flag=CLEAN.flag.astype("boolean").mask(row == 3),
        site=CLEAN.site.astype("Int64").mask(row == 4),
    )
    options = {"fixed_alpha": 0.3, "engine": engine, "missing": "drop"}
    assert cace(FRAMES[kind](gappy, None), formula, engine=engine).nobs == len(CLEAN)
    with pytest.warns(DataWarning, match="4 rows were dropped"):
        res = cace(FRAMES[kind](gappy, None), formula, **options).fit()
    expected = cace(CLEAN.drop([1, 2, 3, 4]), formula, **options).fit()
    close(res.cace.params, expected.cace.params)


@engines
def test_a_comparison_does_not_hide_a_missing_covariate(engine):
    with pytest.raises(DataError, match="'x1' in 1"):
        cace(CLEAN.assign(x1=CLEAN.x1.shift()), "y ~ I(x1 > 1)", missing="raise", engine=engine)


@engines
def test_column_names_with_spaces_and_accents(engine):
    names = {"y": "net pay ($)", "z": "won lottery", "d": "traité", "x1": "âge", "x2": "pay, 2019"}
    frame = CLEAN.rename(columns=names)
    quote = 'Q("{}")'.format if engine == "patsy" else "`{}`".format
    formula = f"{quote('net pay ($)')} ~ âge + {quote('pay, 2019')}"
    roles = {"assignment": "won lottery", "treatment": "traité", "shadow": "pay, 2019"}
    res, expected = (
        cace(frame, formula, engine=engine, **roles).fit(),
        cace(CLEAN, shadow="x2").fit(),
    )
    close(res.params, expected.params)
    close(res.predict(frame, which="posterior"), expected.predict(which="posterior"))


@engines
def test_local_functions_vectors_and_stateful_transforms(engine):
    def cube(values):
        return values**3

    C, outside = 5, CLEAN.x2.to_numpy()  # noqa: F841 (the formula must and must not see these)
    model = smcace.nonignorable_cace(
        "y ~ cube(x1) + scale(outside) + C(g)",
        CLEAN,
        assignment="z",
        treatment="d",
        fixed_alpha=0.3,
        subset=CLEAN.index > 9,
        engine=engine,
    )
    expected = effect(CLEAN.iloc[10:], "y ~ I(x1**3) + x2 + g")
    close(model.fit().cace.summary_frame().loc["CACE"], expected)


def test_eval_env():
    def half(values):
        return values / 2

    roles = {"assignment": "z", "treatment": "d"}
    for env in (0, {"half": half}):
        assert (
            "always.half(x1)"
            in smcace.nonignorable_cace("y ~ half(x1)", CLEAN, eval_env=env, **roles).exog_names
        )
    with pytest.raises(DataError, match="half"):
        smcace.nonignorable_cace("y ~ half(x1)", CLEAN, eval_env=-1, **roles)


def test_small_integers_do_not_overflow():
    frame = CLEAN.assign(k=(CLEAN.x1 * 12 + 40).round())
    close(effect(frame.astype({"k": "int8"}), "y ~ I(k**2)"), effect(frame, "y ~ I(k**2)"))
    large = frame.assign(k=frame.k * 10**4)
    close(effect(large.astype({"k": int}), "y ~ I(k**4)"), effect(large, "y ~ I(k**4)"))


@engines
@pytest.mark.parametrize(
    ("left", "same"),
    [("I(y > 0.5)", "b"), ("I((y > 0.5) * 1)", "b"), ("center(y)", "y"), ("I(y.fillna(0))", "y")],
)
def test_a_transformed_outcome_is_missing_exactly_where_the_outcome_is(left, same, engine):
    close(effect(CLEAN, f"{left} ~ x1", engine=engine), effect(CLEAN, f"{same} ~ x1"))


@engines
def test_a_transform_may_not_make_an_observed_outcome_missing(engine):
    with pytest.raises(DataError, match=r"outcome: .*np.log\(y\).*defined for every"):
        cace(CLEAN, "np.log(y) ~ x1", engine=engine)


def test_a_change_score_may_adjust_for_its_baseline():
    close(effect(CLEAN, "I(y - x1) ~ x1"), effect(CLEAN, "y ~ x1"))


@engines
def test_new_rows_are_encoded_as_the_fit_learnt(engine):
    formula = "y ~ center(x1) + bs(x2, df=4) + g"
    res = cace(CLEAN, formula, fixed_alpha=0, selection="x1", engine=engine).fit()
    south = CLEAN[CLEAN.g == "south"].head(4).astype({"g": "category"})
    close(res.predict(south), res.predict().loc[south.index])
    padded = res.predict(south.assign(x1=[0, np.nan, 0, 0]))
    assert padded.isna().all(axis=1).tolist() == [False, True, False, False]
    with pytest.raises(DataError, match=r"'g' has levels .*'east'"):
        res.predict(south.assign(g="east"))
    with pytest.raises(DataError, match="new data"):
        res.predict(south.assign(x2=99))
    with pytest.raises(DataError, match="no column 'x1'"):
        res.predict(south.drop(columns="x1"))


@engines
def test_an_unseen_numeric_level_is_not_the_reference(engine):
    res = cace(CLEAN, "y ~ C(site)", fixed_alpha=0, engine=engine).fit()
    assert "CACE.C(site)[T.1]" in res.cace.params
    with pytest.raises(DataError, match="new data"):
        res.cace_at({"site": [7]})


@engines
@pytest.mark.parametrize("term", ["I(x1 - x1.mean())", "I(x1 > np.median(x1))"])
def test_a_term_that_would_be_recomputed_refuses_new_rows(term, engine):
    res = cace(CLEAN, f"y ~ {term}", fixed_alpha=0, engine=engine).fit()
    with pytest.raises(DataError, match="whole column"):
        res.predict(CLEAN.head())


def test_hashed_identifiers_and_binned_covariates():
    frame = CLEAN.assign(unit=CLEAN.index // 9, band=pd.cut(CLEAN.x1, [-9, 0.5, 1.5, 9]))
    hashed = frame.assign(unit=pd.util.hash_array(frame.unit.to_numpy()))
    coded = frame.assign(band=frame.band.cat.codes)
    close(effect(hashed, "y ~ band", cluster="unit"), effect(coded, "y ~ C(band)", cluster="unit"))
