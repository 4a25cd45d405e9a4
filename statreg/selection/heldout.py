"""Refits on each training fold, and the scores of a fit on rows that it has not seen."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from statreg.design.bases.polynomial import Polynomial, Scale
from statreg.design.columns import Labels
from statreg.design.frame import Frame
from statreg.design.layout import Design
from statreg.design.nodes import Column
from statreg.design.rows import Rows
from statreg.design.variables import Variable
from statreg.errors import InputError
from statreg.linalg import Array
from statreg.linalg.blocks import Block, Source, total
from statreg.model import cook
from statreg.progress import progress
from statreg.result import Fit
from statreg.selection.losses import Loss
from statreg.selection.scores import Scores
from statreg.selection.splits import Splits
from statreg.solvers import Solution, solve
from statreg.solvers.hessian import Squares, squares

# Below this share of a sum of squares, what a subtraction leaves has too few digits.
_LEAST_REMAINDER = 1e-3

UNSETTLED = (
    "Some refits reached no optimum, because the data separate or the solver stopped short, so "
    "their predictions are doubtful. Use a prior, such as prior='ridge'."
)


def rows_in_memory(fit: Any, job: str) -> Rows:
    """The training rows of a fit that was given to the function `job`."""
    if not isinstance(fit, Fit):
        raise InputError(f"{job} takes the result of sr.fit, not {type(fit).__name__}.")
    refuse_dask(fit.estimate.rows, job)
    return fit.estimate.rows


def refuse_dask(data: Any, job: str) -> None:
    if not data.in_memory:
        raise InputError(
            f"{job} keeps a loss for each row, so it does not run on a Dask frame. Collect the "
            "frame, or a sample of it, first."
        )


def refuse_whole_columns(design: Design) -> None:
    for text in design.learnt.whole_column[:1]:
        raise InputError(
            f"{text} depends on the other rows of its column, so it has no meaning for held-out "
            "rows. Make it a column of the data before fitting."
        )


def factors(design: Design, frame: Frame) -> list[tuple[Variable, Labels]]:
    return [(v, v.read(frame)[0]) for v in design.variables if v.levels is not None]


def mark_unseen(scores: Scores, name: str, labels: Labels, places: Array, absent: Array) -> None:
    """Record which of the rows at `places`, whose `labels` these are, hold an `absent` level."""
    hit = np.append(absent, False)[labels.codes]
    if hit.any():
        scores.unseen[places[hit]] = True
        found = [labels.levels[code] for code in np.unique(labels.codes[hit])]
        scores.absent.setdefault(name, []).extend(found)


def judged(rows: Source, solution: Solution, loss: Loss) -> Array:
    """Predictions and losses, as two rows. Both are NaN where the fit does not determine them."""

    def both(block: Block) -> list[Array]:
        family, eta = solution.family, block.eta(solution.coef)
        with np.errstate(over="ignore"):
            found = np.array([family.mean(eta), loss.of(family, block.y, eta, block.w)])
        found[:, solution.span.undetermined(block.X)] = np.nan
        return [found]

    return np.hstack(rows.sum(both))


def training_error(fit: Fit, loss: Loss) -> float:
    rows = fit.estimate.rows
    summed = judged(rows, fit.estimate.solution, loss)[1].sum()
    return float(summed) / total(loss.shares(rows.w), rows.n)


def on_frame(fit: Fit, frame: Frame, loss: Loss) -> Scores:
    """A fit's scores on any frame. Rows with a missing value or no weight are not tested."""
    design, column = fit.design, fit.recipe.weights
    refuse_whole_columns(design)
    frame.select([*design.formula.columns, *([column] if column else [])])
    scores, places = Scores.empty(frame.index, 1.0), np.arange(len(frame))
    for variable, labels in factors(design, frame):
        known = set(variable.levels or ())
        absent = np.array([level not in known for level in labels.levels], bool)
        mark_unseen(scores, variable.name, labels, places, absent)
    scores.tested |= scores.unseen
    if scores.unseen.any():
        places = places[~scores.unseen]
        frame = frame.take(places)
    weights = Variable(column, Column(column), (column,)) if column else None
    rows = Rows.of(design, frame, response=True, weights=weights)
    places = places[rows.screening.rows]
    scores.tested[places], scores.shares = True, np.ones(len(scores.index))
    scores.shares[places] = loss.shares(rows.w)
    scores.predictions[places], scores.losses[places] = judged(rows, fit.estimate.solution, loss)
    return scores


