"""Cross-products of sparse columns, against the dense product."""

import numpy as np
import pytest
from scipy import sparse

from statreg.linalg.matrix import Matrix, as_array


@pytest.mark.parametrize("width", [12, 600])
@pytest.mark.parametrize("most", [0, 1, 2, 3, 4, 200])
def test_rows_with_any_number_of_entries(width, most):
    rng = np.random.default_rng(most)
    ranks = rng.random((80, width)).argsort(axis=1)
    entries = rng.normal(size=ranks.shape) * (ranks < rng.integers(most + 1, size=(80, 1)))
    X = Matrix(rng.normal(size=(1, 80)), sparse.csr_array(entries), np.arange(width + 1) != 3)
    dense, weights = X.to_array(), rng.random(80)
    np.testing.assert_allclose(as_array(X.gram(weights)), dense.T * weights @ dense, atol=1e-12)
