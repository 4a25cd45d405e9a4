"""The within transformation: the columns and the response, less their fit on absorbed factors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from statreg.linalg import TINY, Array, PerRow
from statreg.linalg.blocks import Block, Source
from statreg.linalg.grouped import GroupedColumns
from statreg.linalg.hessian import check_squares
from statreg.linalg.levels.absorbed_effects import AbsorbedEffects
from statreg.linalg.levels.absorption import Absorption
from statreg.linalg.levels.dummies import Dummies
from statreg.linalg.levels.tiers import Tiers

S = TypeVar("S", bound=Source)

# The error that a column may keep, as a share of what no other column explains of it. A
# coefficient's error is of the order of its square. A round aims lower, to save a second.
_ACCURACY, _AIM = 1e-8, 0.1
# The share of a column that its sums by level may lose to rounding.
_ROUNDING = 1e-13
# The factors span a column if they leave less than this share of its spread, as in R's `lm`.
_SPANNED = 1e-7
# Errors below this share of what sets the columns apart cannot be mistaken for it.
_HARMLESS = 1e-4
_MOST_ROUNDS = 4


class LevelSums(NamedTuple):
    """DᵀWV, by factor, and the diagonal of VᵀWV, for some columns V. Those of blocks add."""

    sums: tuple[Array, ...]
    squares: Array
    # The weights of the levels of a lone factor, or else of the rows, block by block.
    weights: Array | list[PerRow]

    @classmethod
    def of(cls, block: Block, weighted: Sequence[Array], squares: Array, w: PerRow) -> LevelSums:
        """From the columns of WV."""
        sums = [np.array([Z.inner(v)[:, 0] for v in weighted]).T for Z in block.groups]
        alone = len(block.groups) == 1
        return cls(tuple(sums), squares, block.groups[0].blocks(w).ravel() if alone else [w])

    def dummies(self, factors: Sequence[GroupedColumns]) -> Dummies:
        """A lone factor needs no rows, so that they can stay in a Dask frame."""
        weights = self.weights
        if isinstance(weights, np.ndarray):
            held = np.flatnonzero(weights)
            return Dummies([GroupedColumns(held, len(weights))], weights[held])
        return Dummies(factors, np.concatenate(weights) if np.ndim(weights[0]) else weights[0])


def _level_sums(block: Block) -> LevelSums:
    columns = [*block.X.dense, block.y - block.offset if np.ndim(block.offset) else block.y]
    weighted = [v * block.w for v in columns] if np.ndim(block.w) or block.w != 1 else columns
    with np.errstate(over="ignore"):
        return LevelSums.of(block, weighted, np.array([*map(np.dot, columns, weighted)]), block.w)


def tiers_of(rows: Source) -> Tiers | None:
    """What several solves with these rows' factors can share. A lone factor has nothing."""
    return Tiers(factors) if len(factors := rows.groups) > 1 else None


def partialled(rows: S, tiers: Tiers | None = None, rank: float | None = None) -> S:
    """The rows with their absorbed factors regressed out of the columns and into the offset.

    Any linear estimator gives on them the coefficients and residuals that it would with dummies.
    Each round solves for what the last left in the actual rows (iterative refinement). A second is
    needed only if columns are nearly spanned, by the factors or by each other. `tiers` and `rank`
    are those of the rows' factors, if they are at hand.
    """
    rows = rows.with_effects(None)
    found = rows.sum(_level_sums)
    check_squares(found.squares.sum())
    dummies = found.dummies(tiers.factors if tiers else rows.groups)
    system = Absorption(tiers or Tiers(dummies.factors), dummies.weights)
    effects = _no_effects(dummies, rank or system.rank, rows.p)
    lengths, (spreads, inside) = np.sqrt(found.squares), _spreads(found, system)
    noise = max(rows.rounding, _ROUNDING) * lengths
    least = np.maximum(noise, np.append(_SPANNED * spreads[:-1], 0.0))
    aims = _AIM * _ACCURACY * inside
    for _ in range(_MOST_ROUNDS):
        floors = _ROUNDING * np.sqrt(found.squares)
        steps, converged = system.solve(found.sums, aims, floors)
        errors = np.maximum(aims, floors) if system.tiers.middle else floors
        effects = replace(effects.plus(steps), converged=converged)
        within = rows.with_effects(effects)
        left, independence = _what_is_left(within, least)
        spanned = left <= least
        wanted = np.where(spanned, least, left * max(_ACCURACY * independence, 10 * _ROUNDING))
        if not converged or (errors <= wanted).all():
            break
        found, aims = within.sum(_level_sums), _AIM * wanted
    spanned, real = spanned[:-1], np.flatnonzero(~spanned[:-1])
    rounding = ((rows.rounding * lengths + 10 * errors)[real] / left[real]).max(initial=0.0)
    if not spanned.any() and rounding < _HARMLESS * independence:
        return within
    largest = np.max(within.sum(lambda b: [np.abs(b.X.dense).max(axis=1, initial=TINY)]), axis=0)
    typical = least[:-1] / np.sqrt(system.totals[0].sum())
    floors = spanned * np.maximum(2 * largest, typical)
    return rows.with_effects(replace(effects, floors=floors, rounding=float(rounding)))


def _no_effects(dummies: Dummies, rank: float, width: int) -> AbsorbedEffects:
    factors = dummies.factors
    values = tuple(np.zeros((Z.levels, 1)) for Z in factors)
    slopes = tuple(np.zeros((width, Z.levels, 1)) for Z in factors)
    return AbsorbedEffects(values, slopes, rank, dummies, np.zeros(width))


def _spreads(found: LevelSums, system: Absorption) -> Array:
    """Roughly each column's length about its mean, and about the largest factor's means."""
    sums, inverse = found.sums[system.tiers.order[0]], system.largest.inverse[:, 0, 0]
    weight = system.totals[0].sum()
    explained = np.array([sums.sum(axis=0) ** 2 / weight, inverse @ np.square(sums)])
    # Far from zero, the difference is rounding.
    return np.sqrt(np.maximum(found.squares * (1 - 1000 * _ROUNDING) - explained, 0.0))


def _what_is_left(within: Source, least: Array) -> tuple[Array, float]:
    """The columns' lengths, and the least singular value of those above `least`, at length 1."""
    hessian, inner, squares = within.cross_products
    gram = np.block([[hessian.matrix, inner[:, None]], [inner, squares]])
    left = np.sqrt(gram.diagonal())
    real = left > least
    unit = gram[real][:, real] / np.outer(left[real], left[real])
    return left, float(np.sqrt(max(np.linalg.eigvalsh(unit).min(initial=1.0), 0.0)))
