"""A thin line for each of many groups, under the curve of their average."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from statreg.data.column_types import places_among
from statreg.design.rows import Rows
from statreg.errors import InputError, listing
from statreg.linalg import Array
from statreg.plot import canvas
from statreg.plot.conditioning import Conditioning
from statreg.plot.traces import on_axis
from statreg.tuning.dependence import Units

# More lines than this make a blot. A sample of them would pass for all, so none is drawn.
_MOST_LINES = 1000
# A line bends at no more than this many places across the plot.
_STEPS = 60


class GroupLines(NamedTuple):
    """Each line's places and heights and its colour; the legend's entries; and a caption."""

    lines: Sequence[tuple[Array, Array]] = ()
    colours: Sequence[Any] = ()
    style: Any = None
    entries: Sequence[tuple[Any, str]] = ()
    note: str = ""

    def draw(self, ax: Any, plan: Conditioning) -> str:
        if self.lines:
            to_number = ax.xaxis.convert_units
            segments = [np.c_[to_number(on_axis(plan.x, x)), y] for x, y in self.lines]
            collection = canvas.matplotlib("collections").LineCollection
            ax.add_collection(collection(segments, colors=self.colours, zorder=2, **self.style))
            ax.autoscale_view()
        return self.note


def of(plan: Conditioning, predict: Callable[[pd.DataFrame], Array]) -> GroupLines:
    """Each group's fit over its own rows, with the other columns at its own middle values."""
    if plan.lined is None or plan.rows is None:
        return GroupLines()
    rows, x, units = plan.rows, plan.x, Units.of(plan.rows, plan.lined)
    name, named = units.name, _named(plan, units)
    if not named and units.count > _MOST_LINES:
        return GroupLines(note=f"The {units.count:,} levels of {name} are too many for lines.")
    spacing = plan.spacing
    steps = np.round((spacing - spacing.min()) / (np.ptp(spacing) or 1) * _STEPS).astype(int)
    steps = x.places.astype(int) if x.levels else steps
    chosen = np.unique(units.codes * (steps.max() + 1) + steps, return_index=True)[1]
    chosen = chosen[np.isin(units.codes[chosen], [*named])] if named else chosen
    groups = units.codes[chosen]
    heights = predict(_along_lines(plan, rows, units, chosen))
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    lines = [*zip(*(np.split(v, starts[1:]) for v in (x.places[chosen], heights)), strict=True)]
    if all(len(places) < 2 for places, _ in lines):
        return GroupLines()  # x does not vary within the groups
    line, curves = canvas.matplotlib("lines").Line2D, len(plan.curves)
    if named:
        colours = canvas.colours(curves + len(lines))[curves:]
        labels = (f"{name} = {named[group]}" for group in groups[starts])
        entries = [(line([], [], color=c), label) for c, label in zip(colours, labels, strict=True)]
        return GroupLines(lines, colours, {"linewidths": 1.4}, entries)
    palette = [*canvas.colours(curves), canvas.GREY] if plan.by else [canvas.GREY]
    # A group takes a curve's colour only if all its rows are that curve's.
    membership = plan.membership[_middle_rows(units, plan.membership)]
    membership[units.codes[membership[units.codes] != plan.membership]] = -1
    membership = membership[groups[starts]]
    style = {"linewidths": 0.7, "alpha": np.interp(np.log10(len(lines)), [1, 3], [0.6, 0.12])}
    entry = line([], [], color=canvas.GREY, linewidth=0.7), f"each {name} ({len(lines):,})"
    return GroupLines(lines, [palette[at] for at in membership], style, [entry])


def _along_lines(plan: Conditioning, rows: Rows, units: Units, chosen: Array) -> pd.DataFrame:
    """The chosen rows' x, with the other columns at the middle of each row's group."""
    groups, columns = units.codes[chosen], {plan.x.name: plan.x.series.array[chosen]}
    for covariate in plan.others:
        if covariate.is_text or (covariate is not plan.by and plan.given(covariate)):
            columns[covariate.name] = plan.held[covariate.name]
        else:
            middles = _middle_rows(units, covariate.places)[groups]
            columns[covariate.name] = covariate.series.array[middles]
    for term in rows.design.grouped:
        # A random term that crosses these groups is left at its mean, and an absorbed one is held.
        other = Units.of(rows, term.columns)
        if not term.is_random or other.nest(units.codes):
            middles = rows.in_frame(_middle_rows(units, other.codes)[groups])
            for column in term.columns:
                columns.setdefault(column, rows.frame.series(column).array[middles])
    return pd.DataFrame(columns)


def _named(plan: Conditioning, units: Units) -> dict[int, str]:
    """The codes and names of the groups that at= asks for."""
    if plan.chosen_groups is None or plan.rows is None or plan.lined is None:
        return {}
    firsts = plan.rows.in_frame(np.unique(units.codes, return_index=True)[1])
    levels = plan.rows.frame.series(plan.lined[0]).iloc[firsts].tolist()
    codes = places_among(levels, plan.chosen_groups)
    if stray := [level for level, code in zip(plan.chosen_groups, codes, strict=True) if code < 0]:
        raise InputError(
            f"at= has {listing(stray)} for {units.name!r}, whose levels are {listing(levels, 8)}."
        )
    return {code: canvas.value_text(levels[code]) for code in codes}


def _middle_rows(units: Units, values: Array) -> Array:
    """For each group, the row that holds its median."""
    sizes = np.bincount(units.codes)
    return np.lexsort((values, units.codes))[np.cumsum(sizes) - sizes + (sizes - 1) // 2]
