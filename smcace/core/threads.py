"""Settings of the whole process, which fits that overlap in threads must leave as they were."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache, wraps
from threading import Event, Lock, RLock, Thread
from typing import TypeVar, cast

from threadpoolctl import ThreadpoolController

# pandas and ArviZ swap the warning filters in and out, and two threads that do so at once leave
# each other's behind. A fit holds this lock while it calls them.
WARNING_FILTERS = RLock()

Function = TypeVar("Function", bound=Callable[..., object])


def keeping_warning_filters(function: Function) -> Function:
    """Make a function that calls pandas hold the lock."""

    @wraps(function)
    def locked(*args: object, **kwargs: object) -> object:
        with WARNING_FILTERS:
            return function(*args, **kwargs)

    return cast(Function, locked)


_controller = cache(ThreadpoolController)


def _is_limited() -> bool:
    libraries = _controller().lib_controllers
    return all(library.num_threads == 1 for library in libraries if library.user_api == "blas")


def _limit() -> AbstractContextManager[object]:
    return _controller().limit(limits=1, user_api="blas")


class _SharedLimit:
    """
    A limit that lasts from the first user's entry to the last one's exit.

    It has a thread of its own, because only the thread that set a limit can lift it.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._release = Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._release = self._acquire()
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._release.close()

    @staticmethod
    def _acquire() -> ExitStack:
        if _is_limited():
            return ExitStack()
        held, done = Event(), Event()

        def hold() -> None:
            try:
                with _limit():
                    held.set()
                    done.wait()
            finally:
                held.set()

        holder = Thread(target=hold, daemon=True)
        with ExitStack() as release:
            holder.start()
            release.callback(holder.join)
            release.callback(done.set)
            held.wait()
            return release.pop_all()


_shared_limit = _SharedLimit()


@contextmanager
def one_thread() -> Iterator[None]:
    """Hold BLAS to one thread: the matrices are thin, and sums then round alike everywhere."""
    # OpenBLAS has one limit for the process, and MKL one for each thread.
    with _shared_limit, nullcontext() if _is_limited() else _limit():
        yield
