"""A fit's own test and interval for f(N/D), where N and D are linear in the coefficients.

N/D is r just where N − rD is zero, which is a linear constraint. So the interval holds each r that
the fit's own test of it does not reject (Fieller 1954), and a monotone f carries the ends over.
"""

from __future__ import annotations

import ast
from typing import NamedTuple

import numpy as np
from scipy import special

from statreg.analysis import own_tests
from statreg.analysis.answers import Answers
from statreg.fitted import FittedModel
from statreg.inference.expressions import evaluate
from statreg.linalg import Array
from statreg.linalg.roots import bracketed_roots

# r is r̂ + se tan θ, so that half a turn covers the whole line. f is looked at in these places.
_ANGLES = np.linspace(-np.pi / 2, np.pi / 2, 129)


class Linear(NamedTuple):
    """A linear function's estimate, and its gradient by the shifted coefficients."""

    value: float
    gradient: Array

    @classmethod
    def of(cls, tree: ast.expr, fit: FittedModel) -> Linear:
        found = evaluate(tree, fit.estimate.params)
        raw = found.gradient(len(fit.estimate.params))
        return cls(found.value, raw - raw[0] * fit.estimate.shift)


def inverted(fit: FittedModel, tree: ast.expr, alpha: float) -> Array | None:
    """The statistic, p-value and ends of an expression; None if it has no such form or test."""
    if (parts := _split(tree, fit.estimate.params)) is None:
        return None
    outer, ratio = parts[0], Ratio(fit, *(Linear.of(part, fit) for part in parts[1:]))

    def f(values: Array, *_: Array) -> Array:
        return np.array([evaluate(outer, np.array([r])).value for r in values])

    if np.isnan(ends := ratio.interval(alpha)).any():
        return None
    points = ratio.estimate + ratio.se * np.tan(_ANGLES)
    within = f(np.r_[ends[0], points[(ends[0] < points) & (points < ends[1])], ends[1]])
    with np.errstate(invalid="ignore"):
        rises = np.diff(within)
    if np.isnan(within).any() or ((rises > 0).any() and (rises < 0).any()):
        return None
    p, values = np.nan, f(points)  # Where f is never zero, there is nothing to test.
    if f(np.zeros(1)) == 0:
        p = ratio.p_value(0.0)
    elif (steps := np.flatnonzero(np.sign(values[:-1]) * np.sign(values[1:]) < 0)).size == 1:
        p = ratio.p_value(bracketed_roots(f, points[steps], points[steps + 1])[0])
    size = -special.stdtrit(fit.uncertainty.df, p / 2)
    statistic = np.copysign(size, f(np.array([ratio.estimate]))[0])
    return np.array([statistic, p, *np.sort(within[[0, -1]])])


class Ratio:
    def __init__(self, fit: FittedModel, top: Linear, bottom: Linear) -> None:
        self.fit, self.top, self.bottom = fit, top, bottom
        self.estimate = top.value / bottom.value
        gradient = (top.gradient - self.estimate * bottom.gradient) / bottom.value
        self._answers = Answers.by_delta_method(fit, np.array([self.estimate]), gradient[None])
        self.se = self._answers.se[0]

    def p_value(self, r: float) -> float:
        return own_tests.p_value(self.fit, *self._constraint(r))

    def _constraint(self, r: float) -> tuple[Array, float]:
        """The gradient of N − rD, and its estimate."""
        top, bottom = self.top, self.bottom
        return top.gradient - r * bottom.gradient, top.value - r * bottom.value

    def interval(self, alpha: float) -> Array:
        """The least interval that holds all that is not rejected; NaN if there is no test."""
        if not self.bottom.gradient.any():
            own = own_tests.OwnTests.found(self.fit, self._answers, lambda _: self.top.gradient)[0]
            return own.intervals(alpha)[0] if own.rows else np.full(2, np.nan)

        def excess(angles: Array, *_: Array) -> Array:
            ratios = self.estimate + self.se * np.tan(angles)
            return np.array(
                [own_tests.excess(self.fit, *self._constraint(r), alpha) for r in ratios]
            )

        # A ratio can be infinite if its denominator can be zero.
        if np.isnan(at_infinity := excess(_ANGLES[-1:])[0]):
            return np.full(2, np.nan)
        if at_infinity <= 0:
            return np.array([-np.inf, np.inf])
        angles = bracketed_roots(excess, np.zeros(2), _ANGLES[[0, -1]])
        return self.estimate + self.se * np.tan(angles)


def _split(node: ast.expr, params: Array) -> tuple[ast.expr, ast.expr, ast.expr] | None:
    """f, as an expression in the coefficient at place 0; N; and D, which may be 1."""

    def is_linear(part: ast.expr) -> bool:
        return evaluate(part, params).is_linear

    def is_constant(part: ast.expr) -> bool:
        return not evaluate(part, params).slopes

    if is_linear(node):
        return ast.Name("_0"), node, ast.Constant(1.0)
    match node:
        case ast.BinOp(left, ast.Div(), right) if is_linear(left) and is_linear(right):
            return ast.Name("_0"), left, right
        case ast.BinOp(left, op, right) if is_constant(right) and (inner := _split(left, params)):
            return ast.BinOp(inner[0], op, right), *inner[1:]
        case ast.BinOp(left, op, right) if is_constant(left) and (inner := _split(right, params)):
            return ast.BinOp(left, op, inner[0]), *inner[1:]
        case ast.UnaryOp(sign, operand) if inner := _split(operand, params):
            return ast.UnaryOp(sign, inner[0]), *inner[1:]
        case ast.Call(function, [argument]) if inner := _split(argument, params):
            return ast.Call(function, [inner[0]], []), *inner[1:]
    return None
