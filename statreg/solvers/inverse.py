"""(XᵀWX + P)⁻¹, in factored form. Leverage, edf, covariances and evidence all come from it.

The columns that are cheap to eliminate go first: a large factor's, whose block is diagonal; each
group's own smooth; or penalised ones that outnumber the rows. The rest are factorised densely,
in formula order.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse as sp

from statreg import limits
from statreg.linalg import Array, triangular
from statreg.linalg.factored import Factored, Unwhitened
from statreg.linalg.hessian import ExplicitHessian, Hessian, ImplicitHessian
from statreg.linalg.matrix import as_array
from statreg.linalg.products import product, thinned

# Woodbury's identity pays with fewer rows than this share of the penalised columns, and holds an
# n×p array, which may have this many cells.
_ROWS_A_COLUMN, _MOST_WOODBURY_CELLS = 0.6, 5e7


class Lift(NamedTuple):
    """L = [−slopes; I]: coefficients for all the columns, from some for the `rest`."""

    easy: Array
    rest: Array
    slopes: Any

    def matrix(self) -> Any:
        if sp.issparse(self.slopes):
            return (_spread(self.rest) - _spread(self.easy) @ self.slopes).tocsr()
        return self._stacked(-self.slopes, np.eye(self.slopes.shape[1]))

    def times(self, vectors: Array) -> Array:
        if sp.issparse(self.slopes):
            return product(self.matrix(), vectors)
        return self._stacked(-self.slopes @ vectors, vectors)

    def _stacked(self, for_easy: Array, for_rest: Array) -> Array:
        full = np.zeros((len(self.rest), for_rest.shape[1]))
        full[self.easy], full[self.rest] = for_easy, for_rest
        return full


class Inverse(NamedTuple):
    """The inverse on the columns that are `kept`; the others' rows and columns are zero."""

    matrix: Factored
    kept: Array
    # For each column that is not kept, empty or skipped: coefficients that cancel it.
    null: Array
    norms: Array
    log_determinant: float
    # The largest variance inflation factor: about the square of the condition number.
    inflation: float
    # How the largest factor was regressed out of the rest, if it was.
    lift: Lift | None = None

    def unwhitened(self) -> Unwhitened:
        """`matrix`, whose root is L times its own rows for the rest."""
        assert self.lift is not None
        L, rest = self.lift.matrix(), self.lift.rest
        core = self.matrix.left[rest]
        return Unwhitened(product(L, core @ core.T), L, self.matrix.base, rest=rest)


class Elimination(NamedTuple):
    """The dense problem that is left when the `easy` columns are regressed out of the `rest`."""

    easy: Array | None
    rest: Array
    # The coefficients of those regressions, and what remains of the rest's cross-products.
    slopes: Any
    remainder: Array
    diagonal: Array
    # The easy block's inverse is diag(1 / pivots) − downdate downdateᵀ, or else this sparse p×p.
    pivots: Any = None
    downdate: Any = None
    log_determinant: float = 0.0
    block_inverse: Any = None

    @property
    def norms(self) -> Array:
        return np.sqrt(np.where(self.diagonal > 0, self.diagonal, 1.0))

    def lifted(self, vectors: Array) -> Array:
        """Coefficients for all the columns, from some for the rest."""
        if len(vectors) == len(self.rest):
            return vectors
        if self.easy is not None:
            return Lift(self.easy, self.rest, self.slopes).times(vectors)
        full = np.zeros((len(self.rest), vectors.shape[1]))
        full[self.rest] = vectors
        return full


def invert(
    hessian: Hessian, l2: Array, largest_factor: Array | None, usable: Array | None = None
) -> Inverse:
    """Invert on the `usable` columns, less any that seem to depend on others."""
    return finish(eliminate(hessian, l2, largest_factor, usable))


def can_invert(n: int, l2: Array, largest_factor: Array | None) -> bool:
    """Whether a wide problem is small enough to factorise, one way or the other."""
    rest = len(l2) - (0 if largest_factor is None else largest_factor.sum())
    return rest <= limits.FACTORISED or _by_rows(n, l2)


def _by_rows(n: int, l2: Array) -> bool:
    penalised = int(np.count_nonzero(l2))
    fewer = n < (_ROWS_A_COLUMN * penalised if penalised <= limits.FACTORISED else penalised)
    return bool(
        fewer
        and max(n, len(l2) - penalised) <= limits.FACTORISED
        and n * len(l2) < _MOST_WOODBURY_CELLS
    )


def eliminate(
    hessian: Hessian, l2: Array, largest_factor: Array | None, usable: Array | None
) -> Elimination:
    diagonal = hessian.diagonal + l2
    usable = diagonal > 0 if usable is None else usable & (diagonal > 0)
    if isinstance(hessian, ImplicitHessian):
        if _by_rows(hessian.X.shape[0], l2[usable]):
            return _eliminate_by_rows(hessian, l2, usable, diagonal)
        hessian = _explicit(hessian, usable)
    easy = None if largest_factor is None else largest_factor & usable
    rest = usable if easy is None else usable & ~easy
    dense = not hessian.is_sparse and rest.all()
    remainder = hessian.matrix.copy() if dense else hessian.part(rest, rest)
    remainder.flat[:: len(remainder) + 1] = diagonal[rest]
    if easy is None:
        return Elimination(None, rest, None, remainder, diagonal)
    # The Schur complement C − BᵀD⁻¹B of the diagonal block D.
    cross, pivots = thinned(hessian.matrix[easy][:, rest]), diagonal[easy]
    slopes = thinned(cross / pivots[:, None])
    remainder -= as_array(cross.T @ slopes)
    return Elimination(easy, rest, slopes, remainder, diagonal, pivots, None, np.log(pivots).sum())


