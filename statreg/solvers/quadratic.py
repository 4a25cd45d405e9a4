"""The minimum of a quadratic plus the penalty: a Newton step, and all of a Gaussian lasso."""

from __future__ import annotations

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from statreg import limits
from statreg.linalg import Array, triangular
from statreg.linalg.hessian import Hessian, ImplicitHessian
from statreg.linalg.matrix import as_array
from statreg.priors import Penalty
from statreg.solvers.inverse import can_invert, eliminate

# With more columns than this in play, sparse or dense, first-order steps go before any factorising.
_MOST_SPARSE_FACTORISED, _MOST_DENSE_FACTORISED = 300, 1500
# Past this size of a wide problem, conjugate gradients beat a factorisation: if rough, and if not.
_ITERATIVE_ROUGH, _ITERATIVE_EXACT = 150, 1000
# The steps of an iterative method if a factorisation can take over, and if it cannot.
_TRIAL_STEPS, _MOST_STEPS = 500, 5000
_MOST_ROUNDS = 100
# Each free column that first-order steps solve for exactly costs them one more product.
_MOST_PROFILED = 10
# A working set takes the columns within this share of their bound, and at least this many at once.
NEAR_BOUND, LEAST_ADDED = 0.9, 20
# Added to the diagonal of unit columns, so that a direction with no curvature has a finite step.
_JITTER = 1e-13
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
        return _with_l1(hessian, gradient, penalty, coef, tolerance)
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


def _with_l1(
    hessian: Hessian, gradient: Array, penalty: Penalty, coef: Array, tolerance: float
) -> tuple[Array, Array]:
    """Solve on a working set of columns, and grow it until no other column wants in."""
    l1, l2 = penalty.l1, penalty.l2
    norms = np.sqrt(hessian.diagonal + l2)
    usable = norms > 0
    norms[~usable] = np.inf
    worst, inside = np.inf, None
    for _ in range(_MOST_ROUNDS):
        violation = np.abs(gradient - penalty.subgradient(coef, gradient)) / norms
        before, worst = worst, violation.max()
        # Rounding sets a floor: stop when only solved columns are left, and they gain nothing.
        stalled = inside is not None and inside[violation.argmax()] and worst > before / 2
        if worst <= tolerance or stalled:
            break
        inside = _working_set(coef, gradient, l1, norms) & usable
        new = coef.copy()
        part, some = hessian.among(inside), penalty.among(inside)
        new[inside] = _on_working_set(
            part, gradient[inside], some, coef[inside], norms[inside], tolerance
        )
        coef, gradient = new, gradient - hessian.times(new - coef)
    return coef, gradient


def _working_set(coef: Array, gradient: Array, l1: Array, norms: Array) -> Array:
    inside = (coef != 0) | (l1 == 0)
    # Columns just short of their bound come too, as they would cost another round.
    kkt_violation = np.where(inside, 0, (np.abs(gradient) - NEAR_BOUND * l1) / norms)
    most = max(LEAST_ADDED, int(inside.sum()))
    if np.count_nonzero(kkt_violation > 0) > most:
        return inside | (kkt_violation >= np.partition(kkt_violation, -most)[-most])
    return inside | (kkt_violation > 0)


def _on_working_set(
    hessian: Hessian, gradient: Array, penalty: Penalty, coef: Array, norms: Array, tolerance: float
) -> Array:
    # On unit columns, one tolerance and one step length serve them all.
    scaled = Penalty(penalty.l1 / norms, penalty.l2 / norms**2)
    start, gradient = coef * norms, gradient / norms
    point = start
    if len(coef) > (_MOST_SPARSE_FACTORISED if hessian.is_sparse else _MOST_DENSE_FACTORISED):
        last_resort = len(coef) > limits.FACTORISED
        point, solved = _proximal(
            hessian,
            norms,
            gradient,
            scaled,
            start,
            tolerance,
            _MOST_STEPS if last_resort else 2 * _TRIAL_STEPS,
        )
        if solved or last_resort:
            return point / norms
    gram = as_array(hessian.explicit().matrix) / norms
    gram /= norms[:, None]
    if point is not start:
        gradient = gradient - gram @ (point - start)
    gram.flat[:: len(gram) + 1] += scaled.l2
    return _active_set(gram, gradient - scaled.l2 * point, scaled.l1, point, tolerance) / norms


