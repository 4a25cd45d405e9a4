"""What a solver returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from statreg.families import Family
from statreg.linalg import Array
from statreg.priors import Penalty

# The unit-free optimality gap that a solver aims for, and the largest that counts as converged.
TOLERANCE = 1e-11
ACCEPTABLE_GAP = 1e-8


@dataclass(frozen=True, eq=False)
class Solution:
    """An optimum. `coef` is for the source's shifted columns, and is 0 where they are aliased."""

    coef: Array
    family: Family
    penalty: Penalty
    # An `Aliasing`, which `solve` adds.
    aliasing: Any = None
    converged: bool = True
    # The unit-free optimality gap at which the solver stopped.
    gap: float = 0.0
    # The direction in which the likelihood rises for ever, if there is one.
    separation_direction: Array | None = None
    # Under Jeffreys' prior: its `PseudoData`, and its log-density.
    pseudo_data: Any = None
    log_jeffreys: float = 0.0
    # The residuals, at weight 1, of the S-estimate that an MM-estimate started from.
    initial_residuals: Array | None = None
    # Each row's score, where a kink in the loss leaves it to the solver to choose.
    scores: Array | None = None
    # F, where (XᵀWX + P)⁻¹F is how far `coef` moves with the uncertainty of learnt prior variances.
    sensitivity: Array | None = None
    # Whether the columns were projected on instruments, as in two-stage least squares.
    is_instrumented: bool = False
    # A `Marginal`, if random effects are integrated out. `inverse` is then (XᵀV⁻¹X + P)⁻¹.
    marginal: Any = None
    # A by-product of Newton's method: XᵀWX, with the very `coef` that it belongs to.
    information: tuple[Array, Any] | None = None
    # By-products of least squares: the `Inverse`, the residual sum of squares, and the raw
    # intercept with its unscaled variance, to more digits than undoing the shift would leave.
    inverse: Any = None
    rss: float | None = None
    intercept: tuple[float, float] | None = None
