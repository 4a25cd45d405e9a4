"""The MM-estimate: an S-estimate by Salibián-Barrera and Yohai's (2006) Fast-S, then an M-step.

The S-estimate has the least robust scale of residuals. That scale has many local minima, so the
search starts from exact fits to random subsets, of which some are free of outliers. Arrays of
coefficients and residuals have a row for each candidate, so that all are improved at once.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import linalg

from statreg import limits
from statreg.errors import InputError
from statreg.families import Laplace
from statreg.families.mm import MM, S_LOSS, S_MEAN, Bisquare
from statreg.linalg import EPSILON, SUM_ROUNDING, TINY, Array, triangular
from statreg.linalg.blocks import Source, spans
from statreg.priors import Penalty
from statreg.solvers import quantile
from statreg.solvers.solution import ACCEPTABLE_GAP, TOLERANCE, Solution

# As in `lmrob`: 500 subsets; past 2,000 rows, they are shared among 5 groups of 400 rows. A group
# grows with the columns, to keep this many rows for each.
_SUBSETS, _GROUPS, _GROUP_ROWS, _ROWS_A_COLUMN = 500, 5, 400, 8
# The candidates that take more steps, the steps that they take, and those that go on to the end.
_KEPT, _MORE_STEPS, _FINALISTS = 10, 8, 2
_MOST_STEPS, _MOST_SCALE_STEPS = 1000, 100
# How closely a scale is found: to rank candidates, and at the end.
_ROUGH, _EXACT = 1e-3, 1e-13
# Newton's method takes over from reweighting once a step moves the fit by this share of the scale.
_NEAR = 0.02
# A subset is singular if a pivot of its QR factorisation is below this, on columns of unit spread.
_SINGULAR = 1e-7
# Cells of the candidates' weighted columns that are held at once: 16 MB.
_CELLS_AT_ONCE = 2_000_000


class _Sample(NamedTuple):
    """Rows at weight 1. `X` has a row for each column."""

    X: Array
    y: Array

    def rows(self, chosen: Array) -> _Sample:
        return _Sample(self.X.take(chosen, axis=1), self.y[chosen])

    def residuals(self, coefs: Array) -> Array:
        return self.y - coefs @ self.X

    def scales(self, residuals: Array, tolerance: float, start: Array | None = None) -> Array:
        """For each candidate, the s at which Σρ(r/s) = (n − p)/2: Newton's method in log s."""
        sought, sizes = S_MEAN * (len(self.y) - len(self.X)), np.abs(residuals)
        if start is None:
            # The largest residual that must lie inside c·s, so the root is near it.
            place = len(self.y) - int(sought) - 1
            start = np.partition(sizes, place, axis=1)[:, place]
        scales, squares = np.maximum(start, TINY**0.25), np.square(sizes / S_LOSS.c)
        for _ in range(_MOST_SCALE_STEPS):
            inside = 1 - np.minimum(squares * scales[:, None] ** -2, 1)
            weights = inside * inside
            cubes = np.einsum("ij,ij->i", weights, inside)
            slope = 6 * (weights.sum(axis=1) - cubes)
            step = np.clip((len(self.y) - cubes - sought) / (slope + EPSILON), -0.5, 0.5)
            step[(start == 0) | (scales < TINY**0.25)] = 0.0  # most rows are fitted exactly
            scales = scales * np.exp(step)
            if np.square(step).max() < tolerance:
                break
        return scales

    def reweighted(self, coefs: Array, residuals: Array, scales: Array) -> Array:
        """A step of iteratively reweighted least squares for each candidate."""
        weights, steps = S_LOSS.weight(residuals / scales[:, None]), []
        for some in spans(len(coefs), max(_CELLS_AT_ONCE // self.X.size, 1)):
            grams = (self.X * weights[some, None]) @ self.X.T
            # A level whose rows all have no weight stays where it is.
            np.einsum("kii->ki", grams)[...] *= 1 + SUM_ROUNDING
            np.einsum("kii->ki", grams)[...] += SUM_ROUNDING
            gradients = (weights[some] * residuals[some]) @ self.X.T
            steps.append(np.linalg.solve(grams, gradients[..., None])[..., 0])
        return coefs + np.concatenate(steps)

    def best(self, coefs: Array, steps: int, count: int) -> Array:
        """The `count` candidates of least scale, after each has taken some steps."""
        residuals = self.residuals(coefs)
        scales = self.scales(residuals, _ROUGH)
        for _ in range(steps):
            coefs = self.reweighted(coefs, residuals, scales)
            residuals = self.residuals(coefs)
            scales = self.scales(residuals, _ROUGH, scales)
        return coefs[np.argsort(scales, kind="stable")[:count]]


class _Minimum(NamedTuple):
    coef: Array
    scale: float
    gap: float


def solve(rows: Source, family: MM, penalty: Penalty) -> Solution:
    """The MM-estimate. Unless the family learns its scale, the M-step keeps the one that it has."""
    count, width = rows.n, rows.p
    if width > limits.MM_COLUMNS or count <= width:
        most = min(limits.MM_COLUMNS, count - 1)
        raise InputError(
            f"MM searches subsets of the rows, so it takes at most {most:,} columns here, and not "
            f"{width:,}. Use fewer columns, or family='huber'."
        )
    block, base = rows.whole(), rows.origin
    root_w = np.sqrt(block.w)
    X, y = block.X.to_array().T * root_w, (block.y - base[0] - block.offset) * root_w
    units = np.sqrt(np.einsum("ij,ij->i", X, X) / count)
    sample = _Sample(X / units[:, None], y)

    starts = _candidates(sample, np.random.default_rng(family.seed))
    if rows.is_sparse.any() or (np.ptp(X[:, :_GROUP_ROWS], axis=1) == 0).sum() > rows.has_intercept:
        # With many levels, hardly a subset is free of outliers in all; the median's fit is.
        median = quantile.solve(rows, Laplace().for_fitting(), penalty).coef
        starts = np.vstack([starts, (median - base) * units])
    first = min((_descend(sample, start, S_LOSS) for start in starts), key=lambda m: m.scale)
    if family.learnt:
        family = family.with_scale(first.scale, block.y, block.w)
    last = _descend(sample, first.coef, family.bisquare, family.sigma)

    coef, gap = base + last.coef / units, max(first.gap, last.gap)
    family = family.finished(family.statistics(block.y, block.eta(coef), block.w))
    return Solution(
        coef,
        family,
        penalty,
        converged=gap < ACCEPTABLE_GAP,
        gap=gap,
        initial_residuals=sample.residuals(first.coef),
    )


def _candidates(sample: _Sample, rng: np.random.Generator) -> Array:
    """The few starts that are worth following to their minima."""
    width, count = sample.X.shape
    size = max(_GROUP_ROWS, _ROWS_A_COLUMN * width)
    if count <= _GROUPS * size:
        kept = sample.best(_exact_fits(sample, _SUBSETS, rng), 1, _KEPT)
        return sample.best(kept, _MORE_STEPS, _FINALISTS)
    chosen, found = rng.choice(count, (_GROUPS, size), replace=False), []
    for rows in chosen:
        group = sample.rows(rows)
        if np.linalg.matrix_rank(group.X @ group.X.T, hermitian=True) < width:
            # It missed a rare level.
            group = sample.rows(np.union1d(rows, _independent(sample, rng.permutation(count))))
        found.append(group.best(_exact_fits(group, _SUBSETS // _GROUPS, rng), 1, _FINALISTS))
    return sample.rows(chosen.ravel()).best(np.vstack(found), _MORE_STEPS // 2, _FINALISTS)


def _exact_fits(sample: _Sample, many: int, rng: np.random.Generator) -> Array:
    """The fits through `many` random subsets of p independent rows."""
    width, count = sample.X.shape
    fits = []
    for some in spans(many, max(_CELLS_AT_ONCE // max(width**2, count), 1)):
        keys = rng.random((some.stop - some.start, count))
        subsets = np.argpartition(keys, width, axis=1)[:, :width]
        pivots = np.einsum("kii->ki", np.linalg.qr(sample.X.T[subsets], mode="r"))
        for at in np.flatnonzero(np.abs(pivots).min(axis=1) < _SINGULAR):
            subsets[at] = _independent(sample, np.argsort(keys[at]))
        fits.append(np.linalg.solve(sample.X.T[subsets], sample.y[subsets][..., None])[..., 0])
    return np.concatenate(fits)


def _independent(sample: _Sample, order: Array) -> Array:
    """p independent rows, from early in this order (Koller and Stahel's nonsingular subsampling).

    Gaussian elimination pivots on the largest row, so later rows are made much smaller.
    """
    width = len(sample.X)
    sizes = 1e-3 * (width / np.arange(1, len(order) + 1)) ** 1.5
    sizes[:width] = 1.0
    swaps = linalg.lapack.dgetrf((sample.X[:, order] * sizes).T, overwrite_a=True)[1]
    order = order.copy()
    for here, there in enumerate(swaps):
        order[here], order[there] = order[there], order[here]
    return order[:width]


def _descend(sample: _Sample, coef: Array, loss: Bisquare, held: float | None = None) -> _Minimum:
    """The nearest minimum of Σρ(r/s) at a `held` scale; with none, of the scale itself.

    Reweighting never goes uphill, but crawls at the end. So Newton's step is tried there.
    """
    X, residual, gap = sample.X, sample.residuals(coef), np.inf
    scale = held or float(sample.scales(residual[None], _EXACT)[0])
    rounding = 100 * EPSILON * float(np.abs(coef) @ np.abs(X).mean(axis=1))
    for _ in range(_MOST_STEPS):
        if scale <= max(rounding, TINY**0.25):
            return _Minimum(coef, 0.0, 0.0)
        u = residual / scale
        weights = loss.weight(u)
        gradient, step = X @ (weights * residual), None
        if gap < _NEAR and (factor := triangular.cholesky((X * loss.bend(u)) @ X.T)) is not None:
            step = triangular.cholesky_solve(factor, gradient)
            trial = loss.rho(sample.residuals(coef + step) / scale).sum()
            step = step if trial <= loss.rho(u).sum() * (1 + SUM_ROUNDING) else None
        if step is None:
            gram = (X * weights) @ X.T + SUM_ROUNDING * np.eye(len(X))
            step = triangular.cholesky_solve(triangular.jittered_cholesky(gram), gradient)
        coef = coef + step
        residual = sample.residuals(coef)
        scale = held or float(sample.scales(residual[None], _EXACT, np.array([scale]))[0])
        gap = max(abs(step @ gradient / len(u)) ** 0.5 - rounding, 0.0) / scale
        if gap < TOLERANCE:
            break
    return _Minimum(coef, scale, gap)
