"""A spreadsheet's last row of totals, which would outweigh all the real rows in a fit."""

from __future__ import annotations

import numpy as np

from statreg.data.frame import Frame
from statreg.design.rows import Rows
from statreg.errors import listing

_FEWEST_ADDED = 5


def total_row_warning(rows: Rows) -> str | None:
    """Say if the last row that is used adds up the rows above, in the response and a predictor."""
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
    if frame.series(name).dtype.kind not in "fiu":
        return False
    values = np.asarray(frame.values(name))
    total, above = values[last], values[:last]
    with np.errstate(all="ignore"):
        found = above.sum()
        found = found if found == found else np.nansum(above)
        # The file may have rounded the rows and their total apart.
        agrees = abs(found - total) < 1e-4 * abs(total)
    return bool(agrees and (above != 0).sum() >= _FEWEST_ADDED)
