"""Write the output and the pictures of the README, the tutorial and the worked studies.

Run it as `python docs/examples/studies.py`, and then check each page's words against its diff.
"""

import contextlib
import io
import re
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
STUDIES = [ROOT / "README.md", *sorted((ROOT / "docs" / "studies").glob("*.md"))]
WITH_OUTPUT = [*STUDIES, ROOT / "docs" / "tutorial.md"]

# A block of Python, and the block of text right below it, which is what it prints.
EXAMPLE = re.compile(
    r"(?P<skip><!-- skip -->\n)?^```python\n(?P<code>.*?)^```\n(\n```text\n(?P<shown>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)


def run(page: Path) -> str:
    """Run a page's examples in order, and return the page with their present output."""
    namespace = {"__name__": "docs"}

    def with_output(example: re.Match) -> str:
        if example["skip"]:
            return example[0]
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(example["code"], str(page), "exec"), namespace)
        if example["shown"] is None:
            return example[0]
        output = "".join(line.rstrip() + "\n" for line in printed.getvalue().splitlines())
        return f"```python\n{example['code']}```\n\n```text\n{output}```\n"

    return EXAMPLE.sub(with_output, page.read_text(encoding="utf-8"))


def save_pictures(page: Path, text: str) -> None:
    """Save the open figures as the page's pictures, in order."""
    pictures = re.findall(r"!\[.*?\]\((.*?)\)", text)
    for number, picture in zip(plt.get_fignums(), pictures, strict=True):
        file = page.parent / picture
        plt.figure(number).savefig(file, dpi=100)
        # A palette makes the file a third of the size.
        Image.open(file).convert("RGB").quantize(256, dither=Image.Dither.NONE).save(file)


if __name__ == "__main__":
    style = {"axes.spines.top": False, "axes.spines.right": False}
    plt.rcParams.update({**style, "figure.constrained_layout.use": True})
    for page in WITH_OUTPUT:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            text = run(page)
        page.write_text(text, encoding="utf-8")
        if page in STUDIES:
            save_pictures(page, text)
        plt.close("all")
