"""The four residual plots."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from statreg.analysis.diagnostics.influence import influence
from statreg.arguments import check_fit, rows_in_memory
from statreg.errors import InputError, check_choice, check_count, counted
from statreg.linalg import EPSILON, Array
from statreg.plot import canvas
from statreg.result import Fit

_PANELS = ("fitted", "qq", "scale", "leverage")
_STANDARDISED = "Standardised residual"
# The trend is a lowess of the means of bins, with R's default span.
_TREND_BINS, _TREND_SPAN = 200, 2 / 3
# Floors that keep its divisions finite where the fitted values are tied.
_LEAST_REACH, _LEAST_SQUARES = 1e-9, 1e-12


class Cloud(NamedTuple):
    """A panel's points. The rows of greatest `interest` are labelled."""

    x: Array
    y: Array
    interest: Array
    titles: tuple[str, str, str]


def residuals(fit: Fit, panel: str | None = None, *, named: int = 3, ax: Any = None) -> Any:
    """Draw the four plots of R's `plot(fit)` and return the Figure; or one, and its Axes.

    Under a link, the residuals are quantile residuals, which are normal if the model holds. For
    counts and 0/1 responses they are randomised, with a fixed seed.

    Parameters
    ----------
    panel
        `"fitted"`: residuals against fitted values. `"qq"`: standardised residuals against
        normal quantiles. `"scale"`: their spread against fitted values. `"leverage"`: them
        against leverage. By default, all four.
    named
        How many rows to label with their index: those with the largest residuals or, in the last
        panel, Cook's distances.
    ax
        One Axes for one panel, or four for all.

    Examples
    --------
    >>> import statreg as sr
    >>> len(sr.plot.residuals(sr.fit("stackloss ~ .", sr.datasets.load("stackloss"))).axes)
    4
    """
    check_fit(fit)
    check_choice("panel", panel, [*_PANELS, None])
    named = check_count("named", named, 0)
    if panel is None and ax is not None and np.size(ax) != len(_PANELS):
        raise InputError("ax= needs four Axes. For one, choose a panel, such as panel='qq'.")
    measures = _measures(fit)
    if panel is not None:
        ax = canvas.axes(ax)
        canvas.caption(ax, _draw(ax, panel, fit, measures, named))
        return ax
    panels = canvas.panels(8.5, 6.8, 2, 2) if ax is None else [*map(canvas.axes, np.ravel(ax))]
    for name, each in zip(_PANELS, panels, strict=True):
        canvas.caption(each, _draw(each, name, fit, measures, named))
    return panels[0].figure


def _measures(fit: Fit) -> pd.DataFrame:
    rows, estimate = rows_in_memory(fit, "plot.residuals()"), fit.estimate
    if not fit.df_resid:
        raise InputError("the fit passes through every row, so it has no residuals to draw.")
    no_leverage = estimate.inverse is None
    measures = pd.DataFrame(index=rows.index) if no_leverage else influence(fit)
    measures["fitted"] = rows.each(estimate.eta)
    measures["residual"] = rows.each(estimate.pearson_residuals)
    if no_leverage:
        measures["standardized"] = measures["residual"].to_numpy() / fit.scale**0.5
        measures["leverage"] = measures["cooks_distance"] = np.nan
    if fit.spec.is_sampled:  # A survey's weight says nothing of how noisy its row is.
        measures[["residual", "standardized"]] /= np.sqrt(rows.w)[:, None]
    if (found := _quantile_residuals(fit, measures["fitted"].to_numpy())) is not None:
        measures["quantile"], measures["surprise"] = found
    # Of the copies that frequency weights make of a row, only the first may be labelled.
    measures["is_first"] = np.isin(np.arange(rows.n), np.arange(rows.n)[rows.first_copies])
    return measures


