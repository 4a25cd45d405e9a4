"""The models that `select` tries: a template's formulas, each family and prior, on shared rows."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from statreg.data.frame import Frame
from statreg.design.informative import informative
from statreg.design.rows import Rows
from statreg.design.variables import RowCounts
from statreg.errors import InputError, counted, listing
from statreg.families import as_family
from statreg.formula.parse import as_text
from statreg.inference.leave_one_out import would_have_closed_form
from statreg.linalg.levels.dummies import has_inverse
from statreg.linalg.threads import one_blas_thread
from statreg.priors import as_prior
from statreg.progress import progress
from statreg.selection.scores import Scores
from statreg.spec import FitSpec
from statreg.tuning.dependence import Dependence
from statreg.tuning.groups import assign, coded_for, combined

# A column that is missing wherever some candidate cannot use the row.
SHARED = "another candidate's variables"


class Figures(NamedTuple):
    """A candidate's numbers in the table, each NaN unless it was found."""

    train_error: float = np.nan
    cv_error: float = np.nan
    cv_se: float = np.nan
    edf: float = np.nan
    norm: float = np.nan
    score: float = np.nan


@dataclass(frozen=True, eq=False)
class Candidate:
    """One row of the table. Laying it out, and then assessing it, each give a new one."""

    values: dict[str, Any]
    spec: FitSpec
    # Why it is ruled out, if it is.
    reason: str | None = None
    # From laying it out.
    rows: Any = None
    is_flat: bool = False
    has_closed_form: bool = False
    # From assessing it. `free` names the unpenalised columns, if the evidence is to be compared.
    figures: Figures = Figures()  # noqa: RUF009
    scores: Scores | None = None
    free: frozenset[str] = frozenset()


def candidates(
    formulas: Any, grid: Mapping[str, Any], families: Any, priors: Any, spec: FitSpec
) -> list[Candidate]:
    """Every formula with every family and prior. The other settings are those of `spec`."""
    families = [as_family(family) for family in _several("family", families)]
    priors = [dict(p) if isinstance(p, Mapping) else p for p in _several("prior", priors)]
    for prior in priors:
        for part in prior.values() if isinstance(prior, dict) else [prior]:
            as_prior("flat" if part is None else part)
    return [
        Candidate(values, replace(spec, formula=formula, family=family, prior=prior))
        for (values, formula), family, prior in product(_filled(formulas, grid), families, priors)
    ]


def _several(name: str, setting: Any) -> list[Any]:
    if isinstance(setting, str | Mapping) or not isinstance(setting, Iterable):
        return [setting]
    if not (values := list(setting)):
        raise InputError(f"{name} is empty. Give it at least one value.")
    return values


