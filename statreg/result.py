"""`Fit`: the one result type, the same for every family and prior."""

from __future__ import annotations

from collections import ChainMap
from dataclasses import fields
from os import PathLike
from typing import Any

import pandas as pd

from statreg import storage
from statreg.analysis.diagnostics import diagnostics
from statreg.analysis.diagnostics.collinearity import collinearity
from statreg.analysis.diagnostics.influence import influence
from statreg.analysis.diagnostics.omitted import omitted
from statreg.analysis.first_stage import first_stages
from statreg.analysis.group_effects import group_effects
from statreg.analysis.means.nesting import nested_levels
from statreg.analysis.variance_components import variance_components
from statreg.errors import InputError, check_choice
from statreg.fitted import FittedModel
from statreg.formula.caller import Functions, caller_scope
from statreg.formula.text import backticked
from statreg.inference.inverted.choice import requested
from statreg.report import Report
from statreg.summary import notes, summarise

# maketables' names for ours.
_TABLE_COLUMNS = {"estimate": "b", "statistic": "t", "lower": "ci95l", "upper": "ci95u"}
_SAME_NAME = "aic bic df_model df_resid deviance null_deviance fvalue f_pvalue"
_TABLE_STATISTICS = {key: key for key in _SAME_NAME.split()}
_TABLE_STATISTICS |= {"N": "nobs", "ll": "llf", "se_type": "cov_type"}
_TABLE_STATISTICS |= {"r2": "rsquared", "adj_r2": "rsquared_adj", "pseudo_r2": "prsquared"}
_TABLE_STATISTICS |= {"r2_within": "rsquared_within"}


