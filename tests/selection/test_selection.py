"""`select`, `compare` and `learning_curve`, against fits made one by one."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, may_warn

import statreg as sr
from statreg.selection import scorer as selecting


@pytest.fixture
def data():
    rng, sine = np.random.default_rng(1), sr.datasets.load("sine")[::3]
    n = len(sine)
    extra = {"z": rng.normal(size=n), "w": rng.uniform(1, 3, n), "g": np.resize([*"abc"], n)}
    return sine.assign(**extra).set_axis(np.arange(n) // 2)


def assert_as_alone(found, data, **options):
    for row in found.table.itertuples():
        fit = sr.fit(row.formula, data, **options)
        cv, norm = sr.cross_validate(fit, "loo"), fit.params.drop("Intercept", errors="ignore")
        train = np.average(fit.resid**2, weights=data.w if options else None)
        expected = [train, cv.error, cv.se, fit.edf, np.linalg.norm(norm.dropna())]
        assert_close([row.train_error, row.cv_error, row.cv_se, row.edf, row.norm], expected, 1e-9)


@pytest.mark.parametrize(
    "template",
    ["y ~ poly(x, {m})", "y ~ poly(x, {m}, raw=True) + g + offset(z)", "y ~ poly(x, {m}) * g"],
)
def test_nested_candidates_share_one_fit(data, template, monkeypatch):
    fitted_specs, fit_spec = [], selecting.fit_spec
    monkeypatch.setattr(
        selecting, "fit_spec", lambda *args: fitted_specs.append(args) or fit_spec(*args)
    )
    found = sr.select(template, data, m=range(4), weights="w")
    assert len(fitted_specs) == 2  # The widest, and the best.
    assert_as_alone(found, data, weights="w")


@may_warn
def test_candidates_that_only_look_nested(data):
    formulas = ["y ~ x + z + g", "y ~ x + z", "y ~ 0 + x", "y ~ x + offset(z)", "y ~ z + g"]
    formulas += ["y ~ poly(x, 2)", "y ~ poly(x, 3, raw=True)", "y ~ poly(x, 10, raw=True)"]
    formulas += ["y ~ bs(x, df=4)", "y ~ bs(x, df=5)", "y ~ x + I(2 * x) + z + g", "y ~ rbf(x)"]
    assert_as_alone(sr.select(formulas, data), data)


def test_nested_candidates_beside_a_large_factor():
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=900), "y": rng.normal(size=900), "g": np.arange(900) % 150}
    assert_as_alone(sr.select(["y ~ poly(x, {m}) + C(g)", "y ~ x"], data, m=range(3)), data)


def test_the_table_and_the_best(data):
    found = sr.select("y ~ poly(x, {m})", data, m=[1, 5, 3, 12])
    columns = "m formula family prior train_error cv_error cv_se edf norm score chosen reason"
    assert found.table.columns.tolist() == columns.split()
    assert (found.grid, found.criterion, found.table.m.tolist()) == (("m",), "loo", [1, 5, 3, 12])
    assert found.table.chosen.tolist() == (found.table.score == found.table.score.min()).tolist()
    assert found.best.params.equals(sr.fit(found.best.formula, data).params)
    assert found.best.formula in repr(found) and found.table.reason.isna().all()


def test_the_one_standard_error_rule(data):
    found = sr.select("y ~ poly(x, {m})", data, m=range(9, 0, -1), one_se=True)
    table, least = found.table, found.table.loc[found.table.cv_error.idxmin()]
    assert (
        table.m[table.chosen].item()
        == table.m[table.cv_error <= least.cv_error + least.cv_se].min()
    )


def test_rounding_does_not_choose_among_perfect_fits(data):
    assert sr.select("y ~ poly(x, {m})", data.assign(y=2 * data.x), m=range(6)).best.edf == 2


def test_a_family_that_cannot_fit_has_no_say_in_the_loss(data):
    found = sr.select("y ~ x", data, family=["gaussian", "poisson"])
    assert found.criterion == "loo" and found.table.reason.notna().tolist() == [False, True]


def test_all_candidates_see_the_same_rows(data):
    data = data.reset_index(drop=True)
    data.loc[[3, 9], "z"], data.loc[20, "g"] = np.nan, None
    with pytest.warns(sr.StatregWarning, match="3 rows"):
        found = sr.select(["y ~ x", "y ~ x + z", "y ~ x + g"], data)
    assert_as_alone(found, data.dropna())
    assert found.best.nobs == len(data) - 3
    with pytest.warns(sr.StatregWarning, match="2 rows"):
        lags = sr.select("y ~ lag(y, {k})", data, k=[1, 3], criterion="aic")
    assert_close(lags.table.score[0], sr.fit("y ~ a", data.assign(a=data.y.shift())[3:]).aic)


def test_families_and_priors_share_folds_and_a_loss(data):
    families, priors = ["gaussian", sr.StudentT(4)], [None, sr.Lasso(0.5)]
    found = sr.select("y ~ poly(x, 3)", data, family=families, prior=priors, folds=3, seed=2)
    assert (found.criterion, found.loss) == ("kfold", "log")
    assert found.table.family.tolist() == ["gaussian"] * 2 + ["StudentT(df=4)"] * 2
    assert found.table.prior.tolist() == ["flat", "Lasso(lam=0.5)"] * 2
    fits = [sr.fit("y ~ poly(x, 3)", data, family=f, prior=p) for f in families for p in priors]
    expected = [sr.cross_validate(fit, 3, seed=2, loss="log").error for fit in fits]
    assert_close(found.table.cv_error, expected)
    assert sr.select(["y ~ x", "y ~ z"], data, family="laplace").method.startswith("10-fold")


@pytest.mark.parametrize("criterion", ["aic", "bic", "evidence"])
def test_likelihood_criteria(data, criterion):
    found = sr.select("y ~ poly(x, {m})", data, m=[1, 3, 9], prior="ridge", criterion=criterion)
    name = "log_evidence" if criterion == "evidence" else criterion
    expected = [getattr(sr.fit(f, data, prior="ridge"), name) for f in found.table.formula]
    assert_close(found.table.score, expected)
    assert found.table.chosen.argmax() == (np.argmax if name != criterion else np.argmin)(expected)


def test_the_evidence_of_the_intercept_is_that_of_an_endless_ridge(data):
    found = sr.select(["y ~ 1", "y ~ z"], data, prior=sr.Ridge(1e12), criterion="evidence")
    assert_close(found.table.score[0], found.table.score[1])


@may_warn
def test_a_validation_frame(data):
    train, held = data[::2], data[1::2].reset_index(drop=True)
    held.loc[0, "z"], held.loc[1, "g"] = np.nan, "new"
    formulas = ["y ~ poly(x, 3)", "y ~ x + z + g"]
    found, held = sr.select(formulas, train, validation=held, weights="w"), held[2:]
    errors = [(held.y - sr.fit(f, train, weights="w").predict(held)) ** 2 for f in formulas]
    assert_close(found.table.cv_error, np.average(errors, axis=1, weights=held.w))
    assert "'new'" in " ".join(found.notes)


def test_a_candidate_that_fails_is_a_row_with_its_reason(T):
    found = sr.select(["y ~ poly(x, {m})", "y ~ typo", "y ~ x + I(x == 3)"], T, m=[1, 7, 8])
    assert found.table.chosen.tolist() == [True] + [False] * 4
    causes = ["leverage of 1", "distinct", "typo", "leverage of 1"]
    assert all(cause in text for cause, text in zip(causes, found.table.reason[1:], strict=True))
    saturated = sr.select("y ~ poly(x, {m})", T, m=[1, 7], criterion="aic")
    assert saturated.best.edf == 2


def test_a_rare_level_costs_its_row_for_every_candidate(data):
    data = data.reset_index(drop=True)
    data.loc[5, "g"] = "rare"
    with pytest.warns(sr.StatregWarning, match="'rare'"):
        found = sr.select(["y ~ x", "y ~ x + g"], data)
    plain = sr.cross_validate(sr.fit("y ~ x", data), "loo")
    assert_close(found.table.cv_error[0], plain.losses.drop(5).mean())
    assert found.table.cv_error.notna().all()


def test_templates_keep_other_braces_and_see_the_callers_functions(data):
    def wave(x, k):
        return np.sin(k * np.pi * x)

    polars = pytest.importorskip("polars").DataFrame(data.to_dict("list"))
    found = sr.select("y ~ wave(x, {k}) + g.map({'a': 0, 'b': 1, 'c': 5})", polars, k=[1, 2, 3])
    assert found.table.k[found.table.chosen].item() == 2


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"critrion": "aic"}, "not an option"),
        ("y ~ x", {"criterion": "mdl"}, "'bic'"),
        ("y ~ x", {"family": ["gaussian", "gauss"]}, "family must"),
        ("y ~ x", {"prior": [None, "rige"]}, "prior must"),
        ("y ~ x", {"criterion": "aic", "one_se": True}, "does not apply"),
        ("y ~ x", {"criterion": "loo", "folds": 5}, "does not apply"),
        ("y ~ x", {"validation": {}, "folds": 5}, "does not apply"),
        ("y ~ x", {"criterion": "evidence"}, "Gaussian prior"),
        ("y ~ poly(x, {m})", {"m": []}, "empty"),
        ("y ~ poly(x, {edf})", {"edf": [1]}, "own column"),
        ("y ~ typo", {}, "no candidate"),
        (["y ~ x", "exp(y) ~ x"], {}, "responses differ"),
        (["y ~ rbf(x)", "y ~ z + rbf(x)"], {"criterion": "evidence"}, "unpenalised"),
    ],
)
def test_select_refusals(data, formula, options, message):
    with pytest.raises(sr.InputError, match=message):
        sr.select(formula, data, **options)


def test_compare_pairs_the_losses(data):
    fits = {"line": sr.fit("y ~ x", data), "cubic": sr.fit("y ~ poly(x, 3)", data)}
    table = sr.compare(fits)
    line, cubic = (sr.cross_validate(fit, "loo").losses.to_numpy() for fit in fits.values())
    assert_close(table.difference, [(line - cubic).mean(), 0])
    assert_close(table.difference_se, [pd.Series(line - cubic).sem(), 0])
    assert table.aic.to_dict() == {name: fit.aic for name, fit in fits.items()}


def test_compare_judges_noise_models_by_their_densities(data):
    plain = sr.fit("y ~ x", data)
    for other in (sr.fit("y ~ x", data, family="laplace"), sr.fit("y ~ x", data, weights="w")):
        table = sr.compare(plain, other, folds=3)
        expected = [sr.cross_validate(fit, 3, loss="log").error for fit in (plain, other)]
        assert_close(table.cv_error, expected)
    counts = data.assign(y=(data.y + 2).round())
    with pytest.warns(sr.StatregWarning, match="different units"):
        table = sr.compare([sr.fit("y ~ x", counts, family=f) for f in ("gaussian", "poisson")])
    assert set(table.loss) == {"squared"}


def test_compare_refuses_other_rows_or_responses(T):
    T = T.assign(a=T.x.mask(T.x == 1), b=T.x.mask(T.x == 2)).set_axis([0] * 8)
    pairs = [("y ~ x", "y ~ a"), ("y ~ a", "y ~ b"), ("y ~ x", "log(y) ~ x")]
    for pair, message in zip(pairs, ["different rows"] * 2 + ["responses differ"], strict=True):
        with pytest.raises(sr.InputError, match=message):
            sr.compare(*(sr.fit(formula, T) for formula in pair))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ poly(x, 3) + g + offset(z)", {}),
        ("y ~ bs(x, df=5)", {}),
        ("y ~ x + z", {"prior": "ridge"}),
        ("y ~ x + z", {"family": "laplace"}),
    ],
)
def test_structural_and_approximation_errors_add_up(data, formula, options):
    curve = sr.learning_curve(formula, data, [25, 50], weights="w", repeats=3, **options)
    best = sr.fit(formula, data, weights="w")
    assert_close(curve.structural, [best.ssr / data.w.sum()] * 2, 1e-10)
    assert_close(curve.structural + curve.approximation, curve.total, 1e-10)


def test_learning_curve_follows_theory():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(2000, 4)), columns=[*"yabc"])
    row, whole = sr.learning_curve("y ~ .", data, [40, 2000], repeats=60).itertuples()
    assert abs(row.train_error - row.structural * 36 / 40) < 3 * row.train_se
    # For Gaussian columns, the excess error is σ² (1/n + (1 + 1/n) d / (n − d − 2)).
    assert abs(row.approximation - (1 / 40 + 41 / 40 * 3 / 35)) < 3 * row.approximation_se
    assert abs(row.total - row.test_error) < row.test_se
    assert abs(whole.approximation - 4 / 2000) < 3 * whole.approximation_se


def test_samples_too_small_to_predict_are_reported(data):
    with pytest.warns(sr.StatregWarning, match="size 2 and 5"):
        curve = sr.learning_curve("y ~ x + g", data, [2, 5, 40])
    assert np.isnan(curve.total[0]) and 0 == curve.repeats[0] < curve.repeats[1] < 20
    assert_close((curve.structural + curve.approximation)[1:], curve.total[1:])
    with pytest.raises(sr.InputError, match="sizes"):
        sr.learning_curve("y ~ x", data, [1000])


def test_an_unfilled_key_is_named(data):
    with pytest.raises(sr.InputError, match=r"pass m=\[\.\.\.\]"):
        sr.select("y ~ poly(x, {m})", data)


def test_a_fault_of_the_validation_frame_is_laid_to_it(data):
    with pytest.raises(sr.InputError, match="in validation=, the data has no column 'y'"):
        sr.select(["y ~ x", "y ~ 1"], data, validation=data[["x"]])


def test_a_loss_is_not_known_by_its_name(data):
    def squared(y, prediction):
        return 1e-40 * (y - prediction) ** 2

    assert sr.select(["y ~ 1", "y ~ x"], data, loss=squared).best.formula == "y ~ x"


def test_a_users_basis_can_nest(data, monkeypatch):
    class Waves(sr.Basis):
        def __init__(self, count):
            self.count = count

        def apply(self, x):
            return np.cos(np.outer(x, np.arange(1, self.count + 1)) * 3)

        def nests_as(self):
            return "waves"

    fitted_specs, fit_spec = [], selecting.fit_spec
    monkeypatch.setattr(
        selecting, "fit_spec", lambda *args: fitted_specs.append(args) or fit_spec(*args)
    )
    found = sr.select("y ~ Waves(x, count={k})", data, k=[1, 2, 3])
    assert len(fitted_specs) == 2
    for row in found.table.itertuples():
        assert_close(row.cv_error, sr.cross_validate(sr.fit(row.formula, data), "loo").error, 1e-9)


def test_folds_may_name_a_level_of_the_index(T):
    by_index = sr.cross_validate(sr.fit("y ~ x", T.set_index("g")), "g")
    assert by_index.error == sr.cross_validate(sr.fit("y ~ x", T), "g").error
