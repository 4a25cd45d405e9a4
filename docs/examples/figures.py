"""Make the pictures in docs/images. Run it as `python docs/examples/figures.py`."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import statreg as sr

IMAGES = Path(__file__).resolve().parent.parent / "images"


def panels(count: int) -> tuple[Figure, list]:
    figure, axes = plt.subplots(1, count, figsize=(2.4 + 4.2 * count, 4), squeeze=False)
    return figure, list(axes[0])


def fit() -> Figure:
    figure, (left, right) = panels(2)
    curve = sr.fit("y ~ poly(x, 5) + rbf(x)", sr.datasets.load("sine"))
    groups = sr.fit("body_mass_g ~ bill_depth_mm * species", sr.datasets.load("penguins"))
    sr.plot.fit(curve, ax=left).set_title(curve.formula)
    sr.plot.fit(groups, bands="mean", ax=right).set_title(groups.formula)
    return figure


def selection() -> Figure:
    figure, (left, right) = panels(2)
    sine = sr.datasets.load("sine")
    sr.plot.selection(sr.select("y ~ poly(x, {m})", sine[::8], m=range(12)), ax=left)
    curve = sr.learning_curve("y ~ poly(x, 3)", sine, [15, 20, 30, 50, 80, 120], repeats=200)
    sr.plot.learning_curve(curve, ax=right)
    left.set_title("y ~ poly(x, m) on 25 rows")
    right.set_title("y ~ poly(x, 3) on more and more rows")
    return figure


def path() -> Figure:
    figure, (left, right) = panels(2)
    lasso = sr.fit("body_mass_g ~ .", sr.datasets.load("penguins"), prior=sr.Lasso(by="1se"))
    sr.plot.path(lasso, named=6, ax=left)
    sr.plot.path(lasso, panel="score", ax=right)
    return figure


def groups() -> Figure:
    figure, (left, right) = panels(2)
    mixed = sr.fit("log(invest) ~ year + (1 | firm)", sr.datasets.load("grunfeld"))
    sr.plot.fit(mixed, bands="mean", ax=left).set_title(mixed.formula)
    sr.plot.group_effects(mixed, ax=right)
    return figure


def means() -> Figure:
    figure, (left, right) = panels(2)
    model = sr.fit("body_mass_g ~ species * sex", sr.datasets.load("penguins"))
    sr.plot.means(model, "species", by="sex", ax=left)
    engel, families = sr.datasets.load("engel"), map(sr.Quantile, (0.1, 0.25, 0.5, 0.75, 0.9))
    fits = [sr.fit("foodexp ~ income", engel, family=family) for family in (*families, "gaussian")]
    sr.plot.quantiles(fits, ax=right)
    return figure


def outliers() -> Figure:
    random = np.random.default_rng(0)
    x = np.linspace(0, 10, 60)
    y = 1 + 0.5 * x + random.normal(0, 0.4, 60)
    y[[44, 48, 51, 54, 56, 58]] -= random.uniform(5, 8, 6)
    figure, (ax,) = panels(1)
    ax.scatter(x, y, 18, color="0.5", linewidths=0)
    for family in ("gaussian", "huber", "laplace", "t"):
        model = sr.fit("y ~ x", {"x": x, "y": y}, family=family)
        ax.plot(x, model.fittedvalues, label=f'family="{family}": slope {model.params["x"]:.2f}')
    ax.set(xlabel="x", ylabel="y", title="A line of slope 0.5, and six outliers")
    ax.legend(frameon=False, fontsize="small")
    return figure


def residuals() -> Figure:
    return sr.plot.residuals(sr.fit("foodexp ~ income", sr.datasets.load("engel")))


if __name__ == "__main__":
    style = {"axes.spines.top": False, "axes.spines.right": False, "axes.titlesize": "medium"}
    plt.rcParams.update({**style, "figure.constrained_layout.use": True})
    for draw in (fit, groups, means, selection, path, outliers, residuals):
        file = IMAGES / f"{draw.__name__}.png"
        draw().savefig(file, dpi=110)
        # A palette makes the file a third of the size.
        Image.open(file).convert("RGB").quantize(256, dither=Image.Dither.NONE).save(file)
