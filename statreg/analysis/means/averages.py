"""Averaged rows of the model matrix, and the means and contrasts that they give."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from statreg.analysis.answers import Answers
from statreg.analysis.means.level import AverageLevel
from statreg.errors import InputError
from statreg.fitted import FittedModel
from statreg.inference.scales import Scale
from statreg.linalg import Array
from statreg.linalg.blocks import spans
from statreg.linalg.grouped import GroupedColumns
from statreg.linalg.matrix import Matrix

# The values that are made at a time, when rows of the model matrix are.
_BATCH_CELLS = 2_000_000
# A sum below this share of its parts is rounding.
_CANCELLED = 1e-10


class Averages(NamedTuple):
    """Averaged rows of the model matrix, X + `common`, and their offset: NaN for an empty cell.

    `common` holds the sparse columns that all rows share, which would make X dense.
    """

    X: Matrix
    common: Any
    offset: Array

    def picked(self, chosen: Array) -> Averages:
        return Averages(self.X.rows(chosen), self.common, self.offset[chosen])

    def plus(self, other: Averages) -> Averages:
        return Averages(self.X + other.X, self.common + other.common, self.offset + other.offset)

    def whole_rows(self, chosen: Array) -> Matrix:
        X = self.X.rows(chosen)
        if not self.common.nnz:
            return X
        return Matrix(X.dense, X.sparse + self.common[np.zeros(len(chosen), int)], X.is_sparse)

    def answers(self, fit: FittedModel, level: AverageLevel | None) -> Answers:
        """Each row's η, at that level of the absorbed factors. Random effects are at zero."""

        def of(some: slice) -> Answers:
            X = self.whole_rows(np.arange(some.start, some.stop))
            offset = self.offset[some]
            return level.answers(fit, X, offset) if level else Answers.linear(fit, X, offset)

        return Answers.joined(map(of, self._batches(len(self.offset), self.common.nnz)))

    def combined(self, weights: Any) -> Matrix:
        """Contrasts of the rows, by a sparse matrix of weights. The `common` columns cancel."""
        X = self.X
        sparse = None if X.sparse is None else _contrasted(weights, X.sparse)
        return Matrix(_contrasted(weights, X.dense.T).T, sparse, X.is_sparse)

    def contrasts(self, fit: FittedModel, weights: Any) -> Answers:
        """The same contrasts of η."""
        offset = _contrasted(weights, self.offset)
        return Answers.joined(
            Answers.linear(fit, self.combined(weights[some]), offset[some])
            for some in self._batches(len(offset), 0)
        )

    def _batches(self, count: int, extra: int) -> Iterable[slice]:
        stored = 0 if self.X.sparse is None else self.X.sparse.nnz // max(len(self.offset), 1)
        return spans(count, _BATCH_CELLS // (len(self.X.dense) + stored + extra + 1) + 1)


def _contrasted(weights: Any, rows: Any) -> Any:
    """`weights @ rows`, with 0 for what cancels: else a line's bend would be tested on rounding."""
    found = weights @ rows
    is_real = abs(found) > _CANCELLED * (abs(weights) @ abs(rows))
    return found * is_real


def population_scale(fit: FittedModel, name: str) -> Scale:
    """A scale for η with random effects at zero. The mean of y averages exp over their law."""
    scale = fit.predictor.scale(name)
    if name != "original" or not fit.design.random:
        return scale
    return scale.averaged(new_group_variances(fit, "scale='original'").sum())


def new_group_variances(fit: FittedModel, option: str) -> Array:
    """Each random intercept's variance, for the `option` that needs it."""
    terms, effects = fit.design.random, fit.estimate.random_effects
    if effects is None:
        return np.zeros(0)
    if any(term.slopes is not None for term in terms):
        raise InputError(
            f"{option} is not supported here beside random slopes. Use fit.predict_interval on "
            "the rows that you want."
        )
    new_groups = [GroupedColumns(np.array([-1]), len(term.levels)) for term in terms]
    return fit.level_dispersion * effects.unseen_variances(new_groups)[:, 0]
