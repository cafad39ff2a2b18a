"""What the compiled code promises beyond its results: exact draws, accuracy, and its cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.special import expit

import coupling_lab as cl
from coupling_lab.orderings.draws import prefixes

COUNT_COMPILATIONS = """
from coupling_lab.kernels.shuffling import draw_orders
from coupling_lab.orderings.draws import prefixes
import coupling_lab, os
assert coupling_lab.__file__.startswith(os.getcwd())
print(sorted(prefixes(0, range(1), 3, 3)[0].tolist()), len(draw_orders.stats.cache_misses))
"""


@pytest.fixture
def copy(tmp_path):
    source = Path(cl.__file__).parent
    shutil.copytree(source, tmp_path / source.name, ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path.resolve()


def run_in(folder, **variables):
    environment = {name: text for name, text in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-c", COUNT_COMPILATIONS]
    return subprocess.check_output(command, cwd=folder, env=environment | variables, text=True)


def test_the_cache_serves_a_second_process_until_any_kernel_file_changes(copy):
    assert [run_in(copy), run_in(copy)] == ["[0, 1, 2] 1\n", "[0, 1, 2] 0\n"]
    with (copy / "coupling_lab" / "kernels" / "scalars.py").open("a") as callee:
        callee.write("# edited\n")
    assert run_in(copy) == "[0, 1, 2] 1\n"


def test_unlike_cpus_share_no_file_of_the_cache(copy):
    run_in(copy)
    first = {path: path.read_bytes() for path in copy.rglob("*.nb[ic]")}
    assert run_in(copy, NUMBA_CPU_NAME="generic") == "[0, 1, 2] 1\n"
    both = {path: path.read_bytes() for path in copy.rglob("*.nb[ic]")}
    assert first.items() < both.items()


def test_it_runs_with_no_writable_folder(copy):
    # A file where each cache folder would go stops even a superuser.
    blocked = copy / "coupling_lab" / "kernels" / "__pycache__"
    blocked.touch()
    assert run_in(copy, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == "[0, 1, 2] 1\n"
    assert not list(copy.rglob("*.nbi"))


def test_orders_stay_uniform_where_draws_are_rejected():
    # Among a million components, about one draw in 4000 is rejected.
    n = 10**6
    orders = prefixes(0, range(8), n, n)
    assert (np.sort(orders, axis=1) == np.arange(n)).all()
    tenths = np.histogram2d(np.tile(np.arange(n), 8), orders.ravel(), bins=10)[0]
    assert stats.chi2_contingency(tenths).pvalue > 1e-4
    np.testing.assert_array_equal(prefixes(0, range(8), n, 9999), orders[:, :9999])


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_the_logistic_slope_is_accurate_at_every_margin(form):
    # The second coordinate starts at zero, so after one unit step it is the slope itself.
    margins = np.concatenate([np.linspace(-40, 40, 301), [-1e6, -700, 1e-12, 300, 700]])
    n = len(margins)
    problem = cl.logistic(form(np.column_stack([margins, np.ones(n)])), np.ones(n))
    orders = np.repeat(np.arange(n), n).reshape(n, 1, n)
    run = cl.record(problem, 1.0, x0=[1, 0], ordering=orders, at=[(0, 1)])
    np.testing.assert_allclose(run.iterates[:, 0, 1], expit(-margins), rtol=1e-15)
