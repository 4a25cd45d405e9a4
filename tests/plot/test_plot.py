"""What the plots draw, read back from their artists."""

import io
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, least_squares
from scipy import stats

import statreg as sr
from statreg.plot.canvas import thinned

matplotlib = pytest.importorskip("matplotlib")
plt = pytest.importorskip("matplotlib.pyplot")
matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def never_shown_and_always_closed(monkeypatch):
    monkeypatch.setattr(plt, "show", lambda: pytest.fail("a plot called show"))
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.uniform(1, 5, 101), "z": rng.normal(size=101)})
    frame["g"], frame["w"] = rng.choice(list("abb"), 101), rng.integers(1, 9, 101)
    frame["y"] = 2 * frame.x + frame.z + (frame.g == "b") + rng.normal(size=101)
    frame["count"], frame["high"] = rng.poisson(frame.x * frame.w), frame.y > 7
    return frame.set_axis([f"r{row // 2}" for row in range(101)])


def curves(ax):
    return [line.get_xydata().T for line in ax.lines if line.get_linewidth() == 2]


def points(ax):
    return np.asarray(ax.collections[0].get_offsets()).T


def band(ax, x):
    """The shaded band's lower and upper ends at one of the curve's x."""
    corners = ax.collections[-1].get_paths()[0].vertices
    heights = corners[corners[:, 0] == x, 1]
    return [heights.min(), heights.max()]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def caption(ax):
    return " ".join(ax.texts[-1].get_text().split())


def drawn_text(made):
    """Each piece of text as it is rendered. Maths would come out a glyph at a time."""
    svg = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        made.figure.savefig(svg, format="svg")
    texts = ElementTree.fromstring(svg.getvalue()).iterfind(".//{*}text")
    return " ".join(text.text or "" for text in texts)


def test_fit_draws_the_textbook_line_and_bands(data):
    ax, line, n = sr.plot.fit(sr.fit("y ~ x", data)), stats.linregress(data.x, data.y), len(data)
    ((x, y),) = curves(ax)
    assert_close(y, line.intercept + line.slope * x)
    assert_close([x[0], x[-1]], [data.x.min(), data.x.max()])
    assert_close(points(ax), [data.x, data.y])
    s = line.stderr * data.x.std() * (n - 1) ** 0.5
    se, t = np.hypot(s / n**0.5, line.stderr * (x - data.x.mean())), stats.t.ppf(0.975, n - 2)
    assert_close(band(ax, x[0]), [y[0] - t * se[0], y[0] + t * se[0]])
    assert_close(ax.lines[-1].get_ydata(), y + t * np.hypot(s, se))


def test_fit_chooses_groups_and_says_what_it_holds(data):
    fit = sr.fit("y ~ g + x + z", data)
    b = least_squares(data.y, data.g == "b", data.x, data.z)
    for at, z in ((None, data.z.median()), ({"z": 1}, 1)):
        ax = sr.plot.fit(fit, at=at)
        assert legend(ax)[:2] == ["g = a", "g = b"]
        assert f"Held at z = {z:.4g}." in caption(ax)
        for level, (x, y) in enumerate(curves(ax)):
            assert_close(y, b[0] + b[1] * level + b[2] * x + b[3] * z)
    assert "g = b" in caption(sr.plot.fit(fit, by=False))
    assert legend(sr.plot.fit(fit, at={"z": [-1, 1]}))[:2] == ["z = -1", "z = 1"]


def test_a_factor_on_the_x_axis_shows_group_means(data):
    ax = sr.plot.fit(sr.fit("y ~ g", data))
    assert [label.get_text() for label in ax.get_xticklabels()] == ["a", "b"]
    assert_close(ax.lines[0].get_ydata(), data.groupby("g").y.mean())


@pytest.mark.parametrize(
    ("formula", "options", "bands"),
    [
        ("log(count + 1) ~ x", {"weights": "w"}, ["confidence", "prediction"]),
        ("y ~ x + z", {"family": "huber"}, ["confidence", "prediction"]),
        ("y ~ x + z", {"family": "t"}, ["confidence", "prediction"]),
        ("y ~ x + z", {"family": "laplace"}, ["confidence", "prediction"]),
        ("y ~ x + z", {"family": sr.Quantile(0.8)}, ["confidence"]),
        ("high ~ x", {"family": "binomial"}, ["confidence"]),
        ("count ~ x + offset(log(w))", {"family": "poisson"}, ["confidence", "prediction"]),
        ("y ~ rbf(x)", {}, ["credible", "prediction"]),
        ("y ~ x + z", {"prior": sr.Lasso(5.0)}, ["prediction"]),
    ],
)
def test_every_family_and_prior_is_drawn(data, formula, options, bands):
    fit = sr.fit(formula, data, **options)
    ax = sr.plot.fit(fit, rates=False)
    assert legend(ax) == [f"95% {name}" for name in bands]
    assert_close(points(ax)[1], fit.fittedvalues + fit.resid, atol=1e-12)
    assert np.isfinite(curves(sr.plot.partial(fit))).all()
    assert [points(panel).shape for panel in sr.plot.residuals(fit).axes] == [(2, 101)] * 4


