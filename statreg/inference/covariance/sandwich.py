"""The parts of a sandwich covariance B M B: bread, meat and product."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse as sp

from statreg.errors import InputError
from statreg.families import Quantile
from statreg.inference.estimate import Estimate
from statreg.linalg import Array
from statreg.linalg.blocks import Block, add
from statreg.linalg.factored import Factored, Unwhitened
from statreg.linalg.hessian import ExplicitHessian
from statreg.linalg.matrix import Matrix, as_array
from statreg.linalg.products import product
from statreg.solvers.inverse import invert
from statreg.solvers.rank import WELL_CONDITIONED, reliable_inverse

TOO_EXTREME = (
    "fewer rows lie beyond this quantile than the fit has coefficients, so the noise's density "
    "there is unknown. Use more rows, fewer terms or a tau nearer 0.5."
)
# Neighbouring quantiles closer than this share of the noise's scale meet, and give no density.
_CROSSING = 1e-8
# Up to this many directions, it costs less to whiten the rows than their cross-products.
FEW_DIRECTIONS = 50


class Meat(NamedTuple):
    """The scores' cross-products, in the whitened columns XS and a large factor's own."""

    whitened: Array
    cross: Any = None
    factor: Any = None
    # Parts of `factor` that are kept as (weight, U) for weight UᵀU, which would be dense.
    thin: list[tuple[float, Array]] = []  # noqa: RUF012

    def times(self, by: float) -> Meat:
        cross, factor = (None if part is None else part * by for part in (self.cross, self.factor))
        return Meat(self.whitened * by, cross, factor, [(size * by, U) for size, U in self.thin])

    def level_squares(self) -> Array:
        """The diagonal of the large factor's block."""
        return self.factor.diagonal() + sum(size * np.square(U).sum(0) for size, U in self.thin)

    def in_basis(self, levels: Array) -> Array:
        """The meat of the whitened columns and a zero one, each plus some of the large factor's."""
        half = levels.T @ (np.pad(self.cross, ((0, 0), (0, 1))) + self.factor @ levels / 2)
        thin = sum(size * (U @ levels).T @ (U @ levels) for size, U in self.thin)
        return np.pad(self.whitened, (0, 1)) + half + half.T + thin


def meat_of(scores: Matrix, bread: Factored) -> Meat:
    if meat := _from_sparse_gram(scores, bread):
        return meat
    # Whitening before squaring keeps the digits that an ill-conditioned design would lose.
    Z = scores.times(bread.right)
    if bread.base is None:
        return Meat(Z.T @ Z)
    own = scores.columns(bread.base.diagonal() > 0)
    count, width = own.shape
    pairs = 0.0 if own.sparse is None else np.square(np.diff(own.sparse.indptr), dtype=float).sum()
    if min(pairs, width**2) > 2 * count * width:
        # A few clusters that each cut across many levels, as years do across firms.
        return Meat(Z.T @ Z, own.inner(Z), sp.csr_array((width, width)), [(1.0, own.to_array())])
    return Meat(Z.T @ Z, own.inner(Z), sp.csr_array(own.gram()))


def _from_sparse_gram(scores: Matrix, bread: Factored) -> Meat | None:
    """Sᵀ(XᵀX)S, for many sparse rows and a wide S. None if that saves nothing or loses digits."""
    if isinstance(bread, Unwhitened):
        return _of_gram(sp.csr_array(scores.gram()), bread)
    root, sparse = bread.right, scores.sparse
    if sparse is None or not scores.shape[0] > 2 * root.shape[1] > 4 * FEW_DIRECTIONS:
        return None
    if np.diff(sparse.indptr).max() + len(scores.dense) > FEW_DIRECTIONS:
        return None
    gram = sp.csr_array(scores.gram())
    meat, cancelled = _of_gram(gram, bread), np.einsum("j,jk,jk->k", gram.diagonal(), root, root)
    return None if cancelled.max() > WELL_CONDITIONED * meat.whitened.diagonal().mean() else meat


