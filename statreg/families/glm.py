"""Generalised linear models (Nelder and Wedderburn 1972): a link, and a law for each mean μ."""

from __future__ import annotations

from typing import Any, Protocol, Self

import numpy as np
from scipy import special

from statreg.families.base import DIFFERENCE_STEP, Family, Goodness, unbiasing
from statreg.linalg import Array, PerRow
from statreg.notation import notation

# Far past any real rate, and small enough that sums of squares of its exponential are finite.
_LARGEST_ETA = 300.0


class Link(Protocol):
    """η = g(μ). Its inverse must keep μ where the variance is positive, unless it is canonical."""

    name: str

    def eta(self, mean: Array) -> Array: ...

    def mean(self, eta: Array) -> Array: ...

    def mean_slope(self, eta: Array) -> Array: ...


class Log:
    name = "log"

    def eta(self, mean: Array) -> Array:
        return np.log(mean)

    def mean(self, eta: Array) -> Array:
        return np.exp(np.minimum(eta, _LARGEST_ETA))

    mean_slope = mean


class Logit:
    name = "logit"

    def eta(self, mean: Array) -> Array:
        return np.log(mean / (1 - mean))

    def mean(self, eta: Array) -> Array:
        return special.expit(eta)

    def mean_slope(self, eta: Array) -> Array:
        odds = np.exp(-np.abs(eta))
        return odds / np.square(1 + odds)


class GLM(Family):
    """A law with var(y) = V(μ)/w, under any `link`, fitted by Newton's method.

    A subclass gives `variance_function`, `unit_deviance` and `log_density`.
    """

    link: Link

    @property
    def is_canonical(self) -> bool:
        """Whether ∂μ/∂η = V(μ), so that the two cancel and the subclass fuses its terms."""
        return False

    def variance_function(self, mean: Array) -> Array:
        raise NotImplementedError

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        raise NotImplementedError

    def first_mean(self, y: Array, w: PerRow) -> Array:
        """The response, moved off any edge at which the link is infinite."""
        return y

    def mean(self, eta: Array) -> Array:
        return self.link.mean(eta)

    def mean_slope(self, eta: Array) -> Array:
        return self.link.mean_slope(eta)

    def deviance(self, y: Array, eta: Array, w: PerRow) -> Array:
        return w * self.unit_deviance(y, self.mean(eta))

    def loss(self, y: Array, eta: Array, w: PerRow) -> Array:
        return w * self.unit_deviance(y, self.mean(eta)) / 2

    def derivatives(self, y: Array, eta: Array, w: PerRow) -> tuple[Array, PerRow]:
        # The score w (y − μ) μ′/V, and for the curvature its expectation, w μ′²/V.
        mean, slope = self.mean(eta), self.mean_slope(eta)
        factor = w * slope / self.variance_function(mean)
        return factor * (y - mean), factor * slope

    def newton_terms(self, y: Array, eta: Array, w: PerRow) -> tuple[float, Array, PerRow]:
        loss, score, curvature = super().newton_terms(y, eta, w)
        if self.is_canonical:
            return loss, score, curvature
        # The observed curvature: Fisher scoring crawls where the model is wrong.
        below, above = (
            self.derivatives(y, eta + h, w)[0] for h in (-DIFFERENCE_STEP, DIFFERENCE_STEP)
        )
        return loss, score, np.maximum((below - above) / (2 * DIFFERENCE_STEP), 0)

    def information(self, y: Array, eta: Array, w: PerRow) -> PerRow:
        return w * self.mean_slope(eta) if self.is_canonical else self.derivatives(y, eta, w)[1]

    def first_guess(self, y: Array, w: PerRow) -> tuple[Array, PerRow]:
        mean = self.first_mean(y, w)
        eta = self.link.eta(mean)
        if self.is_canonical:
            return eta, w * self.variance_function(mean)
        return eta, self.information(y, eta, w)

    def describe(self) -> str:
        return f"{self.name}, {self.link.name} link"

    def facts(self, goodness: Goodness) -> list[tuple[str, float]]:
        facts = [("Deviance", goodness.deviance), ("Null deviance", goodness.null_deviance)]
        if goodness.pearson is not None and goodness.df_resid > 0:
            facts.append((notation("Pearson χ²/df"), goodness.pearson / goodness.df_resid))
        if self.overdispersion > 1:
            facts.append(("Dispersion (learnt)", self.overdispersion))
        return facts


class PearsonDispersion(Family):
    """var(y) = φ V(μ)/w, with `phi` learnt as Pearson's χ²/n. Tests use χ²/df, as R's glm does."""

    noise = ("phi",)
    phi: Any = None

    def statistics(self, y: Array, eta: Array, w: PerRow) -> Any:
        return np.array([np.square(self.pearson_residuals(y, eta, w)).sum(), len(y)])

    def updated(self, statistics: Any) -> Self:
        return self.with_values(phi=float(statistics[0] / statistics[1]))

    @property
    def loss_scale(self) -> float:
        return self.phi

    def dispersion(self, nobs: int, edf: float) -> float:
        return self.phi * (unbiasing(nobs, edf) if self.learnt else 1.0)
