"""Curves with their bands, over a cloud of points: what `fit` and `partial` draw."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from statreg.analysis.covariates import Covariate
from statreg.data.columns import as_durations
from statreg.linalg import Array, PerRow
from statreg.plot import canvas
from statreg.plot.conditioning import Conditioning

_BAND_OPACITY = 0.25


class Trace(NamedTuple):
    """A curve's heights, and the lower and upper ends of each band that it has."""

    middle: Array
    mean: Array | None = None
    prediction: Array | None = None

    def over(self, divisor: PerRow) -> Trace:
        bands = (None if band is None else band / divisor for band in self[1:])
        return Trace(self.middle / divisor, *bands)


class Points(NamedTuple):
    """A height for each of the shown rows, and what its mark's area follows."""

    y: Array
    weights: PerRow
    meaning: str = "weights"


def draw(
    ax: Any,
    plan: Conditioning,
    traces: list[Trace],
    points: Points | None,
    title: str,
    alpha: float,
    more: Sequence[tuple[Any, str]] = (),
) -> list[str]:
    """Draw the curves over the points, and return the notes on those. `more` is for the legend."""
    x, colours = plan.x, canvas.colours(len(traces))
    dodges = canvas.dodges(len(traces), 0.35) * (x.levels is not None)
    notes = [] if points is None else _points(ax, plan, points, colours, dodges)
    entries = []
    for curve, trace, colour, dodge in zip(plan.curves, traces, colours, dodges, strict=True):
        mark = _line if x.levels is None else _marks
        entries.append((mark(ax, on_axis(x, curve.places + dodge), trace, colour), curve.label))
    key = _key(plan, traces[0], colours[0] if plan.by is None else canvas.GREY, alpha)
    canvas.legend(ax, [*(entries if plan.by else ()), *more, *key])
    _name_axis(ax, x, plan.has_log_axis)
    ax.set_ylabel(canvas.literal(title, 45))
    return notes


def _name_axis(ax: Any, x: Covariate, in_logs: bool) -> None:
    if x.levels is not None:
        canvas.name_places(ax, x.levels)
    elif in_logs:
        canvas.log_axis(ax.xaxis)
    elif x.series.dtype.kind in "iu":
        ax.xaxis.set_major_locator(canvas.whole_numbers())
    elif x.is_time:
        dates, zone = canvas.matplotlib("dates"), getattr(x.series.iloc[0], "tzinfo", None)
        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(zone))
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, zone))
    ax.set_xlabel(canvas.literal(f"{x.name} (days)" if x.series.dtype.kind == "m" else x.name))


def on_axis(x: Covariate, places: Array) -> Array:
    return np.datetime64(0, "us") + as_durations(places) if x.is_time else places


def _points(
    ax: Any, plan: Conditioning, points: Points, colours: list[Any], dodges: Array
) -> list[str]:
    x, groups, (y, w, meaning) = plan.x, plan.membership, points
    drawn = canvas.thinned(np.where(groups >= 0, plan.spacing + dodges[groups], np.nan), y)
    places = (x.places + dodges[groups])[drawn]
    if x.levels is not None:
        # Beside the estimate, which they would otherwise bury.
        room = 0.3 if len(colours) == 1 else dodges[1] - dodges[0]
        places = places - room * np.random.default_rng(0).uniform(0.2, 0.7, len(drawn))
    weighted = np.ndim(w) and np.ptp(w) > 0
    sizes = np.clip(np.asarray(w)[drawn] / np.mean(w), 0.15, 8) if weighted else 1.0
    palette = canvas.matplotlib("colors").to_rgba_array(colours)
    colour = canvas.GREY if plan.by is None else palette[groups[drawn]]
    canvas.scatter(ax, on_axis(x, places), y[drawn], colour, sizes)
    thinning = canvas.thinning_note(len(drawn), int((groups >= 0).sum()))
    return [f"Areas show {meaning}." if weighted else "", thinning]


def _line(ax: Any, places: Array, trace: Trace, colour: Any) -> Any:
    (line,) = ax.plot(places, trace.middle, color=colour, linewidth=2, zorder=3)
    if trace.mean is not None:
        ax.fill_between(places, *trace.mean, color=colour, alpha=_BAND_OPACITY, linewidth=0)
    if trace.prediction is not None:
        ax.plot(places, trace.prediction.T, "--", color=colour, linewidth=0.9, alpha=0.8)
    return line


def _marks(ax: Any, places: Array, trace: Trace, colour: Any) -> Any:
    size = 1.0 if len(places) <= 40 else 0.25
    (marks,) = ax.plot(places, trace.middle, "o", color=colour, markersize=5 * size, zorder=3)
    if trace.mean is not None:
        ax.vlines(places, *trace.mean, color=colour, linewidth=3 * size**2, alpha=0.8)
    if trace.prediction is not None:
        ax.vlines(places, *trace.prediction, color=colour, linewidth=0.9 * size**2, linestyle="--")
    return marks


def _key(plan: Conditioning, trace: Trace, colour: Any, alpha: float) -> list[tuple[Any, str]]:
    """The legend's entries for the bands."""
    line, level = canvas.matplotlib("lines").Line2D, f"{100 * (1 - alpha):g}%"
    entries = []
    if trace.mean is not None:
        width, opacity = (7, _BAND_OPACITY) if plan.x.levels is None else (3, 0.8)
        band = line([], [], color=colour, linewidth=width, alpha=opacity, solid_capstyle="butt")
        kind = "credible" if plan.fit.estimate.is_map else "confidence"
        entries.append((band, f"{level} {kind}"))
    if trace.prediction is not None:
        entries.append((line([], [], color=colour, linewidth=0.9, ls="--"), f"{level} prediction"))
    return entries
