"""H = ZᵀWZ + Σ⁻¹ for several random terms: solves, the log-determinant and its gradient.

Nested terms are eliminated one after another, and the core is factorised densely. Each term's Σ
comes as a root Λ with orthogonal columns, none of them zero, however small. V = W⁻¹ + ZΣZᵀ is the
covariance of the response, over the dispersion.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from statreg.linalg import Array, PerRow, triangular
from statreg.linalg.levels.schur import Elimination, by_level, summed_products, turned
from statreg.linalg.levels.sparsity import Sparsity
from statreg.linalg.levels.stage import Stage
from statreg.linalg.levels.system import LevelSystem
from statreg.linalg.matrix import Matrix

# A variance is large, or vast, past this many times a typical level's sampling variance.
_LARGE, _VAST = 1e3, 1e5


class GroupedGram:
    """ZᵀWZ."""

    def __init__(self, sparsity: Sparsity, weights: PerRow) -> None:
        self.sparsity, self.weights, self.flat = sparsity, weights, sparsity.tabulated(weights)

    @cached_property
    def _stages(self) -> list[tuple[Array, Any, Any]]:
        parts = [(stage, *stage.parts(self.flat)) for stage in self.sparsity.stages]
        return [(A, B := stage.matrix(cells), B.T) for stage, A, cells in parts]

    @cached_property
    def first_arranged(self) -> Any:
        """The first stage's B, which no Σ changes, ready for its products."""
        return self.sparsity.fills[0].arranged(self.sparsity.stages[0].parts(self.flat)[1])

    def diagonal(self) -> Array:
        blocks = (self.flat[places] for places in self.sparsity.own_places)
        return np.concatenate([each.diagonal(axis1=1, axis2=2).ravel() for each in blocks])

    @cached_property
    def typical(self) -> list[float]:
        """For each term, the mean of its diagonal."""
        return [float(part.mean()) for part in self.sparsity.split(self.diagonal())]

    def times(self, values: Array) -> Array:
        sparsity, product = self.sparsity, np.zeros(values.shape)
        for (A, B, transposed), start in zip(self._stages, sparsity.starts, strict=False):
            stop = start + B.shape[0]
            product[start:stop] += by_level(A, values[start:stop])
            if B.shape[1]:
                product[start:stop] += B @ values[stop:]
                product[stop:] += transposed @ values[start:stop]
        if width := sparsity.core_width:
            product[-width:] += self.flat[sparsity.core].reshape(width, width) @ values[-width:]
        return product


class Selected(NamedTuple):
    """The entries of H⁻¹ at which ZᵀWZ has its own (Takahashi, Fagan and Chen 1973)."""

    flat: Array
    # For each term, ∂ log |V| / ∂Σ: the sum of its levels' blocks of ZᵀV⁻¹Z.
    gradients: list[Array]


