"""The fit over its data, and a term's partial effect."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from statreg.analysis.grid import Covariate, PredictionGrid
from statreg.arguments import check_fit
from statreg.data.columns import as_durations
from statreg.design.layout import Term
from statreg.design.rows import Rows
from statreg.errors import InputError, check_choice, check_number, listing
from statreg.inference import wald
from statreg.linalg import Array
from statreg.linalg.blocks import Block
from statreg.linalg.matrix import Matrix
from statreg.notation import typeset
from statreg.plot import canvas
from statreg.plot.conditioning import Conditioning, columns_read
from statreg.result import Fit
from statreg.summary.alignment import as_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_GROUPS_WITH_PREDICTIONS = 3
_BAND_OPACITY = 0.25


class Trace(NamedTuple):
    """A curve's heights, and the lower and upper ends of each band that it has."""

    middle: Array
    mean: Array | None = None
    prediction: Array | None = None


def fit(
    fit: Fit,
    x: str | None = None,
    *,
    by: str | bool | None = None,
    at: Mapping[str, Any] | None = None,
    bands: str | Sequence[str] | None = None,
    alpha: float = 0.05,
    points: bool = True,
    data: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw `fit.predict` along one column, with its bands, over the data.

    Other columns are held at their median or most common level, and a caption says so.

    Parameters
    ----------
    x
        A column of the data; by default the formula's first numeric one.
    by
        A column with a curve for each level, or for a low, middle and high value. By default,
        the one that interacts with `x`, or else the only small factor. False for one curve.
    at
        Values by column: one for a held column, or a list for `x` or `by`.
    bands
        Any of `"mean"` and `"prediction"`; by default, those that mean something for this fit.
    alpha
        One minus the bands' coverage.
    points
        Whether to draw the rows. Their areas follow their weights.
    data
        Rows to draw in place of the fit's own: a test set, or any for a saved or Dask fit.

    Examples
    --------
    >>> import statreg as sr
    >>> model = sr.fit("body_mass_g ~ flipper_length_mm * species", sr.datasets.load("penguins"))
    >>> sr.plot.fit(model).get_xlabel()
    'flipper_length_mm'
    """
    check_fit(fit)
    check_number("alpha", alpha, 0, 1)
    plan = Conditioning(fit, x, by, at, data)
    kinds = _apt_bands(plan) if bands is None else as_names(bands)
    for kind in kinds:
        check_choice("each of bands", kind, ["mean", "prediction"])
    weight, notes = None, [plan.held_note()]
    if (fit.spec.weights or fit.design.response.has_trials) and "prediction" in kinds:
        weight = 1.0 if plan.rows is None else float(np.median(plan.rows.w))
        notes.append(f"Prediction band for a weight of {canvas.value_text(weight)}.")
    traces = [_predicted(fit, curve.frame, kinds, alpha, weight) for curve in plan.curves]
    # An aliased column leaves only the point where it agrees with the held ones.
    least = 1 if plan.x.levels else min(2, len(traces[0].middle))
    if all(np.isfinite(trace.middle).sum() < least for trace in traces):
        raise InputError(
            f"the data cannot determine the fit along {plan.x.name!r}, as columns are aliased. "
            f"{plan.held_note()} Choose other values with at=, or drop the aliased terms."
        )
    response = fit.design.response
    title = f"P({response.name} = {response.levels[1]})" if response.levels else response.label
    y = plan.rows.y if points and plan.rows is not None else None
    if notes[0] and y is not None:
        notes.insert(1, "Points are as observed.")
    if not fit.family.is_smooth:
        notes.insert(0, f"Noise: {typeset(fit.family.describe())}.")
    ax = canvas.axes(ax)
    canvas.caption(ax, notes + _draw(ax, plan, traces, y, title, alpha))
    return ax


def _apt_bands(plan: Conditioning) -> list[str]:
    model, family = plan.fit, plan.fit.family
    few = len(plan.curves) <= _MOST_GROUPS_WITH_PREDICTIONS
    has_errors = model.uncertainty.matrix is not None
    # A 0/1 response's band says nothing, and a fit of one quantile claims nothing of the others.
    predicts = family.has_quantiles and not model.estimate.is_binary
    predicts &= family.target_quantile in (None, 0.5)
    return [kind for kind, apt in (("mean", has_errors), ("prediction", predicts and few)) if apt]


def _predicted(fit: Fit, new: Any, kinds: list[str], alpha: float, weight: float | None) -> Trace:
    def band(kind: str, weights: float | None) -> Array | None:
        if kind not in kinds:
            return None
        ends = fit.predict_interval(new, kind=kind, alpha=alpha, weights=weights)
        return ends[["lower", "upper"]].to_numpy().T

    return Trace(fit.predict(new).to_numpy(), band("mean", None), band("prediction", weight))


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
        `y ~ poly(x, 3) + rbf(x)`. By default, the formula's first numeric column.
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
    check_fit(fit)
    check_number("alpha", alpha, 0, 1)
    term = Conditioning(fit, None, False, None, data).x.name if term is None else str(term)
    terms = _terms_named(fit, term)
    among = list(dict.fromkeys(name for found in terms for name in columns_read(fit, found)))
    plan = Conditioning(fit, term if term in among else None, by, at, data, among)
    grids = [PredictionGrid.of(fit.design, curve.frame).block()[0] for curve in plan.curves]
    effect = _PartialEffect.of(fit, terms, plan.rows, grids)
    y = None
    if plan.rows is not None and (fit.family.is_location if points is None else points):
        y = plan.rows.each(effect.partial_residuals)
    traces = [effect.trace(X, alpha) for X in grids]
    notes = [
        f"Sum of {', '.join(found.name for found in terms)}." if len(terms) > 1 else "",
        plan.held_note(),
        "" if y is None else "Points are partial residuals.",
        "Centred on the curve's own average." if plan.rows is None else "",
        "Aliased columns count as zero." if fit.estimate.aliased.any() else "",
    ]
    scale = "" if fit.family.is_location else " (link scale)"
    title = f"Partial effect on {fit.design.response.name}{scale}"
    ax = canvas.axes(ax)
    ax.axhline(0, color=canvas.GREY, linewidth=0.6, zorder=0)
    canvas.caption(ax, notes + _draw(ax, plan, traces, y, title, alpha))
    return ax


def _terms_named(fit: Fit, name: str) -> list[Term]:
    terms = [term for term in fit.design.terms if term.variables]
    # An interaction's size depends on the origin of x, unless its lower-order terms come with it.
    crossed = {v for term in terms if name in columns_read(fit, term) for v in term.variables}
    found = [term for term in terms if crossed.issuperset(term.variables)]
    found = found or [term for term in terms if term.name.replace(" ", "") == name.replace(" ", "")]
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
    return found


class _PartialEffect(NamedTuple):
    """(x − centre)ᵀβ over the `chosen` columns. `centre` is zero in the others."""

    fit: Fit
    chosen: Array
    centre: Array

    @classmethod
    def of(cls, fit: Fit, terms: list[Term], rows: Rows | None, grids: list[Matrix]) -> Self:
        """Centred on the rows, or with none on the curves."""
        chosen = fit.design.columns_of([fit.design.terms.index(t) for t in terms]).astype(float)
        if rows is None:
            count = sum(X.shape[0] for X in grids)
            means = sum(X.inner(np.ones(X.shape[0])) for X in grids) / count
        else:
            means = rows.sum(lambda block: block.X.inner(np.ones(len(block.y)))) / rows.n
        # With no intercept to take up the difference, the term's own level is its effect.
        return cls(fit, chosen, chosen * means * fit.design.has_intercept)

    def value(self, X: Matrix) -> Array:
        coef = self.fit.estimate.coef * self.chosen
        return X.times(coef) - self.centre @ coef

    def partial_residuals(self, block: Block) -> Array:
        family, eta = self.fit.family, self.fit.estimate.eta(block)
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.value(block.X) + (block.y - family.mean(eta)) / family.mean_slope(eta)

    def trace(self, X: Matrix, alpha: float) -> Trace:
        middle, uncertainty = self.value(X), self.fit.uncertainty
        if uncertainty.matrix is None:
            return Trace(middle)
        own = X.scaled_columns(self.chosen), self.centre
        se = np.sqrt(np.maximum(uncertainty.variances(*own), 0))
        half = wald.critical_value(alpha, uncertainty.df_of(*own)) * se
        return Trace(middle, np.array([middle - half, middle + half]))


def _draw(
    ax: Any, plan: Conditioning, traces: list[Trace], y: Array | None, title: str, alpha: float
) -> list[str]:
    """Draw the curves over the points `y`, and return the notes on those points."""
    x, colours = plan.x, canvas.colours(len(traces))
    dodges = canvas.dodges(len(traces), 0.35) * (x.levels is not None)
    notes = [] if y is None else _points(ax, plan, y, colours, dodges)
    entries = []
    for curve, trace, colour, dodge in zip(plan.curves, traces, colours, dodges, strict=True):
        mark = _line if x.levels is None else _marks
        entries.append((mark(ax, _on_axis(x, curve.places + dodge), trace, colour), curve.label))
    key = _key(plan, traces[0], colours[0] if plan.by is None else canvas.GREY, alpha)
    canvas.legend(ax, key if plan.by is None else entries + key)
    if x.levels is not None:
        canvas.name_places(ax, x.levels)
    elif x.is_time:
        dates, zone = canvas.matplotlib("dates"), getattr(x.series.iloc[0], "tzinfo", None)
        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(zone))
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, zone))
    canvas.name_axes(ax, f"{x.name} (days)" if x.series.dtype.kind == "m" else x.name, title)
    return notes


def _on_axis(x: Covariate, places: Array) -> Array:
    return np.datetime64(0, "us") + as_durations(places) if x.is_time else places


def _points(ax: Any, plan: Conditioning, y: Array, colours: list[Any], dodges: Array) -> list[str]:
    assert plan.rows is not None
    x, groups, w = plan.x, plan.membership, plan.rows.w
    places = np.where(groups >= 0, x.places + dodges[groups], np.nan)
    drawn = canvas.thinned(places, y)
    places = places[drawn]
    if x.levels is not None:
        # Beside the estimate, which they would otherwise bury.
        room = 0.3 if len(colours) == 1 else dodges[1] - dodges[0]
        places = places - room * np.random.default_rng(0).uniform(0.2, 0.7, len(drawn))
    weighted = np.ndim(w) and np.ptp(w) > 0
    sizes = np.clip(np.asarray(w)[drawn] / np.mean(w), 0.15, 8) if weighted else 1.0
    palette = canvas.matplotlib("colors").to_rgba_array(colours)
    colour = canvas.GREY if plan.by is None else palette[groups[drawn]]
    canvas.scatter(ax, _on_axis(x, places), y[drawn], colour, sizes)
    thinning = canvas.thinning_note(len(drawn), int((groups >= 0).sum()))
    return ["Areas show weights." if weighted else "", thinning]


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
