"""Formulas and data that can be fitted, but probably do not say what the user meant."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd

from statreg.data.column_types import LABELS
from statreg.data.frame import Frame
from statreg.data.groups import spelling_warning
from statreg.design.layout import Design
from statreg.design.rows import Rows
from statreg.errors import InputError, listing

_MEANING = "a '|' absorbs factors, and does not list instruments as in R's ivreg"
# A total adds at least this many rows, and the file may have rounded it and them apart.
_FEWEST_ADDED, _TOTAL_ROUNDING = 5, 1e-4


def check_absorbed(design: Design) -> None:
    """Refuse what follows a bar if it reads as instruments, or as a measurement.

    ivreg's `y ~ x + w | z + w` would here absorb z and w, and silently leave x as it is.
    """
    formula = design.formula
    if not formula.absorbs or formula.instruments:
        return
    terms = design.absorbed_terms
    before = [term.name for term in design.terms if term.variables]
    numbers = [term for term in terms if term.is_numeric]
    after = [term.label for term in terms]
    shared = [name for name in before if name in after]
    own, added = ([n for n in names if n not in shared] for names in (before, after))
    inside = f"[{' + '.join(own) or 'x'} ~ {' + '.join(added) or 'z'}]"
    ours = f"{formula.response.label} ~ {' + '.join([*shared, inside])}"
    if shared and own and any(term.label in added for term in numbers):
        raise InputError(
            f"{shared[0]} is on both sides of the bar, but {_MEANING}. For two-stage least "
            f"squares, write {ours}. To absorb {shared[0]}, take it out before the bar."
        )
    for term in numbers:
        if term.levels.dtype.kind == "f" and np.modf(term.levels.to_numpy(float))[0].any():
            raise InputError(
                f"{term.label} holds numbers that are not whole, but {_MEANING}. For two-stage "
                f"least squares, write {ours}. If each value is a group, write | C({term.label})."
            )


def cluster_warnings(frame: Frame, names: Iterable[str]) -> list[str | None]:
    """A cluster that is spelt in two ways would count as two."""
    return [
        spelling_warning(name, pd.Index(frame.labels(name).levels, tupleize_cols=False))
        for name in names
        if frame.type_of(name).kind in LABELS
    ]


def total_row_warning(rows: Rows) -> str | None:
    """Say if the last row is a spreadsheet's totals, which would outweigh all the real rows."""
    frame, design = rows.frame, rows.design
    last = len(frame) - 1 if rows.positions is None else int(rows.positions[-1])
    if not _adds_up(frame, design.response.columns[0], last):
        return None
    added = [name for name in design.formula.columns if _adds_up(frame, name, last)]
    if len(added) < 2:
        return None
    return (
        f"The last row (index {listing([frame.index[last]])}) is the sum of the others in "
        f"{listing(added)}. It is fitted like any other; drop it if it is a row of totals."
    )


def _adds_up(frame: Frame, name: str, last: int) -> bool:
    if frame.dtype(name).kind not in "fiu":
        return False
    values = np.asarray(frame.values(name))
    total, above = values[last], values[:last]
    with np.errstate(all="ignore"):
        found = above.sum()
        found = found if found == found else np.nansum(above)
        agrees = abs(found - total) < _TOTAL_ROUNDING * abs(total)
    return bool(agrees and (above != 0).sum() >= _FEWEST_ADDED)
