"""Noise that is added to the linear predictor, and the Gaussian case of it."""

from __future__ import annotations

from dataclasses import InitVar, dataclass
from typing import Any, Self

import numpy as np
from scipy import special

from statreg.errors import InputError, check_number
from statreg.families.base import Family, Goodness
from statreg.families.estimation import unbiasing
from statreg.families.glm import LEAST_CURVATURE, PearsonDispersion, positive_guess
from statreg.families.links import Identity, Log, as_link
from statreg.linalg import Array, PerRow
from statreg.notation import notation


class Location(Family):
    """y = η + noise. A weight is a precision: it divides the noise by its square root."""

    is_location = True
    link: Any = Identity()
    measure = "density"
    # √(n / df_resid) for prediction: maximum likelihood's scale is too small by about that much.
    inflation = 1.0

    def __post_init__(self) -> None:
        for name in self.noise:
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name))

    def noise_quantile(self, share: float) -> float:
        """A quantile of the noise at weight 1."""
        raise NotImplementedError

    def pearson_residuals(self, y: Array, eta: Array, w: PerRow) -> Array:
        return (y - eta) / self.noise_factor(w)

    deviance_residuals = pearson_residuals

    def quantile(self, share: float, eta: Array, w: PerRow) -> Array:
        return eta + self.noise_quantile(share) * self.noise_factor(w)

    def mean_slope(self, eta: Array) -> PerRow:
        return 1.0

    def deviance(self, y: Array, eta: Array, w: PerRow) -> Array:
        return 2 * self.loss(y, eta, w)

    def first_guess(self, y: Array, w: PerRow) -> tuple[Array, PerRow]:
        return y, w

    def prediction_bound(self, share: float, eta: Array, se: Array, w: PerRow, df: float) -> Array:
        # For Gaussian noise this is exactly η ± t √(s² + se²).
        z = special.ndtri(share)
        middle = self.quantile(0.5, eta, w)
        noise = (self.quantile(share, 0 * se, w) - self.quantile(0.5, 0 * se, w)) / z
        return middle + special.stdtrit(df, share) * np.hypot(noise * self.inflation, se)

    def for_prediction(self, nobs: int, edf: float) -> Self:
        return self.with_values(inflation=unbiasing(nobs, edf) ** 0.5) if self.learnt else self

    def _refuse_partitions(self) -> None:
        raise InputError(
            f"{self.name} noise needs all the residuals at once, so it cannot be fitted to a "
            "Dask frame. Use family='t', or collect the frame first."
        )


