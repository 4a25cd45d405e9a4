"""A response outside a family's range: the error names its values, and a family that fits."""

from __future__ import annotations

import numpy as np

from statreg.errors import InputError, listing
from statreg.linalg import Array, PerRow
from statreg.linalg.blocks import Source

# How far from whole a count may be by rounding.
COUNT_ROUNDING = 1e-7


def are_whole(values: PerRow) -> Array:
    return np.abs(values - np.rint(values)) <= COUNT_ROUNDING


def has_fractional_weights(rows: Source) -> bool:
    return bool(rows.sum(lambda block: int(not are_whole(block.w).all())))


def refuse_values(label: str, y: Array, bad: Array, needs: str, remedy: str = "") -> None:
    """Raise if any response is `bad`. A `remedy` is a way to keep the family."""
    if bad.any():
        values = listing(np.unique(y[bad]), 4)
        advice = " ".join(filter(None, [remedy, _suitable_family(y)]))
        raise InputError(f"the response {label!r} holds {values}, but {needs}. {advice}")


def _suitable_family(y: Array) -> str:
    low, high = y.min(), y.max()
    if low < 0:
        return "For values of either sign, use family='gaussian', or sr.Gaussian(link='log')."
    if high <= 1 and (low == 0 or high == 1):
        return "For values from 0 to 1 with the ends included, use family='binomial'."
    if high < 1:
        return "For shares between 0 and 1, use family='beta'."
    if are_whole(y).all():
        return "For counts, use family='poisson' or 'negbin'."
    if low == 0:
        return "For amounts that may be zero, use family=sr.Tweedie() or 'poisson'."
    return "For positive amounts, use family='gamma' or 'poisson'."
