"""A Dask frame gives the fit that its rows give in memory, in a known number of passes."""

import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, may_warn

import statreg as sr
from statreg.data import partitions

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")
cloudpickle = pytest.importorskip("cloudpickle")

# Empty at both ends and inside, with one of a single row, and more than one task can add.
CUTS = [0, 0, 0, 1, 40, 40, 90, 130, 200, 330, 340, 500, 600, 600]


def make_data(n=600):
    """Sorted by x and by level, with gaps that empty one partition, and repeated labels."""
    rng = np.random.default_rng(0)
    x, z = np.sort(rng.uniform(1, 5, n)), rng.normal(size=n)
    g = np.repeat(["mid", "low", "top"], n // 3)
    eta = np.sin(2 * x) + 0.5 * z + 0.4 * (g == "low")
    data = pd.DataFrame({"x": x, "z": z, "g": g, "y": eta + 0.3 * rng.standard_t(4, n)})
    data["hit"] = (rng.random(n) < 1 / (1 + np.exp(-eta))).astype(int)
    data["answer"] = np.where(data.hit, "yes", "no")
    data["count"] = rng.poisson(np.exp(eta))
    data["w"] = rng.integers(0, 4, n).astype(float)
    data["firm"], data["year"] = rng.integers(0, 40, n), np.arange(n) // 50
    data["text"] = [" ".join(rng.choice(list("abcdefghijkl"), 3)) for _ in range(n)]
    data["twice"], data["far"], data["same"] = 2 * x + 1, 1e9 + z, 0.1
    data.loc[[5, *range(330, 340)], "z"] = np.nan
    data.loc[range(90, 130), "g"] = None
    return data.set_axis(np.arange(n) % 97)


DATA = make_data()


def split(data, cuts=CUTS):
    return dd.from_map(lambda part: part, [data.iloc[a:b] for a, b in pairwise(cuts)])


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="module")
def frame():
    return split(DATA)


def assert_same_fit(ours, theirs, rtol=1e-9):
    assert list(ours.params.index) == list(theirs.params.index)
    assert_close(ours.params, theirs.params, rtol, atol=rtol * np.nanmedian(theirs.params.abs()))
    assert_close(ours.bse, theirs.bse, rtol)
    for name in ("nobs", "edf", "llf", "sigma2", "rsquared"):
        assert_close(getattr(ours, name), getattr(theirs, name), rtol)


def doubled(x):
    return 2 * x


def centred(x):
    return x - x.mean()


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + z", {}),
        ("y ~ 1", {}),
        ("y ~ 0 + x + g", {}),
        ("y ~ x * g + offset(z)", {"weights": "w"}),
        ("y ~ x + twice + same + z", {"weights": "w"}),
        ("y ~ x + far", {}),
        ("y ~ poly(x, 5) + scale(z)", {}),
        ("y ~ bs(x, df=6) + cr(z, df=3)", {}),
        ("y ~ I(x - x.median()) + doubled(z) + ifelse(x > 3, 'a', 'b')", {}),
        ("y ~ I(g == 'low') + abs(ns(z, 2)) + C(year, Sum)", {}),
        ("y ~ poly(x, 2) + rbf(x)", {}),
        ("y ~ rbf(x, z, centers=12)", {}),
        ("y ~ x + words(text)", {}),
        ("y ~ x + z + g", {"prior": "ridge", "weights": "w"}),
        ("y ~ x + z + g", {"prior": "lasso"}),
        ("y ~ x + z", {"prior": sr.ElasticNet(by="1se")}),
        ("y ~ x + g", {"cov": "HC3", "weights": "w"}),
        ("y ~ x + g", {"cov": sr.Cluster("firm", "year")}),
        ("answer ~ x + g", {"family": "binomial", "cov": sr.Cluster("g")}),
        ("hit ~ x + z", {"family": "binomial", "prior": sr.Lasso(3)}),
        ("count ~ z + offset(log(x))", {"family": "poisson", "cov": "HC0"}),
        ("count ~ rbf(x, bandwidth=1)", {"family": "poisson"}),
        ("y ~ x + z", {"family": "t"}),
    ],
    ids=str,
)
def test_partitions_change_nothing(frame, formula, options):
    ours, theirs = sr.fit(formula, frame, **options), sr.fit(formula, DATA, **options)
    assert_same_fit(ours, theirs)
    assert ours.row_counts == theirs.row_counts


