"""Leave-one-out at the fitted basis and penalty, for one fit or a chain of nested models."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from statreg.design.layout import Design
from statreg.design.rows import Rows
from statreg.inference import leave_one_out as closed_form
from statreg.inference.estimate import Estimate
from statreg.linalg import EPSILON, TINY, Array, triangular
from statreg.linalg.blocks import Block, at, total
from statreg.linalg.factored import Factored
from statreg.progress import progress
from statreg.result import Fit
from statreg.selection.candidates import Candidate, Figures
from statreg.selection.losses import LOSSES, Loss
from statreg.selection.refit import Refitter, UnfittableError
from statreg.selection.scores import Scores, Unseen, factors

# Of the rows whose closed form is imprecise, only the worst are refitted, to bound the cost.
_MOST_REFITS = 50
# Past this variance inflation, the smaller models would inherit the largest one's rounding.
_MOST_INFLATION = 1e7
_LEVERAGE_OF_ONE = "a leverage of 1 means that the other rows do not determine the prediction"


def leave_one_out(fit: Fit, loss: Loss) -> Scores:
    """In closed form for least squares and ridge, and otherwise by a refit for each row."""
    estimate, rows = fit.estimate, fit.estimate.local_rows
    unseen = _single_levels(rows)
    if closed_form.has_closed_form(estimate):
        predictions, losses, refits = _in_closed_form(estimate, loss, unseen)
    else:
        (predictions, losses), refits = np.full((2, rows.n), np.nan), np.flatnonzero(~unseen.rows)
    # The levels of grouped terms, and their variances, cannot be held as a basis can.
    fixed = None if fit.design.grouped else partial(estimate.refit, warm=True)
    refitter = Refitter(replace(fit.spec, drops_singletons=False), rows, fixed)
    all_optimal = True
    for row in progress(refits[:, None], "Leaving one out"):
        if len(train := np.delete(np.arange(rows.n), row)):
            with suppress(UnfittableError):
                predictions[row], losses[row], is_optimal = refitter.predict(train, row, loss)
                all_optimal &= is_optimal
    return replace(_scores(rows, loss, predictions, losses, unseen), all_optimal=all_optimal)


def _single_levels(rows: Rows) -> Unseen:
    """The rows that have a level to themselves."""
    return Unseen.among(rows.n, ((name, of, of.counts() == 1) for name, of in factors(rows)))


def _scores(rows: Rows, loss: Loss, predictions: Array, losses: Array, unseen: Unseen) -> Scores:
    shares, tested = loss.shares(rows.w), np.ones(rows.n, bool)
    return Scores(rows.index, predictions, losses, shares, loss, tested, unseen, _LEVERAGE_OF_ONE)


def _in_closed_form(estimate: Estimate, loss: Loss, unseen: Unseen) -> tuple[Array, Array, Array]:
    """Predictions, losses, and the few rows whose leverage is too near 1 for those to be exact."""
    rows, family = estimate.local_rows, estimate.family
    y, w, outside = rows.y, rows.w, None
    errors, rss, imprecise = closed_form.leave_one_out(estimate, loss.is_density)
    if loss.is_density and family.learnt:
        # Each row is scored by the other rows' noise variance, which a weight can stand for.
        # That variance is no less than the response's rounding, and never zero.
        variance = np.maximum(rss / max(rows.n - 1, 1), w * (EPSILON * y) ** 2 + TINY)
        if loss.is_sampled:
            loss, outside, w = LOSSES["log"], w, 1.0
        family, w = family.with_values(sigma=1.0), w / variance
    blank = unseen.rows | np.isnan(errors)
    made = ~blank if blank.any() else slice(None)
    with np.errstate(over="ignore"):
        predictions, losses = y - errors, np.full(rows.n, np.nan)
        predictions[blank] = np.nan
        losses[made] = loss.of(family, y[made], predictions[made], at(w, made))
    losses = losses if outside is None else outside * losses
    return predictions, losses, imprecise[~np.isnan(losses[imprecise])][:_MOST_REFITS]


def score_nested(fit: Fit, models: Sequence[Candidate], loss: Loss) -> dict[Candidate, Candidate]:
    """Assess those least-squares models, which come widest first, that one pass of `fit` can."""
    estimate, inverse = fit.estimate, fit.estimate.inverse
    if loss.is_density or not _is_plain(fit.design):
        return {}
    if inverse is None or not inverse.kept.all() or inverse.inflation > _MOST_INFLATION:
        return {}
    if len(chain := _chain(fit.design, models, _in_base(inverse.matrix))) < 2:
        return {}
    nested = _Nested.of(estimate.coef, inverse.matrix, np.array([*chain.values()]))
    rows, family = estimate.local_rows, estimate.family
    losses, unseen = np.empty((len(chain), rows.n)), [_single_levels(m.rows) for m in chain]

    def of_block(block: Block) -> Array:
        """Fill in the block's losses; sum each model's training loss and its imprecise rows."""
        y, w, sums = block.y, block.w, np.empty((len(chain), 2))
        for k, (eta, h) in enumerate(nested.fits(block)):
            singles, one_minus_h = np.flatnonzero(unseen[k].rows[block.span]), 1 - h
            one_minus_h[singles] = 1.0
            is_imprecise = one_minus_h.min() < closed_form.IMPRECISE_LEVERAGE
            sums[k] = loss.of(family, y, eta, w).sum(), is_imprecise
            # The held-out prediction y − (y − η) / (1 − h), with one new array.
            held_out = eta - y
            with np.errstate(divide="ignore", invalid="ignore"):
                held_out /= one_minus_h
            held_out += y
            losses[k, block.span] = loss.of(family, y, held_out, w)
            losses[k, block.span][singles] = np.nan
        return sums

    errors, imprecise = rows.sum(of_block).T
    done, no_predictions = {}, np.broadcast_to(np.nan, rows.n)
    for k, model in enumerate(chain):
        if not imprecise[k]:
            norm = float(np.linalg.norm(nested.coefs[k, rows.has_intercept :]))
            figures = Figures(errors[k] / total(rows.w, rows.n), edf=model.rows.p, norm=norm)
            scores = _scores(rows, loss, no_predictions, losses[k], unseen[k])
            done[model] = replace(model, figures=figures, scores=scores)
    return done


class _Nested(NamedTuple):
    """A chain of least-squares models, from the fit of the widest.

    With the columns in the order in which the chain gains them, and S the triangular `root` of
    (XᵀWX)⁻¹, the leading columns of XS are an orthonormal basis of each smaller model. So a column
    that is dropped takes its square from the leverages, and itself times its effect from the fit.
    """

    coefs: Array
    root: Array
    effects: Array
    # How many of the root's columns each model has.
    widths: Array
    # The large factors' part of the inverse. They are in every model.
    levels: Factored | None

    @classmethod
    def of(cls, coef: Array, inverse: Factored, masks: Array) -> _Nested:
        dense = np.flatnonzero(~_in_base(inverse))
        order = dense[np.argsort(-masks[:, dense].sum(axis=0), kind="stable")]
        triangle, rotation = linalg.rq(inverse.left[order])
        root, leading = inverse.left @ rotation.T, masks[:, order]
        effects = triangular.solve(triangle, coef[order])
        coefs = (coef - (~leading * effects) @ root.T) * masks
        levels = None if inverse.base is None else Factored(root[:, :0], root[:, :0], inverse.base)
        return cls(coefs, root, effects, leading.sum(axis=1), levels)

    def fits(self, block: Block) -> Iterator[tuple[Array, Array]]:
        """The block's η and leverages in each model, widest first. Each overwrites the last."""
        Z = block.X.times(self.root[:, : self.widths[0]]).T
        eta, variances = block.eta(self.coefs[0]), np.einsum("ji,ji->i", Z, Z)
        if self.levels is not None:
            variances += self.levels.quadratic(block.X)
        for wider, width in pairwise([self.widths[0], *self.widths]):
            for column, effect in zip(Z[width:wider], self.effects[width:wider], strict=True):
                eta -= effect * column
                variances -= column * column
            yield eta, variances * block.w if np.ndim(block.w) else variances


