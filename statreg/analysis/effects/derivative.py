"""Derivatives of a row-wise function by finite differences, with each row's own step."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from statreg.linalg import EPSILON, Array

_SHRINK = 8
_MOST_STEPS = 40
# Two steps that agree this well extrapolate to about ten digits.
_AGREEMENT = 1e-5


def derivative(
    function: Callable[[Array, Array], Array], x: Array, at_x: Array, scale: float
) -> Array:
    """The slope at each x of `function(rows, values)`, whose k×m results at x are `at_x`.

    No one step suits both log(x) at 1e-12 and x near 1e9, so each row's shrinks, from a share
    of x's `scale`, until two estimates agree to rounding. Where they never do, the slope is NaN.
    """
    slopes, rows = np.full(at_x.shape, np.nan), np.arange(len(x))
    step = scale / 128
    with np.errstate(all="ignore"):
        coarse, _ = _difference(function, rows, x, at_x, step)
        sizes = np.abs(np.nan_to_num(coarse[:, :: len(x) // 1000 + 1], posinf=0, neginf=0))
        negligible = 1e-10 * np.median(sizes, axis=1, keepdims=True)
        for _ in range(_MOST_STEPS):
            step /= _SHRINK
            fine, rounding = _difference(function, rows, x, at_x, step)
            change = fine - coarse
            noisy = np.abs(change) <= rounding
            # The function may round x itself, as x / 1000 does.
            allowed = _AGREEMENT + np.minimum(4 * EPSILON * np.abs(x) / step, 0.1)
            agreed = noisy | (np.abs(change) <= allowed * np.abs(fine) + negligible)
            done = agreed.all(axis=0) & np.isfinite(fine).all(axis=0)
            # Richardson's extrapolation; or the longer step, if rounding is all that differs.
            best = np.where(noisy, coarse, fine + change / (_SHRINK**2 - 1))
            slopes[:, rows] = np.where(done, best, np.nan)
            if done.all():
                break
            rows, x, at_x, coarse = rows[~done], x[~done], at_x[:, ~done], fine[:, ~done]
    return slopes


def _difference(
    function: Callable[[Array, Array], Array], rows: Array, x: Array, at_x: Array, step: float
) -> tuple[Array, Array]:
    """The difference quotient, and a bound on its rounding."""
    # A step that float64 can take exactly.
    size = np.abs(x)
    h = (size + np.maximum(step, 2 * EPSILON * size)) - size
    ahead, behind = (function(rows, x + h) - at_x) / h, (at_x - function(rows, x - h)) / h
    slope = (ahead + behind) / 2
    # Beside a jump, or at the edge of the function's domain, only one side tells the slope.
    forward, backward = np.abs(ahead), np.abs(behind)
    np.copyto(slope, ahead, where=~(backward <= 100 * forward) & np.isfinite(ahead))
    np.copyto(slope, behind, where=~(forward <= 100 * backward) & np.isfinite(behind))
    return slope, 4 * EPSILON * np.abs(at_x) / h
