"""Least squares on the dummies D of any number of factors: solves with DᵀWD, which is singular.

The factors fall in three tiers. The largest is eliminated, as its block is diagonal. The small
ones, such as years, are then eliminated by a dense factorisation. The others are left with a sparse
Schur complement, which for one factor is the Laplacian of a graph, and is solved by iterating.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse as sp
from scipy.linalg import lapack

from statreg.linalg import Array, PerRow, triangular
from statreg.linalg.blocks import add, spans
from statreg.linalg.grouped import GroupedColumns
from statreg.linalg.levels import iterative
from statreg.linalg.levels.connected import THREADED_ROWS, rank_bound, side_by_side
from statreg.linalg.levels.schur import Elimination, block_diagonal
from statreg.linalg.levels.tiers import DIRECT_LEVELS, Tiers, among, tables
from statreg.linalg.matrix import as_array

# The complement is formed if that takes at most this many products for each cell of the table.
_CHEAP_PRODUCTS = 4
# Steps before a factorisation is considered; with one; and with none.
_TRIAL_STEPS, _FACTORISED_STEPS, _MOST_STEPS = 40, 2_000, 20_000
# What a step costs for each cell and column, in products of the factor's envelope.
_STEP_COST = 16
# The most cells of a complement, or of its factor.
_MOST_CELLS = 100_000_000
# Below this share of a level's weight, what the elimination leaves of it is rounding.
_ELIMINATED = 1e-13
# A product with the table is shared among threads in this many strips.
_STRIPS = 2


class Solved(NamedTuple):
    """Each factor's effects, as levels × columns, and whether they met their tolerances."""

    effects: list[Array]
    converged: bool


