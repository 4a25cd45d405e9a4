"""How much each row matters to a fit."""

from __future__ import annotations

import numpy as np
import pandas as pd

from statreg.arguments import rows_in_memory
from statreg.errors import InputError
from statreg.families.base import LEAST_INFORMATION
from statreg.families.robust import MAD_OF_GAUSSIAN, median
from statreg.fitted import FittedModel
from statreg.inference.bad_leverage import distances
from statreg.inference.covariance.sandwich import why_no_inverse
from statreg.inference.estimate import Estimate
from statreg.inference.instrumental.deletion import deletions
from statreg.linalg import Array
from statreg.linalg.blocks import Block
from statreg.linalg.factored import LEVERAGE_TOLERANCE

_NAMES = ["leverage", "standardized", "studentized", "cooks_distance", "dffits", "robust_weight"]


def influence(fit: FittedModel) -> pd.DataFrame:
    """R's `hatvalues`, `rstandard`, `rstudent`, `cooks.distance` and `dffits`, and ψ(r)/r.

    A row with a leverage of 1 is fitted exactly whatever its response, so its measures are NaN.
    A robust fit also has each row's `robust_distance` from the bulk of the predictors.
    """
    rows, estimate = rows_in_memory(fit, "influence()"), fit.estimate
    family, dispersion = fit.family, fit.uncertainty.dispersion or estimate.dispersion
    if estimate.inverse is None:
        raise InputError(f"influence() has no leverages: {why_no_inverse(estimate)}")
    parts = rows.sum(lambda block: [_row_measures(estimate, block)])
    h, residual, pearson, weight = np.concatenate(parts, axis=1)
    one_minus_h = np.where(h < 1 - LEVERAGE_TOLERANCE, 1 - h, np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        cooks = np.square(pearson / one_minus_h) * h / (dispersion * estimate.edf)
        if family.is_robust:
            # One row hardly moves a median, so leaving the row out gives the same scale.
            scale = median(np.abs(residual)) / MAD_OF_GAUSSIAN or family.variance**0.5
            standardized = studentized = residual / (scale * np.sqrt(one_minus_h))
            dffits = pearson * np.sqrt(h / dispersion) / one_minus_h
            if not family.is_smooth:
                weight = np.minimum(scale / np.abs(residual), 1.0)
        else:
            standardized = residual / np.sqrt(dispersion * one_minus_h)
            # The residual SD with each row left out in turn: √((RSS − r²/(1 − h)) / (df − 1)).
            df = fit.df_resid - 1 if fit.df_resid > 1 else np.nan
            without = np.sqrt(np.maximum(residual @ residual - residual**2 / one_minus_h, 0) / df)
            if family.is_quadratic and not family.learnt:
                without = dispersion**0.5
            studentized = residual / (without * np.sqrt(one_minus_h))
            dffits = studentized * np.sqrt(h / one_minus_h)
            if estimate.is_instrumented:  # the first stages change too
                _, rss, changes = deletions(estimate)
                without = np.sqrt(np.maximum(rss, 0) / df)
                studentized, dffits = residual / (without * np.sqrt(one_minus_h)), changes / without
                cooks = np.square(changes) / (dispersion * estimate.edf)
            if not family.is_quadratic:
                # Williams's approximation to the fall in deviance when the row is left out.
                fall = residual**2 + h * pearson**2 / one_minus_h
                studentized = np.copysign(np.sqrt(fall / dispersion), residual)
    columns = [np.minimum(h, 1.0), standardized, studentized, cooks, dffits, weight]
    table = pd.DataFrame(np.array(columns).T, rows.index, _NAMES, copy=False)
    return table.assign(robust_distance=distances(rows)[0]) if family.is_robust else table


def _row_measures(estimate: Estimate, block: Block) -> Array:
    """Leverage; the residual at weight 1, or deviance residual; ψ/√W; and the robust weight."""
    family, y, w, eta = estimate.family, block.y, block.w, estimate.eta(block)
    information = np.maximum(family.information(y, eta, w), LEAST_INFORMATION)
    pearson = estimate.scores(block, eta) / np.sqrt(information)
    residual, weight = family.deviance_residuals(y, eta, w), family.robust_weight(y, eta, w)
    return np.array([estimate.leverage(block), residual, pearson, weight])
