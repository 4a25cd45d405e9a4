"""A progress bar for long work, shown on a terminal or in a notebook and never in a pipe."""

import sys
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from time import monotonic
from typing import TypeVar

T = TypeVar("T")

DELAY = 2.0
# Only the outermost loop draws a bar.
_inside: ContextVar[object] = ContextVar("inside", default=None)


def progress(items: Collection[T], label: str, *, counted: bool = True) -> Iterator[T]:
    """Yield the items, with a bar once they have taken `DELAY` seconds.

    With `counted=False` the loop is expected to end early, so no total is shown.
    """
    in_notebook = "ipykernel" in sys.modules
    if _inside.get() or not (in_notebook or (sys.stderr and sys.stderr.isatty())):
        yield from items
        return
    bar, start = None, monotonic()
    _inside.set(True)
    try:
        for done, item in enumerate(items):
            if bar is not None:
                bar.update()
            elif monotonic() - start >= DELAY:
                from tqdm import tqdm

                total = len(items) if counted else None
                bar = tqdm(desc=label, total=total, initial=done, leave=False, unit=" step")
            yield item
    finally:
        _inside.set(None)
        if bar is not None:
            bar.close()
