"""A fit in the file. Every statistic that needs the rows is worked out when it is written.

The keys are spelt out, and not read off the classes, so that the format changes only here.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse as sp

from statreg.design.build import Census
from statreg.design.layout import Design
from statreg.errors import InputError
from statreg.inference.covariance import Uncertainty
from statreg.inference.estimate import Estimate
from statreg.inference.residuals import Totals
from statreg.inference.wald import LikelihoodRatio, WaldTest
from statreg.linalg.factored import Factored
from statreg.priors import Penalty, as_prior
from statreg.recipe import Recipe
from statreg.result import Fit
from statreg.solvers import Solution
from statreg.solvers.rank import Span
from statreg.storage.designs import read_design, write_design
from statreg.storage.settings import COVARIANCES, FAMILIES, PRIORS
from statreg.storage.values import Reader, Writer
from statreg.tuning.groups import Group
from statreg.tuning.path import Path

_CENSUS = "given incomplete weightless missing warnings"
_SOLUTION = "coef converged gap drift rss"
_PENALTY = "l1 l2"
_SPAN = "aliased empty null norms"
_STATISTICS = (
    "params column_edf edf dispersion null_deviance log_evidence condition_number high_leverage"
)
_TOTALS = (
    "weight llf deviance residual ssr powers jumps inner column_squares score_squares curvature "
    "binary_rows"
)
_UNCERTAINTY = "df label notes warnings"
_TEST = "fvalue pvalue df_num df_den"
_GROUP = "name terms scaled scales"
_PATH = "by lams scores errors coefs chosen"


def write_fit(fit: Fit, writer: Writer) -> dict[str, Any]:
    estimate, solution = fit.estimate, fit.estimate.solution
    document = {
        "design": write_design(fit.design, writer),
        "recipe": _write_recipe(fit.recipe, writer),
        "census": writer.record(fit.census, _CENSUS),
        "nobs": int(fit.nobs),
        "family": FAMILIES.write(fit.family, writer),
        "groups": [
            writer.record(group, _GROUP) | {"prior": PRIORS.write(group.prior, writer)}
            for group in fit.groups
        ],
        "paths": {term: writer.record(path, _PATH) for term, path in fit.paths.items()},
        "solution": writer.record(solution, _SOLUTION),
        "penalty": writer.record(solution.penalty, _PENALTY),
        "span": writer.record(solution.span, _SPAN),
        "statistics": writer.record(estimate, _STATISTICS),
        "totals": writer.record(estimate.totals, _TOTALS),
        "uncertainty": writer.record(fit.uncertainty, _UNCERTAINTY),
        "covariance": _write_matrix(fit.uncertainty.matrix, writer),
        "unseen": _write_matrix(fit.uncertainty.unseen, writer),
        "bse": writer.value(fit.bse.to_numpy()),
        "overall_test": writer.record(fit.overall_test, _TEST),
        "likelihood_ratio": isinstance(fit.overall_test, LikelihoodRatio),
        "smooth_tests": {name: writer.record(t, _TEST) for name, t in fit.smooth_tests.items()},
        "ranges": writer.value(fit.predictor.ranges),
        "held_out_noise": writer.value(_held_out_noise(fit)),
    }
    return {"own": list(writer.own)} | document


def read_fit(stored: dict[str, Any], reader: Reader) -> Fit:
    reader.require(stored["own"])
    design = read_design(stored["design"], reader)
    groups = [
        Group(**reader.record(group, _GROUP), prior=PRIORS.read(group["prior"], reader))
        for group in stored["groups"]
    ]
    fit = Fit(
        _read_recipe(stored["recipe"], design, reader),
        design,
        _read_estimate(stored, design, reader),
        Census(**reader.record(stored["census"], _CENSUS)),
        groups,
        {term: Path(**reader.record(path, _PATH)) for term, path in stored["paths"].items()},
    )
    matrix = _read_matrix(stored["covariance"], len(design.names), reader)
    # Format 1 has neither of these keys.
    unseen = _read_matrix(stored.get("unseen"), len(design.names), reader)
    test = LikelihoodRatio if stored.get("likelihood_ratio") else WaldTest
    uncertainty = reader.record(stored["uncertainty"], _UNCERTAINTY)
    _fill(
        fit,
        uncertainty=Uncertainty(matrix, **uncertainty, unseen=unseen),
        smooth_tests={
            name: WaldTest(**reader.record(found, _TEST))
            for name, found in stored.get("smooth_tests", {}).items()
        },
        _bse=reader.value(stored["bse"]),
        overall_test=test(**reader.record(stored["overall_test"], _TEST)),
    )
    _fill(fit.predictor, ranges=dict(reader.value(stored["ranges"])))
    if stored["held_out_noise"] is not None:
        _fill(fit.predictor, held_out_noise=reader.value(stored["held_out_noise"]))
    _check_shapes(fit)
    return fit


def _fill(target: Any, **values: Any) -> None:
    """Give cached properties their values."""
    for name in values:
        assert hasattr(type(target), name), f"{name} has been renamed"
    vars(target).update(values)


def _held_out_noise(fit: Fit) -> Any:
    if fit.predictor.needs_held_out_noise(fit.uncertainty):
        # A fit that can give no intervals is still worth saving.
        with suppress(InputError):
            return fit.predictor.held_out_noise
    return None


def _read_estimate(stored: dict[str, Any], design: Design, reader: Reader) -> Estimate:
    solution = Solution(
        family=FAMILIES.read(stored["family"], reader),
        penalty=Penalty(**reader.record(stored["penalty"], _PENALTY)),
        span=Span(**reader.record(stored["span"], _SPAN)),
        **reader.record(stored["solution"], _SOLUTION),
    )
    estimate = Estimate(None, solution, int(stored["nobs"]), design.shift, design.has_intercept)
    totals = Totals(**reader.record(stored["totals"], _TOTALS))
    _fill(estimate, totals=totals, **reader.record(stored["statistics"], _STATISTICS))
    return estimate


def _write_recipe(recipe: Recipe, writer: Writer) -> dict[str, Any]:
    def prior(setting: Any) -> Any:
        if isinstance(setting, Mapping):
            return {"by_term": {str(term): prior(value) for term, value in setting.items()}}
        return None if setting is None else PRIORS.write(as_prior(setting), writer)

    return {
        "family": FAMILIES.write(recipe.family, writer),
        "prior": prior(recipe.prior),
        "cov": COVARIANCES.write(recipe.cov, writer),
        **writer.record(recipe, "weights missing"),
    }


def _read_recipe(stored: dict[str, Any], design: Design, reader: Reader) -> Recipe:
    def prior(setting: Any) -> Any:
        if setting is not None and "by_term" in setting:
            return {term: prior(value) for term, value in setting["by_term"].items()}
        return None if setting is None else PRIORS.read(setting, reader)

    return Recipe(
        formula=design.formula.text,
        scope=design.learnt.scope,
        family=FAMILIES.read(stored["family"], reader),
        prior=prior(stored["prior"]),
        cov=COVARIANCES.read(stored["cov"], reader),
        **reader.record(stored, "weights missing"),
    )


def _write_matrix(matrix: Factored | None, writer: Writer) -> dict[str, Any] | None:
    if matrix is None:
        return None
    stored = writer.record(matrix, "left scale") | {"right": None, "signs": None, "base": None}
    if matrix.right is not matrix.left:
        # With more columns than rows, the two factors differ only in their columns' signs.
        signs = np.where((matrix.right == matrix.left).all(axis=0), 1.0, -1.0)
        if np.array_equal(matrix.left * signs, matrix.right):
            stored["signs"] = writer.value(signs)
        else:
            stored["right"] = writer.value(matrix.right)
    if matrix.base is not None:
        stored["base"] = writer.record(sp.csr_array(matrix.base), "data indices indptr")
    return stored


def _read_matrix(stored: dict[str, Any] | None, width: int, reader: Reader) -> Factored | None:
    if stored is None:
        return None
    left, right, signs, scale = reader.record(stored, "left right signs scale").values()
    if left.ndim != 2 or len(left) != width or (signs is not None and signs.shape != left[0].shape):
        raise ValueError("the covariance has the wrong shape")
    if right is None:
        right = left if signs is None else left * signs
    base = None
    if stored["base"] is not None:
        parts = reader.record(stored["base"], "data indices indptr")
        base = sp.csr_array(tuple(parts.values()), shape=(width, width))
        # SciPy's compiled loops trust the indices, and its own check skips an empty matrix.
        base.check_format(full_check=True)
        if (np.diff(base.indptr) < 0).any():
            raise ValueError("the covariance's rows overlap")
    return Factored(left, right.reshape(left.shape) if right is not left else left, base, scale)


def _check_shapes(fit: Fit) -> None:
    estimate, span, totals = fit.estimate, fit.estimate.solution.span, fit.estimate.totals
    vectors = [estimate.solution.coef, estimate.params, estimate.column_edf, estimate.shift]
    vectors += [*estimate.penalty, span.aliased, span.empty, span.norms, span.null.sum(axis=1)]
    vectors += [totals.inner, totals.column_squares, fit.bse]
    vectors += [path.coefs[0] for path in fit.paths.values()]
    if any(vector.shape != (len(fit.design.names),) for vector in vectors):
        raise ValueError("an array does not have one value for each column")
