"""The log loss of rows in a group that the fit has not seen, with its effect integrated out."""

from __future__ import annotations

import numpy as np
from scipy import special

from statreg.families import Family
from statreg.linalg import Array
from statreg.linalg.roots import bracketed_roots

_NODES, _WEIGHTS = special.roots_hermitenorm(15)
# The effect's most likely value is looked for within this many of its standard deviations.
_FARTHEST = 30.0


def marginal_log_density(family: Family, y: Array, eta: Array, w: Array, sd: Array) -> Array:
    """log ∫ p(y | η + sd u) φ(u) du for each row, by adaptive Gauss–Hermite quadrature."""
    scale = family.loss_scale

    def slope(u: Array, at: Array) -> Array:
        score = family.derivatives(y[at], eta[at] + sd[at] * u, w[at])[0]
        return sd[at] * score / scale - u

    with np.errstate(all="ignore"):
        mode = bracketed_roots(slope, *np.multiply.outer([-1, 1], np.full(len(y), _FARTHEST)))
        width = (1 + sd**2 * family.information(y, eta + sd * mode, w) / scale) ** -0.5
        points = mode + np.multiply.outer(_NODES, width)
        logs = [family.log_density(y, eta + sd * u, w) - u**2 / 2 for u in points]
    shares = np.log(_WEIGHTS / _WEIGHTS.sum()) + _NODES**2 / 2
    return special.logsumexp(np.add(logs, shares[:, None]), axis=0) + np.log(width)
