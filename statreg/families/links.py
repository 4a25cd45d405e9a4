"""Links η = g(μ), between the linear predictor and the response's mean."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import special

from statreg.errors import check_choice
from statreg.linalg import Array, PerRow

# Far past any real rate, and small enough that sums of squares of its exponential are finite.
LARGEST_ETA = 300.0
_ROOT_TWO_PI = (2 * np.pi) ** 0.5


@dataclass(frozen=True, repr=False)
class Link:
    """A link, its inverse, and that inverse's slope ∂μ/∂η."""

    name: ClassVar[str]

    def __repr__(self) -> str:
        return repr(self.name)

    def eta(self, mean: Array) -> Array:
        raise NotImplementedError

    def mean(self, eta: Array) -> Array:
        raise NotImplementedError

    def mean_slope(self, eta: Array) -> Array:
        raise NotImplementedError


class Identity(Link):
    name = "identity"

    def eta(self, mean: Array) -> Array:
        return mean

    mean = eta  # type: ignore[assignment]

    def mean_slope(self, eta: Array) -> Array:
        return np.ones_like(eta)


class Log(Link):
    name = "log"

    def eta(self, mean: Array) -> Array:
        return np.log(mean)

    def mean(self, eta: Array) -> Array:
        return np.exp(np.minimum(eta, LARGEST_ETA))

    mean_slope = mean


class Inverse(Link):
    """For a positive mean, which grows without bound as η falls to zero."""

    name = "inverse"

    def eta(self, mean: Array) -> Array:
        return 1 / mean

    def mean(self, eta: Array) -> Array:
        with np.errstate(divide="ignore"):
            return 1 / np.maximum(eta, 0.0)

    def mean_slope(self, eta: Array) -> Array:
        return -np.square(self.mean(eta))


class Outcome(NamedTuple):
    """−log P of a success or a failure, the size of its slope in η, and its curvature."""

    loss: Array
    slope: Array
    curvature: PerRow


class ChanceLink(Link):
    """A link for a mean between 0 and 1."""

    def outcomes(self, eta: Array) -> tuple[Outcome, Outcome]:
        """A success and a failure, to full precision even where μ rounds to 0 or 1."""
        raise NotImplementedError


class Logit(ChanceLink):
    name = "logit"

    def eta(self, mean: Array) -> Array:
        return np.log(mean / (1 - mean))

    def mean(self, eta: Array) -> Array:
        return special.expit(eta)

    def mean_slope(self, eta: Array) -> Array:
        odds = np.exp(-np.abs(eta))
        return odds / np.square(1 + odds)

    def outcomes(self, eta: Array) -> tuple[Outcome, Outcome]:
        curvature = self.mean_slope(eta)
        success = Outcome(np.logaddexp(0, -eta), self.mean(-eta), curvature)
        return success, Outcome(np.logaddexp(0, eta), self.mean(eta), curvature)


class Probit(ChanceLink):
    name = "probit"

    def eta(self, mean: Array) -> Array:
        return special.ndtri(mean)

    def mean(self, eta: Array) -> Array:
        return special.ndtr(eta)

    def mean_slope(self, eta: Array) -> Array:
        return np.exp(-np.square(eta) / 2) / _ROOT_TWO_PI

    def outcomes(self, eta: Array) -> tuple[Outcome, Outcome]:
        # The rarer outcome's chance is the density times Mills's ratio, which cannot underflow.
        size, density = np.abs(eta), self.mean_slope(eta)
        mills = special.erfcx(size / 2**0.5) * (_ROOT_TWO_PI / 2)
        tail = density * mills
        rare_loss, rare_slope = size * size / 2 - np.log(mills / _ROOT_TWO_PI), 1 / mills
        usual_loss, usual_slope = -np.log1p(-tail), density / (1 - tail)

        def outcome(is_rare: Array, signed_eta: Array) -> Outcome:
            slope = np.where(is_rare, rare_slope, usual_slope)
            # The curvature lies between 0 and 1, and is lost to cancellation past |η| = 1e7.
            curvature = np.clip(slope * (slope + signed_eta), 0, 1)
            return Outcome(np.where(is_rare, rare_loss, usual_loss), slope, curvature)

        return outcome(eta < 0, eta), outcome(eta >= 0, -eta)


class CLogLog(ChanceLink):
    """The complementary log-log link: a success is at least one event, at the rate exp η."""

    name = "cloglog"

    def eta(self, mean: Array) -> Array:
        return np.log(-np.log1p(-mean))

    def mean(self, eta: Array) -> Array:
        return -np.expm1(-Log().mean(eta))

    def mean_slope(self, eta: Array) -> Array:
        rate = Log().mean(eta)
        return rate * np.exp(-rate)

    def outcomes(self, eta: Array) -> tuple[Outcome, Outcome]:
        # Below the bound, μ is the rate to every digit, so its logarithm goes on as η does.
        bounded = np.maximum(eta, -LARGEST_ETA)
        rate = Log().mean(bounded)
        chance = -np.expm1(-rate)
        slope = rate * np.exp(-rate) / chance
        curvature = slope * np.maximum(rate / chance - 1, 0)
        success = Outcome(bounded - eta - np.log(chance), slope, curvature)
        return success, Outcome(rate, rate, rate)


LINKS = {link.name: link for link in (Identity(), Log(), Inverse(), Logit(), Probit(), CLogLog())}


def as_link(value: Any, *choices: str) -> Link:
    """The link that a name stands for, if it is among a family's choices."""
    name = value.name if isinstance(value, Link) else value
    check_choice("link", name, choices)
    return LINKS[name]
