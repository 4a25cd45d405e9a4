"""ANOVA tables against R's stats, car and lmtest, and against refitting."""

import numpy as np
import pytest
from helpers import assert_close, shared_csv
from inference_cases import PANEL, fitted, many_levels, stored

import statreg as sr


def ssr(terms, data=PANEL):
    return sr.fit(f"y ~ {terms}", data).ssr


@stored("anova")
def test_tables_match_r(case):
    table = sr.anova(fitted(case), type=case["type"])
    if table.attrs["test"] == "likelihood ratio":
        assert_close(table.pop("lr_chi2").iloc[:-1], case["sum_sq"])
    elif case["family"] != "gaussian":
        assert_close(table.pop("wald_chi2"), table.F * table.df)
    assert list(table.columns) == ["df", "sum_sq", "F", "p"]
    assert list(table.index) == [*case["terms"], "Residuals"]
    for column in {"df", "sum_sq", "p"} & set(case):
        assert_close(table[column].iloc[:-1], case[column])


@stored("nested")
@pytest.mark.parametrize("cov", ["classical", "HC3"])
def test_nested_fits_match_r(case, cov):
    fits = [fitted(case, formula, cov) for formula in case["formula"]]
    assert_close(sr.anova(*fits)["p"].iloc[1:], case[cov])
    assert sr.anova(*fits[::-1]).equals(sr.anova(*fits))


def test_cps1985():
    data = shared_csv("cps1985")
    terms = "log(wage) ~ education + experience + I(experience^2) + gender + union + occupation"
    for cov, expected in (("classical", [2.67393, 0.021247]), ("HC3", [2.91359, 0.013213])):
        small, large = (sr.fit(f, data, cov=cov) for f in (terms, f"{terms} + gender:occupation"))
        for row in (sr.anova(small, large).iloc[1], sr.anova(large).loc["gender:occupation"]):
            assert [round(row.F, 5), round(row.p, 6)] == expected


def test_type_1_follows_the_formula():
    table = sr.anova(sr.fit("y ~ z + a + x", PANEL), type=1)
    assert_close(table["sum_sq"], -np.diff([ssr("1"), ssr("z"), ssr("z+a"), ssr("z+a+x"), 0]))


@pytest.mark.parametrize("type", [2, 3])
@pytest.mark.parametrize("options", [{}, {"cov": "HC3"}, {"family": "huber"}])
@pytest.mark.parametrize("terms", ["{a} * b + x * {a}", "0 + b + {a}", "x:{a} + x:b", "z + {a}:b"])
def test_no_coding_changes_a_table(terms, options, type):
    first, *others = (
        sr.anova(sr.fit(f"y ~ {terms.format(a=a)}", PANEL, **options), type=type)
        for a in ("a", "C(a, ref='r')", "C(a, Helmert)")
    )
    for other in others:
        assert_close(other, first, 1e-7)


def test_type_2_recodes_the_terms_that_stay():
    assert_close(sr.anova(sr.fit("y ~ 0 + b + a", PANEL)).sum_sq["b"], ssr("a") - ssr("a + b"))
    table = sr.anova(sr.fit("y ~ x:a + x:b", PANEL))
    assert_close(table.sum_sq["x:a"], ssr("x:b") - ssr("x:a + x:b"))
    assert table.df["x:a"] == 2


@pytest.mark.parametrize("options", [{}, {"cov": "HC1"}, {"family": "poisson"}])
def test_aliased_terms_add_nothing(options):
    fit, plain = (sr.fit(f"count ~ {t} + a * b", PANEL, **options) for t in ("x + twice", "x"))
    for type in (2, 3):
        table = sr.anova(fit, type=type)
        assert table.df[["x", "twice"]].tolist() == [0, 0]
        assert_close(table.iloc[2:], sr.anova(plain, type=type).iloc[1:])
    assert_close(sr.anova(fit, type=1).drop("twice"), sr.anova(plain, type=1))


def test_aliasing_is_told_from_rounding_far_from_zero():
    x = (PANEL.x * 64).round() / 64
    near, far = (PANEL.assign(x=x + origin, twice=2 * x + origin) for origin in (0, 1e9))
    for type in (1, 2):
        tables = [sr.anova(sr.fit("y ~ x * a + twice", data), type=type) for data in (near, far)]
        # The products x:a keep only seven digits of x.
        assert_close(*tables, 1e-4)


