"""The assignment of rows to folds, for tuning and for all that `folds=` and `groups=` take."""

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
from statreg.linalg.blocks import Source, mixed
from statreg.linalg.hessian import CrossProducts

FOLDS = 10
_LEAVE_ONE_OUT = "leave-one-out"
# Below this share of a sum of squares, what a subtraction leaves has too few digits.
_LEAST_REMAINDER = 1e-3


@dataclass(frozen=True, eq=False)
class Folds:
    """`count` splits of a model's `n` rows. Rows are named by their places among those."""

    name: str
    n: int
    count: int
    # The first fold that tests each row, or -1. None if the rows are dealt by position.
    labels: Array | None = None
    # Each row's group, where the rows of one are not independent.
    groups: Array | None = None
    # The (train, test) pairs, unless each fold trains on all the rows that it does not test.
    pairs: Sequence[tuple[Array, Array]] = ()

    @property
    def is_loo(self) -> bool:
        return self.name == _LEAVE_ONE_OUT

    def of(self, span: slice) -> Array:
        """The fold that tests each row in a span."""
        if self.labels is not None:
            return self.labels[span]
        # Each run of `count` rows is dealt from a random start. The folds are balanced, sorted
        # data is spread over all of them, and nothing is stored, so they are the same on Dask.
        run, place = np.divmod(np.arange(span.start, span.stop), self.count)
        return (place + (mixed(run) % np.uint64(self.count)).astype(np.int64)) % self.count

    def split(self, k: int) -> tuple[Array, Array]:
        """A fold's training rows and test rows."""
        if self.pairs:
            return self.pairs[k]
        tested = self.of(slice(0, self.n)) == k
        return np.flatnonzero(~tested), np.flatnonzero(tested)


def training_cross_products(rows: Source, test: CrossProducts) -> CrossProducts | None:
    """The other rows' cross-products by subtraction, or None if that would lose their digits."""
    whole = rows.cross_products
    rest = whole.without(test)
    keeps_digits = rest.hessian.diagonal >= _LEAST_REMAINDER * whole.hessian.diagonal
    is_rare_level = rows.is_sparse & (rest.hessian.diagonal == 0)
    if (keeps_digits | is_rare_level).all() and rest.total >= _LEAST_REMAINDER * whole.total:
        return rest
    return None


def tuning_folds(n: int, count: int = FOLDS) -> Folds:
    """The folds by which a strength is learnt. They need no seed."""
    if n < 3:
        raise InputError("cross-validation needs at least 3 rows. Give the prior's lam.")
    count = min(count, n)
    return Folds(f"{count}-fold", n, count)


def as_folds(rows: Rows, folds: Any, groups: Any, seed: int) -> Folds:
    """Explicit folds and groups refer to the data's rows, including those that were dropped."""
    seed = check_count("seed", seed, 0)
    codes = None if groups is None else _codes(rows, "groups", groups)
    if isinstance(folds, str) and folds == "loo":
        if codes is None:
            return _labelled(_LEAVE_ONE_OUT, np.arange(rows.n), None)
        return _labelled("leave-one-group-out", codes, codes)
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
    labels = _codes(rows, "folds", folds)
    return _check_groups(_labelled(f"{labels.max() + 1}-fold", labels, codes))


def _labelled(name: str, labels: Array, groups: Array | None) -> Folds:
    return Folds(name, len(labels), int(labels.max()) + 1, labels, groups)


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


def _shuffled(n: int, folds: Any, groups: Array | None, seed: int) -> Folds:
    units = n if groups is None else int(groups.max()) + 1
    count = check_count("folds", max(min(FOLDS, units), 2) if folds is None else folds, 2)
    if count > units:
        have = counted(units, "row" if groups is None else "group")
        raise InputError(f"{count:,} folds cannot be made from {have}. Use fewer folds.")
    order = np.random.default_rng(seed).permutation(units)
    if groups is None:
        return _labelled(f"{count}-fold", order % count, None)
    # The largest groups go first, each to the fold with the fewest rows so far.
    sizes, filled, fold = np.bincount(groups), np.zeros(count), np.empty(units, int)
    jittered = sizes * (1 + order / units)
    for group in np.argsort(-jittered):
        fold[group] = filled.argmin()
        filled[fold[group]] += sizes[group]
    return _labelled(f"grouped {count}-fold", fold[groups], groups)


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
