"""`select`: fit several models to the same rows, and choose one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import pandas as pd

from statreg.data.frame import Frame
from statreg.data.partitions import as_table, refuse_dask
from statreg.design.build import WEIGHTS
from statreg.design.weights import repeated
from statreg.errors import InputError, check_choice, counted, warn
from statreg.formula.caller import Functions, caller_scope
from statreg.linalg.threads import blas_threads_for
from statreg.model import prepare
from statreg.report import Report, Table, format_number
from statreg.result import Fit
from statreg.selection.candidates import (
    Candidate,
    Figures,
    candidates,
    declared_by,
    on_shared_rows,
    standing,
    written,
)
from statreg.selection.losses import MIXED_MEASURES, as_loss, mixes_measures
from statreg.selection.scorer import LIKELIHOODS, Scorer
from statreg.selection.search import held_out_error, nested_error
from statreg.spec import FitSpec
from statreg.tuning.folds import Folds
from statreg.tuning.given_folds import are_by_rows, as_folds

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
        `se` takes the fits as given, so `error ± 2 se` is too narrow for a 95% interval.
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
        figures = [name for name in _FIGURES if table[name].notna().any()]
        notes = [f"The star marks the choice, {self.best.formula}. The loss is {self.loss!r}."]
        if self.criterion not in LIKELIHOODS:
            figures.remove("score")  # it is the `cv_error`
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
    if criterion in LIKELIHOODS and mixes_measures(families):
        notes.append(MIXED_MEASURES)
    if validation is None:
        splits = _folds(alive, criterion, folds, groups, seed)
        if criterion not in LIKELIHOODS:
            criterion = "loo" if splits and splits.is_loo else "kfold"
    else:
        splits, criterion, validation = None, "validation", _held_out_frame(spec, validation)
    loss = as_loss(loss, families, spec.is_sampled)
    scorer = Scorer(str(criterion), loss, splits, validation, frame, required)
    with blas_threads_for(len(frame), max(candidate.rows.p for candidate in alive)):
        found, left_out = scorer.on_common_rows(scorer.assess(found))
        notes += left_out
        alive = standing(found)
        chosen = scorer.choice(alive, one_se)
        best = scorer.fitted(chosen)
    for message in (*notes, *best.warnings):
        warn(message)
    method = f"{scorer.method}, with the one-standard-error rule" if one_se else scorer.method
    search = (
        f"Chosen by sr.select from {counted(len(alive), 'candidate')}, by {method}. Its tests and "
        "intervals do not allow for that search, and so are too hopeful."
    )
    if criterion in LIKELIHOODS:  # This takes ten more searches, so it waits to be asked for.
        error: Any = partial(nested_error, alive, scorer, seed)
    else:
        figures = held_out_error(alive, scorer, one_se, seed)
        error = partial(tuple, figures)
        search += f" {_allowing_for_the_search(loss.title, *figures)}"
    if len(alive) > 1:
        best = replace(best, spec=replace(best.spec, search=search))
    keys = tuple(grid)
    shown = _table(found, chosen, keys)
    return Selection(best, scorer.criterion, shown, keys, loss.name, method, tuple(notes), error)


def _allowing_for_the_search(title: str, error: float, se: float) -> str:
    figures = f"{format_number(error)} (SE {format_number(se, 3)}, which is on the low side)"
    return f"Allowing for the search, the choice's {title} on new rows is about {figures}."


def _check_options(
    criterion: Any, folds: Any, groups: Any, validation: Any, one_se: Any, grid: dict[str, Any]
) -> None:
    check_choice("one_se", one_se, [False, True])
    if criterion is not None:
        check_choice("criterion", criterion, ["loo", "kfold", "cv", *LIKELIHOODS])
    if taken := [key for key in grid if key in _COLUMNS]:
        raise InputError(f"the table has its own column {taken[0]!r}. Rename that key.")
    options = {"criterion": criterion, "folds": folds, "groups": groups, "one_se": one_se or None}
    if validation is not None:
        ruling, idle = "validation=", ["criterion", "folds", "groups"]
    elif criterion in LIKELIHOODS:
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
    declared = declared_by(alive)
    is_free = all(c.has_closed_form for c in alive) and are_by_rows(declared, groups)
    if criterion in LIKELIHOODS and not is_free:
        return None
    if criterion == "loo" or (is_free and folds is None and criterion not in ("kfold", "cv")):
        folds = "loo"
    return as_folds(declared, folds, groups, seed)


def _in_memory(data: Any) -> Frame:
    table = as_table(data)
    return table if isinstance(table, Frame) else refuse_dask("select")


def _held_out_frame(spec: FitSpec, data: Any) -> Frame:
    frame = _in_memory(spec.weighted(_in_memory(data)))
    return frame if frame.copies is None else repeated(frame)[0]


def _table(found: list[Candidate], chosen: Candidate, keys: tuple[str, ...]) -> pd.DataFrame:
    def row(candidate: Candidate) -> list[Any]:
        spec = candidate.spec
        prior = "flat" if spec.prior is None and candidate.is_flat else written(spec.prior)
        model = [*map(candidate.values.get, keys), spec.formula, written(spec.family), prior]
        return [*model, *map(float, candidate.figures), candidate is chosen, candidate.reason]

    return pd.DataFrame(map(row, found), columns=[*keys, *_COLUMNS])
