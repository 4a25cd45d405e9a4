"""Conditional quantiles, which are the modes of asymmetric Laplace noise."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy import special

from statreg.errors import check_number
from statreg.families.base import Family, Goodness
from statreg.families.location import Location
from statreg.families.robust import median
from statreg.linalg import Array, PerRow
from statreg.notation import notation

# Two sample quantiles closer than this share of the scale are a tie, and give no density.
_TIE = 1e-9
# The kink is rounded over (log n / n)^0.4 of the median residual, but over at least the first
# share of it; or over the second share of y's spread, if most residuals are zero.
_LEAST_SMOOTHING, _SMOOTHING_OF_SPREAD = 0.1, 0.05
# Far from the kink the curvature vanishes; this share of the IRLS weight keeps a step finite.
_LEAST_CURVATURE = 0.1


@dataclass(frozen=True)
class Quantile(Location):
    """The conditional `tau` quantile: ρ = |r| + (2τ − 1) r, twice the usual check loss.

    The fit is the exact optimum of the linear programme. A weight divides the noise's scale.

    Examples
    --------
    >>> import statreg as sr
    >>> fit = sr.fit("foodexp ~ income", sr.datasets.load("engel"), family=sr.Quantile(0.9))
    >>> round(float(fit.params["income"]), 6)
    0.686299
    """

    tau: float
    # The mean loss, which is its maximum-likelihood value.
    scale: Any = field(default=None, init=False)

    noise = ("scale",)
    is_smooth = False
    is_robust = True
    check_partitioned = Location._refuse_partitions
    # Set by `finished`: the noise's density at zero, and a width to round the kink over.
    density = smoothing = np.nan

    def __post_init__(self) -> None:
        check_number("tau", self.tau, 0, 1)

    @property
    def target_quantile(self) -> float:
        return self.tau

    @property
    def default_loss(self) -> str:
        return "absolute" if self.tau == 0.5 else "pinball"

    def for_fitting(self) -> Self:
        return self.with_values(scale=None, learnt=self.noise)

    def loss(self, y: Array, eta: Array, w: PerRow) -> Array:
        return w * (np.abs(y - eta) + (2 * self.tau - 1) * (y - eta))

    def log_density(self, y: Array, eta: Array, w: PerRow) -> Array:
        if self.scale == 0:
            return np.full(len(y), np.inf)
        height = 2 * self.tau * (1 - self.tau) * w / self.scale
        return np.log(height) - self.loss(y, eta, w) / self.scale

    def derivatives(self, y: Array, eta: Array, w: PerRow) -> tuple[Array, PerRow]:
        return w * (np.sign(y - eta) + (2 * self.tau - 1)), 0.0

    def information(self, y: Array, eta: Array, w: PerRow) -> PerRow:
        return 2 * self.density * w**2

    def noise_factor(self, w: PerRow) -> PerRow:
        return 1 / w

    def noise_quantile(self, share: float) -> float:
        if share < self.tau:
            return self.scale / (2 * (1 - self.tau)) * np.log(share / self.tau)
        return -self.scale / (2 * self.tau) * np.log((1 - share) / (1 - self.tau))

    def statistics(self, y: Array, eta: Array, w: PerRow) -> Any:
        return [w * (y - eta)], [float(np.mean(w * np.abs(y - y.mean())))]

    def finished(self, statistics: Any) -> Self:
        residuals, response_spread = np.concatenate(statistics[0]), max(statistics[1]) or 1.0
        count, scale = len(residuals), float(self.loss(residuals, 0 * residuals, 1.0).mean())
        # The rows that the fit passes through say nothing about the noise.
        noisy = residuals[residuals != 0]
        density, smoothing = 1 / (scale or response_spread), _SMOOTHING_OF_SPREAD * response_spread
        if 4 * len(noisy) > count and len(noisy) > 1:
            step = self.bandwidth(len(noisy))
            low, high = np.quantile(noisy, [self.tau - step, self.tau + step])
            density = 2 * step / (high - low) if high - low > _TIE * scale else density
            smoothing = median(np.abs(noisy)) * max(
                (np.log(count) / count) ** 0.4, _LEAST_SMOOTHING
            )
        found = {"density": float(density), "smoothing": float(smoothing)}
        return self.with_values(scale=scale, exact_rows=count - len(noisy), **found)

    def bandwidth(self, nobs: float) -> float:
        """Hall and Sheather's step in τ for estimating the density, kept inside (0, 1)."""
        z = special.ndtri(self.tau)
        shape = 1.5 * np.exp(-(z**2)) / (2 * np.pi) / (2 * z**2 + 1)
        step = float((special.ndtri(0.975) ** 2 * shape / nobs) ** (1 / 3))
        while step >= min(self.tau, 1 - self.tau):
            step /= 2
        return step

    def for_tuning(self) -> Family:
        return _SmoothedQuantile(self)

    @property
    def loss_scale(self) -> float:
        return self.scale

    @property
    def variance(self) -> float:
        return (self.scale / 2) ** 2 * (self.tau**-2 + (1 - self.tau) ** -2)

    def dispersion(self, nobs: int, edf: float) -> float:
        # Koenker and Bassett: cov = τ(1 − τ)/f² (XᵀX)⁻¹, where the information is 2f.
        return 2 * self.tau * (1 - self.tau) / self.density if self.scale else np.nan

    def describe(self) -> str:
        return notation(f"asymmetric Laplace, quantile τ = {self.tau:g}")

    def facts(self, goodness: Goodness) -> list[tuple[str, float]]:
        return [("Scale (mean loss)", self.scale)]


@dataclass(frozen=True)
class Laplace(Quantile):
    """Laplace noise: ρ = |r|, which fits the conditional median.

    Examples
    --------
    >>> import statreg as sr
    >>> fit = sr.fit("stackloss ~ .", sr.datasets.load("stackloss"), family="laplace")
    >>> round(fit.llf, 4)
    -50.1527
    """

    tau: float = field(default=0.5, init=False, repr=False)

    def describe(self) -> str:
        return "Laplace (median)"


class _SmoothedQuantile(Location):
    """A quantile's loss with √(r² + h²) for |r|, so that Newton's method can follow a path."""

    def __init__(self, exact: Quantile) -> None:
        self.exact = exact

    @property
    def loss_scale(self) -> float:
        return self.exact.smoothing**2

    def newton_terms(self, y: Array, eta: Array, w: PerRow) -> tuple[float, Array, PerRow]:
        residual, width, tilt = y - eta, self.exact.smoothing, 2 * self.exact.tau - 1
        size = np.sqrt(residual**2 + width**2)
        curvature = w / size * np.maximum((width / size) ** 2, _LEAST_CURVATURE)
        return float(np.sum(w * (size + tilt * residual))), w * (residual / size + tilt), curvature

    def error(self, y: Array, eta: Array, w: PerRow) -> Array:
        return self.exact.loss(y, eta, w)

    def noise_factor(self, w: PerRow) -> PerRow:
        return self.exact.noise_factor(w)
