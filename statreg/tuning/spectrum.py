"""Ridge at every strength from one eigendecomposition, and its evidence."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from statreg.linalg import NULL_EIGENVALUE, Array
from statreg.linalg.blocks import Source
from statreg.linalg.factored import Factored
from statreg.linalg.hessian import CrossProducts, ExplicitHessian, Hessian
from statreg.solvers.inverse import invert
from statreg.tuning.reml import LEAST_RSS, Dispersion

# Past this size, a few factorisations cost less than one eigendecomposition.
MOST_SPECTRAL = 1500
# More columns than this are first searched for a lower rank.
_MOST_UNREDUCED = 300
# A weaker ridge than this share of the spectrum's size is lost in its rounding, and a stronger one
# than this leaves nothing. Where a fit could interpolate, it is this share of the least eigenvalue.
_WEAKEST, _STRONGEST, _LEAST_SHARE = 1e-10, 1e7, 1e-3


def has_spectrum(rows: Source, unit: Array) -> bool:
    tuned = int(np.count_nonzero(unit))
    return min(tuned, rows.n if rows.wide else tuned) <= MOST_SPECTRAL


def typical_strength(diagonal: Array, unit: Array) -> float:
    """The λ that halves the coefficient of a typical column."""
    return float(np.median(diagonal[unit > 0] / unit[unit > 0])) or 1.0


class Spectrum:
    """Least squares with the penalty `others` + λ `unit`, as a function of λ.

    With the other columns regressed out, the columns that `unit` covers are turned into
    `directions` that shrink separately, each by 1 / (its eigenvalue + λ).
    """

    def __init__(
        self,
        sums: CrossProducts,
        unit: Array,
        others: Array,
        largest_factor: Array | None,
        nobs: int,
    ) -> None:
        hessian, tuned = sums.hessian, unit > 0
        if largest_factor is not None and not (largest_factor & ~tuned).any():
            largest_factor = None
        inverse = invert(hessian, others, largest_factor, ~tuned)
        self.others: Factored = inverse.matrix
        # The eigenvectors of Bᵀ(H − H A H)B, with A the other columns' inverse, diagonalise it.
        basis, image = _basis(hessian, tuned, np.sqrt(unit[tuned]))
        regressed = self.others.times(image)
        gram = basis.T @ image[tuned] if basis.ndim > 1 else basis[:, None] * image[tuned]
        eigenvalues, vectors = np.linalg.eigh(gram - image.T @ regressed)
        self.size = float(gram.diagonal().max(initial=0.0)) or 1.0
        # Below this, a direction is rounding: the other columns span it.
        real = eigenvalues > NULL_EIGENVALUE * max(self.size, eigenvalues.max(initial=0.0))
        self.eigenvalues, vectors = eigenvalues[real], vectors[:, real]
        self.directions = -regressed @ vectors
        self.directions[tuned] = basis @ vectors if basis.ndim > 1 else basis[:, None] * vectors
        self.base = self.others.times(sums.gradient)
        self.signal = sums.gradient @ self.directions
        self.total, self._left = sums.total, sums.total - float(self.base @ sums.gradient)
        penalised = inverse.kept & (others > 0)
        self._log_ratio = inverse.log_determinant - float(np.log(others[penalised]).sum())
        self._df = nobs - int((inverse.kept & ~penalised).sum())

    def bounds(self) -> tuple[float, float]:
        """Past these strengths, the fit is as good as unpenalised, or as good as zero."""
        # If the columns can fit every row, the noise would vanish with λ, to no purpose.
        can_interpolate = 0 < self._df <= len(self.eigenvalues)
        least = _LEAST_SHARE * self.eigenvalues.min() if can_interpolate else 0.0
        largest = max(self.size, self.eigenvalues.max(initial=0.0))
        return max(_WEAKEST * self.size, least), _STRONGEST * largest

    def shrinkage(self, lams: Array) -> Array:
        return 1 / (self.eigenvalues[:, None] + lams)

    def steps(self, lams: Array) -> Array:
        """A row of coefficients for each strength, less the origin of the sums."""
        return self.base + (self.signal[:, None] * self.shrinkage(lams)).T @ self.directions.T

    def log_evidence(self, lams: Array, dispersion: Dispersion) -> Array:
        penalised_rss = np.maximum(
            self._left - self.signal**2 @ self.shrinkage(lams), LEAST_RSS * self.total
        )
        log_ratio = self._log_ratio + np.log1p(self.eigenvalues[:, None] / lams).sum(axis=0)
        return dispersion.log_evidence(penalised_rss, log_ratio, self._df)


def _basis(hessian: Hessian, tuned: Array, scale: Array) -> tuple[Array, Array]:
    """Coefficients B of unit penalty that span the tuned columns (a vector if diagonal), and HB."""
    if isinstance(hessian, ExplicitHessian):
        image = hessian.part(np.ones(len(tuned), bool), tuned) / scale
        if len(scale) <= _MOST_UNREDUCED:
            return 1 / scale, image
        # Many overlapping bumps span few directions, which pivoted Cholesky finds quickly.
        factor, order, rank, _ = lapack.dpstrf(image[tuned] / scale[:, None])
        if 2 * rank > len(scale):
            return 1 / scale, image
        directions = np.linalg.qr(np.triu(factor[:rank]).T[np.argsort(order)])[0]
        return directions / scale[:, None], image @ directions
    X = hessian.X.columns(tuned).scaled_columns(1 / scale)
    basis, columns = 1 / scale, None
    if X.shape[1] > X.shape[0]:
        directions, columns = X.row_space()
        basis = directions / scale[:, None]
    columns = X.to_array() if columns is None else columns
    return basis, hessian.X.inner((columns.T * hessian.weights).T)
