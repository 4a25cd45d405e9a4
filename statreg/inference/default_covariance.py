"""The values of `cov=`, and the one that is chosen when it is left out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from statreg.design.rows import Rows
from statreg.errors import InputError, check_choice
from statreg.families import Family, Poisson
from statreg.families.ranges import has_fractional_weights
from statreg.inference.covariance import Covariance, Uncertainty
from statreg.inference.covariance.classical import Classical
from statreg.inference.covariance.hc import HC
from statreg.inference.covariance.quasi import Quasi, overdispersion, quasi_likelihood
from statreg.inference.covariance.sandwich import why_no_sandwich
from statreg.inference.estimate import Estimate
from statreg.inference.instrumental.weakness import allowing_for_weakness
from statreg.inference.inverted.choice import with_own_tests
from statreg.inference.inverted.quantile_tests import widened_as_by_ranks
from statreg.linalg.blocks import Block

# With this many rows for each absorbed level, a learnt shape makes classical errors 5% too small.
_SHORT_PANEL = 10
# Rows of 0 and 1 are not Poisson's counts if those would stay below 2 with less than this chance.
_NO_CHANCE = 0.05


@dataclass(frozen=True)
class Default(Covariance):
    """The classical covariance, unless the data show that it is wrong."""

    is_robust = False
    can_fail = False

    def applied(self, fitted: Estimate) -> tuple[Covariance, Uncertainty]:
        if (why := _why_robust(fitted)) and why_no_sandwich(fitted) is None:
            found = HC(1).estimate(fitted)
            reason = f"Standard errors are robust (HC1), since {why}."
            return HC(1), found._replace(notes=(reason, *found.notes))
        if (test := overdispersion(fitted)) is None:
            found = with_own_tests(fitted, Classical().estimate(fitted))
            return self if found.inversion else Classical(), found
        found = with_own_tests(fitted, quasi_likelihood(fitted, test))
        what = "predictions" if found.matrix is None else "errors, tests and predictions"
        reason = (
            f"The response varies {test.dispersion:.3g} times as much as {fitted.family.name} "
            f"noise allows, so {what} are by quasi-likelihood. cov='classical' gives the "
            "textbook ones."
        )
        return Quasi(), found._replace(notes=(*found.notes, reason))


def _why_robust(fitted: Estimate) -> str | None:
    family = fitted.family
    if fitted.marginal:  # the rows of a group are dependent, which HC1 does not allow for
        return None
    if fitted.rows.is_sampled:
        return "the weights are a survey's"
    # MM and two stages have no likelihood, but a classical covariance of their own.
    if not (fitted.has_likelihood or family.measure == "none" or fitted.is_instrumented):
        return f"{family.name} noise cannot give these responses and weights"
    if (
        _weights_count_rows(family)
        and fitted.rows.is_weighted
        and has_fractional_weights(fitted.rows)
    ):
        return f"{family.name} noise takes a weight for a count of rows, and these are not whole"
    if _is_risk_model(fitted):
        return "the response is only 0 or 1, and varies less than Poisson's counts"
    is_short = fitted.absorbs and fitted.nobs <= _SHORT_PANEL * fitted.levels_df
    if is_short and set(family.learnt) & set(family.shapes):
        return "so few rows a level make the noise seem smaller than it is"
    return None


def _weights_count_rows(family: Family) -> bool:
    """Whether no dispersion, fitted or tested for, would take up the weights' unit."""
    return bool(family.shapes) and not (family.has_dispersion or family.is_location)


def _is_risk_model(fitted: Estimate) -> bool:
    """Whether a Poisson fit is of a yes or no, for its risk ratios (Zou 2004).

    With an offset such rows are events over a time at risk, for which the classical errors hold.
    """
    rows = fitted.rows
    if not isinstance(fitted.family, Poisson) or rows.design.offsets or fitted.is_map:
        return False
    if isinstance(rows, Rows) and rows.distinct.y.max() > 1:
        return False  # which needs no pass
    portable = fitted.with_rows(None)

    def sums(block: Block) -> tuple[int, float]:
        mean = portable.mean(block)
        return int((block.y > 1).any()), float(np.sum(block.w * (np.log1p(mean) - mean)))

    has_more, log_chance = rows.sum(sums)
    return not has_more and log_chance < np.log(_NO_CHANCE)


_BY_NAME: dict[str, Covariance] = {"classical": Classical(), "quasi": Quasi()}
_BY_NAME |= {f"HC{variant}": HC(variant) for variant in range(4)}


def as_covariance(value: Any) -> Covariance:
    if value is None or isinstance(value, Covariance):
        return value or Default()
    try:
        check_choice("cov", value, _BY_NAME)
    except InputError as error:
        raise InputError(f"{error} It may also be None, sr.Cluster(column) or sr.HAC().") from None
    return _BY_NAME[value]


def uncertainty_under(cov: Covariance, fitted: Estimate) -> tuple[Covariance, Uncertainty]:
    """The covariance that `cov` comes to for this fit, and its estimate."""
    if cov.is_robust and fitted.marginal:
        raise InputError(
            "a robust covariance cannot be computed for a fit with random effects, which model the "
            "dependence themselves. Leave out cov= or the random terms."
        )
    chosen, found = cov.applied(fitted)
    if fitted.is_instrumented and not isinstance(cov, Classical):
        found = allowing_for_weakness(fitted, cov if cov.is_robust else chosen, found)
        chosen = cov if found.inversion and not chosen.is_robust else chosen
    if chosen.is_robust:
        found = widened_as_by_ranks(fitted, found)
    # A sandwich mends the coefficients' errors, but a new response's bounds come from the law.
    if chosen.is_robust and (test := overdispersion(fitted)):
        found = found._replace(dispersion=test.dispersion)
    return chosen, found
