"""What the engine asks of a noise model."""

from __future__ import annotations

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from statreg.errors import InputError, listing
from statreg.families.saturated import least_losses
from statreg.linalg import Array, PerRow
from statreg.settings import Settings


class Goodness(NamedTuple):
    """Sums over a fit's rows, from which a family makes its own summary rows and notes."""

    nobs: int
    df_resid: float
    deviance: float
    null_deviance: float
    # Σ score² / information; None where 0/1 responses make it meaningless.
    pearson: float | None


class Family(Settings):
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

    # Attributes that are learnt with the coefficients when they are None, and those that were.
    noise: tuple[str, ...] = ()
    learnt: tuple[str, ...] = ()
    # The loss is a weighted sum of squares; or it has a kink, and needs a linear programme.
    is_quadratic = False
    is_smooth = True
    # `statistics` add up over blocks to something small, so it can run on Dask.
    by_blocks = True
    # The likelihood may have no maximum, as when logistic data separate.
    can_diverge = False
    # It resists outliers in the response.
    is_robust = False
    takes_two_levels = False
    # What the prediction intervals are for depends on the new rows' weights.
    is_location = False
    # How many rows a kink in the loss has made the fit pass through.
    exact_rows = 0
    # The leverage-corrected covariances HC2 and HC3 are defined.
    has_hat_matrix = True
    # The variance over the law's own, where counts learn it beside a curve: quasi-likelihood's φ.
    overdispersion = 1.0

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

    def mean(self, eta: Array) -> Array:
        """The prediction on the response's scale."""
        return eta

    def mean_slope(self, eta: Array) -> PerRow:
        """∂mean/∂η."""
        step = 1e-5 * np.maximum(np.abs(eta), 1)
        return (self.mean(eta + step) - self.mean(eta - step)) / (2 * step)

    def check(self, label: str, y: Array, w: PerRow) -> str | None:
        """Refuse a response outside the family's range; return a warning for a doubtful one."""
        return None

    def loss(self, y: Array, eta: Array, w: PerRow) -> Array:
        """w ρ(y, η): `loss_scale` times the negative log-density, less any constant."""
        return -self.log_density(y, eta, w)

    def error(self, y: Array, eta: Array, w: PerRow) -> Array:
        """What cross-validation adds up, and divides by the total weight."""
        return self.loss(y, eta, w)

    def deviance(self, y: Array, eta: Array, w: PerRow) -> Array:
        """Twice the loss beyond that of a perfect fit, in which each row has its own η."""
        return 2 * (self.loss(y, eta, w) - least_losses(self, y, eta, w))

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

    def begun(self) -> Self:
        """The family, ready to learn the noise parameters that were left out."""
        return self.with_values(learnt=tuple(n for n in self.noise if getattr(self, n) is None))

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

    def for_tuning(self) -> Family:
        """A smooth family with fixed noise, to stand in for this fitted one along a path."""
        return self.with_values(learnt=())

    @property
    def loss_scale(self) -> float:
        """The loss over the negative log-density: σ² for Gaussian noise."""
        return 1.0

    @property
    def variance(self) -> float:
        """The noise variance at weight 1, if that is one number."""
        return np.nan

    def dispersion(self, nobs: int, edf: float) -> float:
        """φ in cov(β) = φ (XᵀWX + P)⁻¹."""
        return 1.0

    def shows_dispersion(self, y: Array) -> bool:
        """Whether these responses could vary more than the law allows, and be seen to."""
        return False

    def with_dispersion(self, dispersion: float) -> Self:
        """The family, once the evidence has found this dispersion beside a curve."""
        return self

    @property
    def has_quantiles(self) -> bool:
        """Whether it can give prediction intervals."""
        return type(self).quantile is not Family.quantile

    @property
    def target_quantile(self) -> float | None:
        """The quantile of the response that the fit aims at, if it aims at one."""
        return None

    @property
    def parameters(self) -> int:
        """How many noise parameters AIC and BIC count."""
        return len(self.learnt)

    @property
    def uses_t(self) -> bool:
        """Whether the dispersion is estimated, so that tests use t and not z."""
        return bool(self.learnt)

    def prediction_bound(self, share: float, eta: Array, se: Array, w: PerRow, df: float) -> Array:
        """A quantile of a new response, allowing for η's standard error. `df` is for t."""
        with np.errstate(divide="ignore", over="ignore"):
            noise = self.overdispersion / self.information(self.mean(eta), eta, w)
        # Move η by as much as its own error widens the noise.
        widening = se**2 / (np.sqrt(noise + se**2) + np.sqrt(noise))
        return self.quantile(share, eta + special.ndtri(share) * widening, w)

    def describe(self) -> str:
        return self.name

    def facts(self, goodness: Goodness) -> list[tuple[str, float]]:
        """The family's own rows of the summary."""
        return []

    def notes(self, goodness: Goodness) -> list[str]:
        return []


def refuse_values(label: str, y: Array, bad: Array, needs: str) -> None:
    if bad.any():
        raise InputError(
            f"the response {label!r} holds {listing(np.unique(y[bad]), 4)}, but {needs}"
        )
