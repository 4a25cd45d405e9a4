"""Cross-validation against refits made one by one."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, may_warn, shared_csv

import statreg as sr
from statreg.selection import refit


def sample(n=60, seed=0):
    rng = np.random.default_rng(seed)
    x, z, exposure = rng.uniform(0, 3, n), rng.normal(size=n), rng.uniform(1, 2, n)
    data = {"x": x, "z": z, "t": exposure, "w": rng.uniform(0.5, 3, n), "g": np.resize([*"abc"], n)}
    data["y"] = np.sin(2 * x) + 0.5 * z + rng.normal(0, 0.4, n)
    data["count"] = rng.poisson(exposure * np.exp(0.3 * x))
    data["yes"] = np.where(z + rng.logistic(size=n) > 0, "yes", "no")
    data["text"] = [" ".join(rng.choice([f"word{k}" for k in range(40)], 4)) for _ in range(n)]
    return pd.DataFrame(data)


def refitted(formula, data, folds, **options):
    predictions = np.full(len(data), np.nan)
    for k in np.unique(folds):
        fit = sr.fit(formula, data[folds != k], **options)
        predictions[folds == k] = fit.predict(data[folds == k])
    return predictions


def ridge_refits(X, y, w, lam):
    """Each row's prediction and its fit's RSS, by least squares on the augmented rows."""
    prior = np.sqrt(lam) * np.eye(X.shape[1])[1:]
    for row in range(len(y)):
        root = np.sqrt(np.where(np.arange(len(y)) == row, 0, w))
        target = np.concatenate([root * y, np.zeros(len(prior))])
        coef = np.linalg.lstsq(np.vstack([X * root[:, None], prior]), target, rcond=None)[0]
        yield X[row] @ coef, np.square(root * (y - X @ coef)).sum()


@pytest.mark.parametrize(
    ("p", "lam"), [(4, 0.0), (4, 3.0), (27, 0.0), (28, 1e-3), (40, 2.0), (220, 1e-3)]
)
def test_closed_form_equals_refits(p, lam):
    rng = np.random.default_rng(p)
    data = pd.DataFrame(rng.normal(size=(30, p))).add_prefix("x")
    y, w, offset = data.x0 + rng.normal(size=30) + 5, rng.uniform(0.2, 4, 30), rng.normal(size=30)
    formula = f"y ~ {' + '.join(data)} + offset(o)"
    prior = sr.Ridge(lam, standardize=False) if lam else None
    fit = sr.fit(formula, data.assign(y=y + offset, o=offset), weights=w, prior=prior)
    X = np.column_stack([np.ones(30), data])
    predictions, rss = np.array([*ridge_refits(X, y.to_numpy(), w, lam)]).T
    found, losses = sr.cross_validate(fit, "loo"), w * (y - predictions) ** 2
    assert_close(found.predictions, predictions + offset, 1e-10)
    assert_close(found.error, losses.sum() / w.sum(), 1e-10)
    assert_close(found.se, losses.std() * 30**0.5 / w.sum(), 1e-10)
    log_losses = (np.log(2 * np.pi * rss / 29 / w) + losses / (rss / 29)) / 2
    assert_close(sr.cross_validate(fit, "loo", loss="log").losses, log_losses, 1e-6)


def test_closed_form_does_not_refit(monkeypatch):
    data = sample()
    fit = sr.fit("y ~ x + I(2 * x) + g", data)
    monkeypatch.setattr(refit.Refitter, "predict", None)
    expected = refitted("y ~ x + g", data, np.arange(60))
    assert_close(sr.cross_validate(fit, "loo").predictions, expected, 1e-10)


@pytest.mark.parametrize("lam", [0.0, 2.0])
def test_closed_form_with_a_large_factor(lam):
    data = sample(900).assign(g=np.resize(np.arange(150), 900).astype(str))
    data["g"] = "level " + data.g
    prior = sr.Ridge(lam, standardize=False) if lam else None
    fit = sr.fit("y ~ x + g", data, prior=prior, weights="w")
    assert fit.design.largest_factor is not None
    found = sr.cross_validate(fit, "loo", loss="log")
    for row in (0, 451):
        other = sr.fit("y ~ x + g", data.drop(row), prior=prior, weights="w")
        mean, variance = other.predict(data.loc[[row]])[row], other.sigma2 / data.w[row]
        expected = (np.log(2 * np.pi * variance) + (data.y[row] - mean) ** 2 / variance) / 2
        assert_close([found.predictions[row], found.losses[row]], [mean, expected], 1e-10)


def test_auto_mpg():
    expected = [24.23151352, 19.24821312, 19.33498406, 19.42443031, 19.03321385]
    expected += [18.97864366, 18.83304507, 18.96115071, 19.06862998, 19.49093230]
    found = sr.select("mpg ~ poly(horsepower, {k})", shared_csv("auto_mpg"), k=range(1, 11))
    assert_close(found.table.cv_error, expected, 1e-9)
    assert_close(sr.cross_validate(found.best, "loo").error, expected[6], 1e-9)


@may_warn
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + z", {"family": "huber"}),
        ("y ~ x + z", {"family": "laplace", "weights": "w"}),
        ("y ~ x + z", {"family": sr.StudentT(4)}),
        ("y ~ x + z", {"prior": sr.Lasso(2.0, standardize=False)}),
        ("count ~ x + offset(log(t))", {"family": "poisson"}),
        ("yes ~ z", {"family": "binomial", "prior": sr.Ridge(1.0, standardize=False)}),
    ],
)
def test_leave_one_out_by_refits(formula, options):
    data = sample(20)
    found = sr.cross_validate(sr.fit(formula, data, **options), "loo")
    assert_close(found.predictions, refitted(formula, data, np.arange(20), **options), 1e-6)


@may_warn
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ poly(x, 3) + scale(z) + g + offset(t)", {"weights": "w"}),
        ("y ~ 0 + poly(x, 3)", {}),
        ("y ~ poly(x, 2):z", {}),
        ("y ~ center(x) + I(center(x)^3)", {}),
        ("y ~ I(x > x.mean())", {}),
        ("y ~ bs(x, df=6)", {}),
        ("y ~ rbf(x) + z", {}),
        ("y ~ words(text)", {}),
        ("y ~ x + z + g", {"prior": "ridge", "weights": "w"}),
        ("y ~ x + z", {"prior": "lasso"}),
        ("y ~ x + z", {"family": "huber"}),
        ("y ~ x + z", {"family": sr.Quantile(0.8), "weights": "w"}),
        ("count ~ x + offset(log(t))", {"family": "poisson"}),
        ("yes ~ ns(z, df=2)", {"family": "binomial"}),
    ],
)
def test_each_fold_is_a_fit_from_scratch(formula, options):
    data = sample().set_axis(np.arange(60) // 2)
    found = sr.cross_validate(sr.fit(formula, data, **options), 3)
    expected = refitted(formula, data, found.folds.to_numpy(), **options)
    assert_close(found.predictions, expected, 1e-7)
    assert found.predictions.index.equals(data.index)


def test_plain_least_squares_needs_no_fit_from_scratch(monkeypatch):
    data = sample()
    data.loc[3, "z"] = 1e7
    fit = sr.fit("y ~ poly(x, 2) + z", data)
    monkeypatch.setattr(refit, "fit_spec", None)
    found = sr.cross_validate(fit, 4)
    with pytest.warns(sr.StatregWarning, match="Extrapolating"):
        assert_close(found.predictions, refitted(fit.formula, data, found.folds), 1e-7)


@may_warn
def test_separated_data_are_not_scored_by_the_fit_that_saw_them():
    data = {"x": [0, 1, 2, 3, 4, 10], "y": [0, 0, 0, 0, 1, 1]}
    with pytest.warns(sr.StatregWarning, match="separate"):
        fit = sr.fit("y ~ x", data, family="binomial", prior="flat")
    found = sr.cross_validate(fit, "loo")
    assert found.predictions[4] < 0.5 and "separate" in found.notes[0]


def test_a_tuned_lasso_finds_nothing_in_noise():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 2001))).add_prefix("x")
    lasso = sr.cross_validate(sr.fit("x0 ~ .", data, prior="lasso"), 3)
    assert lasso.error > sr.cross_validate(sr.fit("x0 ~ 1", data), 3).error - lasso.se


def test_folds_are_shuffled_balanced_and_seeded():
    fit = sr.fit("y ~ x", sr.datasets.load("sine"))
    folds = sr.cross_validate(fit).folds
    assert folds.value_counts().tolist() == [20] * 10
    assert folds[:20].nunique() > 5
    assert folds.equals(sr.cross_validate(fit, 10, seed=0).folds)
    assert not folds.equals(sr.cross_validate(fit, seed=1).folds)


def test_groups_stay_together_and_are_the_units_of_the_standard_error():
    data = sample().assign(firm=np.arange(60) // 5)
    fit = sr.fit("y ~ x", data)
    found = sr.cross_validate(fit, 4, groups="firm")
    assert (found.folds.groupby(data.firm).nunique() == 1).all()
    assert_close(found.se, found.losses.groupby(data.firm).mean().sem())
    assert found.error == sr.cross_validate(fit, 4, groups=data.firm[::-1]).error
    each = sr.cross_validate(fit, "loo", groups="firm")
    assert_close(each.predictions, refitted("y ~ x", data, data.firm))


def test_explicit_folds_count_the_rows_that_were_dropped():
    data = sample().assign(part=np.arange(60) % 3)
    data.loc[[2, 30], "x"], data.loc[7, "w"] = np.nan, 0
    fit, used = sr.fit("y ~ x", data, weights="w"), data.drop([2, 7, 30])
    expected = refitted("y ~ x", used, used.part, weights="w")
    masks = [(data.part != k, data.part == k) for k in range(3)]
    pairs = (tuple(map(np.flatnonzero, pair)) for pair in masks)
    for folds in ("part", data.part, data.part.tolist(), masks, pairs):
        assert_close(sr.cross_validate(fit, folds).predictions, expected)


def test_scikit_learn_splitters():
    splitters, data = pytest.importorskip("sklearn.model_selection"), sample()
    fit = sr.fit("y ~ z", data)
    found = sr.cross_validate(fit, splitters.TimeSeriesSplit(2))
    assert found.predictions[:20].isna().all() and (found.folds[:20] == -1).all()
    assert_close(found.predictions[20:40], sr.fit("y ~ z", data[:20]).predict(data[20:40]))
    assert_close(found.error, ((data.y - found.predictions) ** 2).mean())
    repeated = splitters.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0)
    pairs = list(repeated.split(data))
    halves = [sr.cross_validate(fit, half).error for half in (pairs[:3], pairs[3:])]
    assert_close(sr.cross_validate(fit, repeated).error, np.mean(halves))
    assert sr.cross_validate(fit, splitters.GroupKFold(3), groups="g").folds.nunique() == 3


def test_polars_gives_the_same():
    polars, data = pytest.importorskip("polars"), sample()
    fits = (sr.fit("y ~ ns(x, df=3)", d) for d in (data, polars.DataFrame(data.to_dict("list"))))
    assert_close(*(sr.cross_validate(fit, groups="g").error for fit in fits))


def test_losses():
    data = sample()
    found = sr.cross_validate(sr.fit("y ~ x", data, family=sr.Quantile(0.8)), 3)
    r = data.y - found.predictions
    assert_close(found.error, np.maximum(0.8 * r, -0.2 * r).mean())
    fit, yes = sr.fit("yes ~ z", data, family="binomial"), data.yes == "yes"
    p = (found := sr.cross_validate(fit, 3)).predictions
    assert_close(found.error, -np.log(np.where(yes, p, 1 - p)).mean())
    expected = {"misclassification": (p > 0.5) != yes, "absolute": abs(yes - p)}
    for loss, values in (*expected.items(), (lambda y, mean: (y - mean) ** 4, (yes - p) ** 4)):
        assert_close(sr.cross_validate(fit, 3, loss=loss).error, values.mean())


def test_a_leverage_of_one_is_nan_and_named(T):
    fit = sr.fit("y ~ x + I(x == 3)", T.set_axis([*"abcdefgh"]))
    with pytest.warns(sr.StatregWarning, match="index 'c'.*leverage of 1"):
        found = sr.cross_validate(fit, "loo")
    assert np.isnan(found.error) and found.unscored.tolist() == ["c"]
    assert found.predictions.isna().sum() == 1 and "leverage of 1" in repr(found)


@pytest.mark.parametrize("options", [{}, {"prior": "ridge"}, {"family": "huber"}])
def test_a_rare_level_is_reported(options):
    data = sample()
    data.loc[11, "g"] = "rare"
    with pytest.warns(sr.StatregWarning, match="index 11.*'rare' of 'g'"):
        found = sr.cross_validate(sr.fit("y ~ x + g", data, **options), 3)
    assert found.unscored.tolist() == [11] and np.isnan(found.predictions[11])
    assert_close(found.error, found.losses.drop(11).mean())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "at least 2"),
        ({"folds": 9}, "8 rows"),
        ({"folds": "LOO"}, "'loo'"),
        ({"folds": [0, 1]}, "one value for each"),
        ({"folds": [([0, 1, 2], [2, 3])]}, "also tests"),
        ({"folds": [([0, 1, 2], [8])]}, "positions"),
        ({"folds": [0] * 4 + [1] * 4, "groups": "g"}, "both sides"),
        ({"folds": 3, "groups": "g"}, "2 groups"),
        ({"groups": [1, 2, None, 1, 2, 1, 2, 1]}, "missing in 1 row"),
        ({"loss": "mse"}, "'squared'"),
        ({"loss": "pinball"}, "quantile"),
        ({"loss": lambda y, mean: 0.0}, "each row"),
        ({"seed": None}, "seed"),
    ],
)
def test_refusals(T, options, message):
    with pytest.raises(sr.InputError, match=message):
        sr.cross_validate(sr.fit("y ~ x", T), **options)


def test_what_cannot_be_held_out_is_refused(T):
    with pytest.raises(sr.InputError, match="other rows of its column"):
        sr.cross_validate(sr.fit("y ~ x.rank()", T))
    with pytest.raises(sr.InputError, match="no row can be"):
        sr.cross_validate(sr.fit("y ~ x + g", T), groups="g")


@pytest.mark.parametrize("folds", [3, "loo"])
def test_a_loss_of_nan_does_not_drop_its_row(folds):
    def positive_only(y, prediction):
        return np.where(prediction > 0, (y - prediction) ** 2, np.nan)

    with pytest.raises(sr.InputError, match=r"is NaN for y = .* and the prediction -"):
        sr.cross_validate(sr.fit("y ~ x", sample()), folds, loss=positive_only)
