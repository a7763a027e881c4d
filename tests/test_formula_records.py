"""A formula's record holds plain values, and gives what its engine would give on new rows."""

import datetime as dt
import enum
import pickle
import pickletools
import sys
import threading
from decimal import Decimal

import formulaic
import numpy as np
import pandas as pd
import patsy
import pytest
from formulaic.transforms import poly, stateful_transform

from smcace import DataError
from smcace.inputs.encoder import Encoder
from smcace.storage.version1_formulas import encoder_record
from tests.helpers import cace, close
from tests.models import people

F = people()
THIRDS = np.arange(len(F)) % 3
F = F.assign(
    g=np.array(["a", "b", "c"])[THIRDS],
    k=np.arange(len(F)) % 4,
    when=pd.Timestamp("2020") + pd.to_timedelta(THIRDS, unit="D"),
)
NEW = F[F.y.notna() & (F.g != "a") & (F.k != 1)].head(7)
SCOPE = {
    "np": np,
    "pd": pd,
    "knots": np.array([-0.5, 0.5]),
    "order": ("c", "a", "b"),
    "chosen": {"a"},
    "evens": range(0, 4, 2),
    "scores": {0: 1.0, 1: 5.0, 2: 2.0, 3: 0.0},
    "start": pd.Timestamp("2020-01-02"),
    "ln": np.log,
    "spline": patsy.bs,
    "powers": poly,
}
engines = pytest.mark.parametrize("engine", ["patsy", "formulaic"])

BOTH = [
    *("x + age", "g", "center(x) + standardize(age) + scale(s)", "standardize(x, ddof=1)"),
    *("bs(x, df=5)", "bs(x, knots=knots, degree=2)", "cr(x, df=4, constraints='center')"),
    *("cc(x, df=4, constraints='center')", "bs(center(np.log(age)), df=4)"),
    *("I(center(x) ** 2 + center(s))", "C(k)", "C(x > 0)", "I(x > 0)", "C(center(x) > 0)"),
    *("C(g, Treatment('b'))", "C(g, Sum)", "C(g, Helmert)", "C(g, Diff)", "C(k, Poly)"),
    *("C(g, levels=['b', 'c', 'a'])", "C(g, levels=order)", "C(g, [[1, 0], [2, 1], [0, 5]])"),
    *("g * C(k)", "g:C(k)", "g + g:center(x)", "C(g, Sum) * bs(x, df=4)", "x:g + s:C(k):g"),
    *("C(when)", "C(when - start)", "I(when > start)"),
    *("C(when.dt.date)", "C(pd.cut(x, [-9, 0, 1, 9]))", "pd.cut(x, [-9, 0, 1, 9])"),
    *("g.isin(chosen)", "k.isin(evens)", "k.map(scores)", "ln(age)"),
]
PATSY = ["te(cr(x, df=3), cc(s, df=3), constraints='center')", "spline(Q('x'), df=4)"]
FORMULAIC = [
    *("poly(x, 3)", "powers(center(x), 2):g", "C(g, contr.treatment('c'))", "{center(x) * s}"),
    *("C(g, contr.SAS)", "C(k, contr.poly(scores=[1, 2, 4, 8]))", "center(bs(x, df=4))"),
    *("center(`x`)", "C(when.dt.to_period('D'))"),
]
CASES = [("patsy", right) for right in BOTH + PATSY]
CASES += [("formulaic", right) for right in BOTH + FORMULAIC]


def model(formula, engine, frame=F, scope=SCOPE, **options):
    return cace(frame, formula, engine=engine, eval_env=scope, fixed_alpha=0, **options)


def encoder(*args, **options):
    return model(*args, **options)._study.sample.encoder


def is_plain(value):
    if type(value) is dict:
        return is_plain(list(value.items()))
    if type(value) in (list, tuple):
        return all(map(is_plain, value))
    if type(value) is np.ndarray or isinstance(value, np.generic):
        return not value.dtype.hasobject and value.dtype.type is not np.longdouble
    return type(value) in (type(None), bool, int, float, str, bytes)


