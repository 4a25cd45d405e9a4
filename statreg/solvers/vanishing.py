"""Least squares under a log link has no minimum if some rows' responses average zero or less.

Their mean then falls to zero, as that of a level with no events does. But whether it will depends
on the responses' sizes and not only their signs, so it is read off the fit.
"""

from __future__ import annotations

import numpy as np

from statreg.linalg import Array
from statreg.linalg.blocks import Block, Source
from statreg.solvers.rank import free_span
from statreg.solvers.solution import Solution

# A mean below this share of the noise's standard deviation has vanished.
_FAINT = 1e-5


def direction(rows: Source, solution: Solution) -> Array | None:
    """The part of the coefficients that only rows with a vanishing mean determine, if any."""
    family, coef, free = solution.family, solution.coef, solution.penalty.free

    def is_faint(block: Block) -> Array:
        return block.w * np.square(family.mean(block.eta(coef))) < _FAINT**2 * family.variance

    def sums(block: Block) -> Array:
        faint = is_faint(block)
        return np.array([faint.sum(), (block.w * block.y * family.mean(block.eta(coef))) @ faint])

    # At a minimum among such rows, Σ w y μ would be Σ w μ², which is positive.
    count, agreement = rows.sum(sums)
    if not count or agreement > 0 or not free.any():
        return None
    if count == rows.n:
        return coef * free
    span = free_span(rows.mapped(lambda b: b._replace(w=b.w * ~is_faint(b))), free)[0]
    if not span.aliased.any():
        return None
    pivots = span.aliased & ~span.empty
    return coef * span.empty + span.null @ np.linalg.solve(span.null[pivots], coef[pivots])
