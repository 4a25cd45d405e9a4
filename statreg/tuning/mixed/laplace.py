"""A generalised linear mixed model's deviance, by Laplace's approximation, as in lme4's `glmer`.

With b̂ the effects' conditional mode, W the expected information there and φ the loss's scale,

    deviance = −2 log p(y | β, b̂) + (b̂ᵀΣ⁻¹b̂ + βᵀPβ)/φ + log |I + ΣZᵀWZ|.

Where the data separate, Jeffreys' prior given b̂ adds −log |XᵀWX|. At b = 0 it would reward an
intercept that raised W, which the effects of a few groups could then undo at little cost. The sum
is minimised over Σ, β and the logarithms of the family's learnt parameters together.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from statreg.families import Family
from statreg.linalg import EPSILON, Array, PerRow, triangular
from statreg.linalg.factored import Factored
from statreg.linalg.levels.multilevel import GroupedGram, Multilevel
from statreg.tuning.mixed.pooled import Pooled
from statreg.tuning.mixed.search import Point
from statreg.tuning.mixed.variances import Variances

_MOST_STEPS, _MOST_HALVINGS = 200, 40
# Newton's decrement at the mode. It is tiny, as the determinant moves with b to first order.
_TOLERANCE = 1e-19
# Below this decrement a full step is safe; and below the second, rounding may stop it falling.
_SAFE, _STALLED = 1e-3, 1e-11
# A factorisation is used again as long as each step cuts the decrement to this share.
_STILL_QUICK = 0.02
# The step in a noise parameter's logarithm, which is differenced twice.
_NOISE_STEP = 1e-4
# Past this many coefficients, their own block of Laplace's Hessian is taken at fixed weights.
_MOST_DIFFERENCED = 100


class LaplaceModel:
    """The parameters besides Σ are the pooled fit's γ, and then the logarithms of the `noise`."""

    def __init__(self, pooled: Pooled, family: Family) -> None:
        self.pooled, self.structure = pooled, pooled.structure
        # It starts at this `family`'s values, without whatever else was learnt with them.
        self.family = pooled.asked.with_values(**{n: getattr(family, n) for n in family.learnt})
        self.noise = [name for name in family.learnt if 0 < getattr(family, name) < np.inf]
        self.width = pooled.root.shape[1]

    def family_at(self, others: Array) -> Family:
        values = np.exp(others[self.width :]).tolist()
        return self.family.with_values(**dict(zip(self.noise, values, strict=True)))

    def start(self, variances: Variances | None = None, step: Array | None = None) -> LaplacePoint:
        if variances is None:
            block, scale = self.pooled.block, self.family.loss_scale
            scores = self.family.derivatives(block.y, self.pooled.eta, block.w)[0] / scale**0.5
            variances = self.pooled.by_moments(self.structure.sparsity.inner(scores), False)
        noise = np.log([getattr(self.family, name) for name in self.noise])
        others = np.append(np.zeros(self.width) if step is None else step, noise)
        return LaplacePoint(self, variances, others, None)


class Determinant(NamedTuple):
    """The determinant's derivatives in each row's W and score, in Σa for a = Σ⁻¹b̂, and in β."""

    by_weight: Array
    by_score: Array
    by_effect: Array
    by_coef: Array


