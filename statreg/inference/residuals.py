"""Everything that a summary says of the residuals, from one pass."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from statreg.design.source import ModelRows
from statreg.families import Quantile
from statreg.linalg import TINY, Array
from statreg.linalg.blocks import Block, Source, total
from statreg.solvers import Solution

# A row sits on a kink within this share of the loss's smoothing, or of its own response.
_KINK_WIDTH, _ROUNDING = 1e-4, 1e-12
# Scores below this share of the fitted values' size are taken for a perfect fit's.
_PERFECT_FIT = 1e-6


class Spread(NamedTuple):
    """The sums that regress e² on the columns X, or on Xβ less its intercept, with no weights."""

    inner: Array
    columns: Array
    fitted_squares: float


class Totals(NamedTuple):
    """Sums over the rows. `e` is the residual over its own standard deviation, up to a factor."""

    weight: float
    llf: float
    deviance: float
    # Σ w r and Σ w r², for r = y − mean.
    residual: float
    ssr: float
    # Σ e, Σ e², Σ e³ and Σ e⁴; and Σ (e − the e before it)².
    powers: Array
    jumps: float
    # Xᵀψ, the diagonal of XᵀwX, and Σ ψ²/w; then Σ curvature.
    inner: Array
    column_squares: Array
    score_squares: float
    curvature: float
    binary_rows: int
    # A saved fit holds the test that is made of these.
    spread: Spread | None = None


def scores(solution: Solution, block: Block, eta: Array | None = None) -> Array:
    """ψ for each row, from its actual residual. Only a row that sits on a kink needs the solver."""
    eta = block.eta(solution.coef) if eta is None else eta
    family = solution.family
    score = family.derivatives(block.y, eta, block.w)[0]
    if solution.pseudo_data is not None:
        return score + solution.pseudo_data.derivatives(block, eta)[0]
    if solution.scores is None or not isinstance(family, Quantile):
        return score
    near = _KINK_WIDTH * family.smoothing / block.w + _ROUNDING * np.abs(block.y)
    return np.where(np.abs(block.y - eta) <= near, solution.scores[block.span], score)


def totals(rows: ModelRows, solution: Solution) -> Totals:
    family, coef = solution.family, solution.coef
    intercept = coef[0] if rows.has_intercept else 0.0
    is_sampled = rows.is_sampled  # A survey's weight says nothing of how noisy its row is.

    def sums(block: Block) -> tuple[Totals, list[float]]:
        with np.errstate(over="ignore", invalid="ignore"):
            y, w, eta = block.y, block.w, block.eta(coef)
            residual, score = y - family.mean(eta), scores(solution, block, eta)
            e = family.pearson_residuals(y, eta, 1.0 if is_sampled else w)
            squared, varying = e * e, eta - block.offset - intercept
            inner, columns = block.X.inner(squared), block.X.inner(np.ones(len(y)))
            found = Totals(
                total(w, len(y)),
                float(family.log_density(y, eta, w).sum()),
                float(family.deviance(y, eta, w).sum()),
                float((w * residual).sum()),
                float((w * residual) @ residual),
                np.array([e.sum(), squared.sum(), squared @ e, squared @ squared]),
                float(np.square(np.diff(e)).sum()),
                block.X.inner(score),
                block.X.column_squares(w),
                float((score / w) @ score),
                total(family.information(y, eta, w), len(y)),
                int(np.count_nonzero(y * (1 - y) == 0)),
                Spread(inner, columns, float(varying @ varying)),
            )
        return found, [*e[:1], *e[-1:]]

    if (table := rows.distinct) is not rows:
        # From one copy of a row to the next there is no jump.
        return rows.sum(lambda block: sums(block)[0])._replace(jumps=totals(table, solution).jumps)
    found, ends = rows.sum(sums)
    between_blocks = np.square(np.subtract(ends[2::2], ends[1:-1:2])).sum()
    return found._replace(jumps=found.jumps + float(between_blocks))


class Orthogonality(NamedTuple):
    """For each column: Xᵀψ, the value that the optimum calls for, and the gap as a cosine."""

    inner_product: Array
    expected: Array
    gap: Array


def orthogonality(sums: Totals, solution: Solution, shift: Array) -> Orthogonality:
    coef, norms = solution.coef, np.sqrt(sums.column_squares)
    expected = solution.penalty.subgradient(coef, sums.inner)
    if solution.marginal is not None:
        expected = expected + solution.marginal.pull
    size = norms * _score_length(sums, coef)
    gap = np.divide(np.abs(sums.inner - expected), size, out=np.zeros(len(coef)), where=size > 0)
    return Orthogonality(sums.inner + shift * sums.inner[0], expected + shift * expected[0], gap)


def _score_length(sums: Totals, coef: Array) -> float:
    # A perfect fit's residuals are rounding, and have no direction to be measured against.
    fitted_size = np.sqrt(sums.column_squares @ coef**2) * sums.curvature / sums.weight
    return float(sums.score_squares**0.5 + _PERFECT_FIT * fitted_size)


def worst_levels(rows: Source, solution: Solution, sums: Totals) -> Array:
    """For each grouped term, a row of `orthogonality` at its worst column."""

    def by_level(block: Block) -> tuple[tuple[Array, ...], float]:
        score = scores(solution, block)
        found = (
            np.array([Z.inner(score), Z.blocks(block.w).diagonal(0, 1, 2)]) for Z in block.groups
        )
        return tuple(found), float(np.sum(block.w * np.square(block.offset)))

    factors, offset_squares = rows.sum(by_level)
    length = _score_length(sums, solution.coef)
    length += _PERFECT_FIT * offset_squares**0.5 * sums.curvature / sums.weight
    worst = []
    for at, (inner, weights) in enumerate(factors):
        expected = rows.effects.expected(at, inner)
        # A slope's column may be all zeros in some level.
        gaps = (
            np.abs(inner - expected) * (weights > 0) / np.maximum(np.sqrt(weights) * length, TINY)
        )
        worst.append([values.flat[gaps.argmax()] for values in (inner, expected, gaps)])
    return np.array(worst)


class Shape(NamedTuple):
    durbin_watson: float
    skew: float
    kurtosis: float
    jarque_bera: float
    jarque_bera_p: float


def shape(sums: Totals, nobs: int) -> Shape:
    first, second, third, fourth = sums.powers / nobs
    with np.errstate(all="ignore"):
        variance = second - first**2
        skew = (third - 3 * first * second + 2 * first**3) / variance**1.5
        kurtosis = (fourth - 4 * first * third + 6 * first**2 * second - 3 * first**4) / variance**2
        statistic = nobs / 6 * (skew**2 + (kurtosis - 3) ** 2 / 4)
        return Shape(sums.jumps / sums.powers[1], skew, kurtosis, statistic, np.exp(-statistic / 2))
