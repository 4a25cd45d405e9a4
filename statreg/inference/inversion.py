"""Tests that stand in for Wald's, and the intervals that come from inverting them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from statreg.errors import InputError, check_number, listing, warn
from statreg.inference.estimate import Estimate
from statreg.inference.wald import WaldTest
from statreg.linalg import Array

# A saved fit has no rows to invert a test on, so it keeps the intervals that are in common use.
SAVED_ALPHAS = (0.2, 0.1, 0.05, 0.01)


class Inversion(ABC):
    """A test of single coefficients. An interval holds the values that it does not reject.

    The coefficients are the user's own, as in `Estimate.params`. Nothing is computed until it is
    asked for, and nothing twice.
    """

    # The method, as the summary and tables name it: "profile likelihood".
    label: str
    # The mask of the coefficients that it tests. The others keep Wald's test.
    covers: Array

    @abstractmethod
    def test(self, column: int) -> tuple[float, float]:
        """That the coefficient is zero: a signed statistic on the scale of t, and its p-value."""

    @abstractmethod
    def interval(self, column: int, alpha: float) -> tuple[float, float]:
        """The lower and the upper end, either of which may be infinite."""

    def warn_of_wald(self) -> None:
        warn(
            f"The fit's own tests and intervals are by {self.label}, but Wald's stand in for some "
            "here, and may be too hopeful."
        )

    def along(self, combination: Array, offset: float) -> Inversion | None:
        """The test of cᵀ`coef` + offset, as that of a coefficient 0, if this method has one."""
        return None

    def of_value(self, columns: Array, value: float = 0.0) -> WaldTest | None:
        """That the coefficient which a mask chooses has a value, if Wald's test must give way."""
        return None

    @cached_property
    def tests(self) -> Array:
        """`test`, in a row for each coefficient that is covered."""
        return np.reshape([self.test(int(at)) for at in np.flatnonzero(self.covers)], (-1, 2))

    @cached_property
    def _found(self) -> dict[tuple[int, float], tuple[float, float]]:
        return {}

    def known_interval(self, column: int, alpha: float) -> tuple[float, float]:
        """`interval`, remembered."""
        if (column, alpha) not in self._found:
            self._found[column, alpha] = self.interval(column, alpha)
        return self._found[column, alpha]

    def intervals(self, alpha: float) -> Array:
        """`interval`, in a row for each coefficient that is covered."""
        check_number("alpha", alpha, 0, 1)
        ends = [self.known_interval(int(at), alpha) for at in np.flatnonzero(self.covers)]
        return np.reshape(ends, (-1, 2))

    def for_saving(self) -> SavedInversion:
        ends = np.array([self.intervals(alpha) for alpha in SAVED_ALPHAS])
        return SavedInversion(self.label, self.covers, self.tests, np.array(SAVED_ALPHAS), ends)


class LinearInversion(Inversion):
    """A test of any linear function of the shifted coefficients, given with its estimate."""

    fitted: Estimate

    @abstractmethod
    def test_of(self, combination: Array, estimate: float) -> tuple[float, float]: ...

    @abstractmethod
    def interval_of(
        self, combination: Array, estimate: float, alpha: float
    ) -> tuple[float, float]: ...

    def _coefficient(self, column: int) -> tuple[Array, float]:
        combination = np.zeros(len(self.covers)) if column else -self.fitted.shift
        combination[column] = 1.0
        return combination, self.fitted.params[column]

    def test(self, column: int) -> tuple[float, float]:
        return self.test_of(*self._coefficient(column))

    def interval(self, column: int, alpha: float) -> tuple[float, float]:
        return self.interval_of(*self._coefficient(column), alpha)

    @abstractmethod
    def as_joint(self, statistic: float, p: float) -> WaldTest:
        """A test's result, in the form that joint tests have."""

    def of_value(self, columns: Array, value: float = 0.0) -> WaldTest | None:
        # Dropping a column is not the same as a coefficient of 0 if it frees an aliased one.
        if columns.sum() != 1 or not self.covers[columns].all() or self.fitted.aliasing.null.size:
            return None
        combination, estimate = self._coefficient(int(columns.argmax()))
        return self.as_joint(*self.test_of(combination, estimate - value))

    def along(self, combination: Array, offset: float) -> Inversion:
        return _Along(self.label, self, combination, combination @ self.fitted.coef + offset)


@dataclass(eq=False)
class _Along(Inversion):
    label: str
    whole: LinearInversion
    combination: Array
    estimate: float

    def test(self, column: int) -> tuple[float, float]:
        return self.whole.test_of(self.combination, self.estimate)

    def interval(self, column: int, alpha: float) -> tuple[float, float]:
        return self.whole.interval_of(self.combination, self.estimate, alpha)


class SavedTest(WaldTest):
    name = "Saved"


@dataclass(eq=False)
class SavedInversion(Inversion):
    """The tests, and the intervals' `ends` at each of some `alphas`."""

    label: str
    covers: Array
    statistics: Array
    alphas: Array
    ends: Array
    df: float = np.inf

    def test(self, column: int) -> tuple[float, float]:
        return tuple(self.statistics[self.covers[:column].sum()])

    def of_value(self, columns: Array, value: float = 0.0) -> WaldTest | None:
        if columns.sum() != 1 or not self.covers[columns].all() or value:
            return None
        statistic, p = self.test(int(columns.argmax()))
        return SavedTest(statistic**2, p, 1, self.df)

    def interval(self, column: int, alpha: float) -> tuple[float, float]:
        same = np.flatnonzero(np.isclose(self.alphas, alpha, rtol=1e-9, atol=0))
        if not same.size:
            raise InputError(
                f"a saved fit holds its intervals by {self.label} for alpha = "
                f"{listing(self.alphas.tolist())}, as others need the training rows. Fit it again, "
                "or use conf_int(alpha, method='wald')."
            )
        return tuple(self.ends[same[0], self.covers[:column].sum()])
