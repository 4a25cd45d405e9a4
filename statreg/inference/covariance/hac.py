"""Newey and West's covariance, for errors that are correlated along the rows' order."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from statreg.design.rows import Rows
from statreg.errors import InputError, check_choice, check_count, counted, listing
from statreg.formula.lags import Lag
from statreg.inference.covariance import Covariance, Uncertainty, without_errors
from statreg.inference.covariance.hc import by_rows
from statreg.inference.covariance.sandwich import (
    Meat,
    dense_root,
    meat_of,
    robust_bread,
    with_dependent_prior,
)
from statreg.inference.estimate import Estimate
from statreg.inference.satterthwaite import Denominator, Satterthwaite
from statreg.linalg import Array
from statreg.linalg.blocks import Block, add
from statreg.linalg.factored import Factored
from statreg.linalg.matrix import Matrix
from statreg.linalg.threads import blas_threads_for

# Prewhitening holds all the rows' scores, and regresses each column on all the others' past.
_MOST_CELLS, _MOST_COLUMNS = 50_000_000, 500
# Scores whose variance is below this share of the largest are rounding, as a lone row's are.
_NO_SCORES = 1e-12
# Scores are products of a column and the noise, so their squares vary more than a normal series'.
# Twice as much gives tests of about 5% in simulations with 20 to 400 rows and ρ from 0 to 0.7.
_HEAVY_TAILS = 2.0
# Fewer df than this only cost power: they come with a variance that is itself overestimated.
_LEAST_DF = 2.0
# The factor in the length of the pilot estimate that sets the lags, as R has it.
_PILOT, _PILOT_PREWHITENED = 4, 3


@dataclass(frozen=True)
class HAC(Covariance):
    """Newey and West's covariance, for errors that are correlated along the rows' order.

    `HAC()` is R's `NeweyWest(fit)`. The weights are Bartlett's, with no small-sample correction.
    After prewhitening, each test has Satterthwaite's df, which allow for the estimate's noise.
    The rows must be one series, in order of time. For a panel, use `Cluster(unit)`.

    Parameters
    ----------
    lags
        The last lag that has weight. By default the data choose it (Newey and West 1994).
    prewhiten
        Whether a first-order autoregression first takes most of the correlation out of the
        scores (Andrews and Monahan 1992). The default is to do so unless `lags` is given.

    Examples
    --------
    >>> import statreg as sr
    >>> fit = sr.fit("y ~ x", sr.datasets.load("sine"), cov=sr.HAC(4))
    >>> fit.cov_type
    'HAC, 4 lags'
    """

    lags: int | None = None
    prewhiten: bool | None = None
    is_serial = True

    def __post_init__(self) -> None:
        if self.lags is not None:
            object.__setattr__(self, "lags", check_count("lags", self.lags, 0))
        check_choice("prewhiten", self.prewhiten, [None, True, False])

    def applied(self, fitted: Estimate) -> tuple[Covariance, Uncertainty]:
        if not fitted.rows.in_memory:
            raise InputError("HAC needs the rows in one order, so it is not done on a Dask frame.")
        _check_one_series(fitted.local_rows)
        if found := without_errors(fitted):
            return self, found
        if self.lags is not None:
            check_count("lags", self.lags, 0, fitted.nobs - 1)
        bread, notes = robust_bread(fitted, "HAC"), []
        prewhiten = self.lags is None if self.prewhiten is None else self.prewhiten
        if prewhiten and not _can_prewhiten(fitted):
            prewhiten, why = False, f"{counted(round(fitted.edf), 'coefficient')} are too many"
            if self.prewhiten:
                raise InputError(f"HAC cannot prewhiten: {why} for {fitted.nobs:,} rows.")
            notes.append(
                f"HAC is not prewhitened, since {why} for that. If the errors are strongly "
                "correlated, the standard errors are too small."
            )
        with blas_threads_for(fitted.nobs, fitted.rows.p):
            if prewhiten:
                df = self._prewhitened(fitted, dense_root(bread))
                whitened = with_dependent_prior(fitted, df.basis, df.long_run)
                lags, meat = df.lags, Meat(whitened)
                bread = Factored(df.basis, df.basis)
            else:
                df, (lags, meat) = None, self._plain(fitted, bread)
        label = f"HAC, {'prewhitened, ' if prewhiten else ''}{counted(lags, 'lag')}"
        found = by_rows(fitted, bread, meat, label)
        chosen = replace(self, lags=lags, prewhiten=prewhiten)
        return chosen, found._replace(notes=(*notes, *found.notes), satterthwaite=df)

    def _plain(self, fitted: Estimate, bread: Factored) -> tuple[int, Meat]:
        rows, mixture = fitted.local_rows, _mixture(fitted)
        if (lags := self.lags) is None:
            series = rows.each(lambda block: block.X.times(mixture) * fitted.scores(block))
            lags = _automatic_lags(series, fitted.nobs, _PILOT)
        terms = (block.X.scaled(fitted.scores(block)) for block in rows.blocks())
        # Bartlett's weights count the windows that two rows share.
        meats = (meat_of(sums, bread) for sums in _window_sums(terms, lags + 1))
        return lags, reduce(add, meats).times(1 / (lags + 1))

    def _prewhitened(self, fitted: Estimate, root: Array) -> Prewhitened:
        columns = np.column_stack([root, _mixture(fitted)])

        def scores(block: Block) -> Array:
            return block.X.times(columns) * fitted.scores(block)[:, None]

        values = fitted.local_rows.each(scores)
        residuals, slopes = _less_the_past(values, values[:, :-1])
        if (lags := self.lags) is None:
            lags = _automatic_lags(residuals[:, -1], fitted.nobs, _PILOT_PREWHITENED)
        meat = _recoloured(residuals[:, :-1], slopes[:, :-1], lags)
        return Prewhitened(root, meat, values[:, :-1].T @ values[:, :-1], lags, fitted.df_resid)

    def of_sums(self, fitted: Estimate, terms: Matrix) -> Array:
        if (lags := self.lags) is None:
            lags = _automatic_lags(terms.times(np.ones(terms.shape[1])), fitted.nobs, _PILOT)
        if not self.prewhiten:
            return terms.moving_sums(lags + 1).gram() / (lags + 1)
        # Each column has its own autoregression, so that its test does not depend on the others.
        values = terms.to_array()
        squares = np.square(values[:-1]).sum(axis=0)
        slopes = (values[1:] * values[:-1]).sum(axis=0) / np.where(squares > 0, squares, 1.0)
        return _recoloured(values[1:] - values[:-1] * slopes, np.diag(slopes), lags)


@dataclass(frozen=True, eq=False)
class Prewhitened(Satterthwaite):
    """The df of a prewhitened variance, which is far noisier than one from n independent rows.

    For n normal scores, its logarithm has a variance of about 2 Σk²/n from Bartlett's weights k,
    and 4f/n from the autoregression, where f = (1 + ρ)/(1 − ρ) is the long-run variance's ratio.
    """

    basis: Array
    # The meat; and the one for independent rows.
    long_run: Array
    short_run: Array
    lags: int
    df_resid: float

    def of_each(self, contrasts: Array) -> Array:
        long, short = (
            ((contrasts @ M) * contrasts).sum(1) for M in (self.long_run, self.short_run)
        )
        return self._df(long / short)

    def of_all(self, contrasts: Array) -> Denominator:
        rows = np.linalg.qr(contrasts.T)[0].T
        long, short = (rows @ M @ rows.T for M in (self.long_run, self.short_run))
        mean = np.trace(np.linalg.pinv(short, hermitian=True) @ long) / len(rows)
        count = len(contrasts)
        return Denominator.hotelling(max(float(self._df(mean)), count - 1 + _LEAST_DF), count)

    def _df(self, inflation: Array) -> Array:
        window = self.lags + 1
        squared_weights = (2 * window + 1 / window) / 3
        return np.maximum(
            self.df_resid / (_HEAVY_TAILS * (squared_weights + 2 * inflation)), _LEAST_DF
        )


def _check_one_series(rows: Rows) -> None:
    """Refuse a fit whose formula says, or may say, that its rows are not one series in order.

    On a panel, even lags within each unit miss much of the correlation, and clusters miss none.
    """
    for lag in (node for node in rows.design.nodes if isinstance(node, Lag)):
        units, times = (values[rows.row_mask.rows] for values in lag.places(rows.frame))
        if lag.by is not None and np.ptp(units):
            raise InputError(
                f"HAC is for a single series, and {lag.text} says that these rows are a panel. "
                f"Use cov=sr.Cluster({lag.by.text!r}), which allows for any correlation over time."
            )
        steps = np.diff(times)
        if lag.time is not None and (steps > 0).any() and (steps < 0).any():
            raise InputError(
                f"HAC takes the rows in the frame's order, which is not that of {lag.time.text}. "
                "Sort the frame by it."
            )
    if absorbed := [term.label for term in rows.design.absorbed_terms]:
        raise InputError(
            f"HAC is for a single series, and a fit that absorbs {listing(absorbed)} may be of a "
            "panel. For a panel, use cov=sr.Cluster(unit), which allows for any correlation over "
            "time. For a single series, write the factors as ordinary terms, as in + C(month)."
        )


def _can_prewhiten(fitted: Estimate) -> bool:
    count, width = fitted.nobs, int(fitted.kept.sum())
    return 2 * width < count and width <= _MOST_COLUMNS and count * width <= _MOST_CELLS


def _mixture(fitted: Estimate) -> Array:
    """The one series that sets the bandwidth: as in R, the sum of the user's other columns."""
    weights = fitted.kept.astype(float)
    if fitted.has_intercept and weights[1:].any():
        weights[0] = weights[1:] @ fitted.shift[1:]
    return weights


