"""What `rbf` is with no settings: a straight line with no prior, plus a Gaussian process.

A smooth's own columns only span its functions. Its `Dictionary` says which combinations of them
have independent Gaussian priors, and how the log variances depend on a few parameters θ.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from statreg.bases import Basis
from statreg.bases.axis import Axis
from statreg.linalg import Array


class Dictionary(NamedTuple):
    """Functions as columns of coefficients for the smooth's own columns."""

    # The constant, and then a line for each input that has one. They have no prior.
    lines: Array
    atoms: Array
    # An atom's log prior variance, over the noise's, is `features @ θ`, and θ ~ N(mean, sd²).
    features: Array
    mean: Array
    sd: Array
    start: Array
    # The SDs of each group's own departures from the first few of θ.
    group_sd: Array
    # The own columns' mean cross-products over an even spread of the inputs, gaps included.
    even_gram: Array
    # From the atoms' variances and what dropping directions lost at each column: functions with
    # N(0, 1) priors that give the band its width beyond the data.
    remainder: Callable[[Array, Array], Array] | None = None


class Smooth(Basis):
    """The base class of `Curve` and `Surface`."""

    penalised = True
    # An `Axis` for each input, as a list so that it can be saved.
    scales: list[list[Any]]

    @property
    def axes(self) -> list[Axis]:
        return [Axis._make(scale) for scale in self.scales]

    def fields(self, inputs: int) -> list[str]:
        raise NotImplementedError

    def reaches(self, inputs: int) -> list[float]:
        return [np.inf if axis.period else self.reach for axis in self.axes]

    @property
    def row_cost(self) -> int:
        """About how many values are worked out for a row."""
        raise NotImplementedError

    def dictionary(self, rows: float) -> Dictionary:
        """`rows` is how many a group has, which sets where the search starts."""
        raise NotImplementedError

    def describe(self) -> str:
        return ", ".join(axis.describe() for axis in self.axes)