def test_empty_cells():
    fit = sr.fit("y ~ a * c", PANEL, cov="HC1")
    assert_close(sr.anova(fit).F["a:c"], fit.test("a[T.q]:c[T.v] = 0").fvalue)
    with pytest.raises(sr.InputError, match="empty cells"):
        sr.anova(fit, type=3)


@pytest.mark.parametrize("cov", ["classical", "HC1"])
@pytest.mark.parametrize("terms", ["x + C(g)", "level_x + x + C(g)", "C(g) + level_x + x"])
def test_a_large_factor(terms, cov):
    data = many_levels()
    rest = terms.replace("C(g)", "1")
    fit, small = sr.fit(f"y ~ {terms}", data, cov=cov), sr.fit(f"y ~ {rest}", data)
    assert fit.design.largest_factor is not None
    X = np.eye(320)[data.g]
    X = np.column_stack([X, data.x - 50])
    bread = np.linalg.inv(X.T @ X)
    coef = bread @ X.T @ data.y
    r = data.y.to_numpy() - X @ coef
    meat = (X.T * r**2) @ X * len(r) if cov == "HC1" else X.T @ X * (r @ r)
    allowed = np.array([np.ones(320), np.cos(np.arange(320))])[: 1 + ("level_x" in terms)]
    L = np.linalg.svd(allowed)[2][len(allowed) :]
    V = L @ (bread @ meat @ bread)[:320, :320] @ L.T / (len(r) - 321)
    F = L @ coef[:320] @ np.linalg.solve(V, L @ coef[:320]) / len(L)
    expected = [len(L), small.ssr - fit.ssr, F]
    assert_close(sr.anova(fit).loc["C(g)", ["df", "sum_sq", "F"]], expected)
    assert_close(sr.anova(small, fit).iloc[1][["df", "sum_sq", "F"]], expected)


def test_too_few_clusters_for_a_term():
    fit = sr.fit("y ~ x + C(year)", PANEL.assign(few=PANEL.firm % 4), cov=sr.Cluster("few"))
    with pytest.warns(sr.StatregWarning, match="No test for 'C.year.'"):
        table = sr.anova(fit)
    assert np.isnan(table.p["C(year)"])
    assert_close(table.p["x"], fit.pvalues["x"])


@pytest.mark.parametrize("family", ["huber", "t", "laplace", sr.Gaussian(2.0)])
def test_one_column_terms_agree_with_the_coefficient_table(family):
    fit = sr.fit("y ~ x + z", PANEL, family=family)
    assert_close(sr.anova(fit).p[:2], fit.pvalues[1:])
    assert_close(sr.anova(sr.fit("y ~ x", PANEL, family=family), fit).p.iloc[1], fit.pvalues["z"])


@pytest.mark.parametrize("cov", ["classical", "HC3", sr.Cluster("firm")])
@pytest.mark.parametrize(
    ("small", "large", "same", "hypothesis"),
    [
        ("z", "poly(z, 3)", "z + I(z^2) + I(z^3)", "I(z^2) = 0, I(z^3) = 0"),
        ("I(x + z)", "x + z", "x + z", "x = z"),
        ("z + offset(x)", "x + z", "x + z", "x = 1"),
        ("0 + z", "x + z", "x + z", "Intercept = 0, x = 0"),
        ("x", "0 + a + twice", "a + x", "a[T.q] = 0, a[T.r] = 0"),
    ],
)
def test_nesting_is_by_span(small, large, same, hypothesis, cov):
    small, large, same = (sr.fit(f"y ~ {terms}", PANEL, cov=cov) for terms in (small, large, same))
    assert_close(sr.anova(small, large).iloc[1][["F", "p", "df"]], same.test(hypothesis)[:3])


def test_the_largest_fit_lends_its_covariance():
    fits = [sr.fit(f"y ~ {terms}", PANEL) for terms in ("1", "x", "x + z")]
    clustered = [fit.with_cov(sr.Cluster("firm")) for fit in fits]
    assert_close(sr.anova(*fits[:2], clustered[2]), sr.anova(*clustered))


