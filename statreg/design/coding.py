"""Which coding each factor gets in each term, and its contrasts: mostly formulaic's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.formula import OrderingMethod
from formulaic.parser.types import Factor, Term
from formulaic.transforms.contrasts import (
    Contrasts,
    CustomContrasts,
    PolyContrasts,
    TreatmentContrasts,
)
from scipy import sparse as sp

from statreg.data.column_types import places_among
from statreg.errors import InputError, listing
from statreg.formula.contrasts import (
    Maker,
    RecurrencePolyContrasts,
    Sized,
    for_levels,
    level_named,
    orthogonal_polynomials,
)
from statreg.linalg import Array

_TREATMENT = TreatmentContrasts()
_MOST_DENSELY_CODED = 5_000
_MOST_POLYNOMIAL = 95  # R's limit
_MOST_CROSSED = 8  # formulaic's work grows with the subsets of a term's factors

# The variables that one run of columns multiplies, each with whether its coding is reduced.
Scoped = tuple[tuple[int, bool], ...]


@lru_cache(maxsize=64)
def scoped_terms(
    terms: tuple[tuple[int, ...], ...], spans_one: tuple[bool, ...]
) -> list[list[Scoped]]:
    """Split each term into runs of columns, so that the design has full rank by its structure.

    Only terms with the same numeric variables can overlap, so each such group is coded alone.
    That lets formulaic's answers be cached by shape, whatever the names.
    """
    groups = defaultdict(list)
    for place, term in enumerate(terms):
        groups[frozenset(v for v in term if not spans_one[v])].append(place)
    result: list[list[Scoped]] = [[] for _ in terms]
    for places in groups.values():
        factors = list(dict.fromkeys(v for at in places for v in terms[at] if spans_one[v]))
        shape = tuple(tuple(factors.index(v) for v in terms[at] if spans_one[v]) for at in places)
        for place, runs in zip(places, _codings(shape), strict=True):
            for run in runs:
                reduced = {factors[factor]: flag for factor, flag in run}
                kept = (v for v in terms[place] if v in reduced or not spans_one[v])
                result[place].append(tuple((v, reduced.get(v, False)) for v in kept))
    return result


def without_references(
    terms: tuple[tuple[int, ...], ...],
    spans_one: tuple[bool, ...],
    penalised: Collection[int],
    uncoded: Collection[int],
) -> list[list[Scoped]]:
    """`scoped_terms`, changed so that no prior shrinks towards a reference level.

    `penalised` holds places of terms, and `uncoded` the factors that were given no contrasts.
    """
    result = [*scoped_terms(terms, spans_one)]
    flat = [at for at in range(len(terms)) if at not in penalised]
    # A flat term leans on flat margins only. A penalised one would stand for its reference level.
    for at, runs in zip(
        flat, scoped_terms(tuple(terms[at] for at in flat), spans_one), strict=True
    ):
        if any(v in uncoded for v in terms[at]):
            result[at] = runs
    for at in penalised:
        full = {v: False for v in terms[at] if v in uncoded}
        codings = (dict(run) | full for run in result[at])
        widened = (tuple((v, run[v]) for v in terms[at] if v in run) for run in codings)
        result[at] = list(dict.fromkeys(widened))
    return result


@lru_cache(maxsize=1024)
def _codings(shape: tuple[tuple[int, ...], ...]) -> list[list[Scoped]]:
    if (crossed := max(map(len, shape))) > _MOST_CROSSED:
        raise InputError(
            f"a term crosses {crossed} factors, and the limit is {_MOST_CROSSED}. Cross fewer, or "
            "to a lower order."
        )
    if shape[0] == () and max(map(len, shape)) <= 1:
        # Main effects beside their margin are all reduced; asking takes longer than a small fit.
        return [[tuple((factor, True) for factor in term)] for term in shape]
    one = [Factor("1", eval_method="literal")]
    terms = [Term([Factor(f"v{v}", eval_method="lookup") for v in term] or one) for term in shape]
    level = pd.Categorical(["a"], categories=["a", "b"])
    placeholder = pd.DataFrame({f"v{v}": level for term in shape for v in term})
    formula = SimpleFormula([])
    formula.ordering = OrderingMethod.NONE
    formula.extend(terms)
    spec = ModelSpec(formula=formula, output="numpy")
    return [
        [tuple((int(f.factor.expr[1:]), f.reduced) for f in run.factors) for run in runs]
        for _, runs, _ in spec.get_model_matrix(placeholder).model_spec.structure
    ]


@dataclass(frozen=True, eq=False)
class Coding:
    """A factor's columns: `matrix` (CSR) has a row for each level."""

    matrix: Any
    is_indicator: bool

    @cached_property
    def table(self) -> Array:
        """The transpose, dense: one row for each column."""
        return np.ascontiguousarray(self.matrix.toarray().T)

    @cached_property
    def has_column(self) -> Array:
        """For dummies: 1 for each level, but 0 for a reference level."""
        return self.matrix @ np.ones(self.matrix.shape[1])

    @cached_property
    def places(self) -> Array:
        """For dummies: each level's column, or 0 if it has none."""
        return (self.matrix @ np.arange(self.matrix.shape[1])).astype(np.int32)


