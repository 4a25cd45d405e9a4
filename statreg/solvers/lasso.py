"""The minimum of a quadratic plus an L1 penalty, on a working set of columns that grows."""

from __future__ import annotations

import numpy as np

from statreg import limits
from statreg.linalg import TINY, Array, triangular
from statreg.linalg.hessian import Hessian, ImplicitHessian
from statreg.linalg.matrix import as_array
from statreg.priors import Penalty

_MOST_ROUNDS = 100
# A working set takes the columns within this share of their bound, and at least this many at once.
NEAR_BOUND, LEAST_ADDED = 0.9, 20
# Among collinear columns a small violation can hide a large move. So however rough the tolerance,
# it is at most this share of the mean bound: the fit is then exact for about this penalty.
_SHARE_OF_BOUND = 0.01
# A working set is solved to this share of the tolerance, so that rounding costs no further round.
_MARGIN = 0.9
# More columns than this, sparse or dense, are costly to factorise.
_MOST_SPARSE_FACTORISED, _MOST_DENSE_FACTORISED = 300, 1500
# The first-order steps that are tried before factorising: if that is cheap but for forming sparse
# cross-products, if it is costly, and if it is past the limit.
_FEW_STEPS, _MANY_STEPS, _MOST_STEPS = 10, 1000, 5000
# The most free columns that first-order steps solve for exactly. Each costs one more product.
_MOST_PROFILED = 10
# A step descends if it meets less than twice the curvature that it assumed. The next assumes the
# curvature that was met, or this share of the last.
_OVERSHOOT, _RELAXED = 1.9, 0.8
# The columns have unit norm, so a longer step than this allows would magnify rounding.
_LEAST_CURVATURE = 0.1
# Added to the diagonal of unit columns, so that a direction with no curvature has a finite step.
_JITTER = 1e-13


def minimise(
    hessian: Hessian, gradient: Array, penalty: Penalty, coef: Array, tolerance: float
) -> tuple[Array, Array]:
    """As `quadratic.minimise`. The working set grows until no other column wants in."""
    norms = np.sqrt(hessian.diagonal + penalty.l2)
    usable = norms > 0
    norms[~usable] = np.inf
    bounds = (penalty.l1 / norms)[usable & (penalty.l1 > 0)]
    if len(bounds):
        tolerance = min(tolerance, _SHARE_OF_BOUND * float(bounds.sum()) / len(bounds))
    worst, inside = np.inf, None
    for _ in range(_MOST_ROUNDS):
        violation = penalty.violations(coef, gradient, norms)
        before, worst = worst, violation.max()
        # Rounding sets a floor: stop when only solved columns are left, and they gain nothing.
        stalled = inside is not None and inside[violation.argmax()] and worst > before / 2
        if worst <= tolerance or stalled:
            break
        inside = _candidates(coef, gradient, penalty.l1, norms) & usable
        working, old, coef = _WorkingSet(hessian, penalty, norms, inside), coef[inside], coef.copy()
        coef[inside] = working.minimum(old, gradient[inside], _MARGIN * tolerance)
        gradient = gradient - hessian.times_among(inside, working.hessian, coef[inside] - old)
    return coef, gradient


def _candidates(coef: Array, gradient: Array, l1: Array, norms: Array) -> Array:
    """The columns in use, and at most as many again of those that most want in."""
    inside = (coef != 0) | (l1 == 0)
    # Columns just short of their bound come too, as they would cost another round.
    excess = np.where(inside, 0, (np.abs(gradient) - NEAR_BOUND * l1) / norms)
    most = max(LEAST_ADDED, int(inside.sum()))
    if np.count_nonzero(excess > 0) > most:
        return inside | (excess >= np.partition(excess, -most)[-most])
    return inside | (excess > 0)


def first_order_steps(hessian: Hessian, width: int) -> int:
    """How many to try on a working set of this width, before it is factorised."""
    if width > limits.FACTORISED:
        return _MOST_STEPS
    if width > (_MOST_SPARSE_FACTORISED if hessian.is_sparse else _MOST_DENSE_FACTORISED):
        return _MANY_STEPS
    return _FEW_STEPS if hessian.is_sparse and isinstance(hessian, ImplicitHessian) else 0


