"""Regression tables: their numbers, rows and notes, in each format."""

import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import statreg as sr

AWKWARD = "a_b & <i>50%$|"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 3)), columns=["x", "z", "noise"])
    frame["g"], frame["firm"] = rng.choice(list("abc"), 300), np.arange(300) % 50
    frame["y"] = 1 + 2 * frame.x + 0.1 * frame.z + (frame.g == "c") + rng.normal(size=300)
    return frame.assign(**{AWKWARD: frame.z, "twice": 2 * frame.x, "high": frame.y > 1})


def cells(report):
    """Each row's cells by its name. The line under a row has that name and a prime."""
    found, name = {}, ""
    for first, *rest in report.tables[0].rows:
        name = first or name + "'"
        found[name] = rest
    return found


def test_numbers_are_those_of_a_textbook_regression(data):
    line = stats.linregress(data.x, data.y)
    rows = cells(sr.table(sr.fit("y ~ x", data), digits=4))
    assert rows["x"] == [f"{line.slope:.5f}***"]
    assert rows["x'"] == [f"({line.stderr:.5f})"]
    assert (rows["N"], rows["R-squared"]) == (["300"], [f"{line.rvalue**2:.3f}"])


@pytest.mark.parametrize("unit", [1e-12, 1e-4, 1, 1e6, 1e15])
def test_no_unit_rounds_an_estimate_away(data, unit):
    line = stats.linregress(data.x, data.y)
    rows = cells(sr.table(sr.fit("y ~ x", data.assign(y=data.y * unit))))
    assert float(rows["x"][0].rstrip("*")) == pytest.approx(line.slope * unit, rel=5e-3, abs=0)
    assert float(rows["x'"][0].strip("()")) == pytest.approx(line.stderr * unit, rel=5e-3, abs=0)


def test_stars_follow_their_levels(data):
    p, fit = stats.linregress(data.z, data.y).pvalue, sr.fit("y ~ z", data)
    report = sr.table(fit, stars=[p * 0.99, p * 1.01, p * 1.02])
    assert cells(report)["z"][0].count("*") == 2
    assert f"*** p < {p * 0.99:g}" in report.notes[0]
    assert "*" not in str(sr.table(fit, stars=False))


def test_each_column_has_its_own_covariance(data):
    fit = sr.fit("y ~ x", data)
    fits = [fit, fit.with_cov("HC3"), fit.with_cov(sr.Cluster("firm")), fit.with_cov(sr.HAC(12))]
    report = sr.table(fits)
    assert cells(report)["x'"] == [f"({each.bse['x']:.4f})" for each in fits]
    assert cells(report)["Std. errors"] == ["classical", "HC3", "clustered", "HAC, 12 lags"]
    assert "In (3): Standard errors: clustered by firm (50), CR2." in report.notes


def test_priors_give_no_stars_and_l1_no_errors(data):
    priors = {"ridge": sr.Ridge(1.0), "lasso": sr.Lasso(60.0)}
    report = sr.table({k: sr.fit("y ~ x + noise", data, prior=v) for k, v in priors.items()})
    rows = cells(report)
    assert "*" not in str(report)
    assert rows["x'"][0].startswith("[") and rows["x'"][1] == ""
    assert rows["noise"][1] == "0"
    assert (rows["Prior"], report.tables[0].header) == ([*priors], ("", *priors))


def test_many_zeros_are_counted_and_not_listed():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 30))).add_prefix("x")
    report = sr.table(sr.fit("y ~ .", frame.assign(y=5 * frame.x3), prior=sr.Lasso(50.0)))
    assert [name for name in cells(report) if name.startswith("x")] == ["x3"]
    assert "29 coefficients that are exactly zero are not listed." in report.notes


def test_rounding_earns_no_stars(data):
    assert "*" not in "".join(cells(sr.table(sr.fit("twice ~ x + z", data)))["z"])


def test_rows_are_matched_across_fits(data):
    formulas = ["y ~ x + twice + x:z", "y ~ z:x + rbf(z) + C(firm)"]
    rows = cells(sr.table([sr.fit(formula, data) for formula in formulas]))
    assert rows["twice"] == ["aliased", ""]
    assert all(rows["x:z"]) and "z:x" not in rows
    assert rows["C(firm)"] == ["", "yes"]
    assert re.fullmatch(r"edf \d+\.\d", rows["rbf(z)"][1])


