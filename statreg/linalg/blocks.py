"""Row blocks, and the sums over them through which every solver reaches the data."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from statreg.linalg import EPSILON, Array, PerRow, is_per_row
from statreg.linalg.grouped import GroupedColumns
from statreg.linalg.hashing import hashed
from statreg.linalg.hessian import CrossProducts, hessian_of
from statreg.linalg.matrix import Matrix
from statreg.linalg.threads import MOST_NARROW, in_threads

T = TypeVar("T")


class Block(NamedTuple):
    """Consecutive rows of a model. `start` counts the model's rows before them."""

    X: Matrix
    y: Array
    w: PerRow
    offset: PerRow
    start: int
    # The columns before their shift, and what rounding took from them; see `Source.sum`.
    exact: Any = None
    # The columns of each random or absorbed term.
    groups: tuple[GroupedColumns, ...] = ()

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + len(self.y))

    def eta(self, coef: Array) -> Array:
        """The linear predictor."""
        eta = self.X.times(coef)
        return eta + self.offset if is_per_row(self.offset) else eta

    def residual_sums(self, centre: float) -> tuple[Array, float]:
        """XᵀWr and rᵀWr, where r is the response less the offset and `centre`."""
        residual = self.y - centre
        if is_per_row(self.offset):
            residual -= self.offset
        weighted = residual * self.w if is_per_row(self.w) or self.w != 1 else residual
        return self.X.inner(weighted), float(weighted.dot(residual))

    def cross_products(self, centre: float, wide: bool) -> CrossProducts:
        return CrossProducts(hessian_of(self.X, self.w, wide), *self.residual_sums(centre))

    def columns(self, chosen: Array) -> Block:
        exact = self.exact and tuple(part[chosen] for part in self.exact)
        return self._replace(X=self.X.columns(chosen), exact=exact)

    def take(self, positions: Array) -> Block:
        w, offset = at(self.w, positions), at(self.offset, positions)
        groups = tuple(
            GroupedColumns(z.codes[positions], z.levels, at(z.values, (slice(None), positions)))
            for z in self.groups
        )
        X, y = self.X.rows(positions), self.y[positions]
        return Block(X, y, w, offset, self.start, groups=groups)


def at(values: Any, positions: Any) -> Any:
    """Some rows of a `PerRow`."""
    return values[positions] if is_per_row(values) else values


def total(values: PerRow, count: int) -> float:
    """The sum of a `PerRow` over `count` rows."""
    return float(np.sum(values)) if is_per_row(values) else float(values) * count


def add(first: Any, second: Any) -> Any:
    """Add two blocks' results. Tuples add field by field, and lists join in row order."""
    if not isinstance(first, tuple):
        return first if first is None else first + second
    fields = map(add, first, second)
    return type(first)(*fields) if hasattr(first, "_fields") else tuple(fields)


