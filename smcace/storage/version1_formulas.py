"""The formulas of a version 1 file, as a version 2 record."""

import pickle
from typing import Any


def encoder_record(fields: dict[str, Any]) -> dict[str, Any]:
    """
    Return the record of an encoder that was saved as its fields.

    The engines' old pickle is carried along unread, so that only new rows depend on it.
    """
    objects: list[Any] = []

    def plain(level: Any) -> Any:
        if type(level) in (bool, int, float, str, bytes):
            return level
        # Version 1 pickled such a level as it was, and so it stays.
        objects.append(level)
        return "object", len(objects) - 1

    levels = {name: [plain(level) for level in labels] for name, labels in fields["levels"].items()}
    fills = {name: plain(fill) for name, fill in fields["fills"].items()}
    return {
        "engine": fields["engine"],
        "columns": {role: list(columns) for role, columns in fields["columns"].items()},
        "sides": {},
        "levels": levels,
        "fills": fills,
        "labels": list(fields["labels"]),
        "not_rowwise": list(fields["not_rowwise"]),
        "objects": pickle.dumps(objects, protocol=5) if objects else None,
        "version1_states": fields["states"],
    }
