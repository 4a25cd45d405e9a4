"""Random effects beside dense algebra, exact results and simulation."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close
from scipy import optimize, special, stats

import statreg as sr
from statreg import limits
from statreg.tuning.mixed import structure


def sample(seed=0, groups=12, rows=8):
    rng = np.random.default_rng(seed)
    g, n = np.repeat(np.arange(groups), rows), groups * rows
    d = pd.DataFrame({"g": g, "item": rng.integers(5, size=n), "row": range(n), "treated": g % 2})
    d["x"], d["z"], d["w"] = rng.normal(size=n), rng.normal(size=n), rng.integers(1, 4, n)
    eta = 0.5 * d.x * (1 + rng.normal(size=groups)[g]) + rng.normal(size=groups)[g]
    d["y"] = eta + rng.normal(size=5)[d.item] + rng.normal(size=n)
    return d.assign(count=rng.poisson(np.exp(eta / 2 + 1)))


D = sample()


def dummies(column):
    return pd.get_dummies(column).to_numpy(float)


@pytest.mark.parametrize("between", [0, 1e4])
def test_a_balanced_design_has_the_analysis_of_variances_estimates_and_tests(between):
    d = D.assign(y=D.y + between * D.g)
    fit, table = sr.fit("y ~ treated + (1 | g)", d), sr.anova(sr.fit("y ~ C(g)", d))
    within, means = (
        table.sum_sq.iloc[1] / table.df.iloc[1],
        sr.fit("y ~ treated", d.groupby("g").mean()),
    )
    assert_close(fit.tidy(), means.tidy(), 1e-5)
    assert_close(fit.df_tests, [10, 10], 1e-5)
    assert_close(fit.variance_components().sd ** 2, [means.scale - within / 8, within], 1e-5)


def test_random_intercepts_are_a_ridge_on_dummies():
    mixed = sr.fit("y ~ x + (1 | g)", D)
    ridge = sr.fit("y ~ x + C(g)", D, prior={"C(g)": sr.Ridge(by="evidence", standardize=False)})
    assert_close(mixed.fittedvalues, ridge.fittedvalues, 1e-4)
    assert_close([mixed.log_evidence, mixed.edf], [ridge.log_evidence, ridge.edf], 1e-4)


def test_a_ridge_beside_random_effects_is_learnt_with_them_integrated_out():
    prior = {"C(item)": sr.Ridge(standardize=False)}
    ridge, both = (
        sr.fit("y ~ x + C(item) + (x | g)", D, prior=prior),
        "y ~ x + (1 | item) + (x | g)",
    )
    assert ridge.log_evidence == pytest.approx(sr.fit(both, D).log_evidence, abs=1e-3)


def test_a_smooth_of_a_groups_value_does_not_chase_the_groups_effects():
    d = sample(1, 30, 30)
    d["age"] = np.random.default_rng(0).uniform(size=30)[d.g]
    fit = sr.fit("y ~ rbf(age) + (1 | g)", d)
    assert fit.estimate.column_edf.sum() < 4
    assert sr.anova(fit).p.iloc[0] > 0.01
    assert sr.anova(fit).df_den.iloc[0] < fit.df_resid / 10


def test_predictions_are_those_of_the_joint_normal_law():
    fit = sr.fit("y ~ x + (x | g) + (1 | item)", D, weights="w")
    new = pd.DataFrame({"x": [0.5, -1, 2, 1], "g": [3, 99, 4, None], "item": [0, 1, 99, None]})
    both = pd.concat([D, new]).fillna(-1)
    (a, b, item, noise), r = fit.variance_components().sd, fit.variance_components().iloc[1, 3]
    x, same = both.x.to_numpy(), [np.equal.outer(*[both[c].to_numpy()] * 2) for c in ("g", "item")]
    K = same[0] * (a * a + r * a * b * np.add.outer(x, x) + b * b * np.outer(x, x))
    K += same[1] * item**2
    n, X = len(D), np.column_stack([x**0, x])
    precision = np.linalg.inv(K[:n, :n] + np.diag(noise**2 / D.w))
    covariance, gain = np.linalg.inv(X[:n].T @ precision @ X[:n]), K[n:, :n] @ precision
    coef, net = covariance @ X[:n].T @ precision @ D.y, X[n:] - gain @ X[:n]
    variances = K[n:, n:] - gain @ K[:n, n:] + net @ covariance @ net.T
    found = fit.predict_interval(new, kind="mean")
    assert_close(found["mean"], net @ coef + gain @ D.y)
    assert_close(found.se**2, variances.diagonal())
    assert_close(fit.predict({"x": [1]}), found["mean"][3:])


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_no_unit_or_origin_of_a_slope_matters(family):
    y = "y" if family == "gaussian" else "count"
    plain, far = (
        sr.fit(f"{y} ~ x + (x | g)", d, family=family) for d in (D, D.assign(x=(D.x + 1e4) * 1e6))
    )
    assert_close([far.llf, far.tvalues["x"]], [plain.llf, plain.tvalues["x"]], 1e-6)
    assert_close(far.fittedvalues, plain.fittedvalues, 1e-5)


def test_a_variance_of_zero_is_an_answer():
    d = D.assign(y=D.y - D.groupby("g").y.transform("mean"))
    fit = sr.fit("y ~ 1 + (1 | g)", d)
    assert fit.variance_components().sd[0] == 0
    assert not fit.warnings
    assert any("estimated as zero" in note for note in fit.notes)
    assert_close(fit.tidy(), sr.fit("y ~ 1", d).tidy(), atol=1e-12)
    assert sr.anova(sr.fit("y ~ 1", d), fit).p.iloc[1] == 1


def test_a_perfect_correlation_is_an_answer():
    own = sr.fit("y ~ C(g) * x", D)
    fit = sr.fit("y ~ x + (x | g)", D.assign(y=own.resid + D.g * (1 - 2 * D.x)))
    assert fit.variance_components().corr_Intercept[1] == pytest.approx(-1, abs=1e-12)
    assert any("perfectly correlated" in note for note in fit.notes)


@pytest.mark.parametrize("seed", range(6))
def test_no_other_search_finds_more_evidence(seed):
    d = sample(seed, 5, 4)
    X, Z = np.column_stack([d.x**0, d.x]), dummies(d.g)

    def deviance(root):
        effects = X @ [[root[0], 0], [root[1], root[2]]]
        V = np.eye(len(d)) + Z @ Z.T * (effects @ effects.T)
        information, solved = X.T @ np.linalg.solve(V, X), np.linalg.solve(V, d.y)
        squares = d.y.to_numpy() @ solved - solved @ X @ np.linalg.solve(information, solved @ X)
        sizes = np.linalg.slogdet(V)[1] + np.linalg.slogdet(information)[1]
        return sizes + 18 * (1 + np.log(2 * np.pi * squares / 18))

    best = optimize.minimize(deviance, [1, 0, 1]).fun
    assert -2 * sr.fit("y ~ x + (x | g)", d).log_evidence < best + 1e-8


def test_a_split_plot_is_the_same_in_the_core_or_out_of_it(monkeypatch):
    d, formula = sample(2, 20, 12), "y ~ x + (1 | g) + (x || g:item) + (x | g:w)"
    fits = []
    for small in (0, 1000):
        monkeypatch.setattr(structure, "_SMALL_CORE", small)
        fits.append(sr.fit(formula, d))
    assert [fit.estimate.effects.inverse.core.size > 0 for fit in fits] == [False, True]
    for table in (sr.Fit.tidy, lambda fit: fit.group_effects()[["estimate", "se"]]):
        assert_close(*map(table, fits), 1e-4, 1e-6)


def test_known_noise_makes_a_meta_analysis():
    d = D[:20].assign(w=lambda d: 4.0 * d.w)
    fit = sr.fit("y ~ 1 + (1 | row)", d, family=sr.Gaussian(1), weights="w", reml=False)
    total = fit.variance_components().sd[0] ** 2 + 1 / d.w
    assert fit.params.iloc[0] == pytest.approx(np.average(d.y, weights=1 / total))
    assert fit.llf == pytest.approx(stats.norm.logpdf(fit.params.iloc[0], d.y, total**0.5).sum())


def test_frequencies_are_repeated_rows():
    counted = sr.fit("y ~ x + (1 | g)", D, weights=sr.Frequency("w"))
    assert_close(counted.tidy(), sr.fit("y ~ x + (1 | g)", D.loc[D.index.repeat(D.w)]).tidy(), 1e-6)


def test_counts_with_no_overdispersion_have_an_infinite_theta():
    d = D.assign(count=np.random.default_rng(0).binomial(20, special.expit(D.g / 4 - 1)))
    fit, poisson = (sr.fit("count ~ x + (1 | g)", d, family=f) for f in ("negbin", "poisson"))
    assert fit.family.theta == np.inf
    assert_close(fit.tidy(), poisson.tidy(), 1e-3)


def test_huge_counts_in_tiny_groups_keep_their_digits():
    rng = np.random.default_rng(0)
    d = D.assign(g=rng.integers(50, size=len(D)), count=np.round(rng.lognormal(12, 2, len(D))))
    assert sr.fit("count ~ x + (x | g)", d, family="poisson").orthogonality().gap.max() < 1e-8


def test_overdispersion_widens_the_errors_within_groups_most():
    rng = np.random.default_rng(0)
    d = D.assign(count=rng.poisson(rng.gamma(3, 10 * np.exp(rng.normal(size=12)[D.g]))))
    fit = sr.fit("count ~ x + treated + (1 | g)", d, family="poisson")
    ratios = fit.bse / fit.with_cov("classical").bse
    # Gamma noise of shape 3 gives a row the dispersion 1 + μ/3, and the large μ weigh most.
    mean = fit.fittedvalues
    assert ratios["x"] == pytest.approx(np.average(1 + mean / 3, weights=mean) ** 0.5, 0.25)
    assert ratios["x"] > 1.2 * fit.scale**0.5
    assert fit.scale > 5
    assert ratios["treated"] < 1.1


def overdispersed(seed):
    rng = np.random.default_rng(seed)
    return D.assign(count=rng.poisson(rng.gamma(2, 5 * np.exp(rng.normal(size=12)[D.g]))))


def test_overdispersed_counts_have_errors_as_large_as_their_estimates_vary():
    fits = [sr.fit("count ~ x + (1 | g)", overdispersed(s), family="poisson") for s in range(60)]
    assert 0.8 < np.std([fit.tvalues["x"] for fit in fits]) < 1.2


def test_likelihood_ratios_allow_for_overdispersion_as_wald_tests_do():
    terms = "x + treated + (1 | g)", "treated + (1 | g)", "x + (1 | g)", "x + treated + (x || g)"
    full, *smaller, slopes = (
        sr.fit(f"count ~ {right}", overdispersed(0), family="poisson") for right in terms
    )
    for name, small in zip(["x", "treated"], smaller, strict=True):
        assert_close(sr.anova(small, full).lr_chi2.iloc[1], full.tvalues[name] ** 2, 0.1)
    with pytest.warns(sr.StatregWarning, match="have no test"):
        assert sr.anova(full, slopes).p.isna().all()


def test_a_double_bar_gives_each_column_of_a_factor_its_own_variance():
    d = D.assign(kind=np.array(list("abc"))[D.row % 3], b=D.row % 3 == 1, c=D.row % 3 == 2)
    fit = sr.fit("y ~ kind + (kind || g)", d)
    by_hand = sr.fit("y ~ kind + (b + c || g)", d.astype({"b": float, "c": float}))
    assert_close(fit.tidy(), by_hand.tidy())
    assert fit.variance_components().term.tolist()[:3] == ["Intercept", "kind[T.b]", "kind[T.c]"]


def test_data_that_separate_get_jeffreys_prior():
    d = D.assign(count=D["count"] * (D.item > 0))
    fit = sr.fit("count ~ I(item == 0) + (1 | g)", d, family="poisson", cov="classical")
    # That prior adds about half a count to the level that has none.
    assert fit.fittedvalues[d.item == 0].sum() == pytest.approx(0.5, 0.1)
    assert fit.orthogonality().gap.max() < 1e-6
    assert any("separate" in note for note in fit.notes)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_level_with_no_events_leaves_the_variance_and_the_intercept_alone(family):
    rng, (k, g) = np.random.default_rng(1), np.indices((20, 4, 20))[:2].reshape(2, -1)
    y = (rng.random(len(k)) < special.expit(np.array([-3, -2.5, -2, -1.5])[g])) * (k != 1) * 1
    d = pd.DataFrame({"y": y, "k": k, "g": g})
    whole, rest = (sr.fit("y ~ C(k) + (1 | g)", rows, family=family) for rows in (d, d[k != 1]))
    assert_close(whole.variance_components().sd, rest.variance_components().sd, 0.1)
    assert abs(whole.params.iloc[0] - rest.params.iloc[0]) < 0.2
    assert whole.orthogonality().gap.max() < 1e-6


def test_compound_symmetry_is_nested_in_a_factor_slope():
    d = D.assign(kind=np.array(list("abc"))[D.row % 3])
    d["y"] += np.random.default_rng(0).normal(size=(12, 3))[D.g, D.row % 3]
    small, large = (sr.fit(f"y ~ kind + {term}", d) for term in ("(1 | g/kind)", "(kind | g)"))
    expected = stats.chi2.sf(2 * (large.llf - small.llf), 4)
    assert_close(sr.anova(small, large)[["df", "p"]].iloc[1], [4, expected])
    with pytest.raises(sr.InputError, match="not nested"):
        sr.anova(sr.fit("y ~ kind + (1 | g/item)", d), large)


def test_nested_fits_are_compared_by_maximum_likelihood_with_the_boundary_in_mind():
    formulas = [
        "y ~ 1",
        "y ~ 1 + (1 | g)",
        "y ~ x + (1 | g)",
        "y ~ x + (x || g)",
        "y ~ x + (x | g)",
    ]
    table = sr.anova(*(sr.fit(formula, D) for formula in reversed(formulas)))
    assert_close(table.llf, [sr.fit(f, D, reml="|" not in f).llf for f in formulas])
    assert_close(table.p[1:], stats.chi2.sf(table.lr_chi2[1:], 1) * [0.5, 1, 0.5, 1])
    slope = sr.anova(sr.fit(formulas[2], D), sr.fit(formulas[4], D)).iloc[1]
    assert slope.p == pytest.approx(stats.chi2.sf(slope.lr_chi2, [1, 2]).mean())
    for other in ("y ~ x + z + (1 | item)", "y ~ z + (x | g)", "y ~ x + z + (0 + x | g)"):
        with pytest.raises(sr.InputError, match="not nested"):
            sr.anova(sr.fit(formulas[2], D), sr.fit(other, D))


def test_a_score_test_is_near_the_wald_test_of_the_larger_model():
    d = sample(3, 60)
    scores = sr.fit("y ~ x + (x | g)", d).orthogonality("z + treated").statistic
    for name in ("z", "treated"):
        larger = sr.fit(f"y ~ x + {name} + (x | g)", d)
        assert scores[name] == pytest.approx(larger.tvalues[name], 0.05)


def test_diagnostics_see_no_correlation_that_the_groups_explain():
    checks = sr.fit("y ~ x + (x | g) + (1 | item)", sample(4, 300, 4)).diagnostics()
    assert checks.p["autocorrelation"] > 0.01


def test_intervals_for_new_groups_hold_their_level():
    d = sample(5, 600, 4)
    fit, new = sr.fit("y ~ x + (x | g) + (1 | item)", d[d.g < 200]), d[d.g >= 200]
    bounds = fit.predict_interval(new)
    assert new.y.between(bounds.lower, bounds.upper).mean() == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize(
    ("formula", "family"),
    [("y ~ rbf(z) + x + (x | g) + (1 | item)", "gaussian"), ("count ~ x + (1 | g/item)", "negbin")],
)
def test_a_fit_is_saved_whole(formula, family, tmp_path):
    fit, new = sr.fit(formula, D, family=family), D[:4].assign(g=[0, 1, 50, 51])
    fit.save(tmp_path / "fit")
    for other in (sr.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        assert str(other.summary()) == str(fit.summary())
        for table in (
            sr.Fit.group_effects,
            sr.Fit.variance_components,
            sr.Fit.orthogonality,
            sr.anova,
        ):
            pd.testing.assert_frame_equal(table(other), table(fit))
        assert_close(other.predict_interval(new), fit.predict_interval(new))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + (1 | I(g < 99))", {}, "only one level"),
        ("y ~ x + (1 | row)", {}, "one row for each level"),
        ("I(y > 0) ~ x + (1 | row)", {"family": "binomial"}, "one row for each level"),
        ("y ~ x + (1 | g) + (1 | I(g + 1))", {}, "cannot be told apart"),
        ("y ~ C(g) + (1 | g)", {}, "fixed or random, not both"),
        ("y ~ x + (treated | g)", {}, "one value within each level"),
        ("y ~ x + (C(row % 8) | g)", {}, "too few rows"),
        ("y ~ x + (I(0 * x + 2) | g)", {}, "constant"),
        ("I(g^2) ~ x + (1 | g)", {}, "no noise"),
        ("I(g > 5) ~ x + (1 | g)", {"family": "binomial"}, "one value for each level"),
        ("I(g + 1) ~ x + (x | g)", {"family": "tweedie"}, "one value for each level"),
        ("I(g^2 + item) ~ x + (1 | g) + (1 | item)", {}, "no noise"),
        ("y ~ x + (1 | g) | item", {}, "absorbed"),
        ("y ~ x + (1 | g)", {"family": "huber"}, "Huber"),
        ("y ~ x + (1 | g)", {"prior": "lasso"}, "lasso"),
        ("y ~ x + (1 | g)", {"cov": sr.Cluster("g")}, "robust covariance"),
        ("y ~ x + (1 | g)", {"weights": sr.Sampling("w")}, "Sampling"),
        ("I(count / 2) ~ x + (1 | g)", {"family": "poisson"}, "not whole"),
        ("y ~ x", {"reml": False}, "there are none"),
    ],
)
def test_refusals_say_why(formula, options, message):
    with pytest.raises(sr.InputError, match=message):
        sr.fit(formula, D, **options)


def test_only_crossed_levels_are_limited(monkeypatch):
    monkeypatch.setattr(limits, "DENSE_COLUMNS", 4)
    assert len(sr.fit("y ~ 1 + (1 | g/item)", D).group_effects()) > 50
    with pytest.raises(sr.InputError, match="there are 5 of them, past the limit of 4"):
        sr.fit("y ~ 1 + (1 | g) + (1 | item)", D)
