"""Roots of many functions of one variable at once."""

from collections.abc import Callable

import numpy as np

from statreg.linalg import EPSILON, Array

# Enough for bisection alone to reach the last digit, where a function jumps or ends.
_MOST_STEPS = 100
# A bracket that has shrunk to this share of its first width holds the root.
_NARROW = 1e-12


def bracketed_roots(function: Callable[[Array, Array], Array], first: Array, last: Array) -> Array:
    """Where each function changes sign between two ends, by Chandrupatla's (1997) method.

    `function(x, which)` evaluates those at the places `which`. NaN counts as positive.
    """
    which, roots = np.arange(len(first)), np.full(len(first), np.nan)
    # The root lies between a, the newest point, and b. The point given up last is c.
    a, b, least = first, last, _NARROW * np.abs(last - first)
    fa, fb, share = function(a, which), function(b, which), np.full(len(a), 0.5)
    for _ in range(_MOST_STEPS if len(a) else 0):
        x = a + share * (b - a)
        fx = function(x, which)
        same = (fx <= 0) == (fa <= 0)
        c, fc = np.where(same, a, b), np.where(same, fa, fb)
        a, fa, b, fb = x, fx, np.where(same, b, a), np.where(same, fb, fa)
        with np.errstate(all="ignore"):
            roots[which] = np.where(np.isnan(fa) | (np.abs(fb) < np.abs(fa)), b, a)
            margin = (least[which] + 2 * EPSILON * np.abs(a)) / np.abs(b - a)
            # Inverse quadratic interpolation, where the three points make it monotone.
            along, rise = (a - b) / (c - b), (fa - fb) / (fc - fb)
            is_safe = (rise**2 < along) & ((1 - rise) ** 2 < 1 - along)
            share = fa / (fb - fa) * fc / (fb - fc)
            share += (c - a) / (b - a) * fa / (fc - fa) * fb / (fc - fb)
        share = np.clip(np.where(is_safe, share, 0.5), margin, 1 - margin)
        going = (margin < 0.5) & (fa != 0) & (fb != 0)
        if not going.any():
            break
        which, a, b, fa, fb, share = (values[going] for values in (which, a, b, fa, fb, share))
    return roots
