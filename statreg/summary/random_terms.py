"""What a summary says of random effects."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from statreg.errors import listing
from statreg.fitted import FittedModel
from statreg.report import Table, format_number

# With fewer levels than this, a variance is mostly guesswork.
_FEW_LEVELS = 5
# With fewer 0/1 rows a level than this, its likelihood is far from a Gaussian's shape.
_FEW_OUTCOMES = 5


def noise_facts(fit: FittedModel) -> list[tuple[str, float]]:
    """The family's rows of the summary. Additive noise is in the table of variances instead."""
    family, goodness = fit.family, fit.estimate.goodness
    if family.is_location:
        return []
    # A dispersion has allowed for the effects already.
    return family.facts(goodness._replace(df_resid=fit.nobs) if family.has_dispersion else goodness)


def tables(fit: FittedModel) -> list[Table]:
    """Each effect's SD, and its correlations with the earlier effects of its term."""
    if (effects := fit.estimate.random_effects) is None:
        return []
    most, rows = max(len(term.names) for term in fit.design.random) - 1, []
    for term, prior in zip(fit.design.random, effects.terms, strict=True):
        sds, correlations = prior.sds * fit.estimate.dispersion**0.5, prior.correlations
        for at, name in enumerate(term.names):
            cells = ["" if np.isnan(r) else f"{r:.3f}" for r in correlations[at, :at]]
            count, sd = "" if at else f"{len(term.levels):,}", format_number(sds[at])
            rows.append([f"{term.label}: {name}", count, sd, *cells, *[""] * (most - at)])
    if fit.family.is_location:
        rows.append(["Residual", "", format_number(fit.estimate.dispersion**0.5), *[""] * most])
    return [Table(["Random effects", "groups", "SD", *["corr"] * most], rows)]


def notes(fit: FittedModel) -> Iterator[str]:
    if (effects := fit.estimate.random_effects) is None:
        return
    for term, prior in zip(fit.design.random, effects.terms, strict=True):
        rank, width = prior.root.shape[1], len(term.names)
        if not rank:
            yield (
                f"The variance of {term.written} is estimated as zero: its groups differ no more "
                "than chance makes them, and the fit is that of the model without it."
            )
        elif rank < width:
            yield f"{_on_the_boundary(term.written, term.names, prior.sds)} That is the best fit."
    if few := {term.label: None for term in fit.design.random if len(term.levels) < _FEW_LEVELS}:
        yield (
            f"With fewer than {_FEW_LEVELS} levels of {listing(few)}, the variance between them "
            "is poorly known. A fixed factor may serve better."
        )
    rows = fit.nobs / max(len(term.levels) for term in fit.design.random)
    if fit.estimate.is_binary and fit.estimate.totals.weight == fit.nobs and rows < _FEW_OUTCOMES:
        yield (
            f"With {rows:.3g} yes-or-no outcomes a level, Laplace's approximation can be far off, "
            "above all for rare events. For the population's average effects, leave out the "
            "random term and use cov=sr.Cluster."
        )
    if fit.kind == "REML":
        yield "The log-likelihood, AIC and BIC are those of the maximum-likelihood fit."


def _on_the_boundary(written: str, names: list[str], sds: np.ndarray) -> str:
    if zero := [name for name, sd in zip(names, sds, strict=True) if not sd]:
        return f"In {written}, the variance of {listing(zero)} is estimated as zero."
    if len(names) == 2:
        return f"In {written}, the two effects are estimated to be perfectly correlated."
    return f"In {written}, some effects are estimated to be exact combinations of the others."
