"""The fit over its data."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from statreg.analysis.grid import inputs_in, mean_name
from statreg.analysis.means import adjusted_means
from statreg.data.frame import Frame
from statreg.errors import InputError, check_alpha, check_choice
from statreg.linalg import PerRow
from statreg.notation import typeset
from statreg.plot import canvas, group_lines
from statreg.plot.conditioning import Conditioning, GroupGrid, as_drawn
from statreg.plot.traces import Points, Trace, draw
from statreg.result import Fit
from statreg.summary.alignment import as_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_GROUPS_WITH_PREDICTIONS = 3


def fit(
    fit: Fit,
    x: str | None = None,
    *,
    by: str | bool | None = None,
    at: Mapping[str, Any] | None = None,
    bands: str | Sequence[str] | None = None,
    alpha: float = 0.05,
    points: bool = True,
    rates: bool = True,
    data: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw `fit.predict` along one column, with its bands, over the data.

    Other columns are held at their median or most common level, and a caption says so. Over many
    groups, as of a random effect or a large factor, the curve is the average, and each group
    has a thin line of its own.

    Parameters
    ----------
    x
        A column of the data; by default the formula's first numeric one.
    by
        A column with a curve for each level, or for a low, middle and high value. By default,
        the one that interacts with `x`, or else the only small factor. False for one curve only.
    at
        Values by column: one for a held column, or a list for `x` or `by`.
    bands
        Any of `"mean"` and `"prediction"`; by default, those that mean something for this fit.
    alpha
        One minus the bands' coverage.
    points
        Whether to draw the rows. Their areas follow their weights.
    rates
        With an offset under a log link, divide the response by the exposure.
    data
        Rows to draw in place of the fit's own: a test set, or any for a saved or Dask fit.

    Examples
    --------
    >>> import statreg as sr
    >>> model = sr.fit("body_mass_g ~ flipper_length_mm * species", sr.datasets.load("penguins"))
    >>> sr.plot.fit(model).get_xlabel()
    'flipper_length_mm'
    """
    fit = as_drawn(fit, data)
    check_alpha(alpha)
    check_choice("rates", rates, [False, True])
    plan = Conditioning(fit, x, by, at, data)
    kinds = _apt_bands(plan) if bands is None else as_names(bands)
    for kind in kinds:
        check_choice("each of bands", kind, ["mean", "prediction"])
    if plan.averaged and "prediction" in kinds:
        raise InputError(
            f"the curve is the average over {' and '.join(plan.averaged)}, so it has no prediction "
            "band. Use bands='mean'."
        )
    rates = rates and _has_exposure(plan)
    weight = _new_rows_weight(plan) if "prediction" in kinds else None

    def divisor(frame: pd.DataFrame) -> PerRow:
        return _exposure(fit, Frame(frame)) if rates else 1.0

    traces = [_trace(plan, c, kinds, alpha, weight).over(divisor(c.frame)) for c in plan.curves]
    _refuse_undetermined(plan, traces)
    cloud = _points(plan, rates) if points else None
    notes = _notes(plan, "prediction" in kinds, rates, weight, cloud is not None)
    if "mean" in kinds and plan.averaged and np.isnan(fit.level_dispersion):
        traces = [trace._replace(mean=None) for trace in traces]
        notes.append("This covariance gives the level no band; plot.partial has the slope's.")
    lines = group_lines.of(plan, lambda frame: fit.predict(frame).to_numpy() / divisor(frame))
    ax = canvas.axes(ax)
    notes += draw(ax, plan, traces, cloud, title_of(fit, rates), alpha, lines.entries)
    canvas.caption(ax, [*notes, lines.draw(ax, plan)])
    return ax


def _new_rows_weight(plan: Conditioning) -> float | None:
    """The weight or the number of trials that a prediction band is for, if it needs one."""
    if not (plan.fit.spec.precisions or plan.fit.design.response.has_trials):
        return None
    return 1.0 if plan.rows is None else float(np.median(plan.rows.w))


def _refuse_undetermined(plan: Conditioning, traces: list[Trace]) -> None:
    if plan.x.is_spanned:
        raise InputError(
            f"the absorbed factors span {plan.x.name!r}, so the fit says nothing of its effect. "
            "Choose another x=; sr.plot.group_effects draws the levels' effects."
        )
    # An aliased column leaves only the point where it agrees with the held ones.
    least = 1 if plan.x.levels else min(2, len(traces[0].middle))
    if all(np.isfinite(trace.middle).sum() < least for trace in traces):
        raise InputError(
            f"the data cannot determine the fit along {plan.x.name!r}, as columns are aliased. "
            f"{plan.held_note()} Choose other values with at=, drop the aliased terms, or use "
            "sr.plot.partial."
        )


