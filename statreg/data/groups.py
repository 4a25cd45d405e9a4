"""Labels of groups, which may number millions: no step here loops over them in Python."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from statreg.data import columns
from statreg.data.column_types import sorted_levels
from statreg.data.columns import Labels, recoded, renumbered
from statreg.data.hints import level_warning
from statreg.linalg import Array

# Whole numbers are looked up in a table, and not hashed, if it has at most this many cells a row.
_TABLE_CELLS = 8
# Past this many levels, only those that differ in case or outer spaces are looked for.
_LEVELS_COMPARED = 1_000


def group_labels(series: pd.Series, name: str) -> Labels:
    """A column of any type as `Labels` whose levels are a sorted index of those that occur."""
    dtype = series.dtype
    if columns.is_categorical(dtype):
        values = columns.as_categorical(series).array
        return _without_blanks(values.codes.astype(np.intp), values.categories, declared=True)
    if isinstance(dtype, np.dtype) and dtype.kind in "iu" and dtype != np.uint64:
        codes, distinct = _factorised(series.to_numpy())
        return Labels(codes, pd.Index(distinct))
    is_text = pd.api.types.infer_dtype(series) == "string"
    if is_text and (shared := columns.shared_objects(series.array)):
        codes, distinct = pd.factorize(series.take(shared.rows), sort=True)
        return _without_blanks(codes.take(shared.codes), distinct)
    if is_text or (dtype.kind in "fiuM" and not columns.is_float32(dtype)):
        codes, distinct = pd.factorize(series, sort=True)
        return _without_blanks(codes, distinct)
    return indexed(columns.as_labels(series, name))


def indexed(labels: Labels) -> Labels:
    """Ordinary labels in the form of `group_labels`."""
    levels = pd.Index(labels.levels, tupleize_cols=False)
    if labels.declared:
        return only_present(Labels(labels.codes.astype(np.intp), levels, declared=True))
    order = pd.Index(sorted_levels(labels.levels), tupleize_cols=False)
    return only_present(Labels(recoded(labels.codes, order.get_indexer(levels)), order))


def crossed(factors: Sequence[Labels]) -> Labels:
    """The combinations that occur, as the levels of a `MultiIndex`."""
    if len(factors) == 1:
        return factors[0]
    absent = np.any([factor.codes < 0 for factor in factors], axis=0)
    rows = np.flatnonzero(~absent) if absent.any() else slice(None)
    codes, parts = factors[0].codes[rows], [np.arange(len(factors[0].levels))]
    for factor in factors[1:]:
        count = max(len(factor.levels), 1)
        codes, keys = _factorised(codes * count + factor.codes[rows])
        parts = [*(part[keys // count] for part in parts), keys % count]
    everywhere = np.full(len(absent), -1, np.intp)
    everywhere[rows] = codes
    levels = pd.MultiIndex([factor.levels for factor in factors], parts, verify_integrity=False)
    return Labels(everywhere, levels, any(factor.declared for factor in factors))


def spelling_warning(name: str, levels: pd.Index) -> str | None:
    """`level_warning` for groups: one that is spelt in two ways would count as two."""
    if isinstance(levels, pd.MultiIndex):
        return next(filter(None, (spelling_warning(name, part) for part in levels.levels)), None)
    if levels.inferred_type != "string":
        return None
    if len(levels) > _LEVELS_COMPARED:
        levels = levels[levels.str.strip().str.lower().duplicated(keep=False)][:_LEVELS_COMPARED]
    return level_warning(name, tuple(levels))


def only_present(labels: Labels) -> Labels:
    """The same labels, less the levels that no row holds."""
    return _keeping(labels, labels.counts() > 0)


def _keeping(labels: Labels, kept: Array) -> Labels:
    if kept.all():
        return labels
    return Labels(renumbered(labels.codes, kept), labels.levels[kept], labels.declared)


def _without_blanks(codes: Array, levels: pd.Index, declared: bool = False) -> Labels:
    labels = Labels(codes, levels, declared)
    if levels.inferred_type == "string":
        labels = _keeping(labels, np.asarray(levels.str.strip() != "", bool))
    elif levels.dtype.kind == "f":  # Arrow tells NaN from a missing value
        labels = _keeping(labels, ~np.isnan(levels.to_numpy(float, na_value=np.nan)))
    return only_present(labels) if declared else labels


def _factorised(values: Array) -> tuple[Array, Array]:
    """Whole numbers' places among their sorted distinct values, and those values."""
    low, high = (int(values.min()), int(values.max())) if len(values) else (0, 0)
    if high - low > _TABLE_CELLS * len(values):
        return pd.factorize(values, sort=True)
    codes = np.subtract(values, low, dtype=np.intp) if low else values.astype(np.intp, copy=False)
    present = np.zeros(high - low + 1, bool)
    present[codes] = True
    distinct = np.flatnonzero(present)
    if len(distinct) < len(present):
        codes = (np.cumsum(present) - 1).take(codes)
    return codes, distinct + low
