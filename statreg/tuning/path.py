"""The record of a search for a strength."""

from __future__ import annotations

from typing import NamedTuple

from statreg.linalg import Array


class Path(NamedTuple):
    """The strengths tried, strongest first; their scores; and a row of `coefs` for each."""

    by: str
    lams: Array
    scores: Array
    # The scores' standard errors; NaN for the evidence.
    errors: Array
    coefs: Array
    chosen: int
    # How the rows were split, if declared dependence set the folds.
    folds: str = ""

    @property
    def lam(self) -> float:
        return float(self.lams[self.chosen])
