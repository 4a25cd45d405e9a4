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
from statreg.errors import InputError
from statreg.fitted import FittedModel
from statreg.formula.caller import Functions, caller_scope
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
        stages = first_stages(self, self.fitter)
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
