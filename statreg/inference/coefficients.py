"""The coefficients' standard errors, tests and intervals, under one covariance."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from statreg.errors import check_alpha
from statreg.inference import wald
from statreg.inference.covariance import Uncertainty, unless_unseen
from statreg.inference.estimate import Estimate
from statreg.inference.inversion import Inversion
from statreg.linalg import Array
from statreg.linalg.factored import Factored


@dataclass(frozen=True, eq=False)
class Coefficients:
    """For the columns as the user defined them. Tests are Wald's, unless another is inverted."""

    estimate: Estimate
    uncertainty: Uncertainty
    # A saved fit's, whose intercept's may have more digits than the saved covariance gives.
    saved_se: Array | None

    @cached_property
    def se(self) -> Array:
        if self.saved_se is not None:
            return self.saved_se
        if self.uncertainty.matrix is None:
            return np.full(len(self.estimate.coef), np.nan)
        return wald.standard_errors(self._variances(self.uncertainty.matrix))

    def _variances(self, matrix: Factored) -> Array:
        variances, unseen = self.estimate.raw_variances(matrix), self.uncertainty.unseen
        if unseen is None:
            return variances
        return unless_unseen(variances, self.estimate.raw_variances(unseen))

    @cached_property
    def df(self) -> Array | float:
        return self.uncertainty.df_of_params(self.estimate.shift)

    def covariance(self) -> Array:
        matrix, width = self.uncertainty.matrix, len(self.estimate.coef)
        if matrix is None:
            return np.full((width, width), np.nan)
        array = matrix.unshifted(self.estimate.shift).to_array()
        array = (array + array.T) / 2
        undefined = ~np.isfinite(self.estimate.params)
        if self.uncertainty.unseen is not None:
            undefined = np.isnan(self._variances(matrix))
        array[undefined] = array[:, undefined] = np.nan
        return array

    def tests(self, tested: Array, alpha: float = 0.05) -> Array:
        """`table`, but with Wald's intervals throughout, which cost nothing."""
        columns = wald.columns(self.estimate.params, self.se, self.df, alpha, tested)
        if inversion := self.uncertainty.inversion:
            columns[inversion.covers, 2:4] = inversion.tests
        return columns

    def intervals(self, alpha: float, inversion: Inversion | None) -> Array:
        check_alpha(alpha)
        ends = wald.columns(self.estimate.params, self.se, self.df, alpha, False)[:, 4:]
        if inversion:
            ends[inversion.covers] = inversion.intervals(alpha)
        return ends

    def table(self, alpha: float, tested: Array) -> Array:
        """Estimate, se, statistic, p (for the columns that are `tested`), lower and upper."""
        columns = self.tests(tested, alpha)
        columns[:, 4:] = self.intervals(alpha, self.uncertainty.inversion)
        return columns
