"""The fit that ignores the groups: it starts the search, and gives it well-conditioned columns."""

from __future__ import annotations

import numpy as np

from statreg.errors import InputError
from statreg.families import Family
from statreg.linalg import TINY, Array, PerRow
from statreg.linalg.blocks import Block, Source, total
from statreg.linalg.factored import Factored
from statreg.linalg.levels.multilevel import GroupedGram
from statreg.linalg.matrix import Matrix
from statreg.priors import Penalty
from statreg.solvers import solve
from statreg.solvers.inverse import Inverse
from statreg.solvers.rank import reliable_inverse
from statreg.tuning.mixed.structure import Structure
from statreg.tuning.mixed.variances import Variances

# The search starts with groups that explain at most this share of the variance, and with each
# variance at least this share of the sampling variance of a typical level's effect.
_MOST_EXPLAINED, _LEAST_VARIANCE = 0.9, 0.1


class Pooled:
    """Coefficients are sought as `solution.coef + root @ γ`, where rootᵀ(XᵀWX + P) root = I."""

    def __init__(
        self, rows: Source, structure: Structure, family: Family, penalty: Penalty
    ) -> None:
        self.structure, self.block, self.asked = structure, rows.whole(), family
        self.solution = solution = solve(rows, family, penalty)
        if solution.separation_direction is not None and not solution.penalty.jeffreys:
            raise InputError(
                "the terms predict some rows perfectly, so a coefficient has no finite estimate. "
                "Give the terms a prior, such as prior='ridge', or merge levels."
            )
        self.inverse: Inverse = solution.inverse or self._inverse(rows)
        self.root, base = self.inverse.matrix.left, self.inverse.matrix.base
        if base is not None:
            sizes = np.sqrt(base.diagonal())
            self.root = np.hstack([self.root, np.diag(sizes)[:, sizes > 0]])
        block = self.block
        self.eta = block.eta(solution.coef)
        self.weights = solution.family.information(block.y, self.eta, block.w)
        # ZᵀWZ and ZᵀWX; and the latter for γ.
        self.gram = GroupedGram(structure.sparsity, self.weights)
        self.raw_cross = structure.sparsity.cross(block.X, self.weights)
        self.cross = self.raw_cross @ self.root
        self.total_weight = total(self.weights, rows.n)
        # For each row of Σ, the information that a typical level has on its effect.
        self.level_information = self.total_weight / structure.levels

    def _inverse(self, rows: Source) -> Inverse:
        solution = self.solution

        def informed(block: Block) -> Block:
            w = solution.family.information(block.y, block.eta(solution.coef), block.w)
            return block._replace(w=np.broadcast_to(w, len(block.y)))

        weighted, usable = rows.mapped(informed), ~solution.aliasing.aliased
        hessian = weighted.cross_products.hessian
        return reliable_inverse(weighted, hessian, solution.penalty.l2, usable)

    @property
    def dense_width(self) -> int:
        return max(len(self.root), self.structure.sparsity.core_width)

    def coef(self, step: Array) -> Array:
        return self.solution.coef + self.root @ step

    @property
    def prior(self) -> Array:
        """P, for γ."""
        return (self.root.T * self.solution.penalty.l2) @ self.root

    def gram_of(self, weights: PerRow) -> Array:
        """XᵀWX + P for γ, at other weights."""
        X, root, prior = self.block.X, self.root, self.prior
        if X.sparse is not None:
            return root.T @ (X.gram(weights) @ root) + prior
        # The columns are turned before they are squared, which keeps their digits.
        return Matrix(root.T @ X.dense).gram(weights) + prior

    def inverse_of(self, root: Array) -> Inverse:
        """(XᵀV⁻¹X + P)⁻¹, from a triangular root of it for γ."""
        whole, change = self.root @ root, -2 * float(np.log(root.diagonal()).sum())
        log_determinant = self.inverse.log_determinant + change
        return self.inverse._replace(matrix=Factored(whole, whole), log_determinant=log_determinant)

    def by_moments(self, scores: Array, is_shared: bool) -> Variances:
        """A start: each variance by the method of moments, as if it were the only one.

        `scores` is ZᵀWr, for residuals r of variance 1/W. If that `is_shared` between the groups
        and the noise, Σ is over the noise's part. Otherwise it is on a link's scale, and at most 1.
        """
        diagonal, found = self.gram.diagonal(), []
        for places in self.structure.places:
            sizes, sums = diagonal[places], scores[places]
            # A level's sum has the variance a (1 + a v).
            excess = np.square(sums) / (sizes + TINY) - (sizes > 0)
            found.append(excess.sum(axis=0) / (sizes.sum(axis=0) + TINY))
        variances = np.concatenate(found).clip(0)
        if is_shared:
            explained = variances.sum() * self.total_weight / len(self.eta)
            variances /= 1 - min(explained, _MOST_EXPLAINED)
        else:
            variances = np.minimum(variances, 1 / self.solution.family.loss_scale)
        sds = np.sqrt(np.maximum(variances, _LEAST_VARIANCE / self.level_information))
        return Variances.of_root(self.structure.entries, np.diag(sds))
