"""Clusters, series and random effects set the folds wherever rows are held out."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, may_warn
from scipy import stats

import statreg as sr
from statreg.selection.losses import marginal_log_density

TRAITS = " + ".join(f"z{k}" for k in range(30))


@pytest.fixture(scope="module")
def firms():
    """Each firm has its own level of y, and thirty useless traits that give the firm away."""
    rng = np.random.default_rng(0)
    firm = np.repeat(np.arange(40), 12)
    data = pd.DataFrame(rng.normal(size=(40, 30))[firm]).add_prefix("z")
    data = data.assign(firm=firm, year=np.tile(np.arange(12), 40), x=rng.normal(size=480))
    return data.assign(y=data.x + rng.normal(size=40)[firm] + 0.3 * rng.normal(size=480))


def by_hand(formula, data, pairs):
    errors = pd.concat(
        data.y[test] - sr.fit(formula, data[train]).predict(data[test]) for train, test in pairs
    )
    return (errors**2).mean()


def test_clusters_are_held_out_whole(firms):
    fit = sr.fit("y ~ x + z0", firms, cov=sr.Cluster("firm"))
    cv = sr.cross_validate(fit)
    assert cv.method == "grouped 10-fold (by firm)"
    assert (cv.folds.groupby(firms.firm).nunique() == 1).all()
    pairs = [(cv.folds != k, cv.folds == k) for k in range(10)]
    assert cv.error == pytest.approx(by_hand(fit.formula, firms, pairs))
    assert cv.se == pytest.approx(sr.cross_validate(fit, groups="firm").se)
    pairs = [(firms.firm != k, firms.firm == k) for k in range(40)]
    assert sr.cross_validate(fit, "loo").error == pytest.approx(by_hand(fit.formula, firms, pairs))


def test_groups_false_gives_the_folds_of_independent_rows(firms):
    plain = sr.fit("y ~ x", firms)
    clustered = plain.with_cov(sr.Cluster("firm"))
    for folds in (None, "loo"):
        found = sr.cross_validate(clustered, folds, groups=False)
        assert (found.error, found.se) == ((cv := sr.cross_validate(plain, folds)).error, cv.se)


def test_select_and_compare_do_not_reward_knowing_the_cluster(firms):
    formulas, cov = ["y ~ x", f"y ~ x + {TRAITS}"], sr.Cluster("firm")
    assert sr.select(formulas, firms).best.formula == formulas[1]
    assert sr.select(formulas, firms, cov=cov).best.formula == formulas[0]
    table = sr.compare(sr.fit(formulas[0], firms), sr.fit(formulas[1], firms, cov=cov))
    assert table.difference[0] == 0
    assert table.cv_error[1] > 1


@pytest.mark.parametrize("prior", ["ridge", sr.Ridge(by="loo")])
def test_strengths_are_tuned_on_new_clusters(firms, prior):
    formula = f"y ~ x + {TRAITS}"
    fit = sr.fit(formula, firms, prior=prior)
    found = sr.fit(formula, firms, prior=prior, cov=sr.Cluster("firm"))
    assert found.prior.lam > 5 * fit.prior.lam
    assert found.path.score.min() > 0.8


def test_tuning_on_dask_has_the_same_folds(firms):
    dd = pytest.importorskip("dask.dataframe")
    fits = (
        sr.fit("y ~ x + z0 + z1", data, prior="ridge", cov=sr.Cluster("firm"))
        for data in (firms, dd.from_pandas(firms, npartitions=3))
    )
    assert next(fits).prior.lam == pytest.approx((fit := next(fits)).prior.lam)
    assert "grouped 10-fold (by firm) cross-validation" in " ".join(str(fit.summary()).split())


def test_crossed_clusters_share_neither_with_the_training_rows(firms):
    fit = sr.fit("y ~ x + z0", firms, cov=sr.Cluster("firm", "year"))
    cv = sr.cross_validate(fit)
    tests = [cv.folds == k for k in range(9)]
    pairs = [
        (~firms.firm.isin(firms.firm[test]) & ~firms.year.isin(firms.year[test]), test)
        for test in tests
    ]
    assert cv.error == pytest.approx(by_hand(fit.formula, firms, pairs))
    with pytest.raises(sr.InputError, match="crossed"):
        sr.cross_validate(fit, "loo")


def test_of_nested_clusters_the_outer_are_held_out(firms):
    data = firms.assign(sector=firms.firm // 4)
    fit = sr.fit("y ~ x", data, cov=sr.Cluster("firm", "sector"))
    assert sr.cross_validate(fit).method == "grouped 10-fold (by sector)"


def test_a_model_with_an_effect_for_each_cluster_is_tested_within_them(firms):
    plain = sr.fit("y ~ x + C(firm)", firms)
    cv = sr.cross_validate(plain.with_cov(sr.Cluster("firm")))
    assert cv.method == "10-fold (within firm)"
    assert cv.error == sr.cross_validate(plain).error


def test_a_series_is_cut_into_blocks(firms):
    fit = sr.fit("y ~ x", firms, cov=sr.HAC(3))
    assert sr.cross_validate(fit, 4).folds.tolist() == np.repeat(range(4), 120).tolist()
    assert sr.cross_validate(fit, "loo").folds.tolist() == (np.arange(480) // 22).tolist()


def test_a_learning_curve_holds_at_the_size_of_the_data():
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(200, 6)), columns=[*"yabcde"])
    curve = sr.learning_curve("y ~ .", data, [190], repeats=100)
    # Fresh samples of n rows miss the best p coefficients by about σ²p/n.
    assert curve.approximation[0] == pytest.approx(curve.structural[0] * 6 / 190, rel=0.25)


def test_a_learning_curve_draws_whole_clusters(firms):
    rows, whole = (
        sr.learning_curve("y ~ x", firms, [240], repeats=60, **cov).approximation[0]
        for cov in ({}, {"cov": sr.Cluster("firm")})
    )
    # The intercept is then the mean of 20 firms' levels, and not of 240 rows.
    assert whole == pytest.approx((firms.y - firms.x).var() / 20, rel=0.4)
    assert whole > 3 * rows


def test_random_effects_are_tested_on_new_groups_with_their_variance(firms):
    data = firms[:120]
    cv = sr.cross_validate(sr.fit("y ~ x + (1 | firm)", data), 2, loss="log")
    assert cv.method == "grouped 2-fold (by firm)"
    fit, test = sr.fit("y ~ x + (1 | firm)", data[cv.folds == 1]), data[cv.folds == 0]
    means = fit.params["Intercept"] + fit.params["x"] * test.x
    assert_close(cv.predictions[test.index], means)
    sd = np.hypot(*fit.variance_components().sd)
    assert_close(cv.losses[test.index], -stats.norm.logpdf(test.y, means, sd))


def test_a_new_groups_effect_is_integrated_out_of_a_count():
    y, eta, sd = np.array([[0, 3, 2000.0], [1, -1, 6], [0.5, 1, 1.5]])
    u = np.linspace(-10, 10, 40_001)[:, None]
    exact = (stats.poisson.pmf(y, np.exp(eta + sd * u)) * stats.norm.pdf(u)).sum(axis=0) / 2000
    assert_close(marginal_log_density(sr.Poisson(), y, eta, np.ones(3), sd), np.log(exact), 1e-5)


@may_warn
@pytest.mark.parametrize("folds", [3, "loo"])
def test_absorbed_factors_are_cross_validated_as_their_dummies(firms, folds):
    pairs = firms[(firms.year < 2) | (firms.firm > 30)].drop(0)
    found = sr.select(["y ~ x | firm", "y ~ x + C(firm)", "y ~ x + z0"], pairs, folds=folds)
    absorbed, dummies, pooled = found.table.cv_error
    assert absorbed == pytest.approx(dummies)
    assert absorbed < pooled / 2
    assert found.best.nobs == len(pairs) - 1


def test_a_lasso_is_tuned_on_new_clusters(firms):
    by_rows, by_firms = (
        sr.fit(f"y ~ x + {TRAITS}", firms, prior="lasso", cov=cov)
        for cov in (None, sr.Cluster("firm"))
    )
    # Nothing predicts a new firm's level, whose variance is about 1.
    assert by_rows.path.score.min() < 0.8 < by_firms.path.score.min()
    assert by_firms.edf < by_rows.edf / 2


def test_rivals_with_other_random_terms_are_judged_within_the_groups():
    rng, group, x = np.random.default_rng(0), np.arange(120) // 8, np.arange(120) % 8 - 3.5
    levels, slopes = rng.normal(size=(2, 15))[:, group]
    formulas = ["y ~ x", "y ~ x + (1 | g)", "y ~ x + (x | g)"]
    for best, signal in ((1, 2 * levels), (2, 2 * levels + slopes * x)):
        data = {"g": group, "x": x, "y": x + signal + rng.normal(size=120)}
        found = sr.select(formulas[: best + 1], data)
        assert found.best.formula == formulas[best]
        assert "within g" in found.method
    table = sr.compare([sr.fit(formula, data) for formula in formulas])
    assert (table.difference[:2] > 1).all()
    assert "by g" in sr.select(["y ~ 1 + (1 | g)", formulas[1]], data).method


def test_the_log_loss_allows_for_the_error_of_a_known_groups_effect(firms):
    data, formula = firms[:120], "y ~ x + (1 | firm)"
    cv = sr.cross_validate(sr.fit(formula, data), 2, groups=False, loss="log")
    fit, test = sr.fit(formula, data[cv.folds == 1]), data[cv.folds == 0]
    unknown = fit.group_effects().set_index("level").se[test.firm].to_numpy()
    sd = np.hypot(unknown, fit.variance_components().sd.iloc[-1])
    assert_close(cv.losses[test.index], -stats.norm.logpdf(test.y, fit.predict(test), sd))
