"""A term's partial effect."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from statreg.analysis.grid import PredictionGrid
from statreg.design.rows import Rows
from statreg.design.runs import Term
from statreg.errors import InputError, check_alpha, listing
from statreg.inference import wald
from statreg.linalg import SUM_ROUNDING, Array
from statreg.linalg.blocks import Block, spans, total
from statreg.linalg.matrix import Matrix
from statreg.plot import canvas, surfaces
from statreg.plot.conditioning import Conditioning, as_drawn, columns_read
from statreg.plot.traces import Points, Trace, draw
from statreg.result import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BLOCK_ROWS = 20_000


def partial(
    fit: Fit,
    term: str | None = None,
    *,
    by: str | bool | None = None,
    at: Mapping[str, Any] | None = None,
    alpha: float = 0.05,
    points: bool | None = None,
    data: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a term's share of the linear predictor, (xₜ − x̄ₜ)ᵀβₜ, as R's `termplot` does.

    Parameters
    ----------
    term
        A term, or a column of the data. A column stands for the sum of the terms that read it and
        of those they are crossed with: `"x"` is all three terms of `y ~ x * g`, or both of
        `y ~ poly(x, 3) + rbf(x)`. A term comes with the interactions that it is in.
        By default, the formula's first numeric column. A term of two
        numbers, such as `"rbf(lon, lat)"`, is drawn as contours.
    by, at, alpha, data
        As for `sr.plot.fit`, among the columns that these terms read.
    points
        Whether to draw partial residuals: each row's share plus its working residual. By
        default they are drawn unless the family has a link, where they would swamp the curve.

    Examples
    --------
    >>> import statreg as sr
    >>> model = sr.fit("stackloss ~ poly(airflow, 2) + watertemp", sr.datasets.load("stackloss"))
    >>> sr.plot.partial(model, "airflow").get_ylabel()
    'Partial effect on stackloss'
    """
    fit = as_drawn(fit, data)
    check_alpha(alpha)
    term = Conditioning(fit, None, False, None, data).x.name if term is None else str(term)
    terms, x = _terms_named(fit, term)
    among = list(dict.fromkeys(name for found in terms for name in columns_read(fit, found)))
    scale = "" if fit.family.is_location else " (link scale)"
    title = f"Partial effect on {fit.design.response.name}{scale}"
    if x is None and by is None and surfaces.are_two_numbers(fit, among, data):
        surface = surfaces.Surface.of(fit, among[0], among[1], at, data, among)
        X = PredictionGrid.of(fit.design, surface.frame).block()[0]
        heights = _PartialEffect.of(fit, terms, surface.plan, [X]).value(X)
        return surface.draw(ax, heights, title, points is not False, is_centred=True)
    plan = Conditioning(fit, x, by, at, data, among)
    grids = [PredictionGrid.of(fit.design, curve.frame).block()[0] for curve in plan.curves]
    effect = _PartialEffect.of(fit, terms, plan, grids)
    y = None
    if plan.rows is not None and (fit.family.is_location if points is None else points):
        shares = np.concatenate([*map(effect.value, _model_matrix(plan.rows))])
        y = Points(shares + plan.rows.each(effect.working_residuals), plan.weights)
    traces = [effect.trace(X, alpha) for X in grids]
    notes = [
        f"Sum of {', '.join(found.name for found in terms)}." if len(terms) > 1 else "",
        plan.held_note(),
        "" if y is None else "Points are partial residuals.",
        "Centred on the curve's own average." if plan.rows is None else "",
        "Aliased columns count as zero." if fit.estimate.aliased.any() else "",
    ]
    ax = canvas.axes(ax)
    ax.axhline(0, color=canvas.GREY, linewidth=0.6, zorder=0)
    canvas.caption(ax, notes + draw(ax, plan, traces, y, title, alpha))
    return ax


