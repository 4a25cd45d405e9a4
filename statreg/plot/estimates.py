"""Coefficients, or other estimates, with their intervals."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from statreg.errors import InputError, check_count, counted
from statreg.linalg import Array
from statreg.notation import typeset
from statreg.plot import canvas
from statreg.summary import alignment
from statreg.summary.alignment import Estimates, Line
from statreg.summary.coefficients import is_summed_up

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# More rows than this make a figure too tall to read.
_MOST_ROWS = 120
# Of a penalised basis, such as `words`, whose columns have no order worth keeping.
_MOST_RANKED = 30


def coefficients(
    fits: Any,
    *,
    names: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    keep: Any = None,
    drop: Any = None,
    exponentiate: bool = False,
    alpha: float = 0.05,
    most: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the coefficients of one or more fits, in the formula's order, with their intervals.

    The intercept, penalised bases and factors of over 20 columns are left out, unless `keep`
    names them or there is nothing else. So are aliased columns, and those that a lasso removed.

    Parameters
    ----------
    fits, names, labels, keep, drop
        As for `sr.table`, so results of `sr.effects` and `sr.contrasts` can be drawn too.
    exponentiate
        Draw odds ratios or rate ratios, on a log axis.
    alpha
        One minus the intervals' coverage. A fit with an L1 prior has none.
    most
        Draw only the first so many; by default 120. Of a penalised basis such as `words`, draw
        the largest so many; by default 30.

    Examples
    --------
    >>> import statreg as sr
    >>> ax = sr.plot.coefficients(sr.fit("stackloss ~ .", sr.datasets.load("stackloss")))
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['airflow', 'watertemp', 'acidconc']
    """
    models, titles = alignment.named_fits(fits, names)
    lines, notes = chosen_lines(models, alignment.as_labels(labels), keep, drop)
    found = alignment.estimates(models, alpha, exponentiate)
    if len({bool(each.ratio) for each in found}) > 1:
        raise InputError("ratios and differences cannot share an axis. Draw them apart.")
    null, numbers = float(bool(found[0].ratio)), numbers_of(found, lines)
    shown, omissions = _shown(models, lines, numbers, null, most)
    ax = canvas.axes(ax, 1.4 + len(shown) * (0.16 + 0.08 * len(models)))
    ax.axvline(null, color=canvas.GREY, linewidth=0.8)
    if null:
        canvas.log_axis(ax.xaxis)
    heights = np.arange(len(shown)) + canvas.dodges(len(models))[:, None]
    marks = canvas.intervals(ax, heights, numbers[:, shown], upright=False)
    ax.set_yticks(range(len(shown)), [canvas.literal(typeset(lines[at].label), 44) for at in shown])
    ax.set_ylim(len(shown) - 0.5, -0.5)
    canvas.legend(ax, [*zip(marks, titles, strict=True)] if len(models) > 1 else [], outside=True)
    ax.set_xlabel(canvas.literal(estimate_title(models, found)))
    if any(not alignment.is_result(model) and model.estimate.has_l1 for model in models):
        notes.append("An L1 prior gives no intervals.")
    if len(models) == 1 and alignment.is_result(models[0]):
        notes += models[0].attrs.get("notes", ())
    canvas.caption(ax, [*omissions, *notes, canvas.hollow_note(numbers[:, shown])])
    return ax


def estimate_title(models: Sequence[Any], found: Sequence[Estimates]) -> str:
    """Such as "Odds ratio, with 95% confidence interval"."""
    ratios = {each.ratio for each in found}
    name = (ratios.pop() if len(ratios) == 1 else "ratio").capitalize() or "Estimate"
    kinds = {
        "confidence" if alignment.is_result(model) or model.has_tests else "credible"
        for model, each in zip(models, found, strict=True)
        if each.table["lower"].notna().any()
    }
    coverages = " or ".join(dict.fromkeys(f"{100 * (1 - each.alpha):g}%" for each in found))
    return f"{name}, with {coverages} {' or '.join(sorted(kinds))} interval" if kinds else name


def chosen_lines(
    fits: list[Any], labels: Any, keep: Any, drop: Any
) -> tuple[list[Line], list[str]]:
    lines, hidden = alignment.chosen(alignment.line_up(fits, labels), keep, drop), []
    if keep is None:
        lines = [line for line in lines if line.name != "Intercept"] or lines
        if not all(line.is_bulky for line in lines):
            hidden = [line.label for line in lines if line.is_bulky]
            lines = [line for line in lines if not line.is_bulky]
    columns = [column for line in lines for column in line.columns.values() or [line]]
    return columns, [f"Not drawn: {', '.join(hidden)}."] if hidden else []


def numbers_of(found: Sequence[Estimates], lines: list[Line]) -> Array:
    """By fit and then by line: the estimate, and its interval's ends. NaN if the fit lacks it."""
    tables = (each.table[["estimate", "lower", "upper"]].to_numpy(float) for each in found)
    padded = (np.vstack([table, np.full(3, np.nan)]) for table in tables)
    return np.array([t[[line.places.get(k, -1) for line in lines]] for k, t in enumerate(padded)])


def _shown(
    models: list[Any], lines: list[Line], numbers: Array, null: float, most: int | None
) -> tuple[Array, list[str]]:
    """The places of the lines to draw, and notes on the rest."""
    if most is not None:
        most = check_count("most", most)
    estimates = numbers[..., 0]
    if (aliased := np.isnan(estimates).all(axis=0)).all():
        raise InputError("no estimated coefficient is left to draw. Change keep= or drop=.")
    is_null = (np.isnan(estimates) | (estimates == null)).all(axis=0)
    removed = is_null & ~aliased & np.isnan(numbers[..., 1]).all(axis=0) & ~is_null.all()
    notes = [
        f"{counted(int(mask.sum()), 'coefficient')} {state}."
        for mask, state in ((removed, "exactly zero"), (aliased, "aliased or undetermined"))
        if mask.any()
    ]
    in_basis = np.zeros(len(lines), bool)
    for k, model in enumerate(models):
        if not alignment.is_result(model):
            terms = [at for at, term in enumerate(model.design.terms) if is_summed_up(model, term)]
            mask = np.append(model.design.columns_of(terms), False)
            in_basis |= mask[[line.places.get(k, -1) for line in lines]]
    left = ~aliased & ~removed
    plain, ranked = np.flatnonzero(left & ~in_basis), np.flatnonzero(left & in_basis)
    if len(plain) > (limit := most or _MOST_ROWS):
        notes.insert(0, f"The first {limit} of {len(plain):,}.")
        plain = plain[:limit]
    if len(ranked) > (limit := most or _MOST_RANKED):
        notes.insert(0, f"The largest {limit} of {len(ranked):,} in a penalised basis.")
        values = np.log(estimates) if null else estimates
        top = ranked[np.argsort(-np.nanmax(np.abs(values[:, ranked]), axis=0), kind="stable")]
        ranked = top[:limit][np.argsort(-np.nanmean(values[:, top[:limit]], axis=0))]
    return np.concatenate([plain, ranked]), notes