def _notes(
    plan: Conditioning, predicts: bool, rates: bool, weight: float | None, has_points: bool
) -> list[str]:
    fit = plan.fit
    notes = [] if fit.family.is_smooth else [f"Family: {typeset(fit.family.describe())}."]
    # A rate does not depend on the exposure that is held, but the spread of a new one does.
    exposures = [name for offset in fit.design.offsets for name in offset.columns]
    unsaid = [name for name in exposures if plan.is_only_an_offset(name)]
    if held := plan.held_note(unsaid if rates and not predicts else ()):
        notes += [held, "Points are as observed." if has_points else ""]
    if weight is not None:
        size = canvas.value_text(weight)
        size = f"{size} trials" if fit.design.response.has_trials else f"a weight of {size}"
        notes.append(f"Prediction band for {size}.")
    if random := " and ".join(_outer_groupings(fit)):
        new = ", and predictions for a new one" if predicts else ""
        notes.append(f"The fit is for a typical {random}{new}.")
    return notes


def _outer_groupings(fit: Fit) -> list[str]:
    """The random groupings, less those such as a:b that divide another."""
    columns = {term.label: set(term.columns) for term in fit.design.random}
    return [name for name, own in columns.items() if not any(c < own for c in columns.values())]


def title_of(fit: Fit, rates: bool = False) -> str:
    """The name of what the fit predicts."""
    response, offsets = fit.design.response, fit.design.offsets
    if not rates:
        return mean_name(fit.design) or response.label
    logged = re.fullmatch(r"(?:offset\()?(?:np\.)?log\(([^()]*)\)\)?", offsets[0].label)
    unit = logged[1] if logged and len(offsets) == 1 else "unit of exposure"
    return f"{response.label} / {unit if unit.isidentifier() else f'({unit})'}"


def _has_exposure(plan: Conditioning) -> bool:
    """Whether exp(offset) multiplies the mean, and is not what the plot runs along."""
    link, along = plan.fit.family.link, [c.name for c in (plan.x, plan.by) if c]
    is_log = link is not None and link.name == "log"
    return is_log and bool(plan.fit.design.offsets) and not any(map(plan.is_only_an_offset, along))


def _exposure(fit: Fit, frame: Frame, rows: Any = None) -> PerRow:
    return np.exp(sum(inputs_in(frame, offset, rows)[0] for offset in fit.design.offsets))


def _points(plan: Conditioning, rates: bool) -> Points | None:
    if (rows := plan.rows) is None:
        return None
    if not rates:
        meaning = "trials" if rows.design.response.has_trials else "weights"
        return Points(rows.y, plan.weights, meaning)
    exposure = _exposure(plan.fit, rows.frame, rows.row_mask.rows)
    return Points(rows.y / exposure, plan.weights * exposure, "exposures")


def _apt_bands(plan: Conditioning) -> list[str]:
    model, family = plan.fit, plan.fit.family
    few = len(plan.curves) <= _MOST_GROUPS_WITH_PREDICTIONS and not plan.averaged
    has_errors = model.uncertainty.matrix is not None
    # A 0/1 response's band says nothing, and a fit of one quantile claims nothing of the others.
    predicts = family.has_quantiles and not model.estimate.is_binary
    predicts &= family.target_quantile in (None, 0.5)
    return [kind for kind, apt in (("mean", has_errors), ("prediction", predicts and few)) if apt]


def averaged(
    plan: Conditioning, new: pd.DataFrame, along: list[str], alpha: float = 0.05
) -> pd.DataFrame:
    """The mean over the many groups, in rows that cross some columns, the first fastest."""
    at = {name: [*column.unique()] for name, column in new.items() if name not in plan.not_held}
    return adjusted_means(plan.fit, along, None, at, "response", alpha)


def _trace(
    plan: Conditioning, curve: GroupGrid, kinds: list[str], alpha: float, weight: float | None
) -> Trace:
    fit, new = plan.fit, curve.frame

    def band(kind: str, weights: float | None) -> Any:
        if kind not in kinds:
            return None
        ends = fit.predict_interval(new, kind=kind, alpha=alpha, weights=weights)
        return ends[["lower", "upper"]].to_numpy().T

    if not (plan.averaged or fit.design.grouped):
        return Trace(fit.predict(new).to_numpy(), band("mean", None), band("prediction", weight))
    # The average group's mean is known far better than a new group's, which `predict` would give.
    means = averaged(plan, new, [plan.x.name], alpha)
    middle, *ends = means[["estimate", "lower", "upper"]].to_numpy().T
    return Trace(middle, np.array(ends) if "mean" in kinds else None, band("prediction", weight))
