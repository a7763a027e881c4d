"""
Values that keep their derivative, so that no estimator has to state one.

Arithmetic on a `Variable` records each step. The rows' influence on the result, ``w_i d / d w_i``,
is then found by one pass backwards, in which each step maps its adjoint to those of its inputs.
An adjoint has a row for each estimate, and a column for each of the variable's values.
"""

import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from smcace.core.linalg import Array, Index, add_to_rows, column_blocks, sum_by


class _Placed(NamedTuple):
    """An adjoint that is zero outside some of ``length`` rows. It is added without its zeros."""

    values: Array
    rows: Index | slice
    length: int


Pull: TypeAlias = Callable[[Any], "Array | _Placed | None"]
Operand: TypeAlias = "Variable | Array | float"
# The steps of a variable's inputs, each with the map to its adjoint.
Pulls: TypeAlias = Iterable[tuple["_Step", Pull]]
_SERIALS = itertools.count()
# A pass holds about this many times as much as other work on a block of columns does.
_LIVE = 2


class _Step:
    """How a variable was computed. It holds no values, so those that are done with are freed."""

    __slots__ = ("first", "pulls", "serial")

    def __init__(self, pulls: Pulls = (), first: Callable[[Array], Any] | None = None) -> None:
        self.pulls, self.first, self.serial = pulls, first, next(_SERIALS)

    def __reduce__(self) -> tuple[type["_Step"], tuple["_Later"]]:
        """A bootstrap's workers are sent a sample's values, and build tapes of their own."""
        return _Step, (_Later(_left_behind),)


def _left_behind() -> NoReturn:
    raise RuntimeError("A variable's derivative stays in the process that computed it.")


class _Later:
    """Pulls that are found only if a pass comes this far, as none does in a bootstrap replicate."""

    def __init__(self, find: Callable[[], Pulls]) -> None:
        self._find: Callable[[], Pulls] | None = find
        self._pulls: Pulls = ()

    def __iter__(self) -> Iterator[tuple[_Step, Pull]]:
        if find := self._find:
            self._pulls, self._find = find(), None
        return iter(self._pulls)


# Every pass ends in the logarithms of the rows' weights, and in any free variable.
_ROWS, _FREE = _Step(), _Step()


