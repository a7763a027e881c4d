"""Series and frames in which a repeated estimate can be looked up, though it is not listed."""

from typing import Any, ClassVar

import pandas as pd


class _Lookup:
    """Stands for ``loc`` or ``at``, and turns to the whole table for a label that is not listed."""

    def __init__(self, listed: Any, whole: Any) -> None:
        self._listed, self._whole = listed, whole

    def __getitem__(self, key: Any) -> Any:
        try:
            return self._listed[key]
        except KeyError:
            return self._whole[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._listed[key] = value

    def __call__(self, axis: Any = None) -> "_Lookup":
        return _Lookup(self._listed(axis), self._whole(axis))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._listed, name)


class _Aliased:
    """Whatever pandas derives from one of these, pickles included, is of the plain class."""

    _plain: ClassVar[Any]
    _whole: Any
    attrs: dict[Any, Any]

    def __getitem__(self, key: Any) -> Any:
        try:
            return self._plain.__getitem__(self, key)
        except KeyError:
            return self._whole[key]

    @property
    def loc(self) -> Any:
        return _Lookup(self._plain.loc.fget(self), self._whole.loc)

    @property
    def at(self) -> Any:
        return _Lookup(self._plain.at.fget(self), self._whole.at)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        plain = self._plain(self)
        plain.attrs = self.attrs
        return self._plain.copy, (plain,)


class _Series(_Aliased, pd.Series):
    _plain = pd.Series


class _Frame(_Aliased, pd.DataFrame):
    _plain = pd.DataFrame


def aliased(listed: Any, whole: Any) -> Any:
    """Return ``listed``, a Series or a frame, with the further labels of ``whole`` to look up."""
    own = (_Series if isinstance(listed, pd.Series) else _Frame)(listed)
    own.attrs = listed.attrs
    # pandas takes a plain assignment for an attempt to add a column.
    object.__setattr__(own, "_whole", whole)
    return own
