"""The coefficients of several fits, matched up by name: the rows of a table or a plot."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from fnmatch import fnmatchcase
from itertools import product
from typing import Any, NamedTuple

import pandas as pd

from statreg.design.layout import Design
from statreg.design.runs import Term
from statreg.design.variables import Variable
from statreg.errors import InputError, check_choice, counted, listing
from statreg.fitted import FittedModel
from statreg.formula.factors import Indicators
from statreg.inference.scales import ratio_of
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


def is_result(value: Any) -> bool:
    """Whether it is a frame of estimates, as `effects`, `means` and `contrasts` give."""
    return isinstance(value, pd.DataFrame) and {"estimate", "se", "lower", "upper"} <= {*value}


def on_its_scale(response: str, scale: str | None) -> str:
    """The name of what a result's numbers measure: "hours", once log(hours) has been undone."""
    if scale == "original":
        logged = re.fullmatch(r"[\w.]+\(\s*`?([\w.]+|(?<=`)[^`]+)`?\s*\)", response)
        return logged[1] if logged else f"{response} (log undone)"
    return f"{response} (link scale)" if scale == "link" else response


def named_fits(fits: Any, names: Iterable[Any] | None) -> tuple[list[Any], list[str]]:
    """The fits or results and their names, from one, a sequence, or a dict by name."""
    if isinstance(fits, Mapping):
        if names is not None:
            raise InputError("the dict's keys already name the fits. Leave out names=.")
        fits, names = fits.values(), fits.keys()
    several = isinstance(fits, Iterable) and not isinstance(fits, pd.DataFrame)
    fits = list(fits) if several else [fits]
    fits = [each.tidy() if hasattr(each, "draws") else each for each in fits]  # a bootstrap
    others = [type(f).__name__ for f in fits if not (isinstance(f, FittedModel) or is_result(f))]
    if others or not fits:
        found = others[0] if others else "none"
        raise InputError(
            "this needs a result of sr.fit, sr.effects, sr.means, sr.contrasts, sr.estimate or "
            f"sr.bootstrap, or a list or dict of them, not {found}."
        )
    numbers = [f"({place})" for place in range(1, len(fits) + 1)]
    numbers = ["Estimate"] if len(fits) == 1 and is_result(fits[0]) else numbers
    titles = numbers if names is None else as_names(names)
    if len(titles) != len(fits):
        raise InputError(
            f"names= has {counted(len(titles), 'name')} for {counted(len(fits), 'fit')}."
        )
    return fits, titles


class Estimates(NamedTuple):
    """The numbers of one fit or result, with the columns of `tidy` and a result's `attrs`."""

    table: pd.DataFrame
    # What they are if they were exponentiated, such as "odds ratio".
    ratio: str
    alpha: float
    # None for a result.
    fit: FittedModel | None = None


def estimates(models: Sequence[Any], alpha: float, exponentiate: Any) -> list[Estimates]:
    """`exponentiate` is one choice for all, or a list of one for each."""
    flags = exponentiate if isinstance(exponentiate, list | tuple) else [exponentiate] * len(models)
    if len(flags) != len(models):
        count = counted(len(flags), "value")
        raise InputError(f"exponentiate= has {count} for {counted(len(models), 'fit')}.")
    for flag in flags:
        check_choice("exponentiate", flag, [False, True])
    return [
        (_of_result if is_result(model) else _of_fit)(model, alpha, flag)
        for model, flag in zip(models, flags, strict=True)
    ]


def _of_fit(fit: FittedModel, alpha: float, exponentiate: bool) -> Estimates:
    ratio = ratio_of(fit.design, fit.family).name if exponentiate else ""
    return Estimates(fit.tidy(alpha, exponentiate=exponentiate), ratio, alpha, fit)


