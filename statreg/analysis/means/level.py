"""The average over the absorbed levels, at which adjusted means are taken, and its error.

The average cᵀγ is Σ uᵢwᵢyᵢ for u = D(DᵀWD)⁻c, so under a robust covariance u is one more column of
the sandwich. But a factor that is nested in the clusters takes up each cluster's shared noise, and
its residuals sum to zero. So its levels count as a sample, as the clusters do, and their scatter
joins the scores.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from statreg.analysis.answers import Answers
from statreg.fitted import FittedModel
from statreg.inference.covariance.clusters.absorbed import Crossing
from statreg.inference.grouped import AbsorbedEstimate
from statreg.inference.wald import standard_errors
from statreg.linalg import Array
from statreg.linalg.levels.absorbed_effects import AbsorbedEffects
from statreg.linalg.levels.dummies import Dummies
from statreg.linalg.matrix import Matrix

# A null vector's entries are of order 1, and an estimable average of them cancels to within this.
_CANCELS = 1e-8


class AverageLevel(NamedTuple):
    """For shares c of the absorbed levels: cᵀΠ, taken off the columns; cᵀγ; its variance.

    A robust covariance has that variance in `noise`, since it is correlated with the coefficients.
    """

    columns: Array
    effect: float
    variance: float
    noise: LevelNoise | None = None

    @classmethod
    def of(cls, fit: FittedModel) -> AverageLevel:
        effects = fit.estimate.effects
        assert isinstance(effects, AbsorbedEffects) and effects.slopes is not None
        shares = _shares(effects)
        columns = sum(slopes[:, :, 0] @ c for slopes, c in zip(effects.slopes, shares, strict=True))
        effect = sum(c @ values[:, 0] for values, c in zip(effects.values, shares, strict=True))
        if fit.cov.is_robust and np.isfinite(effect) and (noise := LevelNoise.of(fit, shares)):
            return cls(np.asarray(columns), float(effect), 0.0, noise)
        variance = fit.level_dispersion if np.isfinite(effect) else np.nan
        if not np.isnan(variance):
            variance *= effects.variances_of_sums([c[:, None] for c in shares])[0]
        return cls(np.asarray(columns), float(effect), variance)

    def answers(self, fit: FittedModel, X: Matrix, offset: Array) -> Answers:
        """Each row's η at this level."""
        X = Matrix(X.dense - self.columns[:, None])
        found = Answers.linear(fit, X, offset + self.effect, self.variance)
        return found if self.noise is None else self.noise.added_to(found, X)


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


class LevelNoise(NamedTuple):
    """The average's variance and df, and the sandwich that links it to the whitened columns."""

    variance: float
    df: float
    root: Array
    meat: Array
    # The factors whose levels count as a sample.
    sampled: list[str]

    @classmethod
    def of(cls, fit: FittedModel, shares: list[Array]) -> LevelNoise | None:
        """None without the rows, or where the bread is not (XᵀWX)⁻¹."""
        estimate, matrix = fit.estimate, fit.uncertainty.matrix
        assert isinstance(estimate, AbsorbedEstimate)
        if not (estimate.has_rows and estimate.rows.in_memory) or matrix is None:
            return None
        if estimate.family.is_robust or estimate.is_map or estimate.inverse is None:
            return None
        rows, dummies, root = estimate.local_rows, estimate.dummies, estimate.inverse.matrix.left
        solved = dummies.solved([c[:, None] for c in shares])
        u = sum(Z.times(each) for Z, each in zip(dummies.factors, solved, strict=True))
        nested = Crossing.of(estimate, fit.cov.columns).nested
        scores = rows.each(estimate.scores)
        whitened = rows.each(lambda block: block.X.times(root)) * scores[:, None]
        row_shares = np.asarray(u * dummies.weights)
        scatter = row_shares * _scatter(estimate, dummies, nested, row_shares)
        meat = fit.cov.of_sums(estimate, Matrix(np.vstack([whitened.T, u * scores, scatter])))
        # The residuals get the small-sample correction that the coefficients' own got.
        back, plain = estimate.hessian.times(root), np.trace(meat[:-2, :-2])
        ratio = np.trace(matrix.between(back.T)) / plain if plain > 0 else 1.0
        combined = np.eye(len(meat) - 1, len(meat))
        combined[-1, -2:] = np.sqrt(ratio) if ratio > 0 else np.nan, 1.0
        meat = combined @ meat @ combined.T
        terms = zip(fit.design.absorbed_terms, nested, strict=True)
        sampled = [term.label for term, is_nested in terms if is_nested]
        variance = meat[-1, -1] if meat[-1, -1] > 0 else np.nan
        return cls(variance, fit.uncertainty.df, root, meat, sampled)

    def added_to(self, answers: Answers, X: Matrix) -> Answers:
        """From the errors of Xβ, those of Xβ + cᵀγ, on the fewer of the two parts' df."""
        whitened = X.times(self.root)
        plain = np.einsum("ij,ij->i", whitened @ self.meat[:-1, :-1], whitened)
        # The correlation is the plain sandwich's, and each variance the corrected one's.
        slope = whitened @ self.meat[:-1, -1] / np.sqrt(np.where(plain > 0, plain, np.inf))
        total = answers.se**2 + 2 * answers.se * slope + self.variance
        return Answers(answers.value, standard_errors(total), np.minimum(answers.df, self.df))


def _scatter(
    estimate: AbsorbedEstimate, dummies: Dummies, nested: tuple[bool, ...], shares: Array
) -> Array:
    """Each row's nested effects, about what the other factors say of them and their mean."""
    total, crossing = np.zeros(len(shares)), []
    levels = zip(dummies.factors, estimate.effects.at(estimate.coef), nested, strict=True)
    for Z, effects, is_nested in levels:
        if is_nested:
            total += Z.times(effects)
        else:
            crossing.append(Z)
    if crossing and any(nested):
        total -= Dummies(crossing, dummies.weights).fitted(total[:, None])[:, 0]
    return total - shares @ total
