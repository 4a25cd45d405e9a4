"""`compare`: fits side by side."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from statreg.arguments import rows_in_memory, same_rows
from statreg.errors import InputError, warn
from statreg.inference.leave_one_out import has_closed_form
from statreg.linalg import Array
from statreg.progress import progress
from statreg.result import Fit
from statreg.selection.candidates import same_response, written
from statreg.selection.cross_validation import held_out
from statreg.selection.losses import MIXED_MEASURES, Loss, as_loss, mixes_measures
from statreg.selection.scores import Scores, comparable_rows
from statreg.tuning.given_folds import are_by_rows, as_folds


def compare(
    *fits: Any, folds: Any = None, groups: Any = None, seed: int = 0, loss: Any = None
) -> pd.DataFrame:
    """Set fits of the same rows and response side by side, whatever their families and priors.

    Parameters
    ----------
    *fits
        Two or more fits; or one list of them, or one dict from name to fit.
    folds, groups, seed, loss
        As in `sr.cross_validate`; all the fits get the same folds. The default is leave-one-out
        if every fit has it in closed form, and otherwise 10-fold. Families whose own losses
        differ are judged by the log loss.

    Returns
    -------
    DataFrame
        A row for each fit: `formula`, `family`, `prior`, `edf`, `llf`, `aic`, `bic`, `cv_error`,
        `cv_se`, the `difference` from the least `cv_error`, `difference_se`, and the `loss` and
        `method` used. The difference is the mean of dᵢ = Lᵢ − Lᵢ(best) over the same rows, so its
        standard error, sd(d)/√n, is often far below `cv_se`.

    Examples
    --------
    >>> import statreg as sr
    >>> sine = sr.datasets.load("sine")
    >>> table = sr.compare(sr.fit("y ~ x", sine), sr.fit("y ~ poly(x, 3)", sine))
    >>> bool(table.difference[0] > 4 * table.difference_se[0])
    True
    """
    given = fits[0] if len(fits) == 1 and isinstance(fits[0], Mapping | list | tuple) else fits
    named = dict(given) if isinstance(given, Mapping) else dict(enumerate(given))
    if len(named) < 2:
        raise InputError("compare needs two or more fits. For one, use sr.cross_validate.")
    models = list(named.values())
    _check_rows(models)
    chosen = _loss(models, loss)
    declared = [(fit.estimate.local_rows, fit.dependence) for fit in models]
    closed_form = all(has_closed_form(fit.estimate) for fit in models)
    if folds is None and closed_form and are_by_rows(declared, groups):
        folds = "loo"
    splits = as_folds(declared, folds, groups, seed)
    rivals = [held_out(fit, splits, chosen) for fit in progress(models, "Comparing")]
    common, reasons, notes = comparable_rows(rivals)
    notes += [
        f"Fit {name!r} has no cv_error. {reason}"
        for name, reason in zip(named, reasons, strict=True)
        if reason
    ]
    if mixes_measures([fit.family for fit in models]):
        notes.append(MIXED_MEASURES)
    for note in notes:
        warn(note)
    table = pd.DataFrame(map(_facts, models), pd.Index(named))
    usable = {at: scores.among(common) for at, scores in enumerate(rivals) if not reasons[at]}
    errors = _errors(usable, len(rivals), common, splits.groups)
    table[["cv_error", "cv_se", "difference", "difference_se"]] = errors
    return table.assign(loss=chosen.name, method=splits.method)


def _check_rows(fits: list[Fit]) -> None:
    first, *rest = (rows_in_memory(fit, "compare") for fit in fits)
    for rows in rest:
        if not same_rows(first, rows):
            count = f"another {rows.n:,}" if rows.n == first.n else f"{rows.n:,}"
            raise InputError(
                f"the fits use different rows: {first.design.formula.text!r} has {first.n:,}, and "
                f"{rows.design.formula.text!r} has {count}. "
                "Drop the incomplete rows before fitting, or use sr.select, which does."
            )
        same_response(first, rows)


def _loss(fits: list[Fit], setting: Any) -> Loss:
    families, first = [fit.family for fit in fits], fits[0].estimate.local_rows.w
    if all(np.all(fit.estimate.local_rows.w == first) for fit in fits):
        return as_loss(setting, families, any(fit.spec.is_sampled for fit in fits))
    # Precisions are part of a noise model, which the log loss judges as a whole.
    are_precisions = all(fit.family.is_location and not fit.spec.is_sampled for fit in fits)
    if setting not in (None, "log") or not are_precisions:
        raise InputError(
            "the fits have different weights, so their errors are not on one scale. Give them the "
            "same weights; under additive noise, loss='log' also compares them."
        )
    return as_loss("log", families)


def _facts(fit: Fit) -> dict[str, Any]:
    unpenalised = "jeffreys" if fit.estimate.penalty.jeffreys else "flat"
    prior = written(fit.spec.prior) if fit.estimate.is_map else unpenalised
    model = {"formula": fit.formula, "family": written(fit.spec.family), "prior": prior}
    return model | {name: getattr(fit, name) for name in ("edf", "llf", "aic", "bic")}


def _errors(usable: dict[int, Scores], count: int, common: Array, groups: Array | None) -> Array:
    """Each fit's error and its paired difference from the best, with their standard errors."""
    figures = np.full((count, 4), np.nan)
    for at, scores in usable.items():
        figures[at, :2] = scores.mean(common, groups)
    for at, scores in usable.items():
        best = usable[min(usable, key=lambda place: figures[place, 0])]
        with np.errstate(invalid="ignore"):
            excess = replace(scores, losses=scores.losses - best.losses)
        figures[at, 2:] = excess.mean(common, groups)
    return figures
