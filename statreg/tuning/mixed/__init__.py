"""Random effects: Gaussian priors on grouped columns, whose covariances the evidence learns."""

from __future__ import annotations

from dataclasses import replace

from statreg.design.source import ModelRows
from statreg.families import Family
from statreg.tuning import Tuned
from statreg.tuning.groups import Group
from statreg.tuning.mixed.checks import supported
from statreg.tuning.mixed.marginal import computing
from statreg.tuning.mixed.priors import Settings, with_priors
from statreg.tuning.mixed.structure import Structure

_NOT_CONVERGED = (
    "The search for the variances did not converge, so the estimates may not be at the "
    "likelihood's maximum. The data may hold too little for these random effects."
)


def tune_mixed(
    rows: ModelRows, family: Family, groups: list[Group], reml: bool, jeffreys: bool | None
) -> Tuned:
    """As `tune`, for a design with random terms. The rows come back with their effects."""
    rows = supported(rows, family, groups)
    structure = Structure(rows.design.random, rows.groups)
    with computing(rows.n, max(rows.p + 2, structure.sparsity.core_width)):
        learnt = with_priors(rows, groups, Settings(structure, family, reml, jeffreys))
        found = learnt.found
        solution = replace(found.solution(), sensitivity=learnt.sensitivity)
        fitted = learnt.rows.with_effects(found.effects())
    warnings = () if found.converged and learnt.converged else (_NOT_CONVERGED,)
    return Tuned(fitted, solution, learnt.groups, learnt.paths, warnings)
