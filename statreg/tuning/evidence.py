"""Bandwidths and Gaussian strengths, chosen together by the evidence.

Other families than the Gaussian go round: least squares on a working response chooses, the
family refits, and that gives the next working response.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from statreg.design.bases import Basis
from statreg.design.layout import Design
from statreg.families import Family, Gaussian
from statreg.linalg import Array, PerRow
from statreg.linalg.blocks import Block
from statreg.priors import Penalty
from statreg.solvers import noise, solve
from statreg.solvers.hessian import Squares, origin, squares
from statreg.tuning import ridge
from statreg.tuning.groups import Group, combined
from statreg.tuning.path import Path
from statreg.tuning.spectrum import Spectrum

# The first pass tries this many variants of a basis, and each later one a few more.
_FIRST_VARIANTS, _MORE_VARIANTS = 13, 3
_MOST_ROUNDS = 5


def unsettled(design: Design) -> dict[int, list[Basis]]:
    """The variants of each variable's basis that has some."""
    bases = ((place, variable.basis) for place, variable in enumerate(design.variables))
    return {place: basis.variants() for place, basis in bases if basis and basis.variants()}


def learn(
    rows: Any, family: Family, groups: list[Group], left_out: list[Group]
) -> tuple[Any, list[Group], dict[str, Path]]:
    """Settle the bases, and fill in the strengths of these ridges. `left_out` terms are ignored."""
    search = _Search(rows.design, groups, left_out, rows.n)
    if family.is_quadratic:
        rows = search.run(rows, None if family.learnt else family.variance)
        return rows, search.groups, search.paths
    working = search.run(rows.with_response(lambda b: _guess(family, b)), None, guessing=True)
    rows = rows.with_design(working.design)
    coef = search.fit(working, Gaussian().begun(), None).coef
    fitted = noise.suited(search.among(rows), family, coef)
    for _ in range(_MOST_ROUNDS):
        before, full = search.state(), search.widened(coef)
        working = rows.with_response(lambda b, f=fitted, c=full: _working(f, c, b))
        rows = rows.with_design(search.run(working, None if family.noise else 1.0).design)
        same_bases = before[0] == search.state()[0]
        solution = search.fit(rows, family, coef if same_bases else None)
        fitted, coef = solution.family, solution.coef
        if same_bases and np.allclose(before[1], search.state()[1], atol=0.15):
            break
    return rows, search.groups, search.paths


def _guess(family: Family, block: Block) -> tuple[Array, PerRow]:
    y, w = family.first_guess(block.y, block.w)
    return y - block.offset, w


def _working(family: Family, coef: Array, block: Block) -> tuple[Array, PerRow]:
    eta = block.eta(coef)
    weight = np.maximum(family.information(block.y, eta, block.w), 1e-300)
    return eta - block.offset + family.derivatives(block.y, eta, block.w)[0] / weight, weight


