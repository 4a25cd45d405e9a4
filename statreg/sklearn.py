"""A scikit-learn estimator, for pipelines and searches."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from statreg.data.frame import Frame
from statreg.design.rows import Rows
from statreg.errors import InputError, TooFewRowsError, import_extra, listing, warn
from statreg.formula.parse import as_text
from statreg.formula.text import backticked, quote, sides
from statreg.linalg import Array
from statreg.model import fit_spec, prepare
from statreg.priors import Ridge
from statreg.result import Fit
from statreg.spec import FitSpec

import_extra("sklearn", "scikit-learn>=1.6")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.metrics import r2_score  # noqa: E402
from sklearn.utils import check_consistent_length  # noqa: E402
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data  # noqa: E402


class FormulaRegressor(RegressorMixin, BaseEstimator):
    """`sr.fit` as a scikit-learn regressor.

    `X` is a frame, whose columns may hold text, or an array, whose columns are `x0`, `x1`, ...

    Parameters
    ----------
    formula
        The right side alone, as in `"poly(x0, 3) + x1"`, or both sides. A left side names `y`;
        with no `y`, it is read from `X`.
    family, prior, cov
        As for `sr.fit`. With `prior=None` and more columns than rows, which `sr.fit` refuses,
        the prior is `Ridge(1.0)` and there is a warning.
    missing
        `"raise"` refuses missing values. `"drop"` fits without those rows, and predicts NaN.
    functions
        Your own functions and constants that the formula uses, by name.

    Attributes
    ----------
    fit_ : Fit
        The whole result, with its summary and intervals.
    coef_
        A coefficient for each column of `X`, in its order: 0 if it is unused or aliased. It is
        absent unless each of the model's columns comes from a column of `X` of its own.
    intercept_
        The intercept, or 0.

    Examples
    --------
    >>> import statreg as sr
    >>> from statreg.sklearn import FormulaRegressor
    >>> engel = sr.datasets.load("engel")
    >>> model = FormulaRegressor("income").fit(engel[["income"]], engel["foodexp"])
    >>> model.coef_.round(3), round(model.intercept_, 1)
    (array([0.485]), 147.5)
    """

    def __init__(
        self,
        formula: str = ".",
        *,
        family: Any = "gaussian",
        prior: Any = None,
        cov: Any = None,
        missing: str = "raise",
        functions: Mapping[str, Any] | None = None,
    ) -> None:
        self.formula, self.family, self.prior = formula, family, prior
        self.cov, self.missing, self.functions = cov, missing, functions

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "drop"
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the formula. `y` and `sample_weight` go with the rows of `X` by position."""
        formula, data = self._with_response(self._frame(X, fitting=True), y)
        weights = None if sample_weight is None else np.asarray(sample_weight, float)
        settings = (self.family, self.prior, weights, self.cov, self.missing)
        self.fit_ = _fit_any_shape(*prepare(formula, data, self.functions or {}, *settings))
        for message in self.fit_.warnings:
            warn(message)
        self.intercept_ = float(self.fit_.params.iloc[0]) if self.fit_.design.has_intercept else 0.0
        return self

    @property
    def coef_(self) -> Array:
        """Feature selection takes `coef_[k]` for the weight of `X`'s column k."""
        check_is_fitted(self, "fit_")
        design, params = self.fit_.design, self.fit_.params.fillna(0).to_numpy()
        by_feature: dict[str, float] = {}
        for term in design.terms[design.has_intercept :]:
            used = {name for v in term.variables for name in design.variables[v].columns}
            coef = params[term.columns]
            if len(coef) != 1 or len(used) != 1 or used <= by_feature.keys():
                raise AttributeError(
                    f"there is no coef_, since {term.name} does not match one column of X with "
                    "one coefficient. Use fit_.params."
                )
            by_feature[used.pop()] = coef[0]
        return np.array([by_feature.get(name, 0.0) for name in self._features()])

    def _features(self) -> list[str]:
        unnamed = [f"x{at}" for at in range(self.n_features_in_)]
        return list(getattr(self, "feature_names_in_", unnamed))

    def predict(self, X: Any) -> Array:
        """The mean response for each row. A frame's columns are found by name."""
        check_is_fitted(self, "fit_")
        frame, design = Frame(self._frame(X, fitting=False)), self.fit_.design
        predicted = self.fit_.predict(frame).to_numpy(copy=True)
        suspect = self.missing == "raise" and np.isnan(predicted).any()
        if suspect and (gaps := Rows.of(design, frame).row_mask.counts.missing):
            raise InputError(
                f"values are missing (NaN) in {listing(gaps)}. Fill them in, or use "
                "missing='drop' to predict NaN for those rows."
            )
        return predicted

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R² of the predictions. With no `y`, the response is read from `X`.

        Under `missing="drop"`, it is that of the complete rows.
        """
        check_is_fitted(self, "fit_")
        response = self.fit_.design.response
        if y is None or response.levels:
            given = {response.columns[0]: np.ravel(y)} if y is not None else self._frame(X, False)
            (y,) = response.read(Frame(given))
            if response.levels:
                y = np.where(y.codes < 0, np.nan, response.recoded(y, slice(None)))
        if self.missing == "raise":
            return super().score(X, y, sample_weight)
        y, predicted = column_or_1d(y, dtype=float), self.predict(X)
        check_consistent_length(y, predicted, sample_weight)
        used = ~(np.isnan(y) | np.isnan(predicted))
        weights = None if sample_weight is None else np.asarray(sample_weight)[used]
        return r2_score(y[used], predicted[used], sample_weight=weights)

    def _frame(self, X: Any, fitting: bool) -> pd.DataFrame:
        """`X` with the columns' names that the formula uses."""
        if not hasattr(X, "columns"):
            finite = "allow-nan" if self.missing == "drop" else True
            X = pd.DataFrame(validate_data(self, X, reset=fitting, ensure_all_finite=finite))
        else:
            if not isinstance(X, pd.DataFrame):
                X = _as_pandas(Frame(X))
            named = all(isinstance(name, str) for name in X.columns)
            if fitting or not (named and hasattr(self, "feature_names_in_")):
                validate_data(self, X, reset=fitting, skip_check_array=True)
            if named and hasattr(self, "feature_names_in_"):
                return X
        return X.set_axis(self._features(), axis=1)

    def _with_response(self, data: pd.DataFrame, y: Any) -> tuple[str, pd.DataFrame]:
        """The formula with both sides, and the data with the response among its columns."""
        if not isinstance(formula := as_text(self.formula), str):
            raise InputError(f"the formula must be text such as 'x0 + x1', not {formula!r}.")
        left, right = map(str.strip, sides(formula))
        if y is None:
            if left:
                return formula, data
            raise InputError(
                "FormulaRegressor requires y to be passed, but the target y is None. Pass y, or "
                "name a column of X on the formula's left side."
            )
        name = left.strip("`") or "y"
        is_name = left in (quote(name), backticked(name)) or name.replace(".", "").isalnum()
        if left and not is_name:
            raise InputError(
                f"with y given, the left side can only name it, and {left!r} does more: the "
                "predictions would not be on y's scale. Use TransformedTargetRegressor, or leave "
                "y out and keep the response in X."
            )
        while not left and name in data.columns:
            name += "_"
        values = y.array if isinstance(y, pd.Series) else column_or_1d(y, warn=True)
        if len(values) != len(data):
            raise InputError(f"X has {len(data):,} rows, but y has {len(values):,} values.")
        data = data.copy(deep=False)
        data[name] = values
        return f"{quote(name)} ~ {right}", data


def _as_pandas(frame: Frame) -> pd.DataFrame:
    frame.select(frame.names)
    return pd.DataFrame({name: frame.series(name) for name in frame.names}, copy=False)


def _fit_any_shape(spec: FitSpec, table: Any) -> Fit:
    try:
        return fit_spec(spec, table)
    except TooFewRowsError:
        # scikit-learn expects an estimator's defaults to fit data of any shape.
        if spec.prior is not None:
            raise
    fit = fit_spec(replace(spec, prior=Ridge(1.0)), table)
    warning = (
        "There are more columns than rows, so the prior is Ridge(1.0). Set prior= to choose one."
    )
    return replace(fit, row_counts=fit.row_counts.with_warnings(warning))
