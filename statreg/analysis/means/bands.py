"""The bands around a fitted curve that `invert` inverts: how far each is from holding an η."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from statreg.analysis import own_tests
from statreg.analysis.answers import Answers
from statreg.analysis.means.averages import new_group_variances, population_scale
from statreg.analysis.means.curve import Curves
from statreg.errors import InputError, check_choice, check_number
from statreg.fitted import FittedModel
from statreg.inference import wald
from statreg.inference.intervals import noise_bounds
from statreg.inference.mixed import prediction_df
from statreg.inference.scales import Scale
from statreg.linalg import Array

# A test that refits is made at every so many of the search's points. A curve's tests then cost
# as much as this many intervals of a linear combination.
_THINNING, _INTERVALS_A_CURVE = 16, 8


@dataclass(frozen=True, eq=False)
class Band:
    """Wald's confidence band, and the base class of the others. `scale` is that of the y sought."""

    curves: Curves
    scale: Scale
    alpha: float

    @property
    def fit(self) -> FittedModel:
        return self.curves.grid.fit

    def note(self) -> str:
        return "Intervals invert the confidence band."

    def ends(self, answers: Answers) -> tuple[Array, Array]:
        eta, se, df = answers
        half = wald.critical_value(self.alpha, df) * np.sqrt(se**2 + self.scale.variance)
        return eta - half, eta + half

    def miss(self, cells: Array, x: Array, eta: Array) -> Array:
        """In each cell at its x, a number that is positive where the band does not hold its η."""
        return self._gap(self.curves.at(cells, x), eta)

    def scan(self, cell: int, eta: float) -> tuple[Array, Array]:
        """Points all along one curve, and `miss` at each."""
        searched = Answers(*(part[cell] for part in self.curves.searched))
        return self.curves.points, self._gap(searched, eta)

    def _gap(self, answers: Answers, eta: Any) -> Array:
        low, high = self.ends(answers)
        return np.maximum(low - eta, eta - high)


class OwnBand(Band):
    """The values that the fit's own test does not reject, where that is not Wald's."""

    def note(self) -> str:
        assert self.fit.uncertainty.inversion is not None
        return f"Intervals are by {self.fit.uncertainty.inversion.label}."

    def miss(self, cells: Array, x: Array, eta: Array) -> Array:
        averages = self.curves.averages(cells, x)
        rows = averages.whole_rows(np.arange(len(x))).to_array()
        gaps = rows @ self.fit.estimate.coef + averages.offset - eta
        tested = zip(rows, gaps, strict=True)
        return np.array([own_tests.excess(self.fit, row, gap, self.alpha) for row, gap in tested])

    def scan(self, cell: int, eta: float) -> tuple[Array, Array]:
        every = self.curves.points
        chosen = np.unique(np.r_[: len(every) : _THINNING, len(every) - 1, *np.nonzero(every == 0)])
        miss = self.miss(np.full(len(chosen), cell), every[chosen], np.full(len(chosen), eta))
        # A refit that fails, far from the estimate, must not pass for the end of the domain.
        failed = np.isnan(miss) & np.isfinite(self.curves.searched.value[cell, chosen])
        return every[chosen[~failed]], miss[~failed]


@dataclass(frozen=True, eq=False)
class PredictionBand(Band):
    """That of a new response of some `weight`, in a new group of each random term."""

    weight: float
    group_variances: Array

    def note(self) -> str:
        return "Intervals invert the prediction band."

    def ends(self, answers: Answers) -> tuple[Array, Array]:
        fit, (eta, se, df) = self.fit, answers
        family, response = fit.estimate.family_for_prediction(), fit.predictor.scale("response")
        with np.errstate(all="ignore"):
            if self.group_variances.size:
                se, df = self._in_a_new_group(se, df)
            bounds = noise_bounds(family, fit.uncertainty, eta, se, df, self.weight, self.alpha)
            low, high = (response.eta(bound) for bound in bounds)
        # Under a log link, a lower bound may be below every mean.
        low = np.where(np.isnan(low) & (bounds[0] < 0), -np.inf, low)
        return tuple(np.sort([low, high], axis=0))

    def _in_a_new_group(self, se: Array, df: Array) -> tuple[Array, Array]:
        fit, unseen = self.fit, self.group_variances
        total = se**2 + unseen.sum()
        if fit.uncertainty.satterthwaite:
            levels = [len(term.levels) for term in fit.design.random]
            df = prediction_df(total, se**2, df, unseen[:, None], levels, fit.uncertainty.df)
        return np.sqrt(total), df


def band_of(curves: Curves, count: int, kind: str, weights: Any, scale: str, alpha: float) -> Band:
    """The band for `invert`'s arguments, and `count` values of y."""
    check_choice("kind", kind, ["mean", "prediction"])
    fit = curves.grid.fit
    chosen, inversion = population_scale(fit, scale), fit.uncertainty.inversion
    if kind == "prediction":
        _check_prediction(fit, weights)
        own_tests.warn_of_wald(fit)
        unseen = new_group_variances(fit, "kind='prediction'")
        return PredictionBand(curves, chosen.without_smearing(), alpha, weights or 1.0, unseen)
    if weights is not None:
        raise InputError("weights= goes with kind='prediction'. They do not change a mean.")
    takes_combinations = inversion and inversion.along(np.ones(len(fit.estimate.coef)), 0.0)
    cost = _INTERVALS_A_CURVE * curves.count * count
    if takes_combinations and own_tests.can_afford(fit, cost):
        return OwnBand(curves, chosen, alpha)
    own_tests.warn_of_wald(fit)
    return Band(curves, chosen, alpha)


def _check_prediction(fit: FittedModel, weights: Any) -> None:
    family = fit.family
    if family.measure == "probability" or not family.has_quantiles:
        raise InputError("kind='prediction' needs a continuous response. Use kind='mean'.")
    if absorbed := fit.design.absorbed_terms:
        name = absorbed[0].label
        raise InputError(
            f"kind='prediction' needs the level of {name!r} that the reading is from. Write "
            f"C({name}) among the terms and set it in at=."
        )
    if weights is not None:
        check_number("weights", weights)
    elif fit.spec.weights and not fit.predictor.is_sampled:
        raise InputError("the fit is weighted, so the band depends on y's weight. Pass weights=.")
