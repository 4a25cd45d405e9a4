"""What a prediction costs, and which loss suits some noise models."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from statreg.errors import InputError, check_choice
from statreg.families import Binomial, Family
from statreg.linalg import Array, PerRow
from statreg.linalg.roots import bracketed_roots

_NODES, _WEIGHTS = special.roots_hermitenorm(15)
# A new group's most likely effect is looked for within this many of its standard deviations.
_FARTHEST = 30.0

MIXED_MEASURES = (
    "Some of these likelihoods are densities, and others are not. A density and the probability "
    "of a count are in different units, so prefer the held-out squared error."
)


class Loss(NamedTuple):
    """`of(family, y, eta, w)` gives each row's loss, times its weight."""

    name: str
    title: str
    of: Callable[[Family, Array, Array, PerRow], Array]
    # A density holds the weight and the noise's scale already, so its mean is over rows.
    is_density: bool = False
    # It grows as this power of a small error; 0 if it does not, or that is not known.
    power: int = 0
    # It judges the order of a fold's predictions, so `of` only stands in until `Scores.among`.
    is_ranking: bool = False
    # The weights count members of a population, and are no part of any row's own loss.
    is_sampled: bool = False

    def shares(self, w: PerRow) -> PerRow:
        """What each row adds to the divisor of the mean loss."""
        return 1.0 if self.is_density and not self.is_sampled else w


def _squared(family: Family, y: Array, eta: Array, w: PerRow) -> Array:
    errors = y - family.mean(eta)
    errors *= errors
    return errors * w if np.ndim(w) else errors


def _absolute(family: Family, y: Array, eta: Array, w: PerRow) -> Array:
    return w * np.abs(y - family.mean(eta))


def _pinball(family: Family, y: Array, eta: Array, w: PerRow) -> Array:
    assert family.target_quantile is not None  # `as_loss` refuses the other families
    return w * (y - eta) * (family.target_quantile - (y < eta))


def _misclassified(family: Family, y: Array, eta: Array, w: PerRow) -> Array:
    return w * np.where(family.mean(eta) > 0.5, 1 - y, y)


def _log(family: Family, y: Array, eta: Array, w: PerRow) -> Array:
    losses = -family.log_density(y, eta, w)
    # A fit with no noise has an infinite density on its own line, and none off it.
    return np.where((losses == -np.inf) & (y != family.mean(eta)), np.inf, losses)


def _sampled_log(family: Family, y: Array, eta: Array, w: PerRow) -> Array:
    return w * _log(family, y, eta, 1.0)


def _users(function: Any, family: Family, y: Array, eta: Array, w: PerRow) -> Array:
    predictions = family.mean(eta)
    losses = np.asarray(function(y.copy(), predictions.copy()), float)
    if losses.shape != y.shape:
        raise InputError(
            f"loss(y, prediction) must give one value for each row, but gave shape {losses.shape} "
            f"for {len(y):,} rows. Leave the averaging out of it."
        )
    # To leave such rows out would hide just where the model fails.
    for row in np.flatnonzero(np.isnan(losses) & np.isfinite(predictions))[:1]:
        raise InputError(
            f"loss(y, prediction) is NaN for y = {y[row]:g} and the prediction "
            f"{predictions[row]:g}. Make it a number for every prediction, as by clipping them."
        )
    return w * losses


LOSSES = {
    loss.name: loss
    for loss in (
        Loss("squared", "mean squared error", _squared, power=2),
        Loss("absolute", "mean absolute error", _absolute, power=1),
        Loss("pinball", "mean pinball loss", _pinball, power=1),
        Loss("misclassification", "misclassification rate", _misclassified),
        Loss("log", "mean negative log-density", _log, is_density=True),
        Loss("auc", "1 - AUC", _squared, is_ranking=True),
    )
}


def as_loss(setting: Any, families: Sequence[Family], is_sampled: bool = False) -> Loss:
    """The loss that `loss=` stands for: one that means the same under each of the families."""
    loss = _named(setting, families)
    if not is_sampled or loss.is_ranking:
        return loss
    return loss._replace(of=_sampled_log if loss.is_density else loss.of, is_sampled=True)


def _named(setting: Any, families: Sequence[Family]) -> Loss:
    if callable(setting):
        name = getattr(setting, "__name__", "loss")
        return Loss(name, f"mean {name}", partial(_users, setting))
    if setting is None:
        (name, _), *others = {(f.default_loss, f.target_quantile or 0.5) for f in families}
        shared = "squared" if mixes_measures(families) else "log"
        return LOSSES[shared if others else name]
    check_choice("loss", setting, LOSSES)
    quantiles = {family.target_quantile for family in families}
    if setting == "pinball" and (None in quantiles or len(quantiles) > 1):
        raise InputError("loss='pinball' needs fits of one quantile. Use 'absolute' or 'log'.")
    are_binomial = all(isinstance(family, Binomial) for family in families)
    if setting in ("misclassification", "auc") and not are_binomial:
        raise InputError(f"loss={setting!r} needs family='binomial'. Use 'squared'.")
    return LOSSES[setting]


def mixes_measures(families: Sequence[Family]) -> bool:
    """Whether densities stand beside what may be probabilities of counts."""
    return len({family.measure for family in families}) > 1


def ranking_losses(y: Array, predictions: Array, w: Array, folds: Array) -> Array:
    """Row losses that add to Σw (1 − AUC), and vary as its influence function does.

    1 − AUC is the share θ of the pairs of a success and a failure that are ranked wrongly; a tie
    is half wrong. Only rows of one fold are paired, since two folds' fits differ in their level.
    A row with p partners, d of them wrongly ranked, has the influence (d − θp) / pairs (DeLong).
    """
    # A cell holds the rows of one fold with one prediction. Cells are in order within folds.
    ranks = np.unique(predictions, return_inverse=True)[1]
    cells, cell = np.unique(folds * len(y) + ranks, return_inverse=True)
    fold = np.unique(cells // len(y), return_inverse=True)[1]

    def below(weights: Array) -> tuple[Array, Array]:
        """For each row, the weight in its fold that is ranked lower, and all of it."""
        sums = np.bincount(cell, weights)
        by_fold = np.bincount(fold, sums)
        lower = np.cumsum(sums) - sums / 2 - (np.cumsum(by_fold) - by_fold)[fold]
        return lower[cell], by_fold[fold][cell]

    successes, failures = w * y, w * (1 - y)
    lower_successes, all_successes = below(successes)
    lower_failures, all_failures = below(failures)
    wrong = successes * (all_failures - lower_failures) + failures * lower_successes
    partners = successes * all_failures + failures * all_successes
    if not partners.any():
        raise InputError(
            "loss='auc' ranks successes against failures, but no test fold has both. Use fewer "
            "folds, and not 'loo'."
        )
    share = wrong.sum() / partners.sum()
    return share * w.mean() + w.sum() * (wrong - share * partners) / (partners.sum() / 2)


def marginal_log_density(family: Family, y: Array, eta: Array, w: Array, sd: Array) -> Array:
    """log ∫ p(y | η + sd u) φ(u) du for each row, by adaptive Gauss–Hermite quadrature.

    `sd` is what is unknown of the row's random effects: all of them, if its group is new.
    """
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
