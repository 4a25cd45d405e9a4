"""Average slopes and contrasts on the response's scale, whatever the model's columns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from statreg import limits
from statreg.analysis.answers import TESTED, Answers, described, labelled, warn_of_gaps
from statreg.analysis.covariates import Covariate, as_names, as_settings, covariates_of
from statreg.analysis.effects.averages import Average, Averager, is_linear
from statreg.analysis.effects.derivative import ChainRule
from statreg.analysis.effects.profiled import profiled
from statreg.analysis.effects.variables import EffectVariable, check_columns, effect_variables
from statreg.analysis.grid import PredictionGrid, warn_if_far
from statreg.analysis.lags import with_lags_as_predictors
from statreg.analysis.own_tests import OwnTests, rests_on_own_tests, warn_of_wald
from statreg.arguments import rows_in_memory
from statreg.design.rows import Rows
from statreg.errors import InputError, check_alpha, listing
from statreg.fitted import FittedModel
from statreg.inference import wald
from statreg.inference.scales import OriginalScale, logarithm_of
from statreg.linalg import Array, PerRow
from statreg.linalg.levels.absorbed_effects import AbsorbedEffects
from statreg.linalg.matrix import Matrix

# Each level of a factor costs a pass over the rows.
_MOST_LEVEL_ROWS = 200_000_000


def effects(
    fit: FittedModel,
    variables: Any = None,
    by: Any = None,
    at: Any = None,
    *,
    scale: str = "response",
    alpha: float = 0.05,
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
        `words` and factors of more than 100 levels. An expression of the formula, such as
        `"log(x)"`, gives the slope for each unit of that expression.
    by
        Columns within whose values to average.
    at
        Values to give every row first, such as `{"age": [30, 60]}`. Lists are crossed.
    scale
        As in `Fit.predict`. For a response `log(y)`, `"original"` gives effects on `y`.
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
    rows, by = fit.estimate.local_rows, as_names("by", by)
    averager, groups = _averager(fit, scale, by)
    covariates, observed = covariates_of(fit, rows), PredictionGrid.observed(rows)
    if fit.design.random and averager.is_linear:
        # Random effects average to zero, so they leave a linear model's average effect alone.
        observed = replace(observed, levels=())
    as_observed = ChainRule(observed, observed)
    chosen = effect_variables(fit, as_observed, covariates, variables)
    absorbed = 0 if averager.is_linear else sum(len(t.levels) for t in fit.design.absorbed_terms)
    if len(groups) * (rows.p + absorbed) * max(len(chosen), 1) > limits.CELLS:
        raise InputError(f"by={listing(by)} makes {len(groups):,} groups: too many. Bin it.")
    settings, far = _settings(fit, covariates, at, by), set[str]()
    numbers: list[list[Array]] = [[] for _ in chosen]
    for setting in settings:
        chain = ChainRule(observed.setting(setting), observed) if setting else as_observed
        grid = chain.grid
        for name in (name for name in setting if name not in far):
            if warn_if_far(fit, name, {p: grid.inputs[p] for p in covariates[name].readers}):
                far.add(name)
        rates = [effect.rates(chain) for effect in chosen if not effect.values]
        slopes = iter(averager.slopes(chain, rates))
        for effect, own in zip(chosen, numbers, strict=True):
            averages = _contrasts(averager, grid, effect) if effect.values else [next(slopes)]
            own += _columns(fit, averager, grid, effect, averages, alpha)
    if not chosen:
        return pd.DataFrame(columns=["contrast", *TESTED], index=pd.Index([], name="variable"))
    table = _table(chosen, settings, groups, np.vstack([part for own in numbers for part in own]))
    warn_of_gaps(fit, table, "Some effects of", ", or the slope is infinite in some rows")
    is_logged = scale != "original" and logarithm_of(fit.design, fit.family)
    note = f"Effects are changes in {fit.design.response.label}." if is_logged else ""
    return described(table, fit, "effects", alpha, by, [note], scale=scale)


def _averager(fit: FittedModel, name: str, by: list[str]) -> tuple[Averager, pd.DataFrame]:
    """What averages on the named scale within the groups of `by`; and each group's values."""
    estimate, rows, scale = fit.estimate, fit.estimate.local_rows, fit.predictor.scale(name)
    for term in fit.design.random:
        if term.slopes is not None and name == "original":
            raise InputError(
                "scale='original' is not supported here beside random slopes, whose variance "
                "moves the mean too. Use fit.predict on the rows that you want."
            )
        if set(term.columns) <= set(by) and (term.slopes is not None or not is_linear(scale)):
            raise InputError(
                f"effects() averages over the random effects of {term.label!r}, so it has none for "
                "a single group. fit.group_effects() gives each group's own."
            )
    variances: PerRow = 0.0
    if name == "original" and estimate.random_effects:
        variances = fit.level_dispersion * estimate.random_effects.variances(rows.groups)
    # Trials, counts' weights and sampling weights stand for repeated rows; precisions do not.
    are_precisions = fit.family.has_dispersion and not fit.spec.is_sampled
    weights = np.broadcast_to(1.0 if are_precisions else rows.w, rows.n)
    codes, groups = _groups(rows, by)
    return Averager(estimate, scale, codes, len(groups), weights, variances), groups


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