@pytest.mark.parametrize("kind", ["naive", "zoned", "date", "polars"])
def test_times_get_a_date_axis(data, kind):
    times = pd.date_range("2020-01-01", periods=101, tz="Asia/Tokyo" if kind == "zoned" else None)
    frame = {"t": times.date if kind == "date" else times, "y": data.y.to_numpy()}
    if kind == "polars":
        frame = pytest.importorskip("polars").DataFrame(frame | {"t": times.to_numpy()})
    ax = sr.plot.fit(sr.fit("y ~ poly(t, 2)", frame))
    assert_close(curves(ax)[0][0][[0, -1]], matplotlib.dates.date2num(times[[0, -1]]))
    assert "Feb" in drawn_text(ax)


def test_nested_factors_are_held_at_levels_that_occur_together(data):
    firm = np.repeat(list("pqrs"), [35, 22, 22, 22])
    frame = data.assign(firm=firm, trade=np.where(firm == "p", "one", "many"))
    ax = sr.plot.fit(sr.fit("y ~ x + firm + trade", frame))
    assert "firm = p, trade = one" in caption(ax)
    assert np.isfinite(curves(ax)).all()


def test_a_curve_that_the_data_cannot_determine_is_refused(data):
    fit = sr.fit("y ~ x + I(2 * w)", data.assign(w=data.x))
    with pytest.warns(sr.StatregWarning), pytest.raises(sr.InputError, match="aliased"):
        sr.plot.fit(fit)


def test_a_saved_fit_needs_no_rows(data, tmp_path):
    fit = sr.fit("y ~ poly(x, 2) + g", data)
    fit.save(tmp_path / "fit")
    saved = sr.load(tmp_path / "fit")
    x, y = curves(sr.plot.fit(saved))[1]
    assert_close(y, fit.predict({"x": x, "g": ["b"] * len(x)}))
    assert_close([x[0], x[-1]], [data.x.min(), data.x.max()])
    assert_close(points(sr.plot.fit(saved, data=data[:9])), [data.x[:9], data.y[:9]])
    assert_close(curves(sr.plot.partial(saved, data=data)), curves(sr.plot.partial(fit)))
    assert "own average" in caption(sr.plot.partial(saved))
    with pytest.raises(sr.InputError, match="saved fit"):
        sr.plot.residuals(saved)


def test_partial_is_the_centred_term_with_its_residuals(data):
    fit = sr.fit("y ~ z + x + I(x^2)", data, cov="HC3")
    ax, b = sr.plot.partial(fit, "x"), least_squares(data.y, data.z, data.x, data.x**2)
    ((x, y),) = curves(ax)
    centred = np.c_[x - data.x.mean(), x**2 - (data.x**2).mean()]
    assert_close(y, centred @ b[2:])
    se = (centred[0] @ fit.cov_params().to_numpy()[2:, 2:] @ centred[0]) ** 0.5
    assert_close(band(ax, x[0]), y[0] + stats.t.ppf([0.025, 0.975], 97) * se)
    assert_close(points(ax)[1], data.y - data.y.mean() - b[1] * (data.z - data.z.mean()))


def test_partial_does_not_depend_on_the_origin_of_an_interaction(data):
    near, far = (sr.fit("y ~ x * g + z", data.assign(x=data.x + move)) for move in (0, 100))
    assert_close(*(points(sr.plot.partial(fit, "x"))[1] for fit in (near, far)))


def test_residual_panels(data):
    X = np.c_[np.ones(101), data.x]
    fitted, h = X @ least_squares(data.y, data.x), np.diag(X @ np.linalg.pinv(X))
    e = data.y.to_numpy() - fitted
    r = e / np.sqrt(e @ e / 99 * (1 - h))
    normal = stats.norm.ppf((stats.rankdata(r) - 0.5) / 101)
    panels = sr.plot.residuals(sr.fit("y ~ x", data)).axes
    for panel, expected in zip(
        panels, [(fitted, e), (normal, r), (fitted, np.abs(r) ** 0.5), (h, r)], strict=True
    ):
        assert_close(points(panel), expected, atol=1e-12)
    worst = data.index[np.argsort(-(r**2) * h / (1 - h))[:3]]
    assert [text.get_text() for text in panels[3].texts] == list(worst)


