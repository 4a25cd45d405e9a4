"""Heteroscedasticity-consistent covariances (White 1980; MacKinnon and White 1985)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from statreg.errors import InputError, counted, listing
from statreg.families.estimation import unbiasing
from statreg.inference.covariance import NO_ERROR, Covariance, Uncertainty
from statreg.inference.covariance.sandwich import (
    Meat,
    meat_of,
    robust_bread,
    sandwich,
    unwhitened_bread,
)
from statreg.inference.covariance.unseen import unseen_variance
from statreg.inference.estimate import Estimate
from statreg.linalg.blocks import Block
from statreg.linalg.factored import LEVERAGE_TOLERANCE, Factored, one_minus_leverage


@dataclass(frozen=True)
class HC(Covariance):
    """White's covariance for unequal variances, in the variants HC0 to HC3."""

    variant: int

    def estimate(self, fitted: Estimate) -> Uncertainty:
        label, df = f"HC{self.variant}", fitted.test_df
        if self.variant >= 2 and fitted.family.is_robust:
            raise InputError(f"{label} is not defined for {fitted.family.name} noise. Use 'HC1'.")
        bread = robust_bread(fitted, label)
        sparse, portable = unwhitened_bread(fitted, bread), fitted.with_rows(None)
        factor = unbiasing(fitted.nobs, fitted.edf) if self.variant == 1 else 1.0
        if sparse or self.variant >= 2:
            # The leverages are needed, or cheap. If none is 1, nothing rests on a single row.
            meat, certain = fitted.rows.sum(partial(self._adjusted, portable, sparse or bread))
            if not certain:
                return Uncertainty(sandwich(fitted, sparse or bread, meat, factor), df, label)
            if self.variant >= 2:
                warning = _undefined(fitted, label, certain)
                return Uncertainty(bread.scaled(np.nan), df, label, warnings=(warning,))
        meat = fitted.rows.sum(lambda b: meat_of(b.X.scaled(portable.scores(b)), bread))
        return by_rows(fitted, bread, meat, label, factor)

    def _adjusted(self, fitted: Estimate, bread: Factored, block: Block) -> tuple[Meat, list[int]]:
        """The meat of the scores over a power of 1 − h, and the places of the rows where h is 1."""
        eta = fitted.eta(block)
        information = fitted.family.information(block.y, eta, block.w)
        remaining = one_minus_leverage(bread, block.X, information)
        if fitted.effects:
            remaining -= fitted.effects.variances(block.groups) * information
        is_certain = ~(remaining > LEVERAGE_TOLERANCE)
        shrinkage = np.where(is_certain, 1.0, remaining) ** (max(self.variant - 1, 0) / 2)
        meat = meat_of(block.X.scaled(fitted.scores(block, eta) / shrinkage), bread)
        return meat, (block.start + np.flatnonzero(is_certain)).tolist()


def by_rows(
    fitted: Estimate, bread: Factored, meat: Meat, label: str, factor: float = 1.0
) -> Uncertainty:
    """The sandwich of a meat that is made of single rows' scores."""
    matrix, unseen = sandwich(fitted, bread, meat, factor), unseen_variance(fitted, bread, meat)
    notes = () if unseen is None else (NO_ERROR,)
    return Uncertainty(matrix, fitted.test_df, label, notes, (), unseen)


def _undefined(fitted: Estimate, label: str, certain: list[int]) -> str:
    rows = fitted.rows
    kind, places = ("index", rows.index[certain]) if rows.in_memory else ("position", certain)
    return (
        f"{label} standard errors are undefined: {counted(len(certain), 'row')} ({kind} "
        f"{listing(places)}) with a leverage of 1. Use 'HC1', or merge the levels that have a "
        "single row."
    )
