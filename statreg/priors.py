"""Priors on the coefficients. Each is a penalty λ (a‖β‖₁ + (1 − a)/2 ‖β‖²)."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from statreg.errors import InputError, check_choice, check_number
from statreg.linalg import Array, PerRow
from statreg.settings import Settings, resolve


class Penalty(NamedTuple):
    """Σ l1ⱼ |βⱼ| + ½ Σ l2ⱼ βⱼ²: all that a solver knows of the priors."""

    l1: Array
    l2: Array
    # Whether the free columns have Jeffreys' prior. None gives it to them if the rows separate.
    jeffreys: bool | None = False

    @classmethod
    def none(cls, width: int) -> Penalty:
        return cls(np.zeros(width), np.zeros(width))

    @property
    def free(self) -> Array:
        return (self.l1 == 0) & (self.l2 == 0)

    def among(self, chosen: Array) -> Penalty:
        return Penalty(self.l1[chosen], self.l2[chosen], self.jeffreys)

    def times(self, factor: float) -> Penalty:
        return Penalty(self.l1 * factor, self.l2 * factor, self.jeffreys)

    def value(self, coef: Array) -> float:
        return float(self.l1 @ np.abs(coef) + 0.5 * (self.l2 * coef) @ coef)

    def subgradient(self, coef: Array, inner: Array) -> Array:
        """The value that each of Xᵀψ should have at the optimum, or the nearest such value."""
        at_zero = np.minimum(np.maximum(inner, -self.l1), self.l1)
        return np.where(coef == 0, at_zero, self.l1 * np.sign(coef) + self.l2 * coef)

    def violations(self, coef: Array, inner: Array, norms: PerRow = 1.0) -> Array:
        """How far each of Xᵀψ is from that value, over its column's norm (the KKT conditions)."""
        return np.abs(inner - self.subgradient(coef, inner)) / np.where(norms > 0, norms, np.inf)

    def log_density(self, coef: Array, loss_scale: float) -> float:
        """The log of the normalised prior ∝ exp(−penalty / loss_scale). Flat columns add 0."""
        l1, l2, _ = self.among(~self.free).times(1 / loss_scale)
        with np.errstate(divide="ignore", invalid="ignore"):
            # ∫ exp(−l1 |β| − l2 β²/2) dβ, with and without the square.
            curved = np.sqrt(2 * np.pi / l2) * special.erfcx(l1 / np.sqrt(2 * l2))
            mass = np.where(l2 > 0, curved, 2 / l1)
        return -self.value(coef) / loss_scale - float(np.log(mass).sum())


class Prior(Settings):
    """The base class of priors. `lam` is λ, and `l1_ratio` is a."""

    name: str
    lam: float | None
    l1_ratio: float
    standardize: bool
    by: str | None

    @property
    def given_scale(self) -> float | None:
        """If the prior was given by its own scale: the family's `loss_scale` over λ."""
        return None

    @property
    def is_learnt(self) -> bool:
        """Whether the strength is still to be chosen from the data."""
        return self.lam is None and self.given_scale is None

    def _check(self, scale_name: str | None = None) -> None:
        given = [n for n in ("lam", scale_name, "by") if n and getattr(self, n) is not None]
        if len(given) > 1:
            raise InputError(f"{' and '.join(given)} each set the penalty's size: give only one.")
        if self.lam is not None:
            check_number("lam", self.lam, closed=True)
        if scale_name in given:
            check_number(scale_name, getattr(self, scale_name))
        if self.by is not None:
            methods = ["loo", "cv", "1se"] if self.l1_ratio else ["loo", "cv", "1se", "evidence"]
            check_choice("by", self.by, methods)
        check_choice("standardize", self.standardize, [True, False])


@dataclass(frozen=True)
class Flat(Prior):
    """No penalty: maximum likelihood."""

    name = "flat"
    lam = l1_ratio = 0.0
    standardize = False
    by = None


@dataclass(frozen=True)
class Jeffreys(Prior):
    """Jeffreys' prior, ∝ |XᵀWX|^½, for successes and counts: Firth's estimate, as in R's logistf.

    It is finite even if the data separate, and such data get it by default. Intervals and
    p-values come from the profile of the penalised likelihood.

    Examples
    --------
    >>> import statreg as sr
    >>> trial = {"treated": [0] * 20 + [1] * 20, "died": [1] * 8 + [0] * 32}
    >>> fit = sr.fit("died ~ treated", trial, family="binomial", prior="jeffreys")
    >>> fit.tidy().loc["treated", ["estimate", "lower", "upper", "p"]].round(4).tolist()
    [-3.3279, -8.2221, -1.1045, 0.0011]
    """

    name = "jeffreys"
    lam = l1_ratio = 0.0
    standardize = False
    by = None


