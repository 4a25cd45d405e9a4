"""The kinds of contrast, each as weights on the cells of a reference grid."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from math import gcd, lcm
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from statreg.analysis.means.reference import ReferenceGrid
from statreg.data.column_types import places_among
from statreg.errors import InputError, counted, listing, warn
from statreg.linalg import Array

_DEGREES = ("linear", "quadratic", "cubic", "quartic", "degree 5", "degree 6")
# A sum or a difference below this share of its parts is rounding.
_ROUNDING = 1e-9


class Contrasts(NamedTuple):
    """One family's contrasts. Each has a row of `cells` and a row of their `weights`."""

    names: list[str]
    cells: Array
    weights: Array


@dataclass(frozen=True, eq=False)
class Cells:
    """The cells to compare. Each method makes the contrasts of one of the `families`."""

    grid: ReferenceGrid
    factors: list[str]
    by: list[str]
    # What joins the names of a pair: "-", or "/" for a ratio.
    operator: str

    @cached_property
    def families(self) -> list[Array]:
        """The cells of each level of `by`."""
        changes = np.zeros(self.grid.count - 1, bool)
        for name in self.by:
            changes |= np.diff(self.grid.cells[name]) != 0
        return np.split(np.arange(self.grid.count), np.flatnonzero(changes) + 1)

    def pairwise(self, family: Array) -> Contrasts:
        earlier, later = np.triu_indices(len(family), 1)
        return self._differences(family[later], family[earlier])

    def consecutive(self, family: Array) -> Contrasts:
        return self._differences(family[1:], family[:-1])

    def against(self, reference: Any, family: Array) -> Contrasts:
        """Each cell less the reference; or less the first, if the family lacks the model's."""
        levels = self._own_reference if reference is None else reference
        is_reference = self._is_at(levels, family, "reference=")
        if reference is not None and not is_reference.any():
            raise InputError(f"{reference!r} is not in each level of {listing(self.by)}.")
        first = is_reference.argmax()
        return self._differences(np.delete(family, first), family[first].repeat(len(family) - 1))

    def polynomial(self, family: Array) -> Contrasts:
        """Orthogonal polynomials in the levels' values if they are numbers, or else their order."""
        name, *others = self.factors
        if others:
            raise InputError("kind='poly' takes one factor. Put the others in by=.")
        values = [self.grid.axes[name].values[at] for at in self.grid.cells[name][family]]
        are_numbers = all(isinstance(value, Real) for value in values)
        weights = _orthogonal_polynomials(np.array(values if are_numbers else family, float))
        return Contrasts([*_DEGREES[: len(weights)]], np.tile(family, (len(weights), 1)), weights)

    def warn_if_alphabetical(self) -> None:
        """Text levels are sorted by their spelling, which puts "high" before "low"."""
        name, variables = self.factors[0], self.grid.fit.design.variables
        levels = [*self.grid.axes[name].values]
        is_chosen = name in self.grid.given or any(
            name in variable.types and variable.types[name].ordered for variable in variables
        )
        are_text = len(levels) > 2 and all(isinstance(level, str) for level in levels)
        if are_text and levels == sorted(levels) and not is_chosen:
            warn(
                f"The trends take {name!r} in alphabetical order: {listing(levels, 8)}. Give the "
                f"order that you mean, as in at={{{name!r}: [...]}}."
            )

    def custom(self, given: Mapping[Any, Any], family: Array) -> Contrasts:
        if not given:
            raise InputError("kind= needs a contrast, as in {'b - a': {'b': 1, 'a': -1}}.")
        weights = np.array([self._weights(name, each, family) for name, each in given.items()])
        return Contrasts([*map(str, given)], np.tile(family, (len(given), 1)), weights)

    def _weights(self, name: Any, given: Any, family: Array) -> Array:
        subject, by_level = f"the contrast {name!r}", isinstance(given, Mapping | pd.Series)
        given = dict(given.items()) if by_level else given
        try:
            weights = np.array([*given.values()] if by_level else given, float)
        except (TypeError, ValueError):
            weights = np.array(np.nan)
        if weights.ndim != 1 or not np.isfinite(weights).all() or not weights.any():
            raise InputError(f"{subject} needs weights: a list of numbers, or a dict by level.")
        if abs(weights.sum()) > _ROUNDING * np.abs(weights).sum():
            raise InputError(f"the weights of {subject} must add to 0, not {weights.sum():.3g}.")
        if by_level:
            is_at = np.array([self._is_at(k, family, f"each key of {subject}") for k in given])
            if (is_at.sum(axis=1) != 1).any():
                raise InputError(
                    f"each key of {subject} must name one of {listing(self._names[family], 8)}."
                )
            return weights @ is_at
        if len(weights) != len(family):
            raise InputError(
                f"{subject} has {counted(len(weights), 'weight')} for "
                f"{counted(len(family), 'level')}: {listing(self._names[family], 8)}."
            )
        return weights

    def _is_at(self, levels: Any, family: Array, subject: str) -> Array:
        """The mask of the cell with these levels of the factors. One level serves for them all."""
        given = [*levels] if isinstance(levels, list | tuple) else [levels] * len(self.factors)
        if len(given) != len(self.factors):
            raise InputError(f"{subject} needs a level for each of {listing(self.factors)}.")
        mask = np.ones(len(family), bool)
        for name, level in zip(self.factors, given, strict=True):
            values = self.grid.axes[name].values
            if np.ndim(level) or (place := places_among(values, [level])[0]) < 0:
                known = listing(values, 8, "or")
                raise InputError(f"{subject} must be {known} for {name!r}, not {level!r}.")
            mask &= self.grid.cells[name][family] == place
        return mask

    @cached_property
    def _own_reference(self) -> list[Any]:
        """Each factor's reference level in the model; or its first, if at= leaves that out."""
        design, levels = self.grid.fit.design, []
        for axis in (self.grid.axes[name] for name in self.factors):
            own = [
                level
                for place, variable in enumerate(design.variables)
                if place in axis.places and variable.levels
                for level in variable.references
            ]
            levels.append(axis.values[max([0, *places_among(axis.values, own[:1])])])
        return levels

    def _differences(self, later: Array, earlier: Array) -> Contrasts:
        names = self._names[later] + f" {self.operator} " + self._names[earlier]
        weights = np.tile([1.0, -1.0], (len(later), 1))
        return Contrasts(names.tolist(), np.column_stack([later, earlier]), weights)

    @cached_property
    def _names(self) -> Array:
        """Nested levels are named with their parents, if need be to tell them apart."""
        grid, named = self.grid, self.factors
        keys = np.array([grid.cells[name] for name in (*self.factors, *self.by)])
        if np.unique(keys, axis=1).shape[1] < grid.count:
            named = [name for name in grid.shown if name not in self.by]
        texts = [np.array([*map(str, grid.axes[n].values)], object)[grid.cells[n]] for n in named]
        return np.array([":".join(levels) for levels in zip(*texts, strict=True)], object)


def _orthogonal_polynomials(scores: Array) -> Array:
    """A row for each degree, by Gram and Schmidt's method in exact arithmetic.

    On equal steps they are the smallest whole numbers, as in the textbooks; otherwise of length 1.
    """
    steps = np.diff(np.sort(scores))
    is_even = np.allclose(steps, steps[:1], _ROUNDING, 0)
    x = np.array([*map(Fraction, (scores.argsort().argsort() if is_even else scores).tolist())])
    rows = [x**0]
    for _ in range(min(len(set(x)) - 1, len(_DEGREES))):
        row = x * rows[-1]
        for lower in rows[-2:]:  # It is orthogonal to the others already.
            row = row - lower * (row @ lower) / (lower @ lower)
        whole = row * lcm(*(value.denominator for value in row))
        rows.append(whole / (gcd(*map(int, whole)) if is_even else max(abs(whole))))
    weights = np.array(rows, float)[1:]
    return weights if is_even else weights / np.linalg.norm(weights, axis=1, keepdims=True)
