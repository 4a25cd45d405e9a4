"""The scales on which a result is given: the link's, the response's, and that of y in log(y)."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from statreg.design.layout import Design
from statreg.errors import InputError
from statreg.families import Family
from statreg.formula import functions
from statreg.formula.calls import Arithmetic
from statreg.formula.nodes import Constant, Node
from statreg.inference.estimate import Estimate
from statreg.linalg import Array, PerRow
from statreg.linalg.blocks import Block
from statreg.linalg.roots import bracketed_roots

SCALES = ("response", "link", "original")

# The base of each logarithm, and what it adds to its argument first.
_LOGARITHMS: dict[Any, tuple[float, float]] = {np.log: (np.e, 0.0), np.log1p: (np.e, 1.0)}
_LOGARITHMS |= {functions.log: (np.e, 0.0), np.log2: (2.0, 0.0), np.log10: (10.0, 0.0)}
# Inverse links under which exp(β) is a ratio. A user's family is known by its means at `_PROBES`.
_RATIOS = {
    "ratio": np.exp,
    "odds ratio": special.expit,
    "hazard ratio": lambda eta: -np.expm1(-np.exp(eta)),
}
_PROBES = np.array([-1.0, 0.0, 1.0])
# The inverse of a user's link is looked for between minus and plus this.
_WIDEST_ETA = 100.0


class Logarithm(NamedTuple):
    """A response that is written as log(y + `added`) / `log_base`."""

    log_base: float
    added: float

    @classmethod
    def of(cls, node: Node) -> Logarithm | None:
        if not isinstance(node, Arithmetic) or node.function not in _LOGARITHMS:
            return None
        (base, added), (inner, *settings) = _LOGARITHMS[node.function], node.args
        for setting in (*settings, *node.keywords.values()):
            if not isinstance(setting, Constant):
                return None
            base = setting.value
        return cls(float(np.log(base)), added + _constant_added(inner))

    def undone(self, logged: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.exp(logged * self.log_base) - self.added


def _constant_added(node: Node) -> float:
    """The c of y + c or y − c."""
    if not isinstance(node, Arithmetic):
        return 0.0
    steps = node.function.steps if isinstance(node.function, functions.Fold) else [node.function]
    if len(node.args) < 2 or any(step not in (np.add, np.subtract) for step in steps):
        return 0.0
    signs = [1, *(1 if step is np.add else -1 for step in steps)]
    terms = zip(signs, node.args, strict=True)
    return sum(
        s * float(a.value)
        for s, a in terms
        if isinstance(a, Constant) and isinstance(a.value, Real)
    )


class Smearing(NamedTuple):
    """Duan's (1983) factor, the mean of exp(residual), as a move in η; and its error's variance."""

    shift: float = 0.0
    variance: float = 0.0

    @classmethod
    def of(cls, fitted: Estimate, design: Design, is_sampled: bool) -> Smearing:
        logarithm = logged(design, fitted.family)
        # A quantile of log(y) is the log of y's own, and needs no factor.
        if fitted.family.target_quantile is not None:
            return cls()
        portable = fitted.with_rows(None)

        def sums(block: Block) -> Array:
            residual = (block.y - portable.mean(block)) * logarithm.log_base
            weights = np.broadcast_to(block.w if is_sampled else 1.0, len(residual))
            powers = [residual**0, residual, residual**2, np.exp(residual), np.exp(2 * residual)]
            return np.array(powers) @ weights

        with np.errstate(over="ignore", invalid="ignore"):
            total = fitted.rows.sum(sums)
            mean, square, factor, factor_square = total[1:] / total[0]
            # The error of the mean residual is in η's variance already, so it is taken off.
            excess = max(factor_square / factor**2 - 1 - (square - mean**2), 0.0)
        unit = logarithm.log_base
        return cls(float(np.log(factor) / unit), float(excess / fitted.nobs / unit**2))


class Scale:
    """The link scale, on which η is given as it is; and the base class of the others."""

    # What the scale's own uncertainty adds to the variance of η.
    variance = 0.0

    def mean(self, eta: Array) -> Array:
        return eta

    def slope(self, eta: Array) -> PerRow:
        return 1.0

    def eta(self, mean: Array) -> Array:
        """The inverse of `mean`; not finite for a value that no η gives."""
        return mean

    def of_responses(self, values: Array) -> Array:
        """Single values of the formula's left side, such as a new one's bounds, on this scale."""
        return values

    def averaged(self, variance: PerRow) -> Scale:
        """The scale of a mean over normal random effects, whose part of η has this variance."""
        return self

    def without_smearing(self) -> Scale:
        """The scale of a single response, as against a mean."""
        return self

    def columns(self, eta: Array, se: Array, critical: PerRow) -> Array:
        """The mean, its standard error by the delta method, and η's interval transformed."""
        se = np.sqrt(se**2 + self.variance) if self.variance else se
        ends = np.sort([self.mean(eta - critical * se), self.mean(eta + critical * se)], axis=0)
        return np.column_stack([self.mean(eta), se * np.abs(self.slope(eta)), *ends])


