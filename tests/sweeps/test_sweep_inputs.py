"""A store notices a change in any file that a user's function read."""

import functools
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from stores import PROBLEM, files

import coupling_lab as cl

pytestmark = pytest.mark.filterwarnings("error::coupling_lab.StaleStoreWarning")


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(1, 2, 3)


def write(*numbers):
    Path("data").write_text("\n".join(map(str, numbers)))


def text(path="data"):
    return Path(path).read_text()


def swept(read, grid=(0, 1, 2)):
    """The values, and how many cells were written. The recheck sees only the middle number."""
    before = files(Path("store"))
    table = cl.sweep(lambda problem, a: int(read(a)), PROBLEM, grid={"a": grid}, store="store")
    return table["value"].tolist(), len(files(Path("store")).items() - before.items())


def on_a_thread(a):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(text).result().split()[a]


@pytest.mark.parametrize(
    "read",
    [
        lambda a: text().split()[a],
        lambda a: np.loadtxt("data")[a],
        lambda a: pd.read_csv("data", header=None)[0][a],
        lambda a: np.memmap("data")[2 * a] - ord("0"),
        on_a_thread,
    ],
)
def test_a_change_that_the_recheck_would_miss(read):
    assert swept(read) == ([1, 2, 3], 3)
    write(1, 2, 3)
    assert swept(read) == ([1, 2, 3], 0)
    write(1, 2, 9)
    with pytest.warns(cl.StaleStoreWarning, match="has changed: .*data"):
        assert swept(read) == ([1, 2, 9], 3)
    assert swept(read) == ([1, 2, 9], 0)


def test_an_old_file_that_is_changed_and_keeps_its_date():
    def read(a):
        return text().split()[a]

    os.utime("data", (0, 0))
    swept(read)
    write(1, 2, 9)
    os.utime("data", (0, 0))
    with pytest.warns(cl.StaleStoreWarning):
        assert swept(read) == ([1, 2, 9], 3)


def test_a_file_that_only_one_cell_looks_for():
    def read(a):
        try:
            return text(f"override-{a}")
        except FileNotFoundError:
            return a

    assert [swept(read) for _ in range(2)] == [([0, 1, 2], 3), ([0, 1, 2], 0)]
    Path("override-0").write_text("7")
    with pytest.warns(cl.StaleStoreWarning, match="override-0"):
        assert swept(read) == ([7, 1, 2], 3)


def test_a_file_that_is_read_once_and_kept():
    kept = functools.cache(text)

    def read(a):
        return kept().split()[a]

    swept(read, [0, 1, 2])
    write(1, 9, 3)
    # These cells opened nothing. In this process they are computed again from the old data.
    with pytest.warns(cl.StaleStoreWarning, match="has changed"):
        assert swept(read, [1, 2]) == ([2, 3], 2)
    kept.cache_clear()
    with pytest.warns(cl.StaleStoreWarning, match="no record"):
        assert swept(read, [1, 2]) == ([9, 3], 2)


def test_a_file_that_changes_during_the_sweep():
    def read(a):
        number = text().split()[a]
        if a == 0 and number == "1":
            with ThreadPoolExecutor(1) as someone_else:
                someone_else.submit(write, 7, 2, 3).result()
        return number

    assert swept(read) == ([1, 2, 3], 3)
    with pytest.warns(cl.StaleStoreWarning):
        assert swept(read) == ([7, 2, 3], 3)


def test_what_the_function_writes_is_no_input():
    def read(a):
        Path("count").write_text(text("count") + "x")
        Path("partial").write_text(text("count"))
        os.replace("partial", "latest")
        if not os.path.exists(f"cache-{a}"):
            Path(f"cache-{a}").write_text(str(a))
        return text(f"cache-{a}") if text("latest") else None

    Path("count").touch()
    assert [swept(read) for _ in range(3)] == [([0, 1, 2], count) for count in (3, 0, 0)]


def test_cells_whose_record_is_lost_are_computed_again():
    def read(a):
        return text().split()[a]

    swept(read)
    write(1, 2, 9)
    (record,) = Path("store").glob("*.inputs")
    record.unlink()
    assert swept(read) == ([1, 2, 9], 3)


def test_a_store_moves_with_its_data(tmp_path, tmp_path_factory, monkeypatch):
    def read(a):
        return text().split()[a]

    swept(read)
    monkeypatch.chdir(shutil.copytree(tmp_path, tmp_path_factory.mktemp("moved") / "project"))
    assert swept(read) == ([1, 2, 3], 0)


SCRIPT = """
import time, warnings, coupling_lab as cl
from sklearn.datasets import load_iris

def measure(problem, a):
    import torch
    warnings.warn("this reads the script")
    x = torch.nn.Parameter(torch.tensor(load_iris().data[a, 0]))
    torch.optim.SGD([x], lr=0.1).step()
    time.sleep(0.05)
    torch.save((x, time.time()), "best.pt")
    return torch.load("best.pt")[0].item()

warnings.simplefilter("error", cl.StaleStoreWarning)
print(*cl.sweep(measure, cl.example("linear"), grid={"a": range(3)}, store="store")["value"])
"""


def test_libraries_checkpoints_and_the_script_are_no_inputs():
    pytest.importorskip("torch")
    for comment in ("", "# edited"):
        Path("script.py").write_text(SCRIPT + comment)
        assert subprocess.check_output([sys.executable, "script.py"], text=True) == "5.1 4.9 4.7\n"
