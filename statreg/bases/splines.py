"""`bs`, `ns`, `cr` and `cc`. Each is a set of combinations of B-splines."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from formulaic.transforms import cyclic_cubic_spline, natural_cubic_spline

from statreg.bases import Basis, numbered
from statreg.bases.sample import Sample, sorted_quantiles
from statreg.errors import InputError, check_choice, check_count, listing
from statreg.linalg import Array
from statreg.linalg.blocks import spans

_MOST_KNOTS, _MOST_DEGREE = 1_000, 20
# A basis of this many rows stays in the processor's cache while it is combined.
_ROWS_AT_ONCE = 8_192


class _Spline(Basis):
    """What the splines share: bounds, and inner knots that are given or placed by `df`."""

    def __init__(
        self,
        df: int | None = None,
        knots: Any = None,
        *,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        Boundary_knots: Any = None,
    ) -> None:
        if df is not None and knots is not None:
            raise InputError("give df or knots, not both.")
        self.df = df if df is None else check_count("df", df, 1, _MOST_KNOTS)
        self.knots: Any = knots if knots is None else np.sort(np.array(knots, float).ravel())
        given = (lower_bound, upper_bound) if Boundary_knots is None else sorted(Boundary_knots)
        self.bounds: list[Any] = list(given)

    def apply(self, x: Array) -> Array:  # type: ignore[override]
        return np.hstack([self.columns(x[rows]) for rows in spans(len(x), _ROWS_AT_ONCE)]).T

    def columns(self, x: Array) -> Array:
        """The basis, with a row for each of its columns."""
        raise NotImplementedError

    def place_knots(self, sample: Sample, without_knots: int, most_ties: int = 1) -> None:
        """Set the bounds and inner knots. With none of those there are `without_knots` columns."""
        pairs = zip(self.bounds, sample.range(), strict=True)
        low, high = self.bounds = [float(seen if given is None else given) for given, seen in pairs]
        if not low < high:
            raise InputError(f"a spline needs a range of values, but it is {low:g} to {high:g}.")
        if self.knots is None:
            count = check_count("df", self.df or without_knots, without_knots) - without_knots
            self.knots = self.off_bounds(self.quantiles(sample, np.linspace(0, 1, count + 2)[1:-1]))
            return
        outside = self.knots[~((low < self.knots) & (self.knots < high))]
        values, ties = np.unique(self.knots, return_counts=True)
        tied = values[ties > most_ties]
        if len(outside):
            raise InputError(f"knots must lie inside {low:g} to {high:g}, not {listing(outside)}.")
        if len(tied):
            raise InputError(f"the knots repeat {listing(tied)} too often.")

    def off_bounds(self, knots: Array) -> Array:
        """As in R, knots that ties put on a bound move an eighth of the way to the next knot."""
        for bound in self.bounds:
            on_bound = knots == bound
            if on_bound.any() and not on_bound.all():
                gaps = knots[~on_bound] - bound
                knots[on_bound] += gaps[np.argmin(np.abs(gaps))] / 8
            elif on_bound.any():
                self.all_on_bound(bound)
        return knots

    def all_on_bound(self, bound: float) -> None:
        raise InputError(
            f"so many values are tied at {bound:g} that every knot falls there. Give knots=."
        )

    def quantiles(self, sample: Sample, shares: Array) -> Array:
        return sample.quantiles(shares, *self.bounds) if len(shares) else shares

    def b_splines(self, x: Array, degree: int) -> Array:
        """All the B-splines, one to a row. Past the bounds, the end pieces go on."""
        from scipy.interpolate import BSpline as Curves  # slow to import

        low, high = self.bounds
        inner = self.knots[(low < self.knots) & (self.knots < high)]
        ties = [degree + 1, *[1] * len(inner), degree + 1]
        knots, count = np.array([low, *inner, high]).repeat(ties), len(inner) + degree + 1
        splines = Curves.construct_fast(knots, np.eye(count), degree)(x).T
        if len(inner) == len(self.knots):
            return splines
        # Each knot on a bound adds a B-spline of no width, which is zero.
        return np.pad(splines, [((self.knots == low).sum(), (self.knots == high).sum()), (0, 0)])

    def at_bounds(self) -> tuple[Array, Array]:
        """The cubic B-splines' first and second derivatives, with a row for each bound."""
        low, high = self.bounds
        knots = np.array([low, low, *self.knots, high, high])
        slopes, bends = np.zeros((2, 2, len(knots)))
        # Only the three outermost B-splines have a slope or a bend at a bound.
        for end, step in ((0, 1), (1, -1)):
            bound, _, near, far = knots[::step][:4]
            near, far = near - bound, far - bound
            slopes[end, ::step][:2] = -3 / near, 3 / near
            bends[end, ::step][:3] = 6 / near**2, -6 / near**2 - 6 / (near * far), 6 / (near * far)
        return slopes, bends

    def linear_beyond(self, x: Array) -> Array:
        """The cubic B-splines, going on along their tangents past the bounds."""
        inside = np.clip(x, *self.bounds)
        splines = self.b_splines(inside, 3)
        if (x != inside).any():
            beyond = np.array([np.minimum(x - inside, 0), np.maximum(x - inside, 0)])
            splines += self.at_bounds()[0].T @ beyond
        return splines