@dataclass(frozen=True)
class Gaussian(Location):
    """Gaussian noise: ρ = r²/2, which is least squares.

    Parameters
    ----------
    sigma
        The noise's standard deviation. If it is given, tests use z and not t.
    link
        With `"log"` the mean is exp η, and the noise is still added to it: nonlinear least
        squares, for a response that may be zero or negative.

    Examples
    --------
    >>> import statreg as sr
    >>> fit = sr.fit("foodexp ~ income", sr.datasets.load("engel"), family=sr.Gaussian(100.0))
    >>> fit.sigma2
    10000.0
    """

    sigma: Any = None
    link: InitVar[Any] = Identity()

    noise = ("sigma",)
    is_quadratic = True
    default_loss = "squared"

    def __new__(cls, sigma: Any = None, link: Any = "identity", *_: Any, **__: Any) -> Any:
        # Under a link nothing of least squares holds, so that family is a class of its own.
        if cls is not Gaussian or as_link(link, "identity", "log") == Identity():
            return super().__new__(cls)
        return LogLinkGaussian(None if sigma is None else Gaussian(sigma).variance)

    def __post_init__(self, link: Any) -> None:  # type: ignore[override]
        as_link(link, "identity")
        super().__post_init__()

    def log_density(self, y: Array, eta: Array, w: PerRow) -> Array:
        if self.sigma == 0:
            return np.full(len(y), np.inf)
        return -0.5 * (
            np.log(2 * np.pi * self.variance / w) + self.error(y, eta, w) / self.variance
        )

    def error(self, y: Array, eta: Array, w: PerRow) -> Array:
        return w * np.square(y - eta)

    def loss(self, y: Array, eta: Array, w: PerRow) -> Array:
        return 0.5 * self.error(y, eta, w)

    def derivatives(self, y: Array, eta: Array, w: PerRow) -> tuple[Array, PerRow]:
        return w * (y - eta), w

    def information(self, y: Array, eta: Array, w: PerRow) -> PerRow:
        return w

    def noise_quantile(self, share: float) -> float:
        return self.sigma * special.ndtri(share)

    def with_residuals(self, rss: float, nobs: int) -> Self:
        """The family with the maximum-likelihood σ, unless that was given."""
        return self.with_values(sigma=(rss / nobs) ** 0.5) if self.learnt else self

    @property
    def variance(self) -> float:
        return float(self.sigma) ** 2

    @property
    def loss_scale(self) -> float:
        return self.variance

    def dispersion(self, nobs: int, edf: float) -> float:
        return self.variance * (unbiasing(nobs, edf) if self.learnt else 1.0)

    def describe(self) -> str:
        return "Gaussian" if self.learnt else notation(f"Gaussian, σ = {self.sigma:g} given")

    def facts(self, goodness: Goodness) -> list[tuple[str, float]]:
        if not self.learnt:
            return [(notation("σ² (given)"), self.variance)]
        residual_sd = self.dispersion(goodness.nobs, goodness.nobs - goodness.df_resid) ** 0.5
        return [(notation("σ̂² (RSS/n)"), self.variance), ("Residual SD", residual_sd)]


@dataclass(frozen=True, repr=False)
class LogLinkGaussian(PearsonDispersion):
    """What `Gaussian(link="log")` gives: y = exp η + noise, whose variance is `phi`."""

    phi: Any = None

    name = "Gaussian"
    link = Log()
    measure = "density"
    default_loss = "squared"

    def __repr__(self) -> str:
        return f"Gaussian(sigma={self.phi and self.phi**0.5!r}, link='log')"

    def variance_function(self, mean: Array) -> Array:
        return np.ones_like(mean)

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        return np.square(y - mean)

    def first_mean(self, y: Array, w: PerRow) -> Array:
        return positive_guess(y, w)

    def newton_terms(self, y: Array, eta: Array, w: PerRow) -> tuple[float, Array, PerRow]:
        mean = self.mean(eta)
        residual, slope = y - mean, w * mean
        curvature = slope * np.maximum(mean - residual, LEAST_CURVATURE * mean)
        return float((w * residual) @ residual) / 2, slope * residual, curvature

    def pearson_residuals(self, y: Array, eta: Array, w: PerRow) -> Array:
        return (y - self.mean(eta)) / self.noise_factor(w)

    @property
    def _about_the_mean(self) -> Gaussian:
        return Gaussian().with_values(sigma=self.phi**0.5)

    def log_density(self, y: Array, eta: Array, w: PerRow) -> Array:
        return self._about_the_mean.log_density(y, self.mean(eta), w)

    def quantile(self, share: float, eta: Array, w: PerRow) -> Array:
        return self._about_the_mean.quantile(share, self.mean(eta), w)

    def cumulative(self, y: Array, eta: Array, w: PerRow) -> tuple[Array, Array]:
        below = special.ndtr(self.pearson_residuals(y, eta, w) / self.phi**0.5)
        return below, below

    def prediction_bound(self, share: float, eta: Array, se: Array, w: PerRow, df: float) -> Array:
        mean = self.mean(eta)
        return self._about_the_mean.prediction_bound(share, mean, mean * se, w, df)

    def for_prediction(self, nobs: int, edf: float) -> Self:
        return self.with_values(phi=self.dispersion(nobs, edf))

    @property
    def variance(self) -> float:
        return self.phi
