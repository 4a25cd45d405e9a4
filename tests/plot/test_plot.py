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


@pytest.fixture(scope="module")
def panel():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"unit": np.arange(96) // 8, "t": np.arange(96) % 8 - 3})
    frame["x"], frame["treated"] = rng.normal(size=96), 1 * (frame.unit < 6)
    frame["y"] = frame.x + rng.normal(size=12)[frame.unit] + rng.normal(size=96) / 2
    return frame


def thin_lines(ax):
    return [segment.T for segment in ax.collections[-1].get_segments()]


def test_counts_with_an_exposure_are_drawn_as_rates(data):
    fit = sr.fit("count ~ x + offset(log(w))", data, family="poisson")
    ax = sr.plot.fit(fit)
    ((x, y),) = curves(ax)
    assert_close(y, np.exp(fit.params["Intercept"] + fit.params["x"] * x))
    assert_close(points(ax)[1], data["count"] / data.w)
    assert ax.get_ylabel() == "count / w"


@pytest.mark.parametrize("formula", ["y ~ x + C(unit)", "y ~ x | unit", "y ~ x + (1 | unit)"])
def test_many_groups_each_get_a_line_about_their_average(panel, formula):
    fit = sr.fit(formula, panel)
    ax = sr.plot.fit(fit, points=False)
    assert len(lines := thin_lines(ax)) == 12
    for unit, (x, y) in enumerate(lines):
        assert_close(y, fit.predict(pd.DataFrame({"x": x, "unit": unit})))
    ((x, y),) = curves(ax)
    assert_close(y, panel.y.mean() + fit.params["x"] * (x - panel.x.mean()), 1e-6)
    assert "each unit (12)" in legend(ax)
    assert "each unit (12)" not in legend(sr.plot.fit(fit, by=False))


def test_chosen_groups_are_named_and_crossed_ones_have_no_lines(panel):
    ax = sr.plot.fit(sr.fit("y ~ x + (1 | unit)", panel), at={"unit": [3, 5]})
    assert legend(ax)[:2] == ["unit = 3", "unit = 5"]
    assert legend(sr.plot.fit(sr.fit("y ~ x | unit + t", panel))) == ["95% confidence"]


def test_partial_residuals_beside_absorbed_factors_are_those_of_dummies(panel):
    absorbed, dummies = (sr.plot.partial(sr.fit(f"y ~ x {g}", panel)) for g in ("| t", "+ C(t)"))
    assert_close(points(absorbed), points(dummies))
    assert_close(*(band(ax, panel.x.max()) for ax in (absorbed, dummies)))


def test_a_frequency_table_is_drawn_with_areas(data):
    ax = sr.plot.fit(sr.fit("y ~ x", data, weights=sr.Frequency(data.w.to_numpy() * 10**9)))
    assert_close(points(ax), [data.x, data.y])
    sizes = ax.collections[0].get_sizes()
    assert_close(sizes / sizes[0], data.w / data.w.iloc[0])


def test_contours_are_level_sets_of_the_fit(data):
    data = data[(data.x < 3) | (data.z > 0)]
    fit = sr.fit("y ~ x + z", data)
    filled = sr.plot.contour(fit).collections[0]
    for low, high, area in zip(filled.levels, filled.levels[1:], filled.get_paths(), strict=False):
        if len(area.vertices):
            heights = fit.predict(pd.DataFrame(area.vertices, columns=["x", "z"]))
            assert heights.between(low - 1e-9, high + 1e-9).all()
    # The far corner has no row near it.
    x, z = np.concatenate([area.vertices for area in filled.get_paths()]).T
    assert x.max() == data.x.max() and z.min() == data.z.min()
    assert not ((x > 4.5) & (z < -1.5)).any()
    assert sr.plot.partial(sr.fit("y ~ x:z", data), "x:z").get_ylabel() == "z"


def test_quantile_residuals_lie_within_each_counts_own_step(data):
    fit = sr.fit("count ~ x + offset(log(w))", data, family="poisson", cov="classical")
    shares, law = (
        stats.norm.cdf(points(sr.plot.residuals(fit, "fitted"))[1]),
        stats.poisson(fit.fittedvalues),
    )
    within = (shares - law.cdf(data["count"] - 1)) / law.pmf(data["count"])
    assert 0 < within.min() < 0.1 and 0.9 < within.max() < 1


