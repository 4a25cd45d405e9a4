"""From a formula's text to its terms. formulaic parses; the term algebra here is R's.

Nothing in this module runs code from the formula.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from operator import or_
from typing import Any

import formulaic
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Factor, Token

from statreg import limits
from statreg.data.hints import no_such_column
from statreg.errors import InputError
from statreg.formula import operators
from statreg.formula.factor_expr import (
    GRAMMAR,
    FactorExpr,
    column_code,
    parse_code,
)
from statreg.formula.text import backticks_hint, check_length, masked, quote

# Terms in order, each keyed by a bit for each of its factors, as a:b and b:a are one term.
Terms = dict[int, tuple[FactorExpr, ...]]

_SIGNS = {"+": True, "-": False, operators.PLUS: True, operators.MINUS: False}
_NUMBER = re.compile(r"\d+\.?\d*|\.\d+")


@dataclass(frozen=True)
class Formula:
    """A parsed formula. `terms` come by degree, and the intercept is the empty one."""

    text: str
    response: FactorExpr
    terms: tuple[tuple[FactorExpr, ...], ...]
    offsets: tuple[FactorExpr, ...]
    factors: tuple[FactorExpr, ...]
    columns: tuple[str, ...]
    # All the data's columns, which `.` and removed terms need if the text is parsed again.
    known: tuple[str, ...]
    # Those of `columns` that only removed terms read. As in R, a row must have them all the same.
    removed: tuple[str, ...] = ()
    grammar: int = GRAMMAR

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


def parse(text: Any, columns: tuple[str, ...], grammar: int = GRAMMAR) -> Formula:
    """Parse a formula for data with these columns."""
    if not isinstance(text, str):
        raise InputError(f"the formula must be text such as 'y ~ x', not {type(text).__name__}.")
    check_length(text)
    try:
        return _parse(text, columns, grammar)
    except RecursionError:
        raise InputError("the formula is nested too deeply.") from None
    except InputError as error:
        raise InputError(f"{backticks_hint(text, columns)}{error}") from None


@lru_cache(maxsize=256)
def _parse(text: str, columns: tuple[str, ...], grammar: int) -> Formula:
    # formulaic's tokenizer misreads brackets inside quotes, so it sees blanks in their place.
    tilde = masked(text).find("~")
    if tilde < 0 or not text[:tilde].strip() or not text[tilde + 1 :].strip():
        raise InputError(f"the formula {text!r} needs a response, '~' and terms, as in 'y ~ x'.")
    response = parse_code(text[:tilde].strip(), frozenset(columns), grammar)
    algebra = _Algebra(text, columns, response, grammar)
    expanded = algebra.expand(algebra.tree(masked(text), tilde + 1))
    terms = sorted(expanded.values(), key=len)
    offsets = tuple(term[0] for term in terms if len(term) == 1 and term[0].is_offset)
    terms = [term for term in terms if not (len(term) == 1 and term[0].is_offset)]
    factors = _union(*terms)
    if any(factor.is_offset for factor in factors):
        raise InputError("offset() cannot be part of an interaction.")
    if response in factors:
        raise InputError(f"the response {response.label!r} is also a predictor. Remove that term.")
    used = dict.fromkeys(name for code in (response, *factors, *offsets) for name in code.columns)
    intercept: list[tuple[FactorExpr, ...]] = [()] if algebra.intercept else []
    named = dict.fromkeys(name for code in algebra.bits for name in code.columns)
    removed = tuple(name for name in named if name not in used)
    read = (*used, *removed)
    return Formula(
        text, response, (*intercept, *terms), offsets, factors, read, columns, removed, grammar
    )


class _Algebra:
    """Expands the right side of one formula."""

    def __init__(
        self, text: str, columns: tuple[str, ...], response: FactorExpr, grammar: int
    ) -> None:
        self.text, self.columns, self.response = text, columns, response
        self.known, self.grammar = frozenset(columns), grammar
        self.intercept = True
        self.bits: dict[FactorExpr, int] = {}

    def error(self, message: str, position: int) -> InputError:
        start = max(0, position - 60)
        line = re.sub(r"\s", " ", self.text[start : position + 40])
        return InputError(f"{message}\n    {line}\n    {' ' * (position - start)}^")

    def tree(self, masked: str, start: int) -> Any:
        masked = " " * start + masked[start:]
        self.check_brackets(masked)
        # R allows a space between a function and its bracket.
        masked = re.sub(r"(?<=\w)\s+(?=\()", lambda match: "_" * len(match[0]), masked)
        try:
            tokens = list(tokenize(masked))
            for token in tokens:
                if token.token == ".":
                    token.kind = Token.Kind.NAME
            self.check_order(tokens)
            if self.grammar == 1:
                return operators.FORMULAIC_PARSER.get_ast_from_tokens(tokens, context={})
            return operators.R_PARSER.get_ast_from_tokens(operators.separated(tokens), context={})
        except FormulaicError as error:
            reason, _, source = str(error).partition("\n\n")
            message = f"cannot read the formula: {reason} Arithmetic goes inside I()."
            raise self.error(message, source.find("⧛")) from None

    def check_brackets(self, masked: str) -> None:
        opened = []
        for match in re.finditer(r"""[][(){}"'`]""", masked):
            if match[0] in "([{":
                opened.append(match)
            elif not opened or opened.pop()[0] + match[0] not in ("()", "[]", "{}"):
                raise self.error(f"the formula has an unmatched {match[0]}", match.start())
        if opened:
            raise self.error(f"the formula has an unclosed {opened[-1][0]}", opened[-1].start())

    def check_order(self, tokens: list[Token]) -> None:
        wants_term = True
        for token in tokens:
            position = token.source_start or 0
            is_operator = token.kind is Token.Kind.OPERATOR
            if is_operator and ("|" in token.token or "~" in token.token):
                raise self.error(
                    "'|' and a second '~' (random effects, absorbed factors, instruments) are "
                    "not supported. For fixed effects, add the factor as a term: + C(g).",
                    position,
                )
            if is_operator and not operators.is_known(token):
                raise self.error(
                    "this is not an operator between terms. Comparisons, logic and arithmetic go "
                    "inside I(), as in I(x > 3).",
                    position,
                )
            follows_term = token.token == ")" or (is_operator and token.token[0] not in "+-")
            if wants_term and follows_term:
                raise self.error("the formula needs a term here.", position)
            if not wants_term and not is_operator and token.token != ")":
                raise self.error(
                    "the formula needs an operator here. A name with spaces goes in `backticks`, "
                    "and a chain of methods in I().",
                    position,
                )
            wants_term = is_operator or token.token == "("
        if wants_term:
            raise self.error("the formula ends where a term is needed.", len(self.text))

    def expand(self, node: Any, adding: bool = True, top: bool = True) -> Terms:
        if isinstance(node, Token):
            return self.leaf(node, adding, top)
        symbol = node.operator.symbol
        if symbol in _SIGNS:
            return self.sum(node, adding, top)
        left, right = node.args
        if symbol in ("^", "**"):
            is_dot = isinstance(left, Token) and left.token == "."
            return self.power(self.expand(left, adding, False), right, is_dot)
        first, second = self.expand(left, adding, False), self.expand(right, adding, False)
        if symbol == ":":
            return _product(first, second)
        if symbol in ("*", "/") and not first and self.grammar > 1:
            raise InputError(
                f"there is no term on the left of {symbol!r}, so R would drop those on its right. "
                "A '-' removes terms; for arithmetic, write I(-x)."
            )
        if symbol == "*":
            return first | second | _product(first, second)
        if symbol == "/":
            return first | _product(_merged(first), second)
        return _product(first, _merged(second))

    def sum(self, node: Any, adding: bool, top: bool) -> Terms:
        # A long sum nests to the left, so it is unrolled here and not by recursion.
        signed = []
        while not isinstance(node, Token) and node.operator.symbol in _SIGNS:
            signed.append((_SIGNS[node.operator.symbol], node.args[-1]))
            if len(node.args) == 1:
                break
            node = node.args[0]
        else:
            signed.append((True, node))
        terms: Terms = {}
        for plus, operand in reversed(signed):
            found = self.expand(operand, adding == plus, top)
            if plus:
                terms.update({key: term for key, term in found.items() if key not in terms})
                _check_count(len(terms))
            else:
                terms = {key: term for key, term in terms.items() if key not in found}
        return terms

    def power(self, base: Terms, exponent: Any, is_dot: bool) -> Terms:
        if not isinstance(exponent, Token) or not re.fullmatch(r"[1-9]\d*", exponent.token):
            raise InputError("'^' between terms takes a whole number. For a power, write I(x^0.5).")
        if len(base) == 1 and not is_dot:
            name, degree = (
                ":".join(code.label for code in next(iter(base.values()))),
                exponent.token,
            )
            raise self.error(
                f"in a formula, {name}^{degree} crosses {name} with itself and adds nothing. "
                f"For a power, write I({name}^{degree}) or poly({name}, {degree}).",
                exponent.source_start or 0,
            )
        terms = base
        for _ in range(min(int(exponent.token), len(base)) - 1):
            terms = _product(terms, base) if self.grammar == 1 else _product(base, terms, terms)
        return terms

    def leaf(self, token: Token, adding: bool, top: bool) -> Terms:
        start = token.source_start or 0
        source = self.text[start : (token.source_end or start) + 1]
        if source == ".":
            others = (name for name in self.columns if name not in self.response.columns)
            return self.main_effects(map(column_code, others))
        if _NUMBER.fullmatch(source):
            keeps = (source == "1") == adding
            if source not in ("0", "1") or (keeps and not top):
                raise self.error(
                    "a number in a formula is not supported, but for 0 and 1, which remove and "
                    "add the intercept. For arithmetic, write I(2 * x).",
                    start,
                )
            self.intercept = keeps
            return {}
        source = f"I({source[1:]})" if source[0] == "{" else source
        code = parse_code(source, self.known, self.grammar)
        if not adding and not code.columns and code.free_names:
            raise no_such_column(code.free_names[-1], self.columns)
        return self.main_effects([code])

    def main_effects(self, codes: Iterable[FactorExpr]) -> Terms:
        terms: Terms = {}
        for code in codes:
            terms.setdefault(self.bits.setdefault(code, 1 << len(self.bits)), (code,))
            _check_count(len(terms))
        return terms


def _product(first: Terms, second: Terms, known: Terms | None = None) -> Terms:
    """Each term of `first` crossed with each of `second`. Those in `known` are not made again."""
    terms: Terms = {}
    known = known or {}
    for left, a in first.items():
        for right, b in second.items():
            if (both := left | right) not in terms:
                terms[both] = known.get(both) or (a + b if not left & right else _union(a, b))
        _check_count(len(terms))
    return terms


def _union(*terms: tuple[FactorExpr, ...]) -> tuple[FactorExpr, ...]:
    return tuple(dict.fromkeys(code for term in terms for code in term))


def _merged(terms: Terms) -> Terms:
    """The one term that crosses every factor of these."""
    return {reduce(or_, terms, 0): _union(*terms.values())}


def _check_count(count: int) -> None:
    if count > limits.TERMS:
        raise InputError(
            f"the formula expands to more than the limit of {limits.TERMS:,} terms. "
            "Cross fewer variables, or to a lower order."
        )
