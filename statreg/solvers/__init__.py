"""Solvers: blocks, a family and a penalty in; arrays out.

by the loss            least_squares; likelihood, by newton; quantile, by interior_point; mm
a quadratic's minimum  quadratic, lasso; its inverse and rank: inverse, rank
noise parameters       noise, cox_reid
infinite estimates     separation, vanishing; the cure: jeffreys, firth
from a fit onwards     profile, submodels
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from statreg.families import MM, Family, Gaussian, Quantile
from statreg.linalg import Array
from statreg.linalg.blocks import Source
from statreg.priors import Penalty
from statreg.solvers import least_squares, likelihood, mm, quantile
from statreg.solvers.firth import under_jeffreys
from statreg.solvers.rank import Reparametrisation, free_span
from statreg.solvers.solution import Solution

__all__ = ["Solution", "solve"]


def solve(rows: Source, family: Family, penalty: Penalty, start: Array | None = None) -> Solution:
    """Minimise the family's loss plus the penalty. `start` is a nearby solution's `coef`."""
    return under_jeffreys(rows, _penalised(rows, family, penalty, start))


def _penalised(rows: Source, family: Family, penalty: Penalty, start: Array | None) -> Solution:
    if isinstance(family, Gaussian) and not rows.wide and not penalty.l1.any():
        return least_squares.directly(rows, family, penalty)
    rows = family.pooled(rows)
    aliasing, change = free_span(rows, penalty.free)
    kept = ~aliasing.aliased
    if change is None and kept.all():
        return replace(_iterated(rows, family, penalty, start), aliasing=aliasing)
    # The iterative solvers see only independent, well-conditioned columns.
    change = change or Reparametrisation.none(rows.p)
    start = None if start is None else change.undo(start)[kept]
    found = _iterated(change.rows(rows).columns(kept), family, penalty.among(kept), start)

    def restored(some: Array) -> Array:
        coef = np.zeros(rows.p)
        coef[kept] = some
        return change.apply(coef)

    if found.separation_direction is not None:
        found = replace(found, separation_direction=restored(found.separation_direction))
    return replace(found, coef=restored(found.coef), penalty=penalty, aliasing=aliasing)


def _iterated(rows: Source, family: Family, penalty: Penalty, start: Array | None) -> Solution:
    if isinstance(family, Gaussian):
        return least_squares.iteratively(rows, family, penalty, start)
    if isinstance(family, Quantile):
        return quantile.solve(rows, family, penalty, start)
    if isinstance(family, MM):
        return mm.solve(rows, family, penalty)
    return likelihood.solve(rows, family, penalty, start)
