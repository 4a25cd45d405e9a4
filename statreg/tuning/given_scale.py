"""Priors given by their own scale. Their λ is the loss's scale over that scale."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from statreg.design.source import ModelRows
from statreg.errors import InputError
from statreg.families import Family
from statreg.linalg import TINY, Array
from statreg.solvers import Solution, solve
from statreg.solvers.solution import ACCEPTABLE_GAP, TOLERANCE
from statreg.tuning.groups import Group, penalty_of

_MOST_FITS = 200
# How far the log scale may fall before the fit is taken to interpolate: with a column for each
# row, when it would not stop, and otherwise.
_FALL_WHEN_WIDE, _MOST_FALL = 9, 50


def solve_with_the_noise(
    rows: ModelRows, family: Family, groups: list[Group]
) -> tuple[Solution, list[Group]]:
    """Find the fixed point of the fit and its noise, by secant steps in the log scale."""

    def fit(log_loss_scale: float, start: Array | None) -> tuple[Solution, list[Group]]:
        loss_scale = float(np.exp(log_loss_scale))
        filled = [
            g.with_prior(lam=loss_scale / g.prior.given_scale) if g.prior.given_scale else g
            for g in groups
        ]
        return solve(rows, family, penalty_of(filled, rows.design), start), filled

    if not family.parameters:
        return fit(np.log(family.loss_scale), None)
    # From the noise about the mean, the fixed point is reached from above, so it is the largest.
    log_variance = np.log(max(rows.cross_products.total / rows.n, TINY))
    first = guess = log_variance if family.is_smooth else log_variance / 2
    (solution, filled), last = fit(guess, None), None
    for _ in range(_MOST_FITS):
        change = np.log(max(solution.family.loss_scale, TINY)) - guess
        if abs(change) < TOLERANCE:
            return solution, filled
        if guess + change < first - (_FALL_WHEN_WIDE if rows.p >= rows.n else _MOST_FALL):
            raise InputError(
                "with this prior the fit passes through every row, and the noise's scale goes to "
                "zero. Give the prior's lam, or the noise with sr.Gaussian(sigma=...)."
            )
        slope = (change - last[1]) / (guess - last[0]) if last else -1.0
        last = guess, change
        # A secant step near the fixed point, and a plain iteration elsewhere.
        guess -= change / (slope if -2 < slope < -0.02 and abs(change) < 0.1 else -1.0)
        solution, filled = fit(guess, solution.coef)
    return replace(solution, converged=abs(change) < ACCEPTABLE_GAP, gap=abs(change)), filled
