"""How much each row matters to a fit."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from statreg.arguments import rows_in_memory
from statreg.errors import InputError
from statreg.families.robust import MAD_OF_GAUSSIAN, median
from statreg.inference import residuals
from statreg.inference.estimate import Estimate
from statreg.inference.sandwich import why_no_inverse
from statreg.linalg import Array
from statreg.linalg.blocks import Block
from statreg.result import Fit

_NAMES = ["leverage", "standardized", "studentized", "cooks_distance", "dffits", "robust_weight"]


def influence(fit: Fit) -> pd.DataFrame:
    """R's `hatvalues`, `rstandard`, `rstudent`, `cooks.distance` and `dffits`, and ψ(r)/r.

    A row with a leverage of 1 is fitted exactly whatever its response, so its measures are NaN.
    """
    rows, estimate = rows_in_memory(fit, "influence()"), fit.estimate
    family, dispersion = fit.family, estimate.dispersion
    if estimate.inverse is None:
        raise InputError(f"influence() has no leverages: {why_no_inverse(estimate)}")
    parts = rows.sum(lambda block: [_ingredients(estimate, block)])
    leverage, residual, pull, weight = np.concatenate(parts, axis=1)
    slack = np.where(leverage < 1 - 1e-10, 1 - leverage, np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        cooks = np.square(pull / slack) * leverage / (dispersion * estimate.edf)
        if family.is_robust:
            # One row hardly moves a median, so leaving the row out gives the same scale.
            scale = median(np.abs(residual)) / MAD_OF_GAUSSIAN or family.variance**0.5
            standardized = studentized = residual / (scale * np.sqrt(slack))
            dffits = pull * np.sqrt(leverage / dispersion) / slack
            if not family.is_smooth:
                weight = np.minimum(scale / np.abs(residual), 1.0)
        else:
            standardized = residual / np.sqrt(dispersion * slack)
            without = np.sqrt(_variance_without(residual, slack, estimate.df_resid))
            if family.is_quadratic and not family.learnt:
                without = dispersion**0.5
            studentized = residual / (without * np.sqrt(slack))
            dffits = studentized * np.sqrt(leverage / slack)
            if not family.is_quadratic:
                # Williams's approximation to the fall in deviance when the row is left out.
                fall = residual**2 + leverage * pull**2 / slack
                studentized = np.copysign(np.sqrt(fall / dispersion), residual)
    columns = [np.minimum(leverage, 1.0), standardized, studentized, cooks, dffits, weight]
    return pd.DataFrame(np.array(columns).T, rows.index, _NAMES, copy=False)


def _ingredients(estimate: Estimate, block: Block) -> Array:
    """Leverage; the residual at weight 1, or deviance residual; ψ/√W; and the robust weight."""
    family: Any = estimate.family
    solution = estimate.solution
    y, w, eta = block.y, block.w, block.eta(solution.coef)
    pull = residuals.scores(solution, block, eta)
    pull = pull / np.sqrt(np.maximum(family.information(y, eta, w), 1e-300))
    if family.is_location:
        residual = residuals.standardised(solution, block, eta)
    else:
        residual = np.copysign(np.sqrt(np.maximum(family.deviance(y, eta, w), 0)), pull)
    reweights = family.is_robust and family.is_smooth
    weight = family.robust_weight(y, eta, w) if reweights else np.ones(len(y))
    return np.array([estimate.leverage(block), residual, pull, weight])


def _variance_without(residual: Array, slack: Array, df: float) -> Array:
    """The residual variance with each row left out in turn."""
    left = np.maximum(residual @ residual - residual**2 / slack, 0)
    return left / (df - 1 if df > 1 else np.nan)