@dataclass(frozen=True)
class ResponseScale(Scale):
    family: Family

    def mean(self, eta: Array) -> Array:
        return self.family.mean(eta)

    def slope(self, eta: Array) -> PerRow:
        return self.family.mean_slope(eta)

    def eta(self, mean: Array) -> Array:
        if self.family.link is not None:
            return self.family.link.eta(mean)
        # A user's family gives only its inverse link.
        size = (
            np.abs(mean) + _WIDEST_ETA
            if self.family.is_location
            else np.full(len(mean), _WIDEST_ETA)
        )
        eta = bracketed_roots(lambda eta, which: self.mean(eta) - mean[which], -size, size)
        return np.where((self.mean(-size) < mean) != (self.mean(size) <= mean), eta, np.nan)


@dataclass(frozen=True)
class OriginalScale(Scale):
    logarithm: Logarithm
    smearing: Smearing

    @property
    def variance(self) -> float:  # type: ignore[override]
        return self.smearing.variance

    def mean(self, eta: Array) -> Array:
        return self.logarithm.undone(eta + self.smearing.shift)

    def slope(self, eta: Array) -> PerRow:
        return (self.mean(eta) + self.logarithm.added) * self.logarithm.log_base

    def eta(self, mean: Array) -> Array:
        return np.log(mean + self.logarithm.added) / self.logarithm.log_base - self.smearing.shift

    def of_responses(self, values: Array) -> Array:
        return self.logarithm.undone(values)

    def averaged(self, variance: PerRow) -> Scale:
        shift: Any = self.smearing.shift + variance * self.logarithm.log_base / 2
        return OriginalScale(self.logarithm, self.smearing._replace(shift=shift))

    def without_smearing(self) -> Scale:
        return OriginalScale(self.logarithm, Smearing())


def logarithm_of(design: Design, family: Family) -> Logarithm | None:
    """The log on the formula's left side, if the noise is added to it."""
    return Logarithm.of(design.response.node) if family.is_location else None


def logged(design: Design, family: Family) -> Logarithm:
    """The same, for `scale="original"`, which needs one."""
    if logarithm := logarithm_of(design, family):
        return logarithm
    raise InputError(
        f"scale='original' undoes a log in the formula, as in log(y) ~ x, under additive noise. "
        f"This fit has {design.response.label} on the left, under {family.describe()} noise. Use "
        "scale='response'."
    )


class Ratio(NamedTuple):
    """What a difference in η means once it is exponentiated, in the base whose log is given."""

    name: str
    log_base: float = 1.0

    def columns(self, tidy: Array) -> Array:
        """`wald.columns` as ratios. The tests stay, and the error is by the delta method."""
        tidy = tidy.copy()
        with np.errstate(over="ignore", invalid="ignore"):
            tidy[:, [0, 4, 5]] = np.exp(tidy[:, [0, 4, 5]] * self.log_base)
            tidy[:, 1] *= tidy[:, 0] * self.log_base
        return tidy


def ratio_of(design: Design, family: Family) -> Ratio:
    """The ratio that `exponentiate=True` gives, or an error if there is none."""
    if logarithm := logarithm_of(design, family):
        return Ratio("ratio", logarithm.log_base)
    with np.errstate(all="ignore"):
        means = family.mean(_PROBES)
    for name, inverse_link in _RATIOS.items():
        if np.allclose(means, inverse_link(_PROBES)):
            are_counts = inverse_link is np.exp and family.measure == "probability"
            return Ratio("rate ratio" if are_counts else name)
    raise InputError(
        "exponentiate=True needs a log, logit or cloglog link, or a response written as log(y). "
        f"For {design.response.label} under {family.describe()}, exp(b) is not a ratio."
    )
