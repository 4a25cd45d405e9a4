"""Clustered covariances: CR1, CR2, and the choice between them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial, reduce
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from statreg import limits
from statreg.errors import InputError, check_choice
from statreg.inference import cr2
from statreg.inference.absorbed_clusters import Crossing
from statreg.inference.covariance import (
    NO_ERROR,
    Covariance,
    Uncertainty,
    unless_unseen,
    without_errors,
)
from statreg.inference.estimate import Estimate
from statreg.inference.sandwich import (
    Meat,
    dense_root,
    joined,
    meat_of,
    robust_bread,
    sandwich,
    unseen_variance,
    why_no_sandwich,
)
from statreg.linalg import TINY, Array
from statreg.linalg.blocks import Block, add
from statreg.linalg.factored import Factored
from statreg.linalg.matrix import Matrix
from statreg.linalg.threads import blas_threads_for

# The usual rule of thumb for trusting CR1.
_FEW_CLUSTERS = 30
# With this many effective clusters, CR1's errors are within about 0.1% of CR2's.
_MANY_CLUSTERS = 500
# To count them, clusters are hashed into this many bins. Two in one bin count as one.
_BINS = 2**13
# The cells and operations of a CR2 that was not asked for by name: some seconds. And if it was.
_AFFORDABLE, _POSSIBLE = (1e7, 1e11), (limits.CELLS / 5, 1e13)


class Cluster(Covariance):
    """Errors that are correlated within clusters, one way or two.

    Parameters
    ----------
    *columns
        One or two column names, Series (aligned by index) or arrays.
    kind
        `"CR2"` is Bell and McCaffrey's, with Satterthwaite's df for each test, as in R's estimatr.
        It holds its level with few or unequal clusters. `"CR1"` is that of R's `vcovCL`, with t on
        G − 1 df. The default is CR2. CR1 stands in for it in two ways, where every coefficient
        rests on 500 effective clusters, and where CR2 would take too long.

    Examples
    --------
    >>> import statreg as sr
    >>> fit = sr.fit("invest ~ value", sr.datasets.load("grunfeld"), cov=sr.Cluster("firm"))
    >>> fit.cov_type
    'clustered by firm (11), CR2'
    """

    # For a saved fit that does not name its kind.
    kind: str | None = "CR1"

    def __init__(self, *columns: Any, kind: str | None = None) -> None:
        if len(columns) == 1 and isinstance(columns[0], list | tuple) and len(columns[0]) <= 2:
            columns = tuple(columns[0])
        if not 1 <= len(columns) <= 2:
            raise InputError(f"Cluster takes one or two columns, not {len(columns)}.")
        check_choice("kind", kind, [None, "CR1", "CR2"])
        if kind == "CR2" and len(columns) > 1:
            raise InputError("CR2 is not defined for two-way clusters. Leave out kind=.")
        self.columns, self.kind = columns, kind

    def __repr__(self) -> str:
        names = [repr(column) if isinstance(column, str) else "..." for column in self.columns]
        return f"Cluster({', '.join(names)}{f', kind={self.kind!r}' if self.kind else ''})"

    def estimate(self, fitted: Estimate) -> Uncertainty:
        if why_no_sandwich(fitted):
            return without_errors(fitted)
        bread = robust_bread(fitted, "a clustered covariance")
        meat, counts, unseen = self._meat(fitted, bread)
        by = " and ".join(f"{name} ({n:,})" for name, n in zip(self.columns, counts, strict=False))
        matrix = sandwich(fitted, bread, meat, self._unbiasing(fitted, unseen))
        notes = () if unseen is None else (NO_ERROR,)
        found = Uncertainty(matrix, min(counts) - 1, f"clustered by {by}, CR1", notes, (), unseen)
        if (
            self.kind == "CR1"
            or len(self.columns) > 1
            or not (fitted.df_resid and fitted.kept.any())
        ):
            return _with_cautions(found, len(self.columns))
        column, count = self.columns[0], counts[0]
        levels = _Levels.of(fitted, column)
        may_stand_in = self.kind is None and count > _MANY_CLUSTERS
        if may_stand_in and _effective_clusters(fitted, column, levels, found) >= _MANY_CLUSTERS:
            why = f"Each coefficient rests on {_MANY_CLUSTERS} clusters or more, so CR1 serves."
            return found._replace(notes=(why, *notes))
        hat = _hat(fitted, column, count, levels, _POSSIBLE if self.kind else _AFFORDABLE)
        if hat is not None:
            with blas_threads_for(fitted.nobs, hat.width):
                sums, df = cr2.adjusted(fitted, hat, column, count)
            matrix = _of_adjusted(fitted, bread, hat.root, sums)
            return found._replace(matrix=matrix, label=f"clustered by {by}, CR2", satterthwaite=df)
        why = "the model has too many columns, or levels that cross the clusters"
        if self.kind:
            raise InputError(f"CR2 is too large a job here: {why}. Leave out kind=.")
        note = f"CR1 stands in for CR2, since {why}. It is too small for what rests on few of them."
        return _with_cautions(found._replace(notes=(note, *notes)), 1)

    def _meat(self, fitted: Estimate, bread: Factored) -> tuple[Meat, list[int], Factored | None]:
        """CR1's meat, the number of clusters of each grouping, and the variance that it misses."""
        meats, counts, missed = [], [], []
        for columns in self._groupings():
            sums = fitted.rows.cluster_sums(columns, fitted.with_rows(None).scores)
            counts.append(sums.shape[0])
            meat = meat_of(sums, bread)
            meats.append(meat.times(self._weight(columns, counts[-1])))
            if len(columns) > 1:
                continue
            if fitted.absorbs:
                missed.append(Crossing.of(fitted, columns).unseen(columns[0]))
            else:
                missed.append(unseen_variance(fitted, bread, meat, columns[0]))
        parts = [part for part in missed if part is not None]
        return reduce(add, meats), counts, reduce(joined, parts) if parts else None

    def _unbiasing(self, fitted: Estimate, unseen: Factored | None) -> float:
        """(n − 1)/(n − k): for least squares, and for any family with absorbed factors."""
        if fitted.absorbs and fitted.df_resid:
            return (fitted.nobs - 1) / (fitted.nobs - Crossing.of(fitted, self.columns).parameters)
        if not (fitted.family.is_quadratic and fitted.df_resid):
            return 1.0
        nested = 0.0
        if unseen is not None and self.kind is None:
            # Effects nested in the clusters cost the scores' sums nothing: fixest counts them as 1.
            levels = 0 if unseen.base is None else np.count_nonzero(unseen.base.diagonal())
            nested = min(unseen.left.shape[1] + levels, fitted.edf) - 1
        return (fitted.nobs - 1) / (fitted.df_resid + nested)

    def of_sums(self, fitted: Estimate, terms: Matrix) -> Array:
        total: Any = 0.0
        for columns in self._groupings():
            codes, count = fitted.local_rows.clusters(columns)
            sums = terms.grouped(codes, count, np.ones(len(codes)))
            total += sums.gram() * self._weight(columns, count)
        return total

    def _groupings(self) -> Iterator[tuple[str, ...]]:
        """Each column alone, and then both together."""
        for size in range(1, len(self.columns) + 1):
            yield from combinations(self.columns, size)

    @staticmethod
    def _weight(columns: tuple[str, ...], count: int) -> float:
        if count < 2:
            raise InputError(f"{columns[0]!r} has only one cluster; at least two are needed.")
        # Pairs that share both clusters are counted twice, so they are taken off once.
        return (-1) ** (len(columns) + 1) * count / (count - 1)


