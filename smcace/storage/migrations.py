"""Rewriting the trees of older files."""

from collections.abc import Callable
from typing import Any


def _from_version_1(tree: Any) -> Any:
    """Name the shadow terms, which in version 1 included any that ``selection=`` left out."""
    if isinstance(tree, dict):
        return {key: _from_version_1(item) for key, item in tree.items()}
    if isinstance(tree, list):
        return [_from_version_1(item) for item in tree]
    if not isinstance(tree, tuple):
        return tree
    kind, content = tree[0], _from_version_1(tree[1])
    if kind == "smcace.cace.plan:Plan":
        columns = {role: own for role, (_, own) in content["columns"].items()}
        terms = columns["outcome"] + columns["controls"]
        for role in ("selection0", "selection1"):
            columns["shadow"] += _without(terms, columns[role] + columns["shadow"])
    elif kind == "smcace.regression.estimation:RegressionPlan":
        outcome, selection = content["outcome"][1], content["selection"][1]
        content["shadow"] = "tuple", outcome[:1] + _without(outcome[1:], selection)
    return kind, content


def _without(columns: list[Any], others: list[Any]) -> list[Any]:
    names = {fields["name"] for _, fields in others}
    return [column for column in columns if column[1]["name"] not in names]


# Each entry rewrites a tree of that version as a tree of the next.
MIGRATIONS: dict[int, Callable[[Any], Any]] = {1: _from_version_1}