def _columns(
    fit: FittedModel,
    averager: Averager,
    grid: PredictionGrid,
    effect: EffectVariable,
    averages: Iterable[Average],
    alpha: float,
) -> Iterator[Array]:
    """`wald.columns` of an effect's averages, with the fit's own test where there is one."""
    for level, average in enumerate(averages, 1):
        answers, gradient = _answers(fit, averager, average), average.gradient
        columns = wald.columns(*answers, alpha, fit.has_tests)
        if averager.is_linear:
            columns = OwnTests.of(fit, answers, gradient.__getitem__).amended(columns, alpha)
        elif fit.uncertainty.inversion and not np.isnan(answers.se).all():
            if (own := profiled(fit, averager, grid, effect, level, columns, alpha)) is not None:
                columns = own
            elif rests_on_own_tests(fit, gradient, answers.se):
                warn_of_wald(fit)
        yield columns


def _answers(fit: FittedModel, averager: Averager, average: Average) -> Answers:
    estimate, gradient, scale = fit.estimate, average.gradient, averager.scale
    value = np.where(estimate.undetermined(Matrix(gradient.T)), np.nan, average.value)
    added = np.zeros(len(value))
    if average.by_level:
        assert isinstance(estimate.effects, AbsorbedEffects)
        # No sandwich sees this part, which is small, so it is the model's own.
        added += fit.scale * estimate.effects.variances_of_sums(average.by_level)
    if isinstance(scale, OriginalScale):  # Duan's factor multiplies the effect, and has an error.
        added += scale.variance * np.square(value * scale.logarithm.log_base)
    return Answers.by_delta_method(fit, value, gradient, not averager.is_linear, added)


def _table(
    chosen: list[EffectVariable],
    settings: list[dict[str, Any]],
    groups: pd.DataFrame,
    numbers: Array,
) -> pd.DataFrame:
    """The rows of `numbers` go by variable, then by setting, by contrast and by group."""
    keys = [(e.name, s, contrast) for e in chosen for s in settings for contrast in e.contrasts]
    names, values, contrasts = zip(*keys, strict=True)
    key, group = np.divmod(np.arange(len(numbers)), len(groups))
    labels = {name: pd.Series([each[name] for each in values]).array[key] for name in settings[0]}
    labels |= {name: groups[name].array[group] for name in groups}
    index = pd.Index(np.array(names, object)[key], name="variable")
    own = {"contrast": np.array(contrasts, object)[key]}
    return labelled(index, labels, dict(zip(TESTED, numbers.T, strict=True)), own)
