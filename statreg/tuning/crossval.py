"""A strength by k-fold cross-validation, for any family and prior."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial

import numpy as np

from statreg.errors import InputError
from statreg.families import Family
from statreg.linalg import Array
from statreg.linalg.blocks import Source
from statreg.linalg.threads import one_blas_thread
from statreg.priors import Penalty
from statreg.progress import progress
from statreg.solvers import noise, solve
from statreg.solvers.likelihood import first_guess_squares
from statreg.solvers.quadratic import solve_ridge
from statreg.tuning.fold_paths import FoldPath, FoldPaths
from statreg.tuning.folds import Folds, Splitting
from statreg.tuning.groups import combined
from statreg.tuning.path import Path

# Leave-one-out with no closed form keeps a fit for each row.
_MOST_REFITS = 500
# A lasso's error turns each time a column enters, so it needs a finer grid than a ridge's.
_PER_DECADE = {"lasso": 12, "ridge": 4}
# A ridge this many times every column's curvature leaves about 1% of each coefficient.
_STRONGEST_RIDGE = 100
# Further down than this, a penalty is lost in the rounding of XᵀWX.
_MOST_DECADES = 14
# This share of the strongest penalty stands for none, and still settles aliased columns.
_WEAKEST = 1e-12
# Least squares on fewer columns is cheap enough to follow even when the error has turned up.
_CHEAP_COLUMNS = 100
# The decades that are always tried: of a cheap path, and of any other.
_LEAST_DECADES_IF_CHEAP, _LEAST_DECADES = 3, 1
# The error has turned up if, this many decades past its least, it is higher by some standard
# errors. That takes more if the least is at the start, where the path may not have got going.
_RISE_DECADES, _RISE_SE, _RISE_SE_FROM_START = 0.3, 0.5, 1.0
# A sharp rise counts after two steps, which spares those with most columns in play.
_SHARP_RISE_STEPS, _SHARP_RISE_SE = 2, 2.0
# A smaller rise counts if it has been steady for this many decades.
_STEADY_RISE_DECADES = 0.65
# The penalty no longer matters if half a decade moves the error by this many standard errors,
# or if there has been no new least for this many decades.
_LEVEL_SE, _PATIENCE_DECADES = 0.01, 1.5
# The error is level at the start too. So those two rules wait until it has fallen by this many
# standard errors, or for the decades in which a lasso or a ridge would have let columns in.
_FALL_SE, _ONSET_DECADES = 0.2, {"lasso": 2, "ridge": 6}
# Below this share of the held-out error, residuals are too small to give a robust scale.
_LEAST_TRAINING_SHARE = 0.35
# The choice of λ is insensitive to a robust loss's scale within this factor, soon reached.
_SCALE_FACTOR, _MOST_SCALE_ROUNDS = 2.5, 3
# A ridge of this many times a column's curvature stands for leaving the column out.
_EXCLUDING_RIDGE = 1e9
# A pilot fit is only a start, so it is solved to this share of the response's norm.
_PILOT_TOLERANCE = 1e-6


def by_cross_validation(
    rows: Source, family: Family, unit: Penalty, others: Penalty, by: str, splitting: Splitting
) -> Path:
    """Choose λ for the penalty `others` + λ `unit`, by the family's own loss."""
    folds = splitting.for_tuning(by == "loo")
    if folds.count > _MOST_REFITS:
        raise InputError(
            f"leave-one-out has no closed form here, and refitting is limited to {_MOST_REFITS} "
            "rows or groups. Use by='cv'."
        )
    search = partial(_path, rows, unit, others, by, folds)
    # A path is many small products, however many columns there are to choose from.
    with one_blas_thread() if rows.wide else nullcontext():
        if family.is_quadratic:
            return search(rows.origin, family)
        search = partial(search, _pilot_fit(rows, family, unit, others, np.inf))
        return _with_scale(rows, family, unit, others, search) if family.noise else search(family)


def _with_scale(
    rows: Source, family: Family, unit: Penalty, others: Penalty, search: Callable[[Family], Path]
) -> Path:
    """The loss depends on the noise's scale, which depends on the fit: alternate until settled."""
    pilot = _pilot_fit(rows, family, unit, others, rows.p / rows.n)
    fitted = noise.estimate_noise(rows, family, pilot)
    for _ in range(_MOST_SCALE_ROUNDS):
        path = search(fitted.for_tuning())
        scale = fitted.penalty_unit
        if family.is_smooth:
            penalty = combined([others, unit.times(path.lam)], rows.p)
            fitted = solve(rows, family, penalty, path.coefs[path.chosen]).family
        elif 2 * rows.p > rows.n:
            break  # these residuals would be too small to round the kink over
        else:
            fitted = noise.estimate_noise(rows, family, path.coefs[path.chosen])
        if scale / _SCALE_FACTOR <= fitted.penalty_unit <= scale * _SCALE_FACTOR:
            break
    return path


