"""The one loop for every smooth family and every penalty: proximal Newton, a pass a step."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from statreg.errors import InputError
from statreg.families import Family
from statreg.linalg import EPSILON, Array
from statreg.linalg.blocks import Block, Source, total
from statreg.priors import Penalty
from statreg.solvers.hessian import Hessian, Squares, hessian_of, origin, squares
from statreg.solvers.quadratic import minimise
from statreg.solvers.solution import Solution

TOLERANCE = 1e-11
MOST_STEPS = 500
_MOST_HALVINGS = 40
# Beyond this many cells, a Hessian costs enough to be worth reusing.
_COSTLY_CELLS = 200_000
_SAMPLE_SHARE = 16


class Local(NamedTuple):
    """The loss near some coefficients, and what the noise parameters need, from one pass."""

    loss: float
    # The loss under the last step's noise parameters, which is what that step must have lowered.
    comparable_loss: float
    gradient: Array
    hessian: Any
    score_squares: float
    curvature: float
    statistics: Any
    coef: Any = None


def expand(
    rows: Source, family: Family, coef: Array, before: Family | None = None, hessian: Any = None
) -> Local:
    """One pass. A given `hessian` is kept in place of a new one."""
    wide, fresh = rows.wide, hessian is None

    def sums(block: Block) -> Local:
        y, eta, w = block.y, block.eta(coef), block.w
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            loss, score, curvature = family.newton_terms(y, eta, w)
            return Local(
                loss,
                loss if before in (None, family) else float(before.loss(y, eta, w).sum()),  # type: ignore[union-attr]
                block.X.inner(score),
                hessian_of(block.X, curvature, wide) if fresh else None,
                float(score @ score),
                total(curvature, len(y)),
                family.statistics(y, eta, w) if family.learnt else None,
            )

    local = rows.sum(sums)
    return local._replace(coef=coef, hessian=local.hessian if fresh else hessian)


def newton(
    rows: Source,
    family: Family,
    penalty: Penalty,
    start: Array | None = None,
    tolerance: float = TOLERANCE,
) -> Solution:
    """Minimise the loss plus the penalty, and learn the noise parameters along the way."""
    if family.is_quadratic:
        return _one_step(rows, family, penalty, start, tolerance)
    rows = rows.held()
    if start is None:
        start, family = _start(rows, family, penalty)
    if any(getattr(family, name) is None for name in family.learnt):
        family = family.updated(statistics(rows, family, start))
    solution, local = descend(rows, family, penalty, expand(rows, family, start), tolerance)
    noise = local.statistics if family.learnt or not family.noise else None
    if noise is None and family.noise:
        noise = statistics(rows, solution.family, solution.coef)
    return replace(solution, family=solution.family.finished(noise))


def statistics(rows: Source, family: Family, coef: Array) -> Any:
    return rows.sum(lambda block: family.statistics(block.y, block.eta(coef), block.w))


def with_noise(rows: Source, family: Family, coef: Array) -> Family:
    """The family with noise parameters that roughly suit the residuals of these coefficients."""
    if not family.noise:
        return family
    for _ in range(8 if family.is_smooth else 0):
        before, family = family, family.updated(statistics(rows, family, coef))
        if all(getattr(before, name) for name in before.noise) and _change(before, family) < 0.05:
            break
    return family.finished(statistics(rows, family, coef))


def descend(
    rows: Source, family: Family, penalty: Penalty, here: Local, tolerance: float
) -> tuple[Solution, Local]:
    """Newton steps from `here`. Returns the optimum, and the last expansion on the way to it.

    The gap is the step's length in the Hessian's metric over the size of the scores: the cosine
    between the scores and the columns' span, in no unit.
    """
    coef = here.coef
    if not np.isfinite(here.loss):
        raise InputError(f"the {family.name} loss is not finite at the starting point.")
    first: Hessian = here.hessian
    costly, rough = rows.n * rows.p > _COSTLY_CELLS and not rows.wide, tolerance > 1e-6
    gap, stale = np.inf, False
    for count in range(MOST_STEPS):
        size = here.score_squares * rows.n / max(here.curvature, 1e-300)
        rounding = 100 * EPSILON**2 * float(here.hessian.diagonal @ coef**2)
        floor = (tolerance**2 * size + rounding) ** 0.5
        inner = max(floor, 1e-3 * min(gap, 1.0) * size**0.5 * rows.wide) / 10
        target, slope = minimise(
            here.hessian, here.gradient, penalty, coef, inner, rows.absorbed, rough
        )
        step = target - coef
        decrement = max(float(step @ (here.gradient - slope + penalty.l2 * step)), 0.0)
        gap, rate = (
            (decrement / (size or 1)) ** 0.5,
            min(1.0, (decrement / (size or 1)) ** 0.5 / (gap or 1)),
        )
        rate = rate if count else 1.0
        following = family.updated(here.statistics) if family.learnt else family
        if count > 50:
            following = _halfway(family, following)
        settled = _change(family, following) <= 100 * floor / size**0.5 if family.learnt else True
        if family.can_diverge and _flattens(first, step, decrement, penalty):
            return Solution(coef, family, penalty, gap=gap, drift=step), here
        # The step about to be taken leaves `rate` of itself undone, or less.
        left = decrement**0.5 * (1.0 if family.learnt or rows.wide else rate)
        if left <= floor and inner <= floor and settled:
            return Solution(target, family, penalty, gap=left / (size or 1) ** 0.5), here
        stale = costly and gap < 1e-3 and rate < (0.03 if stale or not family.learnt else 0.3)
        slack = 1e-12 * abs(here.loss) + (rounding * size) ** 0.5
        limit = here.loss + penalty.value(coef) + slack
        for halving in range(_MOST_HALVINGS):
            trial = coef + step / 2**halving if halving else target
            there = expand(rows, following, trial, family, here.hessian if stale else None)
            if there.comparable_loss + penalty.value(trial) <= limit:
                break
        else:
            break
        coef, here, family = trial, there, following
    return Solution(coef, family, penalty, converged=False, gap=gap), here


def _flattens(first: Hessian, step: Array, decrement: float, penalty: Penalty) -> bool:
    """Whether steps stay long while the likelihood has stopped bending: it has no maximum."""
    if decrement > 1e-7 or not step[penalty.free].any():
        return False
    return decrement < 1e-8 * float(step @ first.times(step))


def _change(old: Family, new: Family) -> float:
    return max((abs(getattr(new, n) / getattr(old, n) - 1) for n in old.learnt), default=0.0)


def _halfway(old: Family, new: Family) -> Family:
    """Damp the noise parameters, which can otherwise swing between two values."""
    middle = {name: (getattr(old, name) + getattr(new, name)) / 2 for name in old.learnt}
    return new.with_values(**middle) if middle else new


def _start(rows: Source, family: Family, penalty: Penalty) -> tuple[Array, Family]:
    """The fit to a sample of the rows if they are many, and else a least-squares guess."""
    count = rows.n // _SAMPLE_SHARE
    sample = rows.sample(count) if count > max(2000, 100 * rows.p) and not rows.wide else None
    if sample is not None and not rows.is_sparse.any():
        try:
            found = newton(sample, family, penalty.times(count / rows.n), tolerance=1e-4)
            if found.converged and found.drift is None:
                return found.coef, found.family
        except InputError:
            pass  # what fails on a sample may still hold on all the rows
    sums = first_guess_squares(rows, family)
    tolerance, coef = 1e-4 * sums.total**0.5, np.zeros(rows.p)
    return minimise(sums.hessian, sums.gradient, penalty, coef, tolerance, rows.absorbed, True)[
        0
    ], family


def first_guess_squares(rows: Source, family: Family) -> Squares:
    wide = rows.wide

    def sums(block: Block) -> Squares:
        y, w = family.first_guess(block.y, block.w)
        return Squares.of(block._replace(y=y, w=w), 0.0, wide)

    return rows.sum(sums)


def _one_step(
    rows: Source, family: Any, penalty: Penalty, start: Array | None, tolerance: float
) -> Solution:
    """A quadratic loss is its own expansion, so one pass serves however many steps it takes."""
    sums, base = squares(rows), origin(rows)
    step = np.zeros(rows.p) if start is None else start - base
    norms, size = np.sqrt(sums.hessian.diagonal + penalty.l2), sums.total**0.5
    gradient = sums.gradient - sums.hessian.times(step)
    for _ in range(3):
        # The intercept is never penalised, so the penalty is the same on the step.
        step, _ = minimise(
            sums.hessian, gradient, penalty, step, tolerance * size / 100, rows.absorbed
        )
        gradient = sums.gradient - sums.hessian.times(step)
        violation = np.abs(gradient - penalty.balance(step, gradient))
        scale = size + 1e-3 * float(np.linalg.norm(norms * step))
        gap = float((violation / np.where(norms > 0, norms, 1)).max() / (scale or 1))
        if gap <= tolerance:
            break
    rss, coef = sums.total - float(step @ (sums.gradient + gradient)), base + step
    if rss < 1e-4 * scale**2:
        rss = rows.sum(lambda block: float(family.error(block.y, block.eta(coef), block.w).sum()))
    fitted = family.with_residuals(rss, rows.n)
    return Solution(coef, fitted, penalty, converged=gap <= 100 * tolerance, gap=gap, rss=rss)
