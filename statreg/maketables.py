"""The attributes by which the maketables package reads a model. Nothing is imported from it."""

from __future__ import annotations

from typing import Any

import pandas as pd

_COLUMNS = {"estimate": "b", "statistic": "t", "lower": "ci95l", "upper": "ci95u"}
_SAME_NAME = "aic bic df_model df_resid deviance null_deviance fvalue f_pvalue"
_STATISTICS = {key: key for key in _SAME_NAME.split()}
_STATISTICS |= {"N": "nobs", "ll": "llf", "se_type": "cov_type"}
_STATISTICS |= {"r2": "rsquared", "adj_r2": "rsquared_adj", "pseudo_r2": "prsquared"}


class MakeTables:
    """A base class of `Fit`, so that `maketables.ETable([fit, ...])` works."""

    # maketables takes whatever has `params`, `bse` and `pvalues` for a statsmodels result before
    # it looks for a plug-in, and then reads these three.

    @property
    def endog_names(self: Any) -> str:
        """The response's name."""
        return self.design.response.label

    @property
    def prsquared(self: Any) -> float:
        """The pseudo-R², which is `rsquared`; NaN under Gaussian noise."""
        return float("nan") if self.family.is_quadratic else self.rsquared

    @property
    def null_deviance(self: Any) -> float:
        """The deviance of the intercept and offset alone."""
        return self.estimate.null_deviance

    @property
    def __maketables_coef_table__(self: Any) -> pd.DataFrame:
        narrow = self.conf_int(0.1).set_axis(["ci90l", "ci90u"], axis=1)
        return self.tidy().rename(columns=_COLUMNS).join(narrow).rename_axis("Coefficient")

    def __maketables_stat__(self: Any, key: str) -> Any:
        return getattr(self, _STATISTICS[key]) if key in _STATISTICS else None

    @property
    def __maketables_default_stat_keys__(self: Any) -> list[str]:
        return ["N", "r2" if self.family.is_quadratic else "pseudo_r2"]

    @property
    def __maketables_depvar__(self: Any) -> str:
        return self.endog_names

    @property
    def __maketables_vcov_info__(self: Any) -> dict[str, Any]:
        return {"vcov_type": self.cov_type, "clustervar": "+".join(self.spec.cov.columns) or None}
