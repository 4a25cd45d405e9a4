"""Fits in files that hold no code and no training rows, and that every later release opens.

Every statistic that needs the rows is worked out when the file is written.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from os import PathLike, fspath
from typing import Any

import numpy as np
from scipy import sparse as sp

from statreg.design.extents import Extents
from statreg.design.layout import Design
from statreg.design.variables import RowCounts, numeric_inputs
from statreg.errors import InputError, StatregError
from statreg.families import Huber
from statreg.fitted import FittedModel, SavedResults
from statreg.formula.caller import Functions, by_name
from statreg.formula.factors import LevelNumbers
from statreg.formula.nodes import Expansion
from statreg.inference.covariance import Uncertainty
from statreg.inference.covariance.clusters.two_way import TwoWayDf
from statreg.inference.estimate import Estimate
from statreg.inference.grouped import estimate_class
from statreg.inference.instrumental.instruments import InstrumentTest
from statreg.inference.residuals import Totals
from statreg.inference.scales import Smearing, logarithm_of
from statreg.inference.wald import LikelihoodRatio, WaldTest
from statreg.linalg.factored import Factored
from statreg.priors import Penalty, as_prior
from statreg.solvers import Solution
from statreg.solvers.rank import Aliasing
from statreg.spec import FitSpec
from statreg.storage import archive, records
from statreg.storage.designs import read_design, write_design
from statreg.storage.inversions import read_inversion, write_inversion
from statreg.storage.level_effects import MARGINAL, read_effects, read_marginal, write_effects
from statreg.storage.settings import BASES, COVARIANCES, FAMILIES, PRIORS, SATTERTHWAITE
from statreg.storage.values import Reader, Writer
from statreg.tuning.groups import Group
from statreg.tuning.path import Path

__all__ = ["read_file", "save"]


def save(fit: FittedModel, path: str | PathLike[str], nested_levels: dict[str, Any]) -> None:
    """Write a fit to one file. If that fails, whatever was at `path` is left as it was."""
    writer = Writer()
    try:
        document = _write_fit(fit, writer)
        if nested_levels:
            document["nested_levels"] = writer.value(nested_levels)
        # Better refused now, while the data are at hand, than when the file is needed.
        _read_fit(document, Reader(writer.arrays, writer.own))
    except (InputError, ValueError) as error:
        raise InputError(f"cannot save this fit: {error}") from None
    archive.write(path, document, writer.arrays)


def read_file(path: str | PathLike[str], functions: Functions) -> FittedModel:
    """The fit in a file that `save` wrote. No code from the file is run."""
    own = by_name(functions)
    with open(fspath(path), "rb") as file:
        try:
            document, arrays = archive.read(file)
            return _read_fit(archive.upgraded(document), Reader(arrays, own))
        except StatregError as error:
            raise InputError(f"cannot load {file.name!r}: {error}") from None
        except MemoryError:
            raise
        except Exception as error:
            # Damage can surface as any error of zipfile, json, NumPy or the checks here.
            raise InputError(
                f"cannot load {file.name!r}: the file is damaged or cut off "
                f"({type(error).__name__}: {str(error)[:200]}). Copy it or save it again."
            ) from error


def _write_fit(fit: FittedModel, writer: Writer) -> dict[str, Any]:
    estimate = fit.estimate
    solution = estimate._solution  # noqa: SLF001 (the file holds its fields)
    document = {
        "design": write_design(fit.design, writer),
        "recipe": _write_spec(replace(fit.spec, cov=fit.cov), writer),
        "census": records.ROW_COUNTS.write(fit.row_counts, writer),
        "nobs": int(fit.nobs),
        "family": FAMILIES.write(fit.family, writer),
        "groups": [
            records.GROUP.write(group, writer) | {"prior": PRIORS.write(group.prior, writer)}
            for group in fit.groups
        ],
        "paths": {term: records.PATH.write(path, writer) for term, path in fit.paths.items()},
        "solution": records.SOLUTION.write(solution, writer),
        "penalty": records.PENALTY.write(estimate.penalty, writer),
        "span": records.ALIASING.write(estimate.aliasing, writer),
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
        "extents": writer.value(fit.predictor.extents.as_table(fit.design)),
    }
    if logarithm_of(fit.design, fit.family):
        document["smearing"] = writer.value(tuple(fit.predictor.smearing))
    if fit.variance_test:
        document["variance_test"] = records.TEST.write(fit.variance_test, writer)
    if estimate.is_instrumented:
        tests = fit.instrument_tests
        document["instruments"] = [records.INSTRUMENT_TEST.write(test, writer) for test in tests]
    if isinstance(own_df := fit.uncertainty.satterthwaite, TwoWayDf):
        ways = [SATTERTHWAITE.write(way, writer) for way in own_df.ways]
        document["two_way_df"] = records.TWO_WAY_DF.write(own_df, writer) | {"ways": ways}
    elif own_df is not None:
        document["satterthwaite"] = SATTERTHWAITE.write(own_df, writer)
    if inversion := fit.uncertainty.inversion:
        document["inversion"] = write_inversion(inversion, writer)
    if estimate.effects is not None:
        document["effects"] = write_effects(estimate.effects, writer)
        document["within"] = records.WITHIN.write(estimate, writer)
    if estimate.marginal is not None:
        document["marginal"] = MARGINAL.write(estimate.marginal, writer)
    return {"own": list(writer.own)} | document


def _read_fit(stored: dict[str, Any], reader: Reader) -> FittedModel:
    reader.require(stored["own"])
    design = read_design(stored["design"], reader)
    design = design.with_effects(read_effects(stored.get("effects"), design, reader))
    values = records.FIT.read(stored, reader)
    groups = [
        Group(**records.GROUP.read(group, reader), prior=PRIORS.read(group["prior"], reader))
        for group in stored["groups"]
    ]
    uncertainty = Uncertainty(
        _read_matrix(stored["covariance"], len(design.names), reader),
        unseen=_read_matrix(stored["unseen"], len(design.names), reader),
        **records.UNCERTAINTY.read(stored["uncertainty"], reader),
    )
    if "satterthwaite" in stored:
        own_df = SATTERTHWAITE.read(stored["satterthwaite"], reader)
        uncertainty = uncertainty._replace(satterthwaite=own_df)
    if two_way := stored.get("two_way_df"):
        ways = [SATTERTHWAITE.read(way, reader) for way in two_way["ways"]]
        own_df = TwoWayDf(**records.TWO_WAY_DF.read(two_way, reader), ways=ways)
        if not 0 < len(ways) == len(own_df.meats):
            raise ValueError("the ways of clustering are not those of the meats")
        uncertainty = uncertainty._replace(satterthwaite=own_df)
    if "inversion" in stored:
        uncertainty = uncertainty._replace(
            inversion=read_inversion(stored["inversion"], reader), df=uncertainty.df
        )
    test = LikelihoodRatio if values["likelihood_ratio"] else WaldTest
    variance_test = stored.get("variance_test")
    estimate = _read_estimate(stored, design, values["nobs"], reader)
    saved = SavedResults(
        uncertainty,
        values["bse"],
        test(**records.TEST.read(stored["overall_test"], reader)),
        {n: WaldTest(**records.TEST.read(t, reader)) for n, t in stored["smooth_tests"].items()},
        values["ranges"],
        *_read_held_out_noise(values["held_out_noise"], estimate),
        [
            InstrumentTest(**records.INSTRUMENT_TEST.read(t, reader))
            for t in stored.get("instruments", [])
        ],
        Extents.from_table(design, values["extents"]) if "extents" in values else Extents(),
        Smearing(*values["smearing"]) if "smearing" in values else None,
        WaldTest(**records.TEST.read(variance_test, reader)) if variance_test else None,
        values.get("nested_levels", {}),
    )
    fit = FittedModel(
        _read_spec(stored["recipe"], design, reader),
        design,
        estimate,
        RowCounts(**records.ROW_COUNTS.read(stored["census"], reader)),
        groups,
        {term: Path(**records.PATH.read(path, reader)) for term, path in stored["paths"].items()},
        saved,
    )
    for conflict in _conflicts(fit):
        raise ValueError(conflict)
    return fit


def _held_out_noise(fit: FittedModel) -> Any:
    """One key holds the residuals of additive noise, or else η's standard error under a link."""
    # A fit that can give no intervals is still worth saving.
    with suppress(InputError):
        if se := fit.predictor.held_out_se(fit.uncertainty):
            return np.array([se])
        return fit.predictor.held_out_residuals(fit.uncertainty)
    return None


