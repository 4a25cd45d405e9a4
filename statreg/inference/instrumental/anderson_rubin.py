"""Anderson and Rubin's (1949) test, which holds its level however weak the instruments are.

If b is the coefficient of the instrumented column D, then y − Db has nothing to do with the
instruments. So b is tested by the F test of the instruments in the regression of y − Db.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from scipy import special

from statreg.errors import listing
from statreg.inference import wald
from statreg.inference.covariance import Covariance, Uncertainty
from statreg.inference.estimate import Estimate
from statreg.inference.instrumental.instruments import LEAST_F, Auxiliary, Stages
from statreg.inference.inversion import Inversion
from statreg.linalg import TINY, Array

# The ends of an interval are first sought among this many values.
_GRID = 41
_ANGLE_TOLERANCE = 1e-14


class AndersonRubinTest(wald.WaldTest):
    name = "Anderson-Rubin"


@dataclass(eq=False)
class AndersonRubin(Inversion):
    """`of_response(a, b)` tests the instruments in the regression of a e + bD, for residuals e.

    The coefficient β̂ + se tan θ gives the response e cos θ − D se sin θ. So the whole line,
    infinity included, is a half turn of θ.
    """

    covers: Array
    estimate: float
    se: float
    of_response: Callable[[float, float], wald.WaldTest]

    label = "Anderson-Rubin"

    def of_value(self, columns: Array, value: float = 0.0) -> wald.WaldTest | None:
        if not np.array_equal(columns, self.covers):
            return None
        return AndersonRubinTest(*self.of_response(1.0, self.estimate - value))

    def test(self, column: int) -> tuple[float, float]:
        """With several instruments, the statistic is the t that has the same p-value."""
        found = self.of_response(1.0, self.estimate)
        size = -special.stdtrit(found.df_den, found.pvalue / 2)
        size = found.fvalue**0.5 if found.df_num == 1 else size
        return float(np.copysign(size, self.estimate)), found.pvalue

    def interval(self, column: int, alpha: float) -> tuple[float, float]:
        """The least interval that holds every value that is not rejected; NaN if all are."""
        from scipy import optimize

        def excess(angle: float) -> float:
            """Positive where the value is rejected. An indefinite covariance rejects nothing."""
            found = self.of_response(np.cos(angle), -self.se * np.sin(angle))
            return float(np.log(alpha / (np.nan_to_num(found.pvalue, nan=1.0) + TINY)))

        if not excess(np.pi / 2) > 0:
            return -np.inf, np.inf
        angles = np.linspace(-np.pi / 2, np.pi / 2, _GRID)
        values = np.array([*map(excess, angles)])
        inside = angles[values <= 0]
        if not inside.size:
            nearest = np.argmin(values[1:-1]) + 1
            best = optimize.minimize_scalar(excess, bounds=angles[[nearest - 1, nearest + 1]])
            if not best.fun <= 0:
                return np.nan, np.nan
            inside = np.array([best.x])

        def end(accepted: float, rejected: float) -> float:
            angle = optimize.brentq(excess, accepted, rejected, xtol=_ANGLE_TOLERANCE)
            return self.estimate + self.se * np.tan(angle)

        low, high = inside[0], inside[-1]
        return end(low, angles[angles < low][-1]), end(high, angles[angles > high][0])


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The tests of all the responses a e + bD, from the regressions of three of them.

    Their coefficients are linear in (a, b), and a sandwich is quadratic.
    """

    coefs: Array
    # V(e), V(D), and the cross term C in V(a e + bD) = a²V(e) + b²V(D) + 2abC.
    covariances: Array
    # The test of a χ² of 1, which gives the law of any other.
    law: wald.WaldTest

    @classmethod
    def of(cls, stages: Stages) -> Quadratic:
        own, first = stages.of_residuals, stages.first[0]
        size = (own.estimate.ssr / first.estimate.ssr) ** 0.5
        both = stages.on_instruments(1.0, np.array([size]))
        cross = (both.covariance - own.covariance - size**2 * first.covariance) / (2 * size)
        covariances = np.array([own.covariance, first.covariance, cross])
        return cls(np.array([own.coef, first.coef]), covariances, first.test(1.0))

    def __call__(self, a: float, b: float) -> wald.WaldTest:
        V, law = np.tensordot([a * a, b * b, 2 * a * b], self.covariances, 1), self.law
        statistic = wald.inverse_form(np.array([a, b]) @ self.coefs, V)
        return wald.from_chi_squared(statistic * law.fvalue * law.df_num, law.df_num, law.df_den)

    def endogeneity(self, gram: Array) -> float:
        """The squared correlation of the two equations' noise, as the instruments see it."""
        own, first, cross = (self.covariances * gram).sum(axis=(1, 2))
        return float(cross**2 / (own * first)) if own * first > cross**2 else 1.0


def _directly(stages: Stages, a: float, b: float) -> wald.WaldTest:
    return stages.on_instruments(a, np.array([b])).test()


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
    strengths = np.array([test.fvalue for test in stages.conditional])
    quadratic = cache(partial(Quadratic.of, stages))
    if len(names) == 1 and not _is_weak(stages, quadratic):
        return found
    if np.isnan(strengths).any():
        return _warned(
            found,
            f"The instruments may be weak, and this covariance ({found.label}) has no joint test "
            "of them: they are too many, or one rests on a single cluster or row. Tests and "
            "intervals may be far too hopeful.",
        )
    if len(names) > 1:
        weak = [name for name, F in zip(names, strengths, strict=True) if F < LEAST_F]
        warning = (
            f"The instruments are weak for {listing(weak)} (conditional F = {min(strengths):.3g}), "
            "so the estimates lean towards least squares', and tests and intervals are too hopeful."
        )
        return _warned(found, warning) if weak else found
    covers = np.arange(len(fitted.coef)) == stages.columns[0]
    estimate, variance = fitted.coef[covers].item(), found.matrix.diagonal()[covers].item()
    if not variance > 0:
        return found
    of_response = quadratic() if cov.has_fixed_df else partial(_directly, stages)
    test = AndersonRubin(covers, estimate, variance**0.5, of_response)
    note = (
        f"The instruments are too weak for a t test of {names[0]} (first-stage F = "
        f"{strengths[0]:.3g}), so its p-value and interval are Anderson and Rubin's. An infinite "
        "interval means that the data cannot bound it, and an empty one that the instruments "
        "disagree. Standard errors and the other tests are Wald's, and may be too hopeful."
    )
    return found._replace(inversion=test, notes=(*found.notes, note))


def _is_weak(stages: Stages, quadratic: Callable[[], Quadratic]) -> bool:
    """Whether a t test of the one instrumented column could miss its level."""
    first, strength = stages.first[0], stages.conditional[0].fvalue
    if strength == np.inf:
        return False
    strength, count = np.fmin(strength, _effective_f(first)), len(first.tested)
    if strength >= least_strong_f(count, 1.0):
        return False
    return not strength >= least_strong_f(count, quadratic().endogeneity(first.gram))


def _effective_f(first: Auxiliary) -> float:
    """Montiel Olea and Pflueger's (2013): a robust F can be large where two stages are weak."""
    noise = first.noise()
    return float(first.coef @ first.gram @ first.coef) / noise if noise > 0 else np.nan


def _warned(found: Uncertainty, warning: str) -> Uncertainty:
    return found._replace(warnings=(*found.warnings, warning))
