"""Satterthwaite's degrees of freedom for a mixed model's tests and predictions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from statreg.inference.satterthwaite import Denominator, Satterthwaite
from statreg.linalg import Array, PerRow


@dataclass(frozen=True, eq=False)
class OfVariances(Satterthwaite):
    """By the delta method, as in lmerTest. The fields are those of a `Variation`."""

    basis: Array
    slopes: Array

    def of_each(self, contrasts: Array) -> Array:
        moves = [np.einsum("ij,ij->i", contrasts @ slope, contrasts) for slope in self.slopes]
        return 2 * np.square(contrasts).sum(axis=1) ** 2 / np.square(moves).sum(axis=0)

    def of_all(self, contrasts: Array) -> Denominator:
        """The F law with the mean of a sum of independent t² (Fai and Cornelius 1996)."""
        df = self.of_each(np.linalg.svd(contrasts, full_matrices=False)[2])
        if df.min() <= 2:  # there is no mean
            return Denominator(float(df.min()))
        return Denominator(float(2 + 1 / np.mean(1 / (df - 2))))


def prediction_df(
    total: Array, fixed: Array, fixed_df: PerRow, unseen: Array, levels: list[int], noise_df: float
) -> Array:
    """Welch and Satterthwaite's df for a prediction's `total` variance, from those of its parts.

    They are the coefficients', each term's for an `unseen` level, and the fitted levels' own.
    """
    spread = fixed**2 / fixed_df + np.square(total - fixed - unseen.sum(axis=0)) / noise_df
    spread += (1 / (np.array(levels) - 1)) @ unseen**2
    return np.divide(total**2, spread, out=np.full(total.shape, noise_df), where=spread > 0)
