"""When a quantile's density cannot be estimated, and the tests and covariance that need none."""

from __future__ import annotations

import numpy as np

from statreg.inference import wald
from statreg.inference.covariance import Uncertainty
from statreg.inference.covariance.classical import Classical
from statreg.inference.covariance.sandwich import meat_of, rows_beyond, sandwich_product
from statreg.inference.estimate import Estimate
from statreg.inference.inverted.rank_scores import RankInversion
from statreg.linalg import TINY, Array, PerRow
from statreg.linalg.blocks import Block, spread
from statreg.linalg.factored import Factored
from statreg.linalg.hessian import ExplicitHessian
from statreg.solvers.rank import reliable_inverse

# Hendricks and Koenker's test holds its level from about this many rows on the quantile's thinner
# side for each coefficient; and this many among the rows that decide any one coefficient.
_ENOUGH_BEYOND, _ENOUGH_FOR_ONE = 50, 15
# In a thinner tail than this, a sandwich needs this many such rows for each coefficient.
_TAIL, _ENOUGH_FOR_A_SANDWICH = 0.25, 10
# The rows within this many standard deviations of the quantile's rank decide an interval. There
# are ties if this share of them have one response, or lie on the fit.
_DECIDING, _TIED = 2.0, 0.2
# The level of Glejser's test for unequal spreads, and the least spread, as a share of the mean.
_UNEQUAL, _LEAST_SPREAD = 0.05, 0.1
# Programmes are solved for as many coefficients as take about ten seconds, in multiplications; and
# the covariance is scaled by the intervals of this many.
_MOST_WORK, _PROBES = 1e9, 6
_ALPHA = 0.05
_PAST = (
    "No standard errors: not one row is expected beyond this quantile. Use more rows, or a tau "
    "nearer 0.5."
)


def with_rank_inversion(fitted: Estimate, usual: Uncertainty) -> Uncertainty:
    """The `usual` uncertainty of a quantile fit, with rank inversion where that fails."""
    if fitted.is_map or fitted.inverse is None or fitted.is_exact or fitted.df_resid < 2:
        return usual
    block, tail = fitted.rows.whole(), _thinner_side(fitted)
    if fitted.nobs * tail < 1:
        return Uncertainty(fitted.inverse.matrix.scaled(np.nan), usual.df, "none", (_PAST,))
    step, is_thin = _step_of_ties(fitted, block), rows_beyond(fitted) < _ENOUGH_BEYOND
    beyond = tail * _deciding_rows(fitted, block)
    needed = fitted.active & (bool(step or is_thin) | (beyond < _ENOUGH_FOR_ONE))
    if not needed.any():
        return usual
    covers = _affordable(fitted, needed)
    inversion = RankInversion(fitted, covers, _densities(fitted, block), step > 0)
    cause = "the response has ties" if step else "few rows lie beyond it"
    note = (
        f"The noise's density at this quantile cannot be estimated, as {cause}. So "
        f"{_which(fitted, covers)} from inverting the rank-score test"
    )
    if not (step or is_thin):
        return usual._replace(notes=(*usual.notes, f"{note}."), inversion=inversion)
    matrix = _matched(fitted, block, inversion, step)
    note += ", and the standard errors are scaled to match."
    return Uncertainty(matrix, usual.df, "from rank inversion", (note,), inversion=inversion)


def widened_as_by_ranks(fitted: Estimate, robust: Uncertainty) -> Uncertainty:
    """A sandwich's bread is the density too, so it is widened as the classical errors are."""
    if fitted.family.is_smooth or fitted.is_map or robust.matrix is None:
        return robust
    block = fitted.rows.whole()
    has_ties, is_tail = _step_of_ties(fitted, block) > 0, _thinner_side(fitted) < _TAIL
    if not (has_ties or (is_tail and rows_beyond(fitted) < _ENOUGH_FOR_A_SANDWICH)):
        return robust
    usual = Classical().estimate(fitted)
    matched = with_rank_inversion(fitted, usual)
    if _PAST in matched.notes:
        return robust._replace(matrix=robust.matrix.scaled(np.nan), notes=(*robust.notes, _PAST))
    wanted, before, own = (each.variances(block.X).sum() for each in (matched, usual, robust))
    # In a thin tail the sandwich rests on a few scores, so it may not fall below those errors.
    factor = float(wanted / (before if has_ties else min(before, own)))
    if not factor > 1:
        return robust
    cause = "The response has ties" if has_ties else "Few rows lie beyond the quantile"
    note = f"{cause}, so the standard errors are widened to match rank inversion's."
    return robust._replace(matrix=robust.matrix.scaled(factor), notes=(*robust.notes, note))


def rank_inversion(fitted: Estimate) -> RankInversion:
    """For every coefficient, whether or not it is needed."""
    block = fitted.rows.whole()
    has_ties = _step_of_ties(fitted, block) > 0
    return RankInversion(fitted, fitted.active, _densities(fitted, block), has_ties)


def _thinner_side(fitted: Estimate) -> float:
    """The share of the rows that should lie beyond the quantile."""
    tau = fitted.family.target_quantile or 0.5
    return min(tau, 1 - tau)


