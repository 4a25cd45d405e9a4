"""What a bootstrap computes from each draw: coefficients, functions of them, or anything else."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from statreg.errors import InputError
from statreg.inference.expressions import evaluate, read_expressions
from statreg.linalg import Array
from statreg.result import Fit
from statreg.selection.bootstrap.coefficients import Redrawer
from statreg.selection.refit import UnfittableError


class Statistic(NamedTuple):
    """Its value in the fit itself, and a function that gives it for the draw with a seed."""

    estimate: pd.Series
    of_draw: Callable[[list[int]], Array]


def as_statistic(given: Any, redrawer: Redrawer) -> Statistic:
    fit, names = redrawer.fit, redrawer.fit.design.names
    redrawer.check(needs_fits=callable(given))
    if callable(given):
        return _of_function(given, redrawer)
    if given is None:
        # A smooth's columns are chosen anew in each draw, so only its curve has a meaning.
        curves = [at for at, term in enumerate(fit.design.terms) if term.is_curve]
        kept = ~fit.design.columns_of([*curves, *(at for g in fit.smooths for at in g.terms)])
        return Statistic(fit.params[kept], lambda seed: redrawer.params(seed)[kept])
    trees = read_expressions(given, names)

    def values(params: Array) -> Array:
        return np.array([evaluate(tree, params).value for tree in trees.values()])

    estimate = pd.Series(values(fit.estimate.params), [*trees])
    return Statistic(estimate, lambda seed: values(redrawer.params(seed)))


def _of_function(function: Callable[[Fit], Any], redrawer: Redrawer) -> Statistic:
    estimate = _as_series(function(redrawer.fit))

    def of_draw(seed: list[int]) -> Array:
        refit = redrawer.refit(seed)
        try:
            found = _as_series(function(refit))
        except (ArithmeticError, LookupError, ValueError) as error:
            # It worked on the fit itself, so the draw lacks something, such as a level.
            raise UnfittableError(
                f"the statistic raises {type(error).__name__}: {error}"
            ) from error
        if found.index.equals(estimate.index):
            return found.to_numpy()
        is_named = not isinstance(estimate.index, pd.RangeIndex)
        if not (is_named and found.index.is_unique and estimate.index.is_unique):
            raise UnfittableError(f"the statistic has {len(found)} values, not {len(estimate)}.")
        return found.reindex(estimate.index).to_numpy()

    return Statistic(estimate, of_draw)


def _as_series(result: Any) -> pd.Series:
    """Labelled numbers, from a number, a list, a dict, a Series, or a frame of estimates."""
    if isinstance(result, pd.DataFrame) and "estimate" in result:
        labels = result.iloc[:, : result.columns.get_loc("estimate")]
        names: Any = result.index
        if labels.size:
            names = [", ".join(map(str, row)) for row in labels.itertuples()]
        result = pd.Series(result["estimate"].to_numpy(), names)
    elif isinstance(result, pd.DataFrame):
        cells = pd.MultiIndex.from_product([axis.to_flat_index() for axis in result.axes])
        result = pd.Series(result.to_numpy().ravel(), cells)
    try:
        if isinstance(result, Mapping | pd.Series):
            series = pd.Series(result, dtype=float)
        else:
            values = np.asarray([] if result is None else result, float)
            series = pd.Series(values.ravel(), None if values.ndim else ["statistic"])
    except (TypeError, ValueError):
        series = pd.Series()
    if series.empty:
        raise InputError(
            "the statistic must return a number, several numbers, or a frame of them, not "
            f"{type(result).__name__}."
        )
    return series.set_axis(series.index.to_flat_index())
