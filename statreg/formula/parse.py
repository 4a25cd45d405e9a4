"""From a formula's text to its terms, by formulaic's parser with R's operators.

Nothing in this module runs code from the formula.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import formulaic
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Factor, Token

from statreg.errors import InputError
from statreg.formula import terms as algebra
from statreg.formula.clauses import (
    GroupedExpr,
    Term,
    check_places,
    grouped_terms,
    has_intercept,
    instrumented,
)
from statreg.formula.factor_expr import GRAMMAR, FactorExpr, column_code, parse_code
from statreg.formula.terms import CLOSING, OPENING, Operand, Pending, Terms, TermSet
from statreg.formula.text import backticks_hint, check_length, error_at, masked, quote, sides

_SYNTAX = (Token.Kind.OPERATOR, Token.Kind.CONTEXT)
_CALL_OF_I = re.compile(r"\bi\s*\(")
_NUMBER = re.compile(r"\d+\.?\d*|\.\d+")


@dataclass(frozen=True)
class Formula:
    """A parsed formula. `terms` come by degree, and the intercept is the empty one.

    `factors` are those of the terms and of random slopes. Absorbed factors replace the intercept,
    unless it is the only term.
    """

    text: str
    response: FactorExpr
    terms: tuple[Term, ...]
    offsets: tuple[FactorExpr, ...]
    factors: tuple[FactorExpr, ...]
    columns: tuple[str, ...]
    # All the data's columns, which `.` and removed terms need if the text is parsed again.
    known: tuple[str, ...]
    # Those of `columns` that only removed terms read. As in R, a row must have them all the same.
    removed: tuple[str, ...] = ()
    grammar: int = GRAMMAR
    grouped: tuple[GroupedExpr, ...] = ()
    # The terms that are instrumented, and the instruments, which are not terms of the model.
    endogenous: tuple[Term, ...] = ()
    instruments: tuple[Term, ...] = ()

    @cached_property
    def codes(self) -> tuple[FactorExpr, ...]:
        return self.response, *self.factors, *self.offsets

    @cached_property
    def places(self) -> tuple[tuple[int, ...], ...]:
        """Each term, as the places of its factors."""
        place = {code: at for at, code in enumerate(self.factors)}
        return tuple([tuple([place[code] for code in term]) for term in self.terms])

    @cached_property
    def groupings(self) -> tuple[Term, ...]:
        """The distinct factors, and crossings of factors, that the grouped terms are on."""
        return tuple(dict.fromkeys(term.factors for term in self.grouped))

    @cached_property
    def absorbs(self) -> bool:
        return any(not term.is_random for term in self.grouped)

    @property
    def exogenous(self) -> tuple[Term, ...]:
        return tuple(term for term in self.terms if term not in self.endogenous)

    def of_instruments(self) -> Formula:
        """The terms of a first stage. Its factors are the model's, and then the instruments'."""
        terms = *self.exogenous, *self.instruments
        factors = algebra.union(self.factors, *self.instruments)
        return replace(self, terms=terms, factors=factors, endogenous=())

    def without_removed(self, names: Collection[str]) -> Formula:
        """This formula, with some of the `removed` columns left unread."""
        columns = tuple(name for name in self.columns if name not in names)
        removed = tuple(name for name in self.removed if name not in names)
        return replace(self, columns=columns, removed=removed)


def as_text(formula: Any) -> Any:
    """A `formulaic.Formula` as text with the same terms. Anything else stays as it is."""
    if not isinstance(formula, formulaic.Formula):
        return formula
    left: Any = getattr(formula, "lhs", None)
    right: Any = getattr(formula, "rhs", None)
    if (
        not all(isinstance(side, formulaic.SimpleFormula) for side in (left, right))
        or len(left) != 1
    ):
        raise InputError("a formulaic.Formula needs one response, '~' and terms, with no '|'.")
    response, *terms = (":".join(map(_written, term.factors)) for term in (*left, *right))
    others = [term for term in terms if term != "1"]
    return f"{response} ~ {' + '.join(others if '1' in terms else ['0', *others]) or '1'}"


def _written(factor: Factor) -> str:
    if factor.eval_method is Factor.EvalMethod.LOOKUP:
        return quote(factor.expr)
    # formulaic keeps `{x + 1}` without its braces. A single call needs none.
    outline = masked(factor.expr)
    while (shorter := re.sub(r"\([^()]*\)", "@", outline)) != outline:
        outline = shorter
    return factor.expr if re.fullmatch(r"[\w.]+@?", outline) else f"I({factor.expr})"


def calls_i(text: str) -> bool:
    return bool(_CALL_OF_I.search(text))


def parse(
    text: Any, columns: tuple[str, ...], grammar: int = GRAMMAR, own_i: bool = False
) -> Formula:
    """Parse a formula for data with these columns. `own_i` if the user has a function `i`."""
    if not isinstance(text, str):
        raise InputError(f"the formula must be text such as 'y ~ x', not {type(text).__name__}.")
    check_length(text)
    try:
        return _parse(text, columns, grammar, own_i)
    except RecursionError:
        raise InputError("the formula is nested too deeply.") from None
    except InputError as error:
        raise InputError(f"{backticks_hint(text, columns)}{error}") from None


@lru_cache(maxsize=256)
def _parse(text: str, columns: tuple[str, ...], grammar: int, own_i: bool) -> Formula:
    left, right = sides(text)
    if not left.strip() or not right.strip():
        raise InputError(f"the formula {text!r} needs a response, '~' and terms, as in 'y ~ x'.")
    response = parse_code(left.strip(), frozenset(columns), grammar)
    operands = _Operands(text, columns, response.columns, grammar, own_i)
    expanded = _expanded(text, len(left) + 1, operands)
    intercept = [()] if has_intercept(text, expanded.pending, columns) else []
    grouped = grouped_terms(text, expanded.clauses, columns)
    keys = algebra.union(*(term.factors for term in grouped))
    if expanded.clauses and operands.has_dot:
        outside = (term for c in expanded.clauses for term in c.right.terms.values())
        taken = [name for code in algebra.union((response,), *outside) for name in code.columns]
        operands = _Operands(text, columns, taken, grammar, own_i)
        expanded = _expanded(text, len(left) + 1, operands)
        grouped = grouped_terms(text, expanded.clauses, columns)
    terms = sorted(expanded.terms.values(), key=len)
    offsets = tuple(term[0] for term in terms if len(term) == 1 and term[0].is_offset)
    terms = [term for term in terms if not (len(term) == 1 and term[0].is_offset)]
    factors = algebra.union(*terms, *(slope for term in grouped for slope in term.slopes))
    if any(factor.is_offset for factor in factors):
        raise InputError("offset() cannot be part of an interaction.")
    endogenous, instruments = instrumented(text, expanded.clauses, terms, columns)
    keys = algebra.union(keys, *instruments)
    if response in factors or response in keys:
        raise InputError(f"the response {response.label!r} is also a predictor. Remove that term.")
    codes = response, *factors, *offsets, *keys
    used = dict.fromkeys(name for code in codes for name in code.columns)
    named = dict.fromkeys(name for code in operands.bits for name in code.columns)
    removed = tuple(name for name in named if name not in used)
    read = (*used, *removed)
    if any(not term.is_random for term in grouped):
        intercept = [] if terms else [()]
    parts = (*intercept, *terms), offsets, factors
    return Formula(
        text, response, *parts, read, columns, removed, grammar, grouped, endogenous, instruments
    )


def _expanded(text: str, start: int, operands: _Operands) -> TermSet:
    """The terms of the text from `start` on."""
    # formulaic's tokenizer misreads brackets inside quotes, so it sees blanks in their place.
    syntax = " " * start + masked(text)[start:]
    _check_brackets(text, syntax)
    # R allows a space between a function and its bracket.
    syntax = re.sub(r"(?<=\w)\s+(?=\()", lambda match: "_" * len(match[0]), syntax)
    try:
        tokens = list(tokenize(syntax))
        for token in tokens:
            if token.token == ".":
                token.kind = Token.Kind.NAME
        _check_order(text, tokens)
        check_places(text, tokens)
        marked = (t if t.kind in _SYNTAX else Operand(t, operands.read(t)) for t in tokens)
        tree: Any = algebra.parser(operands.grammar).get_ast_from_tokens(
            marked if operands.grammar == 1 else algebra.separated(marked), context={}
        )
    except FormulaicError as error:
        reason, _, source = str(error).partition("\n\n")
        message = f"cannot read the formula: {reason} Arithmetic goes inside I()."
        raise error_at(text, source.find("⧛"), message) from None
    return tree.to_terms()


class _Operands:
    """Reads the operands of one formula, and gives each distinct factor a bit."""

    def __init__(
        self, text: str, columns: tuple[str, ...], taken: Collection[str], grammar: int, own_i: bool
    ) -> None:
        self.text, self.known, self.grammar = text, frozenset(columns), grammar
        self.others = [name for name in columns if name not in taken]
        self.bits: dict[FactorExpr, int] = {}
        self.own_i, self.failed, self.has_dot = own_i, False, False

    def read(self, token: Token) -> TermSet:
        start = token.source_start or 0
        source = self.text[start : (token.source_end or start) + 1]
        if _NUMBER.fullmatch(source):
            return TermSet({}, [Pending(source, start)], source, start, self.text)
        if source == ".":
            self.has_dot = True
            return TermSet(self.main_effects(map(column_code, self.others)), source=source)
        if self.failed:  # one error is enough, and each searches the columns for a likely name
            return TermSet({})
        source = f"I({source[1:]})" if source[0] == "{" else source
        try:
            code = parse_code(source, self.known, self.grammar)
            if code.label.startswith("i(") and not self.own_i and (parts := self.split(code)):
                first, second = (TermSet(self.main_effects([part])) for part in parts)
                return algebra.Algebra(self.grammar).interact(first, second)
        except InputError as error:
            self.failed = True
            return algebra.refused(error)
        names = () if code.columns else code.free_names[-1:]
        return TermSet(self.main_effects([code]), [Pending(name=name) for name in names])

    def split(self, code: FactorExpr) -> list[FactorExpr]:
        """`i(f, x, ref=r)` as the factors of `i(f, ref=r):x`. With no `x`, there are none."""
        call = code.tree
        if not isinstance(call, ast.Call) or code.text(call.func) != "i":
            return []
        named = {str(keyword.arg): keyword.value for keyword in call.keywords}
        given = dict(zip(("values", "by", "ref"), call.args, strict=False))
        if len(given) < len(call.args) or not named.keys() <= {"ref"} - given.keys():
            raise InputError(f"cannot read {code.label}. Write i(factor, column, ref=level).")
        texts = {name: code.text(tree) for name, tree in (given | named).items()}
        if "by" not in texts:
            return []
        factor = f"i({texts['values']}, ref={texts.get('ref', '[]')})"
        parts = [parse_code(text, self.known, self.grammar) for text in (factor, texts["by"])]
        if not parts[1].columns:
            raise InputError(
                f"in {code.label}, {texts['by']} is not a column. A reference level is named by "
                "ref=."
            )
        return parts

    def main_effects(self, codes: Iterable[FactorExpr]) -> Terms:
        terms: Terms = {}
        for code in codes:
            terms.setdefault(self.bits.setdefault(code, 1 << len(self.bits)), (code,))
            algebra.check_count(terms)
        return terms


def _check_brackets(text: str, syntax: str) -> None:
    opened = []
    for match in re.finditer(r"""[][(){}"'`]""", syntax):
        if match[0] in "([{":
            opened.append(match)
        elif not opened or opened.pop()[0] + match[0] not in ("()", "[]", "{}"):
            raise error_at(text, match.start(), f"the formula has an unmatched {match[0]}")
    if opened:
        raise error_at(text, opened[-1].start(), f"the formula has an unclosed {opened[-1][0]}")


def _check_order(text: str, tokens: list[Token]) -> None:
    wants_term = True
    for token in tokens:
        position = token.source_start or 0
        is_operator = token.kind is Token.Kind.OPERATOR
        if is_operator and not algebra.is_known(token):
            raise error_at(
                text,
                position,
                "this is not an operator between terms. Comparisons, logic and arithmetic go "
                "inside I(), as in I(x > 3).",
            )
        follows_term = token.token in CLOSING or (is_operator and token.token[0] not in "+-")
        if wants_term and follows_term:
            raise error_at(text, position, "the formula needs a term here.")
        if not wants_term and not is_operator and token.token not in CLOSING:
            raise error_at(
                text,
                position,
                "the formula needs an operator here. A name with spaces goes in `backticks`, "
                "and a chain of methods in I().",
            )
        wants_term = is_operator or token.token in OPENING
    if wants_term:
        raise error_at(text, len(text), "the formula ends where a term is needed.")
