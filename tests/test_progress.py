"""The progress bar: late, only for a person, and gone after an interrupt."""

import io
import sys
import time
from functools import partial

import pytest

import statreg as sr
from statreg import progress as bars
from statreg.progress import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown(monkeypatch, stream, delay=0.0):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(bars, "DELAY", delay)
    return stream


@pytest.mark.parametrize(("kind", "delay"), [(io.StringIO, 0.0), (Terminal, 1e9)])
def test_pipes_and_quick_work_see_nothing(monkeypatch, kind, delay):
    stream = shown(monkeypatch, kind(), delay)
    assert list(progress(range(3), "Working")) == [0, 1, 2]
    assert not stream.getvalue()


class Log:
    def write(self, text):
        raise AssertionError("nothing is to be written")


def closed():
    stream = io.StringIO()
    stream.close()
    return stream


@pytest.mark.parametrize("stream", [None, Log(), closed()])
def test_any_stand_in_for_stderr_will_do(monkeypatch, stream):
    shown(monkeypatch, stream)
    assert list(progress(range(3), "Working")) == [0, 1, 2]


def test_a_notebook_sees_the_bar(monkeypatch):
    stream = shown(monkeypatch, io.StringIO())
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    list(progress(range(3), "Working"))
    assert "Working" in stream.getvalue()


def test_an_inner_loop_brings_up_the_outer_bar(monkeypatch):
    stream = shown(monkeypatch, Terminal(), 0.05)
    for _ in progress([1], "Outer"):
        time.sleep(0.15)
        list(progress(range(3), "Inner"))
        assert "Outer" in stream.getvalue()
    assert "Outer" in stream.getvalue() and "Inner" not in stream.getvalue()


def test_an_interrupt_clears_the_bar_and_stops_the_work(monkeypatch, T):
    def interrupted(y, prediction):
        raise KeyboardInterrupt

    stream = shown(monkeypatch, Terminal())
    with pytest.raises(KeyboardInterrupt):
        sr.select(["y ~ x", "y ~ g"], T, folds=2, loss=interrupted)
    assert "Selecting" in stream.getvalue() and stream.getvalue().endswith("\r")
    sr.cross_validate(sr.fit("y ~ x", T))
    assert "Cross-validating" in stream.getvalue()


def test_the_bar_leaves_room_for_the_echo_of_ctrl_c(monkeypatch):
    stream = shown(monkeypatch, Terminal())
    monkeypatch.setattr(bars, "_Bar", partial(bars._Bar, ncols=79))
    bar = progress(range(100_000), "Reading the formulas")
    next(bar)
    assert 0 < len(stream.getvalue().strip() + "^C") < 80
    bar.close()
