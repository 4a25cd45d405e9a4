"""A fit in the file. Every statistic that needs the rows is worked out when it is written."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse as sp

from statreg.design.build import RowCounts
from statreg.design.layout import Design
from statreg.errors import InputError
from statreg.fitted import FittedModel
from statreg.inference.covariance import Uncertainty
from statreg.inference.estimate import Estimate
from statreg.inference.residuals import Totals
from statreg.inference.wald import LikelihoodRatio, WaldTest
from statreg.linalg.factored import Factored
from statreg.priors import Penalty, as_prior
from statreg.solvers import Solution
from statreg.solvers.rank import Aliasing
from statreg.spec import FitSpec
from statreg.storage import records
from statreg.storage.agreement import check_agreement
from statreg.storage.designs import read_design, write_design
from statreg.storage.settings import COVARIANCES, FAMILIES, PRIORS
from statreg.storage.values import Reader, Writer
from statreg.tuning.groups import Group
from statreg.tuning.path import Path


def write_fit(fit: FittedModel, writer: Writer) -> dict[str, Any]:
    estimate, solution = fit.estimate, fit.estimate.solution
    document = {
        "design": write_design(fit.design, writer),
        "recipe": _write_spec(fit.spec, writer),
        "census": records.CENSUS.write(fit.row_counts, writer),
        "nobs": int(fit.nobs),
        "family": FAMILIES.write(fit.family, writer),
        "groups": [
            records.GROUP.write(group, writer) | {"prior": PRIORS.write(group.prior, writer)}
            for group in fit.groups
        ],
        "paths": {term: records.PATH.write(path, writer) for term, path in fit.paths.items()},
        "solution": records.SOLUTION.write(solution, writer),
        "penalty": records.PENALTY.write(solution.penalty, writer),
        "span": records.SPAN.write(solution.span, writer),
        "statistics": records.STATISTICS.write(estimate, writer),
        "totals": records.TOTALS.write(estimate.totals, writer),
        "uncertainty": records.UNCERTAINTY.write(fit.uncertainty, writer),
        "covariance": _write_matrix(fit.uncertainty.matrix, writer),
        "unseen": _write_matrix(fit.uncertainty.unseen, writer),
        "bse": writer.value(fit.bse.to_numpy()),
        "overall_test": records.TEST.write(fit.overall_test, writer),
        "likelihood_ratio": isinstance(fit.overall_test, LikelihoodRatio),
        "smooth_tests": {
            name: records.TEST.write(t, writer) for name, t in fit.smooth_tests.items()
        },
        "ranges": writer.value(fit.predictor.ranges),
        "held_out_noise": writer.value(_held_out_noise(fit)),
    }
    return {"own": list(writer.own)} | document


def read_fit(stored: dict[str, Any], reader: Reader) -> FittedModel:
    reader.require(stored["own"])
    design = read_design(stored["design"], reader)
    values = records.FIT.read(stored, reader)
    groups = [
        Group(**records.GROUP.read(group, reader), prior=PRIORS.read(group["prior"], reader))
        for group in stored["groups"]
    ]
    fit = FittedModel(
        _read_spec(stored["recipe"], design, reader),
        design,
        _read_estimate(stored, design, values["nobs"], reader),
        RowCounts(**records.CENSUS.read(stored["census"], reader)),
        groups,
        {term: Path(**records.PATH.read(path, reader)) for term, path in stored["paths"].items()},
    )
    matrix = _read_matrix(stored["covariance"], len(design.names), reader)
    unseen = _read_matrix(stored["unseen"], len(design.names), reader)
    test = LikelihoodRatio if values["likelihood_ratio"] else WaldTest
    uncertainty = records.UNCERTAINTY.read(stored["uncertainty"], reader)
    _fill(
        fit,
        uncertainty=Uncertainty(matrix, **uncertainty, unseen=unseen),
        smooth_tests={
            name: WaldTest(**records.TEST.read(found, reader))
            for name, found in stored["smooth_tests"].items()
        },
        _bse=values["bse"],
        overall_test=test(**records.TEST.read(stored["overall_test"], reader)),
    )
    _fill(fit.predictor, ranges=values["ranges"])
    if values["held_out_noise"] is not None:
        _fill(fit.predictor, held_out_noise=values["held_out_noise"])
    check_agreement(fit)
    return fit


def _fill(target: Any, **values: Any) -> None:
    """Give cached properties their values."""
    for name in values:
        assert hasattr(type(target), name), f"{name} has been renamed"
    vars(target).update(values)


def _held_out_noise(fit: FittedModel) -> Any:
    if fit.predictor.needs_held_out_noise(fit.uncertainty):
        # A fit that can give no intervals is still worth saving.
        with suppress(InputError):
            return fit.predictor.held_out_noise
    return None


def _read_estimate(stored: dict[str, Any], design: Design, nobs: int, reader: Reader) -> Estimate:
    solution = Solution(
        family=FAMILIES.read(stored["family"], reader),
        penalty=Penalty(**records.PENALTY.read(stored["penalty"], reader)),
        span=Aliasing(**records.SPAN.read(stored["span"], reader)),
        **records.SOLUTION.read(stored["solution"], reader),
    )
    estimate = Estimate(None, solution, nobs, design.shift, design.has_intercept)
    totals = Totals(**records.TOTALS.read(stored["totals"], reader))
    _fill(estimate, totals=totals, **records.STATISTICS.read(stored["statistics"], reader))
    return estimate


def _write_spec(spec: FitSpec, writer: Writer) -> dict[str, Any]:
    def prior(setting: Any) -> Any:
        if isinstance(setting, Mapping):
            return {"by_term": {str(term): prior(value) for term, value in setting.items()}}
        return None if setting is None else PRIORS.write(as_prior(setting), writer)

    return {
        "family": FAMILIES.write(spec.family, writer),
        "prior": prior(spec.prior),
        "cov": COVARIANCES.write(spec.cov, writer),
        **records.RECIPE.write(spec, writer),
    }


def _read_spec(stored: dict[str, Any], design: Design, reader: Reader) -> FitSpec:
    def prior(setting: Any) -> Any:
        if setting is not None and "by_term" in setting:
            return {term: prior(value) for term, value in setting["by_term"].items()}
        return None if setting is None else PRIORS.read(setting, reader)

    return FitSpec(
        formula=design.formula.text,
        scope=design.learnt.scope,
        family=FAMILIES.read(stored["family"], reader),
        prior=prior(stored["prior"]),
        cov=COVARIANCES.read(stored["cov"], reader),
        **records.RECIPE.read(stored, reader),
    )


def _write_matrix(matrix: Factored | None, writer: Writer) -> dict[str, Any] | None:
    if matrix is None:
        return None
    stored = {"left": writer.value(matrix.left), "scale": writer.value(matrix.scale)}
    stored |= {"right": None, "signs": None, "base": None}
    if matrix.right is not matrix.left:
        # With more columns than rows, the two factors differ only in their columns' signs.
        signs = np.where((matrix.right == matrix.left).all(axis=0), 1.0, -1.0)
        if np.array_equal(matrix.left * signs, matrix.right):
            stored["signs"] = writer.value(signs)
        else:
            stored["right"] = writer.value(matrix.right)
    if matrix.base is not None:
        stored["base"] = records.CSR.write(sp.csr_array(matrix.base), writer)
    return stored


def _read_matrix(stored: dict[str, Any] | None, width: int, reader: Reader) -> Factored | None:
    if stored is None:
        return None
    left, right, signs, scale = records.MATRIX.read(stored, reader).values()
    if right is None:
        right = left if signs is None else left * signs
    base = None
    if stored["base"] is not None:
        parts = records.CSR.read(stored["base"], reader)
        base = sp.csr_array(tuple(parts.values()), shape=(width, width))
        # SciPy's compiled loops trust the indices, and its own check skips an empty matrix.
        base.check_format(full_check=True)
        if (np.diff(base.indptr) < 0).any():
            raise ValueError("the covariance's rows overlap")
    return Factored(left, right, base, scale)
