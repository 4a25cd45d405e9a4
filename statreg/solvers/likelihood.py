"""A fit under any smooth family: a start, Newton's method, and the noise parameters."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from statreg.errors import InputError
from statreg.families import Family, LogLinkGaussian
from statreg.linalg import TINY, Array
from statreg.linalg.blocks import Block, Source
from statreg.linalg.hessian import CrossProducts, Hessian, hessian_of
from statreg.priors import Penalty
from statreg.solvers import cox_reid, noise, vanishing
from statreg.solvers.newton import COSTLY_CELLS, NewtonState, descend, expand
from statreg.solvers.quadratic import minimise
from statreg.solvers.solution import TOLERANCE, Solution

# A start comes from one row in this many, if that leaves this many, and this many a column.
_SAMPLE_SHARE, _LEAST_SAMPLE, _SAMPLE_ROWS_A_COLUMN = 16, 2000, 100
# A sample misleads if the rows have this many times the curvature that it foretells.
_UNLIKE_THE_SAMPLE = 10
# The gaps that are close enough for a first guess, and for a sample's fit.
_GUESS_GAP, _SAMPLE_GAP = 1e-4, 1e-3
# How much of a start to keep, in turn, if its loss is not finite.
_SHARES_OF_A_START = 0.5, 0.1, 0.0
# A fit whose rounding is this share of its scores may have a scale of zero.
_ROUNDED = 1e-10


def solve(rows: Source, family: Family, penalty: Penalty, start: Array | None = None) -> Solution:
    """Minimise the loss plus the penalty, and learn the noise parameters along the way."""
    if cox_reid.applies(rows, family, penalty):
        return _by_cox_reid(rows.held(), family, penalty, start)
    if family.for_descent().learnt != family.learnt:
        return _between_fits(rows.held(), family, penalty, start)
    solution, last = _from_start(rows.held(), family, penalty, start, TOLERANCE)
    family = solution.family
    # A scale on its way to zero either never settles, or stops at the rounding of the fit.
    if not solution.converged or last.rounding() > _ROUNDED * last.size(rows.n):
        noise.refuse_zero_scale(rows, family, solution.coef)
    if family.noise:
        sums = last.statistics if family.learnt else noise.statistics(rows, family, solution.coef)
        family = family.finished(sums)
    return replace(solution, family=family)


def _between_fits(rows: Source, family: Family, penalty: Penalty, start: Array | None) -> Solution:
    """Learn a parameter that is held while the coefficients move."""

    def fit(family: Family, start: Array | None) -> Solution:
        found, _ = _from_start(rows, family.for_descent(), penalty, start, TOLERANCE)
        return replace(found, family=family.updated(noise.statistics(rows, family, found.coef)))

    if not family.shapes:  # the loss does not depend on a dispersion
        found, _ = _from_start(rows, family.for_descent(), penalty, start, TOLERANCE)
        found = _with_dispersion(rows, family, found)
        if isinstance(family, LogLinkGaussian):
            return replace(found, separation_direction=vanishing.direction(rows, found))
        return found
    start = first_guess(rows, family, penalty) if start is None else start
    found = noise.fixed_point(fit, noise.started(rows, family, start), start)
    return replace(found, family=noise.with_precision_se(rows, found))


def _with_dispersion(rows: Source, family: Family, found: Solution) -> Solution:
    """The dispersion; and from the same pass, XᵀWX for the standard errors of a large plain fit."""
    coef = found.coef
    if rows.n * rows.p <= COSTLY_CELLS or rows.wide or not found.penalty.free.all():
        return replace(found, family=family.updated(noise.statistics(rows, family, coef)))

    def sums(block: Block) -> tuple[Any, Hessian]:
        y, eta, w = block.y, block.eta(coef), block.w
        weights = family.information(y, eta, w)
        return family.statistics(y, eta, w), hessian_of(block.X, weights, False)

    statistics, hessian = rows.sum(sums)
    return replace(found, family=family.updated(statistics), information=(coef, hessian))


def _by_cox_reid(rows: Source, family: Family, penalty: Penalty, start: Array | None) -> Solution:
    def fit(family: Family, start: Array) -> Solution:
        return _from_start(rows, family, penalty, start, TOLERANCE)[0]

    # The search starts from the noise about the mean, and so finds the maximum with most noise.
    family = family.with_values(**dict.fromkeys(family.learnt))
    family = noise.started(rows, family, _intercept_alone(rows, family))
    start = first_guess(rows, family, penalty) if start is None else start
    return cox_reid.solve(rows, fit, family, start)


def _intercept_alone(rows: Source, family: Family) -> Array:
    guess, flat = first_guess_squares(rows, family), np.zeros(rows.p)
    if rows.has_intercept:
        flat[0] = guess.gradient[0] / guess.hessian.diagonal[0]
    return flat


def first_guess(rows: Source, family: Family, penalty: Penalty) -> Array:
    """The penalised least-squares fit of the family's guess at each row's η."""
    guess, zero = first_guess_squares(rows, family), np.zeros(rows.p)
    rough, factor = _GUESS_GAP * guess.total**0.5, rows.largest_factor
    return minimise(guess.hessian, guess.gradient, penalty, zero, rough, factor, True)[0]


def _within_range(rows: Source, family: Family, start: Array) -> NewtonState:
    """A start with a finite loss: this one, drawn towards the intercept alone as far as need be.

    A line through the first guesses can leave the range of a link such as the inverse.
    """
    flat = _intercept_alone(rows, family)
    for share in _SHARES_OF_A_START:
        if np.isfinite((here := expand(rows, family, flat + share * (start - flat))).loss):
            return here
    raise InputError(f"the {family.name} loss is not finite at the starting point.")


def _from_start(
    rows: Source, family: Family, penalty: Penalty, start: Array | None, tolerance: float
) -> tuple[Solution, NewtonState]:
    if start is None and (found := _from_sample(rows, family, penalty)):
        family, here = found
        start = here.coef
    else:
        start = first_guess(rows, family, penalty) if start is None else start
        family = noise.started(rows, family, start)
        here = expand(rows, family, start)
    if family.learnt:
        diagonal, in_play = here.hessian.diagonal, (start != 0) | (penalty.l1 == 0)
        columns = (diagonal / np.maximum(diagonal + penalty.l2, TINY)) @ in_play
        bound_df = family.bound_df(float(columns), rows.n)
        here = expand(rows, bound_df, start) if noise.change(family, bound_df) else here
        family = bound_df
    if not np.isfinite(here.loss):
        here = _within_range(rows, family, start)
    return descend(rows, family, penalty, here, tolerance)


def _from_sample(
    rows: Source, family: Family, penalty: Penalty
) -> tuple[Family, NewtonState] | None:
    """The noise that a sample of many rows suggests, and all the rows' loss about its fit."""
    count = rows.n // _SAMPLE_SHARE
    worthwhile = count > max(_LEAST_SAMPLE, _SAMPLE_ROWS_A_COLUMN * rows.p) and not rows.wide
    sample = rows.sample(count) if worthwhile else None
    if sample is None or _has_rare_columns(sample):
        return None
    try:
        found, last = _from_start(sample, family, penalty.times(count / rows.n), None, _SAMPLE_GAP)
    except InputError:
        return None  # what fails on a sample may still hold on all the rows
    if (
        not found.converged
        or found.separation_direction is not None
        or not last.hessian.diagonal.all()
    ):
        return None
    if last.age:  # its Hessian may be that of a smaller sample still
        last = expand(sample, found.family, found.coef)
    factor = rows.n / count
    here = expand(rows, found.family, found.coef, hessian=last.hessian.scaled(factor))
    # A far row that the sample lacks can have a vast curvature there, as exp η has.
    is_typical = here.curvature < _UNLIKE_THE_SAMPLE * factor * last.curvature
    return (found.family, here._replace(age=1)) if is_typical else None


def _has_rare_columns(sample: Source) -> bool:
    """Whether a sparse column, such as a rare level's, has too few rows here to be estimated."""
    if not sample.is_sparse.any():
        return False
    width = int(sample.is_sparse.sum())
    counts = sample.sum(lambda block: np.bincount(block.X.sparse.indices, minlength=width))
    return bool(counts.min() < _SAMPLE_ROWS_A_COLUMN)


def first_guess_squares(rows: Source, family: Family) -> CrossProducts:
    wide = rows.wide

    def sums(block: Block) -> CrossProducts:
        y, w = family.first_guess(block.y, block.w)
        return block._replace(y=y, w=w).cross_products(0.0, wide)

    return rows.sum(sums)
