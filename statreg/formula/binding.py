"""Resolves a factor's names, learns its bases and freezes what it computes from whole columns."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from statreg.bases import Basis
from statreg.bases.sample import AGGREGATES
from statreg.data.frame import Dataset
from statreg.data.hints import no_such_column
from statreg.errors import InputError, counted
from statreg.formula import functions
from statreg.formula.caller import Names, Scope, is_from_library
from statreg.formula.calls import Arithmetic, Comparison, UserCall, has_rows
from statreg.formula.factor_expr import Chain, FactorExpr, links
from statreg.formula.factors import Forms
from statreg.formula.functions import check_settings, no_such_function
from statreg.formula.nodes import Column, Constant, Expansion, Node, guarded, sample_of
from statreg.formula.text import backticks_hint
from statreg.formula.trials import Trials
from statreg.formula.user_code import Stateful, Watched, is_stateful, witness, works_row_by_row

_FROZEN_TYPES = (np.ndarray, pd.Series, list, tuple, pd.Timestamp, pd.Timedelta)


@dataclass
class Learnt:
    """All that binding took from the caller and the data, keyed by the expression's text.

    With this and the formula, the same nodes can be bound again with no data.
    """

    scope: Scope = field(default_factory=Scope)
    constants: dict[str, Any] = field(default_factory=dict)
    bases: dict[str, Basis] = field(default_factory=dict)
    # Expressions such as x.rank(), whose value in one row depends on the others.
    whole_column: list[str] = field(default_factory=list)
    # What stateful transforms, `cut` and `as.numeric` learnt from the rows.
    states: dict[str, Any] = field(default_factory=dict)

    def makes_gaps(self, code: FactorExpr) -> bool:
        """Whether a factor reads other rows, and so may be NaN on purpose, as x.shift() is."""
        if code.tree is None or not self.whole_column:
            return False
        return any(text in code.text(code.tree) for text in self.whole_column)


class Binder:
    """Turns code into nodes. With `data=None` it learns nothing, and replays `learnt`."""

    def __init__(
        self, data: Dataset | None, scope: Mapping[str, Any], learnt: Learnt | None = None
    ) -> None:
        self.data, self.learnt = data, learnt or Learnt()
        self.names = Names(scope, self.learnt.scope)

    def bind_response(self, code: FactorExpr) -> Node:
        match code.tree:
            case ast.Call(ast.Name("cbind" as name), args, named) if code.columns:
                if not self.names.is_own(name, called=True):
                    self.code, counts = code, [*args, *(keyword.value for keyword in named)]
                    return Trials(code.label, [self.visit(count) for count in counts])
        return self.bind(code)

    def bind(self, code: FactorExpr) -> Node:
        if code.tree is None:
            return Column(code.label)
        self.code = code
        if not code.columns:
            if code.free_names:
                raise self.unknown(code.free_names[0])
            raise InputError(f"the term {code.label} uses no column of the data.")
        node = self.visit(code.tree)
        if isinstance(node, Constant):
            raise InputError(f"the term {code.label} does not give one value for each row.")
        return node

    def unknown(self, name: str) -> InputError:
        names = self.data.names if self.data is not None else ()
        return InputError(f"{backticks_hint(self.code.label, names)}{no_such_column(name, names)}")

    def visit(self, tree: ast.expr) -> Node:
        text = self.code.text(tree)
        if text in self.learnt.constants:
            return Constant(text, self.learnt.constants[text])
        if not isinstance(tree, ast.Attribute | ast.Call | ast.Subscript):
            return self.evaluate(text, tree)
        if text in self.names.earlier.settings:
            return Constant(text, self.names.setting(text, self.names.earlier.settings[text]))
        if self.names.is_own(text, called=False):  # a dotted name in functions=
            return Constant(text, self.names.own(text))
        node = self.evaluate(text, tree)
        if isinstance(node, Constant) and not any(map(self.code.column, ast.walk(tree))):
            return Constant(text, self.names.setting(text, node.value))
        return node

    def evaluate(self, text: str, tree: ast.expr) -> Node:
        match tree:
            case ast.Constant(value):
                return Constant(text, value)
            case ast.Name(name):
                column = self.code.column(tree)
                return Constant(text, self.look_up(name)) if column is None else Column(column)
            case ast.Call():
                return self.call(text, tree)
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) if type(op) in functions.OPERATORS:
                return self.operation(text, op, [a, b])
            case Chain():
                return self.chain(text, tree)
            case ast.UnaryOp(op, operand):
                return self.operation(text, op, [operand])
            case ast.BoolOp(op, operands):
                return self.operation(text, op, operands)
            case ast.Compare(_, ops) if len(ops) > 1:
                return self.operation(text, ast.And(), links(tree))
            case ast.Attribute(owner, name):
                return self.apply(
                    text, functions.public(name, operator.attrgetter), [self.visit(owner)]
                )
            case ast.Subscript(owner, key):
                return self.apply(text, operator.getitem, [self.visit(owner), self.visit(key)])
            case ast.List(items) | ast.Tuple(items):
                pack = functions.combine if isinstance(tree, ast.List) else functions.as_tuple
                return self.apply(text, pack, [self.visit(item) for item in items])
            case ast.Dict(keys, values) if all(keys):
                items = [item for pair in zip(keys, values, strict=True) for item in pair if item]
                return self.apply(text, functions.as_dict, [self.visit(item) for item in items])
            case ast.Slice(start, stop, step):
                parts = [self.visit(part or ast.Constant(None)) for part in (start, stop, step)]
                return self.apply(text, slice, parts)
        raise InputError(f"{text} is not supported in a formula. Put it in a function of your own.")

    def look_up(self, name: str, called: bool = False) -> Any:
        if self.names.is_own(name, called):
            return self.names.own(name)
        if name in functions.BUILT_IN:
            return functions.BUILT_IN[name]
        raise no_such_function(name) if called else self.unknown(name)

    def chain(self, text: str, tree: Chain) -> Node:
        steps = [functions.OPERATORS[type(op)] for op in tree.ops]
        args = [self.visit(operand) for operand in tree.operands]
        if any(isinstance(arg, Constant) and isinstance(arg.value, str) for arg in args):
            return UserCall(text, functions.Fold(steps), args)  # texts are joined
        return self.apply(text, functions.Fold(steps), args)

    def operation(self, text: str, op: ast.AST, operands: list[ast.expr]) -> Node:
        function = functions.OPERATORS[type(op)]
        args = [self.visit(operand) for operand in operands]
        if all(isinstance(arg, Constant) for arg in args) and function is np.float_power:
            function = operator.pow  # so that 2^3 stays a whole number
        return self.apply(text, function, args)

    def call(self, text: str, tree: ast.Call) -> Node:
        args = [self.visit(arg) for arg in tree.args]
        keywords = {str(keyword.arg): self.visit(keyword.value) for keyword in tree.keywords}
        name = self.code.text(tree.func)
        own = self.names.is_own(name, called=True)
        if isinstance(tree.func, ast.Attribute) and not own:
            owner = self.visit(tree.func.value)
            if not isinstance(owner, Constant):
                name, args = tree.func.attr, [owner, *args]
                frozen = None if keywords else self.aggregate(text, name, args)
                return frozen or self.apply(
                    text, functions.public(name, functions.Method), args, keywords
                )
        if not keywords and not own and (frozen := self.aggregate(text, name, args)):
            return frozen
        if isinstance(tree.func, ast.Name):
            function = self.look_up(name, called=True)
        else:
            function = self.constant(self.visit(tree.func))
        if function is functions.identity and len(args) == 1:
            return args[0]
        if isinstance(function, functions.Form):
            data = None if self.data is None else self.columns()
            learnt = self.learnt.states, self.learnt.whole_column
            forms = Forms(text, data, *learnt, self.constant, self.unknown)
            form = partial(getattr(forms, function.value), *args[:1])
            return _with_settings(text, form, args[1:], keywords)
        if isinstance(function, type) and issubclass(function, Basis):
            return self.expansion(text, function, args, keywords)
        if is_stateful(function):
            function = self.with_state(UserCall(text, function, args, keywords))
        return self.apply(text, function, args, keywords)

    def with_state(self, node: UserCall) -> Callable[..., Any]:
        if node.text not in self.learnt.states:
            if self.data is None:
                return node.function  # statreg 0.1.0 kept no state
            self.refuse_blocks(node.text)
            state = self.learnt.states[node.text] = {}
            learning = replace(node, function=Stateful(node.function, state).learn)
            learning.run(operator.methodcaller("native", self.data.probe()))
        return Stateful(node.function, self.learnt.states[node.text])

    def constant(self, node: Node) -> Any:
        if not isinstance(node, Constant):
            raise InputError(f"in {self.code.label}, a setting is needed, not {node.text!r}.")
        return node.value

    def aggregate(self, text: str, name: str, args: list[Node]) -> Constant | None:
        """`x.mean()` and its kin, from all the finite training values, wherever they are."""
        if name not in AGGREGATES or not args or isinstance(args[0], Constant) or self.data is None:
            return None
        column, settings = args[0], args[1:]
        native = column.native(self.data.outline())
        if not isinstance(native, pd.Series) or native.dtype.kind not in "fiub":
            return None
        if len(settings) != name.endswith("quantile"):
            if name in ("min", "max"):
                raise InputError(f"{text} compares whole columns. Row by row, use p{name}(a, b).")
            return None
        sample = sample_of(column, self.columns())
        value = guarded(text, AGGREGATES[name], [sample, *map(self.constant, settings)], {})
        self.learnt.constants[text] = value
        return Constant(text, value)

    def columns(self) -> Dataset:
        """The data, for passes that read only this factor's columns."""
        assert self.data is not None
        return self.data.only(self.code.columns)

    def expansion(
        self, text: str, kind: type[Basis], args: list[Node], keywords: dict[str, Node]
    ) -> Node:
        inputs = [arg for arg in args if not isinstance(arg, Constant)]
        self.refuse_stray_columns(args[: max(len(inputs), 1)], any_array=True)
        self.refuse_stray_columns(args, any_array=kind.most_inputs > 1)
        if text in self.learnt.bases:
            return Expansion(text, self.learnt.bases[text], inputs)
        if not 1 <= len(inputs) <= kind.most_inputs:
            most = "one column" if kind.most_inputs == 1 else "columns"
            raise InputError(f"{text} takes {most} of the data, and then its settings.")
        settings = [arg.value for arg in args if isinstance(arg, Constant)]
        if "by" in keywords and not isinstance(by := keywords["by"], Constant):
            alone = text.replace(f", by={by.text}", "")
            raise InputError(
                f"{text}: a basis has no by=. For a curve at each level of a factor, write "
                f"{by.text} + {alone}:{by.text}; for one that a number multiplies, "
                f"{alone}:{by.text}."
            )
        named = {key: self.constant(node) for key, node in keywords.items()}
        node = Expansion(text, _with_settings(text, kind, settings, named), inputs)
        node.learn(self.columns())
        self.learnt.bases[text] = node.basis
        return node

    def refuse_stray_columns(self, args: list[Node], any_array: bool) -> None:
        """A caller's array in a column's place would not follow the rows into `predict`."""
        for arg in args:
            if isinstance(arg, Constant) and self.data is not None:
                size, data = _length(arg.value), self.data
                if size and (any_array or (data.in_memory and size == len(data.probe()))):
                    raise self.unknown(arg.text)

    def apply(
        self,
        text: str,
        function: Callable[..., Any],
        args: list[Node],
        keywords: dict[str, Node] | None = None,
    ) -> Node:
        keywords = keywords or {}
        operands = [*args, *keywords.values()]
        constants = [node.value for node in operands if isinstance(node, Constant)]
        if len(constants) == len(operands):
            named = {key: self.constant(node) for key, node in keywords.items()}
            value = guarded(text, function, constants[: len(args)], named)
            return Constant(text, value.item() if isinstance(value, np.number) else value)
        for node in operands:
            if isinstance(node, Expansion) and node.basis.penalised:
                raise InputError(f"{node.text} needs its own term. To multiply it, use ':'.")
        function = functions.ifelse if function is np.where else function
        # NumPy would take one more argument as the place to write its result.
        if isinstance(function, np.ufunc) and len(operands) != function.nin:
            raise InputError(f"in {text}, the function takes {counted(function.nin, 'argument')}.")
        row_wise = functions.is_row_wise(function)
        self.refuse_stray_columns(args, any_array=row_wise)
        for node in args if row_wise else ():
            # `I(x > cut)`, where the only `cut` is the built-in function.
            is_function = isinstance(node, Constant) and callable(node.value)
            if is_function and node.text in functions.BUILT_IN:
                raise self.unknown(node.text)
        has_text = any(isinstance(value, str) for value in constants)
        if function is functions.ifelse and has_text:
            return UserCall(text, functions.choose_labels, args, keywords)
        joined = any(isinstance(node, UserCall) and node.function is operator.add for node in args)
        if function is np.add and (has_text or joined):
            return UserCall(text, operator.add, args)
        if row_wise and function in functions.COMPARISONS:
            return Comparison(text, function, args, keywords)
        if row_wise:
            return Arithmetic(text, function, args, keywords)
        if any(map(_may_change, [function, *constants])):
            return self.examined(Watched(text, function, args, keywords))
        return self.examined(UserCall(text, function, args, keywords))

    def examined(self, node: UserCall) -> Node:
        """Run unknown code once, to see whether it sums up a column or works row by row."""
        if self.data is None:
            return node
        if node.text in self.names.earlier.witnesses:
            self.names.earlier.witnesses[node.text].check()
        probe = self.data.probe()
        result = node.native(probe)
        if has_rows(result, len(probe)):
            # Each partition may have its own categories, and so its own codes for them.
            alike = self.data.in_memory or not node.text.endswith(".cat.codes")
            if node.text in self.learnt.whole_column:
                return node
            if alike and works_row_by_row(node, probe):
                if isinstance(node, Watched) and (found := witness(node, probe)):
                    node.witness = self.learnt.scope.witnesses[node.text] = found
                return node
            self.learnt.whole_column.append(node.text)
        elif np.isscalar(result) or isinstance(result, _FROZEN_TYPES):
            self.learnt.constants[node.text] = result
        else:
            return node
        self.refuse_blocks(node.text)
        return node if node.text in self.learnt.whole_column else Constant(node.text, result)

    def refuse_blocks(self, text: str) -> None:
        if self.data is not None and not self.data.in_memory:
            raise InputError(
                f"{text} needs whole columns, so it cannot be computed by blocks of a Dask "
                "frame. Compute it first, and use the result."
            )


def _with_settings(text: str, target: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
    """Call a basis or a built-in. If that fails on a setting, say which ones it has."""
    try:
        return guarded(text, target, args, keywords)
    except InputError:
        check_settings(text, target, len(args), keywords)
        raise


def _may_change(value: Any) -> bool:
    """Whether this is the user's code, which may read anything."""
    is_ours = isinstance(value, functions.Method | operator.attrgetter) or value is operator.getitem
    return callable(value) and not is_ours and not is_from_library(value)


def _length(value: Any) -> int:
    shape = getattr(value, "shape", ())
    return len(value) if isinstance(value, list) or shape else 0
