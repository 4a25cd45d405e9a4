"""Predictions and their intervals for new rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from statreg.data.frame import Dataset, Frame
from statreg.data.partitions import as_table
from statreg.design.build import WEIGHTS
from statreg.design.extents import Extents
from statreg.design.lagged import check_new_rows
from statreg.design.layout import Design
from statreg.design.rows import Rows
from statreg.design.source import Ranges
from statreg.design.variables import Variable
from statreg.errors import (
    InputError,
    check_alpha,
    check_choice,
    check_number,
    counted,
    listing,
    warn,
)
from statreg.families import Family
from statreg.inference.covariance import Uncertainty
from statreg.inference.covariance.quasi import overdispersion
from statreg.inference.estimate import Estimate
from statreg.inference.intervals import Intervals
from statreg.inference.scales import SCALES, OriginalScale, ResponseScale, Scale, Smearing, logged
from statreg.linalg import Array, PerRow
from statreg.linalg.blocks import Block, at
from statreg.linalg.levels.level_effects import LevelEffects
from statreg.linalg.matrix import Matrix
from statreg.tuning.dependence import Dependence
from statreg.tuning.fold_paths import out_of_fold_error, out_of_fold_residuals
from statreg.tuning.folds import Splitting

# Held-out residuals are thinned to this many quantiles, which keeps a saved fit small.
_STORED_QUANTILES = 2_000
_INPUTS_NAMED = 3
# With more rows than this for each df, the error of a new row's η is lost in its noise.
_ROWS_A_DF = 100


@dataclass(frozen=True, eq=False)
class Predictor:
    """A fit's means and intervals. What it sends to Dask's workers holds no training rows."""

    design: Design
    estimate: Estimate
    weights: str | None
    dependence: Dependence
    # `FittedModel.level_dispersion`.
    level_dispersion: float
    is_sampled: bool
    # A saved fit's, which has no rows to take them from.
    saved_ranges: Ranges | None = None
    saved_residuals: Array | None = None
    saved_se: float = 0.0
    saved_extents: Extents | None = None
    saved_smearing: Smearing | None = None

    @cached_property
    def ranges(self) -> Ranges:
        """The training range of each numeric input."""
        return self.estimate.rows.ranges() if self.saved_ranges is None else self.saved_ranges

    @cached_property
    def extents(self) -> Extents:
        """The range and the mean of each numeric column of the data."""
        if self.estimate.has_rows:
            return Extents.of(self.estimate.rows, self.is_sampled)
        return self.saved_extents or Extents()

    @cached_property
    def smearing(self) -> Smearing:
        return self.saved_smearing or Smearing.of(self.estimate, self.design, self.is_sampled)

    def scale(self, name: str) -> Scale:
        check_choice("scale", name, SCALES)
        if name == "original":
            return OriginalScale(logged(self.design, self.estimate.family), self.smearing)
        return Scale() if name == "link" else ResponseScale(self.estimate.family)

    def held_out_residuals(self, uncertainty: Uncertainty) -> Array | None:
        """Sorted out-of-fold residuals, where they must stand in for the family's additive noise.

        So they must with no posterior, or where a robust scale rests on mostly fitted residuals.
        """
        estimate, family = self.estimate, self.estimate.family
        if not family.is_location or self.saved_residuals is not None:
            return self.saved_residuals
        if not family.models_noise and estimate.df_resid:
            # An early file has no residuals, and keeps the bounds of its family's law.
            return self._residuals if estimate.has_rows else None
        overfitted = family.is_robust and estimate.is_map and 2 * estimate.edf > estimate.nobs
        return self._residuals if uncertainty.matrix is None or overfitted else None

    def held_out_se(self, uncertainty: Uncertainty) -> float:
        """Under a link and with no posterior, the error of η that out-of-fold residuals show."""
        estimate, family = self.estimate, self.estimate.family
        if family.is_location or not estimate.has_rows:
            return self.saved_se
        matters = _ROWS_A_DF * estimate.edf > estimate.nobs and not estimate.is_binary
        can_refit = estimate.rows.in_memory and not estimate.effects and family.has_quantiles
        is_needed = uncertainty.matrix is None and estimate.is_map and matters and can_refit
        return self._se if is_needed else 0.0

    @cached_property
    def _residuals(self) -> Array:
        if self.estimate.absorbs:
            raise InputError("beside absorbed factors, an L1 prior gives no prediction intervals.")
        residuals = out_of_fold_residuals(*self._refits())
        ranks = np.linspace(0, len(residuals) - 1, min(len(residuals), _STORED_QUANTILES))
        return residuals[ranks.round().astype(int)]

    @cached_property
    def _se(self) -> float:
        return out_of_fold_error(*self._refits(), self._own_dispersion)

    def _refits(self) -> tuple[Any, Family, Any, Array, Any]:
        """The rows, family, penalty, start and folds of the fits that each leave a fold out."""
        estimate, rows = self.estimate, self.estimate.rows
        folds = Splitting.of([(rows, self.dependence)]).for_tuning()
        return rows, estimate.family.for_tuning(), estimate.penalty, estimate.coef, folds

    @property
    def _own_dispersion(self) -> float:
        """The φ that the family's law has for new rows."""
        test = overdispersion(self.estimate)
        return test.dispersion if test else self.estimate.dispersion

    def _is_continuous(self, family: Family) -> bool:
        """Whether counts or successes are not whole, from what a saved fit knows too."""
        estimate, dispersion = self.estimate, family.overdispersion
        if dispersion == 1 or estimate.has_likelihood or estimate.is_binary:
            return False
        return dispersion < 1 or not self.is_sampled

    def means(self, new: Any, scale: str) -> Any:
        estimate = self.estimate
        random = estimate.random_effects if scale == "original" else None
        mean = partial(_mean, estimate.coef, self.scale(scale), random, self.level_dispersion)
        if new is None:
            return self.estimate.rows.series(mean)
        return self._on(as_table(new), mean, None, None)

    def intervals(
        self, new: Any, uncertainty: Uncertainty, kind: str, alpha: float, weights: Any, scale: str
    ) -> Any:
        check_choice("kind", kind, ["prediction", "mean"])
        check_alpha(alpha)
        if kind == "prediction" and scale == "link" and not self.estimate.family.is_location:
            raise InputError("a new response has no link scale. Use kind='mean'.")
        estimate, table = self.estimate, as_table(new)
        family = estimate.family
        if kind == "prediction":
            table, weights = self._weighted(table, weights)
        elif uncertainty.matrix is None or weights is not None:
            reason = uncertainty.notes[0] if weights is None else "Weights do not change a mean."
            raise InputError(f"kind='mean' does not apply here. {reason}")
        if kind == "mean" and np.isnan(self.level_dispersion):
            raise InputError(
                f"kind='mean' needs the errors of the absorbed effects, which this covariance "
                f"({uncertainty.label}) does not give. Use with_cov('classical')."
            )
        residuals = self.held_out_residuals(uncertainty) if kind == "prediction" else None
        se = self.held_out_se(uncertainty) if kind == "prediction" else 0.0
        if residuals is None:
            family = estimate.family_for_prediction().with_dispersion(uncertainty.dispersion or 1.0)
            if self._is_continuous(family):
                family = family.with_values(is_continuous=True)
        assumed = estimate.effects_dispersion(uncertainty.dispersion or estimate.dispersion)
        effects = estimate.effects, estimate.random_effects, assumed, self.level_dispersion
        model = estimate.coef, family, uncertainty, *effects
        bounds = Intervals(*model, residuals, se, self.scale(scale), kind, alpha)
        return self._on(table, bounds, weights, ["mean", "se", "lower", "upper"])

    def _weighted(self, table: Dataset, weights: Any) -> tuple[Dataset, Any]:
        """The new rows, and their weights as a number, a column's name, `cbind`, or None."""
        response = self.design.response
        if weights is None and response.has_trials:
            if not set(response.columns) <= {*table.names, *table.index_names}:
                raise InputError(
                    "a prediction interval depends on the new rows' numbers of trials. Give them "
                    f"{listing(response.columns)}, or pass the trials as weights=."
                )
            return table, response
        if weights is None and self.weights in (*table.names, *table.index_names):
            return table, self.weights
        if weights is None and self.weights and self.estimate.family.has_dispersion:
            raise InputError(
                "the fit is weighted, so a prediction interval depends on the new rows' weights. "
                "Pass weights=, which may be one number."
            )
        if isinstance(weights, Real):
            check_number("weights", weights)
        elif weights is not None and not isinstance(weights, str):
            return table.with_column(WEIGHTS, weights), WEIGHTS
        return table, weights

    def _on(self, table: Any, compute: Callable[[Block], Array], weights: Any, names: Any) -> Any:
        design, undetermined = self.design, self.estimate.with_rows(None).undetermined
        variables = (*design.variables, *design.offsets)
        check_new_rows(design, table.in_memory)
        columns = [column for variable in variables for column in variable.columns]
        columns += weights.columns if isinstance(weights, Variable) else ()
        columns += [
            name
            for term in design.grouped
            for name in term.columns
            if not term.is_random or name in (*table.names, *table.index_names)
        ]
        table.select([*columns, weights] if isinstance(weights, str) else columns)
        work = partial(_on_frame, design, undetermined, self.ranges, compute, weights, names)
        return work(table) if table.in_memory else table.lazily(work, names)


