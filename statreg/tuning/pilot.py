"""Rough least-squares fits, from which a search can start under any family."""

from __future__ import annotations

import numpy as np

from statreg.families import Family
from statreg.linalg import Array
from statreg.linalg.blocks import Source
from statreg.priors import Penalty
from statreg.solvers.newton import first_guess_squares
from statreg.solvers.quadratic import solve_ridge


def pilot_fit(rows: Source, family: Family, tuned: Array, others: Penalty, shrink: float) -> Array:
    """Coefficients with a ridge of `shrink` times its own curvature on each tuned column.

    The other penalised columns are shrunk too, by the ratio of columns to rows: their own
    strengths are in the family's units, not those of least squares.
    """
    sums = first_guess_squares(rows, family)
    share = np.where(tuned, min(shrink, 1e9), np.where(others.free, 0.0, rows.p / rows.n))
    l2, tolerance = share * sums.hessian.diagonal, 1e-6 * sums.total**0.5
    coef = solve_ridge(sums.hessian, l2, sums.gradient, tolerance, rows.absorbed, rough=True)
    return np.where(share >= 1e9, 0.0, coef)
