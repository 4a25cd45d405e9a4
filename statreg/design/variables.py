"""The variables of a model, and the one mask that says which rows have all of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from statreg.bases import Basis
from statreg.data import column_types as schema
from statreg.data import columns
from statreg.data.column_types import ColumnType
from statreg.data.columns import Labels
from statreg.data.frame import Frame
from statreg.errors import InputError, counted, listing
from statreg.formula.nodes import Categories, Column, Expansion, Node
from statreg.linalg import Array
from statreg.linalg.threads import blas_threads_for


@dataclass(eq=False, slots=True)
class Variable:
    """One factor of the formula, or the response, an offset, the weights or a cluster column."""

    label: str
    node: Node
    # The data's columns that it reads.
    columns: tuple[str, ...]
    # A factor's levels; empty until the rows are screened, and None for numbers.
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

    @property
    def basis(self) -> Basis | None:
        return self.node.basis if isinstance(self.node, Expansion) else None

    @property
    def is_computed(self) -> bool:
        """Whether an expression stands between the columns and the coding or the basis."""
        node = self.node
        if isinstance(node, Expansion):
            return not all(isinstance(arg, Column) for arg in node.args)
        return not isinstance(node.arg if isinstance(node, Categories) else node, Column)

    def as_fitted(self, frame: Frame) -> Frame:
        """The frame, with this variable's columns in the types that they were fitted with."""
        for name, fitted in self.types.items():
            if fitted.kind in schema.LABELS and not self.is_computed:
                continue  # labels are matched by value, whatever their type
            if fitted.categories is not None:
                series = frame.series(name)
                if not schema.has_categories(series, fitted):
                    frame = frame.with_column(name, schema.categorised(series, fitted, name))
            elif fitted.kind not in ("categorical", "other") and frame.type_of(name) != fitted:
                frame = frame.with_column(name, schema.converted(frame.series(name), fitted, name))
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
        table = schema.places_among(self.levels, labels.levels)
        if -1 in table:
            counts = labels[rows].counts() * (np.array(table) < 0)
            if counts.any():
                unseen = listing([labels.levels[code] for code in np.flatnonzero(counts)])
                advice = f"Drop those rows, or refit on data that includes {unseen}."
                found, fitted = map(schema.kind_of, (labels.levels, self.levels))
                if found != fitted != "other":
                    advice = (
                        f"It holds {schema.KINDS[found]} where it held {schema.KINDS[fitted]}: "
                        "give the column the type that it had."
                    )
                raise InputError(
                    f"column {self.name!r} holds {unseen} in {counted(counts.sum(), 'row')}, but "
                    f"the model was fitted on {listing(self.levels, 8)}.\n{advice}"
                )
        if table == list(range(len(table))):
            return labels.codes
        return np.array(table, np.int32).take(labels.codes, mode="wrap")

    @property
    def name(self) -> str:
        return self.node.arg.text if isinstance(self.node, Categories) else self.label


def numeric_inputs(
    variables: Sequence[Variable], values: Sequence[tuple[Any, ...]], rows: Any
) -> Iterator[tuple[str, float, Array]]:
    """Each numeric input's name, how far `predict` may go past its range, and its values."""
    for variable, inputs in zip(variables, values, strict=True):
        basis = variable.basis
        if variable.levels is None and not (basis and basis.reads_text):
            nodes = getattr(variable.node, "args", ()) if basis else [variable.node]
            for node, array in zip(nodes, inputs, strict=True):
                yield node.text, basis.reach if basis else 1.0, array[rows]


def ranges_of(
    variables: Sequence[Variable], values: Sequence[tuple[Any, ...]], rows: Any
) -> dict[str, tuple[float, float]]:
    """The least and greatest value of each numeric input."""
    inputs = numeric_inputs(variables, values, rows)
    return {name: (float(x.min()), float(x.max())) for name, _, x in inputs if x.size}


@dataclass
class RowMask:
    """Which rows are used (None for all), and why the others are not."""

    positions: Array | None = None
    missing: dict[str, int] = field(default_factory=dict)
    incomplete: int = 0
    weightless: int = 0

    @property
    def counts(self) -> RowMask:
        return self

    @property
    def rows(self) -> Any:
        return slice(None) if self.positions is None else self.positions


def screen(
    frame: Frame,
    variables: Sequence[Variable],
    values: Sequence[tuple[Any, ...]],
    weights: Array | None = None,
) -> RowMask:
    """Drop the rows with a missing value or no weight, and refuse any other that is not finite."""
    result = RowMask()
    dropped: Any = False
    pairs = [(v, array) for v, inputs in zip(variables, values, strict=True) for array in inputs]
    with blas_threads_for(len(frame)):
        suspects = [(v, a, bad) for v, a in pairs if (bad := columns.unusable(a)) is not None]
    for variable, array, _ in suspects:
        absent = columns.missing(array)
        if not (isinstance(array, Labels) or variable.may_make_gaps):
            absent &= np.any([columns.missing(frame.values(c)) for c in variable.columns], 0)
        if absent.any():
            of_one_column = len(variable.columns) == 1 and not variable.may_make_gaps
            result.missing[variable.columns[0] if of_one_column else variable.name] = int(
                absent.sum()
            )
            dropped = dropped | absent
    result.incomplete = int(np.sum(dropped)) if result.missing else 0
    if weights is not None:
        _refuse_rows(frame, (weights < 0) & ~np.asarray(dropped), "weights are negative", "")
        dropped = dropped | (weights == 0)
        result.weightless = int(dropped.sum()) - result.incomplete
    for variable, _, bad in suspects:
        advice = " Mend or drop those rows, or set them to NaN if they are missing."
        problem = f"{variable.label} is infinite or undefined"
        _refuse_rows(frame, bad & ~np.asarray(dropped), problem, advice)
    if result.incomplete or result.weightless:
        result.positions = np.flatnonzero(~dropped)
    return result


def _refuse_rows(frame: Frame, mask: Array, problem: str, advice: str) -> None:
    if mask.any():
        labels = listing(frame.index[mask])
        raise InputError(f"{problem} in {counted(mask.sum(), 'row')} (index {labels}).{advice}")


usable_rows = screen
