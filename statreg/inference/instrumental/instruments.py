"""Tests of instruments: their strength, the need for them, and whether they agree.

Each is a Wald test in an auxiliary regression, under the fit's own covariance.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from statreg.design.pairing import ControlFunction, Projection
from statreg.design.source import ModelRows
from statreg.inference import wald
from statreg.inference.covariance import Covariance, Uncertainty
from statreg.inference.estimate import Estimate
from statreg.inference.grouped import estimate_class
from statreg.inference.hypotheses import Restriction
from statreg.inference.two_stage import least_squares, picks_of, regression
from statreg.linalg import Array, triangular
from statreg.solvers import Solution

# Below this first-stage F, t tests miss their level however mild the endogeneity is.
LEAST_F = 15.0
# A first stage that leaves less than this share of a column's squares is exact.
_EXACT = 1e-20
_ALPHA = 0.05
# What a test of the model says if it does not reject, and if it does.
_READINGS = {
    "endogeneity": (
        "No sign that least squares is biased, though the test may have little power.",
        "Least squares differs from two stages: if the instruments are valid, it is biased.",
    ),
    "over-identification": (
        "No sign that the instruments disagree.",
        "The instruments give different estimates: some may affect the response directly.",
    ),
}


class InstrumentTest(NamedTuple):
    """An F test; or, if `df_den` is NaN, a χ² test. `column` is "" for a test of the model."""

    kind: str
    column: str
    name: str
    statistic: float
    df_num: int
    df_den: float
    p: float

    @property
    def label(self) -> str:
        return f"{self.kind} for {self.column}" if self.column else self.kind

    @property
    def reading(self) -> str:
        if not self.df_num and self.kind == "over-identification":
            return "With no instrument to spare, the data cannot test whether they are valid."
        if np.isnan(self.statistic):
            return "This model and covariance leave nothing for the test to see."
        if self.column:
            if self.statistic < LEAST_F:
                return "The instruments are weak: the estimate leans towards least squares'."
            return f"F is above {LEAST_F:g}, so the instruments are not plainly weak."
        return _READINGS[self.kind][self.p < _ALPHA]


@dataclass(frozen=True, eq=False)
class Auxiliary:
    """A regression, with the `tested` columns' coefficients and their covariance."""

    estimate: Estimate
    uncertainty: Uncertainty
    tested: Array

    @classmethod
    def of(cls, rows: ModelRows, solution: Solution, cov: Covariance, chosen: Array) -> Auxiliary:
        estimate = estimate_class(rows.design).solved(rows, solution)
        return cls(estimate, cov.applied(estimate)[1], np.flatnonzero(chosen & estimate.active))

    @property
    def coef(self) -> Array:
        return self.estimate.coef[self.tested]

    @cached_property
    def _picks(self) -> Array:
        return picks_of(np.isin(np.arange(len(self.estimate.coef)), self.tested))

    @cached_property
    def covariance(self) -> Array:
        assert self.uncertainty.matrix is not None
        return self.uncertainty.matrix.between(self._picks)

    @cached_property
    def gram(self) -> Array:
        """The tested columns' cross-products, with the other columns partialled out."""
        assert self.estimate.inverse is not None
        return np.linalg.inv(self.estimate.inverse.matrix.between(self._picks))

    @cached_property
    def chi_squared(self) -> float:
        return Restriction.zeros(self.tested).tested_by(self.estimate.coef, self.uncertainty)

    def test(self, statistic: float | None = None) -> wald.WaldTest:
        """That the tested coefficients are zero; or the same law, for another χ² `statistic`."""
        statistic = self.chi_squared if statistic is None else statistic
        return self.uncertainty.f_test(statistic, len(self.tested), lambda side: side[self.tested])

    def noise(self) -> float:
        """tr(QV), for Q = `gram`: what γᵀQγ would average if the coefficients γ were zero."""
        return float((self.gram * self.covariance).sum())


