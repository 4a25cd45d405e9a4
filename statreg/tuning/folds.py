"""A fit to each training fold, kept warm from one penalty to the next."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from statreg.errors import InputError
from statreg.families import Family
from statreg.linalg import Array
from statreg.linalg.blocks import Block, Held, Source, mixed, total
from statreg.linalg.threads import in_threads
from statreg.priors import Penalty
from statreg.solvers.hessian import CrossProducts, ImplicitHessian, cross_products, origin
from statreg.solvers.newton import descend, expand
from statreg.solvers.quadratic import minimise

FOLDS = 10
# A fold's fit stops within this share of a standard error of its optimum.
_SLACK = 0.02
# The fit to all the rows is what `fit.path` shows, so it goes closer: less so if it is wide.
_WHOLE_SLACK = {False: 1e-6, True: 0.004}
_HELD_CELLS = 60_000_000
_HEAVY_CELLS = 200_000


def fold_of(block: Block, folds: int) -> Array:
    """Each run of `folds` rows is dealt to the folds from a random start.

    The folds are balanced, sorted data is spread over all of them, and a row's fold depends on
    nothing but its position, so it is the same on Dask.
    """
    run, place = np.divmod(np.arange(block.start, block.start + len(block.y)), folds)
    return (place + (mixed(run) % np.uint64(folds)).astype(np.int64)) % folds


class FoldPath(Protocol):
    """One training set's fit along a path."""

    @property
    def coef(self) -> Array: ...

    @property
    def gradient(self) -> Array:
        """Xᵀψ at `coef`."""

    @property
    def curvature(self) -> Array:
        """The diagonal of XᵀWX."""

    def advance(self, penalty: Penalty) -> None: ...

    def held_out(self) -> float:
        """The summed error of the rows that were left out."""


class Folds:
    """The trail of all the rows, and one for each fold with its share of the total weight."""

    def __init__(self, rows: Source, family: Family, count: int, start: Array) -> None:
        if rows.n < 3:
            raise InputError("cross-validation needs at least 3 rows. Give the prior's lam.")
        self.count = min(count, rows.n)
        if not family.is_quadratic and not rows.in_memory:
            raise InputError(
                f"cross-validating {family.name} noise takes thousands of passes, so it is not "
                "done on a Dask frame. Give the prior's lam, or use Ridge(by='evidence')."
            )
        # Threads pay only where a step spends its time in large products of the rows.
        cells = rows.n * (int((~rows.is_sparse).sum()) + 10 * bool(rows.is_sparse.any()))
        self._is_heavy = (rows.wide or not family.is_quadratic) and cells > _HEAVY_CELLS
        make = _quadratic_trails if family.is_quadratic else _newton_trails
        self.whole, self.trails, self.weights = make(rows, family, self.count, start)

    def advance(self, penalty: Penalty) -> Array:
        """Move every trail to this penalty, and return the folds' mean held-out errors."""
        # λ is set against a sum over the rows, so fewer rows take a smaller one.
        shares = [1.0, *(1 - self.weights / self.weights.sum())]

        def advanced(pair: tuple[FoldPath, float]) -> float:
            trail, share = pair
            trail.advance(penalty.times(share))
            return np.nan if trail is self.whole else trail.held_out()

        pairs = [*zip([self.whole, *self.trails], shares, strict=True)]
        _, *errors = (in_threads if self._is_heavy else map)(advanced, pairs)
        return np.array(errors) / self.weights


class _QuadraticPath:
    """Gaussian noise needs only the sums: a fold's are the whole's less its own."""

    def __init__(
        self, rows: Source, train: CrossProducts, test: CrossProducts | None, start: Array
    ) -> None:
        self._rows, self._train, self._test, self._origin = rows, train, test, origin(rows)
        self._step = start - self._origin
        self.gradient = train.gradient - train.hessian.times(self._step)

    @property
    def curvature(self) -> Array:
        return self._train.hessian.diagonal

    @property
    def coef(self) -> Array:
        return self._origin + self._step

    def advance(self, penalty: Penalty) -> None:
        train, rows = self._train, self._rows
        rss = max(train.total - self._step @ (train.gradient + self.gradient), 1e-20 * train.total)
        tolerance = (_SLACK if self._test else _WHOLE_SLACK[rows.wide]) * (rss / rows.n) ** 0.5
        self._step, self.gradient = minimise(
            train.hessian, self.gradient, penalty, self._step, tolerance, rows.absorbed, True
        )

    def held_out(self) -> float:
        assert self._test is not None
        hessian, gradient, total_squares = self._test
        return total_squares - 2 * float(self._step @ gradient) + hessian.between(self._step)


