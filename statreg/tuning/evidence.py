"""Bandwidths and Gaussian strengths, chosen together by the evidence.

Other families than the Gaussian go round: least squares on a working response chooses, the
family refits, and that gives the next working response.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from statreg.design.layout import Design
from statreg.design.source import ModelRows
from statreg.families import Family, Gaussian
from statreg.linalg import Array, PerRow
from statreg.linalg.blocks import Block, Source
from statreg.priors import Penalty
from statreg.solvers import Solution, noise, solve
from statreg.solvers.hessian import Squares, squares
from statreg.tuning import ridge
from statreg.tuning.bandwidth import best_variant, unsettled
from statreg.tuning.groups import Group, penalty_of
from statreg.tuning.path import Path
from statreg.tuning.spectrum import Spectrum

_MOST_ROUNDS = 5
_MOST_SWEEPS = 20


def learn(
    rows: ModelRows, family: Family, groups: list[Group], left_out: list[Group]
) -> tuple[ModelRows, list[Group], dict[str, Path]]:
    """Settle the bases, and fill in the strengths of these ridges. `left_out` terms are ignored."""
    search = _Search(rows.design, groups, left_out)
    if family.is_quadratic:
        rows = search.run(rows, None if family.learnt else family.variance)
        return rows, search.groups, search.paths
    working = search.run(rows.with_response(partial(_first_response, family)), None, quick=True)
    rows, coef = rows.with_design(search.design), search.fit(working, Gaussian().begun()).coef
    fitted = noise.suited(search.among(rows), family, coef)
    for _ in range(_MOST_ROUNDS):
        bases, strengths = search.bases(), search.log_strengths()
        working = rows.with_response(partial(_working_response, fitted, search.widened(coef)))
        search.run(working, None if family.noise else 1.0)
        rows, same = rows.with_design(search.design), bases == search.bases()
        solution = search.fit(rows, family, coef if same else None)
        fitted, coef = solution.family, solution.coef
        if same and np.allclose(strengths, search.log_strengths(), atol=0.15):
            break
    return rows, search.groups, search.paths


def _first_response(family: Family, block: Block) -> tuple[Array, PerRow]:
    y, w = family.first_guess(block.y, block.w)
    return y - block.offset, w


def _working_response(family: Family, coef: Array, block: Block) -> tuple[Array, PerRow]:
    eta = block.eta(coef)
    weight = np.maximum(family.information(block.y, eta, block.w), 1e-300)
    return eta - block.offset + family.derivatives(block.y, eta, block.w)[0] / weight, weight


class _Search:
    """One basis or strength at a time, with the others held."""

    def __init__(self, design: Design, groups: list[Group], left_out: list[Group]) -> None:
        self.design, self.groups, self.paths = design, [*groups], dict[str, Path]()
        self._left_out, self._variants = left_out, unsettled(design)
        self._tuned = [k for k, group in enumerate(groups) if group.prior.is_learnt]

    def bases(self) -> list[object]:
        return [variable.basis for variable in self.design.variables]

    def log_strengths(self) -> Array:
        return np.log([self.groups[k].prior.lam or 1.0 for k in self._tuned])

    def among(self, rows: Source) -> Source:
        return rows.columns(self._included(self.design))

    def widened(self, coef: Array) -> Array:
        """Coefficients, or rows of them, with zeros for the columns that are left out."""
        full = np.zeros((*coef.shape[:-1], len(self.design.names)))
        full[..., self._included(self.design)] = coef
        return full

    def fit(self, rows: Source, family: Family, start: Array | None = None) -> Solution:
        return solve(self.among(rows), family, self._penalty(self.design), start)

    def run(self, rows: ModelRows, variance: float | None, quick: bool = False) -> ModelRows:
        """Search on these rows, and return them under the chosen design."""
        several = len(self._tuned) > 1
        for k in self._tuned:
            if several and self.groups[k].prior.lam is None:
                diagonal = squares(self.among(rows)).hessian.diagonal
                lam = ridge.typical_strength(diagonal, self._unit(k, self.design)) / rows.n
                self.groups[k] = self.groups[k].with_prior(lam=lam)
        twice = (several or len(self._variants) > 1) and not quick
        for place in [*self._variants] * (2 if twice else 1):
            rows = self._choose_basis(rows, place, variance)
        some = self.among(rows)
        for _ in range(_MOST_SWEEPS if several else 1):
            before = self.log_strengths()
            for k in self._tuned:
                self._choose_strength(some, k, variance)
            if np.allclose(before, self.log_strengths(), atol=0.01):
                break
        return rows

    def _included(self, design: Design) -> Array:
        included = np.ones(len(design.names), bool)
        for group in self._left_out:
            included &= group.unit(design).free
        return included

    def _unit(self, k: int, design: Design) -> Array:
        return self.groups[k].unit(design).l2[self._included(design)]

    def _penalty(self, design: Design, without: int | None = None) -> Penalty:
        others = [group for k, group in enumerate(self.groups) if k != without]
        return penalty_of(others, design).among(self._included(design))

    def _choose_strength(self, rows: Source, k: int, variance: float | None) -> None:
        unit, others = self._unit(k, self.design), self._penalty(self.design, k).l2
        path = ridge.by_evidence(rows, unit, others, variance)
        self.groups[k] = self.groups[k].with_prior(lam=path.lam)
        self.paths[self.groups[k].name] = path._replace(coefs=self.widened(path.coefs))

    def _choose_basis(self, rows: ModelRows, place: int, variance: float | None) -> ModelRows:
        term = next(at for at, term in enumerate(self.design.terms) if place in term.variables)
        k = next(k for k, group in enumerate(self.groups) if term in group.terms)

        def judge(design: Design, sums: Squares) -> tuple[float, float]:
            absorbed = None if design.absorbed is None else design.absorbed[self._included(design)]
            unit, others = self._unit(k, design), self._penalty(design, k).l2
            spectrum = Spectrum(sums, unit, others, absorbed, rows.n)
            if k in self._tuned:
                return spectrum.best_by_evidence(variance)
            lam = self.groups[k].prior.lam or 1.0
            return lam, float(spectrum.log_evidence(np.array([lam]), variance)[0])

        best = best_variant(rows, place, self._variants[place], self._included, judge)
        self.design, self.groups[k] = best.design, self.groups[k].with_prior(lam=best.lam)
        rows = rows.with_design(best.design)
        if not self._left_out and not rows.wide:
            rows.memo["squares"] = best.sums
        return rows