def _residuals(fitted: Estimate, block: Block) -> Array:
    """As they would be at weight 1."""
    return (block.y - fitted.eta(block)) * block.w


def _which(fitted: Estimate, covers: Array) -> str:
    if covers.sum() == fitted.active.sum():
        return "the statistics, p-values and intervals come"
    return f"the tests and intervals of {covers.sum():,} of the coefficients come"


def _step_of_ties(fitted: Estimate, block: Block) -> float:
    """The usual gap between the responses near the fit, if they are tied; else 0."""
    tail, rank = _thinner_side(fitted), round(fitted.edf)
    count = min(int(2 * _DECIDING * (fitted.nobs * tail * (1 - tail)) ** 0.5) + rank, fitted.nobs)
    near = block.y[np.argpartition(np.abs(_residuals(fitted, block)), count - 1)[:count]]
    copies = np.unique(near, return_counts=True)[1].max()
    if max(copies - 1, fitted.family.exact_rows - rank) <= max(_TIED * count, 1):
        return 0.0
    values = np.unique(block.y)
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    nearest_gaps = np.minimum(gaps[:-1], gaps[1:])[np.searchsorted(values, near)]
    return float(np.median(nearest_gaps * np.mean(block.w))) if len(values) > 1 else 0.0


def _deciding_rows(fitted: Estimate, block: Block) -> Array:
    """For each column, about how many rows its coefficient rests on: (Σx²)² / Σx⁴."""
    squares = block.X.scaled(block.w).squared()
    second, fourth = squares.inner(np.ones(len(block.y))), squares.column_squares()
    return second**2 / np.maximum(fourth, TINY)


def _densities(fitted: Estimate, block: Block) -> PerRow:
    """1, unless Glejser's test finds the rows' spreads unequal: then 1 over its fitted spreads."""
    assert fitted.inverse is not None
    residual = _residuals(fitted, block)
    sizes = np.abs(residual - np.median(residual))
    sizes = np.minimum(sizes, np.quantile(sizes, 1 - _UNEQUAL))  # so that no outlier decides
    X, count = block.X.scaled(block.w), fitted.edf - fitted.has_intercept
    centred = sizes - sizes.mean()
    # The inverse is of XᵀWX for W = w² times this, the same in every row.
    information = fitted.family.information(sizes, sizes, 1.0)
    moved = X.times(fitted.inverse.matrix.times(X.inner(centred))) * information
    explained, left = moved @ moved, np.square(centred - moved).sum()
    if not (count and left > 0):
        return 1.0
    df = fitted.df_resid
    if wald.f_p_value(explained / count / (left / df), count, df) > _UNEQUAL:
        return 1.0
    return 1 / np.maximum(1 + moved / sizes.mean(), _LEAST_SPREAD)


def _affordable(fitted: Estimate, needed: Array) -> Array:
    """As many of the `needed` columns as there is time for, with a large factor's last."""
    rows = fitted.rows
    width = rows.dense_width
    work = min(rows.n, 10 * rows.n ** (2 / 3) * width**0.5) * (width**2 + 500) + width**3 + 1e6
    late = np.zeros(rows.p, bool) if rows.largest_factor is None else rows.largest_factor
    order = np.flatnonzero(needed)[np.argsort(late[needed], kind="stable")]
    return np.isin(np.arange(rows.p), order[: max(int(_MOST_WORK / work), _PROBES)])


def _matched(fitted: Estimate, block: Block, inversion: RankInversion, step: float) -> Factored:
    """The sandwich of the relative densities, scaled so that Wald's intervals are as long.

    That serves joint tests, effects and predictions. Under ties an estimate moves in jumps, so the
    scale is that of the longest side of any interval; plus half a jump, if the fit lies on ties.
    """
    rows, weights = fitted.rows, block.w**2 * inversion.densities * np.ones(len(block.y))
    weighted = rows.mapped(lambda part: part._replace(w=weights[part.span]))
    hessian = ExplicitHessian(block.X.gram(weights))
    bread = reliable_inverse(weighted, hessian, fitted.penalty.l2, fitted.active).matrix
    shape = sandwich_product(bread, meat_of(block.X.scaled(block.w), bread))
    covered = np.flatnonzero(inversion.covers)
    probes = covered[spread(len(covered), _PROBES)]
    ends = np.array([inversion.known_interval(int(column), _ALPHA) for column in probes])
    spreads = np.sqrt(fitted.raw_variances(shape)[probes, None])
    reaches = np.abs(ends - fitted.params[probes, None]) / spreads
    if not (reaches := reaches[np.isfinite(reaches)]).size:
        return shape.scaled(np.nan)
    reach = np.sqrt(np.mean(reaches**2))
    if step:
        jump = step if fitted.family.exact_rows > fitted.edf else 0.0
        reach = reaches.max() + jump / 2 / np.sqrt(np.mean(block.w**2 * shape.quadratic(block.X)))
    return shape.scaled((reach / wald.critical_value(_ALPHA, fitted.df_resid)) ** 2)
