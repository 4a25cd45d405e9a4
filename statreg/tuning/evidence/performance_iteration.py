"""The evidence's maximum at fixed bases, under any family.

Under Gaussian noise the rows' sums are all that it needs. Another family's loss is expanded about
the current fit, which is Laplace's approximation at fixed weights: θ is chosen for that working
least-squares problem, and the family is refitted, until θ stays (performance iteration; Gu 1992).
The variances of any random terms are learnt in those refits, under Gaussian noise too.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from statreg.design.source import ModelRows, NewResponse
from statreg.families import Family, Quantile
from statreg.linalg import TINY, Array
from statreg.linalg.blocks import Source
from statreg.linalg.factored import Factored
from statreg.linalg.hessian import CrossProducts
from statreg.priors import Penalty
from statreg.solvers.inverse import invert
from statreg.solvers.newton import descend, expand
from statreg.tuning.dependence import Declared
from statreg.tuning.evidence.choose_bases import has_curve, has_ties
from statreg.tuning.evidence.correlation import correlated_maximum, correlations
from statreg.tuning.evidence.duplicates import repetition
from statreg.tuning.evidence.problem import Maximum, Problem, Settled
from statreg.tuning.evidence.unequal_noise import (
    NoiseProfile,
    dispersion_without_rare,
    effect_of_weights,
    noise_profile,
)
from statreg.tuning.evidence.working import WorkingRows, first_response, widened, working_response
from statreg.tuning.groups import Group, columns_outside, penalty_of
from statreg.tuning.levels import Levels, Refit
from statreg.tuning.reml import Dispersion, VarianceModel

# What a Newton step must promise, in log evidence: for smooths; for a ridge, whose λ is shown; and
# under the first guess at a working response, which is itself rough.
SMOOTH_TOLERANCE, _RIDGE_TOLERANCE, _FIRST_TOLERANCE = 1e-2, 1e-7, 1.0
# What θ may still gain after the last refit.
_ROUND_TOLERANCE = 0.1
# The first refit may stop at this optimality gap.
_FIRST_GAP = 0.01
# If a refit moves a link's η by less than this, in root mean square, the weights and θ stay.
_LEAST_MOVE = 0.06
# The share of a quantile's residuals that keep their size in bounding its density.
_WINSORISED = 0.95
_MOST_ROUNDS = 40
# After this many rounds θ is swinging, and takes ever shorter steps.
_UNDAMPED_ROUNDS = 6
# A ridge starts again no further out than this, since beyond it the evidence is level.
_FARTHEST_START = 8.0


class Converged(NamedTuple):
    """Where the iteration ended. Its arrays are for the settled design's included columns."""

    settled: Settled
    # The last refit; None if none was needed.
    fitted: Refit | None
    levels: Levels
    converged: bool
    dispersion: float
    # The last working problem, and the centre of its response.
    sums: CrossProducts
    centre: float
    # About how many times each row was entered.
    copies: float


class _WorkingFit(NamedTuple):
    """The working problem's solution, on the settled design's included columns."""

    rows: Source
    penalty: Penalty
    coef: Array
    inverse: Factored
    penalised_rss: float