def test_no_coefficient_is_left_out_for_being_small():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(99, 41))).add_prefix("x")
    fit = sr.fit("x40 ~ .", frame)
    for most, count in ((None, 40), (5, 5)):
        ticks = sr.plot.coefficients(fit, most=most).get_yticklabels()
        assert [tick.get_text() for tick in ticks] == [*frame.columns[:count]]


def test_ratios_have_a_log_axis_and_infinite_ones_an_arrow(data):
    fit = sr.fit("high ~ x", data, family="binomial")
    ax = sr.plot.coefficients(fit, exponentiate=True)
    assert_close(ax.collections[0].get_segments()[0][:, 0], np.exp(fit.conf_int().loc["x"]))
    assert (ax.get_xscale(), ax.get_xlabel()[:10]) == ("log", "Odds ratio")
    result = pd.DataFrame({"estimate": [1.0], "se": 1.0, "lower": -2.0, "upper": np.inf})
    ax = sr.plot.coefficients(result)
    assert (ax.lines[-1].get_marker(), *ax.lines[-1].get_xdata()) == (">", ax.get_xlim()[1])


def test_means_with_their_intervals(data):
    frame = data.assign(h=np.where(data.z > 0, "up", "down"))
    fit = sr.fit("y ~ g * h", frame)
    ax = sr.plot.means(fit, "g", by="h")
    cells = frame.groupby(["h", "g"]).y.mean().unstack()
    assert_close([line.get_ydata() for line in ax.lines[:2]], cells)
    ends = sr.means(fit, "g", by="h")[["lower", "upper"]]
    assert_close([s[:, 1] for bars in ax.collections for s in bars.get_segments()], ends)
    assert legend(sr.plot.means(sr.means(fit, ["g", "h"]))) == ["h = down", "h = up"]


def test_group_effects_are_in_order(panel):
    fit = sr.fit("y ~ x + (1 | unit)", panel)
    ax, table = sr.plot.group_effects(fit), fit.group_effects().sort_values("estimate")
    assert_close(ax.lines[1].get_xdata(), table.estimate)
    assert [tick.get_text() for tick in ax.get_yticklabels()] == [*table.level.astype(str)]
    widths = [np.ptp(segment[:, 0]) for segment in ax.collections[0].get_segments()]
    assert_close(widths, 2 * stats.norm.ppf(0.975) * table.se)


def test_an_event_study_runs_in_time_with_the_reference_at_zero(panel):
    panel = panel.assign(since=panel.t.where(panel.treated == 1, -1000))[::-1]
    gaps = panel.groupby(["treated", "t"]).y.mean().unstack().diff().iloc[1]
    for term in ("i(t, treated, ref=-1)", "i(since, ref=[-1, -1000])"):
        ax = sr.plot.event_study(sr.fit(f"y ~ {term} | unit + t", panel))
        assert_close(ax.lines[1].get_xydata(), np.c_[range(-3, 5), gaps - gaps[-1]], atol=1e-9)
    with pytest.raises(sr.InputError, match=r"i\(period"):
        sr.plot.event_study(sr.fit("y ~ x", panel))


def test_quantile_fits_are_drawn_against_tau(data):
    fits = {tau: sr.fit("y ~ x", data, family=sr.Quantile(tau)) for tau in (0.75, 0.25, 0.5)}
    line = sr.plot.quantiles(fits).lines[0]
    assert_close(line.get_xydata(), [[tau, fits[tau].params["x"]] for tau in sorted(fits)])
    with pytest.raises(sr.InputError, match="different quantiles"):
        sr.plot.quantiles([fits[0.5], fits[0.5]])


def test_a_path_marks_the_one_standard_error_rule(data):
    least, rule = (sr.fit("y ~ x + z", data, prior=sr.Lasso(by=by)) for by in ("cv", "1se"))
    *_, across, level = sr.plot.path(least, panel="score").lines
    best = least.path.loc[least.path.score.idxmin()]
    assert_close(
        [across.get_xdata()[0], level.get_ydata()[0]], [rule.prior.lam, best.score + best.se]
    )


