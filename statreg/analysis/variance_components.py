"""The table of a mixed model's standard deviations and correlations."""

from __future__ import annotations

from typing import Any

import pandas as pd

from statreg.errors import InputError
from statreg.fitted import FittedModel


def variance_components(fit: FittedModel) -> pd.DataFrame:
    """`group`, `term` and `sd`, and a column `corr_name` for each effect that later ones follow."""
    effects = fit.estimate.random_effects
    if effects is None:
        raise InputError(
            "this fit has no variance components. They come from random terms, as in "
            "y ~ x + (1 | g)."
        )
    rows: list[dict[str, Any]] = []
    for term, prior in zip(fit.design.random, effects.terms, strict=True):
        sds, correlations = prior.sds * fit.estimate.dispersion**0.5, prior.correlations
        for at, name in enumerate(term.names):
            earlier = {f"corr_{term.names[k]}": correlations[at, k] for k in range(at)}
            rows.append({"group": term.label, "term": name, "sd": sds[at]} | earlier)
    if fit.family.is_location:
        rows.append({"group": "Residual", "term": "", "sd": fit.estimate.dispersion**0.5})
    return pd.DataFrame(rows)
