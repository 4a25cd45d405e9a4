"""A fit's state and attributes, which put labels on the arrays of the layers below."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from statreg import prediction
from statreg.design.curves import curves_by_level
from statreg.design.extents import Extents
from statreg.design.lagged import check_lags
from statreg.design.layout import Design
from statreg.design.source import Ranges
from statreg.design.variables import RowCounts
from statreg.errors import check_choice, warn
from statreg.families import Family
from statreg.inference import hypotheses, wald
from statreg.inference.coefficients import Coefficients
from statreg.inference.covariance import Covariance, Uncertainty
from statreg.inference.default_covariance import as_covariance, uncertainty_under
from statreg.inference.estimate import Estimate
from statreg.inference.heteroscedasticity import breusch_pagan
from statreg.inference.instrumental.instruments import InstrumentTest, Stages
from statreg.inference.scales import Smearing, ratio_of
from statreg.inference.smooth_test import smooth_test
from statreg.linalg import Array
from statreg.priors import Flat, Jeffreys, Prior, TermPriors
from statreg.spec import FitSpec, with_clusters
from statreg.tuning.dependence import Dependence
from statreg.tuning.groups import Group
from statreg.tuning.path import Path


@lru_cache(maxsize=16)
def _as_index(names: tuple[str, ...]) -> pd.Index:
    """Building an Index takes a tenth of a small fit. Users only ever get views of this one."""
    return pd.Index(names)


class SavedResults(NamedTuple):
    """What a loaded fit has in place of its training rows, worked out when it was saved."""

    uncertainty: Uncertainty
    bse: Array
    overall_test: wald.WaldTest
    smooth_tests: dict[str, wald.WaldTest]
    ranges: Ranges
    held_out_residuals: Array | None
    held_out_se: float
    instrument_tests: list[InstrumentTest]
    extents: Extents
    smearing: Smearing | None
    variance_test: wald.WaldTest | None
    # By name, the codes of nested factors and their parents, in each combination that occurs.
    nested_levels: dict[str, Array]


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel:
    """What the summary, the analyses and storage take. `Fit` adds what only users call."""

    spec: FitSpec
    design: Design
    estimate: Estimate
    row_counts: RowCounts
    groups: list[Group]
    paths: dict[str, Path]
    saved: SavedResults | None = None

    def __repr__(self) -> str:
        return f"<Fit {self.formula!r}: {self.family.describe()}, {self.kind}, {self.nobs:,} rows>"

    @property
    def kind(self) -> str:
        """The kind of estimate, such as "MLE", "MAP", "Firth", "2SLS", "REML" or "robust"."""
        if self.estimate.is_instrumented:
            return "2SLS"
        if marginal := self.estimate.marginal:
            return "REML" if marginal.by_reml else "ML" if self.family.is_quadratic else "Laplace"
        if self.estimate.is_map or self.estimate.penalty.jeffreys:
            return "MAP" if self.estimate.is_map else "Firth"
        return "robust" if self.family.measure == "none" else "MLE"

    # The model

    @property
    def formula(self) -> str:
        """The formula, as it was written."""
        return self.spec.formula

    @property
    def family(self) -> Family:
        """The response's distribution, with its estimated parameters filled in."""
        return self.estimate.family

    @property
    def prior(self) -> Prior | TermPriors:
        """The prior, with `lam` filled in; a dict by term, unless one prior covers all terms."""
        if not self.groups:
            return Jeffreys() if self.estimate.penalty.jeffreys else Flat()
        if self.spec.prior is None or isinstance(self.spec.prior, dict):
            return TermPriors({group.name: group.prior for group in self.groups})
        return self.groups[0].prior

    @property
    def dependence(self) -> Dependence:
        return Dependence.of(self.spec.cov, self.design)

    # Coefficients

    @cached_property
    def _names(self) -> pd.Index:
        return _as_index(tuple(self.design.names))

    def _labelled(self, values: Array) -> pd.Series:
        return pd.Series(values, self._names.view(), copy=True)

    @cached_property
    def _applied(self) -> tuple[Covariance, Uncertainty]:
        if self.saved:
            return self.spec.cov, self.saved.uncertainty
        return uncertainty_under(self.spec.cov, self.estimate)

    @property
    def cov(self) -> Covariance:
        """The covariance in use, which `with_cov` takes: what `cov=None` or `HAC()` came to."""
        return self._applied[0]

    @property
    def uncertainty(self) -> Uncertainty:
        return self._applied[1]

    @property
    def cov_type(self) -> str:
        """How the standard errors were computed."""
        return self.uncertainty.label

    @cached_property
    def coefficients(self) -> Coefficients:
        return Coefficients(self.estimate, self.uncertainty, self.saved.bse if self.saved else None)

    @property
    def params(self) -> pd.Series:
        """The coefficients, in the data's units. An aliased column's is NaN."""
        return self._labelled(self.estimate.params)

    @property
    def bse(self) -> pd.Series:
        """Standard errors; posterior SDs under a Gaussian prior; NaN under an L1 prior."""
        return self._labelled(self.coefficients.se)

    @property
    def df_tests(self) -> pd.Series:
        """The degrees of freedom of each coefficient's test and interval: infinite for z."""
        own = self.coefficients
        return self._labelled(np.where(np.isnan(own.se), np.nan, own.df))

    @cached_property
    def smooths(self) -> list[Group]:
        return [group for group in self.groups if group.is_smooth(self.design)]

    @property
    def has_tests(self) -> bool:
        """Whether there are p-values: with no prior, or with none but the smooths'."""
        return all(group in self.smooths or not group.prior.lam for group in self.groups)

    @cached_property
    def tested(self) -> Array:
        in_smooths = self.design.columns_of([at for group in self.smooths for at in group.terms])
        return ~in_smooths & self.has_tests

    @cached_property
    def smooth_tests(self) -> dict[str, wald.WaldTest]:
        if self.saved:
            return self.saved.smooth_tests
        if not self.has_tests:
            return {}
        tests = {}
        for group in self.smooths:
            whole = {group.name: self.design.columns_of(group.terms)}
            for name, columns in (whole | curves_by_level(self.design, group.terms[-1])).items():
                tests[name] = smooth_test(
                    self.estimate, self.uncertainty, columns, group.design_effect
                )
        return tests

    @cached_property
    def instrument_tests(self) -> list[InstrumentTest]:
        if self.saved:
            return self.saved.instrument_tests
        if not self.estimate.is_instrumented:
            return []
        return Stages(self.estimate, self.spec.cov if self.spec.cov.is_robust else self.cov).tests()

    def tidy(self, alpha: float = 0.05, *, exponentiate: bool = False) -> pd.DataFrame:
        """The coefficient table: `estimate`, `se`, `statistic`, `p`, `lower` and `upper`.

        `exponentiate` gives ratios: of odds under a logit link, of rates or means under a log link,
        and of geometric means for `log(y)`. `se` is then by the delta method, and the tests stay.
        """
        check_choice("exponentiate", exponentiate, [False, True])
        columns = self.coefficients.table(alpha, self.tested)
        if exponentiate:
            columns = ratio_of(self.design, self.family).columns(columns)
        names = ["estimate", "se", "statistic", "p", "lower", "upper"]
        return pd.DataFrame(columns, self._names.rename("term"), names)

    def with_cov(self, cov: Any) -> Self:
        """The same fit with another covariance, such as `"HC3"` or `sr.Cluster("firm")`."""
        estimate, rows = self.estimate, self.estimate.rows
        covariance, table = with_clusters(as_covariance(cov), rows.frame)
        check_lags(self.design, covariance.columns)
        if table is not rows.frame:
            estimate = estimate.with_rows(rows.with_frame(table))
        other = replace(self, spec=replace(self.spec, cov=covariance), estimate=estimate)
        for message in other.uncertainty.warnings:
            warn(message)
        return other

    def test(self, hypothesis: Any) -> wald.WaldTest:
        """A joint Wald test of linear constraints, under the fit's covariance.

        Examples
        --------
        >>> import statreg as sr
        >>> fit = sr.fit("stackloss ~ .", sr.datasets.load("stackloss"))
        >>> fit.test("airflow = watertemp, acidconc = 0")
        Wald test: F(2, 17) = ..., p = ...
        """
        names = self.design.names
        return hypotheses.test(hypothesis, names, self.estimate, self.uncertainty, self.tested)

    # Goodness of fit

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self.estimate.nobs

    @property
    def edf(self) -> float:
        """The effective number of coefficients: the trace of the hat matrix."""
        return self.estimate.edf

    @property
    def df_model(self) -> float:
        """`edf`, less the intercept."""
        return self.edf - self.design.spans_constant

    @property
    def df_resid(self) -> float:
        """`nobs - edf`."""
        return self.estimate.df_resid

    @property
    def scale(self) -> float:
        """The dispersion φ in cov(β) = φ (XᵀWX + P)⁻¹: RSS/df_resid under Gaussian noise."""
        if self.family.has_dispersion or self.uncertainty.dispersion is None:
            return self.estimate.dispersion
        return self.uncertainty.dispersion

    @property
    def llf(self) -> float:
        """The log-likelihood, normalised so that noise models can be compared."""
        return self.estimate.llf

    @property
    def aic(self) -> float:
        """−2 llf + 2k, where k counts `edf` and the family's estimated parameters, as in R."""
        return -2 * self.llf + 2 * self.estimate.parameters

    @property
    def bic(self) -> float:
        """−2 llf + k log n."""
        return -2 * self.llf + float(np.log(self.nobs)) * self.estimate.parameters

    @property
    def log_posterior(self) -> float:
        """`llf` plus the prior's log-density at the estimate."""
        estimate, loss_scale = self.estimate, self.family.loss_scale
        if not loss_scale:
            return np.inf
        return (
            self.llf
            + estimate.log_jeffreys
            + estimate.penalty.log_density(estimate.coef, loss_scale)
        )

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood under a Gaussian prior; NaN under a flat or L1 prior."""
        return self.estimate.log_evidence

    @property
    def deviance(self) -> float:
        """Twice the loss beyond that of a perfect fit."""
        return self.estimate.deviance

    @property
    def rsquared(self) -> float:
        """1 − deviance / null deviance: the usual R² under Gaussian noise."""
        null = self.estimate.null_deviance
        return 1 - self.deviance / null if null else np.nan

    @property
    def rsquared_adj(self) -> float:
        """R², adjusted for the degrees of freedom."""
        total = self.nobs - self.design.spans_constant
        return 1 - (1 - self.rsquared) * total / self.df_resid if self.df_resid else np.nan

    @property
    def rsquared_within(self) -> float:
        """R² of what the absorbed factors leave unexplained. NaN if none are absorbed."""
        within = self.estimate.within_deviance if self.estimate.absorbs else 0.0
        return 1 - self.deviance / within if within else np.nan

    @cached_property
    def overall_test(self) -> wald.WaldTest:
        if self.saved:
            return self.saved.overall_test
        return hypotheses.overall_test(self.estimate, self.uncertainty, self.cov.is_robust)

    @cached_property
    def variance_test(self) -> wald.WaldTest | None:
        if self.saved:
            return self.saved.variance_test
        return breusch_pagan(self.estimate) if self.family.is_quadratic else None

    # Rows

    @property
    def resid(self) -> pd.Series:
        """The response minus `fittedvalues`. Lazy on a Dask frame."""
        mean = self.estimate.with_rows(None).mean
        return self.estimate.rows.series(lambda block: block.y - mean(block))

    @property
    def level_dispersion(self) -> float:
        """φ in the grouped effects' variances. A sandwich cannot see an absorbed level's noise."""
        if self.estimate.effects is None:
            return 0.0
        return self.estimate.effects_dispersion(np.nan if self.cov.is_robust else self.scale)

    @cached_property
    def predictor(self) -> prediction.Predictor:
        saved = self.saved
        known: Any = ()
        if saved:
            held_out = saved.held_out_residuals, saved.held_out_se
            known = saved.ranges, *held_out, saved.extents, saved.smearing
        model = self.design, self.estimate, self.spec.precisions, self.dependence
        return prediction.Predictor(*model, self.level_dispersion, self.spec.is_sampled, *known)

    def predict_interval(
        self,
        new: Any,
        *,
        kind: str = "prediction",
        alpha: float = 0.05,
        weights: Any = None,
        scale: str = "response",
    ) -> pd.DataFrame:
        """The columns `mean`, its `se`, `lower` and `upper`, for each row of `new`.

        Parameters
        ----------
        kind
            `"prediction"` bounds a new response, by the family's distribution; `"mean"` its mean.
        alpha
            One minus the coverage.
        weights
            The new rows' weights: a number, a column name, a Series or an array. A weighted
            fit looks for its own weights column if they are left out.
        scale
            As in `predict`.

        Examples
        --------
        >>> import statreg as sr
        >>> fit = sr.fit("foodexp ~ income", sr.datasets.load("engel"))
        >>> fit.predict_interval({"income": [1000]}).round(1)
            mean   se  lower  upper
        0  632.7  7.4  407.4  857.9
        """
        return self.predictor.intervals(new, self.uncertainty, kind, alpha, weights, scale)

    @property
    def warnings(self) -> tuple[str, ...]:
        """What `sr.fit` warned of. Each is also among the `notes`."""
        can_fail = self.spec.cov.can_fail or self.estimate.is_instrumented
        of_cov = self.uncertainty.warnings if can_fail else ()
        return (*self.row_counts.warnings, *of_cov)
