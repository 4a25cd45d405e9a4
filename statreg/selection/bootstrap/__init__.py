"""`bootstrap`: how much a statistic varies when the model is fitted again to resampled data."""

from __future__ import annotations

import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from statreg import limits
from statreg.analysis.answers import UNTESTED
from statreg.arguments import rows_in_memory
from statreg.errors import (
    InputError,
    StatregWarning,
    check_alpha,
    check_choice,
    check_count,
    listing,
    warn,
)
from statreg.inference import wald
from statreg.linalg import Array
from statreg.linalg.threads import blas_threads_for
from statreg.progress import progress
from statreg.result import Fit
from statreg.selection.bootstrap.coefficients import Redrawer
from statreg.selection.bootstrap.resampling import resampling_for
from statreg.selection.bootstrap.statistics import Statistic, as_statistic

# With fewer independent units, the draws can take too few values for their tails to be trusted.
_FEW_UNITS = 8


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """The result of `bootstrap`.

    Attributes
    ----------
    estimate
        The statistic's values in the fit itself.
    draws
        A row for each draw, and a column for each value. A draw that failed is NaN.
    failed
        How many draws could not be fitted, or gave no value at all.
    method
        What was resampled.
    notes
        What was warned of.
    """

    estimate: pd.Series
    draws: pd.DataFrame
    failed: int
    method: str
    notes: tuple[str, ...]
    _response: str
    _independent: float

    def tidy(self, alpha: float = 0.05, method: str = "expanded") -> pd.DataFrame:
        """`estimate`, the draws' standard deviation `se`, and an interval from their percentiles.

        Parameters
        ----------
        alpha
            One minus the intervals' coverage.
        method
            `"percentile"` takes the percentiles α/2 and 1 − α/2, which are too close where rows or
            groups are few. `"expanded"` moves them out by as much as a t interval is wider than a
            z interval (Hesterberg 2015).
        """
        check_alpha(alpha)
        check_choice("method", method, ["expanded", "percentile"])
        units, share = self._independent, alpha / 2
        if method == "expanded":
            width = (units / (units - 1)) ** 0.5 * wald.critical_value(alpha, units - 1)
            share = special.ndtr(-width)
        columns = zip(self.estimate, self.draws.to_numpy().T, strict=True)
        rows = [(value, *_spread(draws, share)) for value, draws in columns]
        table = pd.DataFrame(rows, self.estimate.index.rename("term"), UNTESTED)
        how = f"From {len(self.draws):,} bootstrap draws of {self.method}."
        table.attrs = {"kind": "bootstrap", "response": self._response, "alpha": alpha, "by": []}
        table.attrs["notes"] = (how, *self.notes)
        return table

    def __repr__(self) -> str:
        head = f"Bootstrap of {self.method}: {len(self.draws):,} draws, {self.failed:,} failed"
        return "\n".join([head, repr(self.tidy()), *self.notes])


def _spread(draws: Array, share: float) -> tuple[float, ...]:
    if len(draws := draws[~np.isnan(draws)]) < 2:
        return (np.nan,) * 3
    # The value of rank (n + 1)p, as in R's boot.ci. Infinite draws keep their ranks.
    method: Any = "weibull" if np.isfinite(draws).all() else "inverted_cdf"
    with np.errstate(invalid="ignore", over="ignore"):
        return draws.std(ddof=1), *np.quantile(draws, [share, 1 - share], method=method)


