"""Which coding each factor gets in each term, and its contrasts: both are formulaic's."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.parser.types import Factor, Term
from formulaic.transforms.contrasts import (
    Contrasts,
    CustomContrasts,
    PolyContrasts,
    TreatmentContrasts,
)
from scipy import sparse as sp

from statreg.errors import InputError, listing
from statreg.linalg import Array

_TREATMENT = TreatmentContrasts()
_MOST_DENSELY_CODED = 5_000
_MOST_POLYNOMIAL = 95
_MOST_CROSSED = 8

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


@lru_cache(maxsize=1024)
def _codings(shape: tuple[tuple[int, ...], ...]) -> list[list[Scoped]]:
    if max(map(len, shape)) > _MOST_CROSSED:
        raise InputError(f"a term crosses more than the limit of {_MOST_CROSSED} factors.")
    if shape[0] == () and max(map(len, shape)) <= 1:
        # Main effects beside their margin are all reduced; asking takes longer than a small fit.
        return [[tuple((factor, True) for factor in term)] for term in shape]
    one = [Factor("1", eval_method="literal")]
    terms = [Term([Factor(f"v{v}", eval_method="lookup") for v in term] or one) for term in shape]
    level = pd.Categorical(["a"], categories=["a", "b"])
    placeholder = pd.DataFrame({f"v{v}": level for term in shape for v in term})
    spec = ModelSpec(formula=SimpleFormula(terms, _ordering="none"), output="numpy")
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


def as_contrasts(setting: Any) -> Contrasts:
    if setting is None:
        return _TREATMENT
    if isinstance(setting, type) or getattr(setting, "__name__", "") == "Treatment":
        setting = setting()
    return setting if isinstance(setting, Contrasts) else CustomContrasts(setting)


def reference_level(contrasts: Contrasts, levels: list[Any]) -> list[Any]:
    """The level that treatment coding leaves out, as a list of one; empty for other codings."""
    is_treatment = isinstance(contrasts, TreatmentContrasts)
    return [contrasts.get_drop_field(levels, reduced_rank=False)] if is_treatment else []


def code(
    label: str, contrasts: Contrasts, levels: list[Any], reduced: bool
) -> tuple[Coding, list[str]]:
    """A factor's coding and its columns' names."""
    if contrasts is _TREATMENT:
        coding = _treatment(len(levels), reduced)
    else:
        check(label, contrasts, levels)
        matrix = sp.csr_array(
            contrasts.get_coding_matrix(levels, reduced, sparse=True), dtype=float
        )
        coding = Coding(matrix, isinstance(contrasts, TreatmentContrasts))
    template = contrasts.get_factor_format(levels, reduced)
    fields = contrasts.get_coding_column_names(levels, reduced)
    return coding, [template.format(name=label, field=field) for field in fields]


@lru_cache(maxsize=64)
def _treatment(count: int, reduced: bool) -> Coding:
    return Coding(sp.csr_array(sp.eye_array(count, count - reduced, k=-int(reduced))), True)


def check(label: str, contrasts: Contrasts, levels: list[Any]) -> None:
    """Refuse contrasts that do not suit these levels."""
    absent = [level for level in reference_level(contrasts, levels) if level not in levels]
    if absent:
        raise InputError(
            f"{label}: the reference level {listing(absent)} is not among {listing(levels, 8)}."
        )
    if isinstance(contrasts, CustomContrasts) and len(contrasts.contrasts) != len(levels):
        raise InputError(f"{label}: the contrasts need a row for each of {listing(levels, 8)}.")
    most = _MOST_POLYNOMIAL if isinstance(contrasts, PolyContrasts) else _MOST_DENSELY_CODED
    if len(levels) > most and not isinstance(contrasts, TreatmentContrasts):
        raise InputError(
            f"{label}: these contrasts have a limit of {most:,} levels. Use the default coding."
        )