def _read_held_out_noise(stored: Any, estimate: Estimate) -> tuple[Any, float]:
    if stored is None or estimate.family.is_location:
        return stored, 0.0
    return None, float(stored[0])


def _read_estimate(stored: dict[str, Any], design: Design, nobs: int, reader: Reader) -> Estimate:
    """An estimate with no rows, whose statistics come from the file in place of a pass."""
    solution = Solution(
        is_instrumented=bool(design.formula.instruments),
        family=FAMILIES.read(stored["family"], reader),
        penalty=Penalty(**records.PENALTY.read(stored["penalty"], reader)),
        aliasing=Aliasing(**records.ALIASING.read(stored["span"], reader)),
        marginal=read_marginal(stored["marginal"], reader) if design.random else None,
        **records.SOLUTION.read(stored["solution"], reader),
    )
    kind = estimate_class(design)
    estimate = kind(None, solution, nobs, design.shift, design.has_intercept, design.effects)
    if estimate.effects:
        vars(estimate).update(records.WITHIN.read(stored["within"], reader))
    estimate.totals = Totals(**records.TOTALS.read(stored["totals"], reader))
    vars(estimate).update(records.STATISTICS.read(stored["statistics"], reader))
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
        **records.SPEC.write(spec, writer),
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
        **records.SPEC.read(stored, reader),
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
        base = records.read_csr(stored["base"], (width, width), reader)
    return Factored(left, right, base, scale)


