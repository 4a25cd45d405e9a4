"""Arithmetic to about twice float64's digits, with each number kept as high + low."""

import numpy as np

from statreg.linalg import Array, PerRow

_SPLITTER = 2.0**27 + 1


def two_sum(a: Array, b: PerRow) -> tuple[Array, Array]:
    """a + b and its rounding error (Knuth)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def two_product(a: Array, b: PerRow) -> tuple[Array, Array]:
    """a * b and its rounding error (Dekker)."""
    product = a * b
    a_high = _SPLITTER * a - (_SPLITTER * a - a)
    b_high = _SPLITTER * b - (_SPLITTER * b - b)
    a_low, b_low = a - a_high, b - b_high
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def matmul(a: Array, b: Array) -> tuple[Array, Array]:
    """a @ b as high + low, at BLAS speed.

    Ozaki's scheme: cut both into slices so short that BLAS multiplies and adds them exactly.
    The error is relative to the largest entry in each row of `a` and each column of `b`.
    """
    bits = (52 - a.shape[1].bit_length()) // 2
    a_first, a_second, a_rest = _slices(a, bits, axis=1)
    b_first, b_second, b_rest = _slices(b, bits, axis=0)
    high, low = two_sum(a_first @ b_first, a_first @ b_second + a_second @ b_first)
    low += a_first @ b_rest + a_second @ (b_second + b_rest) + a_rest @ b
    return two_sum(high, low)


def _slices(values: Array, bits: int, axis: int) -> tuple[Array, Array, Array]:
    _, exponent = np.frexp(np.abs(values).max(axis=axis, keepdims=True, initial=0.0))
    # Adding and removing a large constant rounds away all but the leading bits.
    large = np.ldexp(1.5, exponent + 52 - bits)
    first = (values + large) - large
    rest = values - first
    large = np.ldexp(large, -bits)
    second = (rest + large) - large
    return first, second, rest - second