class PerformanceIteration:
    """`left_out` terms are ignored, and φ stays within `bounds`."""

    def __init__(
        self,
        rows: ModelRows,
        levels: Levels,
        family: Family,
        groups: list[Group],
        left_out: list[Group],
        cov: Declared,
        bounds: Dispersion,
    ) -> None:
        self._rows, self._family, self._left_out, self._cov = rows, family, left_out, cov
        self._included, self._bounds = columns_outside(left_out, rows.design), bounds
        self._levels = levels
        self._held = rows if family.is_quadratic else rows.held()
        self._copies = repetition(self._held) if has_ties(rows.design) else 1.0
        self._is_correlated = has_curve(rows.design) and levels.leave_dependence(rows, cov)
        self._profile: NoiseProfile | None = None
        # Of weights that are not the rows' precisions.
        self._design_effect = rows.design_effect
        # The family's last refit, for the settled design's included columns.
        self._fitted: Refit | None = None
        self._work_on(None if family.is_quadratic else partial(first_response, family))
        sums = self._source.cross_products, self._eliminated
        self._problem = Problem(rows.design, groups, self._included, *sums, rows.n)

    def run(self) -> Converged:
        converged, is_free = self._converge(), self._bounds.low < self._bounds.high
        if self._problem.smooths and is_free and self._revise_noise():
            converged = self._converge()
        # A family with noise parameters of its own has no use for the working problem's.
        dispersion = 1.0 if self._family.noise else self._dispersion()
        sums, centre = self._settled.sums(self._eliminated), self._source.centre
        last = self._settled, self._fitted, self._levels
        return Converged(*last, converged, dispersion, sums, centre, self._copies)

    def _revise_noise(self) -> bool:
        """Learn from the residuals how the noise departs from the weights; False if it does not."""
        fit, source, known = self._working_fit(), self._source, self._design_effect
        coef, root = map(self._settled.coordinates.times, (fit.coef, fit.inverse.left))
        held_out = self._levels.held_out(source, coef, root)
        is_overdispersed = self._bounds.low == 1 < self._found.point.dispersion
        if is_overdispersed and (dispersion := dispersion_without_rare(source, held_out)):
            self._bounds = Dispersion(dispersion, dispersion)
            return True
        self._profile = noise_profile(source, self._problem.smooths, held_out)
        if self._rows.is_weighted or not self._family.is_quadratic:
            self._design_effect = max(known, effect_of_weights(source, self._profile, held_out))
        return self._profile is not None or self._design_effect > known

    def _work_on(self, response: NewResponse | None) -> None:
        centre = self._rows.centre if self._family.is_location else 0.0
        self._working = WorkingRows.of(self._held, self._included, response, centre)
        self._source = self._working.source
        self._eliminated = self._levels.eliminated(self._source)

    def _converge(self) -> bool:
        self._found = self._maximum(None)
        self._settle()
        steady, last = self._family.is_quadratic and not self._levels.is_learnt, None
        for count in range(0 if steady else _MOST_ROUNDS):
            is_first, fitted = self._fitted is None, self._refitted()
            self._fitted, self._levels, theta = fitted, fitted.levels, self._found.point.theta
            coef = self._settled.coordinates.times(fitted.solution.coef)
            if steady := last is not None and self._keeps_weights(coef - last):
                break
            last = coef
            self._work_on(working_response(fitted, widened(coef, self._included)))
            self._found = found = self._maximum(self._found)
            share = 1 / max(count - _UNDAMPED_ROUNDS, 1)
            steady = not is_first and found.gain * share**2 < _ROUND_TOLERANCE
            if steady or count == _MOST_ROUNDS - 1:
                break
            if share < 1:
                theta = theta + share * (found.point.theta - theta)
                self._found = found._replace(point=found.evidence.at(theta))
            self._settle()
        return steady and self._found.point.converged

    def _keeps_weights(self, change: Array) -> bool:
        """Whether a change of coefficients is too small to be worth another pass."""
        if self._family.noise or not self._source.has_intercept:
            return False
        hessian = self._source.cross_products.hessian
        return bool(hessian.between(change) < _LEAST_MOVE**2 * hessian.diagonal[0])

    def _settle(self) -> None:
        self._settled = self._problem.settled(self._source.cross_products, self._found)

    def _maximum(self, last: Maximum | None) -> Maximum:
        """For the working problem, with the rows weighted by their noise if that is unequal."""
        working, problem = self._working, self._problem
        if problem.trend is not None:
            working = working.detrended(problem.trend)
        if self._profile is None:
            return self._weighted_maximum(working, last)
        working = working.mapped(self._profile.reweighted)
        plain = problem.squares(self._source.cross_products)
        weighted = problem.squares(working.source.cross_products)
        effect = np.divide(plain, weighted, np.ones(len(plain)), where=(weighted > 0) & (plain > 0))
        return self._weighted_maximum(working, last)._replace(unequal=effect)

    def _weighted_maximum(self, working: WorkingRows, last: Maximum | None) -> Maximum:
        tolerance, bounds = tolerance_for(self._problem.model), self._bounds
        if self._fitted is None and not self._family.is_quadratic:
            tolerance, bounds = _FIRST_TOLERANCE, Dispersion()
        elif self._profile:
            bounds = Dispersion(self._profile.least_dispersion)
        search = self._correlated_maximum if self._is_correlated else self._independent_maximum
        return search(working, bounds, tolerance, last)

    def _correlated_maximum(
        self, working: WorkingRows, bounds: Dispersion, tolerance: float, last: Maximum | None
    ) -> Maximum:
        """Under the likeliest of the working correlations that the covariance declares."""
        source, rows, levels = working.source, self._rows, self._levels
        spent = source.p - source.dense_width + levels.flat_df
        within = working.mapped(levels.partialling(source))
        sizes = rows.n, spent, self._design_effect
        found = (
            correlated_maximum(self._problem, correlation, *sizes, bounds, tolerance, last)
            for correlation in correlations(rows, within, source.cross_products, self._cov)
        )
        return max(found, key=lambda maximum: maximum.objective)

    def _independent_maximum(
        self, working: WorkingRows, bounds: Dispersion, tolerance: float, last: Maximum | None
    ) -> Maximum:
        problem, levels, copies = self._problem, self._levels, self._copies
        sums = self._eliminated if working is self._working else levels.eliminated(working.source)
        sums, nobs = problem.turned(sums).discounted(copies), self._rows.n / copies - levels.flat_df
        evidence = problem.evidence(sums, nobs, bounds, self._design_effect)
        start = None if last is None else last.point.theta
        if start is None and len(problem.smooths) > 1:
            start = evidence.separately(problem.parts, _FIRST_TOLERANCE)
        if start is not None:
            start = np.where(np.isinf(problem.model.sd), start.clip(-_FARTHEST_START), start)
        point = evidence.maximum(start, tolerance)
        inflation = np.full(len(point.l2), copies * self._design_effect)
        return Maximum(evidence, point, inflation, point.objective, point.gain)

    def _dispersion(self) -> float:
        """φ for the rows as the user weighted them."""
        if self._profile is None and self._found.inflation.max(initial=1.0) == 1:
            return self._found.point.dispersion
        fit = self._working_fit()
        free = int((fit.penalty.free & (fit.inverse.diagonal() > 0)).sum())
        df = self._rows.n - self._levels.flat_df - free
        return float(self._bounds.best(fit.penalised_rss, df))

    def _working_fit(self) -> _WorkingFit:
        design, sums = self._settled.design, self._settled.sums(self._eliminated)
        included = columns_outside(self._left_out, design)
        rows = self._rows.with_design(design).columns(included)
        penalty = penalty_of(self._settled.groups, design).among(included)
        inverse = invert(sums.hessian, penalty.l2, rows.largest_factor).matrix
        coef = inverse.times(sums.gradient)
        penalised_rss = sums.total - float(coef @ sums.gradient)
        coef[0] += self._source.origin[0]
        return _WorkingFit(rows, penalty, coef, inverse, penalised_rss)

    def _refitted(self) -> Refit:
        """The family's own fit, from the working problem's."""
        rows, penalty, start, inverse, _ = self._working_fit()
        family = self._fitted.solution.family if self._fitted else self._family
        is_regular = inverse.diagonal().all() and not (family.noise or self._rows.design.grouped)
        if self._fitted is None and is_regular:
            # The first fit only gives the next weights, so a rough one will do.
            held = rows.held()
            rough = descend(held, family, penalty, expand(held, family, start), _FIRST_GAP)[0]
            return Refit(rows, rough, self._levels)
        refit = self._levels.solve(rows, family, penalty, start)
        fitted = refit.solution
        if isinstance(fitted.family, Quantile) and has_curve(self._rows.design):
            family = _with_bounded_density(fitted.family, fitted.coef, rows)
            return refit._replace(solution=replace(fitted, family=family))
        return refit


def tolerance_for(model: VarianceModel) -> float:
    return _RIDGE_TOLERANCE if np.isinf(model.sd).any() else SMOOTH_TOLERANCE


def _with_bounded_density(family: Quantile, coef: Array, rows: Source) -> Quantile:
    """Ties would make a quantile's density, and so its weights, infinite.

    It is held to a Laplace law's, at the Winsorised mean size of the residuals.
    """
    block = rows.whole()
    sizes = np.abs(block.y - block.eta(coef)) * block.w
    size = float(np.minimum(sizes, np.quantile(sizes, _WINSORISED)).mean()) or family.scale
    if (steps := np.diff(np.unique(block.y))).size:
        # Rounding alone gives residuals of a quarter of the response's step.
        size = max(size, float(steps.min() * np.mean(block.w)) / 4)
    return family.with_values(density=min(family.density, 0.5 / (size + TINY)))
