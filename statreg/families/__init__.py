"""Noise models. Each works row by row, and none sees the model matrix."""

from typing import Any

from statreg.families.base import Family
from statreg.families.counts import Binomial, Poisson
from statreg.families.location import Gaussian
from statreg.families.quantile import Laplace, Quantile
from statreg.families.robust import Huber, StudentT
from statreg.settings import resolve

__all__ = ["Binomial", "Family", "Gaussian", "Huber", "Laplace", "Poisson", "Quantile", "StudentT"]

FAMILIES: dict[str, type[Family]] = {
    "gaussian": Gaussian,
    "laplace": Laplace,
    "huber": Huber,
    "t": StudentT,
    "binomial": Binomial,
    "poisson": Poisson,
}


def as_family(value: Any) -> Family:
    return resolve("family", value, Family, FAMILIES)
