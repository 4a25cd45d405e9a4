"""The one loop for every smooth family and every penalty: proximal Newton, a pass a step."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from statreg.families import Family
from statreg.families.glm import GLM
from statreg.linalg import EPSILON, SUM_ROUNDING, TINY, Array
from statreg.linalg.blocks import Block, Source, total
from statreg.linalg.hessian import hessian_of
from statreg.priors import Penalty
from statreg.solvers import noise, separation
from statreg.solvers.quadratic import minimise
from statreg.solvers.solution import ACCEPTABLE_GAP, Solution

_MOST_STEPS, _MOST_CUTS = 500, 40
# A step that overshoots is cut to at least this share of itself.
_LEAST_SHARE = 0.05
# Beyond this many cells, a Hessian costs enough to be worth reusing.
COSTLY_CELLS = 200_000
# A caller who accepts a wider gap than this wants speed, and not the last digits.
_ROUGH_GAP = 1e-6
# A Hessian serves for the standard errors of a point within this gap, which is about their error.
_SAME_HESSIAN = 1e-6
# How much slower than quadratic the last step's convergence is allowed to be.
_QUADRATIC_MARGIN = 10
# A Hessian is kept within this gap, while steps leave less than this share of it: early, and late.
_CHORD_GAP, _QUICK_RATE, _LATE_RATE = 3e-3, 0.02, 0.2
# On a path, it is kept while they leave this share, and for this many passes.
_ROUGH_RATE, _OLDEST_HESSIAN = 0.05, 10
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


def descend(
    rows: Source, family: Family, penalty: Penalty, here: NewtonState, tolerance: float
) -> tuple[Solution, NewtonState]:
    """Newton steps from `here`. Returns the optimum, and the last expansion on the way to it.

    The gap is the step's length under the Hessian over the scores' length: the cosine between
    the scores and the columns' span, which has no unit.
    """
    rough, gap, may_separate = tolerance > _ROUGH_GAP, np.inf, family.can_separate
    costly = rows.n * rows.p > COSTLY_CELLS and not rows.wide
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
        following = noise.following(family, here.statistics, damped=count > noise.UNDAMPED_STEPS)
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
        return age < _OLDEST_HESSIAN if count == 0 else rate < _ROUGH_RATE
    is_quick = age == 0 or rate < _QUICK_RATE or (count > 2 and rate < _LATE_RATE)
    return count > 0 and gap < _CHORD_GAP and is_quick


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
