"""Reports that are saved as the values that they hold."""

from collections.abc import Mapping
from typing import Any, Self

import pandas as pd

from smcace.findings import Finding
from smcace.inference.estimates import Inference
from smcace.storage import Stored, from_record, record_of
from smcace.storage.frames import frame_from, frame_record
from smcace.storage.records import findings_from, findings_record, inference_from, inference_record


class StoredFields(Stored):
    """
    An object whose record is its attributes, so that their names are part of the format.

    Loading runs no ``__init__``. A new attribute therefore needs a default on the class.
    """

    def _record(self) -> dict[str, Any]:
        return {"fields": {name: packed(value) for name, value in vars(self).items()}}

    @classmethod
    def _from_record(cls, record: dict[str, Any]) -> Self:
        stored = object.__new__(cls)
        vars(stored).update({name: unpacked(value) for name, value in record["fields"].items()})
        return stored


class StoredFinding(Stored, Finding, kind="finding"):
    """A finding that users are handed, and so may pickle on its own."""

    def _record(self) -> dict[str, Any]:
        return {"figures": findings_record(self)}

    @classmethod
    def _from_record(cls, record: dict[str, Any]) -> Any:
        return findings_from(record["figures"])


def packed(value: Any) -> Any:
    """Return a value as built-in values and arrays. Each dict's first key says what it was."""
    if isinstance(value, Finding):
        return {"figures": findings_record(value)}
    if isinstance(value, Stored):
        return {"record": record_of(value)}
    if isinstance(value, Inference):
        return {"estimates": inference_record(value)}
    if isinstance(value, pd.DataFrame):
        # As an index, the columns keep their names, levels and type.
        header = frame_record(pd.DataFrame(index=value.columns))
        return {"frame": frame_record(value), "header": header, "attrs": packed(value.attrs)}
    if isinstance(value, Mapping):
        return {"mapping": {key: packed(item) for key, item in value.items()}}
    return type(value)(map(packed, value)) if type(value) in (tuple, list) else value


def unpacked(value: Any) -> Any:
    """Return the value that `packed` described."""
    match value:
        case {"figures": figures}:
            return findings_from(figures)
        case {"record": record}:
            return from_record(record)
        case {"estimates": estimates}:
            return inference_from(estimates)
        case {"frame": content, "header": header, "attrs": attrs}:
            frame = frame_from(content).set_axis(frame_from(header).index, axis=1)
            frame.attrs = unpacked(attrs)
            return frame
        case {"mapping": mapping}:
            return {key: unpacked(item) for key, item in mapping.items()}
    return type(value)(map(unpacked, value)) if type(value) in (tuple, list) else value
