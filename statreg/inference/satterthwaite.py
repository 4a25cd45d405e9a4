"""Degrees of freedom that differ from one contrast to another."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from statreg.linalg import Array


class Denominator(NamedTuple):
    """A joint test's law: `scale` times Wald's F has an F distribution with `df` below."""

    df: float
    scale: float = 1.0

    @classmethod
    def hotelling(cls, eta: float, count: int) -> Denominator:
        """For `count` constraints whose covariance is Wishart on η df: Wald's χ² is then T²."""
        df = eta - count + 1
        return cls(df, df / eta) if df > 0 else cls(np.nan, np.nan)


class Satterthwaite:
    """The df of the χ² law that has the mean and variance of an estimated variance cᵀVc.

    A contrast c of the shifted coefficients reaches the methods as the row cᵀ `basis`. Subclasses
    are frozen dataclasses of arrays and numbers, which a saved fit holds.
    """

    # p × r: the directions that the df depend on.
    basis: Array

    def of_each(self, contrasts: Array) -> Array:
        """The df of each row's t test. A row of zeros may get NaN."""
        raise NotImplementedError

    def of_all(self, contrasts: Array) -> Denominator:
        """For the F test of two or more independent rows together."""
        raise NotImplementedError
