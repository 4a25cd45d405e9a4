"""A fit's coefficients in each draw, by the quickest way that gives those of a whole new fit."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.linalg import lapack

from statreg.analysis.lags import whole_columns
from statreg.design.layout import Design
from statreg.errors import InputError
from statreg.inference.aliasing import null_vectors
from statreg.linalg import Array
from statreg.linalg.blocks import Block
from statreg.result import Fit
from statreg.selection.bootstrap.resampling import Draw, Resampling
from statreg.selection.refit import Refitter, UnfittableError, is_optimal, learnt_expressions

# The whitened model matrix is held if it has at most this many cells.
_MOST_WHITENED_CELLS = 50_000_000
# A draw whose cross-products, which average to I, have a pivot below this may have lost a column.
_LEAST_PIVOT = 1e-3
# Sources are merged into this many, so that leaving out one at a time stays quick.
_MOST_SOURCES = 50
# A null vector's share in the intercept, below which it is rounding.
_ROUNDING = 1e-8


class Redrawer:
    """Fits a model again to bootstrap samples. Each draw is named by the seed of its generator."""

    def __init__(self, fit: Fit, resampling: Resampling) -> None:
        self.fit, self.resampling, design = fit, resampling, fit.design
        self.refitter = Refitter(fit.spec, fit.estimate.local_rows)
        # A value such as x.diff() is drawn with its row, so the columns cannot be made again.
        self.whole_column = whole_columns(design, self.refitter.frame)
        is_plain = not (fit.groups or design.random or fit.estimate.penalty.jeffreys)
        self.keeps_columns = is_plain and bool(self.whole_column or not learnt_expressions(design))

    def check(self, needs_fits: bool) -> None:
        if self.whole_column and (not self.keeps_columns or (needs_fits and self.fit.cov.columns)):
            raise InputError(
                f"{self.whole_column[0]} depends on the other rows of its column, so this fit "
                "cannot be made again from a sample. Make it a column of the data before fitting."
            )

    def params(self, seed: list[int]) -> Array:
        """The draw's coefficients, in the fit's order; NaN where it has none of that meaning."""
        if self._whitened is not None:
            found = self._least_squares(self.resampling.counts(np.random.default_rng(seed)))
            if found is not None:
                return found
        draw = self.resampling.draw(np.random.default_rng(seed))
        if self.keeps_columns and not self.whole_column:
            with suppress(InputError):
                return self._with_same_columns(draw).estimate.params
        return self._fitted(draw).params.reindex(self.fit.design.names).to_numpy()

    def refit(self, seed: list[int]) -> Fit:
        return self._fitted(self.resampling.draw(np.random.default_rng(seed)))

    def _fitted(self, draw: Draw) -> Fit:
        if self.whole_column:
            return self._with_same_columns(draw)
        # A row that is tested on its own copy would make every penalty seem too strong.
        is_cross_validated = any(path.by != "evidence" for path in self.fit.paths.values())
        sources = self.resampling.sources(draw) % _MOST_SOURCES if is_cross_validated else None
        return self._checked(self.refitter.fit(*draw, sources))

    def _with_same_columns(self, draw: Draw) -> Fit:
        fit, rows = self.fit, self.refitter.rows.subset(draw.places)
        rows = rows.with_effects(None).without_empty_levels() if fit.design.grouped else rows
        estimate = fit.estimate.refit(rows, fit.spec.family.for_fitting(), warm=True)
        return self._checked(replace(fit, design=estimate.rows.design, estimate=estimate))

    def _checked(self, refit: Fit) -> Fit:
        estimate = refit.estimate
        if not is_optimal(estimate):
            reason = "the data separate" if estimate.separates else "the fit does not converge"
            raise UnfittableError(f"{reason}.")
        # The draw's own estimate, so that a user's statistic too sees these as undefined.
        estimate.params = np.where(_changed(self.fit, refit), np.nan, estimate.params)
        return refit

    @cached_property
    def _whitened(self) -> Array | None:
        """√W [XS, r] for least squares, where SSᵀ = (XᵀWX)⁻¹; a row for each column."""
        estimate, rows = self.fit.estimate, self.refitter.rows
        is_plain = self.keeps_columns and not (estimate.effects or estimate.is_instrumented)
        if not (is_plain and estimate.family.is_quadratic and estimate.inverse):
            return None
        inverse = estimate.inverse.matrix
        if inverse.base is not None or rows.n * rows.p > _MOST_WHITENED_CELLS:
            return None

        def columns(block: Block) -> Array:
            both = np.column_stack([block.X.times(inverse.left), block.y - estimate.eta(block)])
            return (both.T * np.sqrt(block.w)).T

        return np.ascontiguousarray(rows.each(columns).T)

    def _least_squares(self, counts: Array) -> Array | None:
        """β + S (ZᵀCZ)⁻¹ZᵀCr for the rows' counts C, which is exact; None if it may be singular."""
        estimate = self.fit.estimate
        assert self._whitened is not None and estimate.inverse is not None
        scaled = self._whitened * np.sqrt(counts)
        sums = np.dot(scaled, scaled.T)
        factor, step, failed = lapack.dposv(sums[:-1, :-1], sums[:-1, -1])
        if failed or factor.diagonal().min() < _LEAST_PIVOT:
            return None
        return estimate.params + estimate.raw(estimate.inverse.matrix.left @ step)


def _changed(fit: Fit, refit: Fit) -> Array:
    """The mask of a refit's coefficients that do not mean what their namesakes do in the fit.

    A draw may lack a level or a cell. If it was a reference, the others are measured from another.
    """
    design, estimate = refit.design, refit.estimate
    changed = design.columns_of(_recoded_terms(fit.design, design))
    if estimate.aliased.any():
        was_aliased = pd.Series(fit.estimate.aliased, fit.design.names)
        if not np.array_equal(was_aliased.reindex(design.names), estimate.aliased):
            null = null_vectors(estimate).T
            sizes = np.abs(null[:, 0]) + np.abs(null) @ np.abs(estimate.shift)
            null = estimate.raw(null)
            null[:, 0] *= np.abs(null[:, 0]) > _ROUNDING * sizes
            changed |= null.any(axis=0)
    return changed


def _recoded_terms(old: Design, new: Design) -> list[int]:
    """The terms of the factors whose contrasts are not what they were, and those terms' margins."""
    pairs = enumerate(zip(old.variables, new.variables, strict=True))
    lost = {place for place, (before, after) in pairs if before.levels != after.levels}
    if not lost:
        return []
    reduced = {part.variable for run in new.runs for part in run.parts if part.reduced}
    before, after = old.references(), new.references()
    names = {place: new.variables[place].name for place in lost & reduced}
    recoded = {
        at for at, name in names.items() if name not in after or after[name] != before.get(name)
    }
    wholes = [set(term.variables) for term in new.terms if recoded.intersection(term.variables)]
    return [
        at for at, term in enumerate(new.terms) if any(set(term.variables) <= w for w in wholes)
    ]
