"""Analysis of variance: a test for each term of a fit, or between nested fits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import SumContrasts

from statreg import limits
from statreg.analysis.anova.mixed import compare_mixed
from statreg.analysis.anova.nested import compare_nested
from statreg.analysis.anova.reduction import ROW, Row, Submodels, warn_if_untestable
from statreg.design import coding
from statreg.design.layout import Design
from statreg.errors import InputError, check_choice, listing
from statreg.fitted import FittedModel
from statreg.formula.nodes import Categories
from statreg.inference.aliasing import null_vectors


def anova(fit: FittedModel, *others: FittedModel, type: int | None = None) -> pd.DataFrame:
    """Test each term of one fit, or each of several nested fits against the next smaller.

    Least squares gets F = (sum_sq / df) / scale. Binomial and Poisson fits get the likelihood
    ratio, in a further column `lr_chi2`: `sum_sq` is then the fall in deviance, and `F` is χ²/df.
    A robust covariance or a robust family gets the Wald test under the fit's own covariance.
    So does a fit with smooths, each of which is tested as a whole, as in mgcv.
    A mixed model's terms get Wald tests, and several such fits the likelihood ratio.

    Parameters
    ----------
    fit, *others
        Maximum-likelihood fits, or one with smooths. Several must share their rows, response,
        weights and family.
    type
        For one fit. 1 tests each term after those before it; 2, the default, after all that do
        not contain it; 3 after all the others, with every factor's levels weighted equally.

    Returns
    -------
    DataFrame
        `df`, `sum_sq`, `F` and `p` for each term, and a last row `Residuals`. For several fits, a
        row for each, smallest first, with `df_resid` and `deviance` too. `attrs["test"]` names
        the test. Where each test has its own denominator, `df_den` gives it.

    Examples
    --------
    >>> import statreg as sr
    >>> penguins = sr.datasets.load("penguins").dropna()
    >>> large = sr.fit("bill_depth_mm ~ species * sex", penguins)
    >>> sr.anova(large).round(2)
                  df  sum_sq       F     p
    term
    species        2.0  880.47  632.45  0.00
    sex            1.0  188.50  270.80  0.00
    species:sex    2.0    0.56    0.40  0.67
    Residuals    327.0  227.62     NaN   NaN
    >>> small = sr.fit("bill_depth_mm ~ species + sex", penguins)
    >>> round(float(sr.anova(small, large)["p"].iloc[-1]), 3)
    0.669
    """
    for model in (fit, *others):
        if not isinstance(model, FittedModel):
            raise InputError(
                f"anova takes fits, not {model.__class__.__name__}. Write anova(fit, type=2) or "
                "anova(small, large)."
            )
        if not model.has_tests:
            raise InputError(
                f"{model.formula!r} is a MAP fit, which has no p-values and so no ANOVA. Compare "
                "such fits with sr.compare, or refit with prior='flat'."
            )
        if others and model.smooths:
            raise InputError(
                f"{model.formula!r} has a smooth, so it is not nested in another fit. Test its "
                "terms with anova(fit): y ~ x + rbf(x) tests a curve against a line."
            )
    if others:
        if type is not None:
            raise InputError("type= is for the terms of one fit. Leave it out to compare fits.")
        is_mixed = any(model.design.random for model in (fit, *others))
        return (compare_mixed if is_mixed else compare_nested)([fit, *others])
    type = 2 if type is None else type
    check_choice("type", type, [1, 2, 3])
    if fit.smooths and type != 2:
        raise InputError("beside a smooth, each term is tested after the others. Leave out type=.")
    models = Submodels(fit, in_order=type == 1)
    tests = _with_smooths(models) if fit.smooths else [*_by_term(models, type)]
    names = ["`Residuals`" if name == "Residuals" else name for name, _ in tests]
    rows = [row for _, row in tests]
    warn_if_untestable(fit, names, rows)
    rows.append((fit.df_resid, fit.deviance, np.nan, np.nan, np.nan))
    index = pd.Index([*names, "Residuals"], name="term")
    return models.labelled(pd.DataFrame(rows, index, ROW, dtype=float))


def _with_smooths(models: Submodels) -> list[tuple[str, Row]]:
    """Wald tests: of each smooth as a whole, and of the other terms at the smooths' averages."""
    fit, terms = models.fit, models.fit.design.terms
    owners = {at: group for group in fit.smooths for at in group.terms}
    plain = [at for at, term in enumerate(terms) if term.variables and at not in owners]
    rows = {}
    for at, term in enumerate(terms):
        if at in plain:
            later = [k for k in plain if set(term.variables) < set(terms[k].variables)]
            rows[term.name] = models.test(at, later)
        elif at in owners:
            test = fit.smooth_tests[owners[at].name]
            rows[owners[at].label(fit.design)] = (
                test.df_num,
                np.nan,
                test.fvalue,
                test.df_den,
                test.pvalue,
            )
    return [*rows.items()]


