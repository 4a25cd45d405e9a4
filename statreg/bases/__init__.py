"""Bases: columns made from a variable, by state that is learnt once from the training data."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from statreg.linalg import Array

if TYPE_CHECKING:
    from statreg.bases.sample import Sample


class Basis:
    """The base class of `poly`, `bs`, `rbf` and your own bases.

    In a formula, `Fourier(x, order=2)` builds `Fourier(order=2)`, calls `learn` once with the
    training values of `x`, and calls `apply` on any rows after that. Keep the state in
    attributes that are numbers, text, lists or arrays, so that fits can be saved.

    Attributes
    ----------
    most_inputs : int
        How many columns it takes, at most.
    penalised : bool
        The columns share one unit and need regularising. They get a Gaussian prior by default,
        are not standardised one by one, and make one row of the summary.
    reach : float
        `predict` warns beyond this share of the training range, past either end of it.
    reads_text, sparse : bool
        The input is text; `apply` returns a SciPy CSR array.

    Examples
    --------
    >>> import numpy as np
    >>> import statreg as sr
    >>> class Hinge(sr.Basis):
    ...     def learn(self, sample):
    ...         self.knot = sample.quantiles(0.5)
    ...     def apply(self, x):
    ...         return np.column_stack([x, np.maximum(x - self.knot, 0)])
    >>> list(sr.fit("y ~ Hinge(x)", sr.datasets.load("sine")).params.index)
    ['Intercept', 'Hinge(x)[1]', 'Hinge(x)[2]']
    """

    most_inputs = 1
    penalised = False
    reach = 0.25
    reads_text = False
    sparse = False
    spans_intercept = False

    def learn(self, sample: Sample) -> None:
        """Set the state from the finite training values."""

    def apply(self, *inputs: Any) -> Any:
        """The columns for some rows of finite inputs: an m×k array, or a vector if k is 1."""
        raise NotImplementedError

    def fields(self, inputs: int) -> list[str] | None:
        """What stands in brackets after each column's name; None for one plain column."""
        with np.errstate(all="ignore"):
            shape = self.apply(*[np.array(["a"] if self.reads_text else [1.0])] * inputs).shape
        return numbered(shape[1]) if len(shape) > 1 else None

    def reaches(self, inputs: int) -> list[float]:
        """`reach` for each input. A cyclic one has no ends to go past, so its own is infinite."""
        return [self.reach] * inputs

    def rounding(self, *inputs: Any) -> Array | None:
        """What float64 lost from `apply`'s columns, if that is known and matters."""
        return None

    def variants(self) -> list[Self]:
        """Bases for the evidence to choose among, smoothest first; none if all is settled."""
        return []

    def stand_in(self) -> Self:
        """A narrower basis that has nearly the same evidence under a ridge, or this one."""
        return self

    def keeps_span(self, with_constant: bool) -> bool:
        """Whether the columns, with or without a constant, span the same functions on any rows.

        If so, cross-validation need not learn the basis again in each fold.
        """
        return False

    def nests_as(self) -> str | None:
        """A name shared by bases of which the narrower are the first columns of the wider."""
        return None

    def describe(self) -> str:
        """Settings worth showing in the summary."""
        return ""


def numbered(count: int, first: int = 1) -> list[str]:
    return [str(number) for number in range(first, first + count)]