def _of_gram(gram: Any, bread: Factored) -> Meat:
    half = product(gram, bread.right)
    whitened = as_array(bread.right.T @ half)
    if bread.base is None:
        return Meat(whitened)
    own = bread.base.diagonal() > 0
    return Meat(whitened, as_array(half[own]), gram[own][:, own])


def meat_of_diagonal(diagonal: Array, bread: Factored) -> Meat:
    """A diagonal matrix, such as a ridge penalty, as a meat."""
    whitened = (bread.right.T * diagonal) @ bread.right
    if bread.base is None:
        return Meat(whitened)
    own = bread.base.diagonal() > 0
    cross = diagonal[own, None] * bread.right[own]
    return Meat(whitened, cross, sp.diags_array(diagonal[own], format="csr"))


def sandwich_product(bread: Factored, meat: Meat) -> Factored:
    """B M B. For B = D + LRᵀ with D diagonal, it is DMD + (DMR)Lᵀ + L(DMR)ᵀ + L(RᵀMR)Lᵀ."""
    root = bread.left
    left = bread.left_times(meat.whitened)
    if bread.base is None:
        return Factored(left, root)
    diagonal = bread.base.diagonal()
    spread = sp.diags_array(diagonal).tocsc()[:, np.flatnonzero(diagonal)]
    cross = spread @ meat.cross
    lefts, rights = [left + cross, root], [root, cross]
    for weight, U in meat.thin:
        rights.append(spread @ U.T)
        lefts.append(weight * rights[-1])
    return Factored(np.hstack(lefts), np.hstack(rights), (spread @ meat.factor @ spread.T).tocsr())


def sandwich(fitted: Estimate, bread: Factored, meat: Meat, factor: float = 1.0) -> Factored:
    """B (meat + φP) B. With a prior, that is the posterior if the noise model does hold."""
    if not fitted.df_resid:
        return bread.scaled(np.nan)
    meat = meat.times(factor)
    if fitted.is_map:
        meat = add(meat, meat_of_diagonal(prior_meat(fitted), bread))
    if prior := fitted.pseudo_data:
        # Rows that separate have no residuals, so their noise is seen only in the pseudo-data.
        coef = fitted.coef
        meat = add(meat, fitted.rows.sum(lambda b: meat_of(prior.spread(b, b.eta(coef)), bread)))
    return fitted.widened(sandwich_product(bread, meat))


def prior_meat(fitted: Estimate) -> Array:
    """The diagonal of D φP, as in `with_dependent_prior`, for the D of any sampling weights."""
    return fitted.rows.design_effect * fitted.dispersion * fitted.penalty.l2


def with_dependent_prior(fitted: Estimate, root: Array, meat: Array) -> Array:
    """A meat in the whitened columns X `root`, plus what dependent rows add to the prior's part.

    A penalty that suits rows whose scores vary D times as much as independent ones' stands for a
    prior with D times the variance, so the bias that it leaves has D φP for a meat and not φP.
    """
    if not fitted.is_map:
        return meat
    prior = (root.T * fitted.penalty.l2) @ root
    # XᵀWX is I − P in these columns, and D is measured in the directions that the prior shrinks.
    independent = fitted.dispersion * (np.trace(prior) - np.vdot(prior, prior))
    effect = np.vdot(meat, prior) / independent if independent > 0 else 1.0
    return meat + max(effect - fitted.rows.design_effect, 0) * fitted.dispersion * prior


def why_no_inverse(fitted: Estimate) -> str:
    """The end of a message, for a fit whose `inverse` is None."""
    if fitted.interpolates:
        return (
            "the fit passes through most of its rows, which leaves too few residuals to tell the "
            "noise's density. Use a stronger prior."
        )
    return "the fit has too many rows and columns to factorise, and its edf is an estimate."


def why_no_sandwich(fitted: Estimate) -> str | None:
    """The end of a message, for a fit that has no bread."""
    if fitted.has_l1:
        return "an L1 prior chose the columns by looking at the response."
    if fitted.inverse is None:
        return why_no_inverse(fitted)
    if fitted.inverse.matrix.left is not fitted.inverse.matrix.right:
        return "the fit has far more columns than rows."
    return None


