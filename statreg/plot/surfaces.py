"""Contours of a fit over two numeric columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from statreg.analysis.covariates import Covariate, covariates_of
from statreg.analysis.grid import crossed
from statreg.errors import InputError, listing
from statreg.linalg import Array
from statreg.plot import canvas
from statreg.plot.conditioning import Conditioning, as_drawn, columns_read, shown_rows
from statreg.plot.curves import averaged, title_of
from statreg.result import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STEPS, _LEVELS = 80, 12
# Further than this from every row, with both ranges scaled to 1, the surface is a guess.
_TOO_FAR = 0.06
# Unless rows are as far from their nearest neighbours, at this quantile.
_USUAL_GAP = 0.95


def contour(
    fit: Fit,
    x: str | None = None,
    y: str | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    points: bool = True,
    data: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw `fit.predict` over two numeric columns as contours, left blank far from the data.

    Parameters
    ----------
    x, y
        Columns of the data. By default, the first two that share a term, as in `rbf(x, y)`.
    at, points, data
        As for `sr.plot.fit`.

    Examples
    --------
    >>> import statreg as sr
    >>> penguins = sr.datasets.load("penguins")
    >>> model = sr.fit("body_mass_g ~ rbf(bill_length_mm, bill_depth_mm)", penguins)
    >>> sr.plot.contour(model).get_ylabel()
    'bill_depth_mm'
    """
    fit = as_drawn(fit, data)
    numbers = _numbers(fit, data)
    read = (dict.fromkeys(columns_read(fit, term)) for term in fit.design.terms)
    together = [pair for names in read if len(pair := [n for n in names if n in numbers]) == 2]
    given = [str(name) for name in (x, y) if name is not None]
    usual = next((pair for pair in together if set(given) <= set(pair)), numbers)
    spare = iter(name for name in usual if name not in given)
    names = [next(spare, "") if name is None else str(name) for name in (x, y)]
    if names[0] == names[1] or not set(names) <= set(numbers):
        have = f"those of the model are {listing(numbers, 12)}" if numbers else "the model has none"
        raise InputError(f"contours need two different numeric columns, and {have}.")
    surface = Surface.of(fit, names[0], names[1], at, data)
    if surface.plan.averaged:
        heights = averaged(surface.plan, surface.frame, names[::-1])["estimate"]
    else:
        heights = fit.predict(surface.frame)
    return surface.draw(ax, heights.to_numpy(), title_of(fit), points)


def _numbers(fit: Fit, data: Any) -> list[str]:
    covariates = covariates_of(fit, shown_rows(fit, data)).values()
    return [c.name for c in covariates if not (c.is_text or c.levels or c.is_time or c.is_spanned)]


def are_two_numbers(fit: Fit, names: Sequence[str], data: Any) -> bool:
    return len(names) == 2 and set(names) <= set(_numbers(fit, data))


class Surface(NamedTuple):
    """A lattice over `plan.x` and `plan.by`, in a frame in which the second changes fastest."""

    plan: Conditioning
    second: Covariate
    lattice: tuple[Array, Array]
    frame: pd.DataFrame

    @classmethod
    def of(
        cls, fit: Fit, x: str, y: str, at: Any, data: Any, among: Sequence[str] | None = None
    ) -> Surface:
        plan = Conditioning(fit, x, y, at, data, among)
        assert plan.by is not None
        spans = (np.asarray(plan.given(c) or c.places, float) for c in (plan.x, plan.by))
        first, second = (np.linspace(span.min(), span.max(), _STEPS) for span in spans)
        if first[0] == first[-1] or second[0] == second[-1]:
            raise InputError(f"contours need a range of {x!r} and of {y!r}, not one value.")
        return cls(plan, plan.by, (first, second), crossed({x: first, y: second}, plan.held))

    def draw(
        self, ax: Any, heights: Array, title: str, points: bool, is_centred: bool = False
    ) -> Any:
        plan, (across, up) = self.plan, self.lattice
        is_far = self._is_far()
        heights = np.ma.masked_invalid(np.where(is_far, np.nan, heights).reshape(_STEPS, -1).T)
        if not heights.count():
            raise InputError("the data cannot determine the fit over these two columns.")
        ax, reach = canvas.axes(ax, 5.2), np.abs(heights).max()
        # A partial effect is measured from zero, which then gets the palette's neutral middle.
        palette = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach} if is_centred else {}
        filled = ax.contourf(across, up, heights, _LEVELS, **palette)
        ax.figure.colorbar(filled, ax=ax, label=canvas.literal(title, 50))
        notes = [plan.held_note(), "Blank where no row is near." if is_far.any() else ""]
        if points and plan.rows is not None:
            drawn = canvas.thinned(x := plan.x.places, y := self.second.places)
            canvas.scatter(ax, x[drawn], y[drawn], "black", 0.35)
            notes.append(canvas.thinning_note(len(drawn), len(x)))
        ax.locator_params(nbins=6)
        canvas.name_axes(ax, plan.x.name, self.second.name)
        canvas.caption(ax, notes)
        return ax

    def _is_far(self) -> Array:
        from scipy.spatial import KDTree

        if self.plan.rows is None:
            return np.zeros(len(self.frame), bool)
        seen = np.c_[self.plan.x.places, self.second.places]
        lattice = self.frame[[self.plan.x.name, self.second.name]].to_numpy(float)
        ranges = np.where(np.ptp(seen, axis=0), np.ptp(seen, axis=0), 1.0)
        seen = np.unique(np.round(seen / ranges, 3), axis=0)
        tree = KDTree(seen)
        # A small or designed experiment has wide gaps between its rows, which are no guess.
        gap = np.quantile(tree.query(seen, [2])[0].clip(max=1), _USUAL_GAP)
        return tree.query(lattice / ranges)[0] > max(_TOO_FAR, gap)
