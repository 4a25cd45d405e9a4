"""The reference grid of Searle, Speed and Milliken (1980), averaged over what is not shown.

All the factors together may make far too many combinations. But each run of the model's columns
reads only a few of them, and its average is taken over those alone.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse as sp

from statreg import limits
from statreg.analysis.covariates import as_settings
from statreg.analysis.grid import inputs_in, warn_if_far
from statreg.analysis.means.averages import Averages
from statreg.analysis.means.axes import Axes, Axis
from statreg.analysis.means.level import AverageLevel
from statreg.analysis.means.nesting import Combinations, Picks, with_parents
from statreg.data.frame import Frame
from statreg.errors import InputError, listing, warn
from statreg.fitted import FittedModel
from statreg.linalg import Array
from statreg.linalg.matrix import Matrix

_MOST_NAMED = 8
# Weights that add to less than 1 by more than this have lost a cell.
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class ReferenceGrid:
    """A fit's `axes`, of which the `shown` ones make the cells, the first changing fastest."""

    fit: FittedModel
    axes: dict[str, Axis]
    shown: tuple[str, ...]
    # The axes that at= set.
    given: tuple[str, ...]
    # The other columns that absorbed factors span. These traits are averaged with the levels.
    traits: frozenset[str]

    @classmethod
    def of(cls, finder: Axes, shown: Sequence[str], at: Any) -> ReferenceGrid:
        """`shown` has the names that `finder.name_of` gives. A nested one brings its parents."""
        settings = {finder.name_of(str(name), True): v for name, v in as_settings(at).items()}
        axes = with_parents(finder.found(shown, settings), finder.fit.design)
        for name in shown:
            if axes[name].levels is None and name not in settings:
                raise InputError(
                    f"{name!r} is a number, which has no levels. Give its values, as in "
                    f"at={{{name!r}: [...]}}, or write C({name}) in the formula."
                )
        parents = (parent for name in shown for parent in reversed(axes[name].parents))
        shown = tuple(dict.fromkeys((*shown, *parents)))
        spanned = {name for name, covariate in finder.covariates.items() if covariate.is_spanned}
        return cls(
            finder.fit, axes, shown, tuple(settings), frozenset(spanned - {*shown, *settings})
        )

    @cached_property
    def cells(self) -> Picks:
        """The combinations of the shown values, but for those that nesting rules out."""
        picks = self._combinations.expanded({}, 1, self.shown)[0]
        order = np.lexsort([picks[name] for name in self.shown]) if self.shown else slice(None)
        return {name: picks[name][order] for name in self.shown}

    @property
    def count(self) -> int:
        return len(self.cells[self.shown[0]]) if self.shown else 1

    def values(self, name: str, picks: Array) -> Any:
        return pd.Series(self.axes[name].values).array.take(picks)

    @cached_property
    def level(self) -> AverageLevel | None:
        return AverageLevel.of(self.fit) if self.fit.estimate.absorbs else None

    def averages(self, without: str | None = None) -> Averages:
        """The mean row in each cell; with zeros for what depends on the axis `without`."""
        pieces = [names for names in self._pieces if without not in names]
        return self._averaged(pieces, self.cells, self.count, {})

    def averages_along(self, name: str, values: Any, chosen: Array) -> Averages:
        """The part that depends on a number, in the `chosen` cells, each at its own value.

        A row outside the domain of a function in the formula is NaN, not an error.
        """
        pieces = [names for names in self._pieces if name in names]
        cells = {axis: picks[chosen] for axis, picks in self.cells.items()}
        return self._averaged(pieces, cells, len(chosen), {name: values})

    def _averaged(
        self, pieces: list[frozenset[str]], cells: Picks, count: int, values: Mapping[str, Any]
    ) -> Averages:
        design = self.fit.design
        if count * (width := int((~design.is_sparse).sum())) > limits.CELLS:
            raise InputError(f"{count:,} cells of {listing(self.shown)} are too many to compute.")
        dense, offset = np.zeros((width, count)), np.zeros(count)
        varying, common = (sp.csr_array((n, len(design.names) - width)) for n in (count, 1))
        every = sp.eye_array(common.shape[1], format="csr") if design.is_sparse.any() else None
        for names in pieces:
            runs, offsets = self._pieces[names]
            varies = not names.isdisjoint((*cells, *values))
            size = count if varies else 1
            known = {name: picks for name, picks in cells.items() if name in names}
            picks, cell, weights = self._combinations.expanded(known, size, names - known.keys())
            own = {name: each.take(cell) for name, each in values.items() if name in names}
            used = {part.variable for run in runs for part in run.parts} | set(offsets)
            inputs = self._inputs(used, picks, own, len(cell))
            if own:
                inputs, weights = _within_domain(inputs, weights)
            offset += np.where(np.bincount(cell, weights, size) < 1 - _ROUNDING, np.nan, 0.0)
            for place in offsets:
                offset += np.bincount(cell, weights * inputs[place][0], size)
            if not runs:
                continue
            part, columns = design.with_runs(runs)
            X = part.matrix(inputs, slice(None), len(cell)).grouped(cell, size, weights)
            dense[columns[~design.is_sparse]] = X.dense
            if names and names <= self.traits and self.level:
                dense[columns] = self.level.columns[columns, None]
            if every is not None and X.sparse is not None:
                placed = X.sparse @ every[columns[design.is_sparse]]
                if varies:
                    varying += placed
                else:
                    common += placed
        X = Matrix(dense, varying, design.is_sparse) if design.is_sparse.any() else Matrix(dense)
        return Averages(X, common, offset)

    @cached_property
    def _pieces(self) -> dict[frozenset[str], tuple[list[Any], list[int]]]:
        """The runs of columns and the places of the offsets, by the axes that they depend on."""
        design = self.fit.design
        setters: dict[int, set[str]] = defaultdict(set)
        for axis in self.axes.values():
            for place in axis.places:
                setters[place] |= {axis.name, *axis.parents}
        pieces: dict[frozenset[str], tuple[list[Any], list[int]]] = defaultdict(lambda: ([], []))
        for run in design.runs:
            names = frozenset(name for part in run.parts for name in setters[part.variable])
            pieces[names][0].append(run)
        for place in range(len(design.variables), len(design.variables) + len(design.offsets)):
            pieces[frozenset(setters[place])][1].append(place)
        return dict(pieces)

    @cached_property
    def _combinations(self) -> Combinations:
        return Combinations(self.axes)

    def _inputs(self, places: set[int], picks: Picks, own: dict[str, Any], count: int) -> Any:
        """Some variables' inputs in rows of the grid, by their places."""
        design, inputs, columns = self.fit.design, {}, {}
        for name, each in picks.items():
            if (axis := self.axes[name]).inputs:
                inputs[min(axis.places)] = tuple(values[each] for values in axis.inputs)
            else:
                columns[name] = own[name] if name in own else self.values(name, each)
        frame = Frame(pd.DataFrame(columns, pd.RangeIndex(count))) if columns else None
        for place in places - inputs.keys():
            assert frame is not None
            variable = (*design.variables, *design.offsets)[place]
            inputs[place] = inputs_in(frame, variable, slice(None) if own else None)
        return inputs

    def warn_if_far(self) -> None:
        """Warn where `predict` would, of the values that at= gave."""
        design = self.fit.design
        for axis in (self.axes[name] for name in self.given if self.axes[name].levels is None):
            places = sorted(place for place in axis.places if place < len(design.variables))
            names = {a.name for a in self.axes.values() if a.places.intersection(places)}
            names |= {parent for name in names for parent in self.axes[name].parents}
            picks, cell, _ = self._combinations.expanded({}, 1, names)
            warn_if_far(self.fit, axis.name, self._inputs(set(places), picks, {}, len(cell)))

    def warn_if_levels_unseen(self, subject: str) -> None:
        if self.level and np.isnan(self.fit.level_dispersion) and self.level.noise is None:
            warn(
                f"{subject} no standard errors: those need the errors of the absorbed effects, "
                f"which this covariance ({self.fit.cov_type}) gives only with the rows in memory, "
                "and with no prior or robust loss. Contrasts do not need them."
            )

    def level_note(self) -> str:
        if not (self.level and self.level.noise and (sampled := self.level.noise.sampled)):
            return ""
        return (
            f"The errors take the levels of {listing(sampled)} for a sample, as the clusters are. "
            "Contrasts are far more precise."
        )

    def notes(self, *unnamed: str) -> list[str]:
        """What was averaged over, and what was held where."""
        unsaid = {*self.shown, *self.traits, *unnamed}
        rest = [axis for name, axis in self.axes.items() if name not in unsaid]
        averaged = [axis.name for axis in rest if len(axis.values) > 1]
        averaged += [term.label for term in self.fit.design.absorbed_terms]
        held = [f"{a.name} = {_text(a.values[0])}" for a in rest if len(a.values) == 1]
        more = f", and {len(held) - _MOST_NAMED:,} more" if len(held) > _MOST_NAMED else ""
        nested = [axis for axis in self.axes.values() if axis.parents][:_MOST_NAMED]
        return [
            f"Averaged equally over {listing(averaged, _MOST_NAMED)}." if averaged else "",
            f"Held at {', '.join(held[:_MOST_NAMED])}{more}." if held else "",
            "Random effects are at zero." if self.fit.design.random else "",
            *(f"{axis.name!r} is nested in {listing(axis.parents)}." for axis in nested),
        ]


def _within_domain(inputs: dict[int, Any], weights: Array) -> tuple[dict[int, Any], Array]:
    """Rows with an input that is not finite get no weight, and another row's inputs."""
    numbers = (v for each in inputs.values() for v in each if isinstance(v, np.ndarray))
    usable = np.all([np.isfinite(v).reshape(len(weights), -1).all(axis=1) for v in numbers], axis=0)
    if usable.all():
        return inputs, weights
    stand_ins = np.where(usable, np.arange(len(usable)), usable.argmax())
    mended = {at: [v[stand_ins] for v in each] for at, each in inputs.items()}
    if not usable.any():
        mended = {at: [np.zeros_like(v) for v in each] for at, each in mended.items()}
    return mended, weights * usable


def _text(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value) or "''"
