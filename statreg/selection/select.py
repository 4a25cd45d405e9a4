"""`select`: fit several models to the same rows, and choose one."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from statreg.data.frame import Frame
from statreg.data.partitions import as_table, refuse_dask
from statreg.design.build import WEIGHTS
from statreg.design.rows import Rows
from statreg.design.weights import repeated
from statreg.errors import InputError, check_choice, counted, listing, warn
from statreg.formula.caller import Functions, caller_scope
from statreg.linalg import EPSILON
from statreg.linalg.threads import blas_threads_for
from statreg.model import fit_spec, prepare
from statreg.progress import progress
from statreg.report import Report, Table, format_number
from statreg.result import Fit
from statreg.selection.candidates import (
    Candidate,
    Figures,
    candidates,
    on_shared_rows,
    standing,
    written,
)
from statreg.selection.cross_validation import held_out
from statreg.selection.loo import column_keys, score_nested
from statreg.selection.losses import MIXED_MEASURES, Loss, as_loss, mixes_measures
from statreg.selection.scores import Scores, Unseen, comparable_rows, on_frame, training_error
from statreg.selection.search import error_of_choosing
from statreg.spec import FitSpec
from statreg.tuning.dependence import Dependence
from statreg.tuning.folds import Folds, are_by_rows, as_folds

_LIKELIHOODS = ("aic", "bic", "evidence")
# Scores this close are a tie, which the simpler model wins.
_TIE = 1e-11
# A prediction this close, as a share of the largest response, is exact but for rounding.
_ROUNDING = 20 * EPSILON
_FIGURES = Figures._fields
_COLUMNS = ("formula", "family", "prior", *_FIGURES, "chosen", "reason")


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """The chosen model, and every candidate's figures.

    Attributes
    ----------
    best
        The chosen candidate, fitted to all the rows that the candidates share.
    criterion
        `"loo"`, `"kfold"`, `"validation"`, `"aic"`, `"bic"` or `"evidence"`.
    table
        A row for each candidate: the grid's keys, `formula`, `family`, `prior`, `train_error`,
        `cv_error`, `cv_se`, `edf`, `norm` (of the coefficients but the intercept), `score` (the
        criterion's value), `chosen`, and the `reason` why it could not be fitted or scored.
    grid
        The template's keys.
    loss, method
        The name of the loss that the errors are in, and the criterion in words.
    notes
        What was warned of.
    error, se
        The error that the choice can be expected to make on new rows, and its standard error.
        Unlike the winner's `cv_error`, which is the least of many, it allows for the search.
    """

    best: Fit
    criterion: str
    table: pd.DataFrame
    grid: tuple[str, ...]
    loss: str
    method: str
    notes: tuple[str, ...]
    _estimate_error: Callable[[], tuple[float, float]]

    @cached_property
    def _error(self) -> tuple[float, float]:
        return self._estimate_error()

    @property
    def error(self) -> float:
        return self._error[0]

    @property
    def se(self) -> float:
        return self._error[1]

    def summary(self) -> Report:
        """The table as a report, with `as_text()`, `as_html()`, `as_latex()`, `as_markdown()`."""
        table = self.table
        keys = table[list(self.grid)].dropna().astype(str)
        named_by_keys = self.grid and len(keys.drop_duplicates()) == table["formula"].nunique()
        labels = [*self.grid] if named_by_keys else ["formula"]
        labels += [name for name in ("family", "prior") if table[name].nunique() > 1]
        repeated = None if self.criterion in _LIKELIHOODS else "score"  # it is the `cv_error`
        figures = [name for name in _FIGURES if table[name].notna().any() and name != repeated]
        notes = [f"The star marks the choice, {self.best.formula}. The loss is {self.loss!r}."]
        if self.criterion not in _LIKELIHOODS:
            notes.append(_allowing_for_the_search("error", *self._error))
        rows = []
        for row in table.to_dict("records"):
            names = [str(row[name]) for name in labels]
            cells = ["" if pd.isna(row[n]) else format_number(row[n]) for n in figures]
            rows.append([*names, *cells, "*" if row["chosen"] else ""])
            if pd.notna(row["reason"]):
                model = ", ".join(map(" = ".join, zip(labels, names, strict=True)))
                notes.append(f"{model}: {row['reason']}")
        grid = Table([*labels, *figures, ""], rows)
        return Report(f"Selection by {self.method}", [grid], [*notes, *self.notes])

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()


def select(
    formula: Any,
    data: Any,
    *,
    family: Any = "gaussian",
    prior: Any = None,
    weights: Any = None,
    cov: Any = None,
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
    spec, table = prepare("", data, caller_scope(), weights=weights, cov=cov, functions=functions)
    if validation is not None and (spec.frequency or spec.sampling or spec.weights) == WEIGHTS:
        raise InputError("with validation=, weights must name a column that both frames have.")
    listed = candidates(formula, grid, family, prior, spec)
    found, frame, required, notes = on_shared_rows(listed, _in_memory(table))
    alive = standing(found)
    families = [candidate.spec.family for candidate in alive]
    if criterion in _LIKELIHOODS and mixes_measures(families):
        notes.append(MIXED_MEASURES)
    if validation is None:
        splits = _folds(alive, criterion, folds, groups, seed)
        if criterion not in _LIKELIHOODS:
            criterion = "loo" if splits and splits.is_loo else "kfold"
    else:
        splits, criterion, validation = None, "validation", _held_out_frame(spec, validation)
    loss = as_loss(loss, families, spec.is_sampled)
    scorer = _Scorer(str(criterion), loss, splits, validation, frame, required)
    with blas_threads_for(len(frame), max(candidate.rows.p for candidate in alive)):
        found, left_out = scorer.on_common_rows(scorer.assess(found))
        notes += left_out
        chosen = _chosen(standing(found), scorer, one_se)
        best = scorer.fitted(chosen)
    for message in (*notes, *best.warnings):
        warn(message)
    method = f"{scorer.method}, with the one-standard-error rule" if one_se else scorer.method
    search = (
        f"Chosen by sr.select from {counted(len(standing(found)), 'candidate')}, by {method}. Its "
        "tests and intervals do not allow for that search, and so are too hopeful."
    )
    if criterion in _LIKELIHOODS:
        error: Any = partial(_nested_error, standing(found), scorer, seed)
    else:
        figures = _error_of_choosing(standing(found), scorer, one_se, seed)
        error, search = (
            partial(tuple, figures),
            f"{search} {_allowing_for_the_search(loss.title, *figures)}",
        )
    if len(standing(found)) > 1:
        best = replace(best, spec=replace(best.spec, search=search))
    shown = _table(found, chosen, tuple(grid))
    return Selection(
        best, scorer.criterion, shown, tuple(grid), loss.name, method, tuple(notes), error
    )


def _allowing_for_the_search(title: str, error: float, se: float) -> str:
    figures = f"{format_number(error)} (SE {format_number(se, 3)})"
    return f"Allowing for the search, the choice's {title} on new rows is {figures}."


def _check_options(
    criterion: Any, folds: Any, groups: Any, validation: Any, one_se: Any, grid: dict[str, Any]
) -> None:
    check_choice("one_se", one_se, [False, True])
    if criterion is not None:
        check_choice("criterion", criterion, ["loo", "kfold", "cv", *_LIKELIHOODS])
    if taken := [key for key in grid if key in _COLUMNS]:
        raise InputError(f"the table has its own column {taken[0]!r}. Rename that key.")
    options = {"criterion": criterion, "folds": folds, "groups": groups, "one_se": one_se or None}
    if validation is not None:
        ruling, idle = "validation=", ["criterion", "folds", "groups"]
    elif criterion in _LIKELIHOODS:
        ruling, idle = f"criterion={criterion!r}", ["folds", "groups", "one_se"]
    else:
        agree = isinstance(folds, str) and folds == "loo"
        clash = criterion is not None and (criterion == "loo") != agree
        ruling, idle = f"criterion={criterion!r}", ["folds"] if clash else []
    for name in idle:
        if options[name] is not None:
            raise InputError(f"{name}= does not apply with {ruling}. Leave one of them out.")


def _folds(
    alive: list[Candidate], criterion: str | None, folds: Any, groups: Any, seed: int
) -> Folds | None:
    """The folds. Beside a likelihood's criterion, only those that cost next to nothing."""
    declared = _declared(alive)
    is_free = all(c.has_closed_form for c in alive) and are_by_rows(declared, groups)
    if criterion in _LIKELIHOODS and not is_free:
        return None
    if criterion == "loo" or (is_free and folds is None and criterion not in ("kfold", "cv")):
        folds = "loo"
    return as_folds(declared, folds, groups, seed)


def _declared(alive: list[Candidate]) -> list[tuple[Rows, Dependence]]:
    return [(c.rows, Dependence.of(c.spec.cov, c.rows.design)) for c in alive]


def _in_memory(data: Any) -> Frame:
    table = as_table(data)
    return table if isinstance(table, Frame) else refuse_dask("select")


def _held_out_frame(spec: FitSpec, data: Any) -> Frame:
    frame = _in_memory(spec.weighted(_in_memory(data)))
    return frame if frame.copies is None else repeated(frame)[0]


@dataclass(frozen=True)
class _Scorer:
    """The criterion, with all that it takes to apply it to a candidate."""

    criterion: str
    loss: Loss
    folds: Folds | None
    validation: Frame | None
    frame: Frame
    required: list[str]

    @property
    def method(self) -> str:
        if self.criterion in _LIKELIHOODS:
            return "the log evidence" if self.criterion == "evidence" else self.criterion.upper()
        return f"{self.folds.method if self.folds else 'validation'} {self.loss.title}"

    def fitted(self, candidate: Candidate) -> Fit:
        return fit_spec(candidate.spec, self.frame, self.required)

    def assess(self, found: list[Candidate]) -> list[Candidate]:
        """The candidates with their scores and figures, or their reasons."""
        # The widest go first, since the models nested in one can be scored along with it.
        queue = sorted(standing(found), key=lambda candidate: -candidate.rows.p)
        chained = [c for c in queue if self.criterion == "loo" and c.is_flat and c.has_closed_form]
        done: dict[Candidate, Candidate] = {}
        for candidate in progress(queue, "Selecting"):
            if candidate in done:
                continue
            try:
                fit = self.fitted(candidate)
                if fit.nobs != candidate.rows.n:
                    raise InputError("it predicts rows perfectly that the others cannot leave out.")
                if candidate in chained:
                    done |= score_nested(fit, [c for c in chained if c not in done], self.loss)
                if candidate not in done:
                    done[candidate] = self._alone(fit, candidate)
            except InputError as error:
                done[candidate] = replace(candidate, reason=str(error))
        return [done.get(candidate, candidate) for candidate in found]

    def _alone(self, fit: Fit, candidate: Candidate) -> Candidate:
        estimate, free = fit.estimate, frozenset[str]()
        slopes = np.nan_to_num(estimate.params[fit.design.has_intercept :])
        figures = Figures(edf=fit.edf, norm=float(np.linalg.norm(slopes)))
        try:
            figures = figures._replace(train_error=training_error(estimate, self.loss))
            scores = self._held_out(fit)
            if self.criterion in _LIKELIHOODS:
                figures = figures._replace(score=_by_likelihood(fit, self.criterion))
        except InputError as error:
            return replace(candidate, figures=figures, reason=str(error))
        if self.criterion == "evidence":
            names = np.array(column_keys(fit.design))
            free = frozenset(names[estimate.penalty.free & ~estimate.aliased].tolist())
        return replace(candidate, figures=figures, scores=scores, free=free)

    def _held_out(self, fit: Fit) -> Scores | None:
        if self.validation is None:
            return held_out(fit, self.folds, self.loss) if self.folds else None
        try:
            return on_frame(fit, self.validation, self.loss)
        except InputError as error:
            raise InputError(f"in validation=, {error}") from None

    def on_common_rows(self, found: list[Candidate]) -> tuple[list[Candidate], list[str]]:
        """The candidates with their errors over the rows that all can be scored on, and notes."""
        alive = standing(found)
        if odd := [c for c in alive if c.free != alive[0].free]:
            raise InputError(
                "the evidence cannot compare models whose unpenalised columns differ, as these do "
                f"in {listing(sorted(odd[0].free ^ alive[0].free))}. Give those terms a Gaussian "
                "prior, as prior='ridge' does, or use criterion='bic'."
            )
        rivals = [candidate.scores for candidate in alive if candidate.scores is not None]
        if not rivals:
            return found, []
        common, reasons, notes = comparable_rows(rivals)
        groups, done = self.folds.groups if self.folds else None, {}
        for candidate, scores, reason in zip(alive, rivals, reasons, strict=True):
            scores = scores if reason else scores.among(common)
            cv_error, cv_se = (np.nan, np.nan) if reason else scores.mean(common, groups)
            figures = candidate.figures._replace(cv_error=cv_error, cv_se=cv_se)
            if self.criterion in _LIKELIHOODS:
                reason, notes = None, []  # the errors are only shown
            else:
                figures = figures._replace(score=cv_error)
                reason = reason or (None if common.any() else "No row suits all models.")
            done[candidate] = replace(candidate, figures=figures, scores=scores, reason=reason)
        return [done.get(candidate, candidate) for candidate in found], notes


def _by_likelihood(fit: Fit, criterion: str) -> float:
    if not fit.estimate.has_likelihood:
        raise InputError(
            f"it has no likelihood for criterion={criterion!r}, since its weights are a sample's "
            "or its counts are not whole, or it has instruments. Use cross-validation."
        )
    if criterion != "evidence":
        if not fit.df_resid or fit.estimate.separates:
            raise InputError("it can fit rows perfectly, so its likelihood has no maximum.")
        return fit.aic if criterion == "aic" else fit.bic
    # The intercept alone is any prior's model with no terms left, and has that model's evidence.
    is_empty = len(fit.design.names) == fit.design.has_intercept and fit.spec.prior
    evidence = fit.estimate.laplace_evidence() if is_empty else fit.estimate.log_evidence
    if np.isnan(evidence):
        raise InputError("the evidence needs a Gaussian prior. Use prior='ridge'.")
    return evidence


def _chosen(alive: list[Candidate], scorer: _Scorer, one_se: bool) -> Candidate:
    # Errors that are only the response's rounding are all as good as zero.
    power, rounding = scorer.loss.power, _ROUNDING * np.abs(alive[0].rows.y).max()
    floor = rounding**power if power and scorer.criterion not in _LIKELIHOODS else -np.inf

    def cost(candidate: Candidate) -> float:
        score = candidate.figures.score
        return -score if scorer.criterion == "evidence" else max(score, floor)

    least = min(alive, key=cost)
    margin = least.figures.cv_se if one_se else _TIE * abs(least.figures.score)
    close = [c for c in alive if cost(c) <= cost(least) + np.nan_to_num(margin, posinf=0.0)]
    return min(close, key=lambda c: (round(c.figures.edf, 6), cost(c) if one_se else 0.0))


def _error_of_choosing(
    alive: list[Candidate], scorer: _Scorer, one_se: bool, seed: int
) -> tuple[float, float]:
    if len(alive) == 1:
        return alive[0].figures.cv_error, alive[0].figures.cv_se
    simplest_first = sorted(alive, key=lambda candidate: candidate.figures.edf)
    rivals = [candidate.scores for candidate in simplest_first if candidate.scores]
    margins = np.nan_to_num([c.figures.cv_se * one_se for c in simplest_first], posinf=0.0)
    common = np.logical_and.reduce([scores.scored for scores in rivals])
    groups = scorer.folds.groups if scorer.folds else None
    return error_of_choosing(rivals, common, groups, margins, seed)


def _nested_error(alive: list[Candidate], scorer: _Scorer, seed: int) -> tuple[float, float]:
    """A likelihood has no held-out losses to choose by, so each training fold searches again."""
    rows = alive[0].rows
    folds = as_folds(_declared(alive), None, None, seed)
    (predictions, losses), sign = (
        np.full((2, rows.n), np.nan),
        -1 if scorer.criterion == "evidence" else 1,
    )
    for k in progress(range(folds.count), "Selecting in each fold"):
        train, test = (rows.frame.view(rows.in_frame(part)) for part in folds.split(k))
        best, least = None, np.inf
        for candidate in alive:
            with suppress(InputError):
                fit = fit_spec(candidate.spec, train)
                if (cost := sign * _by_likelihood(fit, scorer.criterion)) < least:
                    best, least = fit, cost
        if best is not None:
            found, tested = on_frame(best, test, scorer.loss), folds.labels == k
            predictions[tested], losses[tested] = found.predictions, found.losses
    everyone, nobody = np.ones(rows.n, bool), Unseen.among(rows.n, [])
    scores = Scores(
        rows.index, predictions, losses, scorer.loss.shares(rows.w), scorer.loss, everyone, nobody,
        y=rows.y, folds=folds.labels,
    )  # fmt: skip
    return scores.among(scores.scored).mean(scores.scored, folds.groups)


def _table(found: list[Candidate], chosen: Candidate, keys: tuple[str, ...]) -> pd.DataFrame:
    def row(candidate: Candidate) -> list[Any]:
        spec = candidate.spec
        prior = "flat" if spec.prior is None and candidate.is_flat else written(spec.prior)
        model = [*map(candidate.values.get, keys), spec.formula, written(spec.family), prior]
        return [*model, *map(float, candidate.figures), candidate is chosen, candidate.reason]

    return pd.DataFrame(map(row, found), columns=[*keys, *_COLUMNS])
