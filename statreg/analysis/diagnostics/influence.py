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
from statreg.inference.instrumental.deletion import deletions
from statreg.linalg import Array
from statreg.linalg.blocks import Block
from statreg.linalg.factored import LEVERAGE_TOLERANCE


def influence(fit: FittedModel) -> pd.DataFrame:
    """R's `hatvalues`, `rstandard`, `rstudent`, `cooks.distance` and `dffits`, and ψ(r)/r.

    A row with a leverage of 1 is fitted exactly whatever its response, so its measures are NaN.
    A robust fit also has each row's `robust_distance` from the bulk of the predictors.
    """
    rows = rows_in_memory(fit, "influence()")
    if fit.estimate.inverse is None:
        raise InputError(f"influence() has no leverages: {why_no_inverse(fit.estimate)}")
    measures = _Measures(fit)
    with np.errstate(divide="ignore", invalid="ignore"):
        columns = measures.robust() if fit.family.is_robust else measures.by_deletion()
    return pd.DataFrame(columns, rows.index, copy=False)


class _Measures:
    """Each row's leverage h, deviance residual, Pearson residual ψ/√W, and robust weight."""

    def __init__(self, fit: FittedModel) -> None:
        self.fit, self.estimate = fit, fit.estimate
        self.dispersion = fit.uncertainty.dispersion or fit.estimate.dispersion
        self.h, self.residual, self.pearson, self.weight = np.empty((4, fit.nobs))
        fit.estimate.local_rows.sum(self._fill)
        # √(1 − h), which is a residual's SD over that of the noise.
        self.root = np.sqrt(np.where(self.h < 1 - LEVERAGE_TOLERANCE, 1 - self.h, np.nan))

    def _fill(self, block: Block) -> None:
        estimate, rows = self.estimate, block.span
        family, y, w, eta = estimate.family, block.y, block.w, estimate.eta(block)
        information = np.maximum(family.information(y, eta, w), LEAST_INFORMATION)
        self.h[rows] = np.minimum(estimate.leverage(block), 1.0)
        self.residual[rows] = family.deviance_residuals(y, eta, w)
        self.pearson[rows] = estimate.scores(block, eta) / np.sqrt(information)
        self.weight[rows] = family.robust_weight(y, eta, w)

    def by_deletion(self) -> dict[str, Array]:
        fit, scaled, noise = self.fit, self.residual / self.root, self.dispersion**0.5
        reach = np.sqrt(self.h) / self.root
        # How far each row moves its own fitted value, in units of √h.
        moves = self.pearson / self.root * reach
        if self.estimate.is_instrumented:  # the first stages change too
            _, rss, moves = deletions(self.estimate)
        else:
            rss = self.residual @ self.residual - scaled**2
        # The residual SD with each row left out in turn.
        without = np.sqrt(np.maximum(rss, 0) / (fit.df_resid - 1 if fit.df_resid > 1 else np.nan))
        if not fit.family.is_quadratic:
            # Williams's approximation to the fall in deviance when the row is left out.
            fall = self.residual**2 + (self.pearson * reach) ** 2
            studentized = np.copysign(np.sqrt(fall), self.residual) / noise
            return self._columns(scaled / noise, studentized, moves, scaled * reach / without)
        without = without if fit.family.learnt or self.estimate.is_instrumented else noise
        return self._columns(scaled / noise, scaled / without, moves, moves / without)

    def robust(self) -> dict[str, Array]:
        family, sizes = self.fit.family, np.abs(self.residual)
        # One row hardly moves a median, so leaving the row out gives the same scale.
        scale = median(sizes) / MAD_OF_GAUSSIAN or family.variance**0.5
        scaled = self.residual / (scale * self.root)
        moves = self.pearson * np.sqrt(self.h) / self.root**2
        columns = self._columns(scaled, scaled.copy(), moves, moves / self.dispersion**0.5)
        if not family.is_smooth:
            columns["robust_weight"] = np.minimum(scale / sizes, 1.0)
        return columns | {"robust_distance": distances(self.estimate.local_rows)[0]}

    def _columns(
        self, standardized: Array, studentized: Array, moves: Array, dffits: Array
    ) -> dict[str, Array]:
        return {
            "leverage": self.h,
            "standardized": standardized,
            "studentized": studentized,
            "cooks_distance": moves**2 / (self.dispersion * self.estimate.edf),
            "dffits": dffits,
            "robust_weight": self.weight,
        }
