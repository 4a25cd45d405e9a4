"""The code of one factor, such as `log(x)`, as a syntax tree with its columns picked out."""

from __future__ import annotations

import ast
import re
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from statreg.data.hints import no_such_column
from statreg.errors import InputError
from statreg.formula.text import STRING, quote

# The version of the formula language. A saved fit is read again by the one that it was fitted
# under. Version 1 had formulaic's precedence between terms, and `as.numeric` changed nothing.
GRAMMAR = 2

_PIECE = re.compile(
    rf"""`(?P<ticked>[^`]*)` | \bQ\(\s*(?P<quoted>{STRING})\s*\) | {STRING}
    | (?<![\w.)\]`])(?P<name>[^\W\d][\w.]*)(?P<after>\s*(?:\(|=(?!=)))?
    | (?P<operator>\^|&&?|\|\|?|!(?!=)|%%|%/%|%in%)""",
    re.VERBOSE,
)
# Python gives ^, & and | the precedence of bit operators; these have R's.
_OPERATORS = {"^": "**", "&": " and ", "|": " or ", "!": " not ", "%%": "%", "%/%": "//"}
_OPERATORS |= {"&&": " and ", "||": " or ", "%in%": " in "}
_R_FUNCTIONS = {1: {"as.factor": "factor", "as.numeric": "I", "is.na": "isna"}}
_R_FUNCTIONS[2] = _R_FUNCTIONS[1] | {"as.numeric": "as_numeric", "as.integer": "as_integer"}
_KEYWORDS = {"and", "or", "not", "if", "else", "None", "True", "False"}
_PLACEHOLDER = re.compile(r"_column_(\d+)_")
# Sums and products of this many links become a `Chain`.
_KINDS = ((ast.Add, ast.Sub), (ast.Mult, ast.Div))
_LEAST_FLATTENED = 30


class Chain(ast.expr):
    """A long `a + b - c + ...` as one node. As Python parses it, it nests too deep to walk."""

    _fields = ("operands", "ops")
    operands: list[ast.expr]
    ops: list[ast.operator]


