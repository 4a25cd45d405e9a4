"""Which prior each term gets. Terms that share a strength make a group."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from statreg.bases.smooth import Smooth
from statreg.design.layout import Design
from statreg.design.source import ModelRows
from statreg.errors import InputError, listing
from statreg.formula.parse import parse
from statreg.formula.text import sides
from statreg.linalg import Array, PerRow
from statreg.linalg.blocks import Block, Source, total
from statreg.linalg.matrix import Matrix
from statreg.priors import Penalty, Prior, Ridge, Smoothing, as_prior

R = TypeVar("R", bound=ModelRows)


@dataclass(frozen=True, eq=False)
class Group:
    """Terms, by their places in the design, under one prior."""

    name: str
    terms: tuple[int, ...]
    prior: Prior
    # The terms that are standardised, and their columns' standard deviations.
    scaled: tuple[int, ...] = ()
    scales: PerRow = 1.0
    # No prior was asked for: this is its basis's own.
    is_default: bool = False
    # How many times the variance of a smooth is that of independent rows.
    design_effect: float = 1.0

    def is_smooth(self, design: Design) -> bool:
        """Whether its last term is a smooth. Any before that is a polynomial in the same input."""
        return isinstance(design.terms[self.terms[-1]].basis, Smooth)

    def label(self, design: Design) -> str:
        """Its terms. The `name` of a smooth, which is its key in `fit.prior`, is only the last."""
        return " + ".join(design.terms[at].name for at in sorted(self.terms))

    def with_prior(self, **values: Any) -> Group:
        return replace(self, prior=self.prior.with_values(**values))

    def column_scales(self, design: Design) -> Array:
        """What each coefficient is multiplied by before it is penalised; 0 outside the group."""
        scale = design.columns_of(self.terms).astype(float)
        scale[design.columns_of(self.scaled)] = self.scales
        return scale

    def unit(self, design: Design) -> Penalty:
        """The penalty at λ = 1."""
        scale, share = self.column_scales(design), self.prior.l1_ratio
        return Penalty(share * scale, (1 - share) * scale**2)

    def penalty(self, design: Design) -> Penalty:
        return self.unit(design).times(self.prior.lam or 0.0)


def combined(penalties: list[Penalty], width: int) -> Penalty:
    zero = np.zeros(width)
    return Penalty(sum((p.l1 for p in penalties), zero), sum((p.l2 for p in penalties), zero))


def penalty_of(groups: list[Group], design: Design) -> Penalty:
    return combined([group.penalty(design) for group in groups], len(design.names))


def columns_outside(groups: list[Group], design: Design) -> Array:
    return ~design.columns_of([at for group in groups for at in group.terms])


def flat_columns(groups: list[Group], design: Design) -> Array:
    """The mask of columns that will have no penalty, whatever is learnt."""
    flat = np.ones(len(design.names), bool)
    for group in groups:
        flat &= group.unit(design).free | (group.prior.lam == 0)
    return flat


def assign(design: Design, setting: Any) -> list[Group]:
    """The groups that the `prior=` argument stands for. Terms in none of them are flat."""
    terms = design.terms
    candidates = [
        at for at, t in enumerate(terms) if t.variables and t.columns.stop > t.columns.start
    ]
    if setting is not None and not isinstance(setting, Mapping):
        prior = as_prior(setting)
        return [Group("all terms", tuple(candidates), prior)] if candidates else []
    groups: list[Group] = []
    taken: set[int] = set()
    for key, value in (setting or {}).items():
        places = tuple(at for at in _named_terms(design, key) if at in candidates)
        if taken.intersection(places):
            raise InputError(f"the prior names a term of {key!r} twice.")
        if places and value is not None and not isinstance(value, Smoothing):
            taken.update(places)
            name = " + ".join(terms[at].name for at in places)
            groups.append(Group(name, places, as_prior(value)))
    for at in candidates:
        basis = terms[at].basis
        if basis is not None and at not in taken:
            by = None if basis.sparse else "evidence"
            prior = Ridge(standardize=False, by=by)
            groups.append(Group(terms[at].name, (at,), prior, is_default=True))
    return groups


def coded_for(groups: list[Group], rows: R) -> R:
    """The rows with their factors coded so that these priors treat all levels alike."""
    design = rows.design
    shrunk = [group for group in groups if group.prior.lam != 0]
    coded = design.with_penalised([at for group in shrunk for at in group.terms])
    return rows if coded is design else rows.with_design(coded)


def _named_terms(design: Design, key: Any) -> list[int]:
    """The terms that a key names, however it is spaced or its interactions are ordered."""
    names = [term.name for term in design.terms]
    if key == "Intercept" and design.has_intercept:
        raise InputError("the intercept is never penalised, so it takes no prior.")
    if key in names:
        return [names.index(key)]
    formula = design.formula
    places = {frozenset(term): at for at, term in enumerate(formula.terms)}
    try:
        named = parse(f"{sides(formula.text)[0]} ~ 0 + {key}", formula.columns).terms
        return [places[frozenset(term)] for term in named]
    except (InputError, KeyError):
        valid = listing([name for name in names if name != "Intercept"], 12)
        raise InputError(f"the prior names {key!r}, but the terms are {valid}.") from None


def standardised(groups: list[Group], rows: ModelRows) -> list[Group]:
    """The groups with their columns' scales, where their priors ask for them."""

    def wanted(group: Group) -> list[int]:
        asked = group.prior.standardize and group.prior.given_scale is None
        return [at for at in group.terms if asked and rows.design.terms[at].basis is None]

    scaled = [tuple(wanted(group)) for group in groups]
    if not any(scaled):
        return groups
    sd = column_sd(rows)
    return [
        replace(group, scaled=terms, scales=sd[rows.design.columns_of(terms)]) if terms else group
        for group, terms in zip(groups, scaled, strict=True)
    ]


def column_sd(rows: Source) -> Array:
    """Each column's weighted standard deviation, with divisor Σw; 1 for a constant column."""
    if rows.has_intercept:
        hessian = rows.cross_products.hessian
        sums = hessian.times(np.eye(1, rows.p)[0])
        square = hessian.diagonal / sums[0]
        variance = square - (sums / sums[0]) ** 2
    else:
        weight, sums = rows.sum(
            lambda b: (total(b.w, len(b.y)), b.X.inner(np.broadcast_to(b.w, len(b.y))))
        )
        mean, dense = sums / weight, ~rows.is_sparse

        def about_mean(block: Block) -> Array:
            X = Matrix(block.X.dense - mean[dense, None], block.X.sparse, block.X.is_sparse)
            return X.column_squares(block.w)

        variance = rows.sum(about_mean) / weight - np.where(dense, 0, mean**2)
        square = np.where(dense, 1e-16, 1) * mean**2
    return np.sqrt(np.where(variance > 1e-13 * square, variance, 1.0))
