"""The cross-products of some rows, taken before the means of all the rows are known."""

from __future__ import annotations

from copy import copy
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse as sp

from statreg.design.rows import Rows
from statreg.linalg import Array
from statreg.linalg.blocks import Block, add
from statreg.linalg.matrix import as_array


class Sums(NamedTuple):
    """XᵀWX, XᵀWr and rᵀWr, for X less its shift and r the response less offset and centre."""

    gram: Any
    inner: Array
    squares: float


class Products:
    """Each partition works about its own means, and adding moves both to the joint means.

    So one pass gives both the shift and all that least squares needs, with no digit lost to data
    that lie far from zero.
    """

    def __init__(self, rows: Rows) -> None:
        design = copy(rows.design)
        design.shift = np.zeros(rows.p)
        rows = rows.with_design(design)
        rows.learn_shift()
        self.count, self.shift, self.centre = rows.n, rows.shift, rows.centre
        with np.errstate(over="ignore", invalid="ignore"):
            self.sums = rows.sum(self._of_block)

    def _of_block(self, block: Block) -> Sums:
        return Sums(block.X.gram(block.w), *block.residual_sums(self.centre))

    def __add__(self, other: Products) -> Products:
        both = copy(self)
        both.count = self.count + other.count
        share = other.count / both.count
        # Written as a step, so that a constant column keeps its exact value and cancels to zero.
        both.shift = self.shift + share * (other.shift - self.shift)
        both.centre = self.centre + share * (other.centre - self.centre)
        both.sums = add(self._about(both), other._about(both))
        return both

    def _about(self, target: Products) -> Sums:
        """Moving a column is adding a multiple of column 0, which is all ones."""
        step, rise = self.shift - target.shift, self.centre - target.centre
        gram, inner, squares = self.sums
        totals = as_array(gram[[0]])[0]
        squares += rise * (2 * inner[0] + rise * totals[0])
        inner = inner + rise * totals
        halfway = totals + totals[0] / 2 * step
        if sp.issparse(gram):
            change = sp.csr_array(step[:, None]) @ sp.csr_array(halfway[None])
        else:
            change = np.outer(step, halfway)
        return Sums(gram + (change + change.T), inner + inner[0] * step, squares)
