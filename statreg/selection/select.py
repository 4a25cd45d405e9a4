"""`select`: fit several models to the same rows, and choose one."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from statreg.data.frame import Frame, as_table
from statreg.data.partitions import refuse_dask
from statreg.errors import InputError, check_choice, listing, warn
from statreg.formula.caller import Functions
from statreg.formula.functions import caller_scope
from statreg.linalg import EPSILON
from statreg.linalg.threads import blas_threads_for
from statreg.model import fit_spec, prepare
from statreg.progress import progress
from statreg.result import Fit
from statreg.selection.candidates import Candidate, candidates, on_shared_rows, standing, written
from statreg.selection.cross_validation import held_out
from statreg.selection.heldout import on_frame, training_error
from statreg.selection.losses import MIXED_MEASURES, Loss, as_loss, mixes_measures
from statreg.selection.nested_loo import column_keys, score_nested
from statreg.selection.outcome import COLUMNS, FIGURES, Selection
from statreg.selection.scores import common_ground
from statreg.selection.splits import Splits, as_splits

_LIKELIHOODS = ("aic", "bic", "evidence")
# Scores this close are a tie, which the simpler model wins.
_TIE = 1e-11


def select(
    formula: Any,
    data: Any,
    *,
    family: Any = "gaussian",
    prior: Any = None,
    weights: Any = None,
    cov: Any = "classical",
    criterion: str | None = None,
    folds: Any = None,
    groups: Any = None,
    seed: int = 0,
    validation: Any = None,
    one_se: bool = False,
    loss: Any = None,
    functions: Functions = None,
    **grid: Any,
) -> Selection:
    """Fit every candidate to the same rows and folds, and choose the one that scores best.

    Parameters
    ----------
    formula
        A template such as `"y ~ poly(x, {m})"`, or a list of formulas or templates.
    data, weights, cov, functions
        As in `sr.fit`. A row that any candidate cannot use is left out of all.
    family, prior
        As in `sr.fit`, or lists of those. Every combination is a candidate.
    criterion
        `"loo"`, `"kfold"` (or `"cv"`), `"aic"`, `"bic"` or `"evidence"`. The default is
        leave-one-out if every candidate has it in closed form, and otherwise 10-fold.
    folds, groups, seed, loss
        As in `sr.cross_validate`. Families whose own losses differ are judged by the log loss.
    validation
        A frame to score the candidates on, in place of cross-validation.
    one_se
        Choose the fewest effective coefficients within one standard error of the least error.
    **grid
        The values of each `{key}` in the template.

    Examples
    --------
    >>> import statreg as sr
    >>> found = sr.select("y ~ poly(x, {m})", sr.datasets.load("sine"), m=range(10), one_se=True)
    >>> found.best.formula, found.criterion
    ('y ~ poly(x, 3)', 'loo')
    """
    _check_options(criterion, folds, groups, validation, one_se, grid)
    if validation is not None and not isinstance(weights, str | None):
        raise InputError("with validation=, weights must name a column that both frames have.")
    spec, table = prepare("", data, caller_scope(), weights=weights, cov=cov, functions=functions)
    found = candidates(formula, grid, family, prior, spec)
    frame, required, notes = on_shared_rows(found, _in_memory(table))
    alive = standing(found)
    families = [candidate.spec.family for candidate in alive]
    if criterion in _LIKELIHOODS and mixes_measures(families):
        notes.append(MIXED_MEASURES)
    if validation is None:
        splits = _splits(alive, criterion, folds, groups, seed)
        if criterion not in _LIKELIHOODS:
            criterion = "loo" if splits and splits.is_loo else "kfold"
    else:
        splits, criterion, validation = None, "validation", _in_memory(validation)
    judge = _Judge(str(criterion), as_loss(loss, families), splits, validation, frame, required)
    with blas_threads_for(len(frame), max(candidate.rows.p for candidate in alive)):
        judge.assess(alive)
        notes += judge.settle(standing(found))
        chosen = _chosen(standing(found), judge, one_se)
        best = judge.fitted(chosen)
    for message in (*notes, *best.warnings):
        warn(message)
    method = judge.method + ", with the one-standard-error rule" * one_se
    shown = _table(found, chosen, tuple(grid))
    return Selection(best, judge.criterion, shown, tuple(grid), judge.loss.name, method, (*notes,))


def _check_options(
    criterion: Any, folds: Any, groups: Any, validation: Any, one_se: Any, grid: dict[str, Any]
) -> None:
    check_choice("one_se", one_se, [False, True])
    if criterion is not None:
        check_choice("criterion", criterion, ["loo", "kfold", "cv", *_LIKELIHOODS])
    if taken := [key for key in grid if key in COLUMNS]:
        raise InputError(f"the table has its own column {taken[0]!r}. Rename that key.")
    options = {"criterion": criterion, "folds": folds, "groups": groups, "one_se": one_se or None}
    if validation is not None:
        ruling, idle = "validation=", ["criterion", "folds", "groups"]
    elif criterion in _LIKELIHOODS:
        ruling, idle = f"criterion={criterion!r}", ["folds", "groups", "one_se"]
    else:
        agree = isinstance(folds, str) and folds == "loo"
        clash = criterion is not None and (criterion == "loo") != agree
        ruling, idle = f"criterion={criterion!r}", ["folds"] * clash
    for name in idle:
        if options[name] is not None:
            raise InputError(f"{name}= does not apply with {ruling}. Leave one of them out.")


def _splits(
    alive: list[Candidate], criterion: str | None, folds: Any, groups: Any, seed: int
) -> Splits | None:
    """The folds. Beside a likelihood's criterion, only those that cost next to nothing."""
    is_free = groups is None and all(candidate.has_closed_form for candidate in alive)
    if criterion in _LIKELIHOODS and not is_free:
        return None
    if criterion == "loo" or (is_free and folds is None and criterion not in ("kfold", "cv")):
        folds = "loo"
    return as_splits(alive[0].rows, folds, groups, seed)


