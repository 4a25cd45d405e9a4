"""Heteroscedasticity-consistent covariances (White 1980; MacKinnon and White 1985)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from statreg.errors import InputError, counted, listing
from statreg.families.estimation import unbiasing
from statreg.inference.covariance import Covariance, Uncertainty, by_rows
from statreg.inference.covariance.sandwich import (
    Meat,
    meat_of,
    robust_bread,
)
from statreg.inference.estimate import Estimate
from statreg.linalg.blocks import Block
from statreg.linalg.factored import LEVERAGE_TOLERANCE, one_minus_leverage


@dataclass(frozen=True)
class HC(Covariance):
    """White's covariance for unequal variances, in the variants HC0 to HC3."""

    variant: int

    def estimate(self, fitted: Estimate) -> Uncertainty:
        label, variant = f"HC{self.variant}", self.variant
        if variant >= 2 and fitted.family.is_robust:
            raise InputError(f"{label} is not defined for {fitted.family.name} noise. Use 'HC1'.")
        bread = robust_bread(fitted, label)
        portable = fitted.with_rows(None)

        def sums(block: Block) -> tuple[Meat, list[int]]:
            eta, certain = portable.eta(block), []
            score = portable.scores(block, eta)
            if variant >= 2:
                information = portable.family.information(block.y, eta, block.w)
                remaining = one_minus_leverage(bread, block.X, information)
                if portable.effects:
                    remaining -= portable.effects.variances(block.groups) * information
                is_certain = ~(remaining > LEVERAGE_TOLERANCE)
                if is_certain.any():
                    certain = (block.start + np.flatnonzero(is_certain)).tolist()
                score = score / np.where(is_certain, 1.0, remaining) ** ((variant - 1) / 2)
            return meat_of(block.X.scaled(score), bread), certain

        meat, certain = fitted.rows.sum(sums)
        factor = unbiasing(fitted.nobs, fitted.edf) if variant == 1 else 1.0
        if not certain:
            return by_rows(fitted, bread, meat, label, factor)
        rows = fitted.rows
        kind, places = ("index", rows.index[certain]) if rows.in_memory else ("position", certain)
        where = f"{kind} {listing(places)}"
        warning = (
            f"{label} standard errors are undefined: {counted(len(certain), 'row')} ({where}) with "
            "a leverage of 1. Use 'HC1', or merge the levels that have a single row."
        )
        return Uncertainty(bread.scaled(np.nan), fitted.test_df, label, (), (warning,))
