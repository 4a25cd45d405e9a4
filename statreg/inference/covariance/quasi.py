"""Quasi-likelihood (Wedderburn 1974): the family's variance times a dispersion φ from the data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from statreg.design.rows import Rows
from statreg.errors import InputError
from statreg.families.counts import pearson_sums
from statreg.inference.covariance import Covariance, Uncertainty
from statreg.inference.covariance.classical import Classical
from statreg.inference.estimate import Estimate
from statreg.linalg import Array
from statreg.linalg.blocks import Block

# The dispersion test's level. On few df it misses so much that, at 5%, the tests which follow it
# would reject 8% of true nulls.
_LEVEL, _LEVEL_ON_FEW, _FEW_DF = 0.05, 0.1, 50
# Below this φ, which many rows find significant, standard errors are within 5% of the classical.
_LEAST_DISPERSION = 1.1


class PearsonTest(NamedTuple):
    """Pearson's χ², against the hypothesis that the noise varies as the family's law says."""

    statistic: float
    df: float
    # Whether the responses could vary more than that and be seen to, as 0/1 rows cannot.
    applies: bool
    # Sampling weights make the statistic vary this many times as much (Satterthwaite's rule).
    design_effect: float = 1.0
    # The same test, in which a row that expects less than one event counts for that much less.
    discounted: PearsonTest | None = None

    @classmethod
    def of(cls, fitted: Estimate) -> PearsonTest:
        portable = fitted.with_rows(None)

        def sums(block: Block) -> tuple[Array, int]:
            family, eta = portable.family, portable.eta(block)
            squares = np.square(portable.pearson_residuals(block, eta))
            information = family.information(block.y, eta, block.w)
            return pearson_sums(squares, information), int(family.shows_dispersion(block.y))

        with np.errstate(over="ignore"):
            (statistic, counted, shares, squared_shares), shown = fitted.rows.sum(sums)
        df, settings = fitted.df_resid, (bool(shown), fitted.rows.design_effect)
        # By Satterthwaite's rule, unequal shares of χ²₁ add up to this much of one on fewer df.
        scale = shares / squared_shares if squared_shares else 0.0
        discounted = cls(counted * scale, df * shares * scale / fitted.nobs, *settings)
        return cls(float(statistic), df, *settings, discounted)

    @property
    def dispersion(self) -> float:
        return self.statistic / self.df if self.df else np.nan

    @property
    def pvalue(self) -> float:
        return float(
            special.chdtrc(self.df / self.design_effect, self.statistic / self.design_effect)
        )

    @property
    def level(self) -> float:
        return _LEVEL_ON_FEW if self.df < _FEW_DF else _LEVEL

    @property
    def rejects(self) -> bool:
        """Not on the word of a few events in rows with tiny means, as brief exposures have."""
        is_clear = self.applies and self.dispersion > _LEAST_DISPERSION and self.pvalue < self.level
        return is_clear and (self.discounted is None or self.discounted.rejects)


def overdispersion(fitted: Estimate) -> PearsonTest | None:
    """The dispersion test, if the data reject a law that has no parameter to take up the excess."""
    family = fitted.family
    # Beside a smooth, the evidence has learnt the dispersion already.
    if family.noise or family.is_location or family.overdispersion != 1:
        return None
    if isinstance(rows := fitted.rows, Rows) and not family.shows_dispersion(rows.distinct.y):
        return None  # 0/1 rows, which need no pass
    test = PearsonTest.of(fitted)
    return test if test.rejects or (test.dispersion > 0 and is_continuous(fitted)) else None


def is_continuous(fitted: Estimate) -> bool:
    """Whether counts or successes are not whole, so that they have a dispersion of any size."""
    family, rows = fitted.family, fitted.rows
    if fitted.has_likelihood or family.measure != "probability":
        return False
    # A survey's weights say nothing of the responses.
    return bool(rows.sum(lambda block: int(not family.has_likelihood(block.y, 1.0))))


@dataclass(frozen=True)
class Quasi(Covariance):
    """φ (XᵀWX + P)⁻¹ for Pearson's φ, with t and F tests, as R's `quasipoisson` has."""

    is_robust = False

    def estimate(self, fitted: Estimate) -> Uncertainty:
        if fitted.family.has_dispersion or fitted.family.is_location:
            raise InputError(
                f"cov='quasi' is for counts and trials, and {fitted.family.name} noise has a "
                "dispersion of its own. Leave out cov=."
            )
        return quasi_likelihood(fitted, PearsonTest.of(fitted))


def quasi_likelihood(fitted: Estimate, test: PearsonTest) -> Uncertainty:
    found = Classical().estimate(fitted)._replace(dispersion=test.dispersion)
    if found.matrix is None:
        return found
    matrix = fitted.overdispersed(found.matrix, test.dispersion)
    return found._replace(matrix=matrix, df=test.df, label="quasi-likelihood")
