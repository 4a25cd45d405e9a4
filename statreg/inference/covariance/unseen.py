"""The noise that a sandwich cannot see: of what rests on a single cluster or row."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from scipy import linalg
from scipy import sparse as sp

from statreg.inference.aliasing import rounding_at
from statreg.inference.covariance.sandwich import FEW_DIRECTIONS, Meat
from statreg.inference.estimate import Estimate
from statreg.linalg import Array, triangular
from statreg.linalg.blocks import Block
from statreg.linalg.factored import Factored
from statreg.linalg.hashing import hashed
from statreg.linalg.matrix import Matrix
from statreg.solvers.rank import WELL_CONDITIONED

# Below this share of the noise's variance, the scores' variance may be the solver's tolerance.
_NO_SCORES = 1e-6
# And below this, chance is an unlikely cause.
_ROUNDING = 1e-13


def unseen_variance(
    fitted: Estimate, bread: Factored, meat: Meat, column: str | None = None
) -> Factored | None:
    """The classical covariance of what rests on a single cluster or row; None if nothing does.

    If Xv is zero outside one cluster, as a dummy nested in the clusters is, the fit makes that
    cluster's scores sum to zero along v. The sandwich then sees none of that noise, and the
    variance of cᵀβ is too small by construction whenever cᵀv is not zero. These are the directions
    in which a cluster's block of the hat matrix has an eigenvalue of 1.

    `meat` is for the clusters of `column`. With no column, each row is a cluster.
    """
    if not (fitted.df_resid and fitted.dispersion > 0):
        return None
    basis, scores, base = bread.left, meat.whitened, None
    if bread.base is not None:
        # A large factor's levels are too many for a basis, but each one's own scores tell.
        variances = bread.base.diagonal()
        levels, nested = variances > 0, np.zeros(len(variances), bool)
        nested[levels] = meat.level_squares() * variances[levels] < _ROUNDING * fitted.dispersion
        nested &= fitted.penalty.free
        base = sp.diags_array(variances * nested) if nested.any() else None
        if (crossing := levels & ~nested).any():
            # The others leave the basis, but for their sum: the intercept less that sum is the
            # reference level's dummy.
            total = crossing / np.sqrt((1 / variances[crossing]).sum())
            change = np.column_stack([-basis * crossing[:, None], total])
            basis = np.column_stack([basis, np.zeros(len(basis))]) + change
            scores = meat.in_basis(change[levels])
    basis = _without_scores(basis, scores, fitted.dispersion)
    if basis.size:
        basis = _within_one_cluster(fitted, column, basis)
    if not basis.size and base is None:
        return None
    return Factored(basis, basis, base, fitted.dispersion)


def _without_scores(basis: Array, meat: Array, dispersion: float) -> Array:
    """The directions in which every cluster's scores sum to zero. Most fits have none."""
    least = _NO_SCORES * max(dispersion, meat.diagonal().max(initial=0.0))
    if triangular.cholesky(meat - least * np.eye(len(meat))) is not None:
        return basis[:, :0]
    return basis @ linalg.eigh(meat, subset_by_value=(-np.inf, least), check_finite=False)[1]


def _within_one_cluster(fitted: Estimate, column: str | None, basis: Array) -> Array:
    """The directions v, orthonormal under XᵀWX, for which Xv is zero outside one cluster.

    Give each cluster a random number r. Such a v is an eigenvector of XᵀWrX against XᵀWX, and r
    has no variance over the rows when they are weighted by W(Xv)².
    """
    assert fitted.inverse is not None
    inflation = fitted.inverse.inflation
    whiten = basis.shape[1] <= FEW_DIRECTIONS or inflation > WELL_CONDITIONED
    grams = partial(_moments, fitted.with_rows(None), basis if whiten else None)
    if column is None:
        moments = fitted.rows.sum(lambda b: grams(b, hashed(b.start + np.arange(len(b.y)))))
    else:
        moments = fitted.rows.sum_with_clusters(column, grams)
    if not whiten:
        moments = tuple(basis.T @ (moment @ basis) for moment in moments)
    # A prior belongs to no cluster, so it counts as rows at both ends of r's range.
    prior = (basis.T * fitted.penalty.l2) @ basis
    means, vectors = linalg.eigh(moments[1] + prior / 2, moments[0] + prior)
    variances = np.einsum("ij,ij->j", vectors, (moments[2] + prior / 2) @ vectors) - means**2
    return basis @ vectors[:, variances < rounding_at(1.0 if whiten else inflation)]


def _moments(fitted: Estimate, basis: Array | None, block: Block, hashes: Array) -> tuple[Any, ...]:
    """XᵀWX, XᵀWrX and XᵀWr²X, in the basis if one is given."""
    w, r = fitted.information(block), hashes / 2.0**64
    X = block.X if basis is None else Matrix(block.X.times(basis).T)
    return X.gram(w), X.gram(w * r), X.gram(w * r * r)
