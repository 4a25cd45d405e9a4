"""The assignment of rows to folds, which keeps together the rows that are not independent."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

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
            found = dealt(self.n, count, self.groups, seed)
            return replace(found, reason=f"by {names}")
        if not self.is_serial:
            found = dealt(self.n, count, None, seed)
            return replace(found, groups=self.groups, reason=names and f"within {names}")
        if count == "loo":
            runs = np.arange(self.n) // Dependence.run_length(self.n)
            return labelled("leave-one-block-out", runs, self.groups)
        count = _count(count, self.n, "row")
        blocks = np.arange(self.n) * count // self.n
        return Folds(f"{count}-fold", self.n, count, blocks, self.groups, reason="in blocks")


def labelled(name: str, labels: Array, groups: Array | None) -> Folds:
    return Folds(name, len(labels), int(labels.max()) + 1, labels, groups)


def _count(folds: Any, units: int, noun: str) -> int:
    count = check_count("folds", max(min(FOLDS, units), 2) if folds is None else folds, 2)
    if count > units:
        have = counted(units, noun)
        raise InputError(f"{count:,} folds cannot be made from {have}. Use fewer folds.")
    return count


def dealt(n: int, folds: Any, groups: Array | None, seed: int) -> Folds:
    """Rows, or else whole groups, shuffled into a count of folds or left out one at a time."""
    if folds == "loo":
        if groups is None:
            return labelled(_LEAVE_ONE_OUT, np.arange(n), None)
        return labelled("leave-one-group-out", groups, groups)
    units = n if groups is None else int(groups.max()) + 1
    count = _count(folds, units, "row" if groups is None else "group")
    order = np.random.default_rng(seed).permutation(units)
    if groups is None:
        return labelled(f"{count}-fold", order % count, None)
    # The largest groups go first, each to the fold with the fewest rows so far.
    sizes, filled, fold = np.bincount(groups), np.zeros(count), np.empty(units, int)
    jittered = sizes * (1 + order / units)
    for group in np.argsort(-jittered):
        fold[group] = filled.argmin()
        filled[fold[group]] += sizes[group]
    return labelled(f"grouped {count}-fold", fold[groups], groups)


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
        dealt(len(u.codes), min(side, u.count), u.codes, seed).of(slice(None)) for u in crossed
    )
    cells, labels = np.unique(first * side + second, return_inverse=True)
    across, down = np.divmod(cells, side)
    apart = (across[:, None] != across) & (down[:, None] != down)
    if not apart.any(axis=1).all():
        # The groups overlap too little to be held out together, and the coarser ones must do.
        return dealt(len(labels), min(side**2, crossed[0].count), crossed[0].codes, seed)
    return replace(labelled(f"crossed {len(cells)}-fold", labels, crossed[0].codes), apart=apart)