class _Flatten(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> Any:
        kind = next((kind for kind in _KINDS if isinstance(node.op, kind)), ())
        links: list[ast.BinOp] = []
        first: ast.expr = node
        while isinstance(first, ast.BinOp) and isinstance(first.op, kind):
            links.append(first)
            first = first.left
        if len(links) < _LEAST_FLATTENED:
            return self.generic_visit(node)
        links.reverse()
        chain = Chain()
        chain.operands = [self.visit(part) for part in (first, *(link.right for link in links))]
        chain.ops = [link.op for link in links]
        return chain


class _Write(ast.NodeTransformer):
    def visit_Chain(self, chain: Chain) -> ast.expr:
        left, *rest = map(self.visit, chain.operands)
        for op, right in zip(chain.ops[:-1], rest, strict=False):
            left = ast.Name(ast.unparse(ast.BinOp(left, op, right)))
        # The last link stays an operation, so that it gets the brackets that it needs.
        return ast.BinOp(left, chain.ops[-1], rest[-1])


def _has_chain(tree: ast.AST) -> bool:
    return any(isinstance(node, Chain) for node in ast.walk(tree))


def _unparse(tree: ast.AST) -> str:
    """`ast.unparse` for a tree that may hold chains."""
    return ast.unparse(_Write().visit(deepcopy(tree)) if _has_chain(tree) else tree)


@dataclass(frozen=True)
class FactorExpr:
    """A factor's code. In `tree`, the name `_column_3_` stands for `columns[3]`."""

    label: str
    # The column that the factor is, if it is nothing more.
    bare: str | None
    columns: tuple[str, ...] = field(compare=False)
    tree: ast.expr | None = field(compare=False, default=None)

    def column(self, node: ast.AST) -> str | None:
        """The column that a node of the tree names."""
        match = isinstance(node, ast.Name) and _PLACEHOLDER.fullmatch(node.id)
        return self.columns[int(match[1])] if match else None

    def text(self, node: ast.AST) -> str:
        """Part of the tree as the user would write it."""
        if text := self._texts.get(node):
            return text
        written = _unparse(node) if self._has_chain else ast.unparse(node)
        text = _PLACEHOLDER.sub(lambda m: quote(self.columns[int(m[1])]), written)
        if node in self._texts:
            self._texts[node] = text
        return text

    @cached_property
    def _texts(self) -> dict[ast.AST, str]:
        """The texts of the tree's own nodes, as they are written: every fit asks for them."""
        return dict.fromkeys(ast.walk(self.tree) if self.tree else (), "")

    @cached_property
    def _has_chain(self) -> bool:
        return any(isinstance(node, Chain) for node in self._texts)

    @cached_property
    def free_names(self) -> tuple[str, ...]:
        """The names that are neither columns nor called: outermost first."""
        nodes = list(ast.walk(self.tree)) if self.tree else []
        called = {id(part) for n in nodes if isinstance(n, ast.Call) for part in ast.walk(n.func)}
        names = (n for n in nodes if isinstance(n, ast.Name) and id(n) not in called)
        return tuple(name.id for name in names if self.column(name) is None)

    @property
    def is_offset(self) -> bool:
        return self.bare is None and self.label.startswith("offset(")


def links(chain: ast.Compare) -> list[ast.expr]:
    """`a < b < c` as `a < b` and `b < c`."""
    triples = zip([chain.left, *chain.comparators], chain.ops, chain.comparators, strict=False)
    return [ast.Compare(a, [op], [b]) for a, op, b in triples]


def column_code(name: str) -> FactorExpr:
    return FactorExpr(name, name, (name,))


def parse_code(source: str, known: frozenset[str], grammar: int = GRAMMAR) -> FactorExpr:
    """Parse a factor. Columns and functions have separate namespaces: `log(log)` works."""
    ticked = re.fullmatch(r"`([^`]*)`", source)
    is_accessor = source not in known and re.split(r"\.(?:dt|cat)\.", source)[0] in known
    if ticked or (re.fullmatch(r"[\w.]+", source) and not is_accessor):
        name = ticked[1] if ticked else source
        if name not in known:
            raise no_such_column(name, sorted(known))
        return column_code(name)

    columns: list[str] = []
    spellings: list[str] = []

    def placeholder(name: str, spelling: str) -> str:
        if name not in known:
            raise no_such_column(name, sorted(known))
        if name not in columns:
            columns.append(name)
            spellings.append(spelling)
        return f" _column_{columns.index(name)}_"

    def replace(match: re.Match[str]) -> str:
        if match["ticked"] is not None:
            return placeholder(match["ticked"], match[0])
        if match["quoted"]:
            return placeholder(ast.literal_eval(match["quoted"]), f"Q({match['quoted']})")
        name, after = match["name"], match["after"] or ""
        if not name or name in _KEYWORDS:
            return match[0]
        if after.endswith("="):
            return name.replace(".", "_") + after
        # The longest dotted prefix that is a column; what follows it is an attribute or method.
        parts = name.split(".")
        is_module = bool(after) and parts[0] in ("np", "pd")
        for length in range(0 if is_module else len(parts) - bool(after), 0, -1):
            if (head := ".".join(parts[:length])) in known:
                return placeholder(head, head) + name[len(head) :] + after
        return match[0]

    def from_r(match: re.Match[str]) -> str:
        if match["name"] in _R_FUNCTIONS[grammar] and match["after"]:
            return _R_FUNCTIONS[grammar][match["name"]] + match["after"]
        return _OPERATORS.get(match["operator"], match[0])

    as_written = _PIECE.sub(replace, source)
    as_python = _PIECE.sub(from_r, as_written)
    tree = _tree(as_python, grammar)
    if tree is None:
        raise InputError(
            f"cannot read this part of the formula. A name with spaces goes in `backticks`.\n"
            f"    {source}\n    {'^' * len(source)}"
        )
    shown = tree if as_python == as_written else _tree(as_written, grammar)
    if shown is not None:
        source = _PLACEHOLDER.sub(lambda m: spellings[int(m[1])], _unparse(shown))
    return FactorExpr(source, None, tuple(columns), tree)


def _tree(source: str, grammar: int) -> ast.expr | None:
    try:
        tree = ast.parse(f"({source})", mode="eval").body
    except (SyntaxError, ValueError, MemoryError):
        return None
    # A file of version 1 may hold the value of the first few links of a chain.
    return tree if grammar == 1 else _Flatten().visit(tree)
