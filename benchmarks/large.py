"""Seconds on one thread for each measurement at its defaults, and for the report, on w8a."""

import tempfile
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import pandas as pd
from release import CALLS, time_of
from timing import seconds

import coupling_lab as cl
from coupling_lab.cli import main

_REPEATS_OF_ANOTHER = "variance_by_distance", "variance_along_run"  # of variance_reduction


def run(w8a: Path | None) -> pd.DataFrame:
    """Without the file, the problem is the example."""
    data = str(w8a or "example")
    rows = [(call, time_of(data, call, 1)) for call in CALLS if call not in _REPEATS_OF_ANOTHER]
    with tempfile.TemporaryDirectory() as folder, cl.thread_limit(1), redirect_stdout(StringIO()):
        arguments = ["analyze", *[data] * bool(w8a), "--out", folder]
        rows.append(("analyze", seconds(lambda: main(arguments))))
    return pd.DataFrame(rows, columns=["call", "seconds"])
