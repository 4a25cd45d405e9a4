"""The table of a fit's random or absorbed effects, level by level."""

from __future__ import annotations

import numpy as np
import pandas as pd

from statreg.errors import InputError
from statreg.fitted import FittedModel
from statreg.inference.wald import standard_errors
from statreg.linalg import Array
from statreg.linalg.levels.absorbed_effects import AbsorbedEffects
from statreg.linalg.matrix import Matrix


def group_effects(fit: FittedModel) -> pd.DataFrame:
    """`group`, `level`, `term`, `estimate` and `se`, with a row for each level and column."""
    effects, terms = fit.estimate.effects, fit.design.grouped
    if effects is None:
        raise InputError(
            "this fit has no group effects. They come from random terms, as in y ~ x + (1 | g), "
            "and from absorbed factors, as in y ~ x | g."
        )
    tables = _absorbed(fit, effects) if isinstance(effects, AbsorbedEffects) else _random(fit)
    parts = []
    for term, columns in zip(terms, tables, strict=True):
        levels = term.levels.to_flat_index().repeat(len(term.names))
        names = np.tile(np.array(term.names, object), len(term.levels))
        labels = {"group": term.label, "level": levels, "term": names}
        parts.append(pd.DataFrame(labels | {name: v.ravel() for name, v in columns.items()}))
    if len({part["level"].dtype for part in parts}) > 1:
        parts = [part.astype({"level": object}) for part in parts]
    return pd.concat(parts, ignore_index=True)


def _random(fit: FittedModel) -> list[dict[str, Array]]:
    """The conditional modes, and their SDs given the coefficients, as in lme4's `ranef`."""
    effects, scale = fit.estimate.random_effects, fit.estimate.dispersion
    assert effects is not None
    pairs = zip(effects.values, effects.level_variances, strict=True)
    return [{"estimate": values, "se": standard_errors(scale * own)} for values, own in pairs]


def _absorbed(fit: FittedModel, effects: AbsorbedEffects) -> list[dict[str, Array]]:
    """The coefficients that dummies would have. They compare only within a connected `set`."""
    dummies, matrix = effects.dummies, fit.uncertainty.matrix
    estimates = np.concatenate(effects.at(fit.estimate.coef))[:, 0]
    slopes = np.concatenate(effects.slopes or (), axis=1)[..., 0]
    has_errors = matrix is not None and fit.level_dispersion >= 0 and dummies.inverse is not None
    tables = []
    for contrasts, sets in zip(dummies.against_references(), dummies.sets, strict=True):
        variances = np.full(contrasts.shape[0], np.nan)
        if has_errors and matrix is not None and dummies.inverse is not None:
            # An effect is γ − Πβ, whose two parts are uncorrelated.
            variances = matrix.quadratic(Matrix((contrasts @ slopes.T).T))
            variances += fit.level_dispersion * dummies.inverse.quadratic(contrasts)
        table = {"estimate": contrasts @ estimates, "se": standard_errors(variances)}
        tables.append(table | {"set": sets} if dummies.sets[0].any() else table)
    return tables
