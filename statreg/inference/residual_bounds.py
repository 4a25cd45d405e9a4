"""Bounds on a new row's noise from held-out residuals, with no law assumed."""

from __future__ import annotations

import numpy as np

from statreg.linalg import Array, PerRow


def residual_bounds(noise: Array, alpha: float, factor: PerRow, margin: Array) -> Array:
    """The lower and the upper bound for each row, from sorted residuals at weight 1.

    `factor` is each row's size of noise, and `margin` the half-width of its mean's interval.
    """
    middle, margin = np.median(noise), np.nan_to_num(margin)
    below = np.hypot((middle - _lower(noise, alpha / 2)) * factor, margin)
    above = np.hypot((middle + _lower(-noise[::-1], alpha / 2)) * factor, margin)
    return middle * factor + np.array([-below, above])


def _lower(noise: Array, share: float) -> float:
    """What a new residual falls below with this chance: the one of rank (n + 1) times it."""
    rank = (len(noise) + 1) * share
    if rank >= 1 or len(noise) < 2:
        return float(np.quantile(noise, share, method="weibull"))
    # Too few rows reach so far out, so the tail is taken to be exponential (Weissman 1978).
    tail = noise[: int(len(noise) ** 0.5) + 1]
    return float(noise[0] + (tail[-1] - tail[:-1].mean()) * np.log(rank))