def _active_set(gram: Array, gradient: Array, l1: Array, coef: Array, tolerance: float) -> Array:
    """Guess the signs, solve exactly for them, and go as far as they hold (feature-sign search)."""
    free = l1 == 0
    for _ in range(10 * len(coef) + 10):
        entering = (coef == 0) & (np.abs(gradient) > l1 + tolerance / 2)
        signs = np.sign(np.where(entering, gradient, coef))
        active = (signs != 0) | free
        subgradient = gradient - l1 * signs
        if not entering.any() and np.abs(subgradient[active]).max(initial=0) <= tolerance / 2:
            break
        step, exact = _step(gram, subgradient, l1, coef, signs, active)
        if not step.any():
            break
        coef, gradient = coef + step, gradient - gram @ step
        if exact and not ((coef == 0) & (np.abs(gradient) > l1 + tolerance / 2)).any():
            break
    return coef


def _step(
    gram: Array, subgradient: Array, l1: Array, coef: Array, signs: Array, active: Array
) -> tuple[Array, bool]:
    """A step that lowers the objective and flips no sign, and whether it is the full one."""
    while True:
        step, matrix = np.zeros(len(coef)), gram[active][:, active]
        # Along a direction of no curvature, this makes a long step, which a sign then stops.
        matrix.flat[:: len(matrix) + 1] += _JITTER
        step[active] = triangular.cholesky_solve(
            triangular.jittered_cholesky(matrix), subgradient[active]
        )
        flipped = ((coef + step) * signs < 0) & (l1 > 0)
        if not flipped.any():
            return step, True
        clipped = np.where(flipped, -coef, step)
        # The projected step will do if it gains half of what the full one promised.
        if clipped @ (subgradient - 0.5 * (gram @ clipped)) > 0.25 * (step @ subgradient):
            return clipped, False
        if not (flipped & (coef == 0)).any():
            break
        active = active & ~(flipped & (coef == 0))
    shares = np.divide(-coef, step, out=np.full(len(coef), np.inf), where=flipped)
    return np.where(shares <= shares.min(), -coef, shares.min() * step), False


def _proximal(
    hessian: Hessian,
    norms: Array,
    gradient: Array,
    penalty: Penalty,
    start: Array,
    tolerance: float,
    most: int,
) -> tuple[Array, bool]:
    """Accelerated proximal gradient steps (FISTA), with restarts, on the unit columns."""

    def times(values: Array) -> Array:
        return hessian.times(values / norms) / norms

    # The first few free columns are solved for at every step. The intercept leans on all the
    # other columns, and would otherwise set a short step for them.
    free = np.flatnonzero(penalty.free)[:_MOST_PROFILED]
    crossed = np.array([times(np.eye(1, len(start), at)[0]) for at in free]).reshape(-1, len(start))
    inverse = np.linalg.pinv(crossed[:, free], hermitian=True)

    def profiled(coef: Array, slope: Array) -> tuple[Array, Array]:
        step, coef = inverse @ slope[free], coef.copy()
        coef[free] += step
        return coef, slope - step @ crossed

    point, slope = profiled(start, gradient)
    ahead, slope_ahead, momentum, curvature = point, slope, 0, 1.0
    for count in range(most):
        target = curvature * ahead + slope_ahead
        new = (target - np.clip(target, -penalty.l1, penalty.l1)) / (curvature + penalty.l2)
        move = new - ahead
        new, new_slope = profiled(new, gradient - times(new - start))
        # Backtracking: the curvature along the move must be within the bound that was assumed.
        bound = curvature * (move @ move) * (1 + 1e-9) + tolerance**2 / 100
        if move @ (slope_ahead - new_slope) > bound:
            curvature *= 1.5
            continue
        if (
            not count % 4
            and np.abs(new_slope - penalty.subgradient(new, new_slope)).max() <= tolerance / 2
        ):
            return new, True
        momentum = 0 if move @ (new - point) < 0 else momentum + 1
        carry = momentum / (momentum + 3)
        ahead, slope_ahead = new + carry * (new - point), new_slope + carry * (new_slope - slope)
        point, slope = new, new_slope
    return point, False


def stochastic_edf(hessian: Hessian, l2: Array) -> Array:
    """Each column's df, 1 − diag P^½ (XᵀWX + P)⁻¹ P^½, by Hutchinson's random signs."""
    root = np.sqrt(l2)
    probes = np.random.default_rng(0).choice([-1.0, 1.0], (_TRACE_PROBES, len(root))) * root
    solved = [conjugate_gradients(hessian, l2, probe, _PROBE_TOLERANCE)[0] for probe in probes]
    return 1 - (probes * solved).mean(axis=0)