def _filled(formulas: Any, grid: Mapping[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    """Only `{key}` is replaced, so that a formula's own braces stay as they are."""
    templates = [as_text(template) for template in _several("formula", as_text(formulas))]
    for template in templates:
        if not isinstance(template, str):
            raise InputError(
                f"select takes formulas, not {type(template).__name__}. For fits, use sr.compare."
            )
    grid = {key: _several(key, values) for key, values in grid.items()}
    for key in grid:
        if not any(f"{{{key}}}" in template for template in templates):
            raise InputError(f"{key}= is not an option of select, and no formula holds {{{key}}}.")
    for template in templates:
        keys = [key for key in grid if f"{{{key}}}" in template]
        for chosen in product(*(grid[key] for key in keys)):
            values = dict(zip(keys, chosen, strict=True))
            yield values, _substituted(template, values)


def _substituted(template: str, values: Mapping[str, Any]) -> str:
    def text(match: re.Match[str]) -> str:
        value = values.get(match[1], match[0])
        return str(value.tolist() if isinstance(value, np.ndarray) else value)

    return re.sub(r"\{([^{}]+)\}", text, template)


@one_blas_thread()
def on_shared_rows(
    found: list[Candidate], frame: Frame
) -> tuple[list[Candidate], Frame, list[str], list[str]]:
    """The candidates on the rows that all can use, the frame, its `required` columns, and notes."""
    found = _laid_out(found, frame, [])
    required, notes, lost = [], [], 0
    while True:  # under absorbed factors, leaving rows out may make more singletons
        used = np.zeros((len(alive := standing(found)), len(frame)), bool)
        for own, candidate in zip(used, alive, strict=True):
            own[candidate.rows.distinct.row_mask.rows] = True
        by_all = used.all(axis=0)
        if not (more := int(np.count_nonzero(used.any(axis=0) & ~by_all))):
            break
        frame = frame.with_column(SHARED, np.where(by_all, 1.0, np.nan))
        required, lost = [SHARED], lost + more
        notes = [f"Left out of every candidate, as some cannot use them: {counted(lost, 'row')}."]
        found = _laid_out(found, frame, required)
    first, *rest = (candidate.rows for candidate in standing(found))
    for rows in rest:
        if rows.design.response.label != first.design.response.label:
            same_response(first, rows)
    return found, frame, required, notes


def _laid_out(found: list[Candidate], frame: Frame, required: list[str]) -> list[Candidate]:
    spec = found[0].spec  # Candidates differ only in their formula, family and prior.

    @cache
    def rows_of(formula: str) -> Any:
        return replace(spec, formula=formula).rows(frame, lambda *_: None, required)[0]

    def laid_out(candidate: Candidate) -> Candidate:
        try:
            return _with_rows(candidate, rows_of(candidate.spec.formula))
        except InputError as error:
            reason = str(error)
            if key := re.search(r"\{(\w+)\}", reason):
                reason += f" If {key[0]} is to be filled in, pass {key[1]}=[...]."
            return replace(candidate, reason=reason)

    # Grids usually rise, and a wide polynomial learns what the narrower ones need.
    widest_first = progress(found[::-1], "Reading the formulas")
    return [laid_out(c) if c.reason is None else c for c in widest_first][::-1]


def _with_rows(candidate: Candidate, rows: Rows) -> Candidate:
    """Refuse early what is sure to fail, so that it has no say in the rows, folds or loss."""
    family, response = candidate.spec.family, rows.design.response
    family.check_outcomes(response.label, response.levels, response.has_trials)
    family.check(response.label, rows.y, rows.w)
    sizes = [len(term.levels) for term in rows.design.absorbed_terms]
    if sizes and not rows.design.random:
        rows = informative(rows, RowCounts(rows.n), family.recession)[0]  # type: ignore[assignment]
    groups = assign(rows.design, candidate.spec.prior)
    rows = coded_for(groups, rows)
    unit = combined([group.unit(rows.design) for group in groups if group.prior.lam != 0], rows.p)
    closed_form = would_have_closed_form(rows, family, unit) and has_inverse(sizes)
    return replace(candidate, rows=rows, is_flat=bool(unit.free.all()), has_closed_form=closed_form)


def standing(found: list[Candidate]) -> list[Candidate]:
    """The candidates that have not been ruled out. There must be one."""
    if alive := [candidate for candidate in found if candidate.reason is None]:
        return alive
    first = found[0]
    raise InputError(f"no candidate can be used. For {first.spec.formula!r}: {first.reason}")


def declared_by(alive: list[Candidate]) -> list[tuple[Rows, Dependence]]:
    return [(c.rows, Dependence.of(c.spec.cov, c.rows.design)) for c in alive]


def same_response(first: Rows, second: Rows) -> None:
    if not np.array_equal(first.y, second.y):
        labels = dict.fromkeys(rows.design.response.label for rows in (first, second))
        raise InputError(
            f"the responses differ in their values ({listing(labels)}), so errors and likelihoods "
            "are not on one scale. Give every model the same response."
        )


def written(setting: Any) -> str:
    """A family or a prior as a user would write it, with no defaults."""
    if isinstance(setting, Mapping):
        return "{" + ", ".join(f"{key!r}: {written(v)}" for key, v in setting.items()) + "}"
    setting = setting() if isinstance(setting, type) else setting
    if not is_dataclass(setting):
        return "default" if setting is None else str(setting)
    given = [
        f"{field.name}={value:g}" if isinstance(value, float) else f"{field.name}={value!r}"
        for field in fields(setting)
        if (value := getattr(setting, field.name)) != field.default
    ]
    name = type(setting).__name__
    return f"{name}({', '.join(given)})" if given else name.lower().removeprefix("student")
