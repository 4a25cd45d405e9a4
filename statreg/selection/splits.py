"""Which rows each fold trains on and which it tests, from all that `folds=` and `groups=` take."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from statreg.data.columns import Labels
from statreg.design.rows import Rows
from statreg.errors import InputError, check_count, counted
from statreg.linalg import Array
from statreg.tuning.folds import FOLDS


@dataclass(frozen=True, eq=False)
class Splits:
    """Training and test rows, as places among a model's `n` rows."""

    name: str
    n: int
    # Empty for leave-one-out.
    tests: Sequence[Array] = ()
    # None if each fold trains on all that it does not test.
    trains: Sequence[Array] | None = None
    # Each row's group, where the rows of one are not independent.
    groups: Array | None = None

    @property
    def is_loo(self) -> bool:
        return not self.tests

    def train(self, k: int) -> Array:
        return others(self.n, self.tests[k]) if self.trains is None else self.trains[k]

    def labels(self) -> Array:
        """The first fold that tests each row, or -1."""
        if self.is_loo:
            return np.arange(self.n)
        labels = np.full(self.n, -1)
        for k in reversed(range(len(self.tests))):
            labels[self.tests[k]] = k
        return labels


def others(n: int, places: Array) -> Array:
    kept = np.ones(n, bool)
    kept[places] = False
    return np.flatnonzero(kept)


def as_splits(rows: Rows, folds: Any, groups: Any, seed: int) -> Splits:
    """Explicit folds and groups refer to the data's rows, including those that were dropped."""
    seed = check_count("seed", seed, 0)
    codes = None if groups is None else _codes(rows, "groups", groups)
    if isinstance(folds, str) and folds == "loo":
        if codes is None:
            return Splits("leave-one-out", rows.n)
        return Splits("leave-one-group-out", rows.n, _members(codes), groups=codes)
    if folds is None or isinstance(folds, int | float | np.number):
        return _shuffled(rows.n, folds, codes, seed)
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
    tests = _members(_codes(rows, "folds", folds))
    return _whole_groups(Splits(f"{len(tests)}-fold", rows.n, tests, groups=codes))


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


def _members(codes: Array) -> list[Array]:
    small = codes.astype(np.min_scalar_type(codes.max()))  # NumPy sorts these in linear time.
    return np.split(np.argsort(small, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def _shuffled(n: int, folds: Any, groups: Array | None, seed: int) -> Splits:
    units = n if groups is None else int(groups.max()) + 1
    count = check_count("folds", max(min(FOLDS, units), 2) if folds is None else folds, 2)
    if count > units:
        have = counted(units, "row" if groups is None else "group")
        raise InputError(f"{count:,} folds cannot be made from {have}. Use fewer folds.")
    order = np.random.default_rng(seed).permutation(units)
    if groups is None:
        return Splits(f"{count}-fold", n, _members(order % count))
    # The largest groups go first, each to the fold with the fewest rows so far.
    sizes, filled, fold = np.bincount(groups), np.zeros(count), np.empty(units, int)
    jittered = sizes * (1 + order / units)
    for group in np.argsort(-jittered):
        fold[group] = filled.argmin()
        filled[fold[group]] += sizes[group]
    return Splits(f"grouped {count}-fold", n, _members(fold[groups]), groups=groups)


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


def _explicit(rows: Rows, pairs: Iterable[Any], groups: Array | None) -> Splits:
    places = np.full(len(rows.frame), -1)
    places[rows.row_mask.rows] = np.arange(rows.n)
    trains, tests = [], []
    for k, pair in enumerate(pairs):
        if len(pair) != 2:
            raise InputError(f"fold {k} must be a pair (train, test), but has {len(pair)} parts.")
        train, test = (_used(places, np.asarray(part), k) for part in pair)
        if shared := int(np.isin(test, train).sum()):
            raise InputError(
                f"fold {k} trains on {counted(shared, 'row')} that it also tests. Keep them apart."
            )
        if len(train) and len(test):
            trains.append(train)
            tests.append(np.unique(test))
    if not tests:
        raise InputError("no fold has both training and test rows. Give folds that do.")
    return _whole_groups(Splits(f"{len(tests)}-split", rows.n, tests, trains, groups))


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


def _whole_groups(splits: Splits) -> Splits:
    groups, pairs = splits.groups, ((splits.train(k), b) for k, b in enumerate(splits.tests))
    if groups is not None and any(np.isin(groups[b], groups[a]).any() for a, b in pairs):
        raise InputError(
            "these folds put rows of one group on both sides. Give folds a count, or leave out "
            "groups=."
        )
    return splits
