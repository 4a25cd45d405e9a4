"""A progress bar for long work, shown on a terminal or in a notebook and never in a pipe."""

import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from contextvars import ContextVar
from threading import RLock
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")

DELAY = 2.0
# A bar that filled the terminal's width would be wrapped by "^C", and then not be cleared.
_LAYOUT = "{l_bar}{bar:20}| {n}/{total} [{elapsed}<{remaining}]"


class _Bar(tqdm):
    # Even a quick fit makes a hidden bar, which must start no thread and take no process lock.
    monitor_interval = 0


_Bar.set_lock(RLock())
_outermost: ContextVar[_Bar | None] = ContextVar("outermost", default=None)


def _is_watched() -> bool:
    # Programs replace stderr with None, or with an object that has only `write`, or close it.
    with suppress(AttributeError, ValueError):
        return "ipykernel" in sys.modules or sys.stderr.isatty()
    return False


def progress(items: Collection[T], label: str, *, counted: bool = True) -> Iterator[T]:
    """Yield the items, with a bar once they have taken `DELAY` seconds.

    With `counted=False` the loop is expected to end early, so no total is shown. Only the
    outermost loop has a bar; those inside it keep that one alive through a long step.
    """
    if (outer := _outermost.get()) is not None:
        for item in items:
            outer.update(0)
            yield item
        return
    if not _is_watched():
        yield from items
        return
    total = len(items) if counted else None
    bar = _Bar(
        desc=label,
        total=total,
        delay=DELAY,
        bar_format=_LAYOUT if total else None,
        unit=" step",
        ascii=True,
        leave=False,
        miniters=0,  # The clock moves on even while the count does not.
        smoothing=0,
    )
    _outermost.set(bar)
    try:
        for item in items:
            yield item
            bar.update()
    finally:
        _outermost.set(None)
        bar.close()
