"""What the layers above ask of a model's rows, wherever those are kept."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from copy import copy
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from statreg.bases.sample import Sample
from statreg.design.layout import Design
from statreg.design.pairing import Pairing
from statreg.linalg import Array, PerRow
from statreg.linalg.blocks import Block, Source, total
from statreg.linalg.matrix import Matrix

T = TypeVar("T")

Ranges = dict[str, tuple[float, float]]
# A block's new response and weights.
NewResponse = Callable[[Block], tuple[Array, PerRow]]


class ModelRows(Source):
    """A source of blocks that also knows its design and the data that it reads."""

    design: Design
    frame: Any
    pairing: Pairing | None = None
    # The weights are inverse chances of being sampled.
    is_sampled = False
    # How many times as much such weights make a mean vary: Kish's nΣw² / (Σw)².
    design_effect = 1.0
    # How many of these rows each of the `distinct` ones stands for.
    copies: Any = 1.0

    @property
    def distinct(self) -> Any:
        """One row for each of the data's. Only under frequency weights are there more."""
        return self

    def weight_sums(self) -> tuple[float, float]:
        """Σw and Σw²."""
        return self.sum(lambda b: (total(b.w, len(b.y)), total(np.square(b.w), len(b.y))))

    @property
    def first_copies(self) -> Any:
        """The places of the `distinct` rows among these."""
        return slice(None)

    def _adopt(self, design: Design) -> None:
        self.design, self.shift, self.largest_factor = design, design.shift, design.largest_factor
        self.has_intercept, self.is_sparse = design.has_intercept, design.is_sparse
        self.effects = design.effects
        if self.pairing and self.pairing.added:
            added = 0, self.pairing.added
            self.shift, self.is_sparse = np.pad(self.shift, added), np.pad(self.is_sparse, added)
            if self.largest_factor is not None:
                self.largest_factor = np.pad(self.largest_factor, added)

    def with_design(self, design: Design) -> Self:
        """The same rows under a design that differs in a basis's state or a factor's contrasts."""
        other = self.fresh()
        other.pairing = self.pairing if design is self.design else None
        other._adopt(design)
        return other

    def paired(self, pairing: Pairing | None) -> Self:
        """The same rows with each block changed by a pairing, in place of any earlier one."""
        if pairing is self.pairing:
            return self
        other = self.fresh()
        other.pairing = pairing
        other._adopt(self.design)
        return other

    def with_effects(self, effects: Any) -> Self:
        return (
            self if effects is self.effects else self.with_design(self.design.with_effects(effects))
        )

    def under_prior(self) -> Self:
        """The same rows, `wide` if they have many columns: only a prior lets them be."""
        other = self.fresh()
        other.wide = self.is_wide()
        return other

    def with_frame(self, frame: Any) -> Self:
        """The same rows, of a frame that has gained columns."""
        other = copy(self)
        other.frame = frame
        return other

    @abstractmethod
    def with_response(self, change: NewResponse) -> Self:
        """The same rows with no offset, and the response and weights that each block yields."""

    @abstractmethod
    def with_learnt_shift(self) -> Self:
        """The same rows, with the design's shift and the response's centre taken from them."""

    @abstractmethod
    def sum_parts(self, function: Callable[[Any], T]) -> T:
        """One pass: `add` the function's results on the `Rows` of each partition."""

    @abstractmethod
    def sums(self, designs: list[Design], function: Callable[[int, Block], T]) -> list[T]:
        """`sum` under each of several designs; the function also gets the design's place."""

    @abstractmethod
    def cluster_sums(self, columns: tuple[str, ...], scores: Callable[[Block], Array]) -> Matrix:
        """For each cluster, the sum of its rows of X, each times its score."""

    @abstractmethod
    def sum_with_clusters(self, column: str, function: Callable[[Block, Array], T]) -> T:
        """`sum`, where the function also gets a hash of each row's cluster."""

    @abstractmethod
    def input_sample(self, place: int, chosen: slice = slice(None)) -> Sample:
        """Some inputs of a variable's basis, in these rows alone."""

    @abstractmethod
    def ranges(self) -> Ranges:
        """The least and greatest value of each numeric input."""

    @abstractmethod
    def series(self, function: Callable[[Block], Array]) -> pd.Series:
        """A value for each row, with the data's index."""

    @abstractmethod
    def unshifted(self) -> Array:
        """The model matrix, as the user defined it."""

    @property
    @abstractmethod
    def is_weighted(self) -> bool:
        """Whether each row has its own weight."""

    @property
    @abstractmethod
    def index(self) -> pd.Index:
        """The data's labels for these rows."""
