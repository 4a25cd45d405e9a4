"""`cross_validate`: how well a fit will predict rows that it has not seen."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from statreg.arguments import rows_in_memory
from statreg.design.rows import Rows
from statreg.errors import InputError, counted, warn
from statreg.linalg import Array
from statreg.linalg.threads import blas_threads_for
from statreg.progress import progress
from statreg.report import format_number
from statreg.result import Fit
from statreg.selection.loo import leave_one_out
from statreg.selection.losses import Loss, as_loss
from statreg.selection.refit import Refit, Refitter, UnfittableError, span_is_fixed
from statreg.selection.scores import UNDETERMINED, Scores, Unseen, factors, refuse_whole_columns
from statreg.tuning.folds import Folds
from statreg.tuning.given_folds import as_folds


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
        figures = f"{format_number(self.error)} (SE {format_number(self.se, 3)})"
        method = self.method[0].upper() + self.method[1:]
        head = f"{method} cross-validation on {self._title} {figures}"
        if self.loss == "auc":
            head += f", so the AUC is {format_number(1 - self.error, 4)}"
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
        A column name, Series or array. Rows of one group stay in one fold. By default the fit's
        own clusters or random effects are the groups, and under `HAC` the folds are blocks of
        consecutive rows. `False` takes the rows as independent.
    seed
        Sets the shuffle.
    loss
        `"squared"`, `"absolute"`, `"pinball"`, `"misclassification"`, `"auc"` (one minus the area
        under the ROC curve), `"log"` (the negative log-density), or a function of
        `(y, prediction)` that gives a loss for each row. The default is squared for Gaussian
        noise, absolute for robust families, pinball for quantiles and log for the rest.

    Examples
    --------
    >>> import statreg as sr
    >>> fit = sr.fit("y ~ poly(x, 5)", sr.datasets.load("sine"))
    >>> sr.cross_validate(fit, "loo")
    Leave-one-out cross-validation on 200 rows: mean squared error 0.09... (SE 0.0...)
    """
    rows = rows_in_memory(fit, "cross_validate")
    loss = as_loss(loss, [fit.family], fit.spec.is_sampled)
    splits = as_folds([(rows, fit.dependence)], folds, groups, seed)
    scores = held_out(fit, splits, loss)
    gaps = scores.gaps()
    if not splits.is_loo and not scores.scored.any():
        raise InputError(f"no row can be cross-validated. {' '.join(gaps)}")
    scores = scores.among(scores.scored)
    error, se = scores.mean(scores.scored, splits.groups)
    if gaps and splits.is_loo:
        rest = f"; that of the other rows is {format_number(error)}" if scores.scored.any() else ""
        gaps[-1] += f" The leave-one-out error is undefined{rest}."
        error = se = np.nan
    elif gaps:
        gaps[-1] += " The error is that of the other rows."
    notes = (*gaps, *scores.warnings)
    for note in notes:
        warn(note)
    index, unscored = rows.distinct.index, rows.index[scores.unscored]
    predictions, losses = (_by_data_row(rows, v) for v in (scores.predictions, scores.losses))
    labels = pd.Series(splits.of(slice(None))[rows.first_copies], index)
    figures = error, se, loss.name, splits.method
    title = f"{counted(int(scores.scored.sum()), 'row')}: {loss.title}"
    return CrossValidation(*figures, predictions, losses, labels, unscored, notes, title)


def _by_data_row(rows: Rows, values: Array) -> pd.Series:
    """Under frequency weights, the mean over each row's copies."""
    if rows.distinct is not rows:
        values = pd.Series(values).groupby(rows.positions, sort=False).mean().to_numpy()
    return pd.Series(values, rows.distinct.index)


def held_out(fit: Fit, folds: Folds, loss: Loss) -> Scores:
    with blas_threads_for(fit.nobs, len(fit.design.names)):
        if folds.is_loo:
            return replace(
                leave_one_out(fit, loss), y=fit.estimate.local_rows.y, folds=folds.labels
            )
        # Each fold is predicted by a fit that learnt nothing from it.
        estimate, rows = fit.estimate, fit.estimate.local_rows
        is_fixed = not estimate.is_map and not fit.paths and span_is_fixed(fit.design)
        fixed = partial(estimate.refit, family=fit.spec.family.for_fitting()) if is_fixed else None
        refitter = Refitter(replace(fit.spec, drops_singletons=False), rows, fixed)
        refuse_whole_columns(fit.design, refitter.frame)
        predict = partial(refitter.predict, loss=loss, on_rest=folds.train_on_the_rest)
        return by_folds(rows, folds, loss, predict)


def by_folds(
    rows: Rows, folds: Folds, loss: Loss, predict: Callable[[Array, Array], Refit]
) -> Scores:
    """The scores of all the folds, from `predict(train, test)` for each."""
    labels = factors(rows)
    predictions, losses, counts = np.zeros((3, rows.n))
    tested, unseen = np.zeros((2, rows.n), bool)
    levels, cause, all_optimal = [], UNDETERMINED, True
    for k in progress(range(folds.count), "Cross-validating"):
        train, test = folds.split(k)
        absent = ((name, of[test], of[train].counts() == 0) for name, of in labels)
        here = Unseen.among(len(test), absent)
        tested[test] = True
        unseen[test] |= here.rows
        levels += here.levels
        try:
            refit = predict(train, test)
        except UnfittableError as error:
            cause = f"a training fold cannot be fitted, as {error}"
            # A rare level that leaves a factor with one is no fault of the model's.
            unseen[test] |= unseen[test].any()
            continue
        all_optimal &= refit.is_optimal
        made = ~np.isnan(refit.losses)
        scored = test[made]
        predictions[scored] += refit.predictions[made]
        losses[scored] += refit.losses[made]
        counts[scored] += 1
    # A row that several folds test gets the mean of what they found.
    counts[counts == 0] = np.nan
    predictions, losses = predictions / counts, losses / counts
    return Scores(
        rows.index,
        predictions,
        losses,
        loss.shares(rows.w),
        loss,
        tested,
        Unseen(unseen, levels),
        cause,
        all_optimal,
        rows.y,
        folds.labels,
    )