def restored(live):
    record = live.record()
    assert is_plain(record)
    again = Encoder.from_record(pickle.loads(pickle.dumps(record)))
    np.testing.assert_equal(again.record(), record)
    return again


def directly(engine, right, frame=F, new=NEW, scope=SCOPE):
    if engine == "patsy":
        info = patsy.dmatrix(right, frame, patsy.EvalEnvironment([scope])).design_info
        return np.asarray(patsy.build_design_matrices([info], new)[0])
    spec = formulaic.model_matrix(right, frame, context=scope).model_spec
    return spec.get_model_matrix(new, context=scope).to_numpy(float)


@pytest.mark.parametrize(("engine", "right"), CASES)
def test_a_record_gives_the_engines_own_matrix(engine, right):
    built = model(f"y ~ {right}", engine)
    live = built._study.sample.encoder
    again = restored(live)
    assert again.record()["objects"] is None
    for each in (live, again):
        np.testing.assert_array_equal(each.rebuild("formula", NEW), directly(engine, right))
    names = tuple(column.name for column in live.columns["formula"])
    close(again.rebuild("formula", F), built._study.sample.matrix(None, names), 1e-12)
    np.testing.assert_equal(again.record(), live.record())


@engines
@pytest.mark.parametrize("left", ["center(y)", "standardize(np.exp(center(y)))", "I(y > 0)"])
def test_the_left_side_keeps_its_state(left, engine):
    found = restored(encoder(f"{left} ~ x", engine)).rebuild("outcome", NEW)
    close(found, directly(engine, left, F[F.y.notna()]), 1e-12)


class Colour(enum.Enum):
    RED, GREEN, BLUE = 1, 2, 3


LEVELS = {
    "intervals": pd.interval_range(0.0, 1.5, 3),
    "intervals of time": pd.interval_range(pd.Timestamp("2020"), periods=3, closed="left"),
    "times in a zone": pd.date_range("2020-03-28", periods=3, tz="Europe/Paris"),
    "times with an offset": pd.date_range("2020-01-01 00:00+05:30", periods=3),
    "periods": pd.period_range("2020", periods=3, freq="Q"),
    "durations": pd.to_timedelta([1, 2, 3], unit="ns"),
    "dates": [dt.date(2020, 1, day) for day in (3, 1, 2)],
    "decimals": [Decimal("0.10"), Decimal("0.2"), Decimal(3)],
    "mixed": [1, "one", 2.5],
    "the user's own": list(Colour),
}


@engines
@pytest.mark.parametrize("kind", LEVELS)
def test_levels_and_fills_of_any_type(kind, engine):
    codes = np.where(np.arange(len(F)) % 10 == 0, -1, THIRDS)
    frame = F.assign(g=pd.Categorical.from_codes(codes, LEVELS[kind]))
    built = model("y ~ g + x:C(g, Sum)", engine, frame, missing="indicator")
    again = restored(built._study.sample.encoder)
    assert (again.record()["objects"] is not None) == (kind == "the user's own")
    names = tuple(column.name for column in again.columns["formula"])
    close(again.rebuild("formula", frame.head(2)), built._study.sample.matrix(None, names)[:2], 0)


@engines
@pytest.mark.parametrize(
    ("right", "change", "words"),
    [
        ("g", {"g": "z"}, r"did not see \('z'\). It knows 'a', 'b', 'c'"),
        ("C(k)", {"k": 9}, "did not see|does not match any of the expected levels"),
        ("C(k, levels=[3, 2, 1, 0])", {"k": 9}, "did not see|does not match"),
        ("C(when)", {"when": pd.Timestamp("2021")}, "did not see|does not match"),
        ("bs(x, df=4)", {"x": 99.0}, "outside the outermost knots|extend beyond"),
        ("I(x - x.mean())", {}, "depends on the whole column"),
    ],
)
def test_new_rows_are_refused_in_the_same_words(right, change, words, engine):
    live, messages = encoder(f"y ~ {right}", engine), set()
    for each in (live, restored(live)):
        with pytest.raises(DataError, match=words) as caught:
            each.rebuild("formula", NEW.assign(**change))
        messages.add(str(caught.value))
    assert len(messages) == 1


