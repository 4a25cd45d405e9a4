"""Functions of a weakly instrumented coefficient, for which the delta method does not hold."""

from __future__ import annotations

import numpy as np

from statreg.errors import warn
from statreg.fitted import FittedModel
from statreg.inference import wald
from statreg.linalg import Array
from statreg.linalg.matrix import Matrix

# A slope that is taken by differences has about this many digits.
_SAME = 1e-7
# An answer rests on a coefficient that alone would give it this share of its standard error.
_RESTS_ON = 0.1


def weakly_instrumented(fit: FittedModel) -> int | None:
    """The place of the column that has Anderson and Rubin's test, if one has."""
    inversion = fit.uncertainty.inversion if fit.estimate.is_instrumented else None
    return None if inversion is None else int(inversion.covers.argmax())


def tested_columns(
    fit: FittedModel, value: Array, se: Array, df: Array, alpha: float, tested: Array | bool
) -> Array:
    """`wald.columns`. But a multiple of that coefficient has its test, and its interval scaled."""
    numbers = wald.columns(value, se, df, alpha, tested)
    if (column := weakly_instrumented(fit)) is None:
        return numbers
    estimate, _, statistic, p, *ends = fit.tidy(alpha).iloc[column]
    for row in np.flatnonzero(_are_multiples(fit, column, value, se)):
        factor = value[row] / estimate
        numbers[row, 2:] = np.sign(factor) * statistic, p, *np.sort(np.multiply(factor, ends))
    return numbers


def warn_if_weak(fit: FittedModel, value: Array, se: Array, gradient: Matrix | Array) -> None:
    if (column := weakly_instrumented(fit)) is None:
        return
    rows = gradient if isinstance(gradient, Matrix) else Matrix(gradient.T)
    share = np.abs(rows.times(np.eye(1, rows.shape[1], column)[0])) * fit.bse.iloc[column]
    if ((share > _RESTS_ON * se) & ~_are_multiples(fit, column, value, se)).any():
        warn(
            f"The instruments are weak for {fit.design.names[column]}, so tests and intervals that "
            "rest on it may be too hopeful. Its own, in fit.tidy(), hold."
        )


def _are_multiples(fit: FittedModel, column: int, value: Array, se: Array) -> Array:
    """A multiple of a coefficient is told by having the same t ratio."""
    ratio = abs(fit.estimate.params[column]) / fit.bse.iloc[column]
    return (se > 0) & np.isclose(np.abs(value), ratio * se, rtol=_SAME, atol=0)