class Fit(FittedModel):
    """A fitted model, the same for every family and prior. It is immutable; `sr.fit` makes it.

    The attributes have statsmodels' names. Those that cost a pass over the data are computed
    when first used. The fields are the package's own parts, and may change between releases.
    """

    # Coefficients

    @property
    def tvalues(self) -> pd.Series:
        """`params / bse`, or the signed statistic of the test that stands in for Wald's."""
        return self._labelled(self.coefficients.tests(self.tested)[:, 2])

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values. They are NaN in a smooth, and throughout under any other prior."""
        return self._labelled(self.coefficients.tests(self.tested)[:, 3])

    def conf_int(self, alpha: float = 0.05, *, method: str | None = None) -> pd.DataFrame:
        """Confidence or credible intervals: as in statsmodels, column 0 is the lower end.

        Parameters
        ----------
        method
            By default, the summary's. `"profile"` inverts the likelihood-ratio test, as R's
            `confint` does; `"rank"` a quantile's rank-score test; `"wald"` is `params ± t bse`.
        """
        check_choice("method", method, [None, "wald", "profile", "rank"])
        inversion = self.uncertainty.inversion
        if method is not None:
            inversion = requested(method, self.estimate, self.uncertainty, self.cov.is_robust)
        ends = self.coefficients.intervals(alpha, inversion)
        return pd.DataFrame(ends, self._names.view())

    def cov_params(self) -> pd.DataFrame:
        """The coefficients' covariance matrix."""
        return pd.DataFrame(self.coefficients.covariance(), self._names.view(), self._names.view())

    @property
    def path(self) -> pd.DataFrame | None:
        """Each λ that was tried: `term`, `lam`, `score`, its `se`, and the coefficients.

        The score is the held-out error, or the log marginal likelihood. None if no λ was chosen.
        """
        own = ("term", "lam", "score", "se")
        names = [backticked(name) if name in own else name for name in self.design.names]
        frames = []
        for term, path in self.paths.items():
            scores = pd.DataFrame(dict(zip(own, (term, *path[1:4]), strict=True)))
            frames.append(scores.join(pd.DataFrame(self.estimate.raw(path.coefs), columns=names)))
        return pd.concat(frames, ignore_index=True) if frames else None

    # Goodness of fit

    @property
    def sigma2(self) -> float:
        """σ̂², the maximum-likelihood noise variance: RSS/n under Gaussian noise."""
        return float(self.family.variance)

    @property
    def ssr(self) -> float:
        """The weighted sum of squared residuals."""
        return self.estimate.ssr

    @property
    def fvalue(self) -> float:
        """The F for all coefficients but the intercept and absorbed levels. NaN for a MAP fit.

        For binomial and Poisson fits with the classical covariance, it is the likelihood-ratio χ²
        over `df_model`.
        """
        return self.overall_test.fvalue

    @property
    def f_pvalue(self) -> float:
        """The p-value of `fvalue`."""
        return self.overall_test.pvalue

    # Rows

    @property
    def fittedvalues(self) -> pd.Series:
        """The predictions for the rows used, on the response's scale. Lazy on a Dask frame."""
        return self.estimate.rows.series(self.estimate.with_rows(None).mean)

    def design_matrix(self) -> pd.DataFrame:
        """The model matrix of the rows used."""
        rows = self.estimate.rows.distinct
        return pd.DataFrame(rows.unshifted(), rows.index, self._names.view())

    def predict(self, new: Any = None, *, scale: str = "response") -> pd.Series:
        """One prediction for each row of `new`, with `new`'s index.

        A row with a missing value gets NaN. With no `new`, these are the fitted values.

        Parameters
        ----------
        scale
            `"response"` is that of the formula's left side, and `"link"` gives the linear
            predictor. `"original"` undoes a log on the left side, and gives the mean of `y` by
            Duan's smearing; for a quantile fit, the quantile of `y`.

        Examples
        --------
        >>> import statreg as sr
        >>> fit = sr.fit("foodexp ~ income", sr.datasets.load("engel"))
        >>> fit.predict({"income": [500, 1000]}).round(1).tolist()
        [390.1, 632.7]
        """
        return self.predictor.means(new, scale)

    # Analyses

    def orthogonality(self, against: str | None = None) -> pd.DataFrame:
        """The optimum's first-order condition, column by column, from the actual residuals.

        `inner_product` is Xᵀψ (Xᵀr for least squares), `expected` is what the prior makes it
        (0, or λβ for ridge), and `gap` is their difference as a cosine, in no unit. An absorbed
        factor or random term has a row such as `| firm`, for its level with the largest gap.

        Parameters
        ----------
        against
            Terms that are not in the model, such as `"I(x^2) + g"`. Their columns are added,
            each with the `statistic` and `p` of a score test, to show what the model misses.
            They may use the fit's `functions`.
        """
        columns = self.estimate.orthogonality()
        table = pd.DataFrame(columns._asdict(), self._names.view())
        if labels := [term.written for term in self.design.grouped]:
            levels = pd.DataFrame(self.estimate.level_orthogonality, labels, table.columns)
            table = pd.concat([table, levels])
        if against is None:
            return table
        scopes: Any = self.spec.functions, caller_scope(), self.spec.scope
        return pd.concat([table, omitted(self, against, ChainMap(*scopes))])

    def group_effects(self) -> pd.DataFrame:
        """Each random or absorbed effect: `group`, `level`, `term`, `estimate` and `se`.

        A random effect is its conditional mode, with its SD given the coefficients, as in lme4.
        Absorbed effects are the coefficients that dummies would have. If the factors form several
        connected sets, a column `set` says which levels can be compared.
        """
        return group_effects(self)

    def variance_components(self) -> pd.DataFrame:
        """The random effects' `group`, `term` and `sd`, and last any additive noise's.

        A column such as `corr_Intercept` has each later effect's correlation with that one.
        """
        return variance_components(self)

    def first_stage(self) -> Fit | dict[str, Fit]:
        """The regression of the instrumented column on the instruments and the other terms.

        It has this fit's rows, weights and covariance. If several columns are instrumented, there
        is a dict of such fits, by name.
        """
        if not self.estimate.is_instrumented:
            raise InputError("this fit has no first stage. Instruments are written y ~ [x ~ z].")
        stages = first_stages(self)
        return stages if len(stages) > 1 else stages.popitem()[1]

    def influence(self) -> pd.DataFrame:
        """For each row: leverage, studentised residual, Cook's distance, DFFITS, robust weight."""
        return influence(self).iloc[self.estimate.rows.first_copies]

    def diagnostics(self) -> pd.DataFrame:
        """Tests of normality, equal variance, independence and form, each with a plain reading."""
        return diagnostics(self)

    def collinearity(self) -> pd.DataFrame:
        """Variance inflation, and each column's marginal slope beside its coefficient."""
        return collinearity(self)

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of the summary must know."""
        return notes(self)

    def summary(self, alpha: float = 0.05) -> Report:
        """The model, its coefficients and its residuals.

        It prints as text and shows as HTML in a notebook; it also has `as_text()`, `as_html()`,
        `as_latex()` and `as_markdown()`.
        """
        return summarise(self, alpha)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit, without its training rows, to a file that `sr.load` opens."""
        storage.save(self, path, nested_levels(self))

    # For `maketables.ETable([fit, ...])`, with nothing imported from that package.
    # It takes whatever has `params`, `bse` and `pvalues` for a statsmodels result before
    # it looks for a plug-in, and then reads these three.

    @property
    def endog_names(self) -> str:
        """The response's name."""
        return self.design.response.label

    @property
    def prsquared(self) -> float:
        """The pseudo-R², which is `rsquared`; NaN under Gaussian noise."""
        return float("nan") if self.family.is_quadratic else self.rsquared

    @property
    def null_deviance(self) -> float:
        """The deviance of the intercept and offset alone."""
        return self.estimate.null_deviance

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        narrow = self.conf_int(0.1).set_axis(["ci90l", "ci90u"], axis=1)
        return self.tidy().rename(columns=_TABLE_COLUMNS).join(narrow).rename_axis("Coefficient")

    def __maketables_stat__(self, key: str) -> Any:
        if key == "r2_within" and not self.estimate.absorbs:
            return None
        return getattr(self, _TABLE_STATISTICS[key]) if key in _TABLE_STATISTICS else None

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        return ["N", "r2" if self.family.is_quadratic else "pseudo_r2"]

    __maketables_depvar__ = endog_names

    @property
    def __maketables_vcov_info__(self) -> dict[str, Any]:
        return {"vcov_type": self.cov_type, "clustervar": "+".join(self.spec.cov.columns) or None}


def load(path: str | PathLike[str], functions: Functions = None) -> Fit:
    """Open a file that `Fit.save` wrote. No code from the file is run.

    The fit predicts, gives intervals and prints its summary as before. What needs the training
    rows, such as `resid`, raises an error that says so.

    Parameters
    ----------
    path
        The file.
    functions
        Your own functions, `Basis` subclasses and `Family` subclasses that the fit uses: a
        list, or a dict by the names that the formula has for them.

    Examples
    --------
    >>> import tempfile
    >>> import statreg as sr
    >>> def thousands(x):
    ...     return x / 1000
    >>> fit = sr.fit("foodexp ~ thousands(income)", sr.datasets.load("engel"))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(f"{folder}/engel.statreg")
    ...     loaded = sr.load(f"{folder}/engel.statreg", functions=[thousands])
    >>> loaded.predict({"income": [500, 1000]}).round(1).tolist()
    [390.1, 632.7]
    """
    saved = storage.read_file(path, functions)
    return Fit(*(getattr(saved, field.name) for field in fields(saved)))
