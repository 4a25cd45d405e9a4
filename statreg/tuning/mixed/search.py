"""The minimum of a mixed model's deviance, by a quasi-Newton method with exact gradients."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple, Self, TypeVar

import numpy as np

from statreg.linalg import TINY, Array
from statreg.linalg.levels.multilevel import Multilevel
from statreg.tuning.mixed.pooled import Pooled
from statreg.tuning.mixed.variances import NO_SD, Variances

_QUASI_NEWTON_STEPS, _NEWTON_STEPS, _MOST_HALVINGS, _MOST_DOUBLINGS = 25, 200, 20, 20
# The search ends when a step promises less deviance than this. If rounding stops it first, it has
# still converged below the second figure.
_TOLERANCE, _ACCEPTABLE = 1e-10, 1e-4
# In each parameter's own unit: the longest step, and the first one away from a saddle.
_LONGEST_STEP, _ESCAPE = 2.0, 0.5
# A smaller curvature than this, in those units, is rounding.
_FLAT = 1e-7
# A step that gains less deviance than this is near the minimum; and below the second figure, it is
# short enough to teach the curvature.
_NEAR, _SHORT = 2.0, 0.2
# A step that finds a curvature further off than this factor is not trusted to correct it.
_MOST_CORRECTION = 20.0
# A step that gains this share of what the slope alone promises is too short. Newton's gains half.
_TOO_SHORT = 0.8
# A variance below this share of a level's sampling variance is zero.
_NO_VARIANCE = 1e-9
# In standard errors, the steps over which a gradient is differenced: central, and forward at most.
_CENTRAL_STEP, _FORWARD_STEP = 1e-3, 1e-4


class Point(ABC):
    """A model at one Σ, and at some values of the `others`: its parameters not profiled out."""

    variances: Variances
    others: Array
    factor: Multilevel
    # −2 log-likelihood, and how much of it may be rounding.
    deviance: float
    rounding: float
    # The same of the gradient, in standard errors.
    gradient_rounding: float
    pooled: Pooled

    @abstractmethod
    def at(self, variances: Variances, others: Array) -> Self:
        """The same model elsewhere. It raises `FloatingPointError` where that is undefined."""

    @property
    @abstractmethod
    def gradient(self) -> tuple[Array, Array]:
        """In Σ, as a symmetric matrix, and in the others."""

    @abstractmethod
    def information(self) -> Array:
        """An approximate Hessian, in Σ's entries and then the others."""

    def other_units(self) -> Array:
        """A long step in each of the others."""
        return self.others

    def differenced(self) -> Array:
        """The mask of the coordinates in which `information` is worth replacing."""
        return np.ones(len(self.variances.entries) + len(self.others), bool)

    def moved(self, step: Array) -> Self:
        count = len(self.variances.entries)
        return self.at(self.variances.moved(step[:count]), self.others + step[count:])

    def slopes(self, moved: Point, step: Array) -> Array:
        """The gradient at a step from here, in this point's coordinates."""
        (matrix, others), count = moved.gradient, len(self.variances.entries)
        return np.concatenate([self.variances.slopes(matrix, step[:count]), others])

    def curvature(self, hessian: Array) -> Array:
        """A Hessian in this point's coordinates, from one like `information`."""
        return self.variances.curvature(self.gradient[0], hessian)

    def units(self) -> Array:
        """A long step in each coordinate."""
        sds = np.sqrt(self.variances.sds**2 + 1 / self.pooled.level_information)
        return np.concatenate([sds[self.variances.entries.places[0]], self.other_units()])


P = TypeVar("P", bound=Point)


def lowest(point: P) -> tuple[P, bool]:
    """The minimum that is reached from a point, and whether the search converged.

    The Hessian is the average information (Gilmour, Thompson and Cullis 1995) while the steps are
    long, and is then corrected by the BFGS update. With few groups that can be far from the truth,
    so a search that is slow or stuck goes on with the exact Hessian.
    """
    hessian = point.information()
    for _ in range(_QUASI_NEWTON_STEPS):
        step, promised = _step(point, point.curvature(hessian))
        if promised < _TOLERANCE:
            # Coefficients that are searched for take the last step too, for their orthogonality.
            last = _attempt(point, step) if point.others.size else None
            if last is not None and last.deviance < point.deviance + point.rounding:
                point = last
            return _with_zeros(point), True
        if (trial := _along(point, step, promised)) is None:
            break
        is_short = point.deviance - trial.deviance < _SHORT
        hessian = _updated(hessian, point, trial) if is_short else trial.information()
        point = trial
    for _ in range(_NEWTON_STEPS):
        try:
            step, promised = _step(point, exact_curvature(point))
        except FloatingPointError:  # at the edge of what can be computed
            break
        if promised < _TOLERANCE or (trial := _along(point, step, promised)) is None:
            return _with_zeros(point), promised < max(_ACCEPTABLE, point.rounding)
        point = trial
    return point, False