class LaplacePoint(Point):
    # The mode is found by iterating, and some of the family's derivatives by differences.
    gradient_rounding = 1e-8

    def __init__(
        self, model: LaplaceModel, variances: Variances, others: Array, near: LaplacePoint | None
    ) -> None:
        self.model, self.variances, self.others = model, variances, others
        self.pooled = model.pooled
        self.family, self.step = model.family_at(others), others[: model.width]
        self.coef, block = model.pooled.coef(self.step), model.pooled.block
        self._y, self._w, self._sparsity = block.y, block.w, model.structure.sparsity
        self._roots, self._fixed = model.structure.spread(variances.root), block.eta(self.coef)
        self._find_mode(near)
        self.weights = self.family.information(self._y, self.eta, self._w)
        self.factor = self._factorised(self.weights)
        # Each term is bᵀΣ⁻¹b or βᵀPβ.
        self._penalty = float(self.scores @ self.effects)
        self.coef_penalty = 2 * model.pooled.solution.penalty.value(self.coef)
        self.deviance = self._conditional(self.family) + self.factor.log_determinant
        self.deviance += self.jeffreys[0]
        self.rounding = 1e3 * EPSILON * (abs(self.deviance) + float(np.sum(self.weights)))

    def at(self, variances: Variances, others: Array) -> LaplacePoint:
        return LaplacePoint(self.model, variances, others, self)

    @property
    def dispersion(self) -> float:
        return self.family.loss_scale

    def _factorised(self, weights: PerRow) -> Multilevel:
        return Multilevel(GroupedGram(self._sparsity, weights), self._roots)

    def _conditional(self, family: Family) -> float:
        """The deviance but for its determinant."""
        density = float(family.log_density(self._y, self.eta, self._w).sum())
        return (self._penalty + self.coef_penalty) / family.loss_scale - 2 * density

    @cached_property
    def jeffreys(self) -> tuple[float, Array | float]:
        """What that prior adds to the deviance, if the fit has it, and its gradient in η."""
        pooled, family = self.pooled, self.pooled.solution.family
        if not pooled.solution.penalty.jeffreys:
            return 0.0, 0.0
        X, weights = pooled.block.X, family.information(self._y, self.eta, self._w)
        if (factor := triangular.cholesky(pooled.gram_of(weights))) is None:
            raise FloatingPointError("Jeffreys' prior vanishes")
        root = pooled.root @ triangular.inverse(factor)
        by_eta = Factored(root, root).quadratic(X) * self._by_eta(family.information, self.eta)
        return -2 * float(np.log(factor.diagonal()).sum()), -by_eta

    # The conditional mode

    def _move_to(self, effects: Array, scores: Array) -> None:
        """Hold b, and Σ⁻¹b, which at the mode is Zᵀ times the rows' scores."""
        self.effects, self.scores = effects, scores
        self.eta = self._fixed + self._sparsity.times(effects)

    def _loss(self) -> float:
        loss = self.family.loss(self._y, self.eta, self._w).sum()
        return float(loss + self.scores @ self.effects / 2)

    def _find_mode(self, near: LaplacePoint | None) -> None:
        """Penalised IRLS, which keeps a factorisation for as long as that converges quickly."""
        factor, last, scale = self._first_guess(near), np.inf, self.family.loss_scale
        for _ in range(_MOST_STEPS):
            self.row_scores = self.family.derivatives(self._y, self.eta, self._w)[0]
            residual = self._sparsity.inner(self.row_scores) - self.scores
            steps = factor.solved(residual) if factor else None
            if steps is None or residual @ steps[0] > _STILL_QUICK * last:
                if last < _STALLED * scale and residual @ steps[0] > last / 2:  # type: ignore[index]
                    return
                factor = self._factorised(self.family.newton_terms(self._y, self.eta, self._w)[2])
                steps = factor.solved(residual)
            last = float(residual @ steps[0])
            if last < _TOLERANCE * scale:
                return
            if not self._descend(*steps, is_safe=last < _SAFE * scale):
                break
        raise FloatingPointError("the likelihood has no maximum in the random effects")

    def _first_guess(self, near: LaplacePoint | None) -> Multilevel | None:
        """Start from a nearby point's linear approximation, unless no effects are better."""
        none = np.zeros(self._sparsity.size)
        self._move_to(none, none)
        if near is None:
            return None
        factor, loss = near.observed[1], self._loss()
        if near.variances is not self.variances:
            factor = Multilevel(factor.gram, self._roots)
        working = near.row_scores + near.observed[0] * (near.eta - self._fixed)
        self._move_to(*factor.solved(self._sparsity.inner(working)))
        if self._loss() <= loss + near.rounding:
            return factor
        self._move_to(none, none)
        return None

    def _descend(self, effects: Array, scores: Array, is_safe: bool) -> bool:
        before, loss = (self.effects, self.scores), np.inf if is_safe else self._loss()
        for halvings in range(_MOST_HALVINGS):
            self._move_to(before[0] + effects / 2**halvings, before[1] + scores / 2**halvings)
            if is_safe or self._loss() < loss:
                return True
        return False

    # Derivatives

    def _by_eta(self, function: Callable[[Array, Array, PerRow], PerRow], eta: Array) -> PerRow:
        """The derivative in η of one of the family's functions of the rows."""
        step = self.family.difference_step(eta)
        below, above = (function(self._y, eta + h, self._w) for h in (-step, step))
        return (above - below) / (2 * step)

    @cached_property
    def observed(self) -> tuple[PerRow, Multilevel]:
        """The rows' own curvatures, and H with those: they say how the mode moves."""
        if getattr(self.family, "is_canonical", False):
            return self.weights, self.factor
        curvature = -self._by_eta(lambda *rows: self.family.derivatives(*rows)[0], self.eta)
        return curvature, self._factorised(curvature)

    @cached_property
    def _determinant(self) -> Determinant:
        """The mode's movement matters only to the determinant and Jeffreys' prior, through W."""
        sparsity = self._sparsity
        # ∂ log det / ∂W is each row's zᵀH⁻¹z.
        spreads = self.factor.variances()
        by_eta = spreads * self._by_eta(self.family.information, self.eta) + self.jeffreys[1]
        curvature, observed = self.observed
        adjoint, adjoint_scores = observed.solved(sparsity.inner(by_eta))
        by_score = sparsity.times(adjoint)
        by_coef = self.pooled.block.X.inner(by_eta - curvature * by_score)
        return Determinant(spreads, by_score, adjoint_scores, by_coef)

    @property
    def pull(self) -> Array:
        """What the determinant and Jeffreys' prior add to the optimum's Xᵀψ."""
        return self._determinant.by_coef * self.dispersion / 2

    @cached_property
    def gradient(self) -> tuple[Array, Array]:
        model, y, w, scale = self.model, self._y, self._w, self.dispersion
        spreads, by_score, adjoint_scores, _ = self._determinant
        matrix = model.structure.joined(self.factor.selected.gradients)
        matrix += model.structure.outer(adjoint_scores - self.scores / scale, self.scores)
        pooled = self.pooled
        by_coef = pooled.solution.penalty.l2 * self.coef - pooled.block.X.inner(self.row_scores)
        by_coef = 2 * (self.pull + by_coef) / scale

        def with_noise(other: Family) -> float:
            moved = by_score @ other.derivatives(y, self.eta, w)[0]
            weighed = np.sum(spreads * other.information(y, self.eta, w))
            return self._conditional(other) + float(moved + weighed)

        by_noise = [(with_noise(b) - with_noise(a)) / (2 * _NOISE_STEP) for a, b in self._beside]
        return matrix, np.concatenate([by_coef @ pooled.root, by_noise])

    @cached_property
    def _beside(self) -> list[tuple[Family, Family]]:
        """For each noise parameter, the family with it a little lower and a little higher."""
        at, others = self.model.family_at, self.others
        steps = _NOISE_STEP * np.eye(len(others))[self.model.width :]
        return [(at(others - step), at(others + step)) for step in steps]

    @cached_property
    def cross(self) -> Array:
        """ZᵀWX."""
        return self.model.structure.sparsity.cross(self.pooled.block.X, self.weights)

    @cached_property
    def _precision(self) -> Array:
        """XᵀV⁻¹X + P, for γ."""
        pooled = self.pooled
        if self.factor.cancels:
            return self.factor.by_rows(pooled.block.X.times(pooled.root)) + pooled.prior
        cross = self.cross @ pooled.root
        return pooled.gram_of(self.weights) - cross.T @ self.factor.solve(cross)

    @cached_property
    def root(self) -> Array:
        """An upper triangular root of (XᵀV⁻¹X + P)⁻¹, for γ."""
        return triangular.inverse(triangular.jittered_cholesky(self._precision))

    def information(self) -> Array:
        directions, scale = self.model.structure.directions(self.scores), self.dispersion
        here = self._conditional(self.family)
        noise = [
            abs(self._conditional(a) + self._conditional(b) - 2 * here) / _NOISE_STEP**2
            for a, b in self._beside
        ]
        blocks = self.factor.marginal(directions) / scale, 2 * self._precision / scale
        information = linalg.block_diag(*blocks, np.diag(noise))
        # Σ is over φ, so they trade against each other.
        count, by_dispersion = len(directions.T), self.scores @ directions / scale
        for at, (a, b) in enumerate(self._beside, count + self.model.width):
            power = np.log(b.loss_scale / a.loss_scale) / (2 * _NOISE_STEP)
            information[at, :count] = information[:count, at] = power * by_dispersion
        return information

    def differenced(self) -> Array:
        chosen, width = super().differenced(), self.model.width
        chosen[len(self.variances.entries) :][:width] = width <= _MOST_DIFFERENCED
        return chosen

    def other_units(self) -> Array:
        # A unit of γ moves η by 1/√ΣW, in root mean square.
        reach = self.pooled.total_weight**0.5 * max(float(np.std(self.pooled.eta)), 1.0)
        return np.append(np.full(self.model.width, reach), np.ones(len(self.model.noise)))
