"""Which test gives a coefficient its p-value and interval, by default or on request."""

from __future__ import annotations

import numpy as np

from statreg.errors import InputError
from statreg.inference.covariance import Uncertainty
from statreg.inference.estimate import Estimate
from statreg.inference.inversion import Inversion
from statreg.inference.inverted.profile import Profile
from statreg.inference.inverted.quantile_tests import rank_inversion, with_rank_inversion
from statreg.inference.inverted.rank_scores import RankInversion

# By default, as many coefficients are profiled as take about ten seconds, in multiplications.
_MOST_WORK = 2e9
# What a pass costs besides its cross-products: for each row, for each call, and on Dask.
_A_ROW, _A_PASS, _A_DASK_PASS = 400, 1e6, 4e8
_ROOTS = (
    "A profiled coefficient's statistic is the signed root of its penalised likelihood ratio, and "
    "not its estimate over its standard error."
)


def with_own_tests(fitted: Estimate, usual: Uncertainty) -> Uncertainty:
    """A model-based uncertainty, with another test than Wald's where that is known to fail."""
    if fitted.is_map or usual.matrix is None:
        return usual
    if fitted.penalty.jeffreys and not fitted.marginal:
        return _with_profile(fitted, usual)
    return usual if fitted.family.is_smooth else with_rank_inversion(fitted, usual)


def _with_profile(fitted: Estimate, usual: Uncertainty) -> Uncertainty:
    """Every coefficient's profile; or, in a large fit, those of the ones that separate."""
    rows, width = fitted.rows, fitted.rows.dense_width
    work = rows.n * (width**2 + _A_ROW) + width**3 + (_A_PASS if rows.in_memory else _A_DASK_PASS)
    choices = fitted.active, fitted.active & (fitted.divergence != 0), np.zeros(rows.p, bool)
    covers = next(mask for mask in choices if mask.sum() * work <= _MOST_WORK)
    if covers.sum() < fitted.active.sum():
        which = "the coefficients that do not separate" if covers.any() else "its coefficients"
        note = (
            f"The fit is too large to profile quickly, so {which} have Wald's tests and intervals. "
            "conf_int(method='profile') profiles them all."
        )
        usual = usual._replace(notes=(*usual.notes, note))
    profile = Profile(fitted, covers, _dispersion(usual), usual.df)
    return (
        usual._replace(inversion=profile, notes=(*usual.notes, _ROOTS)) if covers.any() else usual
    )


def _dispersion(uncertainty: Uncertainty) -> float:
    """φ, which under quasi-likelihood is not the family's."""
    assert uncertainty.matrix is not None
    return uncertainty.matrix.scale


def requested(
    method: str, fitted: Estimate, uncertainty: Uncertainty, is_robust: bool
) -> Inversion | None:
    """The test that `conf_int(method=...)` inverts: None for Wald's."""
    family, own = fitted.family, uncertainty.inversion
    if method == "wald":
        return None
    label = (Profile if method == "profile" else RankInversion).label
    if own is not None and own.label == label and own.covers.sum() == fitted.active.sum():
        return own
    if refusal := _why_not(method, fitted, is_robust):
        raise InputError(f"method={method!r} does not apply here: {refusal}")
    if method == "rank":
        return rank_inversion(fitted)
    if family.is_quadratic:
        return None  # the profile of least squares is a parabola, and gives the t interval
    return Profile(fitted, fitted.active, _dispersion(uncertainty))


def _why_not(method: str, fitted: Estimate, is_robust: bool) -> str | None:
    family = fitted.family
    if fitted.is_map:
        return "under a prior, the intervals are credible intervals. Leave out method=."
    if fitted.is_instrumented:
        return "two stages have no likelihood. Leave out method=."
    if fitted.effects:
        return "it is not supported with absorbed factors or random effects."
    if is_robust:
        return "it assumes independent rows and the family's own noise, and cov= says otherwise."
    if fitted.is_exact:
        return "the fit passes through every row, so there is no noise to measure."
    if method == "rank":
        return "it is for quantile fits." if family.is_smooth else None
    if family.is_robust and not Profile.maximises_noise(family):
        other = "method='wald'" if family.is_smooth else "method='rank'"
        return f"the {family.name} loss is not taken for a likelihood. Use {other}."
    if fitted.separates:
        return "the data separate, so the likelihood has no maximum. Leave out prior='flat'."
    return None