class Stages:
    """The auxiliary regressions of a fit by two stages. Each is made when it is first used."""

    def __init__(self, fitted: Estimate, cov: Covariance) -> None:
        assert isinstance(projection := fitted.rows.pairing, Projection)
        self.fitted, self.cov, self._projection = fitted, cov, projection
        self.plain = fitted.rows.paired(None)
        self.instruments = self.plain.with_design(projection.other)
        # The places of the instrumented columns that have an estimate.
        self.columns = np.flatnonzero(projection.columns & fitted.active)
        self._picks = picks_of(projection.columns & fitted.active)
        self._slopes = projection.slopes[:, fitted.active[projection.columns]]

    def on_instruments(self, a: float, b: Array) -> Auxiliary:
        """The regression on Z of a e + Db, for the residuals e and the instrumented columns D."""
        rows = self._response(a, b)
        return Auxiliary.of(rows, least_squares(rows), self.cov, rows.design.excluded)

    @cached_property
    def of_residuals(self) -> Auxiliary:
        return self.on_instruments(1.0, np.zeros(len(self.columns)))

    def _response(self, a: float, b: Array) -> ModelRows:
        combined = b @ self._picks - a * self.fitted.coef
        return regression(self.instruments, self.plain.design, a, combined)

    @cached_property
    def first(self) -> list[Auxiliary]:
        return [self.on_instruments(0.0, unit) for unit in np.eye(len(self.columns))]

    @cached_property
    def _fits(self) -> Array:
        """Γ: the first stages' coefficients of the instruments, a column for each."""
        return np.column_stack([stage.coef for stage in self.first])

    @property
    def spare(self) -> int:
        """How many more instruments there are than instrumented columns."""
        return len(self.first[0].tested) - len(self.columns)

    @cached_property
    def weights_apart(self) -> Array:
        """In each row, the b for which Db is one column less its two-stage fit on the others."""
        inverse = np.linalg.pinv(self._unit_fits.T @ self.first[0].gram @ self._unit_fits)
        return inverse / self._sizes

    @cached_property
    def apart(self) -> list[Auxiliary]:
        """The first stages of those."""
        if len(self.columns) == 1:
            return self.first
        return [self.on_instruments(0.0, b) for b in self.weights_apart]

    @cached_property
    def conditional(self) -> list[wald.WaldTest]:
        """Sanderson and Windmeijer's (2016) F: what Z predicts of each column beyond the others."""
        return [self._strength(stage, self.spare + 1) for stage in self.apart]

    @cached_property
    def _sizes(self) -> Array:
        return np.sqrt(np.einsum("ij,ij->j", self._fits, self.first[0].gram @ self._fits))

    @property
    def _unit_fits(self) -> Array:
        return self._fits / self._sizes

    def _strength(self, stage: Auxiliary, count: int) -> wald.WaldTest:
        """The stage's F, on `count` instruments."""
        found = stage.test(np.inf if _is_exact(stage) else None)
        return wald.from_chi_squared(found.fvalue * found.df_num, count, found.df_den)

    def tests(self) -> list[InstrumentTest]:
        if not len(self.columns):
            return []
        names = [self.plain.design.names[at] for at in self.columns]
        found = [
            _of_wald(
                "weak instruments", name, "first-stage F", self._strength(stage, len(stage.tested))
            )
            for name, stage in zip(names, self.first, strict=True)
        ]
        for name, test in zip(names, self.conditional, strict=True) if len(names) > 1 else ():
            found.append(_of_wald("jointly weak instruments", name, "Sanderson-Windmeijer F", test))
        found.append(_of_wald("endogeneity", "", "Wu-Hausman", self._wu_hausman()))
        return [*found, self._over_identification()]

    def _wu_hausman(self) -> wald.WaldTest:
        """Whether the first stages' residuals add to least squares, as a control function."""
        inexact = np.array([not _is_exact(stage) for stage in self.first])
        if not inexact.any() or self.fitted.is_exact:
            return wald.from_chi_squared(np.nan, 0, self.fitted.df_resid)
        rows, width = self._controlled(inexact), self.plain.p
        added = np.arange(rows.p) >= width
        gram = rows.cross_products.hessian.part(added, added)
        # Residuals can be collinear, as are those of schooling and experience given age.
        sizes = np.sqrt(gram.diagonal())
        independent = triangular.ordered_cholesky(gram / np.outer(sizes, sizes))[0]
        if not independent.all():
            inexact[inexact] = independent
            rows = self._controlled(inexact)
        return Auxiliary.of(rows, least_squares(rows), self.cov, np.arange(rows.p) >= width).test()

    def _controlled(self, chosen: Array) -> ModelRows:
        other = self._projection.other
        return self.plain.paired(
            ControlFunction(other, self._picks[chosen].T, self._slopes[:, chosen])
        )

    def _over_identification(self) -> InstrumentTest:
        """Whether the residuals are orthogonal to the instruments that the fit had to spare."""
        name, statistic = "Hansen's J" if self.cov.is_robust else "Sargan", np.nan
        if self.spare and not self.fitted.is_exact:
            statistic = self._hansen() if self.cov.is_robust else self._sargan()
        p = float(special.chdtrc(self.spare, statistic))
        return InstrumentTest("over-identification", "", name, statistic, self.spare, np.nan, p)

    def _sargan(self) -> float:
        """nR² of the residuals on Z, where n leaves out the absorbed levels."""
        fitted, stage = self.fitted, self.of_residuals
        explained = stage.coef @ stage.gram @ stage.coef
        return float((fitted.nobs - fitted.levels_df) * explained / fitted.ssr)

    def _hansen(self) -> float:
        """The least of (γ − Γδ)ᵀV⁻¹(γ − Γδ), where γ regresses the residuals on Z.

        V takes its meat from those residuals themselves, so this is two-step GMM's criterion.
        """
        rows = self._response(1.0, np.zeros(len(self.columns)))
        found = least_squares(rows)
        at_zero = replace(found, coef=np.zeros(rows.p))
        null = Auxiliary.of(rows, at_zero, self.cov, rows.design.excluded)
        if np.isnan(null.chi_squared):
            return np.nan
        factor = triangular.jittered_cholesky(null.covariance)
        both = np.column_stack([self._unit_fits, found.coef[null.tested]])
        return float(
            triangular.triangle(triangular.solve(factor, both, transposed=True))[-1, -1] ** 2
        )


def _is_exact(stage: Auxiliary) -> bool:
    return stage.estimate.ssr <= _EXACT * stage.estimate.rows.cross_products.total


def _of_wald(kind: str, column: str, name: str, test: wald.WaldTest) -> InstrumentTest:
    return InstrumentTest(kind, column, name, test.fvalue, test.df_num, test.df_den, test.pvalue)
