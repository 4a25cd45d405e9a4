"""Weights that are not precisions: counts of rows, and inverse chances of being sampled."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from statreg.data import columns
from statreg.data.frame import Dataset, Frame
from statreg.design.build import WEIGHTS
from statreg.design.repeated import RepeatedRows, check_repeats
from statreg.design.rows import Rows
from statreg.design.source import ModelRows
from statreg.design.variables import RowCounts, Variable
from statreg.errors import InputError, counted, listing
from statreg.linalg import Array

# `build`, for one formula and its settings.
Build = Callable[[Any], tuple[ModelRows, RowCounts]]

# Past this, a float no longer holds every whole number.
_MOST_COUNTED = 2**53
# A count that was computed, as a share times a total is, may be this share from whole.
_ROUNDING = 1e-12
# A column that is missing in the table's rows that the model does not use.
_USED = "the rows used"


@dataclass(frozen=True, eq=False, repr=False)
class _Weights:
    column: Any

    def __repr__(self) -> str:
        shown = repr(self.column) if isinstance(self.column, str) else "..."
        return f"{type(self).__name__}({shown})"


class Frequency(_Weights):
    """Each row stands for this many identical rows, and the fit is exactly that of all of them.

    `fittedvalues`, `resid` and the other results by row still have one value for each of the
    table's rows.

    Parameters
    ----------
    column
        Whole numbers: a column name, a Series (aligned by index) or an array.

    Examples
    --------
    >>> import statreg as sr
    >>> table = {"dose": [0, 0, 1, 1], "ill": [0, 1, 0, 1], "n": [70, 30, 85, 15]}
    >>> sr.fit("ill ~ dose", table, family="binomial", weights=sr.Frequency("n")).nobs
    200
    """


class Sampling(_Weights):
    """Survey weights: each is one over the chance that its row was sampled.

    Only their ratios matter. Standard errors are HC1 by default, and there is no likelihood.

    Parameters
    ----------
    column
        A column name, a Series (aligned by index) or an array.

    Examples
    --------
    >>> import statreg as sr
    >>> engel = sr.datasets.load("engel")
    >>> sr.fit("foodexp ~ income", engel, weights=sr.Sampling(1 / engel.income)).cov_type
    'HC1'
    """


def as_column(weights: Any, table: Dataset) -> tuple[str | None, Dataset]:
    """The name of the column that holds weights of any kind, and the data with that column."""
    values = weights.column if isinstance(weights, _Weights) else weights
    if weights is None or isinstance(values, str):
        return values, table
    return WEIGHTS, table.with_column(WEIGHTS, values)


def as_tally(table: Dataset, column: str) -> Frame:
    """The data, with each row standing for as many as the column counts."""
    if not isinstance(table, Frame):
        raise InputError(
            "Frequency weights are not done on a Dask frame. Collect the table with compute()."
        )
    counts = Variable.of_column(column).read(table)[0]
    with np.errstate(invalid="ignore"):
        whole = np.round(counts)
        is_count = np.isnan(counts) | ((whole >= 0) & (abs(counts - whole) <= _ROUNDING * whole))
    if not is_count.all():
        raise InputError(
            f"Frequency weights are counts of rows, but {listing(counts[~is_count].tolist(), 3)} "
            f"in {counted((~is_count).sum(), 'row')} cannot be. For survey weights use "
            "sr.Sampling, and for precisions pass the column itself."
        )
    if len(whole) and not whole.any():
        raise InputError("no rows are left to fit: every frequency is zero.")
    if np.nansum(whole) >= _MOST_COUNTED:
        raise InputError(f"the frequencies add up to more than {_MOST_COUNTED:,} rows.")
    # A row with no count is kept as one, to be dropped and counted as incomplete.
    return table.with_copies(np.nan_to_num(whole, nan=1.0).astype(np.int64))


def repeated(frame: Frame, most: int | None = None) -> tuple[Frame, Array]:
    """A tally's rows, each repeated up to `most` times, and their positions in it."""
    assert frame.copies is not None
    copies = frame.copies if most is None else np.minimum(frame.copies, most)
    if most is None:
        check_repeats(int(copies.sum()))
    origin = np.repeat(np.arange(len(frame)), copies)
    return frame.view(origin), origin


def repeated_rows(build: Build, frame: Frame) -> tuple[ModelRows, RowCounts]:
    """Learn the design from a tally's repeated rows, and lay it on the tally itself."""
    assert frame.copies is not None
    frame.hold()
    # Levels, and whether a row is alone in one, show in two copies as well as in all.
    some, origin = repeated(frame, 2)
    try:
        rows, counts = build(some)
    except InputError:
        # A lag takes a row's copies for one time given twice, which is not the user's mistake.
        _refuse_whole_columns(build(repeated(frame, 1)[0])[0])
        raise
    _refuse_whole_columns(rows)
    learnt = rows.design.learnt
    # Knots and means do not, and nor does the number of rows that were dropped for other reasons.
    if learnt.bases or learnt.constants or learnt.states or counts.weightless:
        some, origin = repeated(frame)
        rows, counts = build(some)
    assert isinstance(rows, Rows)
    used = np.zeros(len(frame), bool)
    used[origin[rows.row_mask.rows]] = True
    if counts.given != frame.copies.sum():
        counts = _recounted(counts, frame, used)
    marked = frame.with_column(_USED, np.where(used, 1.0, np.nan))
    required = Variable.of_column(_USED), *rows.design.instruments
    table = Rows.of(rows.design, marked, response=True, required=required)
    table.rounding = rows.rounding
    return RepeatedRows(table.with_frame(frame), frame.copies[used], counts), counts


def _refuse_whole_columns(rows: ModelRows) -> None:
    if texts := rows.design.learnt.whole_column:
        raise InputError(
            f"{texts[0]} depends on the other rows of its column, so it has no meaning under "
            "Frequency weights. Make it a column of the data before fitting."
        ) from None


def _recounted(counts: RowCounts, frame: Frame, used: Array) -> RowCounts:
    """The counts of all the copies, where the only rows left out are incomplete."""
    assert frame.copies is not None
    missing = dict(counts.missing)
    for name in missing.keys() & {*frame.names}:
        missing[name] = int(frame.copies[columns.missing(frame.values(name))].sum())
    given, incomplete = int(frame.copies.sum()), int(frame.copies[~used].sum())
    return replace(counts, given=given, incomplete=incomplete, missing=missing)


def sampled_rows(build: Build, table: Any) -> tuple[ModelRows, RowCounts]:
    """The rows, with weights of mean 1: so no σ, deviance or λ depends on the population's size."""
    rows, counts = build(table)
    weight, squares = rows.weight_sums()
    mean = weight / rows.n
    if abs(mean - 1) > _ROUNDING:
        rows, counts = build(table.with_column(WEIGHTS, table.series(WEIGHTS) / mean))
    rows.is_sampled = True
    rows.design_effect = squares / weight / mean
    return rows, counts
