"""The examples in the README and the docs run and print what is shown, and links lead somewhere."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import statreg as sr

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SCRIPT = runpy.run_path(str(ROOT / "docs" / "examples" / "studies.py"))


def words(text):
    """Split text into words, less the figures that are only rounding noise."""
    return re.sub(r"(Orthogonality gap|Mean residual): +\S+", "", text).split()


def anchors(page):
    """Name a page's headings as GitHub does."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.fixture
def headless(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("Agg")
    yield
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run(page, headless):
    present = SCRIPT["run"](page)
    if page in SCRIPT["WITH_OUTPUT"]:
        shown = page.read_text(encoding="utf-8")
        assert words(present) == words(shown), "run python docs/examples/studies.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_exist(page):
    text = re.sub(r"`+[^`]*`+", "", page.read_text(encoding="utf-8"))
    for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_quickstart_prints_the_readmes_summary(capsys):
    runpy.run_path(str(ROOT / "docs" / "examples" / "quickstart.py"))
    shown = re.search(r"```text\n(.*?)```", PAGES[0].read_text(encoding="utf-8"), re.S)[1]
    assert " ".join(words(shown)) in " ".join(words(capsys.readouterr().out))


@pytest.mark.parametrize("name", sr.datasets.names())
def test_each_data_set_has_its_source_listed(name):
    sources = (ROOT / "datasets" / "README.md").read_text(encoding="utf-8")
    assert f"| `{name}` | {len(sr.datasets.load(name))} |" in sources
    assert f'`"{name}"`' in sr.datasets.load.__doc__
