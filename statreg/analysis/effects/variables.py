"""Which of the data's columns have an effect, and whether it is a slope or some contrasts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from statreg.analysis.covariates import Covariate, as_names, is_binary, refuse_groupings
from statreg.analysis.effects.derivative import ChainRule, input_nodes
from statreg.analysis.grid import PredictionGrid
from statreg.errors import InputError, listing
from statreg.fitted import FittedModel
from statreg.linalg import Array

# A factor with more levels is mostly a control, whose contrasts would swamp the table.
_MOST_LEVELS_UNASKED = 100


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
    # For the slope along an expression such as log(x): its column, variable and input.
    along: tuple[str, int, int] | None = None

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
        if self.along is None:
            return _rates_by(chain, self.name)
        # ∂μ/∂f(x) = (∂μ/∂x) / f′(x), through every term that reads x.
        column, place, input = self.along
        rates = _rates_by(chain, column)
        unit = rates[place][input]
        with np.errstate(divide="ignore", invalid="ignore"):
            found = {at: [(rate.T / unit).T for rate in each] for at, each in rates.items()}
        found[place][input] = np.ones(len(unit))
        return found


def _rates_by(chain: ChainRule, column: str) -> dict[int, list[Array]]:
    numeric = ((at, v) for at, v in enumerate(chain.grid.variables) if v.levels is None)
    return {at: chain.rates(column, at) for at, v in numeric if column in v.columns}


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
    fit: FittedModel, chain: ChainRule, covariates: dict[str, Covariate], given: Any
) -> list[EffectVariable]:
    """The effects that `variables=` asks for; by default, those of every column that has any."""
    variables = chain.grid.design.variables
    texts = {name for v in variables if v.basis and v.basis.reads_text for name in v.columns}
    used = dict.fromkeys(name for v in variables for name in v.columns if name not in texts)
    found = {}
    for name in used if given is None else as_names("variables", given):
        if name in texts:
            raise InputError(f"{name!r} is text, which has no average effect. See summary().")
        if name not in covariates and (effect := _of_expression(fit, chain, covariates, name)):
            found[effect.name] = effect
        else:
            check_columns(fit, covariates, [name])
            found |= {effect.name: effect for effect in _effects_of(chain, covariates[name])}
    return [e for e in found.values() if given is not None or len(e.values) <= _MOST_LEVELS_UNASKED]


def _of_expression(
    fit: FittedModel, chain: ChainRule, covariates: dict[str, Covariate], name: str
) -> EffectVariable | None:
    """The effect of a factor or a basis's argument, named as in the formula; None if none is."""
    written = "".join(name.split())
    for place, variable in enumerate(chain.grid.design.variables):
        texts = ["".join(node.text.split()) for node in input_nodes(variable)]
        if not variable.basis and written == "".join(variable.label.split()):
            texts = [written]  # I(x / z) is the expression x / z
        if written not in texts:
            continue
        input, columns = texts.index(written), [*variable.columns]
        check_columns(fit, covariates, columns)
        is_alone = all(len(covariates[column].readers) == 1 for column in columns)
        if is_alone and len(texts) == 1:
            return _of_variable(chain.grid, place)
        is_curve = variable.levels is None and chain.grid.inputs[place][input].ndim == 1
        if len(columns) == 1 and is_curve and chain.rates(columns[0], place)[input].any():
            return EffectVariable(name, along=(columns[0], place, input))
        raise InputError(
            f"{name} cannot change while the rest of the model stays, as other terms read its "
            f"columns too. Ask for the effect of {listing(columns, last='or')}."
        )
    return None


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
    own = [_of_variable(grid, at) for at in steps if at < len(grid.design.variables)]
    slope = [EffectVariable(name)] if len(steps) < len(readers) else []
    return slope + [step for step in own if step]


def _factor(grid: PredictionGrid, name: str, place: int) -> EffectVariable:
    variable = grid.variables[place]
    levels = variable.levels or []
    reference = variable.references or levels
    first = levels.index(reference[0])
    codes = [first, *(code for code in range(len(levels)) if code != first)]
    return EffectVariable(name, codes, [levels[code] for code in codes], place, is_coded=True)


def _of_variable(grid: PredictionGrid, place: int) -> EffectVariable | None:
    """The effect of one variable of the design, whatever the columns that it is computed from."""
    variable, values = grid.variables[place], grid.inputs[place][0]
    if variable.levels is not None:
        return _factor(grid, variable.label, place)
    if len(grid.inputs[place]) > 1 or values.ndim > 1:
        return None
    if is_binary(values):
        return EffectVariable(variable.label, [0.0, 1.0], [0, 1], place)
    label = input_nodes(variable)[0].text if variable.basis else variable.label
    return EffectVariable(label, place=place)