def _quadratic_trails(
    rows: Source, family: Family, count: int, start: Array
) -> tuple[FoldPath, list[FoldPath], Array]:
    centre, wide = origin(rows)[0], rows.wide

    def by_fold(block: Block) -> tuple[tuple[CrossProducts, float], ...]:
        fold = fold_of(block, count)
        parts = (block.take(np.flatnonzero(fold == k)) for k in range(count))
        return tuple(
            (CrossProducts.of(part, centre, wide), total(part.w, len(part.y))) for part in parts
        )

    whole, (tests, weights) = cross_products(rows), zip(*rows.sum(by_fold), strict=True)
    trails: list[FoldPath] = []
    for k, test in enumerate(tests):
        if wide:
            block = rows.whole()
            hessian = ImplicitHessian(block.X, block.w * (fold_of(block, count) != k))
        else:
            hessian = whole.hessian.without(test.hessian)
        train = CrossProducts(hessian, whole.gradient - test.gradient, whole.total - test.total)
        trails.append(_QuadraticPath(rows, train, test, start))
    return _QuadraticPath(rows, whole, None, start), trails, np.array(weights)


class _NewtonPath:
    def __init__(self, train: Source, test: Source, family: Family, start: Array) -> None:
        self._train, self._test, self._family = train, test, family
        self._local, self.coef = expand(train, family, start), start

    @property
    def curvature(self) -> Array:
        return self._local.hessian.diagonal

    @property
    def gradient(self) -> Array:
        return self._local.gradient - self._local.hessian.times(self.coef - self._local.coef)

    def advance(self, penalty: Penalty) -> None:
        train = self._train
        slack = max(_WHOLE_SLACK[train.wide], 1e-3) if self._test is train else _SLACK
        tolerance = max(5 * slack / train.n**0.5, 2e-6)
        solution, self._local = descend(self._train, self._family, penalty, self._local, tolerance)
        self.coef = solution.coef

    def held_out(self) -> float:
        family, coef = self._family, self.coef
        return self._test.sum(lambda b: float(family.error(b.y, b.eta(coef), b.w).sum()))


def _newton_trails(
    rows: Source, family: Family, count: int, start: Array
) -> tuple[FoldPath, list[FoldPath], Array]:
    rows = rows.held()
    room = rows.n * int((~rows.is_sparse).sum()) * count < _HELD_CELLS

    def part(k: int, inside: bool) -> Source:
        some = rows.mapped(lambda b: b.take(np.flatnonzero((fold_of(b, count) == k) == inside)))
        return Held(some, some.sum(lambda block: [block])) if inside or room else some

    tests = [part(k, True) for k in range(count)]
    trails: list[FoldPath] = [
        _NewtonPath(part(k, False), tests[k], family, start) for k in range(count)
    ]
    weights = [test.sum(lambda block: total(block.w, len(block.y))) for test in tests]
    return _NewtonPath(rows, rows, family, start), trails, np.array(weights)


def out_of_fold_residuals(
    rows: Source, family: Family, penalty: Penalty, start: Array, most: int = 20_000
) -> Array:
    """Residuals at weight 1 of rows that their fit did not see: up to about `most`, sorted."""
    folds = Folds(rows, family, FOLDS, start)
    folds.advance(penalty)
    count, coefs = folds.count, np.array([trail.coef for trail in folds.trails]).T
    stride = np.uint64(max(1, rows.n // most))
    noise_factor = family.noise_factor  # type: ignore[attr-defined]

    def residuals(block: Block) -> list[Array]:
        places = np.arange(len(block.y))
        chosen = places[mixed(places + block.start) % stride == 0]
        fold, some = fold_of(block, count)[chosen], block.take(chosen)
        eta = some.X.times(coefs)[np.arange(len(chosen)), fold] + some.offset
        return [(some.y - eta) / noise_factor(some.w)]

    return np.sort(np.concatenate(rows.sum(residuals)))
