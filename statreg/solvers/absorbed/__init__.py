"""Any smooth family beside absorbed factors: the start, the optimum and its columns."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from statreg.families import Family, Gaussian
from statreg.families.glm import GLM
from statreg.linalg import Array
from statreg.linalg.blocks import Block, Held, Source, total
from statreg.linalg.levels.absorbed_effects import AbsorbedEffects
from statreg.linalg.matrix import Matrix
from statreg.priors import Penalty
from statreg.solvers import solve
from statreg.solvers.absorbed.newton import LEAST_WEIGHT, Newton, Point, minimum
from statreg.solvers.absorbed.within import partialled, tiers_of
from statreg.solvers.rank import Aliasing, Reparametrisation, free_span
from statreg.solvers.solution import Solution

S = TypeVar("S", bound=Source)

# Rows of up to this many cells are kept between passes.
_KEPT_CELLS = 8_000_000


def solve_absorbed(rows: S, family: Family, penalty: Penalty) -> tuple[S, Solution]:
    """`solve` with the factors' dummies, and the rows with those partialled out at the optimum."""
    if isinstance(family, Gaussian):
        within = partialled(rows)
        if not rows.p:
            rss = within.cross_products.total
            fitted = family.with_residuals(rss, rows.n)
            return within, Solution(np.empty(0), fitted, penalty, Aliasing.full(0), rss=rss)
        solution = solve(within, family, penalty)
        return within, replace(solution, converged=solution.converged and within.effects.converged)
    rows = rows.with_effects(None)
    tiers = tiers_of(rows)
    guess = partialled(_kept(rows.mapped(partial(_first_guess, family))), tiers)
    first: AbsorbedEffects = guess.effects
    aliasing, change = free_span(guess, penalty.free)
    kept, change = ~aliasing.aliased, change or Reparametrisation.none(rows.p)
    sums, coef = change.rows(guess).columns(kept).cross_products, np.zeros(rows.p)
    start = minimum(sums.hessian.matrix, sums.gradient, penalty.among(kept), coef[kept], 0.0)

    held = rows.with_effects(first).held()
    newton = Newton(change.rows(held).columns(kept), penalty.among(kept), tiers)
    point = Point(start, tuple(0 * values for values in first.values))
    if family.link and family.link.name == "log":
        for k in tiers.order[:2] if tiers else [0]:
            point = _with_matched_totals(newton.rows, point, k)
    point, found = newton.descend(family, point, partial(_constant, guess, len(start)))
    coef[kept] = point.coef
    point = point._replace(coef=change.apply(coef))

    # Covariances need the columns partialled out under the information at the optimum.
    informed = _kept(held.mapped(partial(_informed, found.family, point)))
    last: AbsorbedEffects = partialled(informed, tiers, first.df).effects
    assert first.slopes is not None and last.slopes is not None
    parts = zip(first.values, point.values, last.slopes, strict=True)
    effects = replace(
        first,
        values=tuple(a + b + np.tensordot(point.coef, slopes, 1) for a, b, slopes in parts),
        slopes=tuple(map(np.add, first.slopes, last.slopes)),
        dummies=last.dummies,
    )
    converged = found.converged and last.converged
    found = replace(found, coef=point.coef, penalty=penalty, aliasing=aliasing, converged=converged)
    return rows.with_effects(effects), found


def deviance_of_a_constant(rows: Source, family: Family) -> float:
    """The deviance of an intercept and the offset, which is what R² is measured from."""
    ones = rows.with_effects(None).columns(np.zeros(rows.p, bool)).mapped(_with_ones)
    ones.shift, ones.is_sparse, ones.has_intercept = np.zeros(1), np.zeros(1, bool), True
    coef = solve(ones, family, Penalty.none(1)).coef
    return ones.sum(lambda block: float(family.deviance(block.y, block.eta(coef), block.w).sum()))


def _kept(rows: Source) -> Source:
    """Rows whose response and weights are slow to make, made once if there is room."""
    has_room = rows.in_memory and rows.n * (rows.p + 2) <= _KEPT_CELLS
    return Held(rows, rows.sum(lambda block: [block])) if has_room else rows


def _with_ones(block: Block) -> Block:
    ones = np.ones((1, len(block.y)))
    return block._replace(X=Matrix(ones), exact=(ones, 0 * ones))


def _first_guess(family: Family, block: Block) -> Block:
    eta, w = family.first_guess(block.y, block.w)
    if isinstance(family, GLM):  # IRLS's working response at the guess, which saves a step
        eta = eta + family.derivatives(block.y, eta, block.w)[0] / w
    return block._replace(y=eta, w=w)


def _informed(family: Family, point: Point, block: Block) -> Block:
    w = np.maximum(family.information(block.y, point.eta(block), block.w), LEAST_WEIGHT)
    zeros = np.zeros(len(block.y))
    return block._replace(y=zeros, w=w + zeros, offset=0.0)


def _with_matched_totals(rows: Source, point: Point, k: int) -> Point:
    """Under a log link, the point whose means add up to the responses in each of a factor's levels.

    That is a step of proportional fitting. One for each large factor saves about two of Newton's.
    """

    def totals(block: Block) -> Array:
        means, Z = np.exp(point.eta(block)), block.groups[k]
        return np.array([Z.inner(block.w * block.y), Z.inner(block.w * means)])

    with np.errstate(all="ignore"):
        moves = np.log(np.divide(*rows.sum(totals)))
    values = [*point.values]
    values[k] = values[k] + np.where(np.isfinite(moves), moves, 0.0)
    return point._replace(values=tuple(values))


def _constant(guess: Source, width: int) -> Point:
    """The point that takes the first guess's effects away again, and leaves its mean."""
    weight, weighted = guess.sum(lambda b: (total(b.w, len(b.y)), float(np.sum(b.w * b.y))))
    first, *others = (-values for values in guess.effects.values)
    return Point(np.zeros(width), (first + weighted / weight, *others))
