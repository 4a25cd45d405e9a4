"""Fits in pickles, other processes and threads."""

import multiprocessing
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from operator import methodcaller

import pytest
from helpers import assert_close, may_warn
from saved import make

import statreg as sr

FORMULA = "mass ~ poly(flipper, 2) + species"


@may_warn
@pytest.mark.parametrize("case", make.CASES)
def test_a_pickled_fit_is_whole(case):
    fit, new = make.fitted(case)
    copy = pickle.loads(pickle.dumps(fit))
    assert_close(copy.resid, fit.resid, rtol=1e-9, atol=1e-8)
    assert_close(copy.predict_interval(new), fit.predict_interval(new), rtol=1e-9)
    assert pickle.loads(pickle.dumps(fit)).summary().as_text() == fit.summary().as_text()


def test_a_pickle_keeps_the_callers_modules_and_not_its_other_variables(T):
    unpicklable = (row for row in T)  # noqa: F841
    fit = sr.fit("y ~ make.tenth(x) + np.log(x)", T)
    assert pickle.loads(pickle.dumps(fit)).predict(T).equals(fit.predict(T))


@pytest.mark.parametrize("lazy", [False, True])
def test_a_polars_fit_pickles(T, lazy):
    data = pytest.importorskip("polars").DataFrame(T.to_dict("list"))
    fit = sr.fit("y ~ x + g", data.lazy() if lazy else data)
    assert pickle.loads(pickle.dumps(fit)).resid.equals(fit.resid)


def test_fits_go_to_a_fresh_process_and_come_back():
    data = make.penguins()
    fit = sr.fit(FORMULA, data)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        there = pool.apply(sr.fit, (FORMULA, data))
        predicted = pool.apply(methodcaller("predict", data), (fit,))
    assert_close(there.tidy(), fit.tidy())
    assert_close(predicted, fit.predict(data))


def test_joblib_stores_a_fit_and_maps_it_read_only(tmp_path):
    joblib = pytest.importorskip("joblib")
    data = make.penguins()
    fit = sr.fit(FORMULA, data, prior="ridge")
    joblib.dump(fit, tmp_path / "fit.joblib")
    mapped = joblib.load(tmp_path / "fit.joblib", mmap_mode="r")
    assert_close(mapped.predict_interval(data), fit.predict_interval(data))
    assert_close(mapped.with_cov("HC1").bse, fit.with_cov("HC1").bse)
    mapped.save(tmp_path / "fit.statreg")
    assert_close(sr.load(tmp_path / "fit.statreg").predict(data), fit.predict(data))


@pytest.fixture
def threads():
    """A pool whose threads take turns as often as they can."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(4) as pool:
        yield pool
    sys.setswitchinterval(interval)


@may_warn
def test_threads_fit_and_predict_at_once(threads):
    def job(case):
        fit, new = make.fitted(case)
        return fit.predict_interval(new)

    cases = ["gaussian", "rbf", "words", "lasso", "laplace", "contrasts"]
    alone = [job(case) for case in cases]
    for found, expected in zip(threads.map(job, cases * 2), alone * 2, strict=True):
        assert_close(found, expected)


def test_threads_share_one_new_fit_and_one_file(threads, tmp_path):
    data, path = make.penguins(), tmp_path / "fit.statreg"
    formula = "mass ~ bs(bill, df=5) + words(text) + make.tenth(depth)"
    shared, alone = (sr.fit(formula, data, prior=sr.Ridge(1.0)) for _ in range(2))

    def job(start):
        found = shared.predict_interval(data[start::8])
        shared.save(path)
        return found, sr.load(path, {"make.tenth": make.tenth}).predict(data[start::8])

    for start, (intervals, means) in enumerate(threads.map(job, range(8))):
        assert_close(intervals, alone.predict_interval(data[start::8]))
        assert_close(means, intervals["mean"])
    assert list(tmp_path.iterdir()) == [path]