def _in_memory(data: Any) -> Frame:
    table = as_table(data)
    return table if isinstance(table, Frame) else refuse_dask("select")


@dataclass
class _Judge:
    """Fills in the candidates' figures, or their reasons."""

    criterion: str
    loss: Loss
    splits: Splits | None
    validation: Frame | None
    frame: Frame
    required: list[str]

    @property
    def method(self) -> str:
        if self.criterion in _LIKELIHOODS:
            return "the log evidence" if self.criterion == "evidence" else self.criterion.upper()
        return f"{self.splits.name if self.splits else 'validation'} {self.loss.title}"

    def fitted(self, candidate: Candidate) -> Fit:
        return fit_spec(candidate.spec, self.frame, self.required)

    def assess(self, alive: list[Candidate]) -> None:
        # The widest go first, since the models nested in one can be scored along with it.
        queue = sorted(alive, key=lambda candidate: -candidate.rows.p)
        chained = [c for c in queue if self.criterion == "loo" and c.is_flat and c.has_closed_form]
        for candidate in progress(queue, "Selecting"):
            if candidate.scores is not None:
                continue
            try:
                fit = self.fitted(candidate)
                if candidate in chained:
                    later = chained[chained.index(candidate) :]
                    score_nested(fit, [c for c in later if c.scores is None], self.loss)
                if candidate.scores is None:
                    self._alone(fit, candidate)
            except InputError as error:
                candidate.reason = str(error)

    def _alone(self, fit: Fit, candidate: Candidate) -> None:
        slopes = np.nan_to_num(fit.estimate.params[fit.design.has_intercept :])
        candidate.edf, candidate.norm = fit.edf, float(np.linalg.norm(slopes))
        candidate.train_error = training_error(fit, self.loss)
        if self.validation is not None:
            try:
                candidate.scores = on_frame(fit, self.validation, self.loss)
            except InputError as error:
                raise InputError(f"in validation=, {error}") from None
        elif self.splits is not None:
            candidate.scores = held_out(fit, self.splits, self.loss)
        if self.criterion == "evidence":
            free = fit.estimate.penalty.free & ~fit.estimate.aliased
            candidate.free = frozenset(np.array(column_keys(fit.design))[free].tolist())
        if self.criterion in _LIKELIHOODS:
            candidate.score = _by_likelihood(fit, self.criterion)

    def settle(self, alive: list[Candidate]) -> list[str]:
        """Take the held-out errors over the rows that all can be judged on, and return notes."""
        if odd := [c for c in alive if c.free != alive[0].free]:
            raise InputError(
                "the evidence cannot compare models whose unpenalised columns differ, as these do "
                f"in {listing(sorted(odd[0].free ^ alive[0].free))}. Give those terms a Gaussian "
                "prior, as prior='ridge' does, or use criterion='bic'."
            )
        rivals = [candidate.scores for candidate in alive if candidate.scores is not None]
        if not rivals:
            return []
        common, reasons, notes = common_ground(rivals)
        groups = self.splits.groups if self.splits else None
        for candidate, scores, reason in zip(alive, rivals, reasons, strict=True):
            if reason is None:
                candidate.cv_error, candidate.cv_se = scores.mean(common, groups)
            if self.criterion not in _LIKELIHOODS:
                candidate.score = candidate.cv_error
                candidate.reason = reason or (None if common.any() else "No row suits all models.")
        return [] if self.criterion in _LIKELIHOODS else notes


def _by_likelihood(fit: Fit, criterion: str) -> float:
    if criterion != "evidence":
        if not fit.df_resid or fit.estimate.solution.drift is not None:
            raise InputError("it can fit rows perfectly, so its likelihood has no maximum.")
        return fit.aic if criterion == "aic" else fit.bic
    estimate = copy(fit.estimate)
    # The intercept alone is any prior's model with no terms left, and has that model's evidence.
    estimate.is_map |= len(fit.design.names) == fit.design.has_intercept and bool(fit.spec.prior)
    if np.isnan(estimate.log_evidence):
        raise InputError("the evidence needs a Gaussian prior. Use prior='ridge'.")
    return estimate.log_evidence


def _chosen(alive: list[Candidate], judge: _Judge, one_se: bool) -> Candidate:
    # Errors that are only the response's rounding are all as good as zero.
    power, rounding = judge.loss.power, 20 * EPSILON * np.abs(alive[0].rows.y).max()
    floor = rounding**power if power and judge.criterion not in _LIKELIHOODS else -np.inf

    def cost(candidate: Candidate) -> float:
        return -candidate.score if judge.criterion == "evidence" else max(candidate.score, floor)

    least = min(alive, key=cost)
    margin = np.nan_to_num(least.cv_se if one_se else _TIE * abs(least.score), posinf=0.0)
    close = [candidate for candidate in alive if cost(candidate) <= cost(least) + margin]
    return min(close, key=lambda c: (round(c.edf, 6), cost(c) if one_se else 0.0))


def _table(found: list[Candidate], chosen: Candidate, keys: tuple[str, ...]) -> pd.DataFrame:
    def row(candidate: Candidate) -> list[Any]:
        spec = candidate.spec
        prior = "flat" if spec.prior is None and candidate.is_flat else written(spec.prior)
        model = [*map(candidate.values.get, keys), spec.formula, written(spec.family), prior]
        figures = [float(getattr(candidate, name)) for name in FIGURES]
        return [*model, *figures, candidate is chosen, candidate.reason]

    return pd.DataFrame(map(row, found), columns=[*keys, *COLUMNS])
