"""`invert`: inverse prediction, with the interval of all inputs whose band holds the response."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from statreg.analysis.answers import described, labelled
from statreg.analysis.grid import as_names, as_settings
from statreg.analysis.means.averages import new_group_variances, population_scale
from statreg.analysis.means.axes import Axes
from statreg.analysis.means.curve import Curves
from statreg.analysis.own_tests import warn_of_wald
from statreg.arguments import check_fit
from statreg.errors import InputError, check_alpha, check_choice, check_number, listing, warn
from statreg.fitted import FittedModel
from statreg.inference import wald
from statreg.inference.intervals import noise_bounds
from statreg.inference.mixed import prediction_df
from statreg.inference.scales import Scale
from statreg.linalg import Array
from statreg.linalg.roots import bracketed_roots

_WARNINGS = {
    "undetermined": "the curve depends on an empty cell or an aliased coefficient, so it is NaN",
    "no solution": "the fitted curve never reaches that value, so the estimate is NaN",
    "several solutions": "the fitted curve reaches that value more than once; each has a row",
    "extrapolated": "the solution lies outside the range that the model was fitted on",
    "unbounded": "the band never leaves that value on one side or both, so the interval is open",
    "has a gap": "the inputs that fit are two rays, and the interval spans the gap between them",
    "other ranges": "the band also holds that value elsewhere in the data, outside the interval",
}
# The step of the central difference for the curve's slope, as a share of the search's own.
_SLOPE_STEP = 1e-3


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
    is Fieller's interval. The other columns are held or averaged over as in `means`.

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
    curves = Curves.of(finder, over, by, at)
    band = _Band.of(fit, _responses(y), kind, weights, scale, alpha)
    found = _Solutions(curves, band)
    estimate, lower, upper = (curves.as_given(x) for x in (found.roots, *found.ends))
    numbers = {"estimate": estimate, "se": found.se, "lower": lower, "upper": upper}
    notes = ["; ".join(note for note in _WARNINGS if note in own) for own in found.notes]
    grid, index = curves.grid, pd.Index(band.y[found.targets], name="y")
    labels = {name: grid.values(name, grid.cells[name][found.cells]) for name in grid.shown}
    for note, meaning in _WARNINGS.items():
        if which := dict.fromkeys(index[[note in own for own in found.notes]]):
            warn(f"Solving for {curves.name!r} at y = {listing(which)}: {meaning}.")
    warn_of_wald(fit)
    grid.warn_if_levels_unseen("The solutions have")
    inverted = f"Intervals invert the {'confidence' if kind == 'mean' else 'prediction'} band."
    table = labelled(index, labels, numbers | {"note": notes})
    notes = [*grid.notes(curves.name), grid.level_note(), inverted]
    return described(table, fit, "invert", alpha, grid.shown, notes)


def _responses(y: Any) -> Array:
    try:
        values = np.atleast_1d(np.asarray(y, float))
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.ndim > 1 or not values.size or not np.isfinite(values).all():
        raise InputError("y must be a number or a list of numbers, with none missing.")
    return values


class _Band(NamedTuple):
    """The values of `y`, the η of each, and how to find a band's ends in η from `Answers`."""

    y: Array
    eta: Array
    ends: Callable[[Array, Array, Array], tuple[Array, Array]]
    alpha: float

    @classmethod
    def of(cls, fit: FittedModel, y: Array, kind: str, w: Any, name: str, alpha: float) -> _Band:
        check_choice("kind", kind, ["mean", "prediction"])
        scale, response = population_scale(fit, name), fit.predictor.scale("response")
        family = fit.estimate.family_for_prediction()
        if kind == "prediction":
            _check_prediction(fit, w)
            scale = scale.without_smearing()
            unseen = new_group_variances(fit, "kind='prediction'")
        elif w is not None:
            raise InputError("weights= goes with kind='prediction'. They do not change a mean.")

        def ends(eta: Array, se: Array, df: Array) -> tuple[Array, Array]:
            if kind == "mean":
                half = wald.critical_value(alpha, df) * np.sqrt(se**2 + scale.variance)
                return eta - half, eta + half
            with np.errstate(all="ignore"):
                if unseen.size:
                    se, df = _in_a_new_group(fit, se, df, unseen)
                bounds = noise_bounds(family, fit.uncertainty, eta, se, df, w or 1.0, alpha)
                low, high = (response.eta(bound) for bound in bounds)
            # Under a log link, a lower bound may be below every mean.
            return tuple(
                np.sort([np.where(np.isnan(low) & (bounds[0] < 0), -np.inf, low), high], axis=0)
            )

        return cls(y, _eta_of(y, scale, fit), ends, alpha)


def _in_a_new_group(fit: FittedModel, se: Array, df: Array, unseen: Array) -> tuple[Array, Array]:
    """The error of η and its df, with the variance of each random term's `unseen` level."""
    total = se**2 + unseen.sum()
    if fit.uncertainty.satterthwaite:
        levels = [len(term.levels) for term in fit.design.random]
        df = prediction_df(total, se**2, df, unseen[:, None], levels, fit.uncertainty.df)
    return np.sqrt(total), df


