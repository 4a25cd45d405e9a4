"""Which cells of a reference grid are compared, in which families, and with what adjustment."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
from scipy import special

from statreg.analysis.means.averages import Averages
from statreg.analysis.means.reference import ReferenceGrid
from statreg.analysis.own_tests import OwnTests, warn_of_wald
from statreg.data.column_types import places_among
from statreg.errors import InputError, check_choice, listing
from statreg.inference import multiplicity, wald
from statreg.linalg import Array

_DEFAULTS = {"pairwise": "tukey", "reference": "dunnett"}
_NOTES = {
    "tukey": "by Tukey's method",
    "dunnett": "by Dunnett's method",
    "holm": "by Holm's and by Bonferroni's method",
    "bonferroni": "by Bonferroni's method",
}
_MOST_CONTRASTS = 1_000_000
# Dunnett's method forms a family's correlations.
_MOST_CORRELATED = 2_000


class Comparisons:
    """Each cell in `later` less that in `earlier`. Those of one level of `by` are a family."""

    def __init__(
        self,
        grid: ReferenceGrid,
        factors: list[str],
        by: list[str],
        kind: str,
        adjust: str | None,
        reference: Any,
    ) -> None:
        check_choice("kind", kind, _DEFAULTS)
        self.grid, self.factors, self.by = grid, factors, by
        self.adjust = _DEFAULTS[kind] if adjust is None else adjust
        valid = [_DEFAULTS[kind], "holm", "bonferroni", "none"]
        check_choice(f"for kind={kind!r}, adjust", self.adjust, valid)
        if reference is not None and kind != "reference":
            raise InputError("reference= goes with kind='reference'.")
        self.count = len(grid.cells[factors[0]])
        changes = np.zeros(self.count - 1, bool)
        for name in by:
            changes |= np.diff(grid.cells[name]) != 0
        edges = np.array([0, *np.flatnonzero(changes) + 1, self.count])
        self._check_size(np.diff(edges), kind)
        if kind == "pairwise":
            pairs = [a + np.array(np.triu_indices(b - a, 1)) for a, b in pairwise(edges)]
        else:
            pairs = self._with_reference(edges, reference)
        self.earlier, self.later = np.hstack(pairs)
        ends = np.cumsum([0, *(family.shape[1] for family in pairs)])
        self.families = [slice(start, stop) for start, stop in pairwise(ends)]

    def _check_size(self, sizes: Array, kind: str) -> None:
        count = int((sizes * (sizes - 1) // 2 if kind == "pairwise" else sizes - 1).sum())
        if not count:
            within = f" within {listing(self.by)}" if self.by else ""
            raise InputError(f"{listing(self.factors)} has only one level{within} to compare.")
        if count > _MOST_CONTRASTS:
            raise InputError(
                f"{listing(self.factors)} makes {count:,} contrasts, and the limit is "
                f"{_MOST_CONTRASTS:,}. Choose some levels with at=, or use kind='reference'."
            )
        if self.adjust == "dunnett" and sizes.max() > _MOST_CORRELATED:
            raise InputError(
                f"Dunnett's method takes at most {_MOST_CORRELATED:,} levels, not "
                f"{sizes.max():,}. Use adjust='holm'."
            )

    def _with_reference(self, edges: Array, reference: Any) -> list[Array]:
        """Each family's cells against its reference; or its first, if it lacks the model's."""
        is_list = isinstance(reference, list | tuple)
        given = [*reference] if is_list else [reference] * len(self.factors)
        if len(given) != len(self.factors):
            raise InputError(f"reference= needs a level for each of {listing(self.factors)}.")
        is_reference = np.ones(self.count, bool)
        for name, level in zip(self.factors, given, strict=True):
            is_reference &= self.grid.cells[name] == self._reference_place(name, level)
        pairs = []
        for start, stop in pairwise(edges):
            if reference is not None and not is_reference[start:stop].any():
                raise InputError(f"{reference!r} is not in each level of {listing(self.by)}.")
            first = start + is_reference[start:stop].argmax()
            others = np.setdiff1d(np.arange(start, stop), first)
            pairs.append(np.array([np.full(len(others), first), others]))
        return pairs

    def _reference_place(self, name: str, level: Any) -> int:
        axis, design = self.grid.axes[name], self.grid.fit.design
        if level is not None:
            if np.ndim(level) or (place := places_among(axis.values, [level])[0]) < 0:
                levels = listing(axis.values, 8, "or")
                raise InputError(f"reference= must be {levels} for {name!r}, not {level!r}.")
            return place
        for place, variable in enumerate(design.variables):
            if place in axis.places and variable.levels:
                for own in variable.references:
                    return max(places_among(axis.values, [own])[0], 0)
        return 0

    def names(self, operator: str) -> list[str]:
        """`b - a`. Nested levels are named with their parents, if need be to tell them apart."""
        grid, named = self.grid, self.factors
        keys = np.array([grid.cells[name] for name in (*self.factors, *self.by)])
        if np.unique(keys, axis=1).shape[1] < self.count:
            named = [name for name in grid.shown if name not in self.by]
        texts = [np.array([*map(str, grid.axes[n].values)], object)[grid.cells[n]] for n in named]
        cells = np.array([":".join(levels) for levels in zip(*texts, strict=True)], object)
        return (cells[self.later] + f" {operator} " + cells[self.earlier]).tolist()

    @property
    def note(self) -> str:
        if self.adjust == "none":
            return "No adjustment is made for multiple comparisons."
        if max(family.stop - family.start for family in self.families) < 2:
            return ""
        within = f", within each level of {listing(self.by)}" if self.by else ""
        return f"P-values and intervals are adjusted {_NOTES[self.adjust]}{within}."

    def columns(self, alpha: float) -> tuple[Array, Array, str]:
        """`wald.columns`, with the p-values and intervals adjusted; the df; a note on the test."""
        fit, averages = self.grid.fit, self.grid.averages(self.grid.cells, self.count)
        value, se, df = answers = averages.contrasts(fit, self.later, self.earlier)
        numbers = wald.columns(value, se, df, alpha, fit.has_tests)

        def gradient(row: int) -> Array:
            return averages.differences(self.later[[row]], self.earlier[[row]]).to_array()[0]

        own = OwnTests.of(fit, answers, gradient)
        sizes, levels = numbers[:, 2].copy(), np.full(len(se), alpha)
        # Another test than Wald's is adjusted as the t with its p-value would be.
        numbers[own.rows, 2:4] = own.statistics()
        sizes[own.rows] = special.stdtrit(df[own.rows], numbers[own.rows, 3] / 2)
        for family in self.families:
            tested = family.start + np.flatnonzero((se[family] > 0) & (df[family] > 0))
            if len(tested) < 2 or self.adjust == "none":
                continue
            adjustment = self._adjustment(averages, tested)
            critical = adjustment.critical_values(alpha, df[tested])
            numbers[tested, 4:] = (value[tested] + np.outer([-1, 1], critical * se[tested])).T
            if own.rows:
                levels[tested] = wald.p_value(critical, df[tested])
            if fit.has_tests:
                numbers[tested, 3] = adjustment.p_values(sizes[tested], df[tested])
        if fit.saved and (levels[own.rows] != alpha).any():
            warn_of_wald(fit)  # its file has the fit's own intervals at the usual levels only
        else:
            numbers[own.rows, 4:] = own.intervals(levels[own.rows])
        return numbers, df, own.note()

    def _adjustment(self, averages: Averages, tested: Array) -> multiplicity.Adjustment:
        if self.adjust == "tukey":
            return multiplicity.tukey(len(tested))
        if self.adjust != "dunnett":
            return multiplicity.Holm() if self.adjust == "holm" else multiplicity.Bonferroni()
        matrix = self.grid.fit.uncertainty.matrix
        assert matrix is not None
        X = averages.differences(self.later[tested], self.earlier[tested])
        covariance = matrix.between(X.to_array())
        se = np.sqrt(covariance.diagonal())
        correlation = (covariance + covariance.T) / 2 / np.outer(se, se)
        return multiplicity.dunnett(correlation.clip(-1, 1))
