"""`cross_validate`: how well a fit will predict rows that it has not seen."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from statreg.arguments import rows_in_memory
from statreg.errors import InputError, counted, warn
from statreg.linalg.threads import blas_threads_for
from statreg.report import format_number
from statreg.result import Fit
from statreg.selection.heldout import by_folds
from statreg.selection.loo import leave_one_out
from statreg.selection.losses import Loss, as_loss
from statreg.selection.scores import Scores
from statreg.selection.splits import Splits, as_splits


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """The result of `cross_validate`. Each Series has the index of the rows that were fitted.

    Attributes
    ----------
    error, se
        The mean held-out loss and its standard error.
    loss, method
        The name of the loss, and how the rows were split.
    predictions, losses
        Each row's out-of-fold prediction, and its loss times its weight; NaN if it has none.
    folds
        The fold that tested each row: the first, if several did, and -1 if none did.
    unscored
        The labels of the rows that were tested but could not be predicted.
    notes
        What was warned of.
    """

    error: float
    se: float
    loss: str
    method: str
    predictions: pd.Series
    losses: pd.Series
    folds: pd.Series
    unscored: pd.Index
    notes: tuple[str, ...]
    _title: str

    def __repr__(self) -> str:
        rows = counted(int(self.losses.count()), "row")
        figures = f"{format_number(self.error)} (SE {format_number(self.se, 3)})"
        head = f"{self.method.capitalize()} cross-validation on {rows}: {self._title} {figures}"
        return "\n".join([head, *self.notes])


def cross_validate(
    fit: Fit, folds: Any = None, *, groups: Any = None, seed: int = 0, loss: Any = None
) -> CrossValidation:
    """Estimate a fit's error on new rows: Σᵢ wᵢ L(yᵢ, ŷ₋ᵢ) / Σᵢ wᵢ, where ŷ₋ᵢ did not see row i.

    Parameters
    ----------
    fit
        A result of `sr.fit`.
    folds
        A count of shuffled folds (by default 10, or one for each row or group if those are
        fewer); a column, Series or array of fold labels; `(train, test)` pairs of row positions;
        or a scikit-learn splitter. Bases and strengths are learnt again in each fold.
        `"loo"` leaves out one row at a time, and holds the basis and the penalty as fitted. For
        least squares and ridge it is exact with no refit: yᵢ − ŷ₋ᵢ = rᵢ / (1 − hᵢ).
    groups
        A column name, Series or array. Rows of one group stay in one fold.
    seed
        Sets the shuffle.
    loss
        `"squared"`, `"absolute"`, `"pinball"`, `"misclassification"`, `"log"` (the negative
        log-density), or a function of `(y, prediction)` that gives a loss for each row. The
        default is squared for Gaussian noise, absolute for robust families, pinball for
        quantiles and log for the rest.

    Examples
    --------
    >>> import statreg as sr
    >>> fit = sr.fit("y ~ poly(x, 5)", sr.datasets.load("sine"))
    >>> sr.cross_validate(fit, "loo")
    Leave-one-out cross-validation on 200 rows: mean squared error 0.09... (SE 0.0...)
    """
    rows = rows_in_memory(fit, "cross_validate")
    chosen, splits = as_loss(loss, [fit.family]), as_splits(rows, folds, groups, seed)
    scores = held_out(fit, splits, chosen)
    gaps = scores.gaps()
    if not splits.is_loo and not scores.scored.any():
        raise InputError(f"no row can be cross-validated. {' '.join(gaps)}")
    error, se = scores.mean(scores.scored, splits.groups)
    if gaps and splits.is_loo:
        rest = f"; that of the other rows is {format_number(error)}" * bool(scores.scored.any())
        gaps[-1] += f" The leave-one-out error is undefined{rest}."
        error = se = np.nan
    elif gaps:
        gaps[-1] += " The error is that of the other rows."
    notes = (*gaps, *scores.warnings)
    for note in notes:
        warn(note)
    by_row = (scores.predictions, scores.losses, splits.labels())
    predictions, losses, labels = (pd.Series(values, rows.index) for values in by_row)
    unscored = rows.index[scores.unscored]
    return CrossValidation(
        error, se, chosen.name, splits.name, predictions, losses, labels, unscored, notes,
        chosen.title,
    )  # fmt: skip


def held_out(fit: Fit, splits: Splits, loss: Loss) -> Scores:
    with blas_threads_for(fit.nobs, len(fit.design.names)):
        return leave_one_out(fit, loss) if splits.is_loo else by_folds(fit, splits, loss)
