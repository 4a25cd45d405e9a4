"""Learns whatever the priors leave open, and then solves."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from statreg import limits
from statreg.errors import InputError
from statreg.families import Family
from statreg.linalg import Array
from statreg.priors import Penalty, Ridge
from statreg.solvers import Solution, solve
from statreg.solvers.hessian import squares
from statreg.solvers.inverse import can_invert
from statreg.tuning import evidence, ridge
from statreg.tuning.crossval import by_cross_validation
from statreg.tuning.groups import Group, combined, standardised
from statreg.tuning.path import Path


class Tuned(NamedTuple):
    """The rows under their final design, the solution, and the groups with λ filled in."""

    rows: Any
    solution: Solution
    groups: list[Group]
    paths: dict[str, Path]


def tune(rows: Any, family: Family, groups: list[Group]) -> Tuned:
    """Choose the bases' bandwidths, then the strengths, and solve at those."""
    if not groups:
        return Tuned(rows, solve(rows, family, Penalty.none(rows.p)), [], {})
    groups = standardised(groups, rows)
    rows, groups, current, paths = _by_evidence(rows, family, groups)
    waiting = [k for k, group in enumerate(groups) if group.prior.is_learnt]
    start = None
    for k in waiting * (2 if len(waiting) > 1 else 1):
        others = combined(current[:k] + current[k + 1 :], rows.p)
        path = paths[groups[k].name] = _by_held_out_error(rows, family, groups[k], others)
        current[k], start = groups[k].unit(rows.design).times(path.lam), path.coefs[path.chosen]
    for k in waiting:
        path = paths[groups[k].name]
        groups[k] = groups[k].with_prior(lam=path.lam, by=path.by)
    if any(group.prior.spread for group in groups):
        return Tuned(rows, *_with_the_noise(rows, family, groups), paths)
    return Tuned(rows, solve(rows, family, _penalty(rows, groups), start), groups, paths)


def _penalty(rows: Any, groups: list[Group]) -> Penalty:
    return combined([group.penalty(rows.design) for group in groups], rows.p)


def _by_evidence(
    rows: Any, family: Family, groups: list[Group]
) -> tuple[Any, list[Group], list[Penalty], dict[str, Path]]:
    """Settle all that the evidence decides, and give each other group a penalty to start from."""
    paths: dict[str, Path] = {}
    asked = [g for g in groups if g.prior.is_learnt and g.prior.by == "evidence"]
    open_groups = [g for g in groups if g.prior.lam is None or g.prior.spread]
    if not asked and not evidence.unsettled(rows.design) and len(open_groups) < 2:
        return rows, groups, [group.penalty(rows.design) for group in groups], paths
    proxies = {group: _proxies(rows, group) for group in groups}
    large = [p for g in groups if g not in asked for p in proxies[g] if _is_large(rows, p)]
    small = [proxy for group in groups for proxy in proxies[group] if proxy not in large]
    rows, found, paths = evidence.learn(rows, family, small, large)
    filled = dict(zip(small, found, strict=True)) | {p: _typical(rows, p) for p in large}
    current = []
    for k, group in enumerate(groups):
        stand_in = _penalty(rows, [filled[proxy] for proxy in proxies[group]])
        current.append(stand_in if group in open_groups else group.penalty(rows.design))
        if group in asked and large:
            # The evidence did not see the large terms, so cross-validation has the last word.
            groups[k] = group.with_prior(by="cv")
        elif group in asked:
            groups[k] = filled[group]
    return rows, groups, current, {g.name: paths[g.name] for g in asked}


def _proxies(rows: Any, group: Group) -> list[Group]:
    """Ridges that stand in for a group while bandwidths and the other strengths are chosen."""
    prior, terms = group.prior, rows.design.terms
    if not prior.l1_ratio and (prior.lam or prior.by == "evidence") and not prior.spread:
        return [group]
    parts: list[tuple[int, ...]] = [(at,) for at in group.terms if terms[at].basis]
    plain = tuple(at for at in group.terms if not terms[at].basis)
    parts += [plain] if plain and prior.lam != 0 else []
    proxies = [Group(f"{group.name} {part}", part, Ridge()) for part in parts]
    return standardised(proxies, rows)


