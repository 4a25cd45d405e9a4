"""What a summary must tell its reader, for every family and prior."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close
from scipy import stats
from wcwidth import wcswidth

import statreg as sr

PENGUINS = sr.datasets.load("penguins")


def shown(fit, label):
    found = re.search(rf"{re.escape(label)}:\s+(\S+)", fit.summary().as_text())
    return float(found[1].replace(",", ""))


def test_the_residual_statistics_are_right_across_blocks():
    rng, n = np.random.default_rng(0), 400_000
    df = pd.DataFrame(
        {"x": rng.normal(5, 1, n), "y": np.convolve(rng.gamma(3, size=n), [1, 1], "same")}
    )
    fit = sr.fit("y ~ x", df)
    r, X = fit.resid.to_numpy(), fit.design_matrix().to_numpy()
    expected = {
        "Durbin-Watson": np.square(np.diff(r)).sum() / (r @ r),
        "Skew": stats.skew(r),
        "Kurtosis": stats.kurtosis(r, fisher=False),
        "Jarque-Bera": stats.jarque_bera(r).statistic,
        "Condition number": np.linalg.cond(X / np.linalg.norm(X, axis=0)),
    }
    assert_close([shown(fit, label) for label in expected], [*expected.values()], 5e-3)
    assert fit.estimate.totals.jumps == pytest.approx(np.square(np.diff(r)).sum(), rel=1e-12)


@pytest.mark.parametrize("prior", [None, sr.Ridge(1.0), sr.Lasso(3.0)], ids=repr)
@pytest.mark.parametrize("family", ["gaussian", "laplace", "huber", "t", "binomial", "poisson"])
def test_every_pairing_fits_in_eighty_columns(family, prior):
    response = "sex" if family == "binomial" else "flipper_length_mm"
    formula = f"{response} ~ bill_depth_mm * species"
    fit = sr.fit(formula, PENGUINS, family=family, prior=prior)
    text = fit.summary().as_text()
    assert max(map(wcswidth, text.splitlines())) <= 80
    assert ("MLE" if prior is None else "MAP") in text
    assert ("P>|" in text) == (prior is None)
    assert shown(fit, "Log-likelihood") == pytest.approx(fit.llf, rel=1e-5)
    assert shown(fit, "Rows dropped") == len(PENGUINS) - fit.nobs
    assert ("species = Adelie" in " ".join(fit.notes)) == (prior is None)


def test_small_coefficients_keep_their_digits(T):
    assert "1.9762e-05" in sr.fit("I(y / 1e5) ~ x", T).summary().as_text()


def test_a_penalised_basis_is_one_row():
    fit = sr.fit("y ~ rbf(x, centers=12, bandwidth=0.125)", sr.datasets.load("sine"))
    (row,) = re.findall(
        r"^rbf\(.*?\)\s+(\S+)\s+(\S+)\s+(\S+)\s+bandwidth (\S+)$", str(fit.summary()), re.M
    )
    assert_close([*map(float, row)], [12, fit.edf - 1, fit.prior.lam, 0.125], 2e-3)


def test_a_sparse_fit_lists_what_it_kept_and_counts_the_rest():
    fit = sr.fit("stackloss ~ .", sr.datasets.load("stackloss"), prior=sr.Lasso(20.0))
    text = fit.summary().as_text()
    assert "airflow" in text and "acidconc" not in text
    assert "kept 2 of 3" in text


def test_counts_show_their_dispersion():
    rng = np.random.default_rng(1)
    df = pd.DataFrame({"a": rng.poisson(5, 300), "b": rng.negative_binomial(2, 0.2, 300)})
    wild = sr.fit("b ~ 1", df, family="poisson")
    assert shown(wild, "Pearson chi-squared/df") == pytest.approx(
        df.b.var() / df.b.mean(), rel=1e-4
    )


def test_a_robust_fit_names_its_high_leverage_rows():
    df = sr.datasets.load("sine")
    df.loc[17, "x"] = 9.0
    assert any("leverage" in n and "17" in n for n in sr.fit("y ~ x", df, family="huber").notes)


def test_a_fit_cannot_be_changed_through_what_it_returns(T):
    fit = sr.fit("y ~ x", T)
    before = fit.summary().as_text()
    for series in (fit.params, fit.bse, fit.resid, fit.fittedvalues):
        series.iloc[0] = 99.0
    with pytest.raises(AttributeError):
        fit.params = None
    assert fit.summary().as_text() == before


def test_overfitting_is_judged_by_slopes_and_events():
    def is_noted(formula, data, **options):
        return any("overfitted" in note for note in sr.fit(formula, data, **options).notes)

    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(24, 4)), columns=list("abcy"))
    assert is_noted("y ~ a + b + c", data)
    assert not is_noted("y ~ a", data[:6])
    design = data.assign(a=data.index % 2, b=data.index // 2 % 2, c=data.index // 4 % 3)
    assert not is_noted("y ~ a * b * C(c)", design)
    for mean, expected in ((1, True), (100, False)):
        counts = data.assign(y=random.poisson(mean, 24))
        assert is_noted("y ~ a + b + c", counts, family="poisson") == expected


def test_each_group_s_curve_has_its_own_row(tmp_path):
    random = np.random.default_rng(0)
    x, g = random.uniform(size=300), np.resize(["flat", "wavy"], 300)
    data = {"x": x, "g": g, "y": (g == "wavy") * np.sin(9 * x) + random.normal(size=300) / 3}
    fit = sr.fit("y ~ g + rbf(x):g", data)
    whole, flat, wavy = fit.summary().tables[2].rows
    assert (flat[0], wavy[0]) == ("rbf(x):g[flat]", "rbf(x):g[wavy]")
    assert float(flat[1]) < 2 < 4 < float(wavy[1])
    assert float(whole[1]) == pytest.approx(float(flat[1]) + float(wavy[1]), abs=0.011)
    assert float(flat[4]) > 0.05 and float(wavy[4]) < 1e-20
    fit.save(tmp_path / "fit.statreg")
    assert str(sr.load(tmp_path / "fit.statreg").summary()) == str(fit.summary())
