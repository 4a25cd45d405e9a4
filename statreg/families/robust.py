"""Heavy-tailed noise with a smooth loss: Huber's and Student's."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from scipy import optimize, special

from statreg.errors import InputError, check_number
from statreg.families.base import Goodness
from statreg.families.estimation import unbiasing
from statreg.families.gamma_functions import digamma_excess
from statreg.families.location import Location
from statreg.linalg import EPSILON, Array, PerRow
from statreg.notation import notation

MAD_OF_GAUSSIAN = float(special.ndtri(0.75))
# Outliers have no curvature, or less; this share of their weight keeps a Newton step finite.
_LEAST_CURVATURE = 0.02
# Student's ν starts from a usual choice, and stops where the law is as good as Gaussian.
_FIRST_DF, _MOST_DF = 4.0, 1000.0
# The least ν is 1 up to 10 + n/10 columns, then rises by 40 for each column per row, to 21.
_FREE_COLUMNS, _FREE_SHARE, _DF_PER_SHARE, _MOST_SHARE = 10, 0.1, 40, 0.5
# A scale is as good as zero below this share of |y|, or of the step between coarse values, which
# are those that repeat five times on average in a sample of about 256.
_ROUNDING, _SHARE_OF_STEP, _REPEATS, _SAMPLE = 1e-14, 0.02, 5, 256


class MEstimator(Location):
    """A smooth loss that resists outliers, with a scale σ."""

    is_robust = uses_t = True
    # Their own losses shrink with the fitted scale, and would reward overfitting.
    default_loss = "absolute"
    sigma: Any

    def newton_terms(self, y: Array, eta: Array, w: PerRow) -> tuple[float, Array, PerRow]:
        score, curvature = self.derivatives(y, eta, w)
        least = _LEAST_CURVATURE * w * self.robust_weight(y, eta, w)
        return float(self.loss(y, eta, w).sum()), score, np.maximum(curvature, least)

    def _with_scale(self, sigma: float, least: float, **others: float) -> Self:
        if not sigma > least:
            raise zero_scale(self.name)
        return self.with_values(sigma=float(sigma), **others)


def zero_scale(name: str) -> InputError:
    return InputError(
        f"most rows are fitted exactly, so {name} noise has a scale of zero. With many tied "
        "responses or many columns, use family='laplace' or 'gaussian'."
    )


@dataclass(frozen=True)
class Huber(MEstimator):
    """Huber's loss: ρ = r²/2 up to c = kσ, and c|r| − c²/2 beyond.

    As in R's `rlm`, σ is the residuals' MAD, re-estimated to convergence. The density is
    ∝ exp(−ρ/spread²), and `spread` is its maximum-likelihood value.

    Examples
    --------
    >>> import statreg as sr
    >>> fit = sr.fit("stackloss ~ .", sr.datasets.load("stackloss"), family="huber")
    >>> round(fit.family.sigma, 2)
    2.44
    """

    k: float = 1.345
    _: KW_ONLY
    sigma: Any = None

    noise = ("sigma",)
    parameters = 1
    check_partitioned = Location._refuse_partitions
    # Set by `finished`: the share of rows inside the threshold, and the mean of ψ².
    spread = inside = score_square = np.nan

    def __post_init__(self) -> None:
        check_number("k", self.k)
        super().__post_init__()

    def loss(self, y: Array, eta: Array, w: PerRow) -> Array:
        size = np.abs(y - eta) * w**0.5
        inner = np.minimum(size, self.k * self.sigma)
        return inner * (size - 0.5 * inner)

    def robust_weight(self, y: Array, eta: Array, w: PerRow) -> Array:
        threshold = self.k * self.sigma
        return threshold / np.maximum(np.abs(y - eta) * w**0.5, threshold)

    def derivatives(self, y: Array, eta: Array, w: PerRow) -> tuple[Array, PerRow]:
        weight = self.robust_weight(y, eta, w)
        return w * weight * (y - eta), w * (weight == 1)

    def information(self, y: Array, eta: Array, w: PerRow) -> PerRow:
        return w * self.inside

    def statistics(self, y: Array, eta: Array, w: PerRow) -> Any:
        return [np.abs(y - eta) * w**0.5], negligible_scale(y, w)

    def updated(self, statistics: Any) -> Self:
        sizes = np.concatenate(statistics[0])
        return self._with_scale(median(sizes) / MAD_OF_GAUSSIAN, statistics[1] / len(sizes))

    def finished(self, statistics: Any) -> Self:
        sizes, threshold = np.concatenate(statistics[0]), self.k * self.sigma
        inner = np.minimum(sizes, threshold)
        mean_loss = float(np.mean(inner * (sizes - 0.5 * inner)))
        spread = _huber_spread(threshold, mean_loss)
        inside, score_square = float(np.mean(sizes <= threshold)), float(np.mean(inner**2))
        return self.with_values(spread=spread, inside=inside, score_square=score_square)

    @property
    def _corner(self) -> float:
        return self.k * self.sigma / self.loss_scale**0.5

    @property
    def loss_scale(self) -> float:
        return (self.sigma if np.isnan(self.spread) else self.spread) ** 2

    def log_density(self, y: Array, eta: Array, w: PerRow) -> Array:
        mass = _huber_moments(self._corner)[0] * (self.loss_scale / w) ** 0.5
        return -self.loss(y, eta, w) / self.loss_scale - np.log(mass)

    def noise_quantile(self, share: float) -> float:
        corner = self._corner
        mass, tail = min(share, 1 - share) * _huber_moments(corner)[0], _tail(corner)
        if mass < tail:
            size = corner + np.log(tail / mass) / corner
        else:
            size = -special.ndtri((mass - tail) / np.sqrt(2 * np.pi) + special.ndtr(-corner))
        return float(np.copysign(size, share - 0.5) * self.loss_scale**0.5)

    @property
    def variance(self) -> float:
        return self.loss_scale * _huber_moments(self._corner)[2]

    def dispersion(self, nobs: int, edf: float) -> float:
        # Huber's small-sample correction, as in rlm.
        kappa = 1 + edf * (1 - self.inside) / (self.inside * (nobs - 1))
        return self.score_square * unbiasing(nobs, edf) * kappa**2 / self.inside

    def describe(self) -> str:
        return f"Huber, k = {self.k:g}"

    def facts(self, goodness: Goodness) -> list[tuple[str, float]]:
        return [
            ("Scale (MAD)", self.sigma),
            ("Rows down-weighted", round(goodness.nobs * (1 - self.inside))),
        ]


def negligible_scale(y: Array, w: PerRow) -> float:
    """A scale that is as good as zero for this response, times the number of rows."""
    some = y[:: len(y) // _SAMPLE + 1]
    values = np.unique(some)
    # Ratings and other coarse values have noise of a fair share of their step, unless it is ties.
    step = np.diff(values).min() if 1 < len(values) <= len(some) / _REPEATS else 0.0
    return float(np.sum(np.maximum(_ROUNDING * np.abs(y), _SHARE_OF_STEP * step) * w**0.5))


def median(values: Array) -> float:
    """The median, from one partition where NumPy's takes three."""
    half = len(values) // 2
    parted = np.partition(values, half)
    return float(parted[half] if len(values) % 2 else (parted[half] + parted[:half].max()) / 2)