class _Search:
    """One group at a time, with the others held."""

    def __init__(self, design: Design, groups: list[Group], left_out: list[Group], n: int) -> None:
        self.design, self.groups, self.left_out = design, [*groups], left_out
        self.tuned = [k for k, group in enumerate(groups) if group.prior.is_learnt]
        self.paths: dict[str, Path] = {}
        # Past one bump to a row, the evidence can only be for passing through every point.
        self.variants = {
            place: [
                v
                for v in found
                if _width(v, design, place) <= max(n + 5, _width(found[0], design, place))
            ]
            for place, found in unsettled(design).items()
        }

    def state(self) -> tuple[list[Any], list[float]]:
        lams = [np.log(self.groups[k].prior.lam or 1.0) for k in self.tuned]
        return [variable.basis for variable in self.design.variables], lams

    def included(self, design: Design) -> Array:
        return combined([group.unit(design) for group in self.left_out], len(design.names)).free

    def among(self, rows: Any) -> Any:
        return rows.columns(self.included(self.design))

    def widened(self, coef: Array) -> Array:
        full = np.zeros(len(self.design.names))
        full[self.included(self.design)] = coef
        return full

    def penalty(self, design: Design, without: int | None = None) -> Penalty:
        penalties = [g.penalty(design) for k, g in enumerate(self.groups) if k != without]
        return combined(penalties, len(design.names)).among(self.included(design))

    def fit(self, rows: Any, family: Family, start: Array | None) -> Any:
        return solve(self.among(rows), family, self.penalty(self.design), start)

    def run(self, rows: Any, variance: float | None, guessing: bool = False) -> Any:
        """Sweep over the groups, and return the rows under the chosen design."""
        several = len(self.tuned) > 1 or len(self.variants) > 1
        if len(self.tuned) > 1:
            self._start_strengths(rows)
        for _ in range(2 if several and not guessing else 1):
            for place in self.variants:
                rows = self._choose_basis(rows, place, variance)
        some = self.among(rows)
        for _ in range(20 if len(self.tuned) > 1 else 1):
            before = self.state()[1]
            for k in self.tuned:
                path = ridge.by_evidence(
                    some, self._unit(k, self.design), self.penalty(self.design, k).l2, variance
                )
                self.groups[k] = self.groups[k].with_prior(lam=path.lam)
                self.paths[self.groups[k].name] = path._replace(
                    coefs=np.array([*map(self.widened, path.coefs)])
                )
            if np.allclose(before, self.state()[1], atol=0.01):
                break
        return rows

    def _unit(self, k: int, design: Design) -> Array:
        return self.groups[k].unit(design).l2[self.included(design)]

    def _start_strengths(self, rows: Any) -> None:
        diagonal = squares(self.among(rows)).hessian.diagonal
        for k in self.tuned:
            if self.groups[k].prior.lam is None:
                unit = self._unit(k, self.design)
                typical = np.mean(diagonal[unit > 0] / unit[unit > 0])
                self.groups[k] = self.groups[k].with_prior(lam=float(typical) / rows.n or 1.0)

    def _choose_basis(self, rows: Any, place: int, variance: float | None) -> Any:
        terms = self.design.terms
        k = next(
            k
            for k, g in enumerate(self.groups)
            if any(place in terms[t].variables for t in g.terms)
        )
        variants, centre = self.variants[place], origin(rows)[0]
        found: list[tuple[float, float, Design, Squares]] = []
        best, stop = 0, _FIRST_VARIANTS
        while batch := variants[len(found) : stop]:
            designs = [self.design.with_basis(place, variant) for variant in batch]
            masks = [self.included(design) for design in designs]

            def sums(at: int, block: Block, masks: list[Array] = masks) -> Squares:
                some = block if masks[at].all() else block._replace(X=block.X.columns(masks[at]))
                return Squares.of(some, centre, False)

            for design, mask, total in zip(designs, masks, rows.sums(designs, sums), strict=True):
                absorbed = None if design.absorbed is None else design.absorbed[mask]
                spectrum = Spectrum(
                    total, self._unit(k, design), self.penalty(design, k).l2, absorbed, rows.n
                )
                lam = self.groups[k].prior.lam
                if k in self.tuned:
                    lam, score = spectrum.best_by_evidence(variance)
                else:
                    score = float(spectrum.log_evidence(np.array([lam]), variance)[0])
                found.append((score, lam, design, total))  # type: ignore[arg-type]
            # Among variants that the data cannot tell apart, the smoothest wins.
            top = max(score for score, *_ in found)
            best = next(at for at, (score, *_) in enumerate(found) if score >= top - 0.01)
            stop += _MORE_VARIANTS if best >= len(found) - 2 else 0
        _, lam, self.design, total = found[best]
        self.groups[k] = self.groups[k].with_prior(lam=lam)
        rows = rows.with_design(self.design)
        if not self.left_out and not rows.wide:
            rows.memo["squares"] = total
        return rows


def _width(basis: Basis, design: Design, place: int) -> int:
    return len(basis.fields(len(design.variables[place].node.args)) or [0])  # type: ignore[attr-defined]
