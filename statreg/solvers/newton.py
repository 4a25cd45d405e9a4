"""The one loop for every smooth family and every penalty: proximal Newton, a pass a step."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from statreg.errors import InputError
from statreg.families import Family, LogLinkGaussian
from statreg.families.glm import GLM
from statreg.linalg import EPSILON, SUM_ROUNDING, TINY, Array
from statreg.linalg.blocks import Block, Source, total
from statreg.linalg.hessian import CrossProducts, Hessian, hessian_of
from statreg.priors import Penalty
from statreg.solvers import cox_reid, noise, separation, vanishing
from statreg.solvers.quadratic import minimise
from statreg.solvers.solution import ACCEPTABLE_GAP, TOLERANCE, Solution

_MOST_STEPS, _MOST_CUTS = 500, 40
# A step that overshoots is cut to at least this share of itself.
_LEAST_SHARE = 0.05
# Beyond this many cells, a Hessian costs enough to be worth reusing.
_COSTLY_CELLS = 200_000
# A start comes from one row in this many, if that leaves this many, and this many a column.
_SAMPLE_SHARE, _LEAST_SAMPLE, _SAMPLE_ROWS_A_COLUMN = 16, 2000, 100
# A sample misleads if the rows have this many times the curvature that it foretells.
_UNLIKE_THE_SAMPLE = 10
# The gaps that are close enough for a first guess, and for a sample's fit.
_GUESS_GAP, _SAMPLE_GAP = 1e-4, 1e-3
# How much of a start to keep, in turn, if its loss is not finite.
_SHARES_OF_A_START = 0.5, 0.1, 0.0
# A caller who accepts a wider gap than this wants speed, and not the last digits.
_ROUGH_GAP = 1e-6
# A Hessian serves for the standard errors of a point within this gap, which is about their error.
_SAME_HESSIAN = 1e-6
# How much slower than quadratic the last step's convergence is allowed to be.
_QUADRATIC_MARGIN = 10
# Separation is looked for once a step gains less than this, and still leaves this share of the gap.
_NO_GAIN, _SLOW = 1e-7, 0.3


class NewtonState(NamedTuple):
    """The loss near `coef`, and what the noise parameters need, from one pass."""

    loss: float
    # The loss under the last step's noise parameters, which is what that step must have lowered.
    comparable_loss: float
    gradient: Array
    hessian: Any
    score_squares: float
    curvature: float
    # At least 1 over the least of the rows' curvatures.
    flatness: float
    statistics: Any
    coef: Any = None
    # How many passes ago the Hessian was computed.
    age: int = 0

    def size(self, count: int) -> float:
        """The scores' length, in the units of a step's length under the Hessian."""
        return (self.score_squares * count / max(self.curvature, TINY)) ** 0.5 or 1e-150

    def rounding(self) -> float:
        """The shortest step that float64 can tell from none."""
        return 10 * EPSILON * float(self.hessian.diagonal @ self.coef**2) ** 0.5


def expand(
    rows: Source, family: Family, coef: Array, before: Family | None = None, hessian: Any = None
) -> NewtonState:
    """One pass. A given `hessian` is kept in place of a new one."""
    wide, fresh, earlier = rows.wide, hessian is None, None if before is family else before

    def sums(block: Block) -> NewtonState:
        y, eta, w = block.y, block.eta(coef), block.w
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            loss, score, curvature = family.newton_terms(y, eta, w)
            return NewtonState(
                loss,
                loss if earlier is None else float(earlier.loss(y, eta, w).sum()),
                block.X.inner(score),
                hessian_of(block.X, curvature, wide) if fresh else None,
                float(score @ score),
                total(curvature, len(y)),
                1 / float(np.min(curvature, initial=np.inf) + TINY),
                family.statistics(y, eta, w) if family.learnt else None,
            )

    local = rows.sum(sums)
    return local._replace(coef=coef, hessian=local.hessian if fresh else hessian)


def solve(rows: Source, family: Family, penalty: Penalty, start: Array | None = None) -> Solution:
    """Minimise the loss plus the penalty, and learn the noise parameters along the way."""
    if cox_reid.applies(rows, family, penalty):
        return _by_reml(rows.held(), family, penalty, start)
    if family.for_descent().learnt != family.learnt:
        return _between_fits(rows.held(), family, penalty, start)
    solution, last = _from_start(rows.held(), family, penalty, start, TOLERANCE)
    family = solution.family
    # A scale on its way to zero either never settles, or stops at the rounding of the fit.
    if not solution.converged or last.rounding() > 1e-10 * last.size(rows.n):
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
    if rows.n * rows.p <= _COSTLY_CELLS or rows.wide or not found.penalty.free.all():
        return replace(found, family=family.updated(noise.statistics(rows, family, coef)))

    def sums(block: Block) -> tuple[Any, Hessian]:
        y, eta, w = block.y, block.eta(coef), block.w
        weights = family.information(y, eta, w)
        return family.statistics(y, eta, w), hessian_of(block.X, weights, False)

    statistics, hessian = rows.sum(sums)
    return replace(found, family=family.updated(statistics), information=(coef, hessian))


def _by_reml(rows: Source, family: Family, penalty: Penalty, start: Array | None) -> Solution:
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


def descend(
    rows: Source, family: Family, penalty: Penalty, here: NewtonState, tolerance: float
) -> tuple[Solution, NewtonState]:
    """Newton steps from `here`. Returns the optimum, and the last expansion on the way to it.

    The gap is the step's length under the Hessian over the scores' length: the cosine between
    the scores and the columns' span, which has no unit.
    """
    rough, gap, may_separate = tolerance > _ROUGH_GAP, np.inf, family.can_separate
    costly = rows.n * rows.p > _COSTLY_CELLS and not rows.wide
    is_newtons = costly and not rough and isinstance(family, GLM) and not family.learnt
    # Under a canonical link the last Hessian is the information too, which saves its own pass.
    shares_hessian = is_newtons and isinstance(family, GLM) and family.is_canonical
    was_fresh = False
    for count in range(_MOST_STEPS):
        size = here.size(rows.n)
        enough = tolerance + here.rounding() / size
        # A wide step is found by iterating, which need not be exact while the optimum is far.
        accuracy = max(enough, min(gap, 1.0) / 1000 if rows.wide else 0.0) / 10
        target, slope = minimise(
            here.hessian,
            here.gradient,
            penalty,
            here.coef,
            accuracy * size,
            rows.largest_factor,
            rough,
        )
        step = target - here.coef
        # Newton's decrement, dᵀ(H + P)d: twice the gain that the step promises.
        decrement = max(float(step @ (here.gradient - slope + penalty.l2 * step)), 0.0)
        before, gap = gap, decrement**0.5 / size
        rate = min(gap / before, 1.0) if 0 < before < np.inf else 1.0
        following = noise.following(family, here.statistics, count)
        # This step leaves about `rate` of itself undone, unless the noise is moving too.
        left = gap if family.learnt or rows.wide else gap * rate
        if is_newtons and was_fresh and not here.age:
            left *= min(_QUADRATIC_MARGIN * rate, 1.0)  # whole Newton steps square the rate
        left = max(left, noise.change(family, following) / 100)
        if is_done := left <= enough and accuracy <= enough:
            break
        # A loss with a dispersion has the response's units, as the scores' mean square has.
        unit = size**2 / rows.n if family.has_dispersion else 1.0
        if may_separate and count and decrement < _NO_GAIN * unit and rate > _SLOW:
            if found := _if_separated(rows, family, penalty, here, step, decrement):
                return found, here
            may_separate = False
        keep = costly and _keeps_hessian(here.age, gap, rate, count, rough)
        was_fresh = not here.age
        keep &= not (shares_hessian and was_fresh and gap**2 < _SAME_HESSIAN)
        there = _line_search(rows, family, following, penalty, here, target, keep)
        if there is None and here.age:  # the old Hessian may be to blame
            there, following = expand(rows, family, here.coef), family
        if there is None:
            break
        here, family = there, following
    may_separate = family.can_separate and not rough
    if may_separate and (found := _if_separated(rows, family, penalty, here, step, decrement)):
        return found, here
    coef, converged = (target, True) if is_done else (here.coef, left < ACCEPTABLE_GAP)
    is_shared = shares_hessian and not here.age and gap < _SAME_HESSIAN
    information = (coef, here.hessian) if is_shared else None
    return Solution(coef, family, penalty, None, converged, left, information=information), here


def _if_separated(
    rows: Source, family: Family, penalty: Penalty, here: NewtonState, step: Array, decrement: float
) -> Solution | None:
    """The point that has been reached, if the likelihood rises from it for ever."""
    # An L1 step and a wide one are solved only to a tolerance, which may hide the drift.
    is_exact = not (rows.wide or penalty.l1.any())
    if is_exact and separation.is_ruled_out(decrement, 1 / here.flatness, here.curvature):
        return None
    way = separation.direction(rows, family, penalty.free, here.coef, step)
    return None if way is None else Solution(here.coef, family, penalty, separation_direction=way)


def _keeps_hessian(age: int, gap: float, rate: float, count: int, rough: bool) -> bool:
    """Whether the Hessian in hand will do for the next step too (the chord method).

    It does near the optimum, for as long as each step still leaves only a small share of the gap.
    """
    if rough:
        return age < 10 if count == 0 else rate < 0.05
    return count > 0 and gap < 3e-3 and (age == 0 or rate < 0.02 or (count > 2 and rate < 0.2))


def _line_search(
    rows: Source,
    family: Family,
    following: Family,
    penalty: Penalty,
    here: NewtonState,
    trial: Array,
    keep_hessian: bool,
) -> NewtonState | None:
    """The expansion at `trial`, or on the way there, where the objective is no higher."""
    rounding = SUM_ROUNDING * abs(here.loss) + here.rounding() * here.size(rows.n)
    for _ in range(_MOST_CUTS):
        there = expand(rows, following, trial, family, here.hessian if keep_hessian else None)
        rise = there.comparable_loss - here.loss
        if rise + penalty.value(trial) - penalty.value(here.coef) <= rounding:
            return there._replace(age=here.age + 1 if keep_hessian else 0)
        step, keep_hessian = trial - here.coef, False
        # Go back to where the tangents at the two ends cross, and at least half way. A loss that is
        # nearly a kink, as Huber's is at a small scale, has its least about there.
        with np.errstate(all="ignore"):
            first, last = -here.gradient @ step, -there.gradient @ step
            share = (last - rise) / (last - first)
        trial = here.coef + (max(share, _LEAST_SHARE) if 0 < share < 0.5 else 0.5) * step
    return None
