"""The condition number of a design, from the factored inverse of its cross-products."""

import numpy as np

from statreg.linalg import Array
from statreg.linalg.hessian import Hessian
from statreg.solvers.inverse import Inverse


def condition_number(inverse: Inverse, hessian: Hessian, l2: Array, shift: Array) -> float:
    """Belsley's: of the user's columns with the prior's rows, each scaled to length 1."""
    kept, matrix = inverse.kept, inverse.matrix.unshifted(shift)
    # The user's columns are x + shift, of squared length xᵀWx + shift (2 1ᵀWx + shift 1ᵀW1).
    sums = hessian.times(np.eye(1, len(kept))[0])
    squared = hessian.diagonal + l2 + shift * (2 * sums + shift * sums[0])
    lengths = np.sqrt(squared[kept])
    if matrix.base is None:
        values = np.linalg.svd(matrix.left[kept] * lengths[:, None], compute_uv=False)
    else:
        dense = matrix.to_array()[kept][:, kept] * np.outer(lengths, lengths)
        values = np.sqrt(np.abs(np.linalg.eigvalsh(dense)))
    return float(values.max() / values.min()) if len(values) and values.min() else np.nan
