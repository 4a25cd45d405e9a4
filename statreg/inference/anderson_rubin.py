"""Anderson and Rubin's (1949) test, which holds its level however weak the instruments are.

If b is the coefficient of the instrumented column D, then y − Db has nothing to do with the
instruments. So b is tested by the F test of the instruments in the regression of y − Db.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from statreg.errors import listing
from statreg.inference import wald
from statreg.inference.covariance import Covariance, Uncertainty
from statreg.inference.estimate import Estimate
from statreg.inference.instruments import LEAST_F, Auxiliary, Stages
from statreg.inference.inversion import Inversion
from statreg.linalg import Array
from statreg.linalg.factored import Factored

# The ends of an interval are first sought among this many values.
_GRID = 41
_ANGLE_TOLERANCE = 1e-14


class AndersonRubinTest(wald.WaldTest):
    name = "Anderson-Rubin"


@dataclass(eq=False)
class AndersonRubin(Inversion):
    """`chi_squared(a, b)` is Wald's statistic for the instruments, in the regression of a e + bD.

    With e the residuals, the coefficient β̂ + se tan θ gives the response e cos θ − D se sin θ. So
    the whole line, infinity included, is a half turn of θ.
    """

    covers: Array
    estimate: float
    se: float
    chi_squared: Callable[[float, float], float]
    # The test of a χ² of 1, which gives the law of any other.
    law: wald.WaldTest

    label = "Anderson-Rubin"

    def of_value(self, columns: Array, value: float = 0.0) -> wald.WaldTest | None:
        return self._at(value) if np.array_equal(columns, self.covers) else None

    def _at(self, value: float) -> wald.WaldTest:
        return self._of(self.chi_squared(1.0, self.estimate - value))

    def _of(self, statistic: float) -> wald.WaldTest:
        law = self.law
        scaled = statistic * law.fvalue * law.df_num
        return AndersonRubinTest(*wald.from_chi_squared(scaled, law.df_num, law.df_den))

    def test(self, column: int) -> tuple[float, float]:
        found = self._at(0.0)
        size = -special.stdtrit(found.df_den, found.pvalue / 2)
        size = found.fvalue**0.5 if found.df_num == 1 else size
        return float(np.copysign(size, self.estimate)), found.pvalue

    def interval(self, column: int, alpha: float) -> tuple[float, float]:
        """The least interval that holds every value that is not rejected; NaN if all are."""
        from scipy import optimize

        def excess(angle: float) -> float:
            return self._of(self.chi_squared(np.cos(angle), -self.se * np.sin(angle))).fvalue - most

        df = self.law.df_num, self.law.df_den
        most = (
            special.fdtri(*df, 1 - alpha)
            if df[1] < np.inf
            else special.chdtri(df[0], alpha) / df[0]
        )
        if not excess(np.pi / 2) > 0:
            return -np.inf, np.inf
        angles = np.linspace(-np.pi / 2, np.pi / 2, _GRID)
        values = np.array([*map(excess, angles)])
        inside = angles[values <= 0]
        if not inside.size:
            nearest = np.nanargmin(values[1:-1]) + 1
            best = optimize.minimize_scalar(excess, bounds=angles[[nearest - 1, nearest + 1]])
            if not best.fun <= 0:
                return np.nan, np.nan
            inside = np.array([best.x])
        brackets = (
            (angles[angles < inside[0]][-1], inside[0]),
            (inside[-1], angles[angles > inside[-1]][0]),
        )
        lower, upper = (optimize.brentq(excess, *ends, xtol=_ANGLE_TOLERANCE) for ends in brackets)
        return self.estimate + self.se * np.tan(lower), self.estimate + self.se * np.tan(upper)


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The regressions of all the responses a e + bD, from three of them.

    Their coefficients are linear in (a, b), and a sandwich is quadratic.
    """

    coefs: Array
    # V(e), V(D), and the cross term C in V(a e + bD) = a²V(e) + b²V(D) + 2abC.
    covariances: Array

    @classmethod
    def of(cls, stages: Stages) -> Quadratic:
        own, first = stages.on_instruments(1.0, np.zeros(1)), stages.first[0]
        size = (own.noise() / first.noise()) ** 0.5
        both = stages.on_instruments(1.0, np.array([size]))
        cross = (both.covariance - own.covariance - size**2 * first.covariance) / (2 * size)
        return cls(
            np.array([own.coef, first.coef]), np.array([own.covariance, first.covariance, cross])
        )

    def __call__(self, a: float, b: float) -> float:
        V = np.tensordot([a * a, b * b, 2 * a * b], self.covariances, 1)
        return wald.inverse_form(np.array([a, b]) @ self.coefs, V)

    def endogeneity(self, gram: Array) -> float:
        """The squared correlation of the two equations' noise, as the instruments see it."""
        own, first, cross = (self.covariances * gram).sum(axis=(1, 2))
        return float(min(cross**2 / (own * first), 1.0))


