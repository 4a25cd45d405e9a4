"""How `select` scores its candidates, and chooses one."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from statreg.analysis.lags import with_lag_columns
from statreg.data.frame import Frame
from statreg.design.lagged import check_new_rows
from statreg.errors import InputError, listing
from statreg.linalg import EPSILON
from statreg.model import fit_spec
from statreg.progress import progress
from statreg.result import Fit
from statreg.selection.candidates import Candidate, Figures, standing
from statreg.selection.cross_validation import held_out
from statreg.selection.loo import column_keys, score_nested
from statreg.selection.losses import Loss
from statreg.selection.scores import Scores, comparable_rows, on_frame, training_error
from statreg.tuning.folds import Folds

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

    def cost(self, score: float) -> float:
        """What is to be least. The marginal likelihood is the one criterion to be greatest."""
        return -score if self.criterion == "evidence" else score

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
                figures = figures._replace(score=by_likelihood(fit, self.criterion))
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
            check_new_rows(fit.design, in_memory=True)
            return on_frame(fit, with_lag_columns(fit.design, self.validation), self.loss)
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

    def choice(self, alive: list[Candidate], one_se: bool) -> Candidate:
        """The simplest candidate that ties with the best, or is within one standard error of it."""
        # Errors that are only the response's rounding are all as good as zero.
        power, rounding = self.loss.power, _ROUNDING * np.abs(alive[0].rows.y).max()
        floor = rounding**power if power and self.criterion not in LIKELIHOODS else -np.inf
        costs = {c: max(self.cost(c.figures.score), floor) for c in alive}
        best = min(alive, key=lambda candidate: costs[candidate])
        margin = best.figures.cv_se if one_se else _TIE * abs(best.figures.score)
        bound = costs[best] + np.nan_to_num(margin, posinf=0.0)
        close = [candidate for candidate in alive if costs[candidate] <= bound]
        return min(close, key=lambda c: (round(c.figures.edf, 6), costs[c] if one_se else 0.0))


def by_likelihood(fit: Fit, criterion: str) -> float:
    if not fit.estimate.has_likelihood:
        raise InputError(
            f"it has no likelihood for criterion={criterion!r}, since its weights are a sample's "
            "or its counts are not whole, or it has instruments. Use cross-validation."
        )
    if criterion != "evidence":
        if not fit.df_resid or fit.estimate.separates:
            raise InputError("it can fit rows perfectly, so its likelihood has no maximum.")
        return fit.aic if criterion == "aic" else fit.bic
    if fit.estimate.absorbs:
        raise InputError("absorbed factors leave it no marginal likelihood. Use cross-validation.")
    # The intercept alone is any prior's model with no terms left, and has that model's evidence.
    is_empty = len(fit.design.names) == fit.design.has_intercept and fit.spec.prior
    evidence = fit.estimate.laplace_evidence() if is_empty else fit.estimate.log_evidence
    if np.isnan(evidence):
        raise InputError("the marginal likelihood needs a Gaussian prior. Use prior='ridge'.")
    return evidence
