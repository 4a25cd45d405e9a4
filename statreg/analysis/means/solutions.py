"""Where fitted curves reach some values, and the ranges in which their bands hold those."""

from __future__ import annotations

import numpy as np

from statreg.analysis.answers import Answers
from statreg.analysis.means.bands import Band
from statreg.inference import wald
from statreg.linalg import Array
from statreg.linalg.roots import bracketed_roots

# The step of the central difference for the curve's slope, as a share of the search's own.
_SLOPE_STEP = 1e-3

# An end of an interval: its side, its row, and inputs within and beyond it.
Bracket = tuple[int, int, float, float]


class Solutions:
    """A row for each root of each curve at each y, or one of NaN where there is none."""

    def __init__(self, band: Band, etas: Array) -> None:
        self.band, self.curves = band, band.curves
        curves = band.curves
        problems = [(c, t) for c in range(curves.count) for t in range(len(etas))]
        crossings = [curves.crossings(cell, etas[target]) for cell, target in problems]
        counts = [max(len(steps), 1) for steps in crossings]
        self.cells, self.targets = np.repeat(problems, counts, axis=0).T
        self.etas = etas[self.targets]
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
        wanted, points = self.etas[rows], curves.points
        left, right = points[steps], points[steps + 1]
        roots = bracketed_roots(lambda x, i: curves.at(cells[i], x).value - wanted[i], left, right)
        step = _SLOPE_STEP * (right - left)
        near = curves.at(np.tile(cells, 3), np.r_[roots, roots + step, roots - step])
        here = Answers(*(part[: len(rows)] for part in near))
        rise = np.subtract(*near.value.reshape(3, -1)[1:])
        low, high = band.ends(here)
        with np.errstate(all="ignore"):
            error = (high - low) / 2 / wald.critical_value(band.alpha, here.df)
            self.roots[rows], self.se[rows] = roots, error * 2 * step / np.abs(rise)
        for row in rows[~curves.is_inside(roots)]:
            self.notes[row].add("extrapolated")

    def _bound(self, problems: list[Array]) -> None:
        """Find the ends of the intervals. Each problem is the rows of one curve at one y."""
        brackets: list[Bracket] = []
        for rows in problems:
            for row in rows if len(rows) > 1 else ():
                self.notes[row].add("several solutions")
            if not np.isnan(self.se[rows]).all():
                scanned = self.band.scan(self.cells[rows[0]], self.etas[rows[0]])
                brackets += self._brackets(rows, *scanned)
        if brackets:
            sides, rows, inside, outside = map(np.array, zip(*brackets, strict=True))

            def miss(x: Array, which: Array) -> Array:
                return self.band.miss(self.cells[rows[which]], x, self.etas[rows[which]])

            self.ends[sides, rows] = bracketed_roots(miss, inside, outside)

    def _brackets(self, rows: Array, points: Array, miss: Array) -> list[Bracket]:
        """The ends that are still to be found, given how far the band is from y at some points."""
        roots, curves, brackets = self.roots[rows], self.curves, []
        places = np.searchsorted(points, roots)
        x, miss = np.insert(points, places, roots), np.insert(miss, places, 0.0)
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
