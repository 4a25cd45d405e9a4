"""`learning_curve`: the error against the number of training rows, split into its two parts."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from statreg.data.frame import Dataset
from statreg.data.partitions import refuse_dask
from statreg.errors import InputError, check_count, listing, warn
from statreg.families import Gaussian
from statreg.formula.caller import Functions, caller_scope
from statreg.inference.covariance.clusters import Cluster
from statreg.inference.estimate import Estimate
from statreg.linalg import Array
from statreg.model import fit_spec, prepare
from statreg.priors import Flat
from statreg.progress import progress
from statreg.result import Fit
from statreg.selection.bootstrap.resampling import Blocks
from statreg.selection.losses import LOSSES
from statreg.selection.refit import Refitter
from statreg.selection.scores import predict_and_score, refuse_whole_columns
from statreg.spec import FitSpec
from statreg.tuning.dependence import Dependence
from statreg.tuning.folds import FOLDS, Splitting
from statreg.tuning.groups import assign

_SQUARED = LOSSES["squared"]
_AVERAGED = ["train_error", "test_error", "approximation", "total"]
# The default sizes: how many, and the largest as a share of the rows, which leaves some to test.
_SIZES, _LARGEST_SHARE = 8, 0.8
# The column that tells which row of the population a sample's row is.
_ORIGIN = "the row drawn"


def learning_curve(
    formula: Any,
    data: Any,
    sizes: Any = None,
    *,
    family: Any = "gaussian",
    prior: Any = None,
    weights: Any = None,
    cov: Any = "classical",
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
    formula, data, family, prior, weights, cov, functions
        As in `sr.fit`. Clusters and the groups of random effects are drawn whole, and under `HAC`
        runs of consecutive rows are.
    sizes
        Numbers of training rows. By default, up to eight, as far as 80% of the rows.
    repeats, seed
        How many samples of each size are drawn, with replacement, and their seed.

    Returns
    -------
    DataFrame
        A row for each `size`, with mean squared errors: `train_error` on the sample, `test_error`
        on the rows not drawn, `structural`, `approximation`, and `total` on the population. Then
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
        formula, data, caller_scope(), family, prior, weights, cov, functions=functions
    )
    if not table.in_memory:
        refuse_dask("learning_curve")
    population = _Population(spec, table)
    counts = _sizes(sizes, population.rows.n, population.least)
    draws = np.full((len(counts), repeats, len(_AVERAGED)), np.nan)
    cause = "they lack a level, or do not determine every prediction"
    for at, repeat in progress([*product(range(len(counts)), range(repeats))], "Sampling"):
        # A size's samples do not depend on which other sizes were asked for.
        random = np.random.default_rng([seed, counts[at], repeat])
        chosen = population.sample(counts[at], random)
        try:
            draws[at, repeat] = population.errors(chosen)
        except InputError as error:
            cause = str(error).removesuffix(".")
    curve = pd.DataFrame(map(_averaged, draws))
    curve.insert(0, "size", counts)
    curve.insert(3, "structural", population.structural)
    if short := curve["size"][curve["repeats"] < repeats].tolist():
        warn(
            f"Some samples of size {listing(short)} are left out ({cause}). The column "
            "'repeats' counts the others. Use larger sizes."
        )
    return curve


class _Population:
    """All the rows, and the best predictor of them in the formula's class."""

    def __init__(self, spec: FitSpec, table: Dataset) -> None:
        best, family = _best_in_class(spec, table).estimate, spec.family.for_fitting()
        self.rows = rows = best.local_rows
        if best.absorbs:
            raise InputError(
                "learning_curve does not take absorbed factors: a sample lacks some of their "
                "levels, and so cannot predict the population. Leave out the bar and what follows."
            )
        family.check(rows.design.response.label, rows.y, rows.w)
        is_flat = all(group.prior.lam == 0 for group in assign(rows.design, spec.prior))
        # Knots that moved with the sample would change the class that w* is the best of.
        fixed = partial(Estimate.of, family=family) if is_flat else None
        self.splitting = Splitting.of([(rows, Dependence.of(spec.cov, rows.design))])
        if spec.prior is not None and not is_flat and self.splitting.by_rows:
            # A row that is drawn twice must not train the fold that tests it, or λ falls to 0.
            origin = np.arange(len(rows.frame))
            rows = rows.with_frame(rows.frame.with_column(_ORIGIN, origin))
            spec = replace(spec, cov=Cluster(_ORIGIN))
        self.refitter = Refitter(spec, rows, fixed)
        refuse_whole_columns(rows.design, self.refitter.frame)
        # The smallest sample that leaves residuals, or else has a row for each fold of tuning.
        self.least = rows.p + 2 if is_flat else FOLDS
        self.w = np.broadcast_to(rows.w, rows.n)
        self.target, losses = predict_and_score(best, rows, _SQUARED)
        self.structural = float(losses.sum() / self.w.sum())

    def sample(self, size: int, random: np.random.Generator) -> Array:
        """Draw with replacement: without, a large sample would be the population itself."""
        n, units = self.rows.n, self.splitting.units
        if self.splitting.by_rows:
            return np.sort(random.integers(n, size=size))
        if not units:
            return Blocks(n, Dependence.run_length(n)).places(size, random)
        sizes = np.bincount(units[0].codes)
        drawn = random.integers(len(sizes), size=math.ceil(size / sizes.min()))
        drawn = drawn[: np.searchsorted(np.cumsum(sizes[drawn]), size) + 1]
        # Each group's rows are shuffled, since the last group is cut short.
        members = np.split(np.lexsort((random.random(n), units[0].codes)), np.cumsum(sizes))
        return np.sort(np.concatenate([members[group] for group in drawn])[:size])

    def errors(self, chosen: Array) -> list[float]:
        """`_AVERAGED` for one sample. The last two are NaN unless it can predict every row."""
        predictions = self.refitter.predict(chosen, None, _SQUARED).predictions
        rest = ~np.isnan(predictions)
        rest[chosen] = False
        for units in self.splitting.units[:1]:
            rest &= ~np.isin(units.codes, units.codes[chosen])
        with np.errstate(over="ignore"):
            losses = np.square(self.rows.y - predictions)
            distances = np.square(predictions - self.target)
        every = slice(None)
        parts = ((losses, chosen), (losses, rest), (distances, every), (losses, every))
        return [
            values[some] @ self.w[some] / (self.w[some].sum() or np.nan) for values, some in parts
        ]


def _best_in_class(spec: FitSpec, table: Dataset) -> Fit:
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
        most = max(int(_LARGEST_SHARE * n), 1)
        spaced = np.geomspace(min(2 * least, most), most, _SIZES)
        return np.unique(spaced.round().astype(int)).tolist()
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
