"""Every Gaussian prior of a design as one variance model, and the way back to a design."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from statreg.design.layout import Design
from statreg.linalg import Array
from statreg.linalg.coordinates import Coordinates
from statreg.linalg.hessian import CrossProducts, ExplicitHessian
from statreg.linalg.triangular import PIVOT_FLOOR
from statreg.priors import Smoothing
from statreg.solvers.inverse import invert
from statreg.tuning.evidence.smooth_term import FLOOR, SmoothTerm
from statreg.tuning.groups import Group, penalty_of
from statreg.tuning.reml import Dispersion, Evidence, Point, VarianceModel

# A ridge on ordinary columns may go as low as rounding allows.
_PLAIN_FLOOR = 1e-13
# With less than this share of the response's squares left, the evidence has too few digits.
_LEAST_LEFT = 1e-7
# This much less log variance leaves nothing of a smooth.
_REMOVED = 100.0
# The least variance of the noise, as a share of the signal's, in a fit that could interpolate.
_LEAST_NOISE = 1e-3
# With fewer groups than this, one dense factorisation is faster than one for each.
_LEAST_BLOCKS = 5


class Maximum(NamedTuple):
    """`gain` is how far the objective rose from where the search began."""

    evidence: Evidence
    point: Point
    # Each column's design effect under dependence.
    inflation: Array
    objective: float
    gain: float
    logit: float = np.nan
    # And under unequal noise.
    unequal: Array | float = 1.0
    # The design effect for each smooth's test, if that differs from its columns'.
    test_effects: tuple[float, ...] = ()


class Settled(NamedTuple):
    """The design and the groups at the evidence's maximum, for the columns that were included."""

    design: Design
    groups: list[Group]
    # From the columns that the sums were taken on to the final ones.
    coordinates: Coordinates
    # `Evidence.sensitivity`, for the final columns; None with no smooth.
    sensitivity: Array | None

    def sums(self, sums: CrossProducts) -> CrossProducts:
        """These sums, for the final columns."""
        return sums if self.sensitivity is None else _transformed(sums, self.coordinates)


