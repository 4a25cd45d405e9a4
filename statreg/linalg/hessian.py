"""XᵀWX, either as a matrix or left as its two factors, and the sums that least squares needs."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse as sp

from statreg.errors import InputError
from statreg.linalg import SUM_ROUNDING, Array, PerRow
from statreg.linalg.matrix import Matrix, as_array


class ExplicitHessian:
    """The p×p matrix itself, dense or sparse. Blocks' Hessians add."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix
        self.is_sparse = not isinstance(matrix, np.ndarray)

    def __add__(self, other: ExplicitHessian) -> ExplicitHessian:
        return ExplicitHessian(self.matrix + other.matrix)

    def scaled(self, factor: float) -> ExplicitHessian:
        return ExplicitHessian(self.matrix * factor)

    def without(self, part: ExplicitHessian) -> ExplicitHessian:
        """The Hessian of the other rows."""
        matrix = self.matrix - part.matrix
        # Of a column that only `part` has, rounding is left; it must not pass for data.
        real = matrix.diagonal() > SUM_ROUNDING * self.diagonal
        if real.all():
            return ExplicitHessian(matrix)
        mask = sp.diags_array(real.astype(float))
        return ExplicitHessian(mask @ matrix @ mask)

    @cached_property
    def diagonal(self) -> Array:
        return self.matrix.diagonal()

    def times(self, values: Array) -> Array:
        return self.matrix @ values

    def times_among(self, chosen: Array, part: Any, values: Array) -> Array:
        """H[:, chosen] @ values, where `part` is `among(chosen)`."""
        padded = np.zeros(len(chosen))
        padded[chosen] = values
        return self.times(padded)

    def column(self, at: int) -> Array:
        return self.times(np.eye(1, len(self.diagonal), at)[0])

    def between(self, values: Array) -> float:
        return float(values @ self.times(values))

    def among(self, chosen: Array) -> ExplicitHessian:
        return self if chosen.all() else ExplicitHessian(self.matrix[chosen][:, chosen])

    def part(self, rows: Array, columns: Array) -> Array:
        """A dense copy of some rows and columns."""
        return as_array(self.matrix[rows][:, columns])

    def explicit(self) -> ExplicitHessian:
        return self


class ImplicitHessian:
    """X and the weights, for designs too wide for the product to be worth forming."""

    def __init__(self, X: Matrix, weights: PerRow) -> None:
        self.X, self.weights = X, weights
        self.is_sparse = X.sparse is not None
        self._columns: dict[int, Array] = {}

    @cached_property
    def diagonal(self) -> Array:
        return self.X.column_squares(self.weights)

    def times(self, values: Array) -> Array:
        return self.X.inner(self._fitted(values) * self.weights)

    def times_among(self, chosen: Array, part: Any, values: Array) -> Array:
        return self.X.inner(part.X.times(values) * self.weights)

    def column(self, at: int) -> Array:
        """It is kept, as a path asks for the intercept's at every step."""
        if at not in self._columns:
            self._columns[at] = self.times(np.eye(1, self.X.shape[1], at)[0])
        return self._columns[at]

    def between(self, values: Array) -> float:
        return float(np.sum(np.square(self._fitted(values)) * self.weights))

    def _fitted(self, values: Array) -> Array:
        if self.is_sparse or 4 * np.count_nonzero(values) >= len(values):
            return self.X.times(values)
        used = values != 0
        return self.X.columns(used).times(values[used])

    def among(self, chosen: Array) -> ImplicitHessian:
        return self if chosen.all() else ImplicitHessian(self.X.columns(chosen), self.weights)

    def explicit(self) -> ExplicitHessian:
        return ExplicitHessian(self.X.gram(self.weights))


Hessian = ExplicitHessian | ImplicitHessian


def hessian_of(X: Matrix, weights: PerRow, wide: bool) -> Hessian:
    return ImplicitHessian(X, weights) if wide else ExplicitHessian(X.gram(weights))


class CrossProducts(NamedTuple):
    """A weighted sum of squares about some coefficients: XᵀWX, XᵀWr and rᵀWr."""

    hessian: Any
    gradient: Array
    total: float

    def without(self, part: CrossProducts) -> CrossProducts:
        """Those of the other rows."""
        hessian = self.hessian.without(part.hessian)
        return CrossProducts(hessian, self.gradient - part.gradient, self.total - part.total)

    def discounted(self, effect: float) -> CrossProducts:
        """Those of rows that are worth `effect` times less."""
        if effect == 1:
            return self
        hessian = self.hessian.explicit().scaled(1 / effect)
        return CrossProducts(hessian, self.gradient / effect, self.total / effect)

    def checked(self) -> CrossProducts:
        check_squares(self.hessian.diagonal.sum() + self.total)
        return self


def check_squares(total: float) -> None:
    if not total < np.inf:
        raise InputError("values past 1e150 overflow when they are squared. Rescale the data.")
