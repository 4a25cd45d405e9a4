"""A formula's random terms, arranged for the elimination and scaled for the search."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from statreg import limits
from statreg.design.grouping import GroupedTerm, Grouping
from statreg.errors import InputError, listing
from statreg.linalg import Array, triangular
from statreg.linalg.grouped import GroupedColumns
from statreg.linalg.levels.schur import summed_products
from statreg.linalg.levels.sparsity import Sparsity, nested_chain
from statreg.tuning.mixed.variances import Entries

# A column that the term's earlier ones leave less of than this share is spanned by them.
_SPANNED = 1e-11
# A term is left in the core if it has this few columns, or would add more than these to another.
_SMALL_CORE, _MOST_COPIES = 100, 24


class _Merged(NamedTuple):
    """Some of the formula's terms as one, on the levels of the first."""

    columns: GroupedColumns
    # For each of its k columns, the row of Σ, and which independent copy of that effect it is.
    rows: Array
    copies: Array
    # For each of those terms, its effects' places among `columns`, as levels × its width.
    places: dict[int, Array]

    @classmethod
    def of(cls, at: int, columns: GroupedColumns, block: slice) -> _Merged:
        places = np.arange(columns.size).reshape(columns.levels, -1)
        rows = np.arange(block.start, block.stop)
        return cls(columns, rows, np.zeros(len(rows), int), {at: places})

    def slots_in(self, outer: _Merged) -> tuple[Array, Array]:
        """For each level, the level of `outer` that holds it, and its rank among those there."""
        parents = np.zeros(self.columns.levels, np.intp)
        parents[self.columns.codes] = outer.columns.codes
        order, slots = np.argsort(parents, kind="stable"), np.empty(len(parents), np.intp)
        slots[order] = np.arange(len(order)) - np.searchsorted(parents[order], parents[order])
        return parents, slots

    def with_inner(self, inner: _Merged) -> _Merged:
        """This term, and in further columns each level of one that is nested in it."""
        (parents, slots), own, other = inner.slots_in(self), self.columns, inner.columns
        count, in_rows = slots.max() + 1, slots[other.codes]
        values = np.vstack([own.entries, *(other.entries * (in_rows == c) for c in range(count))])
        places = {}
        for at, old in self.places.items():
            places[at] = old // own.width * len(values) + old % own.width
        for at, old in inner.places.items():
            level, column = np.divmod(old, other.width)
            places[at] = (
                parents[level] * len(values) + own.width + slots[level] * other.width + column
            )
        first = self.copies.max() + 1 + np.arange(count)[:, None] * (inner.copies.max() + 1)
        rows, copies = np.tile(inner.rows, count), (first + inner.copies).ravel()
        merged = GroupedColumns(own.codes, own.levels, values)
        return _Merged(merged, np.append(self.rows, rows), np.append(self.copies, copies), places)


