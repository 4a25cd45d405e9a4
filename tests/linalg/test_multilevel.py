"""Several random terms, nested and crossed, beside dense algebra."""

import numpy as np
import pytest
from scipy import linalg

from statreg.linalg.grouped import GroupedColumns
from statreg.linalg.levels import sparsity as patterns
from statreg.linalg.levels import stage
from statreg.linalg.levels.multilevel import GroupedGram, Multilevel
from statreg.linalg.levels.sparsity import Sparsity, nested_chain

N = 150
# For each term: its rows a level if it is nested, or else minus its levels; and its width.
DESIGNS = {
    "one": [(5, 2)],
    "nested": [(3, 2), (15, 1), (30, 3)],
    "crossed": [(-20, 1), (-12, 1), (-4, 1)],
    "crossed slopes": [(-20, 2), (-7, 3), (-4, 1)],
    "nested and crossed": [(3, 1), (15, 2), (-6, 2), (-3, 1)],
}


def terms_of(design, rng):
    terms = []
    for size, width in DESIGNS[design]:
        codes = np.arange(N) // size if size > 0 else rng.integers(0, -size, N)
        values = rng.normal(size=(width, N)) if width > 1 else None
        terms.append(GroupedColumns(codes, codes.max() + 2, values))  # the last level is empty
    return terms


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("method", ["pairs", "slabs", "sparse slabs"])
@pytest.mark.parametrize("least", [0.5, 1e-15])
def test_everything_is_as_with_dense_matrices(design, method, least, monkeypatch):
    monkeypatch.setattr(patterns, "_PAIR_COST", 0 if method == "pairs" else 10**6)
    monkeypatch.setattr(stage, "_SLAB_CELLS", 100)
    monkeypatch.setattr(stage, "_SPARSE_DENSITY", float(method == "sparse slabs"))
    rng = np.random.default_rng(0)
    terms, w = terms_of(design, rng), rng.uniform(0.5, 2, N)
    roots = [
        np.linalg.qr(rng.normal(size=(t.width, t.width)))[0] * np.geomspace(least, 2, t.width)
        for t in terms
    ]
    chain = nested_chain(terms)
    assert chain == [*range(max(sum(size > 0 for size, _ in DESIGNS[design]), 1))]
    sparsity = Sparsity(terms, len(chain))
    found = Multilevel(GroupedGram(sparsity, w), roots)

    Z = np.hstack([term.sparse().toarray() for term in terms])
    prior = linalg.block_diag(
        *(r @ r.T for r, t in zip(roots, terms, strict=True) for _ in range(t.levels))
    )
    V = np.diag(1 / w) + Z @ prior @ Z.T
    marginal = Z.T @ np.linalg.solve(V, Z)
    inverse, y = prior - prior @ marginal @ prior, rng.normal(size=N)
    assert found.log_determinant == pytest.approx(np.linalg.slogdet(V * w)[1])
    effects, scores = found.solved(sparsity.inner(w * y))
    assert effects == pytest.approx(inverse @ Z.T @ (w * y), abs=1e-10)
    assert scores == pytest.approx(Z.T @ np.linalg.solve(V, y), abs=1e-10)
    assert sparsity.quadratic(found.selected.flat) == pytest.approx((Z @ inverse * Z).sum(axis=1))
    places = sparsity.split(np.arange(sparsity.size))
    for own, gradient, variances in zip(
        places, found.selected.gradients, sparsity.own_places, strict=True
    ):
        blocks = own[:, :, None], own[:, None, :]
        assert gradient == pytest.approx(marginal[blocks].sum(axis=0))
        assert found.selected.flat[variances] == pytest.approx(inverse[blocks], abs=1e-10)
