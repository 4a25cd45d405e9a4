"""An estimate for each level: adjusted means, and the effects of groups."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from statreg.analysis import means as adjusted
from statreg.arguments import check_fit
from statreg.errors import InputError, check_alpha, check_choice
from statreg.inference import wald
from statreg.plot import canvas
from statreg.result import Fit
from statreg.summary.alignment import is_result, on_its_scale

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_SERIES = 20
# More levels than this are not named, and are drawn against their rank.
_MOST_NAMED = 60
_MOST_DRAWN = 2000


def means(
    fit: Any,
    factor: Any = None,
    by: Any = None,
    at: Any = None,
    *,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Draw adjusted means with their intervals: an interaction plot, if there is a `by`.

    Parameters
    ----------
    fit
        What `sr.means` returned. Or a fit, followed by the other arguments of `sr.means`.

    Examples
    --------
    >>> import statreg as sr
    >>> model = sr.fit("body_mass_g ~ species * sex", sr.datasets.load("penguins"))
    >>> sr.plot.means(model, "species", by="sex").get_xlabel()
    'species'
    """
    if not is_result(fit):
        table = adjusted.means(fit, factor, by, at, **options)
    elif options or any(option is not None for option in (factor, by, at)):
        raise InputError("these means are computed already. Pass the other options to sr.means.")
    elif (table := fit).attrs.get("kind", "means") != "means":
        raise InputError("these are not means. Draw them with sr.plot.coefficients.")
    about, labels = table.attrs, table.loc[:, :"estimate"].iloc[:, :-1]
    # Of several factors, the first runs along the axis, and the others make series as `by` does.
    keys = pd.concat([table.index.to_frame(index=False), labels.reset_index(drop=True)], axis=1)
    along, others = keys.iloc[:, 0], keys.iloc[:, 1:]
    names = [
        ", ".join(f"{name} = {canvas.value_text(v)}" for name, v in zip(others, row, strict=True))
        for row in others.to_numpy(object)
    ]
    (series, titles), (places, levels) = pd.factorize(np.array(names, object)), pd.factorize(along)
    if len(titles) > _MOST_SERIES:
        raise InputError(
            f"{len(titles):,} series are too many to tell apart. Choose some with at=."
        )
    numbers = np.full((len(titles), len(levels), 3), np.nan)
    numbers[series, places] = table[["estimate", "lower", "upper"]].to_numpy(float)
    ax, x = canvas.axes(ax), np.arange(len(levels)) + canvas.dodges(len(titles), 0.12)[:, None]
    marks = canvas.intervals(ax, x, numbers)
    if len(titles) > 1:
        for mark, own, heights in zip(marks, x, numbers[..., 0], strict=True):
            ax.plot(own, heights, color=mark.get_color(), linewidth=0.8, alpha=0.6)
    canvas.name_places(ax, [*map(canvas.value_text, levels)])
    canvas.legend(ax, [*zip(marks, titles, strict=True)] if others.shape[1] else [])
    title = f"Mean {on_its_scale(about.get('response', ''), about.get('scale'))}"
    if name := about.get("mean_name"):
        title = on_its_scale(name, about.get("scale"))
    canvas.name_axes(ax, str(along.name), title)
    has_intervals = "alpha" in about and table["lower"].notna().any()
    coverage = f"{100 * (1 - about['alpha']):g}% intervals." if has_intervals else ""
    canvas.caption(ax, [coverage, *about.get("notes", ())])
    return ax


def group_effects(
    fit: Fit,
    group: str | None = None,
    term: str | None = None,
    *,
    alpha: float = 0.05,
    ax: Any = None,
) -> Any:
    """Draw each level's random or absorbed effect with its interval, from least to greatest.

    Each term of the grouping has a panel, in the order of the first. It returns the Figure; or
    the Axes, if there is one term.

    Parameters
    ----------
    group, term
        As in the columns of `fit.group_effects()`. By default, all the first grouping's terms.
    alpha
        One minus the intervals' coverage.
    ax
        One Axes for each term.

    Examples
    --------
    >>> import statreg as sr
    >>> model = sr.fit("invest ~ value | firm", sr.datasets.load("grunfeld"))
    >>> sr.plot.group_effects(model).get_ylabel()
    'firm'
    """
    check_fit(fit)
    check_alpha(alpha)
    table = fit.group_effects()
    groups = table["group"].unique().tolist()
    group = groups[0] if group is None else group
    check_choice("group", group, groups)
    table = table[table["group"] == group]
    terms = table["term"].unique().tolist()
    check_choice("term", term, [*terms, None])
    parts = [table[table["term"] == name] for name in (terms if term is None else [term])]
    order = np.argsort(parts[0]["estimate"].to_numpy(), kind="stable")
    count, is_named = len(order), len(order) <= _MOST_NAMED
    ranks = np.unique(np.linspace(0, count - 1, min(count, _MOST_DRAWN)).round().astype(int))
    is_random = any(each.is_random for each in fit.design.grouped if each.label == group)
    half = wald.critical_value(alpha, np.inf if is_random else fit.estimate.test_df)
    panels = canvas.several(ax, len(parts), 1.6 + 0.17 * count if is_named else 4.4)
    for panel, part in zip(panels, parts, strict=True):
        estimate, se = part[["estimate", "se"]].to_numpy(float)[order[ranks]].T
        numbers = np.column_stack([estimate, estimate - half * se, estimate + half * se])
        panel.axvline(0, color=canvas.GREY, linewidth=0.8)
        canvas.intervals(panel, ranks[None] + 1, numbers[None], upright=False)
        if is_named:
            names = map(_level_text, part["level"].iloc[order])
            panel.set_yticks(ranks + 1, [canvas.literal(name, 30) for name in names])
            panel.set_ylim(0.4, count + 0.6)
        name, scale = part["term"].iloc[0], "" if fit.family.is_location else " (link scale)"
        subject = fit.design.response.name if name == "Intercept" else f"the slope of {name}"
        canvas.name_axes(
            panel, f"Effect on {subject}{scale}", group if is_named else f"Rank of {group}"
        )
    has_errors = bool(table["se"].notna().any())
    notes = [
        f"{100 * (1 - alpha):g}% intervals." if has_errors else "This fit gives them no errors.",
        "Against the reference level." if not is_random and (table["estimate"] == 0).any() else "",
        "Levels compare only within a connected set." if "set" in table else "",
        f"{len(ranks):,} of {count:,} levels, evenly by rank." if len(ranks) < count else "",
    ]
    canvas.caption(panels[0], notes)
    return panels[0] if len(panels) == 1 else panels[0].figure


def _level_text(level: Any) -> str:
    return ":".join(map(canvas.value_text, level if isinstance(level, tuple) else [level]))
