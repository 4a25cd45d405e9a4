"""`invert`: inverse prediction, with the interval of all inputs whose band holds the response."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from statreg.analysis.answers import described, labelled
from statreg.analysis.covariates import as_names, as_settings
from statreg.analysis.means.axes import Axes
from statreg.analysis.means.bands import band_of
from statreg.analysis.means.curve import Curves
from statreg.analysis.means.solutions import Solutions
from statreg.arguments import check_fit
from statreg.errors import InputError, check_alpha, listing, warn
from statreg.fitted import FittedModel
from statreg.inference.scales import Scale
from statreg.linalg import Array

_WARNINGS = {
    "undetermined": "the curve depends on an empty cell or an aliased coefficient, so it is NaN",
    "no solution": "the fitted curve never reaches that value, so the estimate is NaN",
    "several solutions": "the fitted curve reaches that value more than once; each has a row",
    "extrapolated": "the solution lies outside the range that the model was fitted on",
    "unbounded": "the band never leaves that value on one side or both, so the interval is open",
    "has a gap": "the inputs that fit are two rays, and the interval spans the gap between them",
    "other ranges": "the band also holds that value elsewhere in the data, outside the interval",
}


def invert(
    fit: FittedModel,
    y: Any,
    over: str | None = None,
    at: Any = None,
    *,
    by: Any = None,
    kind: str = "mean",
    weights: float | None = None,
    scale: str = "response",
    alpha: float = 0.05,
) -> pd.DataFrame:
    """The value of an input at which the fit predicts `y`: an ED50, or a calibrated concentration.

    The interval holds every input at which the fit's band includes `y`. For a straight line that
    is Fieller's interval. A fit whose own tests are by the profile likelihood or by ranks has those
    inverted. The other columns are held or averaged over as in `means`.

    Parameters
    ----------
    y
        A value of the response, such as a probability of 0.5, or a list of them.
    over
        The numeric column to solve for. It may be left out if the model has only one.
    at
        Values for other columns. Each of several values gets its own rows.
    by
        Factors for each of whose levels to solve.
    kind
        `"mean"` takes `y` as a level of the curve, and inverts the confidence band. `"prediction"`
        takes it as a new measurement with noise of its own, and inverts the prediction band.
        Beside random intercepts, that is the band of a new group.
    weights
        For `"prediction"`, the weight of `y`: 3 if it is the mean of three readings.
    scale
        The scale of `y`: `"response"`, `"link"` or `"original"`, as in `Fit.predict`.
    alpha
        One minus the intervals' coverage.

    Returns
    -------
    DataFrame
        Indexed by `y`, with a row for each solution: the columns of `by`, then `estimate`, its
        `se` by the delta method, `lower`, `upper` and a `note`. The note, and a warning, say where
        there is no solution or several, or the interval is unbounded.

    Examples
    --------
    >>> import statreg as sr
    >>> penguins = sr.datasets.load("penguins")
    >>> fit = sr.fit("sex ~ body_mass_g + species", penguins, family="binomial")
    >>> sr.invert(fit, 0.5, "body_mass_g", by="species").iloc[:, :5].round()
           species  estimate    se   lower   upper
    y
    0.5     Adelie    3680.0  36.0  3609.0  3752.0
    0.5  Chinstrap    3715.0  46.0  3623.0  3808.0
    0.5     Gentoo    5060.0  43.0  4975.0  5147.0
    """
    check_fit(fit, "invert()")
    check_alpha(alpha)
    finder, at = Axes(fit), as_settings(at)
    listed = [name for name, given in at.items() if pd.api.types.is_list_like(given)]
    by = [finder.name_of(name, name in at) for name in (*as_names("by", by), *listed)]
    curves, y = Curves.of(finder, over, by, at), _responses(y)
    band = band_of(curves, len(y), kind, weights, scale, alpha)
    found = Solutions(band, _eta_of(y, band.scale, fit))
    estimate, lower, upper = (curves.as_given(x) for x in (found.roots, *found.ends))
    numbers = {"estimate": estimate, "se": found.se, "lower": lower, "upper": upper}
    notes = ["; ".join(note for note in _WARNINGS if note in own) for own in found.notes]
    grid, index = curves.grid, pd.Index(y[found.targets], name="y")
    labels = {name: grid.values(name, grid.cells[name][found.cells]) for name in grid.shown}
    for note, meaning in _WARNINGS.items():
        if which := dict.fromkeys(index[[note in own for own in found.notes]]):
            warn(f"Solving for {curves.name!r} at y = {listing(which)}: {meaning}.")
    grid.warn_if_levels_unseen("The solutions have")
    table = labelled(index, labels, numbers | {"note": notes})
    notes = [*grid.notes(curves.name), grid.level_note(), band.note()]
    return described(table, fit, "invert", alpha, grid.shown, notes)


def _responses(y: Any) -> Array:
    try:
        values = np.atleast_1d(np.asarray(y, float))
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.ndim > 1 or not values.size or not np.isfinite(values).all():
        raise InputError("y must be a number or a list of numbers, with none missing.")
    return values


def _eta_of(y: Array, scale: Scale, fit: FittedModel) -> Array:
    with np.errstate(all="ignore"):
        eta = scale.eta(y)
    if not np.isfinite(eta).all():
        with np.errstate(all="ignore"):
            low, high = np.sort(scale.mean(np.array([-np.inf, np.inf])))
        raise InputError(
            f"no mean of this fit ({fit.family.describe()}) can be "
            f"{listing(y[~np.isfinite(eta)], last='or')}. They lie between {low:g} and {high:g}."
        )
    return eta