def test_thinning_keeps_every_outlier():
    x, y = np.random.default_rng(0).normal(size=(2, 200_000))
    x[[5, 6, 7]], y[[5, 6, 7]] = [0, 1, 7], [30, 12, 12]
    drawn = thinned(x, y)
    assert len(drawn) < 8000
    assert {5, 6, 7, x.argmin(), y.argmin()} <= set(drawn)


def test_coefficients_and_their_intervals(data):
    line = stats.linregress(data.x, data.y)
    ax = sr.plot.coefficients(sr.fit("y ~ x", data), alpha=0.1)
    ends = line.slope + stats.t.ppf([0.05, 0.95], 99) * line.stderr
    assert_close(ax.collections[0].get_segments()[0][:, 0], ends)
    assert "90% confidence" in ax.get_xlabel()


def test_of_many_words_the_strongest_are_drawn():
    rng = np.random.default_rng(0)
    words = rng.choice([f"w{k}" for k in range(80)], (400, 5))
    y = (words == "w7").any(axis=1) * 3.0 - (words == "w9").any(axis=1) + rng.normal(0, 0.1, 400)
    fit = sr.fit("y ~ words(text)", {"y": y, "text": [" ".join(row) for row in words]})
    ax = sr.plot.coefficients(fit, most=2)
    assert [t.get_text() for t in ax.get_yticklabels()] == ["words(text)[w7]", "words(text)[w9]"]
    assert "2 of 80" in caption(ax)
    with pytest.raises(sr.InputError, match="free text"):
        sr.plot.partial(fit, "text")


def test_the_ridge_path_is_the_closed_form(data):
    fit = sr.fit("y ~ x + z", data, prior="ridge")
    ax, Z = sr.plot.path(fit), stats.zscore(data[["x", "z"]].to_numpy())
    lams, heights = ax.lines[0].get_xydata().T
    exact = [np.linalg.solve(Z.T @ Z + lam * np.eye(2), Z.T @ data.y)[0] for lam in lams]
    assert_close(heights, exact, rtol=1e-6)
    assert legend(ax)[:3] == ["x", "z", f"chosen λ = {fit.prior.lam:.4g}"]
    assert_close(sr.plot.path(fit, panel="score").lines[0].get_ydata(), fit.path["score"])


def test_selection_shows_both_errors_and_the_choice(data):
    result = sr.select("y ~ poly(x, {m})", data, m=range(4))
    train, held_out, ring = sr.plot.selection(result).lines
    assert_close(train.get_xydata(), result.table[["m", "train_error"]])
    assert_close(held_out.get_xydata(), result.table[["m", "cv_error"]])
    assert_close(ring.get_xydata(), result.table.query("chosen")[["m", "cv_error"]])


def test_selection_has_a_line_for_each_other_key(data):
    result = sr.select("y ~ poly(x, {m}) + poly(z, {k})", data, m=range(3), k=[0, 1])
    assert legend(sr.plot.selection(result))[:2] == ["k = 0", "k = 1"]
    assert legend(sr.plot.selection(result, "k"))[:3] == ["m = 0", "m = 1", "m = 2"]


def test_learning_curve(data):
    curve = sr.learning_curve("y ~ x", data, [10, 40], repeats=3)
    test, train, *_ = sr.plot.learning_curve(curve).lines
    assert_close(test.get_xydata(), curve[["size", "test_error"]])
    assert_close(train.get_xydata(), curve[["size", "train_error"]])


@pytest.mark.parametrize("name", ["a_b & <i>50%$|", "_from $5 to $9"])
def test_names_are_literal(data, name):
    frame = data.assign(**{name: data.z}).set_axis([name] * 101)
    fit, response = (
        sr.fit(f"y ~ x + `{name}`", frame, prior="ridge"),
        sr.fit(f"`{name}` ~ x", frame),
    )
    factor = sr.fit("y ~ g", data.replace({"g": {"a": name}}))
    found = sr.select("y ~ poly(x, {m})", data, m=[1, 2])
    for made, count in [
        (sr.plot.fit(fit, name), 1),
        (sr.plot.fit(fit, by=name), 3),
        (sr.plot.fit(fit), 1),
        (sr.plot.fit(factor), 1),
        (sr.plot.partial(response), 1),
        (sr.plot.residuals(response, "fitted"), 4),
        (sr.plot.coefficients({name: fit, "other": fit}), 2),
        (sr.plot.path(fit), 1),
        (sr.plot.selection(replace(found, table=found.table.assign(m=[name, "b"]))), 1),
    ]:
        assert drawn_text(made).count(name) == count


