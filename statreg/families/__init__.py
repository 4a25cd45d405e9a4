"""Noise models. Each works row by row, and none sees the model matrix."""

from collections.abc import Callable
from functools import partial
from typing import Any

from statreg.errors import InputError
from statreg.families.amounts import Gamma, Tweedie
from statreg.families.base import Family
from statreg.families.beta import Beta
from statreg.families.counts import Binomial, Poisson
from statreg.families.location import Gaussian, LogLinkGaussian
from statreg.families.mm import MM
from statreg.families.negative_binomial import NegativeBinomial
from statreg.families.quantile import Laplace, Quantile
from statreg.families.robust import Huber, StudentT
from statreg.settings import resolve

__all__ = [
    "Family", "Gaussian", "LogLinkGaussian", "Laplace", "Quantile", "Huber", "StudentT", "MM",
    "Binomial", "Poisson", "NegativeBinomial", "Gamma", "Tweedie", "Beta",
]  # fmt: skip

FAMILIES: dict[str, Callable[[], Family]] = {
    "gaussian": Gaussian,
    "laplace": Laplace,
    "huber": Huber,
    "t": StudentT,
    "mm": MM,
    "binomial": Binomial,
    "probit": partial(Binomial, "probit"),
    "poisson": Poisson,
    "negbin": NegativeBinomial,
    "gamma": Gamma,
    "tweedie": Tweedie,
    "beta": Beta,
}

# What other packages call a family, and how it is written here.
_OTHER_NAMES = {
    "logistic": "family='binomial'",
    "logit": "family='binomial'",
    "cloglog": "family=sr.Binomial(link='cloglog')",
    "quasibinomial": "family='binomial' with cov='quasi'",
    "quasipoisson": "family='poisson' with cov='quasi'",
}


def as_family(value: Any) -> Family:
    if isinstance(value, str) and value in _OTHER_NAMES:
        raise InputError(f"there is no family {value!r}. Use {_OTHER_NAMES[value]}.")
    return resolve("family", value, Family, FAMILIES)
