"""The choice among a basis's variants, such as the bandwidths of textbook bumps."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from statreg.bases import Basis
from statreg.design.layout import Design
from statreg.design.source import ModelRows
from statreg.linalg import Array
from statreg.linalg.blocks import Block
from statreg.linalg.hessian import CrossProducts
from statreg.tuning.evidence.choose_bases import copies_of

# The first pass tries every variant with up to this many columns; later ones, a few more each.
_CHEAP_WIDTH, _LEAST_AT_FIRST, _MORE = 64, 8, 3
# Crossed with a factor, a basis may add this many columns to those of its smoothest variant.
_MOST_ADDED = 2_000
# Among variants whose scores are this close, the smoothest wins.
_TIE = 0.01


class Variant(NamedTuple):
    score: float
    basis: Basis
    # The sums under it; None if a narrower basis stood in for it.
    sums: CrossProducts | None


def unsettled(design: Design) -> dict[int, list[Basis]]:
    """The variants of each variable's basis that has some."""
    bases = ((place, variable.basis) for place, variable in enumerate(design.variables))
    return {place: basis.variants() for place, basis in bases if basis and basis.variants()}


def best_variant(
    rows: ModelRows,
    place: int,
    variants: list[Basis],
    included: Callable[[Design], Array],
    judge: Callable[[Design, CrossProducts], float],
) -> Variant:
    """Try variants from the smoothest on, until the best is well behind.

    `included` masks the columns to be summed, and `judge` gives their score.
    """
    stand_ins = [variant.stand_in() for variant in variants]
    widths = _affordable(rows, place, stand_ins)
    found: list[Variant] = []
    stop = max(_LEAST_AT_FIRST, int((widths <= _CHEAP_WIDTH).sum()))
    while batch := range(len(found), min(stop, len(widths))):
        designs = [rows.design.with_basis(place, stand_ins[at]) for at in batch]
        for at, design, sums in zip(batch, designs, _sums(rows, designs, included), strict=True):
            is_itself = stand_ins[at] is variants[at]
            found.append(Variant(judge(design, sums), variants[at], sums if is_itself else None))
        top = max(variant.score for variant in found)
        best = next(at for at, variant in enumerate(found) if variant.score >= top - _TIE)
        stop += _MORE if best >= len(found) - 2 else 0
    return found[best]


def _affordable(rows: ModelRows, place: int, variants: list[Basis]) -> Array:
    """The widths of the variants that are worth trying."""
    design = rows.design
    variable = design.variables[place]
    widths = np.array([len(variant.fields(len(variable.columns)) or [0]) for variant in variants])
    copies = copies_of(design, place)
    # Past one column to a row, the evidence can only be for passing through every point.
    most = max(widths[0], min(rows.n + 5, widths[0] + _MOST_ADDED / copies))
    return widths[np.maximum.accumulate(widths) <= most]


def _sums(
    rows: ModelRows, designs: list[Design], included: Callable[[Design], Array]
) -> list[CrossProducts]:
    masks, centre = [included(design) for design in designs], rows.origin[0]

    def sums(at: int, block: Block) -> CrossProducts:
        some = block if masks[at].all() else block._replace(X=block.X.columns(masks[at]))
        return some.cross_products(centre, False)

    return rows.sums(designs, sums)
