"""Threads, process pools and a real Dask cluster give the serial table."""

import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
import warnings
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pytest
from pandas.testing import assert_frame_equal
from threadpoolctl import threadpool_info

import coupling_lab as cl
from coupling_lab.parallel import raise_if_stopped, thread_count
from coupling_lab.sweeps.evaluation import evaluate
from coupling_lab.sweeps.tasks import Task

distributed = pytest.importorskip("distributed")

TARGETS = np.random.default_rng(0).normal(size=(6, 2))
PROBLEM = cl.least_squares(TARGETS, TARGETS[:, 0] ** 2)
GRID = {"step_size": [0.01, 0.02, 0.03], "p": [1, 2]}
OPTIONS = {"position": 3, "component": 1, "replicas": 256, "rng": 1, "progress": False}
SHIFT, THIS_MODULE = 0.0, sys.modules[__name__]


@pytest.fixture(scope="module")
def dask():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        cl.connect(cluster.scheduler_address) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture(scope="module")
def threads():
    with ThreadPoolExecutor(2) as pool:
        yield pool


@pytest.fixture
def other(threads):
    class Unknown(Executor):
        submit = staticmethod(threads.submit)

    return Unknown()


@pytest.fixture(params=["threads", "processes", "dask"])
def executor(request):
    return request.getfixturevalue(request.param)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("executor", "measure"),
    [
        ("threads", cl.coupling_distance),
        ("dask", cl.coupling_distance),
        ("processes", cl.coupling_map),
        ("other", cl.coupling_map),
    ],
    indirect=["executor"],
)
def test_every_executor_gives_the_serial_table(executor, measure, tmp_path):
    options = OPTIONS if measure is cl.coupling_distance else {"rng": 1}

    @dataclass(frozen=True, slots=True)
    class Model:
        targets: np.ndarray = field(default_factory=TARGETS.copy)

    model = Model()
    for problem in (PROBLEM, cl.custom(lambda x, r: np.tanh(x - model.targets[r]), n=6, d=2)):
        serial = cl.sweep(measure, problem, grid=GRID, **options)
        table = cl.sweep(measure, problem, grid=GRID, executor=executor, store=tmp_path, **options)
        assert_frame_equal(table, serial, check_exact=True)
    assert len(list(tmp_path.iterdir())) == 12


class Awkward(Exception):
    """It pickles, but does not unpickle."""

    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


def test_a_failing_cell_loses_no_others(executor):
    def measure(problem, a):
        if a == 1:
            raise Awkward("bad", "cell")
        return a

    with pytest.warns(cl.FailedCellsWarning, match="Awkward: bad cell"):
        table = cl.sweep(measure, PROBLEM, grid={"a": range(4)}, executor=executor)
    assert table["value"].dropna().tolist() == [0, 2, 3]


def test_threads_do_not_oversubscribe(executor):
    def measure(problem, a):
        blas = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
        return {"threads": thread_count(), "blas": max(blas)}

    with cl.thread_limit(6):
        table = cl.sweep(measure, PROBLEM, grid={"a": range(4)}, executor=executor)
    assert set(table["threads"]) == {1}
    assert set(table["blas"]) == {1}


class LoggedGradient:
    """Notes each process that receives a copy."""

    def __init__(self, log):
        self.log = log

    def __setstate__(self, state):
        vars(self).update(state)
        with open(self.log, "a") as file:
            print(os.getpid(), file=file)

    def __call__(self, x, components):
        return x - TARGETS[components]


@pytest.mark.parametrize("executor", ["processes", "dask"], indirect=True)
def test_the_data_goes_to_each_worker_once(executor, tmp_path):
    problem = cl.custom(LoggedGradient(tmp_path / "log"), n=6, d=2)
    table = cl.sweep(
        lambda problem, a: os.getpid(), problem, grid={"a": range(20)}, executor=executor
    )
    assert sorted(map(int, (tmp_path / "log").read_text().split())) == sorted(set(table["value"]))


