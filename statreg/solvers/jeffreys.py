"""Jeffreys' prior, ∝ |XᵀWX|^½, whose mode is finite even if the data separate.

Under a canonical link it is Firth's (1993) estimate, which has no first-order bias. It covers the
columns that have no other prior.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from statreg.families import Family
from statreg.linalg import TINY, Array
from statreg.linalg.blocks import Block, Source
from statreg.linalg.factored import Factored
from statreg.linalg.hessian import ExplicitHessian
from statreg.linalg.matrix import Matrix
from statreg.solvers.inverse import invert
from statreg.solvers.rank import reliable_inverse

# Central differences of log W at this step give its slope to nine digits, and its bend to seven.
_STEP = 1e-4


class PseudoData(NamedTuple):
    """The prior near some coefficients, as extra data in each row.

    log |XᵀWX| is convex in log W, with the leverages h for its gradient. So ½ Σ h log W touches
    it from below: for the logit, that is h/2 more successes and h/2 more failures in each row.
    """

    family: Family
    columns: Array
    inverse: Factored
    log_density: float

    @classmethod
    def at(
        cls, rows: Source, family: Family, coef: Array, columns: Array, careful: bool = False
    ) -> PseudoData:
        """For the prior on some independent `columns`, which need care if ill-conditioned."""
        informed = rows.mapped(lambda b: b._replace(w=family.information(b.y, b.eta(coef), b.w)))
        informed, none = informed.columns(columns), np.zeros(columns.sum())
        hessian = informed.sum(lambda block: ExplicitHessian(block.X.gram(block.w)))
        if careful:
            inverse = reliable_inverse(informed, hessian, none)
        else:
            inverse = invert(hessian, none, informed.largest_factor)
        log_density = inverse.log_determinant / 2 if inverse.kept.all() else -np.inf
        return cls(family, columns, inverse.matrix, log_density)

    def derivatives(self, block: Block, eta: Array) -> tuple[Array, Array]:
        """What the prior adds to each row's score, and to its curvature."""
        family = self.family
        below, here, above = (
            np.maximum(family.information(block.y, eta + shift, block.w), TINY)
            for shift in (-_STEP, 0.0, _STEP)
        )
        X = block.X if self.columns.all() else block.X.columns(self.columns)
        share = family.loss_scale / 2 * self.inverse.quadratic(X) * here
        rise, fall = np.log(above / here), np.log(below / here)
        return share * (rise - fall) / (2 * _STEP), share * np.maximum(-rise - fall, 0) / _STEP**2

    def spread(self, block: Block, eta: Array) -> Matrix:
        """Rows whose cross-products are the variance of the pseudo-data's scores.

        Where rows separate, those are about half a count of an outcome that is very rare.
        """
        score = self.derivatives(block, eta)[0]
        return block.X.scaled(np.sqrt(np.abs(score) * self.family.loss_scale))
