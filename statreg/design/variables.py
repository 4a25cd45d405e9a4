"""The variables of a model, and which rows have all of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from statreg.bases import Basis
from statreg.data import column_types, columns
from statreg.data.column_types import KINDS, ColumnType
from statreg.data.columns import Labels
from statreg.data.frame import Frame
from statreg.design import coding
from statreg.errors import InputError, counted, listing
from statreg.formula.factors import Indicators
from statreg.formula.nodes import Categories, Column, Expansion, Node
from statreg.formula.trials import Trials
from statreg.linalg import Array
from statreg.linalg.threads import blas_threads_for


@dataclass(frozen=True, eq=False, slots=True)
class Variable:
    """One factor of the formula, or the response, an offset, the weights or a cluster column."""

    label: str
    node: Node
    # The data's columns that it reads.
    columns: tuple[str, ...]
    # A factor's levels; None for numbers, and empty where only a value's presence is read.
    levels: list[Any] | None = None
    # The bracketed names of several numeric columns; None for one.
    fields: list[str] | None = None
    # x.shift() makes NaN from good values on purpose, where log(x) does so by mistake.
    may_make_gaps: bool = False
    # The types that its columns had when it was fitted. Files of format 1 do not have them.
    types: dict[str, ColumnType] = field(default_factory=dict)

    @classmethod
    def of_column(cls, name: str, levels: list[Any] | None = None) -> Variable:
        return cls(name, Column(name), (name,), levels)

    def with_levels(self, levels: list[Any]) -> Variable:
        parts = self.label, self.node, self.columns, levels, self.fields
        return Variable(*parts, self.may_make_gaps, self.types)

    @property
    def name(self) -> str:
        return self.node.arg.text if isinstance(self.node, Categories) else self.label

    @property
    def contrasts(self) -> Any:
        node = self.node
        return coding.as_contrasts(node.contrasts if isinstance(node, Categories) else None)

    @property
    def references(self) -> list[Any]:
        """The level that treatment coding leaves out, as a list of one; empty for other codings."""
        return coding.reference_level(self.contrasts, self.levels or [])

    @property
    def basis(self) -> Basis | None:
        return self.node.basis if isinstance(self.node, Expansion) else None

    @property
    def spans_one(self) -> bool:
        """Whether its columns add up to a constant, unless their coding is reduced."""
        if isinstance(self.node, Indicators):
            return self.node.omitted is None
        return self.levels is not None or bool(self.basis and self.basis.spans_intercept)

    @property
    def is_computed(self) -> bool:
        return self.node.is_computed

    @property
    def has_trials(self) -> bool:
        return isinstance(self.node, Trials)

    def trials(self, frame: Frame) -> Array | None:
        """Each row's number of trials, if this is cbind(successes, failures)."""
        return self.node.trials(self.as_fitted(frame)) if isinstance(self.node, Trials) else None

    def as_fitted(self, frame: Frame) -> Frame:
        """The frame, with this variable's columns in the types that they were fitted with."""
        for name, fitted in self.types.items():
            if fitted.kind in column_types.LABELS and not self.is_computed:
                continue  # labels are matched by value, whatever their type
            if fitted.categories is not None:
                series = frame.series(name)
                if not column_types.has_categories(series, fitted):
                    frame = frame.with_column(name, column_types.categorised(series, fitted, name))
            elif fitted.kind not in ("categorical", "other") and frame.type_of(name) != fitted:
                frame = frame.with_column(
                    name, column_types.converted(frame.series(name), fitted, name)
                )
        return frame

    def read(self, frame: Frame) -> tuple[Any, ...]:
        """Its values in every row; for a basis, the inputs, which are expanded block by block."""
        typed = self.as_fitted(frame)
        values = self._read(typed)
        if typed is not frame and self.is_computed:
            self._check_new_categories(typed, values)
        return values

    def _check_new_categories(self, frame: Frame, values: tuple[Any, ...]) -> None:
        """Refuse a new category if its place matters, as in `g >= "b"` but not in `g == "b"`."""
        for name, fitted in self.types.items():
            if fitted.categories is None:
                continue
            series = columns.as_categorical(frame.series(name))
            if new := series.cat.categories[len(fitted.categories) :].tolist():
                moved = series.cat.reorder_categories([*new, *fitted.categories])
                if not all(map(columns.same, values, self._read(frame.with_column(name, moved)))):
                    raise InputError(
                        f"column {name!r} holds {listing(new)}, but {self.label} depends on the "
                        f"order of the fitted categories: {listing(fitted.categories, 8)}."
                    )

    def _read(self, frame: Frame) -> tuple[Any, ...]:
        if isinstance(self.node, Expansion):
            return self.node.prepared(frame)
        return (self.node.numbers(frame) if self.levels is None else self.node.labels(frame),)

    def recoded(self, labels: Labels, rows: Any) -> Array:
        """The places of these labels among the levels. Only `rows` need to have one."""
        assert self.levels is not None
        table = column_types.places_among(self.levels, labels.levels)
        if -1 in table:
            counts = labels[rows].counts() * (np.array(table) < 0)
            if counts.any():
                unseen = listing([labels.levels[code] for code in np.flatnonzero(counts)])
                advice = f"Drop those rows, or refit on data that includes {unseen}."
                found, fitted = map(column_types.kind_of, (labels.levels, self.levels))
                if found != fitted != "other":
                    advice = (
                        f"It holds {KINDS[found]} where it held {KINDS[fitted]}: "
                        "give the column the type that it had."
                    )
                raise InputError(
                    f"column {self.name!r} holds {unseen} in {counted(counts.sum(), 'row')}, but "
                    f"the model was fitted on {listing(self.levels, 8)}.\n{advice}"
                )
        if table == list(range(len(table))):
            return labels.codes
        return np.array(table, np.intp).take(labels.codes, mode="wrap")


