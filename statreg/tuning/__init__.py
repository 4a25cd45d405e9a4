"""Learns whatever the priors leave open, and then solves."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from statreg.design.source import ModelRows
from statreg.families import Family
from statreg.priors import Penalty
from statreg.solvers import Solution
from statreg.tuning.dependence import Declared
from statreg.tuning.evidence.choose_bases import with_smooths
from statreg.tuning.evidence.surrogates import settle_by_evidence
from statreg.tuning.given_scale import solve_with_the_noise
from statreg.tuning.groups import Group, combined, penalty_of, standardised
from statreg.tuning.levels import Levels
from statreg.tuning.path import Path


class Tuned(NamedTuple):
    """The rows under their final design, the solution, and the groups with λ filled in."""

    rows: ModelRows
    solution: Solution
    groups: list[Group]
    paths: dict[str, Path]
    warnings: tuple[str, ...] = ()


_NOTABLE_COPIES = 1.5
_REPEATED = (
    "Rows seem to have been entered about {:.2g} times each. The smooths' shapes and tests allow "
    "for that, but standard errors count every copy. Drop the duplicates, or use cov=sr.Cluster."
)
_NOT_CONVERGED = (
    "The search for the marginal likelihood's maximum did not converge, so the penalties may be "
    "too weak or too strong. The fit is exact for those shown."
)


def tune(
    rows: ModelRows, family: Family, groups: list[Group], cov: Declared, levels: Levels
) -> Tuned:
    """Choose the bases, then the strengths, and solve at those. `cov` may declare dependence."""
    if not groups:
        rows, solution, _ = levels.solve(rows, family, Penalty.none(rows.p), None)
        return Tuned(rows, solution, [], {})
    rows, groups = with_smooths(rows, groups)
    learnt, current = settle_by_evidence(rows, family, standardised(groups, rows), cov, levels)
    rows, groups, paths, start = learnt.rows, [*learnt.groups], learnt.paths, learnt.coef
    waiting = [k for k, group in enumerate(groups) if group.prior.is_learnt]
    for k in waiting * (2 if len(waiting) > 1 else 1):
        others = combined(current[:k] + current[k + 1 :], rows.p)
        unit, by = groups[k].unit(rows.design), groups[k].prior.by
        path = paths[groups[k].name] = levels.by_held_out_error(rows, family, unit, others, by, cov)
        current[k], start = unit.times(path.lam), path.coefs[path.chosen]
    for k in waiting:
        path = paths[groups[k].name]
        groups[k] = groups[k].with_prior(lam=path.lam, by=path.by)
    penalty, last = penalty_of(groups, rows.design), learnt.refit
    if any(group.prior.given_scale for group in groups):
        solution, groups = solve_with_the_noise(rows, family, groups)
    elif last and all(map(np.array_equal, penalty[:2], last.solution.penalty[:2])):
        rows, solution, _ = last
    else:
        rows, solution, _ = learnt.levels.solve(rows, family, penalty, start)
    family = solution.family.with_dispersion(learnt.dispersion)
    solution = replace(solution, family=family, sensitivity=learnt.sensitivity)
    warnings = [] if learnt.converged else [_NOT_CONVERGED]
    if learnt.copies > _NOTABLE_COPIES:
        warnings.append(_REPEATED.format(learnt.copies))
    return Tuned(rows, solution, groups, paths, tuple(warnings))
