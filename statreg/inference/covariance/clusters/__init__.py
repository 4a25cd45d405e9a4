"""Clustered covariances: CR1, CR2, and the choice between them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from statreg import limits
from statreg.errors import InputError, check_choice
from statreg.inference.covariance import (
    NO_ERROR,
    Covariance,
    Uncertainty,
    unless_unseen,
    without_errors,
)
from statreg.inference.covariance.clusters import cr2
from statreg.inference.covariance.clusters.absorbed import Crossing
from statreg.inference.covariance.clusters.clustering import Budget, Clustering
from statreg.inference.covariance.clusters.two_way import TwoWayDf
from statreg.inference.covariance.sandwich import (
    Meat,
    dense_root,
    meat_of,
    prior_meat,
    robust_bread,
    sandwich,
    sandwich_product,
    with_dependent_prior,
)
from statreg.inference.covariance.unseen import unseen_variance
from statreg.inference.estimate import Estimate
from statreg.inference.satterthwaite import Satterthwaite
from statreg.linalg import Array
from statreg.linalg.blocks import add
from statreg.linalg.factored import Factored
from statreg.linalg.matrix import Matrix

# The usual rule of thumb for trusting CR1.
_FEW_CLUSTERS = 30
# With this many effective clusters, CR1's errors are within about 0.1% of CR2's.
_MANY_CLUSTERS = 500
# With fewer than this, CR1's tests on G − 1 df reject far too often.
_HANDFUL = 10
# For a CR2 that was not asked for by name: some seconds. And for one that was.
_AFFORDABLE, _POSSIBLE = Budget(1e7, 1e11), Budget(limits.CELLS / 5, 1e13)


class _Way(NamedTuple):
    """One column's part of the covariance: CR2's if it `is_adjusted`, and otherwise CR1's."""

    bread: Factored
    meat: Meat
    df: Satterthwaite | None
    notes: tuple[str, ...] = ()
    is_adjusted: bool = False


class Cluster(Covariance):
    """Errors that are correlated within clusters, one way or two.

    Parameters
    ----------
    *columns
        One or two column names, Series (aligned by index) or arrays.
    kind
        `"CR2"` is Bell and McCaffrey's, with Satterthwaite's df for each test, as in R's estimatr.
        It holds its level with few or unequal clusters. `"CR1"` is that of R's `vcovCL`, with t on
        G − 1 df. The default is CR2. For each column, CR1 stands in where every coefficient rests
        on 500 effective clusters, and where CR2 would take too long.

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
        self.columns, self.kind = columns, kind

    @property
    def has_fixed_df(self) -> bool:
        return len(self.columns) == 1 or self.kind == "CR1"

    def __repr__(self) -> str:
        names = [repr(column) if isinstance(column, str) else "..." for column in self.columns]
        return f"Cluster({', '.join(names)}{f', kind={self.kind!r}' if self.kind else ''})"

    def estimate(self, fitted: Estimate) -> Uncertainty:
        if found := without_errors(fitted):
            return found
        bread = robust_bread(fitted, "a clustered covariance")
        meats, counts, unseen = self._meats(fitted, bread)
        by = " and ".join(f"{name} ({n:,})" for name, n in zip(self.columns, counts, strict=False))
        factor = self._unbiasing(fitted, unseen)
        meats = [meat.times(factor) for meat in meats]
        matrix = sandwich(fitted, bread, reduce(add, meats))
        notes: tuple[str, ...] = () if unseen is None else (NO_ERROR,)
        found = Uncertainty(matrix, min(counts) - 1, f"clustered by {by}, CR1", notes, (), unseen)
        if self.kind == "CR1" or not (fitted.df_resid and fitted.kept.any()):
            return self._with_cautions(found)
        seen = _has_error(fitted, matrix, unseen)
        ways = [
            self._way(Clustering(fitted, column, count, seen), bread, meat)
            for column, count, meat in zip(self.columns, counts, meats, strict=False)
        ]
        if any(way.is_adjusted for way in ways):
            matrix = _of_ways(fitted, bread, ways, meats[len(ways) :])
            found = found._replace(matrix=matrix, label=f"clustered by {by}, CR2")
        df = ways[0].df if len(ways) == 1 else _two_way_df(fitted, bread.left, ways, meats[-1])
        notes = (*(note for way in ways for note in way.notes), *notes)
        return self._with_cautions(found._replace(notes=notes, satterthwaite=df))

    def _way(self, clusters: Clustering, bread: Factored, meat: Meat) -> _Way:
        """CR2 for one column; or its CR1 `meat`, with CR2's df if G − 1 would be far too many."""
        fitted, is_two_way = clusters.fitted, len(self.columns) > 1
        cr1 = f"CR1 by {clusters.column}" if is_two_way else "CR1"
        if self.kind is None and clusters.all_rest_on(_MANY_CLUSTERS):
            why = (
                f"{cr1} serves, since each coefficient rests on {_MANY_CLUSTERS} clusters or more."
            )
            return _Way(bread, meat, None, (why,))
        if hat := clusters.hat(_POSSIBLE if self.kind else _AFFORDABLE):
            sums, df = cr2.adjusted(fitted, hat, clusters.column, clusters.count)
            return _Way(*_of_adjusted(fitted, bread, hat.root, sums), df, is_adjusted=True)
        why = "the model has too many columns, or levels that cross the clusters"
        if self.kind:
            raise InputError(f"CR2 is too large a job here: {why}. Leave out kind=.")
        note = f"{cr1} stands in for CR2, since {why}."
        has_handful = clusters.effective < min(_HANDFUL, clusters.count / 2)
        own_df = clusters.df(_AFFORDABLE) if has_handful or is_two_way else None
        if has_handful:
            result = "so have fewer df" if own_df else "their errors are too small"
            note += f" Some coefficients rest on a handful of clusters, and {result}."
        return _Way(bread, meat, own_df, (note,))

    def _with_cautions(self, found: Uncertainty) -> Uncertainty:
        """With notes on where it fails."""
        assert found.matrix is not None
        notes, variances = list(found.notes), found.matrix.diagonal()
        if found.df + 1 < _FEW_CLUSTERS and found.satterthwaite is None:
            notes.append(
                f"Only {found.df + 1} clusters: tests use t({found.df}), but with so few the "
                "standard errors are noisy and tend to be too small."
            )
        if found.unseen is not None:
            variances = unless_unseen(variances, found.unseen.diagonal())
        if len(self.columns) > 1 and (variances < 0).any():
            notes.append(
                "Two-way clustering gave negative variances, whose standard errors are NaN."
            )
        return found._replace(notes=tuple(notes))

    def _meats(
        self, fitted: Estimate, bread: Factored
    ) -> tuple[list[Meat], list[int], Factored | None]:
        """Each grouping's part of CR1's meat and its count of clusters, and the variance missed."""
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
        return meats, counts, reduce(add, parts) if parts else None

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


