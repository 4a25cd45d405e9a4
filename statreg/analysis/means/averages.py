"""Averaged rows of the model matrix, and the means and contrasts that they give."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from statreg.analysis.answers import Answers
from statreg.analysis.means.level_noise import LevelNoise
from statreg.errors import InputError
from statreg.fitted import FittedModel
from statreg.inference.scales import Scale
from statreg.linalg import Array
from statreg.linalg.blocks import spans
from statreg.linalg.grouped import GroupedColumns
from statreg.linalg.levels.absorbed_effects import AbsorbedEffects
from statreg.linalg.levels.random_effects import RandomEffects
from statreg.linalg.matrix import Matrix

# The values that are made at a time, when rows of the model matrix are.
_BATCH_CELLS = 2_000_000
# A null vector's entries are of order 1, and an estimable average of them cancels to within this.
_CANCELS = 1e-8


class Averages(NamedTuple):
    """Averaged rows of the model matrix, X + `common`, and their offset: NaN for an empty cell.

    `common` holds the sparse columns that all rows share, which would make X dense.
    """

    X: Matrix
    common: Any
    offset: Array

    def whole_rows(self, chosen: Array) -> Matrix:
        X = self.X.rows(chosen)
        if not self.common.nnz:
            return X
        return Matrix(X.dense, X.sparse + self.common[np.zeros(len(chosen), int)], X.is_sparse)

    def answers(self, fit: FittedModel, level: AverageLevel | None) -> Answers:
        """Each row's η, at that level of the absorbed factors. Random effects are at zero."""

        def of(some: slice) -> Answers:
            X = self.whole_rows(np.arange(some.start, some.stop))
            if level is None:
                return Answers.linear(fit, X, self.offset[some])
            X = Matrix(X.dense - level.columns[:, None])
            found = Answers.linear(fit, X, self.offset[some] + level.effect, level.variance)
            return found if level.noise is None else level.noise.added_to(found, X)

        return Answers.joined(map(of, self._batches(len(self.offset), self.common.nnz)))

    def differences(self, later: Array, earlier: Array) -> Matrix:
        return self.X.rows(later) + self.X.rows(earlier).scaled(-1.0)

    def contrasts(self, fit: FittedModel, later: Array, earlier: Array) -> Answers:
        """The differences in η between pairs of rows."""

        def of(some: slice) -> Answers:
            X = self.differences(later[some], earlier[some])
            offset = self.offset[later[some]] - self.offset[earlier[some]]
            return Answers.linear(fit, X, offset)

        return Answers.joined(map(of, self._batches(len(later), 0)))

    def _batches(self, count: int, extra: int) -> Iterable[slice]:
        stored = 0 if self.X.sparse is None else self.X.sparse.nnz // max(len(self.offset), 1)
        return spans(count, _BATCH_CELLS // (len(self.X.dense) + stored + extra + 1) + 1)


class AverageLevel(NamedTuple):
    """For shares c of the absorbed levels: cᵀΠ, taken off the columns; cᵀγ; its variance.

    A robust covariance has that variance in `noise`, since it is correlated with the coefficients.
    """

    columns: Array
    effect: float
    variance: float
    noise: LevelNoise | None = None

    @classmethod
    def of(cls, fit: FittedModel) -> AverageLevel | None:
        effects = fit.estimate.effects
        if not isinstance(effects, AbsorbedEffects):
            return None
        assert effects.slopes is not None
        shares = _shares(effects)
        columns = sum(slopes[:, :, 0] @ c for slopes, c in zip(effects.slopes, shares, strict=True))
        effect = sum(c @ values[:, 0] for values, c in zip(effects.values, shares, strict=True))
        if fit.cov.is_robust and np.isfinite(effect) and (noise := LevelNoise.of(fit, shares)):
            return cls(np.asarray(columns), float(effect), 0.0, noise)
        variance = fit.level_dispersion if np.isfinite(effect) else np.nan
        if not np.isnan(variance):
            variance *= effects.variances_of_sums([c[:, None] for c in shares])[0]
        return cls(np.asarray(columns), float(effect), variance)


def _shares(effects: AbsorbedEffects) -> list[Array]:
    """Equal shares for each factor's levels, as its dummies would get.

    Where factors are nested or not connected, that average has no estimate. Then the finest
    factor's levels weigh equally, and pass their shares to the levels that their rows are in.
    """
    dummies = effects.dummies
    shares = [np.full(len(values), 1 / len(values)) for values in effects.values]
    if len(shares) == 1 or abs(sum(map(np.dot, shares, dummies.null))) < _CANCELS:
        return shares
    if not dummies.factors:  # a saved fit has no rows
        return [c * np.nan for c in shares]
    finest = max(dummies.factors, key=lambda Z: Z.levels)
    by_row = (1 / finest.levels / np.bincount(finest.codes))[finest.codes]
    return [np.bincount(Z.codes, by_row, Z.levels) for Z in dummies.factors]


def population_scale(fit: FittedModel, name: str) -> Scale:
    """A scale for η with random effects at zero. The mean of y averages exp over their law."""
    scale = fit.predictor.scale(name)
    if name != "original" or not fit.design.random:
        return scale
    return scale.averaged(new_group_variances(fit, "scale='original'").sum())


def new_group_variances(fit: FittedModel, option: str) -> Array:
    """Each random intercept's variance, for the `option` that needs it."""
    terms, effects = fit.design.random, fit.estimate.effects
    if not isinstance(effects, RandomEffects):
        return np.zeros(0)
    if any(term.slopes is not None for term in terms):
        raise InputError(
            f"{option} is not supported here beside random slopes. Use fit.predict_interval on "
            "the rows that you want."
        )
    new_groups = [GroupedColumns(np.array([-1]), len(term.levels)) for term in terms]
    return fit.level_dispersion * effects.unseen_variances(new_groups)[:, 0]
