"""Least squares and ridge: one pass, and a second only when an error estimate asks for it."""

from __future__ import annotations

from typing import Any

import numpy as np

from statreg.families import Gaussian
from statreg.linalg import EPSILON, TINY, Array, compensated, triangular
from statreg.linalg.blocks import Block, Source
from statreg.linalg.factored import Factored
from statreg.priors import Penalty
from statreg.solvers.inverse import Inverse
from statreg.solvers.quadratic import minimise
from statreg.solvers.rank import Aliasing, reliable_inverse
from statreg.solvers.solution import ACCEPTABLE_GAP, TOLERANCE, Solution

# Up to this inflation, a Cholesky factor is good enough to be corrected by a second pass.
_CORRECTABLE = 1e9
# Errors allowed, as shares of a coefficient or of its standard error, whichever is larger: after
# one pass, and after a second in plain arithmetic. More digits cost little on small data.
_SMALL_CELLS = 200_000
_SMALL_TOLERANCES, _LARGE_TOLERANCES = (4e-14, 0.0), (1e-11, 1e-8)
# Twice the precision costs too much on more columns than this.
_MOST_COMPENSATED_COLUMNS = 300
# An RSS below this share of the sums that it is the difference of is summed again from the rows.
_LEAST_RSS = 1e-4


def directly(rows: Source, family: Gaussian, penalty: Penalty) -> Solution:
    """Minimise ½ Σ w r² + ½ βᵀPβ."""
    sums, l2 = rows.cross_products, penalty.l2
    inverse = reliable_inverse(rows, sums.hessian, l2, trust=_CORRECTABLE)
    step = inverse.matrix.times(sums.gradient)
    rss = max(sums.total - float(step @ (sums.gradient + l2 * step)), 0.0)
    coef, intercept = rows.origin + step, None

    is_small = rows.n * rows.p <= _SMALL_CELLS
    first_allowed, second_allowed = _SMALL_TOLERANCES if is_small else _LARGE_TOLERANCES
    first_error, second_error = _errors(rows, inverse, coef, step, rss, first_allowed)
    if first_error > first_allowed:
        exact = inverse.matrix.base is None and rows.p <= _MOST_COMPENSATED_COLUMNS
        if exact and second_error > second_allowed:
            coef, inverse, rss, intercept = _refined_exactly(rows, inverse, coef, l2)
        else:
            whiten = EPSILON * inverse.inflation > first_allowed
            coef, inverse, rss = _refined(rows, inverse, coef, l2, whiten)
    if np.count_nonzero(inverse.kept) >= rows.n and not l2.any():
        rss = 0.0
    aliasing = Aliasing.of(inverse, sums.hessian.diagonal)
    fitted = family.with_residuals(rss, rows.n)
    return Solution(coef, fitted, penalty, aliasing, inverse=inverse, rss=rss, intercept=intercept)


def iteratively(
    rows: Source, family: Gaussian, penalty: Penalty, start: Array | None = None
) -> Solution:
    """With an L1 penalty or very many columns. One pass serves however many steps it takes."""
    sums, base = rows.cross_products, rows.origin
    # The intercept is never penalised, so the penalty is the same on the step from `base`.
    step = np.zeros(rows.p) if start is None else start - base
    norms, size = np.sqrt(sums.hessian.diagonal + penalty.l2), sums.total**0.5
    gradient, accuracy = sums.gradient - sums.hessian.times(step), TOLERANCE * size / 100
    for _ in range(3):
        step, _ = minimise(sums.hessian, gradient, penalty, step, accuracy, rows.largest_factor)
        gradient = sums.gradient - sums.hessian.times(step)
        scale = size + 1e-3 * float(np.linalg.norm(norms * step))
        gap = float(penalty.violations(step, gradient, norms).max() / (scale or 1))
        if gap <= TOLERANCE:
            break
    rss, coef = sums.total - float(step @ (sums.gradient + gradient)), base + step
    if rss < _LEAST_RSS * scale**2:
        rss = rows.sum(lambda block: float(family.error(block.y, block.eta(coef), block.w).sum()))
    fitted = family.with_residuals(rss, rows.n)
    return Solution(coef, fitted, penalty, converged=gap < ACCEPTABLE_GAP, gap=gap, rss=rss)


def _errors(
    rows: Source, inverse: Inverse, coef: Array, step: Array, rss: float, allowed: float
) -> tuple[float, float]:
    """Estimates of the worst relative error now, and after a plain second pass.

    With κ the condition number, the normal equations lose κ² and a corrected solution κ.
    The RSS is a difference of sums, and so is the intercept once it is unshifted.
    """
    terms, condition = inverse.norms * step, inverse.inflation**0.5
    size = (float(terms.dot(terms)) + rows.cross_products.total) ** 0.5
    if rss <= EPSILON * size**2:
        return np.inf, np.inf if rows.n * rows.p <= _SMALL_CELLS else EPSILON * inverse.inflation
    sigma, shifted = (rss / rows.n) ** 0.5, float(np.abs(rows.shift).dot(np.abs(coef)))

    def errors(least: float, intercept: float) -> tuple[float, float]:
        """Against the least coefficient over its unscaled SE, and the raw intercept's size."""
        first = max(size * condition / least, size**2 / rss, inverse.inflation)
        second = max((size + condition * rss**0.5) / least, condition)
        return EPSILON * max(first, shifted / intercept), EPSILON * max(second, shifted / intercept)

    # Each counts as at least its standard error, and most fits pass on that bound alone.
    intercept = sigma / float(inverse.norms[0])
    if (bounds := errors(sigma, intercept))[0] <= allowed:
        return bounds
    spread = np.sqrt(inverse.matrix.diagonal())
    least = float((np.abs(coef) / (spread + TINY))[inverse.kept].min(initial=np.inf))
    if rows.has_intercept:
        root = rows.shift @ inverse.matrix.left - inverse.matrix.left[0]
        spread_0, raw = float(root @ root) ** 0.5, abs(coef[0] - rows.shift @ coef)
        least, intercept = min(least, raw / spread_0), max(raw, sigma * spread_0)
    return errors(max(least, sigma), intercept)


