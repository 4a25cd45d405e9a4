"""The random terms' covariances, and the coordinates in which they are searched for.

All the terms' covariances are the blocks of one small matrix Σ, over the dispersion. It is held as
its principal axes U and standard deviations λ, and a step is a lower triangle δ:

    Σ(δ) = ΛΛᵀ,    Λ = U (diag λ + δ).

Any δ gives a covariance, so there are no bounds, and a singular Σ is an ordinary minimum. The axes
are found again after each step, largest first, which keeps δ well conditioned near such a Σ.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from statreg.linalg import Array

# Stands for a standard deviation of zero, at which the gradient in Σ could not be recovered.
NO_SD = 1e-15


@dataclass(frozen=True, eq=False)
class Entries:
    """The entries of Σ that are free: the lower triangles of its `blocks`."""

    blocks: tuple[slice, ...]

    @cached_property
    def places(self) -> tuple[Array, Array]:
        """Their rows and columns."""
        found = [
            (i, j)
            for block in self.blocks
            for i in range(block.start, block.stop)
            for j in range(block.start, i + 1)
        ]
        rows, columns = np.array(found).T
        return rows, columns

    def __len__(self) -> int:
        return len(self.places[0])

    @cached_property
    def basis(self) -> Array:
        """∂Σ/∂entry, for each entry."""
        (rows, columns), width = self.places, self.blocks[-1].stop
        basis, each = np.zeros((len(self), width, width)), np.arange(len(self))
        basis[each, rows, columns] = basis[each, columns, rows] = 1.0
        return basis

    def gradient(self, matrix: Array) -> Array:
        """A gradient in the entries, from the symmetric one in Σ."""
        rows, columns = self.places
        return matrix[rows, columns] * (2 - (rows == columns))

    def triangle(self, step: Array) -> Array:
        matrix = np.zeros((self.blocks[-1].stop,) * 2)
        matrix[self.places] = step
        return matrix


@dataclass(frozen=True, eq=False)
class Variances:
    """Σ = U diag(λ²) Uᵀ."""

    entries: Entries
    axes: Array
    sds: Array

    @classmethod
    def of_root(cls, entries: Entries, root: Array) -> Variances:
        axes, sds = np.eye(len(root)), np.abs(root.diagonal())
        for block in entries.blocks:
            if block.stop - block.start > 1:
                axes[block, block], sds[block], _ = np.linalg.svd(root[block, block])
        return cls(entries, axes, np.maximum(sds, NO_SD))

    @cached_property
    def root(self) -> Array:
        return self.axes * self.sds

    @cached_property
    def matrix(self) -> Array:
        return self.root @ self.root.T

    def _moved_root(self, step: Array) -> Array:
        return self.root + self.axes @ self.entries.triangle(step)

    def moved(self, step: Array) -> Variances:
        return Variances.of_root(self.entries, self._moved_root(step)) if step.any() else self

    def slopes(self, gradient: Array, step: Array) -> Array:
        """The gradient in δ at a step from here, given the gradient in Σ there."""
        return 2 * (self.axes.T @ gradient @ self._moved_root(step))[self.entries.places]

    def curvature(self, gradient: Array, hessian: Array) -> Array:
        """The Hessian in δ, from the gradient in Σ and the Hessian in its entries.

        Any later rows and columns are other parameters', and are carried along.
        """
        (rows, columns), count = self.entries.places, len(self.entries)
        axes, root = self.axes[:, rows], self.root[:, columns]
        jacobian = axes[rows] * root[columns] + root[rows] * axes[columns]
        curvature = hessian.copy()
        curvature[:count] = jacobian.T @ curvature[:count]
        curvature[:, :count] = curvature[:, :count] @ jacobian
        # Σ is quadratic in δ, through δδᵀ.
        curvature[:count, :count] += 2 * (axes.T @ gradient @ axes) * (columns[:, None] == columns)
        return curvature
