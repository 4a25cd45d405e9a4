"""Yohai's (1987) MM-estimator, which resists outliers in the predictors as well as the response."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from statreg.errors import check_count, check_number
from statreg.families.base import Goodness
from statreg.families.estimation import unbiasing
from statreg.families.location import Location
from statreg.families.robust import MEstimator, negligible_scale
from statreg.linalg import Array, PerRow


class Bisquare(NamedTuple):
    """Tukey's ρ(u) = 1 − (1 − (u/c)²)³, which is 1 beyond c. Its derivatives come times c²/6."""

    c: float

    def _inside(self, u: Array) -> Array:
        return 1 - np.square(np.minimum(np.abs(u), self.c) / self.c)

    def rho(self, u: Array) -> Array:
        inside = self._inside(u)
        return 1 - inside * inside * inside

    def weight(self, u: Array) -> Array:
        """ψ(u)/u."""
        return np.square(self._inside(u))

    def bend(self, u: Array) -> Array:
        """ψ′(u)."""
        inside = self._inside(u)
        return inside * (5 * inside - 4)


# The S-estimate's scale makes the mean of this ρ one half. Then half the rows may be outliers, and
# the scale is the standard deviation of Gaussian noise.
S_LOSS, S_MEAN = Bisquare(1.54764), 0.5


@dataclass(frozen=True)
class MM(MEstimator):
    """The MM-estimator, with the defaults of R's `lmrob`: up to half the rows may be outliers.

    An S-estimate, found from random subsets of the rows, gives a start and the scale σ. From
    there the fit minimises Tukey's bisquare loss, which ignores residuals beyond kσ. That loss is
    bounded, so no density has it: there is no likelihood, and no prior can be added.

    Parameters
    ----------
    k
        The default keeps 95% of the efficiency of least squares under Gaussian noise.
    seed
        For the random subsets.

    Examples
    --------
    >>> import statreg as sr
    >>> fit = sr.fit("stackloss ~ .", sr.datasets.load("stackloss"), family="mm")
    >>> round(float(fit.params["airflow"]), 4), round(fit.family.sigma, 3)
    (0.9388, 1.912)
    """

    k: float = 4.685061
    _: KW_ONLY
    seed: int = 0
    sigma: Any = field(default=None, init=False)

    noise = ("sigma",)
    measure = "none"
    breakdown_point = S_MEAN
    check_partitioned = Location._refuse_partitions
    # Set by `finished`: the means of ψ′ and of ψ², and how many rows lie beyond kσ.
    mean_bend = score_square = np.nan
    rejected = 0

    def __post_init__(self) -> None:
        check_number("k", self.k, S_LOSS.c, closed=True)
        check_count("seed", self.seed, 0, 2**63 - 1)

    @property
    def bisquare(self) -> Bisquare:
        return Bisquare(self.k)

    def for_fitting(self) -> Self:
        return self.with_values(sigma=None, learnt=self.noise)

    def with_scale(self, sigma: float, y: Array, w: PerRow) -> Self:
        return self._with_scale(sigma, negligible_scale(y, w) / len(y))

    def _standardised(self, y: Array, eta: Array, w: PerRow) -> Array:
        return (y - eta) * (w**0.5 / self.sigma)

    def loss(self, y: Array, eta: Array, w: PerRow) -> Array:
        return (self.k * self.sigma) ** 2 / 6 * self.bisquare.rho(self._standardised(y, eta, w))

    def log_density(self, y: Array, eta: Array, w: PerRow) -> Array:
        return np.full(len(y), np.nan)

    def robust_weight(self, y: Array, eta: Array, w: PerRow) -> Array:
        return self.bisquare.weight(self._standardised(y, eta, w))

    def derivatives(self, y: Array, eta: Array, w: PerRow) -> tuple[Array, PerRow]:
        u = self._standardised(y, eta, w)
        return w * self.bisquare.weight(u) * (y - eta), w * self.bisquare.bend(u)

    def information(self, y: Array, eta: Array, w: PerRow) -> PerRow:
        return w * self.mean_bend

    def statistics(self, y: Array, eta: Array, w: PerRow) -> Any:
        u = self._standardised(y, eta, w)
        weight = self.bisquare.weight(u)
        sums = self.bisquare.bend(u).sum(), np.square(weight * u).sum(), (weight == 0).sum()
        return np.array([len(y), *sums])

    def finished(self, statistics: Any) -> Self:
        count, bend, squares, rejected = statistics.tolist()
        square = squares / count * self.loss_scale
        return self.with_values(mean_bend=bend / count, score_square=square, rejected=int(rejected))

    @property
    def loss_scale(self) -> float:
        return self.sigma**2

    @property
    def variance(self) -> float:
        """That of the rows that are not outliers."""
        return self.sigma**2

    def noise_quantile(self, share: float) -> float:
        return self.sigma * special.ndtri(share)

    def dispersion(self, nobs: int, edf: float) -> float:
        return self.score_square * unbiasing(nobs, edf) / self.mean_bend

    def describe(self) -> str:
        return f"MM, bisquare, k = {self.k:.4g}"

    def facts(self, goodness: Goodness) -> list[tuple[str, float]]:
        return [("Scale (S-estimate)", self.sigma), ("Rows given no weight", self.rejected)]

    def notes(self, goodness: Goodness) -> list[str]:
        return [
            "No density has MM's bounded loss, so there is no likelihood or AIC. "
            "sr.cross_validate compares it with other fits."
        ]