def _with_cautions(found: Uncertainty, ways: int) -> Uncertainty:
    """CR1, with notes on where it fails."""
    assert found.matrix is not None
    notes, variances = list(found.notes), found.matrix.diagonal()
    if found.df + 1 < _FEW_CLUSTERS:
        notes.append(
            f"Only {found.df + 1} clusters: tests use t({found.df}), but with so few the standard "
            "errors are noisy and tend to be too small."
        )
    if found.unseen is not None:
        variances = unless_unseen(variances, found.unseen.diagonal())
    if ways > 1 and (variances < 0).any():
        notes.append("Two-way clustering gave negative variances, whose standard errors are NaN.")
    return found._replace(notes=tuple(notes))


class _Levels(NamedTuple):
    """The columns of the largest factor, which the bread holds apart from the others."""

    own: Array
    # The mask of those that are not nested in a cluster, and the fewest effective clusters of any.
    crossing: Array
    fewest: float

    @classmethod
    def of(cls, fitted: Estimate, column: str) -> _Levels:
        assert fitted.inverse is not None
        base, crossing = fitted.inverse.matrix.base, np.zeros(len(fitted.coef), bool)
        if base is None:
            return cls(crossing, crossing, np.inf)
        own, weights = base.diagonal() > 0, partial(_information, fitted.with_rows(None))
        sums = fitted.rows.cluster_sums((column,), weights).columns(own)
        table = abs(sums.sparse)
        crossing[own] = ((table > 0).sum(axis=0) > 1) | ~fitted.penalty.free[own]
        effective = table.sum(axis=0) ** 2 / np.maximum(sums.column_squares(), TINY)
        return cls(own, crossing, effective[crossing[own]].min(initial=np.inf))


