"""Refits on each training fold, and the scores of a fit on rows that it has not seen."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from statreg.data.column_types import places_among
from statreg.data.columns import Labels
from statreg.data.frame import Frame
from statreg.design.layout import Design
from statreg.design.rows import Rows
from statreg.design.variables import Variable
from statreg.errors import InputError
from statreg.formula.nodes import Column
from statreg.linalg import Array
from statreg.linalg.blocks import Block, Source, total
from statreg.model import fit_spec
from statreg.progress import progress
from statreg.result import Fit
from statreg.selection.losses import Loss
from statreg.selection.scores import Scores
from statreg.selection.splits import Splits
from statreg.solvers import Solution, solve
from statreg.solvers.hessian import CrossProducts, cross_products

# Below this share of a sum of squares, what a subtraction leaves has too few digits.
_LEAST_REMAINDER = 1e-3


def refuse_whole_columns(design: Design) -> None:
    for text in design.learnt.whole_column[:1]:
        raise InputError(
            f"{text} depends on the other rows of its column, so it has no meaning for held-out "
            "rows. Make it a column of the data before fitting."
        )


def factors(rows: Rows) -> list[tuple[str, Labels]]:
    """Each factor's name, and its labels in these rows."""
    variables = [v for v in rows.design.variables if v.levels is not None]
    return [(v.name, v.read(rows.frame)[0][rows.row_mask.rows]) for v in variables]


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
    design, column = fit.design, fit.spec.weights
    refuse_whole_columns(design)
    frame.select([*design.formula.columns, *([column] if column else [])])
    scores, places = Scores.empty(frame.index, 1.0), np.arange(len(frame))
    for variable in design.variables:
        if variable.levels is not None:
            (labels,) = variable.read(frame)
            absent = np.array(places_among(variable.levels, labels.levels)) < 0
            scores.mark_unseen(variable.name, labels, places, absent)
    scores.tested |= scores.unseen
    if scores.unseen.any():
        places = places[~scores.unseen]
        frame = frame.take(places)
    weights = Variable(column, Column(column), (column,)) if column else None
    rows = Rows.of(design, frame, response=True, weights=weights)
    places = places[rows.row_mask.rows]
    scores.tested[places], scores.shares = True, np.ones(len(scores.index))
    scores.shares[places] = loss.shares(rows.w)
    scores.predictions[places], scores.losses[places] = judged(rows, fit.estimate.solution, loss)
    return scores


def by_folds(fit: Fit, splits: Splits, loss: Loss) -> Scores:
    """Each fold is predicted by a fit that learnt nothing from it."""
    refuse_whole_columns(fit.design)
    rows, levels = fit.estimate.rows, factors(fit.estimate.rows)
    is_fixed = not fit.estimate.is_map and not fit.paths and _span_is_fixed(fit.design)
    at_fixed_basis = partial(_at_fixed_basis, trains_on_rest=splits.trains is None)
    predict = at_fixed_basis if is_fixed else _from_scratch
    scores, sums = Scores.empty(rows.index, loss.shares(rows.w)), np.zeros((3, rows.n))
    for k, test in enumerate(progress(splits.tests, "Cross-validating")):
        train = splits.train(k)
        scores.tested[test] = True
        for name, labels in levels:
            scores.mark_unseen(name, labels[test], test, labels[train].counts() == 0)
        found = predict(fit, train, test, loss, scores)
        made = ~np.isnan(found[1])
        for summed, values in zip(sums, (found[0, made], found[1, made], 1.0), strict=True):
            summed[test[made]] += values
    # A row that several folds test gets the mean of what they found.
    scores.predictions, scores.losses = sums[:2] / np.where(sums[2], sums[2], np.nan)
    return scores


def _from_scratch(fit: Fit, train: Array, test: Array, loss: Loss, scores: Scores) -> Array:
    """The test rows, `judged` by a new fit. Whatever goes wrong is noted in the scores."""
    rows, spec = fit.estimate.rows, fit.spec
    names = [*fit.design.formula.columns, *spec.cov.columns, *filter(None, [spec.weights])]
    try:
        refit = fit_spec(spec, rows.frame.take(rows.in_frame(train), names))
    except InputError as error:
        scores.cause = f"a training fold cannot be fitted, as {error}"
        # A rare level that leaves a factor with one is no fault of the model's.
        scores.unseen[test] |= scores.unseen[test].any()
        return np.full((2, len(test)), np.nan)
    scores.note_refit(refit.estimate.solution)
    found = on_frame(refit, rows.frame.take(rows.in_frame(test), names), loss)
    return np.array([found.predictions, found.losses])


def _at_fixed_basis(
    fit: Fit, train: Array, test: Array, loss: Loss, scores: Scores, trains_on_rest: bool
) -> Array:
    rows, family = fit.estimate.rows, fit.spec.family.begun()
    inside, outside = rows.subset(train), rows.subset(test).held()
    if family.is_quadratic and trains_on_rest:
        _subtract_sums(rows, outside, inside)
    solution = solve(inside, family, fit.estimate.penalty)
    scores.note_refit(solution)
    return judged(outside, solution, loss)


def _subtract_sums(rows: Source, test: Source, train: Source) -> None:
    """Give the training rows their sums of squares as the whole's less the fold's, with no pass."""
    whole, part = cross_products(rows), cross_products(test)
    rest = CrossProducts(
        whole.hessian.without(part.hessian),
        whole.gradient - part.gradient,
        whole.total - part.total,
    )
    keeps_digits = rest.hessian.diagonal >= _LEAST_REMAINDER * whole.hessian.diagonal
    is_rare_level = rows.is_sparse & (rest.hessian.diagonal == 0)
    if (keeps_digits | is_rare_level).all() and rest.total >= _LEAST_REMAINDER * whole.total:
        train.memo["squares"] = rest


def _span_is_fixed(design: Design) -> bool:
    """Whether the columns span the same functions, whatever rows they were learnt from."""
    crossed = {at for term in design.terms if len(term.variables) > 1 for at in term.variables}
    expressions = [variable.node for variable in (design.response, *design.offsets)]
    for place, variable in enumerate(design.variables):
        node: Any = variable.node
        with_constant = design.has_intercept and place not in crossed
        is_harmless = variable.basis and variable.basis.keeps_span(with_constant)
        expressions += node.args if is_harmless else [node]
    learnt = [*design.learnt.bases, *design.learnt.constants, *design.learnt.states]
    return not any(text in node.text for node in expressions for text in learnt)
