"""The coefficients' covariance: classical, or a sandwich that trusts the noise model less."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from statreg.inference.covariance.sandwich import why_no_sandwich
from statreg.inference.estimate import Estimate
from statreg.inference.inversion import Inversion
from statreg.inference.satterthwaite import Denominator, Satterthwaite
from statreg.inference.wald import WaldTest, from_chi_squared
from statreg.linalg import Array
from statreg.linalg.factored import Factored
from statreg.linalg.matrix import Matrix

UNSEEN = (
    "a single cluster or row, such as a dummy nested in the clusters or a level with one row. The "
    "fit makes those residuals cancel, so a robust variance would leave their noise out."
)
NO_ERROR = f"No standard error is given for what rests on {UNSEEN}"
# The share of a variance that may be unseen: rounding; or, through a curved link, what makes a
# standard error a tenth too small.
_ROUNDING, _THROUGH_A_CURVE = 1e-10, 0.25


class Uncertainty(NamedTuple):
    """The covariance of the shifted coefficients, if there is one, and the df of its tests."""

    matrix: Factored | None
    # Of the noise; and of every test, unless `satterthwaite` gives each its own.
    df: float
    label: str
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    # The part of the classical covariance that a sandwich cannot show; see `unseen_variance`.
    unseen: Factored | None = None
    satterthwaite: Satterthwaite | None = None
    # The test that gives some coefficients their p-values and intervals, in place of Wald's.
    inversion: Inversion | None = None
    # Pearson's φ, where counts or trials are taken to vary that much more than their law says.
    dispersion: float | None = None

    def df_of(self, X: Matrix | Array, centre: Array | None = None) -> Array | float:
        """The df of the t test of (x − c)ᵀβ, for each row x and the `centre` c."""

        def times(basis: Array) -> Array:
            product = X.times(basis) if isinstance(X, Matrix) else X @ basis
            return product if centre is None else product - centre @ basis

        return self._df_of(times)

    def df_of_params(self, shift: Array) -> Array | float:
        """The df of each coefficient's t test, for the columns as the user defined them."""
        return self._df_of(lambda basis: np.vstack([basis[0] - shift @ basis, basis[1:]]))

    def _df_of(self, times: Callable[[Array], Array]) -> Array | float:
        if self.satterthwaite is None:
            return self.df
        with np.errstate(divide="ignore", invalid="ignore"):
            df = self.satterthwaite.of_each(times(self.satterthwaite.basis))
        # A contrast with no variance has an interval of no width, on any df.
        return np.where(df > 0, df, self.df)

    def f_test(self, statistic: float, count: int, times: Callable[[Array], Array]) -> WaldTest:
        """The test of `count` constraints Cβ, from Wald's χ². `times` multiplies a matrix by C."""
        if self.satterthwaite is None or not count or np.isnan(statistic):
            law = Denominator(self.df)
        elif count == 1:
            law = Denominator(float(np.squeeze(self._df_of(times))))
        else:
            law = self.satterthwaite.of_all(times(self.satterthwaite.basis))
        return from_chi_squared(statistic * law.scale, count, law.df)

    def variances(
        self, X: Matrix | Array, centre: Array | None = None, curved: bool = False
    ) -> Array:
        """(x − c)ᵀV(x − c) for each row x and the `centre` c, or NaN if it has no variance.

        A `Matrix` must have the design's sparse columns. Through a `curved` link, an average leans
        a little on every coefficient.
        """

        def under(V: Factored) -> Array:
            rows = X if isinstance(X, Matrix) else Matrix(X.T)
            if rows is X or V.base is None:
                squares = V.quadratic(rows)
            else:
                squares = (rows.dense * V.times(rows.dense)).sum(axis=0)
            if centre is None:
                return squares
            # Multiplied out, so that a large factor's columns stay sparse.
            moved = V.times(centre)
            return squares - 2 * rows.times(moved) + centre @ moved

        if self.matrix is None:
            return np.full(X.shape[0], np.nan)
        seen, allowed = under(self.matrix), _THROUGH_A_CURVE if curved else _ROUNDING
        return seen if self.unseen is None else unless_unseen(seen, under(self.unseen), allowed)


def unless_unseen(variances: Array, unseen: Array, allowed: float = _ROUNDING) -> Array:
    """The variances, with NaN where they leave out more than the `allowed` share of themselves."""
    return np.where(unseen > allowed * np.abs(variances), np.nan, variances)


class Covariance:
    """The base class of the values of `cov=`."""

    # The data's columns that it reads.
    columns: tuple[Any, ...] = ()
    # It holds even if the noise's spread is not the family's; and if neighbouring rows correlate.
    is_robust = True
    is_serial = False
    # It may refuse a fit or warn of it, so `fit` does not leave it until it is needed.
    can_fail = True

    @property
    def has_fixed_df(self) -> bool:
        """Whether its df depend on the design alone, and it is quadratic in the response."""
        return not self.is_serial

    def estimate(self, fitted: Estimate) -> Uncertainty:
        raise NotImplementedError

    def applied(self, fitted: Estimate) -> tuple[Covariance, Uncertainty]:
        """The covariance with all that it leaves to the data filled in, and its estimate."""
        return self, self.estimate(fitted)

    def of_sums(self, fitted: Estimate, terms: Matrix) -> Array:
        """The covariance of the column sums of `terms`, which has a row for each of the fit's.

        Score tests need it. This default is for independent rows.
        """
        return terms.gram()


def without_errors(fitted: Estimate) -> Uncertainty | None:
    """For a penalised fit that has no sandwich, whose declared dependence still sets its folds."""
    if (why := why_no_sandwich(fitted)) is None:
        return None
    return Uncertainty(None, fitted.test_df, "none", (f"No standard errors: {why}",))