class Variable:
    """
    A number for each row, or a few estimates, with their derivative. A scalar has one value.

    ``Variable(values)`` is known, and has none. Several variables of the same rows may be stacked
    in a matrix, one a row; each of them must then end in an estimate of its own.
    """

    # This makes numpy leave ``array * variable`` to the variable.
    __array_ufunc__ = None
    # Python would otherwise iterate by indexing, which never runs out of rows.
    __iter__ = None

    def __init__(self, values: Array | float, step: _Step | None = None) -> None:
        self.values = (
            values if type(values) is np.ndarray and values.ndim else np.atleast_1d(values)
        )
        self._step = step

    @classmethod
    def of(cls, operand: Operand) -> "Variable":
        return operand if isinstance(operand, Variable) else cls(operand)

    @classmethod
    def weights(cls, values: Array) -> "Variable":
        """Return the weights of the rows whose `influence` is wanted."""
        return cls(values, _Step([(_ROWS, partial(np.multiply, values))]))

    @classmethod
    def free(cls, values: Array | float) -> "Variable":
        """Return the variable in which a `slope` is wanted."""
        return cls(values, _Step([(_FREE, _unchanged)]))

    @staticmethod
    def estimated(values: Array | float, influence: Array | Callable[[], Array]) -> "Variable":
        """Return estimates whose influence is known, or will be found when it is first needed."""
        return _Estimated(values, influence)

    @staticmethod
    def derived(
        values: Array, *pulls: tuple["Variable", Pull], first: Callable[[Array], Any] | None = None
    ) -> "Variable":
        """
        Return the result of a new operation; each input comes with the map to its adjoint.

        Any work that those maps share is done ``first``, and they are given its result.
        """
        used = [(source._step, pull) for source, pull in pulls if source._step]
        return Variable(values, _Step(used, first) if used else None)

    @staticmethod
    def moving_as(values: Array | float, build: Callable[[], "Variable"]) -> "Variable":
        """
        Return these values with the derivative of another variable, which is built on demand.

        For estimates that solve some equations, that is the step that Newton's method would take.
        """

        def pulls() -> Pulls:
            return [(step, _unchanged)] if (step := build()._step) else []

        return Variable(values, _Step(_Later(pulls)))

    @staticmethod
    def join(*parts: "Variable") -> "Variable":
        """Return several estimates as one variable. One that is undefined spoils no other."""
        values = np.concatenate([part.values for part in parts])

        def pulls() -> Pulls:
            ends = itertools.accumulate(len(part.values) for part in parts)
            return [
                (part._step, partial(_columns_of, end - len(part.values), end))
                for part, end in zip(parts, ends, strict=True)
                if part._step and not np.isnan(part.values).all()
            ]

        return Variable(values, _Step(_Later(pulls)) if any(p._step for p in parts) else None)

    @property
    def is_estimated(self) -> bool:
        return self._step is not None

    def __float__(self) -> float:
        return float(self.values.item())

    @cached_property
    def _derivatives(self) -> dict[_Step, Array]:
        is_stacked = self.values.ndim == 2
        seed = np.ones(self.values.shape) if is_stacked else np.eye(len(self.values))
        return _backwards(self._step, seed)

    @property
    def influence(self) -> Array:
        """``w_i d estimate / d w_i``, with a row for each weight and a column for each estimate."""
        return self._derivatives[_ROWS].T

    @property
    def slope(self) -> Array:
        """The derivative in the `free` variable, with a row for each estimate."""
        return self._derivatives.get(_FREE, np.zeros((len(self.values), 1)))

    def settled(self, rows: int) -> "Variable":
        """Return estimates from so many rows, whose influence is found once for all later uses."""
        step, count = self._step, len(self.values)

        def influence() -> Array:
            # A few columns at a time keep the adjoints of a large sample small.
            seeds, blocks = np.eye(count), column_blocks(_LIVE * rows, count)
            if step and len(blocks) == 1:
                return _backwards(step, seeds).get(_ROWS, np.zeros((count, rows))).T
            by_estimate = np.zeros((count, rows))
            for block in blocks:
                by_estimate[block] = _backwards(step, seeds[block]).get(_ROWS, 0)
            return by_estimate.T

        return _Estimated(self.values, influence)

    def mapped(self, values: Array, slopes: Array | float) -> "Variable":
        """Return a function of it, from that function's values and slopes."""
        return _elementwise(values, (self, slopes))

    def __add__(self, other: Operand) -> "Variable":
        if not isinstance(other, Variable):
            return _elementwise(self.values + other, (self, None))
        return _elementwise(self.values + other.values, (self, None), (other, None))

    def __sub__(self, other: Operand) -> "Variable":
        if not isinstance(other, Variable):
            return _elementwise(self.values - other, (self, None))
        return _elementwise(self.values - other.values, (self, None), (other, -1.0))

    def __rsub__(self, other: Array | float) -> "Variable":
        return self.mapped(other - self.values, -1.0)

    def __neg__(self) -> "Variable":
        return self.mapped(-self.values, -1.0)

    def __mul__(self, other: Operand) -> "Variable":
        if not isinstance(other, Variable):
            return _elementwise(self.values * other, (self, other))
        return _elementwise(self.values * other.values, (self, other.values), (other, self.values))

    def __truediv__(self, other: Operand) -> "Variable":
        other = Variable.of(other)
        ratio, inverse = self.values / other.values, 1 / other.values
        if not other.is_estimated:
            return self.mapped(ratio, inverse)
        return _elementwise(ratio, (self, inverse), (other, -ratio * inverse))

    def __rtruediv__(self, other: Array | float) -> "Variable":
        return Variable(other) / self

    __radd__, __rmul__ = __add__, __mul__

    def power(self, exponent: float, least: float = 0.0) -> "Variable":
        """Return a power of the values that exceed ``least``, and zero for the others."""
        is_kept = self.values > least
        base = np.where(is_kept, self.values, 1.0)
        powers = is_kept * base**exponent
        return self.mapped(powers, exponent * powers / base if self.is_estimated else 0.0)

    def exp(self) -> "Variable":
        values = np.exp(self.values)
        return self.mapped(values, values)

    def log(self) -> "Variable":
        return self.mapped(np.log(self.values), 1 / self.values)

    def clip(self, low: Array | float, high: Array | float = np.inf) -> "Variable":
        values = self.values.clip(low, high)
        return self.mapped(values, values == self.values)

    def sum(self) -> "Variable":
        count = self.values.shape[-1]
        return Variable.derived(
            self.values.sum(axis=-1, keepdims=True),
            (self, lambda adjoint: np.broadcast_to(adjoint, (len(adjoint), count))),
        )

    def dot(self, other: Operand) -> "Variable":
        """Return the sum of its products with a variable that is not stacked."""
        other = Variable.of(other)
        return Variable.derived(
            (self.values @ other.values)[..., None],
            (self, partial(np.multiply, other.values)),
            (other, partial(np.multiply, self.values)),
        )

    def mean(self, weights: "Variable") -> "Variable":
        return self.dot(weights) / weights.sum()

    def __matmul__(self, columns: Array) -> "Variable":
        """Return the sums of its products with each of some known columns."""
        return Variable.derived(self.values @ columns, (self, lambda adjoint: adjoint @ columns.T))

    def __rmatmul__(self, matrix: Array) -> "Variable":
        """Return known combinations of it. A row of NaN spoils no other."""
        known = np.nan_to_num(matrix) if np.isnan(values := matrix @ self.values).any() else matrix
        return Variable.derived(values, (self, lambda adjoint: adjoint @ known))

    def __getitem__(self, rows: Index | slice | int) -> "Variable":
        """Return some distinct rows, or one estimate."""
        count = self.values.shape[-1]
        if isinstance(rows, int):
            rows = slice(rows, rows + 1)
        elif isinstance(rows, slice) and rows == slice(None):
            return self
        return Variable.derived(
            _taken(self.values, rows), (self, partial(_Placed, rows=rows, length=count))
        )

    def placed(self, rows: Index | slice, count: int) -> "Variable":
        """Return it in some of so many rows, with zeros in the others."""
        if isinstance(rows, slice) and rows == slice(None):
            return self
        values = np.zeros((*self.values.shape[:-1], count))
        values[..., rows] = self.values
        return Variable.derived(values, (self, partial(_taken, rows=rows)))

    def smoothed(self, smooth: Callable[[Array], Array]) -> "Variable":
        """Apply a symmetric linear map, which takes one row for each row of the data."""
        return Variable.derived(
            smooth(self.values.T).T, (self, lambda adjoint: smooth(adjoint.T).T)
        )

    def level_totals(self, level: Index) -> "Variable":
        """Return, in each row, the total over the rows of its level."""
        count = int(level.max()) + 1
        return self.smoothed(lambda tall: sum_by(level, tall, count)[level])


