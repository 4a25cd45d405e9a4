"""The smooth of several inputs: a Gaussian process, as products of waves along each input.

Waves are the eigenfunctions of a stationary kernel, so its spectrum gives their prior variances
(Solin and Särkkä 2020). Each input has its own spectrum, and so its own scale.
"""

from __future__ import annotations

from heapq import heappop, heappush
from itertools import combinations
from math import comb, prod

import numpy as np
from scipy.linalg import block_diag

from statreg.bases import numbered
from statreg.bases.axis import Axis
from statreg.bases.smooth import Dictionary, Smooth
from statreg.linalg import Array

MOST_INPUTS = 10
_LEAST_WAVES, _MOST_WAVES = 40, 280
# The waves run this far past each end of the data, as a share of its range.
_MARGIN = 0.6

# The mean, SD and start of each parameter of the log variance, set on simulated surfaces. A
# constant; for each input, whether a wave varies with it, the log frequency and the frequency; the
# number of inputs that it varies with, and the products of their log frequencies; the twists' own.
_CONSTANT = [(-1.0, 6.0, -2.0)]
_OF_AN_INPUT = [(-1.5, 3.0, 0.0), (-1.0, 2.0, -1.5), (-1.3, 0.4, 0.0)]
_OF_CROSSING = [(0.0, 3.0, 0.0), (0.0, 1.0, 0.0), (-3.0, 4.0, 0.0)]
# The SDs of a group's departures from the first four kinds.
_GROUP_SD = [4.0, 1.0, 1.0, 0.2]


class Surface(Smooth):
    """`most` bounds the number of waves, and `rows` is how many rows there are to fit them by."""

    def __init__(self, axes: list[Axis], rows: float, most: float) -> None:
        self.scales = [list(axis) for axis in axes]
        count = int(max(min(rows, most, _MOST_WAVES), _LEAST_WAVES))
        self.orders = _slowest([int(1.5 * axis.distinct) for axis in axes], count)

    def _straight(self) -> list[int]:
        return [at for at, axis in enumerate(self.axes) if not axis.period]

    def apply(self, *inputs: Array) -> Array:
        """The waves, of which the first is constant; the products of two lines; and the lines."""
        axes, straight = self.axes, self._straight()
        positions = [axis.position(x) for x, axis in zip(inputs, axes, strict=True)]
        waves = np.ones((len(self.orders), len(inputs[0])))
        for position, axis, orders in zip(positions, axes, self.orders.T, strict=True):
            waves *= _waves(axis, position, orders.max())[orders]
        held = [np.clip(positions[at], -_MARGIN, 1 + _MARGIN) - 0.5 for at in straight]
        twists = [4 * first * second for first, second in combinations(held, 2)]
        return np.vstack([waves, *twists, *(inputs[at] - axes[at].low for at in straight)]).T

    def fields(self, inputs: int) -> list[str]:
        return numbered(len(self.orders) + comb(len(self._straight()) + 1, 2))

    @property
    def row_cost(self) -> int:
        return len(self.orders)

    def dictionary(self, rows: float) -> Dictionary:
        count, inputs = self.orders.shape
        identity, orders = np.eye(len(self.fields(inputs))), self.orders[1:]
        # A cycle's sine and cosine share a frequency, which counts half-turns as the others' do.
        is_cyclic = np.array([bool(axis.period) for axis in self.axes])
        frequency = np.where(is_cyclic, (orders + 1) // 2 * 2, orders)
        varies, log = frequency > 0, np.log(np.maximum(frequency, 1))
        crossed = (log.sum(axis=1) ** 2 - np.square(log).sum(axis=1)) / 2
        features = [np.ones(count - 1), *varies.T, *log.T, *(frequency - varies).T]
        features += [varies.sum(axis=1) - 1, crossed]
        # Waves follow a product of lines, a twist, poorly. So those have a variance of their own.
        twists = comb(len(self._straight()), 2)
        first_line = count + twists
        own = [prior for prior in _OF_AN_INPUT for _ in range(inputs)]
        mean, sd, start = np.transpose(_CONSTANT + own + _OF_CROSSING)
        return Dictionary(
            lines=identity[:, [0, *range(first_line, len(identity))]],
            atoms=identity[:, 1:first_line],
            features=block_diag(np.column_stack(features), np.ones((twists, 1))),
            mean=mean,
            sd=sd,
            start=start,
            group_sd=np.repeat(_GROUP_SD, [1, inputs, inputs, inputs]),
            # Over the box and its margins, the waves are orthogonal.
            even_gram=np.diag(identity[:first_line].sum(axis=0) / 2),
        )


def _waves(axis: Axis, position: Array, most: int) -> Array:
    """A row for each order from 0. Past the margin they stay level, and so does their variance."""
    orders = np.arange(most + 1)[:, None]
    if axis.period:
        return np.cos(2 * np.pi * ((orders + 1) // 2) * position - np.pi / 2 * (orders % 2))
    share = np.clip((position + _MARGIN) / (1 + 2 * _MARGIN), 0, 1)
    return np.polynomial.chebyshev.chebvander(np.cos(np.pi * share), most).T


def _slowest(most: list[int], count: int) -> Array:
    """Orders for each input, in a hyperbolic cross: fast along one input or slow along several."""
    first = (0,) * len(most)
    waiting, seen, found = [(1.0, first)], {first}, list[tuple[int, ...]]()
    while waiting and len(found) < count:
        orders = heappop(waiting)[1]
        found.append(orders)
        for at, order in enumerate(orders):
            faster = (*orders[:at], order + 1, *orders[at + 1 :])
            if order < most[at] and faster not in seen:
                seen.add(faster)
                heappush(waiting, (prod(2 + k for k in faster), faster))
    return np.array(found)
