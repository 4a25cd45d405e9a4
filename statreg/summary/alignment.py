"""The coefficients of several fits, matched up by name: the rows of a table or a plot."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import product
from typing import Any

from statreg.design.layout import Design, Term
from statreg.design.variables import Variable
from statreg.errors import InputError, counted, listing
from statreg.fitted import FittedModel
from statreg.notation import joined, notation
from statreg.summary.coefficients import is_summed_up

# A factor with more columns than this is taken for a set of fixed effects.
_MOST_LEVELS = 20
# Up to this many coefficients that a lasso removed are worth their rows.
_MOST_ZEROS = 20


@dataclass(eq=False)
class Line:
    """A term or a coefficient. `places` has its term or column in each fit that holds it."""

    name: str
    label: str
    places: dict[int, Any] = field(default_factory=dict)
    # Its name in each fit: `a:b` in one may be `b:a` in another.
    spellings: set[str] = field(default_factory=set)
    # For a term: its coefficients, and whether they are too many or too opaque to list.
    columns: dict[frozenset[str], Line] = field(default_factory=dict)
    is_bulky: bool = False


def named_fits(fits: Any, names: Iterable[Any] | None) -> tuple[list[Any], list[str]]:
    """The fits and their names, from one fit, a sequence, or a dict by name."""
    if isinstance(fits, Mapping):
        if names is not None:
            raise InputError("the dict's keys already name the fits. Leave out names=.")
        fits, names = fits.values(), fits.keys()
    fits = list(fits) if isinstance(fits, Iterable) else [fits]
    others = [type(fit).__name__ for fit in fits if not isinstance(fit, FittedModel)]
    if others or not fits:
        found = others[0] if others else "none"
        raise InputError(f"this needs a result of sr.fit, or a list or dict of them, not {found}.")
    numbers = [f"({place})" for place in range(1, len(fits) + 1)]
    titles = numbers if names is None else as_names(names)
    if len(titles) != len(fits):
        raise InputError(
            f"names= has {counted(len(titles), 'name')} for {counted(len(fits), 'fit')}."
        )
    return fits, titles


def as_names(value: Any) -> list[str]:
    """One name, several, or none."""
    several = isinstance(value, Iterable) and not isinstance(value, str)
    return [str(name) for name in (value if several else [value]) if name is not None]


def as_labels(labels: Any) -> dict[str, str]:
    if labels is not None and not isinstance(labels, Mapping):
        raise InputError(f"labels= must be a dict from name to label, not {type(labels).__name__}.")
    return {str(name): str(label) for name, label in (labels or {}).items() if label is not None}


def label_of(variable: Variable, labels: Mapping[str, str]) -> str | None:
    """`C(g)` may be labelled as itself, or as `g`."""
    return labels.get(variable.label, labels.get(variable.name))


def line_up(fits: Sequence[FittedModel], labels: Mapping[str, str]) -> list[Line]:
    """Every term of any fit, in order of first appearance, each with its coefficients."""
    terms: dict[frozenset[str], Line] = {}
    for model, fit in enumerate(fits):
        design = fit.design
        columns = list(_column_parts(design, labels))
        # A polynomial beside a smooth is part of its curve, and has no line of its own.
        inside = {at for group in fit.smooths for at in group.terms[:-1]}
        for term in (term for at, term in enumerate(design.terms) if at not in inside):
            variables = [design.variables[place] for place in term.variables]
            parts = [(v.label, label_of(v, labels)) for v in variables]
            line = _enter(terms, term.name, parts, labels)
            line.places[model] = term
            line.is_bulky |= _is_bulky(fit, term)
            for at in range(term.columns.start, term.columns.stop):
                _enter(line.columns, design.names[at], columns[at], labels).places[model] = at
    return [line for line in terms.values() if line.columns]


def _enter(
    lines: dict[frozenset[str], Line], name: str, parts: Any, labels: Mapping[str, str]
) -> Line:
    product = joined(notation(" × "), (label or part for part, label in parts))
    label = product if any(label for _, label in parts) else name
    line = lines.setdefault(frozenset(part for part, _ in parts), Line(name, label))
    line.label = labels.get(name, line.label)
    line.spellings.add(name)
    return line


def _column_parts(design: Design, labels: Mapping[str, str]) -> Iterator[Any]:
    """For each column, the name and label (or None) of each factor of its product."""

    def labelled(place: int, name: str) -> tuple[str, str | None]:
        variable = design.variables[place]
        whole = label_of(variable, labels)
        if name in labels or whole is None:
            return name, labels.get(name)
        level = name[len(variable.label) + 1 : -1].removeprefix("T.")
        return name, f"{whole}: {level}" if level else whole

    for run in design.runs:
        if run.mixing:
            yield from (((name, labels.get(name)),) for name in design.names[run.columns])
            continue
        parts = [[labelled(part.variable, name) for name in part.names] for part in run.parts]
        yield from (combination[::-1] for combination in product(*parts[::-1]))


def _is_bulky(fit: FittedModel, term: Term) -> bool:
    has_factor = any(fit.design.variables[place].levels for place in term.variables)
    many = term.columns.stop - term.columns.start > _MOST_LEVELS
    return is_summed_up(fit, term) or (many and (has_factor or term.basis is not None))


def known_names(option: str, value: Any, terms: list[Line], *, columns: bool = True) -> list[str]:
    """The names that an option lists. Each must be a term's, or a coefficient's."""
    names = as_names(value)
    lines = terms + [line for term in terms for line in term.columns.values() if columns and names]
    known = {spelling for line in lines for spelling in line.spellings}
    for name in names:
        if name not in known:
            near = get_close_matches(name, known, 1)
            raise InputError(
                f"{option}= names {name!r}, but the terms are "
                f"{listing([term.name for term in terms], 12)}."
                + (f" Did you mean {near[0]!r}?" if near else "")
            )
    return names


def chosen(terms: list[Line], keep: Any, drop: Any) -> list[Line]:
    """The terms and single coefficients that are kept, in `keep`'s order, less those dropped."""
    dropped, lines = set(known_names("drop", drop, terms)), terms
    if keep is not None:
        # A term comes last, so that it wins over a coefficient of the same name.
        every = [line for term in terms for line in term.columns.values()] + terms
        by_name = {spelling: line for line in every for spelling in line.spellings}
        named = dict.fromkeys(by_name[name] for name in known_names("keep", keep, terms))
        within = {line for term in named for line in term.columns.values()}
        lines = [line for line in named if line not in within]
    for term in terms:
        term.columns = {key: c for key, c in term.columns.items() if not c.spellings & dropped}
    gone = {c for term in terms if term.spellings & dropped for c in term.columns.values()}
    gone |= {term for term in terms if not term.columns}
    return [line for line in lines if line not in gone and not line.spellings & dropped]


def without_zeros(fits: Sequence[FittedModel], terms: list[Line]) -> tuple[list[Line], list[str]]:
    """Leave out the coefficients that L1 priors removed from every fit, if they are many."""
    removed = [fit.estimate.zeroed for fit in fits]
    zeros = [
        (term, key)
        for term in terms
        for key, column in term.columns.items()
        if not term.is_bulky and all(removed[model][at] for model, at in column.places.items())
    ]
    if len(zeros) <= _MOST_ZEROS:
        return terms, []
    for term, key in zeros:
        del term.columns[key]
    note = f"{len(zeros):,} coefficients that are exactly zero are not listed."
    return [term for term in terms if term.columns], [note]
