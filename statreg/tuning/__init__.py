"""Learns whatever the priors leave open, and then solves."""

from __future__ import annotations

from typing import NamedTuple

from statreg.design.source import ModelRows
from statreg.families import Family
from statreg.priors import Penalty
from statreg.solvers import Solution, solve
from statreg.solvers.inverse import can_invert
from statreg.tuning import ridge
from statreg.tuning.crossval import by_cross_validation
from statreg.tuning.groups import Group, combined, penalty_of, standardised
from statreg.tuning.path import Path
from statreg.tuning.proxies import settle_by_evidence
from statreg.tuning.scales import solve_with_the_noise


class Tuned(NamedTuple):
    """The rows under their final design, the solution, and the groups with λ filled in."""

    rows: ModelRows
    solution: Solution
    groups: list[Group]
    paths: dict[str, Path]


def tune(rows: ModelRows, family: Family, groups: list[Group]) -> Tuned:
    """Choose the bases' bandwidths, then the strengths, and solve at those."""
    if not groups:
        return Tuned(rows, solve(rows, family, Penalty.none(rows.p)), [], {})
    rows, groups, current, paths = settle_by_evidence(rows, family, standardised(groups, rows))
    waiting, start = [k for k, group in enumerate(groups) if group.prior.is_learnt], None
    for k in waiting * (2 if len(waiting) > 1 else 1):
        others = combined(current[:k] + current[k + 1 :], rows.p)
        path = paths[groups[k].name] = _by_held_out_error(rows, family, groups[k], others)
        current[k], start = groups[k].unit(rows.design).times(path.lam), path.coefs[path.chosen]
    for k in waiting:
        path = paths[groups[k].name]
        groups[k] = groups[k].with_prior(lam=path.lam, by=path.by)
    if any(group.prior.spread for group in groups):
        return Tuned(rows, *solve_with_the_noise(rows, family, groups), paths)
    return Tuned(rows, solve(rows, family, penalty_of(groups, rows.design), start), groups, paths)


def _by_held_out_error(rows: ModelRows, family: Family, group: Group, others: Penalty) -> Path:
    unit, by = group.unit(rows.design), group.prior.by
    closed_form = family.is_quadratic and not (unit.l1.any() or others.l1.any())
    closed_form &= not rows.wide or can_invert(rows.n, unit.l2 + others.l2, rows.absorbed)
    if not closed_form or by not in (None, "loo"):
        return by_cross_validation(rows, family, unit, others, by or "cv")

    def guess() -> float:
        return by_cross_validation(rows, family, unit, others, "cv").lam if rows.wide else 0.0

    return ridge.by_leave_one_out(rows, unit.l2, others.l2, guess)
