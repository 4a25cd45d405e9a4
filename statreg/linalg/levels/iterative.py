"""Conjugate gradients for a singular system with several right sides, and a sparse fallback."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy import sparse as sp

from statreg.linalg import TINY, Array

Operator = Callable[[Array], Array]

# On a singular system, steps past the limit of rounding diverge. They end at this rise in ‖r‖².
_DIVERGED = 1e12
# The share of each level's weight that is added to the diagonal, so that SuperLU meets no zero.
# With less, rounding along the null space would swamp the residual.
_REGULARISATION = 1e-7


class Iterate(NamedTuple):
    """A solution for each column, and the mask of those that are as good as was asked."""

    solution: Array
    solved: Array


def conjugate_gradients(
    times: Operator,
    precondition: Operator,
    values: Array,
    *,
    tolerances: Array,
    floors: Array,
    scales: Array,
    steps: int,
) -> Iterate:
    """Solve Sx = b for each column b of `values`, to an error √(eᵀSe) within its tolerance.

    A small residual r is not enough: on a weakly connected graph it can hide a large error. But
    eᵀSe ≤ rᵀM⁻¹r / λ, for the least eigenvalue λ of M⁻¹S that is not zero, and the steps' own
    coefficients estimate λ (Lanczos). A column also stops when Σ scales r² is down to the square
    of its floor, which is rounding.
    """
    best, solved = np.zeros(values.shape), np.zeros(values.shape[1], bool)
    least = np.full(len(solved), np.inf)
    lengths, ratios = np.zeros((2, steps + 1, len(solved)))
    eigenvalues = np.ones(len(solved))
    moving = np.arange(len(solved))
    solution, residual, direction = best.copy(), values.copy(), best.copy()
    before = np.ones(len(solved))
    for step in range(steps + 1):
        preconditioned = precondition(residual)
        square = _dots(residual, preconditioned)
        better = square < least[moving]
        best[:, moving[better]], least[moving[better]] = solution[:, better], square[better]
        for column in moving[square <= tolerances[moving] ** 2 * eigenvalues[moving]]:
            eigenvalues[column] = _least_ritz_value(lengths[:step, column], ratios[1:step, column])
            solved[column] = least[column] <= tolerances[column] ** 2 * eigenvalues[column]
        solved[moving] |= scales @ np.square(residual) <= floors[moving] ** 2
        going = ~solved[moving] & (square < _DIVERGED * least[moving])
        if step == steps or not going.any():
            break
        ratios[step, moving] = square / before
        direction = preconditioned + direction * ratios[step, moving]
        if not going.all():
            moving, square = moving[going], square[going]
            solution, residual, direction = (a[:, going] for a in (solution, residual, direction))
        product = times(direction)
        curvature = _dots(direction, product)
        length = np.divide(square, curvature, out=np.zeros(len(square)), where=curvature > 0)
        solution += direction * length
        residual -= product * length
        lengths[step, moving], before = length, square
    return Iterate(best, solved)


def _dots(first: Array, second: Array) -> Array:
    return np.einsum("ij,ij->j", first, second)


def _least_ritz_value(lengths: Array, ratios: Array) -> float:
    """The least eigenvalue of the Lanczos matrix of these steps, and at most 1."""
    if not len(lengths):
        return TINY  # nothing is known before the first step
    inverse = 1 / np.maximum(lengths, TINY**0.25)
    diagonal = inverse + np.append(0.0, ratios * inverse[:-1])
    beside = np.sqrt(ratios) * inverse[:-1]
    least = linalg.eigvalsh_tridiagonal(diagonal, beside, "i", (0, 0))[0]
    return float(np.clip(least, TINY, 1.0))


def factorisation_cost(matrix: Any) -> tuple[float, float]:
    """Bounds on the cells and products of a sparse Cholesky factor, by the better of two orders.

    A graph that is slow to iterate on has a narrow band, as a chain or a map does, or else narrow
    branches, as a tree of cliques does. One that is well mixed would fill in completely.
    """
    matrix = sp.csr_array(matrix + sp.eye_array(matrix.shape[0]))
    widths = min(_band_widths(matrix), _branch_widths(matrix), key=lambda each: each @ each)
    return float(widths.sum()), float(widths @ widths)


def _band_widths(graph: Any) -> Array:
    """The envelope in the reverse Cuthill-McKee order."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    places = np.argsort(reverse_cuthill_mckee(graph, symmetric_mode=True))
    return 1.0 + places - np.minimum.reduceat(places[graph.indices], graph.indptr[:-1])


def _branch_widths(graph: Any) -> Array:
    """The edges that leave each branch of a depth-first tree, which is eliminated leaves first."""
    from scipy.sparse.csgraph import connected_components, depth_first_order

    # One search reaches every connected set once their first nodes are chained.
    firsts = np.unique(connected_components(graph, directed=False)[1], return_index=True)[1]
    chain = sp.csr_array((np.ones(len(firsts) - 1), (firsts[:-1], firsts[1:])), graph.shape)
    order, parents = depth_first_order(abs(graph) + chain, 0)
    places, starts = np.argsort(order), graph.indptr[:-1]
    # Each edge joins a node to an ancestor, and is open from the one up to the other.
    is_upward = np.sign(places.repeat(np.diff(graph.indptr)) - places[graph.indices])
    leaving, parent_of = np.add.reduceat(is_upward, starts).tolist(), parents.tolist()
    for node in order[:0:-1].tolist():
        leaving[parent_of[node]] += leaving[node]
    return 1.0 + np.array(leaving)


def factorised(matrix: Any, totals: Array) -> Operator:
    """Nearly the inverse of a singular sparse matrix, by SuperLU, to serve as a preconditioner."""
    from scipy.sparse.linalg import splu

    raised = matrix + sp.diags_array(np.where(totals > 0, _REGULARISATION * totals, 1.0))
    options = {"SymmetricMode": True}
    return splu(sp.csc_array(raised), "MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options=options).solve


def spanning_tree(laplacian: Any) -> Any:
    """A graph's Laplacian with only its diagonal and its heaviest spanning tree (Vaidya 1991).

    That factorises with no fill, and is exact on the thin branches that make iteration slow.
    """
    from scipy.sparse.csgraph import minimum_spanning_tree

    # An edge's entry is minus its weight.
    tree = sp.csr_array(minimum_spanning_tree(sp.csr_matrix(sp.triu(laplacian, 1))))
    return tree + tree.T + sp.diags_array(laplacian.diagonal())
