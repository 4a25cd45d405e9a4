"""Joint tests: of linear constraints on the coefficients, and of the whole model."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy import sparse as sp

from statreg.errors import InputError, listing
from statreg.inference.aliasing import null_vectors
from statreg.inference.constraints import read_constraints
from statreg.inference.covariance import UNSEEN, Uncertainty, unless_unseen
from statreg.inference.estimate import Estimate
from statreg.inference.wald import (
    LikelihoodRatio,
    WaldTest,
    chi_squared,
    f_p_value,
    from_chi_squared,
)
from statreg.linalg import TINY, Array, triangular
from statreg.linalg.factored import Factored

# The overall Wald test factorises a dense matrix, which past this order is too slow for a summary.
_MOST_TESTED = 2_000
# Among vectors of length 1, a smaller pivot than this is rounding.
_ZERO_PIVOT = 1e-9


def test(
    hypothesis: Any, names: list[str], fitted: Estimate, uncertainty: Uncertainty, tested: Array
) -> WaldTest:
    """Test constraints written as text, such as `"a = b, c = 0"`, or given as a matrix.

    `tested` masks the coefficients that have p-values.
    """
    if not tested.any() or uncertainty.matrix is None:
        raise InputError("a MAP fit has no p-values, so it has no Wald test. Use prior='flat'.")
    matrix, values = read_constraints(hypothesis, names)
    for untestable, why in [
        (~tested, "of a smooth. sr.anova tests the smooths"),
        (fitted.aliased, "which is aliased and has no estimate"),
        (np.isinf(fitted.params), "which has no finite estimate"),
    ]:
        if used := [names[at] for at in np.flatnonzero(matrix.any(axis=0) & untestable)]:
            raise InputError(f"the hypothesis uses {listing(used)}, {why}.")
    lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
    if not lengths.all():
        raise InputError("a constraint has no coefficient in it, or its coefficients cancel.")
    if np.linalg.matrix_rank(matrix / lengths) < len(matrix):
        raise InputError("the constraints repeat or contradict one another. Leave one out.")
    inversion = uncertainty.inversion if len(matrix) == 1 == np.count_nonzero(matrix) else None
    if inversion and (own := inversion.of_value(matrix[0] != 0, values[0] / matrix.sum())):
        return own
    if inversion and inversion.covers[matrix[0] != 0].all():
        inversion.warn_of_wald()
    shifted = matrix - np.outer(matrix[:, 0], fitted.shift)
    if uncertainty.unseen and np.isnan(uncertainty.variances(shifted)).any():
        raise InputError(f"the hypothesis has no test: it rests on {UNSEEN}")
    differences = matrix @ np.nan_to_num(fitted.params) - values
    full = uncertainty.matrix
    base = None if full.base is None else sp.csr_array(shifted @ (full.base @ shifted.T))
    statistic = chi_squared(differences, full.mapped(lambda side: shifted @ side, base))
    if np.isnan(statistic) and full.scale > 0:
        raise InputError(
            f"the covariance ({uncertainty.label}) is singular or indefinite for these "
            "constraints, so they have no test. Test fewer at once, or use another cov=."
        )
    found = uncertainty.f_test(statistic, len(matrix), lambda side: shifted @ side)
    if np.isnan(found.df_den) and full.scale > 0:
        raise InputError(
            f"these {len(matrix)} constraints rest on too few clusters or groups to be tested "
            "together. Test fewer at once."
        )
    return found


def overall_test(fitted: Estimate, uncertainty: Uncertainty, is_robust: bool) -> WaldTest:
    """That every coefficient but the intercept is zero: by deviance, if errors are classical."""
    tested = np.flatnonzero(fitted.active)[int(fitted.has_intercept) :]
    count, df, matrix = len(tested), uncertainty.df, uncertainty.matrix
    # Deviances can be compared only if the covariance is φ(XᵀWX)⁻¹.
    classical = fitted.family.is_smooth and not (fitted.is_map or is_robust or matrix is None)
    classical = classical and fitted.minimises_deviance
    inversion = uncertainty.inversion
    if inversion and (own := inversion.of_value(np.isin(np.arange(len(fitted.coef)), tested))):
        return own
    if count and fitted.family.is_quadratic and classical:
        explained = max(fitted.within_deviance - fitted.ssr, 0.0)
        with np.errstate(divide="ignore", invalid="ignore"):
            statistic = float(np.divide(explained / count, fitted.dispersion))
        return WaldTest(statistic, f_p_value(statistic, count, df), count, df)
    if count and classical and fitted.has_likelihood_ratios:
        # Wald's statistic falls again as the effects grow large (Hauck and Donner 1977).
        null = fitted.within_deviance
        if fitted.family.learns_shape:
            null = fitted.submodel(np.arange(len(fitted.coef)) < fitted.has_intercept)[1]
        scale = uncertainty.dispersion or fitted.deviance_scale
        with np.errstate(divide="ignore", invalid="ignore"):
            statistic = float(np.divide(max(null - fitted.deviance, 0.0), scale))
        test = from_chi_squared(statistic, count, df)
        return LikelihoodRatio(*test) if np.isinf(df) else test
    if fitted.is_map or matrix is None or min(count, matrix.left.shape[1]) > _MOST_TESTED:
        return WaldTest(np.nan, np.nan, count, df)
    zeros = Restriction.zeros(tested)
    return uncertainty.f_test(zeros.tested_by(fitted.coef, uncertainty), count, zeros.times)


class Restriction(NamedTuple):
    """The constraints β[tested] = slopes β[anchors], which reduce a model to a smaller one."""

    tested: Array
    anchors: Array
    slopes: Array

    @classmethod
    def zeros(cls, tested: Array) -> Restriction:
        """That the coefficients in these places are zero."""
        return cls(tested, tested[:0], np.empty((len(tested), 0)))

    @classmethod
    def dropping(
        cls, fitted: Estimate, dropped: Array, spared: Array | None = None, count: int | None = None
    ) -> Restriction:
        """That the model needs none of the `dropped` columns, but for some `spared` combinations.

        A dropped column that the others span costs nothing, so its null vector is spared too.
        `count` is the number of constraints, if that is known.
        """
        span = fitted.aliasing
        columns = np.flatnonzero(dropped & ~span.empty)
        null = null_vectors(fitted)
        free = null if spared is None else np.hstack([null, spared])
        if not free.size or not columns.size:
            return cls.zeros(columns)
        assert fitted.inverse is not None
        norms = fitted.inverse.norms
        free = free * norms[:, None]
        free = free[columns] / np.maximum(np.linalg.norm(free, axis=0), TINY)
        factor, order = linalg.qr(free.T, mode="r", pivoting=True)
        pivots = np.abs(factor.diagonal())
        rank = (pivots > _ZERO_PIVOT).sum() if count is None else len(columns) - count
        tested, anchors = columns[order[rank:]], columns[order[:rank]]
        slopes = triangular.solve(factor[:rank, :rank], factor[:rank, rank:]).T
        return cls(tested, anchors, slopes * norms[anchors] / norms[tested, None])

    def tested_by(self, coef: Array, uncertainty: Uncertainty) -> float:
        """`chi_squared` under a fit's covariance; NaN if that cannot see a constraint's noise."""
        matrix, unseen = uncertainty.matrix, uncertainty.unseen
        assert matrix is not None
        if unseen is not None:
            seen, missed = (self._covariance(part).diagonal() for part in (matrix, unseen))
            if np.isnan(unless_unseen(seen, missed)).any():
                return np.nan
        return self.chi_squared(coef, matrix)

    def chi_squared(self, coef: Array, matrix: Factored) -> float:
        """The Wald statistic, on `len(tested)` degrees of freedom."""
        return chi_squared(self.times(coef), self._covariance(matrix))

    def times(self, values: Array) -> Array:
        """C @ values, for the constraints C = [I, −slopes]."""
        return values[self.tested] - self.slopes @ values[self.anchors]

    def beyond(self, other: Restriction, matrix: Factored, values: Array) -> Array:
        """C @ values, for the constraints that this adds to those of `other`, which it implies.

        They are the ones uncorrelated with `other`'s, whose χ² is the difference of the two.
        """
        if not len(other.tested):
            return self.times(values)
        width, count = len(values), len(other.tested)
        theirs = np.zeros((width, count))
        theirs[other.tested, np.arange(count)], theirs[other.anchors] = 1.0, -other.slopes.T
        sizes = np.sqrt(self._covariance(matrix).diagonal())[:, None]
        free = linalg.qr(self.times(matrix.times(theirs)) / sizes)[0][:, count:]
        return free.T @ (self.times(values) / sizes)

    def _covariance(self, matrix: Factored) -> Factored:
        """C V Cᵀ."""
        tested, anchors, slopes = self
        reduced, base = matrix.mapped(self.times), matrix.base
        left, right = reduced.left, reduced.right
        if base is not None:
            # The anchors' share of the base joins the factors, so that the base stays sparse.
            base = base.tocsr()
            cross, corner = (base[rows][:, anchors].toarray() for rows in (tested, anchors))
            if corner.any():
                left = np.hstack([left, slopes, -cross])
                right = np.hstack([right, slopes @ corner - cross, slopes])
            base = base[tested][:, tested]
        return Factored(left, right, base, matrix.scale)
