"""The two formula engines behind one interface; the only place that imports them."""

import io
import marshal
import sys
from collections.abc import Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any, Protocol

import cloudpickle
import formulaic
import numpy as np
import pandas as pd
import patsy
from formulaic.utils.stateful_transforms import stateful_eval

from smcace.core.linalg import Array

# A term is the code of its factors; the intercept has none.
Term = tuple[str, ...]


class Engine(Protocol):
    """Parses and evaluates one side of a formula, dropping no row."""

    def terms(self, side: str) -> list[Term]:
        """Parse without evaluating."""

    def build(
        self, side: str, frame: pd.DataFrame, scope: Mapping[str, Any]
    ) -> tuple[Array, list[tuple[str, Term]], Any]:
        """Return the matrix, each column's name and term, and the state learnt from the data."""

    def rebuild(self, state: Any, frame: pd.DataFrame) -> Array:
        """Return the matrix for new rows."""


class Patsy:
    """statsmodels' usual engine."""

    def terms(self, side: str) -> list[Term]:
        return [self._term(term) for term in patsy.ModelDesc.from_formula(side).rhs_termlist]

    def build(
        self, side: str, frame: pd.DataFrame, scope: Mapping[str, Any]
    ) -> tuple[Array, list[tuple[str, Term]], Any]:
        matrix = patsy.dmatrix(side, frame, patsy.EvalEnvironment([scope]), self._keep())
        info = matrix.design_info
        columns = [
            (name, self._term(term))
            for term, part in info.term_slices.items()
            for name in info.column_names[part]
        ]
        return np.asarray(matrix), columns, info

    def rebuild(self, state: Any, frame: pd.DataFrame) -> Array:
        return np.asarray(patsy.build_design_matrices([state], frame, self._keep())[0])

    @staticmethod
    def _keep() -> patsy.NAAction:
        # A NaN number reaches the check that names its term; a NaN label would become a level.
        action = patsy.NAAction("raise")
        action.is_numerical_NA = lambda values: np.zeros(len(values), bool)
        return action

    @staticmethod
    def _term(term: Any) -> Term:
        return tuple(factor.code for factor in term.factors)


class Formulaic:
    """The engine with backticks and ``poly``."""

    def terms(self, side: str) -> list[Term]:
        return [self._term(term) for term in formulaic.Formula(side)]

    def build(
        self, side: str, frame: pd.DataFrame, scope: Mapping[str, Any]
    ) -> tuple[Array, list[tuple[str, Term]], Any]:
        matrix = formulaic.model_matrix(side, frame, context=scope, na_action="raise")
        spec = matrix.model_spec
        columns = [
            (name, self._term(part.term)) for part in spec.structure for name in part.columns
        ]
        return matrix.to_numpy(float), columns, (spec, scope)

    def rebuild(self, state: Any, frame: pd.DataFrame) -> Array:
        spec, scope = state
        names = spec.get_materializer(frame, context=scope).layered_context
        # formulaic only warns of an unseen level, and predicts it as the reference level.
        for factor, contrasts in spec.factor_contrasts.items():
            if factor.eval_method.value == "python":
                found = stateful_eval(factor.expr, names, None, spec.transform_state, spec)
                values = pd.Series(getattr(found, "__wrapped__", found))
                if unseen := set(values.unique().tolist()).difference(contrasts.levels):
                    raise ValueError(f"{factor.expr} has levels that the fit did not see, {unseen}")
        return spec.get_model_matrix(frame, context=scope).to_numpy(float)

    @staticmethod
    def _term(term: Any) -> Term:
        return tuple(
            f"`{f.expr}`"
            if f.eval_method.value == "lookup" and not f.expr.isidentifier()
            else f.expr
            for f in term.factors
            if f.eval_method.value != "literal"
        )


ENGINES: dict[str, Engine] = {"patsy": Patsy(), "formulaic": Formulaic()}


class _StatePickler(cloudpickle.Pickler):
    """Pickles local functions by value, and patsy's objects, which refuse to do it themselves."""

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, CodeType):
            return _code, (sys.implementation.cache_tag, marshal.dumps(obj))
        if isinstance(obj, FunctionType) and hasattr(obj, "__patsy_stateful_transform__"):
            return patsy.stateful_transform, (obj.__patsy_stateful_transform__,)
        if isinstance(obj, patsy.Term):
            return patsy.Term, (obj.factors,)
        if isinstance(obj, patsy.EvalFactor):
            return patsy.EvalFactor, (obj.code,)
        if isinstance(obj, patsy.EvalEnvironment):
            return patsy.EvalEnvironment, (obj._namespaces, obj.flags)
        if getattr(type(obj), "__getstate__", None) is patsy.util.no_pickling:
            return object.__new__, (type(obj),), obj.__dict__
        return super().reducer_override(obj)


def _code(interpreter: str, code: bytes) -> Any:
    """Read a saved function's bytecode, which another version of Python would misread."""
    if interpreter != sys.implementation.cache_tag:
        raise ValueError(
            f"A formula of this fit uses a local function that was saved under {interpreter}. "
            "Predict new rows under that version of Python, or fit again."
        )
    return marshal.loads(code)


def freeze(states: Any) -> bytes:
    """Serialise what the engines learnt; `pickle.loads` reads it back."""
    buffer = io.BytesIO()
    _StatePickler(buffer).dump(states)
    return buffer.getvalue()


def linear_constraint(text: Any, names: Sequence[str]) -> tuple[Array, Array]:
    """Parse hypotheses about named estimates into (R, q), whatever the model's engine."""
    try:
        constraint = patsy.DesignInfo(list(names)).linear_constraint(text)
    except patsy.PatsyError as error:
        raise ValueError(
            f"Cannot read the hypothesis {text!r}: {error.message}. The names are "
            f"{', '.join(names)}."
        ) from None
    return constraint.coefs, constraint.constants.ravel()
