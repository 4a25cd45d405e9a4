"""A mixed model at its optimum, as the solution, effects and statistics of an ordinary fit."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from statreg.design.rows import Rows
from statreg.errors import InputError
from statreg.linalg import TINY, Array, triangular
from statreg.linalg.factored import Factored
from statreg.linalg.hessian import ExplicitHessian
from statreg.linalg.levels.random_effects import Eliminated, RandomEffects, RandomTerm
from statreg.linalg.matrix import as_array
from statreg.linalg.threads import blas_threads_for
from statreg.priors import Penalty
from statreg.solvers import Solution
from statreg.solvers.marginal import Marginal, Variation
from statreg.tuning.mixed.checks import check_identified
from statreg.tuning.mixed.laplace import LaplaceModel, LaplacePoint
from statreg.tuning.mixed.linear import NO_NOISE_LEFT, LinearModel, LinearPoint
from statreg.tuning.mixed.pooled import Pooled
from statreg.tuning.mixed.search import covariance_root, differences, exact_curvature, lowest
from statreg.tuning.mixed.variances import NO_SD

# Below this share of the pooled fit's dispersion, a mixed model has left no noise.
_NO_NOISE = 1e-14
# Past this, a shape is tried at infinity.
_LARGE_SHAPE = 1e4


def optimum(pooled: Pooled, reml: bool, near: Mixed | None = None) -> Mixed:
    """Fit the model, starting from the variances of one that is `near`."""
    variances, family = near.point.variances if near else None, pooled.solution.family
    if near is None:
        check_identified(pooled)
    if family.is_quadratic:
        found: Mixed = Linear(*lowest(LinearModel(pooled, reml).start(variances)))
    else:
        model = LaplaceModel(pooled, near.point.family if near else family)
        found = Laplace.of(model.start(variances))
    if found.point.dispersion < _NO_NOISE * family.loss_scale:
        raise FloatingPointError(NO_NOISE_LEFT)
    return found


@contextmanager
def computing(nobs: int, width: int) -> Iterator[None]:
    """Set BLAS's threads, and turn a breakdown of the arithmetic into a refusal."""
    try:
        with blas_threads_for(nobs, width):
            yield
    except FloatingPointError as error:
        raise InputError(f"the mixed model cannot be fitted: {error}.") from None


class Mixed(Marginal):
    def __init__(self, point: Any, converged: bool) -> None:
        self.point, self.converged = point, converged
        self.pooled: Pooled = point.pooled
        self.parameters = len(point.variances.entries)

    def _computing(self) -> AbstractContextManager[None]:
        return computing(len(self.pooled.block.y), self.pooled.dense_width)

    def solution(self) -> Solution:
        point, pooled = self.point, self.pooled
        coef, inverse = pooled.coef(point.step), pooled.inverse_of(point.root)
        first = pooled.solution
        found = Solution(coef, point.family, first.penalty, first.aliasing, inverse=inverse)
        return replace(found, separation_direction=first.separation_direction, marginal=self)

    def effects(self) -> RandomEffects:
        point, structure = self.point, self.pooled.structure
        factor, variances, terms, values = point.factor, point.variances, [], []
        parts = structure.entries.blocks, structure.changes, structure.places
        for block, change, own in zip(*parts, strict=True):
            root = variances.root[block, block][:, variances.sds[block] > NO_SD]
            terms.append(RandomTerm(change, root, own))
            values.append(point.effects[own] @ change.T if root.size else np.zeros(own.shape))
        stages = factor.eliminations
        width = structure.sparsity.core_width
        core = factor.selected.flat[structure.sparsity.core].reshape(width, width)
        blocks, crosses = zip(*((stage.inverse, stage.cross) for stage in stages), strict=True)
        errors = Eliminated(blocks, crosses, core), self._regressions
        return RandomEffects(tuple(values), None, self._edf(), tuple(terms), *errors)

    @cached_property
    def _regressions(self) -> Array:
        return self.point.factor.solve(self.point.cross)

    def _edf(self) -> float:
        """The hat matrix's trace on Z: that of Σ ZᵀPZ, where P is V⁻¹ less its projection on X."""
        point, structure = self.point, self.pooled.structure
        columns = point.factor.solved(point.cross @ self._root)[1]
        whole = structure.joined(point.factor.selected.gradients)
        return max(
            float(np.sum(point.variances.matrix * (whole - structure.outer(columns, columns)))), 0.0
        )

    @cached_property
    def _root(self) -> Array:
        return self.pooled.root @ self.point.root

    def hessian(self) -> ExplicitHessian:
        if self.point.factor.cancels:
            return ExplicitHessian(self.point.factor.by_rows(self.pooled.block.X.to_array()))
        gram = as_array(self.pooled.block.X.gram(self.point.weights))
        return ExplicitHessian(gram - self.point.cross.T @ self._regressions)

    def explained(self, columns: Array) -> Array:
        return self.point.factor.fitted(columns)

    def recoded(self, rows: Rows) -> tuple[Rows, Solution]:
        old, rows = self.pooled, rows.with_effects(None)
        with self._computing():
            penalty = Penalty.none(rows.p)._replace(jeffreys=old.solution.penalty.jeffreys)
            pooled = Pooled(rows, old.structure, old.asked, penalty)
            found = optimum(pooled, self.by_reml, self)
            return rows.with_effects(found.effects()), found.solution()