def test_keep_drop_and_collapse(data):
    fit = sr.fit("y ~ x + g + C(firm)", data)

    def names(**options):
        rows = cells(sr.table(fit, statistics=[], **options))
        return [name for name in rows if not name.endswith("'")][:-1]

    assert names(keep=["g", "x", "g[T.c]"]) == ["g[T.b]", "g[T.c]", "x"]
    assert names(keep="C(firm)[T.7]") == ["C(firm)[T.7]"]
    assert names(drop=["Intercept", "g[T.b]"]) == ["x", "g[T.c]", "C(firm)"]
    assert names(keep=["x", "g[T.c]"], drop="g") == ["x"]
    assert names(collapse=["g", "C(firm)"]) == ["Intercept", "x", "g", "C(firm)"]
    assert len(names(collapse=[])) == 4 + 49


def test_labels_carry_over_to_levels_and_interactions(data):
    labels = {"y": "Wage", "x": "Age", "g": "Group", "C(g)[T.b]": "B", "unused": "?"}
    report = sr.table(sr.fit("y ~ x * C(g)", data), labels=labels)
    assert {"Age", "B", "Group: c", "Age x B", "Age x Group: c"} <= set(cells(report))
    assert report.tables[0].wide == (("Response:", "Wage"),)
    assert "Reference: Group = a." in report.notes


def test_unlike_fits_say_how_they_differ(data):
    report = sr.table(
        [
            sr.fit("y ~ x", data, weights=data.firm),
            sr.fit("high ~ x", data, family="binomial"),
            sr.fit("y ~ x", data, family=sr.Quantile(0.9)),
        ]
    )
    assert report.tables[0].subheaders == (("", "y", "high", "y"),)
    assert cells(report)["Family"] == ["Gaussian", "Binomial", "tau = 0.9"]
    assert cells(report)["N"] == ["294", "300", "300"]
    assert "In (2), (3): R-squared is a pseudo-R-squared, from the deviance." in report.notes


def test_a_warning_stands_in_the_notes(data):
    with pytest.warns(sr.StatregWarning, match="separate"):
        fit = sr.fit("high ~ y", data, family="binomial", prior="flat")
    assert "The data separate" in " ".join(sr.table(fit).notes)


def test_a_saved_fit_gives_the_same_table(data, tmp_path):
    fit = sr.fit("y ~ g + rbf(x)", data)
    fit.save(tmp_path / "fit")
    assert str(sr.table(sr.load(tmp_path / "fit"))) == str(sr.table(fit))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": "nois"}, "Did you mean 'noise'"),
        ({"drop": ["w"]}, "drop= names 'w'"),
        ({"collapse": "g[T.b]"}, "collapse= names"),
        ({"names": ["a", "b"]}, "2 names for 1 fit"),
        ({"labels": ["a"]}, "must be a dict"),
        ({"digits": 0}, "digits"),
        ({"stars": [5]}, "stars"),
        ({"statistics": ["r2"]}, "rsquared"),
    ],
)
def test_bad_options_are_refused(data, options, message):
    with pytest.raises(sr.InputError, match=message):
        sr.table(sr.fit("y ~ noise + g", data), **options)


@pytest.mark.parametrize("fits", [[], "y ~ x", [None], 3])
def test_only_fits_make_a_table(fits):
    with pytest.raises(sr.InputError, match="sr.fit"):
        sr.table(fits)


@pytest.fixture(scope="module")
def awkward(data):
    fit = sr.fit(f"y ~ x + `{AWKWARD}`", data)
    return sr.table({AWKWARD: fit}, labels={"y": AWKWARD}, title=AWKWARD, notes=AWKWARD)