def _step(point: Point, curvature: Array) -> tuple[Array, float]:
    """Newton's step with Levenberg's damping, and the fall that the slope promises along it."""
    units = point.units()
    values, vectors = np.linalg.eigh(curvature * np.outer(units, units))
    slopes = (point.slopes(point, 0 * units) * units) @ vectors
    sizes, damping = np.maximum(np.abs(values), _FLAT), 0.0
    while np.abs(vectors @ (step := -slopes / (sizes + damping))).max() > _LONGEST_STEP:
        damping = 4 * damping or float(sizes.min())
    promised = -float(slopes @ step)
    # At a variance of zero that should grow, only the curvature shows it.
    if values[0] < -_FLAT and abs(step[0]) < _ESCAPE and promised < _NEAR:
        step[0] = np.copysign(_ESCAPE, step[0])
        promised = -float(slopes @ step) - values[0] * _ESCAPE**2
    return (vectors @ step) * units, promised


def _along(point: P, step: Array, promised: float) -> P | None:
    """A lower point in the step's direction, if there is one."""
    for halvings in range(_MOST_HALVINGS):
        trial = _attempt(point, step / 2**halvings)
        # A gain that is lost in rounding is taken on the gradient's word.
        slack = point.rounding if not halvings and promised < point.rounding else 0.0
        if trial is not None and trial.deviance < point.deviance + slack:
            break
    else:
        return None
    if not halvings and point.deviance - trial.deviance > max(_TOO_SHORT * promised, _NEAR):
        for doublings in range(1, _MOST_DOUBLINGS):
            further = _attempt(point, step * 2**doublings)
            if further is None or further.deviance >= trial.deviance:
                break
            trial = further
    return trial


def _attempt(point: P, step: Array) -> P | None:
    try:
        with np.errstate(all="ignore"):
            trial = point.moved(step)
    except FloatingPointError:
        return None
    return trial if np.isfinite(trial.deviance) else None


def _updated(hessian: Array, old: Point, new: Point) -> Array:
    """The Hessian, changed so that it explains the change of gradient between two points."""
    entries = old.variances.entries
    moved = (new.variances.matrix - old.variances.matrix)[entries.places]
    step = np.concatenate([moved, new.others - old.others])
    matrix, others = map(np.subtract, new.gradient, old.gradient)
    seen, expected = np.concatenate([entries.gradient(matrix), others]), hessian @ step
    along, assumed = float(seen @ step), float(expected @ step)
    if not 0 < assumed / _MOST_CORRECTION < along < assumed * _MOST_CORRECTION:
        return new.information()
    return hessian + np.outer(seen, seen) / along - np.outer(expected, expected) / assumed


def _with_zeros(point: P) -> P:
    """The point with its negligible variances exactly zero."""
    old = point.variances
    sds = np.where(old.sds**2 * point.pooled.level_information < _NO_VARIANCE, NO_SD, old.sds)
    if (sds == old.sds).all():
        return point
    return point.at(Variances(old.entries, old.axes, sds), point.others)


class Difference(NamedTuple):
    """Two points that are `length` apart along a coordinate, and that row of the Hessian."""

    before: Point
    after: Point
    length: float
    row: Array


def differences(point: Point) -> Iterator[Difference]:
    """The exact Hessian's rows, from differences of the gradient.

    A forward step of the rounding's root keeps half the digits, which is too few if sums cancel.
    """
    is_central = point.factor.cancels
    share = _CENTRAL_STEP if is_central else min(point.gradient_rounding**0.5, _FORWARD_STEP)
    curvature = point.curvature(point.information()).diagonal()
    lengths = share * np.minimum(point.units(), (np.abs(curvature) + TINY) ** -0.5)
    for step in np.diag(lengths)[point.differenced()]:
        back = -step * is_central
        before, after = point.moved(back) if is_central else point, point.moved(step)
        length = float((step - back).sum())
        change = point.slopes(after, step) - point.slopes(before, back)
        yield Difference(before, after, length, change / length)


def exact_curvature(point: Point) -> Array:
    hessian, chosen = point.curvature(point.information()), point.differenced()
    rows = np.array([step.row for step in differences(point)])
    hessian[:, chosen] = rows.T
    hessian[chosen] = rows
    return (hessian + hessian.T) / 2


def covariance_root(hessian: Array, units: Array) -> Array:
    """S, with SSᵀ = 2 H⁻¹ for a deviance's Hessian H. Directions that are level are held fixed."""
    values, vectors = np.linalg.eigh((hessian + hessian.T) / 2 * np.outer(units, units))
    curved = values > _FLAT
    return units[:, None] * vectors[:, curved] * np.sqrt(2 / values[curved])
