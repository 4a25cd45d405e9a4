"""Whether unknown code gives each row a value that owes nothing to the other rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from statreg.design.columns import Labels
from statreg.design.frame import Frame
from statreg.design.nodes import Column, Node, Opaque
from statreg.errors import InputError
from statreg.linalg.blocks import spread


def works_row_by_row(node: Opaque, frame: Frame) -> bool:
    """Whether a few rows alone, and others in reverse, get the values that they got among all."""
    whole, count = node.values(frame), len(frame)
    trials = [spread(count, min(count // 2 + 1, 50))[::-1], np.array([0]), np.array([count - 1])]
    if not isinstance(whole, Labels) and whole.ndim == 1:
        trials += [np.array([np.argmax(sign * np.nan_to_num(whole))]) for sign in (1, -1)]
    # Filling a gap from other rows shows only in the rows that have one.
    for column in _columns(node):
        gaps = np.flatnonzero(frame.series(column.text).isna().to_numpy())
        trials += [gaps[:1], gaps[-1:]] if len(gaps) else []
    for rows in trials:
        try:
            part = node.values(frame.take(rows))
        except InputError:
            return False
        if isinstance(whole, Labels) or isinstance(part, Labels):
            same = _listed(whole[rows]) == _listed(part)
        else:
            same = part.shape == whole[rows].shape
            same = same and np.allclose(part, whole[rows], rtol=1e-9, atol=0, equal_nan=True)
        if not same:
            return False
    return True


def _columns(node: Node) -> Iterator[Column]:
    if isinstance(node, Column):
        yield node
    for part in (*getattr(node, "args", ()), *getattr(node, "keywords", {}).values()):
        yield from _columns(part)


def _listed(values: Any) -> list[Any]:
    series = values.to_series() if isinstance(values, Labels) else pd.Series(values)
    return [None if pd.isna(value) else value for value in series]
