"""The examples in the README and the docs run, and their links lead somewhere."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_and_its_links_exist(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "docs"}
    for skip, code in re.findall(r"(<!-- skip -->\n)?^```python\n(.*?)^```", text, re.M | re.S):
        if not skip:
            exec(compile(code, str(page), "exec"), namespace)
    links = re.findall(r"\]\((?!http|#)([^)#\s]+)", re.sub(r"`+[^`]*`+", "", text))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_readme_shows_a_real_summary(capsys):
    runpy.run_path(str(ROOT / "docs" / "examples" / "quickstart.py"))
    shown = re.search(r"```text\n(.*?)```", PAGES[0].read_text(encoding="utf-8"), re.S)[1]

    def without_rounding_noise(text):
        return re.sub(r"(Orthogonality gap|Mean residual): +\S+", "", text)

    assert without_rounding_noise(shown) in without_rounding_noise(capsys.readouterr().out)
