"""What needs a fresh process: compilation, start-up, and peak memory."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import pandas as pd

_FIRST_RUN = """
import time, coupling_lab as cl
from coupling_lab.kernels.dense import advance_dense
problem, record = cl.example(), cl.record
start = time.perf_counter()
record(problem, 0.01, replicas=1)
print(time.perf_counter() - start, sum(advance_dense.stats.cache_misses.values()))
"""
_HELP = """
import contextlib, io, sys, time
start = time.perf_counter()
from coupling_lab.cli import main
with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
    main(["--help"])
print(time.perf_counter() - start, len({"numba", "ot", "seaborn"} & set(sys.modules)))
"""
_MILLION = """
import resource, sys, time, coupling_lab as cl
start = time.perf_counter()
cl.%s, replicas=10**6)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(time.perf_counter() - start, peak / (1e6 if sys.platform == "darwin" else 1e3))
"""


def _rows(cache: str) -> Iterator[tuple[str, float, str]]:
    distance = "coupling_distance(cl.example(), 1e-3, position=284, component=3"
    for name, code, unit in [
        ("first run, empty cache", _FIRST_RUN, "compiled"),
        ("first run, warm cache", _FIRST_RUN, "compiled"),
        ("--help", _HELP, "of numba, POT and seaborn loaded"),
        ("a million replicas: record", _MILLION % "record(cl.example(), 0.01", "MB"),
        ("a million replicas: coupling_distance", _MILLION % distance, "MB"),
    ]:
        environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
        output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
        time, count = map(float, output.split())
        yield name, time, f"{count:.0f} {unit}"


def run() -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as cache:
        return pd.DataFrame(_rows(cache), columns=["in a fresh process", "seconds", "note"])
