"""Held-out losses row by row, their means, and the rows on which rivals can be compared."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from statreg.data.columns import Labels
from statreg.errors import counted, listing
from statreg.linalg import Array, PerRow
from statreg.linalg.blocks import at, total
from statreg.solvers import Solution

_UNSETTLED = (
    "Some refits reached no optimum, because the data separate or the solver stopped short, so "
    "their predictions are doubtful. Use a prior, such as prior='ridge'."
)


@dataclass
class Scores:
    """One model's predictions of rows that it did not see. They are NaN where it made none."""

    index: pd.Index
    predictions: Array
    losses: Array
    shares: PerRow
    # The rows that it was asked to predict, and those among them with a level that it never saw.
    tested: Array
    unseen: Array
    # Those levels, by column.
    absent: dict[str, list[object]] = field(default_factory=dict)
    # Why any other tested row has no loss.
    cause: str = "the training rows do not determine the prediction"
    warnings: tuple[str, ...] = ()

    @classmethod
    def empty(cls, index: pd.Index, shares: PerRow, losses: Array | None = None) -> Scores:
        """Scores to be filled in. Those that are given a place for `losses` keep no predictions."""
        n, predictions = len(index), np.broadcast_to(np.nan, len(index))
        if losses is None:
            predictions, losses = np.full((2, n), np.nan)
        return cls(index, predictions, losses, shares, *np.zeros((2, n), bool))

    @property
    def scored(self) -> Array:
        return ~np.isnan(self.losses)

    @property
    def unscored(self) -> Array:
        return self.tested & ~self.scored

    def mark_unseen(self, name: str, labels: Labels, places: Array, absent: Array) -> None:
        """Record the rows at `places`, whose `labels` these are, that hold an `absent` level."""
        hit = np.append(absent, False)[labels.codes]
        if hit.any():
            self.unseen[places[hit]] = True
            found = [labels.levels[code] for code in np.unique(labels.codes[hit])]
            self.absent.setdefault(name, []).extend(found)

    def note_refit(self, solution: Solution) -> None:
        if solution.drift is not None or not solution.converged:
            self.warnings = (_UNSETTLED,)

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
            deviations: Array = losses - summed / units
            if groups is not None:
                deviations, units = np.bincount(groups, deviations), len(np.unique(groups))
            variance = (deviations @ deviations) * units / (units - 1) if units > 1 else np.nan
        return summed / weight, float(variance**0.5 / weight)

    def gaps(self) -> list[str]:
        """A sentence for each kind of row that has no loss."""
        unscored = self.unscored
        if not unscored.any():
            return []
        levels = "; ".join(
            f"{listing(dict.fromkeys(found))} of {name!r}" for name, found in self.absent.items()
        )
        kinds = (
            (unscored & self.unseen, f"the training rows lack the level {levels}"),
            (unscored & ~self.unseen, self.cause),
        )
        return [
            f"{counted(mask.sum(), 'row')} (index {listing(self.index[mask])}) cannot be scored: "
            f"{cause.removesuffix('.')}."
            for mask, cause in kinds
            if mask.any()
        ]


def common_ground(rivals: Sequence[Scores]) -> tuple[Array, list[str | None], list[str]]:
    """The rows to compare on, why any rival is ruled out, and notes on the rows left out.

    A rare level costs its rows for all the rivals. Any other row that one cannot predict and
    another can rules the first out: to drop the row would hide just where that model fails.
    """
    anyone = np.logical_or.reduce([scores.scored for scores in rivals])
    common, reasons, notes = anyone.copy(), list[str | None](), list[str]()
    for scores in rivals:
        missed = scores.unscored & anyone
        if not anyone.any() or (missed & ~scores.unseen).any() or 2 * missed.sum() > anyone.sum():
            reasons.append(" ".join(scores.gaps()) or "No row is complete.")
            continue
        reasons.append(None)
        common &= scores.scored
        notes += [f"{gap} Every model is judged on the other rows." for gap in scores.gaps()]
        notes += scores.warnings
    return common, reasons, list(dict.fromkeys(notes))