def _conflicts(fit: FittedModel) -> Iterator[str]:
    """What the keys must agree on, beyond each one's own type and shape."""
    design, family = fit.design, fit.family
    if fit.row_counts.used != fit.nobs:
        yield "the census does not add up to the rows used"
    if any(getattr(family, name) is None for name in family.noise):
        yield "the family lacks a fitted value"
    if not set(family.learnt) <= set(family.noise):
        yield "the family has learnt a value that it does not have"
    if isinstance(family, Huber) and not 0 <= family.inside <= 1:
        yield "the family lacks its share of rows inside the threshold"
    if design.response.levels is not None and len(design.response.levels) != 2:
        yield "the response does not have two levels"
    if len(fit.estimate.level_orthogonality) != len(design.grouped):
        yield "the orthogonality is not that of the grouped terms"
    for group in fit.groups:
        if max(group.terms) >= len(design.terms) or not set(group.scaled) <= set(group.terms):
            yield f"the prior on {group.name} covers terms that are not there"
        if np.shape(group.scales) not in ((), (design.columns_of(group.scaled).sum(),)):
            yield f"the prior on {group.name} does not have a scale for each column"
        if group.prior.lam is None or (group.name in fit.paths and group.prior.by is None):
            yield f"the prior on {group.name} lacks its strength, or how that was learnt"
    if any(path.chosen >= len(path.lams) for path in fit.paths.values()):
        yield "a path's chosen strength is not on it"
    if not {*fit.smooth_tests} >= {group.name for group in fit.smooths if fit.has_tests}:
        yield "the tests are not those of the smooths"
    if fit.uncertainty.matrix is None and (fit.uncertainty.unseen or not fit.uncertainty.notes):
        yield "the covariance is missing"
    yield from _conflicts_in_columns(fit)


def _conflicts_in_columns(fit: FittedModel) -> Iterator[str]:
    """Make one made-up row's columns, which tries each basis's state as a whole."""
    design, inputs = fit.design, []
    for variable in design.variables:
        node = variable.node
        if isinstance(node, Expansion):
            value = "a" if node.basis.reads_text else 1.0
            inputs.append((np.array([value]),) * len(node.args))
        else:
            inputs.append((np.zeros(1, np.intp),))
    for name, _, _ in numeric_inputs(design.variables, inputs, slice(None)):
        if name not in fit.predictor.ranges:
            yield f"the range of {name} is missing"
    for variable, values in zip(design.variables, inputs, strict=True):
        # The user's own bases are not run on a row that they were never meant for.
        if variable.basis and BASES.has(variable.basis):
            with np.errstate(all="ignore"):
                shape = variable.basis.apply(*values).shape
            variable.basis.describe()
            if shape != ((1,) if variable.fields is None else (1, len(variable.fields))):
                yield f"{variable.label} does not give the columns that were saved"
    for node in design.nodes:
        if isinstance(node, LevelNumbers) and not isinstance(node.levels, list | None):
            yield f"the levels of {node.text} are not a list"
    for run in design.runs:
        if run.mixing:
            own = len(run.parts[0].names)
            if [b.shape for b in run.mixing.blocks] != [(own, len(f)) for f in run.mixing.fields]:
                yield "a smooth's mixing does not have the shape of its columns"