def _on_frame(
    design: Design,
    undetermined: Callable[[Matrix, Any], Array],
    ranges: Ranges,
    compute: Callable[[Block], Array],
    weights: Any,
    names: list[str] | None,
    frame: Frame,
) -> Any:
    rows = Rows.of(design, frame)
    _warn_if_far(rows, ranges)
    w: PerRow = 1.0 if weights is None else weights
    if isinstance(weights, Variable):
        w = at(weights.trials(frame), rows.row_mask.rows)
    elif isinstance(weights, str):
        w = np.asarray(frame.values(weights))[rows.row_mask.rows]
        if w.dtype.kind != "f" or (w < 0).any():
            raise InputError(f"the weights in {weights!r} must be numbers, and not negative.")

    def values(block: Block) -> tuple[list[Array], int]:
        with np.errstate(divide="ignore", invalid="ignore"):
            found = compute(block._replace(w=at(w, block.span)))
        blank = undetermined(block.X, block.groups)
        found[blank] = np.nan
        return [found], int(blank.sum())

    parts, blanks = rows.sum(values)
    if blanks:
        levels = ", on an absorbed level that was not fitted, or on levels that no rows connect"
        warn(
            f"The data cannot determine the prediction for {counted(blanks, 'row')}, as it depends "
            f"on an aliased coefficient{levels if design.absorbed_terms else ''}. It is NaN there."
        )
    result = parts[0] if len(parts) == 1 else np.concatenate(parts)
    if rows.positions is not None:
        complete, result = result, np.full((len(frame), *result.shape[1:]), np.nan)
        result[rows.positions] = complete
    if names is None:
        return pd.Series(result, frame.index, copy=False)
    return pd.DataFrame(result, frame.index, names, copy=False)


