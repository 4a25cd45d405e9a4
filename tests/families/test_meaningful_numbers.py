"""Overall tests, deviances, scales and notes, where the plain formula would mislead."""

import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close
from inference_cases import PANEL
from saved.make import HERE, Exponential
from scipy import stats

import statreg as sr
from statreg import limits

# Two groups of 50, with 1 and 49 successes.
SPLIT = pd.DataFrame({"g": np.repeat([0, 1], 50), "y": np.repeat([1, 0, 1, 0], [1, 49, 49, 1])})
SPLIT_CHI2 = 2 * (98 * np.log(0.98 / 0.5) + 2 * np.log(0.02 / 0.5))


def test_the_overall_test_of_a_logit_is_the_likelihood_ratio(tmp_path):
    fit = sr.fit("y ~ g", SPLIT, family="binomial")
    fit.save(tmp_path / "fit.statreg")
    for model in (fit, sr.load(tmp_path / "fit.statreg")):
        assert_close([model.fvalue, model.f_pvalue], [SPLIT_CHI2, stats.chi2.sf(SPLIT_CHI2, 1)])
        text = " ".join(model.summary().as_text().split())
        assert f"LR chi-squared {SPLIT_CHI2:.2f}" in text.replace(":", "") and "p (F)" not in text
        assert "likelihood-ratio" in " ".join(sr.table(model, statistics="fvalue").notes)


def test_anova_labels_a_likelihood_ratio():
    small, large = (sr.fit(f"y ~ {terms}", SPLIT, family="binomial") for terms in ("1", "g"))
    assert_close(sr.anova(large).lr_chi2, [SPLIT_CHI2, np.nan])
    assert_close(sr.anova(small, large).lr_chi2, [np.nan, SPLIT_CHI2])
    assert "lr_chi2" not in sr.anova(large.with_cov("HC1"))


@pytest.mark.parametrize(("terms", "null"), [("x + a", "1"), ("x + offset(z)", "offset(z)")])
def test_the_overall_test_of_counts_compares_likelihoods(terms, null):
    fit, empty = (
        sr.fit(f"count ~ {t}", PANEL, family="poisson", cov="classical") for t in (terms, null)
    )
    llfs = [
        stats.poisson.logpmf(PANEL["count"], model.fittedvalues).sum() for model in (fit, empty)
    ]
    assert_close(fit.fvalue * fit.df_model, 2 * (llfs[0] - llfs[1]))


def test_robust_covariances_and_old_files_keep_the_wald_test():
    robust = sr.fit("y ~ g", SPLIT, family="binomial", cov="HC0")
    assert_close(robust.fvalue, robust.tvalues["g"] ** 2)
    for fit in (robust, sr.load(HERE / "binomial.statreg")):
        assert "p (Wald)" in fit.summary().as_text()


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_a_users_family_has_the_deviance_of_its_saturated_model(unit):
    engel = sr.datasets.load("engel")
    y = engel.foodexp * unit
    fit = sr.fit("y ~ log(income)", engel.assign(y=y), family=Exponential())
    deviance, null = (2 * (y / m - 1 - np.log(y / m)).sum() for m in (fit.fittedvalues, y.mean()))
    assert_close([fit.deviance, fit.rsquared], [deviance, 1 - deviance / null])
    assert round(fit.rsquared, 3) == 0.890
    assert "exact" not in " ".join(fit.notes)


def test_a_deviance_with_no_bound_is_nan_and_the_tests_are_walds():
    fit = sr.fit("count ~ x", PANEL.assign(count=PANEL.index % 4), family=Exponential())
    assert np.isnan(fit.rsquared)
    assert_close([fit.f_pvalue, sr.anova(fit).p["x"]], [fit.pvalues["x"]] * 2)
    fit.summary()


