"""What an `rbf` with no settings stands for: a smooth, or under a given prior textbook bumps."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeVar

from statreg import limits
from statreg.bases import Basis
from statreg.bases.axis import Axis
from statreg.bases.curve import Curve
from statreg.bases.polynomial import Polynomial
from statreg.bases.radial import Radial
from statreg.bases.smooth import Smooth
from statreg.bases.surface import MOST_INPUTS, Surface
from statreg.design.layout import Design
from statreg.design.runs import Term
from statreg.design.source import ModelRows
from statreg.design.variables import Variable
from statreg.errors import InputError
from statreg.formula.nodes import Expansion
from statreg.tuning.groups import Group

R = TypeVar("R", bound=ModelRows)

# The atoms that a model's curves share, which keeps a step of the search to milliseconds. Past
# four curves, each keeps its quarter until they reach the second number together.
_FEW_ATOMS, _MANY_ATOMS = 640, 1400


def with_smooths(rows: R, groups: list[Group]) -> tuple[R, list[Group]]:
    """Learn each open `rbf`, and put a polynomial in the same input under its smooth's prior."""
    design = rows.design
    bases = {at: v.basis for at, v in enumerate(design.variables) if isinstance(v.basis, Radial)}
    bases = {at: basis for at, basis in bases.items() if basis.is_open}
    if not bases:
        return rows, groups
    by_default = {at for group in groups if group.is_default for at in group.terms}
    cells = {
        place: copies_of(design, place) for place in bases if _is_smooth(design, place, by_default)
    }
    count = max(sum(cells.values()), 1)
    most = max(_FEW_ATOMS / count, min(_FEW_ATOMS / 4, _MANY_ATOMS / count))
    if count > limits.CURVES:
        raise InputError(
            f"the model has {count:,.0f} smooth curves, which is past the limit of "
            f"{limits.CURVES:,}. Cross rbf with fewer levels."
        )
    for place, radial in bases.items():
        basis: Basis
        if place in cells:
            periods = enumerate(radial.periods(len(_inputs(design.variables[place]))))
            axes = [
                Axis.learn(rows.input_sample(place, slice(at, at + 1)), period)
                for at, period in periods
            ]
            size = rows.n / cells[place], most
            basis = Surface(axes, *size) if len(axes) > 1 else Curve(axes[0], *size)
        else:
            basis = radial.textbook(rows.input_sample(place))
        design = design.with_basis(place, basis)
    design, groups = _with_polynomials(design, groups)
    return rows.with_design(design), groups


def _inputs(variable: Variable) -> list[str]:
    assert isinstance(variable.node, Expansion)
    return [node.text for node in variable.node.args]


def _is_smooth(design: Design, place: int, by_default: set[int]) -> bool:
    def has_another(term: Term) -> bool:
        others = (design.variables[v].basis for v in term.variables if v != place)
        return any(basis and basis.penalised for basis in others)

    terms = {at: term for at, term in enumerate(design.terms) if place in term.variables}
    few = len(_inputs(design.variables[place])) <= MOST_INPUTS
    return few and by_default.issuperset(terms) and not any(map(has_another, terms.values()))


def copies_of(design: Design, place: int) -> float:
    """How many times the terms repeat a variable's columns, by crossing it with others."""
    columns = sum(t.columns.stop - t.columns.start for t in design.terms if place in t.variables)
    return columns / len(design.variables[place].fields or [0])


def _with_polynomials(design: Design, groups: list[Group]) -> tuple[Design, list[Group]]:
    """`poly(x, k)` joins `rbf(x)` if every term that it is in has such a twin and no prior."""
    taken = {at for group in groups for at in group.terms}
    curves = [
        (place, variable.basis.axes[0], _inputs(variable))
        for place, variable in enumerate(design.variables)
        if isinstance(variable.basis, Curve) and not variable.basis.axes[0].period
    ]
    owners = {frozenset(design.terms[g.terms[0]].variables): at for at, g in enumerate(groups)}
    groups = [*groups]
    for place, variable in enumerate(design.variables):
        if not isinstance(polynomial := variable.basis, Polynomial) or not polynomial.degree:
            continue
        terms = [at for at, term in enumerate(design.terms) if place in term.variables]
        for curve, axis, inputs in curves:
            twins = [frozenset(design.terms[at].variables) - {place} | {curve} for at in terms]
            if inputs != _inputs(variable) or taken.intersection(terms) or set(twins) - set(owners):
                continue
            for at, twin in zip(terms, twins, strict=True):
                owner = owners.pop(twin)
                groups[owner] = replace(groups[owner], terms=(at, *groups[owner].terms))
            # Within the data its columns are the same, and so is their shift.
            levelled = polynomial.levelled(axis.low, axis.high)
            design = design.with_basis(place, levelled).with_shift(design.shift)
            break
    return design, groups


def has_ties(design: Design) -> bool:
    """Whether some smooth's inputs all repeat their values, as they would in repeated rows."""
    smooths = [term.basis for term in design.terms if isinstance(term.basis, Smooth)]
    return any(all(axis.has_ties for axis in smooth.axes) for smooth in smooths)


def has_curve(design: Design) -> bool:
    return any(term.is_curve for term in design.terms)
