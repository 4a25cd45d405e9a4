"""A fit's losses row by row, their means, and the rows on which rivals can be compared."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from statreg.analysis.lags import whole_columns
from statreg.data.column_types import places_among
from statreg.data.columns import Labels
from statreg.data.frame import Frame
from statreg.design.layout import Design
from statreg.design.rows import Rows
from statreg.design.variables import Variable
from statreg.errors import InputError, counted, listing
from statreg.inference.estimate import Estimate
from statreg.linalg import Array, PerRow
from statreg.linalg.blocks import Block, Source, at, total
from statreg.result import Fit
from statreg.selection.losses import Loss, marginal_log_density, ranking_losses

UNDETERMINED = "the training rows do not determine the prediction"
_NO_OPTIMUM = (
    "Some refits reached no optimum, because the data separate or the solver stopped short, so "
    "their predictions are doubtful. Use a prior, such as prior='ridge'."
)


class Unseen(NamedTuple):
    """The mask of the rows with a level that the training rows lack, and each (factor, level)."""

    rows: Array
    levels: list[tuple[str, object]]

    @classmethod
    def among(cls, n: int, factors: Iterable[tuple[str, Labels, Array]]) -> Unseen:
        """From each factor's name, its labels in `n` rows, and the mask of its absent levels."""
        rows, levels = np.zeros(n, bool), []
        for name, labels, absent in factors:
            if absent.any():
                hit = np.append(absent, False)[labels.codes]
                rows |= hit
                levels += [(name, labels.levels[code]) for code in np.unique(labels.codes[hit])]
        return cls(rows, levels)

    def listed(self) -> str:
        by_factor: dict[str, dict[object, None]] = {}
        for name, level in self.levels:
            by_factor.setdefault(name, {})[level] = None
        return "; ".join(f"{listing(levels)} of {name!r}" for name, levels in by_factor.items())


@dataclass(frozen=True, eq=False)
class Scores:
    """One model's predictions of rows that it did not see. They are NaN where it made none."""

    index: pd.Index
    predictions: Array
    losses: Array
    shares: PerRow
    loss: Loss
    # The mask of the rows that it was asked to predict.
    tested: Array
    unseen: Unseen
    # Why any other tested row has no loss.
    cause: str = UNDETERMINED
    all_optimal: bool = True
    # For a loss that ranks: each row's response, and the fold that tested it.
    y: Any = None
    folds: Any = 0

    def among(self, chosen: Array) -> Scores:
        """Ready for a mean over the chosen rows. A loss that ranks them is found only now."""
        if not self.loss.is_ranking or not chosen.any():
            return self
        parts = np.broadcast_arrays(self.y, self.predictions, self.shares, self.folds)
        losses = np.full(len(chosen), np.nan)
        losses[chosen] = ranking_losses(*(part[chosen] for part in parts))
        return replace(self, losses=losses)

    @cached_property
    def scored(self) -> Array:
        return ~np.isnan(self.losses)

    @property
    def unscored(self) -> Array:
        return self.tested & ~self.scored

    @property
    def warnings(self) -> list[str]:
        return [] if self.all_optimal else [_NO_OPTIMUM]

    def mean(self, chosen: Array, groups: Array | None) -> tuple[float, float]:
        """The chosen rows' mean loss and its SE, with rows or else groups as independent units."""
        losses, shares = self.losses, self.shares
        if not chosen.any():
            return np.nan, np.nan
        if not chosen.all():
            losses, shares, groups = losses[chosen], at(shares, chosen), at(groups, chosen)
        weight, units = total(shares, len(losses)), len(losses)
        with np.errstate(invalid="ignore", over="ignore"):
            summed = float(losses.sum())
            # A precision makes each wL alike. Under sampling, the mean is a ratio of two sums.
            expected = summed * shares / weight if self.loss.is_sampled else summed / units
            deviations: Array = losses - expected
            if groups is not None:
                deviations, units = np.bincount(groups, deviations), len(np.unique(groups))
            variance = (deviations @ deviations) * units / (units - 1) if units > 1 else np.nan
        return summed / weight, float(variance**0.5 / weight)

    def gaps(self) -> list[str]:
        """A sentence for each kind of row that has no loss."""
        unscored = self.unscored
        if not unscored.any():
            return []
        lacking = f"the training rows lack the level {self.unseen.listed()}"
        kinds = (unscored & self.unseen.rows, lacking), (unscored & ~self.unseen.rows, self.cause)
        return [
            f"{counted(mask.sum(), 'row')} (index {listing(self.index[mask])}) cannot be scored: "
            f"{cause.removesuffix('.')}."
            for mask, cause in kinds
            if mask.any()
        ]