def _pilot_fit(rows: Source, family: Family, unit: Penalty, others: Penalty, ridge: float) -> Array:
    """Rough least squares, with a ridge of `ridge` times its own curvature on each tuned column.

    The other penalised columns are shrunk too, by the ratio of columns to rows: their own
    strengths are in the family's units, not those of least squares.
    """
    sums = first_guess_squares(rows, family)
    share = np.where(unit.free, ~others.free * (rows.p / rows.n), min(ridge, _EXCLUDING_RIDGE))
    l2, tolerance = share * sums.hessian.diagonal, _PILOT_TOLERANCE * sums.total**0.5
    coef = solve_ridge(sums.hessian, l2, sums.gradient, tolerance, rows.largest_factor, rough=True)
    return np.where(share >= _EXCLUDING_RIDGE, 0.0, coef)


def _path(
    rows: Source,
    unit: Penalty,
    others: Penalty,
    by: str,
    folds: Folds,
    start: Array,
    family: Family,
) -> Path:
    """Weaken the penalty from the strongest that matters, until the error has passed its least."""
    fits = FoldPaths(rows, family, folds, unit.free & others.free, start)
    kind = "lasso" if unit.l1.any() else "ridge"
    top, per_decade = _strongest(fits.whole, unit, others), _PER_DECADE[kind]
    shares = fits.weights / fits.weights.sum()
    is_cheap = family.is_quadratic and not rows.wide and rows.p < min(rows.n / 2, _CHEAP_COLUMNS)
    may_overfit_scale = family.is_robust and 2 * rows.p > rows.n
    # A lasso's path is piecewise linear in λ, whose steps shrink by this factor.
    trend = 10 ** (-1 / per_decade) if kind == "lasso" else 0.0

    @cache
    def unpenalised_score() -> float:
        weakest = combined([others, unit.times(top * _WEAKEST)], rows.p)
        return float(shares @ fits.errors_at(weakest))

    lams, scores, errors, coefs = [], [], [], []
    for step in progress(range(_MOST_DECADES * per_decade), "choosing lambda", counted=False):
        lams.append(top * 10 ** (-step / per_decade))
        penalty = combined([others, unit.times(lams[-1])], rows.p)
        by_fold = fits.advance(penalty, trend if step > 1 else 0.0)
        scores.append(float(shares @ by_fold))
        errors.append(float(shares @ (by_fold - scores[-1]) ** 2 / (folds.count - 1)) ** 0.5)
        coefs.append(fits.whole.coef)
        best = int(np.argmin(scores))
        least = _LEAST_TRAINING_SHARE * scores[-1] * fits.weights.sum()
        if may_overfit_scale and fits.whole.held_out() < least:
            break
        if not _has_passed_the_best(scores, errors[best], is_cheap, kind):
            continue
        # The error can be level for decades before the difference of two collinear columns enters.
        if not is_cheap or scores[best] - errors[best] <= unpenalised_score():
            break
    if by == "1se":
        best = int(np.argmax(np.array(scores) <= scores[best] + errors[best]))
    tried = np.array(lams), np.array(scores), np.array(errors), np.array(coefs)
    return Path(by, *tried, best, "" if folds.labels is None else folds.method)


def _strongest(whole: FoldPath, unit: Penalty, others: Penalty) -> float:
    """The λ at which the tuned columns begin to matter."""
    tuned = ~unit.free
    if not unit.l1.any():
        curvature = whole.hessian.diagonal[tuned]
        return _STRONGEST_RIDGE * float((curvature / unit.l2[tuned]).max()) or 1.0
    # λ_max = max |Xⱼᵀψ| / l1ⱼ, at the fit in which a vast penalty holds those columns at zero.
    whole.advance(Penalty(np.where(tuned, 1e200, others.l1), others.l2))
    top = float((np.abs(whole.gradient[tuned]) / unit.l1[tuned]).max())
    # A hair above the threshold, so that rounding lets no column in.
    return top * (1 + 1e-6) or 1.0


def _has_passed_the_best(scores: list[float], se: float, is_cheap: bool, kind: str) -> bool:
    """The stopping rules. `se` is the standard error of the least score so far."""
    best, per_decade = int(np.argmin(scores)), _PER_DECADE[kind]
    decades, since = len(scores) / per_decade, (len(scores) - 1 - best) / per_decade
    if decades < (_LEAST_DECADES_IF_CHEAP if is_cheap else _LEAST_DECADES):
        return False
    rise = _RISE_SE if best else _RISE_SE_FROM_START
    if since >= _RISE_DECADES and scores[-1] > scores[best] + rise * se:
        return True
    is_sharp = scores[-1] > scores[best] + _SHARP_RISE_SE * se
    if best and is_sharp and len(scores) > best + _SHARP_RISE_STEPS:
        return True
    if best and since >= _STEADY_RISE_DECADES and np.all(np.diff(scores[best:]) > 0):
        return True
    is_level = np.ptp(scores[-per_decade // 2 :]) <= _LEVEL_SE * se
    under_way = decades >= _ONSET_DECADES[kind] or scores[0] - scores[best] > _FALL_SE * se
    return bool(under_way and (is_level or since >= _PATIENCE_DECADES))