class _Known:
    """An influence that is computed at most once. Its function is then dropped, with its arrays."""

    def __init__(self, influence: Array | Callable[[], Array]) -> None:
        self._influence = influence

    def __call__(self) -> Array:
        if callable(influence := self._influence):
            self._influence = influence = influence()
        return influence.reshape(len(influence), -1)


class _Estimated(Variable):
    def __init__(self, values: Array | float, influence: Array | Callable[[], Array]) -> None:
        self._known = known = _Known(influence)
        super().__init__(values, _Step([(_ROWS, lambda adjoint: _times(adjoint, known()))]))

    @property
    def influence(self) -> Array:
        return self._known()

    def settled(self, rows: int) -> Variable:
        return self


def total(parts: Sequence[Variable]) -> Variable:
    """Return the sum of one or more variables."""
    return sum(parts[1:], parts[0])


def _times(adjoint: Array, influence: Array) -> Array:
    # An estimate that is not used may have no influence to speak of.
    if not (is_used := adjoint.any(axis=0)).all():
        adjoint, influence = adjoint[:, is_used], influence.T[is_used].T
    return np.dot(adjoint, influence.T)


def _unchanged(adjoint: Array) -> Array:
    return adjoint


def _taken(values: Array, rows: Index | slice) -> Array:
    return values[..., rows] if isinstance(rows, slice) else values.take(rows, axis=-1)


def _columns_of(start: int, end: int, adjoint: Array) -> Array | None:
    return part if (part := adjoint[:, start:end]).any() else None


def _elementwise(values: Array, *slopes: tuple[Variable, Array | float | None]) -> Variable:
    """Return a function of some variables from its slope in each, where None stands for 1."""
    pulls: list[tuple[_Step, Pull]] = []
    for source, slope in slopes:
        if (step := source._step) is None:
            continue
        if source.values.shape[-1] < values.shape[-1]:
            pulls.append((step, partial(_summed, slope)))
        else:
            pulls.append((step, _unchanged if slope is None else partial(np.multiply, slope)))
    if len(pulls) == 1 and pulls[0][1] is _unchanged:
        # Adding what is known changes no derivative.
        return Variable(values, pulls[0][0])
    return Variable(values, _Step(pulls) if pulls else None)


def _summed(slope: Array | float | None, adjoint: Array) -> Array:
    """Return the adjoint of a scalar that was used in every row."""
    if isinstance(slope, np.ndarray) and slope.shape == adjoint.shape[1:]:
        return (adjoint @ slope)[:, None]
    return (adjoint if slope is None else adjoint * slope).sum(axis=1, keepdims=True)


def _backwards(last: _Step | None, seed: Array) -> dict[_Step, Array]:
    """Apply the chain rule, latest step first, so that each has its whole adjoint in its turn."""
    if last is None:
        return {}
    adjoints, waiting = {last: seed}, [(-last.serial, last)]
    # An adjoint may be another step's too, until a sum has made it this pass's to add to.
    summed: set[_Step] = set()
    while waiting:
        step = heapq.heappop(waiting)[1]
        adjoint = adjoints.pop(step)
        summed.discard(step)
        if step.first:
            adjoint = step.first(adjoint)
        for source, pull in step.pulls:
            if (part := pull(adjoint)) is None:
                continue
            known = adjoints.get(source)
            if known is None and source is not _ROWS and source is not _FREE:
                heapq.heappush(waiting, (-source.serial, source))
            if known is None and not isinstance(part, _Placed):
                adjoints[source] = part
            else:
                adjoints[source] = _added(known, part, source in summed)
                summed.add(source)
    return adjoints


def _added(known: Array | None, part: Array | _Placed, in_place: bool) -> Array:
    if not isinstance(part, _Placed):
        assert known is not None
        return np.add(known, part, out=known if in_place else None)
    if known is None:
        known = np.zeros((len(part.values), part.length))
    elif not in_place:
        known = known.copy()
    if isinstance(part.rows, slice):
        known[:, part.rows] += part.values
    else:
        add_to_rows(known.T, part.rows, part.values.T)
    return known
