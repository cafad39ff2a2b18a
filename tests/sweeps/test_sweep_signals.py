"""A sweep in a process of its own, ended by a real signal."""

import signal
import subprocess
import sys
import time

import pytest
from pandas.testing import assert_frame_equal

# While the file "hold" exists, the third cell takes hours.
SCRIPT = """
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import coupling_lab as cl

def measure(problem, step_size, rng):
    if step_size >= 3e-4 and Path("hold").exists():
        Path("held").touch()
        cl.record(problem, step_size, epochs=10**9, replicas=64)
    return cl.record(problem, step_size, replicas=3, rng=rng)

def run(**options):
    grid = {"step_size": [1e-4, 2e-4, 3e-4, 4e-4, 5e-4]}
    problem = cl.example("safran-shamir-a")
    return cl.sweep(measure, problem, grid=grid, rng=1, progress=False, **options)
"""
# A process started in the background inherits a handler that ignores SIGINT.
START = "signal.signal(signal.SIGINT, signal.default_int_handler)\nrun(store='store', executor={})"


@pytest.mark.parametrize(
    ("ending", "executor"),
    [(signal.SIGKILL, "None"), (signal.SIGINT, "None"), (signal.SIGINT, "ThreadPoolExecutor(2)")],
)
def test_an_interrupted_sweep_keeps_its_cells_and_resumes(ending, executor, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = {"__name__": "__main__"}
    exec(SCRIPT, script)
    undisturbed = script["run"]()

    def cells():
        return {path: path.stat().st_ino for path in tmp_path.glob("store/*.cell")}

    (tmp_path / "hold").touch()
    command = [sys.executable, "-c", SCRIPT + START.format(executor)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            deadline = time.monotonic() + 120
            while not (tmp_path / "held").exists() or len(cells()) < 2:
                assert process.poll() is None, process.stderr.read()
                assert time.monotonic() < deadline
                time.sleep(0.02)
            process.send_signal(ending)
            process.communicate(timeout=10)
        finally:
            process.kill()
    assert process.returncode == -ending
    kept = cells()
    assert len(kept) == 2

    (tmp_path / "hold").unlink()
    assert_frame_equal(script["run"](store="store"), undisturbed, check_exact=True)
    assert kept.items() <= cells().items()
    assert len(cells()) == 5
