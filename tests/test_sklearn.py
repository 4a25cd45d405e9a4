"""`FormulaRegressor` among scikit-learn's own tools."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, least_squares, may_warn

import statreg as sr

pytest.importorskip("sklearn")

from sklearn.feature_selection import SelectFromModel  # noqa: E402
from sklearn.linear_model import LinearRegression, Ridge  # noqa: E402
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.preprocessing import StandardScaler  # noqa: E402
from sklearn.utils.estimator_checks import parametrize_with_checks  # noqa: E402

from statreg.sklearn import FormulaRegressor  # noqa: E402

FOLDS = KFold(3, shuffle=True, random_state=0)


@pytest.fixture
def arrays():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, size=(60, 3))
    return X, X @ [1, 2, 3] + 4 * X[:, 0] ** 2 + rng.normal(size=60) / 10


@may_warn
@parametrize_with_checks([FormulaRegressor()])
def test_every_check_of_scikit_learn(estimator, check):
    check(estimator)


def test_the_default_is_linear_regression(arrays):
    X, y = arrays
    w = np.arange(60) % 4
    ours, theirs = FormulaRegressor().fit(X, y, w), LinearRegression().fit(X, y, w)
    assert_close([ours.intercept_, *ours.coef_], [theirs.intercept_, *theirs.coef_])
    assert_close(ours.score(X, y, w), theirs.score(X, y, w))
    assert list(ours.fit_.params.index) == ["Intercept", "x0", "x1", "x2"]


def test_a_pipeline_is_searched_over_priors(arrays):
    lams = [0.1, 10.0]
    priors = [sr.Ridge(lam, standardize=False) for lam in lams]
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), model), grid, cv=FOLDS).fit(*arrays)
        for model, grid in [
            (FormulaRegressor(), {"formularegressor__prior": priors}),
            (Ridge(), {"ridge__alpha": lams}),
        ]
    )
    assert_close(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


@pytest.mark.parametrize("y_is_in_X", [False, True])
def test_a_search_over_formulas_finds_the_curve(arrays, y_is_in_X):
    X, y = pd.DataFrame(arrays[0], columns=list("abc")), arrays[1]
    grid = {"formula": ["z ~ .", "z ~ . + I(a^2)", "z ~ a"]}
    search = GridSearchCV(FormulaRegressor(), grid, cv=FOLDS, error_score="raise")
    search.fit(*([X.assign(z=y)] if y_is_in_X else [X, y]))
    assert search.best_params_ == {"formula": "z ~ . + I(a^2)"}
    assert_close(search.best_estimator_.fit_.params, least_squares(y, X, X.a**2))
    assert search.predict(X).shape == (60,)


@pytest.mark.parametrize("formula", [".", "~ x + g", "y ~ x + g", "`my y` ~ ."])
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_frames_with_text(T, formula, library):
    X = pytest.importorskip(library).DataFrame(T[["x", "g"]].to_dict("list"))
    model = FormulaRegressor(formula).fit(X, T.y)
    assert_close([model.intercept_, *model.coef_], least_squares(T.y, T.x, T.g == "b"))
    assert_close(model.predict(X[["g", "x"]]), model.fit_.fittedvalues)
    assert list(model.feature_names_in_) == list(X.columns) == ["x", "g"]


def test_rows_go_by_position_and_a_feature_may_be_named_y(T):
    X = pd.DataFrame({"y": T.x}).set_axis([0] * 8)
    model = FormulaRegressor().fit(X, T.y, T.w.set_axis(range(8, 0, -1)))
    assert_close([model.intercept_, *model.coef_], [0.23357798165, 1.94587155963])


def test_own_functions_no_intercept_and_aliased_columns(arrays):
    X, y = arrays
    model = FormulaRegressor("0 + twice(x0) + x1", functions={"twice": lambda x: 2 * x})
    model.fit(X[:, [0, 0]], y)
    assert_close(model.coef_, [*least_squares(y, 2 * X[:, 0], intercept=False), 0])
    assert model.intercept_ == 0


@pytest.mark.parametrize("frame", [False, True])
def test_coefficients_follow_the_columns_of_x_so_features_can_be_selected(arrays, frame):
    X, y = arrays
    _, last, first = least_squares(y, X[:, 2], X[:, 0])
    X = pd.DataFrame(X).add_prefix("x") if frame else X
    assert_close(FormulaRegressor("x2 + x0").fit(X, y).coef_, [first, 0, last])
    selector = SelectFromModel(FormulaRegressor("x2 + x1 + x0"), threshold=0, max_features=1)
    assert selector.fit(X, y).get_support().tolist() == [False, False, True]


@pytest.mark.parametrize("formula", ["poly(x0, 3)", "x0 * x1", "x0 + I(x0^2) + x1", "I(x0 + x1)"])
def test_coefficients_that_are_not_one_for_each_feature_are_absent(arrays, formula):
    model = FormulaRegressor().fit(*arrays).set_params(formula=formula).fit(*arrays)
    with pytest.raises(AttributeError, match="fit_.params"):
        model.coef_  # noqa: B018


def test_a_response_of_two_levels_is_scored_as_0_and_1():
    data = sr.datasets.load("penguins").dropna()
    model = FormulaRegressor("body_mass_g", family="binomial")
    as_text, as_numbers = (
        cross_val_score(model, data[["body_mass_g"]], y, cv=FOLDS, error_score="raise")
        for y in (data.sex, data.sex == "male")
    )
    assert_close(as_text, as_numbers)


def test_missing_values_are_refused_unless_dropped(T):
    X = T[["x"]].where(T.x != 3)
    with pytest.raises(sr.InputError, match="missing"):
        FormulaRegressor().fit(X, T.y)
    with pytest.raises(sr.InputError, match="missing.*'x'"):
        FormulaRegressor().fit(T[["x"]], T.y).predict(X)
    model = FormulaRegressor(missing="drop").fit(X.to_numpy(), T.y)
    assert np.isnan(model.predict(X.to_numpy())).tolist() == (T.x == 3).tolist()


def test_a_left_side_cannot_change_a_given_y(T):
    with pytest.raises(sr.InputError, match="TransformedTargetRegressor"):
        FormulaRegressor("log(y) ~ x").fit(T[["x"]], T.y)
    model = FormulaRegressor("log(y) ~ x").fit(T)
    assert_close(model.score(T), np.corrcoef(T.x, np.log(T.y))[0, 1] ** 2)


def test_more_columns_than_rows_get_a_ridge_unless_a_prior_is_given(arrays):
    X, y = arrays[0][:3], arrays[1][:3]
    with pytest.warns(sr.StatregWarning, match="Ridge"):
        model = FormulaRegressor().fit(X, y)
    assert_close(model.predict(X), make_pipeline(StandardScaler(), Ridge()).fit(X, y).predict(X))
    with pytest.raises(sr.InputError, match="columns"):
        FormulaRegressor(prior="flat").fit(X, y)


def test_dropped_rows_are_left_out_of_the_score():
    penguins = sr.datasets.load("penguins")
    X, y = penguins[["flipper_length_mm", "sex"]], penguins["body_mass_g"]
    weights = np.linspace(1, 2, len(y))
    model = FormulaRegressor(missing="drop").fit(X, y, weights)
    assert model.score(X, y, weights) == pytest.approx(model.fit_.rsquared, rel=1e-12)
