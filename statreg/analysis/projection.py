"""Columns from outside a model, set against it: what it spans of them, and what it misses."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from statreg.inference.estimate import Estimate
from statreg.linalg import Array
from statreg.linalg.blocks import Block


class Projection(NamedTuple):
    """Regressions on the model's columns: p×k coefficients and n×k residuals."""

    coef: Array
    left: Array


def project(estimate: Estimate, columns: Array) -> Projection:
    """Regress n×k columns on the model's, under its information weights and its prior."""
    assert estimate.inverse is not None
    rows, inverse, l2 = estimate.informed, estimate.inverse.matrix, estimate.penalty.l2
    coef, left = np.zeros((rows.p, columns.shape[1])), np.array(columns, float, order="F")

    def subtract(step: Array, block: Block) -> None:
        left[block.span] -= block.X.times(step)

    # A second round recovers the digits that the normal equations lose on a difficult design.
    for _ in range(1 if estimate.inverse.inflation < 1e3 else 2):
        inner = rows.sum(lambda block: block.X.inner((left[block.span].T * block.w).T))
        step = inverse.times(inner - l2[:, None] * coef)
        rows.sum(partial(subtract, step))
        coef += step
    return Projection(coef, left)
