"""Random and absorbed terms: the groups that each is on, and the columns that vary by group."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd

from statreg.data import groups
from statreg.data.column_types import KINDS, kind_of
from statreg.data.columns import Labels
from statreg.data.frame import Frame
from statreg.design.copies import copy_column, told_apart
from statreg.design.variables import Variable
from statreg.errors import InputError
from statreg.formula.nodes import Categories, Node, descendants, group_labels
from statreg.linalg import Array
from statreg.linalg.grouped import GroupedColumns
from statreg.linalg.matrix import Matrix

# This many levels show what kind of value a grouping holds.
_LEVELS_EXAMINED = 100
_TRUTH = {0: False, 1: True}


@dataclass(eq=False)
class GroupKey(Node):
    """Each row's group: its combination of some factors, with the levels in a pandas index."""

    args: list[Node]

    @property
    def is_computed(self) -> bool:
        return any(node.is_computed for node in self.args)

    def values(self, frame: Frame) -> Labels:
        if self not in frame.call_results:
            labels = groups.crossed([group_labels(n, frame) for n in self.args])
            if frame.has_read(name := copy_column(self.text)):
                labels = told_apart(labels, frame.series(name).to_numpy())
            frame.call_results[self] = labels
        return frame.call_results[self]


@dataclass(frozen=True, eq=False)
class Grouping:
    """A factor, or a crossing of factors, with the levels that the fitted rows hold."""

    variable: Variable
    levels: pd.Index

    def codes_in(self, frame: Frame) -> Array:
        """Each row's place among the levels; -1 if it has no label, or one that was not seen."""
        if not all(_has(frame, name) for name in self.variable.columns):
            return np.full(len(frame), -1, np.intp)
        labels = self.variable.node.labels(frame)
        found: Any = labels.levels
        if found is self.levels:
            return labels.codes
        if not len(found):
            return np.full(len(labels), -1, np.intp)
        return groups.recoded(labels.codes, self.levels.get_indexer(self._as_fitted(found)))

    def _as_fitted(self, found: pd.Index) -> pd.Index:
        if not isinstance(found, pd.MultiIndex):
            return self._comparable(found, self.levels)
        parts = [*map(self._comparable, found.levels, self.levels.levels)]
        return pd.MultiIndex(parts, found.codes, verify_integrity=False)

    def _comparable(self, found: pd.Index, fitted: pd.Index) -> pd.Index:
        """Refuse labels of another kind, such as "7" for 7, which would all pass for new groups."""
        new, old = (kind_of(part[:_LEVELS_EXAMINED].tolist()) for part in (found, fitted))
        if {new, old} == {"number", "boolean"}:
            return found.astype(int) if new == "boolean" else found.map(lambda v: _TRUTH.get(v, v))
        if new != old and "other" not in (new, old):
            raise InputError(
                f"the grouping {self.variable.label!r} holds {KINDS[new]} where it held "
                f"{KINDS[old]}. Give the column the type that it had."
            )
        return found


def _has(frame: Frame, name: str) -> bool:
    return name in frame.names or name in frame.index_names


@dataclass(frozen=True)
class SeenGroups:
    """The levels of a grouping that some rows hold. Those of partitions add."""

    levels: pd.Index

    @classmethod
    def of(cls, labels: Labels, rows: Any) -> SeenGroups:
        levels: Any = labels.levels
        if isinstance(rows, slice):
            return cls(levels)
        present = labels[rows].counts() > 0
        return cls(levels if present.all() else levels[present])

    def __add__(self, other: SeenGroups) -> SeenGroups:
        if not len(self.levels) or not len(other.levels):
            return self if len(self.levels) else other
        return SeenGroups(self.levels.union(other.levels))


class Slopes(Protocol):
    """The `Design` of one group's columns, on the model's variables."""

    names: list[str]

    def matrix(self, values: Any, rows: Any, count: int, shifted: bool) -> Matrix: ...


class OneSlope:
    """One column of some `Slopes`."""

    def __init__(self, whole: Slopes, place: int) -> None:
        self.whole, self.place, self.names = whole, place, [whole.names[place]]

    def matrix(self, values: Any, rows: Any, count: int, shifted: bool) -> Matrix:
        return Matrix(self.whole.matrix(values, rows, count, shifted).dense[[self.place]])


@dataclass(frozen=True, eq=False)
class GroupedTerm:
    """A random or absorbed term. Terms on the same groups share one `grouping`.

    With no `slopes`, each group has an intercept alone.
    """

    grouping: Grouping
    slopes: Slopes | None
    is_random: bool

    @property
    def label(self) -> str:
        return self.grouping.variable.label

    @property
    def levels(self) -> pd.Index:
        return self.grouping.levels

    @property
    def is_numeric(self) -> bool:
        """Whether its groups are the values of a number that the formula does not call a factor."""
        is_factor = any(isinstance(n, Categories) for n in descendants(self.grouping.variable.node))
        return self.levels.dtype.kind in "iuf" and not is_factor

    @property
    def columns(self) -> tuple[str, ...]:
        """The data's columns that name the groups."""
        return self.grouping.variable.columns

    @property
    def names(self) -> list[str]:
        """The names of each group's columns."""
        return ["Intercept"] if self.slopes is None else self.slopes.names

    @property
    def written(self) -> str:
        """The term as messages and tables name it: `(1 + days | subject)`, or `| firm`."""
        if not self.is_random:
            return f"| {self.label}"
        slopes = [name for name in self.names if name != "Intercept"]
        return f"({' + '.join([str(int('Intercept' in self.names)), *slopes])} | {self.label})"

    def on(self, codes: Array, inputs: Any, rows: Any) -> GroupedColumns:
        """Its columns in some `rows`, from their `codes` and every variable's inputs."""
        if self.slopes is None:
            return GroupedColumns(codes, len(self.levels))
        values = self.slopes.matrix(inputs, rows, len(codes), shifted=False).dense
        return GroupedColumns(codes, len(self.levels), values)


def regrouped(
    terms: tuple[GroupedTerm, ...], new: dict[Grouping, Grouping]
) -> tuple[GroupedTerm, ...]:
    return tuple(replace(term, grouping=new[term.grouping]) for term in terms)
