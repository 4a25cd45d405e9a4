"""A fit to each training fold, kept warm from one penalty to the next."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from functools import reduce
from itertools import compress

import numpy as np

from statreg.design.source import ModelRows
from statreg.errors import InputError
from statreg.families import Family
from statreg.linalg import EPSILON, Array
from statreg.linalg.blocks import Block, Held, Source, add, total
from statreg.linalg.hashing import hashed
from statreg.linalg.hessian import CrossProducts, Hessian, ImplicitHessian
from statreg.linalg.threads import in_threads
from statreg.priors import Penalty
from statreg.solvers import Solution, solve
from statreg.solvers.lasso import first_order_steps
from statreg.solvers.newton import descend, expand
from statreg.solvers.profile import Objective
from statreg.solvers.quadratic import minimise
from statreg.tuning.folds import Folds, training_cross_products

# A fold's fit stops within this share of a standard error of its optimum.
_FOLD_TOLERANCE = 0.02
# The fit to all the rows is what `fit.path` shows, so it goes closer, as far as that is cheap.
_EXACT_TOLERANCE, _NEWTON_TOLERANCE, _WIDE_TOLERANCE = 1e-6, 1e-3, 0.004
# A Newton step leaves far less than its own length to go, so the last may be this much longer.
_LAST_STEP = 5
# However many rows there are, stay above the tolerance at which `descend` takes exact steps.
_LEAST_STEP = 2e-6
# An exact fit's RSS is taken to be this share of the total, to keep the tolerance above zero.
_LEAST_RSS = 1e-20
# Copies of the training rows are kept while they take less than about 500 MB.
_HELD_CELLS = 60_000_000
# Threads pay only where a step spends its time in products of more cells than this.
_THREADED_CELLS = 200_000
# A row's sparse columns cost about as much as this many dense ones.
_SPARSE_WIDTH = 10
# Enough residuals to give the quantiles of a prediction interval.
_RESIDUALS = 20_000


class FoldPaths:
    """The path of all the rows, and one for each fold with the weight of its test rows."""

    def __init__(
        self, rows: Source, family: Family, folds: Folds, free: Array, start: Array
    ) -> None:
        """`free` masks the columns that will have no penalty."""
        if not family.is_quadratic and not rows.in_memory:
            raise InputError(
                f"cross-validating {family.name} noise takes thousands of passes, so it is not "
                "done on a Dask frame. Give the prior's lam, or use Ridge(by='evidence')."
            )
        width = int((~rows.is_sparse).sum()) + (_SPARSE_WIDTH if rows.is_sparse.any() else 0)
        reads_rows = rows.wide or not family.is_quadratic
        self._in_threads = reads_rows and rows.n * width > _THREADED_CELLS
        if family.is_quadratic:
            paths, self.weights = _quadratic_paths(rows, folds, start)
        else:
            paths, self.weights = _newton_paths(rows, family, folds, free, start)
        self.whole, *self.paths = paths
        trained = [self.weights[folds.training_folds(k)].sum() for k in range(folds.count)]
        # λ is set against a sum over the rows, so fewer rows take a smaller one.
        self._shares = [1.0, *(trained / self.weights.sum())]

    def advance(self, penalty: Penalty, trend: float = 0.0) -> Array:
        """Move every path to this penalty, and return the folds' mean held-out errors.

        The coefficients are expected to move by `trend` times their last move.
        """

        def advanced(pair: tuple[FoldPath, float]) -> float:
            path, share = pair
            path.advance(penalty.times(share), trend)
            return np.nan if path is self.whole else path.held_out()

        pairs = [*zip([self.whole, *self.paths], self._shares, strict=True)]
        _, *errors = (in_threads if self._in_threads else map)(advanced, pairs)
        return np.array(errors) / self.weights

    def errors_at(self, penalty: Penalty) -> Array:
        """What `advance` would return, with the paths left where they are."""
        other = copy(self)
        other.whole, other.paths = copy(self.whole), [*map(copy, self.paths)]
        return other.advance(penalty)


class _QuadraticPath:
    """Gaussian noise needs only the sums: a fold's are the whole's less its own."""

    def __init__(
        self, rows: Source, train: CrossProducts, test: CrossProducts | None, start: Array
    ) -> None:
        self._rows, self._train, self._test, self._origin = rows, train, test, rows.origin
        self._step = start - self._origin
        self.hessian = train.hessian
        self.gradient = train.gradient - train.hessian.times(self._step)
        self._last = self._step, self.gradient

    @property
    def coef(self) -> Array:
        return self._origin + self._step

    def advance(self, penalty: Penalty, trend: float = 0.0) -> None:
        train, rows, step, gradient = self._train, self._rows, self._step, self.gradient
        # RSS(s) = rᵀWr − sᵀ(g₀ + g), where g = g₀ − Hs is the gradient after the step s.
        rss = train.total - step @ (train.gradient + gradient)
        rss = max(rss, _LEAST_RSS * train.total)
        whole = _WIDE_TOLERANCE if rows.wide else _EXACT_TOLERANCE
        tolerance = (_FOLD_TOLERANCE if self._test else whole) * (rss / rows.n) ** 0.5
        (last_step, last_gradient), self._last = self._last, (step, gradient)
        # A secant start costs no product, as g is linear in s. A factorisation has no use for it.
        if trend and first_order_steps(train.hessian, int(np.count_nonzero(step))):
            step = step + trend * (step - last_step)
            gradient = gradient + trend * (gradient - last_gradient)
        self._step, self.gradient = minimise(
            train.hessian, gradient, penalty, step, tolerance, rows.largest_factor, True
        )

    def held_out(self) -> float:
        assert self._test is not None
        hessian, gradient, total_squares = self._test
        error = total_squares - 2 * float(self._step @ gradient) + hessian.between(self._step)
        return max(error, EPSILON * total_squares)  # an exact fit's is rounding, of either sign


def _quadratic_paths(rows: Source, folds: Folds, start: Array) -> _Paths:
    centre, wide = rows.origin[0], rows.wide

    def by_fold(block: Block) -> tuple[tuple[CrossProducts, float], ...]:
        fold = folds.of(block.span)
        parts = (block.take(np.flatnonzero(fold == k)) for k in range(folds.count))
        return tuple((p.cross_products(centre, wide), total(p.w, len(p.y))) for p in parts)

    whole, (tests, weights) = rows.cross_products, zip(*rows.sum(by_fold), strict=True)
    # Every step of every path takes a working set of columns from this one copy.
    columns = rows.whole().X.by_columns() if wide else None

    if columns is not None:
        whole = whole._replace(hessian=ImplicitHessian(columns, whole.hessian.weights))

    def train(k: int) -> CrossProducts:
        chosen = folds.training_folds(k)
        parts = [*compress(tests, chosen)]
        if columns is None:
            rest = training_cross_products(rows, tests[k]) if folds.train_on_the_rest else None
            return rest or reduce(add, parts)
        block = rows.whole()
        hessian = ImplicitHessian(columns, block.w * chosen[folds.of(block.span)])
        return CrossProducts(hessian, *reduce(add, (part[1:] for part in parts)))

    paths = [_QuadraticPath(rows, train(k), t, start) for k, t in enumerate(tests)]
    return [_QuadraticPath(rows, whole, None, start), *paths], np.array(weights)


class _NewtonPath:
    """Any other noise needs passes over the rows, and keeps its last quadratic expansion."""

    def __init__(self, train: Source, test: Source, family: Family, start: Array) -> None:
        self._train, self._test, self._family = train, test, family
        self._state, self.coef = expand(train, family, start), start
        whole = _WIDE_TOLERANCE if train.wide else _NEWTON_TOLERANCE
        self._share = whole if test is train else _FOLD_TOLERANCE

    @property
    def hessian(self) -> Hessian:
        return self._state.hessian

    @property
    def gradient(self) -> Array:
        return self._state.gradient - self.hessian.times(self.coef - self._state.coef)

    def advance(self, penalty: Penalty, trend: float = 0.0) -> None:
        """The first step, from the last expansion, foresees the move better than a `trend`."""
        tolerance = max(_LAST_STEP * self._share / self._train.n**0.5, _LEAST_STEP)
        solution, self._state = descend(self._train, self._family, penalty, self._state, tolerance)
        self.coef = solution.coef

    def held_out(self) -> float:
        family, coef = self._family, self.coef
        return self._test.sum(lambda b: float(family.error(b.y, b.eta(coef), b.w).sum()))


class _FirthPath(_NewtonPath):
    """Where the `free` columns separate the training rows, they have Jeffreys' prior, as in a fit.

    Else a held-out row's error would be vast, and grow with each step whatever the penalty.
    """

    def __init__(self, train: Source, test: Source, free: Array, alone: Solution) -> None:
        start, self._kept = np.zeros(train.p), ~free
        start[free], self._kept[free] = alone.coef, ~alone.aliasing.aliased
        super().__init__(train, test, alone.family, start)
        self._gradient = np.zeros(train.p)

    @property
    def gradient(self) -> Array:
        return self._gradient

    def advance(self, penalty: Penalty, trend: float = 0.0) -> None:
        objective = Objective(self._train, penalty._replace(jeffreys=True), self._kept)
        start, enough = objective.at(objective.columns.own(self.coef), self._family), self._share**2
        mode = objective.minimum(start, is_enough=lambda point: point.decrement < enough)
        self.coef, self._gradient[self._kept] = objective.columns.restored(mode.coef), mode.gradient


def _newton_path(
    train: Source, test: Source, family: Family, free: Array, start: Array
) -> _NewtonPath:
    if family.can_separate and free.sum() > train.has_intercept:
        by_default = Penalty.none(int(free.sum()))._replace(jeffreys=None)
        alone = solve(train.columns(free), family, by_default)
        if alone.penalty.jeffreys:
            return _FirthPath(train, test, free, alone)
    return _NewtonPath(train, test, family, start)


def _newton_paths(rows: Source, family: Family, folds: Folds, free: Array, start: Array) -> _Paths:
    rows, count = rows.held(), folds.count
    room = rows.n * int((~rows.is_sparse).sum()) * count < _HELD_CELLS

    def part(k: int, inside: bool) -> Source:
        chosen = np.arange(count) == k if inside else folds.training_folds(k)
        some = rows.mapped(lambda b: b.take(np.flatnonzero(chosen[folds.of(b.span)])))
        return Held(some, some.sum(lambda block: [block])) if inside or room else some

    tests = [part(k, True) for k in range(count)]
    paths = [_newton_path(part(k, False), tests[k], family, free, start) for k in range(count)]
    weights = [test.sum(lambda block: total(block.w, len(block.y))) for test in tests]
    return [_newton_path(rows, rows, family, free, start), *paths], np.array(weights)


# One training set's fit. It has `coef`, the `gradient` Xᵀψ there and the `hessian` XᵀWX; `advance`
# moves it to another penalty, and `held_out` sums the error of the rows that were left out.
FoldPath = _QuadraticPath | _NewtonPath
# The path of all the rows and then each fold's, and the weight of each fold's test rows.
_Paths = tuple[Sequence[FoldPath], Array]


def out_of_fold_residuals(
    rows: ModelRows, family: Family, penalty: Penalty, start: Array, folds: Folds
) -> Array:
    """A sorted sample of the residuals, at weight 1, of rows that their fit did not see."""
    y, eta, w = _out_of_fold(rows, family, penalty, start, folds)
    if not rows.is_sampled:
        return np.sort((y - eta) / family.noise_factor(w))
    # A survey's weights say how common a row is, and nothing of its noise.
    order, count = np.argsort(y - eta), int(w.sum() ** 2 / (w @ w))
    places = np.searchsorted(np.cumsum(w[order]), (np.arange(count) + 0.5) * w.sum() / count)
    return (y - eta)[order[places]]


def out_of_fold_error(
    rows: Source, family: Family, penalty: Penalty, start: Array, folds: Folds, dispersion: float
) -> float:
    """The typical error of a new row's η: what Pearson's χ² shows beyond the family's own noise."""
    y, eta, w = _out_of_fold(rows, family, penalty, start, folds)
    excess = np.square(family.pearson_residuals(y, eta, w)).sum() - len(y) * dispersion
    return float(np.sqrt(max(excess, 0) / total(family.information(y, eta, w), len(y))))


def _out_of_fold(
    rows: Source, family: Family, penalty: Penalty, start: Array, folds: Folds
) -> Array:
    """y, η and w for a sample of the rows, each from the fit that did not see it."""
    fits = FoldPaths(rows, family, folds, penalty.free, start)
    fits.advance(penalty)
    coefs = np.array([path.coef for path in fits.paths]).T
    stride = np.uint64(max(1, rows.n // _RESIDUALS))

    def held_out(block: Block) -> list[Array]:
        places = np.arange(len(block.y))
        chosen = places[hashed(places + block.start) % stride == 0]
        fold, some = folds.of(block.span)[chosen], block.take(chosen)
        eta = some.X.times(coefs)[np.arange(len(chosen)), fold] + some.offset
        return [np.array(np.broadcast_arrays(some.y, eta, some.w))]

    return np.hstack(rows.sum(held_out))
