"""Leave-one-out for a chain of nested least-squares models, from the largest one's factor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg

from statreg.design.layout import Design
from statreg.linalg import Array, triangular
from statreg.linalg.blocks import Block, total
from statreg.linalg.factored import Factored
from statreg.result import Fit
from statreg.selection import loo
from statreg.selection.candidates import Candidate
from statreg.selection.losses import Loss

# Past this variance inflation, the smaller models would inherit the largest one's rounding.
_MOST_INFLATION = 1e7


def column_keys(design: Design) -> list[str]:
    """Names that are equal where columns are: a polynomial's do not depend on its degree."""
    names = design.names
    for variable in design.variables:
        if variable.basis and (series := variable.basis.nests_as()):
            node: Any = variable.node
            key = f"{series}({', '.join(arg.text for arg in node.args)})"
            names = [name.replace(f"{variable.label}[", f"{key}[") for name in names]
    return names


def score_nested(fit: Fit, models: Sequence[Candidate], loss: Loss) -> None:
    """Fill in those of the models, which come widest first, that one pass of `fit` can score.

    With the columns in the order in which the chain gains them, and S the triangular root of
    (XᵀWX)⁻¹, the leading columns of XS are an orthonormal basis of each smaller model.
    """
    estimate, inverse = fit.estimate, fit.estimate.inverse
    if inverse is None or not inverse.kept.all() or inverse.inflation > _MOST_INFLATION:
        return
    chain = _chain(fit.design, models)
    if len(chain) < 2 or loss.is_density:
        return
    masks, base = np.array([*chain.values()]), inverse.matrix.base
    # A large factor is in every model, and its levels are not among the root's columns.
    dense = np.flatnonzero(np.ones(masks.shape[1]) if base is None else base.diagonal() == 0)
    order = dense[np.argsort(-masks[:, dense].sum(axis=0), kind="stable")]
    triangle, rotation = linalg.rq(inverse.matrix.left[order])
    root, leading = inverse.matrix.left @ rotation.T, masks[:, order]
    effects = triangular.solve(triangle, estimate.solution.coef[order])
    coefs = (estimate.solution.coef - (~leading * effects) @ root.T) * masks
    rows, levels = estimate.rows, Factored(root[:, :0], root[:, :0], base)
    family, losses = estimate.family, np.empty((len(chain), rows.n))
    scores = [loo.begun(model.rows, loss, row) for model, row in zip(chain, losses, strict=True)]

    def of_block(block: Block) -> Array:
        """Fill in the block's losses; sum each model's training loss and its doubtful rows."""
        Z, sums = block.X.times(root).T, np.empty((len(chain), 2))
        leverages = leading.astype(float) @ np.square(Z, out=Z)
        of_levels = 0.0 if base is None else levels.quadratic(block.X)
        for k, fitted in enumerate(block.X.times(coefs.T).T):
            fitted += block.offset
            slack, unseen = 1 - (leverages[k] + of_levels) * block.w, scores[k].unseen[block.span]
            slack[unseen] = 1.0
            with np.errstate(divide="ignore", invalid="ignore"):
                held_out = block.y - (block.y - fitted) / slack
            losses[k, block.span] = loss.of(family, block.y, held_out, block.w)
            losses[k, block.span][unseen] = np.nan
            doubtful = np.count_nonzero(slack < loo.LITTLE_SLACK)
            sums[k] = loss.of(family, block.y, fitted, block.w).sum(), doubtful
        return sums

    errors, doubtful = rows.sum(of_block).T
    for k, model in enumerate(chain):
        if not doubtful[k]:
            model.norm = float(np.linalg.norm(coefs[k, rows.has_intercept :]))
            model.train_error = errors[k] / total(rows.w, rows.n)
            model.edf, model.scores = model.rows.p, scores[k]


def _chain(head: Design, models: Sequence[Candidate]) -> dict[Candidate, Array]:
    """Models that each lie within the one before, with their masks of the head's columns."""
    places = {key: place for place, key in enumerate(column_keys(head))}
    chain, last = {}, np.ones(len(head.names), bool)
    for model in models:
        design = model.rows.design
        same_offsets = [v.label for v in design.offsets] == [v.label for v in head.offsets]
        if design.has_intercept != head.has_intercept or not same_offsets:
            continue
        keys, mask = column_keys(design), np.zeros(len(last), bool)
        mask[[places[key] for key in keys if key in places]] = True
        has_factor = head.absorbed is None or mask[head.absorbed].all()
        if mask.sum() == len(keys) and last[mask].all() and has_factor:
            chain[model] = last = mask
    return chain