def _by_term(models: Submodels, type: int) -> Iterator[tuple[str, Row]]:
    """Each term's test, in the model that lacks the `later` terms."""
    design = models.fit.design
    sets = [set(term.variables) for term in design.terms]
    if type == 3:
        _refuse_aliased_interactions(models.fit)
        design = _sum_coded(design)
        models = models if design is models.fit.design else models.recoded(design)
    for at in range(design.has_intercept, len(sets)):
        if type == 1:
            later = list(range(at + 1, len(sets)))
        else:
            later = [k for k, other in enumerate(sets) if type == 2 and sets[at] < other]
        order = [k for k in range(len(sets)) if k != at and k not in later] + [at, *later]
        model, place = models, at
        if type == 2 and _coding_changes(design, order):
            model, place = models.recoded(_reordered(design, order)), order.index(at)
            later = list(range(place + 1, len(sets)))
        yield design.terms[at].name, model.test(place, later)


def _coding_changes(design: Design, order: list[int]) -> bool:
    """Whether a term's columns lean on another's, as in `0 + a + b` or `x:a + x:b`.

    Dropping the other's columns would then leave a model that depends on the reference level.
    """
    spans_one = [variable.spans_one for variable in design.variables]
    terms = [term.variables for term in design.terms]
    # Only terms with the same numeric variables are coded together.
    numeric = [frozenset(v for v in term if not spans_one[v]) for term in terms]
    shared = {key for key, term in zip(numeric, terms, strict=True) if len(term) > len(key)}
    order = [at for at in order if numeric[at] in shared]

    def spanned(places: list[int]) -> dict[int, set[frozenset[int]]]:
        scoped = coding.scoped_terms(tuple(terms[at] for at in places), tuple(spans_one))
        return {at: _interactions(runs, spans_one) for at, runs in zip(places, scoped, strict=True)}

    return spanned(order) != spanned(sorted(order))


def _interactions(runs: list[coding.Scoped], spans_one: list[bool]) -> set[frozenset[int]]:
    """The sets of factors whose contrasts some runs span. A fully coded one spans 1 as well."""
    found = set()
    for run in runs:
        sets = [frozenset(v for v, reduced in run if reduced)]
        for v, reduced in run:
            if spans_one[v] and not reduced:
                sets += [others | {v} for others in sets]
        found |= set(sets)
    return found


def _reordered(design: Design, order: list[int]) -> Design:
    return design.with_terms([design.formula.terms[at] for at in order])


def _sum_coded(design: Design) -> Design:
    """The design with zero-sum contrasts for each factor whose coding could matter."""
    crossed = {v for term in design.terms if len(term.variables) > 1 for v in term.variables}
    reduced = {p.variable for run in design.runs for p in run.parts if p.coding and p.reduced}
    other = design
    for place in sorted(reduced & crossed if design.has_intercept else reduced):
        variable = design.variables[place]
        node = Categories(variable.node.text, variable.node, SumContrasts())
        other = other.with_variable(place, replace(variable, node=node))
    if other is not design and not limits.FACTORISED >= len(other.names) == len(design.names):
        raise InputError(
            "type 3 recodes the factors to sum to zero, which needs full contrasts and at most "
            f"{limits.FACTORISED:,} columns. Use type=2."
        )
    return other


def _refuse_aliased_interactions(fit: FittedModel) -> None:
    involved = fit.estimate.aliased | null_vectors(fit.estimate).any(axis=1)
    terms = [t.name for t in fit.design.terms if len(t.variables) > 1 and involved[t.columns].any()]
    if terms:
        raise InputError(
            f"type 3 is not defined here: {listing(terms)} has empty cells or aliased columns, so "
            "the data do not determine an average over all levels. Use type=2."
        )
