"""The elimination of one grouped term, which random effects and absorbed factors share.

Put the term first in ZᵀWZ plus the prior's precision:

    [ A + Σ⁻¹   B ]        A is block-diagonal, with a k × k block for each level.
    [ Bᵀ        C ]

With K = (A + Σ⁻¹)⁻¹, the other terms are left with the Schur complement C − BᵀKB. A random effect
has a covariance Σ. An absorbed factor has a flat prior, Σ⁻¹ = 0.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse as sp

from statreg.linalg import Array
from statreg.linalg.triangular import PIVOT_FLOOR

# Past this many small blocks, a sparse product is quicker than a call of BLAS for each.
_MANY_BLOCKS = 500


@dataclass(frozen=True, eq=False)
class Elimination:
    """K as levels × k × k, B as a sparse matrix, and log |A + Σ⁻¹| |Σ| or, if flat, log |A|.

    Right sides and solutions have a row for each of Z's columns, and may have several columns.
    """

    inverse: Array
    cross: Any
    log_determinant: float
    # The columns that the term spends: under a flat prior, those that have data.
    rank: int
    # Under a prior, (ΛᵀAΛ + I)⁻¹.
    shrinkage: Array | None = None

    @classmethod
    def of(cls, blocks: Array, cross: Any, root: Array | None = None) -> Elimination:
        """From A, B and a root Λ with Σ = ΛΛᵀ, which may be singular. None is a flat prior."""
        if root is None:
            inverse, log_determinant, rank = inverted(blocks)
            return cls(inverse, cross, log_determinant, rank)
        # K = Λ(ΛᵀAΛ + I)⁻¹Λᵀ needs no Σ⁻¹ (Bates and others 2015).
        inverse, log_determinant, rank = inverted(turned(blocks, root) + np.eye(len(root)), 0.0)
        return cls(turned(inverse, root.T), cross, log_determinant, rank, inverse)

    @property
    def size(self) -> int:
        return self.inverse.shape[0] * self.inverse.shape[1]

    @cached_property
    def transposed(self) -> Any:
        """Bᵀ."""
        return self.cross.T

    def alone(self, right: Array) -> Array:
        """K r: the term's effects, if there were no other term."""
        return by_level(self.inverse, right)

    def solve(self, right: Array, solve_rest: Callable[[Array], Array]) -> Array:
        """Every term's effects, given a way to solve with the complement."""
        own, others = right[: self.size], right[self.size :]
        if not len(others):
            return self.alone(own)
        rest = solve_rest(others - self.transposed @ self.alone(own))
        return np.concatenate([self.alone(own - self.cross @ rest), rest])

    def complement(self, rest: Any) -> Any:
        """C − BᵀKB as CSR."""
        slopes = block_diagonal(self.inverse) @ self.cross
        return sp.csr_array(rest - self.transposed.tocsr() @ slopes)


def block_diagonal(blocks: Array) -> Any:
    """The CSR matrix with these blocks along its diagonal."""
    count, width = blocks.shape[:2]
    columns = np.arange(count * width).reshape(count, width).repeat(width, axis=0)
    parts = blocks.ravel(), columns.ravel(), np.arange(0, blocks.size + 1, width)
    return sp.csr_array(parts, shape=(count * width,) * 2)


def by_level(blocks: Array, values: Array) -> Array:
    """The block-diagonal matrix times a vector or a matrix."""
    if blocks.shape[1] > 1 and len(blocks) > _MANY_BLOCKS:
        return block_diagonal(blocks) @ values
    stacked = values.reshape(*blocks.shape[:2], -1)
    return (blocks * stacked if blocks.shape[1] == 1 else blocks @ stacked).reshape(values.shape)


def turned(blocks: Array, change: Array, other: Array | None = None) -> Array:
    """TᵀAT, or TᵀAU, for each block A, as one product with T ⊗ U."""
    count, (old, new), other = len(blocks), change.shape, change if other is None else other
    both = (change[:, None, :, None] * other[None, :, None, :]).reshape(old * old, new * new)
    return np.dot(blocks.reshape(count, -1), both).reshape(count, new, new)


def summed_products(first: Array, second: Array) -> Array:
    """The sum over levels of `first[level] @ second[level].T`, for matrices or vectors."""
    first, second = (each.swapaxes(0, 1).reshape(each.shape[1], -1) for each in (first, second))
    return first @ second.T


def inverted(blocks: Array, floor: float = PIVOT_FLOOR) -> tuple[Array, float, int]:
    """Each symmetric block's inverse, their total log-determinant, and their total rank.

    The sweep operator (Goodnight 1979), on all levels at once. A column that earlier ones span is
    left out, with zeros in the inverse.
    """
    swept = blocks.transpose(1, 2, 0).copy()
    log_determinant, rank = 0.0, 0
    for j in range(len(swept)):
        pivots = swept[j, j]
        real = pivots > floor * blocks[:, j, j]
        safe = np.where(real, pivots, 1.0)
        reciprocal = real / safe
        log_determinant += float(np.log(safe).sum())
        rank += int(np.count_nonzero(real))
        if len(swept) > 1:
            slopes = swept[j] * reciprocal
            swept -= slopes[:, None] * swept[j]
            swept[j] = swept[:, j] = slopes
        swept[j, j] = -reciprocal
    return np.negative(swept.transpose(2, 0, 1), order="C"), log_determinant, rank