class Absorption:
    """DᵀWD, ready to solve with."""

    def __init__(self, tiers: Tiers, weights: PerRow) -> None:
        self.tiers, first, middle, small = tiers, tiers.first, tiers.middle, tiers.small
        self.weights, self._each = weights, partial(side_by_side, len(first.codes))
        cross, self.small_cross, between = self._each(
            partial(tiers.cross, weights),
            partial(tables, [first], small, weights),
            partial(tables, middle, small, weights),
        )
        # A table's margins are its factors' totals, which saves a pass over the rows for each.
        own_totals = _margin(self.small_cross, small) if small else first.blocks(weights).ravel()
        self.largest = Elimination.of(own_totals[:, None, None], cross)
        if len(small) == 1:
            own = np.diag(np.ones(first.levels) @ self.small_cross)
        else:
            own = as_array(tables(small, small, weights))
        if small and len(middle) == 1:
            self._middle = block_diagonal(_margin(between, small)[:, None, None])
        else:
            self._middle = among(middle, weights)
        through_middle, through_small = reduce(add, self._over_strips(self._through_largest))
        # R and G, with RRᵀ a generalised inverse of the small tier's complement S₃₃, and G = S₂₃R.
        self.root = singular_root(own - through_small, own.diagonal())
        self._coupling = (as_array(between) - through_middle) @ self.root
        # Each factor's total weight in each level.
        totals = [own_totals, self._middle.diagonal(), own.diagonal()]
        self.totals = self._by_factor(np.concatenate(totals))

    def _through_largest(self, strip: Elimination, rows: slice) -> tuple[Array, Array]:
        """What eliminating a strip takes from the middle and small tiers' tables with the small."""
        table = self.small_cross[rows] if strip.size < self.largest.size else self.small_cross
        slopes = _scaled(table, strip.inverse[:, 0, 0])
        return as_array(strip.transposed @ slopes), as_array(table.T @ slopes)

    def _by_factor(self, stacked: Array) -> list[Array]:
        order, sizes = self.tiers.order, self.tiers.sizes
        parts = np.split(stacked, [*accumulate(sizes[k] for k in order[:-1])])
        return [parts[place] for place in np.argsort(order)]

    @cached_property
    def rank(self) -> int:
        """Of D. It may be too high for three factors or more, of which two are large."""
        tiers = self.tiers
        # With two factors the graph gives the rank, which no weights can blur.
        if not tiers.middle and len(tiers.factors) != 2:
            return self.largest.rank + self.root.shape[1]
        bound = rank_bound(tiers.factors, [each > 0 for each in self.totals])
        if bound.is_exact or sum(tiers.sizes) - tiers.first.levels > DIRECT_LEVELS:
            return bound.rank
        return Absorption(Tiers(tiers.factors, DIRECT_LEVELS), self.weights).rank

    def solve(self, sums: Sequence[Array], tolerances: Array, floors: Array) -> Solved:
        """Effects a with DᵀWDa = `sums`, where each column's Da is right within its tolerance.

        That is a weighted length, as is the floor, which is the rounding in the column's sums.
        """
        largest, count = self.largest, self._middle.shape[0]
        own, *others = (sums[k] for k in self.tiers.order)
        rest = np.concatenate([own[:0], *others])
        alone = largest.alone(own)
        whitened = self.root.T @ (rest[count:] - self.small_cross.T @ alone)
        middle, converged = rest[:count], True
        if count:
            passed = self._over_strips(lambda strip, rows: strip.transposed @ alone[rows])
            middle = middle - sum(passed) - self._coupling @ whitened
            middle, converged = self._iterate(middle, tolerances, floors)
        small = self.root @ (whitened - self._coupling.T @ middle)
        own = own - self.small_cross @ small

        def back(strip: Elimination, rows: slice) -> Array:
            return strip.alone(own[rows] - strip.cross @ middle)

        own = np.concatenate(self._over_strips(back)) if count else largest.alone(own)
        return Solved(self._by_factor(np.concatenate([own, middle, small])), converged)

    def _iterate(self, values: Array, tolerances: Array, floors: Array) -> tuple[Array, bool]:
        """Conjugate gradients, until they have cost as much as a factorisation would."""
        totals = self._middle.diagonal()
        scales = np.divide(1, totals, out=np.zeros(len(totals)), where=totals > 0)
        solution, solved = np.zeros(values.shape), np.zeros(values.shape[1], bool)

        def attempt(precondition: iterative.Operator, steps: int) -> bool:
            left = np.flatnonzero(~solved)
            residual = values[:, left]
            if solution.any():
                residual = residual - self._times(solution[:, left])
            limits = {"tolerances": tolerances[left], "floors": floors[left], "scales": scales}
            step, solved[left] = iterative.conjugate_gradients(
                self._times, precondition, residual, steps=steps, **limits
            )
            solution[:, left] += step
            return bool(solved.all())

        for precondition, steps in self._methods(values.shape[1]):
            if attempt(precondition, steps):
                return solution, True
        return solution, False

    def _methods(self, columns: int) -> Iterator[tuple[iterative.Operator, int]]:
        """Ever dearer preconditioners, each with the steps that it is worth."""
        tiers = self.tiers
        if not tiers.slow:
            yield self._jacobi, _TRIAL_STEPS
            if min(self._products, self._middle.shape[0] ** 2) > _MOST_CELLS:
                yield self._jacobi, _MOST_STEPS
                return
            steps = self._steps_worth_a_factorisation(columns)
            if steps > _TRIAL_STEPS:
                yield self._by_tree if len(tiers.middle) == 1 else self._jacobi, steps
            tiers.slow = steps < _MOST_STEPS
        if tiers.slow:
            yield self._factorised, _FACTORISED_STEPS

    def _times(self, values: Array) -> Array:
        if self._is_cheap_to_form:
            product = self._complement @ values
        else:
            passed = self._over_strips(lambda s, _: s.transposed @ s.alone(s.cross @ values))
            product = self._middle @ values - sum(passed)
        return product - self._coupling @ (self._coupling.T @ values)

    def _over_strips(self, function: Callable[[Elimination, slice], Any]) -> list[Any]:
        return self._each(*(partial(function, *strip) for strip in self._strips))

    @cached_property
    def _strips(self) -> list[tuple[Elimination, slice]]:
        """The largest factor's levels in a few runs, for threads. They share the table's memory."""
        whole, table, strips = self.largest, self.largest.cross, []
        if len(self.tiers.first.codes) <= THREADED_ROWS or not self.tiers.middle:
            return [(whole, slice(None))]
        for rows in spans(whole.size, -(-whole.size // _STRIPS)):
            starts = table.indptr[rows.start : rows.stop + 1]
            cells = slice(starts[0], starts[-1])
            strip = sp.csr_array((len(starts) - 1, table.shape[1]))
            strip.data, strip.indices = table.data[cells], table.indices[cells]
            strip.indptr = starts - starts[0]
            strips.append((replace(whole, inverse=whole.inverse[rows], cross=strip), rows))
        return strips

    @cached_property
    def _products(self) -> float:
        """What forming the complement costs: the pairs of cells that share a row of the table."""
        cells = np.diff(self.largest.cross.indptr).astype(float)
        return float(cells @ cells)

    @property
    def _is_cheap_to_form(self) -> bool:
        return self._products <= _CHEAP_PRODUCTS * self.largest.cross.nnz

    @cached_property
    def _complement(self) -> Any:
        return self.largest.complement(self._middle)

    @cached_property
    def _inverse_diagonal(self) -> Array:
        def explained(strip: Elimination, _: slice) -> Array:
            cross = strip.cross
            squares = sp.csr_array((cross.data**2, cross.indices, cross.indptr), cross.shape)
            return squares.T @ strip.inverse[:, 0, 0]

        totals = self._middle.diagonal()
        left = totals - sum(self._over_strips(explained))
        return np.divide(1, left, out=np.zeros(len(left)), where=left > _ELIMINATED * totals)

    def _jacobi(self, residual: Array) -> Array:
        return residual * self._inverse_diagonal[:, None]

    @cached_property
    def _factorised(self) -> iterative.Operator:
        return iterative.factorised(self._complement, self._middle.diagonal())

    @cached_property
    def _by_tree(self) -> iterative.Operator:
        tree = iterative.spanning_tree(self._complement)
        return iterative.factorised(tree, self._middle.diagonal())

    def _steps_worth_a_factorisation(self, columns: int) -> int:
        """`_MOST_STEPS` if there is no room for one."""
        cells, products = iterative.factorisation_cost(self._complement)
        step = _STEP_COST * columns * (self.largest.cross.nnz + self._middle.nnz)
        return _MOST_STEPS if cells > _MOST_CELLS else int(min(products / step, _MOST_STEPS - 1))


def _margin(table: Any, factors: list[GroupedColumns]) -> Array:
    """Each row's total in a table whose columns are these factors' levels."""
    return table @ (np.arange(table.shape[1]) < factors[0].levels).astype(float)


def _scaled(table: Any, by_row: Array) -> Any:
    if not sp.issparse(table):
        return table * by_row[:, None]
    cells = table.data * by_row.repeat(np.diff(table.indptr))
    return sp.csr_array((cells, table.indices, table.indptr), table.shape)


def singular_root(complement: Array, totals: Array) -> Array:
    """R with a column for each dimension of a singular matrix, and RRᵀ a generalised inverse."""
    scales = np.sqrt(np.divide(1, totals, out=np.zeros(len(totals)), where=totals > 0))
    unit = complement * np.outer(scales, scales)
    if unit.diagonal().max(initial=0.0) <= triangular.PIVOT_FLOOR:
        return np.zeros((len(totals), 0))
    # Cholesky's method with pivoting, which stops at the rank.
    factor, order, rank, _ = lapack.dpstrf(unit, tol=triangular.PIVOT_FLOOR)
    root = np.zeros((len(totals), rank))
    root[order[:rank] - 1] = triangular.inverse(np.triu(factor[:rank, :rank]))
    return root * scales[:, None]
