"""Which columns the data can tell apart, decided to full precision."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from statreg.linalg import EPSILON, Array, triangular
from statreg.linalg.blocks import Block, Source
from statreg.linalg.hessian import ExplicitHessian, Hessian
from statreg.linalg.matrix import Matrix
from statreg.solvers import inverse as inverses
from statreg.solvers.inverse import Inverse

# Below this variance inflation, Cholesky's method keeps ten digits.
WELL_CONDITIONED = 1e6
_SAMPLE_ROWS_A_COLUMN = 200
# Among more sparse columns than this, a sample is likely to miss one.
_MOST_SAMPLED_SPARSE = 200
# The squared length, on unit columns, below which a combination of columns cancels; and below which
# a new row lies in the training rows' span.
_CANCELS, _IN_SPAN = 1e-24, 1e-12
# The share of what is left of a column that may be rounding, before QR decides on its rank.
_MOST_ROUNDING = 0.1
# A smaller share of a null vector's largest entry than this is rounding.
_NULL_ENTRY = 1e-7
# A norm so large that the column has no say in what is undetermined.
_IGNORED_NORM = 1e150


class Aliasing(NamedTuple):
    """The aliased columns, and the directions that the data say nothing about."""

    aliased: Array
    # Columns of zeros, which have no vector in `null`.
    empty: Array
    null: Array
    norms: Array

    @classmethod
    def full(cls, width: int) -> Aliasing:
        none = np.zeros(width, bool)
        return cls(none, none, np.empty((width, 0)), np.ones(width))

    @classmethod
    def of(cls, inverse: Inverse, diagonal: Array) -> Aliasing:
        aliased = ~inverse.kept
        return cls(aliased, aliased & (diagonal == 0), inverse.null, inverse.norms)

    def undetermined(self, X: Matrix) -> Array:
        """The rows of X whose prediction depends on an aliased coefficient."""
        if not self.aliased.any():
            return np.zeros(X.shape[0], bool)
        squared = X.squared()
        null = self.null / np.linalg.norm(self.null * self.norms[:, None], axis=0)
        off = np.square(X.times(null)).sum(axis=1) > _IN_SPAN * squared.times(self.norms**-2.0)
        return off | (squared.times(self.empty.astype(float)) > 0)


def reliable_inverse(
    rows: Source,
    hessian: Hessian,
    l2: Array,
    usable: Array | None = None,
    trust: float = WELL_CONDITIONED,
) -> Inverse:
    """Invert the rows' XᵀWX + P, going back to the rows when squaring has lost too much."""
    inverse = inverses.invert(hessian, l2, rows.largest_factor, usable)
    # What is left of a column far from zero may be no more than the rounding of its values.
    remoteness = 1 + _total_weight(rows, hessian) * np.square(rows.shift / inverse.norms).max()
    trust_here = min(trust, _MOST_ROUNDING**2 / (_rounding(rows) ** 2 * remoteness))
    if not rows.wide and (inverse.inflation > trust_here or not _cancels(rows, inverse, l2)):
        inverse = _by_qr(rows, hessian, l2, usable)
    if rows.largest_factor is None or not inverse.null.size:
        return inverse
    # The large factor went first, out of formula order; the later column must be the aliased one.
    kept = ~latest_dependent(inverse.null * inverse.norms[:, None])
    kept &= True if usable is None else usable
    return reliable_inverse(rows, hessian, l2, kept, trust)._replace(null=inverse.null)


def _rounding(rows: Source) -> float:
    return max(rows.rounding, rows.effects.rounding if rows.effects else 0.0)


def _total_weight(rows: Source, hessian: Hessian) -> float:
    """Σw, which is the intercept's square. With no intercept there is no shift to weigh."""
    return float(hessian.diagonal[0]) if rows.has_intercept else 0.0


def _cancels(rows: Source, inverse: Inverse, l2: Array) -> bool:
    """Whether the columns that Cholesky's method left out really depend on the others."""
    null = inverse.null
    if not null.size:
        return True
    left = rows.sum(lambda block: (np.square(block.X.times(null).T) * block.w).sum(axis=1))
    return bool(np.all(left + l2 @ null**2 < _CANCELS))


def _by_qr(rows: Source, hessian: Hessian, l2: Array, usable: Array | None) -> Inverse:
    """From the R of [√W X; √P] = QR, stacked block by block (TSQR), which squares nothing."""
    left = inverses.eliminate(hessian, l2, rows.largest_factor, usable)
    norms, rest = left.norms, left.rest
    basis = left.lifted(np.diag(1 / norms[rest]))

    def triangle(block: Block) -> triangular.Stacked:
        plain = left.easy is None
        X = block.X.columns(rest).to_array() / norms[rest] if plain else block.X.times(basis)
        return triangular.Stacked((X.T * np.sqrt(block.w)).T)

    prior_rows = (basis.T * np.sqrt(l2)).T[l2 > 0]
    factor = (rows.sum(triangle) + triangular.Stacked(prior_rows)).factor
    # The columns' norms before their shift, which set the size of their rounding.
    sizes = np.sqrt(norms**2 + _total_weight(rows, hessian) * rows.shift**2) @ np.abs(basis)
    kept, kept_factor = triangular.ordered_qr(factor, _rounding(rows) * sizes)
    spanned, rank = None, len(kept_factor)
    if not kept.all():
        both = triangular.triangle(np.hstack([factor[:, kept], factor[:, ~kept]]))
        spanned = triangular.solve(both[:rank, :rank], both[:rank, rank:])
    # LAPACK's inverse S keeps SR near I, but whitening needs RS to be, which solving gives.
    root = triangular.solve(kept_factor, np.eye(rank))
    return inverses.assemble(left, kept, root, spanned)