def _check_prediction(fit: FittedModel, weights: Any) -> None:
    family = fit.family
    if family.measure == "probability" or not family.has_quantiles:
        raise InputError("kind='prediction' needs a continuous response. Use kind='mean'.")
    if absorbed := fit.design.absorbed_terms:
        name = absorbed[0].label
        raise InputError(
            f"kind='prediction' needs the level of {name!r} that the reading is from. Write "
            f"C({name}) among the terms and set it in at=."
        )
    if weights is not None:
        check_number("weights", weights)
    elif fit.spec.weights and not fit.predictor.is_sampled:
        raise InputError("the fit is weighted, so the band depends on y's weight. Pass weights=.")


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


class _Solutions:
    """A row for each root of each curve at each y, or one of NaN where there is none."""

    def __init__(self, curves: Curves, band: _Band) -> None:
        self.curves, self.band = curves, band
        problems = [(c, t) for c in range(curves.count) for t in range(len(band.y))]
        crossings = [curves.crossings(cell, band.eta[target]) for cell, target in problems]
        counts = [max(len(steps), 1) for steps in crossings]
        self.cells, self.targets = np.repeat(problems, counts, axis=0).T
        self.notes: list[set[str]] = [set() for _ in self.cells]
        self.roots, self.se = np.full((2, len(self.cells)), np.nan)
        self.ends = np.full((2, len(self.cells)), np.nan)
        steps = np.concatenate([each if len(each) else [-1] for each in crossings])
        for row in np.flatnonzero(steps < 0):
            is_known = np.isfinite(curves.searched.value[self.cells[row]]).any()
            self.notes[row].add("no solution" if is_known else "undetermined")
        if (solved := np.flatnonzero(steps >= 0)).size:
            self._solve(solved, steps[solved])
            self._bound(np.split(np.arange(len(steps)), np.cumsum(counts)[:-1]))

    def _solve(self, rows: Array, steps: Array) -> None:
        curves, band, cells = self.curves, self.band, self.cells[rows]
        wanted, points = band.eta[self.targets[rows]], curves.points
        left, right = points[steps], points[steps + 1]
        roots = bracketed_roots(lambda x, i: curves.at(cells[i], x).value - wanted[i], left, right)
        step, here = _SLOPE_STEP * (right - left), curves.at(cells, roots)
        rise = curves.at(cells, roots + step).value - curves.at(cells, roots - step).value
        low, high = band.ends(*here)
        with np.errstate(all="ignore"):
            error = (high - low) / 2 / wald.critical_value(band.alpha, here.df)
            self.roots[rows], self.se[rows] = roots, error * 2 * step / np.abs(rise)
        for row in rows[~curves.is_inside(roots)]:
            self.notes[row].add("extrapolated")

    def _bound(self, problems: list[Array]) -> None:
        """Find the ends of the intervals. Each problem is the rows of one curve at one y."""
        low, high = self.band.ends(*self.curves.searched)
        brackets: list[tuple[int, int, float, float]] = []
        for rows in problems:
            for row in rows if len(rows) > 1 else ():
                self.notes[row].add("several solutions")
            if not np.isnan(self.se[rows]).all():
                cell, wanted = self.cells[rows[0]], self.band.eta[self.targets[rows[0]]]
                misses = np.maximum(low[cell] - wanted, wanted - high[cell])
                brackets += self._brackets(rows, misses)
        if brackets:
            sides, rows, inside, outside = map(np.array, zip(*brackets, strict=True))

            def miss(x: Array, which: Array) -> Array:
                low, high = self.band.ends(*self.curves.at(self.cells[rows[which]], x))
                wanted = self.band.eta[self.targets[rows[which]]]
                return np.maximum(low - wanted, wanted - high)

            self.ends[sides, rows] = bracketed_roots(miss, inside, outside)

    def _brackets(self, rows: Array, miss: Array) -> list[tuple[int, int, float, float]]:
        """For each end that is to be found: its side, its row, and inputs within and beyond it.

        `miss` is how far the band is from y at each of the search's points.
        """
        roots, curves, brackets = self.roots[rows], self.curves, []
        places = np.searchsorted(curves.points, roots)
        x, miss = np.insert(curves.points, places, roots), np.insert(miss, places, 0.0)
        # The ranges in which the band holds y: the first point of each, and the last.
        edges = np.flatnonzero(np.diff(miss <= 0, prepend=False, append=False))
        firsts, lasts = edges[::2], edges[1::2] - 1
        own = np.searchsorted(firsts, places + np.arange(len(roots)), "right") - 1
        beyond = np.pad(miss, 1, constant_values=np.nan)
        is_open = np.isnan(beyond[firsts] + beyond[lasts + 2])
        is_other = (x[lasts] >= curves.low) & (x[firsts] <= curves.high)
        is_other[own] = False
        for row, its in zip(rows, own, strict=True):
            # Fieller's set may be two rays, which meet at infinity.
            ranges = np.flatnonzero(is_open) if is_open[its] else [its]
            if is_open[its]:
                self.notes[row].add("unbounded")
            if len(ranges) > 1:
                self.notes[row].add("has a gap")
            elif is_other.any():
                self.notes[row].add("other ranges")
            for side, end, step in ((0, firsts[ranges[0]], -1), (1, lasts[ranges[-1]], 1)):
                if not 0 <= end + step < len(x):
                    self.ends[side, row] = step * np.inf
                elif np.isnan(miss[end + step]) and x[end + step] == 0:
                    self.ends[side, row] = 0.0
                else:
                    brackets.append((side, row, x[end], x[end + step]))
        return brackets
