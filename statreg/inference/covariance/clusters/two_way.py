"""The degrees of freedom of a two-way clustered covariance.

It is V₁ + V₂ − V₁₂ (Cameron, Gelbach and Miller 2011), a difference that can be far noisier than
either way's own Vᵢ. If those have νᵢ df, it has V² / Σ(Vᵢ²/νᵢ) by Welch and Satterthwaite's rule.
As is usual, it is given no more than the least νᵢ.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from statreg.inference.satterthwaite import Denominator, Satterthwaite
from statreg.linalg import Array

# The df of a variance from two clusters. Near V = 0 the rule would give fewer.
_LEAST_DF = 1.0


@dataclass(frozen=True, eq=False)
class TwoWayDf(Satterthwaite):
    """`ways` has the df of each way that has its own. One with many clusters adds little noise."""

    # The bread's root; and in its whitened columns, the whole meat and that of each of the `ways`.
    root: Array
    meat: Array
    meats: Array
    ways: list[Satterthwaite]

    @cached_property
    def basis(self) -> Array:  # type: ignore[override]
        return np.hstack([self.root, *(way.basis for way in self.ways)])

    def _split(self, contrasts: Array) -> list[Array]:
        """The contrasts in the `root`, and then in each way's basis."""
        widths = [self.root.shape[1], *(way.basis.shape[1] for way in self.ways[:-1])]
        return np.split(contrasts, np.cumsum(widths), axis=1)

    def of_each(self, contrasts: Array) -> Array:
        rows, *by_way = self._split(contrasts)
        whole, *parts = (((rows @ M) * rows).sum(axis=1) for M in (self.meat, *self.meats))
        dfs = [way.of_each(own) for way, own in zip(self.ways, by_way, strict=True)]
        return _welch(np.array(parts) / whole, np.array(dfs))

    def of_all(self, contrasts: Array) -> Denominator:
        """Hotelling's, with each way's mean share of the constraints' covariance for Vᵢ/V."""
        (rows, *by_way), count = self._split(contrasts), len(contrasts)
        rows = np.linalg.qr(rows.T)[0].T
        precision = np.linalg.pinv(rows @ self.meat @ rows.T, hermitian=True)
        shares = [np.vdot(precision, rows @ M @ rows.T) / count for M in self.meats]
        # The Wishart law of each way has η = df + count − 1.
        dfs = [way.of_all(own).df for way, own in zip(self.ways, by_way, strict=True)]
        eta = float(_welch(np.array(shares), np.array(dfs) + count - 1))
        return Denominator.hotelling(np.maximum(eta, count - 1 + _LEAST_DF), count)


def _welch(shares: Array, dfs: Array) -> Array:
    """From each way's Vᵢ/V and νᵢ, along the first axis."""
    with np.errstate(divide="ignore"):
        df = 1 / (shares**2 / dfs).sum(axis=0)
    return np.minimum(np.maximum(df, _LEAST_DF), dfs.min(axis=0))