def _information(fitted: Estimate, block: Block) -> Array:
    return np.broadcast_to(fitted.information(block), len(block.y)).astype(float)


def _effective_clusters(fitted: Estimate, column: str, levels: _Levels, cr1: Uncertainty) -> float:
    """The fewest for any coefficient: (Σγ)²/Σγ², for the clusters' shares γ of its variance.

    It is that of Carter, Schnepel and Steigerwald (2017), for independent rows.
    """
    assert fitted.inverse is not None
    assert cr1.matrix is not None
    inverse, chosen = fitted.inverse.matrix, fitted.kept & ~levels.own
    if cr1.unseen is not None:
        seen, missed = map(fitted.raw_variances, (cr1.matrix, cr1.unseen))
        chosen &= ~np.isnan(unless_unseen(seen, missed))
    if levels.fewest < _MANY_CLUSTERS or not chosen.any():
        return levels.fewest
    columns = inverse.left @ fitted.raw(inverse.left.T)[:, chosen]
    shares = fitted.rows.sum_with_clusters(
        column, partial(_shares, fitted.with_rows(None), columns)
    )
    shares = shares / shares.sum(axis=1, keepdims=True)
    return float(1 / np.square(shares).sum(axis=1).max())


def _shares(fitted: Estimate, columns: Array, block: Block, hashes: Array) -> Array:
    terms, bins = block.X.times(columns).T, hashes.view(np.int64) & (_BINS - 1)
    terms *= terms
    return Matrix(terms).grouped(bins, _BINS, _information(fitted, block)).dense


def _hat(
    fitted: Estimate, column: str, count: int, levels: _Levels, budget: tuple[float, float]
) -> cr2.Hat | None:
    """What CR2 needs of the hat matrix; None if that is past the budget."""
    assert fitted.inverse is not None
    inverse, rows = fitted.inverse.matrix, fitted.rows
    largest = fitted.local_rows.clusters((column,))[0] if rows.in_memory else None
    size = np.inf if largest is None else np.bincount(largest).max()

    def if_affordable(own: Array, equal_variances: bool) -> cr2.Hat | None:
        crossing = None
        if fitted.absorbs:
            crossing = Crossing.of(fitted, () if equal_variances else (column,))
        width = inverse.left.shape[1] + own.sum() + (crossing.width if crossing else 0)
        width *= 2 if equal_variances else 1
        cells, work = cr2.size(fitted.nobs, count, size, width)
        if not (cells <= budget[0] and work <= budget[1]):
            return None
        further = crossing.whitened() if crossing and crossing.width else None
        return cr2.Hat(dense_root(inverse, own), further, int(width), equal_variances)

    # estimatr's working model for weights needs every column, nested or not.
    is_weighted = fitted.family.is_quadratic and not fitted.is_map and _has_weights(fitted)
    hat = if_affordable(levels.own, True) if is_weighted else None
    return hat or if_affordable(levels.crossing, False)


def _has_weights(fitted: Estimate) -> bool:
    rows = fitted.rows
    return bool(
        np.ndim(fitted.local_rows.w) if rows.in_memory else rows.sum(lambda b: np.ndim(b.w))
    )


def _of_adjusted(fitted: Estimate, bread: Factored, root: Array, sums: Array) -> Factored:
    """The sandwich of the clusters' `sums`, which are in the whitened columns X `root`."""
    assert fitted.inverse is not None
    meat = sums.T @ sums
    if bread is not fitted.inverse.matrix:
        # A robust loss has its observed curvature for a bread. For S = `root`, (XᵀWX + P)S takes
        # the sums back to the columns of X.
        back = fitted.hessian.times(root) + fitted.penalty.l2[:, None] * root
        root = dense_root(bread)
        meat = root.T @ back @ meat @ back.T @ root
    return sandwich(fitted, Factored(root, root), Meat(meat, None, None, []))
