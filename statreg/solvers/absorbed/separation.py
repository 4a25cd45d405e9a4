"""The rows that the columns and absorbed factors together predict perfectly.

Newton's steps show most of them, by running on. But under a thin-tailed link such as the probit, a
row's weight vanishes before its step stands out. Those are decided as in `separation`: by a linear
programme, in the directions that leave every other row where it is.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse as sp

from statreg.errors import InputError, counted
from statreg.linalg import TINY, Array
from statreg.linalg.blocks import Block, Source
from statreg.linalg.levels.absorption import Absorption
from statreg.linalg.levels.tiers import Tiers
from statreg.solvers.absorbed.within import LevelSums
from statreg.solvers.separation import by_linear_programme

# The relative error of the regressions on the factors, and the least move that is not that error.
_ERROR, _MOVE = 1e-12, 1e-6
# The most random directions that are tried at once, and their most cells.
_MOST_PROBES, _MOST_CELLS = 200, 10_000_000


class SeparationError(InputError):
    """The likelihood rises for ever as these rows' η run off, so they have no finite fit."""

    def __init__(self, positions: Array) -> None:
        super().__init__(f"the data separate: {counted(len(positions), 'row')} have no finite fit.")
        self.positions = positions


def check_separation(
    rows: Source, free: Array, tiers: Tiers | None, sizes: list[int], ways: Callable[[Block], Array]
) -> None:
    """Raise if the `free` columns and the factors, of these `sizes`, separate some rows.

    `ways` gives the recession of the rows that may be separated, and zero for the others.
    """
    positions, moves = _free_moves(rows, free, tiers, sizes, ways, 1)
    if not len(positions):
        return
    probes = min(len(positions), _MOST_PROBES, _MOST_CELLS // max(rows.n, sum(sizes)))
    if probes > 1:
        positions, moves = _free_moves(rows, free, tiers, sizes, ways, probes)
    basis, lengths, _ = np.linalg.svd(moves, full_matrices=False)
    separated = by_linear_programme(sp.csr_array(basis[:, lengths > _MOVE * lengths[0]]))[1]
    if separated.any():
        raise SeparationError(positions[separated])


def _free_moves(
    rows: Source,
    free: Array,
    tiers: Tiers | None,
    sizes: list[int],
    ways: Callable[[Block], Array],
    probes: int,
) -> tuple[Array, Array]:
    """The rows that can move while the others stay, and some such moves, positive if they gain.

    Regress the columns and some random effects on the factors, in the rows that must stay. What is
    left of the effects is zero there, and so is any combination of the columns that is aliased.
    """
    random, p = np.random.default_rng(0), int(free.sum())
    probing = [random.normal(size=(size, probes)) for size in sizes]

    def columns(block: Block) -> Array:
        return np.vstack([block.X.dense[free], _by_row(probing, block)])

    def level_sums(block: Block) -> LevelSums:
        V, stays = columns(block), 1.0 * (ways(block) == 0)
        return LevelSums.of(block, V * stays, np.square(V).sum(axis=1), stays)

    found = rows.sum(level_sums)
    dummies, lengths = found.dummies(rows.groups), np.sqrt(found.squares) + TINY
    system = Absorption(tiers or Tiers(dummies.factors), dummies.weights)
    effects, converged = system.solve(found.sums, _ERROR * lengths, _ERROR / 100 * lengths)
    gram, positions, moves = rows.sum(partial(_left, columns, effects, lengths, ways))
    values, vectors = np.linalg.eigh(gram[:p, :p])
    positions, moves = np.concatenate(positions), np.concatenate(moves) * rows.n**0.5
    moves = np.hstack([moves[:, :p] @ vectors[:, values < _MOVE**2], moves[:, p:]])
    is_free = (np.abs(moves).max(axis=1) > _MOVE) & converged
    return positions[is_free], moves[is_free]


def _by_row(effects: list[Array], block: Block) -> Array:
    return np.sum([a[Z.codes].T for a, Z in zip(effects, block.groups, strict=True)], axis=0)


def _left(
    columns: Callable[[Block], Array],
    effects: list[Array],
    lengths: Array,
    ways: Callable[[Block], Array],
    block: Block,
) -> tuple[Array, Any, Any]:
    """The residuals' cross-products in the rows that stay; the others' positions and moves."""
    left, signs = (columns(block) - _by_row(effects, block)).T / lengths, ways(block)
    free, staying = np.flatnonzero(signs), left[signs == 0]
    return staying.T @ staying, [block.start + free], [left[free] * signs[free, None]]
