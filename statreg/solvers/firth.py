"""Firth's estimate: the mode under Jeffreys' prior, which data that separate get by default."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from statreg.families import Binomial, Family, Poisson
from statreg.linalg import Array
from statreg.linalg.blocks import Block, Source, total
from statreg.solvers import cox_reid, noise
from statreg.solvers.profile import NEAR_MODE, Objective
from statreg.solvers.solution import Solution

# A χ² below this share of the total amount is that of an exact fit.
_EXACT = 1e-6


def under_jeffreys(rows: Source, plain: Solution) -> Solution:
    """The mode under Jeffreys' prior if the penalty asks for it, from the fit that lacks it."""
    penalty, family = plain.penalty, plain.family
    separates = plain.separation_direction is not None and family.can_separate
    is_default = penalty.jeffreys is None and separates
    if not (penalty.jeffreys or is_default):
        return plain
    kept = ~plain.aliasing.aliased
    if not (penalty.free & kept).any():
        return plain
    penalty = penalty._replace(jeffreys=True)
    objective = Objective(rows, penalty, kept)
    start = objective.start(with_event_size(rows, family, plain.coef))
    # A dispersion sets the prior's weight, and would shrink with it if it were learnt again. And a
    # shape by restricted likelihood must not give way to the maximum likelihood's.
    learns_again = bool(family.shapes) and not cox_reid.applies(rows, family, penalty)
    mode = objective.with_noise(start) if learns_again else objective.minimum(start)
    if is_default and not mode.decrement < NEAR_MODE:
        return plain  # as when an exact fit leaves no dispersion, and so no prior
    family = mode.family
    if learns_again:
        family = family.finished(noise.statistics(objective.rows, family, mode.coef))
    prior = objective.pseudo_data(mode.coef, family)
    assert prior is not None
    return replace(
        plain,
        coef=objective.columns.restored(mode.coef),
        family=family,
        penalty=penalty,
        converged=mode.decrement < NEAR_MODE,
        gap=(mode.decrement / rows.n) ** 0.5,
        pseudo_data=prior,
        log_jeffreys=prior.log_density,
    )


def with_event_size(rows: Source, family: Family, coef: Array) -> Family:
    """The prior adds halves of events, so it needs their size where the response counts none.

    For successes that is the mean weight. For amounts it is Pearson's dispersion at `coef`, or the
    mean amount if that fit is exact. So the estimate does not depend on the units of either.
    """
    if not isinstance(family, Binomial | Poisson):
        return family

    def sums(block: Block) -> Array:
        y, w = block.y, block.w
        pearson = np.square(family.pearson_residuals(y, block.eta(coef), w)).sum()
        is_quasi = not family.has_likelihood(y, w)
        return np.array([is_quasi, total(w, len(y)), pearson, np.sum(w * y), np.count_nonzero(y)])

    is_quasi, weight, pearson, amount, positive = rows.sum(sums)
    if not is_quasi:
        return family
    if isinstance(family, Binomial):
        return family.with_values(event=float(weight / rows.n))
    is_exact = pearson < _EXACT * amount
    return family.with_values(event=float(amount / positive if is_exact else pearson / rows.n))