def test_given_axes_are_used_and_no_figure_is_made(data):
    fit, (figure, panels) = sr.fit("y ~ x", data, prior="ridge"), plt.subplots(2, 4)
    plots = (sr.plot.fit, sr.plot.partial, sr.plot.coefficients, sr.plot.path)
    assert [plot(fit, ax=ax) for plot, ax in zip(plots, panels[0], strict=True)] == [*panels[0]]
    assert sr.plot.residuals(fit, ax=panels[1]) is figure
    assert len(plt.get_fignums()) == 1


@pytest.mark.parametrize(
    ("plot", "options", "message"),
    [
        ("fit", {"x": "w"}, "'x', 'z' or 'g'"),
        ("fit", {"x": "x", "by": "x"}, "different"),
        ("fit", {"at": {"g": "q"}}, "'q' for 'g'"),
        ("fit", {"at": {"z": "high"}}, "a number for 'z'"),
        ("fit", {"at": {"z": [1, 2]}, "by": "g"}, "several values"),
        ("fit", {"bands": "both"}, "bands"),
        ("fit", {"ax": "left"}, "Axes"),
        ("partial", {"term": "w"}, "term= names 'w'"),
        ("residuals", {"panel": "cook"}, "'qq'"),
        ("coefficients", {"keep": "w"}, "keep= names 'w'"),
        ("path", {}, "no path"),
        ("selection", {}, "sr.select"),
        ("learning_curve", {}, "sr.learning_curve"),
    ],
)
def test_bad_options_are_refused_before_a_figure_is_made(data, plot, options, message):
    with pytest.raises(sr.InputError, match=message):
        getattr(sr.plot, plot)(sr.fit("y ~ x + z + g", data), **options)
    assert not plt.get_fignums()


def test_without_matplotlib_the_error_says_what_to_install(data, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(sr.StatregError, match='pip install "matplotlib'):
        sr.plot.fit(sr.fit("y ~ x", data))


def reloaded(fit, folder):
    fit.save(folder / "fit.statreg")
    return sr.load(folder / "fit.statreg")


@pytest.mark.parametrize("is_loaded", [False, True])
def test_an_expression_of_categories_is_drawn_in_their_order(data, tmp_path, is_loaded):
    ranks = np.arange(len(data)) % 3
    data = data.assign(o=pd.Categorical.from_codes(ranks, ["lo", "mid", "hi"], ordered=True))
    fit = sr.fit("y ~ x + o.cat.codes", data)
    ax = sr.plot.fit(reloaded(fit, tmp_path) if is_loaded else fit, "x", by="o")
    assert legend(ax)[:3] == ["o = lo", "o = mid", "o = hi"]
    intercept, slope, step = least_squares(data.y, data.x, ranks)
    for rank, (x, y) in enumerate(curves(ax)):
        assert_close(y, intercept + slope * x + step * rank)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_a_loaded_fit_draws_its_times_as_times(data, tmp_path, zone):
    data = data.assign(t=pd.date_range("2024-01-01", periods=len(data), tz=zone))
    ax = sr.plot.fit(reloaded(sr.fit("y ~ t", data), tmp_path))
    ((x, y),) = curves(ax)
    intercept, slope = least_squares(data.y, np.arange(len(data)))
    assert_close([x[-1] - x[0], y[0], y[-1]], [100, intercept, intercept + 100 * slope])
    assert isinstance(ax.xaxis.get_major_locator(), matplotlib.dates.DateLocator)


@pytest.mark.filterwarnings("ignore:.*single cluster")
def test_a_partial_effect_that_rests_on_a_single_cluster_has_no_band(data):
    data = data.assign(dose=data.x * (data.w == 1))
    model = sr.fit("y ~ z + dose", data, cov=sr.Cluster("w", kind="CR1"))
    assert np.isnan(model.bse["dose"])
    assert not sr.plot.partial(model, "dose").collections[-1].get_paths()
    ax = sr.plot.partial(model, "z")
    half = stats.t.ppf(0.975, model.df_tests["z"]) * model.bse["z"] * (data.z.max() - data.z.mean())
    assert_close(np.ptp(band(ax, data.z.max())), 2 * half)


def test_a_partial_plot_refuses_a_lagged_column(data):
    with pytest.raises(sr.InputError, match="depends on the other rows"):
        sr.plot.partial(sr.fit("y ~ x + z.diff()", data), "z")
