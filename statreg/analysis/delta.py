"""`estimate`: any smooth function of the coefficients, with its error by the delta method."""

from __future__ import annotations

import ast
from typing import Any

import numpy as np
import pandas as pd

from statreg.analysis.answers import TESTED, Answers, described, labelled, warn_of_gaps
from statreg.analysis.means import fieller
from statreg.analysis.own_tests import (
    OwnTests,
    can_afford,
    note_on,
    rests_on_own_tests,
    warn_of_wald,
)
from statreg.arguments import check_fit
from statreg.errors import check_alpha
from statreg.fitted import FittedModel
from statreg.inference import wald
from statreg.inference.expressions import evaluate, read_expressions
from statreg.linalg import Array


def estimate(fit: FittedModel, expression: Any, *, alpha: float = 0.05) -> pd.DataFrame:
    """A function of the coefficients, such as a sum, a ratio or a turning point, with its interval.

    The standard error is by the delta method, √(gᵀVg), from the exact gradient g and the fit's
    covariance V. It is exact for a linear combination. For a ratio whose denominator may be near
    zero, `invert` and `bootstrap` give better intervals. Where the fit's own tests are not Wald's,
    they are inverted for a ratio too, and for a monotone function of a ratio or a combination.

    Parameters
    ----------
    expression
        Text such as `"-x / (2 * I(x^2))"`, a list of texts, or a dict of them by the name to show.
        Coefficients are named as in `Fit.test`. It may use numbers, `+ - * / ^`, brackets, and
        `exp`, `log`, `sqrt`, `expit` and the like. No code is run.
    alpha
        One minus the intervals' coverage.

    Returns
    -------
    DataFrame
        A row for each expression: `estimate`, `se`, the `statistic` and `p` of the test that it
        is zero, `lower`, `upper` and `df`. As in `tidy()`, a MAP fit has no `p`.

    Examples
    --------
    >>> import statreg as sr
    >>> fit = sr.fit("foodexp ~ income + I(income^2)", sr.datasets.load("engel"))
    >>> table = sr.estimate(fit, {"peak": "-income / (2 * I(income^2))"})
    >>> table[["estimate", "se", "lower", "upper"]].round()
          estimate     se   lower   upper
    term
    peak    5377.0  469.0  4453.0  6300.0
    """
    check_fit(fit, "estimate()")
    check_alpha(alpha)
    params, trees = fit.estimate.params, read_expressions(expression, fit.design.names)
    found = [evaluate(tree, params) for tree in trees.values()]
    value = np.array([each.value for each in found])
    gradient = np.array([each.gradient(len(params)) for each in found])
    is_smooth = np.isfinite(value) & np.isfinite(gradient).all(axis=1)
    gradient[~is_smooth] = 0.0
    shifted = gradient - np.outer(gradient[:, 0], fit.estimate.shift)
    answers = Answers.by_delta_method(fit, np.where(is_smooth, value, np.nan), shifted)
    tested = [fit.tested[[*each.slopes]].all() for each in found]
    numbers = wald.columns(*answers, alpha, np.array(tested))
    is_linear = np.array([each.is_linear for each in found])
    own = OwnTests.of(fit, answers._replace(se=answers.se * is_linear), lambda row: shifted[row])
    numbers, notes = own.amended(numbers, alpha), [own.note()]
    if inversion := fit.uncertainty.inversion:
        curved = [
            row
            for row in np.flatnonzero(~is_linear & (answers.se > 0)).tolist()
            if rests_on_own_tests(fit, shifted[[row]], answers.se[[row]])
        ]
        if _invert_tests(fit, {row: [*trees.values()][row] for row in curved}, numbers, alpha):
            notes = [note_on(inversion)]
    columns = dict(zip(TESTED, numbers.T, strict=True)) | {"df": answers.df}
    table = labelled(pd.Index([*trees], name="term"), {}, columns)
    warn_of_gaps(fit, table, "The estimates of", ", or have no finite value and slope there")
    notes.append("" if is_linear.all() else "Standard errors are by the delta method.")
    return described(table, fit, "estimate", alpha, notes=notes)


def _invert_tests(
    fit: FittedModel, trees: dict[int, ast.expr], numbers: Array, alpha: float
) -> int:
    """Put the fit's own tests in these rows of `wald.columns`, and count those that have one."""
    count = 0
    for row, tree in trees.items() if can_afford(fit, len(trees)) else ():
        if (found := fieller.inverted(fit, tree, alpha)) is not None:
            numbers[row, 2:], count = found, count + 1
    if count < len(trees):
        warn_of_wald(fit)
    return count
