"""Hashes: randomness that depends on the values alone, so that no partitioning can change it."""

import numpy as np

from statreg.linalg import Array
from statreg.linalg.matrix import Matrix


def hashed(keys: Array) -> Array:
    """The SplitMix64 hash of each integer."""
    value = keys.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        value ^= value >> np.uint64(shift)
        value *= np.uint64(factor)
    return value ^ (value >> np.uint64(31))


def row_hashes(X: Matrix) -> Array:
    """Equal for equal rows, wherever they stand. BLAS would round a product by their places."""
    keys, hashes = [*X.dense], np.zeros(X.shape[0], np.uint64)
    if X.sparse is not None:
        keys.append(X.sparse @ np.sqrt(np.arange(2, X.sparse.shape[1] + 2)))
    for key in keys:
        hashes = hashed(hashes + (key + 0.0).view(np.uint64))
    return hashes
