"""Adjusted means, also called least-squares or estimated marginal means, and their contrasts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from statreg.analysis.answers import TESTED, UNTESTED, described, labelled, warn_of_gaps
from statreg.analysis.covariates import as_names, as_settings
from statreg.analysis.means.averages import population_scale
from statreg.analysis.means.axes import Axes
from statreg.analysis.means.comparisons import Comparisons
from statreg.analysis.means.kinds import Cells
from statreg.analysis.means.reference import ReferenceGrid
from statreg.analysis.own_tests import OwnTests
from statreg.arguments import check_fit
from statreg.errors import InputError, check_alpha, check_choice, listing
from statreg.fitted import FittedModel
from statreg.inference import wald
from statreg.inference.scales import SCALES, ratio_of


def means(
    fit: FittedModel,
    factor: Any,
    by: Any = None,
    at: Any = None,
    *,
    scale: str = "response",
    alpha: float = 0.05,
) -> pd.DataFrame:
    """The prediction at each level of a factor, adjusted for the rest of the model.

    As in R's emmeans, the other factors are averaged over with equal weights on their levels,
    numbers are held at their means, and the average is taken on the link scale. A number with
    two values counts as a factor. A nested factor is averaged within its parent's levels.

    Parameters
    ----------
    factor
        A column's name, or a list of them for every combination of their levels.
    by
        Columns for each of whose levels the means are given.
    at
        Values for some columns, such as `{"age": 40}`. A number in `factor` or `by` needs them.
        Several values of any other column are averaged over.
    scale
        `"response"`, `"link"` or `"original"`, as in `Fit.predict`.
    alpha
        One minus the coverage of each interval by itself.

    Returns
    -------
    DataFrame
        Indexed by level: the columns of `by`, then `estimate`, `se`, `lower`, `upper` and `df`.
        A mean that the data cannot determine is NaN. `attrs["notes"]` says what was held.

    Examples
    --------
    >>> import statreg as sr
    >>> fit = sr.fit("body_mass_g ~ species * sex", sr.datasets.load("penguins"))
    >>> sr.means(fit, "species").round(1)
               estimate    se   lower   upper     df
    species
    Adelie       3706.2  25.6  3655.8  3756.5  327.0
    Chinstrap    3733.1  37.5  3659.3  3806.9  327.0
    Gentoo       5082.3  28.4  5026.5  5138.1  327.0
    """
    grid, _, by = _grid(fit, "means()", factor, by, at, alpha)
    table = _means_on(grid, by, scale, alpha)
    warn_of_gaps(fit, table, "Some means of")
    grid.warn_if_levels_unseen("The means have")
    return table


def adjusted_means(
    fit: FittedModel, factor: Any, by: Any, at: Any, scale: str, alpha: float
) -> pd.DataFrame:
    """`means`, for a caller that says in its own way what is NaN."""
    grid, _, by = _grid(fit, "means()", factor, by, at, alpha)
    return _means_on(grid, by, scale, alpha)


def _means_on(grid: ReferenceGrid, by: list[str], scale: str, alpha: float) -> pd.DataFrame:
    fit, chosen, cells = grid.fit, population_scale(grid.fit, scale), grid.cells
    averages = grid.averages()
    eta, se, df = answers = averages.answers(fit, grid.level)
    numbers = chosen.columns(eta, se, wald.critical_value(alpha, df))
    own = OwnTests.of(fit, answers, lambda row: averages.whole_rows(np.array([row])).to_array()[0])
    numbers[own.rows, 2:] = np.sort(chosen.mean(own.intervals(alpha)))
    levels = {name: grid.values(name, cells[name]) for name in grid.shown if name not in by}
    index = pd.DataFrame(levels).set_index([*levels]).index
    labels = {name: grid.values(name, cells[name]) for name in by}
    table = labelled(index, labels, dict(zip(UNTESTED, numbers.T, strict=True)) | {"df": df})
    notes = [*grid.notes(), grid.level_note(), own.note()]
    return described(table, fit, "means", alpha, by, notes, scale=scale)


def contrasts(
    fit: FittedModel,
    factor: Any,
    by: Any = None,
    at: Any = None,
    kind: str | Mapping[str, Any] = "pairwise",
    adjust: str | None = None,
    *,
    reference: Any = None,
    exponentiate: bool = False,
    scale: str = "link",
    alpha: float = 0.05,
) -> pd.DataFrame:
    """Differences between adjusted means on the link scale, corrected for multiple comparisons.

    For differences on the response's scale, such as a risk difference, use `effects`.

    Parameters
    ----------
    factor, by, at
        As in `means`. Each level of `by` is a family of comparisons to itself.
    kind
        `"pairwise"` takes each later level minus each earlier one, `"reference"` each level minus
        the reference level, and `"consecutive"` each minus the one before. `"poly"` gives the
        linear, quadratic and higher trends. A dict gives your own contrasts by name, each a list
        of weights or a dict of them by level: `{"b vs rest": {"b": 1, "a": -0.5, "c": -0.5}}`.
    adjust
        `"tukey"`, the default for pairs; `"dunnett"`, the default against a reference and for
        consecutive levels; `"bonferroni"`; `"holm"` or `"fdr"`, whose intervals are Bonferroni's;
        or `"none"`, the default for trends and your own contrasts.
    reference
        The level to compare with, if it is not the model's own reference level.
    exponentiate
        Give ratios: of odds under a logit link, of rates or means under a log link, and of
        geometric means for `log(y)`.
    scale
        `"link"`. Where the link is the identity, `"response"` is the same.
    alpha
        The chance that any interval of a family misses.

    Returns
    -------
    DataFrame
        Indexed by contrast: the columns of `by`, then `estimate`, `se`, `statistic`, the adjusted
        `p`, `lower` and `upper`, and `df`. A contrast that the data cannot determine is NaN, and
        does not count in its family. As in `tidy()`, a MAP fit has no `p`.

    Examples
    --------
    >>> import statreg as sr
    >>> fit = sr.fit("body_mass_g ~ species * sex", sr.datasets.load("penguins"))
    >>> sr.contrasts(fit, "species")[["estimate", "p", "lower", "upper"]].round(2)
                        estimate     p    lower    upper
    contrast
    Chinstrap - Adelie     26.92  0.82   -80.03   133.87
    Gentoo - Adelie      1376.12  0.00  1286.14  1466.11
    Gentoo - Chinstrap   1349.20  0.00  1238.45  1459.95
    """
    check_choice("exponentiate", exponentiate, [False, True])
    grid, factors, by = _grid(fit, "contrasts()", factor, by, at, alpha)
    _check_link_scale(fit, scale)
    ratio = ratio_of(fit.design, fit.family) if exponentiate else None
    cells = Cells(grid, factors, by, "/" if ratio else "-")
    comparisons = Comparisons(cells, kind, adjust, reference)
    numbers, df, test = comparisons.columns(alpha)
    columns = dict(zip(TESTED, (ratio.columns(numbers) if ratio else numbers).T, strict=True))
    index = pd.Index(comparisons.names, name="contrast")
    table = labelled(index, comparisons.labels(), columns | {"df": df})
    warn_of_gaps(fit, table, "Some contrasts")
    on_link = "" if fit.family.is_location else "Differences are on the link scale."
    meaning = f"Each estimate is the {ratio.name}." if ratio else on_link
    notes = [*grid.notes(), meaning, test, comparisons.note]
    more = {"adjust": comparisons.adjust, "exponentiated": exponentiate}
    return described(table, fit, "contrasts", alpha, by, notes, **more)


def _check_link_scale(fit: FittedModel, scale: str) -> None:
    check_choice("scale", scale, SCALES)
    if scale == "link" or (scale == "response" and fit.family.is_location):
        return
    population_scale(fit, scale)  # which refuses "original" where it has no meaning
    try:
        ratios = f" For each {ratio_of(fit.design, fit.family).name}, pass exponentiate=True."
    except InputError:
        ratios = ""
    raise InputError(
        f"contrasts are taken on the link scale, and not with scale={scale!r}. For differences on "
        f"that scale, use sr.effects(fit, scale={scale!r}).{ratios}"
    )


def _grid(
    fit: FittedModel, job: str, factor: Any, by: Any, at: Any, alpha: float
) -> tuple[ReferenceGrid, list[str], list[str]]:
    """The reference grid, and its names for the factors and for `by`."""
    check_fit(fit, job)
    check_alpha(alpha)
    finder, given = Axes(fit), as_settings(at)
    factors, by = (
        list(dict.fromkeys(finder.name_of(name, name in given) for name in as_names(option, names)))
        for option, names in (("factor", factor), ("by", by))
    )
    if not factors:
        raise InputError(f"{job} needs a factor: one of {listing(finder.covariates, 12, 'or')}.")
    if both := [name for name in factors if name in by]:
        raise InputError(f"{listing(both)} is both the factor and in by=. Leave it out of one.")
    grid = ReferenceGrid.of(finder, [*factors, *by], at)
    grid.warn_if_far()
    # The parents of a nested factor vary with it, and those of one in `by` with that.
    outer = [name for name in grid.shown if any(name in grid.axes[n].parents for n in by)]
    by += [name for name in outer if name not in (*factors, *by)]
    shown = (*(name for name in grid.shown if name not in by), *by)
    return replace(grid, shown=shown), factors, by
