"""Solvers: blocks, a family and a penalty in; arrays out."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from statreg.families import Family
from statreg.linalg import Array
from statreg.linalg.blocks import Source
from statreg.priors import Penalty
from statreg.solvers import least_squares, newton, quantile
from statreg.solvers.rank import Reparametrisation, free_span
from statreg.solvers.solution import Solution

__all__ = ["Solution", "solve"]


def solve(rows: Source, family: Family, penalty: Penalty, start: Array | None = None) -> Solution:
    """Minimise the family's loss plus the penalty. `start` is a nearby solution's `coef`."""
    if family.is_quadratic and not rows.wide and not penalty.l1.any():
        return least_squares.directly(rows, family, penalty)
    span, turn = free_span(rows, penalty.free)
    kept = ~span.aliased
    solver = newton.solve if family.is_smooth else quantile.solve
    solver = least_squares.iteratively if family.is_quadratic else solver
    if turn is None and kept.all():
        return replace(solver(rows, family, penalty, start), span=span)
    # The iterative solvers see only independent, well-conditioned columns.
    turn = turn or Reparametrisation.none(rows.p)
    start = None if start is None else turn.undo(start)[kept]
    found = solver(turn.rows(rows).columns(kept), family, penalty.among(kept), start)
    coef, drift = np.zeros((2, rows.p))
    coef[kept], drift[kept] = found.coef, 0.0 if found.drift is None else found.drift
    drift_or_none = None if found.drift is None else turn.apply(drift)
    return replace(found, coef=turn.apply(coef), penalty=penalty, span=span, drift=drift_or_none)
