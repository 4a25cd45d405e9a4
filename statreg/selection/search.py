"""The error of a choice among models, where the least of many errors would be too hopeful."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from statreg.errors import InputError
from statreg.linalg import Array
from statreg.linalg.hashing import hashed
from statreg.selection.candidates import Candidate, declared_by
from statreg.selection.cross_validation import by_folds
from statreg.selection.refit import Refit, Refitter, UnfittableError
from statreg.selection.scorer import Scorer, by_likelihood
from statreg.selection.scores import Scores
from statreg.tuning.folds import FOLDS
from statreg.tuning.given_folds import as_folds

# Independent units are pooled into this many batches, so that the work does not grow with them.
_MOST_BATCHES = 500
# One split of the batches would add noise of its own, which the mean over this many does not.
_SPLITS = 20


def nested_error(alive: list[Candidate], scorer: Scorer, seed: int) -> tuple[float, float]:
    """A likelihood has no held-out losses to choose by, so each training fold searches again."""
    folds = as_folds(declared_by(alive), None, None, seed)
    refitters = [Refitter(candidate.spec, candidate.rows) for candidate in alive]

    def predict(train: Array, test: Array) -> Refit:
        best, least = None, np.inf
        for refitter in refitters:
            with suppress(InputError):
                fit = refitter.fit(train)
                if (cost := scorer.cost(by_likelihood(fit, scorer.criterion))) < least:
                    best, least = (refitter, fit), cost
        if best is None:
            raise UnfittableError("no candidate can be fitted to it.")
        refitter, fit = best
        return refitter.scored(fit, test, scorer.loss)

    scores = by_folds(alive[0].rows, folds, scorer.loss, predict)
    return scores.among(scores.scored).mean(scores.scored, folds.groups)


def held_out_error(
    alive: list[Candidate], scorer: Scorer, one_se: bool, seed: int
) -> tuple[float, float]:
    """The error of a choice that was made by held-out losses, from those same losses."""
    if len(alive) == 1:
        return alive[0].figures.cv_error, alive[0].figures.cv_se
    simplest_first = sorted(alive, key=lambda candidate: candidate.figures.edf)
    rivals = [candidate.scores for candidate in simplest_first if candidate.scores]
    margins = np.nan_to_num([c.figures.cv_se * one_se for c in simplest_first], posinf=0.0)
    common = np.logical_and.reduce([scores.scored for scores in rivals])
    groups = scorer.folds.groups if scorer.folds else None
    return error_of_choosing(rivals, common, groups, margins, seed)


def error_of_choosing(
    rivals: Sequence[Scores], rows: Array, groups: Array | None, margins: Array, seed: int
) -> tuple[float, float]:
    """Cross-validate the choice itself, on the candidates' held-out losses in the mask `rows`.

    Each tenth of the rows is scored by the candidate that the other nine choose: the first of
    the `rivals` within the best one's margin. This is nested cross-validation with no refit.
    """
    units = np.flatnonzero(rows) if groups is None else groups[rows]
    if units.max() >= _MOST_BATCHES:
        units = (hashed(units) % np.uint64(_MOST_BATCHES)).astype(np.intp)
    chosen: Any = slice(None) if rows.all() else rows
    shares = np.bincount(units, np.broadcast_to(rivals[0].shares, len(rows))[chosen])
    held = shares > 0
    losses = np.array([np.bincount(units, scores.losses[chosen])[held] for scores in rivals])
    shares = shares[held]
    count, random = len(shares), np.random.default_rng(seed)
    if count < 2:
        return np.nan, np.nan
    found = np.zeros(count)
    # An infinite loss rules its candidate out, but must not spoil the sums of the others.
    bounded = np.minimum(losses, np.finfo(float).max / count)
    for _ in range(_SPLITS):
        fold = random.permutation(count) % FOLDS
        others = fold[:, None] != np.arange(min(FOLDS, count))
        errors = bounded @ others / (shares @ others)
        is_close = errors <= errors.min(axis=0) + margins[errors.argmin(axis=0)]
        found += losses[is_close.argmax(axis=0)[fold], np.arange(count)] / _SPLITS
    with np.errstate(invalid="ignore", over="ignore"):
        error = found.sum() / shares.sum()
        se = np.sqrt(count * np.var(found - error * shares, ddof=1)) / shares.sum()
    return float(error), float(se)
