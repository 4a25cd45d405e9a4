"""Matrices and factorisations. Nothing here knows of frames, families or priors."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]
# One value for each row, or one for all of them.
PerRow: TypeAlias = Array | float

EPSILON = float(np.finfo(float).eps)
# The share of a long sum that may be rounding.
SUM_ROUNDING = 1e-12
# Stands for zero in a divisor or a logarithm.
TINY = 1e-300
# Below this share of the largest, an eigenvalue of cross-products is rounding.
NULL_EIGENVALUE = 1e-14


def is_per_row(values: Any) -> bool:
    """Whether a `PerRow` has a value for each row. `np.ndim` would make an array of a number."""
    return getattr(values, "ndim", 0) > 0
