"""Codes for "no answer" are noticed, and ordinary values are left in peace."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import smcace
from smcace import DataWarning
from smcace.inputs.missing_codes import find_codes
from tests.helpers import PUBLIC, cace, public, text
from tests.models import MODELS, WITH_TERMS, people

SCALES = {
    "0/1": lambda r, n: r.integers(2, size=n),
    "1/2": lambda r, n: r.integers(1, 3, n),
    "1-4": lambda r, n: r.integers(1, 5, n),
    "1-7": lambda r, n: r.normal(4, 1.5, n).round().clip(1, 7),
    "0-10": lambda r, n: r.integers(11, size=n),
    "-3 to 3": lambda r, n: r.integers(-3, 4, n),
    "age": lambda r, n: r.integers(18, 91, n),
    "income": lambda r, n: (r.lognormal(10, 1, n) * (r.random(n) < 0.8)).round(),
    "bmi": lambda r, n: r.normal(27, 4, n).round(1),
    "normal": lambda r, n: r.normal(size=n),
}
CODED = [
    *(("0/1", [c]) for c in (-9, 9, 99, -99)),
    *(("1-7", [c]) for c in (-1, -9, 9, 99)),
    ("1/2", [-1, 7, 9]),
    ("1-4", [7, 8, 9]),
    ("1-7", [-9, -8, -7, -2, -1]),
    ("1-7", [-9, 99]),
    ("0-10", [-1]),
    ("0-10", [-3, -2, -1]),
    ("0-10", [77, 88, 99]),
    ("0-10", [95, 96, 97, 98, 99]),
    ("-3 to 3", [-9]),
    ("-3 to 3", [8, 9]),
    ("age", [-1]),
    ("age", [98, 99]),
    ("income", [-5, -4, -3, -2, -1]),
    ("income", [9999998, 9999999]),
    ("bmi", [99.9]),
    ("normal", [-999, -998]),
    ("normal", [-9]),
]


@pytest.mark.parametrize("is_outcome", [True, False])
@pytest.mark.parametrize(("scale", "codes"), CODED, ids=str)
def test_every_code_is_found(scale, codes, is_outcome):
    for rng in map(np.random.default_rng, range(5)):
        values = np.r_[SCALES[scale](rng, 1000), np.repeat(codes, 60)].astype(float)
        assert find_codes(values, is_outcome=is_outcome, complete=is_outcome) == codes


ORDINARY = SCALES | {
    "change": lambda r, n: SCALES["1-7"](r, n) - SCALES["1-7"](r, n),
    "gain": lambda r, n: r.normal(3, 2, n).round(),
    "wide gain": lambda r, n: r.normal(25, 10, n).round(),
    "heaped gain": lambda r, n: 5 * r.normal(3, 2, n).round(),
    "half points": lambda r, n: r.normal(4, 2, n).round() / 2,
    "no midpoint": lambda r, n: r.choice([-2, -1, 1, 2], n),
    "contrast": lambda r, n: r.choice([-3, -1, 1, 3], n),
    "Poisson": lambda r, n: r.poisson(1.5, n),
    "geometric": lambda r, n: r.geometric(0.5, n) - 1,
    "overdispersed": lambda r, n: r.negative_binomial(0.3, 0.05, n),
    "Zipf": lambda r, n: r.zipf(2, n),
    "squares": lambda r, n: r.integers(4, size=n) ** 2,
    "doses": lambda r, n: r.choice([0, 1, 3, 9], n),
    "top-coded": lambda r, n: r.normal(85, 10, n).round().clip(0, 99),
    "zeros and the rest": lambda r, n: (r.random(n) < 0.5) * r.normal(50, 3, n),
}


@pytest.mark.parametrize("scale", ORDINARY)
def test_ordinary_values_raise_no_alarm(scale):
    rng = np.random.default_rng(0)
    for n in [60, 300, 3000] * 30:
        values = ORDINARY[scale](rng, n).astype(float)
        assert find_codes(values, is_outcome=True, complete=True) == []


def test_minus_one_beside_zero_and_one_is_a_code_only_if_nothing_else_marks_nonresponse():
    frame = people()
    signs = np.sign(frame.y.round())
    assert cace(frame.assign(y=signs, x=frame.site % 3 - 1), "y ~ x").nobs == len(frame)
    with pytest.warns(DataWarning, match="'y' is piled on -1 "):
        cace(frame.assign(y=signs.abs().fillna(-1)), "y ~ x")


def test_public_data_raise_no_alarm():
    if not PUBLIC.exists():
        pytest.skip("the public data are not available")
    alarms = {
        (path.stem, name): codes
        for path in PUBLIC.glob("*.csv")
        for name, values in pd.read_csv(path).select_dtypes("number").items()
        for role in (True, False)
        if (codes := find_codes(values.to_numpy(float), is_outcome=role, complete=role))
    }
    # This identifier's 900 marks a pool of small sites, and would look like a code in an outcome.
    assert alarms == {("cdisc_adas_long", "SITEGR1"): [900.0]}
    assert not find_codes(
        public("cdisc_adas_long").SITEGR1.to_numpy(float), is_outcome=False, complete=False
    )


def test_labels_and_rows_outside_the_subset_raise_no_alarm():
    frame = people()
    frame["site"] = frame.site.replace({4: 999, 1: -9})
    assert cace(frame, "y ~ C(site)").nobs == len(frame)
    assert cace(frame, "y ~ site", subset=frame.site.between(2, 3)).nobs < len(frame)


@pytest.mark.parametrize("model", WITH_TERMS)
def test_every_model_looks_at_its_covariates_before_any_transform(model):
    frame = people()
    with pytest.warns(DataWarning, match=r"covariate 'age' is piled on 999 \(60 rows\)"):
        WITH_TERMS[model](
            frame.assign(age=frame.age.mask(frame.index < 60, 999)), "y", "np.log(age)"
        )


@pytest.mark.parametrize("model", MODELS)
def test_every_model_looks_at_the_columns_behind_its_outcome(model):
    frame = people()
    frame["pre"] = frame.pre.mask(frame.index < 9, -1)
    with pytest.warns(DataWarning, match="outcome 'pre' is piled on -1"):
        MODELS[model](frame, "y + 0 * pre", "x")


def test_arrays_categories_screening_and_the_summary():
    frame = people()
    coded = frame.assign(age=frame.age.mask(frame.index < 60, -9))
    with pytest.warns(DataWarning, match="covariate 'age' is piled on -9"):
        model = smcace.NonignorableRegression(frame.y, sm.add_constant(coded.age), fixed_alpha=0)
    assert "'age' is piled on -9" in text(model.fit())
    with pytest.warns(DataWarning, match="covariate 'age' is piled on -9"):
        smcace.screen_covariates(coded, outcome="y", shadow="s", covariates=["x", "age"])
    with pytest.warns(DataWarning, match="outcome 'y' is piled on 9"):
        cace(frame.assign(y=frame.site.mask(frame.y.isna(), 9).astype("category")), "y ~ x")


@pytest.mark.parametrize("word", ["Refused", "NA", "don't know", "."])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_words_for_no_answer_are_noticed_and_the_remedy_works(word, dtype):
    clean = smcace.datasets.simulate_attrition(600, rng=0)
    clean["y"] = (clean.y > 0.5).astype(float).where(clean.y.notna())
    data = clean.assign(y=clean.y.map({0: "No", 1: "Yes"}).fillna(word).astype(dtype))
    with pytest.warns(DataWarning, match="outcome 'y' is piled on") as caught:
        cace(data, "y == 'Yes' ~ 1")
    exec(str(caught[0].message).split("`")[1], {"data": data})
    found, expected = (
        cace(frame, formula, fixed_alpha=0).fit().cace.params.item()
        for frame, formula in [(data, "y == 'Yes' ~ 1"), (clean, "y ~ 1")]
    )
    assert found == pytest.approx(expected)


def test_a_code_under_a_logarithm_is_to_be_marked_as_missing():
    frame = smcace.datasets.simulate_attrition(600, rng=0)
    with pytest.raises(smcace.DataError, match=r"codes for a missing value.*set them to NaN"):
        cace(frame.assign(y=np.exp(frame.y).fillna(-9)), "np.log1p(y) ~ 1")