def eliminate_blocks(
    hessian: ExplicitHessian, l2: Array, blocks: Array, usable: Array
) -> Elimination:
    """Each row of `blocks` lists penalised columns that share no data row with another's."""
    diagonal = hessian.diagonal + l2
    easy, inverses, slopes = np.zeros(len(l2), bool), [], []
    easy[blocks] = usable[blocks]
    rest = usable & (diagonal > 0) & ~easy
    remainder, log_determinant = hessian.part(rest, rest) + np.diag(l2[rest]), 0.0
    for own in (columns[usable[columns]] for columns in blocks):
        rows = as_array(hessian.matrix[own])
        root = triangular.inverse(triangular.jittered_cholesky(rows[:, own] + np.diag(l2[own])))
        whitened = root.T @ rows[:, rest]
        remainder -= whitened.T @ whitened
        log_determinant -= 2 * np.log(root.diagonal()).sum()
        inverses.append(root @ root.T)
        slopes.append(root @ whitened)
    # The rest are judged against what the penalised columns leave, however little it is.
    diagonal[rest] = remainder.diagonal()
    spread = _spread(easy)
    inverse = sp.csr_array(spread @ sp.block_diag(inverses, "csr") @ spread.T)
    return Elimination(
        easy, rest, np.vstack(slopes), remainder, diagonal, None, None, log_determinant, inverse
    )


def _spread(chosen: Array) -> Any:
    """The identity's columns that a mask chooses, which put values in those places."""
    return sp.eye_array(len(chosen), format="csc")[:, np.flatnonzero(chosen)]


def _explicit(hessian: ImplicitHessian, usable: Array) -> ExplicitHessian:
    """The usable columns' cross-products, in their places among all the columns."""
    matrix = hessian.among(usable).explicit().matrix
    if usable.all():
        return ExplicitHessian(matrix)
    spread = _spread(usable)
    return ExplicitHessian((spread @ sp.csr_array(matrix) @ spread.T).tocsr())


def _eliminate_by_rows(
    hessian: ImplicitHessian, l2: Array, usable: Array, diagonal: Array
) -> Elimination:
    """Woodbury's identity: factorise the n×n matrix I + Z Zᵀ, with Z = √W X P^-½."""
    easy, rest = usable & (l2 > 0), usable & (l2 == 0)
    X, prior_sd = hessian.X.scaled(np.sqrt(hessian.weights)), l2[easy] ** -0.5
    Z = X.columns(easy).scaled_columns(prior_sd)
    whiten = Z.woodbury_root()
    downdate, free = Z.inner(whiten) * prior_sd[:, None], X.columns(rest).inner(whiten).T
    log_determinant = np.log(l2[easy]).sum() - 2 * np.log(whiten.diagonal()).sum()
    remainder = free.T @ free
    # The free columns are judged against what the penalised ones leave, however little it is.
    diagonal = diagonal.copy()
    diagonal[rest] = remainder.diagonal()
    return Elimination(
        easy, rest, downdate @ free, remainder, diagonal, l2[easy], downdate, log_determinant
    )


def finish(reduced: Elimination) -> Inverse:
    """Factorise the dense remainder by Cholesky's method."""
    norms = reduced.norms[reduced.rest]
    gram = reduced.remainder
    gram /= norms
    gram /= norms[:, None]
    kept, factor = triangular.ordered_cholesky(gram)
    root = triangular.inverse(factor)
    spanned = None if len(root) == len(kept) else root @ (root.T @ gram[kept][:, ~kept])
    return assemble(reduced, kept, root, spanned)


def assemble(reduced: Elimination, kept: Array, root: Array, spanned: Array | None) -> Inverse:
    """Build the inverse from the rest's unit columns: R⁻¹, and how the kept span the others.

    With L = [−slopes; I] R⁻¹, the inverse is LLᵀ, plus the easy block's own inverse in its place.
    """
    all_norms = reduced.norms
    norms = all_norms[reduced.rest]
    inflation = float(np.einsum("ij,ij->i", root, root).max(initial=1.0))
    log_determinant = (
        reduced.log_determinant + 2 * np.log(norms[kept] / np.abs(root.diagonal())).sum()
    )
    all_kept, null = reduced.rest, np.empty((len(all_norms), 0))
    if spanned is not None:
        null, padded = np.zeros((len(kept), spanned.shape[1])), np.zeros((len(kept), len(root)))
        null[kept], null[~kept], padded[kept] = -spanned, np.eye(spanned.shape[1]), root
        null, root, all_kept = reduced.lifted(null / norms[:, None]), padded, reduced.rest.copy()
        all_kept[reduced.rest] = kept
    root /= norms[:, None]
    root = reduced.lifted(root)
    matrix, lift = Factored(root, root), None
    if reduced.block_inverse is not None:
        all_kept, matrix = all_kept | reduced.easy, Factored(root, root, reduced.block_inverse)
    elif reduced.easy is not None:
        all_kept, base = all_kept | reduced.easy, np.zeros(len(all_norms))
        base[reduced.easy] = 1 / reduced.pivots
        matrix = Factored(root, root, sp.diags_array(base))
        if reduced.downdate is None:
            lift = Lift(reduced.easy, reduced.rest, reduced.slopes)
    if reduced.downdate is not None:
        downdate = np.zeros((len(all_norms), reduced.downdate.shape[1]))
        downdate[reduced.easy] = reduced.downdate
        matrix = Factored(np.hstack([root, downdate]), np.hstack([root, -downdate]), matrix.base)
    return Inverse(matrix, all_kept, null, all_norms, float(log_determinant), inflation, lift)
