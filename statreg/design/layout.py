"""The design: a model's columns, their names, and how to make them for any rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from statreg.bases import Basis
from statreg.bases.smooth import Smooth
from statreg.design import coding, runs
from statreg.design.grouping import GroupedTerm, Grouping
from statreg.design.runs import ColumnBlock, Mixing, Term
from statreg.design.variables import Variable
from statreg.errors import InputError
from statreg.formula.binding import Learnt
from statreg.formula.factor_expr import FactorExpr
from statreg.formula.factors import Indicators
from statreg.formula.nodes import Categories, Expansion, Node, descendants
from statreg.formula.parse import Formula
from statreg.formula.text import backticked
from statreg.linalg import Array
from statreg.linalg.levels.level_effects import LevelEffects
from statreg.linalg.matrix import Matrix


class Design:
    """All that is learnt from the formula and the data before anything is fitted.

    `size` is the number of training rows, which decides what is worth storing sparse. The
    `grouped` terms, random and absorbed, have no place among the columns.
    """

    def __init__(
        self,
        formula: Formula,
        response: Variable,
        variables: list[Variable],
        offsets: list[Variable],
        learnt: Learnt,
        size: int,
    ) -> None:
        # For each smooth term, by its place: the mixing of each of its runs.
        self.mixings: Mapping[int, list[Mixing]] = {}
        # The places of the terms that are coded for a prior: see `with_penalised`.
        self.penalised: tuple[int, ...] = ()
        self.grouped: tuple[GroupedTerm, ...] = ()
        # The variables that only instruments use. A loaded fit has no need of them.
        self.instruments: Sequence[Variable] = ()
        self.formula, self.response, self.variables = formula, response, variables
        self.offsets, self.learnt, self.size = offsets, learnt, size
        self.has_intercept = () in formula.terms[:1] and not formula.absorbs
        self._lay_out()

    def _lay_out(self) -> None:
        self.terms: list[Term] = []
        self.runs: list[ColumnBlock] = []
        self.effects: LevelEffects | None = None
        variables, terms = self.variables, self.formula.places
        scoped = self._scoped(terms, tuple([variable.spans_one for variable in variables]))
        for term, codings in zip(terms, scoped, strict=True):
            self._add_term(term, codings)
        self.names = [name for run in self.runs for name in runs.names_of(run, variables)]
        if not self.names:
            raise InputError(
                "the formula has no columns to fit. Keep the intercept, or add a term."
            )
        self.shift = np.zeros(len(self.names))
        self._note_storage()
        if len(set(self.names)) < len(self.names):
            self._tell_names_apart()

    def _add_term(self, term: tuple[int, ...], codings: list[coding.Scoped]) -> None:
        """Lay a term's runs out, after the columns that there are."""
        formula, variables, place = self.formula, self.variables, len(self.terms)
        name = ":".join([variables[v].label for v in term]) or "Intercept"
        # Absorbing and projection fill a sparse column in, so no number of rows makes that pay.
        is_instrumented = bool(formula.endogenous) and formula.terms[place] in formula.endogenous
        size = 0 if formula.absorbs else self.size
        start = stop = self.terms[-1].columns.stop if place else 0
        mixings: Sequence[Mixing | None] = self.mixings.get(place) or [None] * len(codings)
        for scoped, mixing in zip(codings, mixings, strict=True):
            parts = [runs.part_of(variables[v], v, reduced) for v, reduced in scoped]
            if len(parts) > 1:  # a smooth goes first, so that each group's columns lie together
                parts.sort(key=lambda part: not isinstance(variables[part.variable].basis, Smooth))
            run = runs.run_of(name, parts, variables, stop, mixing, size)
            run.sparse &= not is_instrumented
            self.runs.append(run)
            stop = run.columns.stop
        penalised = [basis for v in term if (basis := variables[v].basis) and basis.penalised]
        self.terms.append(Term(name, term, slice(start, stop), *penalised[:1]))

    def _note_storage(self) -> None:
        """Set what follows from the runs: which columns are sparse, and what a row costs."""
        sparse = [run for run in self.runs if run.sparse and not run.mixing]
        self.is_sparse = np.zeros(len(self.names), bool)
        for run in sparse:
            self.is_sparse[run.columns] = True
        self.stored_densely = len(self.names) - int(np.count_nonzero(self.is_sparse))
        # Grouped terms are eliminated first, which fills in the block of any other factor.
        candidates = [] if self.formula.grouped else sparse
        self.largest_factor = runs.largest_factor(candidates, len(self.names))
        # About how many values making a row takes, which sets the size of a block.
        smooths = [t.basis.row_cost for t in self.terms if t.basis and isinstance(t.basis, Smooth)]
        self.row_cost = self.stored_densely + sum(smooths)

    def __copy__(self) -> Design:
        # A fit makes several copies, and `copy`'s own way takes four times as long.
        other = object.__new__(Design)
        vars(other).update(vars(self))
        return other

    def _scoped(
        self, terms: tuple[tuple[int, ...], ...], spans_one: tuple[bool, ...]
    ) -> list[list[coding.Scoped]]:
        # Absorbed factors span the intercept, so terms are coded as if they came after one.
        unseen = int(self.formula.absorbs and () not in terms)
        terms, penalised = ((),) * unseen + terms, tuple(at + unseen for at in self.penalised)
        if not penalised:
            return coding.scoped_terms(terms, spans_one)[unseen:]
        uncoded = self._uncoded_factors()
        binary = {(v,) for v in uncoded if len(self.variables[v].levels or ()) == 2}
        scoped = coding.without_references(terms, spans_one, penalised, uncoded)
        for at in penalised:
            # Beside a free intercept, one column for two levels is already symmetric in them.
            if () in terms[:1] and terms[at] in binary:
                scoped[at] = [((terms[at][0], True),)]
        return scoped[unseen:]

    def _uncoded_factors(self) -> set[int]:
        """The factors that the formula gives no contrasts and no reference level."""
        return {
            place
            for place, v in enumerate(self.variables)
            if v.levels is not None
            and not (isinstance(v.node, Categories) and v.node.contrasts is not None)
        }

    def _tell_names_apart(self) -> None:
        """Quote a column whose name, such as `Intercept` or `x:z`, a term also makes."""
        twice = {name for name, count in Counter(self.names).items() if count > 1}
        culprits = [v for v in self.variables if v.label in twice and v.label in v.columns]
        if not culprits:
            raise InputError(f"two columns would both be named {min(twice)!r}. Rename one.")
        self.variables = [
            replace(v, label=backticked(v.label)) if v in culprits else v for v in self.variables
        ]
        self._lay_out()

    def columns_of(self, terms: Sequence[int]) -> Array:
        """The mask of some terms' columns."""
        chosen = np.zeros(len(self.terms), bool)
        chosen[[*terms]] = True
        return chosen.repeat([term.columns.stop - term.columns.start for term in self.terms])

    def runs_in(self, columns: slice) -> list[ColumnBlock]:
        return [run for run in self.runs if columns.start <= run.columns.start < columns.stop]

    def references(self) -> dict[str, Any]:
        """The level that each factor's coefficients are measured from."""
        reduced = {p.variable for run in self.runs for p in run.parts if p.coding and p.reduced}
        factors = [self.variables[place] for place in sorted(reduced)]
        found = {factor.name: level for factor in factors for level in factor.references}
        for variable in self.variables:
            if isinstance(variable.node, Indicators) and variable.node.omitted:
                found[variable.name] = " and ".join(map(str, variable.node.omitted))
        return found

    @property
    def nodes(self) -> list[Node]:
        """Every expression of the formula, with all its parts."""
        keys = (grouping.variable for grouping in self.groupings)
        variables = (self.response, *self.variables, *self.offsets, *keys, *self.instruments)
        return [node for variable in variables for node in descendants(variable.node)]

    @property
    def spans_constant(self) -> bool:
        """Whether it has an intercept, or absorbed factors that stand in for one."""
        return self.has_intercept or self.formula.absorbs

    @property
    def random(self) -> tuple[GroupedTerm, ...]:
        return tuple([term for term in self.grouped if term.is_random])

    @property
    def absorbed_terms(self) -> tuple[GroupedTerm, ...]:
        return tuple([term for term in self.grouped if not term.is_random])

    @property
    def groupings(self) -> list[Grouping]:
        return [*{term.grouping: None for term in self.grouped}]

    def with_runs(self, chosen: Iterable[ColumnBlock]) -> tuple[Design, Array]:
        """A design that makes only some runs of the columns, and the mask of those columns."""
        other, mask = copy(self), np.zeros(len(self.names), bool)
        other.runs, width = [], 0
        for run in chosen:
            mask[run.columns] = True
            start, width = width, width + run.columns.stop - run.columns.start
            other.runs.append(replace(run, columns=slice(start, width)))
        other.names, other.shift = [self.names[at] for at in np.flatnonzero(mask)], self.shift[mask]
        other._note_storage()
        return other, mask

    def with_grouped(self, terms: tuple[GroupedTerm, ...]) -> Design:
        """The same columns, beside other random and absorbed terms."""
        other = copy(self)
        other.grouped, other.effects = terms, None
        return other

    def with_terms(self, terms: Sequence[tuple[FactorExpr, ...]]) -> Design:
        """Other terms of the same variables, with no shift and no prior's coding."""
        formula = replace(self.formula, terms=tuple(terms))
        parts = self.response, self.variables, self.offsets, self.learnt, self.size
        other = Design(formula, *parts)
        other.grouped, other.instruments = self.grouped, self.instruments
        return other

    def of_instruments(self) -> Design:
        """Z: the exogenous terms and then the instruments, on the variables of both."""
        variables = [*self.variables, *self.instruments]
        parts = self.response, variables, self.offsets, self.learnt, self.size
        return Design(self.formula.of_instruments(), *parts).with_grouped(self.grouped)

    @property
    def endogenous(self) -> Array:
        """The mask of the instrumented columns."""
        return self._columns_in(self.formula.endogenous)

    @property
    def excluded(self) -> Array:
        """In the design `of_instruments`, the mask of the columns that the model leaves out."""
        return self._columns_in(self.formula.instruments)

    def _columns_in(self, terms: Sequence[tuple[FactorExpr, ...]]) -> Array:
        return self.columns_of([at for at, term in enumerate(self.formula.terms) if term in terms])

    def with_shift(self, shift: Array) -> Design:
        """This design with its dense columns less `shift`."""
        other = copy(self)
        other.shift = shift
        return other

    def with_effects(self, effects: LevelEffects | None) -> Design:
        """This design with its grouped terms' fitted effects, which its rows then apply."""
        other = copy(self)
        other.effects = effects
        return other

    def with_variable(self, place: int, variable: Variable) -> Design:
        """This design with one variable changed. The terms that it is in lose their shift."""
        other = copy(self)
        other.variables = [*self.variables[:place], variable, *self.variables[place + 1 :]]
        changed = [at for at, term in enumerate(self.terms) if place in term.variables]
        return self._laid_out(other, changed)

    def with_penalised(self, terms: Sequence[int]) -> Design:
        """This design with a column for every level of the factors in these terms, and no shift."""
        if not terms or not self._uncoded_factors():
            return self
        other = copy(self)
        other.penalised = tuple(sorted(terms))
        other._lay_out()
        return other

    def with_mixings(self, mixings: Mapping[int, list[Mixing]]) -> Design:
        """This design with its smooths' final columns, which are centred and need no shift."""
        other = copy(self)
        other.mixings = mixings
        return self._laid_out(other, [*mixings])

    def _laid_out(self, other: Design, changed: list[int]) -> Design:
        other._lay_out()
        for at, (old, new) in enumerate(zip(self.terms, other.terms, strict=True)):
            if at not in changed:
                other.shift[new.columns] = self.shift[old.columns]
        return other

    def with_basis(self, place: int, basis: Basis) -> Design:
        variable = self.variables[place]
        assert isinstance(variable.node, Expansion)
        node = replace(variable.node, basis=basis)
        fields = basis.fields(len(node.args))
        other = self.with_variable(place, replace(variable, node=node, fields=fields))
        other.learnt = replace(self.learnt, bases={**self.learnt.bases, node.text: basis})
        return other

    def matrix(self, values: Sequence[Any], rows: Any, count: int, shifted: bool = True) -> Matrix:
        """The model matrix of `count` rows, from each variable's inputs or codes."""
        shift = self.shift if shifted and np.count_nonzero(self.shift) else None
        made = runs.RunValues(self.variables, values, rows, count)
        return made.matrix(self.runs, self.is_sparse, shift)

    def rounding(self, values: Sequence[Any], rows: Any, count: int) -> Array:
        """What float64 lost from each column (p×m), where a basis knows it."""
        lost = np.zeros((len(self.names), count))
        for run in self.runs:
            basis = self.variables[run.parts[0].variable].basis if len(run.parts) == 1 else None
            if basis and not basis.penalised:
                known = basis.rounding(*(x[rows] for x in values[run.parts[0].variable]))
                if known is not None:
                    lost[run.columns] = known.T
        return lost
