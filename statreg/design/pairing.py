"""Blocks that draw on two designs at once, as those of two-stage least squares do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from statreg.design.layout import Design
from statreg.linalg import Array
from statreg.linalg.blocks import Block
from statreg.linalg.matrix import Matrix


@dataclass(frozen=True, eq=False)
class Pairing(ABC):
    """A change to each block, which may use the same rows under an `other` design."""

    other: Design

    @property
    def added(self) -> int:
        """How many dense columns it puts after the design's own."""
        return 0

    @abstractmethod
    def applied(self, own: Block, other: Block) -> Block: ...


@dataclass(frozen=True, eq=False)
class Projection(Pairing):
    """The second stage: each instrumented column D gives way to its fit ZΠ on the `other` design.

    The offset gains (D − ZΠ)β. So the linear predictor and the residuals are the model's own,
    while the columns are those that scores and sandwiches need.
    """

    # The mask of the instrumented columns, their shift, Π, and their β.
    columns: Array
    shift: Array
    slopes: Array
    coef: Array

    def applied(self, own: Block, other: Block) -> Block:
        X, fitted, exact = own.X, other.X.times(self.slopes).T, own.exact
        places = self.columns if X.sparse is None else self.columns[~X.is_sparse]
        offset = own.offset + self.coef @ (X.dense[places] - fitted)
        X = Matrix(X.dense.copy(), X.sparse, X.is_sparse)
        X.dense[places] = fitted
        if exact is not None:
            exact[0][self.columns], exact[1][self.columns] = fitted + self.shift[:, None], 0.0
        return own._replace(X=X, offset=offset)


@dataclass(frozen=True, eq=False)
class Combination(Pairing):
    """The response becomes a y + Xb, in the `other` design's columns and less its offset."""

    a: float
    b: Array

    def applied(self, own: Block, other: Block) -> Block:
        y = other.X.times(self.b)
        if self.a:
            y += self.a * (other.y - other.offset)
        return own._replace(y=y, offset=0.0)


@dataclass(frozen=True, eq=False)
class ControlFunction(Pairing):
    """Some first stages' residuals join the columns: X `picks` − Z `slopes`."""

    picks: Array
    slopes: Array

    @property
    def added(self) -> int:
        return self.picks.shape[1]

    def applied(self, own: Block, other: Block) -> Block:
        X, exact = own.X, own.exact
        residuals = (X.times(self.picks) - other.X.times(self.slopes)).T
        is_sparse = None if X.sparse is None else np.pad(X.is_sparse, (0, self.added))
        if exact is not None:
            exact = np.vstack([exact[0], residuals]), np.vstack([exact[1], 0 * residuals])
        X = Matrix(np.vstack([X.dense, residuals]), X.sparse, is_sparse)
        return own._replace(X=X, exact=exact)
