"""Noise that is larger along part of a curve, or in heavy rows, and would pass for local detail.

Where the leave-one-out residuals show it, θ is learnt again with each row weighted by its noise.
As under dependence, the fit itself keeps the user's weights, and each column's penalty is
multiplied by its design effect.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from statreg.bases.curve import Curve
from statreg.families.counts import pearson_sums
from statreg.linalg import TINY, Array
from statreg.linalg.blocks import Block, Source
from statreg.tuning.evidence.smooth_term import SmoothTerm

# The noise's variance is a kernel average of this bandwidth, as a share of the axis, and its log
# is drawn towards the overall one by this many rows.
_BANDWIDTH, _PRIOR_ROWS = 0.12, 1.0
_LEAST_VARIANCE = 1e-4
# A spline's rows count as at most this quantile of all the splines' counts.
_CROWDED = 0.9
# The noise is at least this share of the leave-one-out error.
_LEAST_SHARE = 0.5
# What it must add to the log-likelihood.
_LEAST_GAIN = 6.0
# The weights' design effect must be above 1 by this many standard errors, and be at least this.
_LEAST_Z, _LEAST_EFFECT = 3.0, 1.15
# Pearson's φ may be this many times the φ of the rows that expect an event.
_MOST_INFLATED = 1.5

HeldOut = Callable[[Block], Array]


class NoiseProfile(NamedTuple):
    """The noise's relative variance at each of one smooth's `columns`, and 0 at the others."""

    columns: Array
    variances: Array
    # Rows with no noise at all would take the weighted problem's dispersion below this.
    least_dispersion: float

    def reweighted(self, block: Block) -> Block:
        squared = block.X.columns(self.columns).squared()
        sizes = squared.times(np.ones(squared.shape[1]))
        found = squared.times(self.variances[self.columns])
        return block._replace(
            w=block.w * np.divide(sizes, found, np.ones(len(sizes)), where=found > 0)
        )


def noise_profile(
    source: Source, smooths: list[SmoothTerm], held_out: HeldOut
) -> NoiseProfile | None:
    """Along the curve where it is clearest, from a fit's leave-one-out residuals."""
    curves = [smooth for smooth in smooths if isinstance(smooth.term.basis, Curve)]
    if not curves:
        return None
    errors, counts, total = source.sum(partial(_sums, held_out))
    best, most = None, _LEAST_GAIN
    for curve in curves if total > 0 else []:
        assert isinstance(basis := curve.term.basis, Curve)
        kernel, cells = basis.kernel(_BANDWIDTH), curve.cells
        # In rows, and in units of the mean error.
        scale = source.n / (counts[cells].sum() or 1.0)
        rows, error = counts[cells] * scale, errors[cells] * scale * source.n / total
        variances = _kernel_average(error, rows, kernel)
        gain = 0.5 * float(np.sum(error - rows * np.log(variances) - error / variances))
        if gain > most:
            profile = np.zeros(source.p)
            # A crowd of rows at one value must not set the noise of their neighbours.
            crowd = np.quantile(rows[rows > 0], _CROWDED)
            share = crowd / np.maximum(rows, crowd)
            profile[cells] = _kernel_average(error * share, rows * share, kernel)
            best, most = NoiseProfile(profile > 0, profile, _LEAST_SHARE * total / source.n), gain
    return best


def effect_of_weights(source: Source, profile: NoiseProfile | None, held_out: HeldOut) -> float:
    """How many times as much the weighted mean varies as it would if the weights were precisions.

    They are not if they are populations, or the means of counts whose variance grows faster.
    It is 1 unless the residuals show that.
    """

    def sums(block: Block) -> Array:
        w = np.broadcast_to((profile.reweighted(block) if profile else block).w, len(block.y))
        errors = w * held_out(block) ** 2
        return np.array([w.sum(), w @ w, errors.sum(), w @ errors])

    weight, squares, error, weighted_error = source.sum(sums)
    if not error > 0:
        return 1.0
    effect = weighted_error / weight / (error / source.n)
    # Under precisions each error is χ²₁, whose variance is 2.
    se = np.sqrt(2 * max(squares / weight**2 - 1 / source.n, 0))
    return float(effect) if effect > max(1 + _LEAST_Z * se, _LEAST_EFFECT) else 1.0


def dispersion_without_rare(source: Source, held_out: HeldOut) -> float | None:
    """The φ of counts, if Pearson's is mostly due to a few events in rows with tiny means."""
    squares, counted, rows, _ = source.sum(lambda b: pearson_sums(b.w * held_out(b) ** 2, b.w))
    dispersion = max(float(counted / rows), 1.0)
    return dispersion if squares / source.n > _MOST_INFLATED * dispersion else None


def _kernel_average(errors: Array, rows: Array, kernel: Array) -> Array:
    nearby = rows @ kernel + TINY
    variances = np.maximum(errors @ kernel / nearby, _LEAST_VARIANCE)
    return variances ** (nearby / (nearby + _PRIOR_ROWS))


def _sums(held_out: HeldOut, block: Block) -> tuple[Array, Array, float]:
    squared, errors = block.X.squared(), block.w * held_out(block) ** 2
    return squared.inner(errors), squared.inner(np.ones(len(errors))), float(errors.sum())
