"""What a summary says of absorbed factors."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from statreg.errors import counted, listing
from statreg.families import Binomial
from statreg.fitted import FittedModel
from statreg.linalg.levels.absorbed_effects import AbsorbedEffects

# With more rows a level than this, the bias that the levels leave is about 2% or less.
_LONG_PANEL = 50


def described(fit: FittedModel) -> str:
    """Each factor with its number of levels; empty if none is absorbed."""
    return ", ".join(f"{term.label} ({len(term.levels):,})" for term in fit.design.absorbed_terms)


def spanned(fit: FittedModel) -> np.ndarray:
    """The mask of the columns that the absorbed factors span."""
    effects, aliased = fit.estimate.effects, fit.estimate.aliased
    return aliased & (effects.floors > 0 if isinstance(effects, AbsorbedEffects) else False)


def notes(fit: FittedModel) -> Iterator[str]:
    effects, counts, design = fit.estimate.effects, fit.row_counts, fit.design
    if not isinstance(effects, AbsorbedEffects):
        return
    if counts.singletons:
        yield f"{counted(counts.singletons, 'row')} dropped as singletons: alone in a level."
    if counts.separated:
        yield (
            f"{counted(counts.separated, 'row')} dropped for having no finite effect: they are "
            "predicted perfectly, as where a level's responses are all zero."
        )
    # With no other term, the intercept is there only to hold a place.
    if any(design.formula.terms) and (names := np.array(design.names)[spanned(fit)].tolist()):
        yield f"Spanned by the absorbed factors, and so not estimated: {listing(names, 10)}."
    if {term.name for term in design.terms} & {term.label for term in design.absorbed_terms}:
        yield "A bar absorbs factors. For instruments, as after ivreg's bar, write w + [x ~ z]."
    if sets := int(effects.dummies.sets[0].max()):
        first, second = (term.label for term in design.absorbed_terms[:2])
        yield (
            f"The levels of {first} and {second} form {sets + 1:,} connected sets. Their effects "
            "compare only within a set."
        )
    yield from _on_short_panels(fit)


def _on_short_panels(fit: FittedModel) -> Iterator[str]:
    """The incidental parameter problem (Neyman and Scott 1948), which spares the Poisson."""
    rows, family = fit.nobs / fit.estimate.levels_df, fit.family
    if rows > _LONG_PANEL:
        return
    if isinstance(family, Binomial):
        trials = rows if fit.estimate.is_binary else fit.estimate.totals.weight / fit.nobs * rows
        if trials <= _LONG_PANEL:
            yield (
                f"With {trials:.3g} trials a level, the coefficients are too far from zero, by "
                f"about {1 / max(trials - 1, 1):.0%} or more, however many levels there are. Least "
                "squares on the 0/1 response has no such bias."
            )
    elif shapes := [name for name in family.learnt if name in family.shapes]:
        yield f"With {rows:.3g} rows a level, the estimate of {listing(shapes)} is too large."