def _terms_named(fit: Fit, name: str) -> tuple[list[Term], str | None]:
    """The terms to add up; and the column to draw them along, if the name leaves no doubt of it."""
    terms = [term for term in fit.design.terms if term.variables]
    found = holding = [term for term in terms if name in columns_read(fit, term)]
    columns = {name}
    if not holding:
        found = [term for term in terms if term.name.replace(" ", "") == name.replace(" ", "")]
        holding = [t for own in found for t in terms if set(own.variables) < set(t.variables)]
        columns = {column for own in found for column in columns_read(fit, own)}
    if holding:
        # An interaction's size depends on the origin of x, unless its margins come with it.
        crossed = {place for term in holding for place in term.variables}
        found = [term for term in terms if crossed.issuperset(term.variables)]
    if not found:
        valid = dict.fromkeys(n for term in terms for n in (*columns_read(fit, term), term.name))
        raise InputError(f"term= names {name!r}, but must be {listing(valid, 12, 'or')}.")
    if any(term.basis and term.basis.reads_text for term in found):
        raise InputError(
            f"{name!r} is free text, which has no axis. "
            f"Use sr.plot.coefficients(fit, keep={found[0].name!r})."
        )
    if all(fit.estimate.aliased[term.columns].all() for term in found):
        raise InputError(f"{name!r} is aliased with other columns, so it has no effect to draw.")
    return found, columns.pop() if len(columns) == 1 else None


class _PartialEffect(NamedTuple):
    """(x − centre)ᵀβ over the `chosen` columns. `centre` is zero in the others."""

    fit: Fit
    chosen: Array
    centre: Array

    @classmethod
    def of(cls, fit: Fit, terms: list[Term], plan: Conditioning, grids: list[Matrix]) -> Self:
        """Centred on the rows, or with none on the curves."""
        chosen = fit.design.columns_of([fit.design.terms.index(t) for t in terms]).astype(float)
        if (rows := plan.rows) is None:
            count = sum(X.shape[0] for X in grids)
            means = sum(X.inner(np.ones(X.shape[0])) for X in grids) / count
        else:
            shares = np.broadcast_to(plan.copies, rows.n) / total(plan.copies, rows.n)
            parts = zip(_model_matrix(rows), spans(rows.n, _BLOCK_ROWS), strict=True)
            means = sum(X.inner(shares[some]) for X, some in parts)
        # With no intercept to take up the difference, the term's own level is its effect.
        return cls(fit, chosen, chosen * means * fit.design.spans_constant)

    def value(self, X: Matrix) -> Array:
        coef = self.fit.estimate.coef * self.chosen
        return X.times(coef) - self.centre @ coef

    def working_residuals(self, block: Block) -> Array:
        family, eta = self.fit.family, self.fit.estimate.eta(block)
        with np.errstate(divide="ignore", invalid="ignore"):
            return (block.y - family.mean(eta)) / family.mean_slope(eta)

    def trace(self, X: Matrix, alpha: float) -> Trace:
        middle, uncertainty = self.value(X), self.fit.uncertainty
        if uncertainty.matrix is None:
            return Trace(middle)
        own = X.scaled_columns(self.chosen), self.centre
        variances = uncertainty.variances(*own)
        # Where the curve crosses its centre, rounding can take the variance below zero.
        is_zero = np.abs(variances) < SUM_ROUNDING * np.abs(np.nan_to_num(variances)).max()
        se = wald.standard_errors(np.where(is_zero, 0.0, variances))
        half = wald.critical_value(alpha, uncertainty.df_of(*own)) * se
        return Trace(middle, np.array([middle - half, middle + half]))


def _model_matrix(rows: Rows) -> Iterator[Matrix]:
    """The columns as they are: a fit's own blocks have what its groups explain taken out."""
    grid = replace(PredictionGrid.observed(rows), levels=())
    return (grid.block(some)[0] for some in spans(rows.n, _BLOCK_ROWS))
