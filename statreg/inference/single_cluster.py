"""Combinations of coefficients that rest on a single cluster, and so have no clustered variance.

If Xv is zero outside one cluster, as a dummy nested in the clusters is, the fit makes that
cluster's scores sum to zero along v. The sandwich then sees none of that noise, and the variance
of cᵀβ is too small by construction whenever cᵀv is not zero. These are the directions in which a
cluster's block of the hat matrix has an eigenvalue of 1.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from scipy import linalg
from scipy import sparse as sp

from statreg.families import Family
from statreg.inference.estimate import Estimate
from statreg.linalg import EPSILON, Array, triangular
from statreg.linalg.blocks import Block
from statreg.linalg.factored import Factored
from statreg.linalg.matrix import Matrix
from statreg.solvers.rank import WELL_CONDITIONED

# Below this share of the noise's variance, the scores' variance may be the solver's tolerance.
_NO_SCORES = 1e-6
# Up to this many directions, it costs less to whiten the rows than their cross-products.
_FEW_DIRECTIONS = 50


def unseen_variance(fitted: Estimate, column: str, sums: Matrix) -> Factored | None:
    """The part of the classical covariance that lies in such directions; None if there are none.

    `sums` holds the sum of the scores in each cluster of `column`.
    """
    inverse = fitted.inverse
    assert inverse is not None
    if not (fitted.df_resid and fitted.dispersion > 0):
        return None
    basis, base = inverse.matrix.left, inverse.matrix.base
    if base is not None:
        # A large factor's levels are too many for a basis, but each is plainly nested or not.
        levels = base.diagonal() > 0
        nested = levels & fitted.penalty.free & (_clusters_reached(sums) <= 1)
        if (crossing := levels & ~nested).any():
            # Their sum stays, since the reference level is the intercept less all the others.
            length = np.linalg.norm(inverse.norms[crossing])
            basis = np.column_stack([basis * ~crossing[:, None], crossing / length])
        base = sp.diags_array(base.diagonal() * nested) if nested.any() else None
    basis = _without_scores(basis, sums, fitted.dispersion)
    if basis.size:
        basis = _within_one_cluster(fitted, column, basis)
    return (
        Factored(basis, basis, base, fitted.dispersion) if basis.size or base is not None else None
    )


def joined(first: Factored, second: Factored) -> Factored:
    """The unseen variance of two ways of clustering."""
    root = np.hstack([first.left, second.left])
    bases = [part.base for part in (first, second) if part.base is not None]
    return Factored(root, root, sum(bases[1:], bases[0]) if bases else None, first.scale)


def _clusters_reached(sums: Matrix) -> Array:
    """For each sparse column, the number of clusters in which it has scores."""
    counts = np.zeros(sums.shape[1], int)
    counts[sums.is_sparse] = np.bincount(sums.sparse.indices, minlength=sums.sparse.shape[1])
    return counts


def _without_scores(basis: Array, sums: Matrix, dispersion: float) -> Array:
    """The directions in which every cluster's scores sum to zero. Most fits have none."""
    whitened = sums.times(basis)
    meat = whitened.T @ whitened
    least = _NO_SCORES * max(dispersion, meat.diagonal().max(initial=0.0))
    if triangular.cholesky(meat - least * np.eye(len(meat))) is not None:
        return basis[:, :0]
    values, vectors = np.linalg.eigh(meat)
    return basis @ vectors[:, values <= least]


def _within_one_cluster(fitted: Estimate, column: str, basis: Array) -> Array:
    """The directions v, orthonormal under XᵀWX, for which Xv is zero outside one cluster.

    Give each cluster a random number r. Such a v is an eigenvector of XᵀWrX against XᵀWX, and r
    has no variance over the rows when they are weighted by W(Xv)².
    """
    assert fitted.inverse is not None
    inflation = fitted.inverse.inflation
    whiten = basis.shape[1] <= _FEW_DIRECTIONS or inflation > WELL_CONDITIONED
    grams = partial(_moments, fitted.family, fitted.solution.coef, basis if whiten else None)
    moments = fitted.rows.sum_with_clusters(column, grams)
    if not whiten:
        moments = [basis.T @ (moment @ basis) for moment in moments]
    # A prior belongs to no cluster, so it counts as rows at both ends of r's range.
    prior = (basis.T * fitted.penalty.l2) @ basis
    means, vectors = linalg.eigh(moments[1] + prior / 2, moments[0] + prior)
    variances = np.einsum("ij,ij->j", vectors, (moments[2] + prior / 2) @ vectors) - means**2
    rounding = 1e-11 + 100 * EPSILON * (1.0 if whiten else inflation)
    return basis @ vectors[:, variances < rounding]


def _moments(
    family: Family, coef: Array, basis: Array | None, block: Block, hashes: Array
) -> tuple[Any, ...]:
    """XᵀWX, XᵀWrX and XᵀWr²X, in the basis if one is given."""
    w, r = family.information(block.y, block.eta(coef), block.w), hashes / 2.0**64
    X = block.X if basis is None else Matrix(block.X.times(basis).T)
    return X.gram(w), X.gram(w * r), X.gram(w * r * r)
