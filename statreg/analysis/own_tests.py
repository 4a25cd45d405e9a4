"""Linear combinations under a fit whose own tests are not Wald's, such as Firth's estimate."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from statreg.analysis.answers import Answers
from statreg.fitted import FittedModel
from statreg.inference.estimate import Estimate
from statreg.inference.inversion import Inversion
from statreg.linalg import Array

# Each combination takes several fits. At most this many are inverted, or fewer in a large fit.
_MOST_COMBINATIONS, _MOST_ROWS = 200, 2_000_000
# A value this many standard errors from the estimate is far.
_FAR = 6.0
# A normal deviate this near to its critical value is at it, as far as a refit can tell.
_AT_THE_END = 1e-6
# A term below this share of the sum that it is in is rounding.
_ROUNDING = 1e-9
# A coefficient matters to an answer if it alone would give it this share of its standard error.
_MATTERS = 0.1


class OwnTests(NamedTuple):
    """The fit's own test for some `rows` of a table: each a multiple of an inversion's column."""

    rows: list[int]
    tests: list[tuple[Inversion, int, float]]

    @classmethod
    def of(cls, fit: FittedModel, answers: Answers, gradient: Callable[[int], Array]) -> OwnTests:
        """For linear `answers`, given each one's gradient. It warns if any must do with Wald's."""
        found, lacking = cls.found(fit, answers, gradient)
        if lacking:
            warn_of_wald(fit)
        return found

    @classmethod
    def found(
        cls, fit: FittedModel, answers: Answers, gradient: Callable[[int], Array]
    ) -> tuple[OwnTests, bool]:
        """The same with no warning, and whether one is due."""
        inversion, estimate, found = fit.uncertainty.inversion, fit.estimate, cls([], [])
        if inversion is None:
            return found, False
        wanted = np.flatnonzero(answers.se > 0).tolist()
        lacking = len(wanted) > max(_MOST_COMBINATIONS, len(estimate.coef))
        for row in () if lacking else wanted:
            shifted = gradient(row)
            raw, used = _of_params(estimate, shifted)
            offset = answers.value[row] - shifted @ estimate.coef
            offset *= abs(offset) > _ROUNDING * (np.abs(shifted) @ np.abs(estimate.coef))
            if not inversion.covers[used].any():
                continue
            if len(used) == 1 and not offset:
                test = inversion, int(used[0]), float(raw[used[0]])
            elif can_afford(fit, len(wanted)) and (along := inversion.along(shifted, offset)):
                test = along, 0, 1.0
            else:
                lacking |= rests_on_own_tests(fit, shifted[None], answers.se[[row]])
                continue
            found.rows.append(row)
            found.tests.append(test)
        return found, lacking

    def statistics(self) -> Array:
        """A row for each: the signed statistic, and its p-value."""
        found = [np.multiply(test.test(at), [np.sign(times), 1]) for test, at, times in self.tests]
        return np.reshape(found, (-1, 2))

    def intervals(self, alpha: Array | float) -> Array:
        levels = np.broadcast_to(alpha, len(self.tests)).tolist()
        ends = [
            np.sort(np.multiply(times, test.known_interval(at, level)))
            for (test, at, times), level in zip(self.tests, levels, strict=True)
        ]
        return np.reshape(ends, (-1, 2))

    def amended(self, columns: Array, alpha: float) -> Array:
        """`wald.columns`, with these tests and intervals in place of Wald's."""
        columns[self.rows, 2:4], columns[self.rows, 4:] = self.statistics(), self.intervals(alpha)
        return columns

    def note(self) -> str:
        return note_on(self.tests[0][0]) if self.tests else ""


def note_on(inversion: Inversion) -> str:
    return f"Tests and intervals are by {inversion.label}."


def can_afford(fit: FittedModel, combinations: int) -> bool:
    return combinations <= min(_MOST_COMBINATIONS, max(_MOST_ROWS // fit.nobs, 3))


def p_value(fit: FittedModel, shifted: Array, value: float) -> float:
    """The fit's own test that a linear function, estimated as `value`, is zero. NaN if none."""
    inversion, estimate = fit.uncertainty.inversion, fit.estimate
    size = np.sqrt(fit.uncertainty.variances(shifted[None])[0])
    if inversion is None or not (size > 0 and np.isfinite(value)):
        return np.nan
    if along := inversion.along(shifted / size, (value - shifted @ estimate.coef) / size):
        return along.test(0)[1]
    raw, used = _of_params(estimate, shifted)
    column, mask = used[0], np.isin(np.arange(len(raw)), used)
    test = inversion.of_value(mask, estimate.params[column] - value / raw[column])
    return test.pvalue if test else np.nan


def excess(fit: FittedModel, shifted: Array, value: float, alpha: float) -> float:
    """Positive where that test rejects: a normal deviate, as it is nearer to linear than p.

    A refit far from the estimate is very slow, so a nearer value stands in if it is rejected too.
    """
    near = _FAR * np.sqrt(fit.uncertainty.variances(shifted[None])[0])
    p = p_value(fit, shifted, np.clip(value, -near, near))
    if abs(value) > near and not p < alpha:
        p = p_value(fit, shifted, value)
    found = float(special.ndtri(alpha / 2) - special.ndtri(p / 2))
    return 0.0 if abs(found) < _AT_THE_END else found


def _of_params(estimate: Estimate, shifted: Array) -> tuple[Array, Array]:
    """A combination as one of the user's coefficients, and the places of those that it uses."""
    raw, totals = shifted + shifted[0] * estimate.shift, estimate.totals
    sizes = np.sqrt(totals.column_squares / totals.weight) + np.abs(estimate.shift)
    shares = np.abs(raw) / np.where(estimate.aliased | (sizes == 0), np.inf, sizes)
    return raw, np.flatnonzero(shares > _ROUNDING * shares.max())


def rests_on_own_tests(fit: FittedModel, gradient: Array, se: Array) -> bool:
    """Whether a coefficient that has another test than Wald's matters to any of these errors."""
    if (inversion := fit.uncertainty.inversion) is None:
        return False
    shares = (np.abs(gradient) * fit.bse.to_numpy())[:, inversion.covers]
    return bool((shares > _MATTERS * se[:, None]).any())


def warn_of_wald(fit: FittedModel) -> None:
    if inversion := fit.uncertainty.inversion:
        inversion.warn_of_wald()
