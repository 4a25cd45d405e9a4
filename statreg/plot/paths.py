"""A regularisation path: the coefficients, or their score, at each strength."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from statreg.arguments import check_fit
from statreg.errors import InputError, check_choice, check_count, listing
from statreg.plot import canvas
from statreg.result import Fit
from statreg.tuning.path import Path

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# More grey paths than this only make a blot, and a slow one.
_MOST_PATHS = 300
_SCORES = {"evidence": "Marginal log-likelihood", "loo": "Leave-one-out error"}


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
    it standardises. A dotted line marks the chosen λ. A dashed one marks the strongest λ whose
    error is within one standard error of the least.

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
            "this fit tuned no penalty, so it has no path. "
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
    marks = [(mark, chosen), *_one_standard_error(ax, tried, panel == "score")]
    canvas.legend(ax, [*entries, *marks], outside=bool(entries))
    canvas.name_axes(ax, "Penalty λ" if term == "all terms" else f"Penalty λ on {term}", title)
    others = [name for name in fit.paths if name != term]
    canvas.caption(ax, [note, f"Other paths: {listing(others)}." if others else ""])
    return ax


def _one_standard_error(ax: Any, tried: Path, on_scores: bool) -> list[tuple[Any, str]]:
    """Draw the rule's bound and its λ; or, if that was chosen, the λ of the least error."""
    best = int(np.argmin(tried.scores))
    if np.isnan(bound := tried.scores[best] + tried.errors[best]):
        return []
    other, name = tried.lams[np.argmax(tried.scores <= bound)], "one-SE"
    if tried.by == "1se":
        other, name = tried.lams[best], "least-error"
    style = {"color": canvas.GREY, "linewidth": 0.9}
    entries = [(ax.axvline(other, ls="--", **style), f"{name} λ = {canvas.value_text(other)}")]
    return [*entries, (ax.axhline(bound, **style), "least + 1 SE")] if on_scores else entries


def _score(ax: Any, tried: Path) -> str:
    colour = canvas.colours(1)[0]
    ax.plot(tried.lams, tried.scores, color=colour)
    title = _SCORES.get("cv" if tried.folds else tried.by, "Cross-validated error")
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
