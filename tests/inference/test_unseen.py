"""A coefficient that is lost with one cluster, or one row, has no robust standard error."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close

import statreg as sr


def panel(units, periods=6):
    random, n = np.random.default_rng(0), units * periods
    data = pd.DataFrame({"id": np.arange(n) // periods, "year": np.arange(n) % periods})
    data["x"], data["z"] = random.normal(size=(2, n))
    data["y"] = data.x + random.normal(size=n)
    data["count"] = 1 + random.poisson(np.exp(data.x / 3))
    data["state"], data["few"] = data.id // 2, data.id % 3
    data["moved"] = data.state.mask((data.id % 5 == 2) & (data.year > 3), 0)
    data["one"], data["two"] = (1.0 * (data.id < count) * (data.year > 2) for count in (1, 2))
    return data.assign(others=1.0 * (data.id != 3), far=data.z + 2000)


def lost_with_a_cluster(fit, clusters):
    """By brute force: the coefficients that are undetermined once some cluster is left out."""
    X = fit.design_matrix().loc[:, fit.params.notna()]
    lost = pd.Series(True, fit.params.index)
    lost[X.columns] = False
    orthonormal, root = np.linalg.qr(X)
    directions = []
    for cluster in clusters.unique():
        _, values, vectors = np.linalg.svd(orthonormal[clusters == cluster], full_matrices=False)
        directions.append(vectors[values > 1 - 1e-9])
    null = np.linalg.solve(root, np.vstack(directions).T)
    lost[X.columns] = np.abs(null).max(axis=1, initial=0) > 1e-7
    return lost


@pytest.mark.parametrize("units", [12, 150])
@pytest.mark.parametrize(
    ("terms", "cluster"),
    [
        ("C(id)", "id"),
        ("x + C(id)", "id"),
        ("0 + C(id) + far", "id"),
        ("x + C(id, Sum)", "id"),
        ("x + C(id) + C(year)", "state"),
        ("x + C(id) + C(year)", "year"),
        ("x + C(id)", "moved"),
        ("x + C(state)", "id"),
        ("x + one + C(id)", "id"),
        ("x + two + C(id)", "id"),
        ("x + one + z", "id"),
        ("x + two + z", "id"),
        ("x + others", "id"),
        ("x + C(id):z", "id"),
        ("x + C(year) + z", "few"),
        ("x + I(2 * x) + C(id)", "id"),
    ],
)
def test_exactly_the_coefficients_that_need_one_cluster_have_no_error(units, terms, cluster):
    data = panel(units)
    fit = sr.fit(f"y ~ {terms}", data, cov=sr.Cluster(cluster))
    lost = lost_with_a_cluster(fit, data[cluster])
    assert fit.bse.isna().tolist() == lost.tolist()
    if "x" in lost:
        assert_close(fit.test("x = 0").pvalue, fit.pvalues["x"])
    assert np.isnan(np.diag(fit.cov_params())).tolist() == lost.tolist()
    assert ("single cluster" in " ".join(fit.notes)) == (lost & fit.params.notna()).any()


@pytest.mark.parametrize("units", [12, 150])
@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("count", {"family": "poisson"}),
        ("y", {"family": sr.Huber(3.0)}),
        ("y", {"family": sr.StudentT(10)}),
        ("y", {"family": "laplace"}),
        ("y", {"weights": "count"}),
        ("y", {"prior": {"x": sr.Ridge(2.0)}}),
    ],
)
def test_every_family_finds_the_nested_dummies(units, response, options):
    fit = sr.fit(f"{response} ~ x + C(id)", panel(units, 9), cov=sr.Cluster("id"), **options)
    assert list(fit.bse.dropna().index) == ["x"]


@pytest.mark.parametrize("units", [12, 150])
@pytest.mark.parametrize("cov", ["HC0", "HC1", sr.HAC(2)])
@pytest.mark.parametrize("alone", [0, 3])
@pytest.mark.parametrize("terms", ["x + C(id)", "0 + C(id)"])
def test_a_level_with_one_row_has_no_robust_error(units, cov, alone, terms):
    data = panel(units).query(f"id != {alone} or year == 0")
    fit = sr.fit(f"y ~ {terms}", data, cov=cov)
    assert fit.bse.isna().tolist() == lost_with_a_cluster(fit, data.index.to_series()).tolist()
    assert "one row" in " ".join(fit.notes)


def test_dummies_with_a_prior_keep_their_spread():
    fit = sr.fit("y ~ x + C(id)", panel(12), cov=sr.Cluster("id"), prior=sr.Ridge(2.0))
    assert fit.bse.notna().all()


def test_either_way_of_clustering_counts():
    fit = sr.fit("y ~ x + C(id) + C(year)", panel(30), cov=sr.Cluster("id", "year"))
    assert list(fit.bse.dropna().index) == ["x"]
    assert "negative" not in " ".join(fit.notes)


@pytest.mark.parametrize("units", [12, 150])
def test_the_slope_keeps_its_error_and_the_dummies_have_no_test(units, tmp_path):
    data = panel(units)
    fit = sr.fit("y ~ x + C(id)", data, cov=sr.Cluster("id", kind="CR1"))
    x, y = ((data[v] - data.groupby("id")[v].transform("mean")) for v in "xy")
    sums = (x * (y - x * (x @ y) / (x @ x))).groupby(data.id).sum()
    correction = units / (units - 1) * (len(x) - 1) / (len(x) - units - 1)
    fit.save(tmp_path / "fit.statreg")
    for model in (fit, sr.load(tmp_path / "fit.statreg")):
        assert_close(model.bse.dropna(), [(correction * sums @ sums) ** 0.5 / (x @ x)])
        assert_close(model.test("x = 0").pvalue, model.pvalues["x"])
        assert model.cov_params().notna().sum().sum() == 1
        assert "single cluster" in " ".join(sr.table(model).notes)
        with pytest.raises(sr.InputError, match="single cluster"):
            model.test("C(id)[T.1] = C(id)[T.2]")
        with pytest.warns(sr.StatregWarning, match="single cluster"):
            assert_close(sr.anova(model).p, [model.pvalues["x"], np.nan, np.nan])


def test_one_treated_cluster_has_no_test():
    data, cov = panel(12), sr.Cluster("id")
    small, large = (sr.fit(f"y ~ {terms}", data, cov=cov) for terms in ("x", "x + one"))
    assert np.isnan(large.fvalue)
    for arguments, options in [([large], {"type": 1}), ([large], {}), ([small, large], {})]:
        with pytest.warns(sr.StatregWarning, match="single cluster"):
            assert np.isnan(sr.anova(*arguments, **options).p.iloc[1])


def test_a_dask_fit_finds_the_same_coefficients():
    dd, data = pytest.importorskip("dask.dataframe"), panel(12).sample(frac=1, random_state=0)
    data = data.reset_index(drop=True).assign(name=lambda d: "unit " + d.id.astype(str))
    formula, cov = "y ~ x + one + two", sr.Cluster("name")
    fit = sr.fit(formula, dd.from_pandas(data, npartitions=4)).with_cov(cov)
    assert fit.bse.isna().tolist() == [False, False, True, True]
    assert_close(fit.bse, sr.fit(formula, data, cov=cov).bse)
