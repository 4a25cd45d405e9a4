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
