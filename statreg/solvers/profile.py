"""The profile likelihood: the least of a smooth loss and its priors, with some coefficients held.

With none held, this finds the mode under Jeffreys' prior. In a profile or a likelihood ratio, that
prior must stay the whole model's.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from statreg.errors import InputError
from statreg.families import Family
from statreg.linalg import SUM_ROUNDING, Array
from statreg.linalg.blocks import Block, Source
from statreg.linalg.hessian import Hessian, hessian_of
from statreg.priors import Penalty
from statreg.solvers import likelihood, noise
from statreg.solvers.jeffreys import PseudoData
from statreg.solvers.quadratic import Factorisation, minimise
from statreg.solvers.rank import Conditioned

_MOST_STEPS, _MOST_CUTS, _MOST_ROUNDS = 200, 30, 50
# Newton's decrement, in units of log-likelihood: at the mode, and the most that counts as near it.
_AT_MODE, NEAR_MODE = 1e-17, 1e-7
# Noise parameters have settled once a step moves them by less than this share.
_SETTLED = 1e-8
# Rounding has taken over after this many steps that lower neither the value nor the decrement.
_MOST_IDLE = 3
# A step that is found by iterating leaves this share of the gradient (inexact Newton).
_FORCING = 1e-3
# The steps that BFGS remembers.
_MEMORY = 8


class Point(NamedTuple):
    """The objective near `coef`. `gradient` points downhill, and `solve` applies H⁻¹."""

    coef: Array
    family: Family
    value: float
    gradient: Array
    solve: Any
    # Of the step that was still to take when a search stopped here, in units of log-likelihood.
    decrement: float = np.inf

    def holding(self, held: Array | None) -> Callable[[Array], Array]:
        """H⁻¹ among the steps d with cᵀd = 0, for the combination c: H⁻¹ − H⁻¹ccᵀH⁻¹ / cᵀH⁻¹c."""
        if held is None:
            return self.solve
        way = self.solve(held)
        return lambda gradient: (step := self.solve(gradient)) - way * (held @ step) / (held @ way)


class Objective:
    """A loss and its priors, as a function of the `moving` columns' coefficients; the rest are 0.

    Its own coefficients are for well-conditioned combinations of those columns. Jeffreys' prior is
    that of all the `kept` columns.
    """

    def __init__(
        self, rows: Source, penalty: Penalty, kept: Array, moving: Array | None = None
    ) -> None:
        self._rows, chosen = rows.held(), kept if moving is None else moving
        self._under_jeffreys = kept & penalty.free if penalty.jeffreys else None
        self.columns = Conditioned(self._rows, chosen, penalty.free)
        self.rows, self.penalty = self.columns.rows, penalty.among(chosen)
        self._careful = self.columns.is_changed or moving is not None

    def pseudo_data(self, coef: Array, family: Family) -> PseudoData | None:
        if (columns := self._under_jeffreys) is None:
            return None
        return PseudoData.at(
            self._rows, family, self.columns.restored(coef), columns, self._careful
        )

    def at(self, coef: Array, family: Family) -> Point:
        columns, penalty, wide = self.columns, self.penalty, self.rows.wide

        def sums(block: Block) -> tuple[float, Array, Hessian]:
            own = block._replace(X=columns.columns(block.X))
            eta = own.eta(coef)
            with np.errstate(all="ignore"):
                loss, score, curvature = family.newton_terms(block.y, eta, block.w)
                if prior is not None:
                    more_score, more_curvature = prior.derivatives(block, eta)
                    score, curvature = score + more_score, curvature + more_curvature
                return loss, own.X.inner(score), hessian_of(own.X, curvature, wide)

        with np.errstate(all="ignore"):
            prior = self.pseudo_data(coef, family)
        value, gradient, hessian = self._rows.sum(sums)
        value += penalty.value(coef) - (family.loss_scale * prior.log_density if prior else 0.0)
        if not np.isfinite(value + gradient.sum() + hessian.diagonal.sum()):
            return Point(coef, family, np.inf, gradient, None)
        return Point(coef, family, value, gradient - penalty.l2 * coef, self._solver(hessian, coef))

    def _solver(self, hessian: Hessian, coef: Array) -> Callable[[Array], Array]:
        """Newton's step from `coef`, for a gradient. Under an L1 prior it is a proximal step."""
        penalty, factor = self.penalty, self.rows.largest_factor
        if not (self.rows.wide or penalty.l1.any()):
            return Factorisation(hessian, penalty.l2, factor)

        def step(gradient: Array) -> Array:
            gradient = gradient + penalty.l2 * coef
            norms = np.sqrt(hessian.diagonal + penalty.l2)
            tolerance = _FORCING * penalty.violations(coef, gradient, norms).max()
            return minimise(hessian, gradient, penalty, coef, tolerance, factor, True)[0] - coef

        return step

    def start(self, family: Family) -> Point:
        """At the least-squares fit of the family's first guess, which is never far out."""
        coef = likelihood.first_guess(self.rows, family, self.penalty)
        if not np.isfinite((point := self.at(coef, family)).value):
            raise InputError("Jeffreys' prior vanishes at the starting point. Use prior='ridge'.")
        return point

    def minimum(
        self,
        here: Point,
        held: Array | None = None,
        is_enough: Callable[[Point], bool] = lambda point: point.decrement < _AT_MODE,
    ) -> Point:
        """Newton steps from `here`, along which the combination `held` does not change.

        The pseudo-data's curvature overstates that of Jeffreys' prior, so BFGS corrects it. Under
        an L1 prior the steps stay a little short instead, as BFGS would spoil the exact zeros.
        """
        history: list[tuple[Array, Array]] = []
        least, idle, l1 = np.inf, 0, self.penalty.l1
        for _ in range(_MOST_STEPS):
            step = bfgs_step(here.gradient, here.holding(held), history)
            promised = step @ here.gradient - l1 @ (np.abs(here.coef + step) - np.abs(here.coef))
            here = here._replace(decrement=abs(float(promised)) / here.family.loss_scale)
            if is_enough(here) or (there := self._line_search(here, step)) is None:
                break
            has_gained = there.value < here.value - SUM_ROUNDING * abs(here.value)
            idle = 0 if has_gained or here.decrement < least / 2 else idle + 1
            if idle == _MOST_IDLE:
                break
            least = min(least, here.decrement)
            step, change = there.coef - here.coef, here.gradient - there.gradient
            if self.penalty.jeffreys and not l1.any():
                history = [*history[1 - _MEMORY :], (step, change)] if step @ change > 0 else []
            here = there
        return here

    def with_noise(
        self, here: Point, held: Array | None = None, settled: float = _SETTLED
    ) -> Point:
        """`minimum`, in turn with steps of the noise parameters that the family learns."""
        for _ in range(_MOST_ROUNDS):
            here, family = self.minimum(here, held), here.family
            if family.learnt:
                family = family.updated(noise.statistics(self.rows, family, here.coef))
            if noise.change(here.family, family) < settled:
                return here
            here = self.at(here.coef, family)
        return self.minimum(here, held)

    def moved(self, here: Point, held: Array, value: float) -> Point:
        """Towards the least at which `held` has this value; part of the way if that overflows."""
        way = here.solve(held)
        step = way * (value - held @ here.coef) / (held @ way)
        step += here.holding(held)(here.gradient)
        for _ in range(_MOST_CUTS):
            if np.isfinite((there := self.at(here.coef + step, here.family)).value):
                return there
            step = step / 2
        return here

    def _line_search(self, here: Point, step: Array) -> Point | None:
        for _ in range(_MOST_CUTS):
            there = self.at(here.coef + step, here.family)
            if there.value <= here.value + SUM_ROUNDING * abs(here.value):
                return there
            if here.decrement < NEAR_MODE:
                break  # the gain is lost in rounding
            step = step / 4
        return None


def bfgs_step(
    gradient: Array, solve: Callable[[Array], Array], history: list[tuple[Array, Array]]
) -> Array:
    """Limited-memory BFGS (Nocedal 1980), from earlier steps and their changes of gradient."""
    if not history:
        return solve(gradient)
    step, change = history[-1]
    share = step @ gradient / (step @ change)
    inner = bfgs_step(gradient - share * change, solve, history[:-1])
    return inner + step * (share - change @ inner / (step @ change))
