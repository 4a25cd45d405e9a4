"""Threads go across blocks, and not inside BLAS.

On thin blocks a second BLAS thread gains little. And NumPy and SciPy each bring their own BLAS,
whose idle threads spin and stall the other's: a small factorisation can take 100 times as long.

Ctrl-C can land between any two lines of the main thread, so nothing here takes a lock.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from queue import SimpleQueue
from threading import Thread, local
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

S = TypeVar("S")
T = TypeVar("T")

# Matrices wider than this are worth BLAS's own threads.
MOST_NARROW = 1500
# BLAS starts no threads on less than this, so there are none to hold back.
_TRIVIAL_CELLS = 2_000
# Past this many, threads mostly wait for the interpreter's lock.
_MOST_THREADS = 8

_this_thread = local()


class _Hold:
    """One caller's claim on BLAS's limit, with what it found there."""

    allowed = 1
    original: Any = None

    def release(self) -> None:
        """Restore the limit, if this hold set it. It is safe to do twice."""
        if _holds.get(os.getpid()) is self:
            # The end of a `with` restores it, and frees threadpoolctl for other threads.
            with self.original or nullcontext():
                pass
            del _holds[os.getpid()]


# The hold in force, by process, as a fork loses the thread that would release it.
_holds: dict[int, _Hold] = {}


@cache
def _controller() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _allowed_threads() -> int:
    """BLAS's own limit; or what it would be, for one that is not seen, such as Accelerate."""
    if limits := [count for blas in _controller().lib_controllers if (count := blas.num_threads)]:
        return min(limits)
    settings = (os.environ.get(name, "") for name in ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS"))
    return min([os.cpu_count() or 1, *(int(text) for text in settings if text.isdecimal())]) or 1


@contextmanager
def one_blas_thread() -> Iterator[int]:
    """Hold BLAS to one thread, and yield how many it had, which is how many the user allows.

    The setting is process-wide, and threadpoolctl lets only the thread that set it restore it. So
    the first caller does both, and those that overlap it leave the setting alone.
    """
    mine = _Hold()
    try:
        hold = _holds.setdefault(os.getpid(), mine)
        if hold is mine:
            # With no new limit, this only records the present one.
            mine.allowed, mine.original = _allowed_threads(), _controller().limit()
            _controller().limit(limits=1)
        yield hold.allowed
        mine.release()
    except BaseException:
        # Unlike `finally`, this also covers an interrupt in the release above.
        mine.release()
        raise


def blas_threads_for(count: int, width: int = 1) -> AbstractContextManager[Any]:
    """The threading that suits work on this many rows and columns."""
    hold = count * width > _TRIVIAL_CELLS and min(count, width) <= MOST_NARROW
    return one_blas_thread() if hold else nullcontext()


@contextmanager
def as_worker(errors: dict[str, Any]) -> Iterator[None]:
    """Run as one of several threads: start no others, and treat NumPy's errors as the caller."""
    before = getattr(_this_thread, "is_worker", False)
    try:
        _this_thread.is_worker = True
        with np.errstate(**errors):
            yield
    finally:
        _this_thread.is_worker = before


def in_threads(function: Callable[[S], T], items: Sequence[S]) -> Iterator[T]:
    """`map`, with the results in order, so that their sum does not depend on the threads."""
    errors, wanted = dict(np.geterr()), True

    def work(item: S, outcome: SimpleQueue[Any]) -> None:
        try:
            with as_worker(errors):
                outcome.put((function(item) if wanted else None, None))
        except BaseException as error:
            outcome.put((None, error))

    with one_blas_thread() as allowed:
        count = min(allowed, len(items), _MOST_THREADS)
        if count < 2 or getattr(_this_thread, "is_worker", False):
            yield from map(function, items)
            return
        tasks = _pool(os.getpid(), min(allowed, _MOST_THREADS))
        outcomes: list[SimpleQueue[Any]] = [SimpleQueue() for _ in items]
        try:
            for item, outcome in zip(items, outcomes, strict=True):
                tasks.put(partial(work, item, outcome))
            for outcome in outcomes:
                result, error = outcome.get()
                if error is not None:
                    raise error
                yield result
        finally:
            wanted = False


@cache
def _pool(process: int, count: int) -> SimpleQueue[Callable[[], None]]:
    """The queue of some threads' tasks.

    They are kept, as new threads are slow to spread over the cores; by process, as a fork loses
    them. An interrupt can leave a `ThreadPoolExecutor`'s locks held, but not a `SimpleQueue`'s.
    """
    tasks: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def serve() -> None:
        while True:
            tasks.get()()

    for _ in range(count):
        Thread(target=serve, name="statreg", daemon=True).start()
    return tasks
