"""Intervals for the means and the responses of a block of new rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from statreg.families import Family
from statreg.inference import wald
from statreg.inference.covariance import Uncertainty, unless_unseen
from statreg.inference.mixed import prediction_df
from statreg.inference.scales import Scale
from statreg.linalg import Array, PerRow
from statreg.linalg.blocks import Block
from statreg.linalg.levels.level_effects import LevelEffects
from statreg.linalg.levels.random_effects import RandomEffects


@dataclass(frozen=True, eq=False)
class Intervals:
    """Gives a block's `mean`, `se`, `lower` and `upper`. It holds no training rows."""

    coef: Array
    family: Family
    uncertainty: Uncertainty
    effects: LevelEffects | None
    # The same, if they are random.
    random: RandomEffects | None
    # φ in the effects' variances: as the model has it, and NaN if the covariance distrusts that.
    assumed_dispersion: float
    trusted_dispersion: float
    # From `Predictor`: in place of the family's noise, if not None; and added to η's own error.
    held_out_residuals: Array | None
    held_out_se: float
    scale: Scale
    kind: str
    alpha: float

    def __call__(self, block: Block) -> Array:
        eta = block.eta(self.coef)
        se, known, df = self._errors(block)
        columns = self.scale.columns(eta, known, wald.critical_value(self.alpha, df))
        if self.random:
            spread = self.assumed_dispersion * self.random.variances(block.groups)
            columns[:, 0] = self.scale.averaged(spread).mean(eta)
        if self.uncertainty.matrix is None:
            columns[:, 1] = np.nan
        if self.kind == "prediction":
            columns[:, 2:] = self.scale.of_responses(self._response_ends(eta, se, df, block.w)).T
        return columns

    def _errors(self, block: Block) -> tuple[Array, Array, PerRow]:
        """η's standard error; the same, but NaN where it is too small; and its df.

        A new response's bounds are mostly noise, so they can do with the first.
        """
        uncertainty, effects = self.uncertainty, self.effects
        X = effects.net(block.X, block.groups) if effects else block.X
        fixed = np.zeros(len(block.y))
        if uncertainty.matrix is not None:
            fixed = wald.standard_errors(uncertainty.matrix.quadratic(X)) ** 2
        total, known, df = fixed, fixed, uncertainty.df_of(X)
        if uncertainty.unseen is not None:
            known = unless_unseen(fixed, uncertainty.unseen.quadratic(block.X))
        if effects is not None:
            own = effects.variances(block.groups)
            total = fixed + self.assumed_dispersion * own
            known = known + self.trusted_dispersion * own
        if self.random and uncertainty.satterthwaite:
            unseen = self.assumed_dispersion * self.random.unseen_variances(block.groups)
            sizes = [len(values) for values in self.random.values]
            df = prediction_df(total, fixed, df, unseen, sizes, uncertainty.df)
        return np.sqrt(total), np.sqrt(known), df

    def _response_ends(self, eta: Array, se: Array, df: PerRow, w: PerRow) -> Array:
        family, residuals, alpha = self.family, self.held_out_residuals, self.alpha
        if residuals is None:
            return noise_bounds(family, self.uncertainty, eta, se + self.held_out_se, df, w, alpha)
        # Where the residuals stand in for a posterior, they hold the mean's error already.
        margin = wald.critical_value(alpha, df) * se * (not family.models_noise)
        return eta + _residual_bounds(residuals, alpha, family.noise_factor(w), margin)


def noise_bounds(
    family: Family,
    uncertainty: Uncertainty,
    eta: Array,
    se: Array,
    df: PerRow,
    w: PerRow,
    alpha: float,
) -> Array:
    """The lower and the upper bounds of new responses, whose η has this error on these df."""
    # The family's bound is on the noise's df, and the mean's error may have fewer.
    se = se * (wald.critical_value(alpha, df) / wald.critical_value(alpha, uncertainty.df))
    shares = alpha / 2, 1 - alpha / 2
    return np.array([family.prediction_bound(p, eta, se, w, uncertainty.df) for p in shares])


def _residual_bounds(noise: Array, alpha: float, factor: PerRow, margin: Array) -> Array:
    """Bounds on each row's noise with no law assumed, from sorted held-out residuals at weight 1.

    `factor` is each row's size of noise, and `margin` the half-width of its mean's interval.
    """
    middle, margin = np.median(noise), np.nan_to_num(margin)
    below = np.hypot((middle - _lower(noise, alpha / 2)) * factor, margin)
    above = np.hypot((middle + _lower(-noise[::-1], alpha / 2)) * factor, margin)
    return middle * factor + np.array([-below, above])


def _lower(noise: Array, share: float) -> float:
    """What a new residual falls below with this chance: the one of rank (n + 1) times it."""
    rank = (len(noise) + 1) * share
    if rank >= 1 or len(noise) < 2:
        return float(np.quantile(noise, share, method="weibull"))
    # Too few rows reach so far out, so the tail is taken to be exponential (Weissman 1978).
    tail = noise[: int(len(noise) ** 0.5) + 1]
    return float(noise[0] + (tail[-1] - tail[:-1].mean()) * np.log(rank))
