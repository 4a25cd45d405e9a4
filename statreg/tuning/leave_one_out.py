"""A ridge's strength under Gaussian noise, by exact leave-one-out."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from statreg.errors import InputError
from statreg.linalg import Array
from statreg.linalg.blocks import Block, Source
from statreg.linalg.factored import LEVERAGE_TOLERANCE, one_minus_leverage
from statreg.solvers.inverse import invert
from statreg.tuning.path import Path
from statreg.tuning.reml import Dispersion
from statreg.tuning.spectrum import Spectrum, has_spectrum, typical_strength

# Strengths lie on a grid of this many to a power of ten.
_PER_DECADE = 10
# Steps of that grid, on each side of the evidence's choice, in which the least usually lies.
_NEAR = 7
# With a factorisation for each strength: the steps in decades, and the most that are taken.
_SHORT_STEP, _LONG_STEP, _MOST_STEPS = 0.2, 0.8, 16
# A smaller relative gain than this is rounding.
_LEAST_GAIN = 1e-9
# Rounding can take 1 − h to zero or below, where the error should be large but finite.
_LEAST_DIVISOR = 1e-15
# Up to this many columns for each row, the p×p system is cheaper than the n×n one.
_PRIMAL_RATIO = 1.6


def by_leave_one_out(rows: Source, unit: Array, others: Array, guess: Callable[[], float]) -> Path:
    """Minimise the exact leave-one-out error. `guess` gives a start, if one is needed."""
    if not has_spectrum(rows, unit):
        return _by_factorising(rows, unit, others, guess())
    spectrum = Spectrum(rows.cross_products, unit, others, rows.largest_factor, rows.n)
    low, high = np.round(_PER_DECADE * np.log10(spectrum.bounds())).astype(int)
    # One pass scores the whole range coarsely, and finely near the evidence's choice.
    grid = np.arange(high, low - 1, -1)
    near = int(grid[spectrum.log_evidence(10 ** (grid / _PER_DECADE), Dispersion()).argmax()])
    wanted = {*range(high, low - 1, -_PER_DECADE), *range(near - _NEAR, near + _NEAR + 1)}
    found: dict[int, Array] = {}
    while steps := sorted(step for step in wanted - found.keys() if low <= step <= high):
        errors = _leave_one_out(rows, spectrum, 10 ** (np.array(steps) / _PER_DECADE))
        found.update(zip(steps, errors, strict=True))
        best = min(found, key=lambda step: (found[step][0], -step))
        settled = {best - 1, best + 1} <= found.keys()
        wanted = set() if settled else set(range(best - _PER_DECADE, best + _PER_DECADE + 1))
    steps = sorted(found, reverse=True)
    lams, table = 10 ** (np.array(steps) / _PER_DECADE), np.array([found[step] for step in steps])
    coefs = rows.origin + spectrum.steps(lams)
    return Path("loo", lams, table[:, 0], table[:, 1], coefs, steps.index(best))


def _leave_one_out(rows: Source, spectrum: Spectrum, lams: Array) -> Array:
    """Errors and their SEs by strength. For Z = X directions, hᵢ = h⁰ᵢ + wᵢ Σⱼ Zᵢⱼ² shrinkageⱼ."""
    shrinkage, base = spectrum.shrinkage(lams).T, rows.origin + spectrum.base
    slopes, others, directions = shrinkage * spectrum.signal, spectrum.others, spectrum.directions

    def sums(block: Block) -> Array:
        Z = block.X.times(directions).T
        residual = (block.y - block.eta(base)) - slopes @ Z
        limit = one_minus_leverage(others, block.X, block.w)  # 1 − h⁰, as λ grows without bound
        Z *= Z
        return _held_out_sums(residual, limit - (shrinkage @ Z) * block.w, block, limit)

    return _mean_and_error(rows.sum(sums), rows.n)


def _held_out_sums(residual: Array, one_minus_h: Array, block: Block, limit: Array) -> Array:
    """Σ w, Σ w e² and Σ (w e²)², for e = r / (1 − leverage), with a row for each strength."""
    # A row that an unpenalised column fits alone cannot be predicted at any strength.
    weights = block.w * (limit > LEVERAGE_TOLERANCE)
    errors = np.square(residual / np.maximum(one_minus_h, _LEAST_DIVISOR)) * weights
    columns = np.sum(weights), errors.sum(axis=-1), np.einsum("...i,...i->...", errors, errors)
    return np.stack(np.broadcast_arrays(*columns), axis=-1)


def _mean_and_error(sums: Array, count: int) -> Array:
    weight, first, second = sums.T
    if not np.all(weight):
        raise InputError("the unpenalised terms fit every row exactly, so lambda cannot be chosen.")
    spread = np.sqrt(np.maximum(second - first**2 / count, 0))
    return np.array([first, spread]).T / weight[..., None]


def _by_factorising(rows: Source, unit: Array, others: Array, guess: float) -> Path:
    """Walk downhill from a guess, with a factorisation for each strength."""
    sums, base = rows.cross_products, rows.origin
    is_primal = rows.wide and rows.p < _PRIMAL_RATIO * rows.n
    hessian = sums.hessian.explicit() if is_primal else sums.hessian
    found: dict[float, tuple[float, float, Array]] = {}

    def score(exponent: float) -> float:
        if (exponent := round(exponent, 6)) not in found:
            l2 = others + 10**exponent * unit
            matrix = invert(hessian, l2, rows.largest_factor).matrix
            step = matrix.times(sums.gradient)

            def held_out(block: Block) -> Array:
                residual = block.y - block.eta(base + step)
                one_minus_h = one_minus_leverage(matrix, block.X, block.w)
                return _held_out_sums(residual, one_minus_h, block, one_minus_h)

            value, error = _mean_and_error(rows.sum(held_out), rows.n)
            found[exponent] = value, error, base + step
        return found[exponent][0]

    start = round(np.log10(guess or typical_strength(sums.hessian.diagonal, unit)), 1)
    best = _downhill(score, start, _SHORT_STEP if guess else _LONG_STEP)
    exponents = sorted(found, reverse=True)
    scores, errors, coefs = map(np.array, zip(*(found[e] for e in exponents), strict=True))
    return Path("loo", 10 ** np.array(exponents), scores, errors, coefs, exponents.index(best))


def _downhill(score: Callable[[float], float], start: float, step: float) -> float:
    """Step to a lower neighbour while there is one, and else shorten the step."""
    middle = start
    for _ in range(_MOST_STEPS):
        target = score(middle) - _LEAST_GAIN * abs(score(middle))
        better = next((at for at in (middle + step, middle - step) if score(at) < target), None)
        if better is not None:
            middle = round(better, 6)
        elif step > _SHORT_STEP:
            step /= 2
        else:
            break
    return middle
