"""Average slopes and contrasts on the response's scale, whatever the model's columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from statreg import limits
from statreg.analysis.answers import TESTED, Answers, described, labelled, warn_of_gaps
from statreg.analysis.effects.averages import Average, Averager, is_linear
from statreg.analysis.effects.derivative import ChainRule
from statreg.analysis.effects.profiled import profiled
from statreg.analysis.effects.variables import EffectVariable, check_columns, effect_variables
from statreg.analysis.grid import Covariate, PredictionGrid, as_names, as_settings, covariates_of
from statreg.analysis.lags import with_lags_as_predictors
from statreg.analysis.own_tests import OwnTests, rests_on_own_tests, warn_of_wald
from statreg.arguments import rows_in_memory
from statreg.design.rows import Rows
from statreg.design.variables import numeric_inputs
from statreg.errors import InputError, check_alpha, listing, warn
from statreg.errors import check_number as check_number
from statreg.fitted import FittedModel
from statreg.inference import wald
from statreg.linalg import Array
from statreg.linalg.levels.absorbed_effects import AbsorbedEffects
from statreg.linalg.matrix import Matrix
from statreg.prediction import far_inputs

# Each level of a factor costs a pass over the rows.
_MOST_LEVEL_ROWS = 200_000_000
# A level's profile takes several fits, so a factor with more than this has Wald's tests.
_MOST_PROFILED = 50
# A factor with more levels is mostly a control, whose contrasts would swamp the table.
_MOST_LEVELS_UNASKED = 100


def effects(
    fit: FittedModel, variables: Any = None, by: Any = None, at: Any = None, *, alpha: float = 0.05
) -> pd.DataFrame:
    """What a change in each column of the data does to the prediction, on average over the rows.

    A number's effect is the mean of ∂μ/∂x. A factor's is the mean of μ(level) − μ(reference),
    and a boolean or 0/1 column counts as a factor. Both go through every term that uses the
    column, and through the link. Standard errors are by the delta method, √(gᵀVg), with the
    fit's covariance V. A lag counts as a column of its own, such as `"lag(x)"`.

    Parameters
    ----------
    variables
        Names of the data's columns. The default is all that the model uses, but for text in
        `words` and factors of more than 100 levels.
    by
        Columns within whose values to average.
    at
        Values to give every row first, such as `{"age": [30, 60]}`. Lists are crossed.
    alpha
        One minus the intervals' coverage.

    Returns
    -------
    DataFrame
        Indexed by variable: `contrast`, the columns of `at` and `by`, then `estimate`, `se`,
        `statistic`, `p`, `lower` and `upper`. As in `tidy()`, a MAP fit has no `p`.

    Examples
    --------
    >>> import statreg as sr
    >>> fit = sr.fit("foodexp ~ poly(log(income), 2)", sr.datasets.load("engel"))
    >>> table = sr.effects(fit, at={"income": [500, 2000]})
    >>> table[["contrast", "income", "estimate", "se"]].round(2)
             contrast  income  estimate    se
    variable
    income      slope     500      0.63  0.07
    income      slope    2000      0.42  0.02
    """
    rows_in_memory(fit, "effects()")
    check_alpha(alpha)
    fit = with_lags_as_predictors(fit)
    rows = fit.estimate.local_rows
    covariates, observed = covariates_of(fit, rows), PredictionGrid.observed(rows)
    if fit.design.random and is_linear(fit.family):
        # Random effects average to zero, so they leave a linear model's average effect alone.
        observed = replace(observed, levels=())
    as_observed = ChainRule(observed, observed)
    names = None if variables is None else as_names("variables", variables)
    chosen = effect_variables(fit, as_observed, covariates, names)
    if variables is None:
        chosen = [effect for effect in chosen if len(effect.values) <= _MOST_LEVELS_UNASKED]
    by = as_names("by", by)
    _check_groups(fit, by)
    settings, (codes, groups) = _settings(fit, covariates, at, by), _groups(rows, by)
    absorbed = 0 if is_linear(fit.family) else sum(len(t.levels) for t in fit.design.absorbed_terms)
    if len(groups) * (rows.p + absorbed) * max(len(chosen), 1) > limits.CELLS:
        raise InputError(f"by={listing(by)} makes {len(groups):,} groups: too many. Bin it.")
    # Trials, counts' weights and sampling weights stand for repeated rows; precisions do not.
    are_precisions = fit.family.has_dispersion and not fit.spec.is_sampled
    weights = np.broadcast_to(1.0 if are_precisions else rows.w, rows.n)
    averager = Averager(fit.estimate, codes, len(groups), weights)
    parts, far = [], set()
    for setting in settings:
        chain = ChainRule(observed.setting(setting), observed) if setting else as_observed
        for name in [n for n in setting if n not in far and _is_far(chain.grid, covariates[n])]:
            far.add(name)
            warn(f"Extrapolating: at= sets {name!r} far outside the range that it was fitted on.")
        rates = [effect.rates(chain) for effect in chosen if not effect.values]
        slopes = iter(averager.slopes(chain, rates))
        for order, effect in enumerate(chosen):
            averages = _contrasts(averager, chain.grid, effect) if effect.values else [next(slopes)]
            own = partial(_profiled, fit, averager, chain.grid, effect, alpha)
            each = enumerate(averages, 1)
            numbers = np.vstack([_numbers(fit, a, alpha, partial(own, at)) for at, a in each])
            parts.append((order, _labelled(effect, setting, groups, numbers)))
    if not parts:
        return pd.DataFrame(columns=["contrast", *TESTED], index=pd.Index([], name="variable"))
    table = pd.concat([part for _, part in sorted(parts, key=lambda part: part[0])])
    warn_of_gaps(fit, table, "Some effects of", ", or the slope is infinite in some rows")
    return described(table, fit, "effects", alpha, by)


def _settings(
    fit: FittedModel, covariates: dict[str, Covariate], at: Any, by: list[str]
) -> list[dict[str, Any]]:
    check_columns(fit, covariates, list(as_settings(at)))
    values = {}
    for name, given in as_settings(at).items():
        if name in by:
            raise InputError(f"{name!r} is in both by= and at=. Leave it out of one.")
        values[name] = covariates[name].parsed(given)
    return [dict(zip(values, each, strict=True)) for each in product(*values.values())]


def _check_groups(fit: FittedModel, by: list[str]) -> None:
    for term in fit.design.random:
        differs = term.slopes is not None or not is_linear(fit.family)
        if differs and set(term.columns) <= set(by):
            raise InputError(
                f"effects() averages over the random effects of {term.label!r}, so it has none for "
                "a single group. fit.group_effects() gives each group's own."
            )


def _is_far(grid: PredictionGrid, covariate: Covariate) -> bool:
    """Whether `predict` would warn of an input that the covariate is in."""
    readers = {at: v for at, v in covariate.readers.items() if at < len(grid.design.variables)}
    inputs = numeric_inputs([*readers.values()], [grid.inputs[at] for at in readers], slice(None))
    return bool(far_inputs(inputs, covariate.fit.predictor.ranges))


def _groups(rows: Rows, by: list[str]) -> tuple[Array, pd.DataFrame]:
    """Each row's group, and each group's values of `by`."""
    if not by:
        return np.zeros(rows.n, np.intp), pd.DataFrame(index=[0])
    columns = {name: rows.frame.series(name).array[rows.row_mask.rows] for name in by}
    grouped = pd.DataFrame(columns).groupby(by, dropna=False, observed=True)
    return grouped.ngroup().to_numpy(), grouped.size().index.to_frame(index=False)


def _contrasts(
    averager: Averager, grid: PredictionGrid, effect: EffectVariable
) -> Iterator[Average]:
    place = effect.place
    if place is not None and effect.is_coded and averager.adds_a_constant(grid, place):
        yield from averager.constant_contrasts(grid, place, effect.values)
        return
    if (len(effect.values) - 2) * len(grid) > _MOST_LEVEL_ROWS:
        raise InputError(
            f"{effect.name!r} has {len(effect.values):,} levels, and each needs a pass over "
            f"{len(grid):,} rows, which is too large a job. Leave it out of variables=."
        )
    reference = averager.prediction(effect.set_in(grid, effect.values[0]))
    for value in effect.values[1:]:
        yield averager.prediction(effect.set_in(grid, value)).minus(reference)


def _profiled(
    fit: FittedModel,
    averager: Averager,
    grid: PredictionGrid,
    effect: EffectVariable,
    alpha: float,
    level: int,
    columns: Array,
) -> Array | None:
    if not 0 < len(effect.values or ()) <= _MOST_PROFILED:
        return None
    grids = [effect.set_in(grid, effect.values[at]) for at in (0, level)]
    return profiled(fit, averager, grids, columns, alpha)


def _numbers(
    fit: FittedModel, average: Average, alpha: float, amended: Callable[[Array], Array | None]
) -> Array:
    """`wald.columns`. Through a link, `amended` may give them the fit's own test."""
    estimate, gradient, added = fit.estimate, average.gradient, np.zeros(1)
    value = np.where(estimate.undetermined(Matrix(gradient.T)), np.nan, average.value)
    if average.by_level:
        assert isinstance(estimate.effects, AbsorbedEffects)
        # No sandwich sees this part, which is small, so it is the model's own.
        added = fit.scale * estimate.effects.variances_of_sums(average.by_level)
    answers = Answers.by_delta_method(fit, value, gradient, not fit.family.is_location, added)
    columns = wald.columns(*answers, alpha, fit.has_tests)
    if is_linear(fit.family):
        return OwnTests.of(fit, answers, lambda row: gradient[row]).amended(columns, alpha)
    if fit.uncertainty.inversion is None or np.isnan(answers.se).all():
        return columns
    if (found := amended(columns)) is None and rests_on_own_tests(fit, gradient, answers.se):
        warn_of_wald(fit)
    return columns if found is None else found


def _labelled(
    effect: EffectVariable, setting: dict[str, Any], groups: pd.DataFrame, numbers: Array
) -> pd.DataFrame:
    contrasts = np.array(effect.contrasts, object)
    groups = groups.take(np.tile(np.arange(len(groups)), len(contrasts)))
    labels = {**setting, **{name: groups[name].array for name in groups}}
    own = {"contrast": contrasts.repeat(len(numbers) // len(contrasts))}
    index = pd.Index([effect.name] * len(numbers), name="variable")
    return labelled(index, labels, dict(zip(TESTED, numbers.T, strict=True)), own)
