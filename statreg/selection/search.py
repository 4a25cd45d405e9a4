"""The error of a choice among models, where the least of many errors would be too hopeful."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from statreg.linalg import Array
from statreg.linalg.hashing import hashed
from statreg.selection.scores import Scores
from statreg.tuning.folds import FOLDS

# Independent units are pooled into this many batches, so that the work does not grow with them.
_MOST_BATCHES = 500
# One split of the batches would add noise of its own, which the mean over this many does not.
_SPLITS = 20


def error_of_choosing(
    rivals: Sequence[Scores], rows: Array, groups: Array | None, margins: Array, seed: int
) -> tuple[float, float]:
    """Cross-validate the choice itself, on the candidates' held-out losses in the mask `rows`.

    Each tenth of the rows is scored by the candidate that the other nine choose: the first of
    the `rivals` within the best one's margin. This is nested cross-validation with no refit.
    """
    units = np.flatnonzero(rows) if groups is None else groups[rows]
    if units.max() >= _MOST_BATCHES:
        units = (hashed(units) % np.uint64(_MOST_BATCHES)).astype(np.intp)
    held = np.bincount(units) > 0
    chosen: Any = slice(None) if rows.all() else rows
    losses = np.array([np.bincount(units, scores.losses[chosen])[held] for scores in rivals])
    shares = np.bincount(units, np.broadcast_to(rivals[0].shares, len(rows))[chosen])[held]
    count, random = len(shares), np.random.default_rng(seed)
    if count < 2:
        return np.nan, np.nan
    found = np.zeros(count)
    # An infinite loss rules its candidate out, but must not spoil the sums of the others.
    bounded = np.minimum(losses, np.finfo(float).max / count)
    for _ in range(_SPLITS):
        fold = random.permutation(count) % FOLDS
        others = fold[:, None] != np.arange(min(FOLDS, count))
        errors = bounded @ others / (shares @ others)
        is_close = errors <= errors.min(axis=0) + margins[errors.argmin(axis=0)]
        found += losses[is_close.argmax(axis=0)[fold], np.arange(count)] / _SPLITS
    with np.errstate(invalid="ignore", over="ignore"):
        error = found.sum() / shares.sum()
        se = np.sqrt(count * np.var(found - error * shares, ddof=1)) / shares.sum()
    return float(error), float(se)
