"""The smooth of one input: Gaussian bumps at several bandwidths at once.

Level k has bumps of bandwidth 2⁻ᵏ of the range, one bandwidth apart. A bump's prior variance
depends on its level, and at fine levels on its position, so that a curve can be sharp in one place
and flat in another. The bumps are held as quadratic splines: a row then has three entries however
many bumps there are.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse as sp
from scipy import special

from statreg.bases import numbered
from statreg.bases.axis import Axis
from statreg.bases.smooth import Dictionary, Smooth
from statreg.linalg import Array

_LEAST_LEVEL, _FINEST_LEVEL = 2, 8
# A cycle has no room for wider bumps than a quarter of it.
_FIRST_CYCLIC_LEVEL = 2
_LEAST_INTERVALS = 48
# Past each end of the data the knots go on, each this much further apart than the last.
_OUTER_STEPS = np.cumsum(1.35 ** np.arange(26))

# The log variance is a parabola in the level less 2. Its height, slope and bend have weak priors,
# set on simulated curves and real regressions. The search starts from a rougher curve, because
# from a smooth one fine detail looks like noise.
_MEAN, _SD, _START = [-2.0, -2.9, -0.5], [6.0, 1.5, 0.15], [-1.0, 0.0, 0.0]
# But at the finest level, it starts at no more than this many times the sampling variance.
_MOST_AT_START = 1.5
_GROUP_SD = [4.0, 2.0, 0.15]
# To it are added this many local departures, which have this SD at level 4.
_PLACES, _PLACE_SD = 12, 2.5


class Curve(Smooth):
    """`most` bounds the number of bumps, and `rows` is how many rows there are to place them by."""

    sparse = True
    row_cost = 4

    def __init__(self, axis: Axis, rows: float, most: float) -> None:
        self.scales = [list(axis)]
        # A level may have a bump for each of up to 64 rows, and then fewer.
        finest = min(1.5 * axis.distinct, rows, 8 * rows**0.5, most / 2)
        self.finest = int(np.clip(np.log2(finest), _LEAST_LEVEL, _FINEST_LEVEL))
        count = max(2**self.finest, _LEAST_INTERVALS)
        if axis.period:
            self.knots = axis.distance(np.arange(-2, count + 3) / count)
        else:
            self.knots = _continued(axis.distance(np.arange(count + 1) / count))

    def apply(self, x: Array) -> Any:  # type: ignore[override]
        """The quadratic B-splines. SciPy's `design_matrix` takes twice as long."""
        (axis,), knots = self.axes, self.knots
        first = self._intervals(x)
        x = (x - axis.low) % axis.period if axis.period else x - axis.low
        steps = np.diff(knots)
        inner = steps[1:-1]
        along = (x - knots[2:].take(first)) / inner[1:].take(first)
        values = np.empty((len(x), 3))
        values[:, 0] = falling = np.square(1 - along) * (inner / (inner + steps[:-2]))[1:][first]
        values[:, 2] = rising = np.square(along) * (inner / (inner + steps[2:]))[1:][first]
        values[:, 1] = 1 - falling - rising
        columns = np.empty((len(x), 3), np.int32)
        for place in range(3):
            np.add(first, place, out=columns[:, place], casting="unsafe")
        starts = np.arange(0, 3 * len(x) + 1, 3, dtype=np.int32)
        return sp.csr_array((values.ravel(), columns.ravel(), starts), (len(x), len(knots) - 3))

    def _intervals(self, x: Array) -> Array:
        """The first spline that each value touches. Within the data that takes no search."""
        (axis,) = self.axes
        if axis.period:
            count = len(self.knots) - 5
            turns = (x - axis.low) % axis.period / axis.period
            return np.minimum(turns * count, count - 1).astype(np.intp)
        position, outer = axis.position(x), len(_OUTER_STEPS)
        count = len(self.knots) - 2 * outer - 1
        first = np.clip(position * count, 0, count - 1).astype(np.intp) + (outer - 2)
        beyond = np.flatnonzero((x < axis.low) | (x > axis.high))
        first[beyond] = np.searchsorted(self.knots[3:-3], x[beyond] - axis.low, side="right")
        return first

    def fields(self, inputs: int) -> list[str]:
        return numbered(len(self.knots) - 3)

    def dictionary(self, rows: float) -> Dictionary:
        is_cyclic = bool(self.axes[0].period)
        # A spline whose coefficients are a function's values at Greville's points follows it.
        points, at = _greville(self.knots), _greville(self._knot_positions())
        levels = range(_FIRST_CYCLIC_LEVEL if is_cyclic else 0, self.finest + 1)
        # One bump past each end keeps the variance level up to the edge of the data.
        places = [np.arange(2**k) if is_cyclic else np.arange(-1, 2**k + 2) for k in levels]
        level = np.repeat(levels, [len(place) for place in places])
        centres = np.concatenate(places) / 2.0**level
        atoms = _bumps(at[:, None] - centres, 2.0**-level, is_cyclic)
        middles = np.linspace(0, 1, _PLACES, endpoint=not is_cyclic)
        local = _bumps(np.clip(centres, 0, 1)[:, None] - middles, 1.2 / _PLACES, is_cyclic)
        inside = (at > 0) & (at < 1)
        # The finest bumps start no more than just in sight, since each in play costs time.
        finest, start = level_features(level[-1:])[0], np.array(_START)
        excess = finest @ start + np.log(rows / 2**self.finest / _MOST_AT_START)
        start[2] -= max(excess, 0) / max(finest[2], 4)
        return Dictionary(
            lines=np.column_stack([np.ones(len(points))] + ([] if is_cyclic else [points])),
            atoms=atoms,
            features=np.column_stack([level_features(level), local * level[:, None] / 4]),
            mean=np.append(_MEAN, np.zeros(_PLACES)),
            sd=np.append(_SD, np.full(_PLACES, _PLACE_SD)),
            start=np.append(start, np.zeros(_PLACES)),
            group_sd=np.array(_GROUP_SD),
            even_gram=np.diag(inside / inside.sum()),
            remainder=None if is_cyclic else partial(_remainder, at, level),
        )

    def kernel(self, bandwidth: float) -> Array:
        """Gaussian weights between each two splines, by their distance on the axis."""
        at = _greville(self._knot_positions())
        return _bumps(at[:, None] - at, bandwidth, bool(self.axes[0].period))

    def _knot_positions(self) -> Array:
        """On the axis, which goes on past the data along its tangents."""
        if period := self.axes[0].period:
            return self.knots / period
        return _continued(np.linspace(0, 1, len(self.knots) - 2 * len(_OUTER_STEPS)))


