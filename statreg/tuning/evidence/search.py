"""All that the evidence decides: the bases' variants, and the variances of Gaussian priors."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from statreg.bases import Basis
from statreg.design.layout import Design
from statreg.design.source import ModelRows
from statreg.families import Family
from statreg.families.ranges import has_fractional_weights
from statreg.linalg import Array
from statreg.linalg.blocks import Block
from statreg.linalg.hessian import CrossProducts
from statreg.tuning.dependence import Declared
from statreg.tuning.evidence.choose_bases import has_curve
from statreg.tuning.evidence.paths import evidence_paths
from statreg.tuning.evidence.performance_iteration import (
    SMOOTH_TOLERANCE,
    Converged,
    PerformanceIteration,
)
from statreg.tuning.evidence.problem import Problem
from statreg.tuning.evidence.variants import best_variant, unsettled
from statreg.tuning.evidence.working import first_response, widened, working_response
from statreg.tuning.groups import Group, columns_outside
from statreg.tuning.levels import Levels, Refit
from statreg.tuning.path import Path
from statreg.tuning.reml import Dispersion

_MOST_BASIS_ROUNDS = 3


class SearchResult(NamedTuple):
    """The rows under their final design, and the groups with λ filled in."""

    rows: ModelRows
    groups: list[Group]
    paths: dict[str, Path]
    levels: Levels
    # The last refit's coefficients; and that fit, if it is exact.
    coef: Array | None = None
    refit: Refit | None = None
    converged: bool = True
    dispersion: float = 1.0
    sensitivity: Array | None = None
    copies: float = 1.0


@dataclass(frozen=True, eq=False)
class Search:
    """For the bases and the strengths of these Gaussian priors. `left_out` terms are ignored."""

    family: Family
    groups: list[Group]
    left_out: list[Group]
    cov: Declared

    def run(self, rows: ModelRows, levels: Levels) -> SearchResult:
        variants, is_quadratic = unsettled(rows.design), self.family.is_quadratic
        bounds, found = self._bounds(rows), None
        for _ in range(_MOST_BASIS_ROUNDS if variants and not is_quadratic else 1):
            before = _bases(rows.design)
            if variants:
                assumed = bounds if is_quadratic or found else Dispersion()
                working = self._working(rows, found)
                rows = self._with_best_bases(rows, variants, working, assumed, levels)
            if found and before == _bases(rows.design):
                break
            narrow = _with_stand_ins(rows)
            settings = self.family, self.groups, self.left_out, self.cov, bounds
            found = PerformanceIteration(narrow, levels, *settings).run()
            levels = found.levels
        assert found is not None
        return self._learnt(rows, found, bounds)

    def _included(self, design: Design) -> Array:
        return columns_outside(self.left_out, design)

    def _bounds(self, rows: ModelRows) -> Dispersion:
        """Beside a curve, counts may vary more than their law allows, but not less."""
        family = self.family
        if family.is_quadratic and not family.learnt:
            return Dispersion(family.variance, family.variance)
        if family.has_dispersion:
            return Dispersion()
        # Counts that are not whole have no law to keep to, and may be in any unit.
        is_lawless = family.measure == "probability" and rows.sum(partial(_is_not_whole, family))
        if not (is_lawless or has_curve(rows.design)):
            return Dispersion(1.0, 1.0)
        if rows.sum(partial(_shows_dispersion, family)) or (is_lawless and family.shapes):
            return Dispersion(0.0 if is_lawless else 1.0)
        is_fractional = is_lawless or (rows.is_weighted and has_fractional_weights(rows))
        if not family.is_location and (self.cov.is_robust or is_fractional):
            # These rows cannot show φ: a curve that separated 0s from 1s would take it to zero.
            # Weights that are not counts of rows make the scores vary Σw²/Σw times as much (Kish).
            weight, squares = rows.weight_sums()
            dispersion = squares / weight / rows.design_effect
            return Dispersion(dispersion, dispersion)
        return Dispersion(1.0, 1.0)

    def _working(self, rows: ModelRows, found: Converged | None) -> ModelRows:
        """The rows with a working response, which they keep under any design."""
        if self.family.is_quadratic:
            return rows
        if found is None or found.fitted is None:
            return rows.with_response(partial(first_response, self.family))
        design = found.settled.design
        coef = widened(found.fitted.solution.coef, self._included(design))
        response = working_response(found.fitted, coef)
        return rows.with_design(design).with_response(response)

    def _with_best_bases(
        self,
        rows: ModelRows,
        variants: dict[int, list[Basis]],
        working: ModelRows,
        bounds: Dispersion,
        levels: Levels,
    ) -> ModelRows:
        def judge(design: Design, sums: CrossProducts) -> float:
            included = self._included(design)
            source = working.with_design(design).columns(included).with_cross_products(sums)
            left = levels.eliminated(source)
            problem = Problem(design, self.groups, included, sums, left, rows.n)
            nobs = rows.n - levels.flat_df
            evidence = problem.evidence(problem.turned(left), nobs, bounds, rows.design_effect)
            return evidence.maximum(None, SMOOTH_TOLERANCE / 10).objective

        for place in [*variants] * min(len(variants), 2):
            narrow = working.with_design(_with_stand_ins(rows).design)
            best = best_variant(narrow, place, variants[place], self._included, judge)
            rows = rows.with_design(rows.design.with_basis(place, best.basis))
        if best.sums and self._serves_the_fit(rows) and _with_stand_ins(rows) is rows:
            rows = rows.with_cross_products(best.sums)
        return rows

    def _serves_the_fit(self, rows: ModelRows) -> bool:
        """Whether the search's sums are those that the final fit needs, which saves a pass."""
        return self.family.is_quadratic and not (self.left_out or rows.wide or rows.design.grouped)

    def _learnt(self, rows: ModelRows, found: Converged, bounds: Dispersion) -> SearchResult:
        settled, fitted = found.settled, found.fitted
        design = settled.design
        for place, basis in enumerate(_bases(rows.design)):
            if basis is not None and basis is not design.variables[place].basis:
                design = design.with_basis(place, basis)
        final = rows if design is rows.design else rows.with_design(design)
        included, centre = self._included(design), found.centre
        if design is settled.design:
            sums = found.sums
        else:
            working = self._working(rows, found).with_design(design)
            sums = found.levels.eliminated(working.columns(included))
            centre, fitted = working.centre, None
        if self._serves_the_fit(final):
            final = final.with_cross_products(sums)
        reduced = final.columns(included).centred(centre).with_cross_products(sums)
        reduced.n -= found.levels.flat_df
        return SearchResult(
            final,
            settled.groups,
            evidence_paths(reduced, design, self.groups, settled.groups, bounds, included),
            found.levels,
            widened(fitted.solution.coef, included) if fitted else None,
            fitted if included.all() else None,
            found.converged,
            found.dispersion,
            self._sensitivity(found, design),
            found.copies,
        )

    def _sensitivity(self, found: Converged, design: Design) -> Array | None:
        """For the final design, in which stand-ins have given way to their bases."""
        settled = found.settled
        if settled.sensitivity is None:
            return None
        forces = widened(settled.sensitivity.T, self._included(settled.design)).T
        moved = np.zeros((len(design.names), forces.shape[1]))
        for old, new in zip(settled.design.terms, design.terms, strict=True):
            if old.basis is new.basis:
                moved[new.columns] = forces[old.columns]
        return moved


def _is_not_whole(family: Family, block: Block) -> int:
    return int(not family.has_likelihood(block.y, block.w))


def _shows_dispersion(family: Family, block: Block) -> int:
    return int(family.shows_dispersion(block.y))


def _bases(design: Design) -> list[Basis | None]:
    return [variable.basis for variable in design.variables]


def _with_stand_ins(rows: ModelRows) -> ModelRows:
    design = rows.design
    for place, basis in enumerate(_bases(design)):
        if basis is not None and (stand_in := basis.stand_in()) is not basis:
            design = design.with_basis(place, stand_in)
    return rows if design is rows.design else rows.with_design(design)
