"""Timing tasks side by side, and publishing the times."""

import gc
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence

import pandas as pd

from benchmarks.tables import write_table

Task = Callable[[], object]
_ONE_THREAD = {f"{pool}_NUM_THREADS": "1" for pool in ("OMP", "OPENBLAS", "RAYON", "NUMBA")}


def timed(
    repeats: int, before: Callable[[Task], object] = lambda task: None, /, **tasks: Task
) -> dict[str, float]:
    """Return median seconds; the tasks take turns, so that they meet the same noise."""
    times: dict[str, list[float]] = {name: [] for name in tasks}
    for _ in range(repeats):
        for name, task in tasks.items():
            before(task)
            start = time.perf_counter()
            task()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def warm_up(task: Task) -> None:
    """
    Run a task that needs much memory once, before it is timed.

    A virtual machine can take a second for each gigabyte that has not been used lately, and which
    task pays for that would depend on the one before it.
    """
    gc.collect()
    task()
    gc.collect()


def python(code: str) -> str:
    """Return what some code prints in a new process with one thread."""
    command, env = [sys.executable, "-c", code], os.environ | _ONE_THREAD
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=env).stdout


def in_terms_of(times: Mapping[str, float], one: str, other: str, words: str) -> str:
    return f"{times[one] / times[other]:.3g} {words}"


def write_times(name: str, times: Mapping[str, float], rows: Sequence[Sequence[str]]) -> None:
    """Publish rows that hold a label, the key of its time, a ratio and perhaps a peak of memory."""
    table = pd.DataFrame(rows, columns=["Work", "Seconds", "Ratio", "Peak GB"][: len(rows[0])])
    table["Seconds"] = [f"{times[key]:.3g}" for key in table["Seconds"]]
    write_table("speed.md", name, table)
