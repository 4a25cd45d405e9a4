"""Steps in a family's own parameters, such as Huber's scale and Student's degrees of freedom."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from statreg.families import Beta, Family, Gaussian
from statreg.families.robust import MEstimator, zero_scale
from statreg.linalg import EPSILON, Array
from statreg.linalg.blocks import Block, Source
from statreg.linalg.hessian import hessian_of
from statreg.priors import Penalty
from statreg.solvers import least_squares
from statreg.solvers.inverse import invert
from statreg.solvers.solution import ACCEPTABLE_GAP, Solution

# Noise parameters roughly suit a fit once a step moves them by less than this share.
_ROUGH_CHANGE, _MOST_ROUGH_STEPS = 0.05, 8
# After this many steps, the parameters are swinging and are damped.
UNDAMPED_STEPS = 50
# Inliers whose least-squares variance is below this share of the scale's are fitted exactly.
_EXACT = 1e-8
# The search for a shape between fits: the most of them, and the relative step at which it stops.
_MOST_FITS, _SHAPE_TOLERANCE = 60, 1e-10
# The bounds of 1 − ρ² as a secant estimates it, and of a step in the shape's logarithm.
_SHARES, _LONGEST_STEP = (0.01, 2.0), 2.0


def statistics(rows: Source, family: Family, coef: Array) -> Any:
    return rows.sum(lambda block: family.statistics(block.y, block.eta(coef), block.w))


def started(rows: Source, family: Family, coef: Array) -> Family:
    """The family with a first value for each parameter that has none."""
    is_unset = any(getattr(family, name) is None for name in family.learnt)
    return family.updated(statistics(rows, family, coef)) if is_unset else family


def following(family: Family, sums: Any, damped: bool) -> Family:
    """The family after one step. Damping stops parameters from swinging between two values."""
    if not family.learnt:
        return family
    new = family.updated(sums)
    if not damped:
        return new
    return new.with_values(**{n: (getattr(family, n) + getattr(new, n)) / 2 for n in new.learnt})


def change(old: Family, new: Family) -> float:
    """The largest relative change of a learnt parameter, which may be infinite or zero."""
    pairs = ((getattr(old, name), getattr(new, name)) for name in old.learnt)
    return max((1 - min(pair) / max(pair) for pair in pairs if pair[0] != pair[1]), default=0.0)


def fixed_point(fit: Callable[[Family, Array], Solution], family: Family, start: Array) -> Solution:
    """Maximise the profile likelihood of one shape, by secant steps in its logarithm.

    `fit` solves at a family's shape, and returns the family after one step from there. That step
    is too short by 1 − ρ², where ρ is the shape's correlation with the coefficients.
    """
    (name,), last = family.learnt, None
    for _ in range(_MOST_FITS):
        solution, value = fit(family, start), getattr(family, name)
        step = float(np.log(getattr(solution.family, name) / value))
        if abs(step) < _SHAPE_TOLERANCE:
            return solution
        share = 1.0 if last is None else (last[1] - step) / np.log(value / last[0])
        last, start = (value, step), solution.coef
        step = float(np.clip(step / np.clip(share, *_SHARES), -_LONGEST_STEP, _LONGEST_STEP))
        family = family.with_values(**{name: value * float(np.exp(step))})
    return replace(solution, converged=abs(step) < ACCEPTABLE_GAP, gap=abs(step))


def with_precision_se(rows: Source, found: Solution) -> Family:
    """The fitted family, with the standard error of a precision that no prior has had a say in.

    With the joint information [[H, c], [cᵀ, d]], the variance of log φ is 1 / (d − cᵀH⁻¹c).
    """
    family, coef, penalty = found.family, found.coef, found.penalty
    if not isinstance(family, Beta):
        return family
    if rows.effects or rows.wide or not penalty.free.all():
        return family.with_values(precision_se=np.nan)

    def sums(block: Block) -> tuple[Any, Array, float]:
        eta = block.eta(coef)
        cross, own = family.shape_information(eta, block.w)
        hessian = hessian_of(block.X, family.information(block.y, eta, block.w), False)
        return hessian, block.X.inner(cross), float(own.sum())

    hessian, cross, own = rows.sum(sums)
    left = own - cross @ invert(hessian, penalty.l2, rows.largest_factor).matrix.times(cross)
    return family.with_values(precision_se=family.precision / left**0.5 if left > 0 else np.nan)


def refuse_zero_scale(rows: Source, family: Family, coef: Array) -> None:
    """Refuse a robust scale if least squares passes through all the rows that lie within it."""
    if not (isinstance(family, MEstimator) and "sigma" in family.learnt) or rows.wide:
        return

    def inliers(block: Block) -> Block:
        near = np.abs(block.y - block.eta(coef)) * block.w**0.5 <= 2 * family.sigma
        return block._replace(w=block.w * near)

    some = rows.mapped(inliers)
    count, size = some.sum(lambda b: (np.count_nonzero(b.w), float(b.w @ b.y**2)))
    if 2 * count < rows.n or count <= 2 * rows.p:
        return
    rss = least_squares.directly(some, Gaussian(1.0), Penalty.none(rows.p)).rss or 0.0
    if rss <= _EXACT * count * family.sigma**2 + (10 * EPSILON) ** 2 * size:
        raise zero_scale(family.name)


def estimate_noise(rows: Source, family: Family, coef: Array) -> Family:
    """The family with noise parameters that roughly suit the residuals of these coefficients."""
    if not family.noise:
        return family
    for _ in range(_MOST_ROUGH_STEPS if family.is_smooth and family.learnt else 0):
        before, family = family, family.updated(statistics(rows, family, coef))
        if (
            all(getattr(before, name) for name in before.noise)
            and change(before, family) < _ROUGH_CHANGE
        ):
            break
    return family.finished(statistics(rows, family, coef))
