"""The mixed models that are refused: pairings with no method, and variances with no information."""

from __future__ import annotations

import numpy as np

from statreg import limits
from statreg.design.grouping import GroupedTerm
from statreg.design.rows import Rows
from statreg.design.source import ModelRows
from statreg.errors import InputError, listing
from statreg.families import Binomial, Family
from statreg.linalg import TINY, Array
from statreg.tuning.groups import Group
from statreg.tuning.mixed.pooled import Pooled

# Among covariance matrices of length 1, a combination with a smaller square than this is zero.
_DEPENDENT = 1e-10
# A variance is named in such a combination if it has this much of it.
_INVOLVED = 1e-3
# The probes together have about this many rows of Z for each variance.
_PROBED_LEVELS = 8


def check_supported(rows: ModelRows, family: Family, groups: list[Group]) -> None:
    if not isinstance(rows, Rows):
        raise InputError(
            "random effects need all the rows at once, so they cannot be fitted to a Dask frame. "
            "Collect its columns first, with compute()."
        )
    if absorbed := rows.design.absorbed_terms:
        raise InputError(
            "random effects cannot be fitted beside absorbed factors. Write "
            f"C({absorbed[0].label}) or (1 | {absorbed[0].label}) among the terms instead."
        )
    if family.is_robust or not family.is_smooth:
        raise InputError(
            f"random effects cannot be fitted under {family.name} noise. Use Gaussian noise, or "
            "leave them out and use cov=sr.Cluster."
        )
    if not family.has_likelihood(rows.y, rows.w):
        raise InputError(
            f"random effects need a likelihood, and {family.name} noise has none for counts or "
            "successes that are not whole. Leave them out and use cov=sr.Cluster."
        )
    for group in groups:
        _check_prior(group)
    for term in rows.design.random:
        _check_levels(term, rows, family)
    if rows.p > limits.FACTORISED:
        raise InputError(
            f"the model has {rows.p:,} columns besides its random effects, past the limit of "
            f"{limits.FACTORISED:,}. Make its largest factor a random effect too."
        )


def _check_prior(group: Group) -> None:
    prior = group.prior
    if prior.l1_ratio or prior.given_scale or prior.by not in (None, "evidence"):
        raise InputError(
            f"the {prior.name} prior on {group.name} cannot be fitted beside random effects. They "
            "take a ridge that REML tunes, prior='ridge', or one with lam= given."
        )


def _check_levels(term: GroupedTerm, rows: Rows, family: Family) -> None:
    if len(term.levels) < 2:
        raise InputError(
            f"{term.label} has only one level in the rows used, so there is no variance between "
            "its levels. Leave out its random term."
        )
    is_binary = isinstance(family, Binomial) and bool(np.all(rows.w == 1))
    is_continuous = family.learnt and family.measure != "probability"
    if "Intercept" not in term.names or not (is_binary or is_continuous):
        return
    if len(term.levels) == rows.n:
        raise InputError(
            f"{term.label} has one row for each level, so its variance cannot be told from the "
            "noise. Leave out its random term, or group by a column whose values repeat."
        )
    codes, firsts = rows.grouped(term).codes, np.empty(len(term.levels))
    firsts[codes] = rows.y
    if not rows.design.offsets and (firsts[codes] == rows.y).all():
        raise InputError(
            f"the response has one value for each level of {term.label}, so its random effects fit "
            "it exactly and leave no noise. Keep one row a level, and leave out its random term."
        )


def check_identified(pooled: Pooled) -> None:
    """Refuse variances whose parts of the residuals' covariance are linearly dependent.

    The matrices are compared through their products with random residuals r. For an entry E of Σ,
    that is Z E Zᵀ r, less its fit on X; for a learnt Gaussian noise, it is r itself.
    """
    structure, X, root = pooled.structure, pooled.block.X, pooled.root
    sparsity, count, random = structure.sparsity, len(structure.entries), np.random.default_rng(0)
    products, sizes = np.zeros((count + 1, count + 1)), np.zeros(count + 1)
    # The order of each matrix's squared length, if X spanned none of it.
    typical = (structure.levels * pooled.level_information**2)[structure.entries.places[0]]
    for _ in range(1 + _PROBED_LEVELS * count // structure.levels.min()):
        noise = random.random(X.shape[0]) - 0.5
        weighted = noise * np.sqrt(pooled.weights)
        fitted = X.inner(weighted) @ root
        scores = sparsity.inner(weighted) - pooled.cross @ fitted
        directions = structure.directions(scores)
        whole, fixed = directions.T @ pooled.gram.times(directions), pooled.cross.T @ directions
        products[:-1, :-1] += whole - fixed.T @ fixed
        products[-1] += np.append(scores @ directions, noise @ noise - fitted @ fitted)
        sizes += np.append(whole.diagonal() + typical * np.mean(noise**2), noise @ noise)
    family = pooled.solution.family
    among = slice(count + bool(family.is_quadratic and family.learnt))
    lengths = np.sqrt(sizes[among] + TINY)
    values, vectors = np.linalg.eigh(products[among, among] / np.outer(lengths, lengths), "L")
    if values[0] < _DEPENDENT:
        raise InputError(_why_dependent(pooled, np.abs(vectors[:, 0]) > _INVOLVED))


def _why_dependent(pooled: Pooled, involved: Array) -> str:
    structure = pooled.structure
    rows, count = structure.entries.places[0], len(structure.entries)
    terms = [
        term
        for term, block in zip(structure.terms, structure.entries.blocks, strict=True)
        if involved[:count][(block.start <= rows) & (rows < block.stop)].any()
    ]
    names = listing([term.written for term in terms])
    if involved[count:].any():
        return (
            f"the variances of {names} cannot be told from the noise's, as the groups have too "
            "few rows each. Use fewer random effects, or a grouping with more rows a level."
        )
    if len(terms) > 1:
        return (
            f"the variances of {names} cannot be told apart, as they give the same groups the "
            "same effects. Leave one out, or write them as one term."
        )
    if len(terms[0].names) == 1:
        return (
            f"the variance of {names} cannot be estimated, as the other terms already fit an "
            f"effect for each level of {terms[0].label}. Make it fixed or random, not both."
        )
    return (
        f"the variances and correlations of {names} cannot all be estimated. Either a slope takes "
        f"one value within each level of {terms[0].label}, or the other terms already fit its "
        "effects. Leave that column out of the random term."
    )
