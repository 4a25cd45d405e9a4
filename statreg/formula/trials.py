"""`cbind(successes, failures)`: a binomial response, read as a proportion and its trials."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from statreg.data.frame import Frame
from statreg.errors import InputError, listing
from statreg.formula.nodes import Constant, Node
from statreg.linalg import Array


@dataclass(eq=False)
class Trials(Node):
    """Its value is the share of successes. The trials multiply the rows' weights."""

    args: list[Node]

    def __post_init__(self) -> None:
        if len(self.args) != 2:
            raise InputError(
                f"{self.text} must be cbind(successes, failures). A fit has one response, so fit "
                "each of several by itself."
            )

    def _counts(self, node: Node, frame: Frame) -> Array:
        counts = np.asarray(node.numbers(frame))
        if (
            counts.ndim != (0 if isinstance(node, Constant) else 1)
            or counts.dtype.kind not in "fiu"
        ):
            raise InputError(f"in {self.text}, {node.text} must be one number for each row.")
        if (counts < 0).any():
            raise InputError(
                f"in {self.text}, {node.text} holds {listing(np.unique(counts[counts < 0]), 4)}, "
                "but the successes and the failures are counts from 0 up."
            )
        return counts

    def trials(self, frame: Frame) -> Array:
        successes, failures = (self._counts(node, frame) for node in self.args)
        return successes + failures

    def values(self, frame: Frame) -> Array:
        # A row with no trials gets a share of 0, and is then dropped for its weight.
        successes, trials = self._counts(self.args[0], frame), self.trials(frame)
        with np.errstate(invalid="ignore"):
            return np.where(np.isfinite(trials), successes / (trials + (trials == 0)), np.nan)
