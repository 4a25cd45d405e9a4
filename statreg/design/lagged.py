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


def lags_of_response(design: Design) -> list[str]:
    """The lags that read the response's column, which make the model dynamic."""
    lags = [node for v in design.variables for node in descendants(v.node) if isinstance(node, Lag)]
    response = set(design.response.columns)
    return [
        lag.text
        for lag in lags
        if lag.periods > 0
        and any(isinstance(n, Column) and n.text in response for n in descendants(lag.args[0]))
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
