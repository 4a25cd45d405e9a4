"""The area under the ROC curve, as a loss for each row."""

from __future__ import annotations

import numpy as np

from statreg.errors import InputError
from statreg.linalg import Array


def ranking_losses(y: Array, predictions: Array, w: Array, folds: Array) -> Array:
    """Row losses that add to Σw (1 − AUC), and vary as its influence function does.

    1 − AUC is the share θ of the pairs of a success and a failure that are ranked wrongly; a tie
    is half wrong. Only rows of one fold are paired, since two folds' fits differ in their level.
    A row with p partners, d of them wrongly ranked, has the influence (d − θp) / pairs (DeLong).
    """
    # A cell holds the rows of one fold with one prediction. Cells are in order within folds.
    ranks = np.unique(predictions, return_inverse=True)[1]
    cells, cell = np.unique(folds * len(y) + ranks, return_inverse=True)
    fold = np.unique(cells // len(y), return_inverse=True)[1]

    def below(weights: Array) -> tuple[Array, Array]:
        """For each row, the weight in its fold that is ranked lower, and all of it."""
        sums = np.bincount(cell, weights)
        by_fold = np.bincount(fold, sums)
        lower = np.cumsum(sums) - sums / 2 - (np.cumsum(by_fold) - by_fold)[fold]
        return lower[cell], by_fold[fold][cell]

    successes, failures = w * y, w * (1 - y)
    (lower_successes, all_successes), (lower_failures, all_failures) = map(
        below, (successes, failures)
    )
    wrong = successes * (all_failures - lower_failures) + failures * lower_successes
    partners = successes * all_failures + failures * all_successes
    if not partners.any():
        raise InputError(
            "loss='auc' ranks successes against failures, but no test fold has both. Use fewer "
            "folds, and not 'loo'."
        )
    share = wrong.sum() / partners.sum()
    return share * w.mean() + w.sum() * (wrong - share * partners) / (partners.sum() / 2)
