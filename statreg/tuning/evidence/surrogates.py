"""Surrogate ridges, which stand in for any prior while the evidence makes its choices."""

from __future__ import annotations

import numpy as np

from statreg.design.source import ModelRows
from statreg.families import Family
from statreg.priors import Penalty, Ridge
from statreg.tuning.dependence import Declared
from statreg.tuning.evidence.search import Search, SearchResult
from statreg.tuning.evidence.variants import unsettled
from statreg.tuning.groups import Group, penalty_of, standardised
from statreg.tuning.levels import Levels
from statreg.tuning.spectrum import MOST_SPECTRAL, typical_strength


def settle_by_evidence(
    rows: ModelRows, family: Family, groups: list[Group], cov: Declared, levels: Levels
) -> tuple[SearchResult, list[Penalty]]:
    """Settle all that the evidence decides, and give each other group a penalty to start from."""
    asked = [g for g in groups if g.prior.is_learnt and g.prior.by == "evidence"]
    open_groups = [g for g in groups if g.prior.lam is None or g.prior.given_scale]
    if not asked and not unsettled(rows.design) and len(open_groups) < 2:
        return SearchResult(rows, groups, {}, levels), [g.penalty(rows.design) for g in groups]
    surrogates = {group: _surrogate_ridges(rows, group) for group in groups}
    large = [p for g in groups if g not in asked for p in surrogates[g] if _is_large(rows, p)]
    small = [ridge for group in groups for ridge in surrogates[group] if ridge not in large]
    learnt = Search(family, small, large, cov).run(rows, levels)
    rows, filled = learnt.rows, dict(zip(small, learnt.groups, strict=True))
    for ridge in large:
        lam = typical_strength(rows.cross_products.hessian.diagonal, ridge.unit(rows.design).l2)
        filled[ridge] = ridge.with_prior(lam=lam)
    current = [
        penalty_of([filled[p] for p in surrogates[g]] if g in open_groups else [g], rows.design)
        for g in groups
    ]
    # If the evidence did not see some large terms, cross-validation has the last word.
    settled = {g: filled[g].with_prior(lam=None, by="cv") if large else filled[g] for g in asked}
    paths = {g.name: learnt.paths[g.name] for g in asked}
    return learnt._replace(groups=[settled.get(g, g) for g in groups], paths=paths), current


def _surrogate_ridges(rows: ModelRows, group: Group) -> list[Group]:
    prior, terms = group.prior, rows.design.terms
    if not prior.l1_ratio and (prior.lam or prior.by == "evidence") and not prior.given_scale:
        return [group]
    parts: list[tuple[int, ...]] = [(at,) for at in group.terms if terms[at].basis]
    plain = tuple(at for at in group.terms if not terms[at].basis)
    parts += [plain] if plain and prior.lam != 0 else []
    return standardised([Group(f"{group.name} {part}", part, Ridge()) for part in parts], rows)


def _is_large(rows: ModelRows, group: Group) -> bool:
    bases = (rows.design.terms[at].basis for at in group.terms)
    settled = not any(basis and basis.variants() for basis in bases)
    return settled and int(np.count_nonzero(group.unit(rows.design).l2)) > MOST_SPECTRAL