class Source(ABC):
    """The rows of a model: n of them, with p columns.

    If column 0 is an intercept, the other dense columns come minus `shift`, roughly their mean,
    so that an offset of 1e9 costs no digits. Solvers' coefficients are for those columns.
    """

    n: int
    shift: Array
    has_intercept: bool
    # Roughly the mean of response minus offset, for the same reason.
    centre: float
    is_sparse: Array
    # The mask of the largest factor's columns, whose cross-products are diagonal; or None.
    largest_factor: Array | None
    # Too many columns for XᵀX to be the cheap way in. Such rows come as one block.
    wide: bool = False
    in_memory: bool = True
    # The share of a stored value that may be rounding, which must not pass for information.
    rounding: float = 50 * EPSILON
    # The `LevelEffects` that have been applied to the blocks, if any.
    effects: Any = None

    @property
    def p(self) -> int:
        return len(self.shift)

    @abstractmethod
    def sum(self, function: Callable[[Block], T], *, exact: bool = False) -> T:
        """One pass: `add` the function's results over the blocks, in row order.

        With `exact`, each block's `exact` field holds its unshifted p×m columns as (high, low).
        """

    def whole(self) -> Block:
        """All the rows as one block."""
        raise NotImplementedError

    def held(self) -> Source:
        """The same rows, ready for many passes."""
        return self

    def pooled(self) -> Source:
        """The rows with a row's copies merged and their weights added, for sums linear in those."""
        return self

    def sample(self, count: int) -> Source | None:
        """About `count` evenly spread rows, if they can be had cheaply."""
        return None

    def mapped(self, change: Callable[[Block], Block]) -> Source:
        """These rows with each block changed."""
        return _Mapped(self, change)

    @property
    def groups(self) -> tuple[GroupedColumns, ...]:
        """The blocks' `groups` for all the rows at once, if those are in memory."""
        return ()

    def with_effects(self, effects: Any) -> Any:
        """These rows with some `LevelEffects` applied. `ModelRows` lose any that they had."""
        if effects is None:
            return self
        other = self.mapped(effects.applied)
        other.effects = effects
        return other

    def describes(self, other: Source) -> None:
        """Take on another source's facts."""
        self.n, self.shift, self.centre = other.n, other.shift, other.centre
        self.rounding, self.effects = other.rounding, other.effects
        self.has_intercept, self.largest_factor = other.has_intercept, other.largest_factor
        self.wide, self.in_memory, self.is_sparse = other.wide, other.in_memory, other.is_sparse

    def columns(self, chosen: Array) -> Source:
        """These rows with only the columns that a mask chooses."""
        if chosen.all():
            return self
        other = self.mapped(lambda block: block.columns(chosen))
        other.shift, other.is_sparse = self.shift[chosen], self.is_sparse[chosen]
        keeps_factor = self.largest_factor is not None and self.largest_factor[chosen].any()
        other.largest_factor = self.largest_factor[chosen] if keeps_factor else None  # type: ignore[index]
        other.has_intercept = self.has_intercept and bool(chosen[0])
        other.wide = self.wide and other.is_wide()
        return other

    @property
    def dense_width(self) -> int:
        """The number of columns whose cross-products a factorisation must hold densely."""
        return self.p - (0 if self.largest_factor is None else int(self.largest_factor.sum()))

    def is_wide(self) -> bool:
        """Whether these rows should be `wide`, if a prior lets them be."""
        many_sparse = self.dense_width > 1500 and bool(self.is_sparse.any())
        return self.in_memory and (many_sparse or self.dense_width > max(self.n, 200))

    @property
    def origin(self) -> Array:
        """The coefficients that `cross_products` are about: the intercept alone, near the mean."""
        coef = np.zeros(self.p)
        coef[:1] = self.centre if self.has_intercept else 0.0
        return coef

    @cached_property
    def cross_products(self) -> CrossProducts:
        """All that a Gaussian fit needs of the data, from one pass."""
        centre, wide = self.centre if self.has_intercept else 0.0, self.wide
        with np.errstate(over="ignore", invalid="ignore"):
            return self.sum(lambda block: block.cross_products(centre, wide)).checked()

    @property
    def has_cross_products(self) -> bool:
        """Whether they would cost no pass."""
        return "cross_products" in vars(self)

    def centred(self, centre: float) -> Self:
        """These rows, whose response has been replaced by one with about this mean."""
        other = self.fresh()
        other.centre = centre
        return other

    def with_cross_products(self, known: CrossProducts) -> Self:
        """These rows, for a caller who has their cross-products already."""
        other = self.fresh()
        other.cross_products = known.checked()
        return other

    def fresh(self) -> Self:
        """A copy to be changed, which has forgotten its cross-products."""
        other = object.__new__(type(self))  # a tenth of the time of `copy`
        vars(other).update(vars(self))
        vars(other).pop("cross_products", None)
        return other


class Held(Source):
    """Blocks kept in memory."""

    def __init__(self, like: Source, blocks: list[Block]) -> None:
        self.describes(like)
        self.blocks, self.n = blocks, sum(len(block.y) for block in blocks)
        self._like = like

    def sum(self, function: Callable[[Block], T], *, exact: bool = False) -> T:
        if exact:
            return self._like.sum(function, exact=True)
        return added(function, self.blocks, len(self.blocks[0].X.dense))

    @property
    def groups(self) -> tuple[GroupedColumns, ...]:
        return self._like.groups

    def whole(self) -> Block:
        return self.blocks[0] if len(self.blocks) == 1 else self._like.whole()

    def sample(self, count: int) -> Source | None:
        return self._like.sample(count)


class _Mapped(Source):
    def __init__(self, source: Source, change: Callable[[Block], Block]) -> None:
        self.describes(source)
        self._source, self._change = source, change

    def sum(self, function: Callable[[Block], T], *, exact: bool = False) -> T:
        change = self._change
        return self._source.sum(lambda block: function(change(block)), exact=exact)

    @property
    def groups(self) -> tuple[GroupedColumns, ...]:
        return self._source.groups

    def whole(self) -> Block:
        return self._change(self._source.whole())

    def sample(self, count: int) -> Source | None:
        sample = self._source.sample(count)
        if sample is None:
            return None
        changed = _Mapped(self, self._change)
        changed._source, changed.n = sample, sample.n
        return changed


def added(function: Callable[[Any], T], parts: Sequence[Any], width: int) -> T:
    """`add` the function's results, in threads unless the blocks are wide enough for BLAS's."""
    alone = len(parts) == 1 or width > MOST_NARROW
    return reduce(add, (map if alone else in_threads)(function, parts))


def spans(count: int, size: int) -> Iterator[slice]:
    """Cut `count` rows into slices of at most `size`. No rows give one empty slice."""
    return (slice(start, min(start + size, count)) for start in range(0, max(count, 1), size))


def spread(n: int, count: int) -> Array:
    """One row from each of `count` equal runs, jittered so that periodic data cannot line up."""
    if count >= n:
        return np.arange(n)
    runs, stride = np.arange(count), n // count
    return runs * n // count + (hashed(runs) % np.uint64(stride)).astype(np.intp)
