"""What to do about a failed assumption. Each remedy is offered only to a fit that can take it."""

from __future__ import annotations

from statreg.fitted import FittedModel
from statreg.formula.lags import Lag
from statreg.inference.covariance.sandwich import why_no_sandwich
from statreg.inference.residuals import Shape


def on_normality(fit: FittedModel, shape: Shape) -> str:
    if fit.family.is_robust:
        return "This family does not assume that they are."
    # The larger of the two parts of Jarque and Bera's statistic names the fault.
    if shape.skew**2 > (shape.kurtosis - 3) ** 2 / 4:
        return "Prediction intervals are off; try transforming the response."
    takes_t = not (fit.design.grouped or fit.estimate.is_instrumented or fit.spec.is_sampled)
    if shape.kurtosis > 3 and takes_t:
        return "Prediction intervals are off; try family='t'."
    return "Prediction intervals are off."


def on_variance(fit: FittedModel) -> str:
    if not fit.family.is_smooth:
        return "Other quantiles will have other slopes."
    # HC3 needs leverages, which a robust loss lacks, and which absorbed levels make costly.
    variant = "HC1" if fit.family.is_robust or fit.estimate.absorbs else "HC3"
    return _on_errors(fit, fit.cov.is_robust, _sandwich(fit, f"cov='{variant}'"))


def on_dispersion(fit: FittedModel) -> str:
    return _on_errors(fit, fit.cov.is_robust or fit.scale > 1, "use cov='quasi'")


def on_autocorrelation(fit: FittedModel) -> str:
    if fit.spec.cov.columns:
        return "The standard errors allow for it within clusters."
    has_units = any(isinstance(node, Lag) and node.by is not None for node in fit.design.nodes)
    is_panel = fit.estimate.absorbs or has_units
    remedy = "cov=sr.Cluster(column)" if is_panel else "cov=sr.HAC() or sr.Cluster(column)"
    return _on_errors(fit, fit.spec.cov.is_serial, _sandwich(fit, remedy))


def on_form(fit: FittedModel) -> str:
    takes_smooths = fit.family.measure != "none"  # which need a likelihood
    advice = f"Try poly(), {'rbf' if takes_smooths else 'ns'}(), an interaction or a transform"
    if fit.estimate.has_l1:
        return f"{advice}."
    return f"{advice}; orthogonality(against=...) tests candidates."


def _sandwich(fit: FittedModel, option: str) -> str:
    """The remedy of a robust covariance; or what there is in its place, which may be nothing."""
    if fit.design.random:
        return "try another random term, or a transform"
    return "" if why_no_sandwich(fit.estimate) else f"use {option}"


def _on_errors(fit: FittedModel, is_allowed_for: bool, remedy: str) -> str:
    if fit.estimate.has_l1:
        return "Prediction intervals do not allow for it."
    if is_allowed_for:
        return f"The standard errors ({fit.cov_type}) allow for it."
    return f"The standard errors do not allow for it{'; ' if remedy else ''}{remedy}."