def own_transform(engine):
    class Shift:
        __slots__ = ("low",)

        def memorize_chunk(self, values):
            self.low = values.min()

        def memorize_finish(self):
            pass

        def transform(self, values):
            return values - self.low

    def shift(values, _state=None):
        return values - _state.setdefault("low", values.min())

    return patsy.stateful_transform(Shift) if engine == "patsy" else stateful_transform(shift)


@engines
def test_the_users_own_code_is_read_only_for_new_rows(engine, monkeypatch):
    scope = {"shift": own_transform(engine), "cube": lambda values: values**3}
    right = "cube(center(x)) + shift(age)"
    again = restored(encoder(f"y ~ {right}", engine, scope=scope))
    close(again.rebuild("formula", NEW), directly(engine, right, scope=scope), 0)
    monkeypatch.setattr(sys.implementation, "cache_tag", "another")
    with pytest.raises(ValueError, match="saved under cpython"):
        restored(again).rebuild("formula", NEW)


def test_a_contrast_made_beforehand_is_the_users_object():
    scope = {"coding": patsy.ContrastMatrix([[1, 0], [2, 1], [0, 5]], ["u", "v"])}
    again = restored(encoder("y ~ C(g, coding)", "patsy", scope=scope))
    close(again.rebuild("formula", NEW), directly("patsy", "C(g, coding)", scope=scope), 0)


@engines
def test_a_function_that_cannot_be_saved_still_predicts(engine):
    lock = threading.Lock()
    live = encoder("y ~ twice(x)", engine, scope={"twice": lambda values: lock and 2 * values})
    close(live.rebuild("formula", NEW)[:, 1], 2 * NEW.x)


@engines
def test_a_saved_file_names_no_class_of_an_engine_and_holds_no_row(engine):
    res = model("center(y) ~ bs(x, df=4) + C(g, Sum) * scale(ln(age)) + C(k)", engine).fit()
    res.remove_data()
    saved = pickle.dumps(res, protocol=3)
    named = {arg.split()[0] for op, arg, _ in pickletools.genops(saved) if op.name == "GLOBAL"}
    assert {name.split(".")[0] for name in named} <= {"smcace", "numpy", "builtins"}
    # A pickle inside the pickle would spell out its modules too.
    assert f"{engine}.".encode() not in saved
    assert F.x[100].tobytes() not in saved


def old_fields(states, levels):
    names = ["Intercept", *(f"g[T.{level}]" for level in levels[1:])]
    return {
        "engine": "formulaic",
        "columns": {"formula": tuple({"name": n, "term": "g", "sources": ("g",)} for n in names)},
        "states": states,
        "levels": {"g": levels},
        "labels": (),
        "fills": {"g": levels[1]},
        "not_rowwise": (),
    }


@pytest.mark.parametrize("levels", [["a", "b", "c"], list(LEVELS["intervals"])])
def test_the_fields_of_version_1_become_a_record(levels):
    frame = pd.DataFrame({"g": pd.Categorical(levels, pd.Index(levels, dtype=object))})
    states = pickle.dumps({"formula": (formulaic.model_matrix("g", frame).model_spec, {})})
    record = encoder_record(old_fields(states, levels))
    again = restored(Encoder.from_record(record))
    assert again.record() == record
    new = pd.DataFrame({"g": pd.Categorical([levels[2], None])})
    close(again.rebuild("formula", new), [[1, 0, 1], [1, 1, 0]])


def test_an_unreadable_pickle_of_version_1_blocks_only_new_rows():
    again = restored(Encoder.from_record(encoder_record(old_fields(b"\xff", ["a", "b", "c"]))))
    with pytest.raises(pickle.UnpicklingError):
        again.rebuild("formula", NEW)
