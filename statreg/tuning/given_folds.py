"""The folds that the arguments `folds=` and `groups=` stand for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from statreg.data.columns import Labels
from statreg.design.rows import Rows
from statreg.errors import InputError, check_count, counted
from statreg.linalg import Array
from statreg.tuning.dependence import Dependence
from statreg.tuning.folds import Folds, Splitting, dealt, labelled


def as_folds(
    models: Sequence[tuple[Rows, Dependence]], folds: Any, groups: Any, seed: int
) -> Folds:
    """The folds of models of the same rows. With no `groups`, they follow what those declare.

    Explicit folds and groups refer to the data's rows, including those that were dropped.
    """
    rows, seed = models[0][0], check_count("seed", seed, 0)
    declared = Splitting.of(models) if groups is None else Splitting(rows.n)
    codes = None if groups is None or groups is False else _codes(rows, "groups", groups)
    is_loo = isinstance(folds, str) and folds == "loo"
    if is_loo or folds is None or isinstance(folds, int | float | np.number):
        return declared.folds(folds, seed) if codes is None else dealt(rows.n, folds, codes, seed)
    found = _given(rows, folds, codes)
    return replace(found, groups=declared.groups) if codes is None else found


def are_by_rows(models: Sequence[tuple[Rows, Dependence]], groups: Any) -> bool:
    """Whether `as_folds` may part any two rows."""
    return groups is False or (groups is None and Splitting.of(models).by_rows)


def _given(rows: Rows, folds: Any, codes: Array | None) -> Folds:
    if isinstance(folds, str) and folds not in (*rows.frame.names, *rows.frame.index_names):
        raise InputError(
            "folds must be a count, 'loo', a column or array of fold labels, (train, test) pairs "
            f"or a scikit-learn splitter, not {folds!r}."
        )
    if callable(getattr(folds, "split", None)) and not isinstance(folds, str):
        return _explicit(rows, _from_splitter(rows, folds, codes), codes)
    folds = list(folds) if isinstance(folds, Iterator) else folds
    if isinstance(folds, list | tuple) and any(isinstance(f, list | tuple) for f in folds[:1]):
        return _explicit(rows, folds, codes)
    labels = _codes(rows, "folds", folds)
    return _check_groups(labelled(f"{labels.max() + 1}-fold", labels, codes))


def _codes(rows: Rows, name: str, setting: Any) -> Array:
    """A column, Series or array of labels, as codes that follow the labels' order."""
    frame, column = rows.frame, setting
    if not isinstance(setting, str):
        column = f"{name}="
        frame = frame.with_column(column, setting)
    labels: Labels = frame.labels(column)[rows.row_mask.rows]
    if absent := int((labels.codes < 0).sum()):
        raise InputError(f"{name} is missing in {counted(absent, 'row')}. Give each row a label.")
    ranks = pd.factorize(pd.Series(labels.levels), sort=True)[0]
    distinct, codes = np.unique(ranks[labels.codes], return_inverse=True)
    if len(distinct) < 2:
        raise InputError(f"{name} has one value, so nothing can be held out. Give two or more.")
    return codes


def _from_splitter(rows: Rows, splitter: Any, groups: Array | None) -> list[Any]:
    def padded(values: Array) -> Array:
        full = np.full(len(rows.frame), values[0])
        full[rows.row_mask.rows] = values
        return full

    y, named = padded(rows.y), {} if groups is None else {"groups": padded(groups)}
    try:
        return list(splitter.split(np.zeros((len(y), 1)), y, **named))
    except (ValueError, TypeError) as error:
        raise InputError(f"the splitter in folds= cannot split these rows: {error}") from error


def _explicit(rows: Rows, pairs: Iterable[Any], groups: Array | None) -> Folds:
    places = np.full(len(rows.frame), -1)
    places[rows.row_mask.rows] = np.arange(rows.n)
    usable = []
    for k, pair in enumerate(pairs):
        if len(pair) != 2:
            raise InputError(f"fold {k} must be a pair (train, test), but has {len(pair)} parts.")
        train, test = (_used(places, np.asarray(part), k) for part in pair)
        if shared := int(np.isin(test, train).sum()):
            raise InputError(
                f"fold {k} trains on {counted(shared, 'row')} that it also tests. Keep them apart."
            )
        if len(train) and len(test):
            usable.append((train, np.unique(test)))
    if not usable:
        raise InputError("no fold has both training and test rows. Give folds that do.")
    labels, count = np.full(rows.n, -1), len(usable)
    for k in reversed(range(count)):
        labels[usable[k][1]] = k
    return _check_groups(Folds(f"{count}-split", rows.n, count, labels, groups, usable))


def _used(places: Array, chosen: Array, fold: int) -> Array:
    """The model's rows among some of the data's."""
    is_mask = chosen.dtype == bool and chosen.shape == places.shape
    are_positions = chosen.ndim == 1 and chosen.dtype.kind in "iu"
    if not chosen.size:
        return places[:0]
    if not (is_mask or (are_positions and chosen.min() >= 0 and chosen.max() < len(places))):
        raise InputError(
            f"fold {fold} must hold row positions from 0 to {len(places) - 1:,}, or boolean masks."
        )
    found = places[chosen]
    return found[found >= 0]


def _check_groups(folds: Folds) -> Folds:
    groups, pairs = folds.groups, map(folds.split, range(folds.count))
    if groups is not None and any(np.isin(groups[b], groups[a]).any() for a, b in pairs):
        raise InputError(
            "these folds put rows of one group on both sides. Give folds a count, or leave out "
            "groups=."
        )
    return folds