class BSpline(_Spline):
    """`bs(x, df=None, knots=None, degree=3, include_intercept=False)`, as R's `splines::bs`."""

    reach = 0.0

    def __init__(
        self,
        df: int | None = None,
        knots: Any = None,
        degree: int = 3,
        include_intercept: bool = False,
        *,
        intercept: bool = False,
        **bounds: Any,
    ) -> None:
        self.spans_intercept = bool(intercept or include_intercept)
        super().__init__(df, knots, **bounds)
        self.degree = check_count("the degree", degree, 0, _MOST_DEGREE)

    def learn(self, sample: Sample) -> None:
        self.place_knots(sample, self.degree + self.spans_intercept, max(self.degree, 1))

    def all_on_bound(self, bound: float) -> None:
        """R leaves them there, and the columns that they add are aliased."""

    def columns(self, x: Array) -> Array:
        return self.b_splines(x, self.degree)[not self.spans_intercept :]

    def fields(self, inputs: int) -> list[str]:
        count = len(self.knots) + self.degree + self.spans_intercept
        return numbered(count, first=int(not self.spans_intercept))


class NaturalSpline(_Spline):
    """`ns(x, df=None, knots=None)`, as R's `splines::ns`: cubic, and linear past the bounds."""

    def learn(self, sample: Sample) -> None:
        self.place_knots(sample, 1, most_ties=3)
        slopes, bends = self.at_bounds()
        self.slopes = slopes[:, 1:]
        # The natural constraint: the null space of the second derivatives at the bounds.
        self.unbent = np.linalg.qr(bends[:, 1:].T, mode="complete")[0][:, 2:]

    def columns(self, x: Array) -> Array:
        return self.unbent.T @ self.linear_beyond(x)[1:]

    def fields(self, inputs: int) -> list[str]:
        return numbered(len(self.knots) + 1)


class CubicSpline(_Spline):
    """`cr(x, df=None, knots=None)`: mgcv's cubic regression spline, centred."""

    # The number of columns with no inner knots, and the least that make a curve.
    without_knots, least_df = 1, 2
    # Set by `learn`, so it is false only in a file of format 1, whose columns formulaic made.
    by_b_splines = False
    formulaic_spline = staticmethod(natural_cubic_spline)

    def __init__(
        self, df: int | None = None, knots: Any = None, constraints: str = "center", **bounds: Any
    ) -> None:
        check_choice("constraints", constraints, ["center"])
        if df is None and knots is None:
            raise InputError("give df or knots.")
        if df is not None:
            check_count("df", df, self.least_df, _MOST_KNOTS)
        super().__init__(df, knots, **bounds)

    def learn(self, sample: Sample) -> None:
        self.place_knots(sample, self.without_knots)
        if not len(self.knots):
            raise InputError("it needs a knot between the bounds.")
        if not np.diff(self.knots).all():
            raise InputError("there are too few distinct values for these knots. Lower df.")
        totals = sum(sample.map(self._spline_sums)) @ self._cardinal
        # The sum-to-zero constraint: the null space of the columns' totals.
        self.centring = np.linalg.qr(np.array([totals]).T, mode="complete")[0][:, 1:]
        self.by_b_splines = True

    def quantiles(self, sample: Sample, shares: Array) -> Array:
        distinct = sample.distinct()
        low, high = self.bounds
        return sorted_quantiles(distinct[(low <= distinct) & (distinct <= high)], shares)

    def _spline_sums(self, x: Array) -> Array:
        blocks = spans(len(x), _ROWS_AT_ONCE)
        return np.sum([self._splines(x[rows]).sum(axis=1) for rows in blocks], axis=0)

    def _splines(self, x: Array) -> Array:
        return self.linear_beyond(x)

    def _conditions(self) -> tuple[Array, Array]:
        """The points whose values are the parameters, and what is zero at the bounds."""
        low, high = self.bounds
        return np.array([low, *self.knots, high]), self.at_bounds()[1]

    @cached_property
    def _cardinal(self) -> Array:
        """The B-spline coefficients of each curve that is 1 at one point and 0 at the others."""
        points, zeros = self._conditions()
        zeros = zeros / np.abs(zeros).max(axis=1, keepdims=True)  # free of the units of x
        system = np.vstack([self.b_splines(points, 3).T, zeros])
        return np.linalg.solve(system, np.eye(len(system), len(points)))

    @cached_property
    def _centred(self) -> Array:
        return (self._cardinal @ self.centring).T

    def columns(self, x: Array) -> Array:
        if self.by_b_splines:
            return self._centred @ self._splines(x)
        low, high = self.bounds
        curves = self.formulaic_spline(x, knots=self.knots, lower_bound=low, upper_bound=high)
        return self.centring.T @ np.array(list(curves.values()))

    def fields(self, inputs: int) -> list[str]:
        return numbered(self.centring.shape[1])


class CyclicSpline(CubicSpline):
    """`cc(x, df=None, knots=None, lower_bound=None, upper_bound=None)`: as `cr`, but periodic."""

    without_knots, least_df = 0, 1
    reach = np.inf
    formulaic_spline = staticmethod(cyclic_cubic_spline)

    def _splines(self, x: Array) -> Array:
        low, high = self.bounds
        if ((x < low) | (x > high)).any():
            x = low + (x - low) % (high - low)
        return self.b_splines(x, 3)

    def _conditions(self) -> tuple[Array, Array]:
        # The value, the slope and the bend are the same at both bounds.
        ends = self.b_splines(np.array(self.bounds), 3).T, *self.at_bounds()
        return np.array([self.bounds[0], *self.knots]), np.array([a - b for a, b in ends])
