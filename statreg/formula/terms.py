"""R's algebra of terms, as the operators with which formulaic expands a formula.

formulaic's own differ from R in the precedence of signs and `%in%` and in the order of terms,
and make all of a huge crossing before it can be refused. A new operator is a row of
`_PRECEDENCE` and a method of `Algebra`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial, reduce
from operator import or_
from typing import Any

from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import Operator, Token

from statreg import limits
from statreg.errors import InputError
from statreg.formula.factor_expr import FactorExpr
from statreg.formula.text import error_at

# Terms in order, each keyed by a bit for each of its factors, as a:b and b:a are one term.
Terms = dict[int, tuple[FactorExpr, ...]]

# By the version of the grammar: formulaic's, and R's.
_PRECEDENCE = {
    1: {"+": 1, "-": 1, "sign": 1, "*": 2, "/": 2, "in": 2, ":": 3, "^": 4, "**": 4},
    2: {"+": 1, "-": 1, "*": 2, "/": 2, "in": 3, ":": 4, "sign": 5, "^": 6, "**": 6},
}
# These bind last. A `|` outside all brackets is renamed "absorb".
_PRECEDENCE[2] |= {"|": 0, "||": 0, "absorb": 0, "~": 0}
OPENING, CLOSING = ("(", "["), (")", "]")
_SYMBOL = re.compile(r"in|\*\*|\|\||.")


@dataclass
class Pending:
    """A number, whose meaning waits for the operators around it; or an error.

    Errors wait too, so that the first in the text is the one that is raised.
    """

    number: str = ""
    position: int = 0
    error: InputError | None = None
    # What a term that reads no column names. It is misspelt if the term is removed.
    name: str = ""
    removed: bool = False
    crossed: bool = False


@dataclass
class TermSet:
    """What part of a formula expands to. Operators use their operands up."""

    terms: Terms
    pending: list[Pending] = field(default_factory=list)
    # For a single operand: its text, and its position in the whole formula's.
    source: str = ""
    position: int = 0
    formula: str = ""
    clauses: list[Clause] = field(default_factory=list)


@dataclass
class Clause:
    """The two sides of a `|`, `||`, "absorb" or `~`, which are no terms to cross or remove."""

    symbol: str
    left: TermSet
    right: TermSet


class Operand(Token):
    """A name, a call or a number, with the terms that it stands for."""

    def __init__(self, token: Token, terms: TermSet) -> None:
        super().__init__(token.token, kind=token.kind)
        self.terms = terms

    def to_terms(self, *, context: Any = None) -> Any:
        return self.terms


class _Operator(Operator):
    def __init__(self, symbol: str, meaning: Callable[..., TermSet], **syntax: Any) -> None:
        super().__init__(symbol, structural=True, **syntax)
        self.meaning = meaning

    def to_terms(self, *args: TermSet, context: Any = None) -> TermSet:
        # formulaic's inspects a signature at each call, which nearly doubles the time to parse.
        return self.meaning(*args)


class Algebra(DefaultOperatorResolver):
    """The operators between terms, in one version of the grammar."""

    def __init__(self, grammar: int) -> None:
        self.grammar = grammar

    @property
    def operators(self) -> list[Operator]:
        precedence = _PRECEDENCE[self.grammar]
        left = {"+": self.add, "-": self.remove, "*": self.cross, "/": self.nest}
        left |= {"in": self.within, ":": self.interact}
        left |= {s: partial(self.clause, s) for s in ("|", "||", "~") if s in precedence}
        left |= {"absorb": self.absorb} if "absorb" in precedence else {}
        right = {"^": self.power, "**": self.power}
        operators = [
            _Operator(symbol, meaning, arity=2, precedence=precedence[symbol], associativity=side)
            for side, meanings in (("left", left), ("right", right))
            for symbol, meaning in meanings.items()
        ]
        signs = {
            "+": lambda x: self.add(TermSet({}), x),
            "-": lambda x: self.remove(TermSet({}), x),
        }
        prefix = "" if self.grammar == 1 else "sign"
        return operators + [
            _Operator(
                prefix + sign, meaning, arity=1, precedence=precedence["sign"], fixity="prefix"
            )
            for sign, meaning in signs.items()
        ]

    def add(self, left: TermSet, right: TermSet) -> TermSet:
        # In place: to copy the left side at each link of a long sum would take quadratic time.
        for key, term in right.terms.items():
            left.terms.setdefault(key, term)
        check_count(left.terms)
        left.pending += right.pending
        return TermSet(left.terms, left.pending, clauses=left.clauses + right.clauses)

    def remove(self, left: TermSet, right: TermSet) -> TermSet:
        for key in right.terms:
            left.terms.pop(key, None)
        for item in right.pending:
            item.removed = not item.removed
        pending = left.pending + _misplaced(right) + right.pending
        return TermSet(left.terms, pending, clauses=left.clauses)

    def clause(self, symbol: str, left: TermSet, right: TermSet) -> TermSet:
        # Instrumented columns are terms of the model like any other.
        terms = dict(left.terms) if symbol == "~" else {}
        return TermSet(terms, _misplaced(left, right), clauses=[Clause(symbol, left, right)])

    def absorb(self, left: TermSet, right: TermSet) -> TermSet:
        return self.add(left, self.clause("absorb", TermSet({}), right))

    def interact(self, left: TermSet, right: TermSet) -> TermSet:
        return _crossing(_product(left.terms, right.terms), left, right)

    def within(self, left: TermSet, right: TermSet) -> TermSet:
        return _crossing(_product(left.terms, _merged(right.terms)), left, right)

    def cross(self, left: TermSet, right: TermSet) -> TermSet:
        terms = left.terms | right.terms | _product(left.terms, right.terms)
        return _crossing(terms, left, right, self._needs_left("*", left))

    def nest(self, left: TermSet, right: TermSet) -> TermSet:
        terms = left.terms | _product(_merged(left.terms), right.terms)
        return _crossing(terms, left, right, self._needs_left("/", left))

    def _needs_left(self, symbol: str, left: TermSet) -> TermSet:
        if left.terms or self.grammar == 1:
            return TermSet({})
        message = (
            f"there is no term on the left of {symbol!r}, so R would drop those on its right. "
            "A '-' removes terms; for arithmetic, write I(-x)."
        )
        return refused(InputError(message))

    def power(self, left: TermSet, exponent: TermSet) -> TermSet:
        base, degree = left.terms, exponent.source
        if not re.fullmatch(r"[1-9]\d*", degree):
            message = "'^' between terms takes a whole number. For a power, write I(x^0.5)."
            return _crossing({}, left, refused(InputError(message)))
        if len(base) == 1 and left.source != ".":
            name = ":".join(code.label for code in next(iter(base.values())))
            message = (
                f"in a formula, {name}^{degree} crosses {name} with itself and adds nothing. "
                f"For a power, write I({name}^{degree}) or poly({name}, {degree})."
            )
            error = error_at(exponent.formula, exponent.position, message)
            return _crossing({}, left, refused(error))
        terms = base
        for _ in range(min(int(degree), len(base)) - 1):
            terms = _product(terms, base) if self.grammar == 1 else _product(base, terms, terms)
        return _crossing(terms, left)


@cache
def parser(grammar: int) -> DefaultFormulaParser:
    return DefaultFormulaParser(operator_resolver=Algebra(grammar))


def is_known(token: Token) -> bool:
    """Whether an operator token, which may be a run such as `+-`, is all term algebra."""
    return all(symbol in _PRECEDENCE[2] for symbol in _SYMBOL.findall(token.token))


def separated(tokens: Iterable[Token]) -> Iterator[Token]:
    """The tokens with each run of operators taken apart, and each named by its meaning there."""
    follows_term, depth = False, 0
    names = {"|": "absorb"}
    for token in tokens:
        if token.kind is not Token.Kind.OPERATOR:
            follows_term = token.token not in OPENING
            depth += (token.token in OPENING) - (token.token in CLOSING)
            yield token
            continue
        for symbol in _SYMBOL.findall(token.token):
            is_sign = symbol in "+-" and not follows_term
            name = f"sign{symbol}" if is_sign else symbol if depth else names.get(symbol, symbol)
            if name == "absorb":
                names["^"] = ":"  # fixest's way to cross absorbed factors
            yield token if name == token.token else token.copy_with_attrs(token=name)
            follows_term = False


def refused(error: InputError) -> TermSet:
    return TermSet({}, [Pending(error=error)])


def _misplaced(*operands: TermSet) -> list[Pending]:
    if not any(operand.clauses for operand in operands):
        return []
    message = (
        "random effects, (x | g), and instrumented columns, [x ~ z], can only be added to a "
        "formula's terms, before any absorbed factors, and not crossed, nested or removed. Put "
        "interactions inside the brackets."
    )
    return [Pending(error=InputError(message))]


def _crossing(terms: Terms, *operands: TermSet) -> TermSet:
    pending = _misplaced(*operands) + [item for operand in operands for item in operand.pending]
    for item in pending:
        item.crossed = True
    return TermSet(terms, pending)


def _product(first: Terms, second: Terms, known: Terms | None = None) -> Terms:
    """Each term of `first` crossed with each of `second`. Those in `known` are not made again."""
    terms: Terms = {}
    known = known or {}
    for left, a in first.items():
        for right, b in second.items():
            if (both := left | right) not in terms:
                terms[both] = known.get(both) or (a + b if not left & right else union(a, b))
        check_count(terms)
    return terms


def union(*terms: tuple[FactorExpr, ...]) -> tuple[FactorExpr, ...]:
    return tuple(dict.fromkeys(code for term in terms for code in term))


def _merged(terms: Terms) -> Terms:
    """The one term that crosses every factor of these."""
    return {reduce(or_, terms, 0): union(*terms.values())}


def check_count(terms: Terms) -> None:
    if len(terms) > limits.TERMS:
        raise InputError(
            f"the formula expands to more than the limit of {limits.TERMS:,} terms. "
            "Cross fewer variables, or to a lower order."
        )
