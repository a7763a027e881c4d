"""
The saved form of models and results.

A saved object is a pickle of ``restore(version, tree)``. The tree holds built-in values and
numpy arrays only, so it does not depend on the version of pandas. A change to the fields or
the location of a stored class needs a new `FORMAT_VERSION` and an entry in `MIGRATIONS`.
"""

import dataclasses
import pickle
from importlib import import_module
from typing import Any, Self

import pandas as pd
from statsmodels.iolib.smpickle import load_pickle

from smcace.storage.files import write_whole
from smcace.storage.frames import frame_from, frame_record
from smcace.storage.migrations import MIGRATIONS

FORMAT_VERSION = 2


class Stored:
    """An object that pickles as the versioned tree of what `_restore` needs to rebuild it."""

    def _state(self) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def _restore(cls, **state: Any) -> Self:
        return cls(**state)

    def _twin(self) -> Self:
        """Return a shallow copy; `copy.copy` would rebuild everything from the saved form."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (FORMAT_VERSION, _encode(self))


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
        saved = self._twin()
        if remove_data:
            saved.remove_data()
        write_whole(fname, pickle.dumps(saved, pickle.HIGHEST_PROTOCOL))
        if remove_data:
            self.remove_data()

    @classmethod
    def load(cls, fname: Any) -> Any:
        """Read what `save` wrote. The file is a pickle, so load only files that you trust."""
        return load_pickle(fname)


def restore(version: int, tree: Any) -> Any:
    """Rebuild a saved object; every saved file names this function."""
    if version > FORMAT_VERSION:
        raise pickle.UnpicklingError(
            f"This file has format version {version}, and this smcace reads up to version "
            f"{FORMAT_VERSION}. Upgrade smcace."
        )
    for older in range(version, FORMAT_VERSION):
        tree = MIGRATIONS[older](tree)
    return _decode(tree)


def _encode(value: Any) -> Any:
    """Return a tree in which every tuple is ``(kind, content)``."""
    kind = f"{type(value).__module__}:{type(value).__name__}"
    if isinstance(value, Stored):
        return kind, _encode(value._state())
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return kind, _encode(fields | getattr(value, "stored", dict)())
    if isinstance(value, tuple):
        named = getattr(value, "_asdict", None)
        return (kind, _encode(named())) if named else ("tuple", _encode(list(value)))
    if isinstance(value, pd.DataFrame):
        return "frame", _encode(frame_record(value))
    if isinstance(value, dict):
        return {key: _encode(item) for key, item in value.items()}
    return [_encode(item) for item in value] if isinstance(value, list) else value


def _decode(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _decode(item) for key, item in tree.items()}
    if isinstance(tree, list):
        return [_decode(item) for item in tree]
    if not isinstance(tree, tuple):
        return tree
    kind, content = tree[0], _decode(tree[1])
    if kind == "tuple":
        return tuple(content)
    if kind == "frame":
        return frame_from(content)
    module, name = kind.split(":")
    cls = getattr(import_module(module), name)
    return getattr(cls, "_restore", cls)(**content)
