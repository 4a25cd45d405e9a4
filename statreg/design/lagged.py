"""Terms that take values from other rows: where they go wrong, and where they carry over."""

from __future__ import annotations

from collections.abc import Sequence

from statreg.design.layout import Design
from statreg.errors import InputError
from statreg.formula.calls import Call
from statreg.formula.functions import Method
from statreg.formula.lags import Lag
from statreg.formula.nodes import Column, Node, descendants

_SHIFTS = ("shift", "diff", "pct_change")


def check_lags(design: Design, clusters: Sequence[str]) -> None:
    """Refuse a lag that would run from one unit into the next, in a fit that declares groups."""
    if not design.learnt.whole_column:
        return
    units = [*clusters, *(name for term in design.grouped for name in term.columns)]
    for node in filter(_ignores_units, design.nodes if units else ()):
        raise InputError(
            f"{node.text} takes the row before, which may belong to another {units[0]}. Name the "
            f"units and the periods, as in lag(x, by={units[0]}, time=year). For a single series, "
            "time= is enough."
        )


def lagged_responses(design: Design, factors: Sequence[tuple[str, ...]]) -> list[str]:
    """The lags of the response within units that one of the `factors` (by its columns) is of."""

    def columns(node: Node) -> set[str]:
        return {part.text for part in descendants(node) if isinstance(part, Column)}

    lags = [node for v in design.variables for node in descendants(v.node) if isinstance(node, Lag)]
    return [
        lag.text
        for lag in lags
        if lag.by is not None
        and lag.periods > 0
        and columns(lag.by) in map(set, factors)
        and columns(lag.args[0]) & set(design.response.columns)
    ]


def _ignores_units(node: Node) -> bool:
    if isinstance(node, Lag):
        return node.by is None and node.time is None
    if isinstance(node, Call) and isinstance(node.function, Method):
        return node.function.__name__ in _SHIFTS and ".groupby(" not in node.text
    return False


def check_new_rows(design: Design, in_memory: bool) -> None:
    """Refuse to predict by a term that needs the fitted rows. A lag by time needs only the new."""
    if not design.learnt.whole_column:
        return
    variables = *design.variables, *design.offsets, *(g.variable for g in design.groupings)
    for node in (node for variable in variables for node in descendants(variable.node)):
        by_time = isinstance(node, Lag) and node.time is not None
        if node.text in design.learnt.whole_column and not (by_time and in_memory):
            raise InputError(
                f"{node.text} depends on the other rows of its column, so it has no meaning for "
                "new rows. Make it a column of the data before fitting."
            )
