"""A factor's effects through a link, where the fit's own tests are not Wald's, as in Firth's fit.

If a change of level adds the same dᵀβ to η in every row, the effect is zero just when dᵀβ is, so it
takes that test. Its interval follows dᵀβ to each end of its own, with the other coefficients on
their regression on it. Their remaining variance is added in quadrature (Zou and Donner 2008).
"""

from __future__ import annotations

import numpy as np

from statreg.analysis.answers import Answers
from statreg.analysis.effects.averages import Average, Averager
from statreg.analysis.effects.variables import EffectVariable
from statreg.analysis.grid import PredictionGrid
from statreg.analysis.own_tests import OwnTests
from statreg.fitted import FittedModel
from statreg.inference import wald
from statreg.linalg import Array
from statreg.linalg.matrix import Matrix

# A level's profile takes several fits, so a factor with more than this has Wald's tests.
_MOST_LEVELS = 50
# Rows' changes in a column that differ by less than this share are the same.
_ROUNDING = 1e-9


def profiled(
    fit: FittedModel,
    averager: Averager,
    grid: PredictionGrid,
    effect: EffectVariable,
    level: int,
    columns: Array,
    alpha: float,
) -> Array | None:
    """`wald.columns` of a level less the reference, amended. None if there is no such test."""
    matrix, coef = fit.uncertainty.matrix, fit.estimate.coef
    if matrix is None or not 0 < len(effect.values) <= _MOST_LEVELS:
        return None
    before, after = (effect.set_in(grid, effect.values[at]) for at in (0, level))
    if (d := _common_change(averager, before, after)) is None:
        return None
    link = Answers.linear(fit, Matrix(d[:, None]), np.zeros(1))
    if not (own := OwnTests.of(fit, link, lambda row: d)).rows:
        return None
    if not np.isfinite(ends := own.intervals(alpha)[0]).all():
        return None
    spread, value = matrix.times(d), columns[:, 0]

    def effect_at(end: float) -> Average:
        moved = averager.with_coef(coef + spread * (end - link.value[0]) / (d @ spread))
        return moved.prediction(after).minus(moved.prediction(before))

    bounds = []
    for end in map(effect_at, ends):
        # Taken at each end, where it is 0 if the effect is, so that the interval suits the test.
        rest = fit.uncertainty.variances(end.gradient) - (end.gradient @ spread) ** 2 / (d @ spread)
        reach = (end.value - value) ** 2
        reach += wald.critical_value(alpha, link.df) ** 2 * rest.clip(0)
        bounds.append(value + np.copysign(np.sqrt(reach), end.value - value))
    statistic, p = own.statistics()[0]
    tests = np.copysign(statistic, value), np.full(len(value), p)
    return np.column_stack([columns[:, :2], *tests, *np.sort(bounds, axis=0)])


def _common_change(
    averager: Averager, before: PredictionGrid, after: PredictionGrid
) -> Array | None:
    """How the model matrix's row changes, if it does so alike in every row."""
    change = None
    for rows in averager.blocks:
        (old, old_offset), (new, new_offset) = before.block(rows), after.block(rows)
        moves = new.to_array() - old.to_array()
        change = moves[0] if change is None else change
        if not (
            np.allclose(moves, change, _ROUNDING, 0) and np.array_equal(old_offset, new_offset)
        ):
            return None
    return change
