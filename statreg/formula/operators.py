"""The operators between terms, with R's precedence, for formulaic's parser."""

from __future__ import annotations

import re
from collections.abc import Iterator

from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import Operator, OperatorResolver, Token

# A sign in front of a term has its own symbol, as it binds tighter than the binary operator.
PLUS, MINUS = "+ (sign)", "- (sign)"
_BINARY = {"+": 1, "-": 1, "*": 2, "/": 2, "in": 3, ":": 4, "^": 6, "**": 6}
_SIGN = 5
_SYMBOL = re.compile(r"in|\*\*|.")


class _ROperators(OperatorResolver):
    @property
    def operators(self) -> list[Operator]:
        binary = [
            Operator(s, arity=2, precedence=p, associativity="right" if p > _SIGN else "left")
            for s, p in _BINARY.items()
        ]
        signs = [Operator(s, arity=1, precedence=_SIGN, fixity="prefix") for s in (PLUS, MINUS)]
        return binary + signs


R_PARSER = DefaultFormulaParser(operator_resolver=_ROperators())
FORMULAIC_PARSER = DefaultFormulaParser()


def is_known(token: Token) -> bool:
    """Whether an operator token, which may be a run such as `+-`, is all term algebra."""
    return all(symbol in _BINARY for symbol in _SYMBOL.findall(token.token))


def separated(tokens: list[Token]) -> Iterator[Token]:
    """The tokens with each run of operators taken apart, and the signs marked as such."""
    follows_term = False
    for token in tokens:
        if token.kind is not Token.Kind.OPERATOR:
            follows_term = token.token != "("
            yield token
            continue
        for symbol in _SYMBOL.findall(token.token):
            signs = {} if follows_term else {"+": PLUS, "-": MINUS}
            yield token.copy_with_attrs(token=signs.get(symbol, symbol))
            follows_term = False