def _has_error(fitted: Estimate, matrix: Factored, unseen: Factored | None) -> Array:
    if unseen is None:
        return fitted.kept
    return ~np.isnan(unless_unseen(fitted.raw_variances(matrix), fitted.raw_variances(unseen)))


def _of_adjusted(
    fitted: Estimate, bread: Factored, root: Array, sums: Array
) -> tuple[Factored, Meat]:
    """The bread and meat of the clusters' `sums`, which are in the whitened columns X `root`."""
    assert fitted.inverse is not None
    meat = with_dependent_prior(fitted, root, sums.T @ sums)
    if bread is not fitted.inverse.matrix:
        # A robust loss has its observed curvature for a bread. For S = `root`, (XᵀWX + P)S takes
        # the sums back to the columns of X.
        back = fitted.hessian.times(root) + fitted.penalty.l2[:, None] * root
        root = dense_root(bread)
        meat = root.T @ back @ meat @ back.T @ root
    return Factored(root, root), Meat(meat)


def _of_ways(fitted: Estimate, bread: Factored, ways: list[_Way], others: list[Meat]) -> Factored:
    """The sum of the ways' sandwiches, and of any meat of their intersection."""
    if not others:
        return sandwich(fitted, ways[0].bread, ways[0].meat)
    plain = reduce(add, [*others, *(way.meat for way in ways if not way.is_adjusted)])
    adjusted = (sandwich_product(way.bread, way.meat) for way in ways if way.is_adjusted)
    return sum(adjusted, sandwich(fitted, bread, plain))


def _two_way_df(fitted: Estimate, root: Array, ways: list[_Way], both: Meat) -> TwoWayDf | None:
    """`both` is the intersection's meat. Each way's whitened columns start with those of `root`."""
    width = root.shape[1]
    meats = np.array([way.meat.whitened[:width, :width] for way in ways])
    prior = (root.T * prior_meat(fitted)) @ root
    whole, dfs = meats.sum(axis=0) + both.whitened + prior, [way.df for way in ways if way.df]
    return TwoWayDf(root, whole, meats[[bool(way.df) for way in ways]], dfs) if dfs else None