def _tail(corner: float) -> float:
    return np.exp(-(corner**2) / 2) / corner


def _huber_spread(threshold: float, mean_loss: float) -> float:
    """The maximum-likelihood spread, at which the law's own mean loss equals the sample's."""
    if not 0 < mean_loss < np.inf:
        return mean_loss
    size = mean_loss**0.5

    def excess(ratio: float) -> float:
        return ratio**2 * _huber_moments(threshold / (ratio * size))[1] - 1

    # The law's mean ρ lies between ½ and 1, so the ratio lies between 1 and √2.
    return float(size * optimize.brentq(excess, 0.5, 2, xtol=EPSILON))


def _huber_moments(corner: float) -> tuple[float, float, float]:
    """For the density ∝ exp(−ρ) with this threshold: its mass, mean ρ and variance."""
    core, tail = np.sqrt(2 * np.pi) * special.erf(corner / np.sqrt(2)), _tail(corner)
    mass = core + 2 * tail
    return mass, (core / 2 + 2 * tail) / mass, (core + 4 * tail * (1 + corner**-2)) / mass


@dataclass(frozen=True)
class StudentT(MEstimator):
    """Student's t noise: ρ = σ² (ν + 1)/2 · log(1 + r²/νσ²).

    The scale σ and, if it is left out, `df` (ν, from 1 to 1,000) are maximum-likelihood values.
    With more than 10 + n/10 coefficients, the least ν is higher.

    Examples
    --------
    >>> import statreg as sr
    >>> fit = sr.fit("foodexp ~ income", sr.datasets.load("engel"), family=sr.StudentT(df=4))
    >>> fit.family.df
    4
    """

    df: Any = None
    _: KW_ONLY
    sigma: Any = None

    noise = ("sigma", "df")
    least_df = 1.0

    def bound_df(self, columns: float, nobs: int) -> Self:
        # Heavy tails let a fit pass through some rows and call the rest outliers: the likelihood
        # has no maximum once columns / rows reaches ν / (ν + 1), and leans that way long before.
        if "df" not in self.learnt:
            return self
        share = np.clip((columns - _FREE_COLUMNS) / nobs - _FREE_SHARE, 0, _MOST_SHARE)
        least = 1 + _DF_PER_SHARE * float(share)
        return self.with_values(least_df=least, df=max(self.df, least))

    def _ratio(self, y: Array, eta: Array, w: PerRow) -> Array:
        return np.square(y - eta) * (w / (self.df * self.loss_scale))

    def loss(self, y: Array, eta: Array, w: PerRow) -> Array:
        return self.loss_scale * (self.df + 1) / 2 * np.log1p(self._ratio(y, eta, w))

    def log_density(self, y: Array, eta: Array, w: PerRow) -> Array:
        log_mass = special.betaln(self.df / 2, 0.5) + 0.5 * np.log(self.df * self.loss_scale / w)
        return -self.loss(y, eta, w) / self.loss_scale - log_mass

    def robust_weight(self, y: Array, eta: Array, w: PerRow) -> Array:
        return 1 / (1 + self._ratio(y, eta, w))

    def derivatives(self, y: Array, eta: Array, w: PerRow) -> tuple[Array, PerRow]:
        kept = self.robust_weight(y, eta, w)
        weight = kept * (w * (1 + 1 / self.df))
        return weight * (y - eta), weight * (2 * kept - 1)

    def information(self, y: Array, eta: Array, w: PerRow) -> PerRow:
        return w * (self.df + 1) / (self.df + 3)

    def statistics(self, y: Array, eta: Array, w: PerRow) -> Any:
        size = negligible_scale(y, w)
        if self.sigma is None or self.df is None:
            return np.array([len(y), size, np.abs((y - eta) * w**0.5).sum()])
        ratio = self._ratio(y, eta, w)
        lost = ratio / (1 + ratio)  # 1 less the robust weight
        return np.array([len(y), size, np.log1p(ratio).sum(), lost.sum(), lost @ lost])

    def updated(self, statistics: Any) -> Self:
        size, *means = statistics[1:] / statistics[0]
        if len(means) == 1:
            return self._with_scale(self.sigma or means[0], size, df=self.df or _FIRST_DF)
        (log_term, lost, lost_square), df = means, self.df
        ratio = lost * df / (1 - lost)
        if "sigma" in self.learnt and not 0.5 < ratio < 2:
            # Far from its optimum, the scale alone takes a fixed-point step that cannot overshoot.
            return self._with_scale(self.sigma * ratio**0.5, size)
        step = self._newton_step(log_term, lost, lost_square)
        if step[1]:
            df = float(np.clip(df * np.exp(step[1]), self.least_df, _MOST_DF))
        return self._with_scale(self.sigma * np.exp(step[0]), size, df=df)

    def _newton_step(self, log_term: float, lost: float, lost_square: float) -> Array:
        """A Newton step in (log σ, log ν) on the mean log-likelihood, from three row means."""
        # With u = r²/νσ², the means are of log(1 + u), u/(1 + u) and the square of that.
        df = self.df
        halves = np.array([(df + 1) / 2, df / 2])
        # The digammas' own difference would lose so many digits that a large ν never settles.
        digammas = digamma_excess(halves) @ [1, -1] + np.log1p(1 / df)
        trigammas = special.polygamma(1, halves) @ [1, -1]
        by_sigma, bend = (df + 1) * lost - 1, (df + 1) * (lost - lost_square)
        by_df = df * (digammas - log_term) / 2 + by_sigma / 2
        across = bend - df * lost
        df_bend = bend / 2 - df * lost - df * (digammas - log_term) / 2 - df**2 * trigammas / 4
        gradient = np.array([by_sigma, by_df])
        hessian = np.array([[2 * bend, across], [across, df_bend]])
        at_bound = df == (_MOST_DF if by_df > 0 else self.least_df)
        moving = np.array(["sigma" in self.learnt, "df" in self.learnt and not at_bound])
        values, vectors = np.linalg.eigh(hessian[moving][:, moving])
        step = np.zeros(2)
        # Where the likelihood is not concave, the curvature's size still scales an uphill step.
        step[moving] = vectors @ (vectors.T @ gradient[moving] / np.maximum(np.abs(values), 1e-12))
        return step / max(1.0, np.abs(step).max())

    def noise_quantile(self, share: float) -> float:
        return self.sigma * special.stdtrit(self.df, share)

    @property
    def loss_scale(self) -> float:
        return self.sigma**2

    @property
    def variance(self) -> float:
        return self.loss_scale * self.df / (self.df - 2) if self.df > 2 else np.inf

    def dispersion(self, nobs: int, edf: float) -> float:
        if "sigma" not in self.learnt:
            return self.loss_scale
        # Huber's small-sample correction, from the moments of the weights, which are Beta(ν/2, ½).
        m1, m2, m3, m4 = np.cumprod([(self.df + 2 * k) / (self.df + 1 + 2 * k) for k in range(4)])
        kappa = 1 + edf / nobs * ((4 * m4 - 4 * m3 + m2) / (2 * m2 - m1) ** 2 - 1)
        return float(self.loss_scale * unbiasing(nobs, edf) * kappa**2)

    def describe(self) -> str:
        return f"Student t, df {'estimated' if 'df' in self.learnt else 'given'}"

    def facts(self, goodness: Goodness) -> list[tuple[str, float]]:
        return [(notation("Scale σ̂"), self.sigma), ("Noise df", self.df)]

    def notes(self, goodness: Goodness) -> list[str]:
        if "df" not in self.learnt or self.df not in (self.least_df, _MOST_DF):
            return []
        why = "the tails are no heavier than Gaussian"
        if self.df == self.least_df:
            why = "with less, the fit could pass through some rows and ignore the rest"
        return [f"The noise df stopped at its bound of {self.df:.4g}: {why}."]
