"""The coefficients' covariance: classical, or a sandwich that trusts the noise model less."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse as sp

from statreg.errors import InputError, check_choice, check_count, counted, listing
from statreg.inference.estimate import Estimate
from statreg.inference.inversion import Inversion
from statreg.inference.sandwich import (
    TOO_EXTREME,
    Meat,
    joined,
    meat_of,
    observed_bread,
    robust_bread,
    rows_beyond,
    sandwich,
    unseen_variance,
    why_no_inverse,
)
from statreg.inference.satterthwaite import Denominator, Satterthwaite
from statreg.inference.wald import WaldTest, from_chi_squared
from statreg.linalg import Array
from statreg.linalg.blocks import Block, add
from statreg.linalg.factored import LEVERAGE_TOLERANCE, Factored, one_minus_leverage
from statreg.linalg.matrix import Matrix
from statreg.linalg.threads import blas_threads_for

UNSEEN = (
    "a single cluster or row, such as a dummy nested in the clusters or a level with one row. The "
    "fit makes those residuals cancel, so a robust variance would leave their noise out."
)
_NO_ERROR = f"No standard error is given for what rests on {UNSEEN}"
# The share of a variance that may be unseen: rounding; or, through a curved link, what makes a
# standard error a tenth too small.
_ROUNDING, _THROUGH_A_CURVE = 1e-10, 0.25
# The usual rule of thumb for trusting a clustered covariance.
_FEW_CLUSTERS = 30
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

    def estimate(self, fitted: Estimate) -> Uncertainty:
        raise NotImplementedError

    def of_sums(self, fitted: Estimate, terms: Matrix) -> Array:
        """The covariance of the column sums of `terms`, which has a row for each of the fit's.

        Score tests need it. This default is for independent rows.
        """
        return terms.gram()


@dataclass(frozen=True)
class Classical(Covariance):
    """φ (XᵀWX + P)⁻¹. Quantile fits take Hendricks and Koenker's sandwich, as R's `rq` does."""

    is_robust = False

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
        if fitted.is_map or fitted.family.is_smooth:
            label = "posterior" if fitted.is_map else "classical"
            return Uncertainty(fitted.scaled_inverse(), df, label)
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
        family, portable = fitted.family, fitted.with_rows(None)

        def sums(block: Block) -> tuple[Meat, list[int]]:
            eta, certain = portable.eta(block), []
            score = portable.scores(block, eta)
            if variant >= 2:
                information = family.information(block.y, eta, block.w)
                remaining = one_minus_leverage(bread, block.X, information)
                is_certain = ~(remaining > LEVERAGE_TOLERANCE)
                certain = (block.start + np.flatnonzero(is_certain)).tolist()
                score = score / np.where(is_certain, 1.0, remaining) ** ((variant - 1) / 2)
            return meat_of(block.X.scaled(score), bread), certain

        meat, certain = fitted.rows.sum(sums)
        factor = _unbiasing(fitted, fitted.nobs) if variant == 1 else 1.0
        if not certain:
            return _by_rows(fitted, bread, meat, label, factor)
        rows = fitted.rows
        kind, places = ("index", rows.index[certain]) if rows.in_memory else ("position", certain)
        where = f"{kind} {listing(places)}"
        warning = (
            f"{label} standard errors are undefined: {counted(len(certain), 'row')} ({where}) with "
            "a leverage of 1. Use 'HC1', or merge the levels that have a single row."
        )
        return Uncertainty(bread.scaled(np.nan), fitted.test_df, label, (), (warning,))


class Cluster(Covariance):
    """Errors that are correlated within clusters, one way or two.

    The correction is that of R's `vcovCL`: G/(G − 1), times (n − 1)/(n − k) for Gaussian noise.
    Tests use t on G − 1 degrees of freedom, for the smaller G.

    Parameters
    ----------
    *columns
        One or two column names, Series (aligned by index) or arrays.

    Examples
    --------
    >>> import statreg as sr
    >>> fit = sr.fit("invest ~ value", sr.datasets.load("grunfeld"), cov=sr.Cluster("firm"))
    >>> round(float(fit.bse["value"]), 4)
    0.014
    """

    def __init__(self, *columns: Any) -> None:
        if len(columns) == 1 and isinstance(columns[0], list | tuple) and len(columns[0]) <= 2:
            columns = tuple(columns[0])
        if not 1 <= len(columns) <= 2:
            raise InputError(f"Cluster takes one or two columns, not {len(columns)}.")
        self.columns = columns

    def __repr__(self) -> str:
        names = (repr(column) if isinstance(column, str) else "..." for column in self.columns)
        return f"Cluster({', '.join(names)})"

    def estimate(self, fitted: Estimate) -> Uncertainty:
        bread, meats, counts = robust_bread(fitted, "a clustered covariance"), [], []
        missed = []
        for columns in self._groupings():
            sums = fitted.rows.cluster_sums(columns, fitted.with_rows(None).scores)
            counts.append(sums.shape[0])
            meat = meat_of(sums, bread)
            meats.append(meat.times(self._weight(columns, counts[-1])))
            if len(columns) == 1 and (part := unseen_variance(fitted, bread, meat, columns[0])):
                missed.append(part)
        factor = _unbiasing(fitted, fitted.nobs - 1) if fitted.family.is_quadratic else 1.0
        fewest, notes = min(counts), []
        by = " and ".join(f"{name} ({n:,})" for name, n in zip(self.columns, counts, strict=False))
        if fewest < _FEW_CLUSTERS:
            notes.append(
                f"Only {fewest} clusters: tests use t({fewest - 1}), but with so few the standard "
                "errors are noisy and tend to be too small."
            )
        matrix = sandwich(fitted, bread, reduce(add, meats), factor)
        unseen = reduce(joined, missed) if missed else None
        variances = matrix.diagonal()
        if unseen is not None:
            notes.append(_NO_ERROR)
            variances = unless_unseen(variances, unseen.diagonal())
        if len(self.columns) > 1 and (variances < 0).any():
            notes.append(
                "Two-way clustering gave negative variances, whose standard errors are NaN."
            )
        return Uncertainty(matrix, fewest - 1, f"clustered by {by}", tuple(notes), (), unseen)

    def of_sums(self, fitted: Estimate, terms: Matrix) -> Array:
        total: Any = 0.0
        for columns in self._groupings():
            codes, count = fitted.local_rows.clusters(columns)
            sums = terms.grouped(codes, count, np.ones(len(codes)))
            total += sums.gram() * self._weight(columns, count)
        return total

    def _groupings(self) -> Iterator[tuple[str, ...]]:
        """Each column alone, and then both together."""
        for size in range(1, len(self.columns) + 1):
            yield from combinations(self.columns, size)

    @staticmethod
    def _weight(columns: tuple[str, ...], count: int) -> float:
        if count < 2:
            raise InputError(f"{columns[0]!r} has only one cluster; at least two are needed.")
        # Pairs that share both clusters are counted twice, so they are taken off once.
        return (-1) ** (len(columns) + 1) * count / (count - 1)


@dataclass(frozen=True)
class HAC(Covariance):
    """Newey and West's covariance for errors that are correlated along the rows' order.

    It has Bartlett weights up to `lags`, no prewhitening and no small-sample correction.

    Examples
    --------
    >>> import statreg as sr
    >>> fit = sr.fit("y ~ x", sr.datasets.load("sine"), cov=sr.HAC(4))
    >>> fit.cov_type
    'HAC, 4 lags'
    """

    lags: int
    is_serial = True

    def __post_init__(self) -> None:
        check_count("lags", self.lags, 0)

    def estimate(self, fitted: Estimate) -> Uncertainty:
        if not fitted.rows.in_memory:
            raise InputError("HAC needs the rows in one order, so it is not done on a Dask frame.")
        window = check_count("lags", self.lags, 0, fitted.nobs - 1) + 1
        bread = robust_bread(fitted, "HAC")
        terms = (b.X.scaled(fitted.scores(b)) for b in fitted.local_rows.blocks())
        # Bartlett's weights count the windows that two rows share.
        meats = (meat_of(sums, bread) for sums in _window_sums(terms, window))
        with blas_threads_for(fitted.nobs, fitted.rows.p):
            meat = reduce(add, meats).times(1 / window)
        return _by_rows(fitted, bread, meat, f"HAC, {counted(window - 1, 'lag')}")

    def of_sums(self, fitted: Estimate, terms: Matrix) -> Array:
        window = int(self.lags) + 1
        return terms.moving_sums(window).gram() / window


def as_covariance(value: Any) -> Covariance:
    if isinstance(value, Covariance):
        return value
    try:
        check_choice("cov", value, ["classical", "HC0", "HC1", "HC2", "HC3"])
    except InputError as error:
        raise InputError(f"{error} It may also be sr.Cluster(column) or sr.HAC(lags).") from None
    return Classical() if value == "classical" else HC(int(value[2]))


def _by_rows(
    fitted: Estimate, bread: Factored, meat: Meat, label: str, factor: float = 1.0
) -> Uncertainty:
    """The sandwich of a meat that is made of single rows' scores."""
    matrix, unseen = sandwich(fitted, bread, meat, factor), unseen_variance(fitted, bread, meat)
    notes = () if unseen is None else (_NO_ERROR,)
    return Uncertainty(matrix, fitted.test_df, label, notes, (), unseen)


def _window_sums(parts: Iterator[Matrix], window: int) -> Iterator[Matrix]:
    """`moving_sums` of all the parts' rows, a part at a time."""
    tail = None
    for part in parts:
        carried = 0 if tail is None else tail.shape[0]
        if tail is not None:
            sparse = None if part.sparse is None else sp.vstack([tail.sparse, part.sparse], "csr")
            part = Matrix(np.hstack([tail.dense, part.dense]), sparse, part.is_sparse)
        count, sums = part.shape[0], part.moving_sums(window)
        yield sums.rows(np.arange(carried, count))
        tail = part.rows(np.arange(max(count - window + 1, 0), count))
    yield sums.rows(np.arange(count, count + window - 1))


def _unbiasing(fitted: Estimate, count: int) -> float:
    return count / fitted.df_resid if fitted.df_resid else np.nan