class Linear(Mixed):
    point: LinearPoint

    def __init__(self, point: LinearPoint, converged: bool) -> None:
        super().__init__(point, converged)
        self.by_reml, self.pull = point.model.reml, np.zeros(len(self.pooled.root))

    @cached_property
    def llf(self) -> float:  # type: ignore[override]
        point = self._optimum(reml=False)
        penalty = self.pooled.solution.penalty.value(self.pooled.coef(point.step))
        return -point.deviance / 2 + penalty / point.dispersion

    @cached_property
    def log_evidence(self) -> float:  # type: ignore[override]
        return -self._optimum(reml=True).deviance / 2

    def _optimum(self, reml: bool) -> LinearPoint:
        if reml == self.by_reml:
            return self.point
        with self._computing():
            return lowest(LinearModel(self.pooled, reml).start(self.point.variances))[0]

    def covariance(self) -> Factored:
        return Factored(self._root, self._root, scale=self.point.dispersion)

    def variation(self) -> Variation | None:
        point, rows, slopes = self.point, [], []
        if not point.family.learnt and (point.variances.sds == NO_SD).all():
            return None
        undo = triangular.inverse(point.root) / point.dispersion**0.5

        def covariance(other: Any) -> Array:
            root = undo @ other.root
            return other.dispersion * root @ root.T

        with self._computing():
            for step in differences(point):
                rows.append(step.row)
                slopes.append((covariance(step.after) - covariance(step.before)) / step.length)
        spread = covariance_root(np.array(rows), point.units())
        independent = [*np.tensordot(spread.T, np.array(slopes), 1)]
        if point.family.learnt:
            # At a given Σ, φ̂ is a χ² variable.
            independent.append(np.eye(len(undo)) * (2 / point.model.df) ** 0.5)
        return Variation(self._root, np.array(independent)) if independent else None


class Laplace(Mixed):
    point: LaplacePoint
    by_reml, log_evidence = False, np.nan

    @classmethod
    def of(cls, start: LaplacePoint) -> Laplace:
        point, converged = lowest(start)
        for name in set(point.model.noise) & set(point.family.shapes):
            if getattr(point.family, name) > _LARGE_SHAPE:
                # The likelihood may rise all the way, as the negative binomial's does to Poisson's.
                model = LaplaceModel(point.pooled, point.family.with_values(**{name: np.inf}))
                with suppress(FloatingPointError), np.errstate(all="ignore"):
                    limit = lowest(model.start(point.variances, point.step))
                    if limit[0].deviance <= point.deviance + point.rounding:
                        point, converged = limit
        return cls(point, converged)

    def __init__(self, point: LaplacePoint, converged: bool) -> None:
        super().__init__(point, converged)
        self.llf = (point.coef_penalty / point.dispersion + point.jeffreys[0] - point.deviance) / 2
        self.pull = point.pull

    def covariance(self) -> Factored:
        return self._covariance

    @cached_property
    def _covariance(self) -> Factored:
        """From the Hessian in all the parameters, so that it allows for the variances' errors."""
        point, own = self.point, slice(self.parameters, self.parameters + self.point.model.width)
        with self._computing():
            hessian = exact_curvature(point)
        units = point.units()
        units[own] = hessian.diagonal()[own].clip(TINY) ** -0.5
        root = self.pooled.root @ covariance_root(hessian, units)[own] / point.dispersion**0.5
        return Factored(root, root, scale=point.dispersion)

    def variation(self) -> None:
        return None