def level_features(level: Array) -> Array:
    return np.vander(level - 2.0, 3, increasing=True)


def _continued(knots: Array) -> Array:
    before, after = knots[1] - knots[0], knots[-1] - knots[-2]
    return np.concatenate([-before * _OUTER_STEPS[::-1], knots, knots[-1] + after * _OUTER_STEPS])


def _greville(knots: Array) -> Array:
    return (knots[1:-2] + knots[2:-1]) / 2


def _bumps(gaps: Array, widths: Any, is_cyclic: bool) -> Array:
    if is_cyclic:
        return np.sum([_bumps(gaps % 1 + turn, widths, False) for turn in (-2, -1, 0, 1)], axis=0)
    # Far tails would underflow to denormal numbers, which slow every later product.
    return np.exp(-np.minimum(0.5 * np.square(gaps / widths), 100))


def _remainder(at: Array, level: Array, variances: Array, dropped: Array) -> Array:
    """The prior SD that a fit's columns leave out, past each end of the data.

    That is the variance of the directions that were `dropped`, and of the bumps that would lie
    further out: the process goes on for ever at its variance at the edge.
    """
    total = np.maximum(dropped, 0)
    firsts = np.flatnonzero(np.diff(level, prepend=-np.inf))
    lasts = np.append(firsts[1:], len(level)) - 1
    for ends, beyond in ((firsts, -at), (lasts, at - 1)):
        widths = np.maximum(beyond, 0)[:, None] * 2.0 ** level[ends]
        # The sum of the squares of the bumps from the second past the edge on, less the share that
        # the data pin down.
        squares = np.sqrt(np.pi) * special.ndtr(np.sqrt(2) * (widths - 1.5))
        total += (squares * -np.expm1(-np.square(widths))) @ variances[ends]
    # Splines that touch the data stay at zero, so that these columns change no fitted value.
    step = np.diff(at).min()
    return np.sqrt(total)[:, None] * np.column_stack([at < -step, at > 1 + step])
