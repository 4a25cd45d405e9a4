"""Triangular factors, and the choice of independent columns in their given order."""

import numpy as np
from scipy.linalg import lapack

from statreg.linalg import Array

# A Gram matrix cannot tell a squared pivot below this from zero.
PIVOT_FLOOR = 1e-10


def cholesky(gram: Array) -> Array | None:
    """Upper R with RᵀR = gram, or None if that is not positive definite."""
    # The transpose is the same matrix in LAPACK's order, which saves a copy.
    factor, failed = lapack.dpotrf(gram.T) if len(gram) else (gram, 0)
    return None if failed else factor


def inverse(factor: Array) -> Array:
    """The inverse of an upper triangular matrix."""
    return lapack.dtrtri(factor)[0] if len(factor) else factor


def solve(factor: Array, values: Array, *, transposed: bool = False) -> Array:
    """R⁻¹ values, or R⁻ᵀ values."""
    return lapack.dtrtrs(factor, values, trans=transposed)[0] if values.size else values


def ordered_cholesky(gram: Array) -> tuple[Array, Array]:
    """Factorise a Gram matrix of unit columns, skipping those that earlier ones seem to span.

    Returns the mask of columns kept, and their factor. LAPACK's pivoting would choose by size;
    formula order must decide.
    """
    factor = cholesky(gram)
    if factor is not None and factor.diagonal().min(initial=1.0) ** 2 > PIVOT_FLOOR:
        return np.ones(len(gram), bool), factor
    if len(gram) == 1 or gram.diagonal().max() <= PIVOT_FLOOR:
        return np.zeros(len(gram), bool), np.empty((0, 0))
    half = len(gram) // 2
    first_kept, first = ordered_cholesky(gram[:half, :half])
    cross = solve(first, gram[:half, half:][first_kept], transposed=True)
    second_kept, second = ordered_cholesky(gram[half:, half:] - cross.T @ cross)
    below = np.zeros((len(second), len(first)))
    factor = np.block([[first, cross[:, second_kept]], [below, second]])
    return np.concatenate([first_kept, second_kept]), factor


def ordered_qr(columns: Array, errors: Array) -> tuple[Array, Array]:
    """As `ordered_cholesky`, from unit columns or their triangle, and to full precision.

    `errors` bound the norm of each column's rounding. A column is spanned when what is left of
    it is no more than the rounding of the values that cancelled.
    """
    kept = np.flatnonzero(columns.any(axis=0))
    factor = triangle(columns[:, kept])
    at = 0
    while at < len(kept):
        weights = solve(factor[:at, :at], factor[:at, at])
        rounding = np.abs(weights) @ errors[kept[:at]] + errors[kept[at]]
        if abs(factor[at, at]) > max(rounding, 1e-12):
            at += 1
            continue
        kept, factor = np.delete(kept, at), np.delete(factor, at, axis=1)
        factor[at:-1, at:] = triangle(factor[at:, at:])
        factor = factor[:-1]
    return np.isin(np.arange(columns.shape[1]), kept), factor


def triangle(rows: Array) -> Array:
    """The square R of a QR factorisation."""
    width = rows.shape[1]
    factor = np.zeros((width, width))
    if rows.size:
        # The recursive routine is several times faster than geqrf on tall, thin blocks.
        packed = lapack.dgeqrt(min(32, *rows.shape), rows)[0][:width]
        factor[: len(packed)] = np.triu(packed)
    return factor


class Stacked:
    """The triangle of some rows. Adding two gives the triangle of all their rows."""

    def __init__(self, rows: Array) -> None:
        self.factor = triangle(rows)

    def __add__(self, other: "Stacked") -> "Stacked":
        return Stacked(np.vstack([self.factor, other.factor]))


def jittered_cholesky(gram: Array) -> Array:
    """`cholesky` of a matrix that may be singular, with its diagonal raised as little as works."""
    factor, jitter = cholesky(gram), 1e-14
    while factor is None:
        if jitter > 1:
            raise FloatingPointError("the matrix is not finite")
        raised = gram.copy()
        raised.flat[:: len(gram) + 1] += jitter * np.where(gram.diagonal() > 0, gram.diagonal(), 1)
        factor, jitter = cholesky(raised), jitter * 100
    return factor


def cholesky_solve(factor: Array, values: Array) -> Array:
    return lapack.dpotrs(factor, values)[0] if len(factor) else values
