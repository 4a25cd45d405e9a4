"""The separate curves of a smooth that is crossed with a factor, as in `g + rbf(x):g`."""

from __future__ import annotations

import numpy as np

from statreg.design.layout import Design
from statreg.linalg import Array

# More curves than fit on a page are tested only together.
_MOST_CURVES = 60


def curves_by_level(design: Design, term: int) -> dict[str, Array]:
    """The mask of each curve's columns, by a name such as `rbf(x):g[a]`.

    There are none beside a common line or curve, from which these would only be departures.
    """
    inputs = [{c for at in t.variables for c in design.variables[at].columns} for t in design.terms]
    curves = {}
    for run in design.runs_in(design.terms[term].columns):
        if run.mixing is None or not 1 < len(run.mixing.fields) <= _MOST_CURVES:
            continue
        smooth, start = design.variables[run.parts[0].variable], run.columns.start
        if {*smooth.columns} in inputs:
            return {}
        for fields in filter(None, run.mixing.fields):
            level = design.names[start].removeprefix(f"{smooth.label}[{fields[0]}]")
            curves[smooth.label + level] = columns = np.zeros(len(design.names), bool)
            columns[start : start + len(fields)] = True
            start += len(fields)
    return curves
