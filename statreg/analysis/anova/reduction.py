"""What a fit loses when columns are dropped: the arithmetic behind every ANOVA table."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from statreg.analysis.anova.table import Row
from statreg.design.layout import Design
from statreg.errors import InputError
from statreg.fitted import FittedModel
from statreg.inference.hypotheses import Restriction
from statreg.inference.wald import from_chi_squared, running_chi_squared
from statreg.linalg import Array
from statreg.linalg.factored import Factored


class Reduction(NamedTuple):
    """How much worse a smaller model is: parameters, deviance, and the test's χ² statistic."""

    df: int
    deviance: float
    statistic: float


class Submodels:
    """Smaller models of a fit. `in_order` promises that only its last columns are dropped."""

    def __init__(self, fit: FittedModel, in_order: bool = False) -> None:
        self.fit, self.in_order = fit, in_order
        self.estimate, self.uncertainty, family = fit.estimate, fit.uncertainty, fit.family
        # The likelihood is trusted, so smaller models are judged by refitting them.
        self.by_deviance = not (fit.cov.is_robust or self.estimate.is_map) and (
            family.is_quadratic or self.estimate.has_likelihood_ratios
        )
        self.by_deviance &= self.estimate.minimises_deviance
        self._reductions: dict[frozenset[int], Reduction] = {}
        self._running: dict[Factored, Array] = {}

    def recoded(self, design: Design) -> Submodels:
        """The same model, fitted again in other columns that span the same space."""
        rows = self.estimate.rows.with_design(design).with_learnt_shift()
        estimate = self.estimate.recoded(rows, self.fit.spec.family.for_fitting())
        spec = replace(self.fit.spec, cov=self.fit.cov)
        return Submodels(replace(self.fit, spec=spec, design=rows.design, estimate=estimate))

    def test(self, term: int, later: list[int]) -> Row:
        """Test the model without a term and the `later` ones, against that without only those."""
        inversion = None if self.by_deviance else self.uncertainty.inversion
        if inversion and (test := inversion.of_value(self.fit.design.columns_of([term, *later]))):
            return Row.of(test)
        pairs = zip(self._reduction([term, *later]), self._reduction(later), strict=True)

        def constraints(values: Array) -> Array:
            assert self.uncertainty.matrix is not None
            masks = map(self.fit.design.columns_of, ([term, *later], later))
            small, large = (Restriction.dropping(self.estimate, mask) for mask in masks)
            return small.beyond(large, self.uncertainty.matrix, values)

        return self.row(Reduction._make(small - large for small, large in pairs), constraints)

    def row(self, reduction: Reduction, constraints: Callable[[Array], Array] | None = None) -> Row:
        """`constraints` multiplies by those of a Wald test, whose df may depend on them."""
        if not reduction.df:
            return Row(0, 0.0)
        statistic = np.maximum(reduction.statistic, 0)
        if constraints is None:
            test = from_chi_squared(statistic, reduction.df, self.uncertainty.df)
        else:
            test = self.uncertainty.f_test(statistic, reduction.df, constraints)
        return Row.of(test, np.maximum(reduction.deviance, 0))

    def of_deviance(self, df: int, deviance: float) -> Reduction:
        scale = self.uncertainty.dispersion or self.estimate.deviance_scale
        with np.errstate(divide="ignore", invalid="ignore"):
            return Reduction(df, deviance, float(np.divide(deviance, scale)))

    def _reduction(self, terms: list[int]) -> Reduction:
        if (key := frozenset(terms)) not in self._reductions:
            self._reductions[key] = self._measured(self.fit.design.columns_of(terms))
        return self._reductions[key]

    def _measured(self, dropped: Array) -> Reduction:
        if not dropped.any():
            return Reduction(0, 0.0, 0.0)
        matrix, is_quadratic = self.uncertainty.matrix, self.fit.family.is_quadratic
        if matrix is None:
            raise InputError(f"the terms have no tests. {self.uncertainty.notes[0]}")
        df, deviance = 0, np.nan
        if self.estimate.marginal:
            df, statistic = self._wald(dropped, matrix)
            # As in lmerTest, the sum of squares is what F implies.
            return Reduction(df, statistic * matrix.scale if is_quadratic else np.nan, statistic)
        if is_quadratic and self._unscaled is not None:
            # For least squares the unscaled Wald statistic is the sum of squares, with no refit.
            df, deviance = self._wald(dropped, self._unscaled)
        if np.isnan(deviance) and (df or self.by_deviance):
            rank, deviance = self.estimate.submodel(~dropped)
            df, deviance = round(self.estimate.edf) - rank, deviance - self.estimate.deviance
        if self.by_deviance:
            return self.of_deviance(df, deviance)
        if self.uncertainty.unseen is None:
            df, statistic = self._wald(dropped, matrix)
        else:
            restriction = Restriction.dropping(self.estimate, dropped)
            df = len(restriction.tested)
            statistic = restriction.tested_by(self.estimate.coef, self.uncertainty)
        return Reduction(df, deviance, statistic)

    @cached_property
    def _unscaled(self) -> Factored | None:
        """(XᵀWX)⁻¹, which a saved fit holds only as its classical covariance."""
        if self.by_deviance and self.uncertainty.matrix:
            return replace(self.uncertainty.matrix, scale=1.0)
        # Beside a smooth, dropping a column moves the penalty too, so it has no sum of squares.
        has_squares = self.estimate.has_rows and not self.estimate.is_map
        has_squares &= not self.estimate.is_instrumented
        inverse = self.estimate.inverse if has_squares else None
        return inverse.matrix if inverse else None

    def _wald(self, dropped: Array, matrix: Factored) -> tuple[int, float]:
        """The degrees of freedom and the χ² of dropping some columns."""
        coef, active = self.estimate.coef, self.estimate.active
        # Dropping a column may free an earlier one that it had aliased.
        has_dependent = self.estimate.aliasing.null.size > 0
        if not self.in_order or matrix.base is not None or has_dependent:
            restriction = Restriction.dropping(self.estimate, dropped)
            return len(restriction.tested), restriction.chi_squared(coef, matrix)
        # One factorisation, from the last column back, serves every term.
        if matrix not in self._running:
            order = np.flatnonzero(active)[::-1]
            running = running_chi_squared(coef[order], matrix.mapped(lambda side: side[order]))
            self._running[matrix] = np.append(0.0, running)
        df = int((dropped & active).sum())
        return df, self._running[matrix][df]