@dataclass(frozen=True)
class Ridge(Prior):
    """The Gaussian prior: the penalty is λ/2 ‖β‖², and least squares becomes (XᵀX + λI)⁻¹Xᵀy.

    Parameters
    ----------
    lam
        λ. Left out, it is chosen from the data.
    sd
        Instead of `lam`: β ~ N(0, sd²) on the raw coefficients, so that λ = σ²/sd².
    standardize
        Penalise the coefficients of columns scaled to unit standard deviation.
    by
        How λ is chosen: `"loo"`, `"cv"`, `"1se"` or `"evidence"`. The default is exact
        leave-one-out where it has a closed form, and else 10-fold cross-validation.

    Examples
    --------
    >>> import statreg as sr
    >>> fit = sr.fit("stackloss ~ .", sr.datasets.load("stackloss"), prior=sr.Ridge(5.0))
    >>> round(fit.edf, 2)
    3.1
    """

    lam: float | None = None
    _: KW_ONLY
    sd: float | None = None
    standardize: bool = True
    by: str | None = None

    name = "ridge"
    l1_ratio = 0.0

    def __post_init__(self) -> None:
        self._check("sd")

    @property
    def given_scale(self) -> float | None:
        return self.sd and self.sd**2


@dataclass(frozen=True)
class Lasso(Prior):
    """The Laplace prior: the penalty is λ‖β‖₁, and some coefficients are exactly zero.

    Parameters
    ----------
    lam
        λ, which is glmnet's times the number of rows. Left out, it is chosen from the data.
    scale
        Instead of `lam`: β ~ Laplace(0, scale) on the raw coefficients, so that λ = σ²/scale.
    standardize
        Penalise the coefficients of columns scaled to unit standard deviation.
    by
        How λ is chosen: `"cv"` (10-fold, the default), `"1se"` or `"loo"`.

    Examples
    --------
    >>> import statreg as sr
    >>> fit = sr.fit("stackloss ~ .", sr.datasets.load("stackloss"), prior=sr.Lasso(20.0))
    >>> float(fit.params["acidconc"])
    0.0
    """

    lam: float | None = None
    _: KW_ONLY
    scale: float | None = None
    standardize: bool = True
    by: str | None = None

    name = "lasso"
    l1_ratio = 1.0

    def __post_init__(self) -> None:
        self._check("scale")

    @property
    def given_scale(self) -> float | None:
        return self.scale


@dataclass(frozen=True)
class ElasticNet(Prior):
    """Both penalties: λ (a‖β‖₁ + (1 − a)/2 ‖β‖²), where a is `l1_ratio`. See `Lasso`.

    Examples
    --------
    >>> import statreg as sr
    >>> prior = sr.ElasticNet(10.0, l1_ratio=0.8)
    >>> sr.fit("stackloss ~ .", sr.datasets.load("stackloss"), prior=prior).prior.lam
    10.0
    """

    lam: float | None = None
    _: KW_ONLY
    l1_ratio: float = 0.5
    standardize: bool = True
    by: str | None = None

    name = "elastic net"

    def __post_init__(self) -> None:
        check_number("l1_ratio", self.l1_ratio, 0, 1, closed=True)
        self._check()


@dataclass(frozen=True)
class Smoothing(Prior):
    """A fitted smooth's prior. `lam` is the noise's variance over the curve's.

    Its shape is learnt from the data, so given to `fit` it asks for a smooth and learns it again.
    """

    lam: float | None

    name = "smooth"
    l1_ratio = 0.0
    standardize = False
    by = "evidence"


class TermPriors(dict[str, Prior]):
    """Fitted priors by term. With only one, `lam` is its λ."""

    @property
    def lam(self) -> float | None:
        if len(self) != 1:
            raise AttributeError(f"each term has its own lambda: use prior[{[*self][0]!r}].lam")
        return next(iter(self.values())).lam


PRIORS = {
    "flat": Flat,
    "jeffreys": Jeffreys,
    "ridge": Ridge,
    "lasso": Lasso,
    "elasticnet": ElasticNet,
}


def as_prior(value: Any) -> Prior:
    return resolve("prior", value, Prior, PRIORS)


def asks_for_jeffreys(setting: Any) -> bool | None:
    """`Penalty.jeffreys` for a value of `prior=`. Only "flat" rules that prior out."""
    if setting is None or isinstance(setting, Mapping):
        return None
    prior = as_prior(setting)
    return isinstance(prior, Jeffreys) if isinstance(prior, Flat | Jeffreys) else None
