"""Independent tasks through joblib, with one BLAS thread each and a progress bar."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from operator import call
from typing import TypeVar

from joblib import Parallel, delayed, wrap_non_picklable_objects
from tqdm import tqdm

from smcace.core.threads import one_thread

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Watched(Parallel):
    """Moves a bar as batches finish; not every backend can hand them back one by one."""

    def __init__(self, n_jobs: int | None, bar: tqdm, batch: int) -> None:
        super().__init__(n_jobs=n_jobs)
        self._bar, self._batch = bar, batch

    def print_progress(self) -> None:
        self._bar.update(min(self.n_completed_tasks * self._batch, self._bar.total) - self._bar.n)


def _run_batch(
    task: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item]
) -> list[Result]:
    with one_thread():
        return task(items)


def _one_by_one(task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    return [task(item) for item in items]


def run_tasks(
    task: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    label: str,
    batch: int = 1,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> list[Result]:
    """Apply ``task`` to the items in order; unasked, a bar shows only where someone watches."""
    return run_batches(
        partial(_one_by_one, task), items, batch, label=label, n_jobs=n_jobs, progress=progress
    )


def run_batches(
    task: Callable[[Sequence[Item]], list[Result]],
    items: Sequence[Item],
    batch: int,
    *,
    label: str,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> list[Result]:
    """Do the same with a task that takes ``batch`` items at a time."""
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    shown, delay = (watched, 1.0) if progress is None else (progress, 0.0)
    batches = (partial(_run_batch, task, items[i : i + batch]) for i in range(0, len(items), batch))
    # Tasks hold closures, which the multiprocessing backend cannot send unwrapped.
    jobs = (delayed(call)(wrap_non_picklable_objects(job, keep_wrapper=False)) for job in batches)
    with tqdm(total=len(items), desc=label, disable=not shown, delay=delay, leave=False) as bar:
        return [result for done in _Watched(n_jobs, bar, batch)(jobs) for result in done]
