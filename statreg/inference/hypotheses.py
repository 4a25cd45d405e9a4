"""Wald tests of linear constraints on the coefficients."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from formulaic.utils.constraints import LinearConstraints

from statreg.errors import InputError, listing
from statreg.inference.covariance import Uncertainty
from statreg.inference.estimate import Estimate
from statreg.inference.wald import WaldTest, f_p_value, wald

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
    return wald(differences, uncertainty.matrix.between(shifted), uncertainty.df)


def _constraints(hypothesis: Any, names: list[str]) -> tuple[Any, Any]:
    used = list(range(len(names)))
    spec, variables = hypothesis, names
    if isinstance(hypothesis, list) and all(isinstance(part, str) for part in hypothesis):
        hypothesis = ", ".join(hypothesis)
    if isinstance(hypothesis, str):
        # formulaic's parser would take the brackets and colons in a column's name for syntax.
        used = [at for at, name in enumerate(names) if name in hypothesis] or [0]
        places = {names[at]: place for place, at in enumerate(used)}
        known = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
        pattern = rf"`({known})`|(?<![\w.])({known})(?![\w.\[(:])"
        spec = re.sub(pattern, lambda m: f" b{places[m[1] or m[2]]}_ ", hypothesis)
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
    return matrix, constraints.constraint_values


def overall_test(fitted: Estimate, uncertainty: Uncertainty) -> WaldTest:
    """That every coefficient but the intercept is zero."""
    tested = np.flatnonzero(fitted.active)[int(fitted.has_intercept) :]
    count, df = len(tested), uncertainty.df
    if count and fitted.family.is_quadratic and uncertainty.label == "classical":
        explained = max(fitted.null_deviance - fitted.ssr, 0.0)
        with np.errstate(divide="ignore", invalid="ignore"):
            statistic = float(np.divide(explained / count, fitted.dispersion))
        return WaldTest(statistic, f_p_value(statistic, count, df), count, df)
    if fitted.is_map or uncertainty.matrix is None or count > _MOST_TESTED:
        return WaldTest(np.nan, np.nan, count, df)
    chosen = np.zeros((count, len(fitted.params)))
    chosen[np.arange(count), tested] = 1.0
    return wald(fitted.params[tested], uncertainty.matrix.between(chosen), df)
