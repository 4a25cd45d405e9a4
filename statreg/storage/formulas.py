"""Holds a formula against the allow-list, and finds what it needs from outside the data.

Binding works out every part that is the same for all rows, such as `np.load("knots.npy")` or
`9**9**9`. So a file holds the value of each such part, and loading works none of them out.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from typing import Any

from statreg.errors import InputError, check_choice
from statreg.formula.binding import Learnt
from statreg.formula.factor_expr import GRAMMAR, Chain, FactorExpr, links, parse_code
from statreg.formula.functions import BUILT_IN, OPERATORS
from statreg.formula.parse import Formula, parse
from statreg.formula.text import check_length, masked
from statreg.storage.allowed import METHODS, WRITING_KEYWORDS, ufunc_inputs

_SYNTAX: set[type] = {ast.Attribute, ast.Subscript, ast.Slice, ast.List, ast.Tuple, ast.Dict}
_SYNTAX |= {ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, Chain, *OPERATORS}

Part = tuple[FactorExpr, ast.expr]


def refusal(what: str) -> InputError:
    return InputError(
        f"the formula uses {what[:100]}, which is not on the allow-list of saved fits. Put it "
        "in a function of your own, or make it a column of the data."
    )


class Inspection:
    """A walk over factors' code that refuses unknown syntax and methods, and runs nothing.

    `learnt` tells, by their texts, the parts whose values are known and those that are bases.
    """

    def __init__(self, codes: Iterable[FactorExpr], learnt: Learnt) -> None:
        self._frozen, self._bases = learnt.constants, learnt.bases
        self._varying: dict[ast.AST, bool] = {}
        # By their text: the largest parts that are the same for all rows, and what is called.
        self.constants: dict[str, Part] = {}
        self.functions: dict[str, Part] = {}
        # The constants that only set a basis up. It is saved as it was learnt, so they are idle.
        self.settings: set[str] = set()
        self.calls: list[tuple[FactorExpr, ast.Call]] = []
        for code in codes:
            if code.tree is not None:
                self._visit(code, code.tree)

    def _varies(self, code: FactorExpr, tree: ast.AST) -> bool:
        if tree not in self._varying:
            varies = code.column(tree) is not None
            for part in _parts(tree):
                varies = varies or self._varies(code, part)
            self._varying[tree] = varies and code.text(tree) not in self._frozen
        return self._varying[tree]

    def _visit(self, code: FactorExpr, tree: Any, is_setting: bool = False) -> None:
        if isinstance(tree, ast.Constant) or (isinstance(tree, ast.List) and not tree.elts):
            return
        if isinstance(tree, ast.expr) and not self._varies(code, tree):
            if is_setting:
                self.settings.add(code.text(tree))
            else:
                self.constants[code.text(tree)] = code, tree
        elif isinstance(tree, ast.Call):
            self._call(code, tree)
        elif isinstance(tree, ast.Attribute) and tree.attr not in METHODS:
            raise refusal(f".{tree.attr}")
        elif type(tree) in _SYNTAX:
            for part in _parts(tree):
                self._visit(code, part)
        elif not isinstance(tree, ast.Name):
            raise refusal(code.text(tree) or type(tree).__name__)

    def _call(self, code: FactorExpr, tree: ast.Call) -> None:
        callee = tree.func
        if not isinstance(callee, ast.Name | ast.Attribute) or code.column(callee):
            raise refusal(code.text(tree))
        if not self._varies(code, callee):
            self.functions[code.text(callee)] = code, callee
        elif isinstance(callee, ast.Attribute) and callee.attr == "apply":
            self._visit(code, callee.value)  # `check` sees that it is given a function
        else:
            self._visit(code, callee)
        self.calls.append((code, tree))
        is_basis = code.text(tree) in self._bases
        for argument in (*tree.args, *(keyword.value for keyword in tree.keywords)):
            self._visit(code, argument, is_basis)

    def check(self, functions: dict[str, Any]) -> None:
        """Refuse a part that binding would work out, and a call that is not known to be safe."""
        for text in (*self.constants, *self.settings):
            if text not in self._frozen:
                raise refusal(text)
        for text in self.functions:
            if text not in functions and text not in BUILT_IN:
                raise refusal(text)
        for code, call in self.calls:
            name = code.text(call.func)
            function = functions.get(name, BUILT_IN.get(name))
            if not _is_safe(code, call, function, self._frozen):
                raise refusal(code.text(call))


def _is_safe(code: FactorExpr, call: ast.Call, function: Any, constants: dict[str, Any]) -> bool:
    keywords = {keyword.arg for keyword in call.keywords}
    if None in keywords or keywords & WRITING_KEYWORDS:
        return False
    if inputs := ufunc_inputs(function):
        return len(call.args) <= inputs
    if code.text(call.func) in ("I", "offset"):
        return not keywords  # binding drops them, and would work out what is left
    if function is None and getattr(call.func, "attr", None) == "apply":
        return not keywords and [callable(constants.get(code.text(a))) for a in call.args] == [True]
    return True


def _parts(tree: ast.AST) -> list[ast.AST]:
    if isinstance(tree, ast.Compare) and len(tree.ops) > 1:
        return [*links(tree)]
    return [part for part in ast.iter_child_nodes(tree) if not isinstance(part, ast.Load)]


def written_factors(text: str, columns: tuple[str, ...], grammar: int) -> list[FactorExpr]:
    """The code of the response and of each factor, found without formulaic.

    So a file's formula is checked before any of it reaches a parser that is not ours.
    """
    check_length(text)
    known = frozenset(columns)
    return [
        parse_code(f"I({source[1:-1]})" if source[0] == "{" else source, known, grammar)
        for source in dict.fromkeys(map(str.strip, _sources(text)))
        if not re.fullmatch(r"[\w.]*", source)
    ]


def _sources(text: str) -> Iterator[str]:
    plain = masked(text).replace("%in%", "++++")
    start, depth, begun = plain.find("~") + 1, 0, False
    yield text[: max(start - 1, 0)]
    for at, character in enumerate(plain[start:], start):
        if not depth and (character in "+-*/:^|~)]" or (character in "([" and not begun)):
            yield text[start:at]
            start, begun = at + 1, False
        else:
            depth += (character in "([{") - (character in ")]}")
            begun = begun or not character.isspace()
    yield text[start:]


def checked(
    text: str, columns: tuple[str, ...], grammar: int, learnt: Learnt, functions: dict[str, Any]
) -> tuple[Formula, Inspection]:
    """Parse a formula from a file, if it keeps to the allow-list."""
    check_choice("the formula's grammar", grammar, range(1, GRAMMAR + 1))
    Inspection(written_factors(text, columns, grammar), learnt).check(functions)
    formula = parse(text, columns, grammar, own_i="i" in functions)
    # Again on the factors that will be bound, in case formulaic has cut the text differently.
    keys = (code for factors in (*formula.groupings, *formula.instruments) for code in factors)
    inspection = Inspection([*formula.codes, *keys], learnt)
    inspection.check(functions)
    return formula, inspection
