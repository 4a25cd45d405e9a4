"""`contr.treatment` and its kin, which take R's arguments as well as formulaic's."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from formulaic.transforms.contrasts import (
    CustomContrasts,
    DiffContrasts,
    HelmertContrasts,
    PolyContrasts,
    SASContrasts,
    SumContrasts,
    TreatmentContrasts,
)

from statreg.errors import InputError, check_count
from statreg.linalg import Array


@dataclass(frozen=True)
class Sized:
    """Contrasts for `count` levels, as `contr.sum(3)`. `base` is a position, counted from 1."""

    contrasts: Any
    count: int
    base: int | None = None


@dataclass(frozen=True)
class Maker:
    """One of the `contr.` functions. A number in first place is R's count of the levels."""

    kind: type

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if "n" in keywords:
            args = (keywords.pop("n"), *args)
        if not args or not is_number(args[0]):
            return self.kind(*args, **keywords)
        count = check_count("the number of levels", args[0], 2)
        contrasts = self.kind(*args[1:], **keywords)
        if is_number(base := getattr(contrasts, "base", None)):
            return Sized(self.kind(), count, check_count("base", base, 1, count))
        return Sized(contrasts, count)


class Contr:
    """What `contr` stands for in a formula."""

    treatment = Maker(TreatmentContrasts)
    SAS = Maker(SASContrasts)
    sum = Maker(SumContrasts)
    helmert = Maker(HelmertContrasts)
    diff = Maker(DiffContrasts)
    poly = Maker(PolyContrasts)
    custom = CustomContrasts


class RecurrencePolyContrasts(PolyContrasts):
    """formulaic's numbers, which drift at high degrees. Files from 0.1.0 were fitted on them."""


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def for_levels(contrasts: Any, levels: list[Any]) -> Any:
    """formulaic's contrasts, with a base that was given by position or as printed looked up."""
    if isinstance(contrasts, Sized):
        if contrasts.base is not None and contrasts.count == len(levels):
            return replace(contrasts.contrasts, base=levels[contrasts.base - 1])
        contrasts = contrasts.contrasts
    if isinstance(contrasts, TreatmentContrasts) and isinstance(contrasts.base, str):
        return replace(contrasts, base=level_named(contrasts.base, levels))
    return contrasts


def level_named(name: Any, levels: list[Any]) -> Any:
    """The level that is `name`, or else the one that prints as it. If there is none, `name`."""
    if not isinstance(name, str) or name in levels:
        return name
    return next((level for level in levels if name in _spellings(level)), name)


def _spellings(level: Any) -> tuple[str, str]:
    """As it is in a coefficient's name, and as it is in a printed column."""
    text = str(level)
    short = text.removesuffix(" 00:00:00").removesuffix(".0")
    return text, text if isinstance(level, str) else short


def orthogonal_polynomials(scores: Any, count: int) -> Array:
    """The orthonormal polynomials of degrees 1 to `count` - 1, at the levels' scores.

    By Arnoldi's iteration: the three-term recurrence loses orthogonality at high degrees.
    """
    x = np.arange(count, dtype=float) if scores is None else np.asarray(scores, float)
    if x.shape != (count,) or len(np.unique(x[np.isfinite(x)])) < count:
        raise InputError(f"contr.poly needs a different finite score for each of {count} levels.")
    x = x - x.mean()
    Q = np.full((count, count), count**-0.5)
    for degree in range(1, count):
        column, lower = x * Q[:, degree - 1], Q[:, :degree]
        for _ in range(2):  # Gram-Schmidt twice is orthogonal to working precision
            column -= lower @ (lower.T @ column)
        Q[:, degree] = column / np.linalg.norm(column)
    return Q[:, 1:]