def far_inputs(inputs: Iterable[tuple[str, float, Array]], ranges: Ranges) -> Ranges:
    """The `numeric_inputs` that go further past their training range than their basis reaches.

    Each comes with its own range.
    """
    far = {}
    for name, reach, values in inputs:
        low, high = ranges[name]
        margin = reach * (high - low) if reach < np.inf else reach
        if values.size and (values.min() < low - margin or values.max() > high + margin):
            far[name] = values.min(), values.max()
    return far


def _warn_if_far(rows: Rows, ranges: Ranges) -> None:
    def between(ends: tuple[float, float]) -> str:
        return f"{ends[0]:.6g} to {ends[1]:.6g}"

    if far := far_inputs(rows.numeric_inputs(), ranges):
        named, others = [*far][:_INPUTS_NAMED], [*far][_INPUTS_NAMED:]
        details = "; ".join(
            f"{name} was fitted on {between(ranges[name])}, and here runs from {between(far[name])}"
            for name in named
        )
        more = f" ({listing(others)} too)" if others else ""
        warn(f"Extrapolating outside the training range: {details}{more}.")


def _mean(
    coef: Array, scale: Scale, random: LevelEffects | None, dispersion: float, block: Block
) -> Array:
    if random is not None:
        scale = scale.averaged(dispersion * random.variances(block.groups))
    return scale.mean(block.eta(coef))