def by_folds(fit: Fit, splits: Splits, loss: Loss) -> Scores:
    """Each fold is predicted by a fit that learnt nothing from it."""
    refuse_whole_columns(fit.design)
    rows = fit.estimate.rows
    is_fixed = not fit.estimate.is_map and not fit.paths and _span_is_fixed(fit.design)
    predict = _at_fixed_basis(fit, splits, loss) if is_fixed else _from_scratch(fit, loss)
    scores, sums = Scores.empty(rows.index, loss.shares(rows.w)), np.zeros((3, rows.n))
    levels = [(v.name, found[rows.screening.rows]) for v, found in factors(rows.design, rows.frame)]
    for k in progress(range(len(splits)), "Cross-validating"):
        train, test = splits[k]
        scores.tested[test] = True
        for name, labels in levels:
            mark_unseen(scores, name, labels[test], test, labels[train].counts() == 0)
        found = predict(train, test, scores)
        made = ~np.isnan(found[1])
        for summed, values in zip(sums, (found[0, made], found[1, made], 1.0), strict=True):
            summed[test[made]] += values
    # A row that several folds test gets the mean of what they found.
    scores.predictions, scores.losses = sums[:2] / np.where(sums[2], sums[2], np.nan)
    return scores


# From training and test rows to `judged`. Whatever went wrong is noted in the scores.
Predict = Callable[[Array, Array, Scores], Array]


def _from_scratch(fit: Fit, loss: Loss) -> Predict:
    rows = fit.estimate.rows
    names = [
        *fit.design.formula.columns,
        *fit.recipe.cov.columns,
        *filter(None, [fit.recipe.weights]),
    ]

    def predict(train: Array, test: Array, scores: Scores) -> Array:
        try:
            refit = cook(fit.recipe, rows.frame.take(rows.in_frame(train), names))
        except InputError as error:
            scores.cause = f"a training fold cannot be fitted, as {error}"
            # A rare level that leaves a factor with one is no fault of the model's.
            scores.unseen[test] |= scores.unseen[test].any()
            return np.full((2, len(test)), np.nan)
        note_unsettled(scores, refit.estimate.solution)
        found = on_frame(refit, rows.frame.take(rows.in_frame(test), names), loss)
        return np.array([found.predictions, found.losses])

    return predict


def _at_fixed_basis(fit: Fit, splits: Splits, loss: Loss) -> Predict:
    rows, family = fit.estimate.rows, fit.recipe.family.begun()

    def predict(train: Array, test: Array, scores: Scores) -> Array:
        inside, outside = rows.subset(train), rows.subset(test).held()
        if family.is_quadratic and splits.trains is None:
            _subtract_sums(rows, outside, inside)
        solution = solve(inside, family, fit.estimate.penalty)
        note_unsettled(scores, solution)
        return judged(outside, solution, loss)

    return predict


def _subtract_sums(rows: Source, test: Source, train: Source) -> None:
    """Give the training rows their sums of squares as the whole's less the fold's, with no pass."""
    whole, part = squares(rows), squares(test)
    rest = Squares(
        whole.hessian.without(part.hessian),
        whole.gradient - part.gradient,
        whole.total - part.total,
    )
    keeps_digits = rest.hessian.diagonal >= _LEAST_REMAINDER * whole.hessian.diagonal
    is_rare_level = rows.is_sparse & (rest.hessian.diagonal == 0)
    if (keeps_digits | is_rare_level).all() and rest.total >= _LEAST_REMAINDER * whole.total:
        train.memo["squares"] = rest


def note_unsettled(scores: Scores, solution: Solution) -> None:
    if (solution.drift is not None or not solution.converged) and not scores.warnings:
        scores.warnings.append(UNSETTLED)


def _span_is_fixed(design: Design) -> bool:
    """Whether the columns span the same functions, whatever rows they were learnt from."""
    crossed = {at for term in design.terms if len(term.variables) > 1 for at in term.variables}

    def is_harmless(place: int, variable: Variable) -> bool:
        basis = variable.basis
        # Beside an intercept, these only mix the powers of their input.
        mixes = type(basis) is Polynomial or isinstance(basis, Scale)
        alone = design.has_intercept and place not in crossed
        return mixes and (alone or getattr(basis, "raw", False))

    expressions = [variable.node for variable in (design.response, *design.offsets)]
    for place, variable in enumerate(design.variables):
        node: Any = variable.node
        expressions += node.args if is_harmless(place, variable) else [node]
    learnt = [*design.learnt.bases, *design.learnt.constants]
    return not any(text in node.text for node in expressions for text in learnt)
