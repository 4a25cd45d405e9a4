"""In a bootstrap sample, a group that is drawn twice is two groups."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from statreg.data.columns import Labels
from statreg.linalg import Array


def copy_column(grouping: str) -> str:
    """The name of a sample's column that says which copy of its group each row is in, from 0."""
    return f"copy of {grouping}="


def told_apart(labels: Labels, copies: Array) -> Labels:
    """Groups with a level for each copy. The first keeps its label, so new rows still find it."""
    levels: Any = labels.levels
    codes, keys = pd.factorize(copies.astype(np.intp) * len(levels) + labels.codes, sort=True)
    numbers, levels = keys // len(levels), levels[keys % len(levels)]
    first, *others = (levels.get_level_values(at) for at in range(levels.nlevels))
    names, later = first.to_numpy(object, copy=True), np.flatnonzero(numbers)
    names[later] = [f"{names[at]} (copy {numbers[at] + 1})" for at in later]
    index: Any = pd.MultiIndex.from_arrays([names, *others]) if others else pd.Index(names, object)
    return Labels(codes, index, declared=True)
