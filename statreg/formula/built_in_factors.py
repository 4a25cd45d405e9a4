"""The built-in functions that make or read factors: `C`, `relevel`, `cut` and `as.numeric`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from formulaic.transforms.contrasts import TreatmentContrasts

from statreg.bases import Basis
from statreg.data.columns import Labels
from statreg.data.frame import Table
from statreg.errors import InputError, check_choice
from statreg.formula import factors
from statreg.formula.nodes import Arithmetic, Categories, Constant, Expansion, Node, UserCall

if TYPE_CHECKING:
    from statreg.formula.binding import Binder


class Forms:
    """Makes the node of one call. Each method has the arguments that a formula may give."""

    def __init__(self, binder: Binder, text: str) -> None:
        self._binder, self._text = binder, text

    def _setting(self, node: Node | None, default: Any = None) -> Any:
        return default if node is None else self._binder.constant(node)

    def _data(self, values: Node) -> Table | None:
        if isinstance(values, Constant):
            raise self._binder.unknown(values.text)
        data = self._binder.data
        return None if data is None else data.only(self._binder.code.columns)

    def _state(self, values: Node, learn: Callable[[Table], Any]) -> Any:
        states, data = self._binder.learnt.states, self._data(values)
        if data is not None and self._text not in states:
            states[self._text] = learn(data)
        return states[self._text]

    def categories(
        self,
        values: Node,
        contrasts: Node | None = None,
        *,
        ref: Node | None = None,
        levels: Node | None = None,
    ) -> Node:
        if ref and contrasts:
            raise InputError("give ref= or contrasts, not both.")
        coding = TreatmentContrasts(base=self._setting(ref)) if ref else self._setting(contrasts)
        inherited = values.levels if isinstance(values, Categories) else None
        order = list(self._setting(levels)) if levels else inherited
        return Categories(self._text, values, coding, order)

    def relevel(self, values: Node, ref: Node) -> Node:
        # A saved fit has its factors' levels, in their order.
        if (data := self._data(values)) is None:
            return Categories(self._text, values)
        levels = factors.with_first(factors.levels_of(values, data), self._setting(ref))
        return Categories(self._text, values, levels=levels)

    def cut(
        self,
        values: Node,
        breaks: Node,
        labels: Node | None = None,
        include_lowest: Node | None = None,
        right: Node | None = None,
        dig_lab: Node | None = None,
        ordered_result: Node | None = None,  # the bins are in order either way
    ) -> Node:
        def even(_: Table) -> Any:
            sample = self._binder.sample(Expansion(self._text, Basis(), [values]))
            return factors.even_breaks(*sample.range(), given)

        self._data(values)
        given = self._setting(breaks)
        edges = factors.sorted_breaks(given if np.ndim(given) else self._state(values, even))
        closed = self._setting(include_lowest, False), self._setting(right, True)
        for name, flag in zip(("include.lowest", "right"), closed, strict=True):
            check_choice(name, flag, [False, True])
        names = factors.bin_names(edges, self._setting(labels), *closed, self._setting(dig_lab, 3))
        return factors.Bins(self._text, [values], edges, names, *closed)

    def as_numeric(self, values: Node) -> Node:
        def learn(data: Table) -> dict[str, Any]:
            found = values.values(data.probe() if isinstance(values, UserCall) else data.outline())
            if not isinstance(found, Labels):
                return {}
            is_factor = found.declared or isinstance(values, Categories)
            return {"levels": factors.levels_of(values, data) if is_factor else None}

        if isinstance(values, Constant):
            return Constant(self._text, np.asarray(values.value, float)[()])
        if state := self._state(values, learn):
            levels = state["levels"] and list(dict.fromkeys(state["levels"]))
            return factors.LevelNumbers(self._text, [values], levels)
        return Arithmetic(self._text, np.positive, [values])

    def as_integer(self, values: Node) -> Node:
        return self._binder.apply(self._text, np.trunc, [self.as_numeric(values)])
