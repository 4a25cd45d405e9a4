"""Training and held-out error: across candidate models, and across numbers of rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from statreg.errors import InputError, check_choice
from statreg.formula.text import sides
from statreg.linalg import Array
from statreg.plot import canvas
from statreg.selection.select import Selection

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Positive values that span more than this ratio get a logarithmic axis.
_WIDEST_LINEAR_SPAN = 30
# An error below this share of the median is an exact fit's rounding, and would stretch the axis.
_ROUNDING = 1e-10
_DESCRIPTIONS = ("formula", "family", "prior")
_LEARNING_CURVES = {
    "test_error": ("test error", "o-"),
    "train_error": ("training error", "o-"),
    "structural": ("structural error", "--"),
    "approximation": ("approximation error", ":"),
}


def selection(result: Selection, x: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw each candidate's training and held-out error, and ring the one chosen.

    Parameters
    ----------
    result
        What `sr.select` returned.
    x
        A key of its grid, by default the one with the most values. Each combination of the other
        keys gets a line. With no grid, the candidates are set side by side.

    Examples
    --------
    >>> import statreg as sr
    >>> result = sr.select("y ~ poly(x, {m})", sr.datasets.load("sine"), m=range(6))
    >>> sr.plot.selection(result).get_xlabel()
    'm'
    """
    if not isinstance(result, Selection):
        raise InputError(f"this plot needs a result of sr.select, not {type(result).__name__}.")
    table = result.table.reset_index(drop=True)
    counts = {key: table[key].astype(str).nunique() for key in (*result.grid, *_DESCRIPTIONS)}
    keys = [key for key in counts if key in result.grid or counts[key] > 1] or ["formula"]
    x = max(keys, key=lambda key: (key in result.grid, counts[key])) if x is None else x
    check_choice("x", x, keys)
    ax = canvas.axes(ax)
    places, is_ordered = _candidate_axis(ax, table[x])
    entries = _error_lines(ax, table, places, _line_labels(table, x, keys, result.grid), is_ordered)
    errors = table[["train_error", "cv_error"]].to_numpy(float)
    best = int(np.argmax(table["chosen"].to_numpy()))
    height = errors[best, int(np.isfinite(errors[best, 1]))]
    (ring,) = ax.plot(places[best], height, "o", markersize=13, fillstyle="none", color=canvas.GREY)
    canvas.legend(ax, [*entries, (ring, "chosen")])
    _error_axis(ax, errors)
    canvas.name_axes(ax, x, "1 − AUC" if result.loss == "auc" else f"Mean {result.loss} loss")
    failed = int(table["score"].isna().sum())
    unscored = f"No score for {failed} of the {len(table)} candidates." if failed else ""
    canvas.caption(ax, [f"Chosen by {result.method}.", unscored])
    return ax


def _candidate_axis(ax: Any, values: pd.Series) -> tuple[Array, bool]:
    """The candidates' places on the x axis, and whether those are numbers."""
    if values.dtype.kind not in "iuf":
        places, names = pd.factorize(values.map(canvas.value_text))
        # A response that all candidates share would only take up room.
        left, right = zip(*map(sides, names), strict=True)
        shared = values.name == "formula" and len({side.strip() for side in left}) == 1
        canvas.name_places(ax, [side.strip() for side in right] if shared else list(names))
        return places, False
    if values.min() > 0 and values.max() > _WIDEST_LINEAR_SPAN * values.min():
        ax.set_xscale("log")
    elif values.dtype.kind != "f":
        ax.xaxis.set_major_locator(canvas.whole_numbers())
    return values.to_numpy(float), True


def _line_labels(table: pd.DataFrame, x: str, keys: list[str], grid: Any) -> Array:
    """What tells apart the candidates that share a place on the x axis."""
    known, parts = table[[x]].astype(str), []
    for key in keys:
        wider = known.assign(**{key: table[key].astype(str)})
        if len(wider.drop_duplicates()) > len(known.drop_duplicates()):
            known = wider
            prefix = f"{key} = " if key in grid else ""
            parts.append([prefix + canvas.value_text(value) for value in table[key]])
    return np.array([", ".join(part[row] for part in parts) for row in range(len(table))])


