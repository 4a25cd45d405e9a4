"""The rows that say something of the coefficients, once absorbed factors have had their share.

A singleton is fitted exactly by its own effect, and would only inflate the counts of rows and
clusters (Correia 2015). A level whose responses are all zero, or all successes, has no finite
effect, and in the limit its rows are fitted exactly too.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from statreg.design.partitioned import PartitionedRows
from statreg.design.rows import Rows
from statreg.design.source import ModelRows
from statreg.design.variables import RowCounts
from statreg.errors import InputError, TooFewRowsError, counted, listing
from statreg.linalg import Array
from statreg.linalg.blocks import Block
from statreg.linalg.levels.connected import uninformative

# For each response, the way that η can run off while its likelihood rises; None if none can.
Recession = Callable[[Array], Array | None]


def informative(
    rows: ModelRows, counts: RowCounts, recession: Recession, singletons: bool = True
) -> tuple[ModelRows, RowCounts]:
    """The rows without `singletons` and levels that have no finite effect, and the new counts."""
    terms = rows.design.absorbed_terms
    if isinstance(rows, PartitionedRows):
        if len(terms) > 1:
            raise InputError(
                f"only one factor is absorbed on a Dask frame, not {len(terms)}. Keep the largest "
                "after the bar and add the others as C(name), or call compute() on the frame."
            )
        sizes, pulls = rows.sum(partial(_by_level, recession))
        endless = (np.abs(pulls) == sizes) & (sizes > 1)
        counts = _less(counts, rows, int((sizes == 1).sum()), int(sizes[endless].sum()))
        kept = (sizes > 1) & ~endless
        return rows if kept.all() else rows.with_levels(kept), counts
    assert isinstance(rows, Rows)
    alone, endless = uninformative(rows.groups, recession(rows.y), singletons)
    counts = _less(counts, rows, len(alone), len(endless))
    return _without(rows, np.concatenate([alone, endless])), counts


def without_separated(
    rows: ModelRows, counts: RowCounts, positions: Array, recession: Recession
) -> tuple[ModelRows, RowCounts]:
    """The same, once the solver has found rows that the columns and factors predict perfectly."""
    if not isinstance(rows, Rows):
        raise InputError(
            f"the data separate: {counted(len(positions), 'row')} can be predicted perfectly, so "
            "some estimates are infinite. Call compute() on the frame, and those rows are dropped."
        )
    counts = _less(counts, rows, 0, len(positions))
    return informative(_without(rows, positions), counts, recession)


def _by_level(recession: Recession, block: Block) -> tuple[Array, Array]:
    (factor,), ways = block.groups, recession(block.y)
    sizes = factor.blocks().ravel()
    return sizes, np.zeros(len(sizes)) if ways is None else factor.inner(ways)[:, 0]


def _less(counts: RowCounts, rows: ModelRows, alone: int, endless: int) -> RowCounts:
    counts = replace(
        counts, singletons=counts.singletons + alone, separated=counts.separated + endless
    )
    if counts.used:
        return counts
    factors = listing([term.label for term in rows.design.absorbed_terms])
    causes = {
        "alone in a level": counts.singletons,
        "predicted perfectly, as where a level's response never varies": counts.separated,
    }
    why = "; ".join(f"{counted(count, 'row')} {cause}" for cause, count in causes.items() if count)
    raise TooFewRowsError(f"no rows are left after absorbing {factors}: {why}.")


def _without(rows: Rows, positions: Array) -> Rows:
    if not len(positions):
        return rows
    rows = rows.subset(np.delete(np.arange(rows.n), positions)).without_empty_levels()
    for place, variable in enumerate(rows.design.variables):
        # Coefficients must not be measured from a reference level that has lost its rows.
        if variable.levels and (first := int(rows.inputs_of(place)[0].min())):
            rows = rows.with_first_level(place, first)
    return rows
