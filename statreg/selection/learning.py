"""`learning_curve`: the error against the number of training rows, split into its two parts."""

from __future__ import annotations

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from statreg.data.frame import Table
from statreg.data.partitions import refuse_dask
from statreg.errors import InputError, check_count, listing, warn
from statreg.families import Gaussian
from statreg.formula.caller import Functions
from statreg.formula.functions import caller_scope
from statreg.linalg import Array
from statreg.model import fit_spec, prepare
from statreg.priors import Flat, Penalty
from statreg.progress import progress
from statreg.result import Fit
from statreg.selection.heldout import judged, on_frame, refuse_whole_columns
from statreg.selection.losses import LOSSES
from statreg.solvers import solve
from statreg.spec import FitSpec
from statreg.tuning.groups import assign

_SQUARED = LOSSES["squared"]
_AVERAGED = ["train_error", "test_error", "approximation", "total"]


def learning_curve(
    formula: Any,
    data: Any,
    sizes: Any = None,
    *,
    family: Any = "gaussian",
    prior: Any = None,
    weights: Any = None,
    repeats: int = 20,
    seed: int = 0,
    functions: Functions = None,
) -> pd.DataFrame:
    """Treat `data` as the population, and fit random samples of it of each size.

    With w* the best coefficients for the whole population and ŵ those fitted to a sample,

        E(y − ŵᵀx)² = E(y − w*ᵀx)² + E(w*ᵀx − ŵᵀx)²,

    or total = structural + approximation, because w*'s errors are orthogonal to every column.

    Parameters
    ----------
    formula, data, family, prior, weights, functions
        As in `sr.fit`.
    sizes
        Numbers of training rows. By default, up to eight, as far as 80% of the rows.
    repeats, seed
        How many samples of each size are drawn, without replacement, and their seed.

    Returns
    -------
    DataFrame
        A row for each `size`, with mean squared errors: `train_error` on the sample, `test_error`
        on the other rows, `structural`, `approximation`, and `total` on the population. Then
        `train_se`, `test_se`, `approximation_se` and `total_se`, and the `repeats` behind them.

    Examples
    --------
    >>> import statreg as sr
    >>> curve = sr.learning_curve("y ~ poly(x, 3)", sr.datasets.load("sine"), sizes=[20, 100])
    >>> bool((curve.structural + curve.approximation - curve.total).abs().max() < 1e-12)
    True
    """
    repeats, seed = check_count("repeats", repeats), check_count("seed", seed, 0)
    spec, table = prepare(
        formula, data, caller_scope(), family, prior, weights, functions=functions
    )
    if not table.in_memory:
        refuse_dask("learning_curve")
    population = _Population(spec, table)
    counts = _sizes(sizes, population.rows.n, population.least)
    draws = np.empty((len(counts), repeats, len(_AVERAGED)))
    for at, repeat in progress([*product(range(len(counts)), range(repeats))], "Sampling"):
        # A size's samples do not depend on which other sizes were asked for.
        random = np.random.default_rng([seed, counts[at], repeat])
        chosen = np.sort(random.choice(population.rows.n, counts[at], replace=False))
        draws[at, repeat] = population.errors(chosen)
    curve = pd.DataFrame(map(_averaged, draws))
    curve.insert(0, "size", counts)
    curve.insert(3, "structural", population.structural)
    if short := curve["size"][curve["repeats"] < repeats].tolist():
        warn(
            f"Some samples of size {listing(short)} are left out ({population.cause}). The column "
            "'repeats' counts the others. Use larger sizes."
        )
    return curve


class _Population:
    """All the rows, and the best predictor of them in the formula's class."""

    def __init__(self, spec: FitSpec, table: Table) -> None:
        self.spec, self.best = spec, _best_in_class(spec, table)
        self.rows = rows = self.best.estimate.rows
        refuse_whole_columns(rows.design)
        self.family = spec.family.begun()
        self.family.check(rows.design.response.label, rows.y, rows.w)
        self.is_flat = all(group.prior.lam == 0 for group in assign(rows.design, spec.prior))
        self.least = rows.p + 2 if self.is_flat else 10
        self.w = np.broadcast_to(rows.w, rows.n)
        self.target, losses = judged(rows, self.best.estimate.solution, _SQUARED)
        self.structural = float(losses.sum() / self.w.sum())
        self.cause = "they lack a level, or do not determine every prediction"

    def predictions(self, chosen: Array) -> Array:
        """Those of a fit to the chosen rows, for every row."""
        rows = self.rows
        if self.is_flat:
            # Knots that moved with the sample would change the class that w* is the best of.
            solution = solve(rows.subset(chosen), self.family, Penalty.none(rows.p))
            return judged(rows, solution, _SQUARED)[0]
        fit = fit_spec(self.spec, rows.frame.take(rows.in_frame(chosen)))
        return on_frame(fit, rows.frame, _SQUARED).predictions[rows.row_mask.rows]

    def errors(self, chosen: Array) -> list[float]:
        """`_AVERAGED` for one sample. The last two are NaN unless it can predict every row."""
        try:
            predictions = self.predictions(chosen)
        except InputError as error:
            self.cause = str(error).removesuffix(".")
            return [np.nan] * len(_AVERAGED)
        rest = ~np.isnan(predictions)
        rest[chosen] = False
        with np.errstate(over="ignore"):
            losses = np.square(self.rows.y - predictions)
            distances = np.square(predictions - self.target)
        every = slice(None)
        parts = ((losses, chosen), (losses, rest), (distances, every), (losses, every))
        return [
            values[some] @ self.w[some] / (self.w[some].sum() or np.nan) for values, some in parts
        ]


def _best_in_class(spec: FitSpec, table: Table) -> Fit:
    """Least squares under additive noise, with a prior only where the fit cannot do without."""
    family = Gaussian() if spec.family.is_location else spec.family
    try:
        prior = spec.prior if spec.prior in ("flat", Flat()) else None
        return fit_spec(replace(spec, family=family, prior=prior), table)
    except InputError:
        if spec.prior is None:
            raise
        return fit_spec(replace(spec, family=family), table)


def _sizes(sizes: Any, n: int, least: int) -> list[int]:
    if sizes is None:
        most = max(int(0.8 * n), 1)
        return np.unique(np.geomspace(min(2 * least, most), most, 8).round().astype(int)).tolist()
    given = list(sizes) if np.iterable(sizes) else [sizes]
    if not given:
        raise InputError("sizes is empty. Give it at least one number of rows.")
    return [check_count("each of sizes", size, 1, n) for size in given]


def _averaged(draws: Array) -> dict[str, float]:
    """Means and standard errors over the samples that could predict every row, if any could."""
    complete = ~np.isnan(draws[:, -1])
    frame = pd.DataFrame(draws[complete] if complete.any() else draws, columns=_AVERAGED)
    with np.errstate(invalid="ignore", over="ignore"):
        errors = {f"{name.removesuffix('_error')}_se": se for name, se in frame.sem().items()}
        return {**frame.mean(), **errors, "repeats": int(complete.sum())}