class _WorkingSet:
    """Some columns, scaled to unit norm so that one tolerance and one step length serve all."""

    def __init__(self, whole: Hessian, penalty: Penalty, norms: Array, inside: Array) -> None:
        self._whole, self._places, self.hessian = whole, np.flatnonzero(inside), whole.among(inside)
        self._norms = norms = norms[inside]
        self._penalty = Penalty(penalty.l1[inside] / norms, penalty.l2[inside] / norms**2)

    def minimum(self, coef: Array, gradient: Array, tolerance: float) -> Array:
        norms, (l1, l2, _) = self._norms, self._penalty
        coef, gradient = coef * norms, gradient / norms
        if steps := first_order_steps(self.hessian, len(coef)):
            coef, gradient, solved = self._proximal(coef, gradient, tolerance, steps)
            if solved or len(coef) > limits.FACTORISED:
                return coef / norms
        gram = as_array(self.hessian.explicit().matrix) / norms
        gram /= norms[:, None]
        gram.flat[:: len(gram) + 1] += l2
        return _active_set(gram, gradient - l2 * coef, l1, coef, tolerance) / norms

    def _proximal(
        self, start: Array, gradient: Array, tolerance: float, most: int
    ) -> tuple[Array, Array, bool]:
        """Accelerated proximal gradient steps (FISTA), with restarts and an adaptive step.

        Returns the last point, the gradient there, and whether it is within the tolerance.
        """
        norms, penalty = self._norms, self._penalty
        # The first few free columns are solved for at every step. The intercept leans on all the
        # other columns, and would otherwise set a short step for them.
        free = np.flatnonzero(penalty.free)[:_MOST_PROFILED]
        columns = [self._whole.column(self._places[at])[self._places] for at in free]
        crossed = np.reshape(columns, (-1, len(start))) / np.outer(norms[free], norms)
        inverse = np.linalg.pinv(crossed[:, free], hermitian=True)

        def profiled(coef: Array, slope: Array) -> tuple[Array, Array]:
            step, coef = inverse @ slope[free], coef.copy()
            coef[free] += step
            return coef, slope - step @ crossed

        point, slope = profiled(start, gradient)
        ahead, slope_ahead, momentum, curvature = point, slope, 0, 1.0
        for _ in range(most):
            target = curvature * ahead + slope_ahead
            new = (target - np.clip(target, -penalty.l1, penalty.l1)) / (curvature + penalty.l2)
            move = new - ahead
            new_slope = gradient - self.hessian.times((new - start) / norms) / norms
            new, new_slope = profiled(new, new_slope)
            if penalty.violations(new, new_slope).max() <= tolerance:
                return new, new_slope, True
            # The curvature along the move sets the next step's length. Rounding must not raise it.
            bend = float(move @ (slope_ahead - new_slope)) - tolerance**2 / 100
            met = bend / (float(move @ move) + TINY)
            overshot = met > _OVERSHOOT * curvature
            curvature = max(met, _RELAXED * curvature, _LEAST_CURVATURE)
            if overshot:
                continue
            momentum = 0 if move @ (new - point) < 0 else momentum + 1
            carry = momentum / (momentum + 3)
            ahead = new + carry * (new - point)
            slope_ahead = new_slope + carry * (new_slope - slope)
            point, slope = new, new_slope
        return point, slope, False


def _active_set(gram: Array, gradient: Array, l1: Array, coef: Array, tolerance: float) -> Array:
    """Guess the signs, solve exactly for them, and go as far as they hold (feature-sign search)."""
    free = l1 == 0
    for _ in range(10 * len(coef) + 10):
        entering = (coef == 0) & (np.abs(gradient) > l1 + tolerance)
        signs = np.sign(np.where(entering, gradient, coef))
        active = (signs != 0) | free
        subgradient = gradient - l1 * signs
        if not entering.any() and np.abs(subgradient[active]).max(initial=0) <= tolerance:
            break
        step, exact = _step(gram, subgradient, l1, coef, signs, active)
        if not step.any():
            break
        coef, gradient = coef + step, gradient - gram @ step
        if exact and not ((coef == 0) & (np.abs(gradient) > l1 + tolerance)).any():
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