def test_a_name_does_not_make_a_column():
    small = sr.fit("y ~ x", PANEL.assign(x=PANEL.x + PANEL.z))
    large = sr.fit("y ~ x + z", PANEL, cov="HC3")
    assert_close(sr.anova(small, large).F.iloc[1], large.test("x = z").fvalue)


@pytest.mark.parametrize(
    ("formula", "data", "options", "message"),
    [
        ("y ~ w", PANEL, {}, "not nested"),
        ("y ~ x", PANEL.assign(x=PANEL.x**2), {}, "not nested"),
        ("y ~ x + offset(w)", PANEL, {}, "not nested"),
        ("y ~ x", PANEL.iloc[1:], {}, "different rows"),
        ("count ~ x", PANEL, {}, "different responses"),
        ("y ~ x", PANEL, {"weights": "w"}, "different weights"),
        ("y ~ x", PANEL, {"family": "huber"}, "noise models"),
        ("y ~ x", PANEL, {"cov": "HC3"}, "covariances"),
        ("y ~ x", PANEL, {"prior": "ridge"}, "MAP"),
    ],
)
def test_fits_that_cannot_be_compared(formula, data, options, message):
    with pytest.raises(sr.InputError, match=message):
        sr.anova(sr.fit(formula, data, **options), sr.fit("y ~ x + z", PANEL))


def test_bad_arguments():
    fit = sr.fit("y ~ x", PANEL)
    for args, options in (((2,), {}), ((), {"type": 4}), ((fit,), {"type": 2})):
        with pytest.raises(sr.InputError):
            sr.anova(fit, *args, **options)


@pytest.mark.parametrize("type", [1, 2])
@pytest.mark.parametrize(
    "options", [{}, {"cov": "HC3"}, {"family": "huber"}, {"family": "poisson", "cov": "HC0"}]
)
def test_a_saved_fit_gives_the_tests_that_need_no_refit(options, type, tmp_path):
    data = PANEL.assign(y=PANEL.y.abs().round() if "cov" in options else PANEL.y)
    fit = sr.fit("y ~ x * a + z", data, **options)
    fit.save(tmp_path / "fit")
    expected, found = sr.anova(fit, type=type), sr.anova(sr.load(tmp_path / "fit"), type=type)
    if options:  # Under a robust covariance, the sums of squares need the rows.
        expected.loc[expected.index[:-1], "sum_sq"] = np.nan
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_a_chi_squared_test_prints_as_one():
    birds = sr.datasets.load("penguins")
    fit = sr.fit("sex ~ species + body_mass_g", birds, family="binomial")
    table, robust = sr.anova(fit), sr.anova(fit.with_cov("HC1"))
    assert repr(table.round(2)).split()[:3] == ["df", "lr_chi2", "p"]
    assert "<th>F</th>" not in table._repr_html_()
    assert repr(table[["F"]]).split()[0] == "F"
    assert_close(robust.wald_chi2["body_mass_g"], fit.with_cov("HC1").tvalues.iloc[-1] ** 2)
    assert "Wald chi-squared" in str(fit.with_cov("HC1").summary())
    grid = sr.table(table, labels={"species": "Species"}, digits=5).tables[0]
    assert grid.header == ("", "df", "chi-squared", "p")
    assert grid.rows[0][:3] == ("Species", "2", f"{table.lr_chi2.iloc[0]:.2f}")
    with pytest.raises(sr.InputError, match="takes only"):
        sr.table(table, keep="species")


@pytest.mark.parametrize(("left", "family"), [("k", "poisson"), ("cbind(k, 40 - k)", "binomial")])
def test_the_remedy_for_overdispersion_suits_the_family(left, family):
    counts = np.random.default_rng(0).integers(40, size=60)
    data = {"k": counts, "g": np.arange(60) % 6, "row": np.arange(60)}

    def fits(common, family=family):
        return (sr.fit(f"{left} ~ {common}{g}", data, family=family) for g in ("", " + (1 | g)"))

    with pytest.warns(sr.StatregWarning, match="a random effect for each row") as caught:
        sr.anova(*fits("1"))
    assert ("negbin" in str(caught[-1].message)) == (family == "poisson")
    assert sr.anova(*fits("(1 | row)")).p.iloc[1] > 0.05
