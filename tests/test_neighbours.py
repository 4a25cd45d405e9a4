"""maketables' plug-in attributes, and what a missing extra says."""

import importlib
import sys

import pytest
from helpers import assert_close

import statreg as sr


def test_the_plug_in_attributes_have_the_values_of_r(T):
    fit = sr.fit("y ~ x", T, weights="w")
    table = fit.__maketables_coef_table__
    assert list(table.index) == ["Intercept", "x"]
    assert_close(table.b, [0.23357798165, 1.94587155963])
    assert_close(table.se, [0.26358112702, 0.05199334383])
    assert_close((table.ci95u - table.b) / table.se, [2.776445105] * 2)
    assert_close((table.b - table.ci90l) / table.se, [2.131846786] * 2)
    statistics = [fit.__maketables_stat__(key) for key in ("N", "df_resid", "ll")]
    assert_close(statistics, [6, 4, -0.30954722356])
    assert fit.__maketables_stat__("r2_within") is None
    assert fit.__maketables_depvar__ == "y"


def test_maketables_sets_fits_side_by_side(tmp_path):
    maketables = pytest.importorskip("maketables")
    data = sr.datasets.load("grunfeld")
    sr.fit("invest ~ value", data, cov=sr.Cluster("firm", kind="CR1")).save(tmp_path / "fit")
    fits = [
        sr.load(tmp_path / "fit"),
        sr.fit("log(invest) ~ value", data, family="laplace"),
        sr.fit("invest ~ value + capital", data, prior=sr.Lasso(1.0)),
    ]
    statistics = ["N", "pseudo_r2", "se_type"]
    table = maketables.ETable(fits, coef_fmt="b:.4f* \n (se:.4f)", model_stats=statistics)
    text = table.df.to_string()
    for expected in (
        "log(invest)",
        f"({fits[0].bse['value']:.4f})",
        "firm",
        f"{fits[1].rsquared:.2f}",
    ):
        assert expected in text
    assert f"{fits[0].params['value']:.4f}***" in text
    assert fits[0].params.index.name is None


def test_maketables_reads_the_same_by_either_route(T):
    extractors = pytest.importorskip("maketables.extractors")
    fit = sr.fit("log(y) ~ x + g", T, family="huber")
    plug_in, chosen = extractors.PluginExtractor(), extractors.get_extractor(fit)
    assert plug_in.can_handle(fit) and plug_in.depvar(fit) == chosen.depvar(fit) == "log(y)"
    assert plug_in.coef_table(fit).equals(chosen.coef_table(fit))
    for key in ("N", "r2", "pseudo_r2", "ll", "aic", "null_deviance", "se_type"):
        assert plug_in.stat(fit, key) == chosen.stat(fit, key) is not None


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    monkeypatch.delitem(sys.modules, "statreg.sklearn", raising=False)
    with pytest.raises(ImportError, match='pip install "scikit-learn') as caught:
        importlib.import_module("statreg.sklearn")
    assert isinstance(caught.value, sr.StatregError)