def _corrected(
    root: Array, gram: Array, gradient: Array, l2: Array, coef: Array
) -> tuple[Array, Array, float]:
    """From sums over the whitened columns: what makes `root` exact, the step, and its gain.

    With Z = XS, ZᵀWZ + SᵀPS = RᵀR is near I. So SR⁻¹ is an exact root of (XᵀWX + P)⁻¹.
    """
    prior_rows = (root.T * np.sqrt(l2))[:, l2 > 0]
    correction = triangular.inverse(triangular.jittered_cholesky(gram + prior_rows @ prior_rows.T))
    whitened = correction.T @ (gradient - root.T @ (l2 * coef))
    return correction, root @ (correction @ whitened), float(whitened @ whitened)


def _with_root(inverse: Inverse, root: Array, correction: Array) -> Inverse:
    root = root @ correction
    log_determinant = inverse.log_determinant - 2 * np.log(correction.diagonal()).sum()
    return inverse._replace(
        matrix=Factored(root, root, inverse.matrix.base), log_determinant=float(log_determinant)
    )


def _rss_after(before: float, gain: float, l2: Array, coef: Array, step: Array) -> float:
    return max(before - gain - float((l2 * step) @ (2 * coef + step)), 0.0)


def _refined(
    rows: Source, inverse: Inverse, coef: Array, l2: Array, whiten: bool
) -> tuple[Array, Inverse, float]:
    """A step from the actual residuals. Whitening gives the accuracy of QR (CholeskyQR2)."""
    root, base, start = inverse.matrix.left, inverse.matrix.base, rows.origin

    def sums(block: Block) -> tuple[Any, ...]:
        residual = (block.y - start[0]) - block.eta(coef - start)
        weighted = residual * block.w
        plain = (float(weighted @ residual), block.X.inner(weighted))
        if not whiten:
            return plain
        Z = block.X.times(root).T * np.sqrt(block.w)
        return *plain, Z @ Z.T, Z @ (residual * np.sqrt(block.w))

    before, gradient, *whitened = rows.sum(sums)
    gradient = gradient - l2 * coef
    if whiten:
        correction, step, gain = _corrected(root, whitened[0], whitened[1], l2, coef)
        inverse = _with_root(inverse, root, correction)
        if base is not None:
            step, gain = step + base @ gradient, gain + float(gradient @ (base @ gradient))
    else:
        step = inverse.matrix.times(gradient)
        gain = float(step @ gradient)
    return coef + step, inverse, _rss_after(before, gain, l2, coef, step)


def _refined_exactly(
    rows: Source, inverse: Inverse, coef: Array, l2: Array
) -> tuple[Array, Inverse, float, tuple[float, float] | None]:
    """As `_refined`, on the unshifted columns and in twice the precision."""
    both = np.column_stack([inverse.matrix.left, coef])
    both[0] -= rows.shift @ both
    root, raw = both[:, :-1], both[:, -1]
    # One product gives the whitened columns and, in its last row, the residuals.
    mix = np.zeros((both.shape[1], rows.p + 2))
    mix[:-1, :-2], mix[-1, :-2], mix[-1, -2:] = root.T, -raw, (1, -1)

    def sums(block: Block) -> tuple[Array, Array, float]:
        columns, lost = block.exact
        data = np.vstack([columns, block.y, np.broadcast_to(block.offset, len(block.y))])
        unit = np.ldexp(1.0, np.frexp(np.abs(data).max(axis=1, initial=0.0))[1]) * data.any(axis=1)
        high, low = compensated.matmul(mix * unit, data / np.where(unit, unit, 1)[:, None])
        if lost.any():
            high, low = compensated.two_sum(high, low + mix[:, :-2] @ lost)
        weighted, error = compensated.two_product(high[-1], block.w)
        inner, inner_low = compensated.matmul(high, weighted[:, None])
        inner_low = inner_low[:, 0] + low @ weighted + high @ (error + low[-1] * block.w)
        inner = inner[:, 0] + inner_low
        return (high[:-1] * block.w) @ high[:-1].T, inner[:-1], float(inner[-1])

    gram, gradient, before = rows.sum(sums, exact=True)
    correction, step, gain = _corrected(root, gram, gradient, l2, raw)
    rss = _rss_after(before, gain, l2, raw, step)
    if rss < (EPSILON**2 * float(np.abs(raw) @ inverse.norms)) ** 2 + EPSILON * before * 100:
        rss = 0.0
    if not rows.has_intercept:
        return raw + step, _with_root(inverse, root, correction), rss, None
    intercept = float(raw[0] + step[0]), float(np.square(root[0] @ correction).sum())
    unit = np.ldexp(1.0, np.frexp(inverse.norms)[1])
    means = np.concatenate([[1.0], rows.shift[1:]])
    high, low = compensated.matmul((means / unit)[None], both * unit[:, None])
    coef = raw + step
    coef[0] = high[0, -1] + (low[0, -1] + means @ step)
    shifted_root = np.vstack([high[0, :-1], root[1:]])
    return coef, _with_root(inverse, shifted_root, correction), rss, intercept
