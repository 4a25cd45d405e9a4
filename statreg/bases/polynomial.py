"""`poly`, `scale` and `center`, as R has them."""

from __future__ import annotations

from copy import copy
from typing import Self

import numpy as np

from statreg import limits
from statreg.bases import Basis, numbered
from statreg.bases.sample import Sample
from statreg.errors import InputError, check_choice, check_count, counted
from statreg.linalg import EPSILON, Array
from statreg.linalg.compensated import two_product

# Beside a smooth, the higher degrees level off within about this share of the range.
_REACH_OF_BENDS = 0.05
# So few distinct values serve as their own quadrature.
_FEW_NODES = 1000


class Polynomial(Basis):
    """`poly(x, degree, raw=False)`: orthonormal polynomials, or with `raw` the powers of x."""

    # Beside a smooth: the range past which the degrees from 2 up go on as straight lines.
    bounds: list[float] | None = None

    def __init__(self, degree: int = 1, raw: bool = False) -> None:
        check_choice("raw", raw, [False, True])
        self.degree, self.raw = check_count("the degree", degree, 0, limits.POLY_DEGREE), raw

    def learn(self, sample: Sample) -> None:
        if self.raw or not self.degree:
            return
        low, high = sample.range()
        self.centre, self.half = (low + high) / 2, (high - low) / 2 or 1.0
        # Points that serve a higher degree serve this one too.
        summary = sample.summary
        if summary.degree < self.degree:
            summary.quadrature, summary.degree = sample.map(self._quadrature), self.degree
        nodes, weights = (np.concatenate(part) for part in zip(*summary.quadrature, strict=True))
        if (distinct := len(np.unique(nodes))) <= self.degree:
            raise InputError(
                f"degree {self.degree} needs {self.degree + 1} distinct values, and the column "
                f"has {counted(distinct, 'distinct value')}. Lower the degree."
            )
        self.alpha, self.norms = _recurrence(nodes, weights, self.degree)

    def _quadrature(self, x: Array) -> tuple[Array, Array]:
        """Gauss quadrature (Golub-Welsch): a few weighted points with the moments of x."""
        unit, size = (x - self.centre) / self.half, self.degree + 1
        few = 4 * size
        if len(unit) <= _FEW_NODES or len(np.unique(unit[:_FEW_NODES])) <= few:
            nodes, counts = np.unique(unit, return_counts=True)
            if len(nodes) <= _FEW_NODES:
                return nodes, counts.astype(float)
        alpha, norms = _recurrence(unit, None, size)
        nodes, vectors = np.linalg.eigh(np.diag(alpha) + np.diag(norms[1:-1], -1))
        return nodes, len(x) * vectors[0] ** 2

    def levelled(self, low: float, high: float) -> Self:
        other = copy(self)
        other.bounds = [low, high]
        return other

    def _about_lines(self) -> tuple[Array, Array]:
        """Each column's slope over the range, and its root mean square about that line."""
        assert self.bounds is not None
        x = np.linspace(self.bounds[0], self.bounds[1], 2 * self.degree + 30)
        columns, x = self._columns(x), x - x.mean()
        slopes = x @ (columns - columns.mean(axis=0)) / (x @ x)
        return slopes, (columns - np.outer(x, slopes)).std(axis=0)

    def bends(self) -> Array:
        """How far each column strays from a straight line over the range."""
        return self._about_lines()[1]

    def apply(self, x: Array) -> Array:  # type: ignore[override]
        if self.bounds is None:
            return self._columns(x)
        low, high = self.bounds
        inside, reach = np.clip(x, low, high), _REACH_OF_BENDS * (high - low)
        if (inside == x).all():
            return self._columns(x)
        held = inside + reach * np.tanh((x - inside) / reach)
        return self._columns(held) + np.outer(x - held, self._about_lines()[0])

    def _columns(self, x: Array) -> Array:
        if self.raw or not self.degree:
            return self._powers(x)
        unit = (x - self.centre) / self.half
        columns = np.empty((self.degree, len(x)))
        previous, current = 0.0, 1 / self.norms[0]
        for k, column in enumerate(columns):
            np.subtract(unit, self.alpha[k], out=column)
            column *= current
            column -= self.norms[k] * previous
            column *= 1 / self.norms[k + 1]
            previous, current = current, column
        return columns.T

    def _powers(self, x: Array) -> Array:
        high = np.cumprod(np.broadcast_to(x, (self.degree, len(x))), axis=0)
        if not np.isfinite(high[-1:]).all():
            raise InputError("the powers overflow. Leave out raw=True, or rescale the column.")
        return high.T

    def rounding(self, x: Array) -> Array | None:  # type: ignore[override]
        if not self.raw or self.bounds:
            return None
        high = self.apply(x).T
        low = np.zeros_like(high)
        for k in range(1, self.degree):
            low[k] = two_product(high[k - 1], x)[1] + low[k - 1] * x
        return low.T

    def fields(self, inputs: int) -> list[str]:
        return numbered(self.degree)

    def keeps_span(self, with_constant: bool) -> bool:
        return (with_constant or self.raw) and self.bounds is None

    def nests_as(self) -> str:
        return "powers" if self.raw else "orthogonal polynomials"


def _recurrence(x: Array, weights: Array | None, degree: int) -> tuple[Array, Array]:
    """Stieltjes' coefficients: norms[k+1] p[k+1] = (x - alpha[k]) p[k] - norms[k] p[k-1]."""
    vector = np.ones(len(x)) if weights is None else np.sqrt(weights)
    alpha, norms = np.empty(degree), np.empty(degree + 1)
    norms[0] = np.linalg.norm(vector)
    previous, current, scratch = np.zeros(len(x)), vector / norms[0], vector
    for k in range(degree):
        previous *= -norms[k]
        previous += np.multiply(x, current, out=scratch)
        alpha[k] = previous @ current
        previous -= np.multiply(alpha[k], current, out=scratch)
        norms[k + 1] = np.linalg.norm(previous)
        previous *= 1 / norms[k + 1]
        previous, current = current, previous
    return alpha, norms


class Scale(Basis):
    """`scale(x, center=True, scale=True)`: minus the mean, over the standard deviation."""

    reach = 1.0

    def __init__(self, center: bool | float = True, scale: bool | float = True, ddof: int = 1):
        self.center, self.scale, self.ddof = center, scale, ddof

    def learn(self, sample: Sample) -> None:
        count, mean, squares = sample.moments()
        self.center = mean if self.center is True else float(self.center)
        if self.scale is True:
            squares += count * (mean - self.center) ** 2
            self.scale = float(np.sqrt(squares / max(count - self.ddof, 1)))
            if self.scale <= 2 * EPSILON * abs(self.center):
                raise InputError("the column is constant, so it has no scale. Leave it out.")
        self.scale = float(self.scale or 1.0)

    def apply(self, x: Array) -> Array:  # type: ignore[override]
        return (x - self.center) / self.scale

    def keeps_span(self, with_constant: bool) -> bool:
        return with_constant


class Center(Scale):
    """`center(x)`: minus the mean."""

    def __init__(self) -> None:
        super().__init__(scale=False)