def refuse_whole_columns(design: Design, frame: Frame) -> None:
    for text in whole_columns(design, frame)[:1]:
        raise InputError(
            f"{text} depends on the other rows of its column, so it has no meaning for held-out "
            "rows. Make it a column of the data before fitting."
        )


def factors(rows: Rows) -> list[tuple[str, Labels]]:
    """Each factor's name, and its labels in these rows."""
    variables = [v for v in rows.design.variables if v.levels is not None]
    found = [(v.name, v.read(rows.frame)[0][rows.row_mask.rows]) for v in variables]
    absorbed = rows.design.absorbed_terms
    return found + [(t.label, Labels(rows.grouped(t).codes, [*t.levels])) for t in absorbed]


def predict_and_score(estimate: Estimate, rows: Source, loss: Loss) -> Array:
    """Predictions and losses, as two rows. Both are NaN where the fit does not determine them."""
    family, random = estimate.family, estimate.random_effects

    def both(block: Block) -> list[Array]:
        eta = estimate.eta(block)
        with np.errstate(over="ignore"):
            if loss.is_density and random:
                sd = np.sqrt(estimate.dispersion * random.variances(block.groups))
                w = np.broadcast_to(block.w, len(eta))
                losses = -marginal_log_density(family, block.y, eta, w, sd)
            else:
                losses = loss.of(family, block.y, eta, block.w)
            found = np.array([family.mean(eta), losses])
        found[:, estimate.undetermined(block.X, block.groups)] = np.nan
        return [found]

    return np.hstack(rows.sum(both))


def training_error(estimate: Estimate, loss: Loss) -> float:
    rows, family = estimate.local_rows, estimate.family
    eta, w = rows.each(estimate.eta), rows.w
    with np.errstate(over="ignore"):
        if loss.is_ranking:
            one_fold = np.zeros(rows.n, int)
            losses = ranking_losses(rows.y, family.mean(eta), np.broadcast_to(w, rows.n), one_fold)
        else:
            losses = loss.of(family, rows.y, eta, w)
    return float(losses.sum()) / total(loss.shares(w), rows.n)


def on_frame(fit: Fit, frame: Frame, loss: Loss) -> Scores:
    """A fit's scores on any frame. Rows with a missing value or no weight are not tested."""
    design, column = fit.design, fit.spec.weights
    index, n = frame.index, len(frame)
    refuse_whole_columns(design, frame)
    frame.select([*design.formula.columns, *([column] if column else [])])
    read = [(v.name, v.levels, v.read(frame)[0]) for v in design.variables if v.levels is not None]
    absent = (
        (name, labels, np.array(places_among(known, labels.levels)) < 0)
        for name, known, labels in read
    )
    unseen = Unseen.among(n, absent)
    places = np.flatnonzero(~unseen.rows)
    if len(places) < n:
        frame = frame.take(places)
    weights = Variable.of_column(column) if column else None
    rows = Rows.of(design, frame, response=True, weights=weights)
    places = places[rows.row_mask.rows]
    predictions, losses = np.full((2, n), np.nan)
    shares, tested = np.ones(n), unseen.rows.copy()
    predictions[places], losses[places] = predict_and_score(fit.estimate, rows, loss)
    shares[places], tested[places] = loss.shares(rows.w), True
    for term in design.absorbed_terms:
        labels = term.grouping.variable.node.labels(frame)[rows.row_mask.rows]
        is_new = rows.grouped(term).codes < 0
        unseen.rows[places[is_new]] = True
        unseen.levels.extend(
            (term.label, labels.levels[c]) for c in np.unique(labels.codes[is_new])
        )
    y = np.zeros(n)
    y[places] = rows.y
    return Scores(index, predictions, losses, shares, loss, tested, unseen, y=y)


def comparable_rows(rivals: Sequence[Scores]) -> tuple[Array, list[str | None], list[str]]:
    """The rows to compare on, why any rival is ruled out, and notes on the rows left out.

    A rare level costs its rows for all the rivals. Any other row that one cannot predict and
    another can rules the first out: to drop the row would hide just where that model fails.
    """
    anyone = np.logical_or.reduce([scores.scored for scores in rivals])
    common, count = anyone.copy(), np.count_nonzero(anyone)
    reasons: list[str | None] = []
    notes: list[str] = []
    for scores in rivals:
        missed = scores.unscored & anyone
        fails = (missed & ~scores.unseen.rows).any()
        if not count or fails or 2 * np.count_nonzero(missed) > count:
            reasons.append(" ".join(scores.gaps()) or "No row is complete.")
            continue
        reasons.append(None)
        common &= scores.scored
        notes += [f"{gap} Every model is judged on the other rows." for gap in scores.gaps()]
        notes += scores.warnings
    return common, reasons, list(dict.fromkeys(notes))
