"""Bounds for responses that quasi-likelihood fits as counts or successes, but that are not whole.

Only a mean and a variance are known, so these take the usual continuous law that has them.
"""

from __future__ import annotations

import numpy as np
from scipy import special

from statreg.linalg import TINY, Array, PerRow

# A share's variance is kept below this part of the most that it could be, μ(1 − μ).
_MOST_VARIANCE = 0.99


def amount_quantile(share: float, mean: Array, unit: PerRow, events: Array) -> Array:
    """For the variance `unit` × mean: the gamma law's, or if that is nearer the middle, that of
    `events` × `unit`. Such a multiple of a Poisson count has the zeros that the gamma law lacks.
    """
    smooth = special.gammaincinv(mean / unit + TINY, share)
    if share < 0.5:
        return unit * np.minimum(smooth, np.maximum(events - 0.5, 0))
    return unit * np.maximum(smooth, (events + 0.5) * (events > 0))


def share_quantile(share: float, mean: Array, unit: PerRow) -> Array:
    """For the variance `unit` × μ(1 − μ): the beta law's, or 0 or 1 if 1/`unit` trials reach it."""
    trials = 1 / np.minimum(unit, _MOST_VARIANCE)
    a, b = (np.maximum((trials - 1) * part, TINY) for part in (mean, 1 - mean))
    found = np.where((1 - mean) ** trials >= share, 0.0, special.betaincinv(a, b, share))
    return np.where(mean**trials >= 1 - share, 1.0, found)
