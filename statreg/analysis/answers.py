"""Functions of the coefficients with their standard errors, and the frames that report them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from statreg.analysis.grid import mean_name
from statreg.errors import listing, warn
from statreg.fitted import FittedModel
from statreg.formula.text import backticked
from statreg.inference import wald
from statreg.inference.covariance import UNSEEN
from statreg.linalg import Array, PerRow
from statreg.linalg.matrix import Matrix

# The columns of `wald.columns`; and those of a quantity for which zero is no special value.
TESTED = ("estimate", "se", "statistic", "p", "lower", "upper")
UNTESTED = ("estimate", "se", "lower", "upper")
# Along a direction that separates the data, a share of its growth below this is rounding.
_NO_GROWTH = 1e-8


class Answers(NamedTuple):
    """Some estimates, each with its standard error and the df of its t test."""

    value: Array
    se: Array
    df: Array

    @classmethod
    def by_delta_method(
        cls,
        fit: FittedModel,
        value: Array,
        gradient: Matrix | Array,
        curved: bool = False,
        added: PerRow = 0.0,
    ) -> Answers:
        """√(gᵀVg), for each row g of derivatives by the shifted coefficients.

        `added` is the variance that comes from the absorbed effects.
        """
        variance = fit.uncertainty.variances(gradient, curved=curved) + added
        se = wald.standard_errors(np.where(np.isfinite(value), variance, np.nan))
        return cls(value, se, np.where(np.isnan(se), np.nan, fit.uncertainty.df_of(gradient)))

    @classmethod
    def linear(cls, fit: FittedModel, X: Matrix, offset: Array, added: float = 0.0) -> Answers:
        """Xβ + offset: NaN where the data cannot determine it, and infinite where they separate."""
        estimate = fit.estimate
        value = X.times(estimate.coef) + offset
        if estimate.separates and (direction := estimate.separation_direction) is not None:
            sizes = np.sqrt(estimate.totals.column_squares / estimate.totals.weight)
            growth = X.times(direction) / np.abs(direction * sizes).max()
            value += np.where(np.abs(growth) > _NO_GROWTH, np.copysign(np.inf, growth), 0.0)
        value[estimate.undetermined(X)] = np.nan
        return cls.by_delta_method(fit, value, X, added=added)

    @classmethod
    def joined(cls, parts: Iterable[Answers]) -> Answers:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def labelled(
    index: pd.Index,
    labels: Mapping[str, Any],
    numbers: Mapping[str, Any],
    first: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """A result's frame. A label that is named like one of its own columns gets backticks."""
    first = first or {}
    own = {*first, *numbers, *index.names}
    labels = {backticked(name) if name in own else name: label for name, label in labels.items()}
    return pd.DataFrame({**first, **labels, **numbers}, index)


def described(
    table: pd.DataFrame,
    fit: FittedModel,
    kind: str,
    alpha: float,
    by: Sequence[str] = (),
    notes: Iterable[str] = (),
    **more: Any,
) -> pd.DataFrame:
    """The frame, with `attrs` that tell a reader, `sr.table` and the plots what it holds."""
    response = fit.design.response.label
    table.attrs = {"kind": kind, "response": response, "alpha": alpha, "by": [*by], **more}
    table.attrs["mean_name"] = mean_name(fit.design)
    table.attrs["covariance"] = fit.cov_type
    table.attrs["notes"] = tuple(filter(None, notes))
    return table


def warn_of_gaps(fit: FittedModel, table: pd.DataFrame, subject: str, or_else: str = "") -> None:
    """Say why a frame has NaN. The sentences start with `subject`, and then the rows' names."""
    undefined = table["estimate"].isna().to_numpy()
    if undefined.any():
        warn(
            f"{subject} {listing(table.index[undefined].unique())} are NaN: they depend on an "
            f"empty cell or an aliased coefficient{or_else}."
        )
    unseen = table["se"].isna().to_numpy() & ~undefined
    causes = [f"they rest on {UNSEEN}"] if fit.uncertainty.unseen else []
    if len(fit.cov.columns) > 1:
        causes.append("two-way clustering gives them a negative variance.")
    if causes and unseen.any():
        which = listing(table.index[unseen].unique())
        warn(f"{subject} {which} have no standard error: {' Or '.join(causes)}")