@pytest.mark.parametrize("base", [sr.Binomial, sr.Poisson, sr.Gaussian, sr.Huber, sr.Laplace])
@pytest.mark.parametrize("method", ["mean", "log_density", "derivatives", "loss"])
def test_a_built_in_family_with_another_link_or_loss_is_refused(base, method):
    changed = type("Changed", (base,), {method: lambda self, *arguments: None})
    with pytest.raises(sr.InputError, match=f"overrides '{method}'.*sr.Family"):
        sr.fit("y ~ g", SPLIT, family=changed())


def test_a_built_in_family_may_be_subclassed_in_other_ways():
    named = type("Named", (sr.Binomial,), {"describe": lambda self: "my logit"})
    assert_close(sr.fit("y ~ g", SPLIT, family=named()).params, np.log([1 / 49, 49**2]))


@pytest.mark.parametrize("family", ["huber", "t"])
@pytest.mark.parametrize("line", [0, 1])
@pytest.mark.parametrize("seed", [0, 1, 3, 4])
def test_a_scale_that_sinks_towards_zero_is_refused(family, line, seed):
    random = np.random.default_rng(seed)
    x, is_zero = random.normal(size=300), random.random(300) < 0.7
    y = np.where(is_zero, 0, np.exp(random.normal(size=300) + x * (seed % 2)))
    with pytest.raises(sr.InputError, match="scale of zero"):
        sr.fit("y ~ x", {"x": x, "y": y + line * (1 + np.pi * x)}, family=family)


@pytest.mark.parametrize("family", ["huber", "t"])
def test_a_scale_that_is_only_tiny_is_kept(family):
    x, noise = np.random.default_rng(0).normal(size=(2, 300))
    y = 1 + x + 1e-7 * noise + 5.0 * (np.arange(300) % 10 == 0)
    assert 3e-8 < sr.fit("y ~ x", {"x": x, "y": y}, family=family).family.sigma < 3e-7


def test_a_nearly_perfect_count_fit_does_not_separate():
    for seed in range(30):
        random = np.random.default_rng(seed)
        y, age = random.integers(3, 40, 500) * 10, random.integers(19, 60, 500)
        data = {"y": y, "log_y": np.log(y).round(6), "age": age**2}
        fit = sr.fit("y ~ log_y * age", data, family="poisson")
        assert not fit.warnings
        assert_close(fit.params, [0, 1, 0, 0], atol=1e-4)


def test_an_interval_far_out_on_a_logit_raises_no_overflow():
    fit = sr.fit("y ~ g", SPLIT, family="binomial")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sr.StatregWarning)
        warnings.simplefilter("error", RuntimeWarning)
        found = fit.predict_interval({"g": np.linspace(-120, 120, 481)})
    assert found[["lower", "upper"]].isin([0, 1]).all(axis=None)


def test_a_short_panel_is_not_called_overfitted():
    columns = np.random.default_rng(0).normal(size=(120, 13))
    data = pd.DataFrame(columns).add_prefix("x").assign(id=np.arange(120) // 3)
    assert "overfitted" not in " ".join(sr.fit("x0 ~ x1 + x2 + C(id)", data).notes)
    assert "overfitted" in " ".join(sr.fit("x0 ~ . - id + C(id)", data).notes)


def test_a_label_of_none_leaves_the_name(T):
    fit = sr.fit("y ~ x + g", T)
    found = sr.table(fit, labels=dict.fromkeys(["x", "y", "g"]), title=None, notes=None)
    assert found.as_text() == sr.table(fit).as_text()


@pytest.mark.parametrize(
    ("limit", "message"),
    [("DENSE_COLUMNS", "limit of 3 such columns"), ("CELLS", "25 cells, past the limit of 3")],
)
def test_a_refusal_names_the_limit_that_was_passed(monkeypatch, limit, message):
    monkeypatch.setattr(limits, limit, 3)
    with pytest.raises(sr.InputError, match=message):
        sr.fit("y ~ x + z + a", PANEL)


def test_an_exact_median_fit_says_so():
    x = np.random.default_rng(0).lognormal(size=75)
    fit = sr.fit("y ~ x", {"x": x, "y": 0.3 * x + 0.1}, family="laplace")
    assert any("exact" in note for note in fit.notes)
