"""The minimum of a quadratic plus the penalty: a Newton step, and all of a Gaussian lasso."""

from __future__ import annotations

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from statreg.linalg import Array, triangular
from statreg.linalg.hessian import Hessian, ImplicitHessian
from statreg.priors import Penalty
from statreg.solvers import lasso
from statreg.solvers.inverse import can_invert, eliminate

# Past this size of a wide problem, conjugate gradients beat a factorisation: if rough, and if not.
_ITERATIVE_ROUGH, _ITERATIVE_EXACT = 150, 1000
# The steps of an iterative method if a factorisation can take over, and if it cannot.
_TRIAL_STEPS, _MOST_STEPS = 500, 5000
# Hutchinson's estimate of a trace: its random vectors, and how closely each system is solved.
_TRACE_PROBES, _PROBE_TOLERANCE = 8, 1e-2


def minimise(
    hessian: Hessian,
    gradient: Array,
    penalty: Penalty,
    coef: Array,
    tolerance: float,
    largest_factor: Array | None = None,
    rough: bool = False,
) -> tuple[Array, Array]:
    """Minimise ½ dᵀHd − gᵀd + penalty(coef + d).

    Returns the new coefficients, and g there. `tolerance` bounds each column's violation of
    the optimality condition, over the column's norm. `rough` prefers speed to the last digits.
    """
    if penalty.l1.any():
        return lasso.minimise(hessian, gradient, penalty, coef, tolerance)
    step = solve_ridge(
        hessian, penalty.l2, gradient - penalty.l2 * coef, tolerance, largest_factor, rough
    )
    return coef + step, gradient - hessian.times(step)


def solve_ridge(
    hessian: Hessian,
    l2: Array,
    values: Array,
    tolerance: float = 0.0,
    largest_factor: Array | None = None,
    rough: bool = False,
) -> Array:
    """(H + P)⁻¹ values. Where that is singular, any solution."""
    if isinstance(hessian, ImplicitHessian):
        count, width = hessian.X.shape
        invertible = can_invert(count, l2, largest_factor)
        if not invertible or min(count, width) > (_ITERATIVE_ROUGH if rough else _ITERATIVE_EXACT):
            solution, solved = conjugate_gradients(
                hessian, l2, values, tolerance, _TRIAL_STEPS if invertible else _MOST_STEPS
            )
            if solved or not invertible:
                return solution
    return Factorisation(hessian, l2, largest_factor)(values)


class Factorisation:
    """H + P, factorised once for several right-hand sides."""

    def __init__(self, hessian: Hessian, l2: Array, largest_factor: Array | None) -> None:
        self._left = eliminate(hessian, l2, largest_factor, None)
        self._factor = triangular.jittered_cholesky(self._left.remainder)

    def __call__(self, values: Array) -> Array:
        left, solution = self._left, np.zeros(len(values))
        if left.easy is None:
            solution[left.rest] = triangular.cholesky_solve(self._factor, values[left.rest])
            return solution
        # Block elimination: the Schur complement gives the rest, and back-substitution the others.
        easy = values[left.easy]
        rest = triangular.cholesky_solve(self._factor, values[left.rest] - easy @ left.slopes)
        solution[left.rest], solution[left.easy] = rest, easy / left.pivots - left.slopes @ rest
        if left.downdate is not None:
            solution[left.easy] -= left.downdate @ (easy @ left.downdate)
        return solution


def conjugate_gradients(
    hessian: Hessian, l2: Array, values: Array, tolerance: float, most: int = _MOST_STEPS
) -> tuple[Array, bool]:
    """(H + P)⁻¹ values without factorising, and whether it reached the tolerance."""
    diagonal = hessian.diagonal + l2
    # On unit columns (Jacobi's preconditioner), the residual's length has no unit.
    scale = np.divide(1, np.sqrt(diagonal), out=np.zeros(len(l2)), where=diagonal > 0)

    def times(vector: Array) -> Array:
        return scale * (hessian.times(scale * vector) + l2 * scale * vector)

    operator = LinearOperator((len(l2), len(l2)), times, dtype=float)
    solution, failed = cg(operator, scale * values, rtol=1e-14, atol=tolerance, maxiter=most)
    return scale * solution, not failed


def stochastic_edf(hessian: Hessian, l2: Array) -> Array:
    """Each column's df, 1 − diag P^½ (XᵀWX + P)⁻¹ P^½, by Hutchinson's random signs."""
    root = np.sqrt(l2)
    probes = np.random.default_rng(0).choice([-1.0, 1.0], (_TRACE_PROBES, len(root))) * root
    solved = [conjugate_gradients(hessian, l2, probe, _PROBE_TOLERANCE)[0] for probe in probes]
    return 1 - (probes * solved).mean(axis=0)
