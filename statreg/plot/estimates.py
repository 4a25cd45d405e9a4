"""Coefficients: with their intervals, and along a regularisation path."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from statreg.arguments import check_fit
from statreg.errors import InputError, check_choice, check_count, counted, listing
from statreg.linalg import Array
from statreg.notation import typeset
from statreg.plot import canvas
from statreg.result import Fit
from statreg.summary import alignment
from statreg.summary.alignment import Line
from statreg.tuning.path import Path

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# More grey paths than this only make a blot, and a slow one.
_MOST_PATHS = 300
_SCORES = {"evidence": "Log evidence", "loo": "Leave-one-out error"}


def coefficients(
    fits: Fit | Sequence[Fit] | Mapping[str, Fit],
    *,
    names: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    keep: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
    alpha: float = 0.05,
    most: int = 30,
    ax: Axes | None = None,
) -> Axes:
    """Draw the coefficients of one or more fits, in the data's units, with their intervals.

    The intercept, penalised bases and factors of over 20 columns are left out, unless `keep`
    names them or there is nothing else. So are aliased columns, and those that are zero.

    Parameters
    ----------
    fits, names, labels, keep, drop
        As for `sr.table`.
    alpha
        One minus the intervals' coverage. A fit with an L1 prior has none.
    most
        Of more coefficients than this, only the strongest are drawn: by |estimate| / SE, or by
        |estimate| where there is no SE.

    Examples
    --------
    >>> import statreg as sr
    >>> ax = sr.plot.coefficients(sr.fit("stackloss ~ .", sr.datasets.load("stackloss")))
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['airflow', 'watertemp', 'acidconc']
    """
    models, titles = alignment.named_fits(fits, names)
    lines, notes = _lines(models, alignment.as_labels(labels), keep, drop)
    # By fit, then coefficient: estimate, SE, lower and upper.
    numbers = np.array([_numbers(fit, model, lines, alpha) for model, fit in enumerate(models)])
    shown, omissions = _strongest(numbers, check_count("most", most))
    ax = canvas.axes(ax, 1.4 + len(shown) * (0.16 + 0.08 * len(models)))
    ax.axvline(0, color=canvas.GREY, linewidth=0.8)
    colours, entries = canvas.colours(len(models)), []
    for model, dodge in enumerate(canvas.dodges(len(models))):
        estimate, _, lower, upper = numbers[model, shown].T
        heights = np.arange(len(shown)) + dodge
        (marks,) = ax.plot(estimate, heights, "o", color=colours[model], markersize=5)
        ax.hlines(heights, lower, upper, color=colours[model])
        entries.append((marks, titles[model]))
    ax.set_yticks(range(len(shown)), [canvas.literal(typeset(lines[at].label), 44) for at in shown])
    ax.set_ylim(len(shown) - 0.5, -0.5)
    canvas.legend(ax, entries if len(models) > 1 else [], outside=True)
    with_errors = [fit for fit in models if fit.uncertainty.matrix is not None]
    kinds = sorted({"confidence" if fit.has_tests else "credible" for fit in with_errors})
    interval = f", with {100 * (1 - alpha):g}% {' or '.join(kinds)} interval" if kinds else ""
    ax.set_xlabel(canvas.literal(f"Estimate{interval}"))
    no_errors = "An L1 prior gives no intervals." if any(f.estimate.has_l1 for f in models) else ""
    canvas.caption(ax, [*omissions, *notes, no_errors])
    return ax


def _lines(fits: list[Fit], labels: Any, keep: Any, drop: Any) -> tuple[list[Line], list[str]]:
    lines, hidden = alignment.chosen(alignment.line_up(fits, labels), keep, drop), []
    if keep is None:
        lines = [line for line in lines if line.name != "Intercept"] or lines
        if not all(line.is_bulky for line in lines):
            hidden = [line.label for line in lines if line.is_bulky]
            lines = [line for line in lines if not line.is_bulky]
    columns = [column for line in lines for column in line.columns.values() or [line]]
    return columns, [f"Not drawn: {', '.join(hidden)}."] if hidden else []


def _numbers(fit: Fit, model: int, lines: list[Line], alpha: float) -> Array:
    values = fit.tidy(alpha)[["estimate", "se", "lower", "upper"]].to_numpy()
    return np.vstack([values, np.full(4, np.nan)])[[line.places.get(model, -1) for line in lines]]


def _strongest(numbers: Array, most: int) -> tuple[Array, list[str]]:
    """The places of the coefficients to draw, and notes on the rest."""
    estimates, errors = numbers[..., 0], numbers[..., 1]
    present = ~np.isnan(estimates)
    if not present.any():
        raise InputError("no estimated coefficient is left to draw. Change keep= or drop=.")
    aliased, zero = ~present.any(axis=0), ~np.nan_to_num(estimates).any(axis=0)
    zero &= ~aliased & np.isnan(errors).all(axis=0) & ~zero.all()
    shown = np.flatnonzero(~aliased & ~zero)
    notes = [
        f"{counted(int(mask.sum()), 'coefficient')} {state}."
        for mask, state in ((zero, "exactly zero"), (aliased, "aliased"))
        if mask.any()
    ]
    if len(shown) <= most:
        return shown, notes
    by_errors = (errors[present] > 0).all()
    strength = np.nanmax(np.abs(estimates / errors if by_errors else estimates)[:, shown], axis=0)
    top = shown[np.argsort(-strength, kind="stable")[:most]]
    measure = "|estimate| / SE" if by_errors else "|estimate|"
    notes.insert(0, f"The {most} of {len(shown):,} with the largest {measure}.")
    return top[np.argsort(-np.nanmean(estimates[:, top], axis=0))], notes


def path(
    fit: Fit,
    term: str | None = None,
    *,
    panel: str = "coefficients",
    named: int = 8,
    ax: Axes | None = None,
) -> Axes:
    """Draw the coefficients, or their score, at each strength λ that was tried.

    Coefficients are on the scale that the penalty sees: per standard deviation of a column that
    it standardises. A dotted line marks the chosen λ.

    Parameters
    ----------
    term
        Which prior's path, as in the `term` column of `fit.path`; by default the first.
    panel
        `"coefficients"`, or `"score"` for the held-out error or log evidence.
    named
        How many of the coefficients that are largest at the chosen λ get a colour and a name.

    Examples
    --------
    >>> import statreg as sr
    >>> model = sr.fit("stackloss ~ .", sr.datasets.load("stackloss"), prior="lasso")
    >>> sr.plot.path(model).get_xscale()
    'log'
    """
    check_fit(fit)
    check_choice("panel", panel, ["coefficients", "score"])
    named = check_count("named", named, 0)
    if not fit.paths:
        raise InputError(
            "this fit learnt no strength, so it has no path. "
            "Use a prior with lam left out, such as prior='lasso'."
        )
    term = next(iter(fit.paths)) if term is None else term
    check_choice("term", term, fit.paths)
    tried, ax = fit.paths[term], canvas.axes(ax)
    entries: list[tuple[Any, str]]
    if panel == "score":
        title, entries, note = _score(ax, tried), [], ""
    else:
        title, entries, note = _coefficient_paths(ax, fit, term, named)
    mark = ax.axvline(tried.lam, color=canvas.GREY, linestyle=":")
    ax.set_xscale("log")
    chosen = f"chosen λ = {canvas.value_text(tried.lam)}"
    canvas.legend(ax, [*entries, (mark, chosen)], outside=bool(entries))
    canvas.name_axes(ax, "Strength λ" if term == "all terms" else f"Strength λ on {term}", title)
    others = [name for name in fit.paths if name != term]
    canvas.caption(ax, [note, f"Other paths: {listing(others)}." if others else ""])
    return ax


def _score(ax: Any, tried: Path) -> str:
    colour = canvas.colours(1)[0]
    ax.plot(tried.lams, tried.scores, color=colour)
    title = _SCORES.get(tried.by, "Cross-validated error")
    if np.isnan(tried.errors).all():
        return title
    ends = tried.scores - tried.errors, tried.scores + tried.errors
    ax.fill_between(tried.lams, *ends, color=colour, alpha=0.2, linewidth=0)
    return f"{title} ± 1 SE"


def _coefficient_paths(ax: Any, fit: Fit, term: str, named: int) -> tuple[str, Any, str]:
    tried, group = fit.paths[term], next(group for group in fit.groups if group.name == term)
    scales = group.column_scales(fit.design)
    peaks = np.abs(tried.coefs).max(axis=0) * scales
    order = np.lexsort((-peaks, -np.abs(tried.coefs[tried.chosen]) * scales))
    order = order[peaks[order] > 0]
    drawn = order[: max(_MOST_PATHS, named)]
    heights = tried.coefs[:, drawn] * scales[drawn]
    if len(drawn) > named:
        ax.plot(tried.lams, heights[:, named:], color=canvas.GREY, linewidth=0.6, alpha=0.4)
    entries = [
        (ax.plot(tried.lams, heights[:, place], color=colour)[0], fit.design.names[drawn[place]])
        for place, colour in enumerate(canvas.colours(min(named, len(drawn))))
    ]
    ax.axhline(0, color=canvas.GREY, linewidth=0.6)
    note = f"The {len(drawn)} largest of {len(order):,} paths." if len(drawn) < len(order) else ""
    return "Standardised coefficient" if group.scaled else "Coefficient", entries, note