def _error_lines(
    ax: Any, table: pd.DataFrame, places: Array, labels: Array, joined: bool
) -> list[tuple[Any, str]]:
    train, held_out, se = table[["train_error", "cv_error", "cv_se"]].to_numpy(float).T
    names, entries = list(dict.fromkeys(labels)), []
    colours, alone = canvas.colours(max(len(names), 2)), len(names) == 1
    solid = {"marker": "o", "markersize": 4, "linestyle": "-" if joined else "none"}
    dashed = solid | {"linestyle": "--" if joined else "none", "fillstyle": "none", "linewidth": 1}
    for name, colour, dodge in zip(names, colours, canvas.dodges(len(names)), strict=False):
        rows = np.flatnonzero(labels == name)
        rows = rows[np.argsort(places[rows], kind="stable")]
        x = places[rows] + dodge * (not joined)
        ax.plot(x, train[rows], color=colours[1] if alone else colour, **dashed)
        entries.append((ax.plot(x, held_out[rows], color=colour, **solid)[0], name))
        ax.vlines(x, (held_out - se)[rows], (held_out + se)[rows], color=colour, linewidth=1)
    line = canvas.matplotlib("lines").Line2D
    first, second = colours if alone else [canvas.GREY] * 2
    entries = [] if alone else entries
    if np.isfinite(held_out).any():
        entries.append((line([], [], color=first, **solid), "held out ± 1 SE"))
    return [*entries, (line([], [], color=second, **dashed), "training")]


def _error_axis(ax: Any, errors: Array) -> None:
    """An overfitted model's error can be thousands of times the rest."""
    errors = errors[np.isfinite(errors)]
    if not len(errors) or errors.min() < 0:
        return
    real = errors[errors > _ROUNDING * np.median(errors)]
    if len(real) and real.max() > _WIDEST_LINEAR_SPAN * real.min():
        ax.set_yscale("log")
        ax.set_ylim(real.min() / 1.5, real.max() * 2.5)


def learning_curve(curve: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw training and test error against the number of rows, with the parts of the error.

    Parameters
    ----------
    curve
        What `sr.learning_curve` returned.

    Examples
    --------
    >>> import statreg as sr
    >>> curve = sr.learning_curve("y ~ poly(x, 3)", sr.datasets.load("sine"), [20, 50, 100])
    >>> sr.plot.learning_curve(curve).get_xlabel()
    'Training rows'
    """
    if not {"size", "train_error", "test_error"} <= set(getattr(curve, "columns", ())):
        raise InputError(
            f"this plot needs the result of sr.learning_curve, not {type(curve).__name__}."
        )
    ax, curve, entries = canvas.axes(ax), curve.sort_values("size"), []
    drawn = [name for name in _LEARNING_CURVES if name in curve and curve[name].notna().any()]
    for name, colour in zip(drawn, canvas.colours(len(drawn)), strict=True):
        label, style = _LEARNING_CURVES[name]
        (line,) = ax.plot(curve["size"], curve[name], style, color=colour, markersize=4)
        entries.append((line, label))
    if curve["size"].max() > 8 * curve["size"].min():
        ax.set_xscale("log")
        ticker = canvas.matplotlib("ticker")
        decades = np.log10(curve["size"].max() / curve["size"].min())
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if decades < 3 else (1,)))
        ax.xaxis.set(major_formatter="{x:,.0f}", minor_formatter=ticker.NullFormatter())
    if curve["test_error"].max() > 8 * curve["test_error"].min():
        _error_axis(ax, curve[drawn].to_numpy(float))
    canvas.legend(ax, entries)
    canvas.name_axes(ax, "Training rows", "Mean squared error")
    return ax