def _in_base(inverse: Factored) -> Array:
    """The mask of the columns of large factors, which the root leaves to its sparse base."""
    base = inverse.base
    return np.zeros(len(inverse.left), bool) if base is None else base.diagonal() != 0


def _is_plain(design: Design) -> bool:
    return not (design.grouped or design.formula.instruments)


def _chain(head: Design, models: Sequence[Candidate], needed: Array) -> dict[Candidate, Array]:
    """Models with the `needed` columns, each within the one before; their masks of the head's."""
    places = {key: place for place, key in enumerate(column_keys(head))}
    chain, last = {}, np.ones(len(head.names), bool)
    for model in models:
        design = model.rows.design
        same_offsets = [v.label for v in design.offsets] == [v.label for v in head.offsets]
        if design.has_intercept != head.has_intercept or not (same_offsets and _is_plain(design)):
            continue
        keys, mask = column_keys(design), np.zeros(len(last), bool)
        mask[[places[key] for key in keys if key in places]] = True
        if mask.sum() == len(keys) and last[mask].all() and mask[needed].all():
            chain[model] = last = mask
    return chain


def column_keys(design: Design) -> list[str]:
    """Names that are equal where columns are: a polynomial's do not depend on its degree."""
    names = design.names
    for variable in design.variables:
        if variable.basis and (series := variable.basis.nests_as()):
            node: Any = variable.node
            key = f"{series}({', '.join(arg.text for arg in node.args)})"
            names = [name.replace(f"{variable.label}[", f"{key}[") for name in names]
    return names