def numeric_inputs(
    variables: Sequence[Variable], values: Sequence[tuple[Any, ...]], rows: Any
) -> Iterator[tuple[str, float, Array]]:
    """Each numeric input's name, how far `predict` may go past its range, and its values."""
    for variable, inputs in zip(variables, values[: len(variables)], strict=True):
        basis = variable.basis
        if variable.levels is None and not (basis and basis.reads_text):
            nodes = getattr(variable.node, "args", ()) if basis else [variable.node]
            reaches = basis.reaches(len(inputs)) if basis else [1.0]
            for node, reach, array in zip(nodes, reaches, inputs, strict=True):
                yield node.text, reach, array[rows]


def ranges_of(
    variables: Sequence[Variable], values: Sequence[tuple[Any, ...]], rows: Any
) -> dict[str, tuple[float, float]]:
    """The least and greatest value of each numeric input."""
    inputs = numeric_inputs(variables, values, rows)
    return {name: (float(x.min()), float(x.max())) for name, _, x in inputs if x.size}


@dataclass(frozen=True)
class RowCounts:
    """What became of the data's rows, and what the user should be told of them."""

    given: int = 0
    incomplete: int = 0
    weightless: int = 0
    missing: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # Beside absorbed factors: rows alone in a level, and rows that are predicted perfectly.
    singletons: int = 0
    separated: int = 0

    @property
    def used(self) -> int:
        return self.given - self.incomplete - self.weightless - self.singletons - self.separated

    def __add__(self, other: RowCounts) -> RowCounts:
        return RowCounts(
            self.given + other.given,
            self.incomplete + other.incomplete,
            self.weightless + other.weightless,
            dict(Counter(self.missing) + Counter(other.missing)),
            self.warnings or other.warnings,
        )

    def with_warnings(self, *warnings: str | None) -> RowCounts:
        new = [*filter(None, warnings)]
        return replace(self, warnings=self.warnings + new) if new else self

    def check(self, drop_missing: bool) -> None:
        if not self.given:
            raise InputError("the data has no rows.")
        if self.used and (drop_missing or not self.incomplete):
            return
        worst = sorted(self.missing.items(), key=lambda item: -item[1])[:5]
        where = ", ".join(f"{name!r} in {counted(count, 'row')}" for name, count in worst)
        if self.used:
            raise InputError(f"values are missing: {where}. Fill them in, or use missing='drop'.")
        causes = [f"values are missing: {where}"] if worst else []
        if self.weightless:
            causes.append(f"{counted(self.weightless, 'row')} with a weight of zero")
        raise InputError(f"no rows are left to fit; {'; '.join(causes)}.")


class RowMask(NamedTuple):
    """The positions of the rows that are used (None for all), and why the others are not."""

    positions: Array | None
    counts: RowCounts

    @property
    def rows(self) -> Any:
        return slice(None) if self.positions is None else self.positions


class Readings(NamedTuple):
    """What `Variable.read` gives for every row of a frame, by the variable's node."""

    values: dict[Node, tuple[Any, ...]]
    weights: Array | None
    row_mask: RowMask

    @classmethod
    def of(cls, frame: Frame, variables: list[Variable], weights: Variable | None) -> Readings:
        """`weights` is one of the `variables`."""
        values = {variable.node: variable.read(frame) for variable in variables}
        w = values[weights.node][0] if weights else None
        for variable in variables:
            if variable.has_trials:
                trials = variable.trials(frame)
                w = trials if w is None else w * trials
        return cls(values, w, usable_rows(frame, variables, [*values.values()], w))


def usable_rows(
    frame: Frame,
    variables: Sequence[Variable],
    values: Sequence[tuple[Any, ...]],
    weights: Array | None = None,
) -> RowMask:
    """Drop the rows with a missing value or no weight, and refuse any other that is not finite."""
    pairs = [(v, array) for v, inputs in zip(variables, values, strict=True) for array in inputs]
    with blas_threads_for(len(frame)):
        suspects = [(v, a, bad) for v, a in pairs if (bad := columns.unusable(a)) is not None]
    if not suspects and weights is None:
        return RowMask(None, RowCounts(len(frame)))
    missing, dropped = {}, np.array(False)
    for variable, array, _ in suspects:
        absent = columns.missing(array)
        if not (isinstance(array, Labels) or variable.may_make_gaps):
            absent &= np.any([columns.missing(frame.values(c)) for c in variable.columns], 0)
        if absent.any():
            of_one_column = len(variable.columns) == 1 and not variable.may_make_gaps
            missing[variable.columns[0] if of_one_column else variable.name] = int(absent.sum())
            dropped = dropped | absent
    incomplete = int(np.count_nonzero(dropped))
    if weights is not None:
        _refuse_rows(frame, (weights < 0) & ~dropped, "weights are negative", "")
        dropped = dropped | (weights == 0)
    for variable, _, bad in suspects:
        advice = " Mend or drop those rows, or set them to NaN if they are missing."
        _refuse_rows(frame, bad & ~dropped, f"{variable.label} is infinite or undefined", advice)
    counts = RowCounts(len(frame), incomplete, int(np.count_nonzero(dropped)) - incomplete, missing)
    return RowMask(np.flatnonzero(~dropped) if counts.used < len(frame) else None, counts)


def _refuse_rows(frame: Frame, mask: Array, problem: str, advice: str) -> None:
    if mask.any():
        labels = listing(frame.index[mask])
        raise InputError(f"{problem} in {counted(mask.sum(), 'row')} (index {labels}).{advice}")
