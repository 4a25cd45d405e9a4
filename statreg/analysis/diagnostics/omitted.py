"""The residuals against terms that are not in the model, to show what it misses."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from statreg import limits
from statreg.analysis.diagnostics.score import ScoreTests
from statreg.arguments import rows_in_memory
from statreg.data.frame import Frame
from statreg.design.build import build
from statreg.design.rows import Rows
from statreg.errors import InputError, counted, listing, warn
from statreg.fitted import FittedModel
from statreg.formula.parse import parse
from statreg.linalg import Array
from statreg.linalg.matrix import Matrix
from statreg.tuning.evidence.choose_bases import with_smooths

# Stands for the response of the further terms' formula, and marks the rows that the fit used.
_USED = "_residual_"


def omitted(fit: FittedModel, against: str, scope: Mapping[str, Any]) -> pd.DataFrame:
    """For each column z of further terms: zᵀψ, its size as a cosine, and the score test of z.

    For least squares the statistic is the t that z would have if it alone were added. It is NaN
    for a column that the model already spans, and under an L1 prior.
    """
    if not isinstance(against, str) or not against.strip():
        raise InputError(f"against must be terms such as 'I(x^2) + g', not {against!r}.")
    rows, estimate = rows_in_memory(fit, "orthogonality(against=)"), fit.estimate
    further = _further_rows(rows, against.strip().removeprefix("~"), scope)
    design, scores = further.design, ScoreTests(fit)
    own = np.arange(further.p) >= design.has_intercept
    if not own.any():
        raise InputError(f"against={against!r} has no terms. Name some, as in 'I(x^2) + g'.")
    present = np.zeros(len(rows.frame), bool)
    present[further.row_mask.rows] = True
    present = present[rows.row_mask.rows]
    Z = _padded(further.whole().X.columns(own), present)
    inner = Z.inner(scores.psi)
    size = np.sqrt(Z.column_squares(rows.w) * estimate.totals.score_squares)
    gap = np.divide(np.abs(inner), size, out=np.zeros(len(size)), where=size > 0)
    statistic = p = np.full(len(gap), np.nan)
    if not estimate.has_l1 and estimate.inverse is not None:
        if (width := int((~scores.by_algebra(Z)).sum())) * fit.nobs > 4 * limits.CELLS:
            raise InputError(
                f"testing {width:,} columns on {fit.nobs:,} rows under this covariance "
                f"({fit.cov_type}) is too large a job. Use fewer, or with_cov('classical')."
            )
        statistic, p = scores.one_by_one(Z)
    inner += design.shift[own] * scores.psi[present].sum()
    columns = {"inner_product": inner, "expected": 0.0, "gap": gap, "statistic": statistic, "p": p}
    return pd.DataFrame(columns, pd.Index(design.names)[own])


def _further_rows(rows: Rows, against: str, scope: Mapping[str, Any]) -> Rows:
    formula, frame = f"{_USED} ~ {against}", rows.frame
    names = [name for name in frame.names if name not in rows.design.response.columns]
    parsed = parse(formula, (_USED, *names))
    used = np.zeros(len(frame))
    used[rows.row_mask.rows] = 1.0
    frame.select([name for name in parsed.columns if name != _USED])
    # The columns that are not read are there to be suggested for a misspelt name.
    columns = {name: frame.series(name).array if name in parsed.columns else used for name in names}
    data = Frame(pd.DataFrame({**columns, _USED: used}, frame.index, copy=False))
    further, row_counts = build(formula, data, scope, lambda *_: None, weights=_USED)
    assert isinstance(further, Rows)
    if absent := rows.n - further.n:
        warn(
            f"{listing(row_counts.missing)} is missing in {counted(absent, 'row')} of this fit, "
            "which the test treats as typical rows."
        )
    further.learn_shift()
    # An rbf has no prior here, so it stands for the textbook's widest bumps.
    return with_smooths(further, [])[0]


def _padded(Z: Matrix, present: Array) -> Matrix:
    """Z with a row of zeros in the place of each absent one."""
    if present.all():
        return Z
    return Z.rows(np.maximum(np.cumsum(present) - 1, 0)).scaled(present.astype(float))
