"""Families of contrasts, with their tests and intervals adjusted for multiple comparisons."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse as sp
from scipy import special

from statreg.analysis.means.averages import Averages
from statreg.analysis.means.kinds import Cells, Contrasts
from statreg.analysis.own_tests import OwnTests, warn_of_wald
from statreg.errors import InputError, check_choice, listing
from statreg.inference import multiplicity, wald
from statreg.linalg import Array

# Each kind's adjustment, as in emmeans. Trends and the user's own contrasts count as planned.
_DEFAULTS = {"pairwise": "tukey", "reference": "dunnett", "consecutive": "dunnett", "poly": "none"}
_BY_P_VALUES = {
    "holm": multiplicity.Holm(),
    "bonferroni": multiplicity.Bonferroni(),
    "fdr": multiplicity.BenjaminiHochberg(),
}
_NOTES = {
    "tukey": "and intervals are adjusted by Tukey's method",
    "dunnett": "and intervals are adjusted by Dunnett's method",
    "holm": "are adjusted by Holm's method, and intervals by Bonferroni's",
    "bonferroni": "and intervals are adjusted by Bonferroni's method",
    "fdr": "are adjusted for the false discovery rate, and intervals by Bonferroni's method",
}
_MOST_CONTRASTS = 1_000_000
# Dunnett's method forms a family's correlations.
_MOST_CORRELATED = 2_000


class Comparisons:
    """Contrasts of `cells`, as the rows of a sparse matrix of `weights`, in `families` of rows."""

    def __init__(self, cells: Cells, kind: Any, adjust: str | None, reference: Any) -> None:
        self.cells, self.grid = cells, cells.grid
        makers = {
            "pairwise": cells.pairwise,
            "reference": partial(cells.against, reference),
            "consecutive": cells.consecutive,
            "poly": cells.polynomial,
        }
        if isinstance(kind, Mapping):
            kind, make = "custom", partial(cells.custom, kind)
        else:
            check_choice("unless it is a dict of weights by name, kind", kind, makers)
            make = makers[kind]  # type: ignore[assignment]
        if reference is not None and kind != "reference":
            raise InputError("reference= goes with kind='reference'.")
        self.adjust = _DEFAULTS.get(kind, "none") if adjust is None else adjust
        single_step = "tukey" if kind == "pairwise" else "dunnett"
        check_choice(
            f"for {kind} contrasts, adjust", self.adjust, [single_step, *_BY_P_VALUES, "none"]
        )
        self._check_size(kind)
        made = [make(family) for family in cells.families]
        if kind == "poly":
            cells.warn_if_alphabetical()
        self.names = [name for family in made for name in family.names]
        self.weights = _as_matrix(made, self.grid.count)
        ends = np.cumsum([0, *(len(family.names) for family in made)])
        self.families = [slice(start, stop) for start, stop in pairwise(ends)]

    def _check_size(self, kind: str) -> None:
        factors, by = listing(self.cells.factors), listing(self.cells.by)
        sizes = np.array([len(family) for family in self.cells.families])
        count = int((sizes * (sizes - 1) // 2 if kind == "pairwise" else sizes - 1).sum())
        if not count:
            within = f" within {by}" if by else ""
            raise InputError(f"{factors} has only one level{within} to compare.")
        if count > _MOST_CONTRASTS:
            raise InputError(
                f"{factors} makes {count:,} contrasts, and the limit is {_MOST_CONTRASTS:,}. "
                "Choose some levels with at=, or use kind='reference' and adjust='holm'."
            )
        if self.adjust == "dunnett" and sizes.max() > _MOST_CORRELATED:
            raise InputError(
                f"Dunnett's method takes at most {_MOST_CORRELATED:,} levels, not "
                f"{sizes.max():,}. Use adjust='holm'."
            )

    def labels(self) -> dict[str, Any]:
        """Each contrast's level of each column in `by`."""
        grid, firsts = self.grid, self.weights.indices[self.weights.indptr[:-1]]
        return {name: grid.values(name, grid.cells[name][firsts]) for name in self.cells.by}

    @property
    def note(self) -> str:
        if self.adjust == "none":
            return "No adjustment is made for multiple comparisons."
        if max(family.stop - family.start for family in self.families) < 2:
            return ""
        within = f", within each level of {listing(self.cells.by)}" if self.cells.by else ""
        return f"P-values {_NOTES[self.adjust]}{within}."

    def columns(self, alpha: float) -> tuple[Array, Array, str]:
        """`wald.columns`, with the p-values and intervals adjusted; the df; a note on the test."""
        fit, averages = self.grid.fit, self.grid.averages()
        value, se, df = answers = averages.contrasts(fit, self.weights)
        numbers = wald.columns(value, se, df, alpha, fit.has_tests)

        def gradient(row: int) -> Array:
            return averages.combined(self.weights[[row]]).to_array()[0]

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
        if self.adjust in _BY_P_VALUES:
            return _BY_P_VALUES[self.adjust]
        if self.adjust == "tukey":
            return multiplicity.tukey(len(tested))
        matrix = self.grid.fit.uncertainty.matrix
        assert matrix is not None
        covariance = matrix.between(averages.combined(self.weights[tested]).to_array())
        se = np.sqrt(covariance.diagonal())
        correlation = (covariance + covariance.T) / 2 / np.outer(se, se)
        return multiplicity.dunnett(correlation.clip(-1, 1))


def _as_matrix(families: list[Contrasts], width: int) -> Any:
    weights = np.concatenate([family.weights.ravel() for family in families])
    cells = np.concatenate([family.cells.ravel() for family in families])
    sizes = np.concatenate([np.full(*family.cells.shape) for family in families])
    matrix = sp.csr_array((weights, cells, np.append(0, sizes.cumsum())), (len(sizes), width))
    matrix.eliminate_zeros()  # so that an empty cell with no weight makes no NaN
    return matrix
