"""Random effects: Gaussian priors on grouped columns, whose covariances the evidence learns."""

from __future__ import annotations

from copy import copy
from dataclasses import replace

import numpy as np

from statreg.design.source import ModelRows
from statreg.families import Family
from statreg.linalg import Array, PerRow
from statreg.linalg.blocks import Source
from statreg.linalg.levels.multilevel import GroupedGram, Multilevel
from statreg.priors import Penalty
from statreg.tuning import Tuned, tune
from statreg.tuning.dependence import Declared
from statreg.tuning.groups import Group, flat_columns
from statreg.tuning.levels import GroupedLevels, Refit
from statreg.tuning.mixed.checks import check_supported
from statreg.tuning.mixed.marginal import Mixed, computing, optimum
from statreg.tuning.mixed.pooled import Pooled
from statreg.tuning.mixed.structure import Structure

_NOT_CONVERGED = (
    "The search for the variances did not converge, so the estimates may not be at the "
    "likelihood's maximum. The data may hold too little for these random effects."
)


def tune_mixed(
    rows: ModelRows,
    family: Family,
    groups: list[Group],
    cov: Declared,
    reml: bool,
    jeffreys: bool | None,
) -> Tuned:
    """As `tune`, with every penalty that is left open chosen as the variances are."""
    check_supported(rows, family, groups)
    groups = [g.with_prior(by="evidence") if g.prior.is_learnt else g for g in groups]
    levels = RandomLevels(rows, flat_columns(groups, rows.design), family, reml, jeffreys)
    with computing(rows.n, max(rows.p + 2, levels.structure.sparsity.core_width)):
        tuned = tune(rows, family, groups, cov, levels)
    found: Mixed = tuned.solution.marginal
    # Extra noise in counts was allowed for in choosing a curve. The covariance has its own test.
    solution = replace(tuned.solution, family=found.point.family)
    warnings = tuned.warnings if found.converged else (*tuned.warnings, _NOT_CONVERGED)
    return tuned._replace(solution=solution, warnings=warnings)


class RandomLevels(GroupedLevels):
    """The random terms of these rows, at the Σ of the last fit. `jeffreys` is as in `Penalty`."""

    is_learnt = True

    def __init__(
        self, rows: ModelRows, flat: Array, family: Family, reml: bool, jeffreys: bool | None
    ) -> None:
        super().__init__(rows)
        self.structure = Structure(rows.design.random, rows.groups)
        self._flat, self._family, self._reml, self._jeffreys = flat, family, reml, jeffreys
        self._last: Mixed | None = None

    def system(self, weights: PerRow) -> Multilevel:
        # The first Σ is that of the columns with no prior; with none, it is the noise's variance.
        if self._last is None and self._flat.any():
            flat = self.rows.columns(self._flat)
            self._last = self._fitted(flat, Penalty.none(flat.p))
        structure = self.structure
        root = self._last.point.variances.root if self._last else np.eye(len(structure.levels))
        return Multilevel(GroupedGram(structure.sparsity, weights), structure.spread(root))

    def solve(self, rows: Source, family: Family, penalty: Penalty, start: Array | None) -> Refit:
        levels = copy(self)
        levels._last = found = self._fitted(rows, penalty)
        return Refit(rows.with_effects(found.effects()), found.solution(), levels)

    def _fitted(self, rows: Source, penalty: Penalty) -> Mixed:
        self._check_cells(rows.p)
        penalty = penalty._replace(jeffreys=self._jeffreys)
        return optimum(Pooled(rows, self.structure, self._family, penalty), self._reml, self._last)

    def leave_dependence(self, rows: ModelRows, cov: Declared) -> bool:
        return False
