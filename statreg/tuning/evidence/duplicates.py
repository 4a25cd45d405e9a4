"""Rows that were entered more than once, whose shared noise the evidence would take for a curve."""

from __future__ import annotations

import numpy as np

from statreg.linalg import Array
from statreg.linalg.blocks import Block, Source
from statreg.linalg.hashing import hashed, row_hashes

# Repeated rows are looked for among this many distinct rows.
_MOST_PAIRS = 3000
_LEAST_REPEATED = 10
# A row counts as at most this many times the median number of copies.
_MOST_COPIES = 4
# Cohen's kappa above which they are copies: for a response that rarely ties by chance, and if not.
_RARE_TIES, _KAPPA, _COARSE_KAPPA = 0.2, 0.5, 0.95


def repetition(rows: Source) -> float:
    """The design effect of rows that were entered more than once; 1 if ties look like chance.

    Rows that share their predictors are copies if they also share their response far more often
    than other rows do. A coarse response must do so nearly always.
    """
    parts = rows.sum(lambda block: [_patterns(block)])
    x, y, counts = _counted(*map(np.concatenate, zip(*parts, strict=True)))
    group = np.unique(x, return_inverse=True)[1]
    sizes = np.bincount(group, counts)
    tied = sizes[group] > 1
    if (sizes > 1).sum() < _LEAST_REPEATED:
        return 1.0
    # Each distinct row counts once, so that a crowd at one point, such as (0, 0), decides nothing.
    agreement = np.mean((counts - 1)[tied] / (sizes[group] - 1)[tied])
    counts = np.minimum(counts, _MOST_COPIES * np.median(counts))
    chance = np.square(
        np.bincount(np.unique(y, return_inverse=True)[1], counts) / counts.sum()
    ).sum()
    if agreement - chance <= (_KAPPA if chance < _RARE_TIES else _COARSE_KAPPA) * (1 - chance):
        return 1.0
    return float(counts @ counts / counts.sum())


def _patterns(block: Block) -> tuple[Array, Array, Array]:
    x = hashed(row_hashes(block.X) + np.asarray(block.offset + 0.0).view(np.uint64))
    for Z in block.groups:
        x = hashed(x + Z.codes.astype(np.uint64))
    return _counted(x, block.y, np.ones(len(x)))


def _counted(x: Array, y: Array, counts: Array) -> tuple[Array, Array, Array]:
    """The first distinct pairs by the hash x, and their counts: the same for any partitioning."""
    chosen = np.flatnonzero(x <= np.unique(x)[:_MOST_PAIRS][-1])
    chosen = chosen[np.lexsort((y[chosen], x[chosen]))]
    x, y = x[chosen], y[chosen]
    firsts = np.flatnonzero(np.append(True, (x[1:] != x[:-1]) | (y[1:] != y[:-1])))
    counts, firsts = np.add.reduceat(counts[chosen], firsts), firsts[:_MOST_PAIRS]
    return x[firsts], y[firsts], counts[:_MOST_PAIRS]
