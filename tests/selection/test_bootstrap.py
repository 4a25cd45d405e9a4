"""The bootstrap, against fits to samples that are made by hand, and against sandwiches."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, may_warn

import statreg as sr

FIRMS, ENGEL = sr.datasets.load("grunfeld"), sr.datasets.load("engel")
BIRDS = sr.datasets.load("penguins")


def sample(data, k, seed=0):
    return data.iloc[np.random.default_rng([seed, k]).integers(len(data), size=len(data))]


def sample_of_firms(k):
    names = FIRMS.firm.unique()
    drawn = names[np.random.default_rng([0, k]).integers(len(names), size=len(names))]
    return pd.concat([FIRMS[FIRMS.firm == name].assign(firm=at) for at, name in enumerate(drawn)])


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("body_mass_g ~ species * bill_depth_mm + offset(year)", {"weights": "bill_length_mm"}),
        ("body_mass_g ~ scale(bill_depth_mm) + ns(bill_length_mm, 2)", {}),
        ("body_mass_g ~ species + bill_depth_mm", {"prior": sr.Ridge(5.0)}),
        ("body_mass_g ~ bill_depth_mm | species", {}),
        ("body_mass_g ~ [bill_depth_mm ~ flipper_length_mm]", {}),
        ("body_mass_g ~ bill_depth_mm", {"family": "mm"}),
        ("body_mass_g ~ bill_depth_mm", {"family": "negbin"}),
        ("body_mass_g ~ bill_depth_mm", {"weights": sr.Sampling("bill_length_mm")}),
        ("sex ~ body_mass_g + species", {"family": "binomial"}),
    ],
)
def test_a_draw_is_the_fit_to_its_sample(formula, options):
    fit = sr.fit(formula, BIRDS, **options)
    used = BIRDS.loc[fit.resid.index]
    expected = [sr.fit(formula, sample(used, k, 7), **options).params for k in range(3)]
    assert_close(sr.bootstrap(fit, repeats=3, seed=7).draws, expected, 1e-6)
    assert_close(sr.bootstrap(fit, lambda f: f.params, 3, 7).draws, expected, 1e-6)


@may_warn
@pytest.mark.parametrize(
    ("formula", "cov"),
    [
        ("invest ~ value", sr.Cluster("firm")),
        ("invest ~ value | firm + year", sr.Cluster("firm")),
        ("invest ~ value + (1 | firm)", None),
        ("invest ~ value + (1 + value || firm)", None),
    ],
)
def test_a_group_that_is_drawn_twice_is_two_groups(formula, cov):
    def statistic(fit):
        return [fit.params["value"], fit.bse["value"], fit.edf]

    fit = sr.fit(formula, FIRMS, cov=cov)
    expected = np.array([statistic(sr.fit(formula, sample_of_firms(k), cov=cov)) for k in range(3)])
    found = sr.bootstrap(fit, statistic, 3)
    assert found.method == "11 groups of 'firm'"
    assert_close(found.draws, expected, 1e-4)
    assert_close(sr.bootstrap(fit, repeats=3).draws["value"], expected[:, 0], 1e-4)


@may_warn
def test_nested_and_crossed_groups_keep_their_counts():
    data = FIRMS.assign(era=FIRMS.year // 5)

    def counts(fit):
        levels = fit.group_effects().groupby("group", sort=False).size()
        return [fit.nobs, *sorted(levels), fit.predict(data.iloc[:1]).notna().sum()]

    nested = sr.bootstrap(sr.fit("invest ~ era + (1 | firm / era)", data), counts, 3)
    assert (nested.draws == [220, 11, 44, 1]).all(axis=None)
    crossed = sr.bootstrap(sr.fit("invest ~ year + (1 | firm) + (1 | year)", data), counts, 3)
    assert (crossed.draws == [220, 11, 20, 1]).all(axis=None)


def test_many_absorbed_groups_are_drawn_whole():
    fit = sr.fit("foodexp ~ income | pair", ENGEL.assign(pair=ENGEL.index // 2)[:234])
    assert sr.bootstrap(fit, repeats=2).method == "117 groups of 'pair'"


def test_frequency_weights_are_the_repeated_rows():
    data = ENGEL.assign(n=ENGEL.index % 4)
    counted = sr.fit("foodexp ~ income", data, weights=sr.Frequency("n"))
    repeated = sr.fit("foodexp ~ income", data.loc[data.index.repeat(data.n)])
    for statistic in (None, lambda fit: fit.bse):
        assert_close(*(sr.bootstrap(fit, statistic, 3).draws for fit in (counted, repeated)))


def test_errors_are_near_the_sandwichs():
    rng, g = np.random.default_rng(0), np.arange(2000) // 10
    x, noise = (rng.normal(size=200)[g] + rng.normal(size=2000) for _ in range(2))
    for cov in ("HC0", sr.Cluster("g"), sr.HAC(30)):
        fit = sr.fit("y ~ x", {"x": x, "y": x + noise * abs(x), "g": g}, cov=cov)
        assert_close(sr.bootstrap(fit, repeats=400).tidy().se, fit.bse, 0.12)


def test_blocks_carry_their_lags():
    data = sr.datasets.load("sine").assign(before=lambda d: d.y.shift())
    lagged, plain = (sr.fit(f"y ~ {x}", data, cov=sr.HAC()) for x in ("lag(y)", "before"))
    found = sr.bootstrap(lagged, lambda fit: fit.params, 3)
    assert found.method == "blocks of 15 among 199 rows"
    assert_close(found.draws, sr.bootstrap(plain, repeats=3).draws)
    with pytest.raises(sr.InputError, match="Make it a column"):
        sr.bootstrap(sr.fit("y ~ y.shift()", data, prior="ridge"))


def test_a_penalty_and_a_smooth_are_learnt_again():
    ridge = sr.fit("stackloss ~ .", sr.datasets.load("stackloss"), prior="ridge")
    assert sr.bootstrap(ridge, lambda fit: fit.prior.lam, 3).draws.nunique().item() == 3
    smooth = sr.fit("y ~ x + rbf(x)", sr.datasets.load("sine"))
    assert list(sr.bootstrap(smooth, repeats=2).draws) == ["Intercept", "x"]


def test_copies_of_a_row_share_a_fold_when_a_penalty_is_chosen():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 21))).add_prefix("x")
    fit = sr.fit("x0 ~ .", noise, prior="lasso")
    # Tested on its own rows, the lasso would keep most of these useless columns.
    assert sr.bootstrap(fit, lambda fit: fit.edf, 5).draws.median().item() < 6


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x + g + scale(z)", "y ~ x + C(g, Sum)"])
def test_a_draw_without_the_reference_level_has_no_coefficients_of_its_factor(formula):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=list("xyz"))
    data["g"] = ["a"] + ["b", "c"] * 14 + ["c"]
    lacking = np.array([0 not in sample(data, k).index for k in range(20)])
    for statistic in (None, lambda fit: fit.params):
        with pytest.warns(sr.StatregWarning, match=f"In up to {lacking.sum()} of 20 draws"):
            found = sr.bootstrap(sr.fit(formula, data), statistic, 20)
        assert found.failed == 0 and found.draws.x.notna().all()
        for name in found.draws.filter(regex="Intercept|g"):
            assert (found.draws[name].isna() == lacking).all()


@may_warn
def test_failed_draws_are_counted():
    data = pd.DataFrame({"x": np.arange(12.0), "y": [0, 0, 0, 0, 1, 0, 1, 0, 1, 1, 1, 1]})
    with pytest.warns(sr.StatregWarning, match="draws failed.*separate"):
        found = sr.bootstrap(sr.fit("y ~ x", data, family="binomial", prior="flat"), repeats=20)
    assert 0 < found.failed == found.draws.x.isna().sum() and f"{found.failed} failed" in repr(
        found
    )
    # By default those draws get Firth's estimate, as a fit to them would.
    found = sr.bootstrap(sr.fit("y ~ x", data, family="binomial"), repeats=8)
    expected = [sr.fit("y ~ x", sample(data, k), family="binomial").params for k in range(8)]
    assert_close(found.draws, expected, 1e-5)


def test_each_form_of_statistic():
    fit = sr.fit("body_mass_g ~ species * sex", BIRDS)
    draws = sr.bootstrap(fit, repeats=4).draws
    ratio = draws["sex[T.male]"] / draws.Intercept
    assert_close(sr.bootstrap(fit, {"share": "sex[T.male] / Intercept"}, 4).draws.share, ratio)
    assert_close(sr.bootstrap(fit, lambda f: f.params.iloc[0], 4).draws.statistic, draws.Intercept)
    assert list(sr.bootstrap(fit, lambda f: {"r2": f.rsquared}, 2).tidy().index) == ["r2"]
    means = sr.bootstrap(fit, lambda f: sr.means(f, "species", by="sex"), 4)
    assert_close(means.draws["Adelie, female"], draws.Intercept)
    assert sr.bootstrap(fit, lambda f: f.conf_int(), 2).draws.shape == (2, 12)


def test_intervals_and_seeds():
    fit = sr.fit("foodexp ~ income", ENGEL[:30])
    found = sr.bootstrap(fit)
    plain, expanded = found.tidy(method="percentile"), found.tidy()
    assert_close(plain[["lower", "upper"]].T, np.sort(found.draws, axis=0)[[24, 974]])
    assert_close(plain[["estimate", "se"]].T, [fit.params, found.draws.std()])
    assert (expanded.lower < plain.lower).all() and (expanded.upper > plain.upper).all()
    assert sr.bootstrap(fit, repeats=5).draws.equals(found.draws[:5])
    assert not sr.bootstrap(fit, repeats=5, seed=1).draws.equals(found.draws[:5])


def test_coverage_with_few_clusters():
    rng, g, covered = np.random.default_rng(0), np.arange(60) // 5, 0
    for seed in range(60):
        data = {"g": g, "y": rng.normal(size=12)[g] + rng.normal(size=60)}
        table = sr.bootstrap(sr.fit("y ~ 1", data, cov=sr.Cluster("g")), None, 79, seed).tidy()
        covered += table.lower.item() < 0 < table.upper.item()
    assert 54 <= covered <= 60


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"repeats": 1}, "repeats"),
        ({"seed": -1}, "seed"),
        ({"statistic": 3}, "as text"),
        ({"statistic": "wealth"}, "coefficients are"),
        ({"statistic": lambda fit: fit.summary()}, "must return a number"),
        ({"statistic": lambda fit: None}, "must return a number"),
        ({"statistic": "log(-income)", "repeats": 5}, "every draw failed"),
        ({"repeats": 10**9}, "limit"),
    ],
)
def test_a_refusal_gives_the_cause(options, message):
    with pytest.raises(sr.InputError, match=message):
        sr.bootstrap(sr.fit("foodexp ~ income", ENGEL), **options)
