"""Anderson and Rubin's (1949) test, which holds its level however weak the instruments are.

If b is the coefficient of the instrumented column D, then y − Db has nothing to do with the
instruments. So b is tested by the F test of the instruments in the regression of y − Db.
With several instrumented columns, one is tested where the others' coefficients make that least.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import special

from statreg.inference import wald
from statreg.inference.instrumental.instruments import Stages
from statreg.inference.inversion import Inversion
from statreg.inference.satterthwaite import Denominator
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


@dataclass(eq=False)
class EachColumn(Inversion):
    """The tests of several instrumented columns, in their order."""

    parts: list[AndersonRubin]

    label = AndersonRubin.label

    def __post_init__(self) -> None:
        self.covers = np.any([part.covers for part in self.parts], axis=0)

    def of_value(self, columns: Array, value: float = 0.0) -> wald.WaldTest | None:
        return next(filter(None, (part.of_value(columns, value) for part in self.parts)), None)

    def test(self, column: int) -> tuple[float, float]:
        return self.parts[self.covers[:column].sum()].test(column)

    def interval(self, column: int, alpha: float) -> tuple[float, float]:
        return self.parts[self.covers[:column].sum()].interval(column, alpha)


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The tests of all the responses a e + Db, from the regressions of each part and each pair.

    Their coefficients are linear in θ = (a, b), and a sandwich is quadratic: V = Σ θᵢθⱼVᵢⱼ.
    """

    coefs: Array
    # Each Vᵢᵢ, and then each Vᵢⱼ for i < j.
    covariances: Array
    # The test of a χ² of 1, which gives the law of any other.
    law: wald.WaldTest

    @classmethod
    def of(cls, stages: Stages) -> Quadratic:
        parts = [stages.of_residuals, *stages.first]
        covariances = [part.covariance for part in parts]
        # Each is scaled to noise of one size, so that none is lost in the rounding of a pair.
        units = np.diag([(part.estimate.ssr or 1.0) ** -0.5 for part in parts])
        for i, j in combinations(range(len(parts)), 2):
            theta = units[i] + units[j]
            both = stages.on_instruments(theta[0], theta[1:]).covariance
            apart = theta[i] ** 2 * covariances[i] + theta[j] ** 2 * covariances[j]
            covariances.append((both - apart) / (2 * theta[i] * theta[j]))
        coefs = np.array([part.coef for part in parts])
        return cls(coefs, np.array(covariances), _law(stages))

    @cached_property
    def blocks(self) -> Array:
        """Vᵢⱼ at [i, j]."""
        count = len(self.coefs)
        places, upper = np.diag(np.arange(count)), np.triu_indices(count, 1)
        places[upper] = places.T[upper] = np.arange(count, len(self.covariances))
        return self.covariances[places]

    def __call__(self, a: float, b: Array | float) -> wald.WaldTest:
        theta, law = np.append(a, b), self.law
        V = np.tensordot(np.outer(theta, theta), self.blocks, 2)
        statistic = wald.inverse_form(theta @ self.coefs, V)
        return wald.from_chi_squared(statistic * law.fvalue * law.df_num, law.df_num, law.df_den)

    def endogeneity(self, gram: Array, b: Array) -> float:
        """The squared correlation of e and the noise in Db, as the instruments see it."""
        noise = np.tensordot(self.blocks, gram, 2)
        own, first, cross = noise[0, 0], b @ noise[1:, 1:] @ b, noise[0, 1:] @ b
        return float(cross**2 / (own * first)) if own * first > cross**2 else 1.0

    def least(self, span: Array) -> Array:
        """The θ with the least statistic among the combinations of the rows of `span`.

        Under equal variances it is LIML's, an eigenvector. Any other search starts from that.
        """
        from scipy import linalg, optimize

        coefs = span @ self.coefs
        blocks = np.einsum("ai,bj,ijkl->abkl", span, span, self.blocks, optimize=True)
        sizes = np.einsum("aakk->a", blocks) + np.square(coefs).sum(axis=1) + TINY
        precision = np.linalg.pinv(np.einsum("aakl,a->kl", blocks, 1 / sizes), hermitian=True)
        signal, noise = coefs @ precision @ coefs.T, np.tensordot(blocks, precision, 2)

        def statistic(weights: Array) -> tuple[float, Array]:
            """γᵀV⁻¹γ and its gradient, for weights on the eigenvectors."""
            mix = axes @ weights
            half, gamma = np.tensordot(mix, blocks, 1), mix @ coefs
            solved = np.linalg.solve(np.tensordot(mix, half, 1), gamma)
            return gamma @ solved, 2 * (coefs @ solved - half @ solved @ solved) @ axes

        try:
            axes = linalg.eigh(signal, signal + noise)[1]
            best = optimize.minimize(statistic, np.eye(len(axes))[0], jac=True, method="BFGS")
        except (linalg.LinAlgError, ValueError):
            return span[0] * np.nan  # an indefinite covariance
        return axes @ best.x @ span


def _law(stages: Stages) -> wald.WaldTest:
    """The test of a χ² of 1. A sandwich of many instruments is noisy, so its law is Hotelling's.

    That of clusters has their df. That of rows has the variance of a Wishart matrix on
    n(k + 1)/2k df, if the k instruments give the rows equal leverage.
    """
    stage, cov = stages.first[0], stages.cov
    found, count = stage.test(1.0), len(stage.tested)
    if count == 1 or not cov.is_robust or stage.uncertainty.satterthwaite:
        return found
    share = 1.0 if cov.columns else (count + 1) / (2 * count) / stages.fitted.rows.design_effect
    law = Denominator.hotelling(share * found.df_den, count)
    return wald.from_chi_squared(law.scale, count, law.df)


@dataclass(frozen=True, eq=False)
class Profiled:
    """The test of one of several columns, with the others' coefficients where it is least.

    Each of them takes a degree of freedom. The level holds however weak their own instruments are
    (Guggenberger, Kleibergen, Mavroeidis and Chen 2012, for equal variances).
    """

    quadratic: Quadratic
    column: int
    of_response: Callable[[float, Array], wald.WaldTest]

    def __call__(self, a: float, b: float) -> wald.WaldTest:
        parts = np.eye(len(self.quadratic.coefs))
        others = np.delete(parts[1:], self.column, axis=0)
        theta = self.quadratic.least(np.vstack([a * parts[0] + b * parts[1 + self.column], others]))
        test = self.quadratic if np.isnan(theta).any() else self.of_response
        whole = test(theta[0], theta[1:])
        count = whole.df_num - len(others)
        return wald.from_chi_squared(whole.fvalue * whole.df_num, count, whole.df_den)
