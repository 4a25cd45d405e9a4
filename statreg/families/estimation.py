"""How a family estimates its own parameters, such as a scale, beside the coefficients."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from statreg.linalg import Array, PerRow
from statreg.settings import Settings


class NoiseEstimation(Settings):
    """How a family learns its own parameters, such as a scale. The defaults learn nothing.

    A solver starts from `for_fitting()`, alternates its own steps with `updated(statistics(...))`,
    and ends with `finished`. Each returns a copy.
    """

    # Attributes that are learnt with the coefficients when they are None, and those that were.
    noise: tuple[str, ...] = ()
    learnt: tuple[str, ...] = ()
    # The variance over the law's own, where counts learn it beside a curve: quasi-likelihood's φ.
    overdispersion = 1.0
    # Those of `noise` that are not a dispersion, as a negative binomial's θ is not.
    shapes: tuple[str, ...] = ()
    # The df of the penalised coefficients that were integrated out to learn a shape, as by REML.
    integrated_df = 0.0

    def for_fitting(self) -> Self:
        """The family, ready to learn the noise parameters that were left out."""
        return self.with_values(learnt=tuple(n for n in self.noise if getattr(self, n) is None))

    def fixed(self) -> Self:
        """The family with its noise parameters held at their present values."""
        return self.with_values(learnt=())

    def for_descent(self) -> Self:
        """The family while Newton's method moves the coefficients.

        By default its parameters take a step with each of theirs. One that the loss does not
        depend on, or that is too correlated with them, is `fixed` here and learnt between fits.
        """
        return self

    def shape_information(self, eta: Array, w: PerRow) -> tuple[Array, Array] | None:
        """Each row's information between η and a learnt shape, and about that shape alone.

        None if the two are orthogonal, so that learning it leaves the standard errors as they are.
        """
        return None

    def statistics(self, y: Array, eta: Array, w: PerRow) -> Any:
        """What `updated` needs from some rows: numbers or arrays that add, or lists that join."""
        return None

    def updated(self, statistics: Any) -> Self:
        """The family with better values of its `learnt` parameters."""
        return self

    def bound_df(self, columns: float, nobs: int) -> Self:
        """The family, for a fit with about this many coefficients and rows."""
        return self

    def finished(self, statistics: Any) -> Self:
        """The family with whatever else it takes from the final residuals."""
        return self

    def check_partitioned(self) -> None:
        """Refuse a Dask frame, if `statistics` do not add up over blocks to something small."""

    @property
    def parameters(self) -> int:
        """How many noise parameters AIC and BIC count."""
        return len(self.learnt)

    @property
    def has_dispersion(self) -> bool:
        """Whether a noise parameter, given or learnt, sets the size of the noise."""
        return any(name not in self.shapes for name in self.noise)

    @property
    def learns_shape(self) -> bool:
        """Whether a shape is learnt, so that two fits' deviances are on different scales."""
        return any(name in self.shapes for name in self.learnt)

    @property
    def uses_t(self) -> bool:
        """Whether the dispersion is estimated, so that tests use t and not z."""
        return any(name not in self.shapes for name in self.learnt)

    @property
    def loss_scale(self) -> float:
        """The loss over the negative log-density: σ² for Gaussian noise."""
        return 1.0

    def dispersion(self, nobs: int, edf: float) -> float:
        """φ in cov(β) = φ (XᵀWX + P)⁻¹."""
        return 1.0

    def shape_unbiasing(self, nobs: int, edf: float) -> float:
        """The factor by which a learnt shape's noise is too small, for the df that it ignored."""
        if not self.learnt or not self.integrated_df < edf < nobs:
            return 1.0
        return (nobs - self.integrated_df) / (nobs - edf)

    def for_survey(self) -> Self:
        """The fitted family, if its weights were a survey's and so no precisions."""
        return self

    def shows_dispersion(self, y: Array) -> bool:
        """Whether these responses could vary more than the law allows, and be seen to."""
        return False

    def with_dispersion(self, dispersion: float) -> Self:
        """The family, once the evidence has found this dispersion beside a curve."""
        return self


def unbiasing(nobs: int, edf: float) -> float:
    """n / df_resid, which is undefined for a saturated fit: one with n − edf within rounding."""
    return nobs / (nobs - edf) if nobs - edf > 1e-9 else np.nan
