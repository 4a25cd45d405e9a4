"""The working problem: weighted least squares that stands for a family's loss near some fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from statreg.design.source import NewResponse
from statreg.families import Family
from statreg.linalg import TINY, Array, PerRow
from statreg.linalg.blocks import Block, Source
from statreg.linalg.levels.level_effects import LevelEffects
from statreg.solvers import Solution
from statreg.tuning.levels import Refit

Change = Callable[[Block], Block]


class WorkingRows(NamedTuple):
    """A source, and the `changes` that make its blocks from the model's."""

    source: Source
    changes: tuple[Change, ...]

    @classmethod
    def of(
        cls, rows: Source, included: Array, response: NewResponse | None, centre: float
    ) -> WorkingRows:
        """The `included` columns, with any new response, whose mean is about `centre`."""
        changes: tuple[Change, ...] = ()
        if response is not None:
            changes = (partial(_with_response, response),)
            rows = rows.mapped(*changes).centred(centre)
        if not included.all():
            changes = (*changes, partial(Block.columns, chosen=included))
        return cls(rows.columns(included), changes)

    def mapped(self, change: Change) -> WorkingRows:
        return WorkingRows(self.source.mapped(change), (*self.changes, change))

    def detrended(self, trend: Array) -> WorkingRows:
        """With the fit of these coefficients taken from the response."""
        return self.mapped(partial(_detrended, trend))

    @property
    def change(self) -> Change:
        """All the changes in turn. It holds no rows, so it can go to Dask's workers."""
        return partial(_in_turn, self.changes)


def _with_response(response: NewResponse, block: Block) -> Block:
    y, w = response(block)
    return block._replace(y=y, w=np.broadcast_to(w, len(y)), offset=0.0)


def _detrended(trend: Array, block: Block) -> Block:
    return block._replace(y=block.y - block.X.times(trend))


def _in_turn(changes: tuple[Change, ...], block: Block) -> Block:
    for change in changes:
        block = change(block)
    return block


def widened(coef: Array, included: Array) -> Array:
    """Coefficients, or rows of them, with zeros for the columns that are left out."""
    full = np.zeros((*coef.shape[:-1], len(included)))
    full[..., included] = coef
    return full


def first_response(family: Family, block: Block) -> tuple[Array, PerRow]:
    y, w = family.first_guess(block.y, block.w)
    return y - block.offset, w


def working_response(refit: Refit, coef: Array) -> NewResponse:
    """About a fit, whose coefficients are `coef` in the columns that the blocks will have."""
    solution, effects = refit.solution, refit.rows.effects
    return partial(_working, replace(solution, coef=coef), effects and effects.given(solution.coef))


def _working(
    solution: Solution, effects: LevelEffects | None, block: Block
) -> tuple[Array, PerRow]:
    family, y, eta, w = solution.family, block.y, block.eta(solution.coef), block.w
    if effects:
        eta += effects.predictor(block.groups)
    # Where the loss has a kink, the solver chose the scores.
    chosen = solution.scores
    score = family.derivatives(y, eta, w)[0] if chosen is None else chosen[block.span]
    weight = np.maximum(family.information(y, eta, w), TINY)
    return eta - block.offset + score / weight, weight
