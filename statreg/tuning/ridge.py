"""A ridge's path under Gaussian noise: exact leave-one-out, and the evidence."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from statreg.errors import InputError
from statreg.linalg import Array
from statreg.linalg.blocks import Block, Source
from statreg.solvers.hessian import cross_products, origin
from statreg.solvers.inverse import invert
from statreg.tuning.evidence.reml import Dispersion, Evidence, VarianceModel
from statreg.tuning.path import Path
from statreg.tuning.spectrum import Spectrum

# Past this size, a few factorisations cost less than one eigendecomposition.
MOST_SPECTRAL = 1500
# Strengths lie on a grid of this many to a power of ten.
_PER_DECADE = 10
# Closer to 1 than this, a leverage is 1: the row has a coefficient to itself.
NO_SLACK = 1e-9


def has_spectrum(rows: Source, unit: Array) -> bool:
    tuned = int(np.count_nonzero(unit))
    return min(tuned, rows.n if rows.wide else tuned) <= MOST_SPECTRAL


def typical_strength(diagonal: Array, unit: Array) -> float:
    """The λ that halves the coefficient of a typical column."""
    return float(np.median(diagonal[unit > 0] / unit[unit > 0])) or 1.0


def spectrum_of(rows: Source, unit: Array, others: Array) -> Spectrum:
    return Spectrum(cross_products(rows), unit, others, rows.absorbed, rows.n)


def evidence_path(
    rows: Source, unit: Array, others: Array, lam: float, dispersion: Dispersion, spectral: bool
) -> Path:
    """The evidence for the penalty `others` + λ `unit`, on each side of the chosen `lam`."""
    if spectral:
        spectrum, lams = spectrum_of(rows, unit, others), lam * np.logspace(4, -4, 33)
        scores, steps = spectrum.log_evidence(lams, dispersion), spectrum.steps(lams)
    else:
        lams, model = lam * np.logspace(0.5, -0.5, 3), VarianceModel.of_ridge(unit, 0.0)
        evidence = Evidence(cross_products(rows), rows.n, model, others, dispersion, rows.absorbed)
        points = [evidence.at(theta) for theta in -np.log(lams)[:, None]]
        scores = np.array([point.log_evidence for point in points])
        steps = np.array([point.step for point in points])
    errors = np.full(len(lams), np.nan)
    return Path("evidence", lams, scores, errors, origin(rows) + steps, len(lams) // 2)


def by_leave_one_out(rows: Source, unit: Array, others: Array, guess: Callable[[], float]) -> Path:
    """Minimise the exact leave-one-out error. `guess` gives a start, if one is needed."""
    if not has_spectrum(rows, unit):
        return _by_factorising(rows, unit, others, guess())
    spectrum = spectrum_of(rows, unit, others)
    low, high = np.round(_PER_DECADE * np.log10(spectrum.bounds())).astype(int)
    low = max(low, round(_PER_DECADE * np.log10(1e-10 * spectrum.size)))
    # One pass scores the whole range coarsely, and finely near the evidence's choice.
    grid = np.arange(high, low - 1, -1)
    near = int(grid[spectrum.log_evidence(10 ** (grid / _PER_DECADE), Dispersion()).argmax()])
    wanted = {*range(high, low - 1, -_PER_DECADE), *range(near - 7, near + 8)}
    found: dict[int, Array] = {}
    while steps := sorted(step for step in wanted - found.keys() if low <= step <= high):
        errors = _leave_one_out(rows, spectrum, 10 ** (np.array(steps) / _PER_DECADE))
        found.update(zip(steps, errors, strict=True))
        best = min(found, key=lambda step: (found[step][0], -step))
        settled = {best - 1, best + 1} <= found.keys()
        wanted = set() if settled else set(range(best - _PER_DECADE, best + _PER_DECADE + 1))
    steps = sorted(found, reverse=True)
    lams, table = 10 ** (np.array(steps) / _PER_DECADE), np.array([found[step] for step in steps])
    coefs = origin(rows) + spectrum.steps(lams)
    return Path("loo", lams, table[:, 0], table[:, 1], coefs, steps.index(best))


def _leave_one_out(rows: Source, spectrum: Spectrum, lams: Array) -> Array:
    shrinkage, base = spectrum.shrinkage(lams).T, origin(rows) + spectrum.base
    slopes, others, directions = shrinkage * spectrum.signal, spectrum.others, spectrum.directions

    def sums(block: Block) -> Array:
        Z = block.X.times(directions).T
        residual = (block.y - block.eta(base)) - slopes @ Z
        slack = 1 - block.w * others.quadratic(block.X)
        Z *= Z
        return _held_out_sums(residual, slack - (shrinkage @ Z) * block.w, block, slack)

    return _mean_and_error(rows.sum(sums), rows.n)


def _held_out_sums(residual: Array, slack: Array, block: Block, most_slack: Array) -> Array:
    """Σ w, Σ w e² and Σ (w e²)², for e = r / (1 − leverage), with a row for each strength."""
    # A row that an unpenalised column fits alone cannot be predicted at any strength.
    weights = block.w * (most_slack > NO_SLACK)
    errors = np.square(residual / np.maximum(slack, 1e-15)) * weights
    columns = np.sum(weights), errors.sum(axis=-1), np.einsum("...i,...i->...", errors, errors)
    return np.stack(np.broadcast_arrays(*columns), axis=-1)


def _mean_and_error(sums: Array, count: int) -> Array:
    weight, first, second = sums.T
    if not np.all(weight):
        raise InputError("the unpenalised terms fit every row exactly, so lambda cannot be learnt.")
    return (
        np.array([first, np.sqrt(np.maximum(second - first**2 / count, 0))]).T / weight[..., None]
    )


def _by_factorising(rows: Source, unit: Array, others: Array, guess: float) -> Path:
    """Walk downhill from a guess, with a factorisation for each strength."""
    sums, base = cross_products(rows), origin(rows)
    hessian = sums.hessian.explicit() if rows.wide and rows.p < 1.6 * rows.n else sums.hessian
    found: dict[float, tuple[float, float, Array]] = {}

    def score(exponent: float) -> float:
        if (exponent := round(exponent, 6)) not in found:
            l2 = others + 10**exponent * unit
            matrix = invert(hessian, l2, rows.absorbed).matrix
            step = matrix.times(sums.gradient)

            def held_out(block: Block) -> Array:
                slack = 1 - block.w * matrix.quadratic(block.X)
                return _held_out_sums(block.y - block.eta(base + step), slack, block, slack)

            value, error = _mean_and_error(rows.sum(held_out), rows.n)
            found[exponent] = value, error, base + step
        return found[exponent][0]

    typical = typical_strength(sums.hessian.diagonal, unit)
    best = _downhill(score, round(np.log10(guess or typical), 1), 0.2 if guess else 0.8)
    exponents = sorted(found, reverse=True)
    scores, errors, coefs = map(np.array, zip(*(found[e] for e in exponents), strict=True))
    return Path("loo", 10 ** np.array(exponents), scores, errors, coefs, exponents.index(best))


def _downhill(score: Callable[[float], float], start: float, step: float) -> float:
    """Step to a lower neighbour while there is one, and else shorten the step."""
    middle = start
    for _ in range(16):
        lower = (
            at
            for at in (middle + step, middle - step)
            if score(at) < score(middle) - 1e-9 * abs(score(middle))
        )
        better = next(lower, None)
        if better is not None:
            middle = round(better, 6)
        elif step > 0.2:
            step /= 2
        else:
            break
    return middle
