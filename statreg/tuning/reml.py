"""The evidence of Gaussian priors whose variances depend on a vector θ, and its maximum.

The evidence is the marginal likelihood with the unpenalised coefficients integrated out: REML
(Harville 1974). With P the prior precisions over the noise's, H = XᵀWX + P and Q = RSS + βᵀPβ,

    −2 log evidence = Q/φ + df log 2πφ + log |H| − log |P|.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from statreg.linalg import SUM_ROUNDING, TINY, Array
from statreg.linalg.hessian import CrossProducts
from statreg.solvers.inverse import Inverse, eliminate_blocks, finish, invert

_MOST_STEPS = 200
_MOST_HALVINGS = 25
# No step changes a log variance that matters by more than this.
_LONGEST_STEP = 5.0
# A log variance matters above this, against the column's sampling variance.
_FAINT = -2.0
# The SD that stands for a flat prior on θ, in setting a least curvature.
_WIDEST_SD = 1e4
# Within this, a log variance and its square neither overflow nor vanish.
_MOST_LOG = 300
# Below this share of the total, a sum of squares is rounding.
LEAST_RSS = 1e-13


class VarianceModel(NamedTuple):
    """The log prior variances of some `columns`, over the noise's: `offset + features @ θ`.

    θ has independent Gaussian priors, which are flat where `sd` is infinite.
    """

    columns: Array
    offset: Array
    features: Array
    mean: Array
    sd: Array
    # Where the search may start; and a second place, with far more variance.
    start: Array
    rough: Array
    # Each precision gains this share of its column's own information, to keep H well conditioned.
    floor: Array
    # A column whose prior variance is below this share of its sampling variance is left out.
    negligible: Array

    @classmethod
    def of_ridge(cls, precisions: Array, floor: float) -> VarianceModel:
        """One parameter with a flat prior, which gives these precisions where it is 0."""
        columns, zero = np.flatnonzero(precisions), np.zeros(1)
        ones, offset = np.ones(len(columns)), -np.log(precisions[columns])
        return cls(
            columns, offset, ones[:, None], zero, zero + np.inf, zero, zero, ones * floor, 0 * ones
        )

    @classmethod
    def joined(cls, models: list[VarianceModel]) -> VarianceModel:
        if not models:
            none = np.zeros(0)
            return cls(np.zeros(0, int), none, np.zeros((0, 0)), *[none] * 6)
        parts = dict(zip(cls._fields, zip(*models, strict=True), strict=True))
        features = linalg.block_diag(*parts.pop("features"))
        return cls(features=features, **{key: np.concatenate(part) for key, part in parts.items()})


class Dispersion(NamedTuple):
    """The bounds within which φ takes its best value."""

    low: float = 0.0
    high: float = np.inf

    def best(self, penalised_rss: Array | float, df: float) -> Array:
        return np.clip(np.maximum(penalised_rss, TINY) / max(df, 1), self.low, self.high)

    def log_evidence(
        self, penalised_rss: Array | float, log_ratio: Array | float, df: float
    ) -> Array:
        """From Q and log |H| / |P|, with `df` the rows less the unpenalised columns."""
        variance = self.best(penalised_rss, df)
        return -0.5 * (penalised_rss / variance + df * np.log(2 * np.pi * variance) + log_ratio)


class Point(NamedTuple):
    """The fit at one θ. `step` is its coefficients, less those that the sums were taken about."""

    theta: Array
    l2: Array
    step: Array
    inverse: Inverse
    dispersion: float
    df: float
    log_evidence: float
    # With θ's own log prior: what is maximised.
    objective: float
    converged: bool = True
    # How far the objective rose from where the search began.
    gain: float = 0.0


@dataclass(frozen=True, eq=False)
class Evidence:
    """A least-squares problem under a variance model, and a `fixed` ridge on other columns."""

    sums: CrossProducts
    nobs: float
    model: VarianceModel
    fixed: Array
    dispersion: Dispersion
    largest_factor: Array | None = None
    # Columns that are known to be aliased, which is slow to find out at every θ.
    skipped: Array | bool = False
    # Each group's atoms of a smooth by group, which are eliminated a group at a time.
    blocks: Array | None = None

    @cached_property
    def _information(self) -> Array:
        """Of each column that θ governs. Rounding may leave less than 0 of one that levels span."""
        return np.maximum(self.sums.hessian.diagonal[self.model.columns], 0.0)

    def at(self, theta: Array) -> Point:
        """Columns that the prior all but removes are left out."""
        sums, model, information, l2 = self.sums, self.model, self._information, self.fixed.copy()
        log_variances = np.clip(model.offset + model.features @ theta, -_MOST_LOG, _MOST_LOG)
        l2[model.columns] = precisions = np.exp(-log_variances) + model.floor * information
        usable = np.ones(len(l2), bool)
        usable[model.columns] = information > model.negligible * precisions
        usable &= np.logical_not(self.skipped)
        if self.blocks is None:
            inverse = invert(sums.hessian, l2, self.largest_factor, usable)
        else:
            inverse = finish(eliminate_blocks(sums.hessian, l2, self.blocks, usable))
        step, penalised = inverse.matrix.times(sums.gradient), inverse.kept & (l2 > 0)
        # Q at the step itself, 2sᵀg − sᵀHs less than at 0, is second order in the step's rounding.
        gain = float(step @ (2 * sums.gradient - l2 * step)) - sums.hessian.between(step)
        penalised_rss = max(sums.total - gain, LEAST_RSS * sums.total)
        log_ratio = inverse.log_determinant - float(np.log(l2[penalised]).sum())
        df = self.nobs - int((inverse.kept & ~penalised).sum())
        value = float(self.dispersion.log_evidence(penalised_rss, log_ratio, df))
        objective = value - 0.5 * float(np.square((theta - model.mean) / model.sd).sum())
        variance = float(self.dispersion.best(penalised_rss, df))
        return Point(theta, l2, step, inverse, variance, df, value, objective)

    def derivatives(self, point: Point) -> tuple[Array, Array]:
        """The objective's gradient, and minus its Hessian.

        With u = P^½ β / √φ and S = P^½ H⁻¹ P^½, the slope in a log variance is ½ (u² + diag S − 1),
        and the curvature is twice the average information ½ uuᵀ ∘ (I − S), less Fisher's
        ½ (I − S)², less the slope. Where S is too large to form, the average information stands in
        (Gilmour, Thompson and Cullis 1995).
        """
        model, inverse = self.model, point.inverse.matrix
        kept = point.inverse.kept[model.columns]
        columns = model.columns[kept]
        l2 = point.l2[columns]
        # The share of each precision that θ moves.
        share = 1 - model.floor[kept] * self._information[kept] / l2
        features, root = model.features[kept] * share[:, None], np.sqrt(l2)
        u = root * point.step[columns] / point.dispersion**0.5
        moved = features * u[:, None]
        if inverse.base is None:
            whitened = inverse.left[columns]
            whitened *= root[:, None]
            shrinkage = whitened @ whitened.T
            shrinkage.flat[:: len(columns) + 1] -= 1
            slopes = 0.5 * (u**2 + shrinkage.diagonal())
            curvature = -moved.T @ (shrinkage @ moved)
            curvature -= 0.5 * features.T @ (np.square(shrinkage, out=shrinkage) @ features)
        else:
            slopes = 0.5 * (u**2 + l2 * inverse.diagonal()[columns] - 1)
            spread = np.zeros((len(point.l2), features.shape[1]))
            spread[columns] = moved * root[:, None]
            curvature = 0.5 * (moved.T @ moved - spread.T @ inverse.times(spread))
            if self.blocks is not None:
                curvature = 2 * curvature - self._fisher(point, columns, features)
        unfloored = model.features[kept]
        curvature -= (features.T * (slopes * (2 * share - 1))) @ unfloored
        if self.dispersion.low < point.dispersion < self.dispersion.high:
            # φ moves with θ.
            by_dispersion = moved.T @ u
            curvature -= np.outer(by_dispersion, by_dispersion) / (2 * max(point.df, 1))
        precision = model.sd**-2.0
        gradient = features.T @ slopes - precision * (point.theta - model.mean)
        return gradient, curvature + np.diag(precision)

    def _fisher(self, point: Point, columns: Array, features: Array) -> Array:
        """½ Fᵀ(I − S)²F, without the squares between two `blocks`, which are tiny."""
        assert self.blocks is not None
        inverse, root = point.inverse.matrix, np.sqrt(point.l2[columns])
        whitened = inverse.left[columns] * root[:, None]
        block_of = np.full(len(point.l2), -1)
        block_of[self.blocks] = np.arange(len(self.blocks))[:, None]
        block_of = block_of[columns]
        inside, outside = block_of >= 0, block_of < 0
        between = np.square(whitened[outside] @ whitened[inside].T)
        total = features[outside].T @ between @ features[inside]
        total = total + total.T
        for some in (block_of == block for block in np.unique(block_of)):
            own = inverse.base[columns[some]].toarray()[:, columns[some]]
            own *= np.outer(root[some], root[some])
            own += whitened[some] @ whitened[some].T - np.eye(len(own))
            total += features[some].T @ np.square(own) @ features[some]
        return total / 2

    def separately(self, parts: list[VarianceModel], tolerance: float) -> Array:
        """A start for θ: each part's own maximum, with the others' coefficients held.

        The first steps are the costly ones, as every column is still in play.
        """
        (hessian, gradient, total), step = self.sums, self.at(self.model.start).step
        starts = []
        for part in parts:
            others = np.zeros(len(step), bool)
            others[np.setdiff1d(self.model.columns, part.columns)] = True
            held = step * others
            left = gradient - hessian.times(held)
            sums = CrossProducts(hessian, left, total - float(held @ (gradient + left)))
            alone = replace(self, sums=sums, model=part, skipped=others | self.skipped)
            starts.append(alone.maximum(None, tolerance).theta)
        return np.concatenate(starts)

    def maximum(self, start: Array | None, tolerance: float) -> Point:
        """Newton's method on all of θ, until a step promises less than `tolerance`."""
        first = self.at(self.model.start if start is None else start)
        if start is None and (self.model.rough != self.model.start).any():
            # Fast cycles have a mode of their own, which cannot be seen from below.
            first = max(first, self.at(self.model.rough), key=lambda point: point.objective)
        point = self._climbed(first, tolerance)
        return point._replace(gain=point.objective - first.objective)

    def _climbed(self, point: Point, tolerance: float) -> Point:
        if not point.theta.size:
            return point
        for _ in range(_MOST_STEPS):
            gradient, curvature = self.derivatives(point)
            if not np.isfinite(curvature).all() or not np.isfinite(gradient).all():
                break
            step = self._step(point, gradient, curvature)
            promised = float(gradient @ step)
            if not promised > tolerance:
                return point
            for _ in range(_MOST_HALVINGS):
                trial = self.at(point.theta + step)
                if trial.objective > point.objective:
                    break
                step, promised = step / 2, promised / 2
                if promised < max(tolerance / 8, SUM_ROUNDING * abs(point.objective)):
                    return point  # what is left to gain is lost in rounding
            else:
                break
            point = trial
        return point._replace(converged=False)

    def _eigensystem(self, curvature: Array) -> tuple[Array, Array]:
        """Positive curvatures, and their directions in units of θ's prior."""
        unit = np.minimum(self.model.sd, _WIDEST_SD)
        values, vectors = np.linalg.eigh(curvature * np.outer(unit, unit))
        # Where the evidence is not concave, the curvature's size still scales an uphill step.
        return np.maximum(np.abs(values), 0.5), vectors * unit[:, None]

    def _step(self, point: Point, gradient: Array, curvature: Array) -> Array:
        """Newton's step, with Levenberg's damping if it is too long."""
        model, (values, vectors) = self.model, self._eigensystem(curvature)
        information = self._information / point.l2[model.columns]
        before, slopes, damping = np.log(information + TINY), gradient @ vectors, 0.0
        while True:
            step = vectors @ (slopes / (values + damping))
            change = np.maximum(before + model.features @ step, _FAINT) - np.maximum(before, _FAINT)
            if max(np.abs(change).max(), np.abs(step).max() / 3) <= _LONGEST_STEP:
                return step
            damping = 2 * damping or values.min()

    def sensitivity(self, point: Point) -> Array:
        """F, such that H⁻¹F is how far the coefficients move with θ's own uncertainty.

        (H⁻¹F)(H⁻¹F)ᵀ is Kass and Steffey's (1989) addition to the posterior covariance.
        """
        model, (values, vectors) = self.model, self._eigensystem(self.derivatives(point)[1])
        forces = np.zeros((len(point.l2), len(values)))
        pull = (point.l2 * point.step)[model.columns, None]
        forces[model.columns] = (pull * model.features) @ (vectors / np.maximum(values, 1) ** 0.5)
        return forces
