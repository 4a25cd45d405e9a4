"""The columns of `i()`, by level: what an event-study plot draws."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

import numpy as np

from statreg.design import coding
from statreg.design.layout import Design
from statreg.formula.factors import Indicators


class ByLevel(NamedTuple):
    """One coefficient for each of a factor's `levels`, in their order."""

    # The factor, as "period", and what it multiplies, as "treated"; or "" if it stands alone.
    factor: str
    times: str
    levels: list[Any]
    # Each level's place among the design's columns; None for a reference level, which is zero.
    columns: list[int | None]


def by_level(design: Design) -> list[ByLevel]:
    """A series for each `i()`; and for each column that it multiplies, if there are several."""
    found = []
    for run in design.runs:
        variables = [design.variables[part.variable] for part in run.parts]
        place = next((at for at, v in enumerate(variables) if isinstance(v.node, Indicators)), None)
        if place is None or run.mixing:
            continue
        factor, others = variables[place], run.parts[:place] + run.parts[place + 1 :]
        levels, sizes = factor.levels or [], [len(part.names) for part in run.parts]
        kept = coding.kept_levels(factor.label, factor.node, levels, run.parts[place].reduced)
        places = run.columns.start + np.arange(prod(sizes)).reshape(sizes, order="F")
        places = np.moveaxis(places, place, -1)
        for cell in np.ndindex(places.shape[:-1]):
            times = ":".join(part.names[at] for part, at in zip(others, cell, strict=True))
            own = dict(zip(kept, places[cell].tolist(), strict=True))
            found.append(ByLevel(factor.name, times, levels, [*map(own.get, range(len(levels)))]))
    return found
