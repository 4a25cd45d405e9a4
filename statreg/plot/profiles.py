"""Coefficients along an axis of their own: an event study's periods, or the quantile τ."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from statreg.arguments import check_fit
from statreg.design.indicators import ByLevel, by_level
from statreg.errors import InputError, listing
from statreg.notation import typeset
from statreg.plot import canvas
from statreg.plot.estimates import chosen_lines, estimate_title, numbers_of
from statreg.summary import alignment

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PANELS = 16
# A dash is a minus sign unless it follows a digit, as in a date.
_NUMBER = re.compile(r"((?<!\d)-?\d+)")


def event_study(
    fits: Any,
    term: str | None = None,
    *,
    names: Sequence[str] | None = None,
    exponentiate: bool = False,
    alpha: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """Draw the coefficients of `i(period, treated)` in the periods' order, with the reference at 0.

    Parameters
    ----------
    fits, names, exponentiate, alpha
        As for `sr.plot.coefficients`. Each interval is for its own period alone.
    term
        The factor in `i()`, or the column that it multiplies. By default, the first `i()`.

    Examples
    --------
    >>> import statreg as sr
    >>> firms = sr.datasets.load("grunfeld").assign(large=lambda d: 1 * (d.firm == "US Steel"))
    >>> model = sr.fit("log(invest) ~ i(year, large, ref=1941) | firm + year", firms)
    >>> sr.plot.event_study(model).get_xlabel()
    'year'
    """
    models, titles = alignment.named_fits(fits, names)
    for model in models:
        check_fit(model)
    found, null = alignment.estimates(models, alpha, bool(exponentiate)), float(exponentiate)
    series: list[tuple[str, ByLevel, pd.DataFrame]] = []
    for model, title, each in zip(models, titles, found, strict=True):
        own = [_with_implied_references(model, one) for one in _series(model, term)]
        table = each.table[["estimate", "lower", "upper"]].to_numpy()
        table = np.vstack([table, [null, np.nan, np.nan]])
        for one in own:
            numbers = pd.DataFrame(table[[-1 if c is None else c for c in one.columns]], one.levels)
            parts = [title if len(models) > 1 else "", one.times if len(own) > 1 else ""]
            series.append((", ".join(filter(None, parts)), one, numbers.dropna(subset=0)))
    levels = _periods(series)
    is_numeric = levels.dtype.kind in "iuf" and bool(np.isfinite(levels).all())
    places = levels.to_numpy(float) if is_numeric else np.arange(len(levels), dtype=float)
    step = np.diff(places).min() if len(places) > 1 else 1.0
    numbers = np.array([table.reindex(levels).to_numpy() for *_, table in series])
    ax = canvas.axes(ax)
    ax.axhline(null, color=canvas.GREY, linewidth=0.8)
    if exponentiate:
        canvas.log_axis(ax.yaxis)
    marks = canvas.intervals(ax, places + step * canvas.dodges(len(series))[:, None], numbers)
    first = series[0][1]
    references = [v for v, c in zip(first.levels, first.columns, strict=True) if c is None]
    for place in places[levels.isin(references)]:
        ax.axvline(place, color=canvas.GREY, linewidth=0.8, linestyle=":")
    if not is_numeric:
        canvas.name_places(ax, [*map(canvas.value_text, levels)])
    elif (places % 1 == 0).all():
        ax.xaxis.set_major_locator(canvas.whole_numbers())
    canvas.legend(ax, [(m, label) for m, (label, *_) in zip(marks, series, strict=True) if label])
    canvas.name_axes(ax, first.factor, estimate_title(models, found))
    subject = f" of {first.times}" if len({one.times for _, one, _ in series} - {""}) == 1 else ""
    responses = " or ".join(dict.fromkeys(model.design.response.label for model in models))
    against = " and ".join(map(canvas.value_text, references))
    against = f", against {first.factor} = {against}" if references else ""
    hollow = canvas.hollow_note(numbers[:, ~levels.isin(references)])
    canvas.caption(ax, [f"The effect{subject} on {responses}{against}.", hollow])
    return ax


def _series(fit: Any, term: str | None) -> list[ByLevel]:
    every = by_level(fit.design)
    if not every:
        raise InputError(
            "an event study needs a coefficient for each period, as in "
            "y ~ i(period, treated, ref=-1) | unit + year."
        )
    name = every[0].factor if term is None else str(term)
    if chosen := [one for one in every if name in (one.factor, one.times)]:
        return chosen
    valid = dict.fromkeys(filter(None, (n for one in every for n in (one.factor, one.times))))
    raise InputError(f"term= names {name!r}, but must be {listing(valid, 12, 'or')}.")


def _with_implied_references(fit: Any, one: ByLevel) -> ByLevel:
    """A period that is aliased with the others is held at zero, so they are measured from it."""
    aliasing = fit.estimate.aliasing
    is_implied = aliasing.aliased & ~aliasing.empty
    return one._replace(columns=[None if c is None or is_implied[c] else c for c in one.columns])


def _natural(text: Any) -> list[Any]:
    """A key that puts "t2" before "t10", and "-10" before "-2"."""
    return [int(part) if at % 2 else part for at, part in enumerate(_NUMBER.split(str(text)))]


def _periods(series: list[tuple[str, ByLevel, pd.DataFrame]]) -> pd.Index:
    """The periods that have an estimate, in order, and the references among or beside them."""
    levels = pd.Index(dict.fromkeys(level for *_, table in series for level in table.index))
    own = series[0][1].levels
    # Text comes in the order of its spelling, unless a categorical gave it another.
    if all(isinstance(level, str) for level in own) and own == sorted(own):
        return pd.Index(sorted(levels, key=_natural))
    if levels.dtype.kind not in "iuf":
        return levels.sort_values() if levels.dtype.kind in "mM" else levels
    levels = levels.sort_values()
    estimated = pd.Index([v for *_, table in series for v in table.index[table[1].notna()]])
    if len(estimated) < 2:
        return levels
    # A code such as -1000 for the never treated is a reference, but no time.
    span = estimated.max() - estimated.min()
    return levels[(levels >= estimated.min() - span) & (levels <= estimated.max() + span)]


def quantiles(
    fits: Any,
    *,
    labels: Mapping[str, str] | None = None,
    keep: Any = None,
    drop: Any = None,
    alpha: float = 0.05,
    ax: Any = None,
) -> Any:
    """Draw each coefficient of several quantile fits against τ, in a panel of its own.

    It returns the Figure; or the Axes, if there is one coefficient.

    Parameters
    ----------
    fits
        Fits of two or more quantiles. A least-squares fit among them is drawn as a level line.
    labels, keep, drop, alpha
        As for `sr.plot.coefficients`.
    ax
        One Axes for each coefficient.

    Examples
    --------
    >>> import statreg as sr
    >>> engel = sr.datasets.load("engel")
    >>> fits = [sr.fit("foodexp ~ income", engel, family=sr.Quantile(t)) for t in (0.2, 0.5, 0.8)]
    >>> sr.plot.quantiles(fits).get_ylabel()
    'Coefficient of income'
    """
    models = alignment.named_fits(fits, None)[0]
    for model in models:
        check_fit(model)
    taus = np.array([model.family.target_quantile or np.nan for model in models])
    order, others = np.argsort(taus)[: np.isfinite(taus).sum()], np.flatnonzero(np.isnan(taus))
    if len(np.unique(taus[order])) < max(len(order), 2) or len(others) > 1:
        raise InputError(
            "this plot needs fits of two or more different quantiles, as with "
            "family=sr.Quantile(0.25), and at most one of another family."
        )
    lines, notes = chosen_lines(models, alignment.as_labels(labels), keep, drop)
    if not 0 < len(lines) <= _MOST_PANELS:
        raise InputError(f"this plot takes 1 to {_MOST_PANELS} coefficients. Choose with keep=.")
    found = alignment.estimates(models, alpha, False)
    numbers, panels = numbers_of(found, lines), canvas.several(ax, len(lines))
    first, second = canvas.colours(2)
    for at, (panel, line) in enumerate(zip(panels, lines, strict=True)):
        estimate, *ends = numbers[order, at].T
        panel.plot(taus[order], estimate, "o-", color=first, markersize=4)
        for level, *bounds in numbers[others, at]:
            mark = panel.axhline(level, color=second, linewidth=1.2)
            panel.axhspan(*np.nan_to_num(bounds, nan=level), color=second, alpha=0.12, linewidth=0)
            canvas.legend(panel, [] if at else [(mark, models[others[0]].family.name)])
        band = canvas.within_view(panel.yaxis, np.array(ends))
        panel.fill_between(taus[order], *band, color=first, alpha=0.25, linewidth=0)
        if min(panel.get_ylim()) < 0 < max(panel.get_ylim()):
            panel.axhline(0, color=canvas.GREY, linewidth=0.8)
        panel.set_xlim(0, 1)
        canvas.name_axes(panel, "Quantile τ", f"Coefficient of {typeset(line.label)}")
    canvas.caption(panels[-1], [f"{estimate_title(models, found)}.", *notes])
    return panels[0] if len(panels) == 1 else panels[0].figure
