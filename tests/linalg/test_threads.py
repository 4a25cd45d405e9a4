"""BLAS's limit and statreg's own threads, which belong to the whole process."""

import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import threadpoolctl

import statreg as sr
from statreg.linalg import threads


def blas_limits():
    return {blas.num_threads for blas in threads._controller().lib_controllers}


@pytest.fixture(autouse=True)
def two_blas_threads():
    """Set the limit as a user's environment would, and leave any thread free to change it."""
    controller = threads._controller()
    before = controller.limit(limits=2)
    with controller.limit():
        pass
    if blas_limits() != {2}:
        pytest.skip("this BLAS cannot be given two threads")
    yield
    with before:
        pass


def names_of_workers():
    """Who does two tasks that can only finish side by side."""
    barrier = threading.Barrier(2, timeout=60)

    def meet(_):
        barrier.wait()
        return threading.current_thread().name

    return list(threads.in_threads(meet, [0, 1]))


def data():
    return pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 3)), columns=list("yxz"))


def test_the_limit_returns_when_the_first_holder_is_not_the_last():
    second = threads.one_blas_thread()
    with ThreadPoolExecutor(1) as other:
        with threads.one_blas_thread():
            assert other.submit(second.__enter__).result() == 2
            assert blas_limits() == {1}
        other.submit(second.__exit__, None, None, None).result()
        assert blas_limits() == {2}


def test_fits_in_threads_leave_the_limit_for_any_thread_to_set():
    frame = data()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: sr.fit("y ~ x + z", frame, family="t"), range(12)))
        assert blas_limits() == {2}
        with threadpoolctl.threadpool_limits(1):
            assert blas_limits() == {1}


def test_a_dask_fit_leaves_the_limit_as_it_was():
    dd = pytest.importorskip("dask.dataframe")
    sr.fit("y ~ x + z", dd.from_pandas(data(), npartitions=8), cov="HC1").summary()
    assert blas_limits() == {2}


def test_the_users_limit_of_one_keeps_the_work_in_the_calling_thread():
    with threadpoolctl.threadpool_limits(1):
        assert set(threads.in_threads(lambda _: threading.get_ident(), range(4))) == {
            threading.get_ident()
        }
        assert blas_limits() == {1}


def test_an_interrupt_at_any_point_leaves_the_limit_and_the_threads_working():
    def interrupt_at(step):
        points = itertools.count()

        def profile(frame, event, _):
            # Python looks for signals as a function starts, and as a built-in one returns.
            if event in ("call", "c_return") and next(points) == step:
                raise KeyboardInterrupt

        return profile

    names_of_workers()
    for step in itertools.count():
        sys.setprofile(interrupt_at(step))
        try:
            assert list(threads.in_threads(abs, [-1, -2, -3])) == [1, 2, 3]
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        assert blas_limits() == {2}
        with threads.one_blas_thread():
            assert blas_limits() == {1}
        assert names_of_workers() == ["statreg"] * 2
    assert step > 20


def test_an_error_in_a_worker_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(threads.in_threads(lambda x: 1 / x, [1, 0, 2]))
    assert blas_limits() == {2}


@pytest.mark.parametrize("setting", [None, "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"])
def test_a_blas_that_cannot_be_seen_leaves_the_threads_on(monkeypatch, setting):
    unseen = threadpoolctl.ThreadpoolController().select(user_api="none")
    monkeypatch.setattr(threads, "_controller", lambda: unseen)
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    for name in ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    if setting is None:
        assert names_of_workers() == ["statreg"] * 2
    else:
        monkeypatch.setenv(setting, "1")
        with threads.one_blas_thread() as allowed:
            assert allowed == 1
