"""What the keys of a file must agree on, beyond each one's own type and shape."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from statreg.design.layout import Design
from statreg.design.variables import numeric_inputs
from statreg.families import Huber
from statreg.fitted import FittedModel
from statreg.formula.factors import LevelNumbers
from statreg.formula.nodes import Expansion
from statreg.storage.designs import nodes_of
from statreg.storage.settings import BASES


def check_agreement(fit: FittedModel) -> None:
    for conflict in _conflicts(fit):
        raise ValueError(conflict)


def _conflicts(fit: FittedModel) -> Iterator[str]:
    design, family = fit.design, fit.family
    if fit.row_counts.used != fit.nobs:
        yield "the census does not add up to the rows used"
    if any(getattr(family, name) is None for name in family.noise):
        yield "the family lacks a fitted value"
    if not set(family.learnt) <= set(family.noise):
        yield "the family has learnt a value that it does not have"
    if isinstance(family, Huber) and not 0 <= family.inside <= 1:
        yield "the family lacks its share of rows inside the threshold"
    if design.response.levels is not None and len(design.response.levels) != 2:
        yield "the response does not have two levels"
    for group in fit.groups:
        if max(group.terms) >= len(design.terms) or not set(group.scaled) <= set(group.terms):
            yield f"the prior on {group.name} covers terms that are not there"
        if np.shape(group.scales) not in ((), (design.columns_of(group.scaled).sum(),)):
            yield f"the prior on {group.name} does not have a scale for each column"
        if group.prior.lam is None or (group.name in fit.paths and group.prior.by is None):
            yield f"the prior on {group.name} lacks its strength, or how that was learnt"
    if any(path.chosen >= len(path.lams) for path in fit.paths.values()):
        yield "a path's chosen strength is not on it"
    if {*fit.smooth_tests} != {group.name for group in fit.smooths if fit.has_tests}:
        yield "the tests are not those of the smooths"
    if fit.uncertainty.matrix is None and (fit.uncertainty.unseen or not fit.uncertainty.notes):
        yield "the covariance is missing"
    yield from _conflicts_in_columns(design, fit)


def _conflicts_in_columns(design: Design, fit: FittedModel) -> Iterator[str]:
    """Make one made-up row's columns, which tries each basis's state as a whole."""
    inputs = []
    for variable in design.variables:
        node = variable.node
        if isinstance(node, Expansion):
            value = "a" if node.basis.reads_text else 1.0
            inputs.append((np.array([value]),) * len(node.args))
        else:
            inputs.append((np.zeros(1, np.intp),))
    for name, _, _ in numeric_inputs(design.variables, inputs, slice(None)):
        if name not in fit.predictor.ranges:
            yield f"the range of {name} is missing"
    for variable, values in zip(design.variables, inputs, strict=True):
        # The user's own bases are not run on a row that they were never meant for.
        if variable.basis and BASES.has(variable.basis):
            with np.errstate(all="ignore"):
                shape = variable.basis.apply(*values).shape
            variable.basis.describe()
            if shape != ((1,) if variable.fields is None else (1, len(variable.fields))):
                yield f"{variable.label} does not give the columns that were saved"
    for node in nodes_of(design):
        if isinstance(node, LevelNumbers) and not isinstance(node.levels, list | None):
            yield f"the levels of {node.text} are not a list"
    for run in design.runs:
        if run.mixing:
            own = len(run.parts[0].names)
            if [b.shape for b in run.mixing.blocks] != [(own, len(f)) for f in run.mixing.fields]:
                yield "a smooth's mixing does not have the shape of its columns"
