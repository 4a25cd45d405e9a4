"""What the user asked for, kept so that the same model can be fitted to other rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

from statreg.data.frame import Dataset, Frame
from statreg.design.build import WEIGHTS, build
from statreg.design.scan import ResponseCheck
from statreg.design.source import ModelRows
from statreg.design.variables import RowCounts, Variable
from statreg.design.weights import (
    Frequency,
    Sampling,
    as_column,
    as_tally,
    repeated_rows,
    sampled_rows,
)
from statreg.families import Family
from statreg.inference.covariance import Covariance


@dataclass(frozen=True)
class FitSpec:
    """The arguments of `fit`, with nothing learnt. Weights and clusters are column names."""

    formula: str
    scope: Mapping[str, Any]
    family: Family
    prior: Any
    weights: str | None
    cov: Covariance
    missing: str
    # All that was passed as `functions=`, whether or not the formula uses it.
    functions: Mapping[str, Any] = field(default_factory=dict)
    # The column that `Frequency` or `Sampling` named. Frequencies are held by the data itself.
    frequency: str | None = None
    sampling: str | None = None
    # What the summary says of the search, if `select` chose this model.
    search: str = ""
    # A row alone in an absorbed level tells nothing of the slopes, but a fold predicts from it.
    drops_singletons: bool = True
    reml: bool = True

    @property
    def is_sampled(self) -> bool:
        return self.sampling is not None

    @property
    def precisions(self) -> str | None:
        """The column of weights, if they tell how noisy each row is."""
        return None if self.is_sampled else self.weights

    def describe_weights(self) -> str:
        column = self.frequency or self.sampling or self.weights or ""
        kind = " (frequency)" if self.frequency else " (sampling)" if self.is_sampled else ""
        return ("given" if column == WEIGHTS else column) + kind

    def weighted(self, table: Any) -> Dataset:
        """Data that has the user's columns, with its weights as `rows` reads them."""
        if self.frequency:
            return as_tally(table, self.frequency)
        if self.sampling and table.in_memory:
            Variable.of_column(self.sampling).read(table)  # so that an error has the user's name
        return table.with_column(WEIGHTS, table.series(self.sampling)) if self.sampling else table

    def rows(
        self, table: Dataset, check: ResponseCheck, required: Sequence[str] = ()
    ) -> tuple[ModelRows, RowCounts]:
        """The model's rows, among those that also have the `required` columns."""

        def built(data: Dataset, *counts: str) -> tuple[ModelRows, RowCounts]:
            return build(
                self.formula,
                data,
                self.scope,
                check,
                weights=self.weights,
                required=(*self.cov.columns, *counts, *required),
                drop_missing=self.missing == "drop",
                unlisted=self.frequency or self.sampling,
            )

        if (column := self.frequency) and isinstance(table, Frame) and table.copies is not None:
            return repeated_rows(lambda data: built(data, column), table)
        return sampled_rows(built, table) if self.is_sampled else built(table)


def with_weights(spec: FitSpec, weights: Any, table: Dataset) -> tuple[FitSpec, Dataset]:
    """Make weights of any kind a column of the data."""
    if weights is None:
        return spec, table
    column, table = as_column(weights, table)
    if isinstance(weights, Frequency):
        spec = replace(spec, frequency=column)
    elif isinstance(weights, Sampling):
        spec = replace(spec, weights=WEIGHTS, sampling=column)
    else:
        return replace(spec, weights=column), table
    return spec, table if column == spec.weights else spec.weighted(table)


def with_clusters(cov: Covariance, table: Dataset) -> tuple[Covariance, Dataset]:
    """Make each cluster that was given as a Series or an array a column of the data."""
    if all(isinstance(column, str) for column in cov.columns):
        return cov, table
    names = []
    for place, column in enumerate(cov.columns, 1):
        if not isinstance(column, str):
            name = f"{getattr(column, 'name', None) or 'cluster'} [{place}]"
            table, column = table.with_column(name, column), name
        names.append(column)
    cov = copy(cov)
    cov.columns = tuple(names)
    return cov, table