def _of_result(result: pd.DataFrame, alpha: float, exponentiate: bool) -> Estimates:
    is_ratio = result.attrs.get("exponentiated", False)
    if exponentiate and not is_ratio:
        raise InputError(
            "exponentiate= is for fits. For ratios between levels, pass it to sr.contrasts."
        )
    table = result.reindex(columns=["estimate", "se", "p", "lower", "upper"])
    table.attrs = result.attrs
    return Estimates(table, "ratio" if is_ratio else "", result.attrs.get("alpha", alpha))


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


def line_up(fits: Sequence[Any], labels: Mapping[str, str]) -> list[Line]:
    """Every term of any fit, in order of first appearance, each with its coefficients."""
    terms: dict[frozenset[str], Line] = {}
    for model, fit in enumerate(fits):
        if is_result(fit):
            _enter_result(terms, model, fit, labels)
            continue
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


def _enter_result(
    terms: dict[frozenset[str], Line], model: int, result: pd.DataFrame, labels: Mapping[str, str]
) -> None:
    """A result's rows. The effects of a variable are its term, and a slope is its coefficient."""
    settings = result.columns[: result.columns.get_loc("estimate")]
    is_effects, seen = "contrast" in settings, Counter[str]()
    for at, (key, *values) in enumerate(result[settings].itertuples(name=None)):
        keys = [*map(value_text, key if isinstance(key, tuple) else [key])]
        where = dict(zip(settings, map(value_text, values), strict=True))
        contrast = where.pop("contrast") if is_effects else "slope"
        suffix = "" if contrast == "slope" else f": {contrast}"
        name, label = ", ".join(keys), ", ".join(labels.get(part, part) for part in keys)
        whole = name, label
        name += suffix + "".join(f", {k} = {v}" for k, v in where.items())
        label += suffix + "".join(f", {labels.get(k, k)} = {v}" for k, v in where.items())
        title, text = whole if is_effects else (name, label)
        term = _enter(terms, title, [(title, text)], labels)
        # Results that were stacked may name two rows alike.
        seen[name] += 1
        unique = name if seen[name] == 1 else f"{name} [{seen[name]}]"
        _enter(term.columns, unique, [(unique, label)], labels).places[model] = at


def value_text(value: Any) -> str:
    if isinstance(value, pd.Timestamp) and value == value.normalize():
        return str(value.date())
    return f"{value:.6g}" if isinstance(value, float) else str(value)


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
    variables = [fit.design.variables[place] for place in term.variables]
    if any(isinstance(variable.node, Indicators) for variable in variables):
        return is_summed_up(fit, term)  # an event study's coefficients are its point
    has_factor = any(variable.levels for variable in variables)
    many = term.columns.stop - term.columns.start > _MOST_LEVELS
    return is_summed_up(fit, term) or (many and (has_factor or term.basis is not None))


def known_names(option: str, value: Any, terms: list[Line], *, columns: bool = True) -> list[str]:
    """The terms and coefficients that an option names, outright or by patterns.

    In a name that nothing has, `*` stands for any text. A compiled regular expression is searched.
    """
    several = isinstance(value, Iterable) and not isinstance(value, str)
    given = [item for item in (value if several else [value]) if item is not None]
    lines = terms + [line for term in terms for line in term.columns.values() if columns and given]
    known = dict.fromkeys(name for line in lines for name in sorted(line.spellings))
    names = []
    for item in given:
        if isinstance(item, re.Pattern):
            name, found = item.pattern, [*filter(item.search, known)]
        elif (name := str(item)) in known:
            found = [name]
        else:
            # Brackets belong to the names here, so only the star is special.
            pattern = re.sub(r"[\[?]", r"[\g<0>]", name)
            found = [other for other in known if fnmatchcase(other, pattern)]
        names += found
        if not found:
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


def without_zeros(fits: Sequence[Any], terms: list[Line]) -> tuple[list[Line], list[str]]:
    """Leave out the coefficients that L1 priors removed from every fit, if they are many."""
    removed = [[False] * len(fit) if is_result(fit) else fit.estimate.zeroed for fit in fits]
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
