"""Matrices and factorisations. Nothing here knows of frames, families or priors."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]
# One value for each row, or one for all of them.
PerRow: TypeAlias = Array | float

EPSILON = float(np.finfo(float).eps)