def bootstrap(fit: Fit, statistic: Any = None, repeats: int = 999, seed: int = 0) -> Bootstrap:
    """Fit the model again to samples drawn with replacement, and compute a statistic from each.

    Rows are drawn, unless the fit declares dependence: then whole clusters or groups of a random
    effect are, or blocks of rows under `HAC`. Whatever the fit learnt from the data, such as knots,
    penalties and the noise, is learnt again in each draw.

    Parameters
    ----------
    statistic
        By default the coefficients, but for those of smooths. Text, as for `estimate`, gives
        functions of them. A function takes a `Fit` and returns a number, several numbers, or a
        frame such as that of `effects`, `means` or `invert`.
    repeats
        The number of draws.
    seed
        Sets the draws. More `repeats` with the same seed add to the same first ones.

    Examples
    --------
    >>> import statreg as sr
    >>> fit = sr.fit("foodexp ~ income", sr.datasets.load("engel"))
    >>> sr.bootstrap(fit).tidy().loc["income", ["lower", "upper"]].round(1).tolist()
    [0.4, 0.6]
    >>> sr.bootstrap(fit, lambda fit: fit.rsquared, repeats=99).draws.shape
    (99, 1)
    """
    rows = rows_in_memory(fit, "bootstrap()")
    repeats, seed = check_count("repeats", repeats, 2), check_count("seed", seed, 0)
    resampling = resampling_for(rows, fit.dependence)
    if resampling.independent <= 1:
        raise InputError(f"there is too little to resample in {resampling.describe()}.")
    if fit.estimate.is_binary and not rows.is_sampled and fit.estimate.totals.weight > rows.n:
        warn(
            "Whole rows are drawn, with their weights. If the weights count cases, as in a table, "
            "fit with weights=sr.Frequency(...), so that the cases are drawn."
        )
    chosen = as_statistic(statistic, Redrawer(fit, resampling))
    if repeats * len(chosen.estimate) > limits.CELLS:
        raise InputError(
            f"{repeats:,} draws of {len(chosen.estimate):,} values are past the limit of "
            f"{limits.CELLS:,} cells. Ask for fewer."
        )
    with blas_threads_for(rows.n, rows.p):
        draws, causes = _draws(chosen, repeats, seed)
    if causes.total() == repeats:
        raise InputError(f"every draw failed, most often because {causes.most_common(1)[0][0]}")
    notes = _notes(chosen.estimate, draws, causes)
    if resampling.independent < _FEW_UNITS:
        notes.append(f"With only {resampling.describe()} to draw, the intervals may be too narrow.")
    if fit.estimate.is_instrumented and fit.uncertainty.inversion:
        notes.append("The instruments are weak, so the bootstrap's intervals may be too narrow.")
    for note in notes:
        warn(note)
    frame = pd.DataFrame(draws, pd.RangeIndex(repeats, name="draw"), chosen.estimate.index)
    facts = resampling.describe(), tuple(notes), fit.design.response.label, resampling.independent
    return Bootstrap(chosen.estimate, frame, causes.total(), *facts)


def _draws(statistic: Statistic, repeats: int, seed: int) -> tuple[Array, Counter[str]]:
    """The statistic in each draw, and how many draws failed for each cause."""
    draws, causes = np.full((repeats, len(statistic.estimate)), np.nan), Counter[str]()
    with warnings.catch_warnings():
        # What the statistic warns of was said for the fit itself, and gaps are counted here.
        warnings.simplefilter("ignore", StatregWarning)
        for k in progress(range(repeats), "Bootstrapping"):
            try:
                draws[k] = statistic.of_draw([seed, k])
            except InputError as error:
                causes[str(error)] += 1
            else:
                causes["the statistic is NaN."] += int(np.isnan(draws[k]).all())
    return draws, +causes


def _notes(estimate: pd.Series, draws: Array, causes: Counter[str]) -> list[str]:
    notes, failed = [], causes.total()
    if failed:
        notes.append(
            f"{failed:,} of {len(draws):,} draws failed and are left out, which may narrow the "
            f"intervals. The commonest cause is that {causes.most_common(1)[0][0]}"
        )
    gaps = (np.isnan(draws).sum(axis=0) - failed) * estimate.notna().to_numpy()
    if gaps.any():
        notes.append(
            f"In up to {gaps.max():,} of {len(draws):,} draws there is no value for "
            f"{listing(estimate.index[gaps > 0])}, as when a draw lacks a rare level. The other "
            "draws are used."
        )
    return notes
