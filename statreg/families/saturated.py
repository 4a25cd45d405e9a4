"""The saturated model of a family that gives no formula for its deviance."""

from __future__ import annotations

from typing import Any

import numpy as np

from statreg.linalg import Array, PerRow

_MOST_STEPS = 200


def least_losses(family: Any, y: Array, eta: Array, w: PerRow) -> Array:
    """Each row's loss at its own best η, by Newton's method in a trust region. NaN if unbounded."""
    loss, radius = family.loss(y, eta, w), np.ones(len(y))
    with np.errstate(all="ignore"):
        for _ in range(_MOST_STEPS):
            score, curvature = family.derivatives(y, eta, w)
            newton = np.where(score == 0, 0.0, score / np.maximum(curvature, 0))
            # A full step would gain about half of score times step.
            done = np.abs(score * newton) <= 1e-13 * (np.abs(loss) + w)
            if done.all():
                break
            step = np.clip(newton, -radius, radius)
            trial = family.loss(y, eta + step, w)
            better = trial < loss
            eta, loss = np.where(better, eta + step, eta), np.where(better, trial, loss)
            radius = np.abs(step) * np.where(better, 2.0, 0.25)
        # A row that has stalled this near its least loss is held back only by rounding.
        return np.where(np.abs(score * newton) <= 1e-6 * (np.abs(loss) + w), loss, np.nan)
