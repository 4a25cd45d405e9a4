"""The coefficients' covariance: classical, or a sandwich that trusts the noise model less."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from statreg.errors import InputError, counted, listing
from statreg.families.estimation import unbiasing
from statreg.inference.estimate import Estimate
from statreg.inference.inversion import Inversion
from statreg.inference.mm_covariance import of_mm
from statreg.inference.sandwich import (
    TOO_EXTREME,
    Meat,
    meat_of,
    observed_bread,
    robust_bread,
    rows_beyond,
    sandwich,
    unseen_variance,
    why_no_inverse,
    why_no_sandwich,
)
from statreg.inference.satterthwaite import Denominator, Satterthwaite
from statreg.inference.wald import WaldTest, from_chi_squared
from statreg.linalg import Array
from statreg.linalg.blocks import Block
from statreg.linalg.factored import LEVERAGE_TOLERANCE, Factored, one_minus_leverage
from statreg.linalg.matrix import Matrix

UNSEEN = (
    "a single cluster or row, such as a dummy nested in the clusters or a level with one row. The "
    "fit makes those residuals cancel, so a robust variance would leave their noise out."
)
NO_ERROR = f"No standard error is given for what rests on {UNSEEN}"
# The share of a variance that may be unseen: rounding; or, through a curved link, what makes a
# standard error a tenth too small.
_ROUNDING, _THROUGH_A_CURVE = 1e-10, 0.25
_FEW_BEYOND = "Few rows lie beyond this quantile, so its standard errors may be far too small."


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


@dataclass(frozen=True)
class Classical(Covariance):
    """φ (XᵀWX + P)⁻¹. Quantile fits take Hendricks and Koenker's sandwich, as R's `rq` does."""

    is_robust = False
    can_fail = False

    def estimate(self, fitted: Estimate) -> Uncertainty:
        df = fitted.test_df
        if fitted.has_l1:
            note = (
                "No standard errors or p-values: an L1 prior chose the columns by looking at the "
                "response, so the usual ones would be far too hopeful."
            )
            return Uncertainty(None, df, "none", (note,))
        if fitted.inverse is None:
            return Uncertainty(None, df, "none", (f"No posterior SDs: {why_no_inverse(fitted)}",))
        if found := of_mm(fitted):
            matrix, unseen = found
            return Uncertainty(matrix, df, "MM sandwich", (NO_ERROR,) if unseen else (), (), unseen)
        if fitted.is_map or fitted.family.is_smooth:
            label = "posterior" if fitted.is_map else "classical"
            own_df = fitted.satterthwaite()
            return Uncertainty(fitted.scaled_inverse(), df, label, satterthwaite=own_df)
        return _of_quantile(fitted, df)


def _of_quantile(fitted: Estimate, df: float) -> Uncertainty:
    bread, beyond = observed_bread(fitted), rows_beyond(fitted)
    # `beyond` counts rows for each coefficient: under two is doubtful, and under one hopeless.
    notes = (_FEW_BEYOND,) if beyond < 2 else ()
    if bread is None:
        matrix, label = fitted.scaled_inverse(), "iid (sparsity)"
        if matrix and beyond < 1:
            matrix, notes = matrix.scaled(np.nan), (f"No standard errors: {TOO_EXTREME}",)
        return Uncertainty(matrix, df, label, notes)
    tau = fitted.family.target_quantile or 0.5
    # The meat is 4τ(1 − τ) Σ w²xxᵀ, since the loss is twice the check function.
    size = 2 * (tau * (1 - tau)) ** 0.5
    meat = fitted.rows.sum(lambda block: meat_of(block.X.scaled(size * block.w), bread))
    return Uncertainty(sandwich(fitted, bread, meat), df, "nid (Hendricks-Koenker)", notes)


@dataclass(frozen=True)
class HC(Covariance):
    """White's covariance for unequal variances, in the variants HC0 to HC3."""

    variant: int

    def estimate(self, fitted: Estimate) -> Uncertainty:
        label, variant = f"HC{self.variant}", self.variant
        if variant >= 2 and fitted.family.is_robust:
            raise InputError(f"{label} is not defined for {fitted.family.name} noise. Use 'HC1'.")
        bread = robust_bread(fitted, label)
        portable = fitted.with_rows(None)

        def sums(block: Block) -> tuple[Meat, list[int]]:
            eta, certain = portable.eta(block), []
            score = portable.scores(block, eta)
            if variant >= 2:
                information = portable.family.information(block.y, eta, block.w)
                remaining = one_minus_leverage(bread, block.X, information)
                if portable.effects:
                    remaining -= portable.effects.variances(block.groups) * information
                is_certain = ~(remaining > LEVERAGE_TOLERANCE)
                if is_certain.any():
                    certain = (block.start + np.flatnonzero(is_certain)).tolist()
                score = score / np.where(is_certain, 1.0, remaining) ** ((variant - 1) / 2)
            return meat_of(block.X.scaled(score), bread), certain

        meat, certain = fitted.rows.sum(sums)
        factor = unbiasing(fitted.nobs, fitted.edf) if variant == 1 else 1.0
        if not certain:
            return by_rows(fitted, bread, meat, label, factor)
        rows = fitted.rows
        kind, places = ("index", rows.index[certain]) if rows.in_memory else ("position", certain)
        where = f"{kind} {listing(places)}"
        warning = (
            f"{label} standard errors are undefined: {counted(len(certain), 'row')} ({where}) with "
            "a leverage of 1. Use 'HC1', or merge the levels that have a single row."
        )
        return Uncertainty(bread.scaled(np.nan), fitted.test_df, label, (), (warning,))


def by_rows(
    fitted: Estimate, bread: Factored, meat: Meat, label: str, factor: float = 1.0
) -> Uncertainty:
    """The sandwich of a meat that is made of single rows' scores."""
    matrix, unseen = sandwich(fitted, bread, meat, factor), unseen_variance(fitted, bread, meat)
    notes = () if unseen is None else (NO_ERROR,)
    return Uncertainty(matrix, fitted.test_df, label, notes, (), unseen)


def without_errors(fitted: Estimate) -> Uncertainty | None:
    """For a penalised fit that has no sandwich, whose declared dependence still sets its folds."""
    if (why := why_no_sandwich(fitted)) is None:
        return None
    return Uncertainty(None, fitted.test_df, "none", (f"No standard errors: {why}",))
