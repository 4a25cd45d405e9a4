"""Long sums and products as one flat node. As Python parses them, they nest too deep to walk."""

from __future__ import annotations

import ast
from copy import deepcopy
from typing import Any

_KINDS = ((ast.Add, ast.Sub), (ast.Mult, ast.Div))
_LEAST_FLATTENED = 30


class Chain(ast.expr):
    """`a + b - c + ...`: `ops[k]` stands between `operands[k]` and `operands[k + 1]`."""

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


def flattened(tree: ast.expr) -> ast.expr:
    return _Flatten().visit(tree)


def has_chain(tree: ast.AST) -> bool:
    return any(isinstance(node, Chain) for node in ast.walk(tree))


def unparse(tree: ast.AST) -> str:
    """`ast.unparse` for a tree that may hold chains."""
    return ast.unparse(_Write().visit(deepcopy(tree)) if has_chain(tree) else tree)
