"""The elimination of a grouped term, beside dense algebra."""

import numpy as np
import pytest
from scipy import linalg, sparse

from statreg.linalg.grouped import GroupedColumns
from statreg.linalg.levels.schur import Elimination, inverted


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("flat", [True, False])
def test_solves_and_determinants_are_those_of_the_dense_matrix(width, flat):
    rng = np.random.default_rng(width)
    n = 200
    w, values = rng.uniform(0.5, 2, n), rng.normal(size=(width, n)) if width > 1 else None
    terms = [GroupedColumns(rng.integers(0, 9, n), 9, values)]
    terms += [GroupedColumns(rng.integers(0, levels, n), levels) for levels in (5, 3)]
    root = None if flat else rng.normal(size=(width, width))
    precision = np.zeros((width, width)) if flat else np.linalg.inv(root @ root.T)
    Z = np.hstack([term.sparse().toarray() for term in terms])
    dense = Z.T * w @ Z + linalg.block_diag(*[precision] * 9, np.eye(8))

    table, size = sparse.csr_array(Z.T * w @ Z), terms[0].size
    blocks, cross, rest = terms[0].blocks(w), table[:size, size:], table[size:, size:]
    first = Elimination.of(blocks, cross, root)
    complement, right = first.complement(rest).toarray(), rng.normal(size=(len(dense), 2))
    solved = first.solve(right, lambda side: np.linalg.solve(complement + np.eye(8), side))
    assert solved == pytest.approx(np.linalg.solve(dense, right))
    expected = np.linalg.slogdet(dense)[1] - (0 if flat else 9 * np.linalg.slogdet(precision)[1])
    found = first.log_determinant + np.linalg.slogdet(complement + np.eye(8))[1]
    assert found == pytest.approx(expected)


def test_a_spanned_or_empty_column_is_left_out():
    inverse, _, rank = inverted(np.array([[[2.0, 4], [4, 8]], [[0, 0], [0, 4]]]))
    assert rank == 2
    assert inverse.tolist() == [[[0.5, 0], [0, 0]], [[0, 0], [0, 0.25]]]


def test_nesting_has_a_direction():
    fine, coarse = (GroupedColumns(np.arange(12) // size, 12 // size) for size in (2, 6))
    assert fine.is_nested_in(coarse)
    assert not coarse.is_nested_in(fine)
