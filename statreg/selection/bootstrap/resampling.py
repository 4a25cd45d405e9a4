"""What a bootstrap draws with replacement: rows, groups of them, or blocks of a series."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from statreg.design.rows import Rows
from statreg.errors import InputError, counted
from statreg.linalg import Array
from statreg.tuning.dependence import Columns, Dependence, Units

# An absorbed factor's levels are drawn whole if they are this many, or have fewer rows than this
# each: drawing a small group's rows one by one distorts what varies within it.
_MANY_LEVELS, _FEW_ROWS_A_LEVEL = 30, 10


class Draw(NamedTuple):
    """Places among the fit's rows; for some groupings, the copy of its group that each is in."""

    places: Array
    copies: Mapping[Columns, Array]


@dataclass(frozen=True, eq=False)
class Resampling:
    """The pairs bootstrap (Efron 1979), and the base class of the others."""

    n: int

    @property
    def independent(self) -> float:
        """How many independent units a sample is made of."""
        return self.n

    def describe(self) -> str:
        return counted(self.n, "row")

    def draw(self, random: np.random.Generator) -> Draw:
        return Draw(random.integers(self.n, size=self.n), {})

    def sources(self, draw: Draw) -> Array:
        """The unit of the data that each of a draw's rows is from."""
        return draw.places

    def counts(self, random: np.random.Generator) -> Array:
        """How often each row is in the draw that the same generator gives."""
        return np.bincount(self.draw(random).places, minlength=self.n)


@dataclass(frozen=True, eq=False)
class Blocks(Resampling):
    """The circular block bootstrap (Politis and Romano 1992), which keeps neighbours together."""

    length: int

    @property
    def independent(self) -> float:
        return self.n / self.length

    def describe(self) -> str:
        return f"blocks of {self.length:,} among {counted(self.n, 'row')}"

    def sources(self, draw: Draw) -> Array:
        return draw.places // self.length

    def draw(self, random: np.random.Generator) -> Draw:
        return Draw(self.places(self.n, random), {})

    def places(self, size: int, random: np.random.Generator) -> Array:
        """So many rows, in blocks that run on from the last row to the first."""
        starts = random.integers(self.n, size=math.ceil(size / self.length))
        return (starts[:, None] + np.arange(self.length)).ravel()[:size] % self.n


@dataclass(frozen=True, eq=False)
class Groups(Resampling):
    """The cluster bootstrap. Crossed groupings are drawn independently (Owen's 2007 pigeonhole)."""

    drawn: list[Units]
    # The codes of every grouping that the model has.
    groupings: Mapping[Columns, Array]

    @property
    def independent(self) -> float:
        return min(units.count for units in self.drawn)

    def describe(self) -> str:
        return " and ".join(f"{units.count:,} groups of {units.name!r}" for units in self.drawn)

    def sources(self, draw: Draw) -> Array:
        return self.drawn[0].codes[draw.places]

    def _times(self, random: np.random.Generator) -> list[Array]:
        """For each grouping, how often each row's group is drawn."""
        return [Resampling(units.count).counts(random)[units.codes] for units in self.drawn]

    def counts(self, random: np.random.Generator) -> Array:
        return np.prod(self._times(random), axis=0)

    @cached_property
    def _nested_in(self) -> dict[Columns, list[int]]:
        return {
            columns: [at for at, units in enumerate(self.drawn) if units.nest(codes)]
            for columns, codes in self.groupings.items()
        }

    def draw(self, random: np.random.Generator) -> Draw:
        times = self._times(random)
        counts = np.prod(times, axis=0)
        places = np.repeat(np.arange(self.n), counts)
        # A row's repeats are numbered in a mixed radix, with a digit for each grouping.
        rest, digits = np.arange(len(places)) - (np.cumsum(counts) - counts)[places], []
        for each in times:
            rest, digit = np.divmod(rest, each[places])
            digits.append(digit)
        copies = {}
        for columns, outer in self._nested_in.items():
            if outer:
                sizes = [times[at].max() for at in outer]
                copies[columns] = np.ravel_multi_index([digits[at] for at in outer], sizes)
        return Draw(places, copies)


def resampling_for(rows: Rows, dependence: Dependence) -> Resampling:
    """The units that the fit declares; or else its absorbed groups, where they should be."""
    n, grouped = rows.n, rows.design.grouped
    if dependence.is_serial and not dependence.groupings:
        return Blocks(n, dependence.run_length(n))
    drawn = dependence.outermost(rows)
    if dependence.groupings and not drawn:
        raise InputError("the bootstrap draws whole groups, and this fit has only one.")
    if not drawn and grouped:
        finest = Units.of(rows, max(grouped, key=lambda term: len(term.levels)).columns)
        is_fine = finest.count >= _MANY_LEVELS or n < _FEW_ROWS_A_LEVEL * finest.count
        drawn = [finest] if is_fine and finest.count > 1 else []
    if not drawn:
        return Resampling(n)
    every = dict.fromkeys((*dependence.groupings, *(term.columns for term in grouped)))
    return Groups(n, drawn, {columns: Units.of(rows, columns).codes for columns in every})
