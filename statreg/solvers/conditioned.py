"""Independent, well-conditioned columns for a search that goes on from a fit."""

from __future__ import annotations

import numpy as np

from statreg.linalg import Array
from statreg.linalg.blocks import Source
from statreg.linalg.matrix import Matrix
from statreg.solvers.rank import Reparametrisation, free_span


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