def shifted_gradient(x, components):
    return x - SHIFT * TARGETS[components]


@pytest.mark.parametrize("executor", ["processes", "dask"], indirect=True)
@pytest.mark.parametrize("gradient", [shifted_gradient, lambda x, r: x - THIS_MODULE.SHIFT])
def test_a_worker_whose_module_differs_does_not_answer(executor, gradient, tmp_path, monkeypatch):
    monkeypatch.setitem(globals(), "SHIFT", 1.0)
    problem = cl.custom(gradient, n=6, d=2)
    with pytest.raises(RuntimeError, match="worker's copy of the problem"):
        cl.sweep(
            cl.coupling_distance, problem, grid=GRID, executor=executor, store=tmp_path, **OPTIONS
        )
    assert not list(tmp_path.iterdir())


def test_a_problem_that_cannot_travel_is_refused(processes):
    lock = threading.Lock()
    problem = cl.custom(lambda x, r: x + lock.locked(), n=6, d=2)
    with pytest.raises(TypeError, match=r"executor.*can't be sent"):
        cl.sweep(cl.coupling_distance, problem, grid=GRID, executor=processes, **OPTIONS)


def test_a_sweep_that_ends_early_stops_its_running_cells(executor, tmp_path):
    def measure(problem, endless):
        if not endless:
            wait_until((tmp_path / "started").exists)
            return {"unsaveable": object()}
        (tmp_path / "started").touch()
        try:
            wait_until(raise_if_stopped)
        finally:
            (tmp_path / "stopped").touch()

    started = time.monotonic()
    with pytest.raises(TypeError, match="can't be saved"):
        cl.sweep(measure, PROBLEM, grid={"endless": [1, 0]}, executor=executor, store=tmp_path)
    wait_until((tmp_path / "stopped").exists)
    assert time.monotonic() - started < 30


def test_two_sweeps_can_share_a_store(tmp_path):
    def measure(problem, a, rng):
        # Both sweeps compute and write cell 2 together.
        if a == 2:
            (tmp_path / f"arrived-{threading.get_ident()}").touch()
            wait_until(lambda: len(list(tmp_path.glob("arrived-*"))) >= 2)
        return {"x": np.random.default_rng(rng).random(1000)}

    def run(values, store=tmp_path / "store"):
        return cl.sweep(measure, PROBLEM, grid={"a": values}, store=store, rng=1, progress=False)

    grids = [[1, 2, 3], [4, 2, 3]]
    with ThreadPoolExecutor(2) as pool:
        tables = list(pool.map(run, grids))
    for values, table in zip(grids, tables, strict=True):
        assert_frame_equal(table, run(values, None), check_exact=True)
        assert_frame_equal(table, run(values), check_exact=True)
    assert len(list((tmp_path / "store").glob("*.cell"))) == 4


def test_losing_dask_workers_changes_nothing(dask, tmp_path):
    doomed = set(dask.run(os.getpid).values())

    def measure(problem, step_size, rng):
        # Both workers die together, so no copy of the problem survives on a worker.
        if step_size > 0.025 and os.getpid() in doomed:
            (tmp_path / str(os.getpid())).touch()
            wait_until(lambda: len(list(tmp_path.iterdir())) == 2)
            os.kill(os.getpid(), signal.SIGKILL)
        return cl.record(problem, step_size, replicas=2, rng=rng)

    options = {"grid": {"step_size": np.arange(1, 11) / 100}, "rng": 1, "progress": False}
    table = cl.sweep(measure, PROBLEM, executor=dask, **options)
    assert_frame_equal(table, cl.sweep(measure, PROBLEM, **options), check_exact=True)
    assert {int(path.name) for path in tmp_path.iterdir()} == doomed
    plugins = dask.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.worker_plugins))
    assert not [name for name in plugins if name.startswith("coupling-lab")]


