"""The evidence on each side of a chosen λ, as `fit.path` shows it."""

from __future__ import annotations

import numpy as np

from statreg.design.layout import Design
from statreg.linalg import Array
from statreg.linalg.blocks import Source
from statreg.tuning.evidence.choose_bases import has_curve
from statreg.tuning.evidence.working import widened
from statreg.tuning.groups import Group, penalty_of
from statreg.tuning.path import Path
from statreg.tuning.reml import Dispersion, Evidence, VarianceModel
from statreg.tuning.spectrum import Spectrum, has_spectrum


def evidence_paths(
    working: Source,
    design: Design,
    asked: list[Group],
    groups: list[Group],
    bounds: Dispersion,
    included: Array,
) -> dict[str, Path]:
    """The evidence of the `included` columns, as each λ that was `asked` for alone moves."""
    if has_curve(design):
        # Bumps span few directions however many they are, which their cross-products show.
        sums = working.cross_products
        working = working.with_cross_products(sums._replace(hessian=sums.hessian.explicit()))
    l2, paths = penalty_of(groups, design).l2[included], {}
    for before, group in zip(asked, groups, strict=True):
        if before.prior.is_learnt:
            unit, lam = group.unit(design).l2[included], group.prior.lam or 0.0
            few = design.terms[group.terms[-1]].is_curve or has_spectrum(working, unit)
            path = _path(working, unit, l2 * (unit == 0), lam, bounds, few)
            paths[group.name] = path._replace(coefs=widened(path.coefs, included))
    return paths


def _path(
    rows: Source, unit: Array, others: Array, lam: float, dispersion: Dispersion, spectral: bool
) -> Path:
    """The evidence for the penalty `others` + λ `unit`, on each side of the chosen `lam`."""
    if spectral:
        spectrum = Spectrum(rows.cross_products, unit, others, rows.largest_factor, rows.n)
        lams = lam * np.logspace(4, -4, 33)
        scores, steps = spectrum.log_evidence(lams, dispersion), spectrum.steps(lams)
    else:
        lams, model = lam * np.logspace(0.5, -0.5, 3), VarianceModel.of_ridge(unit, 0.0)
        evidence = Evidence(
            rows.cross_products, rows.n, model, others, dispersion, rows.largest_factor
        )
        points = [evidence.at(theta) for theta in -np.log(lams)[:, None]]
        scores = np.array([point.log_evidence for point in points])
        steps = np.array([point.step for point in points])
    errors = np.full(len(lams), np.nan)
    return Path("evidence", lams, scores, errors, rows.origin + steps, len(lams) // 2)
