"""What `|` and a second `~` mean: random effects, absorbed factors and instruments."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field

from formulaic.parser.types import Token

from statreg.data.hints import no_such_column
from statreg.errors import InputError
from statreg.formula.factor_expr import FactorExpr
from statreg.formula.terms import CLOSING, OPENING, Clause, Pending, TermSet
from statreg.formula.text import error_at, masked

# The factors that a term multiplies. The intercept has none.
Term = tuple[FactorExpr, ...]

# fixest's instruments, which come last: `| x ~ z`.
_FIXEST = re.compile(r"\|[^|\[\]~]*~[^|]*$")


@dataclass(frozen=True)
class GroupedExpr:
    """A random or absorbed term: `slopes` for each combination of `factors`."""

    factors: Term
    slopes: tuple[Term, ...]
    is_random: bool
    # All the slopes before its `||`, which decide how a factor among them is coded.
    coded_with: tuple[Term, ...] = field(default=(), compare=False)

    @property
    def label(self) -> str:
        return ":".join(code.label for code in self.factors)


def check_places(text: str, tokens: list[Token]) -> None:
    """Refuse a `|` or `~` in the wrong brackets, or a second one in the same."""
    opened, used = [""], [False]
    for token in tokens:
        position, symbol = token.source_start or 0, token.token
        if symbol in OPENING:
            opened.append(symbol)
            used.append(False)
        elif symbol in CLOSING:
            if (opened.pop(), used.pop()) == ("[", False):
                raise error_at(text, position, "square brackets hold instruments: [x ~ z].")
        elif token.kind is Token.Kind.OPERATOR and ("|" in symbol or "~" in symbol):
            if problem := _misplacement(text, symbol, opened[-1], used[-1]):
                raise error_at(text, position, problem)
            used[-1] = True


def _misplacement(text: str, symbol: str, bracket: str, is_second: bool) -> str | None:
    if "~" in symbol:
        return None if bracket == "[" and not is_second else _how_to_instrument(text)
    if bracket != "[" and _FIXEST.search(masked(text)):
        return None  # its second '~' gets the error
    if is_second or bracket == "[" or symbol.replace("||", "|").count("|") > 1:
        return (
            "this '|' is one too many. Absorbed factors are added after one bar, as in "
            "y ~ x | firm + year, and each random effect has its own brackets, as in (1 | g)."
        )
    if "||" in symbol and not bracket:
        return "random effects go in brackets, as in (x || g)."
    return None


def _how_to_instrument(text: str) -> str:
    """The message for a stray `~`, with a formula in fixest's spelling turned into ours."""
    example, plain = "y ~ w + [x ~ z] | firm", masked(text)
    if (match := _FIXEST.search(plain)) and match.start() > plain.find("~"):
        bar = plain.find("|")
        absorbed = text[bar : match.start()].strip()
        inside = text[match.start() + 1 :].strip()
        inside = inside[1:-1] if re.fullmatch(r"\([^()]*\)", inside) else inside  # lfe's brackets
        example = f"{text[:bar].strip()} + [{inside}] {absorbed}".strip()
    return f"instrumented columns go in square brackets among the terms, as in {example}"


def instrumented(
    text: str, clauses: list[Clause], terms: list[Term], columns: tuple[str, ...]
) -> tuple[tuple[Term, ...], tuple[Term, ...]]:
    """Those of `terms` that are instrumented, and the instruments that are not among them.

    Several brackets pool their instruments, since each first stage uses them all.
    """
    sides: tuple[dict[int, Term], dict[int, Term]] = {}, {}
    for clause in (clause for clause in clauses if clause.symbol == "~"):
        for found, side in zip(sides, (clause.left, clause.right), strict=True):
            if not has_intercept(text, side.pending, columns) or not side.terms:
                raise InputError(
                    "each side of [x ~ z] needs terms. The intercept is set outside the brackets."
                )
            found.update(side.terms)
    if any(code.is_offset for found in sides for term in found.values() for code in term):
        raise InputError("offset() has no coefficient, so it goes outside [x ~ z].")
    for key in sides[0].keys() & sides[1].keys():
        name = ":".join(code.label for code in sides[0][key])
        raise InputError(
            f"{name} cannot be its own instrument. If it needs none, take it out of []."
        )
    left, model = {*map(frozenset, sides[0].values())}, {*map(frozenset, terms)}
    if not left <= model:
        raise InputError("an instrumented term cannot be removed. Take it out of the brackets.")
    instruments = tuple(term for term in sides[1].values() if frozenset(term) not in model)
    if left and not instruments:
        raise InputError(
            "too few instruments: those in [x ~ z] are terms of the model too. An instrument must "
            "be left out of the model's own terms."
        )
    return tuple(term for term in terms if frozenset(term) in left), instruments


def grouped_terms(
    text: str, clauses: list[Clause], columns: tuple[str, ...]
) -> tuple[GroupedExpr, ...]:
    """As in lme4, `(1 | a/b)` is `(1 | a) + (1 | a:b)`, and `||` gives each slope a term."""
    spellings: dict[frozenset[FactorExpr], Term] = {}
    found = []
    for clause in (clause for clause in clauses if clause.symbol != "~"):
        is_random = clause.symbol != "absorb"
        slopes = _slopes(text, clause.left, columns)
        for factors in _groupings(text, clause.right, columns):
            factors = spellings.setdefault(frozenset(factors), factors)
            if clause.symbol == "||":
                found += [GroupedExpr(factors, (slope,), is_random, slopes) for slope in slopes]
            else:
                found.append(GroupedExpr(factors, slopes, is_random))
    return tuple(dict.fromkeys(found))


def _slopes(text: str, side: TermSet, columns: tuple[str, ...]) -> tuple[Term, ...]:
    intercept = [()] if has_intercept(text, side.pending, columns) else []
    slopes = *intercept, *sorted(side.terms.values(), key=len)
    if not slopes:
        raise InputError("a random effect needs an intercept or a slope before its '|'.")
    if any(code.is_offset for slope in slopes for code in slope):
        raise InputError("offset() has no coefficient, so it cannot be a random slope.")
    return slopes


def _groupings(text: str, side: TermSet, columns: tuple[str, ...]) -> list[Term]:
    for item in side.pending:
        if item.number and not item.error:
            raise error_at(text, item.position, "a '|' is followed by factors, and not numbers.")
    has_intercept(text, side.pending, columns)  # for its errors
    terms = [*side.terms.values()]
    if not terms:
        raise InputError("a '|' needs a factor after it.")
    for code in (code for term in terms for code in term):
        if code.is_offset:
            raise InputError(f"{code.label} goes before the '|', with the other terms.")
        if isinstance(code.tree, ast.Subscript) and code.column(code.tree.value):
            raise InputError(
                f"absorbed slopes, as in {code.label}, are not supported. Before the '|', "
                "C(g):x gives each group a slope, and (0 + x | g) a random one."
            )
    return terms


def has_intercept(text: str, pending: list[Pending], columns: tuple[str, ...]) -> bool:
    """As in R, the last 0 or 1 decides. Whatever else is pending is an error."""
    intercept = True
    for item in pending:
        if item.error:
            raise item.error
        if item.name and item.removed:
            raise no_such_column(item.name, columns)
        if item.number:
            intercept = (item.number == "1") != item.removed
            if item.number not in ("0", "1") or (intercept and item.crossed):
                message = (
                    "a number in a formula is not supported, but for 0 and 1, which remove and "
                    "add the intercept. For arithmetic, write I(2 * x)."
                )
                raise error_at(text, item.position, message)
    return intercept
