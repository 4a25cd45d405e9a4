"""Numbers, and reports in each of their four formats."""

import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from statreg.report import Report, Table, facts, format_number, format_p
from statreg.report.cells import width_of, wrap
from statreg.report.latex_text import escape as escape_latex

LONG_NAME = "flipper_length_mm:species[T.Chinstrap]"
HEADER = ["", "coef", "std err", "t", "P>|t|", "[0.025", "0.975]"]
NUMBERS = ["-1.2346e-05", "0.50000", "-12.340", "3.2e-12", "-4031.5", "0.0012340"]
AWKWARD = ["a_b & <i>50%$|", r"\end{x} ~^# \| \\", "[1] `a` *b* _c_ $d$", "*--- &amp; \"q\" 'r'"]


def summary(name: str = LONG_NAME) -> Report:
    model = facts(
        [("Observations", "342"), ("σ̂²", "1.5520e+05"), ("R²", "0.78260"), ("Prob(χ²)", "0.0432")],
        [("Formula", "mass ~ " + " + ".join([name] * 4) + " - 1"), ("Prior", "ridge, λ ≥ 2 × µ")],
    )
    coefficients = Table(HEADER, [["Intercept", *NUMBERS], [name, *NUMBERS], ["x", *NUMBERS]])
    residuals = facts([("Durbin–Watson", "2.1"), ("Skew", "-0.31"), ("Kurtosis", "2.9")])
    return Report("Regression results", [model, coefficients, residuals], ["Mind this. " * 12])


def everywhere(text: str) -> Report:
    tables = [facts([(text, text)], [(text, text)]), Table([text, text], [[text, text]] * 2)]
    return Report(text, tables, [text])


def comparison(models: int = 2) -> Report:
    rows = [["x", "1.50***"], ["", "(0.10)"], ["N", "007"]]
    table = Table(
        ["", *(f"({k + 1})" for k in range(models))],
        [[name, *[cell] * models] for name, cell in rows],
        rules=[2],
        subheaders=[["", *["wage"] * models]],
    )
    return Report("", [table])


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (3e-5, "3.0000e-05"),
        (0.000123456, "0.00012346"),
        (-0.0, "0"),
        (338.0, "338"),
        (np.int64(10**12), "1000000000000"),
        (np.float32(0.25), "0.25000"),
        (9.999999, "10.000"),
        (12345.6, "12346"),
        (99999.7, "100000"),
        (1.5e12, "1.5000e+12"),
        (np.nan, "nan"),
        (-np.inf, "-inf"),
    ],
)
def test_numbers_suit_their_scale(value: float, expected: str) -> None:
    assert format_number(value) == expected


def test_p_values_are_never_zero() -> None:
    values = (1.0, 0.001, 0.00049, 0.0, np.nan)
    assert [format_p(p) for p in values] == ["1.0000", "0.0010", "4.9e-04", "<1e-300", "nan"]


@pytest.mark.parametrize("name", ["x", LONG_NAME, "z" * 200, "体重", "体重" * 50, "e\u0301"])
def test_text_keeps_its_width_and_whole_names(name: str) -> None:
    lines = summary(name).as_text().split("\n")
    assert max(map(width_of, lines)) == 80
    assert [width_of(line) for line in lines if line.endswith(NUMBERS[-1])] == [80] * 3
    assert "".join("".join(lines).split()).count(name + NUMBERS[0]) >= 1


def test_six_of_the_widest_numbers_fit() -> None:
    report = Report("", [Table(HEADER, [["Intercept", *["-1.2346e-05"] * 6]])])
    assert {len(line) for line in str(report).split("\n")} == {80, len("Intercept")}


def test_only_many_columns_widen_the_text() -> None:
    assert len({len(line) for line in str(comparison(12)).split("\n")} - {80}) == 1
    wordy = Table(["", "long title " * 12, "b"], [["x", "1", "2"]])
    panel = facts([("Response", "y" * 100), ("N", "3")], [("label " * 20, "value")])
    assert max(map(len, str(Report("title " * 30, [panel, wordy])).split("\n"))) == 80


def test_header_lines_rules_and_unparsed_numbers() -> None:
    report = comparison()
    starts = [line.split()[0][:4] for line in repr(report).split("\n")]
    assert starts == ["====", "(1)", "wage", "----", "x", "(0.1", "----", "N", "===="]
    assert report.as_latex().count(r"\midrule") == 2
    for output in (report.as_text(), report.as_html(), report.as_latex(), report.as_markdown()):
        assert "007" in output


