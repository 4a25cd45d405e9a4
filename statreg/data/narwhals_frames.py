"""Polars and Arrow columns as pandas ones, through narwhals. Polars does not need pyarrow."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from statreg.data.columns import Labels, holds_containers, without_blanks
from statreg.errors import InputError
from statreg.linalg import Array


def wrapped(data: Any) -> Any:
    """The data as a narwhals frame."""
    try:
        frame = nw.from_native(data)
    except TypeError as error:
        raise InputError(
            "the data must be a pandas, polars or Dask DataFrame, an Arrow table or a dict of "
            f"columns, not {type(data).__name__}."
        ) from error
    # A polars frame can be edited in place; its clone shares the buffers but not the edits.
    return frame.clone() if isinstance(frame, nw.DataFrame) else frame


def may_view_numpy(frame: Any, names: Collection[str]) -> list[str]:
    """Those of these columns that polars or Arrow may have taken from NumPy with no copy."""

    def is_in_numpy(dtype: Any) -> bool:
        is_whole = dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)
        return is_whole or dtype.is_float() or dtype in (nw.Datetime, nw.Duration)

    schema = frame.collect_schema()
    return [name for name in names if is_in_numpy(schema[name])]


def converted(column: Any) -> tuple[Any, Labels | None]:
    """A narwhals column as an array of float64, or a Series; and if it is text, as labels too."""
    dtype = column.dtype
    if dtype == nw.Float64:
        return column.to_numpy(), None
    if dtype != nw.String:
        return _series(column), None
    codes, texts = _encoded(column)
    series = pd.Series(np.array([*texts, None], object).take(codes), dtype=object, copy=False)
    return series, without_blanks(codes, texts)


def _series(column: Any) -> pd.Series:
    dtype = column.dtype
    if dtype.is_nested():
        raise holds_containers(column.name)
    if dtype in (nw.Enum, nw.Categorical):
        return _categorical(column, getattr(dtype, "categories", None))
    if dtype in (nw.Int128, nw.UInt128):
        # NumPy has no such type. Python's integers keep large IDs apart, where floats would not.
        if max(abs(column.min() or 0), abs(column.max() or 0)) >= 2**63:
            return pd.Series(column.to_list(), dtype=object)
        column = column.cast(nw.Int64)
    if dtype.is_integer() and column.null_count():
        absent, filled = column.is_null().to_numpy(), column.fill_null(0).to_numpy()
        return pd.Series(pd.arrays.IntegerArray(filled, absent))
    values = column.to_numpy()
    series = pd.Series(values, dtype=object if values.dtype.kind in "OU" else None, copy=False)
    zone = getattr(dtype, "time_zone", None)
    return series.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else series


def _categorical(column: Any, order: Any) -> pd.Series:
    """Categories in their declared order, or else sorted, as pandas sorts them."""
    if column.implementation.is_pyarrow():
        series = column.to_native().to_pandas()
    else:
        codes, texts = _encoded(column.cast(nw.String))
        series = pd.Series(pd.Categorical.from_codes(codes, texts))
    if series.cat.ordered:
        return series
    return series.cat.set_categories(list(order) if order else series.cat.categories.sort_values())


def _encoded(column: Any) -> tuple[Array, list[str]]:
    """Codes and distinct texts, found natively: a Python string for each row is far slower."""
    texts = column.unique(maintain_order=True).drop_nulls().to_list()
    if not texts:
        return np.full(len(column), -1), texts
    codes = column.replace_strict(texts, list(range(len(texts))), return_dtype=nw.Int32)
    return codes.fill_null(-1).to_numpy(), texts
