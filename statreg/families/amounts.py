"""Amounts whose variance is a power of their mean: the gamma law, and Tweedie's with its zeros."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special

from statreg.errors import InputError, check_number
from statreg.families import compound_poisson
from statreg.families.estimation import unbiasing
from statreg.families.gamma_functions import stirling_error
from statreg.families.glm import PearsonDispersion, positive_guess
from statreg.families.links import LARGEST_ETA, Log, as_link
from statreg.families.ranges import refuse_values
from statreg.linalg import TINY, Array, PerRow
from statreg.linalg.blocks import at

# The error of a held-out row whose mean is not positive: vast, but with a finite square.
_OUT_OF_RANGE = 1e100


class _Amounts(PearsonDispersion):
    """Tests take Pearson's φ. The law itself takes `density_phi`, which suits its likelihood."""

    # It is `phi` if that was given.
    density_phi: Any = None

    @property
    def _phi(self) -> float:
        """The law's φ, kept above zero for a perfect fit."""
        return max(self.phi if self.density_phi is None else self.density_phi, TINY**0.5)

    def for_prediction(self, nobs: int, edf: float) -> Self:
        if not self.learnt:
            return self
        factor = unbiasing(nobs, edf)
        return self.with_values(phi=self.phi * factor, density_phi=self._phi * factor)


@dataclass(frozen=True)
class Gamma(_Amounts):
    """Positive amounts whose spread is proportional to their mean, such as costs and durations.

    Parameters
    ----------
    link
        `"log"`, `"inverse"` (which is R's default) or `"identity"`.
    phi
        The dispersion: the squared coefficient of variation. If it is given, tests use z and
        not t; 1 is the exponential law.

    Examples
    --------
    >>> import statreg as sr
    >>> fit = sr.fit("foodexp ~ log(income)", sr.datasets.load("engel"), family="gamma")
    >>> round(float(fit.params.iloc[1]), 3), round(fit.scale, 4)
    (0.863, 0.0177)
    """

    link: Any = "log"
    phi: Any = None

    measure = "density"

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["link"] = as_link(self.link, "log", "inverse", "identity")

    def check(self, label: str, y: Array, w: PerRow) -> str | None:
        refuse_values(label, y, y <= 0, "Gamma noise needs values above 0")
        return None

    def variance_function(self, mean: Array) -> Array:
        return mean * mean

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        with np.errstate(all="ignore"):
            ratio = y / mean
            return np.where((ratio > 0) & (ratio < np.inf), 2 * (ratio - 1 - np.log(ratio)), np.inf)

    def error(self, y: Array, eta: Array, w: PerRow) -> Array:
        return np.minimum(self.deviance(y, eta, w), _OUT_OF_RANGE)

    def derivatives(self, y: Array, eta: Array, w: PerRow) -> tuple[Array, PerRow]:
        mean = self.mean(eta)
        relative_slope = self.mean_slope(eta) / mean
        return w * relative_slope * (y / mean - 1), w * relative_slope**2

    def pearson_residuals(self, y: Array, eta: Array, w: PerRow) -> Array:
        return (y / self.mean(eta) - 1) / self.noise_factor(w)

    def newton_terms(self, y: Array, eta: Array, w: PerRow) -> tuple[float, Array, PerRow]:
        if not isinstance(self.link, Log):
            return super().newton_terms(y, eta, w)
        ratio = y * np.exp(-eta)
        return float(np.sum(w * (ratio - 1 - np.log(ratio)))), w * (ratio - 1), w * ratio

    def log_density(self, y: Array, eta: Array, w: PerRow) -> Array:
        shape = w / self._phi
        at_its_mean = np.log(shape / (2 * np.pi)) / 2 - stirling_error(shape) - np.log(y)
        return at_its_mean - self.loss(y, eta, w) / self._phi

    def quantile(self, share: float, eta: Array, w: PerRow) -> Array:
        shape = w / self._phi
        return np.maximum(self.mean(eta), 0) * special.gammaincinv(shape, share) / shape

    def cumulative(self, y: Array, eta: Array, w: PerRow) -> tuple[Array, Array]:
        shape = w / self._phi
        below = special.gammainc(shape, shape * y / self.mean(eta))
        return below, below

    def statistics(self, y: Array, eta: Array, w: PerRow) -> Any:
        return super().statistics(y, eta, w), float(self.deviance(y, eta, w).sum()), len(y)

    def updated(self, statistics: Any) -> Self:
        # The mean deviance is close to the maximum-likelihood φ, and is what R's logLik takes.
        pearson, deviance, count = statistics
        return super().updated(pearson).with_values(density_phi=deviance / count)


