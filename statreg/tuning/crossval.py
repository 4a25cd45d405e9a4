"""A strength by k-fold cross-validation, for any family and prior."""

from __future__ import annotations

from contextlib import nullcontext

import numpy as np

from statreg.errors import InputError
from statreg.families import Family
from statreg.linalg import Array
from statreg.linalg.blocks import Source
from statreg.linalg.threads import one_blas_thread
from statreg.priors import Penalty
from statreg.progress import progress
from statreg.solvers import noise, solve
from statreg.solvers.hessian import origin
from statreg.tuning.folds import FOLDS, Folds
from statreg.tuning.groups import combined
from statreg.tuning.path import Path
from statreg.tuning.pilot import pilot_fit

_MOST_REFITS = 500
_MOST_DECADES = 14
_LEAST_TRAINING_SHARE = 0.35


def by_cross_validation(
    rows: Source, family: Family, unit: Penalty, others: Penalty, by: str
) -> Path:
    """Choose λ for the penalty `others` + λ `unit`, by the family's own loss."""
    if by == "loo" and rows.n > _MOST_REFITS:
        raise InputError(
            f"leave-one-out has no closed form here, and refitting is limited to {_MOST_REFITS} "
            "rows. Use by='cv'."
        )
    # A path is many small products, however many columns there are to choose from.
    with one_blas_thread() if rows.wide else nullcontext():
        return _for_family(rows, family, unit, others, by)


def _for_family(rows: Source, family: Family, unit: Penalty, others: Penalty, by: str) -> Path:
    if family.is_quadratic:
        return _path(rows, family, unit, others, by, origin(rows))
    start = pilot_fit(rows, family, ~unit.free, others, np.inf)
    if not family.noise:
        return _path(rows, family, unit, others, by, start)
    # The loss depends on the noise's scale, which depends on the fit: go round until they agree.
    fitted = noise.estimate_noise(
        rows, family, pilot_fit(rows, family, ~unit.free, others, rows.p / rows.n)
    )
    for _ in range(3):
        path = _path(rows, fitted.for_tuning(), unit, others, by, start)
        scale = fitted.for_tuning().loss_scale
        if family.is_smooth:
            penalty = combined([others, unit.times(path.lam)], rows.p)
            fitted = solve(rows, family, penalty, path.coefs[path.chosen]).family
        elif 2 * rows.p > rows.n:
            break  # these residuals would be too small to round the kink over
        else:
            fitted = noise.estimate_noise(rows, family, path.coefs[path.chosen])
        if 0.4 * scale <= fitted.for_tuning().loss_scale <= 2.5 * scale:
            break
    return path


def _path(
    rows: Source, family: Family, unit: Penalty, others: Penalty, by: str, start: Array
) -> Path:
    folds = Folds(rows, family, rows.n if by == "loo" else FOLDS, start)
    top, per_decade = _strongest(folds, unit, others)
    shares = folds.weights / folds.weights.sum()
    # Least squares on few columns is cheap enough to follow even when the error has turned up.
    thorough = family.is_quadratic and not rows.wide and rows.p < min(rows.n / 2, 100)
    may_overfit_scale = family.is_robust and 2 * rows.p > rows.n
    lams, scores, errors, coefs = [], [], [], []
    for step in progress(range(_MOST_DECADES * per_decade), "choosing lambda", counted=False):
        lams.append(top * 10 ** (-step / per_decade))
        penalty = combined([others, unit.times(lams[-1])], rows.p)
        by_fold = folds.advance(penalty)
        scores.append(float(shares @ by_fold))
        errors.append(float(shares @ (by_fold - scores[-1]) ** 2 / (folds.count - 1)) ** 0.5)
        coefs.append(folds.whole.coef)
        best = int(np.argmin(scores))
        # Past this, the residuals would be too small to estimate a robust scale from.
        least = _LEAST_TRAINING_SHARE * scores[-1] * folds.weights.sum()
        if may_overfit_scale and folds.whole.held_out() < least:
            break
        if _has_passed_the_best(scores, errors[best], per_decade, thorough, bool(unit.l1.any())):
            break
    if by == "1se":
        best = int(np.argmax(np.array(scores) <= scores[best] + errors[best]))
    return Path(by, np.array(lams), np.array(scores), np.array(errors), np.array(coefs), best)


def _strongest(folds: Folds, unit: Penalty, others: Penalty) -> tuple[float, int]:
    """The λ at which the tuned columns begin to matter, and how many to try in a power of ten."""
    tuned = ~unit.free
    if not unit.l1.any():
        return 100 * float((folds.whole.curvature[tuned] / unit.l2[tuned]).max()) or 1.0, 4
    folds.whole.advance(Penalty(np.where(tuned, 1e200, others.l1), others.l2))
    top = float((np.abs(folds.whole.gradient[tuned]) / unit.l1[tuned]).max())
    # A hair above the threshold, so that rounding lets no column in.
    return top * (1 + 1e-6) or 1.0, 12


def _has_passed_the_best(
    scores: list[float], error: float, per_decade: int, thorough: bool, sparse: bool
) -> bool:
    best = int(np.argmin(scores))
    decades, since = len(scores) / per_decade, (len(scores) - 1 - best) / per_decade
    if decades < (3 if thorough else 1):
        return False
    if since >= 0.3 and scores[-1] > scores[best] + (0.5 if best else 1.0) * error:
        return True
    if best and since >= 0.65 and np.all(np.diff(scores[best:]) > 0):
        return True
    # Or the penalty has become too weak to matter. A ridge's error is level at its start too.
    level = np.ptp(scores[-per_decade // 2 :]) <= 1e-2 * error
    under_way = decades >= (2 if sparse else 6) or scores[0] - scores[best] > 0.2 * error
    return bool(under_way and (level or since >= 1.5))
