"""statreg's own words are ASCII in text, so any console prints them. A user's stay as given."""

import ast
import io
import pickle
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import statreg as sr
from statreg import progress
from statreg.notation import notation

PACKAGE = Path(sr.__file__).parent
# These draw, write LaTeX or read a user's text.
NOT_FOR_CONSOLES = ("plot/", "notation.py", "report/latex_text.py", "data/hints.py")
# Characters that are looked for, and never written.
SOUGHT = {"’", "⧛", "\u200c\u200d"}
FAMILIES = [
    "gaussian", sr.Gaussian(2.0), "laplace", sr.Quantile(0.8), "huber", "t", "binomial", "poisson"
]  # fmt: skip
MODELS = [
    ("y ~ x * g", None),
    ("y ~ x + z - 1", None),
    ("y ~ g + rbf(x)", None),
    ("y ~ poly(x, 3) + z", sr.Ridge(1.0)),
    ("y ~ x + g", sr.Lasso(1.0)),
    ("y ~ x + g", sr.ElasticNet(1.0)),
]


def rows(family="gaussian"):
    rng, n = np.random.default_rng(0), 120
    x, z, noise = rng.normal(size=(3, n))
    responses = {"binomial": 1.0 * (x + 2 * noise > 0), "poisson": rng.poisson(np.exp(x / 2))}
    y = responses.get(family, x + noise)
    return pd.DataFrame({"x": x, "z": z, "g": rng.choice(list("abc"), n), "y": y})


def reports(fit):
    statistics = ["rsquared", "rsquared_adj", "sigma2", "fvalue"]
    other = sr.fit("y ~ x", rows())
    return [
        lambda: (fit, fit.family, fit.prior, fit.notes, fit.cov_type, fit.path),
        fit.summary,
        fit.tidy,
        fit.diagnostics,
        fit.influence,
        fit.collinearity,
        fit.orthogonality,
        lambda: fit.test(np.eye(len(fit.params))[1:2]),
        lambda: fit.with_cov(sr.Cluster("g")).summary(),
        lambda: sr.anova(fit),
        lambda: sr.effects(fit),
        lambda: sr.cross_validate(fit, 2),
        lambda: sr.compare(fit, fit, folds=2),
        lambda: sr.table(fit, statistics=statistics, labels={"x": "Size"}),
        lambda: sr.table([fit, other], statistics=statistics),
    ]


@pytest.mark.parametrize("family", FAMILIES, ids=str)
@pytest.mark.parametrize(("formula", "prior"), MODELS, ids=str)
def test_every_report_of_every_kind_of_fit_is_ascii(formula, prior, family):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for report in reports(sr.fit(formula, rows(family), family=family, prior=prior)):
            try:
                found = report()
            except sr.InputError as refusal:
                found = refusal
            text = found.to_csv() if isinstance(found, pd.DataFrame) else repr(found)
            assert text.isascii(), text
    assert all(str(warning.message).isascii() for warning in caught)


def test_selections_are_ascii():
    chosen = sr.select("y ~ poly(x, {m})", rows(), m=[1, 2], prior=["flat", "ridge"])
    assert repr(chosen).isascii()
    assert sr.learning_curve("y ~ x", rows(), [20, 40], repeats=2).to_csv().isascii()


def written(node):
    """Each string in some code as a console would get it, leaving out docstrings."""
    match node:
        case ast.Expr(value=ast.Constant()):
            return
        case ast.Constant(value=str(text)):
            yield text
        case ast.Call(func=ast.Name(id="notation"), args=[symbols]):
            yield from map(notation, written(symbols))
        case _:
            for child in ast.iter_child_nodes(node):
                yield from written(child)


def test_no_message_in_the_source_has_a_bare_symbol():
    found = [
        (path.name, text)
        for path in PACKAGE.rglob("*.py")
        if not path.relative_to(PACKAGE).as_posix().startswith(NOT_FOR_CONSOLES)
        for text in written(ast.parse(path.read_text(encoding="utf-8")))
        if not text.isascii() and text not in SOUGHT
    ]
    assert found == []


def test_other_formats_keep_the_symbols():
    fit = sr.fit("y ~ x * g", rows(), prior=sr.Ridge(2.0))
    summary = pickle.loads(pickle.dumps(fit.summary()))
    for text in (summary.as_html(), summary.as_markdown()):
        assert all(symbol in text for symbol in ("σ̂²", "Adjusted R²", "λ = 2", "the λ shown"))
    assert r"$\hat{\sigma}$\textsuperscript{2}" in summary.as_latex()
    assert "Size × g" in sr.table(fit, labels={"x": "Size"}).as_html()


def test_a_users_own_text_is_left_as_it_is():
    data = rows().rename(columns={"x": "λ", "z": "tau"})
    fit = sr.fit("y ~ λ + tau", data, prior={"λ": sr.Ridge(2.0), "tau": sr.Ridge(3.0)})
    text, html = fit.summary().as_text(), fit.summary().as_html()
    assert "on λ, lambda = 2" in text and "on tau, λ = 3" in html
    table = sr.table(sr.fit("y ~ λ * tau", data), labels={"λ": "σ × R²"}, notes="χ² and lambda")
    assert "σ × R² x tau" in table.as_text() and "χ² and lambda" in table.as_text()
    assert "σ × R² × tau" in table.as_html() and "χ² and lambda" in table.as_html()


def test_a_progress_bar_is_ascii_even_where_the_terminal_takes_more(monkeypatch):
    class Terminal(io.StringIO):
        encoding = "utf-8"

        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setattr(progress, "DELAY", 0.0)
    for seconds in progress.progress([0, 0.15, 0, 0], "folds"):
        time.sleep(seconds)
    assert "2/4" in terminal.getvalue() and terminal.getvalue().isascii()
