"""Rewriting the trees of older files."""

from collections.abc import Callable
from typing import Any

# Each entry rewrites a tree of that version as a tree of the next.
MIGRATIONS: dict[int, Callable[[Any], Any]] = {1: lambda tree: tree}