def rows_beyond(fitted: Estimate) -> float:
    """How many rows a coefficient has on a quantile's thinner side, to tell its density by."""
    tau = fitted.family.target_quantile
    return np.inf if tau is None or fitted.is_map else fitted.nobs * min(tau, 1 - tau) / fitted.edf


def robust_bread(fitted: Estimate, name: str) -> Factored:
    if why := why_no_sandwich(fitted):
        raise InputError(f"{name} cannot be computed: {why}")
    assert fitted.inverse is not None
    observed = observed_bread(fitted)
    if observed is None and rows_beyond(fitted) < 1:
        raise InputError(f"{name} cannot be computed: {TOO_EXTREME}")
    return observed or fitted.inverse.matrix


def unwhitened_bread(fitted: Estimate, bread: Factored) -> Unwhitened | None:
    """The same bread, in the form that suits many sparse rows; None if these are not such."""
    inverse, rows = fitted.inverse, fitted.rows
    assert inverse is not None
    if bread is not inverse.matrix or inverse.lift is None or fitted.effects:
        return None
    rank, dense = bread.left.shape[1], rows.p - rows.is_sparse.sum()
    is_cheaper = dense < FEW_DIRECTIONS < rank and fitted.nobs > 2 * rank
    return inverse.unwhitened() if is_cheaper and inverse.inflation < WELL_CONDITIONED else None


def dense_root(bread: Factored, levels: Array | None = None) -> Array:
    """S with SSᵀ = B: with a column for each of a large factor's levels, or for those of a mask."""
    if bread.base is None:
        return bread.left
    variances = bread.base.diagonal()
    chosen = np.flatnonzero(variances if levels is None else levels)
    own = np.zeros((len(variances), len(chosen)))
    own[chosen, np.arange(len(chosen))] = np.sqrt(variances[chosen])
    return np.hstack([bread.left, own])


def observed_bread(fitted: Estimate) -> Factored | None:
    """The inverse of the observed curvature, or None if that is singular."""
    assert fitted.inverse is not None
    if not fitted.family.is_robust:
        return fitted.inverse.matrix
    curvature = _observed_curvature(fitted)

    def grams(block: Block) -> tuple[ExplicitHessian, list[Any]]:
        weights = curvature(block)
        negative = [block.X.gram(np.maximum(-weights, 0))] if weights.min(initial=0) < 0 else []
        return ExplicitHessian(block.X.gram(np.maximum(weights, 0))), negative

    hessian, negative = fitted.rows.sum(grams)
    l2, active = fitted.penalty.l2, fitted.active
    if negative:
        hessian = ExplicitHessian(hessian.matrix - sum(negative))
        inverse = invert(hessian, l2, fitted.rows.largest_factor, active)
    else:
        weighted = fitted.rows.mapped(lambda block: block._replace(w=curvature(block)))
        inverse = reliable_inverse(weighted, hessian, l2, active)
    return inverse.matrix if np.array_equal(inverse.kept, fitted.inverse.kept) else None


def _observed_curvature(fitted: Estimate) -> Callable[[Block], Array]:
    family, coef = fitted.family, fitted.coef
    if not isinstance(family, Quantile):
        return lambda block: np.asarray(
            family.derivatives(block.y, block.eta(coef), block.w)[1], float
        )
    # Hendricks and Koenker: a row's density is 2h over the gap between its quantiles at τ ± h.
    step = family.bandwidth(fitted.nobs / fitted.rows.design_effect)
    low, high = (
        fitted.refit(fitted.rows, family.with_values(tau=family.tau + side), warm=True).coef
        for side in (-step, step)
    )

    def curvature(block: Block) -> Array:
        gap = block.X.times(high - low)
        apart = gap * block.w > _CROSSING * family.scale
        return np.divide(4 * step * block.w, gap, out=np.zeros(len(gap)), where=apart)

    return curvature
