"""
The saved form of models, results and reports.

A saved object is a pickle of ``restore(version, record)``. A record is a dict of built-in values
and numpy arrays. Its "kind" and its keys are the format; no class or module is named in it.
"""

import pickle
from collections.abc import Callable
from typing import Any, ClassVar, Self

from statsmodels.iolib.smpickle import load_pickle

from smcace.storage.files import write_whole
from smcace.storage.version1 import record_from_tree

FORMAT_VERSION = 3


class Stored:
    """An object that pickles as its record. A subclass that is saved states its ``kind``."""

    _kind: ClassVar[str]
    _kinds: ClassVar[dict[str, type["Stored"]]] = {}

    def __init_subclass__(cls, kind: str = "", **others: Any) -> None:
        super().__init_subclass__(**others)
        if kind:
            cls._kind, Stored._kinds[kind] = kind, cls

    def _record(self) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def _from_record(cls, record: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _twin(self) -> Self:
        """Return a shallow copy; `copy.copy` would rebuild everything from the record."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (FORMAT_VERSION, record_of(self))


class Saved(Stored):
    """Results, with statsmodels' methods for files."""

    def remove_data(self) -> None:
        raise NotImplementedError

    def save(self, fname: Any, remove_data: bool = False) -> None:
        """
        Write to a file. If that fails, an old file at the path and this object stay as they were.

        Parameters
        ----------
        fname : path or open binary file
        remove_data : bool
            Leave the rows out of the file, and then delete them from this object too.
        """
        saved = self._twin() if remove_data else self
        if remove_data:
            saved.remove_data()
        write_whole(fname, pickle.dumps(saved, pickle.HIGHEST_PROTOCOL))
        self.__dict__.update(saved.__dict__)

    @classmethod
    def load(cls, fname: Any) -> Any:
        """Read what `save` wrote. The file is a pickle, so load only files that you trust."""
        return load_pickle(fname)


def record_of(stored: Stored) -> dict[str, Any]:
    return {"kind": stored._kind, **stored._record()}


def from_record(record: dict[str, Any]) -> Any:
    return Stored._kinds[record["kind"]]._from_record(record)


def _without_aliases(record: dict[str, Any]) -> dict[str, Any]:
    """Format 3 adds the kinds of the reports, and its estimates have no second names."""
    return {key: value for key, value in record.items() if key != "aliases"}


# Each turns the content of a file of that format into a record of the next.
_MIGRATIONS: dict[int, Callable[[Any], dict[str, Any]]] = {1: record_from_tree, 2: _without_aliases}


def restore(version: int, content: Any) -> Any:
    """Rebuild a saved object; every saved file names this function."""
    if version > FORMAT_VERSION:
        raise pickle.UnpicklingError(
            f"This file has format version {version}, and this smcace reads up to version "
            f"{FORMAT_VERSION}. Upgrade smcace."
        )
    for older in range(version, FORMAT_VERSION):
        content = _MIGRATIONS[older](content)
    return from_record(content)
