"""A long call shows one bar to a reader, and nothing to a pipe."""

import io
import sys
import time
from types import ModuleType

import pytest

import coupling_lab as cl
from coupling_lab import progress
from coupling_lab.parallel import map_in_order


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def prompt(monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BEFORE_SHOWING", 0.0)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LOOKS", 0.001)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def slow_gradient(x, components):
    time.sleep(0.02)
    return x - components[:, None]


def measure():
    return cl.exact_distance(cl.custom(slow_gradient, n=4, d=1), 0.1, position=2, component=0)


@pytest.mark.parametrize("reader", ["terminal", "notebook", None])
def test_a_measurement_shows_in_a_terminal_or_a_notebook_and_is_wiped(reader, monkeypatch):
    monkeypatch.setattr(
        sys, "stderr", stream := Terminal() if reader == "terminal" else io.StringIO()
    )
    if reader == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", ModuleType("ipykernel"))
    measure()
    shown = stream.getvalue()
    assert "exact_distance" in shown and shown.endswith(" \r") if reader else shown == ""


def test_a_short_call_and_a_silenced_one_show_nothing(monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := Terminal())
    with cl.show_progress(False):
        measure()
    cl.sweep(lambda problem: measure(), cl.example(n=4), grid={}, progress=False)
    assert stream.getvalue() == ""
    measure()
    assert stream.getvalue()
    monkeypatch.setattr(sys, "stderr", stream := Terminal())
    monkeypatch.setattr(progress, "_SECONDS_BEFORE_SHOWING", 600)
    measure()
    assert stream.getvalue() == ""


def test_a_log_gets_a_line_for_each_tenth_of_a_sweep(capsys):
    cl.sweep(lambda problem, a: a, cl.example(n=4), grid={"a": range(100)}, progress=True)
    lines = capsys.readouterr().err.splitlines()
    assert [line.split()[-4] for line in lines] == [f"{k}/100" for k in (1, *range(10, 101, 10))]


@pytest.mark.parametrize("threads", [1, 2])
def test_nested_work_moves_the_outermost_bar(threads, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := Terminal())

    def last_waits(item):
        if item == 3:  # the second of two parts is three quarters done
            wait_until(lambda: "outer:  88%" in stream.getvalue())

    with cl.thread_limit(threads), progress.tracked("outer", 2) as stage:
        stage.advance()
        list(map_in_order(last_waits, range(4)))
    assert all(line.startswith("outer") for line in stream.getvalue().split("\r") if line.strip())
