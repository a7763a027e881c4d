"""Reports that are saved as the public call that made them, so that files hold no internals."""

from collections.abc import Callable
from copy import deepcopy
from functools import wraps
from typing import Any, Self, TypeVar, cast

import numpy as np
import pandas as pd

from smcace.storage import Stored, from_record, record_of

Method = TypeVar("Method", bound=Callable[..., "Rebuilt"])


class Rebuilt(Stored, kind="call"):
    """What a `recorded` method returns; loading it calls that method again."""

    _recipe: dict[str, Any]

    def _record(self) -> dict[str, Any]:
        return self._recipe | {"source": record_of(self._recipe["source"])}

    @classmethod
    def _from_record(cls, record: dict[str, Any]) -> Any:
        method = getattr(from_record(record["source"]), record["method"])
        return method(*record["args"], **record["options"])


class Tabulated(Stored, kind="tabulated function"):
    """A user's function that is called once, and is saved as the values that it gave."""

    def __init__(self, function: Callable[[Any], Any], name: str) -> None:
        self._function, self.__name__ = function, name
        self._values: Any = None

    def __call__(self, argument: Any) -> Any:
        self._values = np.array(self._function(argument), float)
        return self._values

    def _record(self) -> dict[str, Any]:
        return {"name": self.__name__, "values": self._values}

    @classmethod
    def _from_record(cls, record: dict[str, Any]) -> Self:
        return cls(lambda _: record["values"], record["name"])


def recorded(method: Method) -> Method:
    """Make a method of a model or of results leave its recipe on the report that it returns."""

    @wraps(method)
    def record(source: Stored, *args: Any, **options: Any) -> Rebuilt:
        options = {
            key: Tabulated(value, getattr(value, "__name__", "h")) if callable(value) else value
            for key, value in options.items()
        }
        report = method(source, *args, **options)
        report._recipe = {
            # A twin keeps the rows even if remove_data is called on the original.
            "source": source._twin(),
            "method": method.__name__,
            "args": [_snapshot(value) for value in args],
            "options": {key: _snapshot(value) for key, value in options.items()},
        }
        return report

    return cast(Method, record)


def _snapshot(value: Any) -> Any:
    """Return a copy that later changes cannot reach, and that needs no pandas to be read."""
    if isinstance(value, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return value.tolist()
    return value if isinstance(value, Tabulated) else deepcopy(value)