def _automatic_lags(series: Array, nobs: int, pilot: int) -> int:
    """Newey and West's (1994) rule, from the first `pilot` (n/100)^(2/9) autocovariances."""
    first = np.arange(1, min(int(pilot * (nobs / 100) ** (2 / 9)), len(series) - 1) + 1)
    covariances = np.array([series[lag:] @ series[:-lag] for lag in first])
    density, slope = series @ series + 2 * covariances.sum(), 2 * first @ covariances
    if not density:
        return 0
    return int(min(1.1447 * ((slope / density) ** 2 * nobs) ** (1 / 3), nobs - 1))


def _less_the_past(values: Array, past: Array) -> tuple[Array, Array]:
    """The residuals and slopes of each row of `values` regressed on the row before it in `past`."""
    past, now = past[:-1], values[1:]
    slopes = np.linalg.pinv(past.T @ past, _NO_SCORES, hermitian=True) @ (past.T @ now)
    return now - past @ slopes, slopes


def _recoloured(residuals: Array, slopes: Array, lags: int) -> Array:
    """(I − A)⁻ᵀ M (I − A)⁻¹, for the meat M of an autoregression's residuals and its slopes A."""
    recolour = np.linalg.pinv(np.eye(len(slopes)) - slopes)
    return Matrix(recolour.T @ residuals.T).moving_sums(lags + 1).gram() / (lags + 1)


def _window_sums(parts: Iterator[Matrix], window: int) -> Iterator[Matrix]:
    """`moving_sums` of all the parts' rows, a part at a time."""
    tail = None
    for part in parts:
        carried = 0 if tail is None else tail.shape[0]
        part = part if tail is None else Matrix.stacked([tail, part])
        count, sums = part.shape[0], part.moving_sums(window)
        yield sums.rows(np.arange(carried, count))
        tail = part.rows(np.arange(max(count - window + 1, 0), count))
    yield sums.rows(np.arange(count, count + window - 1))