def latest_dependent(null: Array) -> Array:
    """The last columns whose removal leaves no null vector."""
    latest, vectors = np.zeros(len(null), bool), null / np.abs(null).max(axis=0)
    lasts = len(null) - 1 - (np.abs(vectors[::-1]) > _NULL_ENTRY).argmax(axis=0)
    if len(set(lasts)) == len(lasts):  # already in echelon form
        latest[lasts] = True
        return latest
    while vectors.size:
        column = np.flatnonzero(np.abs(vectors).max(axis=1) > _NULL_ENTRY)[-1]
        pivot = np.abs(vectors[column]).argmax()
        vectors = vectors - np.outer(vectors[:, pivot], vectors[column] / vectors[column, pivot])
        latest[column], vectors = True, np.delete(vectors, pivot, axis=1)
        vectors /= np.abs(vectors).max(axis=0, initial=EPSILON)
    return latest


class Reparametrisation(NamedTuple):
    """A change of basis that makes some dense columns orthonormal: β[columns] = root γ[columns]."""

    columns: Array
    root: Array

    @classmethod
    def none(cls, width: int) -> Reparametrisation:
        return cls(np.zeros(width, bool), np.empty((0, 0)))

    def rows(self, rows: Source) -> Source:
        if not self.root.size:
            return rows
        other = rows.mapped(lambda block: block._replace(X=self.turned(block.X)))
        # Column 0 may be constant still, but it is not ones.
        other.has_intercept = False
        return other

    def turned(self, X: Matrix) -> Matrix:
        if not self.root.size:
            return X
        dense, chosen = X.dense.copy(), self.columns
        among_dense = chosen if X.sparse is None else chosen[~X.is_sparse]
        dense[among_dense] = self.root.T @ dense[among_dense]
        return Matrix(dense, X.sparse, X.is_sparse)

    def apply(self, coef: Array) -> Array:
        coef = coef.copy()
        coef[self.columns] = self.root @ coef[self.columns]
        return coef

    def undo(self, coef: Array) -> Array:
        coef = coef.copy()
        coef[self.columns] = triangular.solve(self.root, coef[self.columns])
        return coef


def free_span(rows: Source, free: Array) -> tuple[Aliasing, Reparametrisation | None]:
    """The aliasing among the unpenalised columns, and better ones if they are ill-conditioned."""
    span = Aliasing.full(rows.p)
    if free.sum() <= rows.has_intercept or _plainly_independent(rows, free):
        return span, None
    inverse, diagonal = _inverse_among(rows, free)
    inner = Aliasing.of(inverse, diagonal)
    span = Aliasing(*(np.zeros((rows.p, *part.shape[1:]), part.dtype) for part in inner))
    for whole, part in zip(span, inner, strict=True):
        whole[free] = part
    span.norms[~free] = _IGNORED_NORM
    if inverse.inflation < WELL_CONDITIONED:
        return span, None
    columns = free & ~span.aliased & ~rows.is_sparse
    inverse = _inverse_among(rows, columns)[0]
    return span, Reparametrisation(columns, inverse.matrix.left) if inverse.kept.all() else None


def _inverse_among(rows: Source, chosen: Array) -> tuple[Inverse, Array]:
    some = rows.columns(chosen)
    if rows.has_cross_products or not rows.in_memory:
        hessian = rows.cross_products.hessian.among(chosen).explicit()
    else:
        hessian = some.sum(lambda block: ExplicitHessian(block.X.gram(block.w)))
    return reliable_inverse(some, hessian, np.zeros(some.p)), hessian.diagonal


def _plainly_independent(rows: Source, free: Array) -> bool:
    """Whether a few rows already show it, which saves a pass over them all."""
    count = _SAMPLE_ROWS_A_COLUMN * int(free.sum())
    is_cheap = 10 * count < rows.n and rows.is_sparse.sum() <= _MOST_SAMPLED_SPARSE
    sample = rows.sample(count) if is_cheap else None
    if sample is None:
        return False
    hessian = sample.columns(free).cross_products.hessian
    inverse = inverses.invert(hessian, np.zeros(len(hessian.diagonal)), None)
    return bool(inverse.kept.all()) and inverse.inflation < WELL_CONDITIONED / 100


class Conditioned:
    """The `chosen` columns of some rows, with the `free` ones made orthonormal if they need it."""

    def __init__(self, rows: Source, chosen: Array, free: Array) -> None:
        self._chosen, some = chosen, rows.columns(chosen)
        change = free_span(some, free[chosen])[1]
        self.is_changed = change is not None
        self._change = change or Reparametrisation.none(some.p)
        self.rows = self._change.rows(some)

    def columns(self, X: Matrix) -> Matrix:
        """These columns, from the model's."""
        return self._change.turned(X if self._chosen.all() else X.columns(self._chosen))

    def own(self, coef: Array) -> Array:
        """Coefficients for these columns, from the model's."""
        return self._change.undo(coef[self._chosen])

    def restored(self, own: Array) -> Array:
        """The model's coefficients, which are 0 for the columns that were not chosen."""
        coef = np.zeros(len(self._chosen))
        coef[self._chosen] = self._change.apply(own)
        return coef

    def combination(self, weights: Array) -> Array:
        """The c for which cᵀ`own` is this combination of the model's coefficients."""
        weights, (columns, root) = weights[self._chosen], self._change
        weights[columns] = weights[columns] @ root
        return weights