def test_periods_in_text_run_in_time_and_an_aliased_one_is_the_reference(panel):
    panel = panel.assign(since=panel.t.astype(str), wave="t" + (panel.t + 7).astype(str))
    gaps = panel.groupby(["treated", "t"]).y.mean().unstack().diff().iloc[1]
    for term in ("i(since, treated, ref='-3')", "i(wave, treated, ref='t4')", "i(t, treated)"):
        ax = sr.plot.event_study(sr.fit(f"y ~ {term} | unit + t", panel))
        assert_close(ax.lines[1].get_ydata(), gaps - gaps[-3], atol=1e-9)


def test_a_band_that_clusters_cannot_give_is_not_in_the_legend(panel):
    ax = sr.plot.fit(sr.fit("y ~ x | unit", panel, cov=sr.Cluster("unit")))
    assert legend(ax) == ["each unit (12)"]


def test_a_groups_line_is_grey_unless_the_group_has_one_curve(panel):
    panel = panel.assign(arm=np.resize(["a", "b"], 96), half=panel.treated.astype(str) + "h")
    for by, count in (("arm", 1), ("half", 2)):
        ax = sr.plot.fit(sr.fit(f"y ~ x + {by} + (1 | unit)", panel), points=False)
        colours = ax.collections[-1].get_colors()[:, :3]
        assert len(np.unique(colours, axis=0)) == count
        assert (np.ptp(colours, axis=1) == 0).all() == (by == "arm")


def test_a_surveys_residuals_and_means_on_the_original_scale(data):
    fit = sr.fit("log(x) ~ z + g", data, weights=sr.Sampling("w"))
    assert_close(points(sr.plot.residuals(fit, "fitted"))[1], fit.resid)
    assert sr.plot.means(fit, "g", scale="original").get_ylabel() == "Mean x"


@pytest.mark.parametrize("terms", ["poly({}, 2) + z", "{} + z | g"])
def test_a_lag_is_drawn_as_a_column_of_its_own(data, terms):
    data, lag = data.assign(before=data.groupby("g").z.shift()), "lag(z, by=g)"
    lagged, plain = (sr.fit("y ~ " + terms.format(z), data) for z in (lag, "before"))
    for draw in (sr.plot.fit, sr.plot.partial):
        ax = draw(lagged)
        assert ax.get_xlabel() == lag
        assert_close(curves(ax)[0], curves(draw(plain))[0], 1e-8)


def test_a_logged_column_has_a_log_axis_and_its_term_a_line_for_each_group():
    penguins = sr.datasets.load("penguins").assign(v=lambda d: 10 ** (d.bill_length_mm / 5))
    model = sr.fit("body_mass_g ~ species * log10(v)", penguins)
    ax = sr.plot.partial(model, "log10(v)")
    assert ax.get_xscale() == sr.plot.fit(model).get_xscale() == "log"
    slopes = [np.polyfit(np.log10(x), y, 1)[0] for x, y in curves(ax)]
    assert_close(slopes, sr.effects(model, "log10(v)", by="species").estimate)
    assert sr.plot.fit(sr.fit("body_mass_g ~ v + log10(v)", penguins)).get_xscale() == "linear"


def test_means_of_successes_are_named_as_chances():
    trials = {"g": list("aabb"), "ill": [1, 2, 5, 6], "well": [9, 8, 5, 4]}
    model = sr.fit("cbind(ill, well) ~ g", trials, family="binomial")
    assert sr.plot.means(model, "g").get_ylabel() == "Share of ill"
    model = sr.fit("sex ~ species", sr.datasets.load("penguins"), family="binomial")
    assert sr.plot.means(sr.means(model, "species")).get_ylabel() == "P(sex = male)"


def test_a_trait_of_absorbed_levels_is_averaged_with_them():
    firms = sr.datasets.load("grunfeld")[7:]
    firms = firms.assign(size=firms.groupby("firm").capital.transform("max"))
    firms["sector"] = np.where(firms.firm.str.contains("Steel"), "steel", "other")
    spanned = sr.fit("invest ~ size + sector + value | firm", firms)
    ax, plain = sr.plot.fit(spanned), sr.plot.fit(sr.fit("invest ~ value | firm", firms))
    assert_close(curves(ax)[0], curves(plain)[0], 1e-8)
    assert [text.get_text() for text in ax.texts] == [text.get_text() for text in plain.texts]
    with pytest.raises(sr.InputError, match="absorbed factors span 'size'"):
        sr.plot.fit(spanned, "size")