def _is_large(rows: Any, group: Group) -> bool:
    bases = (rows.design.terms[at].basis for at in group.terms)
    settled = not any(basis and basis.variants() for basis in bases)
    return settled and int(np.count_nonzero(group.unit(rows.design).l2)) > ridge.MOST_SPECTRAL


def _typical(rows: Any, group: Group) -> Group:
    unit = group.unit(rows.design).l2
    lam = np.median(squares(rows).hessian.diagonal[unit > 0] / unit[unit > 0])
    return group.with_prior(lam=float(lam) or 1.0)


def _by_held_out_error(rows: Any, family: Family, group: Group, others: Penalty) -> Path:
    unit, by = group.unit(rows.design), group.prior.by
    closed_form = family.is_quadratic and not (unit.l1.any() or others.l1.any())
    closed_form &= not rows.wide or can_invert(rows.n, unit.l2 + others.l2, rows.absorbed)
    if not closed_form or by not in (None, "loo"):
        return by_cross_validation(rows, family, unit, others, by or "cv")

    def guess() -> float:
        return by_cross_validation(rows, family, unit, others, "cv").lam if rows.wide else 0.0

    return ridge.by_leave_one_out(rows, unit.l2, others.l2, guess)


def _with_the_noise(rows: Any, family: Family, groups: list[Group]) -> tuple[Solution, list[Group]]:
    """Priors given by their own scale have λ = temperature / spread, a fixed point with the fit."""

    def fit(log_temperature: float, start: Array | None) -> tuple[Solution, list[Group]]:
        lams = [
            np.exp(log_temperature) / s if (s := g.prior.spread) else g.prior.lam for g in groups
        ]
        filled = [g.with_prior(lam=float(lam)) for g, lam in zip(groups, lams, strict=True)]  # type: ignore[arg-type]
        return solve(rows, family, _penalty(rows, filled), start), filled

    if not family.learnt and family.is_quadratic or not family.noise:
        return fit(np.log(family.temperature), None)
    # From the noise about the mean, the fixed point is reached from above, so it is the largest.
    first = guess = np.log(max(squares(rows).total / rows.n, 1e-300)) / (
        1 if family.is_smooth else 2
    )
    solution, filled = fit(guess, None)
    last = None
    for _ in range(200):
        change = np.log(max(solution.family.temperature, 1e-300)) - guess
        if abs(change) < 1e-11:
            return solution, filled
        if guess + change < first - 50:
            raise InputError(
                "with this prior the fit passes through every row, and the noise's scale goes to "
                "zero. Give the prior's lam, or the noise with sr.Gaussian(sigma=...)."
            )
        slope = (change - last[1]) / (guess - last[0]) if last else -1.0
        last = guess, change
        guess -= change / (slope if -2 < slope < -0.02 and abs(change) < 0.1 else -1.0)
        solution, filled = fit(guess, solution.coef)
    return replace(solution, converged=abs(change) < 1e-8, gap=abs(change)), filled


def check_size(rows: Any, groups: list[Group]) -> None:
    """Decide how the rows will be solved, and refuse what no solver could hold."""
    design = rows.design
    free = (
        combined([g.unit(design) for g in groups if g.prior.lam != 0], rows.p).free
        if groups
        else None
    )
    rows.wide = free is not None and not free.all() and rows.is_wide()
    dense = np.ones(rows.p, bool) if rows.absorbed is None else ~rows.absorbed
    if rows.wide:
        dense &= free
    if dense.sum() > limits.DENSE_COLUMNS or (
        not rows.wide and dense.sum() * rows.p > limits.CELLS
    ):
        widest = max(design.terms, key=lambda term: dense[term.columns].sum())
        raise InputError(
            f"the model has {dense.sum():,} columns besides its largest factor's, most of them in "
            f"{widest.name}: past the limit of {limits.DENSE_COLUMNS:,} columns, or of "
            f"{limits.CELLS:,} cells for all. Use fewer levels, or a prior on data in memory."
        )
