"""Clustered covariances: CR1, CR2, and the choice between them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from itertools import combinations
from typing import Any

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
from statreg.inference.covariance.sandwich import (
    Meat,
    dense_root,
    meat_of,
    robust_bread,
    sandwich,
    with_dependent_prior,
)
from statreg.inference.covariance.unseen import joined, unseen_variance
from statreg.inference.estimate import Estimate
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


class Cluster(Covariance):
    """Errors that are correlated within clusters, one way or two.

    Parameters
    ----------
    *columns
        One or two column names, Series (aligned by index) or arrays.
    kind
        `"CR2"` is Bell and McCaffrey's, with Satterthwaite's df for each test, as in R's estimatr.
        It holds its level with few or unequal clusters. `"CR1"` is that of R's `vcovCL`, with t on
        G − 1 df. The default is CR2. CR1 stands in for it with two columns, where every
        coefficient rests on 500 effective clusters, and where CR2 would take too long.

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
        if found := without_errors(fitted):
            return found
        bread = robust_bread(fitted, "a clustered covariance")
        meat, counts, unseen = self._meat(fitted, bread)
        by = " and ".join(f"{name} ({n:,})" for name, n in zip(self.columns, counts, strict=False))
        matrix = sandwich(fitted, bread, meat, self._unbiasing(fitted, unseen))
        notes = () if unseen is None else (NO_ERROR,)
        found = Uncertainty(matrix, min(counts) - 1, f"clustered by {by}, CR1", notes, (), unseen)
        if self.kind == "CR1" or not (fitted.df_resid and fitted.kept.any()):
            return _with_cautions(found, len(self.columns))
        seen = _has_error(fitted, matrix, unseen)
        ways = [Clustering(fitted, *way, seen) for way in zip(self.columns, counts, strict=False)]
        if len(ways) > 1:
            return _with_cautions(_with_own_df(found, ways), 2)
        if self.kind is None and ways[0].all_rest_on(_MANY_CLUSTERS):
            why = f"CR1 serves, since each coefficient rests on {_MANY_CLUSTERS} clusters or more."
            return found._replace(notes=(why, *notes))
        if hat := ways[0].hat(_POSSIBLE if self.kind else _AFFORDABLE):
            sums, df = cr2.adjusted(fitted, hat, ways[0].column, counts[0])
            matrix = _of_adjusted(fitted, bread, hat.root, sums)
            return found._replace(matrix=matrix, label=f"clustered by {by}, CR2", satterthwaite=df)
        why = "the model has too many columns, or levels that cross the clusters"
        if self.kind:
            raise InputError(f"CR2 is too large a job here: {why}. Leave out kind=.")
        found = found._replace(notes=(f"CR1 stands in for CR2, since {why}.", *notes))
        return _with_cautions(_with_own_df(found, ways), 1)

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


def _has_error(fitted: Estimate, matrix: Factored, unseen: Factored | None) -> Array:
    if unseen is None:
        return fitted.kept
    return ~np.isnan(unless_unseen(fitted.raw_variances(matrix), fitted.raw_variances(unseen)))


def _with_own_df(found: Uncertainty, ways: list[Clustering]) -> Uncertainty:
    """CR1 with CR2's df, if a coefficient rests on far fewer clusters than G − 1 supposes."""
    way = min(ways, key=lambda way: way.effective)
    if way.effective >= min(_HANDFUL, (found.df + 1) / 2):
        return found
    if (hat := way.partial_hat(_AFFORDABLE)) is None:
        note = "Some coefficients rest on a handful of clusters, and their errors are too small."
        return found._replace(notes=(*found.notes, note))
    df = replace(cr2.adjusted(way.fitted, hat, way.column, way.count).satterthwaite, most=found.df)
    note = f"Some coefficients rest on a handful of clusters of {way.column}, and so have fewer df."
    return found._replace(notes=(*found.notes, note), satterthwaite=df)


def _with_cautions(found: Uncertainty, ways: int) -> Uncertainty:
    """CR1, with notes on where it fails."""
    assert found.matrix is not None
    notes, variances = list(found.notes), found.matrix.diagonal()
    if found.df + 1 < _FEW_CLUSTERS and found.satterthwaite is None:
        notes.append(
            f"Only {found.df + 1} clusters: tests use t({found.df}), but with so few the standard "
            "errors are noisy and tend to be too small."
        )
    if found.unseen is not None:
        variances = unless_unseen(variances, found.unseen.diagonal())
    if ways > 1 and (variances < 0).any():
        notes.append("Two-way clustering gave negative variances, whose standard errors are NaN.")
    return found._replace(notes=tuple(notes))


def _of_adjusted(fitted: Estimate, bread: Factored, root: Array, sums: Array) -> Factored:
    """The sandwich of the clusters' `sums`, which are in the whitened columns X `root`."""
    assert fitted.inverse is not None
    meat = with_dependent_prior(fitted, root, sums.T @ sums)
    if bread is not fitted.inverse.matrix:
        # A robust loss has its observed curvature for a bread. For S = `root`, (XᵀWX + P)S takes
        # the sums back to the columns of X.
        back = fitted.hessian.times(root) + fitted.penalty.l2[:, None] * root
        root = dense_root(bread)
        meat = root.T @ back @ meat @ back.T @ root
    return sandwich(fitted, Factored(root, root), Meat(meat, None, None, []))