class Multilevel(LevelSystem):
    """H, factorised. It raises `FloatingPointError` if H is not positive definite."""

    def __init__(self, gram: GroupedGram, roots: Sequence[Array]) -> None:
        self.gram, self.roots, self.weights = gram, roots, gram.weights
        self.columns = self.sparsity = sparsity = gram.sparsity
        self.eliminations: list[Elimination] = []
        self._parts: list[tuple[Array, Array]] = []
        self._arranged: list[Any] = []
        left = gram.flat.copy() if len(roots) > 1 else gram.flat
        for at, stage in enumerate(sparsity.stages):
            blocks, cells = stage.parts(left)
            elimination = Elimination.of(blocks, stage.matrix(cells), roots[at])
            if elimination.rank < elimination.size:
                raise FloatingPointError("the matrix is not positive definite")
            if stage.later:
                fill, slopes = sparsity.fills[at], _at_cells(elimination.inverse, stage, cells)
                self._arranged.append(fill.arranged(cells) if at else gram.first_arranged)
                fill.subtract(self._arranged[at], slopes, left[stage.cells.stop :])
            self.eliminations.append(elimination)
            self._parts.append((blocks, cells))
        # log |H| |Σ|, which is log |V| |W|.
        self.log_determinant = sum(each.log_determinant for each in self.eliminations)
        if sparsity.core_width:
            self._factorise(left[sparsity.core].reshape(sparsity.core_width, -1))

    def _factorise(self, complement: Array) -> None:
        """The Cholesky factor of ΛᵀSΛ + I, for the core's complement S."""
        self._scaled = scaled = self._on_both_sides(complement, transposed=True)
        diagonal = scaled.diagonal().copy()
        np.fill_diagonal(scaled, diagonal + 1)
        factor = triangular.cholesky(scaled)
        np.fill_diagonal(scaled, diagonal)
        if factor is None:
            raise FloatingPointError("the matrix is not positive definite")
        self._factor = factor
        self.log_determinant += 2 * float(np.log(factor.diagonal()).sum())

    @cached_property
    def _core_terms(self) -> list[tuple[slice, Array]]:
        """Each core term's columns of the core, and its root."""
        first, starts = len(self.eliminations), self.sparsity.starts
        return [
            (slice(starts[at] - starts[first], starts[at + 1] - starts[first]), self.roots[at])
            for at in range(first, len(self.roots))
        ]

    def _rooted(self, values: Array, transposed: bool = False) -> Array:
        """Λ values or Λᵀ values, in the core."""
        product = np.empty(values.shape)
        for span, root in self._core_terms:
            product[span] = _each_level(root.T if transposed else root, values[span])
        return product

    def _on_both_sides(self, square: Array, transposed: bool = False) -> Array:
        """ΛMΛᵀ or ΛᵀMΛ, for a symmetric M that may be overwritten."""
        if any(len(root) > 1 for _, root in self._core_terms):
            return self._rooted(self._rooted(square, transposed).T, transposed)
        sizes = self._rooted(np.ones(len(square)))
        square *= sizes
        square *= sizes[:, None]
        return square

    def solve(self, right: Array) -> Array:
        """H⁻¹ right, for a vector or a matrix."""
        return self._solve_from(0, right)

    def regressions(self, X: Matrix, cross: Array) -> Array:
        return self.solve(cross)

    def variances(self) -> Array:
        return self.sparsity.quadratic(self.selected.flat)

    def _solve_from(self, stage: int, right: Array) -> Array:
        if stage < len(self.eliminations):
            return self.eliminations[stage].solve(right, partial(self._solve_from, stage + 1))
        return self._rooted(triangular.cholesky_solve(self._factor, self._rooted(right, True)))

    def solved(self, right: Array) -> tuple[Array, Array]:
        """The effects b = H⁻¹ right, and Σ⁻¹b. With right = ZᵀWv, the second is ZᵀV⁻¹v."""
        effects = self.solve(right)
        return effects, self.pulls(right, effects)

    def pulls(self, right: Array, effects: Array) -> Array:
        """Σ⁻¹b, for b = H⁻¹ right. It is also right − ZᵀWZb.

        The first loses its digits along a small variance, and the second along a large one.
        """
        pulls = right - self.gram.times(effects)
        parts = zip(self.roots, self.gram.typical, pairwise(self.sparsity.starts), strict=True)
        for root, information, (start, stop) in parts:
            variances = np.square(root).sum(axis=0)
            if (is_large := variances * information > _LARGE).any():
                # Σ⁻¹ along the large variances, and the projection on the others.
                undo, rest = _inverse(root)[is_large], (root / variances**0.5)[:, ~is_large]
                own = _each_level(rest @ rest.T, pulls[start:stop])
                pulls[start:stop] = own + _each_level(undo.T @ undo, effects[start:stop])
        return pulls

    @cached_property
    def cancels(self) -> bool:
        """Whether XᵀV⁻¹X, as a difference of cross-products, could lose half its digits."""
        pairs = zip(self.roots, self.gram.typical, strict=True)
        return max(np.square(root).sum() * information for root, information in pairs) > _VAST

    def by_rows(self, columns: Array) -> Array:
        """CᵀV⁻¹C as (C − ZΠ)ᵀW(C − ZΠ) + ΠᵀΣ⁻¹Π, which takes a pass but does not cancel."""
        effects, pulls = self.solved(self.columns.cross(Matrix(columns.T), self.weights))
        left = columns.T - np.array([*map(self.columns.times, effects.T)])
        prior = effects.T @ pulls
        return Matrix(left).gram(self.weights) + (prior + prior.T) / 2

    def marginal(self, directions: Array) -> Array:
        """DᵀZᵀV⁻¹ZD."""
        product = directions.T @ self.solved(self.gram.times(directions))[1]
        return (product + product.T) / 2

    @cached_property
    def selected(self) -> Selected:
        sparsity = self.sparsity
        flat, gradients = np.empty(sparsity.core.stop), list[Array]()
        if sparsity.core_width:
            gradients = self._invert_core(flat[sparsity.core].reshape(sparsity.core_width, -1))
        for at, stage in reversed([*enumerate(sparsity.stages)]):
            (A, cells), K = self._parts[at], self.eliminations[at].inverse
            # I − AK, as Λ⁻ᵀ(ΛᵀAΛ + I)⁻¹Λᵀ, which does not cancel where Σ is large.
            shrinkage, root = self.eliminations[at].shrinkage, self.roots[at]
            assert shrinkage is not None
            left = turned(shrinkage, _inverse(root), root.T)
            if not stage.later:
                flat[stage.blocks] = K.ravel()
                gradients.insert(0, summed_products(left, A))
                continue
            sampled = sparsity.fills[at].sampled(self._arranged[at], flat[stage.cells.stop :])
            # Each level's block of BH⁻¹Bᵀ: what the later terms' uncertainty passes on to it.
            passed = np.empty(A.shape)
            for i, j in np.ndindex(stage.width, stage.width):
                passed[:, i, j] = np.bincount(stage.level, sampled[:, i] * cells[:, j], len(A))
            flat[stage.blocks] = (K + _product(_product(K, passed), K)).ravel()
            flat[stage.cells] = -_at_cells(K, stage, sampled).ravel()
            gradients.insert(0, summed_products(left, A - _product(left, passed)))
        return Selected(flat, [(each + each.T) / 2 for each in gradients])

    def _invert_core(self, inverse: Array) -> list[Array]:
        """Fill in the core's inverse, and give its terms' gradients."""
        # LAPACK fills one triangle, and the factor's other one is zero.
        half = lapack.dpotri(self._factor)[0]
        np.add(half, half.T, out=inverse)
        np.fill_diagonal(inverse, half.diagonal())
        gradients = []
        for span, root in self._core_terms:
            # Λᵀ(ZᵀV⁻¹Z)Λ = N(N + I)⁻¹ for N = ΛᵀSΛ, which keeps its digits however small Λ is.
            shape, undo = (-1, len(root), len(inverse)), _inverse(root)
            own = summed_products(self._scaled[span].reshape(shape), inverse[span].reshape(shape))
            gradients.append(undo.T @ own @ undo)
        inverse[:] = self._on_both_sides(inverse)
        return gradients


def _inverse(root: Array) -> Array:
    return root.T / np.square(root).sum(axis=0)[:, None]


def _each_level(matrix: Array, values: Array) -> Array:
    """One k × k matrix times each level's rows."""
    return (matrix @ values.reshape(len(values) // len(matrix), len(matrix), -1)).reshape(
        values.shape
    )


def _product(first: Array, second: Array) -> Array:
    return by_level(first, second.reshape(-1, second.shape[2])).reshape(second.shape)


def _at_cells(blocks: Array, stage: Stage, values: Array) -> Array:
    """Each cell's k values, times its level's block."""
    return np.einsum("ijk,ik->ij", blocks[stage.level], values)
