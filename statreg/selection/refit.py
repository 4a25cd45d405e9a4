"""A model fitted again to some of its rows: a training fold, or a sample."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from statreg.analysis.lags import with_lag_columns
from statreg.data.frame import Frame
from statreg.design.copies import copy_column
from statreg.design.layout import Design
from statreg.design.rows import Rows
from statreg.errors import InputError
from statreg.inference.covariance.clusters import Cluster
from statreg.inference.estimate import Estimate
from statreg.linalg import Array
from statreg.model import fit_spec
from statreg.result import Fit
from statreg.selection.losses import Loss
from statreg.selection.scores import on_frame, predict_and_score
from statreg.spec import FitSpec, with_clusters
from statreg.tuning.dependence import Columns
from statreg.tuning.folds import training_cross_products

_SOURCE = "source="


class UnfittableError(InputError):
    """The model cannot be learnt from the chosen rows, though it may be from others."""


class Refit(NamedTuple):
    """A refit's predictions of the test rows and their losses, and whether it is at an optimum."""

    predictions: Array
    losses: Array
    is_optimal: bool


@dataclass(frozen=True)
class Refitter:
    """Fits `spec` to chosen places among `rows`. By default it learns everything again."""

    spec: FitSpec
    rows: Rows
    # If given, the columns stay as they are, and this fits them to a subset of the rows.
    at_fixed_basis: Callable[[Rows], Estimate] | None = None

    @cached_property
    def frame(self) -> Frame:
        """The data, with the lags that each row takes along."""
        return with_lag_columns(self.rows.design, self.rows.frame)

    def fit(
        self,
        chosen: Array,
        copies: Mapping[Columns, Array] | None = None,
        sources: Array | None = None,
    ) -> Fit:
        """A whole new fit: levels, bases, strengths and noise.

        In a sample with replacement, `copies` tells apart the copies of each grouping's groups, and
        rows with the same `sources` stay in one fold when a strength is cross-validated.
        """
        frame: Any = self._taken(chosen)
        cov, copies = self.spec.cov, copies or {}
        for term in self.rows.design.grouped:
            if term.columns in copies:
                frame = frame.with_column(copy_column(term.label), copies[term.columns])
        if copies and cov.columns:
            # The clusters get columns of their own, since the formula may read the old ones.
            cov = copy(cov)
            cov.columns = tuple(self._new_clusters(name, chosen, copies) for name in cov.columns)
            cov, frame = with_clusters(cov, frame)
        tuned_under = cov
        if sources is not None:
            tuned_under, frame = Cluster(_SOURCE), frame.with_column(_SOURCE, sources)
        try:
            fit = fit_spec(replace(self.spec, cov=tuned_under), frame)
        except InputError as error:
            raise UnfittableError(str(error)) from error
        return fit if sources is None else replace(fit, spec=replace(fit.spec, cov=cov))

    def _new_clusters(self, name: str, chosen: Array, copies: Mapping[Columns, Array]) -> Array:
        codes, count = self.rows.clusters((name,))
        return codes[chosen] + count * np.asarray(copies.get((name,), 0), np.int64)

    def predict(self, train: Array, test: Array | None, loss: Loss, on_rest: bool = False) -> Refit:
        """Refit, and score the `test` rows, or all if None. `on_rest` if `train` is the rest."""
        if self.at_fixed_basis is None:
            return self.scored(self.fit(train), test, loss)
        inside = self.rows.subset(train)
        outside = self.rows if test is None else self.rows.subset(test).held()
        if on_rest and self.spec.family.is_quadratic:
            # Least squares then needs no pass over the training rows.
            sums = training_cross_products(self.rows, outside.cross_products)
            inside = inside if sums is None else inside.with_cross_products(sums)
        estimate = self.at_fixed_basis(inside)
        predictions, losses = predict_and_score(estimate, outside, loss)
        return Refit(predictions, losses, is_optimal(estimate))

    def scored(self, fit: Fit, test: Array | None, loss: Loss) -> Refit:
        """A whole new fit's predictions of the `test` rows, or of all if None."""
        scores = on_frame(fit, self._taken(test), loss)
        return Refit(scores.predictions, scores.losses, is_optimal(fit.estimate))

    def _taken(self, chosen: Array | None) -> Frame:
        rows, spec, frame = self.rows, self.spec, self.frame
        if chosen is None and rows.positions is None:
            return frame
        lags = filter(frame.has_read, rows.design.learnt.whole_column)
        weights = filter(None, [spec.weights])
        names = [*rows.design.formula.columns, *spec.cov.columns, *weights, *lags]
        return frame.take(rows.in_frame(slice(None) if chosen is None else chosen), names)


def is_optimal(estimate: Estimate) -> bool:
    return estimate.converged and not estimate.separates


def learnt_expressions(design: Design) -> list[str]:
    """Those that other rows would give other knots, means or levels. A lag goes with its row."""
    learnt = design.learnt
    texts = *learnt.bases, *learnt.constants, *learnt.states
    return [text for text in texts if text not in learnt.whole_column]


def span_is_fixed(design: Design) -> bool:
    """Whether the columns span the same functions, whatever rows they were learnt from."""
    if design.grouped or design.formula.instruments:
        return False  # their levels and effects, or the first stages, are learnt too
    crossed = {at for term in design.terms if len(term.variables) > 1 for at in term.variables}
    expressions = [variable.node for variable in (design.response, *design.offsets)]
    for place, variable in enumerate(design.variables):
        node: Any = variable.node
        with_constant = design.has_intercept and place not in crossed
        is_harmless = variable.basis and variable.basis.keeps_span(with_constant)
        expressions += node.args if is_harmless else [node]
    learnt = learnt_expressions(design)
    return not any(text in node.text for node in expressions for text in learnt)
