"""The degrees of freedom of CR2: Satterthwaite's, and Hotelling's T² for joint tests.

CR2's estimate of cov(sᵀβ, tᵀβ) is a sum over the clusters g of products of two terms, each linear
in the noise. Under the working model, let P_gh[s, t] be the covariance of cluster g's term for s
with cluster h's for t. The estimate then has the mean Σ P_gg, and for normal noise the variances of
its entries add up to Σ_gh tr(P_gh)² + tr(P_gh²) (Tipton and Pustejovsky 2015).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from statreg.inference.satterthwaite import Denominator, Satterthwaite
from statreg.linalg import Array
from statreg.linalg.blocks import spans

# Contrasts are taken in batches whose arrays have this many cells.
_CELLS_AT_ONCE = 2_000_000
# Past this many operations, a joint test bounds its smallest terms and does not sum them.
_MOST_WORK = 1e9
# `Moments` has the fourth power of the columns for its size. It subtracts terms that grow as the
# fourth power of the inflation, which must leave some digits.
_MOST_COLUMNS, _MOST_INFLATION = 16, 100.0


@dataclass(frozen=True, eq=False)
class ClusterDf(Satterthwaite):
    basis: Array
    # The prior's share of the covariance, which is known and adds to the mean alone.
    prior: Array
    # A bound on the df, which a saved fit of two-way clusters may have.
    most: float

    def _mean(self) -> Array:
        """Σ P_gg."""
        raise NotImplementedError

    def _variances(self, contrasts: Array) -> Array:
        """Σ_gh P_gh², for each contrast alone."""
        raise NotImplementedError

    def _total_variance(self, contrasts: Array) -> float:
        """Σ_gh tr(P_gh)² + tr(P_gh²)."""
        raise NotImplementedError

    def of_each(self, contrasts: Array) -> Array:
        contrasts = contrasts / np.abs(contrasts).max(axis=1, keepdims=True)
        means = np.einsum("ck,ck->c", contrasts @ (self._mean() + self.prior), contrasts)
        return np.minimum(means**2 / self._variances(contrasts), self.most)

    def of_all(self, contrasts: Array) -> Denominator:
        """The Wishart law with the same total variance has η df."""
        count, rows = len(contrasts), np.linalg.qr(contrasts.T)[0].T
        values, vectors = np.linalg.eigh(rows @ (self._mean() + self.prior) @ rows.T)
        if len(values) < count or not values[0] > 0:
            return Denominator(np.nan, np.nan)
        variance = self._total_variance((vectors / np.sqrt(values)).T @ rows)
        if not variance > 0:  # lost to rounding, beside a row of extreme leverage
            return Denominator(np.nan, np.nan)
        eta = count * (count + 1) / variance
        return Denominator.hotelling(min(eta, self.most), count)


@dataclass(frozen=True, eq=False)
class ByCluster(ClusterDf):
    """From each cluster's U, on the eigenvectors of B = I + UCUᵀ; its B^-½; and C.

    With z = Uc for a contrast c, and b = UᵀB^-½z, P_gg is zᵀz, and else P_gh is b_gᵀ C b_h.
    """

    rows: Array
    inflation: Array
    middle: Array

    def _terms(self, contrasts: Array) -> tuple[Array, Array]:
        """z and b: clusters × contrasts × their length."""
        z = contrasts @ self.rows[..., : contrasts.shape[1]].transpose(0, 2, 1)
        return z, (z * self.inflation[:, None]) @ self.rows

    def _mean(self) -> Array:
        rows = self.rows.reshape(-1, len(self.middle))[:, : len(self.prior)]
        return rows.T @ rows

    def _variances(self, contrasts: Array) -> Array:
        step = max(_CELLS_AT_ONCE // (len(self.rows) * len(self.middle)), 1)
        found = []
        for chosen in spans(len(contrasts), step):
            z, b = self._terms(contrasts[chosen])
            within = np.square(np.einsum("gcr,gcr->gc", z, z)).sum(axis=0)
            b = np.ascontiguousarray(b.transpose(1, 0, 2))
            found.append(within + _between(b, b @ self.middle))
        return np.concatenate(found)

    def _total_variance(self, contrasts: Array) -> float:
        z, b = self._terms(contrasts)
        (clusters, count, width), c = b.shape, b @ self.middle
        own = z @ z.transpose(0, 2, 1)
        total = np.square(np.trace(own, axis1=1, axis2=2)).sum() + np.square(own).sum()
        total += _between(b.reshape(1, clusters, -1), c.reshape(1, clusters, -1))[0]
        own = b @ c.transpose(0, 2, 1)
        if clusters * count**2 * width * min(clusters, width) > _MOST_WORK:
            # tr(P²) is at most the sum of P's squares, which separates; it errs towards fewer df.
            gram = b.reshape(-1, width).T @ c.reshape(-1, width)
            return float(total + max((gram * gram.T).sum() - np.square(own).sum(), 0))
        pairs = 0.0
        for s in range(count):
            # Σ_t Σ_gh (b_gs·c_ht)(b_gt·c_hs), with the sum over the longer axis taken first.
            if clusters < width:
                one, other = b[:, s] @ c.transpose(1, 2, 0), b.transpose(1, 0, 2) @ c[:, s].T
            else:
                one, other = b[:, s].T @ b.transpose(1, 0, 2), c.transpose(1, 2, 0) @ c[:, s]
            pairs += np.vdot(one, other)
        return float(total + pairs - np.square(own).sum())

    def compact(self) -> ClusterDf:
        """The same df from sums over the clusters, if the columns are few enough for that."""
        count, width = len(self.prior), len(self.middle)
        if width > 2 * _MOST_COLUMNS or count > _MOST_COLUMNS:
            return self
        if self.inflation.max() > _MOST_INFLATION:
            return self
        z, b = self._terms(np.eye(count))
        c = b @ self.middle

        def products(terms: Array) -> Array:
            flat = terms.reshape(len(terms), -1)
            return (flat.T @ flat).reshape(terms.shape[1:] * 2)

        fourth = np.einsum("satb,uavb->sutv", products(b), products(c), optimize=True)
        fourth += products(z @ z.transpose(0, 2, 1)) - products(b @ c.transpose(0, 2, 1))
        return Moments(self.basis, self.prior, self.most, self._mean(), fourth)


@dataclass(frozen=True, eq=False)
class Moments(ClusterDf):
    """From Σ P_gg and Σ_gh P_gh ⊗ P_gh, whose size and cost do not grow with the clusters."""

    mean: Array
    fourth: Array

    def _mean(self) -> Array:
        return self.mean

    def _variances(self, contrasts: Array) -> Array:
        size, found = self.mean.size, []
        for chosen in spans(len(contrasts), _CELLS_AT_ONCE // size):
            pairs = (contrasts[chosen, :, None] * contrasts[chosen, None]).reshape(-1, size)
            found.append(np.einsum("ck,ck->c", pairs @ self.fourth.reshape(size, size), pairs))
        return np.concatenate(found)

    def _total_variance(self, contrasts: Array) -> float:
        span = contrasts.T @ contrasts
        both = self.fourth + self.fourth.transpose(0, 3, 2, 1)
        return float(np.einsum("sutv,su,tv->", both, span, span))


def _between(first: Array, second: Array) -> Array:
    """Σ over g ≠ h of (first_g · second_h)², for each matrix of two stacks."""
    clusters, width = first.shape[1:]
    if clusters <= width:
        products = first @ second.transpose(0, 2, 1) * (1 - np.eye(clusters))
        return np.einsum("cgh,cgh->c", products, products)
    gram, own = first.transpose(0, 2, 1) @ second, np.einsum("cgk,cgk->cg", first, second)
    return np.maximum(np.einsum("cab,cba->c", gram, gram) - np.square(own).sum(axis=1), 0)