def _quantile_residuals(fit: Fit, eta: Array) -> Array | None:
    """Φ⁻¹(u), for u drawn between P(Y < y) and P(Y ≤ y) (Dunn and Smyth 1996).

    If the model holds they are standard normal, where other residuals of counts fall in stripes.
    A second row has them at the middle u, since a row must not be labelled for its luck.
    """
    rows, family = fit.estimate.local_rows, fit.family
    if family.is_location or not fit.estimate.has_likelihood:
        return None
    if (excess := fit.uncertainty.dispersion) is not None:
        family = family.with_dispersion(excess)
    if (shares := family.cumulative(rows.y, eta, rows.w)) is None:
        return None
    below, up_to = shares
    steps = np.array([np.random.default_rng(0).random(rows.n), np.full(rows.n, 0.5)])
    return special.ndtri(np.clip(below + steps * (up_to - below), EPSILON, 1 - EPSILON))


def _draw(ax: Any, panel: str, fit: Fit, measures: pd.DataFrame, named: int) -> list[str]:
    x, y, interest, (title, *names) = cloud = _cloud(panel, fit, measures)
    drawn, usable = canvas.thinned(x, y), np.isfinite(x) & np.isfinite(y)
    canvas.scatter(ax, x[drawn], y[drawn])
    ax.set_title(title, fontsize="medium")
    canvas.name_axes(ax, *names)
    if not usable.any():
        return ["Not defined for this fit, or too large to compute."]
    colour = canvas.colours(1)[0]
    if panel in ("fitted", "leverage"):
        ax.axhline(0, color=canvas.GREY, linewidth=0.6)
    if panel == "qq" and "quantile" in measures:
        ax.axline((0, 0), slope=1, color=colour, linewidth=1.2)
    elif panel == "qq":
        quartile, (low, high) = special.ndtri(0.75), np.quantile(y[usable], [0.25, 0.75])
        ax.axline((-quartile, low), (quartile, high), color=colour, linewidth=1.2)
    elif panel == "leverage":
        _cook_contours(ax, fit, colour)
    else:
        ax.plot(*_trend(x[usable], y[usable], fit.family.is_robust), color=colour, linewidth=1.8)
    ranked = np.flatnonzero(usable & np.isfinite(interest) & measures["is_first"].to_numpy())
    _label(ax, cloud, ranked[np.argsort(-interest[ranked])[:named]], measures.index)
    lost = f"{counted(int((~usable).sum()), 'row')} with no standardised residual."
    notes = [canvas.thinning_note(len(drawn), int(usable.sum())), "" if usable.all() else lost]
    if panel == "qq" and "quantile" in measures and (excess := fit.uncertainty.dispersion):
        notes.append(f"Allowing for a variance {excess:.3g} times the family's.")
    return notes


def _cloud(panel: str, fit: Fit, measures: pd.DataFrame) -> Cloud:
    names = ["fitted", "residual", "standardized", "leverage", "cooks_distance"]
    fitted, residual, y, leverage, cooks = measures[names].to_numpy().T
    if panel == "leverage":
        return Cloud(leverage, y, cooks, ("Influence", "Leverage", _STANDARDISED))
    additive = fit.family.is_location
    along = f"Fitted {fit.design.response.name}" + ("" if additive else " (link scale)")
    kind, interest = _STANDARDISED, np.abs(y)
    if "quantile" in measures:
        kind, y = "Quantile residual", measures["quantile"].to_numpy()
        interest = np.abs(measures["surprise"].to_numpy())
    elif panel == "fitted":
        kind = "Weighted residual" if fit.spec.precisions else "Residual"
        kind, y, interest = kind if additive else "Pearson residual", residual, np.abs(residual)
    if panel == "fitted":
        return Cloud(fitted, y, interest, ("Residuals", along, kind))
    if panel == "qq":
        return Cloud(_normal_scores(y), y, interest, ("Normal Q–Q", "Normal quantile", kind))
    titles = "Scale and location", along, f"√|{kind.lower()}|"
    return Cloud(fitted, np.sqrt(np.abs(y)), interest, titles)


