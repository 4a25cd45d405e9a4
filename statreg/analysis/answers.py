"""Functions of the coefficients with their standard errors, and the frames that report them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from statreg.analysis.weak_instruments import warn_if_weak
from statreg.errors import listing, warn
from statreg.fitted import FittedModel
from statreg.formula.text import backticked
from statreg.inference import wald
from statreg.inference.covariance import UNSEEN
from statreg.linalg import Array
from statreg.linalg.matrix import Matrix

# The columns of `wald.columns`; and those of a quantity for which zero is no special value.
TESTED = ("estimate", "se", "statistic", "p", "lower", "upper")
UNTESTED = ("estimate", "se", "lower", "upper")


class Answers(NamedTuple):
    """Some estimates, each with its standard error and the df of its t test."""

    value: Array
    se: Array
    df: Array

    @classmethod
    def of(
        cls, fit: FittedModel, value: Array, gradient: Matrix | Array, curved: bool = False
    ) -> Answers:
        """`by_delta_method`, with NaN unless the gradient is in the span of the model's rows."""
        rows = gradient if isinstance(gradient, Matrix) else Matrix(gradient.T)
        value = np.where(fit.estimate.undetermined(rows), np.nan, value)
        return cls.by_delta_method(fit, value, gradient, curved)

    @classmethod
    def by_delta_method(
        cls, fit: FittedModel, value: Array, gradient: Matrix | Array, curved: bool = False
    ) -> Answers:
        """√(gᵀVg), for each row g of derivatives by the shifted coefficients."""
        variance = fit.uncertainty.variances(gradient, curved=curved)
        se = wald.standard_errors(np.where(np.isfinite(value), variance, np.nan))
        warn_if_weak(fit, value, se, gradient)
        return cls(value, se, np.where(np.isnan(se), np.nan, fit.uncertainty.df_of(gradient)))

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
    if fit.uncertainty.unseen and (unseen := table["se"].isna().to_numpy() & ~undefined).any():
        which = listing(table.index[unseen].unique())
        warn(f"{subject} {which} have no standard error: they rest on {UNSEEN}")
