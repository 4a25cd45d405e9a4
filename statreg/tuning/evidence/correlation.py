"""Rows that are not independent, whose shared noise the evidence would take for a curve.

θ is learnt under a working correlation, whose one parameter the evidence chooses too. The fit
itself still treats the rows alike, so each column's penalty is then multiplied by its design effect
(Kish 1965): how much more its sum with the noise varies than if the rows were independent.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import optimize, special

from statreg.design.source import ModelRows
from statreg.linalg import TINY, Array
from statreg.linalg.blocks import Block
from statreg.linalg.hessian import CrossProducts, ExplicitHessian
from statreg.linalg.matrix import Matrix, as_array
from statreg.tuning.dependence import Declared, correlated_clusters
from statreg.tuning.evidence.problem import Maximum, Problem
from statreg.tuning.evidence.working import WorkingRows
from statreg.tuning.reml import Dispersion, Evidence

# The correlations that are tried first, as logits.
_LOGITS = np.array([-6.0, -2.5, -1.0, 0.5, 2.0, 3.5, 5.0])
# The best is then sought this far on each side, and found this closely.
_LOGIT_STEP, _LOGIT_TOLERANCE = 1.5, 0.2


class Correlation(Protocol):
    """A correlation matrix R(ρ), through the cross-products of A = √W [X, y]."""

    def whitened(self, rho: float) -> tuple[Any, float]:
        """AᵀR⁻¹A and log |R|."""

    def neighbours(self) -> Any:
        """The cross-products of the sums of A's rows over those that are correlated."""

    def design_effect(self, rho: float, ratio: Array) -> Array:
        """For columns whose diagonal of `neighbours` is `ratio` times that of AᵀA."""


class Exchangeable(NamedTuple):
    """Rows in one cluster have the correlation ρ."""

    gram: Any
    sums: Matrix
    sizes: Array

    def whitened(self, rho: float) -> tuple[Any, float]:
        # A cluster of m rows has R⁻¹ = (I − ρ 11ᵀ / (1 − ρ + mρ)) / (1 − ρ).
        totals = 1 - rho + self.sizes * rho
        gram = (self.gram - self.sums.gram(rho / totals)) / (1 - rho)
        return gram, float(np.sum((self.sizes - 1) * np.log1p(-rho) + np.log(totals)))

    def neighbours(self) -> Any:
        return self.sums.gram()

    def design_effect(self, rho: float, ratio: Array) -> Array:
        return 1 + rho * (ratio - 1)


class Autoregressive(NamedTuple):
    """Rows k apart have the correlation ρᵏ. `pairs` is for the sums of each row and the next."""

    gram: Any
    pairs: Any
    ends: Any
    rows: int

    def whitened(self, rho: float) -> tuple[Any, float]:
        # R⁻¹ is tridiagonal (Prais and Winsten's transformation).
        gram = (1 + rho) ** 2 * self.gram - rho * self.pairs - rho**2 * self.ends
        return gram / (1 - rho**2), (self.rows - 1) * float(np.log1p(-(rho**2)))

    def neighbours(self) -> Any:
        return self.pairs

    def design_effect(self, rho: float, ratio: Array) -> Array:
        product = rho * np.clip(ratio / 2 - 1, 0, 1)
        return (1 + product) / (1 - product)


def correlations(
    rows: ModelRows, working: WorkingRows, sums: CrossProducts, cov: Declared
) -> list[Correlation]:
    """Those that `cov` declares, for the working problem that is made of these rows."""
    source, change = working.source, working.change
    slopes = None
    if source.largest_factor is not None:
        # A large factor's cross-products are diagonal only while the rows are independent.
        easy, hessian = source.largest_factor, sums.hessian.explicit()
        cross = np.column_stack([hessian.part(easy, ~easy), sums.gradient[easy]])
        slopes = easy, cross / np.maximum(hessian.diagonal[easy], TINY)[:, None]
    terms = partial(_terms, source.centre if source.has_intercept else 0.0, slopes)
    gram = source.sum(lambda block: terms(block).gram())
    if cov.is_serial:
        A = Matrix.stacked(source.sum(lambda block: [terms(block)]))
        ends = A.rows(np.array([0, source.n - 1])).gram()
        return [Autoregressive(gram, A.moving_sums(2).gram(), ends, source.n)]

    def by_cluster(block: Block, keys: Array) -> list[tuple[Array, Array, Matrix]]:
        keys, codes, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        return [(keys, sizes, terms(change(block)).grouped(codes, len(keys), np.ones(len(codes))))]

    found: list[Correlation] = []
    for column in correlated_clusters(rows, cov):
        keys, sizes, parts = zip(*rows.sum_with_clusters(column, by_cluster), strict=True)
        codes = np.unique(np.concatenate(keys), return_inverse=True)[1]
        total = Matrix.stacked(parts).grouped(codes, codes.max() + 1, np.ones(len(codes)))
        found.append(Exchangeable(gram, total, np.bincount(codes, np.concatenate(sizes))))
    return found


