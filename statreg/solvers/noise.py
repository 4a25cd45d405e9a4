"""Steps in a family's own parameters, such as Huber's scale and Student's degrees of freedom."""

from __future__ import annotations

from typing import Any

import numpy as np

from statreg.families import Family, Gaussian
from statreg.families.robust import MEstimator, zero_scale
from statreg.linalg import EPSILON, Array
from statreg.linalg.blocks import Block, Source
from statreg.priors import Penalty
from statreg.solvers import least_squares

# Noise parameters roughly suit a fit once a step moves them by less than this share.
_ROUGH_CHANGE, _MOST_ROUGH_STEPS = 0.05, 8
# Inliers whose least-squares variance is below this share of the scale's are fitted exactly.
_EXACT = 1e-8


def statistics(rows: Source, family: Family, coef: Array) -> Any:
    return rows.sum(lambda block: family.statistics(block.y, block.eta(coef), block.w))


def following(family: Family, sums: Any, damped: bool) -> Family:
    """The family after one step. Damping stops parameters from swinging between two values."""
    if not family.learnt:
        return family
    new = family.updated(sums)
    if not damped:
        return new
    return new.with_values(**{n: (getattr(family, n) + getattr(new, n)) / 2 for n in new.learnt})


def change(old: Family, new: Family) -> float:
    return max((abs(getattr(new, n) / getattr(old, n) - 1) for n in old.learnt), default=0.0)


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
