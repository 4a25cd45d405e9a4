"""A smooth term's prior, and the few columns that carry it once θ is known."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import linalg

from statreg.bases import numbered
from statreg.bases.curve import level_features
from statreg.bases.polynomial import Polynomial
from statreg.bases.smooth import Smooth
from statreg.design.layout import Design
from statreg.design.runs import Mixing
from statreg.linalg import Array
from statreg.linalg.hessian import ExplicitHessian
from statreg.tuning.groups import Group
from statreg.tuning.reml import VarianceModel

# Atoms overlap, so each keeps this share of its own information as prior precision.
FLOOR = 1e-9
# The directions that are dropped would together have had at most this many degrees of freedom.
_MOST_DROPPED = 0.02
# An atom with less than this of a degree of freedom is left out.
_NEGLIGIBLE = 5e-4
# The second start has this much more log variance throughout.
_ROUGHER = 4.0
# A polynomial of degree k has the variance of the bumps this many levels finer than log₂ k, as it
# is that steep at its ends; and its log variance is this much less again.
_POLYNOMIAL_LEVEL, _POLYNOMIAL_OFFSET = 1.5, -3.0


class Reduced(NamedTuple):
    """A smooth's final columns in each cell. Past a cell's `free` ones, the precision is `lam`."""

    mixings: list[Mixing]
    free: list[int]
    lam: float
    # Each cell's penalised columns, as combinations of its atoms.
    of_atoms: list[Array]


class SmoothTerm:
    """A smooth in each of its term's cells: one, or one for each column that it is crossed with.

    `places` gives each of the design's columns its place in the Hessians that are passed.
    """

    def __init__(self, group: Group, design: Design, places: Array, nobs: int) -> None:
        self.group, self.design = group, design
        *polynomials, self.term = (design.terms[at] for at in group.terms)
        assert isinstance(self.term.basis, Smooth)
        basis = self.term.basis
        self.place = next(at for at in self.term.variables if design.variables[at].basis is basis)
        self.cells: Array = places[self.term.columns].reshape(
            -1, len(basis.fields(len(basis.axes)))
        )
        self.dictionary = basis.dictionary(nobs / len(self.cells))
        # The design's columns for the polynomial's degrees from 2 up: their cell, degree and size.
        self.powers, self._cell, self._degree, self._size = np.zeros((4, 0), int)
        for term in polynomials:
            self._take_polynomial(term.columns)

    def _take_polynomial(self, columns: slice) -> None:
        cells, degrees = list[Array](), list[Array]()
        for run in self.design.runs_in(columns):
            bases = [self.design.variables[part.variable].basis for part in run.parts]
            at = next(at for at, basis in enumerate(bases) if getattr(basis, "bounds", None))
            indices = np.indices([len(part.names) for part in run.parts[::-1]])[::-1]
            degree, basis = indices[at].ravel() + 1, bases[at]
            first = max((cell.max() + 1 for cell in cells), default=0)
            cell = np.empty(len(degree), int)
            cell[np.argsort(degree, kind="stable")] = np.arange(len(degree)) % (degree == 1).sum()
            cells.append(first + cell)
            degrees.append(degree)
        assert isinstance(basis, Polynomial)
        cell, degree = np.concatenate(cells), np.concatenate(degrees)
        higher = degree > 1
        self.powers = columns.start + np.flatnonzero(higher)
        self._cell, self._degree = cell[higher] % len(self.cells), degree[higher]
        self._size = basis.bends()[self._degree - 1]

    def _weights(self, hessian: ExplicitHessian) -> list[tuple[Array, Array]]:
        """For each cell, its cross-products and its columns' weighted sums."""
        grams = [hessian.part(cell, cell) for cell in self.cells]
        return [(gram, gram @ self.dictionary.lines[:, 0]) for gram in grams]

    def model(self, columns: Array, hessian: ExplicitHessian, nobs: int) -> VarianceModel:
        """For the `columns` that hold each cell's atoms, and then the polynomial's degrees.

        Cells share θ, and each departs from it by parameters of its own.
        """
        dictionary, cells = self.dictionary, len(self.cells)
        atoms, shared = dictionary.features.shape
        powers = np.zeros((len(self.powers), shared))
        powers[:, :3] = level_features(np.log2(self._degree) + _POLYNOMIAL_LEVEL)
        features = np.vstack([np.tile(dictionary.features, (cells, 1)), powers])
        mean, sd, start = dictionary.mean, dictionary.sd, dictionary.start
        if cells > 1:
            cell = np.append(np.arange(cells).repeat(atoms), self._cell)
            own = features[:, None, : len(dictionary.group_sd)] * np.eye(cells)[cell, :, None]
            features = np.hstack([features, own.reshape(len(features), -1)])
            sd = np.append(sd, np.tile(dictionary.group_sd, cells))
            mean, start = (np.pad(values, (0, len(sd) - shared)) for values in (mean, start))
        # Variances are over the noise's in an average row, whatever the weights' unit.
        weight = sum(sums @ dictionary.lines[:, 0] for _, sums in self._weights(hessian)) / nobs
        offset = np.append(np.zeros(cells * atoms), _POLYNOMIAL_OFFSET - 2 * np.log(self._size))
        offset -= np.log(weight or 1.0)
        floor, negligible = np.full(len(offset), FLOOR), np.full(len(offset), _NEGLIGIBLE)
        rough = start + _ROUGHER * (np.arange(len(start)) == 0)
        return VarianceModel(columns, offset, features, mean, sd, start, rough, floor, negligible)

    def reduced(self, hessian: ExplicitHessian, precisions: Array, lines_kept: Array) -> Reduced:
        """The final columns, from each cell's atoms' precisions and the lines that it keeps."""
        dictionary, weights = self.dictionary, self._weights(hessian)
        constant = dictionary.lines[:, 0]
        means = sum(sums for _, sums in weights)
        total = float(means @ constant) or 1.0
        found = [
            self._principal(gram, float(sums @ constant), 1 / l2)
            for (gram, sums), l2 in zip(weights, precisions, strict=True)
        ]
        # Columns are scaled so that λ is the noise's variance over the curve's.
        lam = total / max(sum(size for _, _, size in found), 1e-12)
        blocks, fields = [], []
        slopes = len(lines_kept[0]) - 1
        names = np.array(
            ["level", *(["slope"] if slopes == 1 else [f"slope {k}" for k in numbered(slopes)])]
        )
        for (curves, _, _), kept in zip(found, lines_kept, strict=True):
            block = np.hstack([dictionary.lines, curves * lam**0.5])
            # All cells are centred on all the rows, so that other terms compare them like for like.
            block[:, 1:] -= np.outer(constant, means @ block[:, 1:] / total)
            blocks.append(block[:, np.append(kept, np.ones(curves.shape[1], bool))])
            fields.append([*map(str, names[kept]), *numbered(curves.shape[1])])
        mixings, at = [], 0
        for run in self.design.runs_in(self.term.columns):
            count = (run.columns.stop - run.columns.start) // len(constant)
            mixings.append(Mixing(blocks[at : at + count], fields[at : at + count]))
            at += count
        of_atoms = [combinations * lam**0.5 for _, combinations, _ in found]
        return Reduced(mixings, lines_kept.sum(axis=1).tolist(), lam, of_atoms)

    def _principal(
        self, gram: Array, weight: float, variances: Array
    ) -> tuple[Array, Array, float]:
        """Functions with independent N(0, 1) priors that are orthogonal on the data, the largest
        first (Demmler and Reinsch's basis); their combinations of atoms; their sum of squares.

        Those that matter only in a gap in the data are kept too, for the sake of the band there.
        """
        dictionary = self.dictionary
        lines, atoms = dictionary.lines, dictionary.atoms
        # The lines have no prior, so taking them out of the atoms changes no fit.
        lines = lines / (np.sqrt(np.einsum("ij,ij->j", lines, gram @ lines)) + 1e-150)
        slopes = linalg.pinvh(lines.T @ gram @ lines, rtol=1e-10) @ ((gram @ lines).T @ atoms)
        atoms, both = atoms - lines @ slopes, gram + weight * dictionary.even_gram
        sizes = np.einsum("ij,ij->j", atoms, both @ atoms) * variances
        used = np.flatnonzero(sizes >= min(_NEGLIGIBLE, sizes.max()))
        sd = np.sqrt(variances[used])
        curves = atoms[:, used] * sd
        values, vectors = np.linalg.eigh(curves.T @ both @ curves)
        dropped = np.searchsorted(np.cumsum(np.maximum(values, 0)), _MOST_DROPPED)
        vectors = vectors[:, min(dropped, len(values) - 1) :]
        curves = curves @ vectors
        values, turn = np.linalg.eigh(-curves.T @ gram @ curves)
        curves, vectors = curves @ turn, vectors @ turn
        # An eigenvector's sign is arbitrary, and must not depend on rounding.
        signs = np.where(np.sqrt(np.arange(1, len(used) + 1)) @ vectors < 0, -1.0, 1.0)
        curves, vectors = curves * signs, vectors * signs
        if dictionary.remainder:
            lost = np.square(atoms) @ variances - np.square(curves).sum(axis=1)
            curves = np.hstack([curves, dictionary.remainder(variances, lost)])
        combinations = np.zeros((len(variances), curves.shape[1]))
        combinations[used, : len(signs)] = sd[:, None] * vectors
        return curves, combinations, float(-values.sum())