def _terms(centre: float, slopes: tuple[Array, Array] | None, block: Block) -> Matrix:
    """√W [X, y], less what a large factor explains."""
    X, y = block.X, block.y - block.offset - centre
    if slopes is None:
        is_sparse = None if X.sparse is None else np.append(X.is_sparse, False)
        return Matrix(np.vstack([X.dense, y]), X.sparse, is_sparse).scaled(np.sqrt(block.w))
    easy, coef = slopes
    dense = np.vstack([X.columns(~easy).to_array().T, y]) - X.columns(easy).times(coef).T
    empty = X.columns(easy).scaled(0.0).sparse
    empty.eliminate_zeros()
    return Matrix(dense, empty, np.append(easy, False)).scaled(np.sqrt(block.w))


def correlated_maximum(
    problem: Problem,
    correlation: Correlation,
    nobs: int,
    spent: int,
    unequal: float,
    dispersion: Dispersion,
    tolerance: float,
    last: Maximum | None,
) -> Maximum:
    """Over θ and ρ: from a coarse grid, or from the `last` maximum.

    Factors that were partialled out have `spent` some of the `nobs` rows, and so of log |R|.
    Without that, whitening rows that no longer count would draw ρ to 1. The weights have the
    design effect `unequal`.
    """
    tried: list[Maximum] = []

    def under(logit: float) -> tuple[Evidence, float]:
        gram, log_determinant = correlation.whitened(float(special.expit(logit)))
        turned = problem.turned(_as_squares(gram))
        cost = log_determinant * (1 - spent / nobs) / 2 / unequal
        return problem.evidence(turned, nobs - spent, dispersion, unequal), cost

    def at(logit: float, start: Array | None) -> float:
        evidence, cost = under(logit)
        point = evidence.maximum(start, tolerance)
        tried.append(
            Maximum(evidence, point, np.ones(0), point.objective - cost, point.gain, logit)
        )
        return cost - point.objective

    def held(logit: float, theta: Array) -> float:
        evidence, cost = under(logit)
        return cost - evidence.at(theta).log_evidence

    for logit in _LOGITS if last is None else [last.logit]:
        at(logit, None if last is None else last.point.theta)
    best = max(tried, key=lambda found: found.objective)
    bounds = np.clip([best.logit - _LOGIT_STEP, best.logit + _LOGIT_STEP], _LOGITS[0], _LOGITS[-1])
    _best_logit(at, bounds, best.point.theta)
    best = max(tried, key=lambda found: found.objective)
    alone, together = (
        problem.squares(_as_squares(gram))
        for gram in (correlation.whitened(0.0)[0], correlation.neighbours())
    )
    ratio = np.divide(together, alone, out=np.ones(len(alone)), where=alone > 0)
    effect = correlation.design_effect(float(special.expit(best.logit)), ratio)
    gain = best.objective - tried[0].objective + tried[0].gain
    # A test asks how large the noise would be with no curve, which would else hide some of it.
    nulls = (
        _best_logit(held, _LOGITS[[0, -1]], theta) for theta in problem.nulls(best.point.theta)
    )
    rhos = special.expit([max(logit, best.logit) for logit in nulls])
    for_tests = tuple(unequal * float(correlation.design_effect(rho, ratio).max()) for rho in rhos)
    inflation = unequal * np.maximum(effect, 1.0)
    return best._replace(inflation=inflation, gain=gain, test_effects=for_tests)


def _best_logit(loss: Callable[[float, Array], float], bounds: Array, theta: Array) -> float:
    options = {"xatol": _LOGIT_TOLERANCE}
    return optimize.minimize_scalar(loss, bounds=bounds, args=(theta,), options=options).x


def _as_squares(gram: Any) -> CrossProducts:
    last = as_array(gram[[-1]])[0]
    return CrossProducts(ExplicitHessian(gram[:-1, :-1]), last[:-1], float(last[-1]))