def test_centred_columns_and_raised_stars() -> None:
    report = Report("", [Table(["", "model"], [["2*", "-1.50**"], ["", "(1)"]], centred=True)])
    assert report.as_text().split("\n")[4].index("(1)") == report.as_text().index("\n") - 5
    assert r"2{*} & \phantom{$^{**}$}$-$1.50$^{**}$" in report.as_latex()
    assert "text-align:center" in report.as_html()
    assert re.search(r"\| :-+: \|", report.as_markdown())


@pytest.mark.parametrize("text", AWKWARD)
def test_text_and_html_show_text_literally(text: str) -> None:
    report = everywhere(text)
    assert report.as_text().count(text) == 12
    root = ElementTree.fromstring(report._repr_html_())
    assert "".join(root.itertext()).count(text) == 12
    assert "mathjax_ignore" in root.attrib["class"]


@pytest.mark.parametrize("text", AWKWARD)
def test_markdown_shows_text_literally(text: str) -> None:
    parser = pytest.importorskip("markdown_it").MarkdownIt().enable(["table", "strikethrough"])
    root = ElementTree.fromstring(f"<p>{parser.render(everywhere(text).as_markdown())}</p>")
    assert "".join(root.itertext()).count(text) == 12


def test_control_characters_are_spelt_out() -> None:
    report = everywhere("a\nb\x1b[31m\x01\u202e")
    assert r"a\nb\x1b[31m\x01\u202e" in report.as_text()
    for output in (report.as_text(), report.as_html(), report.as_latex(), report.as_markdown()):
        assert output.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-1.5e-05", "$-$1.5e$-$05"),
        ("10-fold", "10-{}fold"),
        ("σ̂²", r"$\hat{\sigma}$\textsuperscript{2}"),
        ("µé", r"$\mu$\'{e}"),
        ("[a_b|", r"{[}a\_b\textbar{}"),
        ("日", "{[}U+65E5]"),
    ],
)
def test_latex_escapes(text: str, expected: str) -> None:
    assert escape_latex(text) == expected


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_and_fits_the_page(tmp_path: Path) -> None:
    codes = [*range(0x400), *range(0x1EA0, 0x1F00), *range(0x2000, 0x2270), 0x65E5, 0x1F600]
    alphabet = [" ".join(map(chr, codes[k : k + 50])) for k in range(0, len(codes), 50)]
    reports = [summary(), summary("z" * 200), comparison(), Report("", [], alphabet)]
    for columns in (1, 8, 9, 20):
        rows = [["Привет", *["-1.234***"] * columns], ["", *["(0.123)"] * columns]] * 40
        reports.append(Report("", [Table(["", *"x" * columns], rows, centred=True)]))
        assert reports[-1].as_latex().count("(0.123)") == 40 * columns
    body = "\n".join(report.as_latex() for report in [*reports, *map(everywhere, AWKWARD)])
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "report.tex").write_text(preamble + body + r"\end{document}", encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "report.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout[-1000:]
    assert not re.findall(r"Overfull.*", run.stdout)


@pytest.mark.parametrize(
    "table",
    [Table([], []), Table(["a", "b"], []), Table([], [["a"], [""]]), facts([], [("a", "")])],
)
def test_sparse_tables_render(table: Table) -> None:
    report = Report("T", [table])
    assert all((report.as_text(), report.as_html(), report.as_latex(), report.as_markdown()))


def test_ragged_rows_are_refused() -> None:
    with pytest.raises(ValueError, match="one length"):
        Table(["a", "b"], [["x"]])


@pytest.mark.parametrize(
    ("text", "width"), [("日本語", 6), ("σ̂²", 2), ("e\u0301", 1), ("a\u200db", 2), ("Ａλ", 3)]
)
def test_widths_are_a_terminals(text: str, width: int) -> None:
    assert width_of(text) == width


def test_wrapping_breaks_only_words_that_fit_no_line() -> None:
    assert wrap("ten-fold is  fine", 8) == ["ten-fold", "is  fine"]
    assert wrap("a 日本語日本語 b", 5) == ["a 日", "本語", "日本", "語 b"]
