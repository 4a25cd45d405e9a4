"""Which rows a model says are not independent. It sets every fold and every resample."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import isqrt
from typing import Any, Protocol

import numpy as np
import pandas as pd

from statreg.design.layout import Design
from statreg.design.rows import Rows
from statreg.design.source import ModelRows
from statreg.linalg import Array

# The data's columns whose combinations of values are the groups.
Columns = tuple[str, ...]


class Declared(Protocol):
    """What a covariance declares: clusters, a series, or only that the noise law is in doubt."""

    columns: tuple[Any, ...]
    is_serial: bool
    is_robust: bool


@dataclass(frozen=True, eq=False)
class Units:
    """The groups of one grouping. Each row has a code below `count`, in order of appearance."""

    name: str
    codes: Array
    count: int

    @classmethod
    def of(cls, rows: ModelRows, grouping: Columns) -> Units:
        for term in rows.design.grouped:
            if term.columns == grouping and isinstance(rows, Rows):
                codes, distinct = pd.factorize(rows.grouped(term).codes)
                return cls(term.label, codes, len(distinct))
        codes = np.zeros(1, np.int64)
        for column in grouping:
            own, count = _codes(rows, column)
            codes, distinct = pd.factorize(codes * count + own)
        return cls(":".join(grouping), codes, len(distinct))

    def nest(self, inner: Array) -> bool:
        """Whether each of the `inner` codes lies within one of these groups."""
        home = np.empty(int(inner.max()) + 1, self.codes.dtype)
        home[inner] = self.codes
        return bool((home[inner] == self.codes).all())


@dataclass(frozen=True)
class Dependence:
    """What `Cluster`, `HAC` and random effects declare. It is false if the rows are independent."""

    clusters: tuple[Columns, ...] = ()
    random: tuple[Columns, ...] = ()
    # Neighbouring rows are correlated.
    is_serial: bool = False

    @classmethod
    def of(cls, cov: Declared, design: Design) -> Dependence:
        random = dict.fromkeys(term.columns for term in design.grouped if term.is_random)
        return cls(tuple((column,) for column in cov.columns), tuple(random), cov.is_serial)

    def __bool__(self) -> bool:
        return self.is_serial or bool(self.groupings)

    @property
    def groupings(self) -> tuple[Columns, ...]:
        return tuple(dict.fromkeys((*self.clusters, *self.random)))

    def units(self, rows: ModelRows) -> list[Units]:
        return [Units.of(rows, grouping) for grouping in self.groupings]

    def outermost(self, rows: ModelRows) -> list[Units]:
        """The groupings that no other nests, fewest groups first. Two or more are crossed."""
        return outermost(self.units(rows))

    @staticmethod
    def run_length(n: int) -> int:
        """⌈√n⌉: runs of a series that are this long are nearly independent, and still many."""
        return isqrt(n - 1) + 1


def outermost(groupings: Sequence[Units]) -> list[Units]:
    found: list[Units] = []
    for units in sorted(groupings, key=lambda units: units.count):
        if units.count > 1 and not any(outer.nest(units.codes) for outer in found):
            found.append(units)
    return found


def has_own_effects(rows: ModelRows, units: Units) -> bool:
    """Whether a factor of the model is nested in the groups: it cannot predict a new one."""
    return _nests_a_factor(rows, units, range(len(rows.design.variables)))


def correlated_clusters(rows: ModelRows, cov: Declared) -> list[Any]:
    """The columns of `cov`'s clusters, but for those that have intercepts of their own.

    Those take up all that a cluster's rows share, and leave nothing to tell its size by.
    """
    variables, terms = rows.design.variables, rows.design.terms
    of_factors = (t.variables for t in terms if all(variables[at].levels for at in t.variables))
    factors = {at for places in of_factors for at in places}
    if not (factors or rows.design.absorbed_terms):
        return [*cov.columns]
    return [c for c in cov.columns if not _nests_a_factor(rows, Units.of(rows, (c,)), factors)]


def _nests_a_factor(rows: ModelRows, units: Units, places: Iterable[int]) -> bool:
    """Whether the groups are made of whole levels: of one of these variables, or absorbed ones."""
    for place in places:
        variable = rows.design.variables[place]
        if len(variable.levels or ()) >= units.count:
            if isinstance(rows, Rows):
                codes = rows.inputs_of(place)[0]
            else:
                codes = Units.of(rows, variable.columns).codes
            if units.nest(codes):
                return True
    absorbed = (term for term in rows.design.absorbed_terms if len(term.levels) >= units.count)
    return any(units.nest(Units.of(rows, term.columns).codes) for term in absorbed)


def _codes(rows: ModelRows, column: str) -> tuple[Array, int]:
    if isinstance(rows, Rows):
        return rows.clusters((column,))
    hashes = np.concatenate(rows.sum_with_clusters(column, lambda _, keys: [keys]))
    codes, distinct = pd.factorize(hashes)
    return codes, len(distinct)
