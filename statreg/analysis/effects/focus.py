"""Which of the data's columns have an effect, and whether it is a slope or some contrasts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from statreg.analysis.effects.at_values import is_binary, is_plain_factor
from statreg.analysis.effects.scenario import Scenario
from statreg.data.columns import Labels
from statreg.design import coding
from statreg.errors import InputError, listing
from statreg.formula.nodes import Expansion
from statreg.linalg import Array


@dataclass(eq=False)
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

    def set_in(self, scenario: Scenario, value: Any) -> Scenario:
        if self.place is None:
            return scenario.setting({self.name: value})
        return scenario.with_input(self.place, value)

    def rates(self, scenario: Scenario) -> dict[int, list[Array]]:
        """For each variable that moves with this one, the rate of each of its inputs."""
        if self.place is not None:
            return {self.place: [np.ones(len(scenario))]}
        readers = scenario.readers[self.name].items()
        return {at: scenario.rates(self.name, at) for at, v in readers if v.levels is None}


def check_columns(scenario: Scenario, names: list[str]) -> None:
    """Refuse a column that the model does not use, or that cannot be changed row by row."""
    used = scenario.readers
    for name in names:
        if name not in used:
            raise InputError(f"the model does not use a column {name!r}, only {listing(used, 12)}.")
        for variable in used[name].values():
            if variable.may_make_gaps:
                raise InputError(
                    f"{variable.label} depends on the other rows, so {name!r} has no effect row "
                    "by row. Make it a column of the data, or name the others in variables=."
                )


def find_foci(scenario: Scenario, names: list[str] | None) -> list[EffectVariable]:
    variables = scenario.design.variables
    texts = {name for v in variables if v.basis and v.basis.reads_text for name in v.columns}
    if names is None:
        used = dict.fromkeys(column for variable in variables for column in variable.columns)
        names = [name for name in used if name not in texts]
    check_columns(scenario, names)
    if text := texts.intersection(names):
        raise InputError(f"{listing(text)} is text, which has no average effect. See summary().")
    foci = {focus.name: focus for name in names for focus in _foci_of(scenario, name)}
    return list(foci.values())


def _foci_of(scenario: Scenario, name: str) -> list[EffectVariable]:
    readers = scenario.readers[name]
    for place, variable in readers.items():
        if is_plain_factor(variable):
            factor = _factor(scenario, name, place)
            return [
                factor if len(readers) == 1 else EffectVariable(name, factor.labels, factor.labels)
            ]
    values = scenario.frame.values(name)
    if isinstance(values, Labels):
        levels = values.present()
        return [EffectVariable(name, levels, levels)] if len(levels) > 1 else []
    if is_binary(values):
        levels = [False, True] if scenario.frame.type_of(name).kind == "boolean" else [0, 1]
        return [EffectVariable(name, levels, levels)]
    # A step, such as I(x > 3) or d.dt.month, has no slope. It gets an effect of its own.
    steps = [at for at in readers if _is_step(scenario, name, at)]
    own = [_step(scenario, at) for at in steps if at < len(scenario.design.variables)]
    return [EffectVariable(name)] * (len(steps) < len(readers)) + [focus for focus in own if focus]


def _factor(scenario: Scenario, name: str, place: int) -> EffectVariable:
    variable = scenario.variables[place]
    levels = variable.levels or []
    reference = coding.reference_level(scenario.design.contrasts(variable), levels) or levels
    first = levels.index(reference[0])
    codes = [first, *(code for code in range(len(levels)) if code != first)]
    return EffectVariable(name, codes, [levels[code] for code in codes], place, is_coded=True)


def _is_step(scenario: Scenario, name: str, place: int) -> bool:
    if scenario.variables[place].levels is not None:
        return True
    return not any(rate.any() for rate in scenario.rates(name, place))


def _step(scenario: Scenario, place: int) -> EffectVariable | None:
    variable, values = scenario.variables[place], scenario.inputs[place][0]
    if variable.levels is not None:
        return _factor(scenario, variable.label, place)
    if len(scenario.inputs[place]) > 1 or values.ndim > 1:
        return None
    if is_binary(values):
        return EffectVariable(variable.label, [0.0, 1.0], [0, 1], place)
    label = variable.node.args[0].text if isinstance(variable.node, Expansion) else variable.label
    return EffectVariable(label, place=place)
