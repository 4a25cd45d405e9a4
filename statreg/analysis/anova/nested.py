"""Tests between nested fits. Nesting is judged by what the columns span, not by their names."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from statreg import limits
from statreg.analysis.anova.reduction import Reduction, Submodels
from statreg.analysis.anova.table import Row, labelled, warn_if_untestable
from statreg.analysis.projection import combination, information, project
from statreg.arguments import rows_in_memory, same_rows
from statreg.errors import InputError
from statreg.fitted import FittedModel
from statreg.inference.hypotheses import Restriction
from statreg.linalg import Array

# The share of a column that may lie outside the larger model, as rounding.
_OUTSIDE = 1e-6
# Two combinations of columns that differ by less than this share of their size are the same.
_SAME = 1e-10


def compare_nested(fits: list[FittedModel]) -> pd.DataFrame:
    """A row for each fit, smallest first, with its test against the one before."""
    fits = sorted(fits, key=lambda fit: fit.edf)
    for small, large in pairwise(fits):
        check_comparable(small, large)
    # As in R, every F has the largest model's noise variance below it.
    largest = Submodels(fits[-1])
    tests = [_test(small, large, largest) for small, large in pairwise(fits)]
    names = [" ".join(fit.formula.split()) for fit in fits]
    warn_if_untestable(fits[-1], names[1:], tests)
    rows = [
        (fit.df_resid, fit.deviance, *test) for fit, test in zip(fits, [Row(), *tests], strict=True)
    ]
    columns = ["df_resid", "deviance", *Row._fields]
    table = pd.DataFrame(rows, pd.Index(names, name="model"), columns, dtype=float)
    return labelled(table, fits[-1], largest.by_deviance)


def check_comparable(small: FittedModel, large: FittedModel) -> None:
    first, second = (rows_in_memory(fit, "comparing fits") for fit in (small, large))
    both = f"{small.formula!r} and {large.formula!r}"
    if not same_rows(first, second):
        if any(fit.row_counts.singletons + fit.row_counts.separated for fit in (small, large)):
            raise InputError(
                f"{both} were fitted on different rows ({first.n:,} and {second.n:,}), as absorbed "
                "factors drop those that they fit perfectly. Fit both on the larger model's rows, "
                "data.loc[large.resid.index]."
            )
        raise InputError(
            f"{both} were fitted on different rows ({first.n:,} and {second.n:,}). Drop the "
            "incomplete rows first, as with data.dropna(subset=...), and fit both on the result."
        )
    if not np.array_equal(first.y, second.y):
        raise InputError(f"{both} have different responses, so neither is nested in the other.")
    if small.estimate.is_instrumented and not large.estimate.is_instrumented:
        raise InputError(f"of {both}, only the smaller has instruments, so they are not nested.")
    if np.any(first.w != second.w):
        raise InputError(f"{both} have different weights. Fit both with the same weights=.")
    if repr(small.spec.family) != repr(large.spec.family):
        raise InputError(
            f"the fits have different noise models ({small.family.describe()}; "
            f"{large.family.describe()}), so they are not nested. Use sr.compare."
        )
    if small.spec.cov.is_robust and repr(small.spec.cov) != repr(large.spec.cov):
        raise InputError(
            f"the fits have different covariances ({small.cov_type}; {large.cov_type}), and the "
            "test uses the larger fit's. Give both the same one with with_cov()."
        )


def _test(small: FittedModel, large: FittedModel, largest: Submodels) -> Row:
    pair = _unprojected(small), _unprojected(large)
    moved = check_nested(*pair)
    df, deviance = round(large.edf - small.edf), small.deviance - large.deviance
    if large.family.learns_shape:
        deviance = 2 * (large.llf - small.llf)
    if not df and large.estimate.is_instrumented:
        raise InputError(
            f"{small.formula!r} and {large.formula!r} have the same columns, so there is nothing "
            "to test. diagnostics() tests least squares against two stages."
        )
    if df and not largest.by_deviance:
        _check_same_absorbed(small, large)
        large = _with_cov_of(large, largest.fit)
        return _wald_test(large, *_embedding(*pair), moved, Reduction(df, deviance, np.nan))
    if df and large.estimate.penalty.jeffreys:
        # The penalised likelihood ratio, as for a term of one fit, if columns are only dropped.
        dropped, spared = _embedding(*pair)
        if not (spared.size or moved.any()):
            deviance = large.estimate.submodel(~dropped)[1] - large.deviance
    return largest.row(largest.of_deviance(df, deviance))


def _check_same_absorbed(small: FittedModel, large: FittedModel) -> None:
    first, second = ({term.label for term in fit.design.absorbed_terms} for fit in (small, large))
    if first != second:
        raise InputError(
            f"{small.formula!r} and {large.formula!r} absorb different factors, whose effects "
            f"this covariance ({large.cov_type}) cannot test. Compare fits with cov='classical'."
        )


def _wald_test(
    fit: FittedModel, dropped: Array, spared: Array, moved: Array, reduction: Reduction
) -> Row:
    """Test that a fit is a smaller one, as `_embedding` and `check_nested` describe that."""
    estimate = fit.estimate
    inversion = None if spared.size or moved.any() else fit.uncertainty.inversion
    if inversion and (test := inversion.of_value(dropped)):
        return Row.of(test)
    restriction = Restriction.dropping(estimate, dropped, spared, count=reduction.df)
    statistic = restriction.tested_by(estimate.coef - moved, fit.uncertainty)
    has_squares = fit.family.is_quadratic and not estimate.is_instrumented
    reduction = Reduction(reduction.df, reduction.deviance if has_squares else np.nan, statistic)
    return Submodels(fit).row(reduction, restriction.times)


def _unprojected(fit: FittedModel) -> FittedModel:
    """Whether fits are nested is a matter of their own columns, whatever the instruments are."""
    if not fit.estimate.is_instrumented:
        return fit
    return replace(fit, estimate=fit.estimate.unprojected())


def _with_cov_of(fit: FittedModel, other: FittedModel) -> FittedModel:
    cov = other.spec.cov
    if repr(fit.spec.cov) == repr(cov):
        return fit
    if cov.columns:
        frame, cov = other.estimate.local_rows.frame, copy(cov)
        cov.columns = tuple(map(frame.series, cov.columns))
    return fit.with_cov(cov)


def _probe(fit: FittedModel) -> Array:
    """Random coefficients that give every direction in the columns' span the same weight."""
    assert fit.estimate.inverse is not None
    matrix, random = fit.estimate.inverse.matrix, np.random.default_rng(0)
    coef = matrix.left @ random.normal(size=matrix.left.shape[1])
    if matrix.base is not None:
        coef += np.sqrt(matrix.base.diagonal()) * random.normal(size=len(coef))
    return coef


