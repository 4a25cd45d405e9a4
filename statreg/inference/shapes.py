"""What the error of a learnt shape, such as Beta's precision, adds to the coefficients'."""

from __future__ import annotations

import numpy as np

from statreg.families import Family
from statreg.linalg import Array
from statreg.linalg.blocks import Block, Source
from statreg.linalg.factored import Factored


def sensitivity(rows: Source, family: Family, coef: Array, inverse: Factored) -> Array | None:
    """The column f for which H⁻¹ + H⁻¹f fᵀH⁻¹ is the coefficients' block of the joint inverse.

    With the joint information [[H, c], [cᵀ, d]], it is c / √(d − cᵀH⁻¹c). None if c is zero.
    """
    if not family.learnt or family.shape_information(np.empty(0), 1.0) is None:
        return None

    def sums(block: Block) -> tuple[Array, float, tuple[Array, ...]]:
        found = family.shape_information(block.eta(coef), block.w)
        assert found is not None
        by_level = tuple(Z.inner(found[0]) for Z in block.groups)
        return block.X.inner(found[0]), float(found[1].sum()), by_level

    cross, own, by_level = rows.sum(sums)
    if rows.effects:  # absorbed, since random effects have their own covariance
        own -= rows.effects.variances_of_sums(by_level)[0]
    return cross[:, None] / np.sqrt(own - cross @ inverse.times(cross))
