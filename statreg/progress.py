"""A progress bar for long work, shown on a terminal or in a notebook and never in a pipe."""

import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from contextvars import ContextVar
from time import monotonic
from typing import Any, TypeVar

T = TypeVar("T")

DELAY = 2.0
# A bar that filled the terminal's width would be wrapped by "^C", and then not be cleared.
_LAYOUT = "{l_bar}{bar:20}| {n}/{total} [{elapsed}<{remaining}]"


class _Bar:
    """Stays hidden until the work has lasted `DELAY` seconds."""

    def __init__(self, label: str, total: int | None) -> None:
        self._label, self._total, self._start = label, total, monotonic()
        self._shown: Any = None
        self.done = 0

    def tick(self) -> None:
        if self._shown is not None:
            self._shown.update(self.done - self._shown.n)
        elif monotonic() - self._start >= DELAY:
            from tqdm import tqdm

            self._shown = tqdm(
                desc=self._label,
                total=self._total,
                initial=self.done,
                bar_format=_LAYOUT if self._total else None,
                unit=" step",
                ascii=True,
                leave=False,
                miniters=0,  # The clock moves on even while the count does not.
                smoothing=0,
            )

    def close(self) -> None:
        if self._shown is not None:
            self._shown.close()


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
    if outer := _outermost.get():
        for item in items:
            outer.tick()
            yield item
        return
    if not _is_watched():
        yield from items
        return
    bar = _Bar(label, len(items) if counted else None)
    _outermost.set(bar)
    try:
        for item in items:
            bar.tick()
            yield item
            bar.done += 1
    finally:
        _outermost.set(None)
        bar.close()