def test_connect_names_an_address_that_does_not_answer():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(ValueError, match=address), cl.connect(address, timeout=0.2):
            pass
    with cl.connect(None) as client:
        assert client is None


class Halving:
    """An optimiser in a module that the workers import."""

    def init(self, x):
        return ()

    def step(self, x, gradient, state, step_size):
        return x - step_size / 2 * gradient, state


def test_users_objects_and_functions_reach_the_workers(executor, tmp_path):
    class Local(Halving):
        pass

    def measure(problem, optimizer, orderings, x0, rng):
        x = x0(np.random.default_rng(rng))
        return optimizer.step(x, orderings["mine"](None, 0, 6)[0], (), 1.0)[0]

    options = {
        "grid": {"optimizer": [Halving(), Local()]},
        "orderings": {"mine": lambda rng, epoch, n: np.arange(n)[::-1]},
        "x0": lambda rng: rng.random(),
        "rng": 1,
    }
    problems = {"first": PROBLEM, "second": cl.example(n=6)}
    table = cl.sweep(measure, problems, executor=executor, store=tmp_path, **options)
    assert table["value"].between(-2.5, -1.5).tolist() == [True] * 4
    assert_frame_equal(table, cl.sweep(measure, problems, **options), check_exact=True)


def test_any_function_can_be_evaluated_over_tasks(executor, tmp_path):
    log, store = tmp_path / "log", tmp_path / "store"

    def train(seed):
        with log.open("a") as file:
            print(seed, file=file)
        return np.full(2, 1 / seed)

    tasks = [Task(seed, f"run-{seed}") for seed in range(4)]
    # The second call repeats the task that failed, and the middle one of those stored.
    for calls in ("0123", "02"):
        failure, *outputs = evaluate(train, tasks, store=store, executor=executor)
        assert isinstance(failure, ZeroDivisionError)
        np.testing.assert_array_equal(outputs, [[1, 1], [1 / 2, 1 / 2], [1 / 3, 1 / 3]])
        assert sorted(log.read_text().split()) == list(calls)
        log.unlink()


def test_a_file_that_the_workers_read_is_watched(executor, tmp_path):
    def values():
        options = {"grid": {"a": range(3)}, "executor": executor, "store": tmp_path / "store"}
        table = cl.sweep(lambda problem, a: np.load(data)[a], PROBLEM, **options)
        return table["value"].tolist()

    np.save(data := tmp_path / "data.npy", [1, 2, 3])
    with warnings.catch_warnings(action="error", category=cl.StaleStoreWarning):
        assert values() == values() == [1, 2, 3]
    np.save(data, [1, 2, 9])
    with pytest.warns(cl.StaleStoreWarning, match="has changed"):
        assert values() == [1, 2, 9]


def network(library, weight):
    X, y = TARGETS, TARGETS[:, :1] ** 2
    if library == "jax":
        params = {"w": np.full((2, 1), weight)}
        return cl.from_jax(lambda params, X, y: ((X @ params["w"] - y) ** 2).mean(), params, X, y)
    from torch import nn

    model = nn.Linear(2, 1, bias=False)
    nn.init.constant_(model.weight, weight)
    return cl.from_torch(model, nn.MSELoss(), X, y)


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_a_model_reaches_other_processes_and_is_stored_by_its_weights(library, processes, tmp_path):
    pytest.importorskip(library)
    options = {"grid": {"step_size": [0.1]}, "position": 2, "component": 0}
    for weight, cells in [(0.5, 1), (0.25, 2), (0.5, 2)]:
        problem = network(library, weight)
        serial = cl.sweep(cl.exact_distance, problem, **options)
        table = cl.sweep(cl.exact_distance, problem, executor=processes, store=tmp_path, **options)
        assert_frame_equal(table, serial, check_exact=True)
        assert len(list(tmp_path.iterdir())) == cells
