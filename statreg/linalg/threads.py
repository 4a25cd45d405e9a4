"""Threads go across blocks, and not inside BLAS.

On thin blocks a second BLAS thread gains little. And NumPy and SciPy each bring their own BLAS,
whose idle threads spin and stall the other's: a small factorisation can take 100 times as long.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from threading import Lock, local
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

_lock = Lock()
_holders: list[Any] = []
_this_thread = local()


@cache
def _controller() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[int]:
    """Hold BLAS to one thread, and yield how many it had, which is how many the user allows.

    The setting is process-wide, so the last holder restores it.
    """
    with _lock:
        _holders.append(limiter := _holders[0] if _holders else _controller().limit(limits=1))
    try:
        yield limiter.get_original_num_threads().get("blas") or 1
    finally:
        with _lock:
            _holders.pop()
            if not _holders:
                limiter.restore_original_limits()


def blas_threads_for(count: int, width: int = 1) -> AbstractContextManager[Any]:
    """The threading that suits work on this many rows and columns."""
    hold = count * width > _TRIVIAL_CELLS and min(count, width) <= MOST_NARROW
    return one_blas_thread() if hold else nullcontext()


@contextmanager
def as_worker(errors: dict[str, Any]) -> Iterator[None]:
    """Run as one of several threads: start no others, and treat NumPy's errors as the caller."""
    before, _this_thread.is_worker = getattr(_this_thread, "is_worker", False), True
    try:
        with np.errstate(**errors):
            yield
    finally:
        _this_thread.is_worker = before


def in_threads(function: Callable[[S], T], items: Sequence[S]) -> Iterator[T]:
    """`map`, with the results in order, so that their sum does not depend on the threads."""
    errors = dict(np.geterr())

    def work(item: S) -> T:
        with as_worker(errors):
            return function(item)

    with one_blas_thread() as allowed:
        count = min(allowed, len(items), _MOST_THREADS)
        if count < 2 or getattr(_this_thread, "is_worker", False):
            yield from map(function, items)
            return
        yield from _pool(os.getpid(), min(allowed, _MOST_THREADS)).map(work, items)


@cache
def _pool(process: int, count: int) -> ThreadPoolExecutor:
    """Kept, as new threads are slow to spread over the cores; by process, as a fork loses them."""
    return ThreadPoolExecutor(count, "statreg")
