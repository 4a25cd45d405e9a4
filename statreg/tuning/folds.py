"""The assignment of rows to folds, for tuning and for all that `folds=` and `groups=` take."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from statreg.data.columns import Labels
from statreg.design.rows import Rows
from statreg.design.source import ModelRows
from statreg.errors import InputError, check_count, counted
from statreg.linalg import Array
from statreg.linalg.blocks import Source
from statreg.linalg.hashing import hashed
from statreg.linalg.hessian import CrossProducts
from statreg.tuning.dependence import Dependence, Units, has_own_effects, outermost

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
    # Under crossed groupings, a row for each fold: the mask of the folds that it trains on.
    apart: Array | None = None
    # What the model's declared dependence made of the folds, such as "by firm".
    reason: str = ""

    @property
    def is_loo(self) -> bool:
        return self.name == _LEAVE_ONE_OUT

    @property
    def method(self) -> str:
        return f"{self.name} ({self.reason})" if self.reason else self.name

    @property
    def train_on_the_rest(self) -> bool:
        return not self.pairs and self.apart is None

    def training_folds(self, k: int) -> Array:
        """The mask of the folds whose rows fold k trains on."""
        return np.arange(self.count) != k if self.apart is None else self.apart[k]

    def of(self, span: slice) -> Array:
        """The fold that tests each row in a span."""
        if self.labels is not None:
            return self.labels[span]
        # Each run of `count` rows is dealt from a random start. The folds are balanced, sorted
        # data is spread over all of them, and nothing is stored, so they are the same on Dask.
        run, place = np.divmod(np.arange(span.start, span.stop), self.count)
        return (place + (hashed(run) % np.uint64(self.count)).astype(np.int64)) % self.count

    def split(self, k: int) -> tuple[Array, Array]:
        """A fold's training rows and test rows."""
        if self.pairs:
            return self.pairs[k]
        labels = self.of(slice(0, self.n))
        return np.flatnonzero(self.training_folds(k)[labels]), np.flatnonzero(labels == k)


def training_cross_products(rows: Source, test: CrossProducts) -> CrossProducts | None:
    """The other rows' cross-products by subtraction, or None if that would lose their digits."""
    whole = rows.cross_products
    rest = whole.without(test)
    keeps_digits = rest.hessian.diagonal >= _LEAST_REMAINDER * whole.hessian.diagonal
    is_rare_level = rows.is_sparse & (rest.hessian.diagonal == 0)
    if (keeps_digits | is_rare_level).all() and rest.total >= _LEAST_REMAINDER * whole.total:
        return rest
    return None


@dataclass(frozen=True, eq=False)
class Splitting:
    """What the folds of some models' `n` rows must keep together."""

    n: int
    # The groups that can be held out; two groupings if they are crossed.
    units: Sequence[Units] = ()
    is_serial: bool = False
    # Groups in which a model has effects of its own: it predicts new rows of these, not new groups.
    within: Sequence[Units] = ()

    @classmethod
    def of(cls, models: Sequence[tuple[ModelRows, Dependence]]) -> Splitting:
        """For models of the same rows, what any one of them declares."""
        found = [units for rows, declared in models for units in declared.units(rows)]
        found = list({units.name: units for units in found}.values())
        # A new group's random effects are zero, so only rows of known groups can judge such terms.
        random = {frozenset(term.written for term in rows.design.random) for rows, _ in models}
        fixed = [
            len(random) > 1 or any(has_own_effects(rows, units) for rows, _ in models)
            for units in found
        ]
        free = [units for units, is_fixed in zip(found, fixed, strict=True) if not is_fixed]
        within = [units for units, is_fixed in zip(found, fixed, strict=True) if is_fixed]
        is_serial = any(declared.is_serial for _, declared in models)
        return cls(models[0][0].n, outermost(free)[:2], is_serial, outermost(within))

    @property
    def by_rows(self) -> bool:
        return not (self.units or self.is_serial)

    @property
    def groups(self) -> Array | None:
        """Each row's independent unit, for standard errors: its group, or its run of a series."""
        if self.units or self.within:
            return (self.units or self.within)[0].codes
        return np.arange(self.n) // Dependence.run_length(self.n) if self.is_serial else None

    def for_tuning(self, leave_one_out: bool = False) -> Folds:
        """The folds by which a strength is learnt. They need no seed."""
        if self.n < 3:
            raise InputError("cross-validation needs at least 3 rows. Give the prior's lam.")
        if not self.by_rows:
            return self.folds("loo" if leave_one_out and len(self.units) < 2 else None, 0)
        count = self.n if leave_one_out else min(FOLDS, self.n)
        return Folds(f"{count}-fold", self.n, count)

    def folds(self, count: Any, seed: int) -> Folds:
        """`count` is a number, "loo", or None for the default."""
        names = " and ".join(units.name for units in self.units or self.within)
        if len(self.units) > 1:
            return replace(_crossed(self.units, count, seed), reason=f"by {names}")
        if self.units:
            found = _dealt(self.n, count, self.groups, seed)
            return replace(found, reason=f"by {names}")
        if not self.is_serial:
            found = _dealt(self.n, count, None, seed)
            return replace(found, groups=self.groups, reason=names and f"within {names}")
        if count == "loo":
            runs = np.arange(self.n) // Dependence.run_length(self.n)
            return _labelled("leave-one-block-out", runs, self.groups)
        count = _count(count, self.n, "row")
        blocks = np.arange(self.n) * count // self.n
        return Folds(f"{count}-fold", self.n, count, blocks, self.groups, reason="in blocks")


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
        return declared.folds(folds, seed) if codes is None else _dealt(rows.n, folds, codes, seed)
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


def _count(folds: Any, units: int, noun: str) -> int:
    count = check_count("folds", max(min(FOLDS, units), 2) if folds is None else folds, 2)
    if count > units:
        have = counted(units, noun)
        raise InputError(f"{count:,} folds cannot be made from {have}. Use fewer folds.")
    return count


def _dealt(n: int, folds: Any, groups: Array | None, seed: int) -> Folds:
    """Rows, or else whole groups, shuffled into a count of folds or left out one at a time."""
    if folds == "loo":
        if groups is None:
            return _labelled(_LEAVE_ONE_OUT, np.arange(n), None)
        return _labelled("leave-one-group-out", groups, groups)
    units = n if groups is None else int(groups.max()) + 1
    count = _count(folds, units, "row" if groups is None else "group")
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


def _crossed(crossed: Sequence[Units], folds: Any, seed: int) -> Folds:
    """Each of two groupings is dealt into √folds parts, and each fold tests one pair of parts.

    It trains on the rows that share neither (bi-cross-validation; Owen and Perry 2009).
    """
    names = " and ".join(units.name for units in crossed)
    if folds == "loo":
        raise InputError(
            f"{names} are crossed, so there is no one group to leave out. Give folds a count, or "
            "name one grouping with groups=."
        )
    side = max(round(check_count("folds", FOLDS if folds is None else folds, 2) ** 0.5), 2)
    first, second = (
        _dealt(len(u.codes), min(side, u.count), u.codes, seed).of(slice(None)) for u in crossed
    )
    cells, labels = np.unique(first * side + second, return_inverse=True)
    across, down = np.divmod(cells, side)
    apart = (across[:, None] != across) & (down[:, None] != down)
    if not apart.any(axis=1).all():
        # The groups overlap too little to be held out together, and the coarser ones must do.
        return _dealt(len(labels), min(side**2, crossed[0].count), crossed[0].codes, seed)
    return replace(_labelled(f"crossed {len(cells)}-fold", labels, crossed[0].codes), apart=apart)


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
