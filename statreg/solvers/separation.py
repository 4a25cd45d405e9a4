"""Whether the data separate, so that the likelihood has no maximum (Albert and Anderson 1984).

They do if some direction b moves rows only the way that their loss falls for ever: sᵢxᵢᵀb ≥ 0 for
a row whose `recession` is sᵢ, xᵢᵀb = 0 for a row with none, and Xb ≠ 0. Newton's method rules that
out for nearly every fit, and else for most rows. A linear programme decides on those that are left.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from scipy import optimize
from scipy import sparse as sp

from statreg.families import Family
from statreg.linalg import EPSILON, TINY, Array
from statreg.linalg.blocks import Block, Source
from statreg.linalg.matrix import Matrix
from statreg.solvers.rank import Aliasing, free_span

# A certificate needs decrement < curvature / κ² in every row, where κ = curvature / |score| is 1
# for the logit and the log, and under 40 for other links while the curvature is above rounding.
_CERTAIN = 1e-4
# A row may be separated if Newton's step still moves its η by this much, or its score is this
# small a share of its weight.
_MOVING, _NO_SCORE = 1e-3, 1e-7
# A product below this share of the sizes of its terms is rounding.
_ROUNDING = 1e-10


def is_ruled_out(decrement: float, least_curvature: float, total_curvature: float) -> bool:
    """A certificate from one Newton step d, which costs no pass over the rows.

    The scores that the step foresees, u = ψ − WXd, have Xᵀu = 0. If each has the sign of its ψ,
    no direction separates (Stiemke's lemma). And (xᵀd)² ≤ dᵀHd / W bounds the change in each.
    """
    is_resolved = least_curvature > EPSILON * total_curvature
    return is_resolved and decrement < _CERTAIN * least_curvature


def direction(rows: Source, family: Family, free: Array, coef: Array, step: Array) -> Array | None:
    """A direction in the `free` columns that separates every row that any does; None if none does.

    Newton's `step` from `coef` must have all but stopped gaining. The direction is zero in just
    those coefficients that the other rows determine.
    """
    doubtful = partial(_doubtful, family, coef, step)
    # A direction must leave the other rows where they are, so it lies in their null space.
    settled = rows.mapped(lambda block: block._replace(w=block.w * ~doubtful(block)))
    # With no rows left, even a lone intercept is free to move.
    settled.has_intercept &= bool(free[1:].any())
    span = free_span(settled, free)[0]
    if not span.aliased.any():
        return None
    basis = _null_basis(span)

    def moves(block: Block) -> list[Any]:
        block = block.take(np.flatnonzero(doubtful(block)))
        sides: Any = family.recession(block.y)
        return [_moves(block.X.scaled(sides), basis)]

    Z = sp.vstack(rows.sum(moves), "csr")
    # Where Newton's method was heading is usually a proof already.
    guesses = [(basis.T.multiply(span.aliased) @ way) for way in (step, coef)]
    lengths = basis.T.power(2) @ span.aliased
    found = _separating(Z[np.flatnonzero(np.diff(Z.indptr))], [g / lengths for g in guesses])
    return None if found is None else basis @ found


def _doubtful(family: Family, coef: Array, step: Array, block: Block) -> Array:
    """The mask of the rows that the certificate does not cover."""
    score = family.derivatives(block.y, block.eta(coef), block.w)[0]
    unsettled = (np.abs(block.X.times(step)) > _MOVING) | (np.abs(score) < _NO_SCORE * block.w)
    return unsettled & (family.recession(block.y) != 0)


def _null_basis(span: Aliasing) -> Any:
    """The null vectors, with exact zeros, as sparse columns. Each has one aliased entry."""
    sizes = np.abs(span.null) * span.norms[:, None]
    null = span.null * (sizes > _ROUNDING * sizes.max(axis=0, initial=0.0))
    empty = sp.eye_array(len(null), format="csc")[:, np.flatnonzero(span.empty)]
    return sp.hstack([sp.csc_array(null), empty], "csr")


def _moves(X: Matrix, basis: Any) -> Any:
    """X times the basis, as a sparse matrix with no entry for what is only rounding."""
    whole = sp.csr_array(X.dense.T)
    if X.sparse is not None:
        whole = sp.hstack([whole, X.sparse], "csr")
        basis = basis[np.argsort(X.is_sparse, kind="stable")]
    product = whole @ basis
    return sp.csr_array(product.multiply(abs(product) > _ROUNDING * (abs(whole) @ abs(basis))))


def _separating(Z: Any, guesses: list[Array]) -> Array | None:
    """γ with Zγ ≥ 0, and positive in as many rows as can be; None if that is no row."""
    if not Z.shape[0]:
        return None
    # On unit columns and then unit rows, one tolerance serves all.
    norms = np.sqrt(Z.power(2).sum(axis=0)) + TINY**0.5
    Z = Z @ sp.diags_array(1 / norms)
    Z = sp.csr_array(sp.diags_array(Z.power(2).sum(axis=1) ** -0.5) @ Z)
    for guess in guesses:
        if (Z @ (guess * norms) > _ROUNDING * (abs(Z) @ np.abs(guess * norms))).all():
            return _in_general_position(Z, guess * norms) / norms
    found, separated = by_linear_programme(Z)
    if not separated.any():
        return None
    # The programme holds the other rows still only to its tolerance, and a projection exactly.
    still = Z[np.flatnonzero(~separated)]
    values, vectors = np.linalg.eigh((still.T @ still).toarray())
    null = vectors[:, values <= _ROUNDING * values[-1]]
    moved, found = Z[np.flatnonzero(separated)] @ null, null.T @ found
    if not (moved @ found > 0).all():
        return None
    found = null @ _in_general_position(moved, found)
    return found * (np.abs(found) > _ROUNDING * np.abs(found).max()) / norms


def by_linear_programme(Z: Any) -> tuple[Array, Array]:
    """Maximise Σt subject to Zγ ≥ t and 0 ≤ t ≤ 1. Then t is 1 in each row that can be separated.

    It is solved as its dual, which has a constraint for each column and not for each row: find
    u + v with Zᵀ(u + v) = 0, 0 ≤ u ≤ 1 and v ≥ 0, of the largest Σu. There u = 1 − t.
    """
    count, width = Z.shape
    bounds = np.column_stack([np.zeros(2 * count), np.repeat([1.0, np.inf], count)])
    cost, balance = np.repeat([-1.0, 0.0], count), sp.hstack([Z.T, Z.T], "csc")
    found = optimize.linprog(cost, A_eq=balance, b_eq=np.zeros(width), bounds=bounds)
    if not found.success:
        return np.zeros(width), np.zeros(count, bool)
    return -found.eqlin.marginals, found.x[:count] < 0.5


def _in_general_position(Z: Any, inside: Array) -> Array:
    """A point near one with Zγ > 0, so that none of its entries is zero by chance."""
    nudge = np.random.default_rng(0).uniform(0.5, 1.0, len(inside))
    room = (Z @ inside / (np.abs(Z @ nudge) + TINY**0.5)).min()
    return inside + nudge * min(room / 2, 1e-3 * np.abs(inside).max())
