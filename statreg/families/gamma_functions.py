"""What is left of log Γ and its derivatives after their leading terms.

Differences of the functions themselves cancel when a shape is large. Differences of these do not.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from statreg.linalg import Array

# From here on, five terms of each asymptotic series are exact to rounding.
_LARGE = 20.0
# A smaller ratio than this would lose digits as 1 plus a change.
_NEAR_ZERO = 0.01
# The Bernoulli numbers B₂ to B₁₀, and their indices.
_BERNOULLI, _ORDERS = np.array([1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66]), np.arange(2, 12, 2)


def stirling_error(x: Any) -> Array:
    """log Γ(x) − (x − ½) log x + x − ½ log 2π."""

    def direct(x: Array) -> Array:
        return special.gammaln(x) - (x - 0.5) * np.log(x) + x - np.log(2 * np.pi) / 2

    return _by_size(x, direct, lambda r: r * _series(_BERNOULLI / (_ORDERS * (_ORDERS - 1)), r))


def digamma_excess(x: Any) -> Array:
    """ψ(x) − log x."""
    return _by_size(
        x,
        lambda x: special.digamma(x) - np.log(x),
        lambda r: -r * (0.5 + r * _series(_BERNOULLI / _ORDERS, r)),
    )


def trigamma_excess(x: Any) -> Array:
    """ψ′(x) − 1/x."""

    def series(r: Array) -> Array:
        return r * r * (0.5 + r * _series(_BERNOULLI, r))

    def by_recurrence(x: Array) -> Array:
        # ψ′(x) = ψ′(x + 1) + 1/x², which is several times faster than SciPy's zeta function.
        steps = sum(np.square(1 / (x + step)) for step in range(int(_LARGE)))
        return steps + series(1 / (x + _LARGE)) + 1 / (x + _LARGE) - 1 / x

    return _by_size(x, by_recurrence, series)


def log_ratio(above: Array, below: Array, difference: Array) -> Array:
    """log(above / below), to full precision near 1 and near 0. `difference` is above − below."""
    change = difference / below
    logs, is_small = np.log1p(np.maximum(change, _NEAR_ZERO - 1)), change < _NEAR_ZERO - 1
    if is_small.any():
        logs[is_small] = np.log(above[is_small]) - np.log(below[is_small])
    return logs


def _series(coefficients: Array, r: Array) -> Array:
    """c₀ + c₁r² + c₂r⁴ + ..."""
    return np.polyval(coefficients[::-1], r * r)


def _by_size(
    x: Any, small: Callable[[Array], Array], of_inverse: Callable[[Array], Array]
) -> Array:
    x = np.asarray(x, float)
    is_small, values = x < _LARGE, np.empty(x.shape)
    if is_small.any():
        values[is_small] = small(x[is_small])
    if not is_small.all():
        values[~is_small] = of_inverse(1 / x[~is_small])
    return values