class Problem:
    """The columns that are `included`, turned so that each has a prior of its own.

    The ordinary columns come first, then the smooths' lines, then their atoms. So a line that other
    terms already span is the one to be found aliased. `sums` sets the unit of the variances, and
    `left` is what any grouped terms leave of them.
    """

    def __init__(
        self,
        design: Design,
        groups: list[Group],
        included: Array,
        sums: CrossProducts,
        left: CrossProducts,
        nobs: int,
    ) -> None:
        self.design, self.groups, self.included = design, groups, included
        self._places = places = np.cumsum(included) - 1
        self.smooths = [SmoothTerm(g, design, places, nobs) for g in groups if g.is_smooth(design)]
        self._ridges = [g for g in groups if g.prior.is_learnt and not g.is_smooth(design)]
        self._plain = included.copy()
        for smooth in self.smooths:
            self._plain[smooth.term.columns] = False
        cells = [(cell, smooth.dictionary) for smooth in self.smooths for cell in smooth.cells]
        blocks: list[tuple[Array, Array | None]] = [(places[self._plain], None)]
        blocks += [(cell, dictionary.lines) for cell, dictionary in cells]
        blocks += [(cell, dictionary.atoms) for cell, dictionary in cells]
        self.coordinates = Coordinates(blocks, int(included.sum()))
        self._among_plain = np.cumsum(self._plain) - 1
        self._lines, self._atoms = list[Array](), list[Array]()
        models, at = [self._ridge(group, sums, nobs) for group in self._ridges], 1
        for smooth in self.smooths:
            for found, first in ((self._lines, at), (self._atoms, at + len(cells))):
                spans = self.coordinates.spans[first : first + len(smooth.cells)]
                found.append(np.arange(spans[0].start, spans[-1].stop).reshape(len(spans), -1))
            columns = np.append(self._atoms[-1], self._among_plain[smooth.powers])
            models.append(smooth.model(columns, sums.hessian.explicit(), nobs))
            at += len(smooth.cells)
        self.parts, self.model = models, VarianceModel.joined(models)
        given = [group for group in groups if not group.prior.is_learnt]
        self._fixed = self._padded(penalty_of(given, design).l2)
        self._is_free = self._fixed == 0
        self._is_free[self.model.columns] = False
        factor = None if design.largest_factor is None else self._padded(design.largest_factor)
        self._largest_factor = factor if factor is not None and factor.any() else None
        leading = Coordinates(blocks[: 1 + len(cells)], self.coordinates.width)
        self._aliased: Array | bool = False
        # The unpenalised columns' own fit, if they leave so little that its digits are lost.
        self.trend: Array | None = None
        # The slopes that the data alias, though no other term has them. They stay in the design,
        # so that whatever rests on one is known to have no estimate.
        self._confounded = np.zeros(self.coordinates.size, bool)
        if self.smooths:
            self._aliased, self.trend = self._unpenalised(sums, left, leading)
            for smooth, lines in zip(self.smooths, self._lines, strict=True):
                slopes = lines[:, 1:]
                if self._aliased[slopes].any():
                    repeated = self._repeated(smooth, sums, leading)
                    self._confounded[slopes] = self._aliased[slopes] & ~repeated[slopes]

    def _unpenalised(
        self, sums: CrossProducts, left: CrossProducts, leading: Coordinates
    ) -> tuple[Array, Array | None]:
        """Those that earlier ones span, and `trend`. All are among the `leading` columns."""
        is_free, aliased = self._is_free[: leading.size], np.zeros(len(self._is_free), bool)
        factor = None if self._largest_factor is None else self._largest_factor[: leading.size]
        hessian, gradient, total = _transformed(left, leading)
        rounding = np.zeros(leading.size)
        if left is not sums:  # of a line that the levels span, only rounding is left
            lines = np.concatenate(self._lines, axis=None)
            rounding[lines] = PIVOT_FLOOR * _transformed(sums, leading).hessian.diagonal[lines]
        inverse = invert(hessian, -rounding, factor, is_free)
        aliased[: leading.size] = is_free & ~inverse.kept
        step = inverse.matrix.times(gradient)
        is_lost = total - float(step @ gradient) < _LEAST_LEFT * total
        return aliased, leading.times(step) if is_lost else None

    def _repeated(self, smooth: SmoothTerm, sums: CrossProducts, leading: Coordinates) -> Array:
        """The lines that are spanned with no help from terms that lack the smooth's inputs."""
        design, related = self.design, np.zeros(len(self.included), bool)
        inputs = design.variables[smooth.place].columns
        for term in design.terms:
            read = {name for at in term.variables for name in design.variables[at].columns}
            related[term.columns] = not read or not read.isdisjoint(inputs)
        chosen = self._padded(related) & self._is_free
        for other, lines in zip(self.smooths, self._lines, strict=True):
            chosen[lines] = related[other.term.columns.start]
        hessian, chosen = _transformed(sums, leading).hessian, chosen[: leading.size]
        return ~invert(hessian, np.zeros(leading.size), None, chosen).kept

    def _padded(self, values: Array) -> Array:
        """The ordinary columns' values, and zeros for the smooths'."""
        return np.pad(values[self._plain], (0, self.coordinates.size - int(self._plain.sum())))

    def _ridge(self, group: Group, sums: CrossProducts, nobs: int) -> VarianceModel:
        """One parameter, which is 0 where the prior and the noise have the same variance."""
        unit = group.unit(self.design).l2
        information = sums.hessian.diagonal[self._places[unit > 0]]
        typical = float((information / unit[unit > 0]).sum()) / nobs or 1.0
        is_basis = any(self.design.terms[at].basis for at in group.terms)
        floor = FLOOR if is_basis else _PLAIN_FLOOR
        if len(information) >= nobs - 1 and not self.design.terms[group.terms[0]].is_curve:
            # These columns can fit every row, and the noise would vanish with λ, to no purpose.
            floor = _LEAST_NOISE * len(information) / nobs
        return VarianceModel.of_ridge(self._padded(typical * unit), floor)

    def nulls(self, theta: Array) -> list[Array]:
        """For each smooth, this θ with its prior variance removed."""
        firsts = np.cumsum([0, *(len(part.mean) for part in self.parts)])[len(self._ridges) : -1]
        return [theta - _REMOVED * (np.arange(len(theta)) == first) for first in firsts]

    def turned(self, sums: CrossProducts) -> CrossProducts:
        return _transformed(sums, self.coordinates) if self.smooths else sums

    def squares(self, sums: CrossProducts) -> Array:
        """The diagonal of the `turned` Hessian."""
        return self.coordinates.squares(sums.hessian.explicit())

    def evidence(
        self, turned: CrossProducts, nobs: float, dispersion: Dispersion, effect: float
    ) -> Evidence:
        """The weights' design `effect` divides the rows' information, and their residual df."""
        free = np.count_nonzero(self._is_free & np.logical_not(self._aliased))
        turned, nobs = turned.discounted(effect), free + (nobs - free) / effect
        structure = self._largest_factor, self._aliased, self._blocks(turned)
        return Evidence(turned, nobs, self.model, self._fixed, dispersion, *structure)

    def _blocks(self, turned: CrossProducts) -> Array | None:
        """The atoms of the widest smooth by group, if many groups each have rows of their own."""
        atoms = max(self._atoms, key=np.size, default=None)
        if atoms is None or len(atoms) < _LEAST_BLOCKS:
            return None
        sizes, member = abs(turned.hessian.matrix), np.zeros((self.coordinates.size, len(atoms)))
        member[atoms, np.arange(len(atoms))[:, None]] = 1
        shared = member.T @ (sizes @ member)
        return None if np.triu(shared, 1).any() else atoms

    def settled(self, sums: CrossProducts, found: Maximum) -> Settled:
        """At a maximum, with each column's precision multiplied by its design effect."""
        evidence, point, inflation = found.evidence, found.point, found.inflation * found.unequal
        design, l2, learnt = self.design, point.l2 * inflation, dict[Group, Group]()
        for group in self._ridges:
            unit = group.unit(design).l2
            columns = self._among_plain[np.flatnonzero(unit)]
            lam = np.median(point.l2[columns] / unit[unit > 0]) * inflation[columns].mean()
            learnt[group] = group.with_prior(lam=float(lam))
        if not self.smooths:
            return Settled(design, [learnt.get(g, g) for g in self.groups], self.coordinates, None)
        forces = evidence.sensitivity(point) * inflation[:, None]
        # For each term, its blocks of the final coordinates and their rows of the forces.
        blocks, rows, mixings = {}, {}, {}
        effects = found.test_effects or [float(found.inflation.max())] * len(self.smooths)
        parts = zip(self.smooths, self._lines, self._atoms, effects, strict=True)
        for smooth, lines, atoms, effect in parts:
            stay = point.inverse.kept[lines] | self._confounded[lines]
            reduced = smooth.reduced(sums.hessian.explicit(), l2[atoms], stay)
            place, group = smooth.group.terms[-1], smooth.group
            mixed = [block for mixing in reduced.mixings for block in mixing.blocks]
            mixings[place], blocks[place] = (
                reduced.mixings,
                [*zip(smooth.cells, mixed, strict=True)],
            )
            scales, rows[place] = {place: list[float]()}, list[Array]()
            for free, of_atoms, own in zip(reduced.free, reduced.of_atoms, atoms, strict=True):
                scales[place] += [0.0] * free + [1.0] * of_atoms.shape[1]
                rows[place] += [np.zeros((free, forces.shape[1])), of_atoms.T @ forces[own]]
            for at in group.terms[:-1]:
                precisions = l2[self._among_plain[design.terms[at].columns]]
                scales[at] = np.sqrt(precisions / reduced.lam).tolist()
            in_order = np.concatenate([scales[at] for at in sorted(scales)])
            group = replace(group, scaled=group.terms, scales=in_order, design_effect=effect)
            learnt[smooth.group] = replace(group, prior=Smoothing(reduced.lam))
        for at, term in enumerate(design.terms):
            if at not in blocks:
                columns = term.columns.start + np.flatnonzero(self.included[term.columns])
                blocks[at] = [(self._places[columns], None)]  # type: ignore[list-item]
                rows[at] = [forces[self._among_plain[columns]]]
        return Settled(
            design.with_mixings(mixings),
            [learnt.get(group, group) for group in self.groups],
            Coordinates([b for at in sorted(blocks) for b in blocks[at]], self.coordinates.width),
            np.vstack([part for at in sorted(rows) for part in rows[at]]),
        )


def _transformed(sums: CrossProducts, coordinates: Coordinates) -> CrossProducts:
    matrix = coordinates.gram(sums.hessian.explicit().matrix)
    return CrossProducts(ExplicitHessian(matrix), coordinates.inner(sums.gradient), sums.total)