def _directly(stages: Stages, a: float, b: float) -> float:
    return stages.on_instruments(a, np.array([b])).chi_squared


def least_strong_f(instruments: int, endogeneity: float) -> float:
    """The first-stage F from which a t test at 5% keeps near its level.

    Its distortion grows with r²/F, for the correlation r of the two equations' noise, and with
    the number of instruments. For one and r = 1, this is near Lee et al.'s (2022) 104.7.
    """
    return LEAST_F + 20 * (instruments + 4) * endogeneity


def allowing_for_weakness(fitted: Estimate, cov: Covariance, found: Uncertainty) -> Uncertainty:
    """A fit's uncertainty, with Anderson and Rubin's test if its instruments are weak."""
    stages = Stages(fitted, cov)
    if found.matrix is None or not len(stages.columns) or fitted.is_exact:
        return found
    names = [fitted.rows.design.names[at] for at in stages.columns]
    strengths = [test.fvalue for test in stages.conditional]
    if np.isnan(strengths).any():
        return _warned(
            found,
            f"The instruments' strength cannot be tested under this covariance ({found.label}), as "
            "when they outnumber the clusters. If they are weak, the tests are far too hopeful.",
        )
    if len(names) > 1:
        weak = [name for name, F in zip(names, strengths, strict=True) if F < LEAST_F]
        warning = (
            f"The instruments are weak for {listing(weak)} (conditional F = {min(strengths):.3g}), "
            "so the estimates lean towards least squares', and tests and intervals are too hopeful."
        )
        return _warned(found, warning) if weak else found
    test = _if_weak(stages, found.matrix)
    if test is None:
        return found
    note = (
        f"The instruments are too weak for a t test of {names[0]} (first-stage F = "
        f"{strengths[0]:.3g}), so its p-value and interval are Anderson and Rubin's. An infinite "
        "interval means that the data cannot bound it, and an empty one that the instruments "
        "disagree. Standard errors and the other tests are Wald's, and may be too hopeful."
    )
    return found._replace(inversion=test, notes=(*found.notes, note))


def _if_weak(stages: Stages, matrix: Factored) -> AndersonRubin | None:
    first, column = stages.first[0], stages.columns[0]
    strength, count = stages.conditional[0].fvalue, len(first.tested)
    if strength < np.inf:
        strength = min(strength, _effective_f(first))
    if strength >= least_strong_f(count, 1.0):
        return None
    quadratic, variance = Quadratic.of(stages), matrix.diagonal()[column]
    if strength >= least_strong_f(count, quadratic.endogeneity(first.gram)) or not variance > 0:
        return None
    # HAC's prewhitening and lags depend on the response, so it is not quadratic.
    statistic = partial(_directly, stages) if stages.cov.is_serial else quadratic
    covers = np.arange(len(stages.fitted.coef)) == column
    estimate = float(stages.fitted.coef[column])
    return AndersonRubin(covers, estimate, variance**0.5, statistic, first.test(1.0))


def _effective_f(first: Auxiliary) -> float:
    """Montiel Olea and Pflueger's (2013): a robust F can be large where two stages are weak."""
    return float(first.coef @ first.gram @ first.coef) / first.noise()


def _warned(found: Uncertainty, warning: str) -> Uncertainty:
    return found._replace(warnings=(*found.warnings, warning))
