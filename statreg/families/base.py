"""What the package asks of a noise model: a likelihood in η, and its quantiles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from statreg.errors import InputError, listing
from statreg.families.estimation import NoiseEstimation
from statreg.families.links import Link
from statreg.linalg import TINY, Array, PerRow
from statreg.linalg.blocks import Source

# The least information that is divided by: a row that is predicted perfectly has none.
LEAST_INFORMATION = 1e-300
# A central difference is most accurate with a step near the cube root of the rounding error.
DIFFERENCE_STEP = 1e-5
# The search for each row's best η: its steps, the relative gain at which it stops, and the gain
# under which a stalled row is held back only by rounding.
_SATURATED_STEPS, _SATURATED_GAIN, _STALLED_GAIN = 200, 1e-13, 1e-6


class Goodness(NamedTuple):
    """Sums over a fit's rows, from which a family makes its own summary rows and notes."""

    nobs: int
    df_resid: float
    deviance: float
    null_deviance: float
    # Σ score² / information; None where 0/1 responses make it meaningless.
    pearson: float | None


class Family(NoiseEstimation):
    """The base class of noise models.

    A subclass needs `log_density`, `derivatives` and, for prediction intervals, `quantile`; and
    `mean` if it has a link. In each, `eta` is the linear predictor, and `w` holds the weights
    (an array, or 1.0).

    Examples
    --------
    >>> import numpy as np
    >>> import statreg as sr
    >>> class Exponential(sr.Family):
    ...     def mean(self, eta):
    ...         return np.exp(eta)
    ...     def log_density(self, y, eta, w):
    ...         return -w * (eta + y * np.exp(-eta))
    ...     def derivatives(self, y, eta, w):
    ...         return w * (y * np.exp(-eta) - 1), w * y * np.exp(-eta)
    >>> fit = sr.fit("foodexp ~ log(income)", sr.datasets.load("engel"), family=Exponential())
    >>> round(float(fit.params.iloc[1]), 2)
    0.86
    """

    # The shape of the loss, which picks an algorithm. A GLM sets none of these.
    # It is solved by least squares; else by Newton's method; or, at a kink, by a linear programme.
    is_quadratic = False
    is_smooth = True
    # y = η + noise, and a weight is a precision.
    is_location = False
    # An M-estimator that resists outliers: it has no hat matrix, and no likelihood-ratio test.
    is_robust = False

    # The share of rows that may be wrong, in their predictors too, and not carry the fit away.
    breakdown_point = 0.0
    # How many rows a kink in the loss has made the fit pass through.
    exact_rows = 0
    # The link that `mean` inverts, if it is a known one.
    link: Link | None = None
    # What `log_density` gives: a "density", a "probability", or a "mixed" one with a mass at zero.
    # Likelihoods can be compared only within one of these. A loss with no density has "none".
    measure = "unknown"

    @property
    def name(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        settings = (f"{key}={value!r}" for key, value in vars(self).items() if key != "learnt")
        return f"{self.name}({', '.join(settings)})"

    def log_density(self, y: Array, eta: Array, w: PerRow) -> Array:
        """Each row's normalised log-density."""
        raise NotImplementedError(f"{self.name} needs a log_density method")

    def derivatives(self, y: Array, eta: Array, w: PerRow) -> tuple[Array, PerRow]:
        """Each row's score, −∂loss/∂η, and curvature, ∂²loss/∂η²."""
        raise NotImplementedError(f"{self.name} needs a derivatives method")

    def quantile(self, share: float, eta: Array, w: PerRow) -> Array:
        """A quantile of each row's response."""
        raise InputError(f"{self.name} has no quantile method: use kind='mean', or add one.")

    def cumulative(self, y: Array, eta: Array, w: PerRow) -> tuple[Array, Array] | None:
        """P(Y < y) and P(Y ≤ y) for each row, under the law of `quantile`; None if not known."""
        return None

    def mean(self, eta: Array) -> Array:
        """The prediction on the response's scale."""
        return eta

    def mean_slope(self, eta: Array) -> PerRow:
        """∂mean/∂η."""
        step = Family.difference_step(self, eta)
        return (self.mean(eta + step) - self.mean(eta - step)) / (2 * step)

    def difference_step(self, eta: Array) -> Array:
        """A change in each η that suits a central difference."""
        return DIFFERENCE_STEP * np.maximum(np.abs(eta), 1)

    def check(self, label: str, y: Array, w: PerRow) -> str | None:
        """Refuse a response outside the family's range; return a warning for a doubtful one."""
        return None

    def check_outcomes(self, label: str, levels: Sequence[Any] | None, has_trials: bool) -> None:
        """Refuse a response that is a factor with these `levels`, or `cbind` of two counts."""
        if has_trials:
            raise InputError(
                f"{label} stands for successes and failures, which need family='binomial'. "
                "A fit has one response, so fit each of several by itself."
            )
        if levels is not None:
            hint = " For two levels, use family='binomial'." if len(levels) == 2 else ""
            raise self._wrong_levels(label, levels, f"numbers.{hint}")

    def _wrong_levels(self, label: str, levels: Sequence[Any], needs: str) -> InputError:
        found = f"the response {label!r} has the levels {listing(levels)}"
        return InputError(f"{found}, but {self.name} noise needs {needs}")

    def pooled(self, rows: Source) -> Source:
        """The rows, with each one's copies merged into a weight if that changes no sum."""
        return rows

    def recession(self, y: Array) -> Array | None:
        """For each row, the way that η can go for ever as its loss falls: 1, −1, or 0 for neither.

        None if no response has one, so that the data cannot separate (Geyer 2009).
        """
        return None

    def has_likelihood(self, y: Array, w: PerRow) -> bool:
        """Whether the law can give these responses. If not, the loss is a quasi-likelihood."""
        return True

    @property
    def can_separate(self) -> bool:
        return self.recession(np.empty(0)) is not None

    def loss(self, y: Array, eta: Array, w: PerRow) -> Array:
        """w ρ(y, η): `loss_scale` times the negative log-density, less any constant."""
        return -self.log_density(y, eta, w)

    def error(self, y: Array, eta: Array, w: PerRow) -> Array:
        """What cross-validation adds up, and divides by the total weight."""
        return self.loss(y, eta, w)

    def deviance(self, y: Array, eta: Array, w: PerRow) -> Array:
        """Twice the loss beyond that of a perfect fit, in which each row has its own η."""
        return 2 * (self.loss(y, eta, w) - _saturated_losses(self, y, eta, w))

    def information(self, y: Array, eta: Array, w: PerRow) -> PerRow:
        """The expected curvature: the W of XᵀWX."""
        return np.maximum(self.derivatives(y, eta, w)[1], 0)

    def newton_terms(self, y: Array, eta: Array, w: PerRow) -> tuple[float, Array, PerRow]:
        """The total loss, the scores, and curvatures that are safe for a Newton step."""
        score, curvature = self.derivatives(y, eta, w)
        return float(self.loss(y, eta, w).sum()), score, np.maximum(curvature, 0)

    def first_guess(self, y: Array, w: PerRow) -> tuple[Array, PerRow]:
        """A response and weights whose least-squares fit is a good place to start."""
        return np.zeros(len(y)), w

    def pearson_residuals(self, y: Array, eta: Array, w: PerRow) -> Array:
        """Score / √information; for additive noise, the residuals as they would be at weight 1."""
        information = np.maximum(self.information(y, eta, w), LEAST_INFORMATION)
        return self.derivatives(y, eta, w)[0] / np.sqrt(information)

    def deviance_residuals(self, y: Array, eta: Array, w: PerRow) -> Array:
        """±√deviance; for additive noise, the same as `pearson_residuals`."""
        size = np.sqrt(np.maximum(self.deviance(y, eta, w), 0))
        return np.copysign(size, self.pearson_residuals(y, eta, w))

    def robust_weight(self, y: Array, eta: Array, w: PerRow) -> Array:
        """ψ(r)/r: 1 for a row that is fitted well, and less for an outlier under a smooth loss."""
        return np.ones(len(y))

    def noise_factor(self, w: PerRow) -> PerRow:
        """What a weight multiplies the size of the noise by."""
        return w**-0.5

    @property
    def penalty_unit(self) -> float:
        """What the best λ is proportional to, among this family's noise parameters."""
        return self.for_tuning().loss_scale

    def for_tuning(self) -> Family:
        """A smooth family with fixed noise, to stand in for this fitted one along a path."""
        return self.fixed()

    def for_prediction(self, nobs: int, edf: float) -> Self:
        """This fitted family, with the noise that a new response has."""
        return self

    @property
    def default_loss(self) -> str:
        """The name of the loss by which held-out rows are judged."""
        return "log"

    @property
    def variance(self) -> float:
        """The noise variance at weight 1, if that is one number."""
        return np.nan

    def has_likelihood_ratios(self) -> bool:
        """Whether smaller models are tested by refitting them, and not by Wald's statistic."""
        return not (self.is_robust or self.uses_t)

    @property
    def has_quantiles(self) -> bool:
        """Whether it can give prediction intervals."""
        return type(self).quantile is not Family.quantile

    @property
    def target_quantile(self) -> float | None:
        """The quantile of the response that the fit aims at, if it aims at one."""
        return None

    @property
    def models_noise(self) -> bool:
        """Whether the loss says what shape the noise has. If not, held-out residuals must."""
        return self.target_quantile is None and self.measure != "none"

    def prediction_bound(self, share: float, eta: Array, se: Array, w: PerRow, df: float) -> Array:
        """A quantile of a new response, allowing for η's standard error. `df` is for t."""
        with np.errstate(divide="ignore", over="ignore"):
            noise = self.overdispersion * self.loss_scale / self.information(self.mean(eta), eta, w)
        # Move η by as much as its own error widens the noise.
        widening = se**2 / (np.sqrt(noise + se**2) + np.sqrt(noise) + TINY)
        return self.quantile(share, eta + special.ndtri(share) * widening, w)

    def describe(self) -> str:
        return self.name

    def facts(self, goodness: Goodness) -> list[tuple[str, float]]:
        """The family's own rows of the summary."""
        return []

    def label_of(self, shape: str) -> str:
        """A shape's name in the summary, with how it was found."""
        return shape + (" (given)" if not self.learnt else " (REML)" if self.integrated_df else "")

    def notes(self, goodness: Goodness) -> list[str]:
        return []


def _saturated_losses(family: Family, y: Array, eta: Array, w: PerRow) -> Array:
    """Each row's loss at its own best η, by Newton's method in a trust region. NaN if unbounded."""
    loss, radius = family.loss(y, eta, w), np.ones(len(y))
    with np.errstate(all="ignore"):
        for _ in range(_SATURATED_STEPS):
            score, curvature = family.derivatives(y, eta, w)
            newton = np.where(score == 0, 0.0, score / np.maximum(curvature, 0))
            # A full step would gain about half of score times step.
            done = np.abs(score * newton) <= _SATURATED_GAIN * (np.abs(loss) + w)
            if done.all():
                break
            step = np.clip(newton, -radius, radius)
            trial = family.loss(y, eta + step, w)
            better = trial < loss
            eta, loss = np.where(better, eta + step, eta), np.where(better, trial, loss)
            radius = np.abs(step) * np.where(better, 2.0, 0.25)
        return np.where(np.abs(score * newton) <= _STALLED_GAIN * (np.abs(loss) + w), loss, np.nan)
