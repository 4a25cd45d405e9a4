"""A fitted model without some of its columns, for likelihood-ratio tests."""

from __future__ import annotations

from functools import partial

import numpy as np

from statreg.families import Family
from statreg.linalg import SUM_ROUNDING, Array
from statreg.linalg.blocks import Block, Source
from statreg.linalg.factored import Factored
from statreg.solvers.profile import Objective, bfgs_step
from statreg.solvers.rank import free_span
from statreg.solvers.solution import Solution

# With fewer columns kept, or more dropped, a fit from scratch is as quick.
_LEAST_KEPT, _MOST_DROPPED = 15, 200
_MOST_STEPS = 25
# Newton's decrement at the optimum, in units of log-likelihood: about the error in the deviance.
_AT_OPTIMUM = 1e-12


def without_columns(
    rows: Source, family: Family, coef: Array, inverse: Factored, dropped: Array
) -> Array | None:
    """The unpenalised optimum at which the `dropped` coefficients are 0; None if it is not near.

    `coef` is the optimum with all the columns, and `inverse` the inverse of its curvature, V.
    A Newton step would form XᵀWX, at a cost of np². Dropping a few of many columns barely changes
    it, so here it is only corrected by BFGS, and a step costs np.
    """
    places = np.flatnonzero(dropped)
    if len(places) > _MOST_DROPPED or len(coef) - len(places) < max(_LEAST_KEPT, len(places)):
        return None
    units = np.zeros((len(coef), len(places)))
    units[places, np.arange(len(places))] = 1.0
    sides = inverse.times(units)
    slopes = np.linalg.solve(sides[places], sides.T).T

    def held(values: Array) -> Array:
        """v − V[:, d] V[d, d]⁻¹ v[d]: the nearest with zeros in d, as Wald's test measures it."""
        return np.where(dropped, 0.0, values - slopes @ values[places])

    rows, coef = rows.held(), held(coef)
    loss, gradient = rows.sum(partial(_sums, family, coef))
    history: list[tuple[Array, Array]] = []
    for _ in range(_MOST_STEPS):
        step = bfgs_step(gradient, lambda values: held(inverse.times(values)), history)
        if abs(step @ gradient) < _AT_OPTIMUM * family.loss_scale:
            return coef
        coef, before, earlier = coef + step, loss, gradient
        loss, gradient = rows.sum(partial(_sums, family, coef))
        if not (loss <= before + SUM_ROUNDING * abs(before) and step @ (earlier - gradient) > 0):
            break
        history.append((step, earlier - gradient))
    return None


def _sums(family: Family, coef: Array, block: Block) -> tuple[float, Array]:
    with np.errstate(all="ignore"):
        loss, score, _ = family.newton_terms(block.y, block.eta(coef), block.w)
        return loss, block.X.inner(score)


def penalised_rise(rows: Source, whole: Solution, columns: Array) -> tuple[int, float]:
    """The rank of some columns, and twice the rise in the objective when only they are used.

    That is the penalised likelihood ratio of Heinze and Schemper (2002).
    """
    family, kept, moving = whole.family, ~whole.aliasing.aliased, columns.copy()
    full = Objective(rows, whole.penalty, kept)
    mode = full.at(full.columns.own(whole.coef), family)
    if not columns.any():
        return 0, 2 * (full.at(0 * mode.coef, family).value - mode.value)
    moving[columns] = ~free_span(rows.columns(columns), whole.penalty.free[columns])[0].aliased
    some = Objective(rows, whole.penalty, kept, moving)
    return int(moving.sum()), 2 * (some.minimum(some.start(family)).value - mode.value)