class Structure:
    """Z and the pattern of Σ, which has a block for each of the formula's terms.

    A term's columns are made orthonormal, so that no unit or origin of a slope matters to the
    search. Terms on one grouping make one term of `sparsity`.
    """

    def __init__(self, terms: Sequence[GroupedTerm], columns: Sequence[GroupedColumns]) -> None:
        self.terms, self.entries = terms, Entries(tuple(_spans([Z.width for Z in columns])))
        # For each term, T: the user's effects are T times those of the orthonormal columns.
        self.changes = [_orthonormalising(*pair) for pair in zip(terms, columns, strict=True)]
        by_grouping: dict[Grouping, _Merged] = {}
        for at, (term, Z) in enumerate(zip(terms, columns, strict=True)):
            Z = Z if Z.values is None else replace(Z, values=self.changes[at].T @ Z.values)
            alone, earlier = (
                _Merged.of(at, Z, self.entries.blocks[at]),
                by_grouping.get(term.grouping),
            )
            by_grouping[term.grouping] = earlier.with_inner(alone) if earlier else alone
        merged, nested = _in_order([*by_grouping.values()])
        self._check_size(merged, nested)
        self.sparsity = Sparsity([part.columns for part in merged], nested)
        self._check_size(merged, len(self.sparsity.stages))
        starts = zip(merged, self.sparsity.starts, strict=False)
        places = {at: start + own for part, start in starts for at, own in part.places.items()}
        # For each term, its effects' places among Z's columns, as levels × k.
        self.places = [places[at] for at in sorted(places)]
        # For each row of Σ, the number of levels that have its effect.
        self.levels = np.concatenate([np.full(Z.width, Z.levels) for Z in columns])
        # For each term of `sparsity`: what picks its rows of Σ, and which pairs of them covary.
        identity = np.eye(len(self.levels))
        self._picks = [(identity[p.rows], p.copies[:, None] == p.copies) for p in merged]

    def _check_size(self, merged: list[_Merged], nested: int) -> None:
        if (count := sum(part.columns.size for part in merged[nested:])) > limits.DENSE_COLUMNS:
            labels = [self.terms[min(part.places)].label for part in merged]
            raise InputError(
                f"the random effects of {listing(labels[nested:])} cross those of {labels[0]}, and "
                f"there are {count:,} of them, past the limit of {limits.DENSE_COLUMNS:,}. Only "
                "the largest grouping, and those that it is nested in, may have more."
            )

    def spread(self, matrix: Array) -> list[Array]:
        """From a matrix of Σ's shape, or several, one for each term of `sparsity`."""
        return [pick @ matrix @ pick.T * together for pick, together in self._picks]

    def joined(self, matrices: Sequence[Array]) -> Array:
        """The adjoint of `spread`, which gathers a gradient."""
        pairs = zip(self._picks, matrices, strict=True)
        first, *others = (pick.T @ (each * together) @ pick for (pick, together), each in pairs)
        return sum(others, first)

    def outer(self, first: Array, second: Array) -> Array:
        """The sum over each term's levels of `first` times `second`ᵀ, made symmetric."""
        split = self.sparsity.split
        whole = self.joined([*map(summed_products, split(first), split(second))])
        return (whole + whole.T) / 2

    def directions(self, scores: Array) -> Array:
        """(∂Σ/∂entry) a at every level, with a column for each entry."""
        parts = zip(self.spread(self.entries.basis), self.sparsity.split(scores), strict=True)
        each = [np.dot(a, basis.T.reshape(a.shape[1], -1)) for basis, a in parts]
        return np.concatenate([part.reshape(-1, len(self.entries)) for part in each])


def _in_order(merged: list[_Merged]) -> tuple[list[_Merged], int]:
    """The terms with a nested chain first, and that chain's length.

    In a split plot, subject:a crosses subject:b, but only within a subject. A large term with so
    few levels in each of a chain's is held as further columns of that, and stays out of the core.
    """
    places = nested_chain([part.columns for part in merged])
    chain, core = [merged[at] for at in places], []
    for part in (part for at, part in enumerate(merged) if at not in places):
        for at, outer in enumerate(chain if part.columns.size > _SMALL_CORE else ()):
            copies = (part.slots_in(outer)[1].max() + 1) * part.columns.width
            if copies <= _MOST_COPIES and part.columns.is_nested_in(outer.columns):
                chain[at] = outer.with_inner(part)
                break
        else:
            core.append(part)
    return [*chain, *core], len(chain)


def _spans(widths: list[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise([0, *accumulate(widths)])]


def _orthonormalising(term: GroupedTerm, columns: GroupedColumns) -> Array:
    """T, such that the term's columns times T are uncorrelated, each with a mean square of 1."""
    if columns.values is None:
        return np.ones((1, 1))
    factor = triangular.triangle(columns.values.T) / len(columns.codes) ** 0.5
    spanned = np.abs(factor.diagonal()) <= _SPANNED * np.linalg.norm(factor, axis=0)
    if spanned.any():
        raise InputError(
            f"the random slope of {term.names[spanned.argmax()]} by {term.label} cannot be told "
            "from the term's other columns, as it is constant or a combination of them. Leave it "
            "out of the term."
        )
    return triangular.inverse(factor)