def test_names_are_literal(awkward):
    parser = pytest.importorskip("markdown_it").MarkdownIt().enable("table")
    assert awkward.as_text().count(AWKWARD) == 5
    for html in (awkward.as_html(), f"<p>{parser.render(awkward.as_markdown())}</p>"):
        assert "".join(ElementTree.fromstring(html).itertext()).count(AWKWARD) == 5
    assert awkward.as_latex().count(r"a\_b \& \textless{}i\textgreater{}50\%\$\textbar{}") == 5


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_and_fits_the_page(data, awkward, tmp_path):
    fit = sr.fit("y ~ x * g", data, cov=sr.Cluster("firm"))
    body = awkward.as_latex() + "".join(sr.table([fit] * count).as_latex() for count in (4, 6))
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "table.tex").write_text(preamble + body + r"\end{document}", encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "table.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout[-1000:]
    assert "Overfull \\hbox" not in run.stdout
    assert "$^{***}$" in body


def test_patterns_choose_rows(data):
    fit = sr.fit("y ~ x + z + g + I(x * z)", data)

    def names(**options):
        return [row[0] for row in sr.table(fit, statistics=[], **options).tables[0].rows if row[0]]

    assert names(keep=["g[T.*", "x"])[:-1] == ["g[T.b]", "g[T.c]", "x"]
    assert names(keep=re.compile(r"^[xz]$"))[:-1] == ["x", "z"]
    assert names(keep="I(x * z)")[:-1] == ["I(x * z)"]
    assert names(drop=["I*", "*c]"])[:-1] == ["x", "z", "g[T.b]"]
    with pytest.raises(sr.InputError, match=r"keep= names 'w\*'"):
        sr.table(fit, keep="w*")


def test_absorbed_factors_and_own_rows_stand_at_the_foot(data):
    fits = [sr.fit("y ~ x + z", data), sr.fit("y ~ x + z | firm", data)]
    own = {"Controls": [False, True], "Twice N": lambda fit: 2 * fit.nobs, "Mean": [None, 0.12345]}
    rows = cells(sr.table(fits, keep="x", rows=own, labels={"firm": "Firm"}))
    assert rows["Firm (absorbed)"] == ["", "50 levels"]
    assert [rows[title] for title in own] == [["no", "yes"], ["600", "600"], ["", "0.123"]]
    within = data[["y", "x", "z"]] - data.groupby("firm")[["y", "x", "z"]].transform("mean")
    assert rows["Within R-squared"] == ["", f"{sr.fit('y ~ x + z', within).rsquared:.3f}"]
    with pytest.raises(sr.InputError, match="1 value for 2 columns"):
        sr.table(fits, rows={"Controls": ["yes"]})


def test_an_event_study_is_listed_in_full(data):
    fit = sr.fit("y ~ i(firm, x, ref=0)", data)
    assert sum(name.endswith(":x") for name in cells(sr.table(fit))) == 49


def test_odds_ratios_have_their_intervals():
    table = {"dose": [0, 0, 1, 1], "ill": [0, 1, 0, 1], "n": [70, 30, 85, 15]}
    report = sr.table(
        sr.fit("ill ~ dose", table, family="binomial", weights=sr.Frequency("n")), exponentiate=True
    )
    ratio, se = 70 * 15 / (30 * 85), np.sqrt(sum(1 / n for n in table["n"]))
    low, high = ratio * np.exp(stats.norm.ppf([0.025, 0.975]) * se)
    assert cells(report)["dose"] == [f"{ratio:.3f}*"]
    assert cells(report)["dose'"] == [f"[{low:.3f}, {high:.3f}]"]
    assert "Estimates are odds ratios. Weights: n (frequency)." in report.notes


def test_effects_means_and_contrasts_make_columns(data):
    fit = sr.fit("y ~ x + g", data)
    rows = cells(sr.table([fit, sr.effects(fit)], labels={"g": "Group"}))
    assert rows["x"][0] == rows["x"][1]
    assert rows["Group: c - a"][1] == rows["Group: c"][0]
    assert rows["N"] == ["300", ""]
    fit, groups = sr.fit("y ~ g", data), data.groupby("g").y.mean()
    means = sr.table(sr.means(fit, "g"))
    assert [cells(means)[level] for level in "abc"] == [[f"{mean:.3f}"] for mean in groups]
    assert "*" not in str(means)
    assert "Tukey" in " ".join(sr.table(sr.contrasts(fit, "g")).notes)


def test_notes_name_the_method_once_and_give_no_advice(data):
    data = data.assign(n=np.exp(data.y / 2).round(), sure=data.high | (data.g == "c"))
    counts = sr.fit("n ~ z + offset(log(abs(x) + 1))", data, family="poisson")
    text = " ".join(str(sr.table([counts, sr.fit("sure ~ g", data, family="binomial")])).split())
    assert text.count("quasi-likelihood") == 1
    assert "cov=" not in text
    assert "Offset: log(abs(x) + 1)." in text
    assert "Estimates are Firth's, since the data separate." in text


def test_one_small_estimate_is_written_one_way(data):
    fit = sr.fit("y ~ big", data.assign(big=data.x * 1e5))
    others = fit.with_cov("classical"), sr.bootstrap(fit, repeats=20)
    assert not any("e" in cell for cell in cells(sr.table([fit, *others]))["big"])