def _offset(fit: FittedModel) -> Array:
    if not fit.design.offsets:
        return np.zeros(fit.nobs)
    rows = fit.estimate.local_rows
    rows = rows.with_effects(None) if fit.estimate.absorbs else rows
    return rows.each(lambda block: np.broadcast_to(block.offset, len(block.y)))


def check_nested(small: FittedModel, large: FittedModel) -> Array:
    """Refuse fits that are not nested. Returns the coefficients for the change of offset."""
    # A random combination lies in the larger span only if every column does.
    mixture = combination(small.estimate, _probe(small))
    for factor in small.estimate.rows.groups if small.estimate.absorbs else ():
        sizes = np.sqrt(factor.blocks(information(small.estimate))[:, 0])
        mixture += factor.times(np.random.default_rng(0).normal(size=sizes.shape) / sizes)
    offset, other = _offset(small), _offset(large)
    columns, weights = np.array([mixture, offset - other]).T, information(large.estimate)
    coef, residuals = project(large.estimate, columns)
    # Equal offsets differ by rounding alone, which is judged against their own size.
    sizes = weights @ columns**2 + [0, _OUTSIDE**2 * (weights @ offset**2)]
    if np.any(weights @ residuals**2 > _OUTSIDE**2 * sizes):
        raise InputError(
            f"{small.formula!r} is not nested in {large.formula!r}: the second cannot make all "
            "the fits that the first can. Use sr.compare for models that are not nested."
        )
    return coef[:, 1]


def _embedding(small: FittedModel, large: FittedModel) -> tuple[Array, Array]:
    """The columns that only the larger fit has, and its coefficients for the smaller's own."""
    places = pd.Index(large.design.names).get_indexer(small.design.names)
    # A shifted column stands for its namesake only beside an intercept.
    shared = (places >= 0) & (small.design.has_intercept | (large.design.shift[places] == 0))
    if not _same_columns(small, large, shared, places):
        shared[:] = False
    dropped, own = np.ones(len(large.design.names), bool), ~shared & small.estimate.active
    dropped[places[shared]] = False
    if not own.any():
        return dropped, np.empty((len(dropped), 0))
    if int(own.sum()) * max(small.nobs, len(dropped)) > limits.CELLS:
        raise InputError(
            f"{int(own.sum()):,} columns of {small.formula!r} are not among those of "
            f"{large.formula!r}, which is too many to match. Code their factors the same way."
        )
    columns = small.estimate.local_rows.each(lambda block: block.X.columns(own).to_array())
    return dropped, project(large.estimate, columns)[0]


def _same_columns(small: FittedModel, large: FittedModel, shared: Array, places: Array) -> bool:
    """Whether the columns of one name hold the same values in both fits."""
    assert small.estimate.inverse is not None
    coef = shared * np.random.default_rng(0).normal(size=len(shared)) / small.estimate.inverse.norms
    other = np.zeros(len(large.design.names))
    other[places[shared]] = coef[shared]
    first, second = combination(small.estimate, coef), combination(large.estimate, other)
    gap = first - second - (first - second).mean() * small.design.has_intercept
    return bool(np.abs(gap).max() <= _SAME * np.abs(first).max())
