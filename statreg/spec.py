"""What the user asked for, kept so that the same model can be fitted to other rows."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Any

from statreg.data.frame import Dataset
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