@dataclass(frozen=True)
class Tweedie(_Amounts):
    """Amounts that are often exactly zero, such as claims and rainfall, with a log link.

    Each is the sum of a Poisson number of gamma amounts, and has the variance φ μ^power.

    Parameters
    ----------
    power
        Between 1, which is like Poisson's law, and 2, which is the gamma law.
    phi
        The dispersion. If it is given, tests use z and not t.

    Examples
    --------
    >>> import statreg as sr
    >>> data = {"paid": [0, 0, 3.1, 0, 1.2, 8.5, 0, 14.0, 22.4], "age": range(9)}
    >>> round(float(sr.fit("paid ~ age", data, family=sr.Tweedie(1.5)).params["age"]), 2)
    0.55
    """

    power: float = 1.5
    phi: Any = None

    link = Log()
    measure = "mixed"

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            check_number("power", self.power, 1, 2)
        except InputError as error:
            raise InputError(f"{error} For 1 use family='poisson', and for 2 'gamma'.") from None

    def check(self, label: str, y: Array, w: PerRow) -> str | None:
        refuse_values(label, y, y < 0, "Tweedie noise needs values from 0 up")
        return None

    def recession(self, y: Array) -> Array | None:
        return -1.0 * (y == 0)

    def variance_function(self, mean: Array) -> Array:
        return mean**self.power

    def first_mean(self, y: Array, w: PerRow) -> Array:
        return positive_guess(y, w)

    def _parts(self, y: Array, eta: Array, w: PerRow) -> tuple[Array, Array]:
        """w y μ^(1 − p) and w μ^(2 − p), of which the loss and its derivatives are made."""
        eta = np.clip(eta, -LARGEST_ETA, LARGEST_ETA)
        expected = np.exp((2 - self.power) * eta)
        # At the usual power, the two exponents are opposite.
        factor = 1 / expected if self.power == 1.5 else np.exp((1 - self.power) * eta)
        return (w * y * factor, w * expected) if np.ndim(w) or w != 1 else (y * factor, expected)

    def loss(self, y: Array, eta: Array, w: PerRow) -> Array:
        observed, expected = self._parts(y, eta, w)
        return observed / (self.power - 1) + expected / (2 - self.power)

    def derivatives(self, y: Array, eta: Array, w: PerRow) -> tuple[Array, PerRow]:
        observed, expected = self._parts(y, eta, w)
        return observed - expected, expected

    def information(self, y: Array, eta: Array, w: PerRow) -> PerRow:
        return w * np.exp((2 - self.power) * np.clip(eta, -LARGEST_ETA, LARGEST_ETA))

    def newton_terms(self, y: Array, eta: Array, w: PerRow) -> tuple[float, Array, PerRow]:
        (observed, expected), p = self._parts(y, eta, w), self.power
        loss = float(observed.sum() / (p - 1) + expected.sum() / (2 - p))
        return loss, observed - expected, (p - 1) * observed + (2 - p) * expected

    def deviance(self, y: Array, eta: Array, w: PerRow) -> Array:
        return self._deviance(y, *self._parts(y, eta, w))

    def _deviance(self, y: Array, observed: Array, expected: Array) -> Array:
        # In y/μ − 1, so that it keeps its digits near a perfect fit. It is simpler at y = 0.
        p, positive, shares = self.power, np.flatnonzero(y > 0), np.ones(len(y))
        logs = np.log(observed[positive] / expected[positive])
        shares[positive] = ((2 - p) * np.expm1(logs) - np.expm1((2 - p) * logs)) / (p - 1)
        return 2 * expected * shares / (2 - p)

    def _events(self, mean: Array, w: PerRow) -> Array:
        """φ times the expected number of gamma amounts."""
        return w * mean ** (2 - self.power) / (2 - self.power)

    def log_density(self, y: Array, eta: Array, w: PerRow) -> Array:
        found, positive = -self.deviance(y, eta, w) / (2 * self._phi), y > 0
        events = self._events(y, w)[positive] / self._phi
        found[positive] += compound_poisson.log_peak(events, self.power) - np.log(y[positive])
        return found

    def quantile(self, share: float, eta: Array, w: PerRow) -> Array:
        mean = self.mean(eta)
        return mean * compound_poisson.quantile(
            share, self._events(mean, w) / self._phi, self.power
        )

    def cumulative(self, y: Array, eta: Array, w: PerRow) -> tuple[Array, Array]:
        mean = self.mean(eta)
        up_to = compound_poisson.cdf(y / mean, self._events(mean, w) / self._phi, self.power)
        return up_to * (y > 0), up_to

    def statistics(self, y: Array, eta: Array, w: PerRow) -> Any:
        (observed, expected), positive = self._parts(y, eta, w), np.flatnonzero(y > 0)
        score, events = observed - expected, self._events(y[positive], at(w, positive))
        pearson = np.array([score @ (score / expected), len(y)])
        deviance = float(self._deviance(y, observed, expected).sum())
        return pearson, deviance, [compound_poisson.binned(events)]

    def updated(self, statistics: Any) -> Self:
        # With many zeros, neither Pearson's φ nor the mean deviance is near the likelihood's.
        pearson, deviance, bins = statistics
        if not any(len(places) for places, _ in bins):
            raise InputError("the response is 0 in every row, so Tweedie noise has nothing to fit.")
        best = compound_poisson.best_dispersion(bins, deviance, self.power)
        return super().updated(pearson).with_values(density_phi=best)

    def for_survey(self) -> Self:
        # The likelihood's φ took a heavy row to have more events. Pearson's needs no such thing.
        return self.with_values(density_phi=self.phi)

    def describe(self) -> str:
        return f"Tweedie, power {self.power:g}, log link"