def _normal_scores(y: Array) -> Array:
    x, count = np.full(len(y), np.nan), int(np.sum(~np.isnan(y)))
    margin = 3 / 8 if count <= 10 else 1 / 2  # R's ppoints.
    shares = (np.arange(1, count + 1) - margin) / (count + 1 - 2 * margin)
    x[np.argsort(y)[:count]] = special.ndtri(shares)
    return x


def _cook_contours(ax: Any, fit: Fit, colour: Any) -> None:
    """Where r²h / (edf (1 − h)) is 0.5 and 1. Only under least squares is that Cook's distance."""
    right, (low, high) = min(ax.get_xlim()[1], 1.02), ax.get_ylim()
    ax.set(xlim=(0, right), ylim=(low, high))
    leverage, entries = np.linspace(0, min(right, 1), 100)[1:], []
    applies = fit.family.is_quadratic and not fit.spec.is_sampled
    for distance, style in ((0.5, ":"), (1, "--")) if applies else ():
        bound = np.sqrt(distance * fit.edf * (1 - leverage) / leverage)
        if bound[-1] < max(-low, high):
            lines = ax.plot(leverage, np.c_[bound, -bound], style, color=colour, linewidth=1)
            entries.append((lines[0], f"Cook's distance {distance}"))
    canvas.legend(ax, entries)


def _trend(x: Array, y: Array, robust: bool) -> tuple[Array, Array]:
    """A local linear smoother through bins of equal counts, so that it costs one sort."""
    # Several rows to a bin, so that no lone row at an end draws the line to itself.
    bins = np.array_split(np.argsort(x), np.clip(len(x) // 8, min(len(x), 12), _TREND_BINS))
    x, y = (np.array([values[rows].mean() for rows in bins]) for values in (x, y))
    if robust:  # The outliers that the fit ignored should not bend its trend either.
        low, high = np.quantile(y, [0.25, 0.75])
        y = np.clip(y, 2 * low - high, 2 * high - low)
    gaps = (x - x[:, None]) / (np.ptp(x) or 1)
    reach = np.quantile(np.abs(gaps), _TREND_SPAN, axis=1, keepdims=True) + _LEAST_REACH
    weights = np.maximum(1 - np.abs(gaps / reach) ** 3, 0) ** 3
    weights /= weights.sum(axis=1, keepdims=True)
    middle = (weights * gaps).sum(axis=1)
    centred = gaps - middle[:, None]
    slope = (weights * centred) @ y / ((weights * centred**2).sum(axis=1) + _LEAST_SQUARES)
    return x, weights @ y - slope * middle


def _label(ax: Any, cloud: Cloud, rows: Array, index: pd.Index) -> None:
    x, y, middle = cloud.x[rows], cloud.y[rows], np.mean(ax.get_xlim())
    ax.scatter(x, y, 16, color=canvas.colours(2)[1], linewidths=0, zorder=3)
    width, height = np.ptp(ax.get_xlim()), np.ptp(ax.get_ylim())
    near = (np.abs(x - x[:, None]) < 0.12 * width) & (np.abs(y - y[:, None]) < 0.04 * height)
    # Labels that would overlap are stacked, the higher point's on top.
    rank = np.argsort(np.argsort(y, kind="stable"))
    lifts = 5 * (near * np.sign(rank[:, None] - rank)).sum(axis=1)
    # Each points away from its neighbours, or else towards the middle of the panel.
    leftwards = np.where(near.sum(axis=1) > 1, x * near.sum(axis=1) < near @ x, x > middle)
    for across, up, lift, left, name in zip(x, y, lifts, leftwards, index[rows], strict=True):
        side, step = ("right", -4) if left else ("left", 4)
        ax.annotate(
            canvas.literal(name, 30),
            (across, up),
            (step, lift),
            textcoords="offset points",
            ha=side,
            va="center",
            fontsize="x-small",
        )
