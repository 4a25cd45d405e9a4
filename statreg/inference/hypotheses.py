"""Wald tests of linear constraints on the coefficients."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np
from formulaic.utils.constraints import LinearConstraints
from scipy import linalg
from scipy import sparse as sp

from statreg.errors import InputError, listing
from statreg.inference.aliasing import null_vectors
from statreg.inference.covariance import Uncertainty
from statreg.inference.estimate import Estimate
from statreg.inference.wald import WaldTest, chi_squared, f_p_value, from_chi_squared
from statreg.linalg import Array, triangular
from statreg.linalg.factored import Factored

_MOST_TESTED = 2_000


def test(hypothesis: Any, names: list[str], fitted: Estimate, uncertainty: Uncertainty) -> WaldTest:
    """Test constraints written as text, such as `"a = b, c = 0"`, or given as a matrix."""
    if fitted.is_map or uncertainty.matrix is None:
        raise InputError("a MAP fit has no p-values, so it has no Wald test. Use prior='flat'.")
    matrix, values = _constraints(hypothesis, names)
    if (aliased := np.abs(matrix).any(axis=0) & fitted.aliased).any():
        which = listing([names[at] for at in np.flatnonzero(aliased)])
        raise InputError(f"the hypothesis uses {which}, which is aliased and has no estimate.")
    lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
    if not lengths.all() or np.linalg.matrix_rank(matrix / lengths) < len(matrix):
        raise InputError("the constraints repeat or contradict one another. Leave one out.")
    shifted = matrix - np.outer(matrix[:, 0], fitted.shift)
    differences = matrix @ np.nan_to_num(fitted.params) - values
    full = uncertainty.matrix
    base = None if full.base is None else sp.csr_array(shifted @ (full.base @ shifted.T))
    statistic = chi_squared(differences, full.mapped(lambda side: shifted @ side, base))
    if np.isnan(statistic) and full.scale > 0:
        raise InputError(
            f"the covariance ({uncertainty.label}) is singular or indefinite for these "
            "constraints, so they have no test. Test fewer at once, or use another cov=."
        )
    return from_chi_squared(statistic, len(matrix), uncertainty.df)


def _constraints(hypothesis: Any, names: list[str]) -> tuple[Any, Any]:
    used = list(range(len(names)))
    spec, variables = hypothesis, names
    if isinstance(hypothesis, list) and all(isinstance(part, str) for part in hypothesis):
        hypothesis = ", ".join(hypothesis)
    if isinstance(hypothesis, str):
        spec, used = _with_placeholders(hypothesis, names)
        variables = [f"b{place}_" for place in range(len(used))]
    try:
        constraints = LinearConstraints.from_spec(spec, variables)
    except Exception as error:
        raise InputError(
            f"cannot read the hypothesis {hypothesis!r}. Write linear constraints such as "
            f"'a = b, c = 0' on the columns {listing(names, 12)}."
        ) from error
    matrix = np.zeros((constraints.n_constraints, len(names)))
    matrix[:, used] = constraints.constraint_matrix
    if not len(matrix):
        raise InputError("the hypothesis has no constraints.")
    if not np.isfinite(matrix).all() or not np.isfinite(constraints.constraint_values).all():
        raise InputError("the hypothesis holds a number that is not finite.")
    return matrix, constraints.constraint_values


def _with_placeholders(hypothesis: str, names: list[str]) -> tuple[str, list[int]]:
    """Write b0_, b1_, ... for the names, whose brackets and colons formulaic would parse."""

    def plain(text: str) -> str:
        # `I(x^2)` must find the column that is printed as `I(x ^ 2)`.
        return re.sub(r"\s", "", text).replace('"', "'")

    def pattern(name: str) -> str:
        tokens = re.findall(r"\w+|\S", name)
        return r"\s*".join("['\"]" if token in "'\"" else re.escape(token) for token in tokens)

    written = plain(hypothesis)
    used = [at for at, name in enumerate(names) if plain(name) in written] or [0]
    places = {names[at].strip(): place for place, at in enumerate(used)}
    known = "|".join(map(pattern, sorted(places, key=len, reverse=True)))
    places = {plain(name): place for name, place in places.items()} | places

    def placeholder(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        return f" b{places.get(name, places[plain(name)])}_ "

    anywhere = rf"`\s*({known})\s*`|(?<![\w.])({known})(?![\w.\[(:])"
    return re.sub(anywhere, placeholder, hypothesis), used


def overall_test(fitted: Estimate, uncertainty: Uncertainty) -> WaldTest:
    """That every coefficient but the intercept is zero."""
    tested = np.flatnonzero(fitted.active)[int(fitted.has_intercept) :]
    count, df = len(tested), uncertainty.df
    if count and fitted.family.is_quadratic and uncertainty.label == "classical":
        explained = max(fitted.null_deviance - fitted.ssr, 0.0)
        with np.errstate(divide="ignore", invalid="ignore"):
            statistic = float(np.divide(explained / count, fitted.dispersion))
        return WaldTest(statistic, f_p_value(statistic, count, df), count, df)
    matrix = uncertainty.matrix
    if fitted.is_map or matrix is None or min(count, matrix.left.shape[1]) > _MOST_TESTED:
        return WaldTest(np.nan, np.nan, count, df)
    zeros = Restriction(tested, tested[:0], np.empty((count, 0)))
    return from_chi_squared(zeros.chi_squared(fitted.solution.coef, matrix), count, df)


class Restriction(NamedTuple):
    """The constraints β[tested] = slopes β[anchors], which reduce a model to a smaller one."""

    tested: Array
    anchors: Array
    slopes: Array

    @classmethod
    def dropping(
        cls, fitted: Estimate, dropped: Array, spared: Array | None = None, count: int | None = None
    ) -> Restriction:
        """That the model needs none of the `dropped` columns, but for some `spared` combinations.

        A dropped column that the others span costs nothing, so its null vector is spared too.
        `count` is the number of constraints, if that is known.
        """
        span = fitted.solution.span
        columns = np.flatnonzero(dropped & ~span.empty)
        null = null_vectors(fitted)
        free = null if spared is None else np.hstack([null, spared])
        if not free.size or not columns.size:
            return cls(columns, columns[:0], np.empty((len(columns), 0)))
        assert fitted.inverse is not None
        norms = fitted.inverse.norms
        free = free * norms[:, None]
        free = free[columns] / np.maximum(np.linalg.norm(free, axis=0), 1e-300)
        factor, order = linalg.qr(free.T, mode="r", pivoting=True)
        rank = (np.abs(factor.diagonal()) > 1e-9).sum() if count is None else len(columns) - count
        tested, anchors = columns[order[rank:]], columns[order[:rank]]
        slopes = triangular.solve(factor[:rank, :rank], factor[:rank, rank:]).T
        return cls(tested, anchors, slopes * norms[anchors] / norms[tested, None])

    def chi_squared(self, coef: Array, matrix: Factored) -> float:
        """The Wald statistic, on `len(tested)` degrees of freedom."""
        tested, anchors, slopes = self

        def constrained(values: Array) -> Array:
            return values[tested] - slopes @ values[anchors]

        reduced, base = matrix.mapped(constrained), matrix.base
        left, right = reduced.left, reduced.right
        if base is not None:
            # The anchors' share of the base joins the factors, so that the base stays sparse.
            base = base.tocsr()
            cross, corner = (base[rows][:, anchors].toarray() for rows in (tested, anchors))
            if corner.any():
                left = np.hstack([left, slopes, -cross])
                right = np.hstack([right, slopes @ corner - cross, slopes])
            base = base[tested][:, tested]
        return chi_squared(constrained(coef), Factored(left, right, base, matrix.scale))
