"""How `select` scores its candidates, chooses one, and estimates the error of that choice."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from statreg.data.frame import Frame
from statreg.design.rows import Rows
from statreg.errors import InputError, listing
from statreg.linalg import EPSILON
from statreg.model import fit_spec
from statreg.progress import progress
from statreg.result import Fit
from statreg.selection.candidates import (
    Candidate,
    Figures,
    standing,
)
from statreg.selection.cross_validation import held_out
from statreg.selection.loo import column_keys, score_nested
from statreg.selection.losses import Loss
from statreg.selection.scores import Scores, Unseen, comparable_rows, on_frame, training_error
from statreg.selection.search import error_of_choosing
from statreg.tuning.dependence import Dependence
from statreg.tuning.folds import Folds, as_folds

LIKELIHOODS = ("aic", "bic", "evidence")
# Scores this close are a tie, which the simpler model wins.
_TIE = 1e-11
# A prediction this close, as a share of the largest response, is exact but for rounding.
_ROUNDING = 20 * EPSILON


@dataclass(frozen=True)
class Scorer:
    """The criterion, with all that it takes to apply it to a candidate."""

    criterion: str
    loss: Loss
    folds: Folds | None
    validation: Frame | None
    frame: Frame
    required: list[str]

    @property
    def method(self) -> str:
        if self.criterion in LIKELIHOODS:
            return "the log evidence" if self.criterion == "evidence" else self.criterion.upper()
        return f"{self.folds.method if self.folds else 'validation'} {self.loss.title}"

    def fitted(self, candidate: Candidate) -> Fit:
        return fit_spec(candidate.spec, self.frame, self.required)

    def assess(self, found: list[Candidate]) -> list[Candidate]:
        """The candidates with their scores and figures, or their reasons."""
        # The widest go first, since the models nested in one can be scored along with it.
        queue = sorted(standing(found), key=lambda candidate: -candidate.rows.p)
        chained = [c for c in queue if self.criterion == "loo" and c.is_flat and c.has_closed_form]
        done: dict[Candidate, Candidate] = {}
        for candidate in progress(queue, "Selecting"):
            if candidate in done:
                continue
            try:
                fit = self.fitted(candidate)
                if fit.nobs != candidate.rows.n:
                    raise InputError("it predicts rows perfectly that the others cannot leave out.")
                if candidate in chained:
                    done |= score_nested(fit, [c for c in chained if c not in done], self.loss)
                if candidate not in done:
                    done[candidate] = self._alone(fit, candidate)
            except InputError as error:
                done[candidate] = replace(candidate, reason=str(error))
        return [done.get(candidate, candidate) for candidate in found]

    def _alone(self, fit: Fit, candidate: Candidate) -> Candidate:
        estimate, free = fit.estimate, frozenset[str]()
        slopes = np.nan_to_num(estimate.params[fit.design.has_intercept :])
        figures = Figures(edf=fit.edf, norm=float(np.linalg.norm(slopes)))
        try:
            figures = figures._replace(train_error=training_error(estimate, self.loss))
            scores = self._held_out(fit)
            if self.criterion in LIKELIHOODS:
                figures = figures._replace(score=_by_likelihood(fit, self.criterion))
        except InputError as error:
            return replace(candidate, figures=figures, reason=str(error))
        if self.criterion == "evidence":
            names = np.array(column_keys(fit.design))
            free = frozenset(names[estimate.penalty.free & ~estimate.aliased].tolist())
        return replace(candidate, figures=figures, scores=scores, free=free)

    def _held_out(self, fit: Fit) -> Scores | None:
        if self.validation is None:
            return held_out(fit, self.folds, self.loss) if self.folds else None
        try:
            return on_frame(fit, self.validation, self.loss)
        except InputError as error:
            raise InputError(f"in validation=, {error}") from None

    def on_common_rows(self, found: list[Candidate]) -> tuple[list[Candidate], list[str]]:
        """The candidates with their errors over the rows that all can be scored on, and notes."""
        alive = standing(found)
        if odd := [c for c in alive if c.free != alive[0].free]:
            raise InputError(
                "REML cannot compare models whose unpenalised columns differ, as these do "
                f"in {listing(sorted(odd[0].free ^ alive[0].free))}. Give those terms a Gaussian "
                "prior, as prior='ridge' does, or use criterion='bic'."
            )
        rivals = [candidate.scores for candidate in alive if candidate.scores is not None]
        if not rivals:
            return found, []
        common, reasons, notes = comparable_rows(rivals)
        groups, done = self.folds.groups if self.folds else None, {}
        for candidate, scores, reason in zip(alive, rivals, reasons, strict=True):
            scores = scores if reason else scores.among(common)
            cv_error, cv_se = (np.nan, np.nan) if reason else scores.mean(common, groups)
            figures = candidate.figures._replace(cv_error=cv_error, cv_se=cv_se)
            if self.criterion in LIKELIHOODS:
                reason, notes = None, []  # the errors are only shown
            else:
                figures = figures._replace(score=cv_error)
                reason = reason or (None if common.any() else "No row suits all models.")
            done[candidate] = replace(candidate, figures=figures, scores=scores, reason=reason)
        return [done.get(candidate, candidate) for candidate in found], notes


def declared_by(alive: list[Candidate]) -> list[tuple[Rows, Dependence]]:
    return [(c.rows, Dependence.of(c.spec.cov, c.rows.design)) for c in alive]


def _by_likelihood(fit: Fit, criterion: str) -> float:
    if not fit.estimate.has_likelihood:
        raise InputError(
            f"it has no likelihood for criterion={criterion!r}, since its weights are a sample's "
            "or its counts are not whole, or it has instruments. Use cross-validation."
        )
    if criterion != "evidence":
        if not fit.df_resid or fit.estimate.separates:
            raise InputError("it can fit rows perfectly, so its likelihood has no maximum.")
        return fit.aic if criterion == "aic" else fit.bic
    # The intercept alone is any prior's model with no terms left, and has that model's evidence.
    is_empty = len(fit.design.names) == fit.design.has_intercept and fit.spec.prior
    evidence = fit.estimate.laplace_evidence() if is_empty else fit.estimate.log_evidence
    if np.isnan(evidence):
        raise InputError("the marginal likelihood needs a Gaussian prior. Use prior='ridge'.")
    return evidence


def choice(alive: list[Candidate], scorer: Scorer, one_se: bool) -> Candidate:
    # Errors that are only the response's rounding are all as good as zero.
    power, rounding = scorer.loss.power, _ROUNDING * np.abs(alive[0].rows.y).max()
    floor = rounding**power if power and scorer.criterion not in LIKELIHOODS else -np.inf

    def cost(candidate: Candidate) -> float:
        score = candidate.figures.score
        return -score if scorer.criterion == "evidence" else max(score, floor)

    least = min(alive, key=cost)
    margin = least.figures.cv_se if one_se else _TIE * abs(least.figures.score)
    close = [c for c in alive if cost(c) <= cost(least) + np.nan_to_num(margin, posinf=0.0)]
    return min(close, key=lambda c: (round(c.figures.edf, 6), cost(c) if one_se else 0.0))


def held_out_error(
    alive: list[Candidate], scorer: Scorer, one_se: bool, seed: int
) -> tuple[float, float]:
    if len(alive) == 1:
        return alive[0].figures.cv_error, alive[0].figures.cv_se
    simplest_first = sorted(alive, key=lambda candidate: candidate.figures.edf)
    rivals = [candidate.scores for candidate in simplest_first if candidate.scores]
    margins = np.nan_to_num([c.figures.cv_se * one_se for c in simplest_first], posinf=0.0)
    common = np.logical_and.reduce([scores.scored for scores in rivals])
    groups = scorer.folds.groups if scorer.folds else None
    return error_of_choosing(rivals, common, groups, margins, seed)


def nested_error(alive: list[Candidate], scorer: Scorer, seed: int) -> tuple[float, float]:
    """A likelihood has no held-out losses to choose by, so each training fold searches again."""
    rows = alive[0].rows
    folds = as_folds(declared_by(alive), None, None, seed)
    (predictions, losses), sign = (
        np.full((2, rows.n), np.nan),
        -1 if scorer.criterion == "evidence" else 1,
    )
    for k in progress(range(folds.count), "Selecting in each fold"):
        train, test = (rows.frame.view(rows.in_frame(part)) for part in folds.split(k))
        best, least = None, np.inf
        for candidate in alive:
            with suppress(InputError):
                fit = fit_spec(candidate.spec, train)
                if (cost := sign * _by_likelihood(fit, scorer.criterion)) < least:
                    best, least = fit, cost
        if best is not None:
            found, tested = on_frame(best, test, scorer.loss), folds.labels == k
            predictions[tested], losses[tested] = found.predictions, found.losses
    everyone, nobody = np.ones(rows.n, bool), Unseen.among(rows.n, [])
    scores = Scores(
        rows.index, predictions, losses, scorer.loss.shares(rows.w), scorer.loss, everyone, nobody,
        y=rows.y, folds=folds.labels,
    )  # fmt: skip
    return scores.among(scores.scored).mean(scores.scored, folds.groups)
