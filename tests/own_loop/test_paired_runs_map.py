"""Running a function over a plan, with an executor and a store."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import coupling_lab as cl

pytestmark = pytest.mark.filterwarnings("error::coupling_lab.StaleStoreWarning")
PLAN = cl.paired_runs(10, position=5, component=1, replicas=32, rng=0)


def test_every_executor_gives_the_outputs_in_order(capsys):
    def train(run):
        return float(run.orders[0] @ np.arange(5) + run.seed)

    expected = [train(run) for run in PLAN]
    assert PLAN.map(train, progress=True) == expected
    assert "72/72" in capsys.readouterr().err
    for executor in (
        ThreadPoolExecutor(2),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")),
    ):
        with executor:
            assert PLAN.map(train, executor=executor) == expected


def test_a_store_keeps_the_runs_that_finished(tmp_path):
    log, broken = str(tmp_path / "log"), tmp_path / "broken"

    def train(run):
        with open(log, "a") as file:
            file.write("x")
        if run.index in (7, 9) and broken.exists():
            raise OSError("out of memory")
        return {"rows": run.orders[0]}

    def calls(plan, function=train):
        (tmp_path / "log").write_text("")
        outputs = plan.map(function, store=tmp_path / "store")
        np.testing.assert_equal(outputs, [{"rows": run.orders[0]} for run in plan])
        return len((tmp_path / "log").read_text())

    broken.touch()
    with pytest.raises(OSError, match=r"2 of 72 runs failed\. This is run 7"):
        calls(PLAN)
    broken.unlink()
    assert calls(PLAN) == 2 + 1  # and one to check the store
    assert calls(PLAN, lambda run: train(run)) == 72
    assert calls(cl.paired_runs(10, position=5, component=1, replicas=32, rng=1)) == 72


def test_a_corrected_value_reaches_every_run_that_visits_it(tmp_path):
    def train(run):
        return np.loadtxt(tmp_path / "y")[run.orders[0]].sum()

    y = np.arange(10.0)
    np.savetxt(tmp_path / "y", y)
    PLAN.map(train, store=tmp_path / "store")
    rechecked = PLAN[len(PLAN) // 2]
    y[np.setdiff1d(range(10), rechecked.orders[0])[-1]] = 100
    np.savetxt(tmp_path / "y", y)
    with pytest.warns(cl.StaleStoreWarning, match="has changed"):
        outputs = PLAN.map(train, store=tmp_path / "store")
    assert outputs == [y[run.orders[0]].sum() for run in PLAN]


def test_tensors_are_copied_and_stored_as_arrays(tmp_path):
    torch = pytest.importorskip("torch")

    def train(run):
        return torch.tensor(run.orders[0] / 3, dtype=torch.float32, requires_grad=True), run.seed

    for _ in range(2):
        outputs = PLAN.map(train, store=tmp_path)
        assert outputs[0][0].dtype == np.float32
        assert PLAN.distance(outputs).upper == PLAN.distance(map(train, PLAN)).upper


def distances(train, store):
    """From a plain loop, from `map`, and from the store that it filled."""
    found = [train(run) for run in PLAN], PLAN.map(train, store=store), PLAN.map(train, store=store)
    return [(result.lower, result.upper) for result in map(PLAN.distance, found)]


def numbers(run):
    return np.float32(np.sqrt(run.orders[0][:4] + 2)).reshape(2, 2)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_tied_weight_counts_once_at_its_own_precision(precision, tmp_path):
    torch = pytest.importorskip("torch")

    def weight(run):
        return torch.tensor(numbers(run)).to(getattr(torch, precision))

    def train(run):
        model = torch.nn.Sequential(torch.nn.Embedding(2, 2), torch.nn.Linear(2, 2, bias=False))
        model[0].weight = model[1].weight = torch.nn.Parameter(weight(run))
        return model.state_dict()

    once = PLAN.distance([weight(run) for run in PLAN])
    assert distances(train, tmp_path) == [(once.lower, once.upper)] * 3
    stored = PLAN.map(train, store=tmp_path)[0]
    np.testing.assert_array_equal(stored["1.weight"], weight(PLAN[0]).float())


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_an_equinox_model_counts_by_its_arrays(precision, tmp_path):
    eqx, jax = pytest.importorskip("equinox"), pytest.importorskip("jax")

    def weight(run):
        return jax.numpy.asarray(numbers(run), precision)

    def train(run):
        linear = eqx.nn.Linear(2, 2, use_bias=False, key=jax.random.key(0))
        linear = eqx.tree_at(lambda layer: layer.weight, linear, weight(run))
        return eqx.nn.Sequential([linear, eqx.nn.Lambda(jax.nn.relu)])

    plain = PLAN.distance([weight(run) for run in PLAN])
    assert distances(train, tmp_path) == [(plain.lower, plain.upper)] * 3


def test_a_kept_model_is_still_refused():
    x = np.zeros(1)

    def train(run):
        return np.add(x, run.orders[0].sum(), out=x)

    with pytest.raises(ValueError, match="keeps its model"):
        PLAN.distance(PLAN.map(train))
