"""Smooths and ridges beside random effects: each is learnt with the other integrated out.

At a given Σ, eliminating the random effects from the cross-products leaves the smooths' own problem
in XᵀV⁻¹X. Its maximum and the search for Σ alternate. Under Gaussian noise both raise one evidence.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from statreg.design.layout import Design
from statreg.design.rows import Rows
from statreg.families import Family
from statreg.linalg import TINY, Array
from statreg.linalg.blocks import Source
from statreg.linalg.hessian import CrossProducts, ExplicitHessian
from statreg.linalg.matrix import Matrix, as_array
from statreg.priors import Penalty
from statreg.tuning.evidence.choose_bases import has_curve, with_smooths
from statreg.tuning.evidence.performance_iteration import SMOOTH_TOLERANCE, tolerance_for
from statreg.tuning.evidence.problem import Maximum, Problem
from statreg.tuning.evidence.search import best_variant, evidence_paths, unsettled
from statreg.tuning.groups import Group, flat_columns, penalty_of, standardised
from statreg.tuning.mixed.marginal import Mixed, optimum
from statreg.tuning.mixed.pooled import Pooled
from statreg.tuning.mixed.structure import Structure
from statreg.tuning.path import Path
from statreg.tuning.reml import Dispersion

_MOST_ROUNDS = 50
# The rounds end when the priors, learnt again, gain less log evidence than this.
_ROUND_TOLERANCE = 1e-3


class Learnt(NamedTuple):
    rows: Rows
    found: Mixed
    groups: list[Group]
    paths: dict[str, Path]
    sensitivity: Array | None = None
    converged: bool = True


class Settings(NamedTuple):
    """What every fit of a search shares. `jeffreys` is as in `Penalty`."""

    structure: Structure
    family: Family
    reml: bool
    jeffreys: bool | None

    def fitted(self, rows: Source, penalty: Penalty, near: Mixed | None = None) -> Mixed:
        penalty = penalty._replace(jeffreys=self.jeffreys)
        return optimum(Pooled(rows, self.structure, self.family, penalty), self.reml, near)


def with_priors(rows: Rows, groups: list[Group], settings: Settings) -> Learnt:
    """The fit, under the bases and strengths that the evidence chooses."""
    rows, groups = with_smooths(rows, groups)
    groups = [g.with_prior(by="evidence") if g.prior.is_learnt else g for g in groups]
    groups = standardised(groups, rows)
    if not any(group.prior.is_learnt for group in groups) and not unsettled(rows.design):
        return Learnt(rows, settings.fitted(rows, penalty_of(groups, rows.design)), groups, {})
    flat = rows.columns(flat_columns(groups, rows.design))
    found = settings.fitted(flat, Penalty.none(flat.p))
    rows = _with_best_bases(rows, groups, _Working(found, rows))
    everything, problem, theta = np.ones(rows.p, bool), None, None
    X = rows.whole().X
    for count in range(_MOST_ROUNDS):
        working = _Working(found, rows)
        sums, plain_sums = working.sums(X)
        problem = problem or Problem(rows.design, groups, everything, sums, rows.n)
        evidence = problem.evidence(problem.turned(sums), rows.n, working.bounds)
        point = evidence.maximum(theta, min(tolerance_for(problem.model), _ROUND_TOLERANCE))
        theta, plain = point.theta, np.ones(len(point.l2))
        # Smooths are centred on the rows themselves, as they are with no random effects.
        settled = problem.settled(plain_sums, Maximum(evidence, point, plain, point.objective, 0.0))
        final = rows.with_design(settled.design)
        found = settings.fitted(final, penalty_of(settled.groups, final.design), found)
        if steady := count > 0 and point.gain < _ROUND_TOLERANCE:
            break
    reduced = final.centred(working.centre).with_cross_products(settled.sums(sums))
    chosen = np.ones(final.p, bool)
    paths = evidence_paths(reduced, final.design, groups, settled.groups, working.bounds, chosen)
    return Learnt(final, found, settled.groups, paths, settled.sensitivity, steady)


class _Working:
    """The least-squares problem at a fit's Σ and weights, with its random effects eliminated."""

    def __init__(self, found: Mixed, rows: Rows) -> None:
        self._point, self._structure = found.point, found.pooled.structure
        point, block, family = found.point, found.pooled.block, found.point.family
        response = block.y
        if not family.is_quadratic:
            response = point.eta + point.row_scores / np.maximum(point.weights, TINY)
        response, weights = response - block.offset, np.broadcast_to(point.weights, rows.n)
        self.centre = float(np.average(response, weights=weights)) if rows.has_intercept else 0.0
        self._residual = response - self.centre
        is_free = family.is_quadratic and family.learnt
        self.bounds = Dispersion() if is_free else Dispersion(*[family.loss_scale] * 2)
        if has_curve(rows.design) and not family.noise and family.shows_dispersion(block.y):
            # As with no random effects, a curve must not chase overdispersed counts.
            self.bounds = Dispersion(1.0)

    def sums(self, X: Matrix) -> tuple[CrossProducts, CrossProducts]:
        """The sums of these columns under V⁻¹, and under W."""
        w, structure = self._point.weights, self._structure
        weighted, gram = self._residual * w, as_array(X.gram(w))
        plain = CrossProducts(ExplicitHessian(gram), X.inner(weighted), weighted @ self._residual)
        right = np.column_stack(
            [structure.sparsity.cross(X, w), structure.sparsity.inner(weighted)]
        )
        taken = right.T @ self._point.factor.solve(right)
        hessian = ExplicitHessian(gram - (taken + taken.T)[:-1, :-1] / 2)
        left = plain.gradient - taken[-1, :-1], float(plain.total - taken[-1, -1])
        return CrossProducts(hessian, *left), plain


def _with_best_bases(rows: Rows, groups: list[Group], working: _Working) -> Rows:
    def everything(design: Design) -> Array:
        return np.ones(len(design.names), bool)

    def judge(design: Design, _: CrossProducts) -> float:
        sums = working.sums(rows.with_design(design).whole().X)[0]
        problem = Problem(design, groups, everything(design), sums, rows.n)
        evidence = problem.evidence(problem.turned(sums), rows.n, working.bounds)
        return evidence.maximum(None, SMOOTH_TOLERANCE / 10).objective

    for place, variants in unsettled(rows.design).items():
        best = best_variant(rows, place, variants, everything, judge)
        rows = rows.with_design(rows.design.with_basis(place, best.basis))
    return rows
