"""A formula's random terms, arranged for the elimination and scaled for the search."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from statreg import limits
from statreg.design.grouping import GroupedTerm
from statreg.errors import InputError, listing
from statreg.linalg import Array, PerRow, triangular
from statreg.linalg.grouped import GroupedColumns
from statreg.linalg.matrix import Matrix
from statreg.linalg.sparsity import Sparsity, nested_chain
from statreg.tuning.mixed.variances import Entries, Variances

# A column that the term's earlier ones leave less of than this share is spanned by them.
_SPANNED = 1e-11


class Structure:
    """Z and the pattern of Σ.

    Terms on one grouping make one term of `sparsity`, with a block of Σ each. A term's columns are
    made orthonormal, so that no unit or origin of a slope matters to the search.
    """

    def __init__(self, terms: Sequence[GroupedTerm], columns: Sequence[GroupedColumns]) -> None:
        self.terms = terms
        # For each term, T: the user's effects are T times those of the orthonormal columns.
        self.changes = [_orthonormalising(*pair) for pair in zip(terms, columns, strict=True)]
        groupings = dict.fromkeys(term.grouping for term in terms)
        members = [[at for at, t in enumerate(terms) if t.grouping is g] for g in groupings]
        merged = [self._merged(places, columns) for places in members]
        chain = nested_chain(merged)
        order = [*chain, *(at for at in range(len(merged)) if at not in chain)]
        self.members, merged = [members[at] for at in order], [merged[at] for at in order]
        self._check_size(merged, len(chain))
        self.sparsity = Sparsity(merged, len(chain))
        self._check_size(merged, len(self.sparsity.stages))
        # The rows of Σ for each term of `sparsity`, and for each of the formula's.
        self.spans = _spans([term.width for term in merged])
        in_order = [at for places in self.members for at in places]
        self.entries = Entries(tuple(_spans([columns[at].width for at in in_order])))
        self.blocks = [self.entries.blocks[at] for at in np.argsort(in_order)]

    def _merged(self, places: list[int], columns: Sequence[GroupedColumns]) -> GroupedColumns:
        first = columns[places[0]]
        if len(places) == 1 and first.values is None:
            return first
        values = np.vstack([self.changes[at].T @ columns[at].entries for at in places])
        return GroupedColumns(first.codes, first.levels, values)

    def _check_size(self, merged: list[GroupedColumns], nested: int) -> None:
        if (count := sum(term.size for term in merged[nested:])) > limits.DENSE_COLUMNS:
            labels = [self.terms[places[0]].label for places in self.members]
            raise InputError(
                f"the random effects of {listing(labels[nested:])} cross those of {labels[0]}, and "
                f"there are {count:,} of them, past the limit of {limits.DENSE_COLUMNS:,}. Only "
                "the largest grouping, and those that it is nested in, may have more."
            )

    def roots(self, variances: Variances) -> list[Array]:
        return [variances.root[span, span] for span in self.spans]

    def joined(self, matrices: Sequence[Array]) -> Array:
        """A matrix of Σ's shape, from one for each term of `sparsity`."""
        whole = np.zeros((self.spans[-1].stop,) * 2)
        for span, matrix in zip(self.spans, matrices, strict=True):
            whole[span, span] = matrix
        return whole

    def outer(self, first: Array, second: Array | None = None) -> Array:
        """The sum over each term's levels of `first` times `second`ᵀ or itself, made symmetric."""
        products, second = [], first if second is None else second
        for one, other in zip(*map(self.sparsity.split, (first, second)), strict=True):
            summed = [0, *range(2, one.ndim)]
            products.append(np.tensordot(one, other, (summed, summed)))
        whole = self.joined(products)
        return (whole + whole.T) / 2

    def directions(self, scores: Array) -> Array:
        """(∂Σ/∂entry) a at every level, with a column for each entry."""
        basis, parts = self.entries.basis, zip(self.spans, self.sparsity.split(scores), strict=True)
        each = [np.dot(a, basis[:, s, s].T.reshape(a.shape[1], -1)) for s, a in parts]
        return np.concatenate([part.reshape(-1, len(basis)) for part in each])

    def cross(self, X: Matrix, weights: PerRow) -> Array:
        """ZᵀWX."""
        if self.sparsity.size * X.shape[1] > limits.CELLS:
            raise InputError(
                f"the products of {self.sparsity.size:,} random effects and {X.shape[1]:,} columns "
                f"are past the limit of {limits.CELLS:,} cells. Use fewer columns or levels."
            )
        cross = np.empty((self.sparsity.size, X.shape[1]))
        for term, rows in zip(self.sparsity.terms, self.sparsity.split(cross), strict=True):
            for at, values in enumerate(term.entries):
                rows[:, at] = X.grouped(term.codes, term.levels, values * weights).to_array()
        return cross

    def by_term(self, values: Array) -> list[Array]:
        """Values for Z's columns as levels × k × ..., for each of the formula's terms."""
        found = {}
        parts = zip(self.members, self.spans, self.sparsity.split(values), strict=True)
        for places, span, merged in parts:
            for at in places:
                block = self.blocks[at]
                found[at] = merged[:, block.start - span.start : block.stop - span.start]
        return [found[at] for at in sorted(found)]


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
