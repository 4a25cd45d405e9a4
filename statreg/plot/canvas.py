"""What all the plots share: axes, literal text, colours, legends and clouds of points."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from statreg.errors import InputError, import_extra
from statreg.linalg import Array
from statreg.report import latex
from statreg.report.cells import printable, wrap

# Readable on a light background and on a dark one.
GREY = "0.5"
# More points than this only overprint. A cell of the thinning grid is about the size of a mark.
_SAMPLED_POINTS, _CELLS_A_SIDE = 4000, 120
# With more names than this along an axis, only about ten are written.
_MOST_TICKS = 30


def matplotlib(module: str) -> ModuleType:
    return import_extra(f"matplotlib.{module}", "matplotlib>=3.8")


def axes(ax: Any, height: float = 4.4) -> Any:
    """The user's Axes, or those of a new figure."""
    if ax is None:
        return panels(7, height)[0]
    if not isinstance(ax, matplotlib("axes").Axes):
        raise InputError(f"ax= must be one matplotlib Axes, not {type(ax).__name__}.")
    return ax


def several(ax: Any, count: int, height: float | None = None) -> list[Any]:
    """The user's `count` Axes, or those of a new figure with up to four in a row."""
    if ax is not None:
        if np.size(ax) != count:
            raise InputError(f"ax= needs {count} Axes, one for each panel, not {np.size(ax)}.")
        return [*map(axes, np.ravel(ax))]
    if count == 1:
        return panels(7, height or 4.4)
    down = -(-count // 4) if count != 4 else 2
    across = -(-count // down)
    made = panels(max(3.4 * across, 8), down * (height or 3.2), down, across)
    for spare in made[count:]:
        spare.remove()
    return made[:count]


def panels(width: float, height: float, down: int = 1, across: int = 1) -> list[Any]:
    """The Axes of a new figure, row by row."""
    _, made = matplotlib("pyplot").subplots(
        down, across, figsize=(width, height), layout="constrained", squeeze=False
    )
    for panel in made.flat:
        panel.spines[["top", "right"]].set_visible(False)
    return list(made.flat)


def literal(value: Any, width: int = 60) -> str:
    """Text that matplotlib draws as it is, on lines of at most `width` characters."""
    settings, lines = matplotlib("pyplot").rcParams, wrap(printable(str(value)), width)
    if settings["text.usetex"]:
        return "\n".join(map(latex.escape, lines))
    return "\n".join(lines).replace("$", r"\$" if settings["text.parse_math"] else "$")


def value_text(value: Any) -> str:
    if isinstance(value, pd.Timestamp) and value == value.normalize():
        return str(value.date())
    if isinstance(value, float | np.floating):
        return f"{value:.0f}" if 1e3 <= abs(float(value)) < 1e9 else f"{value:.4g}"
    return str(value) or "(no words)"


def _inches(ax: Any) -> float:
    return float(ax.bbox.width / ax.figure.dpi)


def name_axes(ax: Any, x: str, y: str) -> None:
    ax.set_xlabel(literal(x))
    ax.set_ylabel(literal(y, 45))


def name_places(ax: Any, names: Sequence[Any]) -> None:
    """Write names at 0, 1, 2, ... of the x axis, or at some of them if they are many."""
    places = range(0, len(names), 1 if len(names) <= _MOST_TICKS else len(names) // 10)
    room = int(13 * _inches(ax) / len(places))
    crowded = any(len(word) > room for place in places for word in str(names[place]).split())
    slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    width = 36 if crowded else max(room, 1)
    ax.set_xticks(places, [literal(names[place], width) for place in places], **slant)
    ax.set_xlim(-0.5, len(names) - 0.5)


def caption(ax: Any, sentences: Iterable[str]) -> None:
    """Small print under the x label, which leaves the title to the user."""
    if text := " ".join(filter(None, sentences)):
        ax.annotate(
            literal(text, max(int(16 * _inches(ax)), 30)),
            (0.5, 0),
            (0, -5),
            xycoords=ax.xaxis.label,
            textcoords="offset points",
            ha="center",
            va="top",
            fontsize="small",
            color=GREY,
            annotation_clip=False,
        )


def legend(ax: Any, entries: Sequence[tuple[Any, str]], outside: bool = False) -> None:
    if not entries:
        return
    beside = outside or len(entries) > 7
    place = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else {"loc": "best"}
    handles = [handle for handle, _ in entries]
    box = ax.legend(
        handles, ["-"] * len(entries), fontsize="small", framealpha=0.7, edgecolor="none", **place
    )
    # Set afterwards, as matplotlib leaves out an entry whose label starts with an underscore.
    for text, (_, label) in zip(box.get_texts(), entries, strict=True):
        text.set_text(literal(label, 36))


def colours(count: int) -> list[Any]:
    """The style's own colours, if it has enough."""
    pyplot = matplotlib("pyplot")
    cycle = pyplot.rcParams["axes.prop_cycle"].by_key().get("color", [])
    if count <= len(cycle):
        return cycle[:count]
    return list(pyplot.get_cmap("turbo")(np.linspace(0.05, 0.95, count)))


def dodges(count: int, step: float = 0.2) -> Array:
    """Steps aside that keep several marks at one whole number apart."""
    return (np.arange(count) - (count - 1) / 2) * min(step, 0.7 / count)


def whole_numbers() -> Any:
    return matplotlib("ticker").MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True)


def log_axis(axis: Any) -> None:
    """A log scale, with plain numbers on it. Ratios of 2 and 1/2 are equally far from 1."""
    ticker = matplotlib("ticker")

    class RoundRatios(ticker.LogLocator):  # type: ignore[name-defined,misc]
        def tick_values(self, low: float, high: float) -> Any:
            if high < 4 * low:
                return [tick for tick in ticker.MaxNLocator(6).tick_values(low, high) if tick > 0]
            self.set_params(subs=(1, 2, 5) if high < 1e3 * low else (1,))
            return super().tick_values(low, high)

    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    axis.set(major_locator=RoundRatios(), major_formatter="{x:g}")
    axis.set_minor_locator(ticker.NullLocator())


def within_view(axis: Any, values: Array) -> Array:
    """Take the finite values into an axis's view, and put the others at its edges."""
    shown = np.isfinite(values) & ((values > 0) | (axis.get_scale() != "log"))
    if shown.any():
        ends, is_x = [values[shown].min(), values[shown].max()], axis.axis_name == "x"
        axis.axes.update_datalim(np.c_[ends, ends], updatex=is_x, updatey=not is_x)
        axis.axes.autoscale_view()
    low, high = axis.get_view_interval()
    if not (shown | np.isnan(values)).all():
        axis.axes.set(**{f"{axis.axis_name}lim": (low, high)})
    return np.where(shown, values, np.clip(values, low, high))


def intervals(ax: Any, places: Array, numbers: Array, upright: bool = True) -> list[Any]:
    """Draw series of estimates and their intervals' ends, and return each series' marks.

    An arrow at the edge stands for what is infinite, and a hollow mark has no interval.
    """
    axis, bars = (ax.yaxis, ax.vlines) if upright else (ax.xaxis, ax.hlines)
    seen, marks = within_view(axis, numbers), []
    has_some = not np.isnan(numbers[..., 1:]).all()
    size = float(np.interp(np.log10(places.shape[1]), [1.6, 3], [1, 0.25]))

    def plot(places: Array, values: Array, mark: str, **style: Any) -> Any:
        x, y = (places, values) if upright else (values, places)
        return ax.plot(x, y, mark, **style)[0]

    for at, colour in enumerate(colours(len(places))):
        style = {"color": colour, "markersize": 5 * size}
        estimate, *ends = seen[at].T
        estimate = np.where(estimate == numbers[at, :, 0], estimate, np.nan)
        marks.append(plot(places[at], estimate, "o", **style))
        # Among intervals, a mark with none would pass for a very precise one.
        if (is_bare := np.isnan(ends[0]) & ~np.isnan(estimate)).any() and has_some:
            marks[-1].set_markevery((~is_bare).tolist())
            plot(places[at][is_bare], estimate[is_bare], "o", **style, fillstyle="none")
        bars(places[at], *ends, color=colour, linewidth=1.5 * size, alpha=size)
        is_cut = (seen[at] != numbers[at]) & ~np.isnan(numbers[at])
        edges = sorted(axis.get_view_interval())
        for edge, arrow in zip(edges, "v^" if upright else "<>", strict=True):
            if len(cut := places[at][(is_cut & (seen[at] == edge)).any(axis=1)]):
                plot(cut, np.full(len(cut), edge), arrow, color=colour, clip_on=False)
    return marks


def hollow_note(numbers: Array) -> str:
    """What to say of the marks that `intervals` draws hollow."""
    is_bare = np.isnan(numbers[..., 1]) & np.isfinite(numbers[..., 0])
    has_some = not np.isnan(numbers[..., 1:]).all()
    return "Hollow marks have no interval." if has_some and is_bare.any() else ""


def thinned(x: Array, y: Array) -> Array:
    """The points to draw: a sample, the extremes, and one wherever the sample leaves a gap."""
    finite = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if len(finite) <= 2 * _SAMPLED_POINTS:
        return finite
    x, y = x[finite], y[finite]
    across, up = ((v - v.min()) / (np.ptp(v) or 1) * (_CELLS_A_SIDE - 1) for v in (x, y))
    cells = across.astype(int) * _CELLS_A_SIDE + up.astype(int)
    sample = np.random.default_rng(0).choice(len(x), _SAMPLED_POINTS, replace=False)
    stand_in = np.full(_CELLS_A_SIDE**2, -1)
    stand_in[cells] = np.arange(len(x))
    stand_in[cells[sample]] = -1
    extremes = [x.argmin(), x.argmax(), y.argmin(), y.argmax()]
    return finite[np.unique(np.concatenate([sample, stand_in[stand_in >= 0], extremes]))]


def thinning_note(drawn: int, count: int) -> str:
    note = f"{drawn:,} of {count:,} rows drawn, the outlying ones included."
    return note if drawn < count else ""


def scatter(ax: Any, x: Array, y: Array, colour: Any = GREY, sizes: Any = 1.0) -> None:
    """A cloud whose marks get smaller and fainter as they get more."""
    digits = np.log10(len(x) + 1)
    area, alpha = np.interp(digits, [1.5, 3.7], [24, 5]), np.interp(digits, [1.5, 3.7], [0.7, 0.3])
    ax.scatter(
        x, y, area * sizes, color=colour, alpha=alpha, linewidths=0, rasterized=len(x) > 2000
    )
