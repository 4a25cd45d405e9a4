"""Generalised linear models (Nelder and Wedderburn 1972): a link, and a law for each mean μ."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from scipy import special

from statreg.errors import check_number
from statreg.families.base import DIFFERENCE_STEP, Family, Goodness
from statreg.families.estimation import unbiasing
from statreg.families.links import Link
from statreg.linalg import EPSILON, TINY, Array, PerRow
from statreg.linalg.blocks import total
from statreg.notation import notation

# Where a loss is not convex, a row keeps this share of its expected curvature, so that every
# column still has a Newton step.
LEAST_CURVATURE = 1e-3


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

    def difference_step(self, eta: Array) -> Array:
        # Under an identity or an inverse link, η has the response's units.
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            relative = DIFFERENCE_STEP * np.abs(self.mean(eta) / self.mean_slope(eta))
        return np.minimum(np.where(relative > 0, relative, np.inf), super().difference_step(eta))

    def newton_terms(self, y: Array, eta: Array, w: PerRow) -> tuple[float, Array, PerRow]:
        loss, score, expected = super().newton_terms(y, eta, w)
        if self.is_canonical:
            return loss, score, expected
        # The observed curvature, by differences: Fisher scoring crawls where the model is wrong.
        step = self.difference_step(eta)
        below, above = (self.derivatives(y, eta + h, w)[0] for h in (-step, step))
        return loss, score, np.maximum((below - above) / (2 * step), LEAST_CURVATURE * expected)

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
        if self.overdispersion != 1:
            facts.append(("Dispersion (estimated)", self.overdispersion))
        return facts


class PearsonDispersion(GLM):
    """var(y) = φ V(μ)/w, with `phi` learnt as Pearson's χ²/n. Tests use χ²/df, as R's glm does."""

    noise = ("phi",)
    phi: Any = None

    def __post_init__(self) -> None:
        if self.phi is not None:
            check_number("phi", self.phi)

    def for_descent(self) -> Self:
        return self.fixed()

    def statistics(self, y: Array, eta: Array, w: PerRow) -> Any:
        return np.array([np.square(self.pearson_residuals(y, eta, w)).sum(), len(y)])

    def updated(self, statistics: Any) -> Self:
        return self.with_values(phi=float(statistics[0] / statistics[1]))

    @property
    def loss_scale(self) -> float:
        return self.phi

    def dispersion(self, nobs: int, edf: float) -> float:
        return self.phi * (unbiasing(nobs, edf) if self.learnt else 1.0)

    def has_likelihood_ratios(self) -> bool:
        return True  # the deviance is free of φ

    def error(self, y: Array, eta: Array, w: PerRow) -> Array:
        return self.deviance(y, eta, w)

    def prediction_bound(self, share: float, eta: Array, se: Array, w: PerRow, df: float) -> Array:
        # Going as far into the tail as t does allows for the error of φ.
        share = float(special.ndtr(special.stdtrit(df, share)))
        return super().prediction_bound(min(max(share, EPSILON), 1 - EPSILON), eta, se, w, df)

    def facts(self, goodness: Goodness) -> list[tuple[str, float]]:
        dispersion = self.dispersion(goodness.nobs, goodness.nobs - goodness.df_resid)
        label = "Dispersion" if self.learnt else "Dispersion (given)"
        return [*super().facts(goodness._replace(pearson=None)), (label, dispersion)]


def positive_guess(y: Array, w: PerRow) -> Array:
    """Means above zero for a log link to start from, in any unit: halfway to the rows' average."""
    positive = np.maximum(y, 0)
    average = float(np.sum(w * positive)) / total(w, len(y)) if len(y) else 0.0
    # Rows with no positive value among them get a mean so small that it has almost no weight.
    return (positive + (average or TINY**0.25)) / 2
