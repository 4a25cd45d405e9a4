"""A shape, such as Beta's precision, beside many penalised columns: by restricted likelihood.

Maximum likelihood takes the residuals at face value, so it finds too little noise where the fit
has used up many rows, and none where it can pass through them all. Integrating the coefficients
out takes ½ log|XᵀWX + P| from the log-likelihood (Cox and Reid 1987), as REML does for σ². Only
the penalised columns' share of that is taken, so a prior that removes them leaves the plain fit.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from statreg.families import Beta, Family, NegativeBinomial
from statreg.families.base import DIFFERENCE_STEP
from statreg.linalg import TINY, Array
from statreg.linalg.blocks import Block, Source
from statreg.priors import Penalty
from statreg.solvers import noise
from statreg.solvers.inverse import can_invert, invert
from statreg.solvers.quadratic import stochastic_edf
from statreg.solvers.solution import Solution

# With more rows than this for each column, the two likelihoods' shapes are within 2%.
_ROWS_A_COLUMN = 50
# With a column for each row, even the restricted likelihood may rise until no noise is left. So
# there the df that eat into this last share of the rows are charged again, with the free ones.
_SPARE_SHARE = 0.1
# In the shape's logarithm: the first step and the longest in search of a bracket, and how closely
# the root is found.
_FIRST_STEP, _LONGEST_STEP, _TOLERANCE = 0.2, 1.5, 1e-9
# Under an L1 prior the slope jumps as columns enter. A few steps find a root, or near a jump.
_MOST_STEPS, _MOST_L1_STEPS = 60, 12


def applies(rows: Source, family: Family, penalty: Penalty) -> bool:
    has_many = _ROWS_A_COLUMN * rows.p > rows.n and not penalty.free.all()
    return has_many and isinstance(family, Beta | NegativeBinomial) and family.learns_shape


def solve(
    rows: Source, fit: Callable[[Family, Array], Solution], family: Family, start: Array
) -> Solution:
    """The first maximum uphill of the family's present shape. `fit` solves at a fixed one."""
    from scipy.optimize import brentq

    (name,), starts = family.learnt, [start]

    def at(value: float) -> Solution:
        shaped = family.with_values(**{name: value})
        found = fit(shaped.fixed(), starts[-1])
        if found.separation_direction is None:  # else each fit would go further out
            starts.append(found.coef)
        return replace(found, family=shaped)

    @cache
    def visit(log_shape: float) -> tuple[float, Solution]:
        """The step that the shape would take from here, and the fit."""
        found = at(float(np.exp(log_shape)))
        slope, df = _determinant_slope(rows, found, name)
        sums = noise.statistics(rows, found.family, found.coef).less(slope)
        found = replace(found, family=found.family.with_values(integrated_df=df))
        return float(np.log(getattr(found.family.updated(sums), name))) - log_shape, found

    here, length = float(np.log(getattr(family, name))), _FIRST_STEP
    for _ in range(_MOST_STEPS):
        step, found = visit(here)
        if step == np.inf:
            return at(np.inf)
        if abs(step) < _TOLERANCE:
            return found
        length = min(max(2 * length, abs(step)), _LONGEST_STEP)
        there = here + float(np.copysign(length, step))
        if step * visit(there)[0] < 0:
            steps = _MOST_L1_STEPS if found.penalty.l1.any() else _MOST_STEPS
            root = brentq(
                lambda x: min(visit(x)[0], _LONGEST_STEP),
                here,
                there,
                xtol=_TOLERANCE,
                maxiter=steps,
                disp=False,
            )
            return visit(root)[1]
        here = there
    return replace(found, converged=False, gap=abs(step))


def _determinant_slope(rows: Source, found: Solution, name: str) -> tuple[float, float]:
    """The penalised columns' share of the slope of ½ log|XᵀWX + P|, and their df.

    In the shape's logarithm, the whole slope is ½ Σ leverage × the slope of log W.
    """
    family, coef, penalty = found.family, found.coef, found.penalty
    below, above = (
        family.with_values(**{name: getattr(family, name) * np.exp(h)})
        for h in (-DIFFERENCE_STEP, DIFFERENCE_STEP)
    )

    def informed(block: Block) -> Block:
        return block._replace(w=family.information(block.y, block.eta(coef), block.w))

    active, l2, factor = (coef != 0) | (penalty.l1 == 0), penalty.l2, rows.largest_factor
    hessian, inverse, mean_leverage = rows.mapped(informed).cross_products.hessian, None, 0.0
    if rows.wide and not can_invert(
        rows.n, l2[active], factor if factor is None else factor[active]
    ):
        edf = stochastic_edf(hessian.among(active), l2[active]).sum() if l2.any() else active.sum()
        mean_leverage = edf / rows.n
    else:
        inverse = invert(hessian, l2, factor, active).matrix

    def sums(block: Block) -> Array:
        eta = block.eta(coef)
        low, weights, high = (f.information(block.y, eta, block.w) for f in (below, family, above))
        leverage = mean_leverage + (inverse.quadratic(block.X) if inverse else 0.0) * weights
        slopes = (high - low) / (2 * DIFFERENCE_STEP * np.maximum(weights, TINY))
        return np.array([np.sum(leverage), np.sum(leverage * slopes)])

    edf, slope = rows.sum(sums)
    free, spare = int(penalty.free.sum()), _SPARE_SHARE * rows.n
    charged = df = max(float(edf) - free, 0.0) if (active & ~penalty.free).any() else 0.0
    if rows.p >= rows.n:
        charged += max(edf + spare - rows.n, 0.0) * (1 + free / spare)
    return float(slope / 2 * charged / max(edf, TINY)), df
