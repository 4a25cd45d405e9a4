"""Likelihood-ratio tests between nested mixed models."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import special

from statreg.analysis.anova.nested import check_comparable, check_nested
from statreg.analysis.anova.table import described
from statreg.errors import InputError, warn
from statreg.families import Poisson
from statreg.fitted import FittedModel
from statreg.linalg import Array
from statreg.linalg.grouped import GroupedColumns

# The share of a column that may lie outside a term's span, as rounding.
_OUTSIDE = 1e-8
# A smaller likelihood ratio than this is the searches' rounding.
_NO_GAIN = 1e-7


def compare_mixed(fits: list[FittedModel]) -> pd.DataFrame:
    """A row for each fit, smallest first, with its test against the one before."""
    if absorbing := [fit for fit in fits if fit.estimate.absorbs]:
        raise InputError(
            f"{absorbing[0].formula!r} has absorbed factors, so it is not nested with a model that "
            "has random effects. Use sr.compare."
        )
    fits = sorted(fits, key=_parameters)
    tests = [(np.nan,) * 3, *(_test(*pair, fits[-1]) for pair in pairwise(fits))]
    rows = [
        (_parameters(fit), fit.llf, fit.aic, fit.bic, *test)
        for fit, test in zip(fits, tests, strict=True)
    ]
    names = pd.Index([" ".join(fit.formula.split()) for fit in fits], name="model")
    table = pd.DataFrame(rows, names, ["parameters", "llf", "aic", "bic", "df", "lr_chi2", "p"])
    scaled = ", over the dispersion" if fits[-1].uncertainty.dispersion else ""
    return described(table, fits[-1], f"likelihood ratio{scaled}")


def _parameters(fit: FittedModel) -> int:
    variances = fit.estimate.marginal.parameters if fit.estimate.marginal else 0
    return int(fit.estimate.active.sum()) + variances + fit.family.parameters


def _test(small: FittedModel, large: FittedModel, largest: FittedModel) -> tuple[float, ...]:
    check_comparable(small, large)
    check_nested(small, large)
    df, on_boundary = _parameters(large) - _parameters(small), _adds_a_variance(small, large)
    statistic = 2 * (large.llf - small.llf)
    if not df or statistic < _NO_GAIN:
        return df, 0.0, 1.0 if df else np.nan
    if dispersion := largest.uncertainty.dispersion:
        statistic /= _design_effect(small, large, dispersion, df)
    p = special.chdtrc(df, statistic)
    if on_boundary:
        # An equal mixture of two χ² laws: exact in large samples for one new variance (Stram and
        # Lee 1994), and an upper bound for several (Kodde and Palm 1986).
        p = (p + (special.chdtrc(df - 1, statistic) if df > 1 else 0.0)) / 2
    return df, statistic, float(p)


def _design_effect(small: FittedModel, large: FittedModel, dispersion: float, df: int) -> float:
    """What overdispersion multiplies the ratio's mean by (Rao and Scott 1984).

    It is the mean ratio of the new coefficients' variances with and without it, which is near 1
    between groups. A new variance takes up some of the extra noise, and no factor mends that.
    """
    fitted = large.estimate
    if df > fitted.active.sum() - small.estimate.active.sum():
        negbin = "family='negbin' or " if isinstance(large.family, Poisson) else ""
        warn(
            f"The random terms of {large.formula!r} have no test: the response is overdispersed, "
            "and extra noise passes for variation between groups. Model it in both fits, with "
            f"{negbin}a random effect for each row, or pass cov='classical'."
        )
        return np.nan
    plain, C = fitted.scaled_inverse(), _constraints(small, large, df)
    assert plain is not None
    wide = fitted.overdispersed(plain, large.uncertainty.dispersion or dispersion)
    return float(np.trace(np.linalg.solve(plain.between(C), wide.between(C)))) / df


def _constraints(small: FittedModel, large: FittedModel, count: int) -> Array:
    """The rows of C, for which Cβ = 0 makes the larger fit's columns the smaller's."""
    inner, outer = (
        fit.estimate.local_rows.each(lambda block: block.X.to_array())[:, fit.estimate.active]
        for fit in (small, large)
    )
    Q, R = np.linalg.qr(outer)
    C = np.zeros((count, len(large.estimate.coef)))
    C[:, large.estimate.active] = np.linalg.qr(Q.T @ inner, "complete")[0][:, -count:].T @ R
    return C


def _adds_a_variance(small: FittedModel, large: FittedModel) -> bool:
    """Refuse random terms that are not nested. Otherwise, whether the null has a variance of 0."""
    inner, outer = (fit.estimate.local_rows.groups for fit in (small, large))
    # How many of each larger term's effects the smaller fit lets vary.
    varying = np.zeros(len(outer), int)
    for term, columns in zip(small.design.random, inner, strict=True):
        held = [_effects_held(other, columns) for other in outer]
        varying += held
        if not any(held):
            raise InputError(
                f"{small.formula!r} is not nested in {large.formula!r}: no random term of the "
                f"second holds {term.written}. Use sr.compare for models that are not nested."
            )
    return any(count < Z.width for count, Z in zip(varying, outer, strict=True))


def _effects_held(large: GroupedColumns, small: GroupedColumns) -> int:
    """How many of a term's effects another makes vary, if it is a special case of it; else 0."""
    if _spans(large, small):
        return small.width
    # `(1 | g:f)` is `(f | g)` with equal variances and no correlation among the levels of f.
    kinds = np.unique(large.entries, axis=1, return_inverse=True)[1].ravel()
    if kinds.max() + 1 != large.width:
        return 0
    cells = GroupedColumns(large.codes * large.width + kinds, large.levels * large.width)
    return large.width * _spans(cells, small)


def _spans(large: GroupedColumns, small: GroupedColumns) -> bool:
    if not (large.is_nested_in(small) and small.is_nested_in(large)):
        return False
    basis, columns = _orthonormal(large), _orthonormal(small)
    return bool(np.linalg.norm(columns - basis @ (basis.T @ columns)) < _OUTSIDE)


def _orthonormal(term: GroupedColumns) -> Array:
    return np.linalg.qr(term.entries.T)[0]