def test_the_summary_is_the_same(frame):
    ours, theirs = (sr.fit("y ~ x * g + z", data, weights="w") for data in (frame, DATA))

    def lines(fit):
        # The orthogonality gap is rounding, which the order of the sums changes.
        return [line.split() for line in str(fit.summary()).splitlines() if "e-1" not in line]

    assert lines(ours) == lines(theirs)


def test_longley_in_four_partitions_keeps_ten_digits():
    data = sr.datasets.load("longley")
    fit = sr.fit("employed ~ .", dd.from_pandas(data, npartitions=4))
    # NIST's certified values.
    certified = [-3482258.63459582, 15.0618722713733, -0.0358191792925910, -2.02022980381683]
    certified += [-1.03322686717359, -0.0511041056535807, 1829.15146461355]
    assert_close(fit.params, certified, 1e-10)
    assert_close(fit.bse.iloc[:2], [890420.383607373, 84.9149257747669], 1e-10)


def test_a_factor_of_ten_thousand_levels():
    rng = np.random.default_rng(1)
    n = 40_000
    data = pd.DataFrame({"id": np.arange(n) // 4, "x": rng.normal(size=n) + np.arange(n) / 1e3})
    data["y"], data["firm"] = data.x + rng.normal(size=n), data.id % 50
    frames = (split(data, [0, 7, 15_001, n]), data)
    ours, theirs = (sr.fit("y ~ x + C(id)", each, cov=sr.Cluster("firm")) for each in frames)
    assert_close(ours.params, theirs.params, 1e-9, atol=1e-9)
    assert_close(ours.bse["x"], theirs.bse["x"], 1e-9)


def test_categories_keep_a_declared_order_and_are_sorted_if_unknown(frame):
    declared = DATA.assign(g=pd.Categorical(DATA.g, ["top", "unused", "mid", "low"]))
    assert list(sr.fit("y ~ g", split(declared)).params.index[1:]) == ["g[T.mid]", "g[T.low]"]
    unknown = frame.astype({"g": "category", "year": "category"})
    theirs = sr.fit("y ~ g + year + doubled(z)", DATA.astype({"year": "category"}))
    assert_same_fit(sr.fit("y ~ g + year + doubled(z)", unknown), theirs)


def test_an_object_column_that_starts_with_no_values_gets_its_type_from_later_rows():
    data = DATA.astype({"g": object, "z": object})
    data.iloc[:150, [1, 2]] = None
    with dask.config.set({"dataframe.convert-string": False}):
        assert_same_fit(sr.fit("y ~ g + z", split(data)), sr.fit("y ~ g + z", data))


def test_weights_and_clusters_may_be_dask_series(frame):
    ours = sr.fit("y ~ x", frame, weights=frame.w * 2, cov=sr.Cluster(frame.firm // 2))
    theirs = sr.fit("y ~ x", DATA, weights=DATA.w * 2, cov=sr.Cluster(DATA.firm // 2))
    assert_same_fit(ours, theirs)
    for cov in (lambda data: sr.Cluster("year"), lambda data: sr.Cluster(data.year % 5)):
        assert_same_fit(ours.with_cov(cov(frame)), theirs.with_cov(cov(DATA)))


class Reader:
    """A source of partitions that counts how often it is read, and for which columns."""

    def __init__(self, data):
        self.data, self.reads, self.columns = data, 0, set()
        self.frame = dd.from_map(self.read, range(3), meta=data.iloc[:0])

    def __dask_tokenize__(self):
        return id(self)

    def read(self, place, columns=None):
        self.reads += 1
        self.columns |= set(self.data if columns is None else columns)
        return self.data.iloc[place::3][columns or list(self.data)]

    def passes(self):
        """The passes since this was last asked."""
        reads, self.reads = self.reads, 0
        return reads / 3


@pytest.fixture(scope="module")
def many_rows():
    rng = np.random.default_rng(2)
    data = pd.DataFrame(rng.normal(size=(75_000, 3)), columns=["x", "z", "y"])
    data["y"] += 1 + np.sin(data.x) + data.z
    data["g"] = pd.Categorical(rng.choice(["a", "b", "c"], len(data)))
    data["count"] = rng.poisson(np.exp(data.x / 2))
    data["heavy"] = data.x + rng.standard_t(4, len(data))
    return data.assign(hit=(data.y > 1) * 1, firm=data.index % 100)


@pytest.mark.parametrize(
    ("formula", "options", "passes"),
    [
        ("y ~ x + log(z + 9)", {}, 1),
        ("y ~ x + z + g", {}, 2),
        ("y ~ scale(x) + z", {}, 2),
        ("y ~ doubled(x) + z", {}, 2),
        ("y ~ poly(x, 3) + z", {}, 3),
        ("y ~ bs(x, df=5) + z", {}, 4),
        ("y ~ x + z", {"prior": sr.Ridge(1)}, 1),
        ("y ~ x + z", {"prior": sr.Lasso(1)}, 1),
        ("y ~ x + z", {"prior": "ridge"}, 2),
        ("y ~ x + z", {"prior": "lasso"}, 2),
        ("y ~ x + z", {"cov": "HC3"}, 2),
        ("y ~ x + z", {"cov": sr.Cluster("firm", kind="CR1")}, 2),
        ("y ~ x + z", {"cov": sr.Cluster("firm")}, 3),
    ],
    ids=str,
)
def test_the_passes_are_those_in_the_manual(many_rows, formula, options, passes):
    reader = Reader(many_rows)
    sr.fit(formula, reader.frame, **options)
    assert reader.passes() == passes


@pytest.mark.parametrize(
    ("formula", "family", "most"),
    [
        ("y ~ rbf(x) + z", "gaussian", 6),
        ("hit ~ x + z", "binomial", 10),
        ("count ~ x + z", "poisson", 10),
        ("heavy ~ x + z", "t", 12),
    ],
)
def test_searches_take_no_more_passes_than_in_the_manual(many_rows, formula, family, most):
    reader = Reader(many_rows)
    sr.fit(formula, reader.frame, family=family)
    assert reader.passes() <= most


def test_only_named_columns_are_read_and_results_stay_lazy(many_rows):
    reader = Reader(many_rows)
    fit = sr.fit("y ~ x + z", reader.frame)
    assert (reader.passes(), reader.columns) == (1, {"x", "y", "z"})
    lazy = [fit.resid, fit.fittedvalues, fit.predict(reader.frame)]
    lazy += [fit.predict_interval(reader.frame)]
    assert all(map(dask.is_dask_collection, lazy))
    assert (fit.bse.notna().all(), fit.rsquared > 0, reader.passes()) == (True, True, 0)
    fit.summary()
    assert reader.passes() == 1


@pytest.mark.parametrize(
    ("formula", "options", "most"),
    [
        ("y ~ x + z", {}, 2_000),
        ("y ~ x + z + g", {"prior": "lasso"}, 5_000),
        ("y ~ x + z", {"cov": sr.Cluster("firm", kind="CR1")}, 6_000),
        ("y ~ x + z", {"cov": sr.Cluster("firm")}, 20_000),
        ("hit ~ x + z", {"family": "binomial"}, 2_000),
        ("y ~ bs(x, df=5)", {}, 20_000),
        ("y ~ rbf(x)", {}, 100_000),
    ],
    ids=str,
)
def test_only_small_summaries_travel(many_rows, formula, options, most):
    """Of 25,000 rows in a partition, one column alone would be 200,000 bytes."""
    sent, returned, call = [], [], partitions._Task.__call__

    def measured(task, part, partition_info=None):
        result = call(task, part, partition_info)
        sent.append(len(cloudpickle.dumps(task)))
        returned.append(len(pickle.dumps(result)))
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(partitions._Task, "__call__", measured)
        sr.fit(formula, dd.from_pandas(many_rows, npartitions=3), **options).summary()
    assert max(returned) < most
    # A curve travels as its table of spline coefficients, whose size the rows do not set.
    assert max(sent) < max(most, 50_000)


@may_warn
def test_lazy_results_are_those_in_memory(frame):
    ours, theirs = (sr.fit("y ~ poly(x, 2) + z + g", data, weights="w") for data in (frame, DATA))
    close = {"rtol": 1e-9, "atol": 1e-12}
    pd.testing.assert_series_equal(ours.resid.compute(), theirs.resid, **close)
    pd.testing.assert_series_equal(theirs.predict(frame).compute(), ours.predict(DATA), **close)
    assert_close(frame.assign(p=ours.predict(frame)).p.compute(), theirs.predict(DATA), 1e-9)
    intervals = ours.predict_interval(frame, weights=frame.x).compute()
    pd.testing.assert_frame_equal(intervals, theirs.predict_interval(DATA, weights=DATA.x), **close)


def test_training_ranges_cover_every_partition(frame):
    with pytest.warns(sr.StatregWarning, match=f"{DATA.x.min():.6g} to {DATA.x.max():.6g}"):
        sr.fit("y ~ x", frame).predict({"x": [100]})


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"family": "huber"}, "Huber.*Dask"),
        ("y ~ x", {"family": "laplace"}, "Laplace.*Dask"),
        ("y ~ x", {"family": sr.Quantile(0.9)}, "(?i)quantile.*Dask"),
        ("y ~ x", {"cov": sr.HAC(2)}, "HAC.*Dask"),
        ("y ~ rbf(x, centers='all')", {}, "centers='all'.*Dask"),
        ("y ~ I(x.rank())", {}, r"x.rank\(\).*Dask"),
        ("y ~ lag(x)", {}, r"lag\(x\).*Dask"),
        # The first partitions hold one year, in which centring looks like a function of the row.
        ("y ~ centred(year)", {}, r"centred\(year\).*Dask"),
        ("hit ~ x + z", {"family": "binomial", "prior": "lasso"}, "cross-validating.*Dask"),
        ("y ~ x", {"weights": np.ones(600)}, "weights=.*Dask Series"),
        ("y ~ x", {"family": "poisson"}, "needs values from 0"),
        ("y ~ log(x - 4)", {}, "infinite or undefined"),
        ("y ~ z + g", {"missing": "raise"}, "'g' in 40 rows, 'z' in 11 rows"),
        ("y ~ X", {}, "no column 'X'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals_name_the_cause(frame, formula, options, message):
    with pytest.raises(sr.InputError, match=message):
        sr.fit(formula, frame, **options)


def test_rows_are_never_collected_or_guessed(frame):
    with pytest.raises(sr.InputError, match=r"design_matrix\(\).*Dask"):
        sr.fit("y ~ x", frame).design_matrix()
    with pytest.raises(sr.InputError, match="same frame"):
        sr.fit("y ~ x", frame, weights=split(DATA, [0, 300, 600]).w)
    with pytest.raises(sr.InputError, match="no rows"):
        sr.fit("y ~ x + g", frame[frame.x < 0])


def test_data_that_change_between_passes_are_refused(many_rows):
    reader = Reader(many_rows)
    fit = sr.fit("y ~ x", reader.frame)
    reader.data = many_rows.iloc[:-1]
    with pytest.raises(sr.InputError, match="other rows"):
        fit.summary()


def test_worker_processes_fit_parquet_files(tmp_path):
    distributed = pytest.importorskip("distributed")
    split(DATA).to_parquet(tmp_path)
    settings = {"n_workers": 2, "threads_per_worker": 1, "processes": True}
    settings |= {"host": "127.0.0.1", "dashboard_address": None}
    settings |= {"scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(**settings, local_directory=tmp_path / "_work") as cluster,
        distributed.Client(cluster),
    ):
        frame = dd.read_parquet(tmp_path / "*.parquet")
        scope = {"halved": lambda x: x / 2}
        for formula, options in [
            ("y ~ x + z + g", {"prior": "lasso", "weights": "w"}),
            ("hit ~ x + z", {"family": "binomial", "cov": sr.Cluster("firm")}),
            ("y ~ rbf(x) + halved(z)", {}),
        ]:
            ours, theirs = (_fit(formula, data, options, **scope) for data in (frame, DATA))
            assert_same_fit(ours, theirs)
        assert_close(ours.resid.compute(), theirs.resid, 1e-9, atol=1e-9)
        assert_same_fit(ours.with_cov(sr.Cluster("year")), theirs.with_cov(sr.Cluster("year")))
        with pytest.raises(sr.InputError, match="needs values from 0"):
            sr.fit("y ~ x", frame, family="poisson")


def _fit(formula, data, options, halved):
    return sr.fit(formula, data, **options)


def declaring(*orders, ordered=False):
    """Partitions that each declare, and hold, only their own categories."""
    rng = np.random.default_rng(0)
    columns = [pd.Categorical(order * 4, order, ordered=ordered) for order in orders]
    parts = [pd.DataFrame({"o": o, "y": rng.normal(size=len(o))}) for o in columns]
    whole = pd.concat([part.astype({"o": object}) for part in parts])
    return dd.from_map(lambda part: part, parts, enforce_metadata=False), whole


@pytest.mark.parametrize(
    ("orders", "expected"),
    [
        ([["lo", "mid"], ["mid", "hi"]], ["lo", "mid", "hi"]),
        ([["mid", "hi"], ["lo", "mid"]], ["lo", "mid", "hi"]),
        ([["lo", "hi"], ["hi", "top"], ["lo", "mid", "hi"]], ["lo", "mid", "hi", "top"]),
        ([["b", "a"], ["c", "a", "b"]], ["b", "a", "c"]),
        ([["b", "d"], ["a", "c"]], ["a", "b", "c", "d"]),
    ],
)
def test_levels_follow_the_order_that_every_partition_declares(orders, expected):
    frame, whole = declaring(*orders)
    fit, means = sr.fit("y ~ o", frame), whole.groupby("o").y.mean()[expected].to_numpy()
    assert list(fit.params.index[1:]) == [f"o[T.{level}]" for level in expected[1:]]
    assert_close(fit.params, [means[0], *(means[1:] - means[0])])


def test_a_comparison_uses_the_categories_of_all_partitions():
    frame, whole = declaring(["lo", "mid"], ["mid", "hi"], ordered=True)
    low, high = whole.y.groupby(whole.o.eq("hi").to_numpy()).mean()
    fit = sr.fit("y ~ I(o >= 'hi')", frame)
    assert_close(fit.params, [low, high - low])
    assert_close(fit.predict({"o": ["hi", "lo"]}), [high, low])


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ doubled(x) + g"])
def test_the_index_is_read_as_a_column(formula):
    indexed = split(DATA.set_index("x"))
    ours, theirs = sr.fit(formula, indexed), sr.fit(formula, DATA)
    assert_same_fit(ours, theirs)
    assert_close(ours.predict(indexed).compute(), theirs.predict(DATA))