def as_contrasts(setting: Any) -> Any:
    """One of formulaic's `Contrasts`, or `Sized` ones."""
    if setting is None:
        return _TREATMENT
    if isinstance(setting, type | Maker) or getattr(setting, "__name__", "") == "Treatment":
        setting = setting()
    return setting if isinstance(setting, Contrasts | Sized) else CustomContrasts(setting)


def reference_level(contrasts: Any, levels: list[Any]) -> list[Any]:
    """The level that treatment coding leaves out, as a list of one; empty for other codings."""
    contrasts = for_levels(contrasts, levels)
    is_treatment = isinstance(contrasts, TreatmentContrasts)
    return [contrasts.get_drop_field(levels, reduced_rank=False)] if is_treatment else []


def code(label: str, contrasts: Any, levels: list[Any], reduced: bool) -> tuple[Coding, list[str]]:
    """A factor's coding and its columns' names."""
    if contrasts is _TREATMENT:
        coding = _treatment(len(levels), reduced)
    else:
        check(label, contrasts, levels)
        contrasts = for_levels(contrasts, levels)
        matrix = sp.csr_array(_matrix(contrasts, levels, reduced), dtype=float)
        coding = Coding(matrix, isinstance(contrasts, TreatmentContrasts))
    template = contrasts.get_factor_format(levels, reduced)
    fields = contrasts.get_coding_column_names(levels, reduced)
    return coding, [template.format(name=label, field=field) for field in fields]


def kept_levels(label: str, node: Any, levels: list[Any], reduced: bool) -> list[int]:
    """The places of the levels that have a column in `i()`."""
    if node.omitted is None:
        return [*range(reduced, len(levels))]
    omitted = [level_named(level, levels) for level in node.omitted]
    places = places_among(levels, omitted)
    if absent := [level for level, place in zip(omitted, places, strict=True) if place < 0]:
        raise _no_such_reference(label, absent, levels)
    if not (kept := sorted({*range(len(levels))} - {*places})):
        raise InputError(f"{label}: every level is a reference, so no column is left.")
    return kept


def _no_such_reference(label: str, absent: list[Any], levels: list[Any]) -> InputError:
    return InputError(
        f"{label}: the reference level {listing(absent)} is not among {listing(levels, 8)}."
    )


def indicators(label: str, levels: list[Any], kept: list[int]) -> tuple[Coding, list[str]]:
    """Dummies for some levels, and their names."""
    matrix = sp.eye_array(len(levels), format="csr")[:, kept]
    return Coding(matrix, True), [f"{label}[{levels[place]}]" for place in kept]


def _matrix(contrasts: Contrasts, levels: list[Any], reduced: bool) -> Any:
    is_old = isinstance(contrasts, RecurrencePolyContrasts)
    if reduced and isinstance(contrasts, PolyContrasts) and not is_old:
        return orthogonal_polynomials(contrasts.scores, len(levels))
    return contrasts.get_coding_matrix(levels, reduced, sparse=True)


@lru_cache(maxsize=64)
def _treatment(count: int, reduced: bool) -> Coding:
    return Coding(sp.csr_array(sp.eye_array(count, count - reduced, k=-int(reduced))), True)


def check(label: str, contrasts: Any, levels: list[Any]) -> None:
    """Refuse contrasts that do not suit these levels."""
    if isinstance(contrasts, Sized) and contrasts.count != len(levels):
        raise InputError(
            f"{label}: the contrasts are for {contrasts.count:,} levels, but there are "
            f"{len(levels):,}: {listing(levels, 8)}. Leave the number out; to name a reference "
            "level, use ref=."
        )
    contrasts = for_levels(contrasts, levels)
    absent = [level for level in reference_level(contrasts, levels) if level not in levels]
    if absent:
        raise _no_such_reference(label, absent, levels)
    if isinstance(contrasts, CustomContrasts) and len(contrasts.contrasts) != len(levels):
        raise InputError(f"{label}: the contrasts need a row for each of {listing(levels, 8)}.")
    most = _MOST_POLYNOMIAL if isinstance(contrasts, PolyContrasts) else _MOST_DENSELY_CODED
    if len(levels) > most and not isinstance(contrasts, TreatmentContrasts):
        raise InputError(
            f"{label} has {len(levels):,} levels, and these contrasts have a limit of {most:,}. "
            "Use the default coding."
        )
