"""Which of the data's columns have an effect, and whether it is a slope or some contrasts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from statreg.analysis.effects.derivative import ChainRule
from statreg.analysis.grid import Covariate, PredictionGrid, is_binary, refuse_groupings
from statreg.errors import InputError, listing
from statreg.fitted import FittedModel
from statreg.formula.nodes import Expansion
from statreg.linalg import Array


@dataclass(frozen=True, eq=False)
class EffectVariable:
    """A column of the data; or, with a `place`, one variable of the design.

    `values` are the ones to contrast, reference first; a slope has none. If `is_coded`, they are
    the codes of a factor whose levels are the `labels`.
    """

    name: str
    values: Sequence[Any] = ()
    labels: Sequence[Any] = ()
    place: int | None = None
    is_coded: bool = False

    @property
    def contrasts(self) -> list[str]:
        return [f"{label} - {self.labels[0]}" for label in self.labels[1:]] or ["slope"]

    def set_in(self, grid: PredictionGrid, value: Any) -> PredictionGrid:
        if self.place is None:
            return grid.setting({self.name: value})
        return grid.with_input(self.place, value)

    def rates(self, chain: ChainRule) -> dict[int, list[Array]]:
        """For each variable that moves with this one, the rate of each of its inputs."""
        if self.place is not None:
            return {self.place: [np.ones(len(chain.grid))]}
        numeric = ((at, v) for at, v in enumerate(chain.grid.variables) if v.levels is None)
        return {at: chain.rates(self.name, at) for at, v in numeric if self.name in v.columns}


def check_columns(fit: FittedModel, used: dict[str, Covariate], names: list[str]) -> None:
    """Refuse a column that the model does not use, or that cannot be changed row by row."""
    for name in names:
        if name not in used:
            refuse_groupings(fit, [name])
            raise InputError(f"the model does not use a column {name!r}, only {listing(used, 12)}.")
        for variable in used[name].readers.values():
            if variable.may_make_gaps:
                raise InputError(
                    f"{variable.label} depends on the other rows, so {name!r} has no effect row "
                    "by row. Make it a column of the data, or name the others in variables=."
                )


def effect_variables(
    fit: FittedModel, chain: ChainRule, covariates: dict[str, Covariate], names: list[str] | None
) -> list[EffectVariable]:
    variables = chain.grid.design.variables
    texts = {name for v in variables if v.basis and v.basis.reads_text for name in v.columns}
    if names is None:
        used = dict.fromkeys(column for variable in variables for column in variable.columns)
        names = [name for name in used if name not in texts]
    check_columns(fit, covariates, names)
    if text := texts.intersection(names):
        raise InputError(f"{listing(text)} is text, which has no average effect. See summary().")
    found = {v.name: v for name in names for v in _effects_of(chain, covariates[name])}
    return list(found.values())


def _effects_of(chain: ChainRule, covariate: Covariate) -> list[EffectVariable]:
    grid, name, readers, levels = chain.grid, covariate.name, covariate.readers, covariate.levels
    if covariate.factor is not None:
        factor = _factor(grid, name, covariate.factor)
        return [factor if len(readers) == 1 else EffectVariable(name, factor.labels, factor.labels)]
    if levels is not None:
        if isinstance(covariate.values, np.ndarray):
            levels = [False, True] if grid.frame.type_of(name).kind == "boolean" else [0, 1]
        return [EffectVariable(name, levels, levels)] if len(levels) > 1 else []
    # A step, such as I(x > 3) or d.dt.month, has no slope. It gets an effect of its own.
    steps = [
        at
        for at, variable in readers.items()
        if variable.levels is not None or not any(rate.any() for rate in chain.rates(name, at))
    ]
    own = [_step(grid, at) for at in steps if at < len(grid.design.variables)]
    slope = [EffectVariable(name)] if len(steps) < len(readers) else []
    return slope + [step for step in own if step]


def _factor(grid: PredictionGrid, name: str, place: int) -> EffectVariable:
    variable = grid.variables[place]
    levels = variable.levels or []
    reference = variable.references or levels
    first = levels.index(reference[0])
    codes = [first, *(code for code in range(len(levels)) if code != first)]
    return EffectVariable(name, codes, [levels[code] for code in codes], place, is_coded=True)


def _step(grid: PredictionGrid, place: int) -> EffectVariable | None:
    variable, values = grid.variables[place], grid.inputs[place][0]
    if variable.levels is not None:
        return _factor(grid, variable.label, place)
    if len(grid.inputs[place]) > 1 or values.ndim > 1:
        return None
    if is_binary(values):
        return EffectVariable(variable.label, [0.0, 1.0], [0, 1], place)
    label = variable.node.args[0].text if isinstance(variable.node, Expansion) else variable.label
    return EffectVariable(label, place=place)
